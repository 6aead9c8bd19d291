"""y is one of a few classes. This is a spec's outcome unless it declares another."""

import math
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import scipy.special

from .._base.arrays import Bools, Floats, Ints
from .._base.declaration import describe
from .._base.errors import DataError, SpecError, listed
from .._base.records import record
from .._data.column import level_name
from .._data.reading import read_vector
from .base import LOG_ZERO, BaseOutcome, Labels, Outcome
from .reading import coded, values_of_y
from .softmax import Softmax, below_top

_MOST_CLASSES, _MANY_CLASSES = 1000, 50
_ROUNDED_PROBABILITIES = 1e-4
_LEAST_LEARNED = 1e-4  # trees answer exactly 0 and 1


@record("classes")
class Classes(Softmax, Outcome):
    classes: np.ndarray  # sorted. A label's code is its place here

    kind, estimator_type, method = "classes", "classifier", "predict_proba"
    floor = "0.99 * p + 0.01 / n_classes"
    priors = (
        "a mapping from labels to shares, a fitted model with predict_proba, or a function of the "
        "rows"
    )

    def __post_init__(self) -> None:
        count = len(self.classes)
        crossed = (1,) if count == 2 else tuple(range(count))
        names, at_zero = self.classes.tolist(), math.log(count)
        vars(self).update(names=names, crossed=crossed, log_partition_at_zero=at_zero)

    def __str__(self) -> str:
        return f"{len(self.names)} classes"

    @cached_property
    def contrast(self) -> Floats:  # type: ignore[override]
        return np.eye(len(self.names))[1:] - np.eye(len(self.names))[0]

    @property
    def summary(self) -> str:
        return f"Classes: {', '.join(map(str, self.classes))}"

    def classes_for(self, asker: str, remedy: str = "") -> "Classes":
        return self

    def check_bare_mean(self, features: str) -> None:
        raise SpecError(
            f"The mean of {features} could be one of two things. To state the mean among the "
            "rows of one class, use Expect(..., among=label). For the mean over all rows of its "
            "product with that class's indicator, write feature * Label(label)."
        )

    def read(self, y: np.ndarray) -> Labels:
        found, codes = coded(y)
        position = {label: code for code, label in enumerate(self.names)}
        if unknown := [label for label in found.tolist() if label not in position]:
            raise DataError(
                f"y has the label {listed(unknown)}, which has probability 0, since the classes "
                f"are {listed(self.classes, 20)}. Spell the labels alike, or drop those rows."
            )
        return Labels(self, np.array([position[label] for label in found.tolist()])[codes])

    def decode(self, labels: Ints) -> np.ndarray:
        return self.classes[labels]

    def crossing(self, logit: int, is_stated: bool) -> str:
        return f" [y={self.names[logit]}]"

    def statistics(self, labels: Ints) -> Floats:
        return (labels == np.arange(len(self.names))[:, None]).astype(np.float64)

    def likeliest(self, eta: Floats | None, n_rows: int) -> Ints:
        return np.zeros(n_rows, np.intp) if eta is None else below_top(eta).argmax(axis=0)

    def predict(self, eta: Floats) -> np.ndarray:
        return self.classes[self.means(eta).argmax(axis=0)]

    def eta_of(self, means: Floats) -> Floats:
        logs = np.log(means, out=np.full_like(means, LOG_ZERO), where=means > 0)
        return logs[1:] - logs[0]

    def distance(self, means: Floats, others: Floats) -> Floats:
        return np.abs(means - others).max(axis=0)

    def largest_move(self, change: Floats) -> float:
        return float(np.maximum(change.max(), 0) - np.minimum(change.min(), 0)) / 4

    def entropy(self, means: Floats) -> Floats:
        return scipy.special.entr(means).sum(axis=0)

    def least_entropy(self, weights: Floats, offset: Floats | None) -> float:
        logs = np.zeros((1, len(weights))) if offset is None else self.log_proba(offset)
        return float(logs.min(axis=0, where=logs > LOG_ZERO / 2, initial=0.0) @ weights)

    def tidied(self, means: Floats) -> Floats:
        return means.clip(0) / means.clip(0).sum(axis=0)

    def possible(self, eta: Floats) -> Bools:
        return below_top(eta) > LOG_ZERO / 2

    def live(self, means: Floats, least: float) -> Floats:
        return (means > least).astype(np.float64)

    def positions_in(self, theirs: Any) -> tuple[int, ...]:
        """Where each class stands among a prior's labels."""
        theirs = np.array(theirs, dtype=object).tolist()
        if absent := [label for label in self.names if label not in theirs]:
            raise DataError(
                f"The prior gives the label {listed(absent)} probability 0, since it knows only "
                f"{listed(theirs, 20)}. Spell the labels alike, or use a prior that has them all."
            )
        if extra := [label for label in theirs if label not in self.names]:
            raise SpecError(
                f"The prior has the label {listed(extra)}, which is not among the classes "
                f"{listed(self.names, 20)}. To predict it as well, pass compile(..., "
                "classes=[...]) with all of the prior's labels."
            )
        return tuple(map(theirs.index, self.names))

    def columns_in(self, table: Any, what: str) -> tuple[int, ...]:
        """Each class's column: in a frame the one of its name, and in an array that of its rank."""
        if not nw.dependencies.is_into_dataframe(table):
            return tuple(range(len(self.names)))
        return self.columns_named(nw.from_native(table).columns, what)

    def columns_named(self, names: Iterable[Any], what: str) -> tuple[int, ...]:
        theirs = [level_name(name) for name in names]
        if sorted(theirs) != sorted(ours := [level_name(label) for label in self.names]):
            raise DataError(
                f"{what} has the columns {listed(theirs)}, but the classes are {listed(ours)}. "
                "Name the columns after the classes, or give an array with the classes in sorted "
                "order."
            )
        return tuple(map(theirs.index, ours))

    def prior_columns(self, prior: Any, tried: Callable[[], Any]) -> tuple[int, ...]:
        if not hasattr(prior, "predict_proba"):
            return self.columns_in(tried(), f"The frame from the prior {describe(prior)!r}")
        if not hasattr(prior, "classes_"):
            raise SpecError(
                f"The prior {describe(prior)} has no classes_. Fit it first, or wrap it in "
                "Learned to fit it here."
            )
        return self.positions_in(list(prior.classes_))

    def check_predictions(self, found: Floats, what: str) -> None:
        if found.shape[1] != len(self.names):
            raise DataError(
                f"{what} returned {found.shape[1]} columns for {len(self.names)} classes. "
                "Return one for each class in sorted order, such as np.column_stack([1 - p, p])."
            )
        if found.min() < 0 or np.abs(found.sum(axis=1) - 1).max() > _ROUNDED_PROBABILITIES:
            raise DataError(
                f"{what} must return probabilities: non-negative, with a sum of 1 in each row. "
                "Turn scores or logits into those first."
            )

    def eta_for(self, predictions: Floats) -> Floats:
        return self.eta_of(predictions.T)

    def eta_by(self, estimator: Any, predictions: Floats) -> Floats:
        proba = np.zeros((len(self.names), len(predictions)))  # its rows may have lacked a class
        proba[np.searchsorted(self.classes, estimator.classes_)] = predictions.T
        return self.eta_of(np.maximum(proba, _LEAST_LEARNED))

    def check_prior(self, earlier: Outcome) -> None:
        super().check_prior(earlier)
        self.positions_in(earlier.names)

    def described(self, means: Floats) -> str:
        parts = [f"{label}: {share:.3g}" for label, share in zip(self.names, means, strict=True)]
        return f"class shares ({', '.join(parts[:12])}{', ...' * (len(parts) > 12)})"

    def log_density(self, eta: Floats | None, lowest: float) -> Floats:
        logs = np.zeros(1) if eta is None else np.maximum(self.log_proba(eta), lowest)
        return logs - logs.mean(axis=0)


