"""Several models' predictions side by side, on the same rows."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.special import entr

from .._base.arrays import Floats, Ints
from .._base.checks import require
from .._base.errors import DataError, SpecError, leaving_no_trace, listed
from .._base.printing import Printable, Section
from .._dask.partitions import partitions
from .._dask.table import DaskChunks
from .._data.chunks import is_dask
from .._data.reading import read_vector
from .._data.weights import checked_weights, unwrapped
from .._results.solution import outcome_of

_NONE = (0.0,) * 6  # the `_sums` of an empty partition


@dataclass(frozen=True, repr=False, eq=False)
class SpecComparison(Printable):
    """The result of `compare`. Each array has a row for each name, and holds means over the rows.

    Attributes:
        names: The models' names. Disagreement is measured from the first.
        classes: The labels, in the order of `class_shares`' columns.
        entropy: The predictions' entropy, in nats.
        class_shares: Each class's predicted probability.
        disagreement: The largest difference from the first model among a row's probabilities.
        label_change_share: The share of rows whose likeliest label is not the first model's.
        log_loss: In nats, or None without labels.
    """

    names: tuple[str, ...]
    classes: np.ndarray
    entropy: Floats
    class_shares: Floats
    disagreement: Floats
    label_change_share: Floats
    log_loss: Floats | None

    def _columns(self) -> dict[str, Any]:
        shares = zip(self.classes, self.class_shares.T, strict=True)
        return {
            "name": self.names,
            "entropy": self.entropy,
            **{f"share of {label}": share for label, share in shares},
            "disagreement": self.disagreement,
            "label_change_share": self.label_change_share,
            **({} if self.log_loss is None else {"log_loss": self.log_loss}),
        }

    def _sections(self) -> list[Section]:
        columns = {
            "entropy (nats)": self.entropy,
            **{key: share for key, share in self._columns().items() if key.startswith("share ")},
            "disagreement": self.disagreement,
            "other labels": self.label_change_share,
            **({} if self.log_loss is None else {"log loss (bits)": self.log_loss / math.log(2)}),
        }
        cells = ([f"{value:.4f}" for value in column] for column in columns.values())
        note = (
            "Disagreement is the mean distance of a row's probabilities from the first model's, "
            "and other labels the share of rows whose likeliest label differs."
        )
        rows = list(zip(self.names, *cells, strict=True))
        return [Section("Predictions on the same rows", ("", *columns), rows, [note])]


@leaving_no_trace
def compare(
    solutions: Mapping[str, Any], X_target: Any, y_target: Any = None, *, target_weight: Any = None
) -> SpecComparison:
    """Set the predictions of several specs side by side.

    Their optima cannot be compared, since each belongs to its own rows, sets and prior.

    Args:
        solutions: By name, each a `Solution` or a fitted classifier with `predict_proba`.
        X_target: The rows to predict for. On Dask, only sums leave the workers.
        y_target: Their labels, for the log loss.
        target_weight: Their survey weights.

    Examples:
        >>> comparison = ms.compare({"mine": solution, "default": model}, X_target, y_target)
    """
    require(solutions, Mapping, "solutions", 'a dict, such as {"tight": solution}')
    if not solutions:
        raise SpecError('compare has nothing to compare. Pass a dict such as {"tight": solution}.')
    names, classes = tuple(map(str, solutions)), classes_of(next(iter(solutions.values())))
    models = {name: (model, _places(name, model, classes)) for name, model in solutions.items()}
    work = partial(_sums, models, classes)
    vectors = {"y_target": y_target, "target_weight": unwrapped(target_weight, 0)}
    if is_dask(X_target):
        parts = DaskChunks.of(partitions(X_target, vectors, "X_target"))
        total, *sums = parts.reduce(lambda part: work(*part[1]) if part[1][0].shape[0] else _NONE)
    else:
        total, *sums = work(X_target, vectors)
    if not total:
        raise DataError("X_target has no rows of positive target_weight. Pass at least one.")
    entropy, shares, disagreement, changes, loss = (each / total for each in sums)
    loss = None if y_target is None else loss
    return SpecComparison(names, np.array(classes), entropy, shares, disagreement, changes, loss)


def _sums(
    models: dict[str, tuple[Any, list[int]]], classes: list[Any], rows: Any, vectors: dict[str, Any]
) -> tuple[Any, ...]:
    """Some rows' total weight, and the weighted sum of each figure of a `SpecComparison`."""
    logs = np.array([_log_proba(model, rows)[:, places] for model, places in models.values()])
    proba, n_rows, likeliest = np.exp(logs), logs.shape[1], logs.argmax(axis=2)
    loss = np.zeros(len(logs))
    weights = checked_weights(vectors["target_weight"], n_rows, "target_weight", "X_target", None)
    if vectors["y_target"] is not None:
        own = logs[:, np.arange(n_rows), _codes(vectors["y_target"], classes, n_rows)]
        loss = -own[:, weights > 0] @ weights[weights > 0]
    return (
        weights.sum(),
        entr(proba).sum(axis=2) @ weights,
        weights @ proba,
        np.abs(proba - proba[0]).max(axis=2) @ weights,
        (likeliest != likeliest[0]) @ weights,
        loss,
    )


def classes_of(model: Any) -> list[Any]:
    if outcome := outcome_of(model):
        outcome.classes_for(
            "A plot or comparison of probabilities",
            "Use predict, predict_interval or plot.intervals.",
        )
    classes = getattr(model, "classes", getattr(model, "classes_", None))
    if classes is None or not hasattr(model, "predict_proba"):
        raise SpecError(
            f"This {type(model).__name__} gives no class probabilities. Pass a Solution, or a "
            "fitted classifier with predict_proba."
        )
    return list(np.asarray(classes).tolist())


def _places(name: str, model: Any, classes: list[Any]) -> list[int]:
    """Where the model has each of the first one's classes."""
    own = classes_of(model)
    if set(own) != set(classes):
        raise SpecError(
            f"{name!r} has the classes {listed(own)}, but the first model has {listed(classes)}. "
            "Compare models of the same labels."
        )
    return [own.index(label) for label in classes]


def _log_proba(model: Any, rows: Any) -> Floats:
    with np.errstate(divide="ignore"):
        exact = hasattr(model, "predict_log_proba")
        logs = model.predict_log_proba(rows) if exact else np.log(model.predict_proba(rows))
    return np.asarray(logs, dtype=np.float64)


def _codes(y: Any, classes: list[Any], n_rows: int) -> Ints:
    labels = read_vector(y, n_rows, "y_target", "X_target").tolist()
    code = {label: place for place, label in enumerate(classes)}
    if unknown := list({repr(label): label for label in labels if label not in code}.values()):
        raise DataError(
            f"y_target holds {listed(unknown)}, but the classes are {listed(classes)}. Code the "
            "labels as in fitting, and drop rows that have none."
        )
    return np.array([code[label] for label in labels])
