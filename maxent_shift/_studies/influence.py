"""What each constraint does to the predictions, seen by solving again without it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import entr

from .._base.arrays import Floats
from .._base.printing import Printable, Section, public_fields, stacked
from .._results.fit import Fit
from .._results.report import ConstraintReport
from .._results.solution import predictor_of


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
    compilation, solution, effects = fit.compilation, fit.by_default[0], {}
    statements, sample = compilation.statements, compilation.weighted.in_order[-1]
    kept = predictor_of(solution).proba(sample.table)
    for name, report in solution.constraints.items():
        if compilation.hidden and name == compilation.hidden.name:
            without = Fit(replace(compilation, hidden=None), fit.witness)
        else:
            without = fit.variant(s for s in statements if s.name != name)
        dropped = predictor_of(without.by_default[0]).proba(sample.table)
        effects[name] = _effect(report, kept, dropped, sample.mass)
    reweighted = "reweighted " * (sample.labels is not None)
    return Influence(effects, f"the {reweighted}{sample.name} rows")
