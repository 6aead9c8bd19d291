"""A solved problem: parameters, predictions and diagnostics."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field, replace
from typing import Any

import numpy as np

from .._base.arrays import Bools, Floats
from .._base.checks import check_flag, check_number
from .._base.deadline import takes_time_limit
from .._base.errors import DataError, SpecError, listed, unheard, warn
from .._base.printing import Printable, Section, stacked
from .._base.records import record
from .._compile.fitted import eta_on
from .._compile.stages import Compilation
from .._constraints.kinds import Expect, Hidden, Match
from .._dask.partitions import Method, lazy_on_dask
from .._data.table import Chunk
from .._outcomes.base import Labels, Outcome
from .._samples.samples import Samples
from .._solve.answer import History, history_of
from .._solve.certificate import Certificate
from .._solve.options import Options
from .._weighting.diagnostics import WeightDiagnostics
from . import files
from .costs import Costs, read_costs
from .held_out import HeldOut, HeldOutErrors, HeldOutLosses, HeldOutRows
from .predictor import EarlierSolution, Predictor
from .report import (
    ConstraintReport,
    dispersion_note,
)
from .revising import with_labels, with_statements

_SHOWN_MOMENTS = 12
_ROWS_A_MULTIPLIER = 30  # with fewer, an update fits its own rows too well to be judged on them


def _lazily(empty: Callable[[Predictor], np.ndarray]) -> Callable[[Method], Method]:
    """For Dask's rows the answer is lazy, but wrong columns are refused at once."""

    def no_rows(solution: Solution, made_up: Any) -> np.ndarray:
        with unheard():
            solution._predictor.schema.read_columns(made_up, "X")
        return empty(solution._predictor)

    return lazy_on_dask(no_rows)


def _no_proba(model: Predictor, asker: str) -> Floats:
    return np.zeros((0, len(model.classes_for(asker).classes)))


