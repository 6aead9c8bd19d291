"""The kind of y: classes, a normal number or a count. Everything that depends on it is here.

A user declares a `BaseOutcome`. Reading y gives an `Outcome`, which holds what was learned of y,
such as its classes. That codes y, judges priors, turns natural parameters into predictions and
refuses what it cannot do. It is also the usual `RowFunction`.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from .._base.arrays import Bools, Floats
from .._base.declaration import Declaration
from .._base.errors import SpecError
from .._data.reading import real_numbers
from .._data.untidy import check_no_code_in_y
from .row import RowFunction

if TYPE_CHECKING:
    from .classes import Classes

# How far `update` expects to move a model, as variances.
USUAL_SHIFT = 1 / 2  # of the log odds or the log rate, or of a mean in its deviations
USUAL_SLOPE = 1 / 10
LOG_ZERO = -1e4  # a prior's log 0: finite, and far beyond what a multiplier makes up for
_FURTHEST = 1e8  # in nats. A statement that moves a number's prior further counts as impossible


@dataclass(frozen=True)
class Labels:
    """y as its outcome has read it."""

    outcome: Outcome
    codes: Any  # a place among the sorted classes, or a number; None where no row has a label
    numbers: Floats | None = None  # as given, which decoding would round

    @property
    def values(self) -> np.ndarray:
        return self.outcome.decode(self.codes) if self.numbers is None else self.numbers

    @property
    def classes(self) -> np.ndarray:
        return self.classes_for("This")

    def classes_for(self, asker: str, remedy: str = "") -> np.ndarray:
        return self.outcome.classes_for(asker, remedy).classes


class BaseOutcome(Declaration):
    """What a spec takes as `outcome=`."""

    def outcome(self, y: np.ndarray, weights: Floats) -> Outcome:
        """The outcome of these weighted values."""
        raise NotImplementedError

    def digest(self, y: np.ndarray, weights: Floats) -> tuple[np.ndarray, Floats]:
        """A few weighted values that stand in for these in `outcome`, for rows on Dask."""
        raise NotImplementedError

    def without_rows(self, prior: Outcome | None) -> Outcome | None:
        """The outcome where no row has a label. A prior's own may supply what is not declared."""
        raise NotImplementedError

    def read(self, y: np.ndarray, weights: Floats) -> Labels:
        return self.outcome(y, weights).read(y)

    def codes(self, outcome: Outcome, y: np.ndarray) -> np.ndarray:
        return outcome.read(y).codes


class Move(NamedTuple):
    """One multiplier that `update` fits, with the variance that is expected of it."""

    of: Literal["intercept", "prior's logits", "prior's mean"]
    variance: float
    centre: float | None = None  # about which the prior's mean is stretched; None shifts it


