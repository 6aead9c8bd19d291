"""What a solution reports about each constraint, and its notes on the input and the stages."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from .._base.arrays import Floats
from .._base.errors import listed
from .._base.printing import Printable, Section
from .._base.records import record
from .._compile.fitted import HiddenSelection
from .._compile.stages import Compilation, SolvedStage, Stage
from .._compile.statements import Statement
from .._compile.weighted import WeightedSample
from .._data.identifiers import is_stand_in
from .._data.table import Chunk, Table, some_rows
from .._populations import RatioPower
from .._program.program import moments_on
from .._program.rows import Block
from .._sets.numeric import NumericSet
from .._solve.certificate import gap_shares
from .predictor import Predictor
from .serial import record_tag

_ROUNDING = 1e-7  # of a multiplier times its unit
_BROKEN = 1e-5  # a violation that no solver's tolerance explains


@record("constraint_report")
class ConstraintReport(Printable):
    """One constraint at the solution, as it was certified.

    An `Expect` that a later stage overrides is measured again, under the final model.

    Attributes:
        name: The constraint's name.
        description: Its features, set and population, as declared.
        rows: Which rows the moments are taken on.
        moment_names: A name for each entry.
        moments: The model's moments.
        centre: The labelled sample's moments for a `Match`; the stated value, or 0, otherwise.
            A constraint that was carried to the target rows has its moved centre.
        lower: The lowest moments that the set allows, if it is a box; otherwise None.
        upper: The highest.
        radius: The set's radius, if it is a 1-norm or 2-norm ball; otherwise None.
        multipliers: This constraint's part of theta.
        binding: Whether any multiplier differs from 0.
        violation: How far the moments lie outside the set, as in the certificate.
        sample_moments: For an `Expect` over a population given by a sample, the model's means
            on that sample's own rows; otherwise None.
        notes: What else a reader should know.
        gap: This constraint's share of its stage's duality gap. The shares add up to the gap, and
            away from the optimum one can be negative. NaN in a file of format 1.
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
    gap: float = math.nan
    _hard: bool = False  # these two let a later `given` keep the statement
    _set: NumericSet | None = None

    @property
    def residual(self) -> Floats:
        """Moments less centre."""
        return self.moments - self.centre

    def _columns(self) -> dict[str, Any]:
        return {
            "constraint": self.name,
            "moment": self.moment_names,
            "model": self.moments,
            "centre": self.centre,
            "residual": self.residual,
            "lower": self.lower,
            "upper": self.upper,
            "multiplier": self.multipliers,
            "on_its_sample": self.sample_moments,
        }

    def _sections(self, most: int | None = None) -> list[Section]:
        columns: dict[str, Any] = {"model": self.moments, "on its sample": self.sample_moments}
        if self.centre.any():
            # Rounding error would only clutter the column.
            noise = np.abs(self.residual) < 1e-9 * np.abs(self.centre).max()
            columns |= {"centre": self.centre, "residual": np.where(noise, 0.0, self.residual)}
        columns |= {"lower": self.lower, "upper": self.upper}
        columns["multiplier"] = printed_multipliers(self)
        columns = {title: values for title, values in columns.items() if values is not None}
        shown = np.sort(np.argsort(-np.abs(self.multipliers), kind="stable")[:most])
        rows = [(self.moment_names[i], *(float(v[i]) for v in columns.values())) for i in shown]
        state = "Binding" if self.binding else "Slack"
        notes = [f"{state}. Measured on {self.rows}; violation {self.violation:.1e}.", *self.notes]
        if unshown := len(self.moments) - len(shown):
            notes.append(
                f"{unshown} moments with smaller multipliers are not shown. "
                f"Print .constraints[{self.name!r}] for all."
            )
        header = ("moment", *columns) if rows else ()
        return [Section(f"{self.name}: {self.description}", header, rows, notes)]


def printed_multipliers(report: ConstraintReport) -> Floats:
    """The multipliers without a solver's rounding error."""
    size = np.abs(report.multipliers)
    return np.where(report.binding & (size > 1e-10 * size.max(initial=0)), report.multipliers, 0.0)


