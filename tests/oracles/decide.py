"""The oracle: a program's optimum, a proof that it has none, or an honest "undecided"."""

from dataclasses import dataclass, replace
from decimal import Decimal

import numpy as np

from .interior_point import guesses
from .programs import Program, exact, exp, log_softmax

PROVEN_ERROR = 1e-6  # in any probability
CLEAR_CONFLICT = 1e-5  # in a stated mean. Nearer than this, a solver's tolerance may cover it.


@dataclass(frozen=True)
class Decision:
    status: str  # "solved", "infeasible" or "undecided"
    proba: np.ndarray | None = None
    thetas: list | None = None


def decide(program):
    """Only the evidence in `Program.error` and `Program.infeasibility` decides."""
    has_statements, patience = any(term.stated for term in program.terms), 25
    for proba, thetas, barrier in guesses(program):
        conflict = program.infeasibility(thetas) if has_statements else 0
        if conflict > CLEAR_CONFLICT:
            return Decision("infeasible")
        settled = barrier < Decimal("1e-20") * program.mass.min()
        if settled and program.error(proba, thetas) < PROVEN_ERROR:
            return Decision("solved", proba, thetas)
        patience -= settled or conflict > 0
        if not patience or barrier > 10**60 or proba.min() < Decimal("1e-200"):
            break
    return Decision("undecided")


def extreme(program, gain, inside):
    """Labels that nearly maximise `sum(gain * proba)` within the hard sets. This proves nothing.

    `inside` is any labelling within them.
    """
    hard = [term for term in program.terms if term.shape != "ridge"]
    if not hard:
        return exact(np.eye(gain.shape[1])[gain.argmax(axis=1)])
    for proba, _, barrier in guesses(Program(hard, program.mass), gain, most=60):
        if barrier < Decimal("1e-12"):
            return proba
    return inside


def second_step(first, decision, target_terms):
    """The program on the target rows and the first step's model there, or None if it is open."""
    if not _fixes_new_rows(first, decision.proba, target_terms):
        return None
    count = len(target_terms[0].design)
    mass = np.full(count, 1 / Decimal(count))
    model = exp(log_softmax(Program(target_terms, mass).logits(decision.thetas)))
    terms = []
    for source, target in zip(first.terms, target_terms, strict=True):
        residual = source.pulled_in(source.moments(first.mass, decision.proba) - source.centre)
        terms.append(replace(target, centre=target.moments(mass, model) - residual))
    return Program(terms, mass), model


def _fixes_new_rows(program, proba, new_terms):
    """Whether every logit of the new rows is a modest combination of what the optimum fixes.

    That is the log odds between a row's classes that are not ruled out, and the theta of a ridge
    or a sphere.
    """
    old, new = (
        np.concatenate([term.design for term in terms], axis=2).astype(float)
        for terms in (program.terms, new_terms)
    )
    units = np.abs(old).max(axis=(0, 1))
    odds = (old - old[np.arange(len(old)), proba.argmax(axis=1)][:, None]) / units
    unique = [term.shape in ("ridge", "sphere") for term in program.terms for _ in term.centre]
    fixed = np.vstack([odds[proba.astype(float) > 1e-6], np.eye(len(units))[unique]])
    wanted = ((new[:, 1:] - new[:, :1]) / units).reshape(-1, len(units))
    mixture = np.linalg.lstsq(fixed.T, wanted.T, rcond=1e-8)[0]
    return np.abs(mixture.T @ fixed - wanted).max() < 1e-12
