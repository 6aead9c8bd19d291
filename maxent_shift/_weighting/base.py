"""The base of all weighting schemes."""

from __future__ import annotations

import copy
import math
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
from sklearn.exceptions import NotFittedError

from .._base.arrays import Floats
from .._base.checks import check_number
from .._base.declaration import Declaration
from .._base.errors import SpecError, warn
from .._base.records import UserObject
from .._data.calling import call_user, check_row_by_row
from .._data.samples import Samples, read_samples
from .diagnostics import Balance, WeightDiagnostics, diagnose, measure_balance
from .ratio import Ratio, RatioModel, SourceWeights, UserRatio

Clip: TypeAlias = tuple[float | None, float | None] | None
DEFAULT_CLIP = (1e-4, 1e4)
_CHECKED_ROWS = 2000


@dataclass(frozen=True, eq=False)
class FittedWeighting:
    """A weighting fitted to samples; the declaration itself is left as it was."""

    ratio: Ratio
    log_ratio: Floats  # on `samples.source`, tempered and clipped
    diagnostics: WeightDiagnostics

    def importance_weights(self, samples: Samples) -> Floats:
        """1 / r for every row that was passed. Without a ratio model, a dropped row gets 0."""
        if samples.kept is None:
            return np.exp(-self.log_ratio)
        if self.ratio.model is not None:
            return np.exp(-self.ratio(samples.given))
        weights = np.zeros(samples.given.n_rows)
        weights[samples.kept] = np.exp(-self.log_ratio)
        return weights


