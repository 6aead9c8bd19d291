"""Source and target samples whose two densities are known.

Two generators draw the Gaussian settings of published experiments. The third draws a biased sample
from any table. Each returns a `ShiftedSample`.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy.stats import multivariate_normal

from .._base.arrays import Floats, Ints, Name
from .._base.checks import check_count, check_flag, check_number
from .._base.errors import DataError, SpecError, listed
from .._data.column import Categories, Column
from .._data.reading import read_table
from .._data.schema import Schema
from .._outcomes.classes import read_labels
from .._weighting.known import KnownDensities

# Each is a mean and a covariance.
_SOURCE = ((0.0, 0.0), ((1.5, -0.8), (-0.8, 1.5)))
_TARGETS = {
    "moved": ((1.5, 1.5), ((1.5, 0.8), (0.8, 1.5))),
    "wider": ((0.0, 0.0), ((4.0, 0.0), (0.0, 4.0))),
}
_BOUNDARY_NORMAL = (3.0, 1.0)

# For the labels +1 and -1, in that order.
_CLASS_MEANS = np.array([[0.0, 0.0], [3.0, 3.0]])
_CLASS_DEVIATIONS = np.array([0.5, 2.0])

_PAPER_CLIP = (1e-4, 1.0)


@dataclass(frozen=True, eq=False, repr=False)
class ShiftedSample:
    """Labelled source rows, and target rows whose labels are for scoring only.

    Attributes:
        X: The source rows.
        y: Their labels.
        X_target: The target rows.
        y_target: Their labels.
        weighting: The two populations' densities, ready for `Spec(..., weighting=)`. They are
            `weighting.source` and `weighting.target`, and each has `logpdf`.

    Examples:
        >>> sample = ms.datasets.shifted_gaussians()
        >>> spec = ms.Spec([ms.Match(features, within=ms.Ball(0.01))], weighting=sample.weighting)
        >>> solution = spec.compile(sample.X, sample.y, X_target=sample.X_target).solve()
    """

    X: Any
    y: np.ndarray
    X_target: Any
    y_target: np.ndarray
    weighting: KnownDensities

    def __repr__(self) -> str:
        return (
            f"<ShiftedSample: {len(self.y):,} source rows, {len(self.y_target):,} target rows, "
            f"{self.X.shape[1]} columns>"
        )


def _seeded(asker: str, random_state: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(random_state)
    except (TypeError, ValueError) as error:
        raise SpecError(
            f"{asker}: random_state must be a whole number of at least 0, a NumPy Generator or "
            f"None, not {random_state!r}."
        ) from error


def shifted_gaussians(
    target: Literal["moved", "wider"] = "moved",
    *,
    n_source: int = 100,
    n_target: int = 1000,
    label_noise: float = 0.1,
    random_state: int | np.random.Generator | None = 0,
) -> ShiftedSample:
    """A Gaussian source and a Gaussian target that share one rule for labels.

    These follow the descriptions in Liu and Ziebart, "Robust Classification Under Sample
    Selection Bias". Its text gives no parameters, so the numbers are this library's. The source
    has mean (0, 0), variances 1.5 and covariance -0.8. The label is 1 where `3 * x1 + x2 > 0`,
    and otherwise 0.

    Args:
        target: "moved" overlaps the source in part (Figure 3): mean (1.5, 1.5), variances 1.5,
            covariance 0.8. "wider" surrounds it (Figure 2): mean (0, 0), variances 4.
        n_source: How many source rows to draw.
        n_target: How many target rows to draw.
        label_noise: The chance that a label is flipped, in both samples.
        random_state: Seeds the draws.

    Examples:
        >>> sample = ms.datasets.shifted_gaussians("wider", n_source=200)
    """
    name = "shifted_gaussians"
    if not isinstance(target, str) or target not in _TARGETS:
        raise SpecError(f"{name}: target must be one of {listed(list(_TARGETS))}, not {target!r}.")
    noise = check_number(name, "label_noise", label_noise, least=0, most=1)
    rng = _seeded(name, random_state)

    def draw(density: Any, size: int) -> tuple[Floats, np.ndarray]:
        # Unlike the SVD behind `rvs`, a Cholesky factor is unique, so every platform draws alike.
        rows = density.mean + rng.normal(size=(size, 2)) @ np.linalg.cholesky(density.cov).T
        return rows, ((rows @ _BOUNDARY_NORMAL > 0) ^ (rng.random(size) < noise)).astype(int)

    ours, theirs = multivariate_normal(*_SOURCE), multivariate_normal(*_TARGETS[target])
    return ShiftedSample(
        *draw(ours, check_count(name, "n_source", n_source)),
        *draw(theirs, check_count(name, "n_target", n_target)),
        KnownDensities(source=ours, target=theirs),
    )


@dataclass(frozen=True)
class TwoClouds:
    """The even mixture of the two classes of `noisy_gaussians`."""

    def logpdf(self, X: Any) -> Floats:
        first, second = (
            multivariate_normal(mean, deviation**2).logpdf(X)
            for mean, deviation in zip(_CLASS_MEANS, _CLASS_DEVIATIONS, strict=True)
        )
        return np.logaddexp(first, second) - np.log(2)


def noisy_gaussians(
    n_noisy: int = 0,
    *,
    n_per_class: int = 500,
    random_state: int | np.random.Generator | None = 0,
) -> ShiftedSample:
    """Two Gaussian classes, with mislabelled rows added to the source.

    This is section 4.2 of Wang, Xi and Yin, "Importance Weighted Passive Learning". Class +1 has
    mean (0, 0) and standard deviation 0.5; class -1 has mean (3, 3) and standard deviation 2.
    The target rows are clean. Only the labels shift, so the weighting's ratio is 1.

    Args:
        n_noisy: How many rows to add to each class, drawn from the other class's Gaussian. They
            are the last `2 * n_noisy` source rows. Under one seed, a larger number only adds rows.
        n_per_class: How many clean rows each class has, in the source and again in the target.
        random_state: Seeds the draws.

    Examples:
        >>> ms.datasets.noisy_gaussians(n_noisy=50).X.shape
        (1100, 2)
    """
    name = "noisy_gaussians"
    n_noisy = check_count(name, "n_noisy", n_noisy, least=0)
    n_per_class = check_count(name, "n_per_class", n_per_class)
    rng = _seeded(name, random_state)

    def draw(pairs: int) -> tuple[Floats, np.ndarray]:
        rows = _CLASS_MEANS + _CLASS_DEVIATIONS[:, None] * rng.normal(size=(pairs, 2, 2))
        return rows.reshape(-1, 2), np.tile([1, -1], pairs)

    (X, y), test, (X_noisy, y_true) = draw(n_per_class), draw(n_per_class), draw(n_noisy)
    weighting = KnownDensities(source=TwoClouds(), target=TwoClouds())
    return ShiftedSample(np.vstack([X, X_noisy]), np.append(y, -y_true), *test, weighting)


def _levels(column: Column, most: int) -> Any:
    """A column's categories, or for numbers where each level but the first begins."""
    if isinstance(column, Categories):
        return column.levels
    values = column[~np.isnan(column)]
    if len(starts := np.unique(values)) > most:
        starts = np.unique(np.quantile(values, np.arange(most) / most, method="higher"))
    return starts[1:]


