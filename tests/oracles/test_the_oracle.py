"""The oracle finds known answers, and its evidence rejects wrong ones."""

from decimal import Decimal, localcontext

import numpy as np
import pytest
from helpers import Shifted, logistic, with_ones
from numpy.testing import assert_allclose

from .decide import decide
from .programs import DIGITS, Program, Term, exact


@pytest.fixture(autouse=True)
def long_decimals():
    with localcontext(DIGITS):
        yield


def term(columns, centre, shape="box", size=0, lower=0, upper=0, stated=False):
    """Columns crossed with the second of two classes."""
    design = exact(np.stack([np.zeros_like(columns), columns], axis=1))
    ends = (exact(np.full(len(centre), end)) for end in (lower, upper))
    return Term(design, exact(centre), shape, Decimal(size), *ends, stated)


def test_a_ridge_gives_scikit_learns_answer_and_a_wrong_guess_proves_no_more_than_is_true():
    data = Shifted(n=32)
    columns = with_ones(data.X)
    program = Program([term(columns, data.y @ columns / 32, "ridge", 0.1)], exact([1 / 32] * 32))
    found, expected = decide(program), logistic(columns, data.y, None, 0.1)
    assert_allclose(found.proba.astype(float), expected.predict_proba(columns), atol=1e-8)
    assert_allclose(found.thetas[0].astype(float), expected.coef_[0], atol=1e-8)
    nudged = found.proba.copy()
    nudged[0] += exact([1e-4, -1e-4])
    assert 1e-4 <= program.error(nudged, found.thetas) < 1e-3


@pytest.mark.parametrize(
    ("within", "expected"),
    [
        ({}, 0.9),
        ({"lower": -0.05, "upper": np.inf}, 0.8),
        ({"lower": -np.inf, "upper": 0.05}, 0.5),
        ({"shape": "diamond", "size": 0.1}, 0.8),
        ({"shape": "sphere", "size": 0.1}, 0.9 - 0.1 * np.sqrt(2)),
    ],
)
def test_two_rows_go_as_near_to_a_half_as_their_set_allows(within, expected):
    program = Program([term(np.eye(2), [0.45, 0.45], **within)], exact([0.5, 0.5]))
    found = decide(program)
    assert_allclose(found.proba[:, 1].astype(float), expected, atol=1e-9)
    if expected > 0.5:  # even odds close the gap at theta = 0, but lie outside the set
        assert program.error(exact(np.full((2, 2), 0.5)), [exact([0, 0])]) == np.inf


def test_separable_labels_on_a_row_of_tiny_mass_are_certain():
    mass = np.array([1, 2.0**-53])
    found = decide(Program([term(np.eye(2), mass * [0.25, 1])], exact(mass)))
    assert_allclose(found.proba[:, 1].astype(float), [0.25, 1], atol=1e-9)


@pytest.mark.parametrize(
    ("least", "status"), [(0.4999, "solved"), (0.5 + 1e-9, "undecided"), (0.5001, "infeasible")]
)
def test_a_conflict_is_declared_only_beyond_a_solvers_tolerance(least, status):
    quarter = term(np.ones((2, 1)), [0.25])  # so one of two rows can have a half at most
    first_row = term(np.array([[2.0], [0]]), [least], upper=np.inf, stated=True)
    assert decide(Program([quarter, first_row], exact([0.5, 0.5]))).status == status
