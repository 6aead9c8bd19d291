"""An estimate for the target, with its confidence interval, and contrasts between its groups."""

from __future__ import annotations

import math
import numbers
import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._base.arrays import Floats
from .._base.checks import check_number
from .._base.deadline import takes_time_limit
from .._base.errors import SpecError, listed, unheard
from .._base.printing import Printable, Section, public_fields
from .._data.column import level_name
from .tipping import GAMMAS, Sensitivity, Tipping

_FIGURES = (
    *("value", "lower", "upper", "standard_error", "unweighted"),
    *("effective_sample_size", "poor_overlap"),
)


@dataclass(frozen=True, repr=False, eq=False)
class Estimate(Printable):
    """What `estimate_mean` or `estimate_quantile` found.

    With `by`, each figure is an array in the order of `names`.

    Attributes:
        value: The estimate.
        lower: The confidence interval's lower end.
        upper: Its upper end.
        standard_error: From the sampling of both the source and the target rows.
        unweighted: The plain figure of the source rows.
        effective_sample_size: Of the source rows under their final weights (Kish's formula).
        poor_overlap: Whether the source rows cover the target too thinly to trust the interval.
        names: The groups' names.
        level: The interval's level.
        gamma: The hidden selection that `lower` and `upper` allow for. No other figure does.

    Examples:
        >>> estimate.names, estimate.value.round(1)
        (('sex=f', 'sex=m'), array([0.5, 0.5]))
    """

    value: Any
    lower: Any
    upper: Any
    standard_error: Any
    unweighted: Any
    effective_sample_size: Any
    poor_overlap: Any
    names: tuple[str, ...]
    level: float
    _subject: str
    _notes: tuple[str, ...]
    _correlation: Floats
    gamma: float = 1.0
    _extremes: Floats | None = None  # the least and greatest estimates that gamma allows
    _sensitivity: Sensitivity | None = None

    @property
    def covariance(self) -> Floats:
        """The covariance matrix of the groups' estimates, in the order of `names`."""
        errors = np.atleast_1d(self.standard_error)
        with np.errstate(invalid="ignore"):  # an infinite error, times no correlation
            return np.where(self._correlation, self._correlation * np.outer(errors, errors), 0.0)

    def contrast(self, weights: Any) -> Estimate:
        """A weighted sum of the groups' estimates, such as `[1, -1]` for a difference.

        Its interval combines the groups' own, so it keeps their asymmetry.

        Args:
            weights: One number for each group, or a dict of some groups' names or levels.

        Examples:
            >>> difference = estimate.contrast({"f": 1, "m": -1})
        """
        used = np.flatnonzero(weights := self._weights_in_order(weights))
        weights, correlation = weights[used], self._correlation[np.ix_(used, used)]
        own = {name: np.atleast_1d(getattr(self, name))[used] for name in _FIGURES}
        ends, sensitivity = _combined_ends(weights, correlation, self._ends[:, used]), None
        if (whole := self._sensitivity) is not None:
            sensitivity = Sensitivity(
                lambda gamma, _: _combined_ends(weights, correlation, whole.ends(gamma, used)),
                1,
                whole.yardsticks,
            )
        factors = ({1: "+", -1: "-"}.get(weight, f"{weight:+g} ") for weight in weights)
        terms = (f"{factor}({self.names[i]})" for factor, i in zip(factors, used, strict=True))
        return replace(
            self,
            value=float(weights @ own["value"]),
            lower=ends[0].item(),
            upper=ends[3].item(),
            standard_error=_combined(weights * own["standard_error"], correlation),
            unweighted=float(weights @ own["unweighted"]),
            effective_sample_size=float(own["effective_sample_size"].sum()),
            poor_overlap=bool(own["poor_overlap"].any()),
            names=(" ".join(terms),),
            _correlation=np.ones((1, 1)),
            _extremes=ends[1:3],
            _sensitivity=sensitivity,
        )

    @takes_time_limit()
    def tipping(self, value: float, *, time_limit: float | None = None) -> Tipping:
        """The least hidden selection, as `gamma`, at which the interval holds `value`.

        The result prints a yardstick for each recorded column. The first call fits a weighting for
        each of those. It does not matter which `gamma` the estimate was made with.

        Args:
            value: One that would change your conclusion, such as 0.5 for a majority, or 0 for a
                `contrast`.
            time_limit: The most seconds for the whole call, or `NotCertifiedError` is raised.

        Examples:
            >>> gammas = estimate.tipping(0.3).gamma
        """
        if (found := self._sensitivity) is None:
            raise SpecError(
                f"tipping serves means and shares, not a {self._subject}. Use estimate_mean for "
                "the share of y <= value, and ask at which gamma that reaches q."
            )
        value = check_number("tipping", "value", value, least=found.limits[0], most=found.limits[1])
        with unheard():  # the estimate has warned of its rows already
            gammas = [found.least_gamma(value, group) for group in range(len(self.names))]
            yardsticks = dict(found.yardsticks())
        gamma = np.array(gammas) if np.ndim(self.value) else gammas[0]
        subject = f"target {self._subject}"
        if not np.ndim(self.value) and self.names != ("all",):
            subject = f"contrast {self.names[0]}"
        curve = GAMMAS.copy(), found.curve[:, 0].copy(), found.curve[:, 3].copy()
        return Tipping(gamma, value, yardsticks, self.names, subject, *curve)

    @property
    def _ends(self) -> Floats:
        """As a `Sensitivity` gives them, at this estimate's gamma."""
        extremes = [self.value] * 2 if self._extremes is None else self._extremes
        return np.vstack([self.lower, *extremes, self.upper])

    def _under(self, sensitivity: Sensitivity, gamma: float) -> Estimate:
        """This estimate, with the interval that allows for so much hidden selection."""
        ends = sensitivity.ends(gamma, np.arange(len(self.names)))
        lower, upper = ends[[0, 3]] if np.ndim(self.value) else ends[[0, 3], 0].tolist()
        return replace(
            self,
            lower=lower,
            upper=upper,
            gamma=gamma,
            _extremes=ends[1:3],
            _sensitivity=sensitivity,
        )

    def _weights_in_order(self, weights: Any) -> Floats:
        if hasattr(weights, "keys"):
            stated = {self._place(key): weight for key, weight in weights.items()}
            weights = [stated.get(place, 0) for place in range(len(self.names))]
        found = np.array(weights, dtype=object)
        is_numeric = all(isinstance(w, numbers.Real) and math.isfinite(w) for w in found.flat)
        if not (is_numeric and found.shape == (len(self.names),) and found.any()):
            raise SpecError(
                f"contrast needs a finite number for each of {listed(self.names, 20)}, and not all "
                f"0; got {weights!r}. For groups, estimate with by=."
            )
        return found.astype(np.float64)

    def _place(self, key: Any) -> int:
        """That of the group with this name, such as "sex=F & area=town", or with these levels."""
        levels = map(level_name, key if isinstance(key, tuple) else [key])
        pattern = " & ".join(f"([^=]*=)?{re.escape(level)}" for level in levels)
        for place, name in enumerate(self.names):
            if re.fullmatch(pattern, name):
                return place
        raise SpecError(f"contrast: no group is {key!r}. Use {listed(self.names, 20)}.")

    def _columns(self) -> dict[str, Any]:
        fields = public_fields(self)
        return {"name": fields.pop("names"), **fields}

    def _sections(self) -> list[Section]:
        columns = [np.atleast_1d(column).tolist() for column in self._columns().values()][:7]
        rows = map(_with_enough_digits, zip(*columns[1:6], strict=True))
        columns[1:6] = zip(*rows, strict=True)
        columns[-1] = [f"{size:,.0f}" for size in columns[-1]]
        header = ("", "estimate", "lower", "upper", "std. error", "unweighted", "effective rows")
        title = f"Target {self._subject}, with {intervals_in_words(self)}"
        return [Section(title, header, list(zip(*columns, strict=True)), self._notes)]


