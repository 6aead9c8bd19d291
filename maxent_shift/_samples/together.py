"""Source rows that belong together, such as one patient's visits. Folds keep them together.

Otherwise a flexible model recognises the patient, and looks far better held out than it will on the
target. The blocks come from the first of these that there is:

1. The user's groups or splits, or a column of identifiers.
2. Fixed traits, such as height and year of birth, that some rows repeat exactly.
3. Clusters, sized so that held-out rows lie as far from the rest as the target's rows do. That
   follows Linnenbrink, Mila, Ludwig and Meyer, "kNNDM CV".
"""

from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform
from scipy.stats import wasserstein_distance
from sklearn.metrics.pairwise import euclidean_distances

from .._base.arrays import Bools, Floats, Ints, Matrix, Name, totals
from .._base.blocks import map_blocks, row_blocks
from .._base.deadline import check_time
from .._data.column import Categories
from .._data.identifiers import IDENTIFIER
from .._data.table import Table, at_most, stack
from .distinct import content_form, distinct_rows, row_ranks
from .numeric import Numeric
from .samples import Samples

_MOST_CLUSTERED, _MOST_MEASURED = 2000, 400  # rows
_TOLERANCE = 0.1  # of the target's mean distance. Within it, the smaller blocks are taken
_DIGITS = 5  # of a squared distance, so that the order and the units of the columns settle no tie
_LEAST_BLOCKS = 10
_MOST_COLUMNS = 200
_RARE = 0.02  # the share of rows that fill a column
_MOST_ASKED, _LEAST_ASKED, _COMPARED_CELLS = 400, 40, 200_000_000  # rows of each sample; in all
_MOSTLY_UNIQUE = 0.9  # distinct values for each row, in a column that can hold no trait
_LEAST_EXCESS = 0.3  # the share of rows whose traits recur, less that of the target's who have them
_AGREEING = 0.8  # of a row and its partner, in a column that holds a trait


def named_blocks(samples: Samples) -> Ints | None:
    """A number for each source row, from the user's splits or groups, or from an identifier."""
    if (given := samples.groups if samples.splits is None else samples.splits) is not None:
        return given
    found = None
    for name in (name for name, fault in samples.naming.items() if fault == IDENTIFIER):
        column = samples.source.column(name)
        if isinstance(column, Categories):
            column = np.where(column.codes < 0, np.nan, column.codes)
        values, codes = np.unique(column, return_inverse=True, equal_nan=False)
        recurs = _LEAST_BLOCKS <= len(values) < 0.9 * len(codes)
        if recurs and (found is None or codes.max() < found.max()):
            found = codes
    return found


def matched_blocks(
    samples: Samples, columns: Sequence[Name], rows: Ints, counts: Floats, is_cell: Bools
) -> Ints | None:
    """A number for each of the distinct `rows`, or None if they may be dealt as if independent.

    `is_cell` marks the rows whose copies such dealing would put in different folds.
    """
    encoder = samples.pooling(labelled=True).encoder()
    if samples.target is None or not encoder.columns or len(rows) < 2 * _LEAST_BLOCKS:
        return None
    target, weights = samples.target.select(encoder.columns), samples.target_weights
    first, ranks = distinct_rows(content_form(target, weights))
    theirs, ours = at_most(_MOST_MEASURED, len(first)), at_most(_MOST_MEASURED, len(rows))
    tables = samples.source.take(rows).select(columns), samples.target.take(first[theirs])
    if (people := same_traits(tables[0], tables[1].select(columns))) is not None:
        return people
    source, asked = _scaled(*map(encoder.encode, tables))
    singles, weights = np.arange(len(rows)), totals(ranks, weights)[theirs]
    (wanted,) = _nearest(asked, source, [(np.full(len(theirs), -1), singles)])

    def mismatch(distances: Floats) -> float:
        return float(wasserstein_distance(distances, wanted, counts[ours], weights))

    (apart,) = _nearest(source[ours], source, [(ours, singles)])
    slack = _TOLERANCE * np.average(wanted, weights=weights) + 1e-9
    if (as_dealt := mismatch(apart * ~is_cell[ours])) <= slack:
        return None
    grains = [singles, *_clusters(source)]
    found = _nearest(source[ours], source, [(grain[ours], grain) for grain in grains])
    mismatches = np.array([as_dealt, *map(mismatch, found)])
    return [None, *grains][np.argmax(mismatches <= mismatches.min() + slack)]


def _scaled(points: Numeric, others: Numeric) -> list[Matrix]:
    """Both samples' rows, with each column times its `_clumping`. Sparse rows stay sparse."""
    scales, common = np.ones(points.width), np.arange(points.width)
    if is_sparse := points.is_sparse and (points.offset == others.offset).all():
        # A column that is nearly always 0 has a clumping near 1.
        common = np.flatnonzero((others.uncentred() != 0).mean(axis=0) > _RARE)[:_MOST_COLUMNS]
    columns = (each.select(common).dense().T for each in (points, others))
    scales[common] = list(map(_clumping, *columns))
    if is_sparse:
        return [sp.csr_array(each.uncentred() * scales) for each in (points, others)]
    return [each.dense() * scales for each in (points, others)]


