"""A support vector machine whose hinge loss carries importance weights."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from ..._base.arrays import Floats, Ints, Matrix
from ..._base.checks import check_flag, check_number
from ..._base.errors import NotCertifiedError, warn
from ..._base.process import leaving_no_trace
from ..._data.distinct import row_ranks
from ..._data.samples import Samples, read_samples
from ..._data.user_estimators import EstimatorInput
from ..._outcomes.classes import Classes
from ..._weighting.base import BaseWeighting
from ..._weighting.pooled import dense_rows
from ..base import ShiftEstimator, flat_labels, usable_encoder
from .forms import HingeProblem
from .hinge import Answer, Hinge, certify
from .kernel import SVMKernel
from .solve import solve


@dataclass(frozen=True, eq=False)
class _Compiled:
    weighting: BaseWeighting
    form: EstimatorInput
    origin: Floats | None  # subtracted from the rows, so that large offsets cost no digits
    hinges: list[Hinge]  # one for each pair of classes, the later class positive


@dataclass(frozen=True, eq=False)
class _Machine:
    """The decision function for one pair of classes."""

    kernel: SVMKernel
    vectors: Matrix  # the support vectors; None for the linear kernel
    coefficients: Floats
    intercept: float

    @classmethod
    def of(cls, hinge: Hinge, answer: Answer) -> _Machine:
        if answer.slopes is not None:
            return cls(hinge.kernel, None, answer.slopes, answer.intercept)
        used = np.flatnonzero(answer.multipliers)
        signed = (answer.multipliers * hinge.signs)[used]
        return cls(hinge.kernel, hinge.rows[used], signed, answer.intercept)

    def __call__(self, rows: Matrix) -> Floats:
        if self.vectors is None:
            return rows @ self.coefficients + self.intercept
        return self.kernel.times(rows, self.vectors, self.coefficients) + self.intercept


class WeightedSVM(ClassifierMixin, ShiftEstimator):
    """A support vector machine in which each row's hinge loss has an importance weight.

    It is scikit-learn's `SVC` under the same weights, solved until the duality gap certifies it.
    `WeightedSVM(IWPL())` is IWSVM. Categories are one-hot and missing cells are filled. With more
    than two classes, a machine for each pair votes.

    Args:
        weighting: The scheme. None means `Discriminator()`.
        C: The cost of a unit of hinge loss on a row of weight 1.
        kernel: "linear", "rbf", "poly", "sigmoid", or `fn(A, B)` for the matrix of kernel values.
        gamma: The kernel's coefficient: "scale", "auto" or a number, as in `SVC`.
        degree: The degree of "poly".
        coef0: The constant in "poly" and "sigmoid".
        scale: Standardise numeric columns. Otherwise, as in `SVC`, the answer depends on their
            units.
        tol: The largest duality gap, as a share of the objective. Above it, `fit` raises
            `NotCertifiedError`.

    Attributes:
        weighting_: The fitted weighting, with its `importance_weights_` and `diagnostics_`.
        certificate_: `primal_value`, `dual_value`, `gap`, `violation` and `certified`.
    """

    score = ShiftEstimator.score  # in place of the mixin's

    def __init__(
        self,
        weighting: BaseWeighting | None = None,
        *,
        C: float = 1.0,
        kernel: Any = "linear",
        gamma: float | str = "scale",
        degree: int = 3,
        coef0: float = 0.0,
        scale: bool = False,
        tol: float = 1e-6,
    ) -> None:
        self.weighting = weighting
        self.C = C
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.scale = scale
        self.tol = tol

    @leaving_no_trace
    def compile(
        self, X: Any, y: Any, sample_weight: Any = None, *, X_target: Any = None
    ) -> HingeProblem:
        """The problem that `fit` would solve, with `.primal` and `.dual` in cvxpy.

        The estimator is left as it was.
        """
        y = flat_labels(y)
        return HingeProblem(
            self._compile(read_samples(X, y, sample_weight, X_target, Classes.read), y).hinges
        )

    def _compile(self, samples: Samples, y: Any) -> _Compiled:
        assert samples.labels is not None
        cost = check_number(self, "C", self.C, least=0, exclusive=True)
        encoder = usable_encoder(samples, scale=check_flag(self, "scale", self.scale))
        form = EstimatorInput.of(encoder, samples.source, allow_sparse=True)
        # Merged and sorted, the rows give one answer whatever their order or repeats.
        ranks = row_ranks(samples.source)
        keys = samples.labels.codes * samples.source.n_rows + ranks
        _, first, merged = np.unique(keys, return_index=True, return_inverse=True)
        table, codes = samples.source.take(first), samples.labels.codes[first]
        rows = form(table) if form.sparse else dense_rows(encoder, table, "WeightedSVM")
        kernel = SVMKernel.of(self, rows, np.bincount(merged, samples.weights).astype(np.float64))
        # The median keeps one-hot columns mostly zero, which Clarabel needs to be fast.
        origin = np.median(rows, axis=0) if kernel.ignores_origin and not form.sparse else None
        rows = rows if origin is None else rows - origin
        weighting, weights = self._fit_weighting(self.weighting, samples, y)
        costs = cost * np.bincount(merged, weights).astype(np.float64)
        hinges = []
        for earlier, later in _pairs(len(samples.labels.classes)):
            pair = np.flatnonzero((codes == earlier) | (codes == later))
            signs = np.where(codes[pair] == later, 1.0, -1.0)
            hinges.append(Hinge(rows[pair], signs, costs[pair], kernel))
        return _Compiled(weighting, form, origin, hinges)

    def _fit(self, samples: Samples, y: Any) -> None:
        tol = check_number(self, "tol", self.tol, least=0, exclusive=True)
        compiled = self._compile(samples, y)
        if compiled.hinges[0].kernel.is_indefinite:
            warn(
                "WeightedSVM: this kernel need not be positive semidefinite, so the certificate "
                "shows a stationary point and not an optimum. kernel='rbf' has no such fault."
            )
        answers = [solve(hinge, tol) for hinge in compiled.hinges]
        certificate = certify(answers, tol)
        if not certificate.certified:
            raise NotCertifiedError(
                f"WeightedSVM reached a duality gap of {max(a.error for a in answers):.2g} of its "
                f"objective, above tol={tol:g}. Columns of very unlike sizes are the usual cause: "
                "pass scale=True, lower C, or raise tol."
            )
        self._form, self._origin = compiled.form, compiled.origin
        self._machines = list(map(_Machine.of, compiled.hinges, answers))
        self.weighting_, self.certificate_ = compiled.weighting, certificate

    @property
    def coef_(self) -> Floats:
        """For the linear kernel, each pair's slopes on the encoded columns, as in `SVC`."""
        check_is_fitted(self)
        if not self._machines[0].kernel.is_linear:
            raise AttributeError("coef_ exists only for kernel='linear'.")
        return self._sign * np.array([machine.coefficients for machine in self._machines])

    @property
    def intercept_(self) -> Floats:
        """The constant in each pair's decision function, as in `SVC`."""
        check_is_fitted(self)
        intercepts = self._sign * np.array([machine.intercept for machine in self._machines])
        if self._origin is None or not self._machines[0].kernel.is_linear:
            return intercepts
        return intercepts - self.coef_ @ self._origin

    @property
    def _sign(self) -> int:
        """SVC makes the later class positive where there are two, and otherwise the earlier."""
        return 1 if len(self._machines) == 1 else -1

    def decision_function(self, X: Any) -> Floats:
        """Positive for the second of two classes; with more, a column of votes for each class.

        As in `SVC`, less than a third of a vote is added for the size of the margins.
        """
        margins = self._margins(X)
        if margins.shape[1] == 1:
            return margins[:, 0]
        earlier, later = np.eye(len(self.classes_))[_pairs(len(self.classes_)).T]
        total = margins @ (later - earlier)
        return self._votes(margins) + total / (3 * (np.abs(total) + 1))

    def predict(self, X: Any) -> np.ndarray:
        """The class with the most votes; of tied classes, the first."""
        votes = self._votes(self._margins(X))
        return self.classes_[votes.argmax(axis=1)]

    @leaving_no_trace
    def _margins(self, X: Any) -> Floats:
        table = self._table(X)
        rows = self._form(table) if self._origin is None else self._form(table) - self._origin
        return np.column_stack([machine(rows) for machine in self._machines])

    def _votes(self, margins: Floats) -> Floats:
        earlier, later = np.eye(len(self.classes_))[_pairs(len(self.classes_)).T]
        return (margins > 0) @ later + (margins <= 0) @ earlier


def _pairs(n_classes: int) -> Ints:
    return np.array(list(itertools.combinations(range(n_classes), 2)))
