"""The weighted hinge problem's primal and dual in cvxpy."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

from ..._base.arrays import Matrix
from ..._base.optional import cp
from .hinge import Hinges


class Form(NamedTuple):
    """One pair of classes' part of a problem."""

    objective: Any
    constraints: list[Any]
    variable: Any  # w in the primal, the multipliers in the dual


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
    def primal(self) -> Any:
        """The `cvxpy.Problem` that minimises the norm plus the weighted hinge loss."""
        return self._joined(primal_form, cp.Minimize)

    @cached_property
    def dual(self) -> Any:
        """The `cvxpy.Problem` that maximises over the multipliers, to the same value."""
        return self._joined(dual_form, cp.Maximize)

    @cached_property
    def _features(self) -> list[Matrix]:
        return [hinge.tournament.kernel.factor(hinge.rows) for hinge in self._hinges]

    def _joined(self, build: Any, sense: Any) -> Any:
        suffixes = [f"_{i}" for i in range(len(self._hinges))] if len(self._hinges) > 1 else [""]
        forms = list(map(build, self._hinges, self._features, suffixes))
        constraints = [each for form in forms for each in form.constraints]
        return cp.Problem(sense(sum(form.objective for form in forms)), constraints)
