"""The default ratio: a logistic regression that tells source rows from target rows.

It starts linear in the columns. Where the samples differ in spread or correlation, a square or a
product of columns still goes with what that leaves unexplained, and score tests find which. The
tests cost far more for each row than the fit does, so they see only a draw of a large sample. The
coefficients always come from all the rows.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol, Self

import numpy as np
import scipy.sparse as sp
from scipy.special import chdtrc, expit
from scipy.stats import false_discovery_control

from .._base.arrays import Bools, Floats, Ints, RowIndex
from .._base.blocks import map_blocks, row_blocks, sum_blocks
from .._base.errors import NotCertifiedError
from .._base.records import record
from .._data.chunks import jointly
from .._data.table import Chunk, Table, at_most
from .._outcomes.classes import Classes
from .._program.design import ConstraintColumns, Design, Piece, lay_out, rows_for
from .._program.program import Program, Term, Totals
from .._program.rows import Block, ChunkedRows, Rows
from .._samples.numeric import LazyRows, Numeric, stack_numeric
from .._samples.samples import Samples
from .._sets.box import NumericExact
from .._sets.ridge import NumericRidge
from .._solve.newton import solve_newton
from .._solve.options import Options

REACH = 4.0  # in standard deviations. Beyond it a product grows no more, so no far cell rules it
LEAST_VARIANCE = 0.02  # of a factor, which leaves out the levels of under 2% of the rows
_SEARCHED_ROWS = 25_000  # of each sample. Up to 200 columns, Dask keeps the same draw
_MOST_COLUMNS, _MOST_ADDED, _MOST_ROUNDS = 100, 30, 2
# False discovery rates: some term must pass the first, and then all that pass the second join.
_EVIDENT, _LIKELY = 0.005, 0.1


class Encodes(Protocol):
    def encode(self, table: Table) -> Numeric: ...


@record("linear_ratio")
class LogisticRatio:
    """A log ratio that is linear in the encoded columns, and in products of some pairs of them."""

    encoder: Encodes
    coefficients: Floats  # of the columns, and then of the products
    intercept: float
    pairs: Ints | None = None  # two rows of positions among the encoded columns
    centres: Floats | None = None  # of the encoded columns, as factors
    # Where this ratio falls below `floor`, it goes no further than the plain one does.
    plain: "LogisticRatio | None" = None
    floor: float = 0.0

    def with_pairs(self, pairs: Ints, centres: Floats) -> Self:
        """The same function, with more products at a coefficient of 0."""
        coefficients = np.append(self.coefficients, np.zeros(pairs.shape[1]))
        if self.pairs is None:
            return replace(self, coefficients=coefficients, pairs=pairs, centres=centres)
        return replace(self, coefficients=coefficients, pairs=np.hstack([self.pairs, pairs]))

    def terms(self, values: Numeric) -> list[Numeric]:
        """The encoded columns, and then any products."""
        if self.pairs is None or self.centres is None:
            return [values]
        used, places = np.unique(self.pairs, return_inverse=True)
        some, centres = values.select(used), self.centres[used]
        left, right = places.reshape(2, -1)

        def products(rows: RowIndex) -> Floats:
            factors = _factors(some, centres, rows)
            return factors[:, left] * factors[:, right]

        return [values, Numeric.plain(LazyRows((values.n_rows, len(left)), products))]

    def on_values(self, values: Numeric) -> Floats:
        terms = self.terms(values)
        slopes = np.split(self.coefficients, [values.width])
        width = len(slopes[1]) + (1 if values.is_sparse else values.stored.shape[1])

        def block(rows: slice) -> Any:
            return sum(term.times(own, rows) for term, own in zip(terms, slopes, strict=False))

        return np.concatenate(map_blocks(block, row_blocks(values.n_rows, width))) + self.intercept

    def log_source_over_target(self, table: Table) -> Floats:
        found = self.on_values(values := self.encoder.encode(table))
        if self.plain is None:
            return found
        return np.maximum(found, np.minimum(self.plain.on_values(values), self.floor))


def _factors(values: Numeric, centres: Floats, rows: RowIndex) -> Floats:
    return np.clip(values.dense(rows) - centres, -REACH, REACH)


@dataclass(frozen=True, eq=False)
class BothSamples:
    """Encoded rows of the source and then of the target, in memory. Each has half the mass."""

    values: Numeric
    from_source: Bools
    counts: Floats
    mass: Floats

    @classmethod
    def of(cls, values: Numeric, source: Floats, target: Floats) -> Self:
        counts = np.concatenate([source, target])
        mass = np.concatenate([source / (2 * source.sum()), target / (2 * target.sum())])
        return cls(values, np.arange(len(counts)) < len(source), counts, mass)

    def laid_out(self, terms: Sequence[Numeric]) -> tuple[Design, Rows]:
        """An intercept and these columns, for a program whose label is the row's sample."""
        constraints = [
            ConstraintColumns((Piece(part, (1,), np.arange(part.width)[None]),), None, part.width)
            for part in (Numeric.ones(len(self.mass)), *terms)
        ]
        design, wide = lay_out(constraints, Classes(np.arange(2)), len(self.mass))
        block = Block(wide, self.mass, self.counts, self.from_source.astype(np.intp))
        return design, design.in_memory(block)

    def fitted(self, ratio: LogisticRatio) -> LogisticRatio:
        return _refitted(ratio, *self.laid_out(ratio.terms(self.values)))


