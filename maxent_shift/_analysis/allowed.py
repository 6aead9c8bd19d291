"""All the label distributions that meet a program's constraints, and linear objectives over them.

A solver would be slow with an unknown for every row, so rows are pooled into clusters. Each round
solves a small problem on the clusters, and its multipliers show where single rows would choose
better. They also give a dual bound on all the rows, and the rounds end when that is reached.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from .._base.arrays import Floats, Ints, Matrix
from .._base.conic import cp, solve_small
from .._base.errors import NotCertifiedError
from .._outcomes.limited import Limited
from .._outcomes.softmax import Softmax
from .._program.forms import fits_conic_solvers, moment_expression
from .._program.program import Program
from .._program.rows import Block
from .._sets.box import NumericBox
from .cooling import cooled_maximum, weighted_logits

_FIRST_CLUSTERS = 64
_MOST_CELLS = 4000  # clusters times classes
_MOST_CLUSTERS = 200  # of limited rows
_STIFF = 1e-4  # moving a set by this share of a moment's unit costs as much as the whole gain
_ROUNDS = 100
_CLOSE = 1e-7
_AGREEMENT = 1e-5
_NEVER = -1e30  # the score of a label that the prior rules out


class _Optimum(NamedTuple):
    value: float
    theta: Floats
    residual: Floats


class AllowedLabels:
    """The allowed means of a program's rows. `reference` holds the solution's."""

    allows_reference = True  # False where statements override, and so break the joint program

    def __init__(self, program: Program, reference: Callable[[Block], Floats]) -> None:
        self.program, self.row = program, program.whole_row()
        self.reference = np.hstack(program.rows.gather(reference))
        self.mass = np.hstack(program.rows.gather(lambda block: block.mass))
        offsets = program.rows.gather(lambda block: block.offset)
        self.possible = np.ones(self.reference.shape, dtype=bool)  # False where a prior says never
        if offsets[0] is not None:
            self.possible = program.design.outcome.possible(np.hstack(offsets))

    @staticmethod
    def on(program: Program, reference: Callable[[Block], Floats]) -> AllowedLabels:
        """The method that suits the shape of a row's means: a simplex, a polytope or unbounded."""
        row = program.first_row()
        if isinstance(row, Limited):
            return LimitedLabels(program, reference)
        return (_AnyLabels if isinstance(row, Softmax) else AllowedLabels)(program, reference)

    def widest(self, gain: Floats) -> float:
        """The most that `sum(gain * means)` can be, with no constraint on the moments."""
        return float(np.vdot(gain, self.row.extreme(np.where(self.possible, gain, _NEVER))))

    def maximum(self, gain: Floats) -> float:
        """The same under all the constraints."""
        program, size = self.program, float(np.abs(gain).max(axis=0).sum()) or 1.0
        if not program.terms:
            return self.widest(gain)
        return size * self._best(gain / size, [term.name for term in program.terms], {})

    def smallest_move(
        self, names: Sequence[str], steps: Mapping[str, Floats], enough: float = np.inf
    ) -> float:
        """How many `steps` those constraints must move, for all the named ones to hold.

        Once the answer is known to exceed `enough`, a lower bound on it may be returned.
        """
        return -self._best(np.zeros_like(self.reference), names, steps, -enough)

    def _best(
        self, gain: Floats, names: Sequence[str], steps: Mapping[str, Floats], low: float = -np.inf
    ) -> float:
        """The most of the gain less the move. A subclass may stop once that is below `low`."""
        if not fits_conic_solvers(self.program):
            raise unsolved()
        means, limits = self.row.reachable(len(self.mass))
        moments, links = self._moments(self._wide_matrix(), means)
        total = sum(row @ mean for row, mean in zip(gain, means, strict=True))
        return self._solved(moments, limits + links, total, len(self.mass), names, steps).value

    def _wide_matrix(self) -> sp.csr_array:
        parts = self.program.rows.gather(lambda b: sp.csr_array(b.columns.matrix(b.mass)))
        return sp.vstack(parts, format="csr")

    def _moments(self, wide: Matrix, means: Sequence[Any]) -> tuple[Any, list[Any]]:
        scale = wide.shape[0] / self.program.unit
        moments, links = moment_expression(self.program.design, wide, means, scale)
        return cp.multiply(1 / scale, moments), links

    def _sets_part(self, answer: _Optimum, names: Sequence[str]) -> float:
        """What the dual bound adds to the rows' best scores."""
        theta, spans = answer.theta, (pair for pair in self.program.spans if pair[0].name in names)
        paid = sum(term.set.dual_term(-theta[span], answer.residual[span]) for term, span in spans)
        return paid - float(theta @ self.program.centre)

    def _solved(
        self,
        moments: cp.Expression,
        limits: list[cp.Constraint],
        total: cp.Expression,
        count: int,
        names: Sequence[str],
        steps: Mapping[str, Floats],
    ) -> _Optimum:
        """Maximise `total` less the move. `count` scales the problem, so its entries are near 1."""
        program, scale = self.program, count / self.program.unit
        residual, shift = cp.Variable(program.design.size), cp.Variable(program.design.size)
        move, step = cp.Variable(nonneg=True), program.joined(lambda t, _: steps.get(t.name, 0))
        matching = cp.multiply(scale, moments - program.centre) == residual
        inside = cp.multiply(1 / scale, residual) + cp.multiply(step, shift)
        constraints = [matching, *limits, shift <= move, -move <= shift]
        constraints += _within(program, names, inside)
        problem = cp.Problem(cp.Maximize(count * (total - move)), constraints)
        if not solve_small(problem):
            raise unsolved()
        theta = -matching.dual_value / program.unit
        theta = program.admissible(program.joined(lambda t, s: theta[s] * (t.name in names)))
        return _Optimum(problem.value / count, theta, residual.value / scale)


