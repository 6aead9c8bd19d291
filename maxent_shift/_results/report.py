"""What a solution reports about each constraint, and about the input."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._base.arrays import Floats
from .._base.errors import listed
from .._base.printing import Printable, Section
from .._base.records import record
from .._compile.compiler import Compilation
from .._compile.fitted import WeightedRows
from .._compile.statements import Statement
from .._data.column import Categories
from .._data.samples import Samples
from .._program.design import Design
from .._program.program import Program, Term, weighted_moments
from .._sets.sets import Ball, Box
from .._solve.certificate import violation_of
from .predictor import Predictor


@record("constraint_report")
@dataclass(frozen=True, repr=False, eq=False)
class ConstraintReport(Printable):
    """One constraint at the solution, measured on its own rows.

    Attributes:
        name: The constraint's name.
        description: Its features, set and population, as declared.
        rows: Which rows the moments are taken on.
        moment_names: A name for each entry.
        moments: The model's moments.
        centre: The labelled sample's moments for a `Match`; the stated value, or 0, otherwise.
        lower: The lowest moments that the set allows, if it is a box; otherwise None.
        upper: The highest.
        radius: The set's radius, if it is a 1-norm or 2-norm ball; otherwise None.
        multipliers: This constraint's part of theta.
        binding: Whether any multiplier differs from 0.
        violation: How far the moments lie outside the set, as in the certificate.
        sample_moments: For an `Expect` over a population given by a sample, the model's means
            on that sample's own rows; otherwise None.
        notes: What else a reader should know.
    """

    name: str
    description: str
    rows: str
    moment_names: tuple[str, ...]
    moments: Floats
    centre: Floats
    lower: Floats | None
    upper: Floats | None
    radius: float | None
    multipliers: Floats
    binding: bool
    violation: float
    sample_moments: Floats | None
    notes: tuple[str, ...]

    @property
    def residual(self) -> Floats:
        """Moments less centre."""
        return self.moments - self.centre

    @property
    def _clean(self) -> Floats:
        """The multipliers for printing, without a solver's rounding error."""
        size = np.abs(self.multipliers)
        return np.where(self.binding & (size > 1e-10 * size.max()), self.multipliers, 0.0)

    def _sections(self, most: int | None = None) -> list[Section]:
        columns: dict[str, Any] = {"model": self.moments, "on its sample": self.sample_moments}
        if self.centre.any():
            # Rounding error would only clutter the column.
            noise = np.abs(self.residual) < 1e-9 * np.abs(self.centre).max()
            columns |= {"centre": self.centre, "residual": np.where(noise, 0.0, self.residual)}
        columns |= {"lower": self.lower, "upper": self.upper, "multiplier": self._clean}
        columns = {title: values for title, values in columns.items() if values is not None}
        shown = np.sort(np.argsort(-np.abs(self.multipliers), kind="stable")[:most])
        rows = [(self.moment_names[i], *(float(v[i]) for v in columns.values())) for i in shown]
        state = "Binding" if self.binding else "Slack"
        notes = [f"{state}. Measured on {self.rows}; violation {self.violation:.1e}.", *self.notes]
        if hidden := len(self.moments) - len(shown):
            notes.append(
                f"{hidden} moments with smaller multipliers are not shown. "
                f"Print .constraints[{self.name!r}] for all."
            )
        return [Section(f"{self.name}: {self.description}", ("moment", *columns), rows, notes)]


def constraint_reports(
    compilation: Compilation, program: Program, predictor: Predictor, first_theta: Floats | None
) -> dict[str, ConstraintReport]:
    """`first_theta` is the source program's solution, where `program` is on the target rows."""
    theta = predictor.theta
    residual = program.evaluate(theta).residual
    own = {} if first_theta is None else _on_source_rows(compilation, predictor, first_theta)
    reports = {}
    for statement, (term, span) in zip(compilation.statements, program.each(), strict=True):
        measured, error, notes = own.get(term.name, (term, residual[span], ()))
        report = _report(statement, measured, error, theta[span], predictor)
        reports[term.name] = replace(report, notes=notes)
        if statement.value is not None and not statement.on_target:
            caution = (
                "This mean is taken on the reweighted source rows. It can be several points from "
                "the mean on that population's own rows."
            )
            on_sample = _on_own_sample(compilation, statement, predictor)
            reports[term.name] = replace(report, notes=(*notes, caution), sample_moments=on_sample)
    return reports


