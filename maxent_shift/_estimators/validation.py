"""Cross-validation of a spec: it is refitted on folds of the source rows, and judged on the rest.

That answers two questions. Before the final solve: how tightly should the matches hold? One factor
loosens them all, as a sample that many times smaller would call for. After it: how far off are its
predictions on rows that it has not seen? Prediction sets and intervals rest on that.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from .._base.arrays import Floats
from .._base.errors import SpecError, unheard
from .._base.printing import Printable, Section
from .._compile.fitted import eta_on
from .._compile.stages import Compilation
from .._compile.statements import Statement
from .._compile.weighted import WeightedSample
from .._constraints.kinds import Match
from .._learning.learned import learned_in
from .._learning.strength import STEP, Trial, search
from .._outcomes.base import Labels
from .._results.fit import Fit
from .._results.held_out import HeldOut, HeldOutRows
from .._results.solution import Solution, with_carried_losses
from .._samples.folds import Folds, make_folds
from .._sets.base import loosened
from .._solve.options import Options

_FOLDS = 5


@dataclass(frozen=True, repr=False, eq=False)
class Selection(Printable):
    """How a `RobustClassifier` or a `RobustRegressor` chose its strength.

    Attributes:
        factor: The choice. It multiplied each `Ridge` strength, and its square root multiplied
            each `Ball` radius and `Box` bound, of the spec's `Match` constraints.
        factors: Those that were tried, in increasing order.
        log_losses: For each, the importance-weighted log loss of the held-out rows, in nats. For a
            number, that of the base distribution is subtracted.
    """

    factor: float
    factors: Floats
    log_losses: Floats

    def _columns(self) -> dict[str, Floats]:
        return {"factor": self.factors, "log_loss": self.log_losses}

    def _sections(self) -> list[Section]:
        rows = [
            (f"{factor:.3g}", f"{loss / math.log(2):.4f}")
            for factor, loss in zip(self.factors, self.log_losses, strict=True)
        ]
        title = f"Strength selection: factor {self.factor:.3g}"
        note = "The choice is a mean of these, weighted by their losses and by nearness to 1."
        note += " Losses are relative to Gaussian's own." * bool((self.log_losses < 0).any())
        return [Section(title, ("factor", "held-out log loss (bits)"), rows, [note])]


def loosen(statements: Sequence[Statement], factor: float) -> list[Statement]:
    """The factor multiplies a ridge's strength, and its square root a radius or a box's bounds.

    An expert's tolerance is not for the labels to overrule, so only matches change.
    """
    sets = [loosened(s.within, factor) if s.value is None else None for s in statements]
    return [s if new is None else s.with_set(new) for s, new in zip(statements, sets, strict=True)]


def select_strength(compilation: Compilation, folds: Folds) -> tuple[Selection, Floats | None]:
    """The posterior mean of the factor's logarithm, with the held-out labels as the evidence.

    Also gives a theta near the solution's, if the spec has matches alone.
    """
    matches = [s for s in compilation.statements if isinstance(s.declared, Match)]
    if all(loosened(statement.within, 1.0) is None for statement in matches):
        raise SpecError(
            "cv chooses the width of the Match constraints' sets, but this spec has none to "
            "choose. Give a Match within=Ridge(...), Ball(...) or Box(...), or pass cv=None."
        )
    program = compilation.variant(matches).stages()[0].program()
    source = compilation.weighted.in_order[0]
    trials, shows = [], compilation.outcome.statistics(source.labels) != 0
    for trained, held in zip(folds.trained, folds.held_out, strict=True):
        # A class that the fold never saw is hopeless at every strength, and adds only noise.
        held_out = held * ~shows[~shows[:, trained > 0].any(axis=1)].any(axis=0)
        if source.mass @ held_out and trained.any():
            trials.append(Trial(program, trained, held_out, folds.sample_size * folds.used))
    if not trials:  # no held-out row has a class that was trained on
        return Selection(1.0, np.zeros(0), np.zeros(0)), None
    mean, losses = search(
        trials,
        lambda factor: [statement.set for statement in loosen(matches, factor / folds.used)],
        _effective_size(source, folds),
        # The rows that a trial trains on got their learned values from the labels that it holds
        # out, and a tight enough match would read those labels back.
        may_tighten=not any(learned_in(*(statement.declared.features for statement in matches))),
    )
    # Rounding keeps the rough solves' last digits out of the model.
    factor = math.exp(round(4 * mean) / 4 * STEP)
    tried = np.exp(np.array(list(losses)) * STEP)
    selection = Selection(factor, tried, np.array(list(losses.values())))
    # Without a ridge, a fold's theta may have run off along a direction that the fold separates.
    if len(matches) < len(compilation.statements) or not program.ridge.all():
        return selection, None
    return selection, np.mean([trial.thetas[round(mean)] for trial in trials], axis=0)


def _effective_size(source: WeightedSample, folds: Folds) -> float:
    """Kish's size of the held-out rows. A row that is held out several times counts once."""
    counts = source.counts * np.minimum(np.sum(folds.held_out, axis=0), 1)
    counts *= folds.sample_size / source.counts.sum()
    importance, design = source.mass / source.counts, source.design
    importance /= importance[counts > 0].max()
    return float((counts @ importance) ** 2 / (counts @ (importance**2 * design)))


def with_held_out_losses(
    solution: Solution, compilation: Compilation, kind: type[HeldOut], seed: int
) -> Solution:
    """The solution, with that kind of record of its held-out losses."""
    matches = compilation.variant(s for s in compilation.statements if s.value is None)
    if len(matches.statements) == len(compilation.statements):
        return replace(solution, _losses=_summary(kind, matches, solution.theta, seed))
    # A statement says that the target's labels follow another rule, so it counts as a revision.
    with unheard():
        first = Fit(matches).solve(Options(), strict=False)[0]
    first = replace(first, _losses=_summary(kind, matches, first.theta, seed))
    return with_carried_losses(solution, first, compilation.samples)


def _summary(kind: type[HeldOut], matches: Compilation, theta: Floats, seed: int) -> HeldOut:
    samples, source, outcome = matches.samples, matches.weighted.in_order[0], matches.outcome
    fitted, n_rows = [statement.fitted for statement in matches.statements], samples.source.n_rows
    fits = [(theta, np.ones(n_rows))]
    folds = make_folds(_FOLDS, samples, seed, most=n_rows)
    if 1 < folds.n_blocks < kind.ample_rows * len(theta):
        program = matches.stages()[0].program()
        pairs = [pair for pair in zip(folds.trained, folds.held_out, strict=True) if pair[1].any()]
        trials = [(Trial(program, *pair, folds.sample_size), pair[1]) for pair in pairs]
        fits = [
            (trial.solved([term.set for term in program.terms]), held) for trial, held in trials
        ]
    rows = np.concatenate([np.flatnonzero(held) for _, held in fits])
    shares = np.concatenate([held[held > 0] for _, held in fits])
    eta = [eta_on(source, fitted, own, outcome)[:, held > 0] for own, held in fits]
    # Tempering steadies a fit, but only the whole ratio makes the rows stand for the target.
    ratio, log_ratio = matches.weighting.ratio, matches.weighting.log_ratio
    log_ratio = replace(ratio, temper=1.0)(samples.source) if ratio.model else log_ratio
    counts = samples.frequencies * folds.sample_size / samples.weights.sum()
    design = np.broadcast_to(samples.design, n_rows)[rows]
    labels = Labels(outcome, source.labels[rows], samples.labels.values[rows])
    return kind.of(
        HeldOutRows(np.hstack(eta), labels, counts[rows] * shares, design, log_ratio[rows])
    )
