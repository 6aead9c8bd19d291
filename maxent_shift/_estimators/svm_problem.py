"""The optimisation problem of a weighted support vector machine, for each pair of classes.

primal    minimise  |w|^2 / 2 + sum_i cost_i * max(0, 1 - sign_i * (w.phi_i + b))
dual      maximise  sum_i a_i - |sum_i a_i sign_i phi_i|^2 / 2
          over 0 <= a_i <= cost_i with sum_i a_i sign_i = 0

`SVMKernel` gives the products phi_i.phi_j. A `Tournament` holds the rows of all classes, and hands
out `Hinges`, the problems of some of its pairs. Those turn any solver's multipliers a into
`Answers`, whose gap between the primal and dual values is the certificate. `HingeProblem` writes
the same problems in cvxpy.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
import scipy.sparse as sp
from sklearn.utils.extmath import row_norms, safe_sparse_dot

from .._base.arrays import Bools, Floats, Ints, Matrix
from .._base.blocks import row_blocks
from .._base.checks import check_count, check_number
from .._base.conic import cp
from .._base.declaration import describe
from .._base.errors import DataError, SpecError
from .._user_code.calling import call_user, checked_matrix

if TYPE_CHECKING:
    from .svm import WeightedSVM

_NAMES = ("linear", "rbf", "poly", "sigmoid")
MOST_FACTORED_ROWS = 5_000  # of a kernel matrix
_MOST_TABULATED_ROWS = 3_000
_LEAST_TABULATED_WIDTH = 100  # for fewer columns, computing a kernel value beats fetching it


@dataclass(frozen=True)
class SVMKernel:
    """A kernel of scikit-learn's `SVC` with its settings checked, or the user's function."""

    kernel: str | Callable[[Matrix, Matrix], Matrix]
    gamma: float
    degree: int
    coef0: float

    @classmethod
    def of(cls, svm: WeightedSVM, rows: Matrix, counts: Floats) -> Self:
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
        return _dense(gram)

    def _named(self, left: Matrix, right: Matrix) -> Floats:
        """As `pairwise_kernels`, without its input checks, and for stacks of dense rows too."""
        products = _products(left, right)
        if self.kernel == "rbf":
            products -= _squares(left)[..., :, None] / 2
            products -= _squares(right)[..., None, :] / 2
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


def _dense(matrix: Matrix) -> Floats:
    return matrix.toarray() if sp.issparse(matrix) else matrix


def _squares(rows: Matrix) -> Floats:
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


@dataclass(frozen=True)
class HingeCertificate:
    """The evidence that a `WeightedSVM` is optimal, recomputed from the model that predicts.

    It is a fitted model's `certificate_`. With more than two classes, the values are sums over
    the pairs of classes.

    Attributes:
        primal_value: Half the squared norm, plus C times the weighted hinge loss.
        dual_value: A lower bound on the least primal value.
        gap: The primal value less the dual value.
        violation: How far the multipliers are from balancing the two classes, as a share of
            their sum.
        certified: Whether, for every pair, the violation and the gap as a share of the primal
            value are within `tol`.
    """

    primal_value: float
    dual_value: float
    gap: float
    violation: float
    certified: bool


@dataclass(frozen=True, eq=False)
class Answers:
    """A model and its certificate for each of some pairs. Each field has one row for a pair."""

    pairs: Ints
    coefficients: Matrix  # w for the linear kernel, and otherwise the rows' signed multipliers
    intercepts: Floats
    primal_values: Floats
    dual_values: Floats
    violations: Floats

    @cached_property
    def errors(self) -> Floats:
        """What `tol` limits: the larger of the relative gap and the violation."""
        with np.errstate(invalid="ignore"):
            gaps = abs(self.primal_values - self.dual_values)
            gaps /= np.maximum(abs(self.primal_values), 1e-300)
        return np.where(np.isfinite(gaps), np.maximum(gaps, self.violations), np.inf)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """In the order of the pairs. Of several answers for one pair, the best is kept."""
        pairs = np.concatenate([part.pairs for part in parts])
        order = np.lexsort((np.concatenate([part.errors for part in parts]), pairs))
        best = order[np.unique(pairs[order], return_index=True)[1]]
        columns = ([getattr(part, field.name) for part in parts] for field in fields(cls))
        return cls(*(_stacked(column)[best] for column in columns))


@dataclass(frozen=True, eq=False)
class Tournament:
    """The rows of all classes, sorted by class. In each pair, the later class is positive."""

    rows: Matrix
    codes: Ints
    costs: Floats  # C times each row's weight
    kernel: SVMKernel

    @cached_property
    def sizes(self) -> Ints:
        return np.bincount(self.codes)

    @cached_property
    def classes(self) -> Ints:
        """The earlier class of each pair, and below it the later."""
        return np.array(np.triu_indices(len(self.sizes), 1))

    @property
    def n_pairs(self) -> int:
        return self.classes.shape[1]

    @property
    def is_stackable(self) -> bool:
        """Whether the rows are dense and the kernel built in, so that it takes stacks of them."""
        return not callable(self.kernel.kernel) and not sp.issparse(self.rows)

    def hinges(self, pairs: Ints | list[int]) -> Hinges:
        """The problems of these pairs. Each lists its earlier class's rows, then its later's."""
        classes = self.classes[:, pairs, None]
        sizes, ends = self.sizes[classes], np.cumsum(self.sizes)[classes]
        places = np.arange(sizes.sum(axis=0).max()) - sizes[0]  # from the later class's start
        members = np.where(places < 0, ends[0] + places, ends[1] - np.maximum(sizes[1] - places, 1))
        costs = np.where(places < sizes[1], self.costs[members], 0)
        return Hinges(self, np.asarray(pairs), members, np.where(places < 0, -1.0, 1.0), costs)

    def grams(self, left: Ints, right: Ints) -> Floats:
        """For each pair, the kernel between its rows in `left` and its rows in `right`."""
        is_cheap = self.is_stackable and self.rows.shape[1] < _LEAST_TABULATED_WIDTH
        if len(left) > 1 and len(self.codes) <= _MOST_TABULATED_ROWS and not is_cheap:
            return self._gram[left[:, :, None], right[:, None, :]]
        if self.is_stackable:
            return self.kernel(self.rows[left], self.rows[right])
        sides = zip(left, right, strict=True)
        return np.array([self.kernel(self.rows[a], self.rows[b]) for a, b in sides])

    @cached_property
    def _gram(self) -> Floats:
        return self.kernel(self.rows, self.rows)


@dataclass(frozen=True, eq=False)
class Hinges:
    """The problems of some pairs of classes, stacked: each array has one row for a pair.

    50 classes have 1,225 pairs, and a Python loop over them would take longer than libsvm does.
    A pair with fewer rows than the others is padded with copies of its last row, at a cost of 0.
    """

    tournament: Tournament
    pairs: Ints
    members: Ints  # positions among the tournament's rows
    signs: Floats
    costs: Floats

    @cached_property
    def rows(self) -> Matrix:
        """The members' rows, pair after pair."""
        return self.tournament.rows[self.members.ravel()]

    def take(self, kept: Ints) -> Hinges:
        arrays = self.pairs[kept], self.members[kept], self.signs[kept], self.costs[kept]
        return Hinges(self.tournament, *arrays)

    def scores(self, multipliers: Floats, at: Ints) -> Floats:
        """w.phi_i on the rows `at`, for the w that each pair's multipliers give."""
        rows, kernel = self.tournament.rows, self.tournament.kernel
        if len(at) == 1:  # its kernel matrix may be too large to form
            return kernel.times(rows[at[0]], self.rows, (multipliers * self.signs)[0])[None]
        used = marked_first(multipliers != 0)
        grams = self.tournament.grams(at, self.members[used])
        return (grams @ (multipliers * self.signs)[used][:, :, None])[:, :, 0]

    def feasible(self, multipliers: Floats) -> Floats:
        """The multipliers, made to meet the dual's constraints. Only then is its value a bound.

        They are clipped to their costs, and the class with the larger sum is scaled down.
        """
        multipliers = np.clip(multipliers, 0, self.costs)
        totals = self._by_side(multipliers)
        shares = totals.min(axis=0) / np.maximum(totals, 1e-300)
        return multipliers * np.where(self.signs < 0, *shares)

    def answers(self, multipliers: Floats, slopes: Floats | None = None) -> Answers:
        """Certify a solver's multipliers. Under the linear kernel, `slopes` may give its own w."""
        multipliers = self.feasible(multipliers)
        coefficients = self._spread(signed := multipliers * self.signs)
        if self.tournament.kernel.is_linear:
            rows, implied = self.tournament.rows, _dense(coefficients @ self.tournament.rows)
            slopes = implied if slopes is None else slopes
            scores = np.take_along_axis(slopes @ rows.T, self.members, axis=1)
            norms, dual_norms = _squares(slopes), _squares(implied)
            coefficients = sp.csr_array(slopes) if sp.issparse(rows) else slopes
        else:
            scores = self.scores(multipliers, self.members)
            norms = dual_norms = (signed * scores).sum(axis=1)
        intercepts = self._best_intercepts(scores)
        losses = self.costs * np.maximum(1 - self.signs * (scores + intercepts[:, None]), 0)
        totals = multipliers.sum(axis=1)
        values = norms / 2 + losses.sum(axis=1), totals - dual_norms / 2
        violations = abs(signed.sum(axis=1)) / np.maximum(totals, 1e-300)
        return Answers(self.pairs, coefficients, intercepts, *values, violations)

    def _spread(self, signed: Floats) -> Matrix:
        """The signed multipliers as a sparse matrix, with a column for each tournament row."""
        used, shape = signed != 0, (len(signed), len(self.tournament.codes))
        starts = np.append(0, used.sum(axis=1).cumsum())
        return sp.csr_array((signed[used], self.members[used], starts), shape=shape)

    def _by_side(self, values: Floats) -> Floats:
        """The sums over the earlier class and over the later, each as a column."""
        sides = self.signs < 0, self.signs > 0
        return np.array([(values * side).sum(axis=1, keepdims=True) for side in sides])

    def _best_intercepts(self, scores: Floats) -> Floats:
        """The loss is piecewise linear in b. Of a flat minimum take the middle, as libsvm does."""
        kinks, totals = self.signs - scores, self._by_side(self.costs)
        each, order = np.arange(len(kinks))[:, None], np.argsort(kinks)
        slopes = np.cumsum(self.costs[each, order], axis=1) - totals[1]
        flat = 1e-12 * totals.min(axis=0)
        ends = np.column_stack([(slopes[:, :-1] < level).sum(axis=1) for level in (-flat, flat)])
        return kinks[each, order[each, ends]].mean(axis=1)


