"""Call a user's function on rows, and check what comes back.

Whatever goes wrong becomes one of our errors and names the function: an exception, a wrong shape,
a NaN, or a value that depends on which other rows were in the call.
"""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._base.arrays import Floats, Matrix
from .._base.errors import DataError, MaxentShiftError, ShiftWarning, SpecError, unheard, warn
from .._data.native import as_array
from .._data.table import Chunk, Table
from .._samples.samples import Samples

_PROBED_ROWS = 200


def call_user(function: Callable[..., Any], what: str, *arguments: Any) -> Any:
    """Call a function; if it raises, say whose function it was."""
    try:
        return function(*arguments)
    except (MaxentShiftError, ShiftWarning):  # the latter where warnings are made errors
        raise
    except Exception as error:
        raise SpecError(
            f"{what} raised {type(error).__name__}: {error}. Check it on the same input."
        ) from error


def call_hook(
    hook: Callable[..., Any], what: str, samples: Samples, *leading: Any, margins: bool = False
) -> None:
    """Call a user's `hook(X, *leading, sample_weight, X_target)`, with any `target_weight`.

    With `margins`, a target that was given as `Margins` is passed as such, and not as None.
    """
    stand_in = samples.margins if margins else None
    source, target = samples.source.native, samples.target.native if samples.target else stand_in
    if (weights := samples.target_design) is not None and np.ptp(weights) > 0:
        takes = inspect.signature(hook).parameters
        if "target_weight" in takes or any(p.kind is p.VAR_KEYWORD for p in takes.values()):
            hook = partial(hook, target_weight=weights)
        else:
            warn(
                f"{what} has no way to get target_weight, so it sees all target rows as equal. "
                "Give it the argument target_weight=None."
            )
    call_user(hook, what, source, *leading, samples.weights, target)


def row_values(function: Callable[[Any], Any], table: Table, what: str) -> Matrix:
    """A function's finite values, as a matrix with one row for each of the table's."""
    return checked_matrix(call_user(function, what, table.native), table.n_rows, what)


def checked_matrix(result: Any, n_rows: int, what: str, *, allow_infinite: bool = False) -> Matrix:
    if sp.issparse(result):
        matrix = sp.csr_array(result, dtype=np.float64)
    else:
        try:
            cells = as_array(result)
            if cells.dtype.kind == "c":
                raise TypeError("they are complex")
            matrix = cells.astype(np.float64, copy=False)
        except (TypeError, ValueError) as error:
            raise DataError(f"{what} must return real numbers: {error}.") from error
    shape = matrix.shape
    if matrix.ndim < 2:  # even 0, since scipy.stats squeezes the result for a single row
        matrix = matrix.reshape(-1, 1)
    if matrix.ndim != 2 or matrix.shape[0] != n_rows or matrix.shape[1] == 0:
        raise DataError(
            f"{what} returned shape {shape} for {n_rows} rows. Return one value, or one row of "
            "values, for each row."
        )
    values = matrix.data if sp.issparse(matrix) else matrix
    with np.errstate(invalid="ignore", over="ignore"):
        suspect = not np.isfinite(values.sum())
    if suspect and (np.isnan(values).any() or (not allow_infinite and np.isinf(values).any())):
        raise DataError(
            f"{what} returned NaN or infinite values. It gets the rows as they were passed, so "
            "make it handle missing cells and its own edge cases."
        )
    return matrix


def one_value_a_row(result: Any, n_rows: int, what: str) -> Floats:
    """A function's result as a vector. Infinite values pass, since a log ratio may be one."""
    matrix = checked_matrix(result, n_rows, what, allow_infinite=True)
    if matrix.shape[1] != 1 or sp.issparse(matrix):
        raise DataError(
            f"{what} returned shape {matrix.shape} for {n_rows} rows. Return one number a row."
        )
    return np.asarray(matrix[:, 0])


def check_row_by_row(
    evaluate: Callable[[Table], Matrix], table: Table, values: Matrix, what: str
) -> None:
    """Refuse a function whose value for a row depends on the other rows, as `x - x.mean()` does.

    On Dask, `evaluate` travels to the workers, which try it on each partition.
    """
    if table.is_chunked:
        _require_known_categories(table, what)
        table.whole().reduce(partial(_check_chunk, evaluate, what))
        return

    def dense(matrix: Matrix) -> Floats:
        cells = matrix.toarray() if sp.issparse(matrix) else np.asarray(matrix, dtype=np.float64)
        return np.nan_to_num(cells.reshape(len(cells), -1), posinf=0, neginf=0)

    head = dense(values[:_PROBED_ROWS])
    size = np.abs(head).max(axis=0)
    slack = 1e-4 * size + 1e-12
    # A row alone is its own mean, median and maximum, so the extreme rows show it most.
    score = (head / np.where(size > 0, size, 1)).sum(axis=1)
    for rows in map(np.array, ([score.argmax()], [score.argmin()], range(min(3, len(head))))):
        try:
            with np.errstate(all="ignore"), unheard():
                alone = dense(evaluate(table.take(rows)))
        except MaxentShiftError:
            continue  # no evidence either way; predicting would raise this error, not mislead
        if alone.shape == head[rows].shape and (np.abs(alone - head[rows]) <= slack).all():
            continue
        raise SpecError(
            f"{what} gives a row different values depending on the other rows in the call, so "
            "predictions would too. Compute any mean, scale or list of levels once, outside it."
        )


def _check_chunk(evaluate: Callable[[Table], Matrix], what: str, chunk: Chunk) -> tuple[()]:
    check_row_by_row(evaluate, chunk.table, evaluate(chunk.table), what)
    return ()


def _require_known_categories(table: Table, what: str) -> None:
    for name in table.categorical:
        if table.tally(name).column.storage == "open":
            raise DataError(
                f"{what} would see other categories of {name!r} in each partition, so that their "
                "codes would differ. Give that column a CategoricalDtype that lists them."
            )
