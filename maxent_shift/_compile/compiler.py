"""Declarations and samples become programs: one on the source rows, one on the target rows.

A statement about the target must hold on the target rows themselves. So the other constraints are
solved on the source rows first, and then carried to the target rows with their centres moved.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from .._base.arrays import Floats
from .._base.checks import blaming
from .._constraints.kinds import Constraint
from .._data.samples import Samples
from .._populations.base import Setting
from .._program.design import ConstraintRows, Design
from .._program.program import Program, Term, observed_moments
from .fitted import FittedConstraint, WeightedRows
from .statements import Statement, Support, fit_statement


@dataclass(frozen=True, eq=False)
class Compilation:
    setting: Setting
    source: Support
    target: Support | None
    statements: tuple[Statement, ...]
    # Work on the rows, shared with the variants of this compilation.
    _carried: dict[FittedConstraint, ConstraintRows] = field(default_factory=dict)
    _designs: dict[tuple[ConstraintRows, ...], tuple[Design, Floats]] = field(default_factory=dict)

    @property
    def samples(self) -> Samples:
        return self.setting.samples

    @property
    def classes(self) -> np.ndarray:
        assert self.samples.labels is not None
        return self.samples.labels.classes

    @property
    def has_two_steps(self) -> bool:
        return any(statement.on_target for statement in self.statements)

    def variant(self, statements: Sequence[Statement]) -> Compilation:
        """The same rows under other statements."""
        return replace(self, statements=tuple(statements))

    @cached_property
    def source_program(self) -> Program:
        """Every constraint but the statements about the target."""
        assert self.samples.labels is not None
        statements = [statement for statement in self.statements if not statement.on_target]
        rows, labels = tuple(s.rows for s in statements), self.samples.labels.codes
        if rows not in self._designs:
            design = Design(rows, len(labels), len(self.classes))
            self._designs[rows] = design, observed_moments(design, self.source.mass, labels)
        design, observed = self._designs[rows]
        terms = tuple(
            _term(s, observed[start : start + s.rows.size] if s.value is None else s.value)
            for s, start in zip(statements, design.starts, strict=False)
        )
        anchor = np.zeros(design.size)
        return Program(design, terms, self.source.mass, self.source.counts, labels, anchor)

    def target_program(self, first_theta: Floats) -> Program:
        """The whole spec on the target rows, given the source program's solution."""
        self.samples.required_target("This question")
        assert self.target is not None
        first, target = self.source_program, self.target
        residual = first.evaluate(first_theta).residual
        solved = {
            term.name: (first_theta[span], _settled(term, first_theta[span], residual[span]))
            for term, span in first.each()
        }
        design = Design(
            list(map(self._on_target, self.statements)), len(target.mass), len(self.classes)
        )
        terms = tuple(
            _term(s, np.zeros(s.rows.size) if s.value is None else s.value) for s in self.statements
        )
        program = Program(design, terms, target.mass, target.counts, None, np.zeros(design.size))
        anchor = program.joined(lambda term, _: solved[term.name][0] if term.name in solved else 0)
        moments = program.evaluate(anchor).residual + program.centre
        moved = tuple(
            replace(term, centre=moments[span] - solved[term.name][1])
            if term.name in solved
            else term
            for term, span in program.each()
        )
        return replace(program, terms=moved, anchor=anchor)

    def _on_target(self, statement: Statement) -> ConstraintRows:
        assert self.target is not None
        if statement.on_target:
            return statement.rows
        if statement.fitted not in self._carried:
            with blaming(statement.name):
                self._carried[statement.fitted] = statement.fitted.on(
                    self.target.rows, self.classes
                )
        return self._carried[statement.fitted]


def _term(statement: Statement, centre: Floats) -> Term:
    unit = statement.layout.unit
    return Term(statement.name, statement.region, centre, unit, statement.value is None)


def _settled(term: Term, theta: Floats, residual: Floats) -> Floats:
    """The residual, moved by its rounding error to where theta is exactly optimal.

    Otherwise that error would drive theta along the directions that the target rows leave free.
    """
    if term.region._ridge():
        return -term.region._ridge() * theta
    pull = theta * term.unit**2 if term.region._is_separable else theta * term.unit.min() ** 2
    return term.region._project(residual - pull if term.region._is_native else residual)


def compile_constraints(
    constraints: Mapping[str, Constraint], setting: Setting, log_ratio: Floats
) -> Compilation:
    samples = setting.samples
    mass = np.exp(-log_ratio)
    mass *= samples.weights / samples.weights.sum()
    source = Support(WeightedRows(samples.source, setting.ratio, log_ratio), mass, samples.weights)
    target = None
    if samples.target is not None:
        counts = np.ones(samples.target.n_rows)
        target = Support(WeightedRows(samples.target, setting.ratio), counts / len(counts), counts)
    statements = []
    for name, declared in constraints.items():
        with blaming(name):
            statements.append(fit_statement(declared, name, setting, source, target))
    return Compilation(setting, source, target, tuple(statements))
