"""Find a smallest set of constraints that cannot hold together, after a solve has failed.

A set conflicts if its stated means would have to move for any labels to meet it. Starting from one
that does, we drop each constraint that the conflict does not need, and then look for a smaller set.
"""

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import combinations, takewhile

import numpy as np

from .._base.arrays import Floats
from .._base.deadline import check_time
from .._base.errors import InfeasibleError, NotCertifiedError, listed
from .._program.program import Program
from .._program.rows import Block
from .._sets.box import NumericBox
from .._solve.certificate import violation_at
from .._solve.newton import solve_roughly
from .allowed import AllowedLabels

_TOLERANCE = 1e-6
_MOST_TRIALS = 500
Names = tuple[str, ...]


def raise_any_conflict(program: Program) -> None:
    """Raise `InfeasibleError` if the program has no feasible point. A `Ridge` never conflicts."""
    check_time()
    hard = program.unpaid()
    if not program.rows.in_memory:
        _raise_proven_conflict(hard)
        return
    outcome, at_anchor = program.design.outcome, program.predicting(program.anchor)
    reference = (lambda b: outcome.statistics(b.labels)) if program.is_labelled else at_anchor
    sets = AllowedLabels.on(hard, reference)
    terms = {term.name: term for term in program.terms if term.set.is_hard}
    holding: list[set[str]] = []

    def must_move(names: Names) -> bool:
        # The reference meets every Match, so only the experts' statements need to move.
        steps = {name: terms[name].unit for name in names if not terms[name].is_match}
        return bool(steps) and sets.smallest_move(names, steps, _TOLERANCE) > _TOLERANCE

    def conflicts(names: Names) -> bool:
        if any(map(set(names).issubset, holding)):
            return False
        if not (found := not _is_met(hard, names) and must_move(names)):
            holding.append(set(names))
        return found

    # The statements alone are far cheaper to test, and usually hold the conflict.
    stated = tuple(name for name, term in terms.items() if not term.is_match)
    if not (conflict := _pruned(next(filter(conflicts, (stated, tuple(terms))), ()), conflicts)):
        return
    # No member of that set can go, but a different, smaller set may exist. Each candidate is padded
    # to just under that set's size, so that one test which holds clears many candidates.
    sizes = takewhile(lambda k: math.comb(len(terms), k) <= _MOST_TRIALS, range(1, len(conflict)))
    rng = np.random.default_rng(0)
    with contextlib.suppress(NotCertifiedError):  # the conflict stands if a test is undecided
        for some in (some for size in sizes for some in combinations(terms, size)):
            while len(some) < len(conflict) and not any(map(set(some).issubset, holding)):
                others = [name for name in terms if name not in some]
                left_out = rng.permutation(others)[len(conflict) - 1 - len(some) :].tolist()
                if conflicts(padded := tuple(name for name in terms if name not in left_out)):
                    conflict = _pruned(padded, conflicts)

    def move_of(name: str) -> float:
        step = np.full_like(terms[name].unit, terms[name].unit.max())
        return float(step[0] * sets.smallest_move(conflict, {name: step}))

    moves = {}
    for name in sorted(conflict, key=lambda name: terms[name].is_match):
        with contextlib.suppress(NotCertifiedError):  # the conflict stands without this figure
            try:
                moves[name] = move_of(name)
            except NotCertifiedError:  # first split the clusters until the others can all hold
                must_move(tuple(other for other in conflict if other != name))
                moves[name] = move_of(name)
    raise InfeasibleError(_message(conflict, moves), conflict, moves)


def _pruned(conflict: Names, conflicts: Callable[[Names], bool]) -> Names:
    for name in conflict:
        if conflicts(rest := tuple(other for other in conflict if other != name)):
            conflict = rest
    return conflict


def _raise_proven_conflict(program: Program) -> None:
    """From sums alone: a dual value below the floor proves one, but not how far it is from none."""

    def conflicts(names: Names) -> bool:
        some = _holding(program, names)
        return bool(names) and some.objective(solve_roughly(some, None, 1e-14)[0]) < some.floor

    if conflicts(hard := tuple(term.name for term in program.terms if term.set.is_hard)):
        conflict = _pruned(hard, conflicts)
        raise InfeasibleError(_message(conflict, {}), conflict, {})


def _holding(program: Program, names: Sequence[str]) -> Program:
    """The program with these terms alone."""
    some = program.with_sets(
        term.set if term.name in names else NumericBox(-np.inf * term.unit, np.inf * term.unit)
        for term in program.terms
    )
    return replace(some, anchor=np.zeros(program.design.size))


def _is_met(program: Program, names: Sequence[str]) -> bool:
    """Whether a few Newton steps find predictions that meet these terms. That spares a search."""
    if not program.is_native:
        return False
    some = _holding(program, names)
    at = some.evaluate(solve_roughly(some, None, 1e-14)[1])
    return violation_at(some, at) <= _TOLERANCE and not revives(some, at.theta)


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
