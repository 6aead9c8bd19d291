"""Find a smallest set of constraints that cannot hold together."""

import contextlib
import math
from collections.abc import Callable, Sequence
from functools import cache
from itertools import combinations

import numpy as np

from .._base.arrays import Floats
from .._base.errors import InfeasibleError, NotCertifiedError, listed
from .._outcomes.classes import Classes
from .._program.program import Program
from .._program.rows import Block
from .linear import LabelSets
from .normals import NormalSets

_TOLERANCE = 1e-6
_MOST_TRIALS = 500


def raise_any_conflict(program: Program, is_late: Callable[[], bool]) -> None:
    """Raise `InfeasibleError` if the program has no feasible point. A `Ridge` never conflicts."""
    outcome, at_anchor = program.design.outcome, program.predicting(program.anchor)
    reference = (lambda b: outcome.statistics(b.labels)) if program.is_labelled else at_anchor
    hard = program.with_sets(t.set.unpaid() for t in program.terms)
    sets = LabelSets(hard, reference, is_late) if isinstance(outcome, Classes) else NormalSets(hard)
    terms = {term.name: term for term in program.terms if term.set.is_hard}

    @cache
    def conflicts(names: tuple[str, ...]) -> bool:
        # The reference meets every Match, so only the experts' statements need to move.
        steps = {name: terms[name].unit for name in names if not terms[name].is_match}
        return bool(steps) and sets.smallest_move(names, steps, _TOLERANCE) > _TOLERANCE

    # The statements alone are far cheaper to test, and usually hold the conflict.
    stated = tuple(name for name, term in terms.items() if not term.is_match)
    conflict = next(filter(conflicts, (stated, tuple(terms))), ())
    if not conflict:
        return
    for name in conflict:
        if conflicts(rest := tuple(other for other in conflict if other != name)):
            conflict = rest
    # No member of that set can go, but a different, smaller set may exist.
    for size in range(1, len(conflict)):
        if math.comb(len(terms), size) > _MOST_TRIALS:
            break
        if smaller := next(filter(conflicts, combinations(terms, size)), None):
            conflict = smaller
            break

    moves = {}
    for name in sorted(conflict, key=lambda name: terms[name].is_match):
        # Solved afresh, since that leaves clusters on which the others can all hold.
        conflicts.__wrapped__(tuple(other for other in conflict if other != name))
        step = float(terms[name].unit.max())
        with contextlib.suppress(NotCertifiedError):  # the conflict stands without this figure
            moves[name] = step * sets.smallest_move(
                conflict, {name: np.full_like(terms[name].unit, step)}
            )
    raise InfeasibleError(_message(conflict, moves), conflict, moves)


def revives(program: Program, theta: Floats) -> bool:
    """Whether theta is so large that it brings back a label that the prior rules out."""
    predict, outcome = program.predicting(theta), program.design.outcome

    def most(block: Block) -> float:
        if block.offset is None or (possible := outcome.possible(block.offset)).all():
            return 0.0
        return predict(block)[~possible].max()

    return program.rows.largest(most) > _TOLERANCE


def _message(conflict: Sequence[str], moves: dict[str, float]) -> str:
    ways = [f"{name!r} by {move:.4g}" for name, move in moves.items()]
    remedy = (
        f"Move or widen {', or '.join(ways)} (in its means' own units)" if ways else "Widen one"
    )
    if len(conflict) == 1:
        return f"Constraint {conflict[0]!r} cannot hold for any labels. {remedy}, or drop it."
    return f"Constraints {listed(conflict, 20)} cannot hold together. {remedy}, or drop one."
