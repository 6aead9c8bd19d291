"""Experts' statements hold on the target rows, and conflicts are explained."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from helpers import WAYS, Shifted, patients, raw, usual_spec
from numpy.testing import assert_allclose
from scipy.special import expit

import maxent_shift as ms

(X, y), (T, _) = patients(250, 0), patients(200, 1, older=7)
SICK, BANDS = ms.Label("sick"), ms.Bins("age", [None, 45, 55, 65, None])
BAND = pd.cut(T.age, [-np.inf, 45, 55, 65, np.inf], right=False)


def problem_with(*statements, within=None):
    spec = usual_spec(*statements).set_params(source__within=within or ms.Ridge(0.01))
    return spec.compile(X, y, X_target=T)


def risk(solution, rows=T):
    return pd.Series(solution.predict_proba(rows)[:, 0])


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    "within", [ms.Ridge(0.01), ms.Ball(0.03), ms.Ball(0.03, 1), ms.Ball(0.01, np.inf), ms.Exact()]
)
def test_a_slack_statement_changes_nothing(way, within):
    alone = problem_with(within=within).solve()
    solution = problem_with(ms.Expect(SICK, within=ms.Box(0.05, 0.95)), within=within).solve(**way)
    assert not solution.constraints["expect1"].binding
    for rows in (X, T):
        assert_allclose(solution.predict_proba(rows), alone.predict_proba(rows), atol=1e-5)


@pytest.mark.parametrize("way", WAYS)
def test_binding_statements_hold_together_on_the_target_rows(way):
    gap = ms.Convex(lambda rates: [cp.abs(rates[0] - rates[1]) <= 0.05])
    solution = problem_with(
        ms.Expect(SICK, within=ms.Box(0.2, 0.3)),
        ms.Expect(SICK, value=0.35, where={"sex": "F", "age": (60, None)}),
        ms.Expect(SICK, within=gap, by="sex"),
        ms.Expect(SICK, within=ms.Box(None, 0.2), where=lambda rows: rows["region"] == "east"),
    ).solve(**way, polish=False)
    p = risk(solution)
    assert p.mean() == pytest.approx(0.3, abs=1e-6)
    assert p[(T.sex == "F") & (T.age >= 60)].mean() == pytest.approx(0.35, abs=1e-6)
    assert p[T.sex == "M"].mean() - p[T.sex == "F"].mean() == pytest.approx(0.05, abs=1e-6)
    assert p[T.region == "east"].mean() == pytest.approx(0.2, abs=1e-6)
    assert_allclose(solution.constraints["expect3"].moments, p.groupby(T.sex).mean(), atol=1e-9)


@pytest.mark.parametrize("way", WAYS)
def test_an_order_is_imposed_on_group_means(way):
    means = (
        risk(problem_with(ms.Expect(SICK, within=ms.Decreasing(), by=BANDS)).solve(**way))
        .groupby(BAND, observed=True)
        .mean()
    )
    assert np.diff(means).max() == pytest.approx(0, abs=1e-6)
    assert (
        not problem_with(ms.Expect(SICK, within=ms.Increasing(), by=BANDS))
        .solve(**way)
        .constraints["expect1"]
        .binding
    )


def test_statements_alone_give_the_closed_form():
    spec = ms.Spec([ms.Expect(SICK, value=[0.1, 0.6], by="sex")], weighting=ms.NoShift())
    assert_allclose(risk(spec.compile(X, y, X_target=T).solve()), np.where(T.sex == "F", 0.1, 0.6))


def test_rows_outside_the_bins_are_mentioned():
    with pytest.warns(
        ms.ShiftWarning, match=f"{(T.age >= 70).sum()} of 200 target rows in no group"
    ):
        problem_with(ms.Expect(SICK, within=ms.Increasing(), by=ms.Bins("age", [0, 50, 70])))


def test_a_mean_of_a_column_is_in_its_own_units():
    solution = problem_with(ms.Expect(ms.Linear("age", scale=False), value=30)).solve()
    assert (T.age * (1 - risk(solution))).mean() == pytest.approx(30, abs=1e-5)


@pytest.mark.parametrize("way", WAYS)
def test_another_populations_mean_binds_the_reweighted_source_rows(way):
    study = patients(300, 2, older=-5)[0]
    solution = problem_with(ms.Expect(SICK, value=0.2, over=ms.Generalization(sample=study))).solve(
        **way
    )
    to_target, to_study = (ms.Discriminator().fit(rows, X_target=T) for rows in (X, study))
    weights = to_study.source_over_target(X) / to_target.source_over_target(X)
    assert np.average(risk(solution, X), weights=weights) == pytest.approx(0.2, abs=1e-6)
    report = solution.constraints["expect1"]
    assert report.sample_moments == pytest.approx(risk(solution, study).mean())
    assert "reweighted source rows" in str(report)


@pytest.mark.parametrize("way", WAYS)
def test_theta_keeps_its_value_where_the_target_rows_are_silent(way):
    target = T[T.region != "west"]
    match = ms.Match(ms.Linear(["region"]), name="source")
    other = ms.Match(ms.Linear(["age"]), within=ms.Ridge(0.01))
    women = ms.Expect(SICK, value=0.3, where={"sex": "F"})
    before, after = (
        ms.Spec(constraints, weighting=ms.NoShift())
        .compile(X, y, X_target=target)
        .solve(**way)
        .parameters["source"]
        for constraints in ([match, other], [match, other, women])
    )
    assert after[2] == pytest.approx(before[2], abs=1e-5)
    assert abs(after[0] - before[0]) > 0.01


def test_the_report_shows_each_constraint_on_its_own_rows():
    solution = problem_with(ms.Expect(SICK, value=0.2)).solve()
    source = solution.constraints["source"]
    assert source.moments[0] == pytest.approx(1 - risk(solution, X).mean())
    assert source.centre[0] == pytest.approx((y == "well").mean())
    assert "drift" in str(source)
    assert solution.constraints["expect1"].rows == "the target rows"


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("built_in", "written"),
    [
        (ms.Exact(), lambda e: [e == 0]),
        (ms.Ball(0.05), lambda e: [cp.norm(e) <= 0.05]),
        (ms.Ball(0.05, 1), lambda e: [cp.norm1(e) <= 0.05]),
        (ms.Box(-0.01, 0.02), lambda e: [e >= -0.01, e <= 0.02]),
        (ms.Box(None, 0.01), lambda e: e <= 0.01),
    ],
)
def test_convex_reproduces_the_built_in_sets(way, built_in, written):
    data = Shifted(n_classes=3)
    expected = data.compile(ms.Match(raw(), within=built_in)).solve()
    found = data.compile(ms.Match(raw(), within=ms.Convex(written))).solve(**way)
    assert_allclose(found.predict_proba(data.T), expected.predict_proba(data.T), atol=1e-5)


@pytest.mark.parametrize("way", [*WAYS, {"solver": "SCS"}, {"solver": "GRADIENT", "max_iter": 500}])
def test_a_conflict_is_named_with_how_far_to_move(way):
    problem = problem_with(
        ms.Expect(SICK, within=ms.Box(0.4, 0.5), where={"sex": "F"}, name="women"),
        ms.Expect(SICK, within=ms.Increasing(), by=BANDS, name="innocent"),
        ms.Expect(SICK, within=ms.Box(0.5, 0.6), where={"sex": "M"}, name="men"),
        ms.Expect(SICK, within=ms.Box(0.2, 0.3), name="all"),
    )
    with pytest.raises(ms.InfeasibleError, match="'women', 'men', 'all'") as caught:
        problem.solve(**way)
    women = (T.sex == "F").mean()
    short = 0.4 * women + 0.5 * (1 - women) - 0.3
    expected = {"all": short, "women": short / women, "men": short / (1 - women)}
    assert caught.value.moves == pytest.approx(expected, abs=1e-6)


def test_the_conflict_is_a_smallest_one():
    problem = problem_with(
        ms.Expect(SICK, value=1.2, where={"region": "east"}, name="impossible"),
        ms.Expect(SICK, value=0.2),
        ms.Expect(SICK, value=0.4),
    )
    with pytest.raises(ms.InfeasibleError) as caught:
        problem.solve()
    assert caught.value.conflict == ("impossible",)
    assert caught.value.moves["impossible"] == pytest.approx(0.2, abs=1e-6)


@pytest.mark.parametrize("over", [ms.Source(), ms.Target()])
def test_a_statement_can_conflict_with_the_labels(over):
    constraints = [ms.Match(ms.Intercept()), ms.Expect(SICK, within=ms.Box(0.9, 1), over=over)]
    with pytest.raises(ms.InfeasibleError) as caught:
        ms.Spec(constraints, weighting=ms.NoShift()).compile(X, y, X_target=T).solve()
    assert caught.value.conflict == ("match0", "expect1")
    assert caught.value.moves["expect1"] == pytest.approx(0.9 - (y == "sick").mean(), abs=1e-6)


def test_a_statement_of_certainty_is_flagged():
    with pytest.warns(ms.ShiftWarning, match="no finite optimum"):
        solution = problem_with(ms.Expect(SICK, value=0, where={"sex": "F"})).solve()
    assert risk(solution)[T.sex == "F"].max() < 1e-5


@pytest.mark.filterwarnings("ignore::maxent_shift.ShiftWarning")
@pytest.mark.parametrize("seed", range(5))
def test_true_statements_lower_the_target_log_loss(seed):
    rng = np.random.default_rng(seed)
    source, target = rng.normal(size=(200, 2)), rng.normal([1.5, 0], size=(1000, 2))

    def truth(rows):
        return expit(rows[:, 0] + 0.4 * rows[:, 0] ** 2 - rows[:, 1] - 0.5)

    def loss(*statements):
        solution = usual_spec(*statements).compile(source, labels, X_target=target).solve()
        return -np.mean(
            np.sum(np.column_stack([1 - p, p]) * solution.predict_log_proba(target), axis=1)
        )

    labels, p = (rng.random(200) < truth(source)).astype(int), truth(target)
    prevalence = ms.Expect(ms.Label(1), within=ms.Box(p.mean() - 0.02, p.mean() + 0.02))
    far = ms.Expect(ms.Label(1), value=p[target[:, 0] >= 2].mean(), where={0: (2, None)})
    assert loss(prevalence) < loss() - 0.01
    assert loss(prevalence, far) < loss(prevalence) - 0.001


def test_a_near_conflict_with_a_ridge_is_flagged():
    spec = usual_spec(ms.Expect(SICK, value=0.1), weighting=ms.NoShift())
    spec.set_params(source__within__strength=1e-4, source__features=ms.Linear(["age", "sex"]))
    spec.constraints[1].where = {"age": (None, 62)}
    with pytest.warns(ms.ShiftWarning, match=r"nearly conflict.*\d+% of the target rows"):
        assert not spec.compile(X, y, X_target=T).solve().separable
