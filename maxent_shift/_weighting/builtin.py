"""What the package's own schemes share: the public protocol, served from checked samples."""

from __future__ import annotations

from typing import Any

from sklearn.exceptions import NotFittedError

from .._base.arrays import Floats
from .._base.checks import check_number
from .._base.process import leaving_no_trace
from .._data.doubts import check_new_rows
from .._data.samples import Samples
from .base import BaseWeighting
from .pooled import Pooled
from .ratio import RatioModel, UnitRatio


class BuiltInWeighting(BaseWeighting):
    """A scheme that implements `_estimate`, whose result is a record that saves unaided."""

    @leaving_no_trace
    def estimate(self, X: Any, y: Any, sample_weight: Floats, X_target: Any) -> None:
        """Learn the ratio, and keep it on `self`. `y` may be None."""
        samples = self._read(X, y, sample_weight, X_target)
        self._estimated = self._estimate(samples), samples.schema
        self._levels = samples.encoded_levels()

    @leaving_no_trace
    def raw_log_source_over_target(self, X: Any) -> Any:
        """log r for each row, before tempering and clipping."""
        if not hasattr(self, "_estimated"):
            raise NotFittedError(
                f"This {type(self).__name__} is not fitted yet. Call fit first. A subclass's own "
                "estimate must call super().estimate."
            )
        model, schema = self._estimated
        return model.log_source_over_target(
            check_new_rows(schema.read(X, "X"), self._levels.items())
        )

    def _fit_model(self, samples: Samples, y: Any) -> RatioModel:
        return self._estimate(samples)

    def _estimate(self, samples: Samples) -> RatioModel:
        raise NotImplementedError


class PooledWeighting(BuiltInWeighting):
    """A seeded scheme that compares the two samples' distinct, encoded rows."""

    def _estimate(self, samples: Samples) -> RatioModel:
        pooled = Pooled(samples, self)
        model = self._compare(pooled) if pooled.encoder.columns else None
        return model or self._without_shift(samples)

    def _compare(self, pooled: Pooled) -> RatioModel | None:
        """The ratio, or None if the samples show no shift."""
        raise NotImplementedError

    def _without_shift(self, samples: Samples) -> RatioModel:
        return UnitRatio()

    def _positive_or_none(self, name: str) -> float | None:
        """An option that the scheme chooses for itself when it is None."""
        if (value := getattr(self, name)) is None:
            return None
        # Beyond these ends nothing changes, except that squares overflow.
        return min(max(check_number(self, name, value, least=0, exclusive=True), 1e-100), 1e100)
