"""The kernels of scikit-learn's SVC, with their settings resolved."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.utils.extmath import row_norms, safe_sparse_dot

from ..._base.arrays import Floats, Matrix
from ..._base.blocks import row_blocks
from ..._base.checks import check_count, check_number
from ..._base.declaration import describe
from ..._base.errors import DataError, SpecError
from ..._data.calling import call_user, checked_matrix

_NAMES = ("linear", "rbf", "poly", "sigmoid")
MOST_FACTORED_ROWS = 5_000


@dataclass(frozen=True)
class SVMKernel:
    kernel: str | Callable[[Any, Any], Any]
    gamma: float
    degree: int
    coef0: float

    @classmethod
    def of(cls, svm: Any, rows: Matrix, counts: Floats) -> Self:
        if not callable(svm.kernel) and not (isinstance(svm.kernel, str) and svm.kernel in _NAMES):
            raise SpecError(
                f"WeightedSVM: kernel must be one of {', '.join(map(repr, _NAMES))} or a function "
                f"fn(A, B), not {describe(svm.kernel)}. The weighting needs the rows themselves, "
                "so a precomputed kernel will not do."
            )
        if svm.gamma == "scale":
            gamma = 1 / (rows.shape[1] * variance) if (variance := _variance(rows, counts)) else 1.0
        elif svm.gamma == "auto":
            gamma = 1 / rows.shape[1]
        else:
            gamma = check_number(svm, "gamma, if not 'scale' or 'auto',", svm.gamma, least=0)
        degree = check_count(svm, "degree", svm.degree, least=0)
        return cls(svm.kernel, gamma, degree, check_number(svm, "coef0", svm.coef0))

    @property
    def is_linear(self) -> bool:
        return self.kernel == "linear"

    @property
    def is_indefinite(self) -> bool:
        return self.kernel == "sigmoid" or (self.kernel == "poly" and self.coef0 < 0)

    def __call__(self, left: Matrix, right: Matrix) -> Floats:
        if not callable(self.kernel):
            return self._named(left, right)
        what = "WeightedSVM's kernel"
        gram = checked_matrix(call_user(self.kernel, what, left, right), left.shape[0], what)
        if gram.shape[1] != right.shape[0]:
            raise DataError(f"{what} returned shape {gram.shape}. Return len(A) x len(B) values.")
        return gram.toarray() if sp.issparse(gram) else gram

    def _named(self, left: Matrix, right: Matrix) -> Floats:
        """As `pairwise_kernels`, without its input checks, and for stacks of dense rows too."""
        products = _products(left, right)
        if self.kernel == "rbf":
            products -= squares(left)[..., :, None] / 2
            products -= squares(right)[..., None, :] / 2
            products *= 2 * self.gamma
            # Smaller values would lead to subnormal numbers, which are very slow.
            return np.exp(np.clip(products, -100, 0, out=products), out=products)
        if self.is_linear:
            return products
        products *= self.gamma
        products += self.coef0
        return _power(products, self.degree) if self.kernel == "poly" else np.tanh(products)

    def times(self, left: Matrix, right: Matrix, coefficients: Matrix) -> Floats:
        """The kernel matrix times a vector or a sparse matrix, without forming it."""
        if self.is_linear:
            return left @ (coefficients @ right)
        if not len(used := np.unique(coefficients.nonzero()[0])):
            return np.zeros((left.shape[0], *coefficients.shape[1:]))
        right, coefficients = right[used], coefficients[used]
        blocks = row_blocks(left.shape[0], len(used))
        return np.concatenate([self(left[rows], right) @ coefficients for rows in blocks])

    def factor(self, rows: Matrix) -> Matrix:
        """Features of the rows whose inner products are the kernel."""
        if self.is_linear:
            return rows
        if rows.shape[0] > MOST_FACTORED_ROWS:
            raise DataError(
                f"The cvxpy form of a kernel SVM has a limit of {MOST_FACTORED_ROWS:,} distinct "
                f"rows in a pair of classes; got {rows.shape[0]:,}. Use fit, or kernel='linear'."
            )
        if not np.isfinite(gram := self(rows, rows)).all():
            raise DataError("WeightedSVM's kernel overflows. Pass scale=True, or lower gamma.")
        values, vectors = np.linalg.eigh(gram)
        if values[0] < -1e-8 * abs(values[-1]):
            raise SpecError(
                "WeightedSVM: this kernel is not positive semidefinite on these rows, so the "
                "problem is not convex. Use kernel='rbf', or 'poly' with coef0 of at least 0."
            )
        kept = values >= 1e-14 * values[-1]
        return vectors[:, kept] * np.sqrt(np.maximum(values[kept], 0))


def _products(left: Matrix, right: Matrix) -> Floats:
    if not sp.issparse(left) and not sp.issparse(right):
        return left @ right.swapaxes(-1, -2)
    if sp.issparse(left) and left.shape[1] <= 2 * right.shape[0]:
        # Several times faster with one side dense, which here is about as large as the result.
        return (right @ left.T.toarray(order="C")).T
    return safe_sparse_dot(left, right.T, dense_output=True)


def _power(base: Floats, degree: int) -> Floats:
    """By squaring, since NumPy's power is many times slower."""
    if degree <= 2:
        return base**degree
    even = _power(base * base, degree // 2)
    return np.multiply(even, base, out=even) if degree % 2 else even


def squares(rows: Matrix) -> Floats:
    """Each row's squared length."""
    if sp.issparse(rows):
        return row_norms(rows, squared=True)
    return np.einsum("...i,...i->...", rows, rows)


def _variance(rows: Matrix, counts: Floats) -> float:
    """That of all the cells together, as SVC takes it, but with a row counted `counts` times."""
    cells = counts.sum() * rows.shape[1]
    mean = (counts @ rows).sum() / cells
    if sp.issparse(rows):
        return float((counts @ rows.multiply(rows)).sum() / cells - mean**2)
    return float((counts @ (rows - mean) ** 2).sum() / cells)
