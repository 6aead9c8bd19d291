"""`EntropyBalance(bounds=...)`, against the same programs written in cvxpy."""

import ast
import re
import subprocess
import sys

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from helpers import patients, usual_spec
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import maxent_shift as ms

pytestmark = pytest.mark.filterwarnings("ignore:.*effective sample size")
X, y = patients(300, 0)
MARGINS = ms.Margins({"sex": {"F": 0.62, "M": 0.38}, "age": 54.0})
TARGET = X[(X.age > 45) | (X.index % 2 == 0)]


class Case:
    """Source rows with design weights, and a target that some weights reach."""

    def __init__(self, seed, as_margins):
        rng = np.random.default_rng(seed)
        self.values = np.c_[rng.normal(size=(60, 2)), np.arange(60) % 3 == 0]
        design = rng.lognormal(0, 0.5, 60)
        tilted = design * np.exp(self.values @ rng.normal(0, 0.4, 3))
        self.shares, self.goal = design / design.sum(), tilted @ self.values / tilted.sum()
        self.given = {"design_weight": design, "X_target": self.values, "target_weight": tilted}
        if as_margins:
            *means, share = self.goal
            stated = {0: means[0], 1: means[1], 2: {0: 1 - share, 1: share}}
            self.given = {"design_weight": design, "X_target": ms.Margins(stated)}
        self.g = cp.Variable(60)

    def fit(self, bounds):
        return ms.EntropyBalance(bounds=bounds).fit(self.values, **self.given).importance_weights_

    def optimum(self, objective, lower, upper):
        masses = cp.multiply(self.shares, self.g)
        holds = [cp.sum(masses) == 1, masses @ self.values == self.goal, self.g >= (lower or 0)]
        holds += [] if upper is None else [self.g <= upper]
        return cp.Problem(objective, holds).solve(cp.CLARABEL)

    def suggested(self, bounds, message):
        with pytest.raises(ms.DataError, match=message) as error:
            self.fit(bounds)
        return ast.literal_eval(re.search(r"bounds=(\(.*?\))", str(error.value))[1])

    def check(self, bounds):
        weights = self.fit(bounds)
        assert (bounds[0] or 0) <= weights.min() and weights.max() <= (bounds[1] or np.inf)
        assert self.shares @ weights == pytest.approx(1)
        assert_allclose(self.shares * weights @ self.values, self.goal, atol=1e-6)
        self.optimum(cp.Maximize(self.shares @ cp.entr(self.g)), *bounds)
        assert_allclose(weights, self.g.value, atol=2e-3)


@given(st.integers(0, 10**6), st.booleans(), st.floats(0, 0.95), st.floats(1.01, 2) | st.none())
def test_the_weights_are_those_of_the_primal_program(seed, as_margins, floor, slack):
    case = Case(seed, as_margins)
    lower = floor * case.optimum(cp.Maximize(cp.min(case.g)), None, None) or None
    case.check((lower, slack and slack * case.optimum(cp.Minimize(cp.max(case.g)), lower, None)))


@given(st.integers(0, 10**6), st.booleans(), st.sampled_from([0, 0.8]), st.floats(0.1, 0.999))
def test_the_least_upper_bound_is_named_and_will_do(seed, as_margins, floor, part):
    case = Case(seed, as_margins)
    lower = floor * case.optimum(cp.Maximize(cp.min(case.g)), None, None) or None
    least = case.optimum(cp.Minimize(cp.max(case.g)), lower, None)
    bounds = case.suggested((lower, 1 + part * (least - 1)), "least upper bound")
    assert bounds[0] == lower and least <= bounds[1] <= least * 1.002
    case.check(bounds)


@pytest.mark.parametrize("upper", [None, 4, 1.01])
@pytest.mark.parametrize("as_margins", [False, True])
def test_a_lower_bound_that_is_at_fault_is_named(upper, as_margins):
    case = Case(1, as_margins)
    bounds = case.suggested((0.99, upper), "lower bound is at fault")
    case.check(bounds)
    if upper == 4:
        greatest = case.optimum(cp.Maximize(cp.min(case.g)), None, 4)
        assert bounds == (pytest.approx(greatest, rel=2e-3), 4)


