"""The UCI experiments of Figures 5 and 8, under four readings of the paper."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sklearn.preprocessing import OneHotEncoder
from tqdm import tqdm

import maxent_shift as ms
from maxent_shift.datasets import ShiftedSample, biased_sample, load_uci, tic_tac_toe

from .methods import METHODS, ROBUST, compile_method, target_bits

STATED, EARLY, TUNED, ONE_HOT = READINGS = ("as stated", "stopped early", "tuned", "one-hot")

# Table 1's negative label, and Table 2's radius for each method.
_PAPER = {
    "mushroom": ("edible", (5, 10, 0.02)),
    "car": ("unacc", (0.5, 0.2, 0)),
    "tic_tac_toe": ("negative", (0.5, 0.5, 0)),
    "nursery": ("not_recom", (0.2, 0.1, 0.02)),
}
# The paper's range is not given. Weights reach 1e4, so reweighting may need a very large radius.
_RADII = (1e5, 1e4, 1e3, 100, 50, 20, 10, 5, 2, 1, 0.5, 0.2, 0.1, 0.05, 0.02, 0.01, 0.005)
_STEPS = 1000
_RIDGE = 0.06


@dataclass(frozen=True)
class Table:
    codes: np.ndarray
    labels: np.ndarray
    radii: tuple[float, ...]


@dataclass(frozen=True)
class Fit:
    bits: float
    certified: bool
    separable: bool


@dataclass(frozen=True)
class Results:
    """One table's runs."""

    fits: dict[tuple[str, str], list[Fit]]  # by reading and method
    best_radii: dict[str, float]  # by method
    skipped: int  # draws whose source rows held one class

    def bits(self, reading: str, method: str) -> np.ndarray:
        # Stopping early changes only the robust method: the paper solved the others with CVX.
        fits = self.fits.get((reading, method)) or self.fits[STATED, method]
        return np.array([fit.bits for fit in fits])


def load_tables(folder: Path | None) -> dict[str, Table]:
    tables = {}
    for name in ["tic_tac_toe"] if folder is None else _PAPER:
        if folder is None:
            cells, labels = tic_tac_toe()
        else:
            frame, labels = load_uci(name, folder)
            cells = frame.dropna(axis="columns").to_numpy(dtype=str)  # Mushroom's stalk-root
        negative, radii = _PAPER[name]
        codes = np.column_stack([_integer_codes(column) for column in cells.T])
        tables[name] = Table(codes, (labels != negative).astype(int), radii)
    return tables


def run(table: Table, runs: int, biased_target: bool) -> Results:
    drawn = list(itertools.islice(_usable_draws(table, biased_target), runs))
    powers = ms.Moments(2, scale=False)  # section 4.2 lists no intercept
    levels = [np.unique(column) for column in table.codes.T]
    one_hot = ms.Intercept() + ms.Transformed(OneHotEncoder(categories=levels, sparse_output=False))
    fits: dict[tuple[str, str], list[Fit]] = defaultdict(list)
    paths: dict[str, list[list[Fit]]] = defaultdict(list)
    for _, sample in tqdm(drawn, leave=False, disable=None):
        for method, radius in zip(METHODS, table.radii, strict=True):
            problem = compile_method(method, sample, powers, ms.Ball(radius))
            fits[STATED, method].append(_scored(problem.solve(strict=False), sample))
            paths[method].append([_scored(s, sample) for s in problem.path("moments", _RADII)])
            if method == ROBUST:
                fits[EARLY, method].append(_scored(_algorithm_1(problem), sample))
            problem = compile_method(method, sample, one_hot, ms.Ridge(_RIDGE))
            fits[ONE_HOT, method].append(_scored(problem.solve(), sample))

    best_radii = {}
    for method, by_run in paths.items():
        # As in Appendix C, the target's labels choose the radius. No user could do this.
        best = int(np.mean([[fit.bits for fit in path] for path in by_run], axis=0).argmin())
        fits[TUNED, method] = [path[best] for path in by_run]
        best_radii[method] = _RADII[best]
    last_seed, _ = drawn[-1]
    return Results(dict(fits), best_radii, last_seed + 1 - runs)


def _integer_codes(column: np.ndarray) -> np.ndarray:
    """1, 2, ... by first appearance, which for Car and Nursery is each scale's own order."""
    _, first, codes = np.unique(column, return_index=True, return_inverse=True)
    return first.argsort().argsort()[codes] + 1


def _usable_draws(table: Table, biased_target: bool) -> Iterator[tuple[int, ShiftedSample]]:
    for seed in itertools.count():
        sample = biased_sample(
            table.codes, table.labels, biased_target=biased_target, random_state=seed
        )
        if sample.y.min() < sample.y.max():
            yield seed, sample


def _algorithm_1(problem: ms.Problem) -> ms.Solution:
    return problem.solve(
        solver="GRADIENT",
        learning_rate=lambda step: 0.1 / math.sqrt(step),
        max_iter=_STEPS,
        strict=False,
    )


def _scored(solution: ms.Solution, sample: ShiftedSample) -> Fit:
    return Fit(target_bits(solution, sample), solution.certificate.certified, solution.separable)
