"""An estimate for the target, with its confidence interval, and contrasts between its groups."""

from __future__ import annotations

import math
import numbers
import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._base.arrays import Floats
from .._base.errors import SpecError, listed
from .._base.printing import Printable, Section, public_fields
from .._data.column import level_name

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
        effective_sample_size: Kish's, of the source rows under their final weights.
        poor_overlap: Whether the source rows cover the target too thinly to trust the interval.
        names: The groups' names.
        level: The interval's level.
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
        """
        used = np.flatnonzero(weights := self._weights_in_order(weights))
        weights, correlation = weights[used], self._correlation[np.ix_(used, used)]
        own = {name: np.atleast_1d(getattr(self, name))[used] for name in _FIGURES}

        def combined(reaches: Floats) -> float:
            is_known = np.isfinite(reaches).all()
            return abs(float(reaches @ correlation @ reaches)) ** 0.5 if is_known else math.inf

        down, up = own["value"] - own["lower"], own["upper"] - own["value"]
        total = float(weights @ own["value"])
        factors = ({1: "+", -1: "-"}.get(weight, f"{weight:+g} ") for weight in weights)
        terms = (f"{factor}({self.names[i]})" for factor, i in zip(factors, used, strict=True))
        return replace(
            self,
            value=total,
            lower=total - combined(weights * np.where(weights > 0, down, up)),
            upper=total + combined(weights * np.where(weights > 0, up, down)),
            standard_error=combined(weights * own["standard_error"]),
            unweighted=float(weights @ own["unweighted"]),
            effective_sample_size=float(own["effective_sample_size"].sum()),
            poor_overlap=bool(own["poor_overlap"].any()),
            names=(" ".join(terms),),
            _correlation=np.ones((1, 1)),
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
        title = f"Target {self._subject}, with {100 * self.level:g}% confidence intervals"
        return [Section(title, header, list(zip(*columns, strict=True)), self._notes)]


def _with_enough_digits(figures: tuple[float, ...]) -> tuple[Any, ...]:
    """Four digits can hide the interval of a large mean."""
    value, error = abs(figures[0]), figures[3]
    if not 1e-9 * value < error < math.inf or value < min(100 * error, 1000):
        return figures
    return tuple(f"{figure:,.{max(1 - math.floor(math.log10(error)), 0)}f}" for figure in figures)
