"""A spec compiled against samples."""

import numbers
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any, Literal

import numpy as np

from .._analysis.bounds import Bounds, WorstCaseLoss, mean_bounds, worst_case_loss
from .._base.checks import blaming, check_flag
from .._base.errors import MaxentShiftError, SpecError, listed
from .._base.printing import Printable, Section, stacked
from .._base.process import leaving_no_trace
from .._compile.stages import Compilation
from .._compile.statements import Statement
from .._features.base import BaseFeature
from .._results.fit import Fit
from .._results.probes import Witness
from .._results.solution import Solution, proba_of
from .._results.studies import Comparison, Influence, Path, effect_of
from .._sets.base import BaseSet, resized
from .._sets.conic import values_of
from .._solve.driver import Options, read_options
from .._solve.limits import Limits
from .._weighting.base import BaseWeighting, fitted_copy
from .expressions import Expressions
from .solvers import SolverComparison, compare_solvers


class Problem(Printable):
    """The result of `Spec.compile`.

    With a statement about the target, the other constraints are first solved on the source rows,
    and `primal` and `dual` are the second step, on the target rows.
    """

    def __init__(self, compilation: Compilation, weighting: BaseWeighting) -> None:
        self._compilation, self._weighting = compilation, weighting
        self._witness = Witness(compilation)
        self._current: tuple[bytes, Fit] | None = None

    @property
    def _fit(self) -> Fit:
        """Work is kept from call to call, for as long as no cvxpy Parameter changes."""
        self._compilation.samples.check_unchanged()
        statements = self._compilation.statements
        key = values_of([parameter for s in statements for parameter in s.set.parameters])
        if self._current is None or self._current[0] != key:
            for statement in statements:
                with blaming(statement.name):
                    statement.check_set()
            self._current = key, Fit(self._compilation, self._witness)
        return self._current[1]

    @property
    def primal(self) -> Any:
        """The maximum-entropy problem as a `cvxpy.Problem`, built on first use."""
        return self._fit.forms().primal.problem

    @property
    def dual(self) -> Any:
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
            time_limit: The most seconds to take, checked between iterations.
            verbose: Show progress.
            strict: Raise on an uncertified result. False returns it with a warning.
            polish: Let Newton steps mend a conic answer that fails the certificate. The solution
                says when they did.
            learning_rate: For "GRADIENT": a step size, or a function from the iteration (from 1)
                to one. None adapts the step.
            solver_options: For a conic solver: its own settings, which override ours.

        Raises:
            InfeasibleError: The constraints contradict each other.
            NotCertifiedError: The result fails the certificate. The error carries it.
        """
        limits = Limits(tol, max_iter, time_limit, check_flag("solve", "verbose", verbose))
        strict, polish = (
            check_flag("solve", "strict", strict),
            check_flag("solve", "polish", polish),
        )
        options = read_options(form, solver, limits, polish, learning_rate, solver_options)
        self._witness.check()
        return self._fit.solve(options, strict=strict)[0]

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
            float(np.abs(proba_of(primal, table) - proba_of(dual, table)).max())
            for table in (samples.source, samples.target)
            if table is not None
        )
        gap = abs(dual.certificate.dual_value - primal.certificate.primal_value)
        return Comparison(primal, dual, gap, difference)

    @leaving_no_trace
    def compare_solvers(self, solvers: Iterable[str] | None = None) -> SolverComparison:
        """Solve every form by every solver, unpolished, and set the results side by side.

        Args:
            solvers: Names, as for `solve`. None means the five that it lists.
        """
        self._witness.check()
        return compare_solvers(self._fit, solvers)

    @leaving_no_trace
    def bounds(self, feature: BaseFeature, *, where: Any = None) -> Bounds:
        """The lowest and highest target mean over all label distributions that are allowed.

        They are only as true as the assumptions and the estimated ratio. A `Ridge` is read as the
        ball that the solution touches.

        Args:
            feature: In its own units, as for `Expect`; such as `Label("sick")`.
            where: A subgroup, as for `Expect`.
        """
        self._compilation.samples.required_target("bounds")
        self._witness.check()
        return mean_bounds(self._compilation, self._fit.allowed_labels, feature, where)

    @leaving_no_trace
    def worst_case_loss(self, proba: Any) -> WorstCaseLoss:
        """The largest target log loss, in nats, that the allowed labels give these predictions.

        It is only as true as the assumptions and the estimated ratio. The solution's own
        predictions make it smallest, unless its statements override. With a prior it is the regret:
        that loss less the prior's own on the same labels.

        Args:
            proba: Any predictor's probabilities for the target rows, classes in sorted order.
        """
        self._compilation.samples.required_target("worst_case_loss")
        self._witness.check()
        return worst_case_loss(self._fit.allowed_labels, proba)

    @leaving_no_trace
    def path(self, name: str, sets: Iterable[BaseSet | float]) -> Path:
        """Solutions as one constraint's set changes. Each solve starts from the one before.

        Args:
            name: The constraint.
            sets: Sets, or numbers that stand for its `Ball`'s radius or its `Ridge`'s strength.
        """
        statements = {statement.name: statement for statement in self._compilation.statements}
        if not isinstance(name, str) or name not in statements:
            raise SpecError(
                f"No constraint is named {name!r}. Choose from {listed(list(statements))}."
            )
        if not np.iterable(sets):
            raise SpecError(f"path takes a list of sets or of numbers, not {sets!r}.")
        changing, fit = statements[name], self._fit
        with blaming(name):
            chosen = tuple(_as_set(changing, item) for item in sets)
            versions = [changing.with_set(within) for within in chosen]
        solutions: list[Solution] = []
        for within, version in zip(chosen, versions, strict=True):
            fit = fit.variant({**statements, name: version}.values())
            try:
                start = solutions[-1].theta if solutions else None
                solutions.append(fit.solve(Options(), start=start)[0])
            except MaxentShiftError as error:
                error.args = (f"With {name!r} within {within!r}: {error}",)
                raise
        return Path(name, chosen, tuple(solutions))

    @leaving_no_trace
    def influence(self) -> Influence:
        """Which constraints bind, and what dropping each one changes on the target rows."""
        self._witness.check()
        fit, statements, effects = self._fit, self._compilation.statements, {}
        solution, sample = fit.by_default[0], self._compilation.weighted.in_order[-1]
        kept = proba_of(solution, sample.table)
        for statement in statements:
            without, _ = fit.variant(s for s in statements if s is not statement).solve(Options())
            dropped = proba_of(without, sample.table)
            report = solution.constraints[statement.name]
            effects[statement.name] = effect_of(report, kept, dropped, sample.mass)
        reweighted = "" if sample.labels is None else "reweighted "
        return Influence(effects, f"the {reweighted}{sample.name} rows")

    def _columns(self) -> dict[str, Any]:
        rows = [
            {"constraint": s.name, "size": s.layout.size, "description": s.description}
            for s in self._compilation.statements
        ]
        return stacked(rows)

    def _sections(self) -> list[Section | Printable]:
        compilation, samples = self._compilation, self._compilation.samples
        target = "no" if samples.target is None else f"{samples.target.n_rows:,}"
        source = "no" if compilation.weighted.source is None else f"{samples.source.n_rows:,}"
        title = (
            f"Problem: {source} source rows, {target} target rows, "
            f"{len(compilation.outcome.names)} classes"
        )
        notes = [
            f"{s.name} (size {s.layout.size}): {s.description}" for s in compilation.statements
        ]
        notes += [f"Prior: {compilation.prior.name}"] if compilation.prior else []
        return [Section(title, notes=notes), *filter(None, [compilation.diagnostics])]


def _as_set(statement: Statement, item: Any) -> BaseSet:
    return resized(statement.within, float(item)) if isinstance(item, numbers.Real) else item