def _codes(column: Column, levels: Any) -> Ints:
    """Each row's level. Two more codes follow the levels: a missing cell, and a new category."""
    missing = len(levels) + 1
    if isinstance(column, Categories):
        return column.recoded(levels, missing=missing, unknown=missing + 1)
    return np.where(np.isnan(column), missing, np.searchsorted(levels, column, "right"))


@dataclass(frozen=True, eq=False, repr=False)
class IndependentColumns:
    """A distribution over rows: the product of one chance for each column's level."""

    schema: Schema
    levels: Mapping[Name, Any]
    chances: Sequence[Floats]

    def logpdf(self, X: Any) -> Floats:
        columns = self.schema.read(X, "X").items()
        return _log_product(self.chances, [_codes(c, self.levels[name]) for name, c in columns])

    def __repr__(self) -> str:
        return f"<{len(self.levels)} independent columns>"


def biased_sample(
    X: Any,
    y: Any,
    *,
    n_source: int = 100,
    n_target: int | None = None,
    biased_target: bool = False,
    known_share: float = 0.5,
    max_levels: int = 12,
    random_state: int | np.random.Generator | None = 0,
) -> ShiftedSample:
    """Draw a biased source sample and a target sample from any table.

    This is Appendix C of Liu and Ziebart, "Robust Classification Under Sample Selection Bias".
    The rows are split at random into halves. Each column's levels get chances from a flat
    Dirichlet distribution, and source rows are drawn from one half, without replacement, in
    proportion to the product of their chances. Labels play no part, so a class can be absent.

    The result's weighting holds the paper's estimates of the two densities, each a product over
    the columns, with their ratio clipped to [1e-4, 1].

    Args:
        X: The rows, which come back in the same type. A missing cell is a level of its own.
        y: Their class labels.
        n_source: How many source rows to draw.
        n_target: How many target rows. None means all of the other half, or `n_source` of them
            if the target is biased.
        biased_target: Draw the target in the same way, with chances of its own (Appendix D).
        known_share: The paper's alpha: the drawn chances' share in a biased sample's density.
            The rest is that sample's frequencies. An unbiased target has its frequencies alone.
        max_levels: A numeric column with more values than this is cut at that many quantiles,
            for the draw and the densities. The rows keep their numbers.
        random_state: Seeds the draws. Under one seed, the source does not depend on the target.

    Examples:
        >>> sample = ms.datasets.biased_sample(*ms.datasets.tic_tac_toe(), n_source=100)
    """
    name = "biased_sample"
    known_share = check_number(name, "known_share", known_share, least=0, most=1)
    max_levels = check_count(name, "max_levels", max_levels, least=2)
    biased_target = check_flag(name, "biased_target", biased_target)
    rng, table = _seeded(name, random_state), read_table(X, "X")
    labels = read_labels(y, table.n_rows)
    levels = {key: _levels(column, max_levels) for key, column in table.items()}
    codes = np.array([_codes(column, levels[key]) for key, column in table.items()])

    def draw(half: Ints, argument: str, size: int, biased: bool) -> tuple[Ints, IndependentColumns]:
        if check_count(name, argument, size) > len(half):
            raise DataError(
                f"{name}: {argument} is {size}, but it draws from half of the table, "
                f"{len(half)} rows. Lower it."
            )
        rows, share = half[:size], known_share if biased else 0.0
        drawn = [_flat_dirichlet(*each, rng) for each in zip(codes, levels.values(), strict=True)]
        if biased:
            # The largest Gumbel keys are a draw without replacement, and logs cannot underflow.
            keys = _log_product(drawn, codes[:, half]) + rng.gumbel(size=len(half))
            rows = half[np.argsort(-keys)[:size]]
        chances = [
            share * known + (1 - share) * np.bincount(seen, minlength=len(known)) / size
            for known, seen in zip(drawn, codes[:, rows], strict=True)
        ]
        return np.sort(rows), IndependentColumns(Schema.of(table), levels, chances)

    training, testing = np.array_split(rng.permutation(table.n_rows), 2)
    ours, source = draw(training, "n_source", n_source, True)
    if n_target is None:
        n_target = n_source if biased_target else len(testing)
    theirs, target = draw(testing, "n_target", n_target, biased_target)
    y = labels.classes[labels.codes]
    weighting = KnownDensities(source=source, target=target, clip=_PAPER_CLIP)
    X_source, X_target = table.take(ours).native, table.take(theirs).native
    return ShiftedSample(X_source, y[ours], X_target, y[theirs], weighting)


def _flat_dirichlet(codes: Ints, levels: Any, rng: np.random.Generator) -> Floats:
    """A random chance for each code of `_codes` that occurs, and 0 for the others."""
    chances, present = np.zeros(len(levels) + 3), np.unique(codes)
    chances[present] = rng.dirichlet(np.ones(len(present)))
    return chances


def _log_product(chances: Sequence[Floats], codes: Iterable[Ints]) -> Floats:
    with np.errstate(divide="ignore"):
        return np.sum([np.log(p)[row] for p, row in zip(chances, codes, strict=True)], axis=0)
