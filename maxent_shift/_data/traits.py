"""Find the people in a table that names none, by the fixed traits that their rows repeat exactly.

Distance can miss them, since columns that change from visit to visit put one person's rows apart.
"""

import numpy as np

from .._base.arrays import Floats, Ints
from .._base.deadline import check_time
from .distinct import row_ranks
from .table import Table, at_most, stack

LEAST_BLOCKS = 10
_MOST_COLUMNS = 200
_MOST_ASKED, _LEAST_ASKED, _COMPARED_CELLS = 400, 40, 200_000_000  # rows of each sample; in all
_MOSTLY_UNIQUE = 0.9  # distinct values for each row, in a column that can hold no trait
_LEAST_EXCESS = 0.3  # the share of rows whose traits recur, less that of the target's who have them
_AGREEING = 0.8  # of a row and its partner, in a column that holds a trait


def same_traits(source: Table, target: Table) -> Ints | None:
    """Blocks of source rows that agree in some columns, if the target's rows seldom agree too."""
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
    are_people = excess > _LEAST_EXCESS and np.count_nonzero(sizes) >= LEAST_BLOCKS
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
