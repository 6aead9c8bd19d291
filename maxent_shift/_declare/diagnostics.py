"""How far a set of importance weights can be trusted."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .._base.arrays import Floats
from .._base.blocks import row_blocks, sum_blocks
from .._base.errors import warn
from .._base.printing import Printable, Section
from .._base.records import record
from .._table.numeric import Numeric
from .._table.samples import Samples
from .ratio import Ratio

_LITTLE_OVERLAP = 0.1
_FEW_EFFECTIVE = 0.1
_MANY_CLIPPED = 0.2
_SHOWN_COLUMNS = 20


@record("weight_diagnostics")
@dataclass(frozen=True, repr=False)
class WeightDiagnostics(Printable):
    """A summary of the importance weights on the source rows.

    Attributes:
        scheme: The weighting, as declared.
        sample_size: The number of source rows, counted by `sample_weight`.
        effective_sample_size: Kish's (sum w)^2 / sum w^2, after tempering and clipping.
        clipped_share: The share of source rows whose ratio was clipped.
        overlap: The probability that the two populations share, from 0 to 1: the source mean
            of min(1, P_target / P_source), before tempering and clipping.
    """

    scheme: str
    sample_size: float
    effective_sample_size: float
    clipped_share: float
    overlap: float

    def _sections(self) -> list[Section]:
        effective = f"{self.effective_sample_size:,.1f} of {self.sample_size:,.0f}"
        rows = [
            ("effective sample size", effective),
            ("clipped share", f"{self.clipped_share:.1%}"),
            ("overlap", f"{self.overlap:.1%}"),
        ]
        return [Section(f"Weights: {self.scheme}", rows=rows)]


def diagnose(ratio: Ratio, raw: Floats, log_ratio: Floats, counts: Floats) -> WeightDiagnostics:
    """Summarise the weights, and warn where they are too uneven to rely on."""
    size = float(counts.sum())
    weights = np.exp(-log_ratio)
    effective = float((counts @ weights) ** 2 / (counts @ weights**2))
    changed = ratio.tempered(raw) != log_ratio
    untouched = ratio.temper == 1 and not changed.any()
    shared = np.minimum(weights, 1) if untouched else np.exp(-np.maximum(raw, 0))
    clipped, overlap = float(counts[changed].sum() / size), float(counts @ shared / size)
    troubles = []
    if overlap < _LITTLE_OVERLAP:
        troubles.append(f"the samples overlap by only {overlap:.1%}")
    if effective < _FEW_EFFECTIVE * size:
        troubles.append(f"the effective sample size is {effective:,.1f} of {size:,.0f} rows")
    if clipped > _MANY_CLIPPED:
        troubles.append(f"{clipped:.0%} of the source rows' ratios are clipped")
    if troubles:
        warn(
            f"{ratio.scheme}: {'; '.join(troubles)}. The labelled rows say little about parts of "
            "the target. Drop columns that only tell the samples apart, lower temper, or label "
            "rows more like the target's."
        )
    return WeightDiagnostics(ratio.scheme, size, effective, clipped, overlap)


@dataclass(frozen=True, repr=False, eq=False)
class Balance(Printable):
    """Each column's standardised mean difference, source minus target.

    Numbers are in standard deviations of both samples together, and so is each category's
    indicator.

    Attributes:
        columns: The encoded columns' names.
        before: The differences without importance weights.
        after: The differences with them.
    """

    columns: tuple[str, ...]
    before: Floats
    after: Floats

    def _sections(self) -> list[Section]:
        order = np.argsort(-np.abs(self.before), kind="stable")[:_SHOWN_COLUMNS]
        rows = [(self.columns[i], f"{self.before[i]:.3f}", f"{self.after[i]:.3f}") for i in order]
        hidden = len(self.columns) - len(rows)
        notes = [f"{hidden} columns with smaller differences are not shown."] if hidden else []
        title = "Standardised mean differences, source minus target"
        return [Section(title, ("column", "before", "after"), rows, notes)]


def measure_balance(samples: Samples, importance: Floats) -> Balance:
    def mean(values: Numeric, weights: Floats) -> Floats:
        blocks = row_blocks(values.n_rows, values.width)
        total = sum_blocks(lambda rows: (values.weighted_sum(weights[rows], rows),), blocks)
        return total[0] / weights.sum()

    target, encoder = samples.required_target("balance"), samples.encoder()
    source = encoder.encode(samples.source)
    goal = mean(encoder.encode(target), np.ones(target.n_rows))
    plain, weighted = mean(source, samples.weights), mean(source, samples.weights * importance)
    source_share = samples.weights.sum() / (samples.weights.sum() + target.n_rows)
    pooled = source_share * plain + (1 - source_share) * goal
    deviation = np.sqrt(np.where(encoder.is_indicator, pooled * (1 - pooled), 1.0))
    return Balance(encoder.names, (plain - goal) / deviation, (weighted - goal) / deviation)
