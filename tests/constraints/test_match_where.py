"""A Match on some rows is the Match of features that are 0 on the others."""

import numpy as np
import pytest
import scipy.sparse as sp
from helpers import WAYS, Shifted, patients, raw, usual_spec, with_ones
from numpy.testing import assert_allclose
from promised import probability_tolerance
from sklearn.base import clone

import maxent_shift as ms

pytestmark = pytest.mark.filterwarnings("ignore:These bounds leave out sampling error")

WHERE = {0: (0, None)}
MASKED = ms.Feature(lambda X: with_ones(X) * (X[:, :1] >= 0))
EVERYONE = ms.Match(ms.Intercept(), within=ms.Ridge(0.1))


def both(data, *more, **options):
    return [
        data.compile(EVERYONE, match, *more)
        for match in (ms.Match(raw(), where=WHERE, **options), ms.Match(MASKED, **options))
    ]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("n_classes", "within", "over"),
    [(2, ms.SamplingError(0.2), ms.Source()), (3, ms.Ridge(0.02), ms.Target())],
)
def test_it_equals_masked_features(n_classes, within, over, way):
    data = Shifted(n=80, n_classes=n_classes)
    problem, masked = both(data, within=within, over=over)
    found, expected = problem.solve(**way), masked.solve()
    assert found.constraints["match1"].binding
    tolerance = probability_tolerance(found, expected)
    assert_allclose(found.predict_proba(data.X), expected.predict_proba(data.X), atol=tolerance)
    assert_allclose(found.constraints["match1"].centre, expected.constraints["match1"].centre)


def test_two_steps_bounds_and_influence_equal_those_of_masked_features():
    data, results = Shifted(n=80), []
    for problem in both(data, ms.Expect(ms.Label(1), value=0.6), within=ms.Ball(0.02)):
        bounds, proba = problem.bounds(ms.Label(1), where=WHERE), data.truth(data.T)
        moved = problem.influence()["match1"].max_probability_change
        results.append([bounds.lower, bounds.upper, problem.worst_case_loss(proba), moved])
    assert_allclose(*results, atol=2e-4)


def test_a_subgroup_that_the_target_lacks_keeps_its_multipliers():
    data = Shifted(n=80)
    data.T[:, 0] = -np.abs(data.T[:, 0]) - 0.01
    stated = ms.Expect(ms.Label(1), value=0.6)
    first, second = (both(data, *more)[0].solve().parameters["match1"] for more in ([], [stated]))
    assert_allclose(second, first, atol=1e-6)


def test_sparse_rows_give_what_dense_ones_do():
    data, spec = (
        Shifted(n=80),
        ms.Spec([ms.Match(ms.Linear(), where=WHERE)], weighting=ms.NoShift()),
    )
    dense, sparse = (spec.compile(X, data.y).solve() for X in (data.X, sp.csr_array(data.X)))
    assert_allclose(sparse.theta, dense.theta, atol=1e-6)


def women(rows):
    return rows["sex"] == "F"


@pytest.mark.parametrize("where", [{"sex": "F"}, women])
def test_it_holds_on_its_rows_and_is_cloned_and_saved(where, tmp_path):
    X, y = patients(120, 0)
    spec = usual_spec(ms.Match(ms.Intercept(), name="women"), weighting=ms.NoShift())
    solution = clone(spec.set_params(women__where=where)).compile(X, y).solve()
    solution.save(tmp_path / "model.zip")
    loaded = ms.load(tmp_path / "model.zip", objects={"women": women})
    risk = loaded.predict_proba(X)[:, 0]
    assert np.array_equal(risk, solution.predict_proba(X)[:, 0])
    assert risk[women(X)].mean() == pytest.approx((y[women(X)] == "sick").mean(), abs=1e-5)
    assert "where" in loaded.constraints["women"].description


def test_it_passes_the_check():
    assert ms.check_declaration(ms.Match(raw(), where=WHERE)).gap < 2e-6


@pytest.mark.parametrize(
    ("where", "words"), [({0: (99, None)}, "none of the source rows"), (np.ones(30), "A mask")]
)
def test_bad_input_is_named(where, words):
    with pytest.raises(ms.MaxentShiftError, match=f"'match0'.*{words}"):
        Shifted(n=30).compile(ms.Match(raw(), where=where))
