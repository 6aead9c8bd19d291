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
from .._data.calling import check_row_by_row, row_values
from .._data.samples import Samples
from .._data.table import Table
from .._outcomes.classes import Classes
from .base import FittedPrior, positions_of

_ROUNDED_SHARES = 0.0101  # published shares such as 0.33, 0.33 and 0.33
_ROUNDED_PROBABILITIES = 1e-4


@record("class_shares")
@dataclass(frozen=True, eq=False)
class ClassShares(FittedPrior):
    name: str
    shares: Floats

    def margins(self, table: Table, outcome: Classes) -> Floats:
        return np.repeat(outcome.margins_of(self.shares[:, None]), table.n_rows, axis=1)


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

    def margins(self, table: Table, outcome: Classes) -> Floats:
        return outcome.margins_of(self.proba(table).T)


def labels_of(prior: Any) -> list[Any] | None:
    """The labels that a prior names, if it names any."""
    if hasattr(prior, "keys"):
        return list(prior.keys())
    return list(prior.classes_) if hasattr(prior, "classes_") else None


def fit_prior(prior: Any, samples: Samples) -> FittedPrior:
    classes, codes = samples.labels.classes, samples.labels.codes
    if isinstance(prior, str) and prior == "source":
        if codes is None:
            raise SpecError('prior="source" needs labelled rows. State the shares in a mapping.')
        counts = np.bincount(codes, samples.weights, len(classes))
        return named_shares("the source's class shares", counts / counts.sum(), classes)
    if hasattr(prior, "keys"):
        return named_shares(
            "the stated class shares", _shares(dict(prior.items()), classes), classes
        )
    if hasattr(prior, "predict_proba") and not isinstance(prior, type):
        if (labels := labels_of(prior)) is None:
            raise SpecError(
                f"The prior {describe(prior)} has no classes_. Fit it first, or wrap it in "
                "Learned to fit it here."
            )
        positions = positions_of(labels, classes)
    elif callable(prior) and not isinstance(prior, type):
        positions = tuple(range(len(classes)))
    else:
        raise SpecError(
            'prior must be "source", "learned", a mapping from labels to shares, a Solution, a '
            "fitted model with predict_proba, Learned(model), or a function of the rows, not "
            f"{describe(prior)}."
        )
    name = getattr(prior, "__name__", type(prior).__name__)
    fitted = UserPrior(repr(name), UserObject("prior", prior), positions)
    check_row_by_row(fitted.proba, samples.source, fitted.proba(samples.source), "The prior")
    return fitted


def named_shares(title: str, shares: Floats, classes: np.ndarray) -> ClassShares:
    parts = (f"{label}: {share:.3g}" for label, share in zip(classes[:12], shares, strict=False))
    return ClassShares(f"{title} ({', '.join(parts)}{', ...' * (len(classes) > 12)})", shares)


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
