"""Priors: the predictions that a model keeps wherever no constraint moves it.

The user states one (class shares, a fitted model, a function), or has it learned from the source
labels. Either becomes a `FittedPrior`, which gives natural parameters for any rows. Solvers see
only those.
"""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from ._base.arrays import Floats
from ._base.declaration import describe
from ._base.errors import DataError, SpecError, listed
from ._base.records import UserObject, record
from ._data.table import Table
from ._features.base import BaseFeature
from ._learning.learned import Learned, cross_fit, fallback_of, learned_in
from ._learning.training import LearnedModel
from ._outcomes.base import Outcome
from ._outcomes.classes import Classes
from ._samples.samples import Samples
from ._sets.layout import ROUNDED_SHARES
from ._user_code.calling import call_user, check_row_by_row, row_values


class FittedPrior:
    """A record that gives the natural parameters of q(y | x), to which constraints add."""

    name: str  # for reports

    def eta(self, table: Table, outcome: Outcome) -> Floats:
        raise NotImplementedError

    def source_rule(self, table: Table, outcome: Outcome) -> Floats:
        """The `eta` on which a `Hidden` centres its limits: usually the prior's own."""
        return self.eta(table, outcome)


def check_observed(eta: Floats, codes: np.ndarray, outcome: Outcome) -> None:
    """Refuse a prior that rules out an observed label, since no multiplier could undo that."""
    if (allowed := outcome.possible(eta)).all():
        return
    if (barred := ((outcome.statistics(codes) != 0) & ~allowed).any(axis=0)).any():
        labels = outcome.decode(np.unique(codes[barred]))
        raise DataError(
            f"The prior gives probability 0 to the observed label of {barred.sum()} labelled "
            f"rows ({listed(labels)}), so no model near it can explain them. Keep its "
            f"predictions above 0, as with {outcome.floor}, or drop those rows."
        )


@record("constant_prior")
class ConstantPrior(FittedPrior):
    name: str
    means: Floats  # of the outcome's statistics: for classes, their shares

    def eta(self, table: Table, outcome: Outcome) -> Floats:
        return np.repeat(outcome.eta_of(self.means[:, None]), table.n_rows, axis=1)


@record("user_prior")
class UserPrior(FittedPrior):
    name: str
    source: UserObject  # a function of the rows, or a fitted model
    positions: tuple[int, ...]  # the order in which the outcome takes the columns that it returns

    def predictions(self, table: Table, outcome: Outcome) -> Floats:
        ask, what = outcome.asking(self.source.value), f"The prior {self.name}"
        found = row_values(ask or self.source.value, table, what)
        outcome.check_predictions(found := found.toarray() if sp.issparse(found) else found, what)
        return found[:, self.positions]

    def eta(self, table: Table, outcome: Outcome) -> Floats:
        return outcome.eta_for(self.predictions(table, outcome))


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
        return ConstantPrior(f"the source's {outcome.described(means)}", means)
    if hasattr(prior, "keys"):
        classes = outcome.classes_for("A prior of shares", f"Use {outcome.priors}.")
        shares = _shares(_by_label(prior), classes)
        return ConstantPrior(f"the stated {outcome.described(shares)}", shares)
    if hasattr(prior, "predict_proba"):
        outcome.classes_for("A prior with predict_proba", f"Use {outcome.priors}.")
    if isinstance(prior, type) or outcome.asking(prior) is None:
        raise SpecError(
            f'prior must be "source", "learned", a Solution, Learned(model), {outcome.priors}, not '
            f"{describe(prior)}."
        )
    name = repr(getattr(prior, "__name__", type(prior).__name__))
    tried = partial(call_user, prior, f"The prior {name}")
    positions = outcome.prior_columns(prior, lambda: tried(samples.source.example.native))
    fitted = UserPrior(name, UserObject("prior", prior), positions)
    predict = partial(fitted.predictions, outcome=outcome)
    check_row_by_row(predict, samples.source, predict(samples.source.example), "The prior")
    return fitted


def _shares(stated: Mapping[Any, Any], classes: Classes) -> Floats:
    positions = list(classes.positions_in(list(stated)))
    try:
        shares = np.array([float(share) for share in stated.values()])[positions]
    except (TypeError, ValueError):
        shares = np.full(len(positions), np.nan)
    if not (shares.min() >= 0 and abs(shares.sum() - 1) <= ROUNDED_SHARES):
        raise SpecError(
            f"The prior's shares must be non-negative numbers with a sum of 1, not {stated!r}. "
            "Divide counts or percentages by their total."
        )
    return shares / shares.sum()


@record("learned_prior")
class LearnedPrior(FittedPrior):
    name: str
    model: LearnedModel

    def eta(self, table: Table, outcome: Outcome) -> Floats:
        return self.model.eta(table, outcome)


def learned_prior(
    prior: Any, features: Iterable[BaseFeature], samples: Samples
) -> FittedPrior | None:
    """The prior for `Learned(model)` or "learned", and None for any other.

    "learned" averages the `Learned` terms among `features`, which are the spec's.
    """
    if not (isinstance(prior, Learned) or (isinstance(prior, str) and prior == "learned")):
        return None
    samples.require_memory("A learned prior")
    if isinstance(prior, Learned):
        return LearnedPrior(repr(prior), cross_fit(prior, samples).model)
    if not (fits := [cross_fit(learned, samples) for learned in learned_in(*features)]):
        raise SpecError(
            'prior="learned" is the mean prediction of the spec\'s Learned features, and it has '
            'none. Add Match(Learned(...)), or use prior="source" or prior=Learned(...).'
        )
    outcome, means = samples.labels.outcome, fallback_of(fits)
    whose = "target" if samples.target else "source"
    return ConstantPrior(f"the {whose}'s {outcome.described(means)}, by the learned models", means)
