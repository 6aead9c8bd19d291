"""An analyst's loop: fit, add a belief, hit a conflict, relax it, and compare.

The patients are simulated, so the truth is known. The labelled ones are younger than the target.
"""

import cvxpy as cp
import numpy as np
import pandas as pd
from scipy.special import expit

import maxent_shift as ms

rng = np.random.default_rng(0)


def patients(count: int, mean_age: float) -> tuple[pd.DataFrame, np.ndarray]:
    """Rows, and each one's true risk."""
    rows = pd.DataFrame(
        {"age": rng.normal(mean_age, 12, count), "sex": rng.choice(["F", "M"], count)}
    )
    return rows, expit((rows["age"] - 92) / 18 + 0.3 * (rows["sex"] == "M")).to_numpy()


X, risk = patients(1000, mean_age=48)
y = np.where(rng.random(len(X)) < risk, "sick", "well")
X_target, true_risk = patients(1000, mean_age=66)
sick = ms.Label("sick")
evidence = ms.Match(ms.Intercept() + ms.Linear(), within=ms.Ridge(0.005), name="source")


def fit(*beliefs: ms.Expect) -> ms.Problem:
    return ms.Spec([evidence, *beliefs]).compile(X, y, X_target=X_target)


print("1. The labelled rows alone leave the target's prevalence wide open.\n")
alone = fit()
print(alone.bounds(sick))

print("\n2. Add what is known: the prevalence, that risk rises with age, and a small sex gap.\n")
bands = ms.Bins("age", [None, 55, 65, 75, 85, None])
close = ms.Convex(lambda rates: [cp.abs(rates[0] - rates[1]) <= 0.08])
beliefs = [
    ms.Expect(sick, within=ms.Box(0.2, 0.3), name="prevalence"),
    ms.Expect(sick, within=ms.Increasing(), by=bands, name="rises with age"),
    ms.Expect(sick, within=close, by="sex", name="sex gap"),
]
believing = fit(*beliefs)
print(believing.influence())

print("\n3. A colleague is sure that at least 70% of those over 65 are sick.\n")
over_65 = {"age": (65, None)}
try:
    fit(*beliefs, ms.Expect(sick, within=ms.Box(0.7, None), where=over_65, name="elderly")).solve()
except ms.InfeasibleError as error:
    print(error)

print("\n4. Relax that, and see what each version costs.\n")
relaxed = fit(*beliefs, ms.Expect(sick, within=ms.Box(0.35, None), where=over_65, name="elderly"))
print(relaxed.path("elderly", [ms.Box(lower, None) for lower in (0.3, 0.35, 0.4)]))

print("\n5. Compare. The last column needs the truth, which only a simulation has.\n")
print(f"  {'model':18}{'prevalence':>12}{'target log loss (bits)':>26}")
truth = np.column_stack([true_risk, 1 - true_risk])
models = {"labels alone": alone, "with beliefs": believing, "with the relaxed": relaxed}
for name, proba in {
    **{k: p.solve().predict_proba(X_target) for k, p in models.items()},
    "truth": truth,
}.items():
    print(
        f"  {name:18}{proba[:, 0].mean():12.3f}{-(truth * np.log2(proba)).sum(axis=1).mean():26.3f}"
    )
