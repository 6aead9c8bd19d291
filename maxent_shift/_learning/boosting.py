"""Gradient boosting of all folds at once.

The libraries' boosters either cannot export their trees or need a system library, and they spend
most of a small fit on overhead. Here one matrix product scores a level of every fold's tree.
"""

import math
from collections.abc import Callable

import numpy as np

from .._base.arrays import Floats, Ints
from .._base.checks import check_count, check_number
from .._base.deadline import check_time
from .._base.declaration import Declaration
from .._base.errors import SpecError
from .._data.numeric import Numeric
from .losses import LogLoss, SquaredLoss
from .training import Training
from .trees import Trees, leaves

_MOST_COLUMNS, _MOST_CUTS = 1000, 200
_TRIED_COLUMNS, _TRIED_SHARE, _TRIED_CUTS, _MOST_TRIED = 0.7, 0.6, 12, 300  # in one round
_SEARCHED_ROWS = 8000  # that choose a round's tests; its leaves are fitted to all rows
_RIDGE = 3.0  # on a leaf's value
_JITTER = 0.2  # of a test's gain. It varies the trees, and keeps rounding from settling a tie
_LEAST_GAIN, _LEAST_PROGRESS, _PATIENCE = 1e-3, 1e-5, 20


class BoostedTrees(Declaration):
    """Gradient-boosted trees, as a model for `Learned`. They save as plain arrays.

    Boosting stops once the held-out folds no longer gain. The trees read the columns as `Linear`
    encodes them, or the 1,000 fullest of those.

    Args:
        depth: The levels of each tree, from 1 to 7.
        learning_rate: The share of each tree's Newton step that is taken.
        max_rounds: The most trees for each fold.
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
    loss = (LogLoss if training.samples.labels.are_classes else SquaredLoss)(training)
    cuts = _Cuts(encoder.encode(training.table), training.weights)
    rng, n_folds = np.random.default_rng(training.seed), len(training.held_out)
    scores = np.repeat(loss.start[..., None], len(training.weights), axis=2)  # output, fold, row
    grown: list[tuple[Ints, Floats]] = []
    best, least, out_of_fold = 0, math.inf, scores[:, 0]
    while True:
        check_time()
        held_out_loss, slopes = loss.at(scores)
        if held_out_loss < least - _LEAST_PROGRESS:
            best, least = len(grown), held_out_loss
            out_of_fold = np.einsum("kfn,fn->kn", scores, training.held_out)
        if len(grown) >= min(rounds, best + _PATIENCE) or len(cuts.values) == 1:
            break
        tests = _grow(cuts, slopes, depth, rng)
        places = leaves(cuts.answers(tests.ravel()), np.arange(tests.size).reshape(tests.shape))
        places = (places + 2**depth * np.arange(n_folds)[:, None]).ravel()
        sums = [np.bincount(places, each.ravel(), n_folds * 2**depth) for each in slopes]
        downhill, curvature = np.split(np.array(sums), 2)
        values = rate * loss.unit * downhill / (curvature + _RIDGE)
        scores += values.take(places, axis=1).reshape(scores.shape)
        grown.append((tests, values.reshape(len(values), n_folds, -1) / n_folds))
        advance()
    tests = np.vstack([np.zeros((0, 2**depth - 1), np.intp), *(t for t, _ in grown[:best])])
    values = np.hstack([np.zeros((len(scores), 0, 2**depth)), *(v for _, v in grown[:best])])
    used, numbered = np.unique(tests, return_inverse=True)
    trees = Trees(
        encoder,
        cuts.columns[used],
        cuts.values[used],
        numbered.reshape(tests.shape).astype(np.int32),
        np.tensordot(loss.to_margins, values, 1),
        loss.to_margins @ loss.start.mean(axis=1),
    )
    return trees, loss.to_margins @ out_of_fold


class _Cuts:
    """The tests that trees may use, at quantiles of each column. No row passes the last one."""

    def __init__(self, encoded: Numeric, weights: Floats) -> None:
        chosen = np.arange(encoded.width)
        if encoded.width > _MOST_COLUMNS and encoded.is_sparse:
            filled = np.diff(encoded.uncentred().tocsc().indptr)
            chosen = np.sort(np.argsort(-filled, kind="stable")[:_MOST_COLUMNS])
        chosen, grain = chosen[:_MOST_COLUMNS], np.broadcast_to(encoded.grain, encoded.width)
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
        return np.append(rng.permutation(np.flatnonzero(tried[:-1]))[:_MOST_TRIED], len(tried) - 1)

    def answers(self, tests: Ints, rows: Ints | slice = slice(None)) -> np.ndarray:
        return self._bins[:, rows][self._row[tests]] > self._rank[tests, None]


def _cuts_of(cells: Floats, weights: Floats, grain: float) -> Floats:
    values, ranks = np.unique(cells, return_inverse=True)
    below = np.bincount(ranks, weights).cumsum()
    gaps = np.flatnonzero(np.diff(values) > 1e-13 * grain * (1 + np.abs(values[1:])))
    if len(gaps) > _MOST_CUTS:
        levels = np.arange(1, _MOST_CUTS) / _MOST_CUTS * below[-1] * (1 - 1e-10)
        gaps = gaps[np.unique(below[gaps].searchsorted(levels).clip(max=len(gaps) - 1))]
    # Off the middle, where a new row may well lie and rounding would decide its side.
    return values[gaps] + 0.5013 * (values[gaps + 1] - values[gaps])


def _grow(cuts: _Cuts, slopes: Floats, depth: int, rng: np.random.Generator) -> Ints:
    """Each fold's tests, level by level. Rows are reweighted at random, as in bagging."""
    n_channels, n_folds, n_rows = slopes.shape
    rows = slice(None) if n_rows <= _SEARCHED_ROWS else rng.integers(n_rows, size=_SEARCHED_ROWS)
    tried = cuts.draw(rng)
    answers = cuts.answers(tried, rows)
    # With a last row of ones, the product also gives each node's totals.
    passes = np.vstack([answers, np.ones_like(answers[:1])], dtype=np.float32)
    slopes = (slopes[..., rows] * rng.exponential(size=answers.shape[1])).astype(np.float32)

    def summed(weighted: np.ndarray) -> np.ndarray:
        found = weighted.reshape(-1, passes.shape[1]) @ passes.T
        return found.reshape(n_channels, n_folds, -1, len(passes))

    def worth(sums: np.ndarray) -> np.ndarray:
        downhill, curvature = np.split(sums, 2)  # rounding can leave a curvature below 0
        return (downhill**2 / (np.abs(curvature) + _RIDGE)).sum(axis=0)

    sums, node, levels = summed(slopes), np.zeros(slopes.shape[1:], np.uint8), []
    folds, everyone = np.arange(n_folds)[:, None], np.arange(answers.shape[1])
    while True:
        yes, whole = sums[..., :-1], sums[..., -1:]
        gain = worth(yes) + worth(whole - yes) - worth(whole)
        gain *= 1 + _JITTER * rng.random(len(tried), np.float32)
        gain[..., -1] = _LEAST_GAIN
        levels.append(gain.argmax(axis=-1))
        if len(levels) == depth:
            return tried[np.hstack(levels)]
        node += node + answers[levels[-1][folds, node], everyone]
        is_yes = node[:, None] == np.arange(1, 2 ** len(levels), 2, dtype=np.uint8)[:, None]
        right = summed(slopes[:, :, None] * is_yes)
        sums = np.stack([sums - right, right], axis=3).reshape(n_channels, n_folds, -1, len(passes))
