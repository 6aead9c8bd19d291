"""How a sample was drawn: in clusters, within strata, or raked to margins. It sets the variance."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import pinvh

from .._base.arrays import Floats, Ints, RowIndex, totals
from .._base.errors import DataError, listed, warn
from .._data.reading import read_names


@dataclass(frozen=True, eq=False)
class Sampling:
    clusters: Ints  # of each row
    strata: Ints | None = None  # of each cluster

    @classmethod
    def read(cls, clusters: Any, strata: Any, n_rows: int, kept: RowIndex, rows: str) -> Sampling:
        """From a user's names for each of the rows as passed. `rows` is "X" or "X_target"."""
        what, codes = "clusters" if rows == "X" else "target_clusters", np.arange(n_rows)[kept]
        if clusters is not None:
            codes = read_names(clusters, n_rows, kept, what, rows).codes
        if strata is None:
            if clusters is not None and not codes.any():
                raise DataError(f"{what} names one cluster. An interval needs two or more.")
            return cls(np.unique(codes, return_inverse=True)[1])
        # Surveys often number their clusters afresh in each stratum.
        names = read_names(strata, n_rows, kept, "strata", rows)
        keys, codes = np.unique(names.codes * n_rows + codes, return_inverse=True)
        if lone := [names.levels[i] for i in np.flatnonzero(np.bincount(keys // n_rows) == 1)]:
            raise DataError(
                f"Stratum {listed(lone)} has only one {'row' if clusters is None else 'cluster'}, "
                "so its variance is unknown. Merge it with a similar stratum."
            )
        return cls(codes, keys // n_rows)

    def count(self, shares: Floats) -> float:
        """Kish's number of clusters, among rows that have these shares of the weight."""
        return float(1 / np.sum(totals(self.clusters, shares) ** 2))

    def freedom(self, shares: Floats) -> float:
        most = np.inf if self.strata is None else len(self.strata) - self.strata.max() - 1
        return min(self.count(shares) - 1, most)

    def deviations(self, terms: Floats, shares: Floats) -> Floats:
        """A number for each cluster. Their squares add up to the variance of the terms' sum."""
        sums = totals(self.clusters, terms)
        if self.strata is None:
            return sums * np.sqrt((count := self.count(shares)) / max(count - 1, 0.5))
        sizes = np.bincount(self.strata)[self.strata]
        return (sums - totals(self.strata, sums)[self.strata] / sizes) * np.sqrt(
            sizes / (sizes - 1)
        )


def unexplained_by_margins(
    gaps: Floats, weights: Floats, fitting: Floats, left_out: bool
) -> Callable[[Floats], Floats] | None:
    """Raking leaves of a row's term only its error in a regression on the margins.

    That regression has the `fitting` weights. With the row `left_out` it is safer in small samples.
    """
    gaps, shares = np.nan_to_num(gaps), weights / weights.sum()
    gaps /= np.maximum(np.sqrt(shares @ gaps**2), 1e-300)
    if np.abs(shares @ gaps).max() > 0.02:
        warn(
            "The weights do not meet the margins, and the interval leaves out the bias that "
            "remains. EntropyBalance() meets them."
        )
        return None
    columns = np.c_[np.ones(len(gaps)), gaps]
    solver = pinvh(columns.T * fitting @ columns, rtol=1e-12) @ columns.T * fitting
    free = 1 - np.einsum("ij,ji->i", columns, solver) if left_out else np.ones(len(gaps))

    def unexplained(terms: Floats) -> Floats:
        errors = terms - shares * (columns @ (solver @ (terms / shares)))
        return np.where(free > 1e-6, errors / free.clip(1e-6), terms)  # if it is alone in its cell

    return unexplained
