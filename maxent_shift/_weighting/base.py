"""How a weighting is declared and fitted. It estimates r(x) = P_source(x) / P_target(x).

A scheme has two methods: `estimate` learns from the rows, and `raw_log_source_over_target` gives
log r. `fit_weighting` turns any scheme into a `Ratio`, which adds tempering and clipping.

A built-in scheme writes only `estimate`, under `@on_samples`. It then gets rows that are already
checked, and returns a record of plain arrays, which the inherited second method evaluates. Unless a
subclass overrides one of the two, a model keeps that record alone, and so saves without the scheme.
"""

import copy
import inspect
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, TypeAlias, TypeVar

import numpy as np
from sklearn.exceptions import NotFittedError

from .._base.arrays import Floats
from .._base.checks import check_number
from .._base.deadline import takes_time_limit
from .._base.declaration import Declaration, inherits
from .._base.errors import MaxentShiftError, SpecError, leaving_no_trace
from .._base.records import UserObject
from .._data.chunks import ON_WORKERS, refusing_as
from .._data.table import Table
from .._data.untidy import check_new_rows
from .._outcomes.classes import read_labels
from .._samples.reading import read_samples
from .._samples.samples import Samples
from .._user_code.calling import call_hook, check_row_by_row
from .diagnostics import Balance, WeightDiagnostics, diagnose, measure_balance
from .ratio import (
    OtherRowsError,
    Ratio,
    RatioModel,
    RowWeights,
    UserRatio,
    on_given_rows,
    on_kept_rows,
    serves_other_rows,
)

Clip: TypeAlias = tuple[float | None, float | None] | None
DEFAULT_CLIP = (1e-4, 1e4)
_ON_A_SUBSAMPLE = (
    "Use Discriminator(). Or fit this scheme to some rows in memory, and pass "
    "KnownRatio(source_over_target=fitted.source_over_target)."
)
_Scheme = TypeVar("_Scheme", bound="BaseWeighting")
# Each built-in `estimate`, and the function behind it, which spares a model reading its rows twice.
_ON_SAMPLES: dict[object, Callable[[Any, Samples], RatioModel]] = {}


@dataclass(frozen=True, eq=False)
class FittedWeighting:
    """A weighting fitted to samples; the declaration itself is left as it was."""

    model: RatioModel  # `ratio.model` is None for a scheme that weights the source rows only
    ratio: Ratio
    log_ratio: Floats  # on `samples.source`, tempered and clipped
    diagnostics: WeightDiagnostics


class _NewRows:
    """Reads new rows as the fitted ones were read, and warns of categories that those lacked."""

    def __init__(self, samples: Samples) -> None:
        self.schema, self.levels = samples.schema, samples.encoded_levels()

    def __call__(self, X: Any) -> Table:
        return check_new_rows(self.schema.read(X, "X"), self.levels.items())


