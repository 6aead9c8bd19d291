"""An infinite bound in a set of one's own is no bound."""

import cvxpy as cp
import numpy as np
import pytest
from helpers import WAYS, Shifted, raw
from numpy.testing import assert_allclose
from promised import probability_tolerance

import maxent_shift as ms

DATA, END = Shifted(n=60), np.array([0.01, np.inf, 0.01])


@pytest.mark.parametrize("way", [*WAYS, {"form": "primal", "solver": "SCS"}])
@pytest.mark.parametrize(
    ("limits", "box"),
    [
        (lambda e: [e <= END, e >= -0.01], ms.Box(-0.01, END)),
        (lambda e: [cp.abs(e) - END <= 0], ms.Box(-END, END)),
        (lambda e: [cp.norm(e) <= np.inf, e >= -END], ms.Box(-END, None)),
    ],
)
def test_an_open_end_is_that_of_a_box(limits, box, way):
    found = DATA.compile(ms.Match(raw(), within=ms.Convex(limits))).solve(**way)
    expected = DATA.compile(ms.Match(raw(), within=box)).solve(tol=1e-10).predict_proba(DATA.X)
    assert_allclose(found.predict_proba(DATA.X), expected, atol=probability_tolerance(found))


def test_an_infinite_number_elsewhere_is_refused():
    with pytest.raises(ms.SpecError, match="infinite"):
        DATA.compile(ms.Match(raw(), within=ms.Convex(lambda e: [e == END])))
