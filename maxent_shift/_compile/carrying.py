"""Carry solved constraints to other rows, for the joint program."""

from dataclasses import replace

import numpy as np

from .._base.arrays import Floats
from .._program.program import Evaluation, Program, Term


def carried(program: Program, earlier: Program, solved: Evaluation) -> Program:
    """Move the earlier constraints' centres, so that their solution stays optimal on these rows."""
    spans = {term.name: span for term, span in earlier.spans}
    anchor = program.joined(lambda t, _: solved.theta[spans[t.name]] if t.name in spans else 0)
    moments = program.evaluate(anchor).residual + program.centre

    residual = _settled(earlier, solved)

    def moved(term: Term, span: slice) -> Term:
        known = term.name in spans
        return replace(term, centre=moments[span] - residual[spans[term.name]]) if known else term

    return replace(program, terms=tuple(moved(*pair) for pair in program.spans), anchor=anchor)


def _settled(program: Program, at: Evaluation) -> Floats:
    """The residual without its rounding error, which would drive theta along free directions."""

    def settle(residual: Floats) -> Floats:
        return program.joined(lambda t, span: t.set.settled(at.theta[span], residual[span], t.unit))

    settled = settle(at.residual)
    error = settled - at.residual
    if at.hessian is None or (pinned := error != 0).all():
        return settled
    # A slack moment has no set to tell its error, but shares that of the moments like it.
    damping = np.diag(
        1e-9 * np.maximum(at.hessian.diagonal(), program.unit**2 / program.totals.mass)
    )
    step = np.linalg.solve((at.hessian + damping)[np.ix_(pinned, pinned)], error[pinned])
    return settle(at.residual + np.where(pinned, error, at.hessian[:, pinned] @ step))
