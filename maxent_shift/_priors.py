"""Priors: the predictions that a model keeps wherever no constraint moves it.

The user states one (class shares, a fitted model, a function), or has it learned from the source
labels. Either becomes a `FittedPrior`, which gives logits for any rows. Solvers see only those.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse as sp

from ._base.arrays import Floats
from ._base.declaration import describe
from ._base.errors import DataError, SpecError, listed
from ._base.records import record
from ._base.user_objects import UserObject
from ._data.column import level_name
from ._data.table import Table
from ._features.base import BaseFeature
from ._learning.learned import Learned, cross_fit, learned_in
from ._learning.training import LearnedModel
from ._outcomes.base import Outcome
from ._outcomes.normal import Normal
from ._samples.samples import Samples
from ._sets.labelled import ROUNDED_SHARES
from ._user_code.calling import call_user, check_row_by_row, row_values

_ROUNDED_PROBABILITIES = 1e-4


class FittedPrior:
    """A record that gives the margins of q(y | x), to which the constraints' logits are added."""

    name: str  # for reports

    def margins(self, table: Table, outcome: Outcome) -> Floats:
        raise NotImplementedError


def positions_of(theirs: Any, classes: np.ndarray) -> tuple[int, ...]:
    """Where each class stands among a prior's labels."""
    theirs, ours = np.array(theirs, dtype=object).tolist(), classes.tolist()
    if absent := [label for label in ours if label not in theirs]:
        raise DataError(
            f"The prior gives the label {listed(absent)} probability 0, since it knows only "
            f"{listed(theirs, 20)}. Spell the labels alike, or use a prior that has them all."
        )
    if extra := [label for label in theirs if label not in ours]:
        raise SpecError(
            f"The prior has the label {listed(extra)}, which is not among the classes "
            f"{listed(ours, 20)}. To predict it as well, pass compile(..., classes=[...]) with all "
            "of the prior's labels."
        )
    return tuple(map(theirs.index, ours))


def class_columns(proba: Any, classes: np.ndarray, what: str) -> tuple[int, ...]:
    """Each class's column: in a frame the one of its name, and in an array that of its rank."""
    if not nw.dependencies.is_into_dataframe(proba):
        return tuple(range(len(classes)))
    theirs = [level_name(name) for name in nw.from_native(proba).columns]
    if sorted(theirs) != sorted(ours := [level_name(label) for label in classes.tolist()]):
        raise DataError(
            f"{what} has the columns {listed(theirs)}, but the classes are {listed(ours)}. Name "
            "the columns after the classes, or give an array with the classes in sorted order."
        )
    return tuple(map(theirs.index, ours))


def check_observed(margins: Floats, codes: np.ndarray, outcome: Outcome) -> None:
    """Refuse a prior that rules out an observed label, since no multiplier could undo that."""
    if (allowed := outcome.possible(margins)).all():
        return
    if not (possible := allowed[codes, np.arange(len(codes))]).all():
        labels = outcome.decode(np.unique(codes[~possible]))
        raise DataError(
            f"The prior gives probability 0 to the observed label of {np.sum(~possible)} labelled "
            f"rows ({listed(labels)}), so no model near it can explain them. Keep its "
            "probabilities above 0, as with 0.99 * p + 0.01 / n_classes."
        )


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
    """The record for a prior that the user states, or for "source"."""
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
    """A prior that is the same for every row. The {} in `title` becomes "class shares" or so."""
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
    if not (shares.min() >= 0 and abs(shares.sum() - 1) <= ROUNDED_SHARES):
        raise SpecError(
            f"The prior's shares must be non-negative numbers with a sum of 1, not {stated!r}. "
            "Divide counts or percentages by their total."
        )
    return shares / shares.sum()


@record("learned_prior")
@dataclass(frozen=True, eq=False)
class LearnedPrior(FittedPrior):
    name: str
    model: LearnedModel

    def margins(self, table: Table, outcome: Outcome) -> Floats:
        return self.model.margins(table, outcome)


def learned_prior(
    prior: Any, features: Iterable[BaseFeature], samples: Samples
) -> FittedPrior | None:
    """The prior for `Learned(model)` or "learned", and None for any other.

    "learned" averages the `Learned` terms among `features`, which are the spec's.
    """
    if isinstance(prior, Learned) or (isinstance(prior, str) and prior == "learned"):
        samples.require_memory("A learned prior")
    if isinstance(prior, Learned):
        return LearnedPrior(repr(prior), cross_fit(prior, samples).model)
    if not (isinstance(prior, str) and prior == "learned"):
        return None
    if not (fits := [cross_fit(learned, samples) for learned in learned_in(*features)]):
        raise SpecError(
            'prior="learned" is the mean prediction of the spec\'s Learned features, and it has '
            'none. Add Match(Learned(...)), or use prior="source" or prior=Learned(...).'
        )
    outcome = samples.labels.outcome
    means = np.mean([fit.mean_prediction() for fit in fits], axis=0)
    title = f"the learned models' {{}} in the {'target' if samples.target else 'source'}"
    if not samples.labels.are_classes:
        means[2] = means[1] ** 2 + 1  # the mean square, for a variance of 1 in standard units
        title = title.format("mean") + ", with Gaussian's scale"
    return constant_prior(title, means, outcome)
