"""Time compile + solve, certificate included, beside scikit-learn, glum and hand-written cvxpy.

    python benchmarks/speed.py [--only peers sets ...] [--shrink 10]

A peer gets the equivalent weighted logistic regression ready made, and runs at the loosest of its
tolerances that brings every probability within 1e-6 of the optimum. Times are the best of several.
With OMP_NUM_THREADS=1 they are CPU seconds, which other work on the machine disturbs far less.
"""

from __future__ import annotations

import argparse
import os
import time
import tracemalloc
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import cvxpy as cp
import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import maxent_shift as ms
from maxent_shift._base.conic import SOLVERS

ACCURACY, STRENGTH = 1e-6, 1e-3
ONE_THREAD = os.environ.get("OMP_NUM_THREADS") == "1"
CLOCK = time.process_time if ONE_THREAD else time.perf_counter


def best_times(works: list[Callable[[], Any]], budget: float) -> list[float]:
    """The works take turns, so that a machine's slow spells fall on all of them alike."""
    rounds: list[list[float]] = []
    while len(rounds) < (1 if ONE_THREAD else 3) or (len(rounds) < 20 and np.sum(rounds) < budget):
        rounds.append([_rested_time(work) for work in works])
    return np.min(rounds, axis=0).tolist()


def _rested_time(work: Callable[[], Any]) -> float:
    time.sleep(0 if ONE_THREAD else 0.15)  # the last work's BLAS threads are still spinning
    start = CLOCK()
    work()
    return CLOCK() - start


def best_time(work: Callable[[], Any], budget: float = 4.0) -> float:
    return best_times([work], budget)[0]


def source_over_target(X: np.ndarray) -> np.ndarray:
    """The ratio when the target's mean is half a deviation lower in the first column."""
    return np.exp(0.5 * X[:, 0] + 0.125)


@dataclass(frozen=True)
class Work:
    """Gaussian columns, each correlated with the one before, and labels from a softmax model."""

    n_rows: int
    n_columns: int
    n_classes: int = 2
    correlation: float = 0.5

    def __str__(self) -> str:
        classes = "" if self.n_classes == 2 else f", {self.n_classes} classes"
        kind = "" if self.correlation == 0.5 else f", correlation {self.correlation:g}"
        return f"{self.n_rows:,} x {self.n_columns}{classes}{kind}"

    @cached_property
    def data(self) -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng(0)
        lags = np.abs(np.subtract.outer(*[np.arange(self.n_columns)] * 2))
        X = (
            rng.normal(size=(self.n_rows, self.n_columns))
            @ np.linalg.cholesky(self.correlation**lags).T
        )
        scores = X @ rng.normal(size=(self.n_columns, self.n_classes)) / np.sqrt(self.n_columns)
        return X, (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)

    def compile(self, within: Any = None) -> ms.Problem:
        match = ms.Match(ms.Intercept() + ms.Linear(), within=within or ms.Ridge(STRENGTH))
        weighting = ms.KnownRatio(source_over_target=source_over_target)
        return ms.Spec([match], weighting=weighting).compile(*self.data)

    def seconds(self, within: Any = None) -> float:
        return best_time(lambda: self.compile(within).solve())

    def yardstick(self) -> float:
        X = self.data[0]
        return best_time(lambda: X.T @ X, 0.5)

    @cached_property
    def equivalent(self) -> tuple[np.ndarray, np.ndarray]:
        """The columns and weights of the same problem as a logistic regression."""
        X = self.data[0]
        ratio = source_over_target(X)
        return np.column_stack([ratio, (X - X.mean(0)) / X.std(0) * ratio[:, None]]), 1 / ratio

    @cached_property
    def optimum(self) -> np.ndarray:
        return self.scikit_learn("newton-cholesky", 1e-13)()

    def scikit_learn(self, solver: str, tol: float) -> Callable[[], np.ndarray]:
        (columns, weights), C = self.equivalent, 1 / (self.n_rows * STRENGTH)
        model = LogisticRegression(C=C, fit_intercept=False, solver=solver, tol=tol, max_iter=5000)
        model.fit(columns, self.data[1], sample_weight=weights)
        return lambda: model.predict_proba(columns)

    def glum(self, tol: float) -> Callable[[], np.ndarray]:
        from glum import GeneralizedLinearRegressor

        columns, weights = self.equivalent
        model = GeneralizedLinearRegressor(
            family="binomial",
            alpha=STRENGTH / weights.mean(),
            l1_ratio=0,
            fit_intercept=False,
            gradient_tol=tol,
        ).fit(columns, self.data[1], sample_weight=weights)
        return lambda: expit(np.outer(columns @ model.coef_, [-1, 1]))

    def hand_written(self, form: str) -> cp.Problem:
        (columns, weights), y, price = self.equivalent, self.data[1], self.n_rows * STRENGTH
        if form == "primal":
            p = cp.Variable(self.n_rows)
            payment = cp.sum_squares((columns.T * weights) @ (p - y)) / (2 * price)
            return cp.Problem(cp.Maximize(weights @ (cp.entr(p) + cp.entr(1 - p)) - payment))
        theta = cp.Variable(self.n_columns + 1)
        loss = weights @ cp.logistic(columns @ theta) - (weights * y) @ columns @ theta
        return cp.Problem(cp.Minimize(loss + price / 2 * cp.sum_squares(theta)))

    def peer(
        self, fit: Callable[[float], Callable[[], np.ndarray]]
    ) -> tuple[Callable[[], Any], float]:
        """The fit and its error at the loosest tolerance that will do, or else the tightest."""
        for tol in 10.0 ** np.arange(-4, -11, -1):
            error = float(np.abs(fit(tol)() - self.optimum).max())
            if error <= ACCURACY:
                break
        return lambda: fit(tol), error


