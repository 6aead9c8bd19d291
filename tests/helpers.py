"""Seeded data and small specs that the tests share."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import softmax
from scipy.stats import multivariate_normal
from sklearn.linear_model import LogisticRegression

import maxent_shift as ms

CONIC = ["CLARABEL", "ECOS", "SCS"]
# Unpolished, or Newton's method would mend the answer of a form that was written wrongly.
WAYS = [
    {"form": "primal", "polish": False},
    {"form": "dual", "polish": False},
    {"solver": "NEWTON"},
]


@dataclass
class Shifted:
    """Two Gaussian samples with one softmax rule for labels."""

    n: int = 150
    n_classes: int = 2
    width: int = 2
    shift: float = 0.5
    seed: int = 0

    def __post_init__(self):
        rng = np.random.default_rng(self.seed)
        self.source = multivariate_normal(np.zeros(self.width))
        self.target = multivariate_normal(np.full(self.width, self.shift / np.sqrt(self.width)))
        self.X = rng.normal(size=(self.n, self.width))
        self.T = rng.normal(size=(self.n, self.width)) + self.target.mean
        self.slopes = rng.normal(size=(self.width, self.n_classes)) / np.sqrt(self.width)
        self.y = (self.X @ self.slopes + rng.gumbel(size=(self.n, self.n_classes))).argmax(axis=1)
        self.weighting = ms.KnownDensities(source=self.source, target=self.target)

    def ratio(self, X):
        return np.exp(self.source.logpdf(X) - self.target.logpdf(X))

    def truth(self, X):
        return softmax(X @ self.slopes, axis=1)

    def compile(self, *constraints):
        spec = ms.Spec(list(constraints), weighting=self.weighting, statements="joint")
        return spec.compile(self.X, self.y, X_target=self.T)


def raw():
    return ms.Intercept() + ms.Linear(scale=False)


def with_ones(X):
    return np.column_stack([np.ones(len(X)), X])


def logistic(columns, y, weights, strength):
    """scikit-learn's solution of the program with one Match under Ridge(strength)."""
    C = 1 / (len(y) * strength) if strength else 1e12
    model = LogisticRegression(C=C, fit_intercept=False, solver="newton-cg", tol=1e-12)
    return model.fit(columns, y, sample_weight=weights)


def patients(n, seed, older=0.0):
    """A frame with text columns, and its labels."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": np.round(rng.normal(50 + older, 12, n)),
            "sex": rng.choice(["F", "M"], n),
            "dose": rng.normal(size=n),
            "region": rng.choice(["east", "north", "west"], n),
        }
    )
    risk = (frame.age - 55) / 12 + 0.8 * (frame.sex == "M") - 0.5 * frame.dose - 0.5
    return frame, np.where(risk + rng.logistic(size=n) > 0, "sick", "well")


def usual_spec(*extra, **options):
    match = ms.Match(ms.Intercept() + ms.Linear(), within=ms.Ridge(0.01), name="source")
    return ms.Spec([match, *extra], **options)
