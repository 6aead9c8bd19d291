"""A feature, a set, a population and a weighting as a user would write them."""

import cvxpy as cp
import numpy as np

import maxent_shift as ms


class Centred(ms.BaseFeature):
    def fit(self, X, sample_weight, X_target):
        self.mean_ = np.average(X, axis=0, weights=sample_weight)

    def values(self, X):
        return X - self.mean_


class Diamond(ms.BaseSet):
    def __init__(self, radius):
        self.radius = radius

    def constraints(self, residual):
        size = cp.Variable(residual.size)
        return [residual <= size, -residual <= size, cp.sum(size) <= self.radius]


class Halfway(ms.BasePopulation):
    def log_over_target(self, X, log_source_over_target):
        return log_source_over_target / 2


class MeanShift(ms.BaseWeighting):
    def estimate(self, X, y, sample_weight, X_target):
        self.means_ = np.average(X, axis=0, weights=sample_weight), X_target.mean(axis=0)

    def raw_log_source_over_target(self, X):
        source, target = (((X - mean) ** 2).sum(axis=1) for mean in self.means_)
        return (target - source) / 2
