"""A support vector machine whose hinge loss carries importance weights."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from .._base.arrays import Floats, Matrix
from .._base.blocks import row_blocks
from .._base.checks import check_flag, check_number
from .._base.errors import NotCertifiedError, leaving_no_trace, warn
from .._outcomes.classes import read_labels
from .._samples.distinct import row_ranks
from .._samples.reading import read_samples
from .._samples.samples import Samples
from .._user_code.estimators import EstimatorInput
from .._weighting.base import BaseWeighting
from .._weighting.pooled import dense_rows
from .base import ShiftEstimator, flat_labels, usable_encoder
from .svm_problem import HingeCertificate, HingeProblem, SVMKernel, Tournament
from .svm_solver import solve


class _Compiled(NamedTuple):
    weighting: BaseWeighting
    form: EstimatorInput
    origin: Floats | None  # subtracted from the rows, so that large offsets cost no digits
    tournament: Tournament


class WeightedSVM(ClassifierMixin, ShiftEstimator):
    """A support vector machine in which each row's hinge loss has an importance weight.

    It is scikit-learn's `SVC` under the same weights, solved until the duality gap certifies it.
    `WeightedSVM(IWPL())` is IWSVM. Categories are one-hot and blanks filled and marked. With more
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

    Examples:
        >>> svm = ms.WeightedSVM(kernel="rbf", scale=True).fit(X, y, X_target=X_target)
        >>> labels = svm.predict(X_target)
    """

    score = ShiftEstimator.score  # in place of the mixin's

    def __init__(
        self,
        weighting: BaseWeighting | None = None,
        *,
        C: float = 1.0,
        kernel: str | Callable[[Matrix, Matrix], Matrix] = "linear",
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
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_target: Any = None,
        design_weight: Any = None,
        target_weight: Any = None,
    ) -> HingeProblem:
        """The problem that `fit` would solve, with `.primal` and `.dual` in cvxpy.

        The estimator is left as it was.

        Examples:
            >>> dual = ms.WeightedSVM().compile(X, y, X_target=X_target).dual
        """
        y = flat_labels(y)
        survey = {"design_weight": design_weight, "target_weight": target_weight}
        samples = read_samples(X, y, sample_weight, X_target, read_labels, **survey)
        tournament = self._compile(samples, y).tournament
        return HingeProblem([tournament.hinges([pair]) for pair in range(tournament.n_pairs)])

    def _compile(self, samples: Samples, y: Any) -> _Compiled:
        cost = check_number(self, "C", self.C, least=0, exclusive=True)
        encoder = usable_encoder(samples, scale=check_flag(self, "scale", self.scale))
        form = EstimatorInput.of(encoder, samples.source, allow_sparse=True)
        # Merged and sorted, the rows give one answer whatever their order or repeats.
        keys = samples.labels.codes * samples.source.n_rows + row_ranks(samples.source)
        _, first, merged = np.unique(keys, return_index=True, return_inverse=True)
        table, codes = samples.source.take(first), samples.labels.codes[first]
        rows = form(table) if form.sparse else dense_rows(encoder, table, "WeightedSVM")
        kernel = SVMKernel.of(self, rows, np.bincount(merged, samples.weights).astype(np.float64))
        # The median keeps one-hot columns mostly zero, which Clarabel needs to be fast.
        ignores_origin = kernel.kernel in ("linear", "rbf") and not form.sparse
        origin = np.median(rows, axis=0) if ignores_origin else None
        rows = rows if origin is None else rows - origin
        weighting, weights = self._fit_weighting(self.weighting, samples, y)
        costs = cost * np.bincount(merged, weights).astype(np.float64)
        return _Compiled(weighting, form, origin, Tournament(rows, codes, costs, kernel))

    def _fit(self, samples: Samples, y: Any) -> None:
        tol = check_number(self, "tol", self.tol, least=0, exclusive=True)
        weighting, self._form, self._origin, tournament = self._compile(samples, y)
        self._kernel = tournament.kernel
        if self._kernel.is_indefinite:
            warn(
                "WeightedSVM: this kernel need not be positive semidefinite, so the certificate "
                "shows a stationary point and not an optimum. kernel='rbf' has no such fault."
            )
        answers = solve(tournament, tol)
        if (error := float(answers.errors.max())) > tol:
            raise NotCertifiedError(
                f"WeightedSVM reached a duality gap of {error:.2g} of its objective, above "
                f"tol={tol:g}. Columns of very unlike sizes are the usual cause: pass scale=True, "
                "lower C, or raise tol."
            )
        primal, dual = float(answers.primal_values.sum()), float(answers.dual_values.sum())
        violation = float(answers.violations.max())
        self.certificate_ = HingeCertificate(primal, dual, primal - dual, violation, error <= tol)
        self.weighting_, self._intercepts = weighting, answers.intercepts
        self._support, self._coefficients = None, answers.coefficients
        if not self._kernel.is_linear:
            used = np.unique(answers.coefficients.indices)
            self._support, self._coefficients = tournament.rows[used], self._coefficients[:, used]
        # SVC makes the later class positive where there are two, and otherwise the earlier.
        self._sign = 1 if tournament.n_pairs == 1 else -1

    @property
    def coef_(self) -> Floats:
        """For the linear kernel, each pair's slopes on the encoded columns, as in `SVC`."""
        check_is_fitted(self)
        if not self._kernel.is_linear:
            raise AttributeError("coef_ exists only for kernel='linear'.")
        slopes = self._sign * self._coefficients
        return slopes.toarray() if sp.issparse(slopes) else slopes

    @property
    def intercept_(self) -> Floats:
        """The constant in each pair's decision function, as in `SVC`."""
        check_is_fitted(self)
        if self._origin is None or not self._kernel.is_linear:
            return self._sign * self._intercepts
        return self._sign * self._intercepts - self.coef_ @ self._origin

    def decision_function(self, X: Any) -> Floats:
        """Positive for the second of two classes; with more, a column of votes for each class.

        As in `SVC`, less than a third of a vote is added for the decision values' size.
        """
        votes, totals = self._tally(X)
        return totals[:, 1] if len(self.classes_) == 2 else votes + totals / (3 * (abs(totals) + 1))

    def predict(self, X: Any) -> np.ndarray:
        """The class with the most votes; of tied classes, the first."""
        votes, _ = self._tally(X)
        return self.classes_[votes.argmax(axis=1)]

    @leaving_no_trace
    def _tally(self, X: Any) -> tuple[Floats, Floats]:
        """Each class's votes, and the sum of the margins in its favour."""
        table = self._table(X)
        rows = self._form(table) if self._origin is None else self._form(table) - self._origin
        classes = sp.eye_array(len(self.classes_), format="csr")
        earlier, later = (classes[side] for side in np.triu_indices(len(self.classes_), 1))
        votes, totals = np.empty((2, table.n_rows, len(self.classes_)))
        for block in row_blocks(table.n_rows, len(self._intercepts)):
            margins = self._scores(rows[block]) + self._intercepts
            votes[block] = (margins > 0) @ later + (margins <= 0) @ earlier
            totals[block] = margins @ (later - earlier)
        return votes, totals

    def _scores(self, rows: Matrix) -> Floats:
        if self._kernel.is_linear:
            return self._kernel(rows, self._coefficients)
        return self._kernel.times(rows, self._support, self._coefficients.T.tocsr())
