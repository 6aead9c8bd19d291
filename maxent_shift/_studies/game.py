"""The minimax rule: the actions of least mean cost under the worst labels that are allowed."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .._analysis.allowed import AllowedLabels
from .._analysis.cooling import weighted_logits
from .._base.arrays import Floats
from .._base.checks import check_count
from .._base.conic import TIGHT_CLARABEL, attempts, cp
from .._base.errors import NotCertifiedError, SpecError, leaving_no_trace
from .._base.printing import Printable, Section
from .._compile.fitted import FittedConstraint, added_eta
from .._outcomes.game import CostRows
from .._program.forms import Dual, Primal
from .._program.program import Program
from .._results.costs import Costs
from .._results.predictor import Predictor

_TOLERANCE = 1e-6
_MOST_CELLS = 500_000  # target rows, times actions and classes together


@dataclass(frozen=True, repr=False)
class GameCertificate(Printable):
    """Evidence that the rule is minimax. Both values are recomputed, in the costs' units.

    Attributes:
        primal_value: The least mean cost of any rule, under the labels that the solver found.
        dual_value: The most that any allowed labels can make this rule cost.
        gap: The absolute difference between the two.
        violation: How far those labels' moments lie outside their sets, as in a `Certificate`.
        tol: The tolerance for the violation, and for the gap over the cost of playing safe.
        certified: Whether both are within it.
    """

    primal_value: float
    dual_value: float
    gap: float
    violation: float
    tol: float
    certified: bool

    def _sections(self) -> list[Section]:
        rows = [
            ("primal value", f"{self.primal_value:.9g}"),
            ("dual value", f"{self.dual_value:.9g}"),
            ("gap", f"{self.gap:.1e}"),
            ("violation", f"{self.violation:.1e}"),
        ]
        verdict = "certified" if self.certified else "NOT CERTIFIED"
        return [Section(f"Certificate: {verdict}", (), rows)]


@dataclass(frozen=True, repr=False, eq=False)
class Game(Printable):
    """The result of `Problem.minimax`: a rule that picks actions at random, and what it guarantees.

    Attributes:
        value: The mean cost on the target rows that no allowed labels can make the rule exceed.
        certificate: The recomputed gap and violation.
        actions: The actions' names or positions, in the order of `action_proba`'s columns.
        shares: How often the rule takes each, on the target rows.

    Examples:
        >>> guaranteed_error_rate = problem.minimax().value
    """

    value: float
    certificate: GameCertificate
    actions: np.ndarray
    shares: Floats
    _costs: Floats
    _unit: float
    _program: Program
    _theta: Floats
    _constraints: tuple[FittedConstraint, ...]
    _model: Predictor

    def __getstate__(self) -> dict[str, Any]:
        """A solved cvxpy problem cannot be pickled."""
        return {name: part for name, part in vars(self).items() if name not in ("primal", "dual")}

    @cached_property
    def primal(self) -> cp.Problem:
        """The adversary's `cvxpy.Problem`. Its value is `value` times the problem's `scale`."""
        return Primal(self._program, CostRows(self._costs, self._program.whole_row())).problem

    @cached_property
    def dual(self) -> cp.Problem:
        """The rule's `cvxpy.Problem`, on the same scale."""
        return Dual(self._program, CostRows(self._costs, self._program.whole_row())).problem

    @leaving_no_trace
    def action_proba(self, X: Any) -> Floats:
        """The chance that the rule takes each action, for any rows.

        Examples:
            >>> chances = problem.minimax().action_proba(X_target)
        """
        model = self._model
        rows = model.rows(model.read(X))
        eta = added_eta(rows, self._constraints, self._theta, model.outcome)
        game = CostRows(self._costs, model.limits_on(rows) or model.outcome)
        return game.best_mix(np.vstack([0 * eta[0], eta]), self._unit).T

    def decide(self, X: Any, *, random_state: int | None = None) -> np.ndarray:
        """Each row's likeliest action, or with a `random_state` one drawn from `action_proba`.

        Only the drawn actions carry the guarantee.

        Examples:
            >>> actions = problem.minimax().decide(X_target, random_state=0)
        """
        chances = self.action_proba(X)
        if random_state is not None:
            seed = check_count("decide", "random_state", random_state, least=0)
            chances = np.random.default_rng(seed).multinomial(1, chances).astype(float)
        return self.actions[chances.argmax(axis=1)]

    def _columns(self) -> dict[str, Any]:
        return {"action": self.actions, "share": self.shares}

    def _sections(self) -> list[Section | Printable]:
        rows = [(str(a), f"{s:.1%}") for a, s in zip(self.actions, self.shares, strict=True)]
        note = (
            "The guarantee is for actions drawn from action_proba on the target rows, and is only "
            "as true as the constraints. On average, solution.decide usually costs less."
        )
        title = f"Minimax rule: a mean cost of at most {self.value:.6g}"
        return [Section(title, ("action", "share"), rows, [note]), self.certificate]


def check_game_size(n_rows: int, costs: Costs) -> None:
    if n_rows * sum(costs.table.shape) > _MOST_CELLS:
        raise SpecError(
            f"minimax takes at most {_MOST_CELLS:,} target rows x (actions + classes), and this is "
            f"{n_rows:,} x {sum(costs.table.shape)}. Compile with a random draw of the target "
            "rows: the rule still decides for any row."
        )


def _cost_of_playing_safe(allowed: AllowedLabels, table: Floats) -> float:
    """The mean cost of each row's safest action, or the least positive cost if that is more.

    It is the game's unit. The costs' range would not do: one prohibitive cost would drown the rest.
    """
    each = np.ones(len(allowed.mass))
    worst = [prices @ allowed.row.extreme(np.outer(prices, each)) for prices in table]
    return float(max(np.min(worst, axis=0) @ allowed.mass, min(table[table > 0], default=1.0)))


def play(
    allowed: AllowedLabels,
    costs: Costs,
    constraints: tuple[FittedConstraint, ...],
    model: Predictor,
) -> Game:
    """Solve the adversary's primal. Its prices are the theta from which the rule follows."""
    program, mass, table = allowed.program, allowed.mass, costs.table
    unit = _cost_of_playing_safe(allowed, table - table.min())
    primal = Primal(program, CostRows((table - table.min()) / unit, allowed.row))
    game, settings = None, (TIGHT_CLARABEL, {"max_step_fraction": 0.8})
    for attempt in attempts(primal.problem, "CLARABEL", settings):
        if not attempt.has_answer:
            continue
        labels = program.design.outcome.tidied(np.array([each.value for each in primal.means]))
        residual = program.moments(lambda b, q=labels: q[:, b.span]) - program.centre  # type: ignore[misc]
        theta = program.admissible(primal.theta() * unit)
        logits = weighted_logits(program, theta) / mass
        mix = CostRows(table, allowed.row).best_mix(logits, unit)
        scores = table.T @ mix + logits
        most = float(np.vdot(scores * mass, allowed.row.extreme(scores)))
        most += program.penalty(theta, residual) - float(theta @ program.centre)
        least = float((table @ labels).min(axis=0) @ mass)
        violation = program.violation(residual)
        is_close = max(abs(most - least) / unit, violation) <= _TOLERANCE
        found = GameCertificate(least, most, abs(most - least), violation, _TOLERANCE, is_close)
        game = Game(
            most, found, costs.actions, mix @ mass, table, unit, program, theta, constraints, model
        )
        if is_close:
            return game
    raise NotCertifiedError(
        "The game's answer is not certified. The constraints may leave almost no room: widen a "
        "set, or narrow the weighting's clip. Or one cost may dwarf the others: lower it.",
        game,
    )
