"""`Hidden`, against closed forms and programs written directly in cvxpy."""

import re

import cvxpy as cp
import numpy as np
import pytest
from helpers import WAYS, patients, usual_spec
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from oracles.hidden_rows import HiddenRows, solved
from scipy import stats
from sklearn.base import clone

import maxent_shift as ms

SEEDED = settings(max_examples=20, deadline=None, derandomize=True)
ROWS = st.builds(
    HiddenRows,
    seed=st.integers(0, 10**6),
    n_classes=st.integers(2, 5),
    gamma=st.floats(1.05, 8),
    n_statements=st.integers(0, 4),
    sharpness=st.sampled_from([0.3, 1, 2]),
)


def nearest(rows):
    q, limits = rows.allowed()
    value = solved(cp.Minimize(rows.mass @ cp.sum(cp.rel_entr(q, rows.p), axis=1)), limits)
    return value, q.value


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(("n_classes", "n_statements"), [(2, 0), (2, 3), (4, 3)])
def test_every_solver_finds_the_nearest_allowed_rule(way, n_classes, n_statements):
    rows = HiddenRows(1, n_classes, 1.5, n_statements)
    solution, (divergence, expected) = rows.compile().solve(**way), nearest(rows)
    assert solution.certificate.dual_value == pytest.approx(-divergence, abs=2e-6)
    assert_allclose(solution.predict_proba(rows.X), expected, atol=5e-4)


@SEEDED
@given(ROWS)
def test_the_solution_is_the_nearest_and_holds_on_new_rows(rows):
    solution = rows.compile().solve(solver="NEWTON")
    assert_allclose(solution.predict_proba(rows.X), nearest(rows)[1], atol=1e-3)
    new = 3 * rows.X[::-1] + 1
    proba = solution.predict_proba(new)
    assert_allclose(proba.sum(axis=1), 1)
    assert np.abs(np.log(proba / rows.rule(new))).max() <= np.log(rows.gamma) + 1e-9


@SEEDED
@given(ROWS)
def test_bounds_and_worst_loss_are_linear_programs(rows):
    problem, (q, limits) = rows.compile(), rows.allowed()
    share = rows.mass * (rows.X[:, 1] < 0.5) / (rows.mass @ (rows.X[:, 1] < 0.5))
    found = problem.bounds(ms.Label(1), where={1: (None, 0.5)})
    expected = [solved(aim(share @ q[:, 1]), limits) for aim in (cp.Minimize, cp.Maximize)]
    assert_allclose([found.lower, found.upper], expected, atol=3e-6)
    other = rows.rule(rows.X / 2)
    regret = cp.sum(cp.multiply(q, rows.mass[:, None] * np.log(rows.p / other)))
    assert problem.worst_case_loss(other) == pytest.approx(
        solved(cp.Maximize(regret), limits), abs=1e-5
    )


@SEEDED
@given(ROWS, st.floats(0.05, 0.9))
def test_the_tipping_point_is_a_convex_program(rows, value):
    expected = rows.least_gamma(lambda q: [rows.mass @ q[:, 1] == value])
    found = rows.compile().tipping(ms.Label(1), value)
    assert 1 / found == pytest.approx(1 / expected, abs=1e-5, rel=1e-4)


@SEEDED
@given(ROWS)
def test_a_statement_out_of_reach_names_the_least_gamma(rows):
    if (least := rows.least_gamma()) < 1.002:
        assert rows.compile(1.003).solve().certificate.certified
        return
    with pytest.raises(ms.InfeasibleError, match="least gamma") as caught:
        rows.compile(1 + (least - 1) / 2).solve()
    assert caught.value.gamma == pytest.approx(least, rel=1e-4)
    assert caught.value.conflict[0] == "unseen"
    named = float(re.search(r"would do is ([\d.]+\d|\d)", str(caught.value))[1])
    assert rows.compile(named).solve().certificate.certified


(X, Y), (TARGET, _) = patients(300, 0), patients(400, 1, older=6)
SICK = ms.Label(np.unique(Y)[1])


def told(*constraints):
    return usual_spec(*constraints).compile(X, Y, X_target=TARGET)


