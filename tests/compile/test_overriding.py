"""Statements that override the labelled rows, or stand in for them."""

import cvxpy as cp
import numpy as np
import pytest
from clinic import SICK, T, X, problem_with, risk, y
from helpers import WAYS, Shifted, patients, raw, usual_spec
from numpy.testing import assert_allclose
from promised import probability_tolerance
from scipy.optimize import brentq, linprog
from scipy.special import expit, logit
from scipy.stats import multivariate_normal
from sklearn.base import clone

import maxent_shift as ms

STUDY, _ = patients(150, 3, older=-6)
FIRST = problem_with().solve()


def overriding(*statements, **changes):
    spec = usual_spec(*statements, statements="override").set_params(**changes)
    return clone(spec).compile(X, y, X_target=T)


def in_study(value, **options):
    return ms.Expect(SICK, value=value, over=ms.Generalization(sample=STUDY), **options)


@pytest.mark.parametrize("way", WAYS)
def test_overriding_is_given_whatever_the_order_of_the_spec(way):
    belief = ms.Expect(SICK, value={"F": 0.1, "M": 0.7}, by="sex", name="belief")
    spec = usual_spec(belief, statements="override")
    spec.constraints.reverse()
    solution, told = spec.compile(X, y, X_target=T).solve(**way), FIRST.given(belief, X_target=T)
    assert_allclose(risk(solution), risk(told), atol=probability_tolerance(solution, told))
    assert_allclose(solution.theta, [*told.theta, *FIRST.theta], atol=1e-3)
    assert [report.rows for report in solution.constraints.values()] == [
        "the target rows",
        "the source rows",
    ]
    assert solution.constraints["belief"].gap == pytest.approx(solution.certificate.gap)


@pytest.mark.parametrize("way", WAYS)
def test_a_third_populations_statement_holds_on_its_draws(way):
    data, density = Shifted(), multivariate_normal([-0.3, 0.4])
    match = ms.Match(raw(), within=ms.Ridge(0.05))
    belief = ms.Expect(ms.Label(1), value=0.8, over=ms.Generalization(density))
    spec = ms.Spec([match, belief], weighting=data.weighting, statements="override")
    solution = spec.compile(data.X, data.y, X_target=data.T).solve(**way)
    first, drawn = data.compile(match).solve(), density.rvs(5000, random_state=0)

    def moved(rows, shift):
        rho = density.pdf(rows) / data.target.pdf(rows)
        return expit(logit(first.predict_proba(rows)[:, 1]) + shift * rho)

    shift = brentq(lambda s: moved(drawn, s).mean() - 0.8, -20, 20)
    tolerance = probability_tolerance(solution)
    assert_allclose(solution.predict_proba(drawn)[:, 1], moved(drawn, shift), atol=tolerance)


def test_statements_about_one_population_hold_together_in_a_clone():
    solution = overriding(in_study(0.6), in_study(0.5, where={"sex": "F"})).solve()
    assert risk(solution, STUDY).mean() == pytest.approx(0.6, abs=1e-6)
    assert risk(solution, STUDY[STUDY.sex == "F"]).mean() == pytest.approx(0.5, abs=1e-6)
    assert solution.certificate.rows == "the 'expect1' population's own rows"


def test_a_population_of_some_columns_is_the_reweighted_target():
    ages = ms.Generalization(sample=STUDY[["age"]], columns=["age"])
    solution = overriding(ms.Expect(SICK, value=0.6, over=ages)).solve()
    rho = ms.Discriminator().fit(STUDY[["age"]], X_target=T).source_over_target(T)
    assert np.average(risk(solution), weights=rho) == pytest.approx(0.6, abs=1e-6)


def test_a_statement_that_a_later_one_undoes_is_reported_as_it_ends():
    problem = overriding(ms.Expect(SICK, value=0.2), in_study(0.6, name="study"))
    with pytest.warns(ms.ShiftWarning, match="'study' no longer holds"):
        solution = problem.solve()
    assert risk(solution).mean() == pytest.approx(0.2, abs=1e-6)
    assert solution.constraints["study"].moments == pytest.approx(risk(solution, STUDY).mean())
    assert solution.constraints["study"].violation > 0.1


def test_the_joint_program_warns_of_a_detour():
    problem = problem_with(ms.Expect(SICK, value=0.25))
    with pytest.warns(ms.ShiftWarning, match='would do.*statements="override"'):
        problem.solve()
    assert "override" not in str(problem_with(ms.Expect(SICK, value=0.55)).solve())


def test_an_expert_is_not_blamed_for_what_the_source_rows_cannot_reach():
    old = ms.Expect(
        ms.JointFeature(lambda rows, label: (rows.age > X.age.max()) * (label == "sick")),
        value=0.05,
        over=ms.Generalization(sample=(elders := patients(300, 4, older=25)[0])),
    )
    with pytest.raises(ms.InfeasibleError, match=r"source rows cannot reach.*override"):
        problem_with(old).solve()
    solution = overriding(old).solve()
    found = risk(solution, elders) * (elders.age > X.age.max())
    assert found.mean() == pytest.approx(0.05, abs=1e-6)


