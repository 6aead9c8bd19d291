"""Results that set several solutions side by side: primal and dual, and influence."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import entr

from .._base.arrays import Floats
from .._base.printing import Printable, Section, public_fields, stacked
from .fit import Fit
from .report import ConstraintReport
from .solution import Solution, proba_of

_SHOWN_MULTIPLIERS = 24


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(Printable):
    """Two separate, unpolished cvxpy solves of the last stage. Its frame holds their multipliers.

    Attributes:
        primal: The solution of the primal form.
        dual: The solution of the dual form.
        gap: The absolute difference between the first's primal value and the second's dual value.
        max_probability_difference: The largest disagreement on any source or target row. For a
            number, it is that of a mean or a deviation, in deviations.
    """

    primal: Solution
    dual: Solution
    gap: float
    max_probability_difference: float

    def _columns(self) -> dict[str, Any]:
        pairs = zip(self.primal.constraints.values(), self.dual.constraints.values(), strict=True)
        tables = [
            {
                "constraint": ours.name,
                "moment": ours.moment_names,
                "primal": ours.multipliers,
                "dual": theirs.multipliers,
                "difference": ours.multipliers - theirs.multipliers,
            }
            for ours, theirs in pairs
            if ours.rows == self.primal.certificate.rows  # both share the earlier stages' solve
        ]
        return stacked(tables)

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
            f"the predictions by at most {self.max_probability_difference:.1e}."
        )
        title = f"Primal beside dual, by {self.primal.solver}"
        return [Section(title, ("", "primal", "dual"), rows, [note]), self._multipliers()]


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


def _effect(report: ConstraintReport, kept: Floats, dropped: Floats, mass: Floats) -> Effect:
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
            row["largest_multiplier"] = np.abs(row.pop("multipliers")).max(initial=0)
        return stacked(rows)

    def _sections(self) -> list[Section]:
        rows = [
            (
                name,
                effect.binding,
                float(np.abs(effect.multipliers).max(initial=0)) * effect.binding,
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


def influence_in(fit: Fit) -> Influence:
    fit.compilation.outcome.classes_for("influence", "Compare predictions with and without one.")
    statements, effects = fit.compilation.statements, {}
    solution, sample = fit.by_default[0], fit.compilation.weighted.in_order[-1]
    kept = proba_of(solution, sample.table)
    for statement in statements:
        without, _ = fit.variant(s for s in statements if s is not statement).by_default
        dropped = proba_of(without, sample.table)
        report = solution.constraints[statement.name]
        effects[statement.name] = _effect(report, kept, dropped, sample.mass)
    if hidden := fit.compilation.hidden:
        without, _ = Fit(replace(fit.compilation, hidden=None), fit.witness).by_default
        dropped = proba_of(without, sample.table)
        effects[hidden.name] = _effect(
            solution.constraints[hidden.name], kept, dropped, sample.mass
        )
    reweighted = "reweighted " * (sample.labels is not None)
    return Influence(effects, f"the {reweighted}{sample.name} rows")