class Outcome(RowFunction):
    """An exponential family for y. row.py explains its words."""

    kind: str  # for messages, as in "this spec is for a number"
    names: Sequence[Any]  # of the statistics. A report also prints `str(outcome)`
    crossed: tuple[int, ...]  # the logits that a feature of x alone adds to
    contrast: Floats  # the natural parameters are `contrast @ logits`
    log_partition_at_zero = 0.0
    size = 1.0  # the statistics' typical size, which scales the tolerances
    is_ordered = False  # whether y's values have an order of their own, and are not just names
    has_noise = False  # whether it is normal: `_learning` then fits a variance beside the mean
    can_be_overdispersed = False  # whether y may vary more than a prediction's mean implies
    advice = ""  # what else may have kept a solve from its certificate

    # What it cannot do

    def classes_for(self, asker: str, remedy: str = "") -> Classes:
        """Itself, for what only classes can do."""
        raise SpecError(f"{asker} is for classes, and y is {self.kind}. {remedy}".strip())

    def number_for(self, asker: str, remedy: str = "") -> Number:
        """Itself, for what only a number can do."""
        raise SpecError(f"{asker} is for a number, and y is a class. {remedy}".strip())

    def check_bare_mean(self, features: str) -> None:
        """Refuse a stated mean of these features of x alone, if it could mean several things."""
        return

    # y

    @abstractmethod
    def read(self, y: np.ndarray) -> Labels:
        """Check values of y, and code them."""

    def check_sample(self, labels: np.ndarray) -> None:
        """Refuse what only a whole sample shows, and a partition of it may not."""
        return

    def decode(self, labels: np.ndarray) -> np.ndarray:
        """y as the user knows it."""
        return labels

    @abstractmethod
    def statistics(self, labels: np.ndarray) -> Floats:
        """What each logit multiplies in the log probability of these labels."""

    @abstractmethod
    def likeliest(self, eta: Floats | None, n_rows: int) -> np.ndarray:
        """Labels for rows that have none. Any would do, but a likely one rounds the loss least."""

    def crossing(self, logit: int, is_stated: bool) -> str:
        """What follows the name of a feature of x that adds to this logit."""
        return f" * {self.names[logit]}"

    def in_own_units(self, logit: int) -> dict[int, float]:
        """That statistic in y's own units, for an `Expect`: a factor for each of the coded ones."""
        return {logit: 1.0}

    @property
    def summary(self) -> str:
        """Its line in a report."""
        return f"Outcome: {self}"

    # Predictions

    @abstractmethod
    def predict(self, eta: Floats) -> np.ndarray:
        """Each row's likeliest label, or its mean."""

    @abstractmethod
    def eta_of(self, means: Floats) -> Floats:
        """The inverse of `means`."""

    @abstractmethod
    def distance(self, means: Floats, others: Floats) -> Floats:
        """How far apart each row's two predictions are, free of units."""

    def largest_move(self, change: Floats) -> float:
        """A bound on that distance, for this change of any natural parameters."""
        return float("inf") if change.any() else 0.0

    def entropy(self, means: Floats) -> Floats:
        """That of each row's prediction, give or take a linear function of its means."""
        eta = self.eta_of(means)
        labels = self.likeliest(eta, means.shape[1])
        loss, slope = self.loss_and_slope(eta.copy(), labels)
        return loss - (eta * slope).sum(axis=0)

    def least_entropy(self, weights: Floats, offset: Floats | None) -> float:
        """A floor under these rows' weighted entropy, relative to the prior, for any prediction."""
        return -_FURTHEST * self.size * float(weights.sum())

    def tidied(self, means: Floats) -> Floats:
        """A conic solver's means, without the rounding error that makes them impossible."""
        return means

    def possible(self, eta: Floats) -> Bools:
        """For each statistic, whether a prior of these natural parameters lets it differ from 0."""
        return np.ones((len(self.names), eta.shape[1]), dtype=bool)

    def live(self, means: Floats, least: float) -> Floats:
        """1 for each statistic, but 0 where its chance to differ from 0 is `least` or less."""
        return np.ones_like(means)

    # Priors, and the user's own models

    priors: str  # for messages: the models and functions that can be a prior
    floor: str  # for messages: how to keep a prior's predictions above 0
    estimator_type: str  # of the scikit-learn estimators that can learn it
    method: str  # by which they predict

    def asking(self, prior: Any) -> Callable[[Any], Any] | None:
        """The function of the rows that gives this prior's predictions, if it has one."""
        return getattr(prior, self.method, prior if callable(prior) else None)

    def prior_columns(self, prior: Any, tried: Callable[[], Any]) -> tuple[int, ...]:
        """Where `eta_for` finds its columns in those predictions. `tried` gives some."""
        return tuple(range(len(self.contrast)))

    @abstractmethod
    def check_predictions(self, found: Floats, what: str) -> None:
        """Refuse what a user's prior returned, unless it holds predictions."""

    @abstractmethod
    def eta_for(self, predictions: Floats) -> Floats:
        """From predictions as users write them: one row for each row, in y's own units."""

    @abstractmethod
    def eta_by(self, estimator: Any, predictions: Floats) -> Floats:
        """The same from what a fitted estimator's `method` gave."""

    def check_prior(self, earlier: Outcome) -> None:
        """Refuse an earlier solution, of that outcome, as a prior."""
        if type(earlier) is not type(self):
            raise SpecError(
                f"The spec is for {self.kind}, but its prior is for {earlier.kind}. Declare the "
                "same outcome= in both."
            )

    def adopted(self, earlier: Any, eta: Floats) -> Floats:
        """That solution's natural parameters, as this outcome's."""
        return eta

    @abstractmethod
    def described(self, means: Floats) -> str:
        """One prediction in words, such as "class shares (no: 0.8, yes: 0.2)"."""

    def tamed(self, each: Floats, labels: np.ndarray, weights: Floats) -> Floats:
        """Several models' stacked `means`, with any wild one pulled in before they are averaged."""
        return each

    def log_density(self, eta: Floats | None, lowest: float) -> Floats:
        """A prediction's log probability of y, as a factor for each statistic, but for a constant.

        None stands for no prior. A class's log probability is kept above `lowest`.
        """
        return np.zeros((len(self.names), 1)) if eta is None else self.contrast.T @ eta

    def usual_moves(self, eta: Floats, labels: np.ndarray, weights: Floats) -> dict[str, Move]:
        """What `update` fits by default, given the prior's `eta` on the new labelled rows."""
        # With more than two classes each has an intercept, and log odds take two of them.
        shift = USUAL_SHIFT / min(len(self.crossed), 2)
        return {"intercept": Move("intercept", shift), "slope": Move("prior's logits", USUAL_SLOPE)}


