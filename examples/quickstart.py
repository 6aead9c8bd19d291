"""Learn from a biased sample of the diabetes data that scikit-learn ships.

Lean patients are far likelier to be followed up for a year, and the model must serve everyone.
"""

import warnings

import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import maxent_shift as ms

DRAWS = 20
rows, progression = load_diabetes(return_X_y=True, scaled=False)
labels, bmi = np.where(progression > np.median(progression), "fast", "slow"), rows[:, 2]


def draw(seed: int) -> tuple[np.ndarray, ...]:
    """80 labelled patients, and a fair half of all patients as the target."""
    rng = np.random.default_rng(seed)
    pool, target = np.array_split(rng.permutation(len(rows)), 2)
    odds = np.exp(-2 * bmi[pool] / bmi.std())
    source = rng.choice(pool, 80, replace=False, p=odds / odds.sum())
    return rows[source], labels[source], rows[target], labels[target]


X, y, X_target, y_target = draw(0)
print(f"Fast progression: {np.mean(y == 'fast'):.0%} of the labelled patients, and half of all.")

print("\n1. Declare what you trust: the labelled rows' moments, give or take.\n")
spec = ms.Spec([ms.Match(ms.Intercept() + ms.Linear(), within=ms.Ball(0.05), name="source")])
print(spec)

print("\n2. Solve the primal and the dual, and compare them.\n")
comparison = spec.compile(X, y, X_target=X_target).compare()
print(comparison)

print("\n3. Add a belief: it is fast in 45% to 55% of the target's patients.\n")
belief = ms.Expect(ms.Label("fast"), within=ms.Box(0.45, 0.55), name="prevalence")
print(comparison.dual.given(belief, X_target=X_target))

print(f"\n4. Score on {DRAWS} draws: target log loss in bits, where guessing scores 1.\n")
warnings.simplefilter("ignore", ms.ShiftWarning)  # some draws have little overlap, by design
losses: dict[str, list[list[float]]] = {}
for seed in range(DRAWS):
    X, y, X_target, y_target = draw(seed)
    models = {
        "this spec": spec.compile(X, y, X_target=X_target).solve(),
        "RobustClassifier()": ms.RobustClassifier().fit(X, y, X_target=X_target),
        "logistic regression": make_pipeline(StandardScaler(), LogisticRegression()).fit(X, y),
    }
    for name, model in models.items():  # any fitted model can be a spec's prior
        told = ms.Spec([belief], prior=model).compile(X_target=X_target).solve()
        nats = [log_loss(y_target, each.predict_proba(X_target)) for each in (model, told)]
        losses.setdefault(name, []).append(nats)
print(f"  {'mean (worst)':22}{'alone':>15}{'with the belief':>18}")
for name, found in losses.items():
    alone, with_it = (
        f"{bits.mean():.3f} ({bits.max():.3f})" for bits in np.array(found).T / np.log(2)
    )
    print(f"  {name:22}{alone:>15}{with_it:>18}")
print("\nThat is one small table. docs/benchmarks.md has many more, and stronger rivals.")
