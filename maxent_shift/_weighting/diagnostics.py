"""How far a set of importance weights can be trusted."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .._base.arrays import Floats, RowIndex
from .._base.blocks import row_blocks, sum_blocks
from .._base.errors import warn
from .._base.printing import Printable, Section
from .._base.records import record
from .._data.column import is_gap
from .._data.encoder import Encoder
from .._data.margins import Margin, margin_gaps, read_margins
from .._data.samples import Samples
from .._data.table import Table, at_most
from .gaps import emptied
from .ratio import Ratio

_LITTLE_OVERLAP = 0.1
_FEW_EFFECTIVE = 0.1
_MANY_CLIPPED = 0.2
_SHOWN_COLUMNS = 20
_CHECKED_ROWS = 2000
_OVERLAP_ROWS = 25_000  # of each sample: enough for half a point


@record("weight_diagnostics")
@dataclass(frozen=True, repr=False)
class WeightDiagnostics(Printable):
    """A summary of the importance weights on the source rows.

    It is a fitted weighting's `diagnostics_`, and a solution's `weights`. Where the ratio is
    tempered, the printed form also has the effective sample size without tempering.

    Attributes:
        scheme: The weighting, as declared.
        sample_size: The number of source rows, counted by `sample_weight`.
        effective_sample_size: Kish's (sum w)^2 / sum w^2, after tempering and clipping, where w
            includes any `design_weight`.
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
    _untempered_size: float | None = field(default=None, init=False, metadata={"optional": True})

    def _sections(self) -> list[Section]:
        sizes = {"": self.effective_sample_size, ", untempered": self._untempered_size}
        rows = [
            (f"effective sample size{kind}", f"{size:,.1f} of {self.sample_size:,.0f}")
            for kind, size in sizes.items()
            if size is not None
        ]
        rows.append(("clipped share", f"{self.clipped_share:.1%}"))
        if self.overlap is not None:
            rows.append(("overlap", f"{self.overlap:.1%}"))
        return [Section(f"Weights: {self.scheme}", rows=rows)]


def diagnose(ratio: Ratio, raw: Floats, log_ratio: Floats, samples: Samples) -> WeightDiagnostics:
    """Summarise the weights, and warn where they are too uneven to rely on."""
    counts = samples.frequencies
    size, effective = float(counts.sum()), _effective_size(log_ratio, samples)
    clipped = float(counts[ratio.tempered(raw) != log_ratio].sum() / size)
    overlap = None if ratio.model is None else _overlap(ratio, raw, samples)
    troubles = []
    if effective < _FEW_EFFECTIVE * size:
        troubles.append(f"the effective sample size is {effective:,.1f} of {size:,.0f} rows")
    found = WeightDiagnostics(ratio.scheme, size, effective, clipped, overlap)
    if ratio.temper != 1:  # tempering evens the weights, but brings the samples no closer
        untempered = _effective_size(replace(ratio, temper=1.0).bounded(raw), samples)
        object.__setattr__(found, "_untempered_size", untempered)
        if untempered < _FEW_EFFECTIVE * size and overlap is not None:
            troubles.append(
                f"without tempering the effective sample size is {untempered:,.1f} of {size:,.0f}"
            )
    if clipped > _MANY_CLIPPED:
        troubles.append(f"{clipped:.0%} of the source rows' ratios are clipped")
    warn_of_troubles(ratio.scheme, overlap, troubles)
    return found


def _effective_size(log_ratio: Floats, samples: Samples) -> float:
    weights, counts = np.exp(log_ratio.min() - log_ratio), samples.weights
    return float((counts @ weights) ** 2 / (counts @ (samples.design * weights**2)))


def _overlap(ratio: Ratio, raw: Floats, samples: Samples) -> float:
    ours = _some_rows(len(raw))
    raw, counts = raw[ours], samples.weights[ours]
    if samples.target is None:
        return float(counts @ np.exp(-np.maximum(raw, 0)) / counts.sum())
    theirs = _some_rows(samples.target.n_rows)
    scores = ratio.raw(samples.target.take(theirs))
    return overlap_by_scores(raw, counts, scores, samples.target_weights[theirs])


def _some_rows(n_rows: int) -> RowIndex:
    return slice(None) if n_rows <= _OVERLAP_ROWS else at_most(_OVERLAP_ROWS, n_rows)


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


