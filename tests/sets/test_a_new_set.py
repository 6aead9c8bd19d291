"""A built-in set needs only a declaration and the four abstract methods of `NumericSet`."""

import cvxpy as cp
import numpy as np
import pytest
from helpers import WAYS, Shifted, raw
from numpy.testing import assert_allclose
from promised import probability_tolerance

import maxent_shift as ms
from maxent_shift._sets.base import BuiltInSet
from maxent_shift._sets.numeric import NumericSet

HALF_WIDTH = 0.02


class NumericCube(NumericSet):
    def constraints(self, residual):
        return [cp.abs(residual) <= HALF_WIDTH]

    def dual(self, direction, scale):
        return scale * HALF_WIDTH * cp.norm1(direction), []

    def dual_term(self, direction, near):
        return HALF_WIDTH * np.abs(direction).sum()

    def project(self, point, unit):
        return point.clip(-HALF_WIDTH, HALF_WIDTH)


class Cube(BuiltInSet):
    def _native(self, layout):
        return NumericCube()


@pytest.mark.parametrize("way", WAYS)
def test_every_solver_takes_it(way):
    data = Shifted(n=80)
    found = data.compile(ms.Match(raw(), within=Cube())).solve(**way)
    box = data.compile(ms.Match(raw(), within=ms.Box(-HALF_WIDTH, HALF_WIDTH))).solve()
    slack = probability_tolerance(found, box)
    assert_allclose(found.predict_proba(data.X), box.predict_proba(data.X), atol=slack)
    assert "match0" in str(found)
