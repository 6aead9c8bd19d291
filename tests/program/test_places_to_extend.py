"""A program takes a prior's offset, and rows from anywhere that can reduce over blocks."""

from dataclasses import replace
from functools import reduce

import numpy as np
import pytest
from helpers import WAYS, Shifted, raw, with_ones
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import log_softmax

import maxent_shift as ms
from maxent_shift._base.blocks import add_up
from maxent_shift._program.forms import Forms
from maxent_shift._program.rows import Rows
from maxent_shift._solve.driver import solve_program
from maxent_shift._solve.options import Options


class ListedRows(Rows):
    """Blocks that share nothing, as they would on several machines."""

    def __init__(self, blocks):
        self.blocks, self.n_rows = blocks, sum(len(block.mass) for block in blocks)

    def reduce(self, work, combine=add_up):
        return reduce(combine, map(work, self.blocks))

    def keeping(self, work):
        return ListedRows([replace(block, kept=work(block)) for block in self.blocks])

    def take(self, rows, shares=1.0):
        raise AssertionError("so few rows need no subsample")

    def under(self, offset, labels):
        raise AssertionError("only bounds change the prior")


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_an_offset_on_separate_blocks_is_an_offset_logistic_regression(way, n_classes):
    data, strength = Shifted(n=90, n_classes=n_classes), 0.05
    prior = log_softmax(np.random.default_rng(1).normal(size=(data.n, n_classes)), axis=1)
    problem = data.compile(ms.Match(raw(), within=ms.Ridge(strength), over=ms.Target()))
    program = problem._compilation.stages()[0].program()
    (whole,) = program.rows.gather(
        lambda block: replace(block, offset=(prior - prior[:, :1]).T[1:])
    )
    program = program.on(ListedRows([whole.take(slice(k, k + 30)) for k in (0, 30, 60)]))
    options = Options(way.get("form", "dual"), way.get("solver", "CLARABEL"), polish=False)
    answer = solve_program(Forms(program), options)

    def regret(theta):
        logits = with_ones(data.X) @ theta.reshape(-1, 3).T
        logits = np.pad(logits, ((0, 0), (n_classes - logits.shape[1], 0)))
        losses = (prior - log_softmax(logits + prior, axis=1))[np.arange(data.n), data.y]
        return np.mean(losses / data.ratio(data.X)) + strength / 2 * theta @ theta

    expected = minimize(regret, np.zeros(program.design.size), jac="3-point", tol=1e-10)
    assert answer.certified
    assert answer.certificate.dual_value == pytest.approx(expected.fun, abs=1e-6)
    gap = max(answer.certificate.gap, 1e-12)
    assert_allclose(answer.at.theta, expected.x, atol=np.sqrt(2 * gap / strength) + 1e-6)
