"""Learn from a biased sample of the breast-cancer data that scikit-learn ships.

Patients with small tumours are far likelier to be labelled, and the model must serve everyone.
"""

import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.preprocessing import StandardScaler

import maxent_shift as ms

data = load_breast_cancer()
rows, labels = data.data[:, :10], data.target_names[data.target]  # the ten mean measurements

rng = np.random.default_rng(0)
pool, target = np.array_split(rng.permutation(len(rows)), 2)
radius = rows[pool, 0]
odds = np.exp(-2 * (radius - radius.mean()) / radius.std())
source = rng.choice(pool, 80, replace=False, p=odds / odds.sum())
X, y, X_target, y_target = rows[source], labels[source], rows[target], labels[target]
print(
    f"Malignant: {np.mean(y == 'malignant'):.0%} of {len(y)} labelled rows, "
    f"{np.mean(y_target == 'malignant'):.0%} of {len(y_target)} target rows.\n"
)

spec = ms.Spec(
    [ms.Match(ms.Intercept() + ms.Linear(), within=ms.Ball(0.02), name="source")],
    weighting=ms.Discriminator(),
)
problem = spec.compile(X, y, X_target=X_target)
comparison = problem.compare()
print(spec, comparison, comparison.dual, sep="\n\n")

scaler = StandardScaler().fit(np.vstack([X, X_target]))


def logistic_regression(weights: np.ndarray | None) -> np.ndarray:
    model = LogisticRegression().fit(scaler.transform(X), y, sample_weight=weights)
    return model.predict_proba(scaler.transform(X_target))


predictions = {
    "logistic regression": logistic_regression(None),
    "reweighted logistic regression": logistic_regression(problem.weighting.importance_weights_),
    "robust bias-aware (this spec)": comparison.dual.predict_proba(X_target),
    "RobustClassifier()": ms.RobustClassifier()
    .fit(X, y, X_target=X_target)
    .predict_proba(X_target),
}
print("\nTarget log loss in bits (guessing scores 1)")
for name, proba in predictions.items():
    print(f"  {name:32}{log_loss(y_target, proba) / np.log(2):.3f}")
print("One draw. The robust spec assumes least, so it loses where extrapolation happens to work.")