class BaseWeighting(Declaration):
    """Base of weighting schemes: estimates of r(x) = P_source(x) / P_target(x).

    A scheme of your own implements `raw_log_source_over_target`, and `estimate` if it learns
    from the rows. If it has its own `__init__`, that takes `temper` and `clip` and passes them on.

    Args:
        temper: r becomes `r ** temper`. 0 ignores the shift.
        clip: Then r is held within `(lower, upper)`. None, for either end or both, is no bound.

    Attributes:
        needs_target: Set it to False in a scheme that can be fitted without `X_target`.
        importance_weights_: 1 / r on the source rows, after `fit`.
        diagnostics_: Effective sample size, clipped share and overlap, after `fit`.
    """

    needs_target: ClassVar[bool] = True
    _needs_labels: ClassVar[bool] = False

    def __init__(self, *, temper: float = 1.0, clip: Clip = DEFAULT_CLIP) -> None:
        self.temper = temper
        self.clip = clip

    def estimate(self, X: Any, y: Any, sample_weight: Floats, X_target: Any) -> None:
        """Learn whatever the ratio needs, and keep it on `self`. `y` may be None."""

    def raw_log_source_over_target(self, X: Any) -> Any:
        """log r for each row, before tempering and clipping."""
        if type(self)._estimate is BaseWeighting._estimate:
            raise SpecError(f"{type(self).__name__} must implement raw_log_source_over_target(X).")
        return self._fitted_ratio().raw(self._schema.read(X, "X"))

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, X_target: Any = None
    ) -> Self:
        """Estimate the ratio between the source rows `X` and the target rows."""
        labelled = self._needs_labels and y is not None
        return self._keep(read_samples(X, y, sample_weight, X_target, labelled=labelled), y)

    def source_over_target(self, X: Any) -> Floats:
        """r for any rows, tempered and clipped."""
        return np.exp(self._fitted_ratio()(self._schema.read(X, "X")))

    def balance(self, X: Any, sample_weight: Any = None, *, X_target: Any) -> Balance:
        """Each column's standardised mean difference, before and after weighting the rows `X`.

        For a scheme that weights the source rows only, `X` must be the rows that it was fitted on.
        """
        ratio = self._fitted_ratio()
        samples = read_samples(X, None, sample_weight, X_target, labelled=False)
        if ratio.model is None and samples.given.n_rows == len(self.importance_weights_):
            weights = self.importance_weights_
        else:
            weights = np.exp(-ratio(self._schema.read(X, "X")))
        return measure_balance(samples, weights if samples.kept is None else weights[samples.kept])

    def _estimate(self, samples: Samples) -> RatioModel | SourceWeights:
        """Built-in schemes override this, and work on checked columns."""
        raise NotImplementedError

    def _keep(self, samples: Samples, y: Any = None) -> Self:
        """Fit to checked samples, and keep the result on this object."""
        return self._adopt(self._fit(samples, y), samples)

    def _adopt(self, fitted: FittedWeighting, samples: Samples) -> Self:
        if isinstance(fitted.ratio.model, UserRatio):
            self.__dict__.update(vars(fitted.ratio.model.weighting.value))
        self._ratio, self._schema = fitted.ratio, samples.schema
        self.importance_weights_ = fitted.importance_weights(samples)
        self.diagnostics_ = fitted.diagnostics
        return self

    def _fit(self, samples: Samples, y: Any = None) -> FittedWeighting:
        """Fit to checked samples, leaving this object unchanged."""
        ratio, raw = self._fit_ratio(samples, y)
        log_ratio = ratio.on_source(raw)
        return FittedWeighting(
            ratio, log_ratio, diagnose(ratio, raw, log_ratio, samples.weights, samples.target)
        )

    def _fit_ratio(self, samples: Samples, y: Any = None) -> tuple[Ratio, Floats]:
        """The ratio, and its raw logarithm on the source rows."""
        temper = check_number(self, "temper", self.temper, least=0)
        bounds = self._log_bounds()
        if self.needs_target:
            samples.required_target(type(self).__name__)
        own = type(self)._estimate is BaseWeighting._estimate
        model = self._estimate_as_user(samples, y) if own else self._estimate(samples)
        if isinstance(model, SourceWeights):
            return Ratio(repr(self), None, temper, *bounds), model.log_source_over_target
        ratio = Ratio(repr(self), model, temper, *bounds)
        raw = ratio.raw(samples.source)
        if self._is_users_word():
            check_row_by_row(ratio.raw, samples.source, raw, ratio.scheme)
            _warn_if_inverted(ratio, raw, samples)
        return ratio, raw

    def _is_users_word(self) -> bool:
        """Whether the ratio comes from the user's code, and so is checked against the samples."""
        return type(self)._estimate is BaseWeighting._estimate

    def _estimate_as_user(self, samples: Samples, y: Any) -> UserRatio:
        scheme = copy.copy(self)
        for name in [name for name in vars(scheme) if name.endswith("_") or name == "_ratio"]:
            delattr(scheme, name)  # nothing is left over from an earlier fit
        scheme = copy.deepcopy(scheme)
        if samples.labels is not None:
            y = samples.labels.classes[samples.labels.codes]
        elif y is not None and samples.kept is not None:
            y = np.asarray(y)[samples.kept]
        target = None if samples.target is None else samples.target.native
        what = f"{type(self).__name__}.estimate"
        call_user(scheme.estimate, what, samples.source.native, y, samples.weights, target)
        return UserRatio(UserObject("weighting", scheme))

    def _log_bounds(self) -> tuple[float | None, float | None]:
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
        return lower, upper

    def _fitted_ratio(self) -> Ratio:
        if not hasattr(self, "_ratio"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._ratio


def fit_weighting(weighting: BaseWeighting, samples: Samples) -> FittedWeighting:
    """The ratio and its diagnostics. The declaration is left as it was."""
    return weighting._fit(samples)


def estimate_ratio(weighting: BaseWeighting, samples: Samples) -> Ratio:
    """The ratio alone, with no diagnostics or their warnings."""
    return weighting._fit_ratio(samples)[0]


def fitted_copy(
    weighting: BaseWeighting, fitted: FittedWeighting, samples: Samples
) -> BaseWeighting:
    """A copy of the declaration, as its own `fit` would have left it."""
    return copy.copy(weighting)._adopt(fitted, samples)


def _warn_if_inverted(ratio: Ratio, raw: Floats, samples: Samples) -> None:
    """A true log ratio is higher, on average, on source rows than on target rows."""
    if samples.target is None:
        return
    stride = -(-samples.target.n_rows // _CHECKED_ROWS)
    theirs = np.clip(ratio.raw(samples.target.take(slice(None, None, stride))), -30, 30)
    stride = -(-len(raw) // _CHECKED_ROWS)
    ours = np.clip(raw[::stride], -30, 30)
    difference = np.average(ours, weights=samples.weights[::stride]) - theirs.mean()
    if difference < -3 * math.sqrt(ours.var() / len(ours) + theirs.var() / len(theirs)) - 1e-9:
        warn(
            f"{ratio.scheme} looks inverted: source over target is {math.exp(-difference):.3g} "
            "times higher on the target rows than on the source rows. Swap source and target."
        )
