"""What every fitted prior offers, and the checks that they share."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from .._base.arrays import Floats
from .._base.errors import DataError, SpecError, listed
from .._data.column import level_name
from .._data.table import Table
from .._outcomes.base import Outcome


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
    """No multiplier could give a label back its probability."""
    if (allowed := outcome.possible(margins)).all():
        return
    if not (possible := allowed[codes, np.arange(len(codes))]).all():
        labels = outcome.decode(np.unique(codes[~possible]))
        raise DataError(
            f"The prior gives probability 0 to the observed label of {np.sum(~possible)} labelled "
            f"rows ({listed(labels)}), so no model near it can explain them. Keep its "
            "probabilities above 0, as with 0.99 * p + 0.01 / n_classes."
        )