def _clumping(ours: Floats, theirs: Floats) -> float:
    """How many times further the target's cells lie from the source's than those from each other.

    A site's coordinates are such columns. They count for more, or the others would hide the sites.
    """
    steps = np.diff(ours := np.sort(ours), prepend=-np.inf, append=np.inf)
    above = ours.searchsorted(theirs).clip(1, len(ours) - 1)
    gaps = np.minimum(*np.abs(ours[[above - 1, above]] - theirs)), np.minimum(steps[1:], steps[:-1])
    return max(round(np.exp(np.subtract(*(np.log(g + 1e-4).mean() for g in gaps))), 1), 1)


def _squares(points: Matrix, others: Matrix) -> Floats:
    check_time()
    return euclidean_distances(points, others, squared=True).round(_DIGITS)


def _nearest(points: Matrix, others: Matrix, grains: Sequence[tuple[Ints, Ints]]) -> Floats:
    """For each grain, each point's distance from the nearest of the others outside its block.

    A grain gives a block number to each of the points, and to each of the others.
    """

    def least(rows: slice) -> list[Floats]:
        squares = euclidean_distances(points, others[rows], squared=True)
        outside = (ours[:, None] != theirs[rows] for ours, theirs in grains)
        return [squares.min(axis=1, where=each, initial=np.inf) for each in outside]

    found = map_blocks(least, row_blocks(others.shape[0], points.shape[0]))
    return np.sqrt(np.min(found, axis=0).round(_DIGITS))


def _clusters(points: Matrix) -> list[Ints]:
    """Ever fewer clusters of a draw of the points. The rest join the nearest that was drawn."""
    drawn = points[at_most(_MOST_CLUSTERED, n_rows := points.shape[0])]
    parts = row_blocks(n_rows, count := drawn.shape[0])
    nearest = np.concatenate([_squares(points[rows], drawn).argmin(axis=1) for rows in parts])
    tree = linkage(np.sqrt(squareform(_squares(drawn, drawn), checks=False)), "average")
    counts = [count >> k for k in range(count == n_rows, 12) if count >> k >= _LEAST_BLOCKS]
    grains = [fcluster(tree, each, "maxclust")[nearest] for each in counts]
    return [grain for grain in grains if len(np.unique(grain)) >= _LEAST_BLOCKS]


def same_traits(source: Table, target: Table) -> Ints | None:
    """Blocks of source rows that agree in some columns, if the target's rows seldom agree too.

    Distance can miss these, since columns that change between visits put one person's rows apart.
    """
    if source.is_sparse or target.is_sparse:
        return None
    both, n_rows = stack(source, target), source.n_rows
    codes = {name: row_ranks(both, [name]) for name in source.names[:_MOST_COLUMNS]}
    codes = {name: own for name, own in codes.items() if own.max() < _MOSTLY_UNIQUE * len(own)}
    if not codes:
        return None
    cells = np.array(list(codes.values()), dtype=np.int32)
    count = min(max(_COMPARED_CELLS // cells.size, _LEAST_ASKED), _MOST_ASKED)
    ours = at_most(count, n_rows)
    partners, likeness = _partners(cells, n_rows, ours)
    _, by_chance = _partners(cells, n_rows, n_rows + at_most(count, target.n_rows))
    is_alike = likeness > np.quantile(by_chance, 0.9)
    if is_alike.mean() < _LEAST_EXCESS:
        return None
    agree = (cells[:, ours] == cells[:, partners])[:, is_alike].mean(axis=1)
    traits = [name for name, share in zip(codes, agree, strict=True) if share > _AGREEING]
    blocks = row_ranks(both, traits)
    sizes = np.bincount(blocks[:n_rows], minlength=len(blocks))
    excess = np.mean(sizes[blocks[:n_rows]] > 1) - np.mean(sizes[blocks[n_rows:]] > 0)
    are_people = excess > _LEAST_EXCESS and np.count_nonzero(sizes) >= _LEAST_BLOCKS
    return blocks[:n_rows] if are_people else None


def _partners(cells: np.ndarray, n_rows: int, asked: Ints) -> tuple[Ints, Floats]:
    """For each asked row, the likest other source row, and the surprise of what they share.

    `cells` has a row of codes for each column, with the source's `n_rows` first.
    """
    counts = np.array([np.bincount(own[:n_rows], minlength=len(own))[own[asked]] for own in cells])
    surprises, partners, likeness = -np.log(np.maximum(counts, 1) / n_rows).round(6), [], []
    for row, surprise in zip(asked, surprises.T, strict=True):
        check_time()
        scores = (surprise @ (cells[:, :n_rows] == cells[:, [row]])).round(5)
        scores[row : row + 1] = -1
        partners.append(scores.argmax())
        likeness.append(scores.max())
    return np.array(partners), np.array(likeness)
