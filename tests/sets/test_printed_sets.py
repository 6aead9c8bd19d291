"""Each set prints its own part of both programs."""

import cvxpy as cp
import numpy as np
import pytest

import maxent_shift as ms
from maxent_shift._sets.base import numeric_set
from maxent_shift._sets.layout import Layout


def formulas(within):
    return numeric_set(within, Layout(3, ("a", "b", "c"), np.ones(3), None)).formulas()


@pytest.mark.parametrize(
    ("within", "expected"),
    [
        (ms.Exact(), "e = 0;;;"),
        (ms.Ball(0.05, 1), "||e||_1 <= 0.05;;0.05 * ||theta||_inf;"),
        (ms.Ball(2, np.inf), "-2 <= e <= 2;;sum(2 * |theta|);"),
        (ms.Box(1, [2, 3, 4]), "1 <= e <= [2, 3, 4];;sum(max(-1 * theta, [-2, -3, -4] * theta));"),
        (ms.Box(0.3), "e >= 0.3;;sum(-0.3 * theta);theta >= 0"),
        (ms.Box(None, 0), "e <= 0;;;theta <= 0"),
        (ms.Box(), ";;;theta = 0"),
        (ms.Ridge(0.1), ";||e||^2 / 0.2;0.05 * ||theta||^2;"),
        (ms.Ridge(2, towards=-1), ";(||e||^2 / 4 - sum(-1 * e));1 * ||theta + 1||^2;"),
        (ms.Ridge([2, 4, 6]), ";sum(e^2 / [4, 8, 12]);sum([1, 2, 3] * theta^2);"),
        (ms.Sign(-1), "e <= 0;;;theta <= 0"),
        (ms.Increasing(), "diff(e) >= 0;;;cumsum(theta) <= 0, sum(theta) = 0"),
        (ms.Convex(lambda e: [cp.norm(e) <= 1]), "e in S;;sigma(-theta);"),
        (ms.Penalty(cp.norm1), ";g(e);g^*(-theta);"),
    ],
    ids=repr,
)
def test_as_text(within, expected):
    assert ";".join(formulas(within)[:4]) == expected


def test_as_latex_with_a_subscript_that_is_left_as_it_is():
    found = formulas(ms.Ball(2e-7, 1)).written(r"_{\text{e in sum}}", latex=True)
    assert found.limit == r"\lVert e_{\text{e in sum}} \rVert_1 \le 2 \times 10^{-7}"
    assert found.dual_term == (
        r"2 \times 10^{-7} \cdot \lVert \theta_{\text{e in sum}} \rVert_\infty"
    )
