"""The dual's derivatives."""

import numpy as np
import pytest
from helpers import Shifted, raw
from numpy.testing import assert_allclose

import maxent_shift as ms


def program_of(problem):
    return problem._compilation.stages()[0].program()


@pytest.mark.parametrize("n_classes", [2, 4])
def test_gradient_and_hessian_match_finite_differences(n_classes):
    data = Shifted(n_classes=n_classes)
    joint = ms.JointFeature(lambda X, label: np.sin(X * (label + 1)))
    program = program_of(
        data.compile(ms.Match(ms.Moments(2) + joint), ms.Match(raw(), over=ms.Target()))
    )
    theta = np.random.default_rng(0).normal(0, 0.2, program.design.size)
    at = program.evaluate(theta, hessian=True)
    for index, step in enumerate(1e-5 * np.eye(len(theta))):
        up, down = program.evaluate(theta + step), program.evaluate(theta - step)
        assert (up.value - down.value) / 2e-5 == pytest.approx(at.residual[index], abs=1e-7)
        assert_allclose((up.residual - down.residual) / 2e-5, at.hessian[index], atol=1e-6)
