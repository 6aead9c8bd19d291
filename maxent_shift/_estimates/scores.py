"""A fitted model's scores on the target, as estimates of one `Study`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial, reduce
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from scipy.special import entr, logit, ndtri
from scipy.stats import rankdata

from .._base.arrays import Bools, Floats, Name
from .._base.errors import listed, unheard
from .._dask.draw import Draw
from .._data.table import Table, stack
from .._samples.distinct import row_ranks
from .._samples.numeric import Numeric
from .._samples.samples import Samples
from .covariates import Covariates
from .estimate import Estimate
from .hidden import Extremes, yardsticks
from .intervals import Figures, Side
from .models import FoldModels
from .request import Request
from .study import Study
from .tipping import Sensitivity
from .two_classes import Score, TwoClasses, label_needs
from .unmatched import has_unseen_cell

LOSSES = ("log_loss", "rmse", "mae")  # lower is better, and there is no upper limit
_LEAST_CHANCE = np.finfo(np.float64).eps  # as in scikit-learn's log loss


class Predictions(NamedTuple):
    """For the source rows and then the target's. Of two classes, the positive one is 1."""

    answers: Floats  # numbers, or the classes' positions
    chances: Floats | None = None  # a column for each class
    ranking: Floats | None = None  # of two classes, higher where the positive one is likelier
    n_classes: int = 0

    def standardised(self) -> Floats:
        """What they say of a row's loss, in standard units."""
        found = [self.answers] if self.n_classes <= 2 else []
        told = self.answers if self.ranking is None else self.ranking
        if self.chances is not None:
            told = self.chances[:, 1] if self.n_classes == 2 else self.chances.max(axis=1)
            found += [logit(told.clip(1e-3, 1 - 1e-3)), entr(self.chances).sum(axis=1)]
        ranks = ndtri(rankdata(told) / (len(told) + 1))
        columns = np.transpose([*found, ranks, ranks**2])
        return (columns - columns.mean(axis=0)) / (columns.std(axis=0) + 1e-300)


@dataclass(frozen=True, eq=False)
class _Known:
    """A feature whose values are given for each sample."""

    rows: dict[Table, Floats]

    def values(self, table: Table) -> Numeric:
        if table in self.rows:
            return Numeric.plain(self.rows[table])
        # The ratio also reads draws from the samples, whose rows are found again by their cells.
        ranks = row_ranks(reduce(stack, [*self.rows, table]))
        places, count = np.zeros(ranks.max() + 1, np.intp), len(ranks) - table.n_rows
        places[ranks[:count]] = np.arange(count)
        return Numeric.plain(np.vstack(list(self.rows.values()))[places[ranks[count:]]])


class ScoreStudy(Study):
    """A study whose default ratio and model read the predictions beside the columns."""

    target: Side

    def __init__(self, asked: Request, samples: Samples, draw: Draw, said: Predictions) -> None:
        self.y, self.said = asked.y, said
        super().__init__("audit", asked, samples, draw)

    @cached_property
    def _covariates(self) -> Covariates:
        covariates = Covariates.of(self.samples, self.groups, self._clusters)
        tables = [table for table, _ in self.samples.parts]
        own = dict(zip(tables, np.split(self.said.standardised(), [len(self.y)]), strict=True))
        return replace(covariates, features=(*covariates.features, _Known(own)))

    def predict(self, y: Floats, model: Any = None) -> Floats:
        """The columns may add only noise to the predictions, so held-out errors set their part."""
        fit = FoldModels(self.samples, y, self.source.sampling.clusters, self.seed)
        alone = fit.by_default(replace(self._covariates, features=self._covariates.features[-1:]))
        added = fit.by_default(self._covariates) - alone
        weighted = self.samples.weights * added[: len(y)]
        part = weighted @ (y - alone[: len(y)]) / (weighted @ added[: len(y)] + 1e-300)
        return alone + np.clip(part, 0, 1) * added

    def scores(self, gamma: float) -> tuple[dict[str, Estimate], list[str], Floats]:
        """The estimates, any doubts of them, and how much each target row's label would tell."""
        found, needs, measure = {}, [], cache(partial(yardsticks, self.samples))
        for name, score in self._scores():
            with unheard():  # the caller warns once for all
                estimate = self.estimate(score.figures, name)
            limits = (0.0, np.inf if name in LOSSES else 1.0)
            sensitivity = Sensitivity(score.ends, len(self.names), measure, limits)
            found[name] = estimate._under(sensitivity, gamma)
            needs.append(score.needs)
        poor = np.array([np.atleast_1d(each.poor_overlap) for each in found.values()])
        notes = self._doubts(list(compress(self.names, always := np.atleast_1d(poor.all(axis=0)))))
        # A rate rests on only some of a group's rows, so it can fail where the other scores hold.
        for name, thin in zip(found, poor & ~always, strict=True):
            whose = f" of {listed(list(compress(self.names, thin)))}" * self.is_split
            notes += [
                f"Too few labelled rows bear on the {name}{whose} to trust it."
            ] * thin.any().item()
        self.release()
        return found, notes, np.sum(needs, axis=0) ** 0.5

    def _scores(self) -> Iterator[tuple[str, Score]]:
        y, (answers, chances, ranking, n_classes) = self.y, self.said
        losses = None if chances is None else -np.log(chances.clip(_LEAST_CHANCE))
        if n_classes == 2:
            yield from TwoClasses(self, self.modelled(y), answers).scores(losses, ranking)
        elif n_classes:
            yield "accuracy", self._mean(1.0 * (y == answers[: len(y)]))
            if losses is not None:
                yield "log_loss", self._mean(losses[np.arange(len(y)), y.astype(np.intp)])
        else:
            yield "rmse", self._mean((y - answers[: len(y)]) ** 2, power=0.5)
            yield "mae", self._mean(np.abs(y - answers[: len(y)]))

    def _mean(self, losses: Floats, power: float = 1.0) -> Score:
        """A power of the mean loss. Its ends are that power of the mean's, and keep its skew."""
        figures = self.figures(rows := self.modelled(losses))
        plain = np.transpose([(own.lower, own.value, own.value, own.upper) for own in figures])
        extremes, shown = Extremes(self, rows, plain), []
        for own, ends in zip(figures, plain.T.clip(0) ** power, strict=True):
            lower, value, _, upper = ends.tolist()
            slope = power * value / own.value if own.value > 0 else 1.0
            error, unweighted = slope * own.standard_error, own.unweighted**power
            shown.append(Figures(value, lower, upper, error, unweighted, *own[5:]))
        needs = sum(label_needs(self.target, rows, *each) for each in enumerate(figures))
        return Score(shown, lambda *asked: extremes.ends(*asked).clip(0) ** power, needs)

    def _matched_columns(self) -> list[Name]:
        """Even one that is blank in a whole sample, since that changes what a prediction means."""
        return list(self.samples.columns())

    @cached_property
    def unmatched_rows(self) -> Bools:
        """The target rows that outweigh every source row, or have a cell unlike any of theirs."""
        source, target = (table.select(self.samples.columns()) for table, _ in self.samples.parts)
        is_heavier = self.target.importance > self.source.importance.max() * (1 + 1e-9)
        clusters = self.source.sampling.clusters, self.target.sampling.clusters
        return is_heavier | has_unseen_cell(source, target, *clusters)