def _encoded(encoder: Encodes, ours: Chunk, theirs: Chunk) -> BothSamples:
    values = stack_numeric(encoder.encode(ours.table), encoder.encode(theirs.table))
    return BothSamples.of(values, ours.weights, theirs.weights)


def _fitted_by_chunks(samples: Samples, ratio: LogisticRatio) -> LogisticRatio:
    """`BothSamples.fitted` for rows on Dask, where each chunk is encoded as it is needed."""

    def lay(plain: bool, is_source: bool, total: float, chunk: Chunk) -> tuple[Design, Rows]:
        values, counts = ratio.encoder.encode(chunk.table), chunk.weights
        values = Numeric.plain(values.dense()) if plain else values
        rows = BothSamples(values, np.full(len(counts), is_source), counts, counts / (2 * total))
        return rows.laid_out(ratio.terms(values))

    def design_of(plain: bool, table: Table) -> Design:
        return lay(plain, False, 1.0, Chunk(table.example.take(slice(1)), np.ones(1)))[0]

    # Two samples that store their columns differently need one form for both.
    plain = not Design.is_like(*(design_of(False, table) for table, _ in samples.parts))
    design, sides = design_of(plain, samples.source), []
    for is_source, (table, weights) in zip((True, False), samples.parts, strict=True):
        own = table.whole(weights).map(partial(lay, plain, is_source, table.total_weight(weights)))
        sides.append(own.map(lambda laid_out: rows_for(design, *laid_out)))
    n_rows = sum(table.n_rows for table, _ in samples.parts)
    return _refitted(ratio, design, ChunkedRows(sides, n_rows))


def _refitted(ratio: LogisticRatio, design: Design, rows: Rows) -> LogisticRatio:
    """The same terms with the best coefficients. A curved ratio starts from its own."""
    start = None if ratio.pairs is None else np.append(ratio.intercept, ratio.coefficients)
    theta = logistic_regression(design, rows, start)
    return replace(ratio, coefficients=theta[1:], intercept=float(theta[0]))


def logistic_regression(design: Design, rows: Rows, start: Floats | None = None) -> Floats:
    """The intercept and coefficients at C = 1. It is this package's own program without a shift."""
    totals = Totals.of(design, rows)
    ridge, units = NumericRidge(1 / totals.count), np.ones(design.size)
    terms = (
        Term("intercept", NumericExact(), totals.observed[:1], units[:1], True),
        Term("columns", ridge, totals.observed[1:], units[1:], True),
    )
    program = Program(design, rows, totals, terms, True, np.zeros(design.size))
    if not (answer := solve_newton(program, Options(), start)).certified:
        raise NotCertifiedError(
            "Discriminator's logistic regression did not converge. Check the columns for extreme "
            "values, or give it another classifier."
        )
    return answer.at.theta