@pytest.mark.parametrize("target", [MARGINS, TARGET])
def test_the_bounds_hold_on_new_rows_and_after_loading(target, tmp_path):
    scheme, far = ms.EntropyBalance(bounds=(0.4, 1.7)), X.assign(age=4 * X.age - 150)
    weights = 1 / scheme.fit(X, X_target=target).source_over_target(far)
    assert_allclose([weights.min(), weights.max()], [0.4, 1.7])
    solution = usual_spec(weighting=scheme).compile(X, y, X_target=target).solve()
    solution.save(tmp_path / "bounded.zip")
    loaded = ms.load(tmp_path / "bounded.zip")
    assert_allclose(loaded.predict_proba(far), solution.predict_proba(far))


@pytest.mark.filterwarnings("error::maxent_shift.ShiftWarning")
def test_the_default_clip_gives_way_but_ones_own_clip_and_temper_come_after():
    def weights(margins=MARGINS, **options):
        return ms.EntropyBalance(**options).fit(X, X_target=margins).importance_weights_

    women = ms.Margins({"sex": {"F": 1, "M": 0}})
    assert_allclose(
        weights(women, bounds=(None, 5)), (X.sex == "F") / (X.sex == "F").mean(), 0, 1e-7
    )
    assert_allclose(weights(bounds=(0, np.inf)), weights(), rtol=1e-7)
    exact = weights(bounds=(0.5, 1.8))
    with pytest.warns(ms.ShiftWarning, match="tempering undoes"):
        assert_allclose(weights(bounds=(0.5, 1.8), temper=0.5), exact**0.5)
    with pytest.warns(ms.ShiftWarning, match="clipping undoes|are clipped"):
        assert_allclose(weights(bounds=(0.5, 1.8), clip=(0.8, None)), exact.clip(max=1.25))


def test_a_penalty_loosens_the_balance_and_never_the_bounds():
    scheme = ms.EntropyBalance(bounds=(0.8, 1.2), penalty=0.1)
    weights = scheme.fit(X, X_target=ms.Margins({"age": 70})).importance_weights_
    g, gaps = cp.Variable(300), ((X.age - 70) / X.age.std(ddof=0)).to_numpy()
    objective = cp.mean(cp.entr(g)) - cp.square(g @ gaps / 300) / (2 * 0.1)
    cp.Problem(cp.Maximize(objective), [cp.mean(g) == 1, g >= 0.8, g <= 1.2]).solve(cp.CLARABEL)
    assert_allclose(weights, g.value, atol=2e-3)


def test_the_bounds_are_not_blamed_where_no_weights_would_do():
    scheme, rows = ms.EntropyBalance(bounds=(0.5, 2)), X.assign(again=X.sex)
    with pytest.raises(ms.DataError, match="margins of 'sex', 'again' together"):
        shares = pd.Series({"F": 0.6, "M": 0.4})
        scheme.fit(rows, X_target=ms.Margins({"sex": shares, "again": 1 - shares, "age": 54}))
    with pytest.warns(ms.ShiftWarning, match="balances them loosely"):
        weights = scheme.fit(X[X.region != "west"], X_target=X).importance_weights_
    assert weights.min() >= 0.5 and weights.max() <= 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bounds": 3}, r"bounds must be \(lower, upper\)"),
        ({"bounds": (3, 0.3)}, "weights average 1"),
        ({"bounds": (200, 4000)}, "weights average 1"),
        ({"bounds": (None, 1)}, "weights average 1"),
        ({"bounds": (-1, 3)}, "each end of bounds"),
        ({"bounds": (0.3, np.nan)}, "each end of bounds"),
        ({"bounds": (0.3, "3")}, "each end of bounds"),
        ({"bounds": (0.3, 3), "temper": 2}, "temper above 1"),
    ],
)
def test_bad_bounds_are_named(options, message):
    with pytest.raises(ms.SpecError, match=message):
        ms.EntropyBalance(**options).fit(X, X_target=MARGINS)


def test_neither_a_fit_nor_a_refusal_loads_cvxpy():
    script = """
import contextlib, sys, numpy, maxent_shift as ms
X = numpy.random.default_rng(0).normal(size=(99, 2))
for upper in (3, 1.01):
    with contextlib.suppress(ms.DataError):
        ms.EntropyBalance(bounds=(0.3, upper)).fit(X, X_target=X + 0.2)
sys.exit("cvxpy" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
