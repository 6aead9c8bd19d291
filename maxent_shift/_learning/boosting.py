"""Gradient-boosted trees for `Learned`: the fitted trees, how they are grown, and their losses.

All folds are boosted at once, so scores are arrays by output, fold and row. The libraries' boosters
either cannot export their trees or need a system library, and they spend most of a small fit on
overhead. Here one matrix product scores a level of every fold's tree.
"""

import math
from collections.abc import Callable
from functools import cached_property, partial
from operator import methodcaller

import numpy as np

from .._base.arrays import Bools, Floats, Ints, totals
from .._base.blocks import map_blocks, row_blocks
from .._base.checks import check_count, check_number
from .._base.deadline import check_time
from .._base.declaration import Declaration
from .._base.errors import SpecError
from .._base.records import record
from .._data.table import Table
from .._outcomes.base import Outcome
from .._samples.encoder import Encoder
from .._samples.numeric import Numeric
from .training import LearnedModel, Training, usable_columns

_MOST_CUTS = 200  # of one column
_TRIED_COLUMNS, _TRIED_SHARE, _TRIED_CUTS, _MOST_TRIED = 0.7, 0.6, 12, 300  # in one round
_SEARCHED_ROWS = 8000  # that choose a round's tests; its leaves are fitted to all rows
_SHARED_ROWS = 5000  # fewer would not repay the start of a thread
_CACHED_CELLS = 40_000
_RIDGE = 3.0  # on a leaf's value
_LONGEST = 2.0  # of a leaf's step, since a huge count would make Newton's overshoot
_JITTER = 0.2  # of a test's gain. It varies the trees, and keeps rounding from settling a tie
_LEAST_GAIN, _LEAST_PROGRESS, _PATIENCE = 1e-3, 1e-5, 20


