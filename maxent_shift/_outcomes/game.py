"""A row of the game under costs: an adversary picks the labels' rule q, and we pick an action.

primal   the row is worth  min_a (C q)_a
dual     the row pays  min_d max_q q . (C' d + z),  where d mixes the actions
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from scipy.optimize import linprog

from .._base.arrays import Floats
from .._base.conic import cp
from .._base.deadline import check_time
from .._base.errors import DataError
from .limited import Limited
from .row import DualRows, PrimalRows, RowForms, RowFunction

_ROWS_AT_ONCE = 300
_TIE_BREAK = 1e-8  # added to each later action's cost, so that a row has one best mix
_TIGHT = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}


@dataclass(frozen=True, eq=False)
class CostRows(RowForms):
    costs: Floats  # by action and class
    rules: RowFunction  # which says what the adversary may pick

    def _ranges(self, count: int) -> tuple[Floats, Floats]:
        """Each probability's floor, and how far above that it may lie."""
        if isinstance(self.rules, Limited):
            return self.rules.ends.min(axis=0), np.ptp(self.rules.ends, axis=0)
        return np.zeros(shape := (self.costs.shape[1], count)), np.ones(shape)

    def primal(self, weights: Floats, offset: Floats | None) -> PrimalRows:
        # The unknown is the share of its room that each class takes, and each constraint is scaled
        # to 1. A solver then sees a rare class with a huge cost as well as any other.
        floor, room = self._ranges(len(weights))
        taken = cp.Variable(room.shape, nonneg=True, name="room_taken")
        least = cp.Variable(len(weights), name="least_cost")
        proba, total = floor + cp.multiply(room, taken), room.sum(axis=0).clip(1e-300)
        left = ((1 - floor.sum(axis=0)) / total).clip(0, 1)
        size = (np.abs(self.costs) @ (floor + room)).clip(1)
        constraints = [
            taken <= 1,
            cp.sum(cp.multiply(room / total, taken), axis=0) == left * room.any(axis=0),
            cp.multiply(1 / size, self.costs @ proba - least[None]) >= 0,
        ]
        return [proba[k] for k in range(len(room))], weights @ least, constraints

    def dual(
        self, logits: Sequence[cp.Expression], weights: Floats, offset: Floats | None
    ) -> DualRows:
        # The adversary gives each class its floor, and fills up those that score above a level.
        (floor, room), count = self._ranges(len(weights)), len(weights)
        mix = cp.Variable((len(self.costs), count), nonneg=True, name="weighted_mix")
        level = cp.Variable(count, name="level")
        above = self.costs.T @ mix + cp.vstack([logit - level for logit in logits])
        paid = cp.sum(level) + cp.sum(cp.multiply(floor, above) + cp.multiply(room, cp.pos(above)))
        return paid, [cp.sum(mix, axis=0) == weights]

    def best_mix(self, logits: Floats, unit: float) -> Floats:
        """The d that attains each row's dual term. It is the same linear program, by HiGHS.

        `unit` is the size of the costs that matter.
        """
        n_actions, n_classes = self.costs.shape
        costs = (self.costs - self.costs.min()) / unit + _TIE_BREAK * np.arange(n_actions)[:, None]
        parts = [(logits - logits.max(axis=0)) / unit, *self._ranges(logits.shape[1])]
        distinct, places = np.unique(np.vstack(parts).T, axis=0, return_inverse=True)
        # A row's unknowns: its mix, its level, and each class's score above that level.
        below = np.hstack([costs.T, -np.ones((n_classes, 1)), -np.eye(n_classes)])
        total = np.arange(below.shape[1])[None] < n_actions
        lowest = np.where(np.arange(below.shape[1]) == n_actions, -np.inf, 0.0)
        mixes = []
        for start in range(0, len(distinct), _ROWS_AT_ONCE):
            check_time()
            scores, floor, room = np.split(distinct[start : start + _ROWS_AT_ONCE], 3, axis=1)
            prices = np.column_stack([floor @ costs.T, 1 - floor.sum(axis=1), room])
            each, ends = sp.eye_array(len(scores)), np.tile(lowest, len(scores))
            found = linprog(
                prices.ravel(),
                A_ub=sp.kron(each, below, format="csr"),
                b_ub=-scores.ravel(),
                A_eq=sp.kron(each, 1.0 * total, format="csr"),
                b_eq=np.ones(len(scores)),
                bounds=np.column_stack([ends, np.full(len(ends), np.inf)]),
                options=_TIGHT,
            )
            if not found.success:
                raise DataError("Some rows or costs are too extreme for a rule. Check their units.")
            mixes.append(found.x.reshape(prices.shape)[:, :n_actions].clip(0))
        mix = np.vstack(mixes)[places.ravel()].T
        return mix / mix.sum(axis=0)