class ClassLabels(BaseOutcome):
    """Stands for `outcome=None`. `classes` are those that the user lists, which need not occur."""

    def __init__(self, classes: Any = None) -> None:
        self.classes = classes

    def outcome(self, y: np.ndarray, weights: Floats) -> Outcome:
        return self.without_rows(None) or _found_in(y, _MOST_CLASSES).outcome

    def digest(self, y: np.ndarray, weights: Floats) -> tuple[np.ndarray, Floats]:
        classes = coded(y)[0]
        return classes, np.ones(len(classes))

    def without_rows(self, prior: Outcome | None) -> Outcome | None:
        if self.classes is None:
            return prior
        if np.ndim(self.classes) != 1 or len(set(self.classes)) < 2:
            raise DataError(f"classes must be a list of two labels or more, not {self.classes!r}.")
        try:
            named = read_vector(self.classes, len(self.classes), "classes")
            return _found_in(named, _MOST_CLASSES).outcome
        except DataError as error:
            raise DataError(f"classes must hold labels, as y would: {error}") from error

    def read(self, y: np.ndarray, weights: Floats | None = None) -> Labels:
        if (known := self.without_rows(None)) is not None:
            return known.read(y)
        return _found_in(y, min(max(len(y) // 2, _MANY_CLASSES), _MOST_CLASSES))


def read_labels(y: Any, n_rows: int, kept: Ints | None = None) -> Labels:
    """Check class labels as the user passed them, and code those of the kept rows."""
    return ClassLabels().read(values_of_y(y, n_rows, kept))


def _found_in(y: np.ndarray, most: int) -> Labels:
    classes, codes = coded(y)
    if len(classes) < 2:
        raise DataError(
            f"y has only one class, {listed(classes)}. Pass rows of at least two classes, "
            "with positive weight."
        )
    if len(classes) > most:
        raise DataError(
            f"y has {len(classes):,} classes. The limit is {_MOST_CLASSES:,}, and beyond "
            f"{_MANY_CLASSES} one for every two rows. If y is a number, use RobustRegressor or "
            "outcome=Gaussian(). Otherwise merge the rare classes."
        )
    return Labels(Classes(classes), codes)
