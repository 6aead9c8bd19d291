"""Priors that the user states: class shares, a fitted model or a function."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._base.arrays import Floats
from .._base.declaration import describe
from .._base.errors import DataError, SpecError
from .._base.records import record
from .._base.user_objects import UserObject
from .._data.calling import call_user, check_row_by_row, row_values
from .._data.samples import Samples
from .._data.table import Table
from .._outcomes.base import Outcome
from .._outcomes.normal import Normal
from .base import FittedPrior, class_columns, positions_of

_ROUNDED_SHARES = 0.0101  # published shares such as 0.33, 0.33 and 0.33
_ROUNDED_PROBABILITIES = 1e-4


@record("constant_prior")
@dataclass(frozen=True, eq=False)
class ConstantPrior(FittedPrior):
    name: str
    means: Floats  # of the outcome's statistics: for classes, their shares

    def margins(self, table: Table, outcome: Outcome) -> Floats:
        return np.repeat(outcome.margins_of(self.means[:, None]), table.n_rows, axis=1)


@record("user_normals")
@dataclass(frozen=True, eq=False)
class UserNormals(FittedPrior):
    name: str
    source: UserObject  # a function of the rows, or a fitted regressor

    def normals(self, table: Table) -> Floats:
        source, what = self.source.value, f"The prior {self.name}"

        def predict(rows: Any) -> Any:
            if not hasattr(source, "predict"):
                return source(rows)
            return np.column_stack(source.predict(rows, return_std=True))

        found = row_values(predict, table, what)
        if sp.issparse(found) or found.shape[1] != 2 or found[:, 1].min() <= 0:
            raise DataError(
                f"{what} must give each row a mean and a positive standard deviation, as "
                "np.column_stack([mean, deviation]) does."
            )
        return found

    def margins(self, table: Table, outcome: Any) -> Floats:
        return outcome.margins_for(*self.normals(table).T)


@record("user_prior")
@dataclass(frozen=True, eq=False)
class UserPrior(FittedPrior):
    name: str
    source: UserObject  # a function of the rows, or a fitted model
    positions: tuple[int, ...]  # each class's column in what it returns

    def proba(self, table: Table) -> Floats:
        source, what = self.source.value, f"The prior {self.name}"
        proba = row_values(getattr(source, "predict_proba", source), table, what)
        proba = proba.toarray() if sp.issparse(proba) else proba
        if proba.shape[1] != len(self.positions):
            raise DataError(
                f"{what} returned {proba.shape[1]} columns for {len(self.positions)} classes. "
                "Return one for each class in sorted order, such as np.column_stack([1 - p, p])."
            )
        if proba.min() < 0 or np.abs(proba.sum(axis=1) - 1).max() > _ROUNDED_PROBABILITIES:
            raise DataError(
                f"{what} must return probabilities: non-negative, with a sum of 1 in each row. "
                "Turn scores or logits into those first."
            )
        return proba[:, self.positions]

    def margins(self, table: Table, outcome: Outcome) -> Floats:
        return outcome.margins_of(self.proba(table).T)


def _by_label(prior: Any) -> dict[Any, Any]:
    """A frame of one row or one column is read as a Series."""
    is_line = getattr(prior, "ndim", 1) == 2 and min(prior.shape) == 1 < max(prior.shape)
    return dict((prior.squeeze() if is_line else prior).items())


def labels_of(prior: Any) -> list[Any] | None:
    """The labels that a prior names, if it names any."""
    if hasattr(prior, "keys"):
        return list(_by_label(prior))
    return list(prior.classes_) if hasattr(prior, "classes_") else None


def fit_prior(prior: Any, samples: Samples) -> FittedPrior:
    outcome, codes = samples.labels.outcome, samples.labels.codes
    if isinstance(prior, str) and prior == "source":
        if codes is None:
            raise SpecError('prior="source" needs labelled rows. State the prior, or drop it.')
        sums = samples.source_chunks.reduce(lambda c: (outcome.statistics(c.labels) @ c.weights,))
        means = sums[0] / samples.source.total_weight(samples.weights)
        return constant_prior("the source's {}", means, outcome)
    if not samples.labels.are_classes:
        return _fit_normals(prior, samples)
    classes, name = samples.labels.classes, getattr(prior, "__name__", type(prior).__name__)
    if hasattr(prior, "keys"):
        return constant_prior("the stated {}", _shares(_by_label(prior), classes), outcome)
    if hasattr(prior, "predict_proba") and not isinstance(prior, type):
        if (labels := labels_of(prior)) is None:
            raise SpecError(
                f"The prior {describe(prior)} has no classes_. Fit it first, or wrap it in "
                "Learned to fit it here."
            )
        positions = positions_of(labels, classes)
    elif callable(prior) and not isinstance(prior, type):
        tried = call_user(prior, f"The prior {name!r}", samples.source.native)
        positions = class_columns(tried, classes, f"The frame from the prior {name!r}")
    else:
        raise SpecError(
            'prior must be "source", "learned", a mapping from labels to shares, a Solution, a '
            "fitted model with predict_proba, Learned(model), or a function of the rows, not "
            f"{describe(prior)}."
        )
    fitted = UserPrior(repr(name), UserObject("prior", prior), positions)
    check_row_by_row(fitted.proba, samples.source, fitted.proba(samples.source), "The prior")
    return fitted


def _fit_normals(prior: Any, samples: Samples) -> FittedPrior:
    if (
        isinstance(prior, type)
        or hasattr(prior, "predict_proba")
        or not (callable(prior) or hasattr(prior, "predict"))
    ):
        raise SpecError(
            'For a Gaussian outcome, prior must be "source", "learned", a Solution, a fitted model '
            "with predict(X, return_std=True), Learned(model), or a function that gives each row's "
            f"mean and deviation, not {describe(prior)}."
        )
    name = getattr(prior, "__name__", type(prior).__name__)
    fitted = UserNormals(repr(name), UserObject("prior", prior))
    check_row_by_row(fitted.normals, samples.source, fitted.normals(samples.source), "The prior")
    return fitted


def constant_prior(title: str, means: Floats, outcome: Outcome) -> ConstantPrior:
    """`title` has a place for what the figures are."""
    if isinstance(outcome, Normal):
        (mean,), (deviation,) = outcome.predict(outcome.margins_of(means[:, None]))
        name = f"{title.format('mean and deviation')} ({mean:.4g}, {deviation:.4g})"
        return ConstantPrior(name, means)
    parts = [f"{label}: {share:.3g}" for label, share in zip(outcome.names, means, strict=True)]
    shown = ", ".join(parts[:12]) + ", ..." * (len(parts) > 12)
    return ConstantPrior(f"{title.format('class shares')} ({shown})", means)


def _shares(stated: Mapping[Any, Any], classes: np.ndarray) -> Floats:
    positions = list(positions_of(list(stated), classes))
    try:
        shares = np.array([float(share) for share in stated.values()])[positions]
    except (TypeError, ValueError):
        shares = np.full(len(classes), np.nan)
    if not (shares.min() >= 0 and abs(shares.sum() - 1) <= _ROUNDED_SHARES):
        raise SpecError(
            f"The prior's shares must be non-negative numbers with a sum of 1, not {stated!r}. "
            "Divide counts or percentages by their total."
        )
    return shares / shares.sum()