def marked_first(marks: Bools) -> tuple[Ints, Ints]:
    """An index that picks each row's True places. Rows with fewer are padded with False ones."""
    order = np.argsort(~marks, axis=1, kind="stable")
    return np.arange(len(marks))[:, None], order[:, : max(marks.sum(axis=1).max(), 1)]


def _stacked(parts: list[Matrix]) -> Matrix:
    return sp.vstack(parts, format="csr") if sp.issparse(parts[0]) else np.concatenate(parts)


class Form(NamedTuple):
    """One pair of classes' part of a problem."""

    objective: cp.Expression
    constraints: list[cp.Constraint]
    variable: cp.Variable  # w in the primal, the multipliers in the dual


def primal_form(hinge: Hinges, features: Matrix, suffix: str = "") -> Form:
    """The first constraint's dual values are the multipliers."""
    (signs,), (costs,) = hinge.signs, hinge.costs
    slopes = cp.Variable(features.shape[1], name=f"w{suffix}")
    intercept = cp.Variable(name=f"b{suffix}")
    slack = cp.Variable(len(signs), name=f"slack{suffix}")
    margins = cp.multiply(signs, features @ slopes + intercept)
    objective = cp.sum_squares(slopes) / 2 + costs @ slack
    return Form(objective, [margins >= 1 - slack, slack >= 0], slopes)