@record("solution")
class Solution(Printable):
    """The result of `Problem.solve`. Print it for a report.

    For rows on Dask, every prediction is a lazy Dask array.

    Attributes:
        certificate: The recomputed gap and violation.
        constraints: For each constraint's name, its moments, residual and multipliers.
        weights: The importance weights' effective sample size, clipped share and overlap. None
            if there were never any labelled rows.
        solver: The solver that found theta.
        form: "primal" or "dual".
        iterations: How many that solver took.
        polished: Whether Newton steps had to mend a conic solver's answer.
        separable: Whether theta has no finite optimum, so that some rows are falsely certain.
        notes: What was done about the input, and any doubts about the result.
        history: The last stage's dual value, gap and violation at each native iteration.
        edited: Whether it came from a cvxpy problem that the user had changed.

    Examples:
        >>> solution = problem.solve()
        >>> solution.certificate.certified
        True
    """

    _predictor: Predictor
    certificate: Certificate
    constraints: Mapping[str, ConstraintReport]
    weights: WeightDiagnostics | None
    solver: str
    form: str
    iterations: int
    polished: bool
    separable: bool
    notes: tuple[str, ...]
    history: History = field(default_factory=history_of)
    edited: bool = False
    _losses: HeldOut | None = None
    _dispersion: float = 1.0  # the labelled rows' squared errors, over what the outcome allows

    @property
    def classes(self) -> np.ndarray:
        """The sorted labels, in the order of `predict_proba`'s columns."""
        return self._predictor.classes_for("classes").classes.copy()

    @property
    def theta(self) -> Floats:
        """All multipliers, joined in the order of the constraints."""
        return self._predictor.theta.copy()

    @property
    def parameters(self) -> dict[str, Floats]:
        """One flat array of multipliers for each constraint's name."""
        return {name: report.multipliers.copy() for name, report in self.constraints.items()}

    @property
    def user_objects(self) -> dict[str, Any]:
        """The functions and third-party objects that `load` will need again, by name."""
        return files.user_objects(self)

    @_lazily(lambda model: _no_proba(model, "predict_proba"))
    def predict_proba(self, X: Any) -> Floats:
        """Class probabilities. A row's answer never depends on the other rows.

        Examples:
            >>> healthy, sick = solution.predict_proba(X_target).T
        """
        return self._predictor.proba(self._predictor.read(X))

    @_lazily(lambda model: _no_proba(model, "predict_log_proba"))
    def predict_log_proba(self, X: Any) -> Floats:
        """Natural logs of the class probabilities, exact even for those too small to store."""
        return self._predictor.proba(self._predictor.read(X), log=True)

    @_lazily(lambda model: model.outcome.predict(np.zeros((len(model.outcome.contrast), 0))))
    def predict(self, X: Any) -> np.ndarray:
        """The likeliest label of each row, or for a number its mean.

        Examples:
            >>> solution.predict(pd.DataFrame({"age": [30, 80], "sex": "f"})).tolist()
            ['healthy', 'sick']
        """
        model = self._predictor
        return model.outcome.predict(model.eta(model.read(X)))

    def decide(self, X: Any, costs: Any) -> np.ndarray:
        """Each row's action of least expected cost: its name, or else its position.

        Args:
            X: The rows.
            costs: `costs[a, y]` is the price of action a when the label is y. An array has the
                `classes` as its columns. A frame names actions in its index and labels in its
                columns, and a dict has the actions as its keys.

        Examples:
            >>> costs = {"treat": [1, 0], "wait": [0, 5]}  # if healthy, if sick
            >>> actions = solution.decide(X_target, costs)
        """
        table = read_costs(costs, self._predictor.classes_for("decide"))
        lazy = _lazily(lambda _: table.actions[:0])
        return lazy(Solution._cheapest)(self, X, table)

    def _cheapest(self, X: Any, costs: Costs) -> np.ndarray:
        return costs.cheapest(self.predict_proba(X))

    @_lazily(lambda model: _no_proba(model, "predict_set") > 0)
    def predict_set(self, X: Any, level: float = 0.9, *, by_class: bool = True) -> Bools:
        """True for each row's plausible labels, one column for each of `classes`.

        The likeliest label is always in, and all are for a row that is not `in_scope`. It needs
        the held-out losses that a `RobustClassifier` keeps with its `solution_`.

        Args:
            X: The rows.
            level: The share of the target's rows whose set should hold their label.
            by_class: Reach that share within each class. False reaches it over all rows, with
                smaller sets that may never hold a rare class.

        Examples:
            >>> plausible = model.solution_.predict_set(X_target, level=0.95)
        """
        level = check_number("predict_set", "level", level, least=0, most=1, exclusive=True)
        model, by_class = self._predictor, check_flag("predict_set", "by_class", by_class)
        classes = model.classes_for("predict_set").classes
        if not isinstance(self._losses, HeldOutLosses):
            raise SpecError(
                "predict_set needs held-out losses, and this solution has none. Fit "
                "RobustClassifier(spec), and use it or its solution_."
            )
        losses = -model.proba(table := model.read(X), log=True)
        if not by_class:
            origin, rows = model.origin(table)
            ratio = replace(origin.ratio, temper=1.0)
            limits = self._losses.row_limits(level, ratio(rows) if ratio.model else None)
        elif len(unjudged := classes[np.isinf(limits := self._losses.class_limits(level))]):
            warn(
                f"Too few labelled rows like the target's can judge class {listed(unjudged)} at "
                f"level {level:g}, so every set holds it. Lower the level, or label more rows."
            )
        likeliest = losses == losses.min(axis=1, keepdims=True)
        return (losses <= limits + 1e-9) | likeliest | model.out_of_scope(table)[0][:, None]

    @_lazily(lambda _: np.zeros(0))
    def predict_std(self, X: Any) -> Floats:
        """For a number: the standard deviation of each row's y, in y's units.

        Examples:
            >>> deviations = regressor.solution_.predict_std(X_target)
        """
        return distribution_of(self, X, "predict_std").std()

    @_lazily(lambda _: np.zeros((0, 2)))
    def predict_interval(self, X: Any, level: float = 0.9) -> Floats:
        """For a number: the lower and upper end of each row's central interval, shape (n, 2).

        Those of a `RobustRegressor` and its `solution_` take the shape of its held-out errors, and
        stay at or above 0 if y did. Any other solution gives its own distribution's quantiles.

        Examples:
            >>> lower, upper = regressor.solution_.predict_interval(X_target, level=0.8).T
        """
        level = check_number("predict_interval", "level", level, least=0, most=1, exclusive=True)
        model = self._predictor
        predicted = model.distribution(table := model.read(X), "predict_interval")
        if not isinstance(self._losses, HeldOutErrors):
            if note := dispersion_note(self._dispersion):
                warn(note)
            return np.column_stack(predicted.interval(level))
        origin, rows = model.origin(table)
        return self._losses.interval(
            predicted, level, origin.ratio(rows) if origin.ratio.model else 0
        )

    @_lazily(lambda _: np.zeros(0))
    def evidence(self, X: Any) -> Floats:
        """How much source evidence stands behind each row's prediction.

        It is the estimated P_source(x) / P_target(x), before tempering and clipping. At 1, rows
        like this one are as common among the labelled rows as in the target. At 0.01 they are a
        hundred times rarer, and a confident prediction rests on the assumptions, not on labels.
        `given` and `update` leave it as it was. It is 0 without any source sample, and 0 with a
        warning for a row that is not `in_scope`.

        Examples:
            >>> thinly_covered = X_target[solution.evidence(X_target) < 0.5]
        """
        origin, table = self._predictor.origin(self._predictor.read(X))
        outside, words = origin.out_of_scope(table)
        if outside.any():
            warn(f"{words}. Their evidence is 0. Check their units, and trust no prediction there.")
        with np.errstate(over="ignore"):
            return np.where(outside | (not origin.has_source), 0.0, np.exp(origin.ratio.raw(table)))

    @_lazily(lambda _: np.zeros(0, dtype=bool))
    def in_scope(self, X: Any) -> Bools:
        """False for a row that is mostly blank, has a new category, or is far outside the samples.

        Far is beyond a column's range, in the source and target rows together, by half that range.
        Columns are judged one by one. `given` and `update` leave the scope as it was.

        Examples:
            >>> solution.in_scope(pd.DataFrame({"age": [60, 200], "sex": "f"}))
            array([ True, False])
        """
        origin, table = self._predictor.origin(self._predictor.read(X))
        if origin.scope is None:
            raise DataError("This model's file, of format 1, holds no scope. Fit the model again.")
        return ~origin.out_of_scope(table)[0]

    @takes_time_limit()
    def given(
        self,
        statements: Expect | Hidden | Sequence[Expect | Hidden],
        *,
        X_target: Any,
        target_weight: Any = None,
        time_limit: float | None = None,
    ) -> Solution:
        """The nearest predictions, in KL divergence on these rows, that meet the statements.

        For a prevalence, that is one shift of the logits. This solution is the new one's prior.
        Earlier statements about the target are kept, unless a new one takes the same `name`.

        Args:
            statements: One `Expect` or `Hidden`, or a list. A `Hidden` takes the place of an
                earlier one, about the same rule for the source.
            X_target: Unlabelled rows of the population that they are about.
            target_weight: Survey weights of those rows.
            time_limit: The most seconds for the whole call, or `NotCertifiedError` is raised.

        Examples:
            >>> adjusted = solution.given(ms.Expect(ms.Label("sick"), value=0.4), X_target=X_target)
            >>> adjusted.predict_proba(X_target).mean(axis=0).round(2)
            array([0.6, 0.4])
        """
        model, earlier = self._predictor, self.constraints
        return self._revised(with_statements(model, earlier, statements, X_target, target_weight))

    @takes_time_limit()
    def update(
        self,
        X: Any,
        y: Any,
        *,
        constraints: Match | Sequence[Match] | None = None,
        sample_weight: Any = None,
        time_limit: float | None = None,
    ) -> Solution:
        """Refit on a few labelled rows of the target, with this solution as the prior.

        Args:
            X: The rows, drawn at random from the target.
            y: Their labels. Some classes may be absent.
            constraints: What may move. None means an intercept and a slope on this solution's
                logits, under a ridge that weakens as the rows grow in number. For a number they
                are on its means, with one factor on its variances.
            sample_weight: How many rows each row stands for.
            time_limit: The most seconds for the whole call, or `NotCertifiedError` is raised.

        Examples:
            >>> updated = solution.update(X_target[:30], y_target[:30])
        """
        return self._revised(with_labels(self._predictor, X, y, constraints, sample_weight))

    def _revised(self, compilation: Compilation) -> Solution:
        from .fit import Fit

        solution = Fit(compilation).solve(Options())[0]
        if self._losses is not None:
            solution = with_carried_losses(solution, self, compilation.samples)
            solution = _with_new_errors(solution, compilation)
        if compilation.weighted.source is None:
            solution = replace(solution, _dispersion=self._dispersion)
        if not self.certificate.certified or self.separable:
            fault = "separable" if self.separable else "not certified"
            solution = replace(solution, notes=(*solution.notes, f"Its prior was {fault}."))
        return solution if solution.weights else replace(solution, weights=self.weights)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, atomically, that `load` reads without running any code from it.

        Examples:
            >>> solution.save("clinic.zip")
        """
        files.write(self, path)

    def _columns(self) -> dict[str, Any]:
        return stacked([report._columns() for report in self.constraints.values()])

    def _sections(self) -> list[Section | Printable]:
        how = f"{self.solver} on the {self.form}, {self.iterations} iterations"
        if self.polished:
            how += ", then polished by Newton steps"
        how += ", from an edited problem; the certificate is the original's" * self.edited
        notes = [self._predictor.outcome.summary, *self.notes]
        sections = [Section(f"Solution by {how}", notes=notes)]
        for report in self.constraints.values():
            sections += report._sections(_SHOWN_MOMENTS)
        return [*sections, *filter(None, [self.weights]), self.certificate]


def with_carried_losses(solution: Solution, earlier: Solution, samples: Samples) -> Solution:
    """A revised solution, with the held-out losses of the one before it moved to suit it."""
    (table, weights), labels, model = samples.parts[-1], samples.labels, solution._predictor
    old, losses = earlier._predictor, earlier._losses
    if samples.target is not None:  # then the rows are the target's, which have no labels
        labels = Labels(model.outcome, None)

    def carry(chunk: Chunk) -> HeldOut:
        assert losses is not None
        moved = losses.carried(labels, model.eta(chunk.table), chunk.weights)
        if not isinstance(moved, HeldOutErrors) or labels.codes is not None:
            return moved
        before, after = (each.distribution(chunk.table, "given") for each in (old, model))
        return moved.restated(before, after, chunk.weights)

    return replace(solution, _losses=table.drawn(weights).reduce(carry))


def _with_new_errors(solution: Solution, compilation: Compilation) -> Solution:
    """Given enough labelled rows of the target, their own errors shape a number's intervals."""
    samples, errors, theta = compilation.samples, solution._losses, solution.theta
    if not isinstance(errors, HeldOutErrors) or samples.labels.codes is None:
        return solution
    if (n_rows := samples.source.n_rows) < _ROWS_A_MULTIPLIER * max(len(theta), 3):
        return solution
    source, outcome = compilation.weighted.in_order[0], compilation.outcome
    eta = eta_on(source, solution._predictor.constraints, theta, outcome)
    design = np.broadcast_to(samples.design, n_rows)
    rows = HeldOutRows(eta, samples.labels, samples.frequencies, design, np.zeros(n_rows))
    found = replace(HeldOutErrors.of(rows), never_negative=errors.never_negative)
    return replace(solution, _losses=found)


