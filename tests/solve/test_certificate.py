"""The certificate is recomputed from theta, and each of its three parts is needed."""

import numpy as np
import pytest
from helpers import Shifted, raw, with_ones
from numpy.testing import assert_allclose
from scipy.special import entr, logsumexp

import maxent_shift as ms
from maxent_shift._solve import certificate


def certify(program, theta, tol):
    return certificate.certify(program, program.evaluate(theta), tol)


def program_of(problem):
    return problem._compilation.stages()[0].program()


def test_its_values_are_the_two_objectives_even_away_from_the_optimum():
    data = Shifted()
    theta, phi, r = np.array([0.3, -0.2, 0.5]), with_ones(data.X), data.ratio(data.X)
    found = certify(program_of(data.compile(ms.Match(raw(), within=ms.Ridge(0.1)))), theta, 1e-6)
    logits = np.outer(r * (phi @ theta), [0, 1])
    proba = np.exp(logits - logsumexp(logits, axis=1, keepdims=True))
    centre = phi.T @ data.y / data.n
    residual = phi.T @ proba[:, 1] / data.n - centre
    primal = np.mean(entr(proba).sum(axis=1) / r) - residual @ residual / 0.2
    dual = np.mean(logsumexp(logits, axis=1) / r) - theta @ centre + 0.05 * theta @ theta
    assert_allclose(
        [found.primal_value, found.dual_value, found.gap], [primal, dual, dual - primal]
    )
    assert not found.certified


def test_a_zero_gap_alone_does_not_certify():
    found = certify(program_of(Shifted().compile(ms.Match(raw()))), np.zeros(3), 1e-6)
    assert found.gap == 0
    assert found.violation > 0.01
    assert not found.certified


@pytest.mark.filterwarnings("ignore::maxent_shift.ShiftWarning")
def test_a_wrong_probability_on_rows_of_tiny_mass_is_caught_by_the_newton_step():
    X, y = np.repeat([[0.0], [1.0]], 10, axis=0), np.tile([0, 1, 1, 1, 1], 4)
    weighting = ms.KnownRatio(source_over_target=lambda X: 1e8 ** X[:, 0], clip=None)
    levels = ms.Feature(lambda X: np.hstack([1 - X, X]))
    match = ms.Match(levels, within=ms.Ridge(1e-12), over=ms.Target())
    problem = ms.Spec([match], weighting=weighting).compile(X, y)
    program = program_of(problem)
    theta = problem.solve().theta
    assert theta[1] == pytest.approx(np.log(4), abs=1e-2)
    found = certify(program, theta + np.array([0, 0.05]), 1e-6)
    assert found.gap < 1e-6
    assert found.violation < 1e-6
    assert found.newton_step > 1e-3
    assert not found.certified


def test_the_violation_does_not_depend_on_units():
    data, found = Shifted(), []
    for unit in (1.0, 1e6):
        problem = data.compile(ms.Match(ms.Feature(lambda X, unit=unit: X * unit)))
        found.append(certify(program_of(problem), np.array([0.1, 0.2]) / unit, 1e-6).violation)
    assert found[0] == pytest.approx(found[1])


def test_a_row_on_its_way_to_certainty_does_not_hide_the_error_of_light_rows():
    # The first row is all but certain, yet so long that it has nearly all of the curvature.
    X, y, weights = np.array([[1e6], [1.0], [1.0]]), [1, 1, 0], [1e5, 3.0, 1.0]
    spec = ms.Spec([ms.Match(ms.Linear(scale=False))], weighting=ms.NoShift())
    program = program_of(spec.compile(X, y, sample_weight=weights))
    early = certify(program, np.array([2.8e-5]), 1e-6)
    assert max(early.gap, early.violation) < 1e-6
    assert not early.certified  # the light rows are at 1/2
    assert certify(program, np.log([3.0]), 1e-6).certified  # and here at their own 3/4