def test_with_no_statements_the_bounds_have_a_closed_form():
    p = told().solve().predict_proba(TARGET)[:, 1]
    found = told(ms.Hidden(2)).bounds(SICK, by="sex")
    upper = np.minimum(2 * p, 1 - (1 - p) / 2)
    assert_allclose(found.upper, [upper[TARGET.sex == sex].mean() for sex in "FM"], atol=1e-9)
    assert_allclose(told().tipping(SICK, found.upper, by="sex"), 2, rtol=1e-5)
    assert told().tipping(SICK, 1.2) == np.inf


def test_a_gamma_of_one_changes_nothing():
    expected, problem = told().solve().predict_proba(TARGET), told(ms.Hidden(1))
    assert_allclose(problem.solve().predict_proba(TARGET), expected, atol=1e-12)
    bounds = problem.bounds(SICK)
    assert_allclose([bounds.lower, bounds.upper], expected[:, 1].mean())
    assert told(ms.Hidden(1), ms.Expect(SICK, value=bounds.lower)).solve().certificate.certified


@pytest.mark.parametrize("gamma", [1, 2])
def test_two_classes_may_be_certain_or_nearly_so(gamma):
    risk = np.array([0, 1e-30, 1e-14, 0.3, 1])
    spec = ms.Spec([ms.Hidden(gamma)], prior=lambda X: np.column_stack([1 - X, X]))
    problem = spec.compile(X_target=risk[:, None], classes=[0, 1])
    assert_allclose(problem.solve().predict_proba(risk[:, None])[:, 1], risk, rtol=1e-9, atol=1e-90)
    assert problem.bounds(ms.Label(1)).upper == pytest.approx((1 + 0.3 * gamma) / 5)


def test_a_statement_out_of_reach_on_dask_names_a_gamma():
    rows = pytest.importorskip("dask.array").from_array(HiddenRows().X, chunks=(30, 3))
    labels = np.arange(60) % 2
    model = ms.Spec([ms.Match(ms.Linear())], weighting=ms.NoShift()).compile(rows.compute(), labels)
    with pytest.raises(ms.InfeasibleError, match="needs a gamma of at least"):
        model.solve().given([ms.Hidden(1.1), ms.Expect(ms.Label(1), value=0.9)], X_target=rows)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("cut", [-1, 1])
def test_bounds_under_statements_about_continuous_features(n_classes, cut):
    rows = HiddenRows(n_classes=n_classes, n_statements=0, n=250)
    sums = rows.mass * rows.X.T
    value = sums @ rows.p[:, 1] * 1.05
    rows.statements = [ms.Expect(ms.Linear(scale=False) * ms.Label(1), value=value)]
    (q, limits), share = rows.allowed(), rows.mass * (rows.X[:, 0] > cut)
    mean, limits = share @ q[:, 1] / share.sum(), [*limits, sums @ q[:, 1] == value]
    found = rows.compile().bounds(ms.Label(1), where={0: (cut, None)})
    expected = [solved(way(mean), limits) for way in (cp.Minimize, cp.Maximize)]
    assert_allclose([found.lower, found.upper], expected, atol=2e-6)


def test_a_known_prevalence_tightens_a_subgroup():
    alone, most = told(ms.Hidden(2)), {"age": (45, None)}
    known = told(ms.Hidden(2), ms.Expect(SICK, value=alone.bounds(SICK).estimate))
    wide, tight = alone.bounds(SICK, where=most), known.bounds(SICK, where=most)
    assert tight.upper - tight.lower < (wide.upper - wide.lower) / 2


def test_a_path_gives_the_bounds_against_gamma():
    path = told(ms.Hidden(2, name="unseen")).path("unseen", [1, 1.5, 3])
    expected = [told(ms.Hidden(gamma)).bounds(SICK).lower for gamma in (1, 1.5, 3)]
    assert_allclose(path.to_frame()["lower"], expected)
    assert path.gammas == (1, 1.5, 3)
    assert "Hidden(3)" in str(path[2])