class BaseWeighting(Declaration):
    """Base of weighting schemes: estimates of r(x) = P_source(x) / P_target(x).

    A scheme of your own implements `raw_log_source_over_target`, and `estimate` if it learns
    from the rows. If it has its own `__init__`, that takes `temper` and `clip` and passes them on.
    The built-in schemes have the same two methods, which a subclass may override or extend.

    Args:
        temper: r becomes `r ** temper`. 0 ignores the shift.
        clip: Then r is held within `(lower, upper)`. None, for either end or both, is no bound.

    Attributes:
        needs_target: Set it to False in a scheme that can be fitted without `X_target`.
        importance_weights_: 1 / r on the source rows, after `fit`.
        diagnostics_: Effective sample size, clipped share and overlap, after `fit`.

    Examples:
        >>> class FavoursTheYoung(ms.BaseWeighting):
        ...     def raw_log_source_over_target(self, X):
        ...         return (52.5 - X["age"]) / 30
    """

    needs_target: ClassVar[bool] = True
    _needs_labels: ClassVar[bool] = False
    _rakes: ClassVar[bool] = False  # whether `Margins` can stand in for target rows
    _is_given: ClassVar[bool] = False  # whether the user's functions give the ratio

    def __init__(self, *, temper: float = 1.0, clip: Clip = DEFAULT_CLIP) -> None:
        self.temper = temper
        self.clip = clip

    def estimate(
        self, X: Any, y: Any, sample_weight: Floats, X_target: Any, *, target_weight: Any = None
    ) -> None:
        """Learn whatever the ratio needs, and keep it on `self`.

        `y` may be None, and `sample_weight` includes any design weights. `target_weight` is passed
        only where target rows have unequal weights, and an override may leave it out.
        """

    @leaving_no_trace
    def raw_log_source_over_target(self, X: Any) -> Any:
        """log r for each row, before tempering and clipping."""
        if hasattr(self, "_estimated"):
            model, read = self._estimated
            return model.log_source_over_target(read(X))
        if not any(vars(kind).get("estimate") in _ON_SAMPLES for kind in type(self).__mro__):
            raise SpecError(f"{type(self).__name__} must implement raw_log_source_over_target(X).")
        raise NotFittedError(
            f"This {type(self).__name__} is not fitted yet. Call fit first. A subclass's own "
            "estimate must call super().estimate."
        )

    @takes_time_limit(restores=True)
    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        X_target: Any = None,
        design_weight: Any = None,
        target_weight: Any = None,
        time_limit: float | None = None,
    ) -> Self:
        """Estimate the ratio between the source rows `X` and the target rows.

        `sample_weight` is a frequency. `design_weight` and `target_weight` are survey weights of
        any scale, for `X` and for `X_target`. The ratio is then between the weighted samples, so a
        row's final weight is its design weight times its importance weight.

        After `time_limit` seconds it raises `NotCertifiedError`, and the scheme is as it was.

        Examples:
            >>> weights = ms.Discriminator().fit(X, X_target=X_target).importance_weights_
        """
        samples = self._read(
            X, y, sample_weight, X_target, design_weight=design_weight, target_weight=target_weight
        )
        return self._keep(_fit(self, samples, y), samples)

    @leaving_no_trace
    def source_over_target(self, X: Any) -> Floats:
        """r for any rows, tempered and clipped."""
        table = self._checked_rows(X)
        return np.exp(self._ratio(table))

    @leaving_no_trace
    def balance(
        self,
        X: Any,
        sample_weight: Any = None,
        *,
        X_target: Any,
        design_weight: Any = None,
        target_weight: Any = None,
    ) -> Balance:
        """Each column's standardised mean difference, before and after weighting the rows `X`.

        For a scheme that weights the source rows only, `X` must be among the rows that it was
        fitted on, in any order.

        Examples:
            >>> balance = problem.weighting.balance(X, X_target=X_target)
        """
        table = self._checked_rows(X)
        survey = {"design_weight": design_weight, "target_weight": target_weight}
        samples = self._read(X, None, sample_weight, X_target, **survey)
        kept = samples.kept_rows
        known = self._row_weights.look_up(X, kept) if self._ratio.model is None else None
        weights = np.exp(-self._ratio(table.take(kept))) if known is None else known
        return measure_balance(samples, weights)

    def _checked_rows(self, X: Any) -> Table:
        """New rows, checked against the columns of the fit."""
        if not hasattr(self, "_ratio"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._reader(X)

    def _read(self, X: Any, y: Any, sample_weight: Any, X_target: Any, **survey: Any) -> Samples:
        read_y = read_labels if self._needs_labels and y is not None else None
        return read_samples(X, y, sample_weight, X_target, read_y, **survey)

    def _keep(self, fitted: FittedWeighting, samples: Samples) -> Self:
        """Store the result of a fit on `self`.

        A row of zero weight took no part in the fit. It gets the ratio's value if the scheme can
        give one, and otherwise 0.
        """
        self._forget()
        reader = _NewRows(samples)
        if isinstance(fitted.model, UserRatio):
            self.__dict__.update(vars(fitted.model.weighting.value))
        else:
            self._estimated = fitted.model, reader
        self._ratio, self._reader = fitted.ratio, reader
        weights = on_given_rows(samples, np.exp(-fitted.log_ratio))
        if fitted.ratio.model is None:
            self._row_weights = RowWeights(samples, weights)
        elif samples.kept is not None:
            with suppress(MaxentShiftError):  # a dropped row must not stop the fit
                weights = np.exp(-fitted.ratio(samples.given))
            weights[samples.given.blank_rows()] = 0
        self.importance_weights_, self.diagnostics_ = weights, fitted.diagnostics
        return self

    def _forget(self) -> Self:
        """Delete what an earlier fit left, and keep the arguments."""
        for name in vars(self).keys() - inspect.signature(type(self)).parameters.keys():
            if name.endswith("_") or name in ("_ratio", "_estimated", "_row_weights"):
                delattr(self, name)
        return self

    def _unfitted_ratio(self) -> Ratio:
        """The checked `temper` and `clip`, as a ratio that has no model yet."""
        temper = check_number(self, "temper", self.temper, least=0)
        clip = (None, None) if self.clip is None else self.clip
        if not isinstance(clip, tuple | list) or len(clip) != 2:
            raise SpecError(f"{type(self).__name__}: clip must be (lower, upper) or None.")
        lower, upper = (
            None
            if end is None or end == unbounded
            else math.log(check_number(self, "each end of clip", end, least=0, exclusive=True))
            for end, unbounded in zip(clip, (0, math.inf), strict=True)
        )
        if lower is not None and upper is not None and lower > upper:
            raise SpecError(f"{type(self).__name__}: clip={clip} has lower above upper. Swap them.")
        return Ratio(repr(self), None, temper, lower, upper)


def on_samples(fit: Callable[[_Scheme, Samples], RatioModel]) -> Callable[..., None]:
    """Make the public `estimate` from a function that turns checked samples into a record."""

    @leaving_no_trace
    def estimate(
        self: Any,
        X: Any,
        y: Any,
        sample_weight: Floats,
        X_target: Any,
        *,
        target_weight: Any = None,
    ) -> None:
        """Learn the ratio, and keep it on `self`. `y` may be None."""
        # design_weight=1 stops fractional weights from being taken for survey weights again.
        survey = {"design_weight": 1, "target_weight": target_weight}
        samples = self._read(X, y, sample_weight, X_target, **survey)
        self._estimated = fit(self, samples), _NewRows(samples)

    _ON_SAMPLES[estimate] = fit
    return estimate


def fit_weighting(weighting: BaseWeighting, samples: Samples, y: Any = None) -> FittedWeighting:
    """The ratio and its diagnostics. The declaration is left as it was.

    `y` is a regressor's outcome as it was passed, for a user's `estimate`.
    """
    fitted = _fit(weighting, samples, y)
    if type(weighting).source_over_target is not BaseWeighting.source_over_target:
        samples.require_memory(f"{type(weighting).__name__}, which overrides source_over_target,")
        # Models temper and clip the raw ratio themselves, so they would ignore this override.
        with suppress(OtherRowsError):
            own = fitted_copy(weighting, fitted, samples).source_over_target(samples.source.native)
            if not np.allclose(np.ravel(own), np.exp(fitted.log_ratio), atol=0):
                raise SpecError(
                    f"{type(weighting).__name__} overrides source_over_target, which models do "
                    "not call. Override raw_log_source_over_target(X) instead, to give log r."
                )
    return fitted


def _fit(weighting: BaseWeighting, samples: Samples, y: Any) -> FittedWeighting:
    model, ratio, raw = _estimate(weighting, samples, y)
    log_ratio = ON_WORKERS if samples.source.is_chunked else ratio.bounded(raw)
    return FittedWeighting(model, ratio, log_ratio, diagnose(ratio, raw, samples))


def estimate_ratio(weighting: BaseWeighting, samples: Samples) -> Ratio:
    """The ratio alone, with no diagnostics or their warnings."""
    return _estimate(weighting, samples, None)[1]


def fitted_copy(
    weighting: BaseWeighting, fitted: FittedWeighting, samples: Samples
) -> BaseWeighting:
    """A copy of the declaration, as its own `fit` would have left it."""
    return copy.copy(weighting)._keep(fitted, samples)


def _estimate(scheme: BaseWeighting, samples: Samples, y: Any) -> tuple[RatioModel, Ratio, Floats]:
    """The model, the ratio, and its raw logarithm on the source's `example` rows."""
    ratio = scheme._unfitted_ratio()
    if scheme.needs_target and not (scheme._rakes and samples.margins):
        samples.required_target(type(scheme).__name__)
    built_in = _ON_SAMPLES.get(inspect.getattr_static(scheme, "estimate"))
    with refusing_as(scheme, _ON_A_SUBSAMPLE):
        if built_in and inherits(scheme, BaseWeighting, "raw_log_source_over_target"):
            model = built_in(scheme, samples)
        else:
            model = _estimate_users_own(scheme, samples, y)
    raw = model.log_source_over_target(samples.source.example)
    if serves_other_rows(model, samples.source.example):
        ratio = replace(ratio, model=model)
        if scheme._is_given or isinstance(model, UserRatio):
            check_row_by_row(ratio.raw, samples.source, raw, ratio.scheme)
    return model, ratio, raw


def _estimate_users_own(scheme: BaseWeighting, samples: Samples, y: Any) -> UserRatio:
    """Fit a copy of a scheme that has methods of the user's, and wrap it as a record."""
    fitted = copy.deepcopy(copy.copy(scheme)._forget())
    if not inherits(scheme, BaseWeighting, "estimate"):
        if samples.labels is not None:
            y = samples.labels.values
        elif y is not None and samples.kept is not None:
            y = on_kept_rows(samples, np.asarray(y))
        what = f"{type(scheme).__name__}.estimate"
        call_hook(fitted.estimate, what, samples, y, margins=scheme._rakes)
    return UserRatio(UserObject("weighting", fitted))