def constraint_reports(
    solved: Sequence[SolvedStage], predictor: Predictor
) -> tuple[dict[str, ConstraintReport], list[str]]:
    """Each constraint as the last certificate that covers it saw it, and doubts about them.

    An Expect that later stages override is instead measured under the final model.
    """
    reports: dict[str, ConstraintReport] = {}
    last, doubts = solved[-1], []
    joint = ', or use statements="joint" to hold all together' * (
        solved[0].program.is_labelled and not last.stage.hidden
    )
    for each in solved:
        program, at, final = each.program, each.answer.at, each.answer.at.residual
        if each is not last:
            final = _moments(each.stage, predictor) - program.centre
        shares = gap_shares(program, at)
        if math.isinf(each.answer.certificate.gap):  # a user's theta may lie outside the domain
            inside = np.isclose(program.admissible(at.theta), at.theta)
            shares |= {term.name: math.inf for term, s in program.spans if not inside[s].all()}
        for statement, (term, span) in zip(each.stage.statements, program.spans, strict=True):
            notes = list(reports[term.name].notes if term.name in reports else _caveats(statement))
            residual, ends = at.residual[span], term.set.ends
            violation = term.violation(final[span])
            if each is not last:
                drift = np.abs(final[span] - residual).max()
                how = " and carried here, with its centre moved" * last.stage.carries
                notes.append(
                    f"It was solved on {each.rows}{how}. Back on {each.rows}, the later statements "
                    f"made its moments drift by up to {drift:.2g}, to a violation of "
                    f"{violation:.1e}."
                )
            if each is not last and last.stage.overrides and not term.is_match:
                if violation > term.violation(residual) + _BROKEN:
                    doubts.append(
                        f"The statement {term.name!r} no longer holds on {each.rows}: those after "
                        f"it moved its means by up to {drift:.2g}. Widen their sets{joint}."
                    )
                residual = final[span]
            reports[term.name] = ConstraintReport(
                name=term.name,
                description=statement.description,
                rows=each.rows,
                moment_names=statement.fitted.moment_names(predictor.outcome),
                moments=term.centre + residual,
                centre=term.centre.copy(),
                lower=None if ends is None else term.centre + ends[0],
                upper=None if ends is None else term.centre + ends[1],
                radius=term.set.radius,
                multipliers=at.theta[span] + 0.0,
                binding=bool((np.abs(at.theta[span] * term.unit) > _ROUNDING).any()),
                violation=term.violation(residual),
                sample_moments=_on_population_rows(statement, predictor),
                notes=tuple(notes),
                gap=shares[term.name],
                _hard=term.set.is_hard,
                _set=term.set if record_tag(term.set) else None,
            )
    reports = {fitted.name: reports[fitted.name] for fitted in predictor.constraints}
    if hidden := last.stage.hidden:
        reports[hidden.name] = _hidden_report(last, hidden)
    return reports, doubts


def _hidden_report(solved: SolvedStage, hidden: HiddenSelection) -> ConstraintReport:
    """It has no moments. It binds if it holds back some row's prediction."""
    program, outcome = solved.program, solved.stage.outcome
    coefficients = program.design.for_eta(solved.answer.at.theta)

    def held_mass(block: Block) -> tuple[float]:
        eta = block.eta(coefficients)
        moves = np.abs(outcome.eta_of(program.design.row(block).means(eta)) - eta)
        is_held = (moves > _BROKEN).any(axis=0) & outcome.possible(eta).all(axis=0)
        return (float(block.mass @ is_held),)

    share = program.rows.reduce(held_mass)[0] / program.totals.mass
    note = (
        f"Each row's rule stays within a factor of {hidden.gamma:g} of the source's, on new rows "
        f"too. That holds back {share:.1%} of these rows. For what else it allows, see bounds."
    )
    fields: dict[str, Any] = dict.fromkeys(("lower", "upper", "radius", "sample_moments"))
    fields |= dict.fromkeys(("moments", "centre", "multipliers"), np.zeros(0))
    fields |= {"binding": bool(share > 0), "violation": 0.0, "gap": 0.0, "notes": (note,)}
    return ConstraintReport(hidden.name, f"Hidden({hidden.gamma:g})", solved.rows, (), **fields)


def _caveats(statement: Statement) -> list[str]:
    is_own = statement.sample.labels is None or statement.fitted.population.is_source
    if statement.value is None or is_own:
        return []
    return [
        "This mean is taken on the reweighted source rows. It can be several points from the mean "
        "on that population's own rows, where statements=\"override\" holds a Generalization's."
    ]


def _moments(stage: Stage, predictor: Predictor) -> Floats:
    """Those of a stage's statements, under the final model."""
    outcome, fitted = predictor.outcome, [statement.fitted for statement in stage.statements]
    design, rows = stage.sample.under(predictor.eta_on, fitted, outcome)
    return moments_on(design, rows, lambda block: outcome.means(cast(Floats, block.offset)))


