"""Whatever prints as a table is a data frame too."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from clinic import SICK, T, X, problem_with, y
from numpy.testing import assert_array_equal

import maxent_shift as ms

pytestmark = pytest.mark.filterwarnings("ignore:These bounds leave out sampling error")


@pytest.fixture(scope="module")
def results():
    problem = problem_with(ms.Expect(SICK, within=ms.Box(0.3, 0.5), name="rate"))
    solution = problem.solve()
    return {
        "problem": problem,
        "solution": solution,
        "report": solution.constraints["rate"],
        "certificate": solution.certificate,
        "weights": solution.weights,
        "balance": problem.weighting.balance(X, X_target=T),
        "bounds": problem.bounds(SICK),
        "comparison": problem.compare(),
        "path": problem.path("source", [0.1, 0.01]),
        "influence": problem.influence(),
        "selection": ms.RobustClassifier().fit(X, y, X_target=T).selection_,
    }


def test_both_libraries_get_the_same_table_of_plain_numbers(results):
    for name, result in results.items():
        frame, other = result.to_frame(), result.to_frame("polars")
        assert isinstance(frame, pd.DataFrame), name
        assert isinstance(other, pl.DataFrame), name
        pd.testing.assert_frame_equal(frame, other.to_pandas())
        assert set(other.dtypes) <= {pl.String, pl.Float64, pl.Int64, pl.Boolean}, name
        assert len(frame.select_dtypes("number").dropna(how="all")), name


def test_frames_hold_the_fields_unrounded(results):
    solution, comparison = results["solution"], results["comparison"]
    frame = solution.to_frame()
    assert_array_equal(frame.multiplier, solution.theta)
    assert frame.iloc[-1][["constraint", "lower", "upper"]].tolist() == ["rate", 0.3, 0.5]
    assert frame.lower[:-1].isna().all()
    assert solution.certificate.to_frame().gap.tolist() == [solution.certificate.gap]
    assert_array_equal(comparison.to_frame().primal, comparison.primal.theta)
    assert_array_equal(comparison.to_frame().dual, comparison.dual.theta)
    assert f"{comparison.dual.theta[-1]:.4g}" in str(comparison)
    changes = [effect.entropy_change for effect in results["influence"].values()]
    assert results["influence"].to_frame().entropy_change.tolist() == changes


def test_a_frame_has_the_rows_that_printing_leaves_out():
    rng = np.random.default_rng(0)
    rows, labels = rng.normal(size=(80, 30)), rng.integers(2, size=80)
    spec = ms.Spec([ms.Match(ms.Linear(), within=ms.Ridge(1))], weighting=ms.NoShift())
    problem = spec.compile(rows, labels)
    for result in (problem.solve(), problem.compare()):
        assert "not shown" in str(result)
        assert len(result.to_frame()) == 30


def test_an_unknown_library_is_refused(results):
    with pytest.raises(ms.SpecError, match='"pandas" or "polars"'):
        results["bounds"].to_frame("os")
