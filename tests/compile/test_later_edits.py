"""`compile` fixes the problem: edits to declarations and closures afterwards change nothing."""

import threading
from concurrent.futures import ThreadPoolExecutor

import cvxpy as cp
import numpy as np
import pytest
from helpers import Shifted, raw
from numpy.testing import assert_allclose, assert_array_equal

import maxent_shift as ms

DATA = Shifted(n=80)


def spec_reading(level):
    """Every kind of function that a spec can hold, each reading `level()`."""
    return ms.Spec(
        [
            ms.Match(
                raw() + ms.Feature(lambda X: X[:, 0] > level()),
                within=ms.Convex(lambda e: [cp.norm(e) <= level() / 10]),
            ),
            ms.Match(ms.JointFeature(lambda X, y: y * np.sin(level() * X)), within=ms.Ridge(0.1)),
            ms.Expect(ms.Label(1), value=0.6, where=lambda X: X[:, 1] < level()),
        ],
        weighting=ms.KnownRatio(source_over_target=lambda X: np.exp(-level() * X[:, 0])),
        statements="joint",
    )


@pytest.mark.parametrize("holder", ["variable", "array", "global"])
def test_what_a_function_reads_is_fixed(holder):
    number, array, script = 0.3, np.array([0.3]), {"__name__": "__main__", "LEVEL": 0.3}
    readers = {
        "variable": lambda: number,
        "array": lambda: array[0],
        "global": eval("lambda: LEVEL", script),
    }
    problem = spec_reading(readers[holder]).compile(DATA.X, DATA.y, X_target=DATA.T)
    number = array[0] = script["LEVEL"] = 0.9
    expected = spec_reading(lambda: 0.3).compile(DATA.X, DATA.y, X_target=DATA.T).solve()
    assert_allclose(problem.solve().predict_proba(DATA.T), expected.predict_proba(DATA.T))


def test_edited_declarations_change_nothing():
    upper, ball = np.array([0.53]), ms.Ball(0.05, 1)
    constraints = [ms.Match(raw(), within=ball), ms.Expect(ms.Label(1), within=ms.Box(0, upper))]
    problem, expected = DATA.compile(*constraints), DATA.compile(*constraints)
    expected = expected.path("match0", [0.02])[0], expected.solve()
    upper[0], ball.radius, ball.norm, constraints[0].over = 0.9, 0.5, 2, ms.Target()
    found = problem.path("match0", [0.02])[0], problem.solve()
    for ours, theirs in zip(found, expected, strict=True):
        assert_array_equal(ours.theta, theirs.theta)
        assert ours.constraints["match0"].description == theirs.constraints["match0"].description


def test_user_objects_gives_the_function_that_predicts(tmp_path):
    level = 0.0

    def above(X):
        return X[:, 0] > level

    spec = ms.Spec([ms.Match(ms.Feature(above), within=ms.Ridge(0.1))], weighting=ms.NoShift())
    solution = spec.compile(DATA.X, DATA.y).solve()
    assert solution.user_objects["above"] is above
    level = 1.0
    solution.save(tmp_path / "model.zip")
    loaded = ms.load(tmp_path / "model.zip", objects=solution.user_objects)
    assert_array_equal(loaded.predict_proba(DATA.T)[:, 1] != 0.5, DATA.T[:, 0] > 0)


def test_a_function_that_cannot_be_copied_is_used_as_it_is():
    lock = threading.Lock()

    def guarded(X):
        with lock:
            return X

    found, expected = (
        DATA.compile(ms.Match(f)) for f in (ms.Feature(guarded), ms.Linear(scale=False))
    )
    assert_allclose(found.solve().theta, expected.solve().theta)


def test_a_loose_solve_does_not_loosen_the_next():
    constraints = ms.Match(raw(), within=ms.Ball(0.02)), ms.Expect(ms.Label(1), value=0.57)
    problem = DATA.compile(*constraints)
    problem.solve(tol=0.1, strict=False)
    assert_array_equal(problem.solve().theta, DATA.compile(*constraints).solve().theta)


LIMITS = {"level": 0.0}


def above_limit(X):
    return X[:, 0] > LIMITS["level"]


def test_an_edit_that_no_copy_stops_is_refused(monkeypatch):
    problem = DATA.compile(ms.Match(ms.Feature(above_limit), within=ms.Ridge(0.1)))
    solution = problem.solve()
    monkeypatch.setitem(LIMITS, "level", 1.0)
    for call in (problem.solve, problem.math, lambda: solution.predict_proba(DATA.T)):
        with pytest.raises(ms.SpecError, match="'above_limit' has changed since compile"):
            call()


def test_a_function_may_use_the_package_from_another_thread():
    inner = DATA.compile(ms.Match(raw()))

    def by_thread(X):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(inner.solve).result(timeout=60).predict_proba(X)[:, 1]

    assert DATA.compile(ms.Match(ms.Feature(by_thread))).solve().certificate.certified
