"""Paths over values and populations equal separate solves, in every mode."""

import numpy as np
import pytest
from helpers import Shifted, logistic, raw, with_ones
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

import maxent_shift as ms

DATA = Shifted(n=80)
MODES = [{}, {"statements": "override"}, {"statements": "override", "prior": {0: 0.7, 1: 0.3}}]


def compiled(*constraints, **options):
    spec = ms.Spec(list(constraints), weighting=DATA.weighting, **options)
    labelled = (DATA.X, DATA.y) if isinstance(constraints[0], ms.Match) else ()
    return spec.compile(*labelled, X_target=DATA.T, classes=[0, 1])


def match(**options):
    return ms.Match(raw(), within=ms.Ridge(0.2), name="source", **options)


def rate(value=0.4, **options):
    return ms.Expect(ms.Label(1), value=value, name="rate", **options)


def assert_alike(solution, expected):
    assert_allclose(solution.predict_proba(DATA.T), expected.predict_proba(DATA.T), atol=2e-4)


def test_the_dial_from_source_to_target_is_a_logistic_regression_at_every_step():
    middle = multivariate_normal(DATA.target.mean / 2)
    path = compiled(match()).path("source", populations=[0, 0.5, 1, ms.Generalization(middle)])
    ratio = DATA.ratio(DATA.X)
    rhos = [ratio, ratio**0.5, ratio**0, middle.pdf(DATA.X) / DATA.target.pdf(DATA.X)]
    for solution, rho in zip(path, rhos, strict=True):
        expected = logistic(with_ones(DATA.X) * rho[:, None], DATA.y, 1 / ratio, 0.2)
        assert_allclose(solution.theta, expected.coef_[0], atol=1e-5)
    assert "Between(0.5)" in str(path)
    assert path.values is None
    assert path.to_frame().step.tolist() == np.repeat(range(4), 3).tolist()


@pytest.mark.parametrize("options", MODES)
@pytest.mark.parametrize("labels", [[match()], []])
def test_a_path_over_values_meets_each(options, labels):
    path = compiled(*labels, rate(), **options).path("rate", values=np.array([0.45, 0.55]))
    for solution, value in zip(path, path.values, strict=True):
        assert solution.predict_proba(DATA.T)[:, 1].mean() == pytest.approx(value, abs=1e-6)
        assert_alike(solution, compiled(*labels, rate(value), **options).solve())
    assert path.to_frame().value.tolist() == [0.45, 0.55]


@pytest.mark.parametrize("options", MODES)
def test_a_statement_moves_to_each_populations_rows(options):
    populations = [ms.Source(), ms.Generalization(sample=DATA.T[:50] - 0.2), ms.Target()]
    path = compiled(match(), rate(0.45), **options).path("rate", populations=populations)
    for solution, over in zip(path, populations, strict=True):
        assert_alike(solution, compiled(match(), rate(0.45, over=over), **options).solve())
    assert "cannot be compared" in str(path)


def test_a_path_leaves_the_problem_as_it_was():
    problem = compiled(rate(), ms.Expect(ms.Label(0), within=ms.Box(0.1, 0.9), name="other"))
    for name in ("rate", "other"):
        (solution,) = problem.path(name, populations=[ms.Generalization(sample=DATA.X)])
        assert solution.constraints[name].rows == f"the {name!r} population's own rows"
    with pytest.raises(ms.DataError, match="no labelled rows"):
        ms.plot.weights(problem.weighting)


def test_under_override_the_optimum_is_that_of_the_constraints_own_stage():
    path = compiled(match(), rate(), statements="override").path("source", [0.2])
    assert_allclose(path.to_frame().optimum, compiled(match()).solve().certificate.primal_value)
    assert "on the source rows" in str(path)


def test_a_population_of_the_users_is_watched_like_a_compiled_one():
    power = [0.5]

    class Dial(ms.BasePopulation):
        def log_over_target(self, X, log_source_over_target):
            return power[0] * log_source_over_target

    (solution,) = compiled(match()).path("source", populations=[Dial()])
    power[0] = 1.0
    with pytest.raises(ms.SpecError, match="has changed"):
        solution.predict_proba(DATA.T)


def test_a_wrong_step_is_named():
    problem = compiled(match(), rate())
    for name, steps, message in (
        ("source", {}, "either sets, values= or populations="),
        ("rate", {"sets": [ms.Exact()], "values": [0.1]}, "changes one thing"),
        ("source", {"values": [0.1]}, "Only an Expect has a value"),
        ("rate", {"values": 0.1}, "a list of values"),
        ("rate", {"values": [[0.1, 0.2]]}, "has 2 entries"),
        ("rate", {"values": [0.4, 1.5]}, "With 'rate' value 1.5"),
        ("source", {"populations": [2]}, "at most 1"),
        ("source", {"populations": [ms.Ball(1)]}, "must be a population"),
    ):
        with pytest.raises(ms.MaxentShiftError, match=message):
            problem.path(name, **steps)
