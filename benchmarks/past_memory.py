"""Compile and solve on a local Dask cluster: past its memory, with a lost worker, and at what cost.

    python benchmarks/past_memory.py [--only outgrown cost] [--shrink 10]

The files go to a temporary folder, which needs 4.5 GB.
"""

from __future__ import annotations

import argparse
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
from distributed import Client, LocalCluster, get_worker
from scipy.special import expit

import maxent_shift as ms

WORKERS, WORKER_BYTES, FILE_ROWS = 2, 650_000_000, 100_000
COLUMNS = [f"x{index}" for index in range(50)]
SPEC = ms.Spec([ms.Match(ms.Intercept() + ms.Linear(), within=ms.Ridge(1e-3))])


def some_rows(seed: int, shift: float) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    X = rng.normal(shift, size=(FILE_ROWS, len(COLUMNS)))
    logits = X @ np.cos(np.arange(len(COLUMNS))) / 5
    return pd.DataFrame(X, columns=COLUMNS).assign(y=rng.random(FILE_ROWS) < expit(logits))


def written(folder: Path, seeds: range, shift: float) -> Any:
    folder.mkdir()
    for seed in seeds:
        some_rows(seed, shift).to_parquet(folder / f"{seed:04}.parquet", use_dictionary=False)
    return dd.read_parquet(folder)


def cluster(memory_limit: int | None) -> LocalCluster:
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    return LocalCluster(n_workers=WORKERS, memory_limit=memory_limit, silence_logs=50, **options)


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def cpu_seconds() -> float:
    """Those of this process, which has the scheduler, and of its workers."""
    own = psutil.Process()
    return sum(sum(each.cpu_times()[:2]) for each in (own, *own.children(recursive=True)))


def peak_megabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def announced(rows: pd.DataFrame) -> pd.DataFrame:
    get_worker().log_event("read", None)
    return rows


def outgrown(folder: Path, shrink: int) -> None:
    source = written(folder / "source", range(100 // shrink), 0.0)
    target = written(folder / "target", range(100, 100 + max(10 // shrink, 1)), 0.05)
    size = sum(path.stat().st_size for path in folder.glob("source/*"))
    limit = WORKERS * WORKER_BYTES
    print(f"\n{source.npartitions * FILE_ROWS:,} rows in {size / 1e9:.2f} GB of Parquet files,")
    print(f"{size / limit:.1f} times the {limit / 1e9:.1f} GB that the workers may use together.")
    with cluster(WORKER_BYTES) as workers, Client(workers) as client:
        reads: list[Any] = []
        client.subscribe_topic("read", reads.append)
        source.head()  # the workers import their libraries
        bare = timed(source.map_partitions(pd.DataFrame.sum).compute)[1]
        counted = source.map_partitions(announced, meta=source.head(0))

        def report(title: str, work: Callable[[], Any]) -> Any:
            reads.clear()
            result, seconds = timed(work)
            print(
                f"| {title} | {seconds:.0f} | {len(reads) / source.npartitions:.1f} |", flush=True
            )
            return result

        print("\n| Step | Seconds | Passes over the source |\n|---|---|---|")
        print(f"| Dask alone sums each column | {bare:.1f} | 1 |")
        X, y, X_target = counted[COLUMNS], counted["y"], target[COLUMNS]
        problem = report("`compile`", lambda: SPEC.compile(X, y, X_target=X_target))
        solution = report("`solve`", problem.solve)
        report("The mean of `predict_proba`", solution.predict_proba(X).mean(axis=0).compute)
        peaks = client.run(peak_megabytes).values()

        victim = psutil.Process(min(client.run(lambda: psutil.Process().pid).values()))

        def kill_in_the_third_pass(event: Any) -> None:
            reads.append(event)
            if len(reads) == int(2.5 * source.npartitions):
                victim.kill()

        client.unsubscribe_topic("read")
        client.subscribe_topic("read", kill_in_the_third_pass)
        again = report("`solve`, with a worker killed", problem.solve)
        assert not victim.is_running()
    print(f"\nCertified: {solution.certificate.certified} and {again.certificate.certified}.")
    print(f"The largest difference in theta: {np.abs(solution.theta - again.theta).max():g}.")
    print(f"Peak memory: {max(peaks):.0f} MB in a worker, {peak_megabytes():.0f} MB in the client.")


def cost(folder: Path, shrink: int) -> None:
    count = max(10 // shrink, 1)
    files = [written(folder / f"{s}", range(s, s + count), s / 2000) for s in (0, 100)]
    frames = [each.compute(scheduler="synchronous") for each in files]
    arrays = [np.ascontiguousarray(frame[COLUMNS]) for frame in frames]
    labels = frames[0]["y"].to_numpy()
    print(f"\n| {len(labels):,} + {len(labels):,} rows | Seconds | CPU seconds | ", end="")
    print("Against arrays, in each | Largest difference |\n|---|---|---|---|---|")
    expected = SPEC.compile(arrays[0], labels, X_target=arrays[1]).solve().predict_proba(arrays[1])
    times = []

    def measure(title: str, X: Any, y: Any, target: Any) -> None:
        runs = []
        for _ in range(2):
            before = cpu_seconds()
            solution, seconds = timed(lambda: SPEC.compile(X, y, X_target=target).solve())
            runs.append((seconds, cpu_seconds() - before))
        times.append(best := np.min(runs, axis=0))
        ratios = " and ".join(f"{ratio:.1f}" for ratio in best / times[0])
        difference = np.abs(solution.predict_proba(arrays[1]) - expected).max()
        print(
            f"| {title} | {best[0]:.1f} | {best[1]:.1f} | {ratios} | {difference:.0e} |", flush=True
        )

    measure("NumPy arrays", arrays[0], labels, arrays[1])
    measure("pandas frames", frames[0][COLUMNS], labels, frames[1][COLUMNS])

    def on_dask(where: str) -> None:
        held = [each[COLUMNS].to_dask_array(lengths=True) for each in files]
        held = dask.persist(*held, da.from_array(labels, FILE_ROWS))
        measure(f"Dask arrays, persisted, on {where}", held[0], held[2], held[1])
        X, y, target = files[0][COLUMNS], files[0]["y"], files[1][COLUMNS]
        measure(f"Dask frames of Parquet files, on {where}", X, y, target)

    with dask.config.set(scheduler="threads", num_workers=WORKERS):
        on_dask("threads")
    with cluster(None) as workers, Client(workers):
        on_dask("the cluster")


def main() -> None:
    parts = {part.__name__: part for part in (outgrown, cost)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--shrink", type=int, default=1, help="divide the row counts by this")
    arguments = parser.parse_args()
    for name in arguments.only:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder), arguments.shrink)


if __name__ == "__main__":
    main()