def test_bounds_are_those_of_the_joint_program():
    belief, women = ms.Expect(SICK, within=ms.Box(0.4, 0.45)), {"sex": "F"}
    wide = overriding(belief, in_study(0.3, within=ms.Ball(0.1)), source__within=ms.Ball(0.2))
    joint = problem_with(belief, in_study(0.3, within=ms.Ball(0.1)), within=ms.Ball(0.2))
    ours, theirs = wide.bounds(SICK, where=women), joint.bounds(SICK, where=women)
    assert (ours.lower, ours.upper) == pytest.approx((theirs.lower, theirs.upper), abs=1e-5)

    soft = overriding(belief).bounds(SICK, where=women)
    assert soft.lower < soft.estimate < soft.upper


def test_bounds_refuse_an_empty_joint_program_and_need_not_hold_the_estimate():
    def problem(within, value):
        match = ms.Match(ms.Intercept() + ms.Linear("sex"), within=within, over=ms.Target())
        spec = ms.Spec([match, ms.Expect(SICK, value=value)], statements="override")
        return spec.set_params(weighting=ms.NoShift()).compile(X, y, X_target=T)

    with pytest.raises(ms.InfeasibleError, match="all constraints together"):
        problem(ms.Exact(), 0.9).bounds(SICK)
    men = ms.Match(ms.Feature(lambda rows: rows.sex == "M"), over=ms.Target())
    spec = ms.Spec([men, ms.Expect(SICK, value=0.6)], weighting=ms.NoShift(), statements="override")
    found = spec.compile(X, y, X_target=T).bounds(SICK, where={"sex": "M"})
    assert [found.lower, found.upper] == pytest.approx(
        [(y[X.sex == "M"] == "sick").mean()] * 2, 1e-4
    )
    assert found.estimate > found.upper + 0.05


def test_studies_work_stage_by_stage():
    problem = overriding(ms.Expect(SICK, within=ms.Box(0.1, 0.2), name="belief"))
    for step, upper in zip(
        problem.path("belief", [ms.Box(0, 0.2), ms.Box(0, 0.3)]), (0.2, 0.3), strict=True
    ):
        assert risk(step).mean() == pytest.approx(upper, abs=1e-6)
    assert problem.influence()["belief"].binding
    assert problem.compare().max_probability_difference < 1e-4


EXPERT = [
    ms.Expect(SICK, value=0.3, name="all"),
    ms.Expect(SICK, within=ms.Box(0.5, None), where={"age": (60, None)}, name="old"),
    ms.Expect(SICK, value=0.2, within=ms.Ball(0.02), where={"sex": "F"}, name="women"),
]


@pytest.mark.parametrize("way", WAYS)
def test_statements_alone_give_the_handwritten_maximum_entropy(way):
    p, old, women = cp.Variable(len(T)), (T.age >= 60).to_numpy(), (T.sex == "F").to_numpy()
    holds = [cp.mean(p) == 0.3, cp.mean(p[old]) >= 0.5, cp.abs(cp.mean(p[women]) - 0.2) <= 0.02]
    best = cp.Problem(cp.Maximize(cp.sum(cp.entr(p) + cp.entr(1 - p))), holds).solve("CLARABEL")
    solution = ms.Spec(EXPERT).compile(X_target=T, classes=["well", "sick"]).solve(**way)
    assert_allclose(risk(solution), p.value, atol=2e-4)
    assert solution.certificate.primal_value == pytest.approx(best / len(T), abs=1e-5)


def test_a_problem_without_labels_can_be_studied_saved_and_updated(tmp_path):
    problem = ms.Spec(EXPERT).compile(X_target=T, classes=["well", "sick"])
    assert "no source rows" in str(problem)
    means = [np.asarray(g / g.sum()) for g in (T.age > 0, T.age >= 60, T.sex == "F", T.sex == "M")]
    limits = [-means[1], means[2], -means[2]], [-0.5, 0.22, -0.18]
    lowest = linprog(means[3], *limits, [means[0]], [0.3], bounds=(0, 1)).fun
    assert problem.bounds(SICK, where={"sex": "M"}).lower == pytest.approx(lowest, abs=1e-5)
    assert list(problem.influence()) == ["all", "old", "women"]
    problem.solve().save(tmp_path / "model")
    solution = ms.load(tmp_path / "model")
    assert solution.weights is None
    assert not solution.evidence(T).any()
    assert solution.update(X, y).certificate.certified


def test_without_labels_a_population_has_its_own_rows():
    problem = ms.Spec([in_study(0.1)], prior={"sick": 0.5, "well": 0.5}).compile(X_target=T)
    assert risk(problem.solve(), STUDY).mean() == pytest.approx(0.1, abs=1e-6)


@pytest.mark.parametrize(
    ("spec", "arguments", "message"),
    [
        (usual_spec(), {"classes": [0, 1]}, "Match needs labelled rows"),
        (ms.Spec(EXPERT), {}, r"classes=\["),
        (ms.Spec(EXPERT), {"classes": ["sick"]}, "two labels or more"),
        (ms.Spec(EXPERT), {"classes": "sick"}, "two labels or more"),
        (ms.Spec(EXPERT), {"y": y}, "Pass those as X"),
        (ms.Spec(EXPERT, prior="source"), {"classes": ["sick", "well"]}, "needs labelled rows"),
        (ms.Spec(EXPERT, statements="both"), {}, '"joint", "override" or None'),
        (
            ms.Spec([ms.Expect(SICK, value=0.2, over=ms.Source())]),
            {"classes": ["sick", "well"]},
            "no source rows",
        ),
    ],
)
def test_a_bad_spec_without_labels_names_its_cause(spec, arguments, message):
    with pytest.raises((ms.SpecError, ms.DataError), match=message):
        spec.compile(X_target=T, **arguments)