def as_prior(model: Any, samples: Samples) -> EarlierSolution | None:
    """A solution, or one of our own estimators that holds one, as a prior that files can hold."""
    method = "predict_proba" if hasattr(model, "predict_proba") else "predict"
    if getattr(getattr(model, method, None), "__module__", "").startswith("maxent_shift."):
        model = getattr(model, "solution_", model)
    if isinstance(model, Solution):
        return EarlierSolution.of(model._predictor).checked(samples)
    return None


def predictor_of(solution: Solution) -> Predictor:
    """For other folders. It is no attribute, since users would see that."""
    return solution._predictor


def distribution_of(solution: Solution, X: Any, asker: str) -> Any:
    return solution._predictor.distribution(solution._predictor.read(X), asker)


def outcome_of(model: Any) -> Outcome | None:
    """That of a solution, or of an estimator's."""
    solution = getattr(model, "solution_", model)
    return solution._predictor.outcome if isinstance(solution, Solution) else None


def load(path: str | os.PathLike[str], *, objects: Mapping[str, Any] | None = None) -> Solution:
    """Read a file that `Solution.save` wrote.

    Args:
        path: The file.
        objects: The functions and third-party objects that the file stores by name only, as
            `Solution.user_objects` lists them.

    Raises:
        DataError: The file is cut short, altered or of a newer format.
        SpecError: An object is missing, or its output on a few made-up rows differs from that
            of the one that was saved.

    Examples:
        >>> solution.save("clinic.zip")
        >>> proba = ms.load("clinic.zip").predict_proba(X_target)
    """
    solution = files.read(path, {} if objects is None else objects)
    if not isinstance(solution, Solution):
        raise DataError(f"{os.fspath(path)!r} holds no solution. Load a file from Solution.save.")
    if solution.certificate.rows != Certificate.rows:
        return solution
    # In format 1 only the reports name their rows, and a carried constraint's name the source.
    named = {report.rows for report in solution.constraints.values()} - {"the source rows"}
    rows = named.pop() if named else "the source rows"
    return replace(solution, certificate=replace(solution.certificate, rows=rows))
