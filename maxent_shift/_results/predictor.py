"""Everything that a solution needs to predict, and nothing of the labelled rows."""

from __future__ import annotations

from dataclasses import field
from typing import Any

import numpy as np

from .._base.arrays import Bools, Floats, Name
from .._base.errors import DataError, SpecError, unheard, warn
from .._base.records import record
from .._compile.fitted import FittedConstraint, HiddenSelection, RatioTable, eta_on
from .._compile.stages import Compilation
from .._data.schema import Schema
from .._data.table import Table
from .._data.untidy import blanked, check_new_rows, is_far_code, respelled, said_of
from .._outcomes.base import Outcome
from .._outcomes.classes import Classes
from .._outcomes.limited import Limited
from .._priors import FittedPrior
from .._samples.samples import Samples
from .._samples.scope import Scope
from .._weighting.ratio import Ratio
from .probes import Witness

_CELLS_AT_ONCE = 8_000_000
_MOST_LINKS = 51  # each takes a dozen frames of the stack to predict, copy or save


@record("predictor")
class Predictor:
    schema: Schema
    outcome: Outcome
    ratio: Ratio
    constraints: tuple[FittedConstraint, ...]
    theta: Floats
    levels: tuple[tuple[Name, tuple[str, ...]], ...]  # the categories that were encoded
    prior: FittedPrior | None = None
    has_source: bool = True  # or else the rows that it was fitted on were the target's
    scope: Scope | None = None  # format 1 has none
    hidden: HiddenSelection | None = None
    source_theta: Floats | None = None  # under `hidden`: the part of theta that the source fixed
    witnesses: list[Witness] = field(default_factory=list, init=False)  # none once it is saved

    @classmethod
    def of(cls, compilation: Compilation, witness: Witness, theta: Floats) -> Predictor:
        hidden, source_theta = compilation.hidden, None
        if hidden:
            own = compilation.statements
            source_theta = theta * [s.sample.labels is not None for s in own for _ in s.layout.unit]
        schema, prior, theta = compilation.samples.schema, compilation.prior, theta + 0.0
        theta.flags.writeable = False
        fitted = tuple(statement.fitted for statement in compilation.statements)
        ratio, outcome = compilation.weighting.ratio, compilation.outcome
        inherited = prior.predictor.levels if isinstance(prior, EarlierSolution) else ()
        levels = (*compilation.levels, *(x for x in inherited if x[0] in schema.categorical))
        has_source = compilation.weighted.in_order[0].name == "source"
        levels, scope = tuple(dict.fromkeys(levels)), compilation.samples.scope
        predictor = cls(
            schema,
            outcome,
            ratio,
            fitted,
            theta,
            levels,
            prior,
            has_source,
            scope,
            hidden,
            source_theta,
        )
        predictor.witnesses.append(witness)
        return predictor

    def read(self, rows: Any, what: str = "X") -> Table:
        table = self.schema.read(rows, what)
        if self.scope is not None:  # the samples may have had no code that these rows use
            far = self.scope.far_cells(table, beyond=0.75).items()  # twice the samples' range
            cells = {name: np.asarray(table.column(name))[rows] for name, rows in far}
            values = [(name, value) for name in cells for value in np.unique(cells[name])]
            if codes := tuple(each for each in values if is_far_code(each[1])):
                warn(f"{said_of(codes)} They are read as blank.")
                table = blanked(table, codes)
        return self.checked(table)

    def checked(self, table: Table) -> Table:
        for witness in self.witnesses:
            witness.check()
        return check_new_rows(table, self.levels)

    def origin(self, table: Table) -> tuple[Predictor, Table]:
        """The latest link of a chain that had a source sample, and these rows as it reads them."""
        if self.has_source or not isinstance(self.prior, EarlierSolution):
            return self, table
        return self.prior.predictor.origin(self.prior.rows(table))

    def out_of_scope(self, table: Table, what: str = "rows") -> tuple[Bools, str]:
        """Which of the rows are, and words that count them by their reasons."""
        origin, table = self.origin(table)
        if origin.scope is None:
            return np.zeros(table.n_rows, dtype=bool), ""
        if not (faults := origin.scope.faults(table, origin.levels)):
            return np.zeros(table.n_rows, dtype=bool), f"All {table.n_rows:,} {what} are in scope"
        outside = np.any(list(faults.values()), axis=0)
        reasons = [f"{reason}: {rows.sum():,}" for reason, rows in faults.items()]
        why = "; ".join(reasons[:6]) + "; ..." * (len(reasons) > 6)
        return outside, f"{outside.sum():,} of {table.n_rows:,} {what} are out of scope ({why})"

    def eta(self, table: Table) -> Floats:
        """Worked out for one stretch of rows at a time."""
        width = 100 if table.is_sparse else len(self.theta) + len(table.names)
        step, parts = max(_CELLS_AT_ONCE // width, 1000), []
        for start in range(0, table.n_rows, step):
            rows = self.rows(table.take(slice(start, start + step)))
            parts.append(self.eta_on(rows))
        if not np.isfinite(eta := np.hstack(parts)).all():
            raise DataError(
                "Some rows are so extreme that their logits overflow. Check their units, or bound "
                "the ratio with clip=(lower, upper)."
            )
        return eta

    def eta_on(self, rows: RatioTable) -> Floats:
        eta = eta_on(rows, self.constraints, self.theta, self.outcome)
        limited = self.limits_on(rows)
        return eta if limited is None else limited.clipped(eta)

    def limits_on(self, rows: RatioTable) -> Limited | None:
        if self.hidden is None or self.source_theta is None:
            return None
        if self.hidden.is_inherited:
            return self.hidden.on(rows, None, self.outcome)
        before = eta_on(rows, self.constraints, self.source_theta, self.outcome)
        return self.hidden.on(rows, before, self.outcome)

    def rows(self, table: Table) -> RatioTable:
        return RatioTable(table, self.ratio, self.prior)

    def classes_for(self, asker: str) -> Classes:
        return self.outcome.classes_for(asker, "Use predict, predict_std or predict_interval.")

    def distribution(self, table: Table, asker: str) -> Any:
        """A number's, as one frozen distribution of scipy.stats."""
        return self.outcome.number_for(asker, "Use predict_proba.").distribution(self.eta(table))

    def proba(self, table: Table, *, log: bool = False) -> Floats:
        """Class probabilities, or their logarithms."""
        outcome = self.classes_for("predict_log_proba" if log else "predict_proba")
        link = outcome.log_proba if log else outcome.means
        return np.ascontiguousarray(link(self.eta(table)).T)


@record("earlier_solution")
class EarlierSolution(FittedPrior):
    """A solution as the prior of another."""

    name: str
    predictor: Predictor

    @classmethod
    def of(cls, predictor: Predictor) -> EarlierSolution:
        links, earlier = 1, predictor.prior
        while isinstance(earlier, EarlierSolution):
            links, earlier = links + 1, earlier.predictor.prior
        if links >= _MOST_LINKS:
            raise SpecError(
                f"This solution already stands on {links - 1} earlier ones, which is the limit. "
                "Go back to the first, and update it once with all the labelled rows so far."
            )
        names = ", ".join(repr(c.name) for c in (*predictor.constraints, predictor.hidden) if c)
        before = "" if predictor.prior is None else ", itself with a prior"
        return cls(f"an earlier solution (of {names}{before})", predictor)

    def checked(self, samples: Samples) -> EarlierSolution:
        """Refuse other classes or missing columns, and warn of new categories."""
        samples.labels.outcome.check_prior(self.predictor.outcome)
        for (table, _), what in zip(samples.parts, ("X", "X_target"), strict=False):
            schema = self.predictor.schema
            own = schema.read(table.example.native, f"For the prior, {what}")
            is_counted = table.is_chunked and all(map(table.is_categorical, schema.categorical))
            self.predictor.checked(table if is_counted else own)
        return self

    def rows(self, table: Table) -> Table:
        schema = self.predictor.schema
        text = tuple(filter(table.is_categorical, table.names))
        if (table.names, text) == (schema.names, schema.categorical):
            return respelled(table, self.predictor.levels)
        with unheard():
            return respelled(schema.read(table.native, "For the prior, X"), self.predictor.levels)

    def eta(self, table: Table, outcome: Outcome) -> Floats:
        return outcome.adopted(self.predictor.outcome, self.predictor.eta(self.rows(table)))

    def source_rule(self, table: Table, outcome: Outcome) -> Floats:
        limited = self.predictor.limits_on(self.predictor.rows(self.rows(table)))
        return self.eta(table, outcome) if limited is None else limited.centre