@record("trees")
class Trees(LearnedModel):
    """A sum of small, complete trees. Test k asks if column `columns[k]` lies above `cuts[k]`."""

    encoder: Encoder
    columns: Ints
    cuts: Floats
    tests: Ints  # for each tree, each node's test: level by level, with "no" before "yes"
    values: Floats  # for each natural parameter and tree, what each leaf adds
    start: Floats

    @cached_property
    def _places(self) -> tuple[Ints, Ints, Ints]:
        """The columns in use, each test's place among them, and each tree's first leaf."""
        used, columns = np.unique(self.columns, return_inverse=True)
        return used, columns, np.arange(len(self.tests))[:, None] * self.values.shape[2]

    def eta(self, table: Table, outcome: Outcome) -> Floats:
        encoded, (order, n_trees, _) = self.encoder.encode(table), self.values.shape
        if not n_trees:
            return np.repeat(self.start[:, None], table.n_rows, axis=1)
        used, columns, firsts = self._places
        encoded = encoded.select(used)

        def sums(rows: slice) -> Floats:
            cells = np.ascontiguousarray(encoded.dense(rows).T)
            n_rows = cells.shape[1]
            answers = np.empty((len(columns), n_rows), dtype=bool)
            for some in _in_cache(len(columns), n_rows):
                np.greater(cells.take(columns[some], 0), self.cuts[some, None], out=answers[some])
            reached, total = leaves(answers, self.tests), np.zeros((order, n_rows))
            for some in _in_cache(n_trees, n_rows):
                places = firsts[some] + reached[some]
                total += [values.take(places).sum(axis=0) for values in self.values]
            return total

        blocks = row_blocks(table.n_rows, max(n_trees, len(self.cuts)) // 2 + 1)
        return self.start[:, None] + np.hstack(map_blocks(sums, blocks))


def _in_cache(count: int, width: int) -> list[slice]:
    """Slices of so many lines of this width, each small enough for the processor's cache."""
    size = max(_CACHED_CELLS // width, 1)
    return [slice(start, start + size) for start in range(0, count, size)]


def leaves(answers: Bools, tests: Ints) -> np.ndarray:
    """Each tree's leaf for each row, given each test's answers.

    Answers are packed as bits, so a few logical steps route all rows through a level at once.
    """
    if answers.shape[1] == 1:  # a single row is sooner walked down the trees
        firsts, nodes = np.arange(0, tests.size, tests.shape[1]), np.zeros(len(tests), np.intp)
        for _ in range(tests.shape[1].bit_length()):
            nodes += nodes + 1 + answers.take(tests.take(firsts + nodes))
        return (nodes - tests.shape[1])[:, None]
    bits = np.packbits(answers, axis=1)
    turns: list[np.ndarray] = []
    found = np.zeros(8 * len(tests) * bits.shape[1], dtype=np.uint8)
    while (width := 2 ** len(turns)) <= tests.shape[1]:
        level = bits.take(tests.T[width - 1 : 2 * width - 1], axis=0)  # by node, tree and row
        for turn in turns:  # each earlier answer rules out half of the nodes
            half = len(level) // 2
            level = level[:half] & ~turn | level[half:] & turn
        turns.append(level)
        found += found
        found += np.unpackbits(level)
    return found.reshape(len(tests), -1)[:, : answers.shape[1]]


class BoostedTrees(Declaration):
    """Gradient-boosted trees, as a model for `Learned`. They save as plain arrays.

    Boosting stops once the held-out folds no longer gain. The trees read the columns as `Linear`
    encodes them. Of over 1,000, they may leave out those that are nearly always 0.

    Args:
        depth: The levels of each tree, from 1 to 7.
        learning_rate: The share of each tree's Newton step that is taken.
        max_rounds: The most trees for each fold.

    Examples:
        >>> constraint = ms.Match(ms.Learned(ms.BoostedTrees(depth=2)))
    """

    def __init__(
        self, *, depth: int = 4, learning_rate: float = 0.1, max_rounds: int = 600
    ) -> None:
        self.depth = depth
        self.learning_rate = learning_rate
        self.max_rounds = max_rounds


def boost(
    declared: BoostedTrees, training: Training, advance: Callable[[], object]
) -> tuple[Trees, Floats]:
    rate = check_number(declared, "learning_rate", declared.learning_rate, least=0, most=1)
    rounds = check_count(declared, "max_rounds", declared.max_rounds)
    if (depth := check_count(declared, "depth", declared.depth)) > 7:
        raise SpecError(f"BoostedTrees: depth must be at most 7, not {depth}.")
    encoder = training.samples.encoder(training.columns)
    loss = (_SquaredLoss if training.outcome.has_noise else _LogLoss)(training)
    cuts = _Cuts(encoder.encode(training.table), training.weights)
    rng, n_folds = np.random.default_rng(training.seed), len(training.held_out)
    start = loss.start()
    scores = np.repeat(start[..., None], len(training.weights), axis=2)
    slopes = np.empty((2 * len(scores), *scores.shape[1:]))
    batches = _in_cache(n_folds, scores[:, 0].size)  # of folds

    def step(tests: Ints, folds: slice) -> Floats:
        """Fit the leaves of these folds' new trees, and add them to the scores."""
        own, n_outputs = tests[folds], len(scores)
        reached = leaves(cuts.answers(own.ravel()), np.arange(own.size).reshape(own.shape))
        size = len(own) * 2**depth
        places = (reached + np.arange(0, size, 2**depth)[:, None]).ravel()
        sums = np.array([np.bincount(places, each.ravel(), size) for each in slopes[:, folds]])
        steps = rate * sums[:n_outputs] / (sums[n_outputs:] + _RIDGE)
        values = steps.clip(-_LONGEST, _LONGEST)
        scores[:, folds] += values.take(places, axis=1).reshape(n_outputs, len(own), -1)
        loss.fill(slopes[:, folds], scores[:, folds], folds)
        return values.reshape(n_outputs, len(own), -1)

    loss.fill(slopes, scores, slice(None))
    grown: list[tuple[Ints, Floats]] = []
    best, least, on_held = 0, math.inf, loss.held_scores(scores)
    while True:
        check_time()
        held = loss.held_scores(scores)
        if (held_out_loss := loss.on_held_out(held)) < least - _LEAST_PROGRESS:
            best, least, on_held = len(grown), held_out_loss, held
        if len(grown) >= min(rounds, best + _PATIENCE) or len(cuts.values) == 1:
            break
        tests = _grow(cuts, slopes, loss.unit, depth, rng)
        grown.append((tests, np.hstack(map_blocks(partial(step, tests), batches)) / n_folds))
        advance()
    shares, rows = training.held_out.take(loss.held), loss.held % scores.shape[2]
    out_of_fold = [np.bincount(rows, shares * each, scores.shape[2]) for each in on_held]
    tests = np.vstack([np.zeros((0, 2**depth - 1), np.intp), *(t for t, _ in grown[:best])])
    values = np.hstack([np.zeros((len(scores), 0, 2**depth)), *(v for _, v in grown[:best])])
    used, numbered = np.unique(tests, return_inverse=True)
    trees = Trees(
        encoder,
        cuts.columns[used],
        cuts.values[used],
        numbered.reshape(tests.shape).astype(np.int32),
        np.tensordot(loss.to_eta, values, 1),
        loss.to_eta @ start.mean(axis=1),
    )
    return trees, loss.to_eta @ out_of_fold


class _Cuts:
    """The tests that trees may use, at quantiles of each column. No row passes the last one."""

    def __init__(self, encoded: Numeric, weights: Floats) -> None:
        chosen, grain = usable_columns(encoded), np.broadcast_to(encoded.grain, encoded.width)
        self._bins, found = np.zeros((len(chosen) + 1, len(weights)), np.uint8), []
        for batch in np.array_split(chosen, len(chosen) // 50 + 1):
            for column, cells in zip(batch, encoded.select(batch).dense().T, strict=True):
                check_time()
                found.append(_cuts_of(cells, weights, min(grain[column], 1e7)))
                self._bins[len(found) - 1] = found[-1].searchsorted(cells)
        found.append(np.array([np.inf]))
        counts = [len(cuts) for cuts in found]
        self._row = np.repeat(np.arange(len(found)), counts)
        self._rank = np.concatenate([np.arange(count, dtype=np.uint8) for count in counts])
        self.columns, self.values = np.append(chosen, 0)[self._row], np.concatenate(found)
        self._chance = np.minimum(_TRIED_SHARE, _TRIED_CUTS / np.repeat(counts, counts))

    def draw(self, rng: np.random.Generator) -> Ints:
        """The tests of one round, and last the one that splits nothing."""
        tried = (rng.random(len(self._bins)) < _TRIED_COLUMNS)[self._row]
        tried &= rng.random(len(tried)) < self._chance
        # On a wide table, a column that is seldom tried could go unseen until boosting stops.
        most = max(_MOST_TRIED, len(tried) // _MOST_CUTS)
        return np.append(rng.permutation(np.flatnonzero(tried[:-1]))[:most], len(tried) - 1)

    def answers(self, tests: Ints, rows: Ints | None = None) -> Bools:
        """Whether each of these rows, or of all, passes each test."""
        bins, places = self._bins, self._row[tests]
        if rows is not None:  # many tests share a column, whose rows are picked only once
            used, places = np.unique(places, return_inverse=True)
            bins = bins[used].take(rows, axis=1)
        return bins.take(places, axis=0) > self._rank[tests, None]


def _cuts_of(cells: Floats, weights: Floats, grain: float) -> Floats:
    values, ranks = np.unique(cells, return_inverse=True)
    below = np.bincount(ranks, weights).cumsum()
    gaps = np.flatnonzero(np.diff(values) > 1e-13 * grain * (1 + np.abs(values[1:])))
    if len(gaps) > _MOST_CUTS:
        levels = np.arange(1, _MOST_CUTS) / _MOST_CUTS * below[-1] * (1 - 1e-10)
        gaps = gaps[np.unique(below[gaps].searchsorted(levels).clip(max=len(gaps) - 1))]
    # Off the middle, where a new row may well lie and rounding would decide its side.
    return values[gaps] + 0.5013 * (values[gaps + 1] - values[gaps])


def _grow(cuts: _Cuts, slopes: Floats, unit: float, depth: int, rng: np.random.Generator) -> Ints:
    """Each fold's tests, level by level. Rows are reweighted at random, as in bagging."""
    n_channels, _, n_rows = slopes.shape
    is_few = n_rows <= _SEARCHED_ROWS
    drawn = np.arange(n_rows) if is_few else rng.integers(n_rows, size=_SEARCHED_ROWS)
    tried = cuts.draw(rng)
    weights = totals(drawn, rng.exponential(size=len(drawn)))
    rows = np.flatnonzero(weights > 0)
    halves = np.array_split(rows, 2) if len(rows) > _SHARED_ROWS else [rows]  # one for each core
    parts = map_blocks(lambda own: _Searched(cuts, tried, own, slopes, weights, unit), halves)

    def worth(sums: np.ndarray) -> np.ndarray:
        downhill, curvature = sums[: n_channels // 2], sums[n_channels // 2 :]
        # Rounding can leave a curvature below 0.
        return (downhill**2 / (np.abs(curvature) + _RIDGE)).sum(axis=0)

    sums, levels = np.sum([part.at_root for part in parts], axis=0), []
    while True:
        yes, whole = sums[..., :-1], sums[..., -1:]
        gain = worth(yes) + worth(whole - yes) - worth(whole)
        gain *= 1 + _JITTER * rng.random(len(tried), np.float32)
        gain[..., -1] = _LEAST_GAIN
        levels.append(gain.argmax(axis=-1))
        if len(levels) == depth:
            return tried[np.hstack(levels)]
        right = np.sum(map_blocks(methodcaller("split", levels[-1]), parts), axis=0)
        sums = np.stack([sums - right, right], axis=3).reshape(*sums.shape[:2], -1, sums.shape[3])


class _Searched:
    """Some of the rows that choose a round's tests, as they pass down each fold's tree.

    Its sums are those of the slopes, by channel, fold, node and test, over the rows that pass that
    test. After the last test comes the node's total.
    """

    def __init__(
        self, cuts: _Cuts, tried: Ints, rows: Ints, slopes: Floats, weights: Floats, unit: float
    ) -> None:
        self._answers = cuts.answers(tried, rows)
        self._passes = np.empty((len(tried) + 1, len(rows)), np.float32)
        self._passes[:-1], self._passes[-1] = self._answers, 1
        weighted = slopes.take(rows, axis=2) * weights[rows]
        weighted[: len(slopes) // 2] /= unit
        self._slopes = weighted.astype(np.float32)[:, :, None]
        self._inside: Bools = np.ones(self._slopes.shape[1:], bool)  # by fold, node and row
        self.at_root = self._sums(self._slopes)

    def split(self, chosen: Ints) -> np.ndarray:
        """Go down a level, given each node's test. Gives the sums of the nodes that answer yes."""
        is_yes = self._inside & self._answers[chosen]
        both = np.stack([self._inside ^ is_yes, is_yes], axis=2)
        self._inside = both.reshape(len(both), -1, both.shape[-1])
        return self._sums(self._slopes * is_yes.astype(np.float32))

    def _sums(self, slopes: np.ndarray) -> np.ndarray:
        # BLAS is faster with the larger matrix on the left.
        found = self._passes @ slopes.reshape(-1, slopes.shape[-1]).T
        return np.ascontiguousarray(found.T).reshape(*slopes.shape[:-1], -1)


class _LogLoss:
    """What boosting descends. Its scores are the logits that a feature of x would add to."""

    unit = 1.0  # of the gradients, when the gain of a test is judged

    def __init__(self, training: Training) -> None:
        self._outcome = outcome = training.outcome
        self._outputs, self._truth = list(outcome.crossed), outcome.statistics(training.labels)
        self._trained = (1 - training.held_out) * training.weights
        # Each held-out row's place among all the folds' scores, and its share and label.
        shares = (training.held_out * training.weights / training.weights.sum()).ravel()
        self.held = np.flatnonzero(shares)
        self._shares = shares[self.held]
        self._labels = training.labels.take(self.held, mode="wrap")
        self.to_eta = outcome.contrast[:, self._outputs]

    def start(self) -> Floats:
        """The best constant scores, by output and fold. Half a row keeps each class possible."""
        means = (self._truth @ self._trained.T + 0.5) / self._trained.sum(axis=1)
        return np.linalg.pinv(self.to_eta) @ self._outcome.eta_of(means)

    def held_scores(self, scores: Floats) -> Floats:
        return scores.reshape(len(scores), -1).take(self.held, axis=1)

    def on_held_out(self, scores: Floats) -> float:
        """The mean loss, given the `held_scores`."""
        losses, _ = self._outcome.loss_and_slope(self.to_eta.dot(scores), self._labels)
        return float(self._shares @ losses)

    def fill(self, slopes: Floats, scores: Floats, folds: slice) -> None:
        """Write the training loss's derivatives for each row of these folds into `slopes`.

        They are stacked: minus the gradient for each output, then the curvature for each.
        """
        outcome, shape, trained = self._outcome, scores.shape, self._trained[folds]
        means = outcome.means(self.to_eta.dot(scores.reshape(len(scores), -1)))
        variances = outcome.variances(means)
        for index, k in enumerate(self._outputs):
            np.multiply(self._truth[k] - means[k].reshape(shape[1:]), trained, out=slopes[index])
            np.multiply(variances[k].reshape(shape[1:]), trained, out=slopes[len(scores) + index])


class _SquaredLoss(_LogLoss):
    """Where the variance is free, the score is the mean and errors count in their own size."""

    def start(self) -> Floats:
        return self._truth[1:2] @ self._trained.T / self._trained.sum(axis=1)

    def on_held_out(self, scores: Floats) -> float:
        self.unit = math.sqrt(self._shares @ (self._labels - scores[0]) ** 2 + 1e-12)
        return math.log(self.unit)

    def fill(self, slopes: Floats, scores: Floats, folds: slice) -> None:
        slopes[1] = self._trained[folds]
        np.multiply(self._truth[1] - scores[0], slopes[1], out=slopes[0])
