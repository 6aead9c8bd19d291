"""A classifier's losses on held-out source rows, weighted to stand for the target's."""

from dataclasses import replace

import numpy as np

from .._base.arrays import Floats
from .._base.errors import unheard
from .._compile.fitted import margins_on
from .._compile.stages import Compilation
from .._learning.strength import Trial
from .._outcomes.classes import Classes
from .._results.fit import Fit
from .._results.sets import HeldOutLosses
from .._results.solution import Solution, with_carried_losses
from .._samples.folds import make_folds
from .._solve.driver import Options

_FOLDS = 5
# With this many rows for each multiplier, training losses are as good as held-out ones.
_AMPLE_ROWS = 1000


def with_held_out_losses(solution: Solution, compilation: Compilation, seed: int) -> Solution:
    """The solution, able to give prediction sets."""
    samples = compilation.samples
    matches = compilation.variant(s for s in compilation.statements if s.value is None)
    if len(matches.statements) == len(compilation.statements):
        return replace(solution, _losses=_summary(matches, solution.theta, seed))
    # A statement says that the target's labels follow another rule, so it counts as a revision.
    with unheard():
        first = Fit(matches).solve(Options(), strict=False)[0]
    return with_carried_losses(solution, _summary(matches, first.theta, seed), samples)


def _summary(matches: Compilation, theta: Floats, seed: int) -> HeldOutLosses:
    samples, source, outcome = matches.samples, matches.weighted.in_order[0], matches.outcome
    fitted, n_rows = [statement.fitted for statement in matches.statements], samples.source.n_rows
    fits = [(theta, np.ones(n_rows))]
    folds = make_folds(_FOLDS, samples, seed, most=n_rows)
    if 1 < folds.n_blocks < _AMPLE_ROWS * len(theta):
        program = matches.stages()[0].program()
        pairs = [pair for pair in zip(folds.trained, folds.held_out, strict=True) if pair[1].any()]
        trials = [(Trial(program, *pair, folds.sample_size), pair[1]) for pair in pairs]
        fits = [
            (trial.solved([term.set for term in program.terms]), held) for trial, held in trials
        ]
    rows = np.concatenate([np.flatnonzero(held) for _, held in fits])
    shares = np.concatenate([held[held > 0] for _, held in fits])
    margins = [margins_on(source, fitted, own, outcome)[:, held > 0] for own, held in fits]
    logs = Classes(samples.labels.classes).log_proba(np.hstack(margins)).T
    # Tempering steadies a fit, but only the whole ratio makes the rows stand for the target.
    ratio, log_ratio = matches.weighting.ratio, matches.weighting.log_ratio
    log_ratio = replace(ratio, temper=1.0)(samples.source) if ratio.model else log_ratio
    counts = samples.frequencies * folds.sample_size / samples.weights.sum()
    design = np.broadcast_to(samples.design, n_rows)[rows]
    return HeldOutLosses.of(
        logs, source.labels[rows], counts[rows] * shares, design, log_ratio[rows]
    )
