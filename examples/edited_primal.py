"""Add a term to the compiled primal, and get back a model that predicts for new rows."""

import cvxpy as cp

import maxent_shift as ms

sample = ms.datasets.shifted_gaussians(n_source=200)
features = ms.Intercept() + ms.Linear()
match = ms.Match(features, within=ms.Ridge(0.1), name="source")
problem = ms.Spec([match], weighting=sample.weighting).compile(sample.X, sample.y)
original = problem.solve()

# Beside its Ridge, the constraint now pays for its worst residual. The primal counts in nats
# times problem.scale.
residual = problem.expressions.moments["source"] - original.constraints["source"].centre
payment = problem.scale * 0.5 * cp.norm_inf(residual)
primal = problem.primal
edited = cp.Problem(cp.Maximize(primal.objective.expr - payment), primal.constraints)
edited.solve(solver="CLARABEL", max_step_fraction=0.8)

solution = problem.solution_from(edited)
print(f"edited: {solution.edited}; solves the original: {solution.certificate.certified}")
print(ms.compare({"original": original, "edited": solution}, sample.X_target, sample.y_target))
