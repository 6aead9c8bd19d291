"""Which squares and products of columns a log ratio lacks, judged by what it leaves unexplained.

Where two samples differ in spread or correlation, a square or a product of columns still tells
them apart after a linear ratio has had its say. Everything here is a sum over the rows. So it
runs on Dask, draws nothing, and gives the same answer in any order of rows and columns.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol, Self

import numpy as np
import scipy.sparse as sp
from scipy.special import chdtrc, expit
from scipy.stats import false_discovery_control

from .._base.arrays import Floats, Ints, RowIndex
from .._base.blocks import add_up, map_blocks, row_blocks, sum_blocks
from .._base.records import record
from .._data.table import Chunk, Table
from .._samples.numeric import LazyRows, Numeric
from .._samples.samples import Samples

REACH = 4.0  # in standard deviations. Beyond it a product grows no more, so no far cell rules it
_MOST_COLUMNS, _MOST_ADDED = 100, 30
LEAST_VARIANCE = 0.02  # which leaves out the levels of under 2% of the rows
# False discovery rates: some term must pass the first, and then all that pass the second join.
_EVIDENT, _LIKELY = 0.005, 0.1


class Encodes(Protocol):
    def encode(self, table: Table) -> Numeric: ...


@record("linear_ratio")
@dataclass(frozen=True, eq=False)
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
class _Errors:
    """How a ratio does on some rows, at telling which sample they are from."""

    values: Numeric
    loss: float
    residuals: Floats  # times the rows' masses, as are the next
    curvatures: Floats
    variances: Floats  # of the residuals


def _errors(ratio: LogisticRatio, sign: int, total: float, chunk: Chunk) -> _Errors:
    values, mass = ratio.encoder.encode(chunk.table), chunk.weights / (2 * total)
    wrong = expit(against := -sign * ratio.on_values(values))
    residuals = sign * mass * wrong
    variances = residuals**2 / np.maximum(chunk.weights / chunk.design, 1)  # over frequencies
    loss = float(mass @ np.logaddexp(0, against))
    return _Errors(values, loss, residuals, mass * wrong * (1 - wrong), variances)


def _column_sums(rows: _Errors) -> tuple[Any, ...]:
    values, curvatures = rows.values, rows.curvatures
    totals = np.array([rows.loss, curvatures.sum(), rows.variances.sum()])
    unexplained = values.weighted_squares(np.abs(rows.residuals))
    return totals, values.weighted_sum(curvatures), values.weighted_squares(curvatures), unexplained


def _product_sums(columns: Ints, centres: Floats, scale: float, rows: _Errors) -> Any:
    """Each product's score, and its two moments under this sample's variances and the other's."""
    some = rows.values.select(columns)

    def sums(block: slice) -> tuple[Floats, ...]:
        z = _factors(some, centres, block)
        roots = np.sqrt([rows.variances[block], scale * rows.curvatures[block]])[..., None]
        scaled = [root * power for power in (z, z * z) for root in roots]
        return z.T * rows.residuals[block] @ z, np.array([each.T @ each for each in scaled])

    width = len(columns) if some.is_sparse else some.stored.shape[1]
    return sum_blocks(sums, row_blocks(some.n_rows, 4 * width))


class Review:
    """A fitted ratio's loss on rows that it has not seen, and the terms that it lacks."""

    def __init__(self, ratio: LogisticRatio, samples: Samples) -> None:
        self.ratio, self.samples = ratio, samples
        target, weights = samples.parts[1]
        chunks = samples.source_chunks, target.whole(weights, weights)
        self.sides = [
            each.map(partial(_errors, ratio, sign, table.total_weight(weights)))
            for each, sign, (table, weights) in zip(chunks, (1, -1), samples.parts, strict=True)
        ]
        ours, theirs = (side.reduce(_column_sums) for side in self.sides)
        (self.loss, curvature, self.variance), *sums, _ = add_up(ours, theirs)
        self.optimism = self.variance / curvature
        self.scales = theirs[0][2] / ours[0][1], ours[0][2] / theirs[0][1]
        # Centred so, a product says next to nothing that the columns themselves say.
        self.centres, squares = np.array(sums) / curvature
        varied = np.flatnonzero(squares - self.centres**2 > LEAST_VARIANCE)
        self.n_varied = len(varied)
        self.columns = varied[_largest(np.abs(ours[3] - theirs[3])[varied], _MOST_COLUMNS)]

    def held_out_loss(self) -> float:
        """Akaike's estimate of the loss on each row or group if that were left out of the fit.

        It leaves out the linear terms' part, which all candidates share.
        """
        if (pairs := self.ratio.pairs) is None:
            return float(self.loss)
        effects = self._design_effects(pairs.ravel()).reshape(2, -1).min(axis=0)
        return float(self.loss + self.optimism * effects.sum())

    def lacking_pairs(self) -> Ints:
        """The pairs whose products are related to the residuals beyond chance, by score tests."""
        if not len(columns := self.columns):
            return np.zeros((2, 0), np.intp)
        ours, theirs = (
            side.reduce(partial(_product_sums, columns, self.centres[columns], scale))
            for side, scale in zip(self.sides, self.scales, strict=True)
        )
        score, moments = add_up(ours, theirs)
        # A small sample can understate its own variance, so the other's rows estimate it as well.
        variance = (moments[2:] - moments[:2] ** 2 / self.variance).max(axis=0)
        effects = self._design_effects(columns)
        variance *= np.minimum.outer(effects, effects)
        # The floor is for a product that is constant, as a balanced indicator's square is.
        evidence = score**2 / (variance + 1e-3 * self.variance)
        pairs = np.array(np.triu_indices(len(columns)))
        evidence, rates = evidence[tuple(pairs)], np.ones(pairs.shape[1])
        # Squares are few and the likelier, so they are not lost among all the products.
        for family in (pairs[0] == pairs[1], pairs[0] != pairs[1]):
            rates[family] = false_discovery_control(chdtrc(1, evidence[family]))
        rates *= self.n_varied / len(columns)  # the columns were picked for looking promising
        likely = np.flatnonzero((rates < _LIKELY) & (rates.min() < _EVIDENT))
        return columns[pairs[:, likely[_largest(evidence[likely], _MOST_ADDED)]]]

    def _design_effects(self, columns: Ints) -> Floats:
        """How many times noisier each column's mean is, because its rows come in groups."""
        if (groups := self.samples.groups) is None:
            return np.ones(len(columns))
        weights, values = self.samples.weights, self.sides[0].only().values.select(columns)
        cells = values.dense()
        cells = (cells - np.average(cells, 0, weights)) * weights[:, None]
        by_group = sp.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups))))) @ cells
        alone = (1 / np.maximum(self.samples.frequencies, 1)) @ cells**2
        return np.maximum((by_group**2).sum(axis=0) / np.maximum(alone, 1e-300), 1)


def _largest(values: Floats, most: int) -> Ints:
    """The positions of at most so many. Ties at the cut all go, so that order decides nothing."""
    cut = np.sort(values)[-most - 1] * (1 + 1e-6) if len(values) > most else -np.inf
    return np.flatnonzero(values > cut)
