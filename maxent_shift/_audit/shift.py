"""Whether two samples differ, and in which columns.

Each column is cut into cells by both samples together: its levels, or bands of its numbers. The
cells' shares are compared as survey means, with the variance that weights and clusters give them.
Three kinds of test share the false alarms: each column's cells, which see any change of shape; all
columns at once, which sees many small moves; and each pair's product, which sees a changed link.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain, combinations, pairwise
from typing import Any

import numpy as np
from scipy.special import chdtrc, ndtri, stdtr
from scipy.stats import false_discovery_control

from .._base.arrays import Floats, Ints, Name
from .._base.deadline import check_time
from .._base.printing import Printable, Section
from .._data.column import Categories, without_gaps
from .._data.table import stack
from .._estimates.intervals import Sampling
from .._estimates.scores import ScoreStudy
from .._samples.encoder import display_name
from .._samples.margins import ColumnUnits

_EDGES = (0.05, 0.25, 0.5, 0.75, 0.95)  # the outer bands show a change of spread
_FEW, _MOST_LEVELS, _MOST_TOGETHER, _MOST_PRINTED = 5, 100, 25, 10


@dataclass(frozen=True, repr=False, eq=False)
class Shift(Printable):
    """How the target rows differ from the labelled ones.

    Attributes:
        p_value: For the hypothesis that both samples come from one population.
        columns: Their names, or an array's positions, with the one that moved most first.
        moved: For each, the share of rows that would have to change band or level for the samples
            to agree, less what chance explains.
        p_values: Each column's own, multiplied by the number of columns.
        cells: For each column, its bands or levels with their source and target shares.
        unmatched: The share of the target that no labelled row resembles.
    """

    p_value: float
    columns: tuple[Name, ...]
    moved: Floats
    p_values: Floats
    cells: tuple[dict[str, tuple[float, float]], ...]
    unmatched: float

    def _columns(self) -> dict[str, Any]:
        names = list(map(display_name, self.columns))
        return {"column": names, "moved": self.moved, "p_value": self.p_values}

    def _sections(self) -> list[Section]:
        rows = [
            (n, f"{m:.1%}", f"{p:.2g}") for n, m, p in zip(*self._columns().values(), strict=True)
        ]
        note = f"{self.unmatched:.1%} of the target is unlike any labelled row."
        title = f"Shift between the samples: p = {self.p_value:.2g}"
        return [Section(title, ("column", "moved", "p"), rows[:_MOST_PRINTED], [note])]


def shift_of(study: ScoreStudy, read: Sequence[Name]) -> Shift:
    """If the model has `read` a column that was dropped, like free text, its output stands in."""
    samples, said = study.samples, study.said
    tables, weights = zip(*samples.parts, strict=True)
    compared = _Compared([study.source.sampling, study.target.sampling], weights)
    both, names = stack(*tables), list(samples.columns())
    columns = ((both.column(name), ColumnUnits(both, name).text) for name in samples.columns())
    outputs = []
    if set(read) - set(names):
        names.append("the model's output")
        outputs.append((said.answers if said.ranking is None else said.ranking, "{:g}".format))
    cells, moved, own = [], [], []
    leading: list[Floats] = []
    for column, text in chain(columns, outputs):
        labels, codes = compared.cells(column, text)
        present = np.unique(codes)
        means, variances, p_value = compared.test([1.0 * (codes == each) for each in present])
        cells.append(
            {labels[i]: tuple(pair) for i, pair in zip(present, means.tolist(), strict=True)}
        )
        moved.append(np.sqrt(np.maximum(np.diff(means)[:, 0] ** 2 - variances, 0)).sum() / 2)
        trend = codes - compared.pooled @ codes  # which sees a move of the middle soonest
        own.append(_simes([p_value, compared.test([trend])[2]]))
        if len(leading) < _MOST_TOGETHER and len(present) > 1:
            leading.append(trend)
    pairs = [compared.test([first * second])[2] for first, second in combinations(leading, 2)]
    kinds = [own, pairs, [compared.test(leading)[2]] if pairs else []]
    order = np.argsort(-np.array(moved), kind="stable")
    return Shift(
        _simes([_simes(each) for each in kinds if each]),
        tuple(names[i] for i in order),
        np.array(moved)[order],
        np.minimum(np.array(own)[order] * len(names), 1),
        tuple(cells[i] for i in order),
        float(np.average(study.unmatched_rows, weights=study.target.weights)),
    )


def _simes(p_values: list[float]) -> float:
    """One p-value for the hypothesis that all of several are true."""
    return float(false_discovery_control(p_values).min()) if p_values else 1.0


class _Compared:
    """Two samples' designs. Every vector has the source rows and then the target's."""

    def __init__(self, designs: Sequence[Sampling], weights: Sequence[Floats]) -> None:
        self.sides = [(each, own / own.sum()) for each, own in zip(designs, weights, strict=True)]
        self.sizes = [1 / (shares @ shares) for _, shares in self.sides]
        pooled = np.concatenate([shares / (shares @ shares) for _, shares in self.sides])
        self.pooled = pooled / pooled.sum()
        self.counts = [design.count(shares) for design, shares in self.sides]
        self.freedoms = [max(design.freedom(shares), 0.5) for design, shares in self.sides]
        ours, theirs = (design.clusters for design in designs)
        self.clusters = np.append(ours, theirs + ours.max() + 1)

    def cells(
        self, column: Floats | Categories, text: Callable[[float], str]
    ) -> tuple[list[str], Ints]:
        """Their names, and each row's. A level of few rows or clusters is pooled, and not named."""
        if isinstance(column, Categories):
            shares, n_rows = column.totals(self.pooled), len(column)
            units = np.unique((column.codes + 1) * n_rows + self.clusters) // n_rows
            is_common = np.bincount(units, minlength=len(shares) + 1)[1:] >= _FEW
            is_common &= shares * min(self.sizes) >= _FEW
            order = np.lexsort((np.array(column.levels, str), -shares))
            # In order of size, the levels would show a trend wherever one sample is noisier.
            names = sorted(column.levels[i] for i in order[is_common[order]][:_MOST_LEVELS])
            codes = column.recoded(names, unknown=len(names), missing=len(names) + 1)
            return [*names, "(rarer levels)", "(blank)"], codes
        values = np.unique(known := without_gaps(column))
        if len(values) <= len(_EDGES) + 1:
            edges, names = values[:-1], list(map(text, values))
        else:
            edges = np.unique(np.quantile(known, _EDGES, method="lower").clip(max=values[-2]))
            digits = 1 - int(np.floor(np.log10(np.diff(edges).min(initial=np.ptp(values)))))
            ends = list(map(text, edges.round(digits)))
            between = (f"over {low}, to {high}" for low, high in pairwise(ends))
            names = [f"up to {ends[0]}", *between, f"over {ends[-1]}"]
        return [*names, "(blank)"], np.where(
            np.isnan(column), len(names), edges.searchsorted(column)
        )

    def test(self, features: list[Floats]) -> tuple[Floats, Floats, float]:
        """Both samples' means, the variance of each gap, and a p-value for all the gaps.

        It is for the sum of the squared gaps in standard units, by Satterthwaite's chi-square.
        """
        check_time()
        values = np.array(features)
        values = values - (centres := values @ self.pooled)[:, None]
        usual, means, parts = values**2 @ self.pooled, [], []
        products = np.zeros((len(values), len(values)))
        for place, own in enumerate(np.split(values, [len(self.sides[0][1])], axis=1)):
            (design, shares), size, count = self.sides[place], self.sizes[place], self.counts[place]
            means.append(own @ shares)
            own = own - means[-1][:, None]
            deviations = np.array([design.deviations(row * shares, shares) for row in own])
            products += (gram := deviations @ deviations.T)
            # The design has at least the effect that it has on most cells, which are less noisy.
            spread, least = own**2 @ shares, 1e-9 * usual + 1e-300
            effect = (gram.diagonal() + least / count) / (spread + least)
            typical = max(effect @ usual / (usual.sum() + 1e-300), 1 / size)
            # A rare cell's count is skewed. A variance one third of the way from both samples' to
            # this one's allows for that, as a likelihood ratio does.
            parts.append(np.maximum(effect, typical) * (2 * usual + spread) / 3 + 1e-24)
        variances = parts[0] + parts[1]
        freedom = 1 / sum(
            (v / variances) ** 2 / f for v, f in zip(parts, self.freedoms, strict=True)
        )
        normal = ndtri(stdtr(freedom, -np.abs(means[1] - means[0]) / np.sqrt(variances)))
        lengths = np.sqrt(np.diagonal(products) + 1e-100)
        scale = max(np.sum((products / lengths / lengths[:, None]) ** 2) / len(values), 1)
        p_value = float(chdtrc(len(values) / scale, normal @ normal / scale))
        return np.transpose(means) + centres[:, None], variances, p_value
