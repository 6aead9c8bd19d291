"""How far a set of importance weights can be trusted.

`diagnose` runs at every fit. It says how uneven the weights are and how much the samples overlap,
and warns if either is bad. `measure_balance` runs on request, and compares each column's means.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from .._base.arrays import Floats
from .._base.blocks import own_threads, row_blocks, sum_blocks
from .._base.errors import warn
from .._base.printing import Printable, Section
from .._base.records import record
from .._data.chunks import jointly
from .._data.column import is_gap
from .._data.table import Chunk, Table, at_most
from .._samples.encoder import Encoder
from .._samples.margins import Margin, margin_gaps, read_margins
from .._samples.samples import Samples
from .pooled import emptied
from .ratio import Ratio

_LITTLE_OVERLAP = 0.1
_FEW_EFFECTIVE = 0.1
_MANY_CLIPPED = 0.2
_SHOWN_COLUMNS = 20
_OVERLAP_ROWS = 25_000  # of each sample: enough for half a point
Scores = tuple[Floats, Floats]  # log ratios, and the weights of their rows


@record("weight_diagnostics", eq=True)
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
    _untempered_size: float | None = None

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


@own_threads()  # or its dot products would set BLAS's threads spinning through the next passes
def diagnose(ratio: Ratio, raw: Floats, samples: Samples) -> WeightDiagnostics:
    """Summarise the weights, and warn if they are too uneven. `raw` is log r on the source rows."""
    known = None if samples.source.is_chunked else raw  # on Dask, each chunk computes its own
    sums = samples.source_chunks.reduce(partial(_weight_sums, ratio, known), np.add)
    size, clipped = float(sums[0]), float(sums[1] / sums[0])
    sizes = sums[2::2] ** 2 / sums[3::2]
    effective = float(sizes[0])
    overlap = None if ratio.model is None else _checked_overlap(ratio, known, samples)
    troubles = []
    if effective < _FEW_EFFECTIVE * size:
        troubles.append(f"the effective sample size is {effective:,.1f} of {size:,.0f} rows")
    # Tempering evens the weights, but brings the samples no closer.
    untempered = None if ratio.temper == 1 else float(sizes[1])
    if untempered is not None and untempered < _FEW_EFFECTIVE * size and overlap is not None:
        troubles.append(
            f"without tempering the effective sample size is {untempered:,.1f} of {size:,.0f}"
        )
    if clipped > _MANY_CLIPPED:
        troubles.append(f"{clipped:.0%} of the source rows' ratios are clipped")
    warn_of_troubles(ratio.scheme, overlap, troubles)
    return WeightDiagnostics(ratio.scheme, size, effective, clipped, overlap, untempered)


def _weight_sums(ratio: Ratio, known: Floats | None, chunk: Chunk) -> Floats:
    """The rows and the clipped ones; then Kish's two sums, and again without any tempering."""
    raw = ratio.raw(chunk.table) if known is None else known
    counts, log_ratios = chunk.weights / chunk.design, [ratio.on_source(raw)]
    sums = [counts.sum(), counts[ratio.tempered(raw) != log_ratios[0]].sum()]
    if ratio.temper != 1:
        log_ratios.append(replace(ratio, temper=1.0).bounded(raw))
    for weights in (np.exp(-log_ratio) for log_ratio in log_ratios):
        sums += [chunk.weights @ weights, chunk.weights @ (chunk.design * weights**2)]
    return np.array(sums)


def _checked_overlap(ratio: Ratio, on_source: Floats | None, samples: Samples) -> float:
    """The overlap, from a draw of each sample. It warns if the ratio is the wrong way up."""

    def scored(known: Floats | None, chunk: Chunk) -> Scores:
        n_rows = chunk.table.n_rows
        some = slice(None) if n_rows <= _OVERLAP_ROWS else at_most(_OVERLAP_ROWS, n_rows)
        found = ratio.raw(chunk.table.take(some)) if known is None else known[some]
        return found, chunk.weights[some]

    pairs = zip(samples.parts, (on_source, None), strict=False)
    scores = [table.drawn(weights).map(partial(scored, known)) for (table, weights), known in pairs]
    overlap, excess = jointly(_overlap_and_excess, scores)
    if excess:
        warn(
            f"{ratio.scheme} looks inverted: source over target is {np.exp(excess):.3g} "
            "times higher on the target rows than on the source rows. Swap source and target."
        )
    return overlap


def _overlap_and_excess(source: Scores, target: Scores | None = None) -> tuple[float, float]:
    """The excess is how much higher log r is on the target, if clearly so. It should be lower."""
    if target is None:
        return float(np.average(np.exp(-np.maximum(source[0], 0)), weights=source[1])), 0.0
    ours, theirs = (scores.clip(-30, 30) for scores, _ in (source, target))
    mine, other = (weights / weights.sum() for _, weights in (source, target))
    excess = other @ theirs - mine @ ours
    error = np.sqrt(ours.var() * mine @ mine + theirs.var() * other @ other)
    return overlap_by_scores(*source, *target), excess * (excess > 3 * error + 1e-9)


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


def warn_of_troubles(scheme: str, overlap: float | None, troubles: Sequence[str] = ()) -> None:
    hint = ""
    if overlap is not None and overlap < _LITTLE_OVERLAP:
        troubles = [f"the samples overlap by only {overlap:.1%}", *troubles]
        hint = " In a Pipeline, set transform_input=['X_target'], or the target stays raw."
    if troubles:
        warn(
            f"{scheme}: {'; '.join(troubles)}. The labelled rows say little about parts of "
            "the target. Drop columns that only tell the samples apart, or label rows more "
            f"like the target's. A lower temper evens the weights, but adds no overlap.{hint}"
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
    values, counts = encoder.encode(table), np.full(len(encoder.origin), weights.sum())
    blocks = row_blocks(values.n_rows, values.width)
    (totals,) = sum_blocks(lambda rows: (values.weighted_sum(weights[rows], rows),), blocks)
    if gapped := table.missing_cells():
        for index, name in enumerate(encoder.columns):
            if name in gapped:
                own = (encoder.origin == index) & ~encoder.is_mark
                counts[own] = weights @ ~is_gap(table.column(name))
        filling = encoder.dense(emptied(table.take(slice(1)), table.names))[0]
        totals -= filling * (weights.sum() - counts)
    return totals * (counts > 0), counts
