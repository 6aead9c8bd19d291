"""A spec can be searched over, and a bad one names its cause."""

import cvxpy as cp
import numpy as np
import pytest
from helpers import Shifted, raw, usual_spec
from numpy.testing import assert_allclose
from sklearn.base import clone

import maxent_shift as ms


def test_a_grid_search_reaches_a_radius_and_compiling_changes_nothing():
    data = Shifted()
    spec = ms.Spec(
        [
            ms.Match(raw(), within=ms.Ball(0.1), name="source"),
            ms.Expect(ms.Label(1), value=0.5, where={0: (1, None)}),
        ],
        weighting=ms.Discriminator(),
    )
    before = repr(spec), dict(vars(spec.weighting))
    problem = spec.compile(data.X, data.y, X_target=data.T)
    assert (repr(spec), vars(spec.weighting)) == before
    changed = clone(spec).set_params(
        source__within__radius=0.3, expect1__value=0.4, weighting__temper=0.5
    )
    assert (changed.constraints[0].within.radius, changed.constraints[1].value) == (0.3, 0.4)
    assert spec.get_params()["source__within__radius"] == 0.1
    theta = problem.solve().theta
    spec.set_params(source__within__radius=5.0)
    assert_allclose(problem.solve().theta, theta)
    assert_allclose(problem.weighting.source_over_target(data.T), problem.solve().evidence(data.T))


def fails(X):
    raise KeyError("height")


@pytest.mark.parametrize(
    ("constraint", "words"),
    [
        (ms.Match(raw(), within=ms.Ball(-1)), "radius"),
        (ms.Match(raw(), within=ms.Ball(1, 3)), "norm"),
        (ms.Match(raw(), within=ms.Ridge(np.nan)), "strength"),
        (ms.Match(raw(), within=ms.Box(0.1, -0.1)), "lower is above upper"),
        (ms.Match(raw(), within=ms.Box(0.1, 0.2)), "must contain 0"),
        (ms.Match(raw(), within=ms.Box([-1, -1], 1)), "2 entries.*3 moments"),
        (ms.Match(raw(), within=ms.Convex(lambda e: [e >= 0.1])), "must contain 0"),
        (ms.Match(raw(), within=ms.Convex(lambda e: [cp.norm(e) >= 1])), "not convex"),
        (ms.Match(raw(), within=ms.Convex(lambda e: [e >= 1, e <= 0])), "empty"),
        (ms.Match(raw(), within=ms.Convex(lambda e: True)), "cvxpy constraints"),
        (ms.Match(raw(), within=ms.Increasing()), "by="),
        (ms.Match(raw(), within=ms.SamplingError(1)), "level"),
        (ms.Match(raw(), within=0.1), "within must be a set"),
        (ms.Match(raw(), over=ms.Target), "Call it"),
        (ms.Match(raw(), over=ms.Between(2)), "fraction"),
        (ms.Match(raw(), over=ms.Overlap(0)), "cap"),
        (ms.Match(raw(), over=ms.Generalization()), "density or sample"),
        (ms.Match(np.tanh), "Feature"),
        (ms.Match(ms.Linear(["height"])), "'height'"),
        (ms.Match(ms.Label("sick")), "'sick'.*0, 1"),
        (ms.Match(ms.Moments(0)), "order"),
        (ms.Match(ms.Feature(fails)), "'fails' raised KeyError"),
        (ms.Match(ms.Feature(lambda X: X * np.nan)), "NaN"),
        (ms.Match(ms.Feature(lambda X: X[:5])), "shape"),
        (ms.Match(ms.Feature(lambda X: X - X.mean(axis=0))), "other rows"),
        (ms.Match(ms.JointFeature(lambda X, label: X[:, : label + 1])), "columns"),
        (ms.Expect(ms.Label(1)), "value="),
        (ms.Expect(ms.Label(1), within=ms.Ridge(1)), "value="),
        (ms.Expect(ms.Label(1), value=0.3, within=ms.Box(0, 1)), "no value"),
        (ms.Expect(ms.Label(1), value=[0.1, 0.2]), "2 entries"),
        (ms.Expect(ms.Linear(), value=0), "scale=False"),
        (ms.Expect(ms.Label(1), within=ms.SamplingError()), "Match only"),
        (ms.Expect(ms.Label(1), value=0.5, where={0: (50, None)}), "empty"),
        (ms.Expect(ms.Label(1), value=0.5, where={0: "old"}), "numbers"),
        (ms.Expect(ms.Label(1), value=0.5, where=lambda X: X[:, 0]), "True or False"),
        (ms.Expect(ms.Label(1), value=0.5, by=ms.Bins(0, [None, 50, None])), "empty"),
        (ms.Expect(ms.Label(1), value=0.5, by=ms.Bins(0, [1, 0])), "increasing"),
    ],
)
def test_a_bad_declaration_is_blamed_by_name(constraint, words):
    with pytest.raises(ms.MaxentShiftError, match=f"Constraint 'mine'.*{words}") as caught:
        Shifted().compile(clone(constraint).set_params(name="mine"))
    assert isinstance(caught.value, ValueError)


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        (ms.Spec([]), "needs a constraint"),
        (ms.Spec([ms.Linear()]), "Match"),
        (ms.Spec([ms.Match(raw(), name="match1"), ms.Match(raw())]), "'match1' is repeated"),
        (usual_spec(weighting="none"), "weighting"),
        (usual_spec(weighting=ms.NoShift(temper=-1)), "temper"),
        (usual_spec(weighting=ms.NoShift(clip=(2, 1))), "lower above upper"),
        (usual_spec(weighting=ms.KnownRatio()), "either"),
        (usual_spec(weighting=ms.KnownRatio(source_over_target=lambda X: X[:, 0])), "negative"),
        (usual_spec(weighting=ms.KnownRatio(source_over_target=lambda X: X**2)), "one number"),
        (usual_spec(weighting=ms.KnownRatio(source_over_target=fails)), "raised KeyError"),
        (
            usual_spec(
                weighting=ms.KnownRatio(source_over_target=lambda X: X[:, 0] > 0, clip=None)
            ),
            "clip",
        ),
        (usual_spec(weighting=ms.KnownDensities(source=1, target=2)), "logpdf"),
        (usual_spec(), "X_target"),
        (usual_spec(ms.Expect(ms.Label(1), value=0.5), weighting=ms.NoShift()), "X_target"),
    ],
)
def test_a_bad_spec_names_its_cause(spec, words):
    data = Shifted()
    with pytest.raises(ms.MaxentShiftError, match=words):
        spec.compile(data.X, data.y)


def test_a_grid_search_reaches_the_default_weighting():
    assert usual_spec().set_params(weighting__temper=0.5).weighting.temper == 0.5
