"""The numeric program that feeds every solver and the certificate.

primal   maximise  sum_i mass_i H(p_i)   with  moments_j(p) - centre_j in set_j
dual     minimise  sum_i mass_i logsumexp z_i - theta . centre + sum_j support_j(-theta_j)
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from .._base.arrays import Bools, Floats, Ints
from .._base.blocks import map_blocks, sum_blocks
from .._outcomes.softmax import second_class_and_partition, softmax, softmax_and_partition
from .._sets.base import BaseSet
from .design import Design

_SAMPLE_SHARE = 16
_ROWS_PER_COLUMN = 60


@dataclass(frozen=True, eq=False)
class Term:
    """One constraint in numbers."""

    name: str
    region: BaseSet
    centre: Floats
    unit: Floats  # each moment's typical size, which takes the units out of tolerances
    is_match: bool

    def binding(self, theta: Floats) -> Bools:
        """Which of its multipliers are more than a solver's rounding error."""
        return np.abs(theta * self.unit) > 1e-7


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The smooth part of the dual at one theta. Its gradient is `residual`."""

    theta: Floats
    value: float
    residual: Floats  # moments less centres
    hessian: Floats | None


@dataclass(frozen=True, eq=False)
class Program:
    design: Design
    terms: tuple[Term, ...]
    mass: Floats
    counts: Floats  # how many rows each row stands for
    labels: Ints | None  # of source rows
    anchor: Floats  # where solvers start, and what theta keeps in directions left free
    _latest: list[Evaluation] = field(default_factory=list, init=False)

    def each(self) -> Iterator[tuple[Term, slice]]:
        """Each term, with its place in theta."""
        starts = self.design.starts.tolist()
        return zip(self.terms, map(slice, starts, starts[1:]), strict=True)

    def joined(self, part: Callable[[Term, slice], Any]) -> Floats:
        """One vector in the order of theta, from a part for each term."""
        vector = np.empty(self.design.size)
        for term, span in self.each():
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
        return self.joined(lambda term, _: term.region._ridge())

    @cached_property
    def total_mass(self) -> float:
        return float(self.mass.sum())

    @property
    def is_native(self) -> bool:
        """Whether every set has its operators in NumPy, so that a Newton step needs no cvxpy."""
        return all(term.region._is_native for term in self.terms)

    @property
    def may_be_infeasible(self) -> bool:
        return not all(term.is_match for term in self.terms)

    def admissible(self, theta: Floats) -> Floats:
        """The nearest theta at which the dual is finite."""
        return self.joined(lambda term, span: -term.region._admissible(-theta[span]))

    def penalty(self, theta: Floats, near: Floats) -> float:
        """The sum of the support functions. `near` is a residual close to the optimal one."""
        return sum(term.region._support(-theta[span], near[span]) for term, span in self.each())

    def evaluate(self, theta: Floats, *, hessian: bool = False) -> Evaluation:
        """Value, gradient and perhaps Hessian, in one pass over the rows."""
        for latest in self._latest:  # a certificate asks for what a solver's last pass computed
            if np.array_equal(latest.theta, theta) and (latest.hessian is not None or not hessian):
                return latest
        design, contrasts = self.design, self.design.contrasts(theta)

        def sums(rows: slice) -> tuple[Any, ...]:
            chunk, mass = design.chunk(rows), self.mass[rows]
            if design.n_classes == 2 and design.first_class == 1 and not hessian:
                second, partition = second_class_and_partition(chunk.forward(contrasts))
                return mass @ partition, chunk.backward(np.multiply(second, mass, out=second)), 0.0
            proba, partition = softmax_and_partition(chunk.forward(contrasts))
            columns = chunk.backward(proba[design.first_class :] * mass)
            return mass @ partition, columns, chunk.covariance(proba, mass) if hessian else 0.0

        value, columns, covariance = sum_blocks(sums, design.blocks)
        if design.first_class == 0:
            value += design.coefficients(theta)[0] @ columns.sum(axis=0)
        evaluation = Evaluation(
            theta.copy(),
            float(value - theta @ self.centre),
            design.moments(columns) - self.centre,
            design.hessian(covariance) if hessian else None,
        )
        self._latest[:] = [evaluation]
        return evaluation

    def largest_move(self, theta: Floats, other: Floats) -> float:
        """The largest change in any probability between two values of theta."""
        design = self.design
        both = np.vstack([design.contrasts(theta), design.contrasts(other)])

        def largest(rows: slice) -> float:
            before, after = np.split(design.chunk(rows).forward(both), 2)
            return float(np.abs(softmax(after) - softmax(before)).max())

        return float(np.max(map_blocks(largest, design.blocks)))

    def largest_shift(self, step: Floats) -> float:
        """A bound on how far a step can move any probability, from the logits alone."""
        contrasts = self.design.contrasts(step)

        def largest(rows: slice) -> float:
            change = self.design.chunk(rows).forward(contrasts)
            return float(np.maximum(change.max(), 0) - np.minimum(change.min(), 0))

        return float(np.max(map_blocks(largest, self.design.blocks))) / 4

    @cached_property
    def sample(self) -> Program | None:
        """The program of a small share of the rows, if there are enough for that to pay."""
        design = self.design
        size = max(design.n_rows // _SAMPLE_SHARE, _ROWS_PER_COLUMN * design.width, 1000)
        stride = design.n_rows // size
        if stride < 4:
            return None
        # One random row from each stretch of rows: sorted, so a memory map is read in order.
        size = design.n_rows // stride
        return self.take(
            np.arange(size) * stride + np.random.default_rng(0).integers(stride, size=size)
        )

    def take(self, rows: Ints) -> Program:
        """The program of some rows, as if they were all. Labels give a Match its new centre."""
        design, counts = self.design.take(rows), self.counts[rows]
        mass = self.mass[rows] * (self.counts.sum() / counts.sum())
        if self.labels is None:
            return Program(design, self.terms, mass, counts, None, self.anchor)
        labels = self.labels[rows]
        observed = observed_moments(design, mass, labels)
        terms = tuple(
            replace(term, centre=observed[span]) if term.is_match else term
            for term, span in self.each()
        )
        return Program(design, terms, mass, counts, labels, self.anchor)


def margins(design: Design, theta: Floats) -> Floats:
    """Each later class's logit less the first's; classes run down."""
    return _products(design, design.contrasts(theta))


def logits(design: Design, theta: Floats) -> Floats:
    """Every class's logit; classes run down."""
    return _products(design, design.coefficients(theta))


def _products(design: Design, coefficients: Floats) -> Floats:
    parts = map_blocks(lambda rows: design.chunk(rows).forward(coefficients), design.blocks)
    return np.hstack(parts)


def weighted_moments(design: Design, weights: Callable[[slice], Floats]) -> Floats:
    """The moments under masses for each class and row, supplied by block.

    A first class that has no features may be left out.
    """

    def sums(rows: slice) -> tuple[Floats]:
        return (
            design.chunk(rows).backward(weights(rows)[design.first_class - design.n_classes :]),
        )

    return design.moments(sum_blocks(sums, design.blocks)[0])


def observed_moments(design: Design, mass: Floats, labels: Ints) -> Floats:
    """The labelled rows' own moments."""
    classes = np.arange(design.first_class, design.n_classes)[:, None]
    return weighted_moments(design, lambda rows: (labels[rows] == classes) * mass[rows])
