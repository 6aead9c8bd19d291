"""A check that users can run on their own feature, set, population or weighting."""

from typing import Any

import numpy as np

from .._base.errors import MaxentShiftError, SpecError, unheard
from .._constraints.groups import Bins
from .._constraints.kinds import Expect, Hidden, Match
from .._data.native import as_array
from .._features.base import BaseFeature
from .._features.linear import Intercept, Linear
from .._features.response import Label, Response
from .._outcomes.gaussian import Gaussian
from .._populations import BasePopulation, Target
from .._results.solution import predictor_of
from .._sets.base import BaseSet, for_match_only, numeric_set, takes_value
from .._sets.layout import Layout
from .._sets.ridge import Ridge
from .._studies.solvers import Comparison, distance_between
from .._weighting.base import BaseWeighting
from .problem import Problem
from .spec import Spec

_AGREEMENT = 1e-3
_ABOUT_SETS = (
    "\nA set alone is tried on three moments of the first three columns. If it needs others, pass "
    "the Match or Expect that uses it."
)


def check_declaration(
    declaration: Any,
    X: Any = None,
    y: Any = None,
    *,
    X_target: Any = None,
    design_weight: Any = None,
    target_weight: Any = None,
) -> Comparison:
    """Check a feature, set, population, weighting, constraint or spec of your own.

    It is put in a small spec, which must be convex. The primal, the dual and the native solver
    must each certify and agree, and a row's prediction must not depend on the other rows.

    Args:
        declaration: What to check. A set is tried on three moments. If yours needs others, pass
            the `Match` or `Expect` that uses it.
        X: Source rows. By default 120 seeded rows of 3 numeric columns.
        y: Their labels. By default 0 and 1. Continuous ones make the outcome `Gaussian`.
        X_target: Target rows.
        design_weight: Survey weights of the source rows.
        target_weight: The same for the target rows.

    Returns:
        The primal beside the dual.

    Raises:
        SpecError: A check failed. The message names the declaration.

    Examples:
        >>> comparison = ms.check_declaration(ms.Convex(lambda residual: [residual >= 0]))
    """
    if X is None:
        rng = np.random.default_rng(0)
        X, X_target = rng.normal(size=(120, 3)), rng.normal(0.3, 1, size=(120, 3))
        y = (X @ [1.5, -1.0, 0.5] + rng.logistic(size=120) > 0).astype(int)
    X_target = X if X_target is None else X_target
    weights = {"design_weight": design_weight, "target_weight": target_weight}
    try:
        with unheard():
            spec = _spec_around(declaration, y)
            if spec is not declaration and _is_continuous(y):
                spec.outcome = Gaussian()
            problem = spec.compile(X, y, X_target=X_target, **weights)
            return _check(problem, X_target)
    except MaxentShiftError as error:
        hint = _ABOUT_SETS * isinstance(declaration, BaseSet)
        raise SpecError(f"{declaration!r} fails the check. {error}{hint}") from error


def _spec_around(declaration: Any, y: Any) -> Spec:
    usual, loose = Intercept() + Linear(), Ridge(0.02)
    if isinstance(declaration, Spec):
        return declaration
    if isinstance(declaration, BaseWeighting):
        return Spec([Match(usual, within=loose, over=Target())], weighting=declaration)
    if isinstance(declaration, BasePopulation):
        return Spec([Match(usual, within=loose, over=declaration)])
    if isinstance(declaration, BaseFeature):
        return Spec([Match(declaration, within=loose)])
    if isinstance(declaration, Match):
        return Spec([declaration])
    if isinstance(declaration, BaseSet):
        if for_match_only(declaration) or _contains_zero(declaration):
            return Spec([Match(Linear([0, 1, 2]), within=declaration)])
        # As an Expect, the set need not contain 0. Thirds of the rows give three free means.
        label = Response() if _is_continuous(y) else Label(np.unique(np.asarray(y))[-1])
        thirds = Bins(0, [None, -0.2, 0.7, None])
        value = 0.5 if takes_value(declaration) else None
        declaration = Expect(label, value=value, within=declaration, by=thirds)
    if isinstance(declaration, Expect | Hidden):
        return Spec([Match(usual, within=loose), declaration], statements="joint")
    raise SpecError(
        "Pass an instance of a feature, set, population, weighting, constraint or spec."
    )


def _is_continuous(y: Any) -> bool:
    values = as_array(y)
    return values.dtype.kind == "f" and bool((np.abs(values - values.round()) > 0).any())


def _contains_zero(within: BaseSet) -> bool:
    try:
        ones = np.ones(3)
        numeric = numeric_set(within, Layout(3, ("",), ones, lambda: ones))
    except SpecError:
        return False  # the Expect will say what is wrong, if anything is
    return bool(np.abs(numeric.project(np.zeros(3), ones)).max() <= 1e-7)


def _check(problem: Problem, X_target: Any) -> Comparison:
    native, comparison = problem.solve(solver="NEWTON"), problem.compare()
    for solution in (comparison.primal, comparison.dual):
        if not solution.certificate.certified:
            raise SpecError(f"Its {solution.form} does not certify:\n{solution.certificate}")
    model = predictor_of(native)
    apart = distance_between(native, comparison.dual, table := model.read(X_target))
    if max(apart, comparison.max_probability_difference, comparison.gap) > _AGREEMENT:
        raise SpecError(f"The primal, the dual and the native solver disagree:\n{comparison}")
    if not np.allclose(model.eta(table.take(slice(1))), model.eta(table)[:, :1]):
        raise SpecError("A row's prediction depends on the other rows in the call.")
    return comparison
