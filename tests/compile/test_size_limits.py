"""Programs that would not fit in memory."""

import numpy as np
import pytest
from helpers import Shifted, raw

import maxent_shift as ms


def test_programs_too_large_are_refused_with_the_way_round():
    wide = Shifted(width=100)
    with pytest.raises(ms.SpecError, match=r"limit is.*Lower the order"):
        wide.compile(ms.Match(ms.Moments(6, mixed=True)))
    rows = np.arange(1_000_000)[:, None] % 3
    problem = ms.Spec([ms.Match(raw())], weighting=ms.NoShift()).compile(rows, rows[:, 0] == 1)
    with pytest.raises(ms.SpecError, match=r"limits are.*NEWTON"):
        problem.solve(form="primal")
