"""A model of y, cross-fitted: each source row is predicted by a fit that did not have it.

The default model starts linear. It then tries corrections, first for products of columns and then
for slopes of each group's own, and keeps one only if the held-out loss falls. So a rule that is
linear stays so. Only the choice of terms and ridges reads all the labels.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.special import chdtrc, expit, logit
from scipy.stats import false_discovery_control
from sklearn.base import is_classifier
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV
from sklearn.pipeline import Pipeline

from .._base.arrays import Floats, Ints, Matrix
from .._base.deadline import check_time
from .._base.declaration import describe, seeded_clone
from .._base.errors import SpecError, warn
from .._data.table import stack
from .._samples.distinct import content_form, row_ranks
from .._samples.folds import deal
from .._samples.numeric import Numeric, stack_numeric
from .._samples.samples import Samples
from .._user_code.calling import call_user, one_value_a_row
from .._user_code.estimators import EstimatorInput, contains, is_predictor
from .._user_code.routing import fit_weighted, takes_weights
from .._weighting.logistic import LEAST_VARIANCE, REACH
from .covariates import Covariates

_FOLDS = 5
_WHAT = "The estimate's model"
_LINEAR_RIDGES, _CORRECTION_RIDGES = np.logspace(-1, 4, 11), np.logspace(0, 4, 5)
_MOST_DENSE_WORK = 2e8  # rows times columns squared, which is what a decomposition costs
_MOST_COLUMNS, _MOST_PRODUCTS, _MOST_ROUNDS = 60, 30, 3
_DISCOVERY_RATE = 0.1
_LEAST_GAIN = 2.0  # in nats, over all the rows


def is_share(y: Floats) -> bool:
    return bool(np.isin(y, (0, 1)).all())


class FoldModels:
    """Predicts y for the source rows and then the target's, as one vector.

    On the way there is a matrix of `scores`, with a row for each fold's model. They are means, or
    for a share logits.
    """

    def __init__(self, samples: Samples, y: Floats, clusters: Ints, seed: int) -> None:
        self.samples, self.y, self.seed = samples, y, seed
        self.weights, self.is_share = samples.weights, is_share(y)
        # Whole clusters are dealt, in an order that their content decides and not their position.
        content = samples.source.select(samples.columns() or samples.source.names)
        ranks = row_ranks(content_form(content, self.weights))
        order = np.lexsort((self.weights, y, ranks))
        first = order[np.sort(np.unique(clusters[order], return_index=True)[1])]
        dealt, _ = deal(y[first] * self.is_share, _FOLDS, np.random.default_rng(seed))
        self.folds = dealt.argmax(axis=0)[np.argsort(clusters[first])][clusters]

    def by_own_model(self, model: Any) -> Floats:
        if not is_predictor(model) or (
            is_classifier(model) and not (self.is_share and hasattr(model, "predict_proba"))
        ):
            raise SpecError(
                "model must be a scikit-learn regressor, or for a share a classifier with "
                f"predict_proba; got {describe(model)}."
            )
        if np.ptp(self.weights) > 0 and not takes_weights(model):
            warn(f"{_WHAT} takes no sample_weight, so it is fitted without the design weights.")
        both = reduce(stack, (table for table, _ in self.samples.parts))
        encoder = None if contains(model, Pipeline) else self.samples.encoder()
        form = EstimatorInput.for_estimator(model, encoder, both)
        return self._joined(self._each_fold(model, lambda rows: form(both.take(rows))))

    def by_default(self, covariates: Covariates) -> Floats:
        found = self._on(covariates)
        errors = self._weighted_errors(found[: len(self.y)])
        # A run of small errors on one side is usual where y is skewed, and no sign of a step.
        banded = covariates.banded(errors, (errors**2 + np.mean(errors**2)) / 2)
        return found if banded is None else self._on(banded)

    def _on(self, covariates: Covariates) -> Floats:
        tables = [table for table, _ in self.samples.parts]
        values = reduce(stack_numeric, map(covariates.encode, tables))
        rows = _as_matrix(values)
        model = self._linear_model(rows[: len(self.y)]) if values.width else None
        means = self._each_fold(model, rows.__getitem__)
        if model is None or (self.is_share and min(self.y.sum(), (1 - self.y).sum()) < _FOLDS):
            return self._joined(means)
        scores = logit(means.clip(1e-9, 1 - 1e-9)) if self.is_share else means
        groups = np.concatenate([covariates.groups.codes(table) for table in tables])
        return self._joined(self._means(self._bent(scores, self._varied(values), groups)))

    def _linear_model(self, rows: Matrix) -> Any:
        """A number's ridge is chosen once, for all the folds."""
        if self.is_share:
            model = LogisticRegression(solver="newton-cg")
            # scikit-learn 1.10 replaces C by its inverse.
            penalty = {"alpha": 2.0} if "alpha" in model.get_params() else {"C": 0.5}
            return model.set_params(**penalty)
        y, weights, held = self.y, self.weights, self.folds == 0
        if not sp.issparse(rows):
            return Ridge(RidgeCV(_LINEAR_RIDGES).fit(rows, y, weights).alpha_)

        # RidgeCV would decompose a dense matrix of all the levels, so one fold judges instead.
        def error(ridge: float) -> float:
            check_time()
            fitted = Ridge(ridge).fit(rows[~held], y[~held], weights[~held])
            return weights[held] @ (y[held] - fitted.predict(rows[held])) ** 2

        return Ridge(min(_LINEAR_RIDGES, key=error), tol=1e-8)

    def _each_fold(self, model: Any, rows: Callable[[Ints], Any]) -> Floats:
        """Each fold's means for all rows. `rows` gives the model's input for some of them."""
        everyone, found = np.arange(len(self.y) + len(self.samples.target_weights)), []
        for fold in range(self.folds.max() + 1):
            check_time()
            seen = self.y[trained := np.flatnonzero(self.folds != fold)]
            if model is None or not np.ptp(seen):
                found.append(np.full(len(everyone), seen.mean()))
                continue
            fitted = seeded_clone(model, self.seed)
            if np.ptp(self.weights) > 0 and takes_weights(model):
                fit_weighted(fitted, _WHAT, rows(trained), seen, self.weights[trained])
            else:
                call_user(fitted.fit, _WHAT, rows(trained), seen)
            means = call_user(_predicted_mean, _WHAT, fitted, rows(everyone))
            found.append(one_value_a_row(means, len(everyone), _WHAT))
        return np.array(found)

    def _held_out(self, scores: Floats) -> Floats:
        return scores[self.folds, np.arange(len(self.y))]

    def _joined(self, means: Floats) -> Floats:
        """A source row gets its own fold's prediction, and a target row the mean of all."""
        return np.append(self._held_out(means), means[:, len(self.y) :].mean(axis=0))

    def _means(self, scores: Floats) -> Floats:
        return expit(scores) if self.is_share else scores

    def _weighted_errors(self, means: Floats | float) -> Floats:
        """Centred, so that they add up to 0."""
        return self.weights * (self.y - means - np.average(self.y - means, weights=self.weights))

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
        varied = np.flatnonzero(variances > LEAST_VARIANCE)
        evidence = ours.weighted_sum(self._weighted_errors(0))[varied] ** 2 / variances[varied]
        chosen = varied[np.argsort(-evidence, kind="stable")[:_MOST_COLUMNS]]
        return values.select(chosen).dense() - means[chosen]

    def _bent(self, scores: Floats, columns: Floats, groups: Ints) -> Floats:
        """The scores after every correction that helps."""
        terms = linear = np.c_[np.ones(len(columns)), columns]
        factors, pairs = columns.clip(-REACH, REACH), np.zeros((2, 0), np.intp)
        for _ in range(_MOST_ROUNDS):
            pairs = np.unique(np.hstack([pairs, self._lacking_pairs(scores, factors)]), axis=1)
            wider = np.c_[linear, factors[:, pairs[0]] * factors[:, pairs[1]]]
            if not pairs.size or (better := self._corrected(scores, wider, 0 * groups)) is None:
                break
            scores, terms = better, wider
        for _ in range(_MOST_ROUNDS if groups.any() else 0):
            if (better := self._corrected(scores, terms, groups)) is None:
                break
            scores = better
        return scores

    def _lacking_pairs(self, scores: Floats, factors: Floats) -> Ints:
        """The pairs whose products go with the held-out errors beyond chance, by score tests."""
        errors = self._weighted_errors(self._means(self._held_out(scores)))
        z, pairs = factors[: len(self.y)], np.array(np.triu_indices(factors.shape[1]))
        # A few large errors would hide themselves in their own variance, so the lesser one counts.
        variances = np.minimum(*((z * z).T * e @ (z * z) for e in (errors**2, np.mean(errors**2))))
        evidence = ((z.T * errors @ z) ** 2 / (variances + 1e-300))[tuple(pairs)]
        rates = false_discovery_control(chdtrc(1, evidence)) if len(evidence) else evidence
        likely = np.flatnonzero(rates < _DISCOVERY_RATE)
        return pairs[:, likely[np.argsort(-evidence[likely], kind="stable")[:_MOST_PRODUCTS]]]

    def _corrected(self, scores: Floats, terms: Floats, groups: Ints) -> Floats | None:
        """The scores with a fit on these terms in each group, or None if that is no better."""
        n_rows, fits = len(self.y), []
        tried = np.tile(self._held_out(scores), (len(_CORRECTION_RIDGES), 1))
        for group in np.unique(groups[:n_rows]):
            check_time()
            rows = np.flatnonzero(groups == group)
            ours = rows[rows < n_rows]
            for fold, own in enumerate(scores):
                held, trained = ours[self.folds[ours] == fold], ours[self.folds[ours] != fold]
                slopes = self._newton_steps(terms[trained], own[trained], trained)
                tried[:, held] += slopes @ terms[held].T
                fits.append((fold, rows, slopes))
        losses = list(map(self._loss, tried))
        if min(losses) > self._loss(self._held_out(scores)) - _LEAST_GAIN:
            return None
        scores = scores.copy()
        for fold, rows, slopes in fits:
            scores[fold, rows] += terms[rows] @ slopes[np.argmin(losses)]
        return scores

    def _newton_steps(self, terms: Floats, scores: Floats, rows: Ints) -> Floats:
        """A row of coefficients for each ridge. For a number, one step is the whole fit."""
        means, weights = self._means(scores), self.weights[rows]
        curvatures = weights * means * (1 - means) if self.is_share else weights
        scaled = terms * np.sqrt(curvatures)[:, None]
        variances, axes = np.linalg.eigh(scaled.T @ scaled)
        gradient = (weights * (self.y[rows] - means)) @ terms @ axes
        return gradient / (variances + _CORRECTION_RIDGES[:, None]) @ axes.T


def _as_matrix(values: Numeric) -> Matrix:
    """Sparse if it is large and mostly zeros, as the indicators of many levels are."""
    if values.n_rows * values.width**2 > _MOST_DENSE_WORK:
        rows = values.uncentred()
        if 4 * (rows != 0).sum() < values.n_rows * values.width:
            return sp.csr_array(rows)
    return values.dense()


def _predicted_mean(model: Any, rows: Any) -> Any:
    return model.predict_proba(rows)[:, 1] if is_classifier(model) else model.predict(rows)
