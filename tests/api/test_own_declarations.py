"""A user's own feature, set, population and weighting."""

import cvxpy as cp
import numpy as np
import pytest
from helpers import WAYS, Shifted, raw
from numpy.testing import assert_allclose
from own_classes import Centred, Diamond, Halfway, MeanShift
from promised import probability_tolerance
from scipy.special import expit

import maxent_shift as ms


@pytest.mark.parametrize("way", WAYS)
def test_own_classes_equal_their_built_in_counterparts(way):
    data = Shifted()
    own = ms.Spec(
        [ms.Match(Centred(), within=Diamond(0.05), over=Halfway())], weighting=MeanShift()
    )
    a, b = data.X.mean(axis=0), data.T.mean(axis=0)
    built_in = ms.Spec(
        [ms.Match(ms.Feature(lambda X: X - a), within=ms.Ball(0.05, 1), over=ms.Between(0.5))],
        weighting=ms.KnownRatio(
            source_over_target=lambda X: np.exp(X @ (a - b) + (b @ b - a @ a) / 2)
        ),
    )
    found = own.compile(data.X, data.y, X_target=data.T).solve(**way)
    expected = built_in.compile(data.X, data.y).solve(tol=1e-9)
    assert_allclose(
        found.predict_proba(data.X),
        expected.predict_proba(data.X),
        atol=probability_tolerance(found, expected),
    )
    logits = np.exp((data.T @ (a - b) + (b @ b - a @ a) / 2) / 2) * ((data.T - a) @ found.theta)
    assert_allclose(found.predict_proba(data.T)[:, 1], expit(logits))
    assert not hasattr(own.weighting, "means_")
    assert not hasattr(own.constraints[0].features, "mean_")


@pytest.mark.parametrize(
    "declaration",
    [
        Centred(),
        Diamond(0.05),
        Halfway(),
        MeanShift(),
        ms.Increasing(),
        ms.Ridge(0.1),
        ms.Convex(lambda means: [means >= 0.4, cp.sum(means) <= 1.3]),
        ms.Expect(ms.Label(1), value=0.3),
    ],
)
def test_the_check_passes_sound_declarations(declaration):
    comparison = ms.check_declaration(declaration)
    assert comparison.primal.certificate.certified
    assert comparison.dual.certificate.certified
    assert comparison.gap < 2e-6  # each value is within tol of the optimum


class Ring(ms.BaseSet):
    def constraints(self, residual):
        return [cp.norm(residual) >= 0.1]


class WithoutDual(ms.BaseSet):
    def constraints(self, residual):
        return [cp.PowCone3D(0.05, 0.05, size := cp.Variable(), 0.5), cp.norm(residual) <= size]


class Batchwise(ms.BaseFeature):
    def values(self, X):
        return X / X.std(axis=0)


class Unfinished(ms.BasePopulation):
    pass


@pytest.mark.parametrize(
    ("declaration", "words"),
    [
        (Ring(), "not convex"),
        (Batchwise(), "other rows"),
        (Unfinished(), "must implement"),
    ],
)
def test_the_check_names_an_unsound_declaration(declaration, words):
    with pytest.raises(
        ms.SpecError, match=f"{type(declaration).__name__}.*fails the check.*{words}"
    ):
        ms.check_declaration(declaration)


def test_a_set_that_cvxpy_cannot_dualise_still_has_a_primal(monkeypatch):
    def refuse(*_):  # as cvxpy does for a power cone before version 1.10
        raise NotImplementedError

    monkeypatch.setattr(cp, "suppfunc", refuse)
    with pytest.raises(ms.SpecError, match=r"WithoutDual.*fails the check.*cannot form the dual"):
        ms.check_declaration(WithoutDual())
    data = Shifted()
    problem = data.compile(ms.Match(raw(), within=WithoutDual()))
    expected = data.compile(ms.Match(raw(), within=ms.Ball(0.05))).solve(tol=1e-9)
    found = problem.solve(form="primal")
    assert_allclose(
        found.predict_proba(data.X),
        expected.predict_proba(data.X),
        atol=probability_tolerance(found, expected),
    )
    with pytest.raises(ms.SpecError, match=r"'match0'.*primal"):
        problem.solve(form="dual")
