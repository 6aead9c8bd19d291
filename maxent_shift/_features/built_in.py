"""The public protocol, written once for every built-in feature and for sums."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._base.arrays import Floats
from .._base.errors import SpecError
from .._data.doubts import check_new_rows
from .._data.samples import Samples, read_samples
from .base import BaseFeature, FittedFeature, UserColumns, fit_feature

_DEEPEST = 50


class BuiltInFeature(BaseFeature):
    """A subclass implements `_fit_parts`, which the compiler and the protocol both go through."""

    _names: tuple[str, ...] | None = None  # set by `fit`

    def fit(
        self, X: Any, sample_weight: Floats | None, X_target: Any, *, target_weight: Any = None
    ) -> None:
        """Fit as `compile` would. `sample_weight` and `X_target` may be None."""
        weights = {"design_weight": 1, "target_weight": target_weight}
        samples = read_samples(X, None, sample_weight, X_target, read_y=None, **weights)
        parts, first = self._fit_parts(samples), samples.source.take(slice(3))
        if not all(part.crossed for part in parts):
            raise _refusal(repr(self))
        names = tuple(name for part in parts for name in part.names(part.values(first).width))
        self._parts, self._names = parts, names
        self._schema, self._levels = samples.schema, samples.encoded_levels()

    def values(self, X: Any) -> Any:
        """The columns that `compile` uses. Before `fit`, they are fitted to these rows alone.

        They are sparse if they are stored so and need no centring.
        """
        fitted = self
        if self._names is None:
            fitted = copy.copy(self)
            BuiltInFeature.fit(fitted, X, None, None)  # an override might call `values`
        table = check_new_rows(fitted._schema.read(X, "X"), fitted._levels.items())
        parts = [part.values(table) for part in fitted._parts]
        sparse = [part for part in parts if part.is_sparse]
        if sparse and not any(part.offset.any() for part in sparse):
            return sp.hstack([p.uncentred() if p.is_sparse else p.dense() for p in parts], "csr")
        return np.hstack([part.dense() for part in parts])

    def names(self) -> Sequence[str] | None:
        """A name for each column of `values`, or None before `fit`."""
        return None if self._names is None else list(self._names)

    def _fit_parts(self, samples: Samples) -> list[FittedFeature]:
        raise NotImplementedError

    def _fit(self, samples: Samples) -> list[FittedFeature]:
        return self._fit_parts(samples)

    def _through_protocol(self, samples: Samples) -> UserColumns:
        # Inherited names no longer fit a `values` that adds or drops columns.
        columns = super()._through_protocol(samples)
        names = columns.source.value._names
        if names is None or columns.column_names != names:
            return columns
        width = columns.values(samples.source).width
        return columns if width == len(names) else replace(columns, column_names=None)


class Joined(BuiltInFeature):
    """The result of `left + right`."""

    _by_chunks = True

    def __init__(self, left: BaseFeature, right: BaseFeature) -> None:
        self.left = left
        self.right = right

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return f"{self.left!r} + {self.right!r}"

    def __add__(self, other: BaseFeature) -> BaseFeature:
        """A long sum is regrouped, or it would be too deep to copy or print."""
        rest, terms = super().__add__(other), list[BaseFeature]()
        while isinstance(rest, Joined):
            rest, terms = rest.left, [rest.right, *terms]
        return _balanced([rest, *terms]) if len(terms) > _DEEPEST else Joined(self, other)

    def _fit_parts(self, samples: Samples) -> list[FittedFeature]:
        return [*fit_feature(self.left, samples), *fit_feature(self.right, samples)]

    def _is_standardised(self) -> bool:
        return self.left._is_standardised() or self.right._is_standardised()


def _balanced(terms: list[BaseFeature]) -> BaseFeature:
    half = len(terms) // 2
    return Joined(_balanced(terms[:half]), _balanced(terms[half:])) if half else terms[0]


class LabelledFeature(BaseFeature):
    """The protocol has no place for a label, so these can neither offer it nor be overridden."""

    def fit(
        self, X: Any, sample_weight: Floats, X_target: Any, *, target_weight: Any = None
    ) -> None:
        """Refused, since this feature depends on the label."""
        raise _refusal(type(self).__name__)

    def values(self, X: Any) -> Any:
        """Refused, since this feature depends on the label."""
        raise _refusal(type(self).__name__)

    def _through_protocol(self, samples: Samples) -> UserColumns:
        raise _refusal(type(self).__name__)


def _refusal(feature: str) -> SpecError:
    return SpecError(
        f"{feature} depends on the label, but fit, values and names are about the rows alone, "
        "so they cannot be called or overridden here. For a function of the rows and the label, "
        "put JointFeature(fn) in a Match or an Expect."
    )
