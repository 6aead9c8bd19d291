"""The user's own objects that the saved files in fixtures/ name. Their answers must never change.

The estimators learn nothing, so that they are the same under every scikit-learn.
"""

import numpy as np
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin

import maxent_shift as ms


def squash(rows):
    return np.tanh(np.asarray(rows["dose"]))


def dose_if_ill(rows, label):
    return squash(rows) * (label == 1)


def is_old(rows):
    return np.asarray(rows["age"]) > 55


def dose_ratio(rows):
    return np.exp(-0.5 * squash(rows))


def risk(rows):
    return np.column_stack([expit(-squash(rows)), expit(squash(rows))])


def mean_and_deviation(rows):
    return np.column_stack([squash(rows), 1.5 + squash(rows) / 4])


class DoseDensity:
    def __init__(self, mean):
        self.mean = mean

    def logpdf(self, rows):
        return -((np.asarray(rows["dose"]) - self.mean) ** 2) / 2


class HalfAndHalf(ms.BasePopulation):
    def log_over_target(self, X, log_source_over_target):
        return np.logaddexp(log_source_over_target, 0) - np.log(2)


class ByDose(ms.BaseWeighting):
    def estimate(self, X, y, sample_weight, X_target):
        pass

    def raw_log_source_over_target(self, X):
        return np.log(dose_ratio(X))


class Sine(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        return self

    def transform(self, X):
        return np.sin(np.asarray(X, dtype=float))


class BySum(ClassifierMixin, BaseEstimator):
    def fit(self, X, y, sample_weight=None):
        self.classes_ = np.unique(y)
        return self

    def predict_proba(self, X):
        total = np.tanh(np.asarray(X, dtype=float)).sum(axis=1)
        return np.column_stack([expit(-total), expit(total)])


def told_twice(solution, rows):
    """A chain with each record that statements can add: products, among, combinations and sets."""
    age, ill = ms.Linear("age", scale=False), ms.Label(solution.classes[0])
    bands, doses = ms.Bins("age", [None, 55, None]), ms.Bins("dose", [None, 0, None])
    first = [
        ms.Expect(age, within=ms.Box(40, 70), among=ill.value),
        ms.Expect(ill, within=ms.Increasing(), by=bands),
        ms.Expect(ill, value=0.5, within=ms.Ball(0.5), by=[bands, doses]),
    ]
    return solution.given(first, X_target=rows).given(ms.Expect(age * ill, value=25), X_target=rows)


OBJECTS = {
    **{f.__name__: f for f in (squash, dose_if_ill, is_old, dose_ratio, risk, mean_and_deviation)},
    "source_density": DoseDensity(0.0),
    "target_density": DoseDensity(0.6),
    "generalization_density": DoseDensity(0.3),
    "population": HalfAndHalf(),
    "weighting": ByDose(),
    "transformer": Sine(),
    "classifier": BySum().fit(None, [0, 1]),
    "learned": (BySum().fit(None, [0, 1]),) * 5,
}