def warn_if_inverted(ratio: Ratio, raw: Floats, samples: Samples) -> None:
    """A true log ratio is higher, on average, on source rows than on target rows."""
    if (target := samples.target) is None:
        return
    some, others = (slice(0, n, -(-n // _CHECKED_ROWS)) for n in (len(raw), target.n_rows))
    ours, theirs = raw[some].clip(-30, 30), ratio.raw(target.take(others)).clip(-30, 30)
    mine, other = (w / w.sum() for w in (samples.weights[some], samples.target_weights[others]))
    excess, variance = other @ theirs - mine @ ours, ours.var() * mine @ mine
    if excess > 3 * np.sqrt(variance + theirs.var() * other @ other) + 1e-9:
        warn(
            f"{ratio.scheme} looks inverted: source over target is {np.exp(excess):.3g} "
            "times higher on the target rows than on the source rows. Swap source and target."
        )


def warn_of_troubles(scheme: str, overlap: float | None, troubles: Sequence[str] = ()) -> None:
    if overlap is not None and overlap < _LITTLE_OVERLAP:
        troubles = [f"the samples overlap by only {overlap:.1%}", *troubles]
    if troubles:
        warn(
            f"{scheme}: {'; '.join(troubles)}. The labelled rows say little about parts of "
            "the target. Drop columns that only tell the samples apart, or label rows more "
            "like the target's. A lower temper evens the weights, but adds no overlap."
        )


@dataclass(frozen=True, repr=False, eq=False)
class Balance(Printable):
    """Each column's standardised mean difference, source minus target.

    A fitted weighting's `balance` makes one, and `plot.balance` draws it. Numbers are in standard
    deviations of both samples together, and so is each category's indicator; against `Margins`,
    of the source alone. Only observed cells count, so a column that is empty in one sample has NaN.

    Attributes:
        columns: The encoded columns' names.
        before: The differences without importance weights.
        after: The differences with them.
    """

    columns: tuple[str, ...]
    before: Floats
    after: Floats

    def _columns(self) -> dict[str, Any]:
        return {"column": self.columns, "before": self.before, "after": self.after}

    def _sections(self) -> list[Section]:
        order = np.argsort(-np.abs(self.before), kind="stable")[:_SHOWN_COLUMNS]
        rows = [(self.columns[i], f"{self.before[i]:.3f}", f"{self.after[i]:.3f}") for i in order]
        hidden = len(self.columns) - len(rows)
        notes = [f"{hidden} columns with smaller differences are not shown."] if hidden else []
        title = "Standardised mean differences, source minus target"
        return [Section(title, ("column", "before", "after"), rows, notes)]


def measure_balance(samples: Samples, importance: Floats) -> Balance:
    if samples.margins is not None:
        return _margin_balance(read_margins(samples.margins, samples.source), samples, importance)
    target, encoder = samples.required_target("balance"), samples.encoder()
    theirs, their_count = _observed_sums(encoder, target, samples.target_weights)
    ours, our_count = _observed_sums(encoder, samples.source, samples.weights)
    weighted, mass = _observed_sums(encoder, samples.source, samples.weights * importance)
    pooled = (ours + theirs) / (our_count + their_count)
    deviation = np.sqrt(np.where(encoder.is_indicator, pooled * (1 - pooled), 1.0))
    with np.errstate(invalid="ignore"):  # a column without cells has 0 / 0
        differences = np.array([ours / our_count, weighted / mass]) - theirs / their_count
    return Balance(encoder.names, *(differences / deviation))


def _margin_balance(margins: tuple[Margin, ...], samples: Samples, importance: Floats) -> Balance:
    gaps, counts = np.ma.masked_invalid(margin_gaps(margins, samples.source)), samples.weights
    before, after = (np.array(np.ma.average(gaps, 0, w)) for w in (counts, counts * importance))
    deviation = np.sqrt(np.array(np.ma.average((gaps - before) ** 2, 0, counts)))
    names = tuple(name for margin in margins for name in margin.names)
    return Balance(names, *([before, after] / np.where(deviation > 1e-12, deviation, 1)))


def _observed_sums(encoder: Encoder, table: Table, weights: Floats) -> tuple[Floats, Floats]:
    """Each encoded column's weighted sum, and the weight in it, over its observed cells."""
    values, counts = encoder.encode(table), np.full(len(encoder.columns), weights.sum())
    blocks = row_blocks(values.n_rows, values.width)
    (totals,) = sum_blocks(lambda rows: (values.weighted_sum(weights[rows], rows),), blocks)
    if gapped := table.missing_cells():
        for index, name in enumerate(encoder.columns):
            if name in gapped:
                counts[index] = weights @ ~is_gap(table.column(name))
        filling = encoder.dense(emptied(table.take(slice(1)), table.names))[0]
        totals -= filling * (weights.sum() - counts[encoder.origin])
    return totals * (counts[encoder.origin] > 0), counts[encoder.origin]