def test_given_is_the_same_as_a_spec_and_a_later_one_keeps_the_limit(tmp_path):
    first = told().solve()
    p = first.predict_proba(TARGET)
    said = [ms.Hidden(1.5), ms.Expect(SICK, value=p[:, 1].mean() + 0.1, where={"sex": "F"})]
    solution = first.given(said, X_target=TARGET)
    assert_allclose(solution.predict_proba(X), told(*said).solve().predict_proba(X), atol=1e-6)
    solution.save(tmp_path / "hidden.zip")
    loaded = ms.load(tmp_path / "hidden.zip")
    assert_array_equal(loaded.predict_proba(X), solution.predict_proba(X))
    assert str(loaded) == str(solution)
    men = told(*said).bounds(SICK, where={"age": (60, None)})
    more = ms.Expect(SICK, value=men.upper - 0.003, where={"age": (60, None)})
    again = loaded.given(more, X_target=TARGET)
    assert np.abs(np.log(again.predict_proba(TARGET) / p)).max() == pytest.approx(np.log(1.5))
    assert again.constraints["hidden0"].binding
    with pytest.raises(ms.InfeasibleError, match="least gamma"):
        loaded.given(clone(more).set_params(value=men.upper + 0.01), X_target=TARGET)


def test_it_has_formulas_an_influence_and_a_parameter():
    rows = HiddenRows(1, 4, 1.5, 3)
    problem = rows.compile()
    assert "l_i <= E_i <= u_i" in problem.math().text
    assert problem.compare().max_probability_difference < 1e-3
    solution = problem.solve()
    assert problem.solution_from(solution.parameters).certificate.certified
    assert problem.influence()["unseen"].binding == solution.constraints["unseen"].binding
    spec = usual_spec(ms.Hidden(2, name="unseen")).set_params(unseen__gamma=3)
    assert "Hidden(3" in repr(clone(spec))


def test_a_normal_mean_has_closed_form_ends_which_statements_narrow():
    rows = np.random.default_rng(0).normal(size=(50, 2))
    mean, deviation = 5 + rows[:, 0], np.exp(rows[:, 1] / 3)
    reach = deviation * (3 - 1 / 3) * stats.norm.pdf(stats.norm.ppf(3 / 4))

    def prior(X):
        return np.column_stack([5 + X[:, 0], np.exp(X[:, 1] / 3)])

    def problem(*statements):
        spec = ms.Spec([ms.Hidden(3), *statements], prior=prior, outcome=ms.Gaussian(4, 2))
        return spec.compile(X_target=rows)

    found = problem().bounds(ms.Response())
    assert_allclose([found.lower, found.upper], mean.mean() + reach.mean() * np.array([-1, 1]))
    assert problem().tipping(ms.Response(), found.lower) == pytest.approx(3, rel=1e-5)
    own, most = cp.Variable(50), rows[:, 0] > -1
    limits = [cp.abs(own - mean) <= reach, cp.mean(own) == 5.2]
    known = problem(ms.Expect(ms.Response(), value=5.2))
    assert known.bounds(ms.Response(), where={0: (-1, None)}).upper == pytest.approx(
        solved(cp.Maximize(cp.mean(own[most])), limits), abs=1e-5
    )
    assert known.compare().max_probability_difference < 1e-3
    with pytest.raises(ms.SpecError, match="means alone"):
        problem().bounds(ms.Response(2))


def test_a_counts_ends_are_a_linear_program():
    p, values = stats.poisson.pmf(np.arange(40), 2.3), np.arange(40)
    factor = cp.Variable(40)
    limits = [p @ factor == 1, factor <= 2, factor >= 1 / 2]
    expected = [solved(aim(values * p @ factor), limits) for aim in (cp.Minimize, cp.Maximize)]
    spec = ms.Spec([ms.Hidden(2)], prior=lambda X: 2.3 + 0 * X[:, 0], outcome=ms.Poisson(1))
    problem = spec.compile(X_target=np.arange(6.0)[:, None])
    found = problem.bounds(ms.Response())
    assert_allclose([found.lower, found.upper], expected, atol=1e-6)
    assert "(exp (z(x_i, 1) - w_i) - 1)" in problem.math().text


@pytest.mark.parametrize("gamma", [0.9, 0, np.nan, np.inf, 1e20, "2", None])
def test_gamma_is_a_number_of_at_least_one(gamma):
    with pytest.raises(ms.SpecError, match="gamma must be a finite number at least 1"):
        told(ms.Hidden(gamma))


