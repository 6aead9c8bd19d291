"""A spec compiled against samples."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any, Literal

from .._analysis.bounds import Bounds, WorstCaseLoss, worst_case_loss
from .._base.checks import blaming, check_flag, check_number
from .._base.conic import cp
from .._base.deadline import Deadline, takes_time_limit
from .._base.errors import DataError, SpecError, leaving_no_trace
from .._base.printing import Printable, Section, stacked
from .._compile.stages import Compilation
from .._constraints.groups import By, Where
from .._data.chunks import not_by_chunks
from .._features.base import BaseFeature
from .._populations import BasePopulation
from .._results.costs import read_costs
from .._results.fit import Fit
from .._results.probes import Witness
from .._results.solution import Solution
from .._sets.base import BaseSet
from .._sets.conic import values_of
from .._solve.options import NATIVE, Options
from .._studies.game import Game, check_game_size, play
from .._studies.influence import Influence, influence_in
from .._studies.paths import Path, trace_path
from .._studies.questions import Allowed, question_about, tipping_points
from .._studies.solvers import Comparison, SolverComparison, compare_solvers, distance_between
from .._weighting.base import BaseWeighting, fitted_copy
from .editing import Expressions, solution_from
from .mathematics import Mathematics, mathematics_of


class Problem(Printable):
    """The result of `Spec.compile`.

    A statement about other rows than the source's is solved in a later stage, on those rows.
    `primal`, `dual` and `expressions` are the last stage's.

    Examples:
        >>> problem = spec.compile(X, y, X_target=X_target)
        >>> primal, dual = problem.primal, problem.dual  # as cvxpy problems
    """

    def __init__(self, compilation: Compilation, weighting: BaseWeighting) -> None:
        self._compilation, self._weighting = compilation, weighting
        self._witness = Witness(compilation)
        self._current: tuple[bytes, Fit] | None = None
        self._last_allowed: tuple[Fit, Allowed] | None = None

    @property
    def _fit(self) -> Fit:
        """The way in for every call, and so the one place that refuses edited input.

        Work is kept from call to call, for as long as no cvxpy Parameter changes.
        """
        self._compilation.samples.check_unchanged()
        self._witness.check()
        statements = self._compilation.statements
        key = values_of([parameter for s in statements for parameter in s.set.parameters])
        if self._current is None or self._current[0] != key:
            for statement in statements:
                with blaming(statement.name):
                    statement.check_set()
            self._current = key, Fit(self._compilation, self._witness)
        return self._current[1]

    def _fit_for(self, asker: str) -> Fit:
        """For a call that reads single target rows."""
        self._compilation.samples.required_target(asker)
        self._compilation.samples.require_memory(asker)
        return self._fit

    def _allowed(self, fit: Fit) -> Allowed:
        if self._last_allowed is None or self._last_allowed[0] is not fit:
            self._last_allowed = fit, Allowed.of(fit)
        return self._last_allowed[1]

    @property
    def primal(self) -> cp.Problem:
        """The maximum-entropy problem as a `cvxpy.Problem`, built on first use."""
        return self._fit.forms().primal.problem

    @property
    def dual(self) -> cp.Problem:
        """Its dual as a `cvxpy.Problem`, built on first use."""
        return self._fit.forms().dual.problem

    @property
    def expressions(self) -> Expressions:
        """Their unknowns in natural units, by the constraints' names."""
        return Expressions(self._fit.forms())

    @property
    def scale(self) -> float:
        """Either cvxpy problem's value, divided by this, is the optimum in nats."""
        return float(self._compilation.stages()[-1].sample.table.n_rows)

    @cached_property
    def weighting(self) -> BaseWeighting:
        """A fitted copy of the spec's weighting."""
        compilation = self._fit.compilation
        if compilation.weighted.source is None:
            raise DataError("This problem has no labelled rows, so it has no importance weights.")
        if compilation.samples.source.is_chunked:
            raise not_by_chunks("problem.weighting", "See solution.weights and solution.evidence.")
        return fitted_copy(self._weighting, compilation.weighting, compilation.samples)

    @leaving_no_trace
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
        solver_options: Mapping[str, Any] | None = None,
    ) -> Solution:
        """Solve, and recompute the certificate.

        Args:
            form: Which cvxpy problem to solve. Naming one without a solver picks Clarabel.
            solver: "NEWTON", "GRADIENT" (Algorithm 1), "CLARABEL", "ECOS", "SCS" or another that
                cvxpy has. None is "NEWTON", and then Clarabel if that does not certify.
            tol: The most that the certificate's gap and violation may be.
            max_iter: The most iterations to take.
            time_limit: The most seconds to search for. The result is then judged as it stands.
            verbose: Show progress.
            strict: Raise on a result that is uncertified, separable or wrecked by a statement.
                False returns it with a warning.
            polish: Let Newton steps mend a conic answer that fails the certificate. The solution
                says when they did.
            learning_rate: For "GRADIENT": a step size, or a function from the iteration (from 1)
                to one. None adapts the step.
            solver_options: For a conic solver: its own settings, which override ours.

        Raises:
            InfeasibleError: The constraints contradict each other.
            NotCertifiedError: The result fails the certificate, the labels are separable, or a
                statement fights the matches. The error carries the result.

        Examples:
            >>> problem.solve(form="primal").certificate.certified
            True
        """
        if time_limit is not None:
            check_number("solve", "time_limit", time_limit, least=0)
        flags = {"verbose": verbose, "strict": strict, "polish": polish}
        verbose, strict, polish = (check_flag("solve", *flag) for flag in flags.items())
        search = tol, max_iter, Deadline(time_limit), verbose
        options = Options(form, solver, *search, polish, learning_rate, solver_options).checked()
        return self._fit.solve(options, strict=strict)[0]

    @leaving_no_trace
    def solution_from(self, answer: Any, *, strict: bool = True) -> Solution:
        """The solution that predicts what your own solver, or your edit of a form, found.

        The certificate is always the original program's. An edited problem's solution is marked
        as `edited`, and need not pass it.

        Args:
            answer: A theta, flat or as a dict by constraint. Or a solved `cvxpy.Problem`: `primal`,
                `dual`, or one that is built from them or from `expressions`.
            strict: Raise on an uncertified result, or on an edited problem whose solver stopped
                at a limit. False returns it with a warning.

        Raises:
            SpecError: No theta gives the edited problem's predictions.
            NotCertifiedError: The result fails the certificate. The error carries it.

        Examples:
            >>> optimum = problem.dual.solve(solver="CLARABEL")
            >>> solution = problem.solution_from(problem.dual)
        """
        return solution_from(self._fit, answer, check_flag("solution_from", "strict", strict))

    @leaving_no_trace
    def math(self) -> Mathematics:
        """Each stage's primal and dual as formulas. It solves the stages before the last.

        Examples:
            >>> formulas = problem.math()
        """
        fit = self._fit
        programs = [*(solved.program for solved in fit.earlier()), fit.forms().program]
        return mathematics_of(fit.stages, programs)

    @takes_time_limit()
    def compare(self, *, solver: str | None = None, time_limit: float | None = None) -> Comparison:
        """Solve the primal and the dual apart, unpolished. An uncertified side gives a warning.

        Args:
            solver: A conic solver, as for `solve`. None means Clarabel.
            time_limit: The most seconds for the whole call, or `NotCertifiedError` is raised.

        Examples:
            >>> comparison = problem.compare()
        """
        if str(solver).upper() in NATIVE:
            raise SpecError(f"compare solves both cvxpy forms, and {solver} cannot. Use CLARABEL.")
        self._compilation.samples.require_memory("compare")
        primal, dual = (
            self.solve(form=form, solver=solver, strict=False, polish=False)
            for form in ("primal", "dual")
        )
        tables = (table for table, _ in self._compilation.samples.parts)
        difference = max(distance_between(primal, dual, table) for table in tables)
        gap = abs(dual.certificate.dual_value - primal.certificate.primal_value)
        return Comparison(primal, dual, gap, difference)

    @takes_time_limit("name fewer solvers")
    def compare_solvers(
        self, solvers: Iterable[str] | None = None, *, time_limit: float | None = None
    ) -> SolverComparison:
        """Solve every form by every solver, unpolished, and set the results side by side.

        Args:
            solvers: Names, as for `solve`. None means the five that it lists.
            time_limit: The most seconds for the whole call, or `NotCertifiedError` is raised.

        Examples:
            >>> comparison = problem.compare_solvers(["NEWTON", "CLARABEL"])
        """
        self._compilation.samples.require_memory("compare_solvers")
        return compare_solvers(self._fit, solvers)

    @takes_time_limit("ask for fewer groups")
    def bounds(
        self,
        feature: BaseFeature,
        *,
        where: Where = None,
        by: By = None,
        time_limit: float | None = None,
    ) -> Bounds:
        """The lowest and highest target mean over all label distributions that are allowed.

        They are only as true as the assumptions and the estimated ratio. A `Ridge` is read as the
        ball that the solution touches. That leaves out sampling error, so it draws a warning.

        Args:
            feature: In its own units, as for `Expect`; such as `Label("sick")`.
            where: A subgroup, as for `Expect`.
            by: A column, `Bins` or a list of them, for bounds in each group.
            time_limit: The most seconds for the whole call.

        Raises:
            NotCertifiedError: The time ran out.

        Examples:
            >>> bounds = problem.bounds(ms.Label("sick"))
            >>> print(f"{bounds.lower:.2f} to {bounds.upper:.2f}")
            0.47 to 0.54
        """
        fit = self._fit_for("bounds")
        return self._allowed(fit).bounds(question_about(fit, feature, where, by))

    @takes_time_limit("ask for fewer groups")
    def tipping(
        self,
        feature: BaseFeature,
        value: Any,
        *,
        where: Where = None,
        by: By = None,
        time_limit: float | None = None,
    ) -> Any:
        """The least gamma of `Hidden` at which the `bounds` reach a value, whatever the spec's own.

        It is infinite if none would do, and never less than what the statements need. For several
        means it is an array, in the order of the bounds' `names`.

        Args:
            feature: As for `bounds`.
            value: The mean that would change your conclusion: one, or one for each entry.
            where: A subgroup.
            by: A column, `Bins` or a list of them, for each group's own.
            time_limit: The most seconds for the whole call, or `NotCertifiedError` is raised.

        Examples:
            >>> round(problem.tipping(ms.Label("sick"), 0.7), 1)
            2.1
        """
        fit = self._fit_for("tipping")
        found = tipping_points(fit, question_about(fit, feature, where, by), value)
        return found.item() if found.size == 1 else found

    @takes_time_limit()
    def minimax(self, costs: Any = None, *, time_limit: float | None = None) -> Game:
        """The rule whose mean cost on the target rows is least under the worst allowed labels.

        The labels range over the set that `bounds` uses, and even a prior of 0 rules none out. The
        rule pays for its guarantee on average, so start with `Solution.decide`.

        Args:
            costs: As for `Solution.decide`. None is 0-1 loss, with the classes as the actions.
            time_limit: The most seconds for the whole call, or `NotCertifiedError` is raised.

        Examples:
            >>> costs = {"treat": [1, 0], "wait": [0, 5]}  # if healthy, if sick
            >>> game = problem.minimax(costs)
        """
        fit = self._fit_for("minimax")
        table = read_costs(costs, fit.compilation.outcome.classes_for("minimax"))
        check_game_size(fit.compilation.weighted.target.table.n_rows, table)
        allowed = self._allowed(fit)
        fitted = tuple(statement.fitted for statement in allowed.stage.statements)
        return play(allowed.labels, table, fitted, allowed.model)

    @takes_time_limit()
    def worst_case_loss(self, proba: Any, *, time_limit: float | None = None) -> WorstCaseLoss:
        """The largest target log loss, in nats, that the allowed labels give these predictions.

        It is only as true as the assumptions and the estimated ratio. The solution's own
        predictions make it smallest, unless its statements override. With a prior it is the regret:
        that loss less the prior's own on the same labels.

        Args:
            proba: Any predictor's probabilities for the target rows: an array with the classes
                in sorted order, or a frame with a column named after each.
            time_limit: The most seconds for the whole call, or `NotCertifiedError` is raised.

        Examples:
            >>> worst = problem.worst_case_loss(model.predict_proba(X_target))
        """
        fit = self._fit_for("worst_case_loss")
        classes = fit.compilation.outcome.classes_for("worst_case_loss")
        prior = fit.compilation.weighted.target.offset(classes)
        counted = fit.compilation.samples.target_counted
        return worst_case_loss(self._allowed(fit).labels, proba, classes, prior, counted)

    @takes_time_limit("take fewer steps")
    def path(
        self,
        name: str,
        sets: Iterable[BaseSet | float] | None = None,
        *,
        values: Iterable[Any] | None = None,
        populations: Iterable[BasePopulation | float] | None = None,
        feature: BaseFeature | None = None,
        where: Where = None,
        by: By = None,
        time_limit: float | None = None,
    ) -> Path:
        """Solutions as one constraint's set, value or population changes. Nothing else is refitted.

        Args:
            name: The constraint.
            sets: Sets, or numbers that stand for its `Ball`'s radius or its `Ridge`'s strength.
                For `Hidden` they are gammas.
            values: Or stated means, for an `Expect`.
            populations: Or what it is `over`. A number stands for `Between(number)`.
            feature: Also find its `bounds` at each step. For `Hidden`, None means y itself.
            where: A subgroup, for those bounds.
            by: Or groups.
            time_limit: The most seconds for the whole call, or `NotCertifiedError` is raised.

        Examples:
            >>> path = problem.path("clinic", [0.001, 0.01, 0.1])
        """
        offered = {"sets": sets, "values": values, "populations": populations}
        return trace_path(self._fit, name, offered, feature, where, by)

    @takes_time_limit()
    def influence(self, *, time_limit: float | None = None) -> Influence:
        """Which constraints bind, and what dropping each one changes on the target rows.

        Args:
            time_limit: The most seconds for the whole call, or `NotCertifiedError` is raised.

        Examples:
            >>> effect = problem.influence()["clinic"]
        """
        self._compilation.samples.require_memory("influence")
        return influence_in(self._fit)

    def _constraints(self) -> list[tuple[str, int, str]]:
        """Each one's name, number of moments and description."""
        statements, hidden = self._compilation.statements, self._compilation.hidden
        rows = [(s.name, s.layout.size, s.description) for s in statements]
        return [*rows, (hidden.name, 0, f"Hidden({hidden.gamma:g})")] if hidden else rows

    def _columns(self) -> dict[str, Any]:
        titles = "constraint", "size", "description"
        return stacked([dict(zip(titles, row, strict=True)) for row in self._constraints()])

    def _sections(self) -> list[Section | Printable]:
        compilation, samples = self._compilation, self._compilation.samples
        target = "no" if samples.target is None else f"{samples.target.n_rows:,}"
        source = "no" if compilation.weighted.source is None else f"{samples.source.n_rows:,}"
        title = f"Problem: {source} source rows, {target} target rows, {compilation.outcome}"
        notes = [
            f"{name} (size {size}): {words}" if size else f"{name}: {words}"
            for name, size, words in self._constraints()
        ]
        notes += [f"Prior: {compilation.prior.name}"] if compilation.prior else []
        return [Section(title, notes=notes), *filter(None, [compilation.diagnostics])]
