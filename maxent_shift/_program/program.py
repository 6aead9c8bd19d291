"""The numeric program that feeds every solver and the certificate.

primal   maximise  sum_i mass_i H(p_i) - sum_j payment_j(e_j),  e_j = moments_j(p) - centre_j
dual     minimise  sum_i mass_i log_partition(z_i) - theta . centre + sum_j dual_term_j(-theta_j)
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from .._base.arrays import Floats
from .._outcomes.limited import limited
from .._outcomes.row import RowFunction
from .._sets.numeric import NumericSet
from .design import Design
from .rows import Block, Rows
from .span import Basis, find_basis

_SAMPLE_SHARE = 16
_ROWS_PER_COLUMN = 60
_SLIGHT_RIDGE = 1e-7


@dataclass(frozen=True, eq=False)
class Term:
    """One constraint in numbers."""

    name: str
    set: NumericSet
    centre: Floats
    unit: Floats  # each moment's typical size, which takes the units out of tolerances
    is_match: bool

    def violation(self, residual: Floats) -> float:
        return float(np.abs((residual - self.set.project(residual, self.unit)) / self.unit).max())


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The smooth part of the dual at one theta, which holds under any sets."""

    theta: Floats
    value: float
    residual: Floats  # moments less centres: the gradient
    hessian: Floats | None


@dataclass(frozen=True, eq=False)
class Totals:
    """The sums over a program's rows that do not depend on theta."""

    observed: Floats  # the moments of the rows' own labels
    least_mass: float
    mass: float
    count: float
    prior_loss: float  # the prior's log loss on those labels
    value_at_zero: float  # the dual's, at theta = 0

    @classmethod
    def of(cls, design: Design, rows: Rows) -> Totals:
        def sums(block: Block) -> tuple[Any, ...]:
            outcome, mass, loss, at_zero = design.outcome, block.mass, 0.0, 0.0
            if block.offset is None:
                at_zero = outcome.log_partition_at_zero * mass.sum()
            else:
                loss = float(mass @ outcome.loss_and_slope(block.offset.copy(), block.labels)[0])
            weights = outcome.statistics(block.labels)[design.used_logits] * mass
            columns = block.columns.backward(weights)
            return columns, [mass.min()], mass.sum(), block.counts.sum(), loss, at_zero

        columns, least, *others = rows.reduce(sums)
        return cls(design.moments(columns), float(min(least)), *map(float, others))