def bent_ratio(encoder: Encodes, samples: Samples) -> LogisticRatio:
    """The linear ratio, with any squares and products that it lacks."""
    (source, ours), (target, theirs) = samples.parts
    flat = LogisticRatio(
        encoder, np.zeros(encoder.encode(source.example.take(slice(1))).width), 0.0
    )
    if not flat.coefficients.size:
        return flat
    whole = [samples.source_chunks, target.whole(theirs, theirs)]
    sizes, on_dask = (source.n_rows, target.n_rows), source.is_chunked or target.is_chunked
    rows = None if on_dask else jointly(partial(_encoded, encoder), whole)
    fit = partial(_fitted_by_chunks, samples) if rows is None else rows.fitted
    linear = fit(flat)

    is_drawn = on_dask or max(sizes) > _SEARCHED_ROWS
    draws = [
        (table.drawn() if table.is_chunked else chunks).map(_drawn)
        for table, chunks in zip((source, target), whole, strict=True)
    ]
    groups = samples.groups
    groups = None if groups is None else groups[at_most(_SEARCHED_ROWS, len(groups))]
    curved = jointly(partial(_search, linear, None if is_drawn else rows, sizes, groups), draws)
    if curved.pairs is None:
        return linear
    # The log loss hardly minds one stray source row with a huge weight, and products make such
    # rows. So they may raise a weight only to the root of the sample size.
    floor = -math.log(max(source.total_weight(ours), source.n_rows)) / 2
    return replace(fit(curved) if is_drawn else curved, plain=linear, floor=floor)


def _drawn(chunk: Chunk) -> Chunk:
    n_rows = chunk.table.n_rows
    return chunk if n_rows <= _SEARCHED_ROWS else chunk.take(at_most(_SEARCHED_ROWS, n_rows))


def _search(
    linear: LogisticRatio,
    rows: BothSamples | None,
    sizes: tuple[int, int],
    groups: Ints | None,
    *draws: Chunk,
) -> LogisticRatio:
    """Add products while the held-out loss falls. `rows` are the draws, if already encoded."""
    rows = rows or _encoded(linear.encoder, *draws)
    # A row that stands for several observations is that much less noisy, unless it was drawn.
    noise = np.concatenate(
        [
            1 - draw.table.n_rows / size * (1 - np.minimum(draw.design / draw.weights, 1))
            for draw, size in zip(draws, sizes, strict=True)
        ]
    )
    best = _Review(linear, rows, noise, groups)
    for _ in range(_MOST_ROUNDS):
        if not (pairs := best.lacking_pairs()).size:
            break
        wider = rows.fitted(best.ratio.with_pairs(pairs, best.centres))
        if (curved := _Review(wider, rows, noise, groups)).held_out_loss() >= best.held_out_loss():
            break
        best = curved
    return best.ratio