class Number(Outcome):
    """An outcome with a mean and quantiles. Its statistics must be 1, y and perhaps y^2."""

    crossed: tuple[int, ...] = (1,)
    estimator_type, method = "regressor", "predict"
    is_ordered, floor = True, "a least exposure"

    def number_for(self, asker: str, remedy: str = "") -> Number:
        return self

    def check_sample(self, labels: Floats) -> None:
        check_no_code_in_y(self.decode(labels))

    @abstractmethod
    def predictions(self, eta: Floats) -> Floats:
        """The inverse of `eta_for`, with the means first. Refuses an `eta` that has none."""

    @abstractmethod
    def distribution(self, eta: Floats) -> Any:
        """Each row's, as one frozen distribution of scipy.stats."""

    @abstractmethod
    def shifted(self, eta: Floats, gamma: float) -> Floats:
        """The `eta` of the lowest and the highest mean of any rule within `gamma` of this one.

        The highest multiplies by gamma the values above the quantile at `gamma / (1 + gamma)`, and
        divides the others by it.
        """

    def predict(self, eta: Floats) -> np.ndarray:
        return self.predictions(eta)[:, 0]

    def tamed(self, each: Floats, labels: Floats, weights: Floats) -> Floats:
        """Each mean is kept within one deviation of y from the models' median for its row.

        Where no majority is near that median, it is a guess too, and shrinks to the labels' mean.
        """
        if not (deviation := np.sqrt(np.cov(labels, aweights=weights, ddof=0))):
            return each
        centre, median = np.average(labels, weights=weights), np.median(each[:, 1], axis=0)
        doubt = np.median(np.abs(each[:, 1] - median), axis=0) / deviation
        kept, each = each[:, 1].clip(median - deviation, median + deviation), each.copy()
        each[:, 1] = centre + (kept - centre) / (1 + doubt**2)
        return each

    def adopted(self, earlier: Number, eta: Floats) -> Floats:
        return self.eta_for(earlier.predictions(eta))  # its base may be another


def checked_numbers(y: np.ndarray) -> Floats:
    return real_numbers(
        y, "For classes, use RobustClassifier or a spec with no outcome.", whole=False
    )