def intervals_in_words(estimate: Estimate) -> str:
    words = f"{100 * estimate.level:g}% confidence intervals"
    if estimate.gamma > 1:
        words += f" under hidden selection up to gamma = {estimate.gamma:g}"
    return words


def _combined(reaches: Floats, correlation: Floats) -> float:
    """The standard error of a sum of terms that have these signed ones."""
    is_known = np.isfinite(reaches).all()
    return abs(float(reaches @ correlation @ reaches)) ** 0.5 if is_known else math.inf


def _combined_ends(weights: Floats, correlation: Floats, ends: Floats) -> Floats:
    """Hidden selection can be at its worst in every group at once, so only noise partly cancels."""
    lower, least, greatest, upper = np.where(weights > 0, ends, ends[::-1]) * weights
    signs = np.sign(weights)
    down, up = (_combined(signs * each, correlation) for each in (least - lower, upper - greatest))
    return np.c_[[least.sum() - down, least.sum(), greatest.sum(), greatest.sum() + up]]


def _with_enough_digits(figures: tuple[float, ...]) -> tuple[Any, ...]:
    """Four digits can hide the interval of a large mean."""
    value, error = abs(figures[0]), figures[3]
    if not 1e-9 * value < error < math.inf or value < min(100 * error, 1000):
        return figures
    return tuple(f"{figure:,.{max(1 - math.floor(math.log10(error)), 0)}f}" for figure in figures)