def dual_form(hinge: Hinges, features: Matrix, suffix: str = "") -> Form:
    (signs,), (costs,) = hinge.signs, hinge.costs
    alpha = cp.Variable(len(signs), name=f"alpha{suffix}")
    # A quad_form on the kernel matrix takes far more memory, and refuses valid RBF matrices.
    objective = cp.sum(alpha) - cp.sum_squares(features.T @ cp.multiply(signs, alpha)) / 2
    return Form(objective, [alpha >= 0, alpha <= costs, signs @ alpha == 0], alpha)


class HingeProblem:
    """A `WeightedSVM`'s optimisation problem, in both forms. Each is built on first use.

    Equal rows of one class are merged, and rows are sorted. With more than two classes, each form
    is the sum of the independent problems for the pairs of classes.

    `WeightedSVM.compile` makes one. The primal's variables are `w`, `b` and `slack`, and the dual's
    is `alpha`. With several pairs, each name ends in its pair's number, as `w_0` does.
    """

    def __init__(self, hinges: Sequence[Hinges]) -> None:
        self._hinges = tuple(hinges)

    @cached_property
    def primal(self) -> cp.Problem:
        """The `cvxpy.Problem` that minimises the norm plus the weighted hinge loss."""
        return self._joined(primal_form, cp.Minimize)

    @cached_property
    def dual(self) -> cp.Problem:
        """The `cvxpy.Problem` that maximises over the multipliers, to the same value."""
        return self._joined(dual_form, cp.Maximize)

    @cached_property
    def _features(self) -> list[Matrix]:
        return [hinge.tournament.kernel.factor(hinge.rows) for hinge in self._hinges]

    def _joined(
        self, build: Callable[..., Form], sense: type[cp.Minimize | cp.Maximize]
    ) -> cp.Problem:
        suffixes = [f"_{i}" for i in range(len(self._hinges))] if len(self._hinges) > 1 else [""]
        forms = list(map(build, self._hinges, self._features, suffixes))
        constraints = [each for form in forms for each in form.constraints]
        return cp.Problem(sense(sum(form.objective for form in forms)), constraints)
