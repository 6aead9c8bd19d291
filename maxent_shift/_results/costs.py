"""Read a table of costs: `costs[a, y]` is the price of action a when the label is y."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from .._base.arrays import Floats
from .._base.errors import DataError, listed
from .._outcomes.classes import Classes


class Costs(NamedTuple):
    actions: np.ndarray  # their names, or else their positions
    table: Floats  # a row for each action, and a column for each class in sorted order

    def cheapest(self, proba: Floats) -> np.ndarray:
        """Each row's action of least expected cost. A tie goes to the first."""
        return self.actions[(proba @ self.table.T).argmin(axis=1)]


def read_costs(costs: Any, outcome: Classes) -> Costs:
    """From an array, a frame, or a dict with an entry for each action. None is 0-1 loss."""
    if costs is None:
        return Costs(outcome.classes, 1 - np.eye(len(outcome.classes)))
    names = None
    if isinstance(costs, Mapping):
        names, costs = list(costs), [_in_order(row, outcome) for row in costs.values()]
    elif nw.dependencies.is_into_dataframe(costs):
        frame = nw.from_native(costs, eager_only=True)
        names = None if (index := nw.maybe_get_index(frame)) is None else list(index)
        costs = frame.to_numpy()[:, outcome.columns_named(frame.columns, "costs")]
    wanted = (
        f"one row for each action, and a column for each of the classes {listed(outcome.names)}"
    )
    try:
        table = np.array(costs, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise DataError(f"costs must be a table of numbers, with {wanted}: {error}") from error
    if table.ndim != 2 or not len(table) or table.shape[1] != len(outcome.names):
        raise DataError(f"costs has shape {table.shape}. Give it {wanted}.")
    if not np.isfinite(table).all():
        raise DataError(
            "costs holds NaN, blank or infinite entries. Give every action a finite price for "
            "every label; to rule one out, a million times the others will do."
        )
    if names is None:
        return Costs(np.arange(len(table)), table)
    if len(set(names)) < len(names):
        raise DataError(f"costs names an action twice: {listed(names)}. Give each its own name.")
    is_plain = all(isinstance(name, int | np.integer | np.bool_) for name in names)
    return Costs(np.array(names) if is_plain else np.fromiter(names, dtype=object), table)


def _in_order(row: Any, outcome: Classes) -> Any:
    if not hasattr(row, "keys"):
        return row
    labels, prices = zip(*row.items(), strict=True) if len(row) else ((), ())
    return [prices[place] for place in outcome.columns_named(labels, "costs")]