def _report(
    statement: Statement, term: Term, residual: Floats, theta: Floats, predictor: Predictor
) -> ConstraintReport:
    rows = "the target rows" if statement.on_target else "the source rows"
    box = term.region if isinstance(term.region, Box) else None
    return ConstraintReport(
        name=term.name,
        description=statement.description,
        rows=rows,
        moment_names=statement.fitted.moment_names(predictor.classes),
        moments=term.centre + residual,
        centre=term.centre.copy(),
        lower=None if box is None else term.centre + box.lower,
        upper=None if box is None else term.centre + box.upper,
        radius=term.region.radius if isinstance(term.region, Ball) else None,
        multipliers=theta,
        binding=bool(term.binding(theta).any()),
        violation=violation_of(term, residual),
        sample_moments=None,
        notes=(),
    )


def _on_source_rows(
    compilation: Compilation, predictor: Predictor, first_theta: Floats
) -> dict[str, tuple[Term, Floats, tuple[str, ...]]]:
    first = compilation.source_program
    proba = predictor.proba(compilation.samples.source).T * first.mass
    residual = weighted_moments(first.design, lambda rows: proba[:, rows]) - first.centre
    drift = np.abs(residual - first.evaluate(first_theta).residual)
    found: dict[str, tuple[Term, Floats, tuple[str, ...]]] = {}
    for term, span in first.each():
        note = (
            "The certificate covers this constraint as carried to the target rows. The statements "
            f"about the target made its source moments drift by up to {drift[span].max():.2g}."
        )
        found[term.name] = term, residual[span], (note,)
    return found


def _on_own_sample(
    compilation: Compilation, statement: Statement, predictor: Predictor
) -> Floats | None:
    table = statement.declared._population()._own_rows(compilation.samples)
    groups = statement.fitted.groups
    if table is None or groups is None:
        return None
    counts = np.bincount(groups.codes(table) + 1, minlength=len(groups.names) + 1)[1:]
    fitted = replace(statement.fitted, group_masses=np.maximum(counts, 1.0))
    rows = replace(fitted.on(WeightedRows(table, predictor.ratio), predictor.classes), rho=None)
    proba = predictor.proba(table).T
    means = weighted_moments(Design([rows], table.n_rows, len(proba)), lambda part: proba[:, part])
    return np.where(np.repeat(counts, len(means) // len(counts)) > 0, means, np.nan)


def input_notes(samples: Samples) -> tuple[str, ...]:
    """What was done about missing cells and rare categories."""
    notes = []
    for whose, table in (("source", samples.source), ("target", samples.target)):
        if table is not None and (missing := table.missing_cells()):
            counts = ", ".join(f"{name}: {count}" for name, count in list(missing.items())[:12])
            notes.append(
                f"{sum(missing.values())} missing cells in the {whose} rows ({counts}"
                f"{', ...' if len(missing) > 12 else ''}). Built-in features and weightings fill "
                "them with the mean, or the commonest category, of the fitted rows."
            )
    unlabelled: list[str] = []
    once: list[str] = []
    for name, levels in samples.encoded_levels().items():
        column = samples.source.column(name)
        assert isinstance(column, Categories)
        seen = np.bincount(column.recoded(levels) + 1, minlength=len(levels) + 1)[1:]
        unlabelled += [f"{name}={level}" for level, n in zip(levels, seen, strict=True) if n == 0]
        once += [f"{name}={level}" for level, n in zip(levels, seen, strict=True) if n == 1]
    if unlabelled:
        notes.append(f"Categories only in the target, with no labels: {listed(unlabelled)}.")
    if once:
        notes.append(f"Categories seen once in the source: {listed(once)}.")
    return tuple(notes)
