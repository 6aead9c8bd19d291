"""How far a set of importance weights can be trusted."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .._base.arrays import Floats, Rows
from .._base.blocks import row_blocks, sum_blocks
from .._base.errors import warn
from .._base.printing import Printable, Section
from .._base.records import record
from .._data.numeric import Numeric
from .._data.samples import Samples
from .ratio import Ratio

_LITTLE_OVERLAP = 0.1
_FEW_EFFECTIVE = 0.1
_MANY_CLIPPED = 0.2
_SHOWN_COLUMNS = 20
_OVERLAP_ROWS = 25_000  # of each sample: enough for half a point


@record("weight_diagnostics")
@dataclass(frozen=True, repr=False)
class WeightDiagnostics(Printable):
    """A summary of the importance weights on the source rows.

    Attributes:
        scheme: The weighting, as declared.
        sample_size: The number of source rows, counted by `sample_weight`.
        effective_sample_size: Kish's (sum w)^2 / sum w^2, after tempering and clipping.
        clipped_share: The share of source rows whose ratio was clipped.
        overlap: The probability that the two populations share, from 0 to 1, as far as the
            ratio tells them apart before tempering and clipping. With target rows it is the sum
            of the two error rates at the ratio's best threshold, and without them the source
            mean of min(1, P_target / P_source). None for a scheme that has no ratio.
    """

    scheme: str
    sample_size: float
    effective_sample_size: float
    clipped_share: float
    overlap: float | None

    def _sections(self) -> list[Section]:
        effective = f"{self.effective_sample_size:,.1f} of {self.sample_size:,.0f}"
        rows = [
            ("effective sample size", effective),
            ("clipped share", f"{self.clipped_share:.1%}"),
        ]
        if self.overlap is not None:
            rows.append(("overlap", f"{self.overlap:.1%}"))
        return [Section(f"Weights: {self.scheme}", rows=rows)]


def diagnose(ratio: Ratio, raw: Floats, log_ratio: Floats, samples: Samples) -> WeightDiagnostics:
    """Summarise the weights, and warn where they are too uneven to rely on."""
    counts, size = samples.weights, float(samples.weights.sum())
    weights = np.exp(log_ratio.min() - log_ratio)
    effective = float((counts @ weights) ** 2 / (counts @ weights**2))
    clipped = float(counts[ratio.tempered(raw) != log_ratio].sum() / size)
    overlap = None if ratio.model is None else _overlap(ratio, raw, samples)
    troubles = _overlap_troubles(overlap)
    if effective < _FEW_EFFECTIVE * size:
        troubles.append(f"the effective sample size is {effective:,.1f} of {size:,.0f} rows")
    if clipped > _MANY_CLIPPED:
        troubles.append(f"{clipped:.0%} of the source rows' ratios are clipped")
    _warn_of(ratio.scheme, troubles)
    return WeightDiagnostics(ratio.scheme, size, effective, clipped, overlap)


def _overlap(ratio: Ratio, raw: Floats, samples: Samples) -> float:
    ours = _some_rows(len(raw))
    raw, counts = raw[ours], samples.weights[ours]
    if samples.target is None:
        return float(counts @ np.exp(-np.maximum(raw, 0)) / counts.sum())
    theirs = _some_rows(samples.target.n_rows)
    scores = ratio.raw(samples.target.take(theirs))
    return overlap_by_scores(raw, counts, scores, samples.target_weights[theirs])


def _some_rows(n_rows: int) -> Rows:
    if n_rows <= _OVERLAP_ROWS:
        return slice(None)
    return np.sort(np.random.default_rng(0).integers(n_rows, size=_OVERLAP_ROWS))


def overlap_by_scores(
    source: Floats, source_counts: Floats, target: Floats, target_counts: Floats
) -> float:
    """The two error rates, added, of the threshold on a score that best splits the samples.

    Where the score orders rows as the true ratio does, that is the mass which the populations
    share. It needs no more than that order, so a badly scaled ratio does not mislead it.
    """
    # Rounding keeps equal rows tied, though they were computed in different blocks.
    scores = np.concatenate([source, target]).round(9)
    steps = np.append(source_counts / source_counts.sum(), -target_counts / target_counts.sum())
    gaps = np.cumsum(np.bincount(np.unique(scores, return_inverse=True)[1], steps))
    return float(max(1 - np.abs(gaps).max(), 0))


def warn_of_little_overlap(scheme: str, overlap: float) -> None:
    _warn_of(scheme, _overlap_troubles(overlap))


def _overlap_troubles(overlap: float | None) -> list[str]:
    little = overlap is not None and overlap < _LITTLE_OVERLAP
    return [f"the samples overlap by only {overlap:.1%}"] if little else []


def _warn_of(scheme: str, troubles: list[str]) -> None:
    if troubles:
        warn(
            f"{scheme}: {'; '.join(troubles)}. The labelled rows say little about parts of "
            "the target. Drop columns that only tell the samples apart, lower temper, or label "
            "rows more like the target's."
        )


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
    goal = mean(encoder.encode(target), samples.target_weights)
    plain, weighted = mean(source, samples.weights), mean(source, samples.weights * importance)
    source_share = samples.weights.sum() / (samples.weights.sum() + samples.target_weights.sum())
    pooled = source_share * plain + (1 - source_share) * goal
    deviation = np.sqrt(np.where(encoder.is_indicator, pooled * (1 - pooled), 1.0))
    return Balance(encoder.names, (plain - goal) / deviation, (weighted - goal) / deviation)
