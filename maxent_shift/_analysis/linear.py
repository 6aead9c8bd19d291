"""Linear objectives over all label distributions that meet a program's constraints.

With many rows, rows are pooled into clusters that share one distribution, and a cluster is split
while the multipliers show that its rows would choose differently. The answer is that of the full
problem: it is checked against the dual bound, which is recomputed on every row.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._base.arrays import Floats, Ints, Matrix
from .._base.conic import cp, solve_small
from .._base.errors import NotCertifiedError
from .._program.forms import moment_expression
from .._program.program import Program
from .._program.rows import Block
from .cooling import cooled_maximum

_FIRST_CLUSTERS = 64
_MOST_CELLS = 4000  # clusters times classes
_ROUNDS = 100
_CLOSE = 1e-7
_AGREEMENT = 1e-5
_NEVER = -1e30  # the score of a label that the prior rules out


@dataclass(frozen=True, eq=False)
class _Pooled:
    value: float
    theta: Floats
    residual: Floats
    shares: Floats  # each cluster's distribution, before the reference is mixed in


class LabelSets:
    """The label distributions on a program's rows. `reference` is one that clusters keep."""

    allows_reference = True

    def __init__(self, program: Program, reference: Callable[[Block], Floats]) -> None:
        self.program, n_rows = program, program.rows.n_rows
        self.reference = np.hstack(program.rows.gather(reference))
        self.mass = np.hstack(program.rows.gather(lambda block: block.mass))
        offsets = program.rows.gather(lambda block: block.offset)
        self.offset = None if offsets[0] is None else np.hstack(offsets)  # the prior's margins
        self.possible = np.ones(self.reference.shape, dtype=bool)
        if self.offset is not None:
            self.possible = program.design.outcome.possible(self.offset)
        self._reference_moments = program.moments(reference)
        clusters = np.arange(n_rows)
        self._most = max(_MOST_CELLS, 20 * program.design.size) // program.design.n_logits
        if n_rows > self._most:
            clusters[np.argsort(self.reference[-1])] = np.arange(n_rows) * _FIRST_CLUSTERS // n_rows
        self._pool(clusters)

    def _pool(self, keys: Ints) -> None:
        clusters = np.unique(keys, return_inverse=True)[1]
        members = sp.csc_array((np.ones(len(keys)), (clusters, np.arange(len(keys)))))

        def pooled(block: Block) -> tuple[Matrix]:
            return (members[:, block.span] @ block.columns.matrix(block.mass),)

        wide = sp.csr_array(self.program.rows.reduce(pooled)[0])
        # All at once, since a time limit can end the pass above, and this object is used again.
        self._clusters, self._members, self._wide = clusters, members, wide

    def maximum(self, gain: Floats) -> float:
        """The most that `sum(gain * p)` can be under all the constraints. Classes run down."""
        size = float(np.abs(gain).max(axis=0).sum()) or 1.0
        if self.program.is_native and self.possible.all():
            found = cooled_maximum(self.program, gain / size)
            if found is not None:
                return size * found
        return size * self._refine(gain / size, [term.name for term in self.program.terms], {})

    def smallest_move(
        self, names: Sequence[str], steps: Mapping[str, Floats], enough: float = np.inf
    ) -> float:
        """How many `steps` those constraints must move, for all the named ones to hold.

        Once the answer is known to exceed `enough`, a lower bound on it is returned.
        """
        return -self._refine(np.zeros_like(self.reference), names, steps, -enough)

    def _refine(
        self, gain: Floats, names: Sequence[str], steps: Mapping[str, Floats], low: float = -np.inf
    ) -> float:
        program = self.program
        for _ in range(_ROUNDS):
            answer = self._solve(gain, names, steps)
            if steps and answer.value > -_CLOSE:
                return 0.0
            scores = np.where(self.possible, gain + weighted_logits(program, answer.theta), _NEVER)
            best = scores.max(axis=0).sum()
            bound = best - answer.theta @ program.centre
            bound += sum(
                term.set.dual_term(-answer.theta[span], answer.residual[span])
                for term, span in program.spans
                if term.name in names
            )
            pooled = max(
                (scores @ self._members.T).max(axis=0).sum(), (scores * self.reference).sum()
            )
            if bound < low or (best - pooled <= _CLOSE and abs(bound - answer.value) <= _AGREEMENT):
                return float(bound)
            keys = self._clusters * len(scores) + scores.argmax(axis=0)
            if len(np.unique(keys)) == self._members.shape[0]:
                break
            self._pool(self._merged(keys, scores, answer.shares))
        raise unsolved()

    def _merged(self, keys: Ints, scores: Floats, shares: Floats) -> Ints:
        """Merge the clusters whose choice is least in doubt, so that the problem stays small."""
        clusters = np.unique(keys, return_inverse=True)[1]
        if clusters.max() < self._most:
            return clusters
        chosen = shares.argmax(axis=0)[self._clusters]
        ordered = np.sort(scores, axis=0)
        lead = np.bincount(clusters, ordered[-1] - ordered[-2]) / np.bincount(clusters)
        rank = np.argsort(np.argsort(lead))[clusters]
        # Only rows that wholly take their best class are merged, so the last answer stays possible.
        whole = shares.max(axis=0) >= (1 - 1e-7) * shares.sum(axis=0)
        merged = (
            (rank >= self._most // 2) & whole[self._clusters] & (chosen == scores.argmax(axis=0))
        )
        return np.where(merged, -1 - chosen - len(scores) * (rank // 64), clusters)

    def _solve(self, gain: Floats, names: Sequence[str], steps: Mapping[str, Floats]) -> _Pooled:
        program, count = self.program, self._members.shape[0]
        proba = [cp.Variable(count, nonneg=True) for _ in gain]
        kept, move = cp.Variable(nonneg=True), cp.Variable(nonneg=True)
        residual = cp.Variable(program.design.size)  # in units, times the number of clusters
        scale = count / program.unit
        moments, constraints = moment_expression(program.design, self._wide, proba, scale)
        matching = (
            moments + kept * (self._reference_moments * scale) - program.centre * scale == residual
        )
        constraints += [matching, sum(proba[1:], proba[0]) + kept * np.ones(count) == 1]
        for p, barred in zip(proba, ~self.possible @ self._members.T > 0, strict=True):
            constraints += [p[barred] == 0] if barred.any() else []
        constraints += within_sets(program, cp.multiply(1 / scale, residual), names, steps, move)
        total = sum(row @ p for row, p in zip(gain @ self._members.T, proba, strict=True))
        total += kept * float((gain * self.reference).sum()) - move
        problem = cp.Problem(cp.Maximize(count * total), constraints)
        if not solve_small(problem):
            raise unsolved()
        theta = -matching.dual_value / program.unit
        theta = program.admissible(program.joined(lambda t, s: theta[s] * (t.name in names)))
        return _Pooled(
            problem.value / count, theta, residual.value / scale, np.array([p.value for p in proba])
        )


def within_sets(
    program: Program, residual: Any, names: Sequence[str], steps: Mapping[str, Floats], move: Any
) -> list[Any]:
    """The named terms' constraints, where some sets may `move` by that many of their `steps`."""
    constraints = []
    for term, span in (pair for pair in program.spans if pair[0].name in names):
        inside = residual[span]
        if term.name in steps:
            shift = cp.Variable(len(term.unit))
            constraints.append(cp.abs(shift) <= move)
            inside = inside + cp.multiply(steps[term.name], shift)
        constraints += term.set.constraints(inside)
    return constraints


def weighted_logits(program: Program, theta: Floats) -> Floats:
    """Every row's logits times its mass. Classes run down."""
    coefficients = program.design.for_logits(theta)
    return np.hstack(program.rows.gather(lambda b: b.columns.forward(coefficients) * b.mass))


def unsolved() -> NotCertifiedError:
    return NotCertifiedError(
        "The search over label distributions did not reach its dual bound. The constraints may "
        "leave almost no room: widen a set, or narrow the weighting's clip."
    )