class _AnyLabels(AllowedLabels):
    """Any probabilities. A cluster shares one distribution, and is split if its rows disagree."""

    def __init__(self, program: Program, reference: Callable[[Block], Floats]) -> None:
        super().__init__(program, reference)
        self._reference_moments, n_rows = program.moments(reference), program.rows.n_rows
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

    def _best(
        self, gain: Floats, names: Sequence[str], steps: Mapping[str, Floats], low: float = -np.inf
    ) -> float:
        program = self.program
        can_cool = not steps and program.is_native and self.possible.all()
        if can_cool and (found := cooled_maximum(program, gain)) is not None:  # it is far faster
            return found
        for _ in range(_ROUNDS):
            answer, shares = self._on_clusters(gain, names, steps)
            if steps and answer.value > -_CLOSE:
                return 0.0
            scores = np.where(self.possible, gain + weighted_logits(program, answer.theta), _NEVER)
            best = scores.max(axis=0).sum()
            bound = best + self._sets_part(answer, names)
            by_cluster = (scores @ self._members.T).max(axis=0).sum()
            pooled = max(by_cluster, (scores * self.reference).sum())
            if bound < low or (best - pooled <= _CLOSE and abs(bound - answer.value) <= _AGREEMENT):
                return float(bound)
            keys = self._clusters * len(scores) + scores.argmax(axis=0)
            if len(np.unique(keys)) == self._members.shape[0]:
                break
            self._pool(self._merged(keys, scores, shares))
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
        is_settled = whole[self._clusters] & (chosen == scores.argmax(axis=0))
        merged = is_settled & (rank >= self._most // 2)
        return np.where(merged, -1 - chosen - len(scores) * (rank // 64), clusters)

    def _on_clusters(
        self, gain: Floats, names: Sequence[str], steps: Mapping[str, Floats]
    ) -> tuple[_Optimum, Floats]:
        """Also gives each cluster's distribution. Mixing in the reference keeps them feasible."""
        count, kept = self._members.shape[0], cp.Variable(nonneg=True)
        proba = [cp.Variable(count, nonneg=True) for _ in gain]
        limits = [sum(proba[1:], proba[0]) + kept * np.ones(count) == 1]
        for p, barred in zip(proba, ~self.possible @ self._members.T > 0, strict=True):
            limits += [p[barred] == 0] if barred.any() else []
        total = sum(row @ p for row, p in zip(gain @ self._members.T, proba, strict=True))
        total += kept * float((gain * self.reference).sum())
        moments, links = self._moments(self._wide, proba)
        moments += kept * self._reference_moments
        answer = self._solved(moments, limits + links, total, count, names, steps)
        return answer, np.array([p.value for p in proba])


class LimitedLabels(AllowedLabels):
    """Under hidden selection. A cluster mixes the reference and its rows' best replies so far.

    That is Dantzig-Wolfe decomposition. Rows with the same features share a cluster, so statements
    about groups take only a few rounds.
    """

    theta: Floats  # the multipliers of the latest bound

    def _best(
        self, gain: Floats, names: Sequence[str], steps: Mapping[str, Floats], low: float = -np.inf
    ) -> float:
        program, members = self.program, self._clusters(gain)
        design, count, is_move = program.design, members.shape[0], bool(steps)
        can_cool = count == _MOST_CLUSTERS and not is_move and program.is_native
        if can_cool and (found := cooled_maximum(program, gain)) is not None:
            return found
        wide = self._wide_matrix()
        # The reference meets the sets only to rounding, so they may always move, at a high price.
        steps = steps or {term.name: _STIFF * term.unit for term in program.terms}
        maps = {k: design.to_logit(k) for k in range(design.n_logits)[design.used_logits]}
        gains, moments, means, least = [], [], self.reference, np.inf
        for round_ in range(1, _ROUNDS):
            gains.append(members @ (gain * means).sum(axis=0))
            moments.append(sum((members * means[k]) @ wide @ each for k, each in maps.items()))
            mix = cp.Variable((round_, count), nonneg=True)
            flat, limits = cp.vec(mix, order="C"), [cp.sum(mix, axis=0) == 1]
            mixed, total = sp.vstack(moments).T @ flat, np.hstack(gains) @ flat
            answer = self._solved(mixed, limits, total, count, names, steps)
            if is_move and answer.value > -_CLOSE / 10:
                return 0.0
            scores = gain + weighted_logits(program, answer.theta)
            means = self.row.extreme(scores)
            if (bound := float(np.vdot(scores, means)) + self._sets_part(answer, names)) < least:
                least, self.theta = bound, answer.theta
            # A move is wanted for its direction, and a rough size will do.
            if least - answer.value <= (-0.1 * least if is_move else 5 * _CLOSE):
                return least
        raise unsolved()

    def _clusters(self, gain: Floats) -> sp.csr_array:
        rng, design = np.random.default_rng(0), self.program.design
        logits = weighted_logits(self.program, rng.normal(size=design.size) / self.program.unit)
        mixing = rng.normal(size=design.n_logits)  # rows that are alike get the same two keys
        keys = (mixing @ np.array([gain, logits]) / self.mass).astype(np.float32)
        order = np.lexsort(keys)
        places = np.append(0, np.diff(keys[:, order]).any(axis=0).cumsum())
        if places[-1] >= _MOST_CLUSTERS:
            places = np.arange(len(order)) * _MOST_CLUSTERS // len(order)
        return sp.csr_array((np.ones(len(order)), (places, order)))


def _within(program: Program, names: Sequence[str], residual: cp.Expression) -> list[Any]:
    """The named terms' constraints. Boxes are joined, since cvxpy spends its time on each one."""
    ends, constraints = np.outer([-np.inf, np.inf], program.unit), []
    for term, span in (pair for pair in program.spans if pair[0].name in names):
        if term.set.ends or term.set.is_point:
            ends[:, span] = term.set.ends or 0
        else:
            constraints += term.set.constraints(residual[span])
    return constraints + NumericBox(*ends).constraints(residual)


def unsolved() -> NotCertifiedError:
    return NotCertifiedError(
        "The search over label distributions did not reach its dual bound. The constraints may "
        "leave almost no room: widen a set, or narrow the weighting's clip."
    )
