"""Corrections to a linear model of y: products of columns, and slopes of each group's own.

A correction is a ridge regression on what the model leaves unexplained, or for a share one Newton
step. It is kept only if the held-out loss falls, so a rule that is linear stays so.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, expit
from scipy.stats import false_discovery_control

from .._base.arrays import Floats, Ints
from .._base.deadline import check_time
from .._data.numeric import Numeric
from .._weighting.curves import LEAST_VARIANCE, REACH

_MOST_COLUMNS, _MOST_PRODUCTS, _MOST_ROUNDS = 60, 30, 3
_DISCOVERY_RATE = 0.1
_RIDGES = 10.0 ** np.arange(5)
_LEAST_GAIN = 2.0  # in nats, over all the rows


@dataclass(frozen=True, eq=False)
class Bending:
    """Rows are the source's and then the target's. Scores, which are means or logits, have a
    row for each fold's model.
    """

    y: Floats
    weights: Floats
    folds: Ints
    is_share: bool

    def bent(self, scores: Floats, values: Numeric, groups: Ints) -> Floats:
        columns = self._varied(values)
        terms, pairs = np.c_[np.ones(len(columns)), columns], np.zeros((2, 0), np.intp)
        factors = columns.clip(-REACH, REACH)
        for _ in range(_MOST_ROUNDS):
            more = np.unique(np.hstack([pairs, self._lacking(scores, factors)]), axis=1)
            wider = np.c_[
                terms[:, : 1 + columns.shape[1]], factors[:, more[0]] * factors[:, more[1]]
            ]
            if not more.size or (better := self._corrected(scores, wider, 0 * groups)) is None:
                break
            scores, terms, pairs = better, wider, more
        for _ in range(_MOST_ROUNDS if groups.any() else 0):
            if (better := self._corrected(scores, terms, groups)) is None:
                break
            scores = better
        return scores

    def means(self, scores: Floats) -> Floats:
        return expit(scores) if self.is_share else scores

    def held_out(self, scores: Floats) -> Floats:
        return scores[self.folds, np.arange(len(self.y))]

    def _loss(self, scores: Floats) -> float:
        """In nats, over all the source rows, but for a constant."""
        if self.is_share:
            return float(self.weights @ np.logaddexp(0, (1 - 2 * self.y) * scores))
        return self.weights.sum() * np.log(self.weights @ (self.y - scores) ** 2 + 1e-300) / 2

    def _varied(self, values: Numeric) -> Floats:
        """The columns that vary enough, centred. Of too many, those that say most about y."""
        ours, shares = values.take(slice(len(self.y))), self.weights / self.weights.sum()
        means = ours.weighted_sum(shares)
        variances = ours.weighted_squares(shares) - means**2
        errors = self.y - shares @ self.y
        sums = ours.weighted_sum(shares * errors) ** 2 / np.maximum(variances, LEAST_VARIANCE)
        varied = np.flatnonzero(variances > LEAST_VARIANCE)
        chosen = varied[np.argsort(-sums[varied], kind="stable")[:_MOST_COLUMNS]]
        return values.select(chosen).dense() - means[chosen]

    def _lacking(self, scores: Floats, factors: Floats) -> Ints:
        """The pairs whose products go with the held-out errors beyond chance, by score tests."""
        z, errors = factors[: len(self.y)], self.y - self.means(self.held_out(scores))
        errors = self.weights * (errors - np.average(errors, weights=self.weights))
        pairs = np.array(np.triu_indices(z.shape[1]))
        # A few large errors would hide themselves in their own variance, so the lesser one counts.
        variances = np.minimum(*((z * z).T * e @ (z * z) for e in (errors**2, np.mean(errors**2))))
        evidence = ((z.T * errors @ z) ** 2 / (variances + 1e-300))[tuple(pairs)]
        rates = false_discovery_control(chdtrc(1, evidence)) if len(evidence) else evidence
        likely = np.flatnonzero(rates < _DISCOVERY_RATE)
        return pairs[:, likely[np.argsort(-evidence[likely], kind="stable")[:_MOST_PRODUCTS]]]

    def _corrected(self, scores: Floats, terms: Floats, groups: Ints) -> Floats | None:
        """The scores with a fit on these terms in each group, or None if that is no better."""
        n_rows, fits = len(self.y), []
        tried = np.tile(self.held_out(scores), (len(_RIDGES), 1))
        for group in np.unique(groups[:n_rows]):
            check_time()
            rows = np.flatnonzero(groups == group)
            ours = rows[rows < n_rows]
            for fold, own in enumerate(scores):
                is_held = self.folds[ours] == fold
                held, trained = ours[is_held], ours[~is_held]
                slopes = self._slopes(terms[trained], own[trained], trained)
                tried[:, held] += slopes @ terms[held].T
                fits.append((fold, rows, slopes))
        losses = list(map(self._loss, tried))
        if min(losses) > self._loss(self.held_out(scores)) - _LEAST_GAIN:
            return None
        scores = scores.copy()
        for fold, rows, slopes in fits:
            scores[fold, rows] += terms[rows] @ slopes[np.argmin(losses)]
        return scores

    def _slopes(self, terms: Floats, scores: Floats, rows: Ints) -> Floats:
        """A row of coefficients for each ridge."""
        means, weights = self.means(scores), self.weights[rows]
        curvatures = weights * means * (1 - means) if self.is_share else weights
        scaled = terms * np.sqrt(curvatures)[:, None]
        variances, axes = np.linalg.eigh(scaled.T @ scaled)
        return (
            (weights * (self.y[rows] - means))
            @ terms
            @ axes
            / (variances + _RIDGES[:, None])
            @ axes.T
        )
