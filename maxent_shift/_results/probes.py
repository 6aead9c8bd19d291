"""Tell by its output whether a user's object is still the one that was compiled, or saved.

A model can hold the user's own code: a feature function, a classifier, a density. Its attributes
say little about what it computes, so we call it on a few rows, keep the output, and later call it
again. `Witness` does that in memory, on real rows. `record_outputs` and `same_outputs` do it for a
saved file, on made-up rows, since a file must hold no real one.
"""

import contextlib
import copy
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .._base.arrays import Floats
from .._base.errors import MaxentShiftError, SpecError, quietly, unheard
from .._base.records import UserObject
from .._compile.stages import Compilation
from .._data.reading import read_table
from .._data.schema import MadeUpRows
from .._data.table import Table
from .serial import record_fields, record_tag

_TOLERANCE = 1e-5  # a model in single precision rounds this differently on another machine
_WITNESS_ROWS = 100
_REFUSALS = (MaxentShiftError, AttributeError)  # a wrong object may lack the method altogether

# For each record that holds a user's object: its output, given a row and the outcome.
OUTPUTS: dict[str, Callable[[Any, Table, Any], Any]] = {
    "calibrated_ratio": lambda held, row, _: held.log_source_over_target(row),
    "density": lambda held, row, _: held.logpdf(row),
    "fold_estimators": lambda held, row, outcome: held.eta(row, outcome).T,
    "function_ratio": lambda held, row, _: held.log_source_over_target(row),
    "joint_columns": lambda held, row, outcome: np.hstack(
        [values.dense() for values in held.values_by_class(row, outcome.classes).values()]
    ),
    "transformed_columns": lambda held, row, _: held.values(row).dense(),
    "user_columns": lambda held, row, _: held.values(row).dense(),
    "user_condition": lambda held, row, _: held.holds(row),
    "user_population": lambda held, row, _: [
        held.log_over_target(row, np.full(row.n_rows, log).copy) for log in (-1.5, 0.5)
    ],
    "user_prior": lambda held, row, outcome: held.predictions(row, outcome),
    "user_ratio": lambda held, row, _: held.log_source_over_target(row),
}


class Witness:
    """What the user's objects give now for some source rows, to `check` against later.

    It catches edits to the state that `UserObject` cannot copy, such as a module's globals.
    """

    def __init__(self, compilation: Compilation) -> None:
        source, self._outcome = compilation.samples.source.example, compilation.outcome
        fitted = (statement.fitted for statement in compilation.statements)
        records = (compilation.weighting.ratio, compilation.prior, *fitted)
        some = source.take(np.arange(0, source.n_rows, -(-source.n_rows // _WITNESS_ROWS)))
        # A taken table refers to the whole sample. A copy does not, so that can be freed.
        held = [(item, record, copy.copy(table)) for item, record, table in _holders(records, some)]
        self._held = [(*each, self._output(*each[1:])) for each in held]

    def _output(self, held: Any, table: Table) -> Floats:
        with unheard():
            return np.array(OUTPUTS[record_tag(held)](held, table, self._outcome), dtype=float)

    def check(self) -> None:
        for item, held, table, before in self._held:
            if not _is_close(before, self._output(held, table)):
                name = getattr(item.value, "__name__", type(item.value).__name__)
                raise SpecError(
                    f"The {item.role.replace('_', ' ')} {name!r} has changed since compile: it "
                    "gives other values for the same rows. Restore what it reads, or compile again."
                )

    def __getstate__(self) -> dict[str, Any]:
        return {"_held": []}  # a pickled solution holds no labelled rows


def _is_close(before: Floats, now: Floats) -> bool:
    size = np.abs(np.nan_to_num(before, posinf=0, neginf=0)).max(axis=0)
    slack = _TOLERANCE * size + 1e-12 * size.max()
    return before.shape == now.shape and np.allclose(now, before, 0, slack)


def record_outputs(predictor: Any, names: Callable[[UserObject], str]) -> dict[str, Any] | None:
    """Made-up rows, and what each of the user's objects gives for them."""
    if predictor.schema.made_up is None:  # it was loaded from a file without them
        return None
    rows = predictor.schema.made_up.stored()
    found = _outputs(predictor, MadeUpRows.restored(rows))
    return {"rows": rows, "outputs": [(names(item), outputs) for item, outputs in found]}


def same_outputs(predictor: Any, saved: dict[str, Any]) -> dict[str, bool]:
    """Whether each object gives what it gave. One that could take no row is left out."""
    predictor.schema.keep(rows := MadeUpRows.restored(saved["rows"]))
    try:
        found = list(_outputs(predictor, rows))
    except ImportError:  # the rows were a frame of a library that is not installed here
        return {}
    same: dict[str, bool] = {}
    for (name, before), (_, now) in zip(saved["outputs"], found, strict=True):
        if (usable := ~np.isnan(before).any(axis=1)).any():
            same[name] = same.get(name, True) and _is_close(before[usable], now[usable])
    return same


def _outputs(predictor: Any, rows: MadeUpRows) -> Iterator[tuple[UserObject, Floats]]:
    """Each object's output for each row, which is NaN where the object cannot take the row."""
    table = read_table(rows.native(), "The made-up rows", names=predictor.schema.names)
    for item, held, seen in _holders(predictor, table):
        output, found = OUTPUTS[record_tag(held)], {}
        for index, row in enumerate(np.arange(seen.n_rows)[:, None]):
            with contextlib.suppress(*_REFUSALS), np.errstate(all="ignore"), quietly():
                found[index] = np.ravel(output(held, seen.take(row), predictor.outcome))
        outputs = np.full((seen.n_rows, max(map(len, found.values()), default=1)), np.nan)
        for index, values in found.items():
            outputs[index, : len(values)] = values
        yield item, outputs


def _holders(value: Any, table: Table) -> Iterator[tuple[UserObject, Any, Table]]:
    """Each user's object within some records, with its record and the rows as that reads them."""
    if isinstance(value, str | int | float):
        return
    fields = record_fields(value) if (tag := record_tag(value)) else {}
    if tag == "sampled_population":
        yield from _holders(fields.pop("estimate"), table.select(value.columns))
    if tag == "earlier_solution":
        table = value.rows(table)
    for part in value if isinstance(value, tuple) else fields.values():
        if isinstance(part, UserObject):
            yield part, value, table
        else:
            yield from _holders(part, table)
