"""Time `WeightedSVM.fit`, certificate included, beside scikit-learn's SVC under the same weights.

    python benchmarks/svm.py

SVC runs at tol=1e-6, about what our default duality gap asks of it, and at its default of 1e-3.
Times are processor seconds, the best of several. Memory is the peak that `tracemalloc` sees.
"""

import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from sklearn.svm import SVC

import maxent_shift as ms

N_COLUMNS = 20


def data(n_rows: int, n_classes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Gaussian classes that overlap, and lognormal weights."""
    rng, y = np.random.default_rng(0), np.arange(n_rows) % n_classes
    X = rng.normal(size=(n_rows, N_COLUMNS)) + rng.normal(0, 0.5, (n_classes, N_COLUMNS))[y]
    return X, y, rng.lognormal(0, 0.5, n_rows)


def seconds(work: Callable[[], Any]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def peak_megabytes(work: Callable[[], Any]) -> float:
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def main() -> None:
    print("| Kernel | Classes | Rows | Seconds | Against SVC | Against its default | Megabytes |")
    print("|---" * 7 + "|")
    for kernel, n_classes, n_rows in product(("linear", "rbf"), (2, 10, 50), (1_000, 10_000)):
        rivals = [SVC(kernel=kernel, tol=tol) for tol in (1e-6, 1e-3)]
        models = [ms.WeightedSVM(ms.NoShift(), kernel=kernel), *rivals]
        fits = [partial(model.fit, *data(n_rows, n_classes)) for model in models]
        rounds: list[list[float]] = []  # in turns, so that slow spells fall on all alike
        while len(rounds) < 3 or np.sum(rounds) < 3:
            rounds.append([seconds(fit) for fit in fits])
        ours, tight, default = np.min(rounds, axis=0)
        print(
            f"| {kernel} | {n_classes} | {n_rows:,} | {ours:.3g} | {ours / tight:.2f}x "
            f"| {ours / default:.2f}x | {peak_megabytes(fits[0]):.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
