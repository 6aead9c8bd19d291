"""Results that set several solutions side by side: primal and dual, a path, influence."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import entr

from .._base.arrays import Floats
from .._base.printing import Printable, Section, public_fields, stacked
from .._sets.base import BaseSet
from .report import ConstraintReport, printed_multipliers
from .solution import Solution

_SHOWN_MULTIPLIERS = 24


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(Printable):
    """Two separate cvxpy solves, neither of them polished. Its frame holds their multipliers.

    Attributes:
        primal: The solution of the primal form.
        dual: The solution of the dual form.
        gap: The absolute difference between the first's primal value and the second's dual value.
        max_probability_difference: The largest disagreement on any source or target row.
    """

    primal: Solution
    dual: Solution
    gap: float
    max_probability_difference: float

    def _columns(self) -> dict[str, Any]:
        ours, theirs = self.primal._columns(), self.dual._columns()
        return {
            "constraint": ours["constraint"],
            "moment": ours["moment"],
            "primal": ours["multiplier"],
            "dual": theirs["multiplier"],
            "difference": ours["multiplier"] - theirs["multiplier"],
        }

    def _multipliers(self) -> Section:
        columns = self._columns()
        shown = np.argsort(-np.abs(columns["difference"]), kind="stable")[:_SHOWN_MULTIPLIERS]
        table = list(zip(*columns.values(), strict=True))
        rows = [(*table[i][:-1], f"{table[i][-1]:.1e}") for i in np.sort(shown)]
        notes = ["The primal's are the prices of its moments, and the dual's are its variables."]
        if hidden := len(table) - len(rows):
            notes.append(f"{hidden} that differ less are not shown. to_frame() has them all.")
        return Section("Multipliers", tuple(columns), rows, notes, names=2)

    def _sections(self) -> list[Section]:
        ours, theirs = self.primal.certificate, self.dual.certificate
        rows = [
            ("optimum (nats)", f"{ours.primal_value:.9g}", f"{theirs.dual_value:.9g}"),
            ("gap", f"{ours.gap:.1e}", f"{theirs.gap:.1e}"),
            ("violation", f"{ours.violation:.1e}", f"{theirs.violation:.1e}"),
            ("iterations", self.primal.iterations, self.dual.iterations),
            ("certified", ours.certified, theirs.certified),
        ]
        note = (
            f"The optima, on {self.primal.certificate.rows}, differ by {self.gap:.1e} nats, and "
            f"the probabilities by at most {self.max_probability_difference:.1e}."
        )
        title = f"Primal beside dual, by {self.primal.solver}"
        return [Section(title, ("", "primal", "dual"), rows, [note]), self._multipliers()]


@dataclass(frozen=True, repr=False, eq=False)
class Path(Printable, Sequence[Solution]):
    """A sequence of solutions, one for each set.

    Attributes:
        name: The constraint whose set changes.
        sets: The sets, in order.
        solutions: The solution under each.
    """

    name: str
    sets: tuple[BaseSet, ...]
    solutions: tuple[Solution, ...]

    def __getitem__(self, index: Any) -> Any:
        return self.solutions[index]

    def __len__(self) -> int:
        return len(self.solutions)

    def _columns(self) -> dict[str, Any]:
        """A row for each step and each of the constraint's moments."""
        steps = [
            {"set": repr(within), "optimum": solution.certificate.primal_value}
            | solution.constraints[self.name]._columns()
            for within, solution in zip(self.sets, self, strict=True)
        ]
        return stacked(steps)

    def _sections(self) -> list[Section]:
        reports = [solution.constraints[self.name] for solution in self]
        # Without a centre, as for a Box on a stated mean, the residual is the mean itself.
        has_centre = any(report.centre.any() for report in reports)
        rows = [
            (
                repr(within),
                solution.certificate.primal_value,
                report.binding,
                float(np.linalg.norm(report.residual)) if has_centre else _means(report),
                float(np.linalg.norm(printed_multipliers(report))),
            )
            for within, solution, report in zip(self.sets, self, reports, strict=True)
        ]
        measure = "|residual|" if has_centre else "mean"
        header = ("set", "optimum (nats)", "binding", measure, "|multipliers|")
        notes = [
            f"The optima are on {solution.certificate.rows}." for solution in self.solutions[:1]
        ]
        return [Section(f"Path of {self.name}", header, rows, notes)]


def _means(report: ConstraintReport) -> str:
    shown = ", ".join(f"{mean:.4g}" for mean in report.moments[:4])
    return shown + ", ..." * (len(report.moments) > 4)


@dataclass(frozen=True, eq=False)
class Effect:
    """What one constraint does, seen by solving again without it.

    Attributes:
        binding: Whether any of its multipliers differs from 0.
        multipliers: Its part of theta.
        entropy_change: The predictions' mean entropy without it, less that with it, in nats.
        max_probability_change: The most that dropping it moves any probability.
        mean_probability_change: The mean, over rows, of the largest move in the row.
        label_change_share: The share of rows whose likeliest label changes.
    """

    binding: bool
    multipliers: Floats
    entropy_change: float
    max_probability_change: float
    mean_probability_change: float
    label_change_share: float


def effect_of(report: ConstraintReport, kept: Floats, dropped: Floats, mass: Floats) -> Effect:
    moves, weights = np.abs(dropped - kept).max(axis=1), mass / mass.sum()
    return Effect(
        report.binding,
        report.multipliers.copy(),
        float(weights @ (entr(dropped) - entr(kept)).sum(axis=1)),
        float(moves.max()),
        float(weights @ moves),
        float(weights @ (dropped.argmax(axis=1) != kept.argmax(axis=1))),
    )


class Influence(Printable, Mapping[str, Effect]):
    """A mapping from each constraint's name to its `Effect`."""

    def __init__(self, effects: Mapping[str, Effect], rows: str) -> None:
        self._effects, self._rows = dict(effects), rows

    def __getitem__(self, name: str) -> Effect:
        return self._effects[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._effects)

    def __len__(self) -> int:
        return len(self._effects)

    def _columns(self) -> dict[str, Any]:
        rows = [{"constraint": name, **public_fields(effect)} for name, effect in self.items()]
        for row in rows:
            row["largest_multiplier"] = np.abs(row.pop("multipliers")).max()
        return stacked(rows)

    def _sections(self) -> list[Section]:
        rows = [
            (
                name,
                effect.binding,
                float(np.abs(effect.multipliers).max()) * effect.binding,
                f"{round(effect.entropy_change, 4) + 0.0:+.4f}",
                f"{effect.mean_probability_change:.4f}",
                f"{effect.max_probability_change:.4f}",
                f"{effect.label_change_share:.1%}",
            )
            for name, effect in self.items()
        ]
        header = (
            "constraint",
            "binding",
            "multiplier",
            "entropy",
            "mean move",
            "largest move",
            "labels",
        )
        note = (
            "The largest multiplier; then what dropping the constraint changes on "
            f"{self._rows}: mean entropy in nats, probabilities, and likeliest labels."
        )
        return [Section("Influence", header, rows, [note])]