def test_what_it_needs_is_named():
    with pytest.raises(ms.SpecError, match="Add a Match, or a prior"):
        ms.Spec([ms.Hidden(2)]).compile(X_target=TARGET, classes=[0, 1])
    with pytest.raises(ms.SpecError, match="takes one Hidden"):
        told(ms.Hidden(2), ms.Hidden(3))
    with pytest.raises(ms.InfeasibleError, match="cannot hold together"):
        told(ms.Hidden(2), ms.Expect(SICK, value=0.3), ms.Expect(SICK, value=0.4)).solve()
    with pytest.raises(ms.InfeasibleError, match="No gamma would do"):
        told(ms.Hidden(2), ms.Expect(SICK, value=0)).solve()


def test_a_path_is_drawn_as_a_band_with_its_tipping_point():
    problem = told(ms.Hidden(2))
    path, point = problem.path("hidden1", [3, 1, 2], by="sex"), problem.tipping(SICK, 0.7)
    ax = ms.plot.path(path, group=path.bounds[0].names[1], value=0.7, tipping=point)
    assert_allclose(ax.lines[1].get_ydata(), [path.bounds[k].upper[1] for k in (1, 2, 0)])
    assert f"{point:.2f}" in ax.get_title(loc="left") + ax.get_title()
    with pytest.raises(ms.SpecError, match="Choose group="):
        ms.plot.path(path)


def test_a_statement_about_another_population_keeps_within_the_limits_too():
    old = TARGET[TARGET.age > 55]
    p = told().solve().predict_proba(old)[:, 1]
    said = ms.Expect(SICK, value=p.mean() + 0.1, over=ms.Generalization(sample=old))
    with pytest.raises(ms.InfeasibleError, match="least gamma"):
        told(ms.Hidden(1.1), said).solve()
    found = told(ms.Hidden(2), said).solve().predict_proba(old)[:, 1]
    assert found.mean() == pytest.approx(p.mean() + 0.1, abs=1e-5)
    assert (found <= np.minimum(2 * p, 1 - (1 - p) / 2) + 1e-9).all()
    assert told(ms.Hidden(2), said).bounds(SICK).upper == told(ms.Hidden(2)).bounds(SICK).upper


def test_a_tipping_point_allows_for_a_statement_about_another_population():
    old = TARGET[TARGET.age > 55]
    p = told().solve().predict_proba(old)[:, 1]
    most = np.minimum(1.5 * p, 1 - (1 - p) / 1.5).mean()
    said = ms.Expect(SICK, value=most, over=ms.Generalization(sample=old))
    near, far = (told(ms.Hidden(gamma)).bounds(SICK).lower for gamma in (1.2, 2))
    for problem in (told(said), told(said, ms.Hidden(3))):
        assert_allclose([problem.tipping(SICK, v) for v in (near, far)], [1.5, 2], rtol=1e-4)


def test_the_worst_case_leaves_out_target_rows_of_no_weight():
    counted, proba = np.arange(len(TARGET)) % 3 > 0, told().solve().predict_proba(TARGET)
    prior = dict.fromkeys(np.unique(Y), 0.5)
    p, low, high = proba[counted, 1], 0.25, 0.75
    regrets = [-q * np.log(2 * p) - (1 - q) * np.log(2 - 2 * p) for q in (low, high)]
    problem = ms.Spec([ms.Hidden(2)], prior=prior).compile(
        X, Y, X_target=TARGET, target_weight=1.0 * counted
    )
    assert problem.worst_case_loss(proba) == pytest.approx(np.maximum(*regrets).mean())


def test_hidden_is_listed_and_checked_like_any_constraint():
    assert told(ms.Hidden(2)).to_frame()["description"].tolist()[-1] == "Hidden(2)"
    assert ms.check_declaration(ms.Hidden(2)).gap < 1e-6
    with pytest.raises(ms.SpecError, match="must be a feature"):
        told(ms.Hidden(2, name="doubt")).path("doubt", [1, 2], feature=np.ones(3))


def test_the_worst_loss_takes_predictions_for_rows_of_no_weight():
    rows = HiddenRows(n_statements=0)
    rows.weights[:5] = 0
    whole = rows.compile().worst_case_loss(other := rows.rule(rows.X / 2))
    rows.X, rows.weights = rows.X[5:], rows.weights[5:]
    assert whole == pytest.approx(rows.compile().worst_case_loss(other[5:]))