@dataclass(frozen=True, eq=False)
class Program:
    design: Design
    rows: Rows
    totals: Totals
    terms: tuple[Term, ...]
    is_labelled: bool
    anchor: Floats  # where solvers start, and what theta keeps in directions left free
    as_given: Basis | None = None  # that of the columns before `without_noise`

    @cached_property
    def spans(self) -> list[tuple[Term, slice]]:
        """Each term, with its place in theta."""
        starts = np.cumsum([0, *(len(term.unit) for term in self.terms)]).tolist()
        return list(zip(self.terms, map(slice, starts, starts[1:]), strict=True))

    @cached_property
    def kinked(self) -> list[tuple[slice, NumericSet]]:
        """The sets that are not smooth, with their places."""
        return [(span, term.set) for term, span in self.spans if not term.set.is_smooth]

    def joined(self, part: Callable[[Term, slice], Any]) -> Floats:
        """One vector in the order of theta, from a part for each term."""
        vector = np.empty(self.design.size)
        for term, span in self.spans:
            vector[span] = part(term, span)
        return vector

    @cached_property
    def centre(self) -> Floats:
        return self.joined(lambda term, _: term.centre)

    @cached_property
    def unit(self) -> Floats:
        return self.joined(lambda term, _: term.unit)

    @cached_property
    def ridge(self) -> Floats:
        return self.joined(lambda term, _: term.set.ridge)

    @cached_property
    def pull(self) -> Floats:
        return self.joined(lambda term, _: term.set.pull)

    @cached_property
    def floor(self) -> float:
        """No feasible program has an optimum below its least entropy, less its highest charges."""
        reach = 2 * self.design.n_logits * self.unit + np.abs(self.centre)
        charge = sum(term.set.most_payment(reach[span]) for term, span in self.spans)
        outcome = self.design.outcome
        (least,) = self.rows.reduce(lambda b: (outcome.least_entropy(b.mass, b.offset),))
        return least - 2 * charge - self.totals.mass

    @property
    def is_native(self) -> bool:
        """Whether every set has its operators in NumPy, so that a Newton step needs no cvxpy."""
        return all(term.set.is_native for term in self.terms)

    @property
    def may_be_infeasible(self) -> bool:
        return not all(term.is_match for term in self.terms)

    def with_sets(self, sets: Iterable[NumericSet]) -> Program:
        pairs = zip(self.terms, sets, strict=True)
        return replace(self, terms=tuple(replace(term, set=new) for term, new in pairs))

    def unpaid(self) -> Program:
        """With each set as all the residuals that it allows, and no payment."""
        return self.with_sets(term.set.unpaid() for term in self.terms)

    def violation(self, residual: Floats) -> float:
        """The furthest that any moment lies outside its set, in its own unit."""
        return max((term.violation(residual[span]) for term, span in self.spans), default=0.0)

    def names_along(self, direction: Floats) -> list[str]:
        """The terms that have a real part in this direction of theta."""
        size = np.abs(direction * self.unit)
        return [term.name for term, span in self.spans if size[span].max() > 1e-3 * size.max()]

    def first_row(self) -> RowFunction:
        """The function of one row, which is of the same kind as every other's."""
        return self.design.row(self.rows.first())

    def whole_row(self) -> RowFunction:
        """The function of all the rows at once."""
        parts = self.rows.gather(lambda block: block.limited)
        if parts[0] is None:
            return self.design.outcome
        centre = np.hstack([part.centre for part in parts])
        return limited(self.design.outcome, centre, parts[0].gamma)

    def admissible(self, theta: Floats) -> Floats:
        """The nearest theta at which the dual is finite."""
        return self.joined(lambda term, span: -term.set.admissible(-theta[span]))

    def penalty(self, theta: Floats, near: Floats) -> float:
        """The sum of the sets' dual terms. `near` is a residual close to the optimal one."""
        return sum(term.set.dual_term(-theta[span], near[span]) for term, span in self.spans)

    def objective(self, at: Evaluation) -> float:
        return at.value + self.penalty(at.theta, at.residual)

    def gradient(self, at: Evaluation) -> Floats:
        """That of the dual's smooth part, with the ridges."""
        return at.residual + self.ridge * at.theta - self.pull

    def slope_towards(self, at: Evaluation, point: Floats) -> float:
        """The dual's slope along a step, with the sets' kinks replaced by their chord."""
        step = point - at.theta
        rise = self.penalty(point, at.residual) - self.penalty(at.theta, at.residual)
        return float(at.residual @ step + rise - step**2 @ self.ridge / 2)

    def rounding(self, at: Evaluation) -> float:
        """The error in the dual's value. A conic solver's part of it is far less exact."""
        size = abs(at.value) + np.abs(at.theta) @ (self.unit + np.abs(self.centre))
        return float(64 * np.finfo(float).eps * size * (1 if self.is_native else 1e4))

    def evaluate(self, theta: Floats, *, hessian: bool = False) -> Evaluation:
        """Value, gradient and perhaps Hessian, in one pass over the rows.

        Each row is measured from its own label. So a heavy row that is fitted well adds no
        rounding error, which would drown the light ones.
        """
        design = self.design
        coefficients = design.for_eta(theta)

        def sums(block: Block) -> tuple[Any, ...]:
            row = design.row(block)
            if not hessian and (panel := block.columns.only_panel()):
                (cells, rho), rows = panel, (block.offset, block.labels, block.mass)
                if fused := row.fused_sums(cells, rho, coefficients, *rows):
                    return *fused, np.zeros(0)
            eta, gram = block.eta(coefficients), np.zeros(0)
            if hessian:
                entries = row.curvature(row.means(eta))
                gram = block.columns.gram(entries, block.mass, design.order)
            loss, slope = row.loss_and_slope(eta, block.labels)
            slope *= block.mass
            return block.mass @ loss, block.columns.backward(slope), gram

        loss, columns, gram = self.rows.reduce(sums)
        shift = self.totals.observed - self.centre  # exactly 0 for a Match on its own rows
        return Evaluation(
            theta.copy(),
            float(loss - self.totals.prior_loss + theta @ shift),
            design.gradient(columns) + shift,
            design.hessian(gram) if hessian else None,
        )

    def predicting(self, theta: Floats) -> Callable[[Block], Floats]:
        """The function that gives a block's predictions under theta."""
        design, coefficients = self.design, self.design.for_eta(theta)
        return lambda block: design.row(block).means(block.eta(coefficients))

    def predictions(self, theta: Floats) -> Floats:
        """Those of all the rows, in one array."""
        return np.hstack(self.rows.gather(self.predicting(theta)))

    def moments(self, means: Callable[[Block], Floats]) -> Floats:
        """The moments under any predictions."""
        return moments_on(self.design, self.rows, means)

    def largest_move(self, theta: Floats, other: Floats) -> float:
        """The largest change in any prediction between two values of theta."""
        before, after = self.predicting(theta), self.predicting(other)
        distance = self.design.outcome.distance
        return self.rows.largest(lambda block: distance(before(block), after(block)).max())

    def largest_shift(self, step: Floats) -> float:
        """A bound on that change for a step from any theta, from the natural parameters alone."""
        outcome, coefficients = self.design.outcome, self.design.for_eta(step)
        return self.rows.largest(lambda b: outcome.largest_move(b.columns.forward(coefficients)))

    @cached_property
    def subsample(self) -> Program | None:
        """The program of a small share of the rows, if there are enough for that to pay."""
        n_rows = self.rows.n_rows
        stride = n_rows // max(n_rows // _SAMPLE_SHARE, _ROWS_PER_COLUMN * self.design.width, 1000)
        if stride < 4 or not self.rows.in_memory:
            return None
        # One random row from each stretch of rows: sorted, so a memory map is read in order.
        offsets = np.random.default_rng(0).integers(stride, size=n_rows // stride)
        return self.on(self.rows.take(np.arange(len(offsets)) * stride + offsets))

    @cached_property
    def basis(self) -> Basis | None:
        """A well-conditioned one, if the columns barely span a direction that no ridge holds."""
        unheld = np.flatnonzero(self.ridge * self.totals.mass < _SLIGHT_RIDGE * self.unit**2)
        if len(unheld) < 2:
            return None
        return find_basis(self.design, self.rows, getattr(self.subsample, "rows", None), unheld)

    def without_noise(self) -> Program:
        """With columns that are collinear but for rounding error made exactly so."""
        if self.basis is None or self.basis.mixing.diagonal().all():
            return self
        return replace(self, design=self.design.mixed(self.basis.mixing), as_given=self.basis)

    def on(self, rows: Rows) -> Program:
        """The same program on other rows. Labels give a Match its new centre."""
        totals = Totals.of(self.design, rows)
        terms = tuple(
            replace(term, centre=totals.observed[s]) if term.is_match and self.is_labelled else term
            for term, s in self.spans
        )
        return replace(self, rows=rows, totals=totals, terms=terms)


def moments_on(design: Design, rows: Rows, means: Callable[[Block], Floats]) -> Floats:
    used = design.used_logits
    (sums,) = rows.reduce(lambda b: (b.columns.backward(means(b)[used] * b.mass),))
    return design.moments(sums)