def _on_population_rows(statement: Statement, predictor: Predictor) -> Floats | None:
    table, groups = statement.population_rows, statement.fitted.groups
    if table is None or groups is None:
        return None
    sample = WeightedSample("population", statement.sample.like(table), np.ones(table.n_rows))
    masses = np.bincount(groups.codes(table) + 1, sample.mass, len(groups.names) + 1)[1:]
    # On its own rows, a population needs no rho.
    fitted = replace(
        statement.fitted, population=RatioPower(0.0), group_masses=np.where(masses, masses, 1.0)
    )
    stage = Stage(sample, (replace(statement, fitted=fitted),), predictor.outcome)
    means = _moments(stage, predictor)
    return np.where(np.repeat(masses, len(means) // len(masses)) > 0, means, np.nan)


def dispersion_of(solved: SolvedStage) -> float:
    """Pearson's, if the outcome's variance follows from its mean and y clearly varies more."""
    program, outcome = solved.program, solved.stage.outcome
    if not (outcome.can_be_overdispersed and program.is_labelled):
        return 1.0
    predict = program.predicting(solved.answer.at.theta)

    def sums(block: Block) -> tuple[Any, ...]:
        errors = outcome.statistics(block.labels) - (means := predict(block))
        squares, variances = errors[-1] ** 2, outcome.variances(means)[-1]
        return tuple(np.array([squares, variances, (squares - variances) ** 2]) @ block.counts)

    found, allowed, noise = program.rows.reduce(sums)
    is_clear = found - allowed > max(allowed / 4, 2 * math.sqrt(noise))
    return float(f"{found / allowed:.2g}") if is_clear and allowed else 1.0


def dispersion_note(dispersion: float) -> str:
    return (dispersion > 1) * (
        f"The labelled rows' variance is {dispersion:g} times what the outcome allows, so its own "
        "deviations and intervals are too narrow. RobustRegressor(spec) gives intervals that "
        "follow the held-out errors."
    )


def notes_on(
    compilation: Compilation, predictor: Predictor, solved: Sequence[SolvedStage]
) -> list[str]:
    notes = _input_notes(compilation)
    if (target := compilation.samples.target) is not None:
        notes.append(_scope_note(predictor, target))
    if len(solved) > 1:
        optima = (f"{s.answer.certificate.primal_value:.6g} on {s.rows}" for s in solved)
        relative = " Each step is relative to those before it." * compilation.overrides
        notes.append(
            f"It was solved in steps, whose optima in nats are {', then '.join(optima)}. Optima "
            f"on different rows cannot be compared.{relative}"
        )
    return notes


def _scope_note(predictor: Predictor, target: Table) -> str:
    total = target.n_rows

    def counted(chunk: Chunk) -> str:
        some = some_rows(chunk.table)
        return predictor.out_of_scope(some, "sampled " * (some.n_rows < total) + "target rows")[1]

    words = target.drawn().reduce(counted)
    return f"{words}. Check other rows with in_scope(X)." if words else "Its scope is unknown."


def _input_notes(compilation: Compilation) -> list[str]:
    """The prior, and what was done about missing cells and rare categories."""
    notes, samples = [], compilation.samples
    if compilation.prior is not None:
        notes.append(f"Prior: {compilation.prior.name}. Values are relative to it.")
    for sample in compilation.weighted.in_order:
        if missing := sample.table.missing_cells():
            counts = ", ".join(f"{name}: {count}" for name, count in list(missing.items())[:12])
            notes.append(
                f"{sum(missing.values())} missing cells in the {sample.name} rows ({counts}"
                f"{', ...' if len(missing) > 12 else ''}). Built-in features and weightings fill "
                "them, and give a column with three or more an indicator."
            )
    unlabelled: list[str] = []
    once: list[str] = []
    for name, levels in compilation.levels if compilation.weighted.source else ():
        if any(map(is_stand_in, levels)):
            notes.append(f"The rare categories of {name!r} are left out.")
            levels = tuple(level for level in levels if not is_stand_in(level))
        tally = samples.source.tally(name)
        seen = np.bincount(tally.column.recoded(levels) + 1, tally.rows, len(levels) + 1)[1:]
        unlabelled += [f"{name}={level}" for level, n in zip(levels, seen, strict=True) if n == 0]
        once += [f"{name}={level}" for level, n in zip(levels, seen, strict=True) if n == 1]
    if unlabelled:
        notes.append(f"Categories only in the target, with no labels: {listed(unlabelled)}.")
    if once:
        notes.append(f"Categories seen once in the source: {listed(once)}.")
    return notes
