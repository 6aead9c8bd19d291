"""A spec compiled against samples."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np

from .._analysis.bounds import Bounds, allowed_labels, mean_bounds, worst_case_loss
from .._analysis.linear import LabelSets
from .._base.checks import blaming
from .._base.errors import MaxentShiftError, SpecError, listed
from .._base.printing import Printable, Section
from .._compile.compiler import Compilation
from .._compile.statements import Statement
from .._features.base import BaseFeature
from .._results.solution import Solution
from .._results.studies import Comparison, Effect, Influence, Path
from .._sets.base import BaseSet
from .._sets.sets import Ball, Ridge
from .._solve.driver import Options, read_options
from .._solve.limits import Limits
from .._weighting.base import BaseWeighting, FittedWeighting, fitted_copy
from .fitting import Fitting


class Problem(Printable):
    """The result of `Spec.compile`.

    With a statement about the target, the other constraints are first solved on the source rows,
    and `primal` and `dual` are the second step, on the target rows.
    """

    def __init__(
        self, compilation: Compilation, weighting: BaseWeighting, fitted: FittedWeighting
    ) -> None:
        self._compilation, self._weighting, self._fitted = compilation, weighting, fitted
        self._fitting = Fitting(compilation, fitted.diagnostics)

    @property
    def primal(self) -> Any:
        """The maximum-entropy problem as a `cvxpy.Problem`, built on first use."""
        return self._fitting.final().primal.problem

    @property
    def dual(self) -> Any:
        """Its dual as a `cvxpy.Problem`, built on first use."""
        return self._fitting.final().dual.problem

    @property
    def scale(self) -> float:
        """Either cvxpy problem's value, divided by this, is the optimum in nats."""
        compilation = self._compilation
        support = compilation.target if compilation.has_two_steps else compilation.source
        assert support is not None
        return float(len(support.mass))

    @cached_property
    def weighting(self) -> BaseWeighting:
        """A fitted copy of the spec's weighting."""
        return fitted_copy(self._weighting, self._fitted, self._compilation.samples)

    def solve(
        self,
        *,
        form: Literal["primal", "dual"] | None = None,
        solver: str | None = None,
        tol: float = 1e-6,
        max_iter: int | None = None,
        time_limit: float | None = None,
        verbose: bool = False,
        strict: bool = True,
        polish: bool = True,
        learning_rate: float | Callable[[int], float] | None = None,
    ) -> Solution:
        """Solve, and recompute the certificate.

        Args:
            form: Which cvxpy problem to solve. Naming one without a solver picks Clarabel.
            solver: "NEWTON", "GRADIENT" (Algorithm 1), "CLARABEL", "ECOS", "SCS" or another that
                cvxpy has. None is "NEWTON", and then Clarabel if that does not certify.
            tol: The most that the certificate's gap and violation may be.
            max_iter: The most iterations to take.
            time_limit: The most seconds to take, checked between iterations.
            verbose: Show progress.
            strict: Raise on an uncertified result. False returns it with a warning.
            polish: Let Newton steps mend a conic answer that fails the certificate. The solution
                says when they did.
            learning_rate: For "GRADIENT": a step size, or a function from the iteration (from 1)
                to one. None adapts the step.

        Raises:
            InfeasibleError: The constraints contradict each other.
            NotCertifiedError: The result fails the certificate. The error carries it.
        """
        limits = Limits(tol, max_iter, time_limit, verbose)
        options = read_options(form, solver, limits, polish, learning_rate)
        return self._fitting.solve(options, strict=strict)

    def compare(self, *, solver: str | None = None) -> Comparison:
        """Solve the primal and the dual apart, unpolished. An uncertified side gives a warning."""
        if str(solver).upper() in ("NEWTON", "GRADIENT"):
            raise SpecError(f"compare solves both cvxpy forms, and {solver} cannot. Use CLARABEL.")
        primal, dual = (
            self.solve(form=form, solver=solver, strict=False, polish=False)
            for form in ("primal", "dual")
        )
        samples = self._compilation.samples
        difference = max(
            float(np.abs(primal._predictor.proba(table) - dual._predictor.proba(table)).max())
            for table in (samples.source, samples.target)
            if table is not None
        )
        gap = abs(dual.certificate.dual_value - primal.certificate.primal_value)
        return Comparison(primal, dual, gap, difference)

    def bounds(self, feature: BaseFeature, *, where: Any = None) -> Bounds:
        """The lowest and highest target mean over all label distributions that are allowed.

        They are only as true as the assumptions and the estimated ratio. A `Ridge` is read as the
        ball that the solution touches.

        Args:
            feature: In its own units, as for `Expect`; such as `Label("sick")`.
            where: A subgroup, as for `Expect`.
        """
        self._compilation.samples.required_target("bounds")
        return mean_bounds(self._compilation, self._allowed, feature, where)

    def worst_case_loss(self, proba: Any) -> float:
        """The largest target log loss, in nats, that the allowed labels give these predictions.

        It is only as true as the assumptions and the estimated ratio. The solution's own
        predictions make it smallest.

        Args:
            proba: Any predictor's probabilities for the target rows, classes in sorted order.
        """
        self._compilation.samples.required_target("worst_case_loss")
        return worst_case_loss(self._allowed, proba)

    def path(self, name: str, sets: Iterable[BaseSet | float]) -> Path:
        """Solutions as one constraint's set changes. Each solve starts from the one before.

        Args:
            name: The constraint.
            sets: Sets, or numbers that stand for its `Ball`'s radius or its `Ridge`'s strength.
        """
        statements = {statement.name: statement for statement in self._compilation.statements}
        if name not in statements:
            raise SpecError(
                f"No constraint is named {name!r}. Choose from {listed(list(statements))}."
            )
        if not isinstance(sets, Iterable):
            raise SpecError(f"path takes a list of sets or of numbers, not {sets!r}.")
        changing = statements[name]
        with blaming(name):
            chosen = tuple(_as_set(changing, item) for item in sets)
            versions = [changing.with_set(within) for within in chosen]
        solutions: list[Solution] = []
        first = None
        for within, version in zip(chosen, versions, strict=True):
            fitting = self._variant(list({**statements, name: version}.values()), changing)
            start = solutions[-1].theta if solutions else None
            try:
                if fitting.compilation.has_two_steps:
                    first = fitting.first_step(Limits(), None if first is None else first.theta)
                solutions.append(fitting.solve(Options(), start=start))
            except MaxentShiftError as error:
                error.args = (f"With {name!r} within {within!r}: {error}",)
                raise
        return Path(name, chosen, tuple(solutions))

    def influence(self) -> Influence:
        """Which constraints bind, and what dropping each one changes on the target rows."""
        compilation, solution = self._compilation, self._solution
        support = compilation.target or compilation.source
        kept, effects = solution._predictor.proba(support.rows.table), {}
        for statement in compilation.statements:
            others = [other for other in compilation.statements if other is not statement]
            without = self._variant(others, statement).solve(Options())
            dropped = without._predictor.proba(support.rows.table)
            effects[statement.name] = Effect.of(
                solution, statement.name, kept, dropped, support.mass
            )
        return Influence(
            effects, "the target rows" if compilation.target else "the reweighted source rows"
        )

    def _variant(self, statements: Sequence[Statement], changed: Statement) -> Fitting:
        first = self._fitting.first_step(Limits()) if changed.on_target else None
        return Fitting(self._compilation.variant(statements), self._fitted.diagnostics, first)

    @cached_property
    def _solution(self) -> Solution:
        return self.solve()

    @cached_property
    def _allowed(self) -> LabelSets:
        theta = self._solution.theta
        return allowed_labels(self._compilation, self._fitting.on_target().program, theta)

    def _sections(self) -> list[Section]:
        compilation, samples = self._compilation, self._compilation.samples
        target = "no" if samples.target is None else f"{samples.target.n_rows:,}"
        title = (
            f"Problem: {samples.source.n_rows:,} source rows, {target} target rows, "
            f"{len(compilation.classes)} classes"
        )
        notes = [f"{s.name} (size {s.rows.size}): {s.description}" for s in compilation.statements]
        return [Section(title, notes=notes), *self._fitted.diagnostics._sections()]


def _as_set(statement: Statement, item: Any) -> BaseSet:
    if not isinstance(item, numbers.Real):
        return item
    within = statement.declared._set()
    if isinstance(within, Ball):
        return Ball(float(item), within.norm)
    if isinstance(within, Ridge):
        return Ridge(float(item))
    raise SpecError(f"{within!r} has no radius or strength for a number to replace. Pass sets.")
