"""Read y as class labels."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._base.arrays import Floats, Ints
from .._base.errors import DataError, listed
from .._data.column import is_missing
from .._data.reading import read_vector
from .base import Outcome
from .classes import Classes, classes_for

_MOST_CLASSES, _MANY_CLASSES = 1000, 50


@dataclass(frozen=True)
class Labels:
    """y in its outcome's own code: a place among the sorted classes, or a standardised number."""

    outcome: Outcome
    codes: Any  # None where no row has a label
    numbers: Floats | None = None  # as given, which decoding would round

    @property
    def values(self) -> np.ndarray:
        return self.outcome.decode(self.codes) if self.numbers is None else self.numbers

    @property
    def are_classes(self) -> bool:
        return isinstance(self.outcome, Classes)

    @property
    def classes(self) -> np.ndarray:
        return self.classes_for("This")

    def classes_for(self, asker: str, remedy: str = "") -> np.ndarray:
        return classes_for(asker, self.outcome, remedy).classes


def read_classes(classes: Any) -> np.ndarray:
    """The sorted labels that a user lists."""
    if np.ndim(classes) != 1 or len(set(classes)) < 2:
        raise DataError(f"classes must be a list of two labels or more, not {classes!r}.")
    try:
        return read_labels(classes, None).classes
    except DataError as error:
        raise DataError(f"classes must hold labels, as y would: {error}") from error


def read_labels(
    y: Any, n_rows: int | None, kept: Ints | None = None, *, known: np.ndarray | None = None
) -> Labels:
    """Check class labels, and code those of the kept rows. `known` classes need not all occur.

    `n_rows` is None where y only lists the classes.
    """
    if y is None:
        raise DataError("Fitting requires y to be passed, but the target y is None. Pass labels.")
    values = read_vector(y, n_rows or len(y), "y")
    classes, codes = coded(values if kept is None else values[kept])
    if known is not None:
        position = {label: code for code, label in enumerate(known.tolist())}
        if unknown := [label for label in classes.tolist() if label not in position]:
            raise DataError(
                f"y has the label {listed(unknown)}, which has probability 0, since the classes "
                f"are {listed(known, 20)}. Spell the labels alike, or drop those rows."
            )
        places = np.array([position[label] for label in classes.tolist()])
        return Labels(Classes(known), places[codes])
    if len(classes) < 2:
        raise DataError(
            f"y has only one class, {listed(classes)}. Pass rows of at least two classes, "
            "with positive weight."
        )
    most = min(max(len(codes) // 2, _MANY_CLASSES) if n_rows else _MOST_CLASSES, _MOST_CLASSES)
    if len(classes) > most:
        raise DataError(
            f"y has {len(classes):,} classes. The limit is {_MOST_CLASSES:,}, and beyond "
            f"{_MANY_CLASSES} one for every two rows. If y is a number, use RobustRegressor or "
            "outcome=Gaussian(). Otherwise merge the rare classes."
        )
    return Labels(Classes(classes), codes)


def coded(values: np.ndarray) -> tuple[np.ndarray, Ints]:
    """The sorted classes among some labels, and each label's place there."""
    kind = values.dtype.kind
    if kind == "c":
        raise DataError("Complex data not supported in y. Pass class labels.")
    missing = sum(map(is_missing, values.tolist())) if kind == "O" else (values != values).sum()
    if missing:
        raise DataError(
            f"y has {missing} missing labels (NaN or None). "
            "Drop those rows, or pass them as X_target."
        )
    try:
        classes, codes = _code(values)
    except TypeError as error:
        raise DataError(
            "Unknown label type: y mixes types, such as text and numbers. Give it one type."
        ) from error
    reals = np.array([c for c in classes.tolist() if isinstance(c, float)])
    if np.isinf(reals).any():
        raise DataError("y has infinite values. Pass class labels.")
    if (reals != np.round(reals)).any():
        raise DataError(
            f"Unknown label type: y is continuous (such as {listed(classes, 3)}). "
            "Cut it into classes, or use RobustRegressor or outcome=Gaussian()."
        )
    return classes, codes


def _code(values: np.ndarray) -> tuple[np.ndarray, Ints]:
    if values.dtype.kind == "O":
        cells = values.tolist()
        position = {label: code for code, label in enumerate(sorted(set(cells)))}
        codes = np.fromiter(map(position.__getitem__, cells), dtype=np.intp, count=len(cells))
        classes = np.array(list(position))
        return (classes.astype(object) if classes.dtype.kind == "U" else classes), codes
    # The first rows nearly always show every class, which saves sorting them all.
    classes = np.unique(values[:4096])
    two = len(classes) == 2
    codes = (values == classes[1]).astype(np.intp) if two else np.searchsorted(classes, values)
    if (classes.take(codes, mode="clip") != values).any():
        return np.unique(values, return_inverse=True)
    return classes, codes