def table(*header: str) -> None:
    print(f"\n| {' | '.join(header)} |\n|{'---|' * len(header)}")


def row(*cells: Any) -> None:
    print(
        "|",
        " | ".join(f"{c:.3g}" if isinstance(c, float) else str(c) for c in cells),
        "|",
        flush=True,
    )


def peers(shrink: int) -> None:
    table(
        "Work", "X'X", "maxent_shift", "newton-cholesky", "lbfgs", "glum", "Speed-up", "Our error"
    )
    for n_rows, *shape in [
        (10_000, 30),
        (200_000, 50),
        (400_000, 40),
        (1_000_000, 50),
        (100_000, 30, 5),
        (200_000, 50, 2, 0.0),
        (200_000, 50, 2, 0.9),
    ]:
        work = Work(n_rows // shrink, *shape)
        fits = [
            lambda tol, s=s, w=work: w.scikit_learn(s, tol) for s in ("newton-cholesky", "lbfgs")
        ]
        rivals, errors = zip(
            *map(work.peer, fits + [work.glum] * (work.n_classes == 2)), strict=True
        )
        X = work.data[0]
        works = [lambda w=work: w.compile().solve(), *rivals, lambda X=X: X.T @ X]
        ours, *times, yardstick = best_times(works, budget=10)
        results = list(zip(times, errors, strict=True))
        cells = [f"{t:.3g}" + (f" (error {e:.0e})" if e > ACCURACY else "") for t, e in results]
        error = np.abs(work.compile().solve().predict_proba(work.data[0]) - work.optimum).max()
        speed_up = f"{min(results)[0] / ours:.1f}x"
        row(work, yardstick, ours, *[*cells, "-"][:3], speed_up, f"{error:.0e}")


def sets(shrink: int) -> None:
    work = Work(200_000 // shrink, 50)
    table(f"Set, {work}", "Against Ridge")
    ridge = work.seconds()
    for within in [
        ms.Ridge(STRENGTH),
        ms.Ball(0.05, 1),
        ms.Ball(0.01, 2),
        ms.Ball(0.002, np.inf),
        ms.Box(-0.001, 0.003),
        ms.SamplingError(),
        ms.Convex(lambda residual: [cp.norm(residual) <= 0.01]),
    ]:
        seconds = ridge if isinstance(within, ms.Ridge) else work.seconds(within)
        row(f"`{within!r}`", f"{seconds / ridge:.2f}x")


def scaling(shrink: int) -> None:
    table("Work", "Time against a tenth of the rows", "Extra memory / input")
    before = None
    for n_rows in (10_000, 100_000, 1_000_000):
        work = Work(n_rows // shrink, 50)
        seconds = work.seconds()
        tracemalloc.start()
        work.compile().solve()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        growth = "-" if before is None else f"{seconds / before:.1f}x"
        row(work, growth, f"{peak / work.data[0].nbytes:.2f}")
        before = seconds


def conic(shrink: int) -> None:
    """Both sides build their problem afresh, and give Clarabel the same settings."""
    table("Work", "Form", "maxent_shift", "By hand", "Ratio", "Before Clarabel", "The same by hand")

    def measure(work: Work, form: str) -> None:
        def by_hand() -> float:
            return work.hand_written(form).solve("CLARABEL", **SOLVERS["CLARABEL"].settings[0])

        def compiled() -> ms.Solution:
            return work.compile().solve(form=form, polish=False)

        if abs(by_hand() / work.n_rows - compiled().certificate.dual_value) > ACCURACY:
            raise RuntimeError(f"The two {form}s of {work} have different optima.")
        works = [
            compiled,
            by_hand,
            lambda: getattr(work.compile(), form).get_problem_data("CLARABEL"),
            lambda: work.hand_written(form).get_problem_data("CLARABEL"),
        ]
        ours, theirs, *ready = best_times(works, 4.0)
        row(work, form, ours, theirs, f"{ours / theirs:.2f}x", *ready)

    for n_rows, n_columns in [(300, 5), (2000, 10), (5000, 30)]:
        for form in ("primal", "dual"):
            measure(Work(n_rows // shrink, n_columns), form)


def with_levels(n_rows: int, n_levels: int) -> tuple[pd.DataFrame, np.ndarray, pd.DataFrame]:
    """A source, its outcome and a target, of five numeric columns and one of text."""
    rng = np.random.default_rng(0)
    codes, effects = rng.integers(n_levels, size=(2, n_rows)), rng.normal(0, 0.5, n_levels)
    X, target = (
        pd.DataFrame(rng.normal(shift, size=(n_rows, 5)))
        .add_prefix("x")
        .assign(level=np.char.add("level ", own.astype(str)))
        for shift, own in zip((0, 0.2), codes, strict=True)
    )
    return X, rng.normal(X.x0 + np.sin(X.x1) + effects[codes[0]]), target


MODELS: dict[str, Callable[..., Any]] = {
    "estimate_mean": lambda X, y, target: ms.estimate_mean(X, y, X_target=target),
    "RobustClassifier": lambda X, y, target: ms.RobustClassifier().fit(X, y > 0, X_target=target),
    "RobustRegressor": lambda X, y, target: ms.RobustRegressor().fit(X, y, X_target=target),
}


def levels(shrink: int) -> None:
    n_rows = 15_000 // shrink
    table(f"{n_rows:,} rows", "50 levels", "2,000 levels", "Ratio")
    samples = [with_levels(n_rows, n_levels) for n_levels in (50, 2000)]
    for name, fit in MODELS.items():
        few, many = best_times([partial(fit, *sample) for sample in samples], 4.0)
        row(f"`{name}`", few, many, f"{many / few:.1f}x")


def most_levels(shrink: int) -> None:
    n_rows, n_levels = 100_000 // shrink, 50_000 // shrink
    table(f"{n_rows:,} rows, {n_levels:,} levels", "Seconds", "Megabytes")
    sample = with_levels(n_rows, n_levels)
    for name, fit in MODELS.items():
        tracemalloc.start()
        seconds = _rested_time(partial(fit, *sample))
        row(f"`{name}`", seconds, tracemalloc.get_traced_memory()[1] // 10**6)
        tracemalloc.stop()


def whole_path(shrink: int) -> None:
    table("Whole default path", "X'X", "Compile", "Solve", "Predict the target")
    rng = np.random.default_rng(1)
    spec = ms.Spec([ms.Match(ms.Intercept() + ms.Linear(), within=ms.Ridge(STRENGTH))])

    def measure(title: str, X: Any, y: np.ndarray, target: Any, yardstick: Any) -> None:
        problems: list[ms.Problem] = []
        solution = spec.compile(X, y, X_target=target).solve()
        works = [
            lambda: problems.append(spec.compile(X, y, X_target=target)),
            lambda: problems.pop().solve(),
            lambda: solution.predict_proba(target),
        ]
        row(title, yardstick, *best_times(works, 12.0))

    for n_rows in (10_000 // shrink, 200_000 // shrink, 1_000_000 // shrink):
        work = Work(n_rows, 20)
        frames = [pd.DataFrame(work.data[0] + shift).add_prefix("x") for shift in (0, 0.1)]
        for frame in frames:
            frame.loc[rng.random(n_rows) < 0.05, "x0"] = np.nan
            for name in "abcde":
                frame[name] = rng.choice(list("uvwxyz"), n_rows)
        title = f"pandas, {n_rows:,} + {n_rows:,} rows, 20 numeric and 5 text columns"
        measure(title, frames[0], work.data[1], frames[1], Work(n_rows, 50).yardstick())
    n_rows = 100_000 // shrink
    X, target = (sp.random_array((n_rows, 10_000), density=0.003, rng=rng).tocsr() for _ in "st")
    y = X @ rng.normal(size=10_000) + rng.logistic(size=n_rows) > 0
    measure(
        f"sparse, {n_rows:,} + {n_rows:,} rows, 10,000 columns, 30 cells a row", X, y, target, "-"
    )


def analyses(shrink: int) -> None:
    table("Analysis", "A solve", "Seconds", "Solves")
    match = ms.Match(ms.Intercept() + ms.Linear(), within=ms.Ridge(0.01))

    def compiled(work: Work, *statements: ms.Expect) -> ms.Problem:
        spec = ms.Spec([match, *statements], statements="joint")
        return spec.compile(*work.data, X_target=work.data[0] + 0.2)

    def measure(title: str, solve: Callable[[], Any], analysis: Callable[[], Any]) -> None:
        usual, seconds = best_times([solve, analysis], 4.0)
        row(title, usual, seconds, f"{seconds / usual:.0f}")

    def bounds(work: Work) -> None:
        title = f"`bounds`, {work}"
        measure(title, lambda: compiled(work).solve(), lambda: compiled(work).bounds(ms.Label(1)))

    def conflict(work: Work, count: int, rate: float) -> None:
        """Every band's rate is 40%. The further the whole's is from that, the fewer rule it out."""
        edges = [None, *np.linspace(-1.5, 1.5, count - 2), None]
        bands = [ms.Expect(ms.Label(1), value=0.4, where={0: band}) for band in pairwise(edges)]

        def named() -> int:
            try:
                compiled(work, *bands, ms.Expect(ms.Label(1), value=rate)).solve()
            except ms.InfeasibleError as error:
                return len(error.conflict)
            raise RuntimeError("The statements were meant to conflict.")

        title = f"A conflict of {named()} among {count} statements, {work}"
        measure(title, lambda: compiled(work, *bands).solve(), named)

    for n_rows, n_classes in [(1000, 2), (1000, 10), (10_000, 10), (1000, 50)]:
        bounds(Work(n_rows // shrink, 10, n_classes))
    for count in (14, 50):
        for rate in (0.405, 0.6):
            conflict(Work(5000 // shrink, 10), count, rate)


def main() -> None:
    every = peers, sets, scaling, conic, whole_path, levels, most_levels, analyses
    parts = {part.__name__: part for part in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--shrink", type=int, default=1, help="divide the row counts by this")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print(f"Times are in {'CPU ' * ONE_THREAD}seconds.")
    for name in arguments.only:
        parts[name](arguments.shrink)


if __name__ == "__main__":
    main()