class _Review:
    """A fitted ratio's loss on rows that it has not seen, and the terms that it lacks."""

    def __init__(
        self, ratio: LogisticRatio, rows: BothSamples, noise: Floats, groups: Ints | None
    ) -> None:
        self.ratio, self.rows, self.noise, self.groups = ratio, rows, noise, groups
        signs = np.where(rows.from_source, 1, -1)
        wrong = expit(against := -signs * ratio.on_values(rows.values))
        self.loss = float(rows.mass @ np.logaddexp(0, against))
        self.residuals, self.curvatures = signs * rows.mass * wrong, rows.mass * wrong * (1 - wrong)
        self.variances = self.residuals**2 * noise
        self.shares = self.curvatures / self.curvatures.sum()
        self.blocks = row_blocks(len(signs), 1 if rows.values.is_sparse else rows.values.width)
        # Centred so, a product says next to nothing that the columns themselves say.
        self.centres = np.sum([rows.values.weighted_sum(self.shares[b], b) for b in self.blocks], 0)

    def held_out_loss(self) -> float:
        """Akaike's estimate of the loss on each row or group if that were left out of the fit.

        It leaves out the linear terms' part, which all candidates share.
        """
        if (pairs := self.ratio.pairs) is None:
            return self.loss
        effects = self._design_effects(pairs.ravel()).reshape(2, -1).min(axis=0)
        return float(self.loss + self.variances.sum() / self.curvatures.sum() * effects.sum())

    def lacking_pairs(self) -> Ints:
        """The pairs of columns whose products go with the residuals beyond chance."""
        values, ours = self.rows.values, self.rows.from_source
        spreads = values.weighted_squares(self.shares) - self.centres**2
        columns = varied = np.flatnonzero(spreads > LEAST_VARIANCE)
        if len(varied) > _MOST_COLUMNS:  # then those whose spreads differ most
            here, there = (
                values.weighted_squares(abs(self.residuals) * on) for on in (ours, ~ours)
            )
            columns = varied[_largest(np.abs(here - there)[varied], _MOST_COLUMNS)]
        if not len(columns):
            return np.zeros((2, 0), np.intp)
        some, centres = values.select(columns), self.centres[columns]
        factors: Any = LazyRows((some.n_rows, some.width), partial(_factors, some, centres))
        if not values.is_sparse:  # they are read three times, and are no larger than the rows
            factors = np.vstack([factors[rows] for rows in self.blocks])
        # A small sample can understate its own variance, so the other's rows estimate it as well.
        scales = np.bincount(ours, self.variances)[::-1] / np.bincount(ours, self.curvatures)
        borrowed = self.curvatures * scales[ours.astype(np.intp)]
        variances = np.maximum(*(product_variances(factors, v) for v in (self.variances, borrowed)))
        effects = self._design_effects(columns)
        # The floor is for a product that is constant, as a balanced indicator's square is.
        variances = variances * np.minimum.outer(effects, effects) + 1e-3 * self.variances.sum()
        # The variances are for residuals that add up to 0, which those of a draw need not.
        residuals = self.residuals - self.shares * self.residuals.sum()
        picked = len(columns) / len(varied)
        return columns[telling_pairs(factors, residuals, variances, _EVIDENT, picked)]

    def _design_effects(self, columns: Ints) -> Floats:
        """How many times noisier each column's mean is, because source rows come in groups."""
        if (groups := self.groups) is None:
            return np.ones(len(columns))
        ours = slice(len(groups))
        weights, cells = self.rows.counts[ours], self.rows.values.select(columns).dense(ours)
        cells = (cells - np.average(cells, 0, weights)) * weights[:, None]
        by_group = sp.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups))))) @ cells
        alone = self.noise[ours] @ cells**2
        return np.maximum((by_group**2).sum(axis=0) / np.maximum(alone, 1e-300), 1)


def product_variances(factors: Floats, variances: Floats) -> Floats:
    """That of each product's score, where residuals have these variances and add up to 0."""

    def moments(rows: slice) -> tuple[Floats, Floats]:
        scaled = (some := factors[rows]) * np.sqrt(variances[rows, None])
        squares = scaled * some
        return scaled.T @ scaled, squares.T @ squares

    first, second = sum_blocks(moments, row_blocks(len(variances), 4 * factors.shape[1]))
    return second - first**2 / max(variances.sum(), 1e-300)


def telling_pairs(
    factors: Floats,
    residuals: Floats,
    variances: Floats,
    evident: float = _LIKELY,
    picked: float = 1.0,
) -> Ints:
    """Two rows of positions: the pairs of factors whose products go with a fit's residuals.

    Each product has a score test, whose variance is in `variances`. There are none unless one
    passes at the false discovery rate `evident`. If the factors were chosen for looking promising,
    `picked` is their share of all.
    """
    pairs = np.array(np.triu_indices(factors.shape[1]))
    blocks = ((factors[b], residuals[b]) for b in row_blocks(len(residuals), 4 * factors.shape[1]))
    scores = sum(some.T * own @ some for some, own in blocks)
    evidence = (scores**2 / np.maximum(variances, 1e-300))[*pairs]
    rates = np.ones(len(evidence))
    # Squares are few and the likelier, so they are not lost among all the products.
    for family in (pairs[0] == pairs[1], pairs[0] != pairs[1]):
        rates[family] = false_discovery_control(chdtrc(1, evidence[family])) / picked
    likely = np.flatnonzero((rates < _LIKELY) & (rates < evident).any())
    return pairs[:, likely[_largest(evidence[likely], _MOST_ADDED)]]


def _largest(values: Floats, most: int) -> Ints:
    """The positions of at most so many. Ties at the cut all go, so that order decides nothing."""
    cut = np.sort(values)[-most - 1] * (1 + 1e-6) if len(values) > most else -np.inf
    return np.flatnonzero(values > cut)
