"""The ratio estimators' error against known ratios, and their time, beside densratio and skada.

    python benchmarks/weighting.py accuracy [--seeds 5] [--rows 1000] [--no-peers]
    python benchmarks/weighting.py speed [--rows 2000 10000]
    python benchmarks/weighting.py scale [--rows 100000]

The peers come with the `bench` extra. Times are CPU seconds; set OMP_NUM_THREADS=1 to match the
figures in docs/benchmarks.md.
"""

import argparse
import multiprocessing
import resource
import sys
import time
import warnings
from functools import partial

import numpy as np
from scipy import stats

import maxent_shift as ms

OURS = ["Discriminator", "EntropyBalance", "GaussianFit", "KernelDensity", "NaiveProduct"]
OURS += ["KLIEP", "ULSIF", "KMM"]


class Mixture:
    """Gaussians with the given shares."""

    def __init__(self, shares, means, covariances):
        self.shares = shares
        self.parts = list(map(stats.multivariate_normal, means, covariances))

    def rvs(self, size, rng):
        sizes = rng.multinomial(size, self.shares)
        drawn = [p.rvs(n, rng).reshape(n, -1) for p, n in zip(self.parts, sizes, strict=True)]
        return rng.permutation(np.vstack(drawn))

    def pdf(self, rows):
        return sum(s * part.pdf(rows) for s, part in zip(self.shares, self.parts, strict=True))


def gaussian(mean, covariance):
    return Mixture([1.0], [mean], [covariance])


def moved(width, shift):
    """The mean moves by `shift` standard deviations, spread over three columns at most."""
    mean = np.zeros(width)
    mean[:3] = shift / np.sqrt(min(width, 3))
    return gaussian(np.zeros(width), 1.0), gaussian(mean, 1.0)


CLUSTERS = [[-2, 0], [2, 0], [0, 2.5]], [0.7] * 3
CORRELATED = 0.4 * np.eye(5) + 0.6
TASKS = {
    "narrow, 1": (gaussian([0], 1.0), gaussian([0.5], 0.25)),
    "clusters, 2": (Mixture([0.6, 0.3, 0.1], *CLUSTERS), Mixture([0.2, 0.3, 0.5], *CLUSTERS)),
    "correlated, 5": (gaussian([0] * 5, CORRELATED), gaussian([0.5] * 5, 0.7 * CORRELATED)),
    "moved, 5": moved(5, 0.8),
    "moved, 20": moved(20, 0.8),
    "no shift, 5": moved(5, 0.0),
}


def ours(name, source, target):
    return getattr(ms, name)().fit(source, X_target=target).importance_weights_


def from_densratio(method, source, target):
    import densratio

    fitted = densratio.densratio(target, source, method=method, verbose=False)
    return fitted.compute_density_ratio(source)


def from_skada(name, source, target, **options):
    import skada

    rows = np.vstack([source, target])
    domain = np.repeat([1, -1], [len(source), len(target)])
    adapter = getattr(skada, f"{name}ReweightAdapter")(**options).fit(rows, sample_domain=domain)
    return adapter.compute_weights(rows, sample_domain=domain)[: len(source)]


# skada's KLIEP has no default bandwidth, so it chooses from a grid by its own cross-validation.
PEERS = {
    "skada Discriminator": partial(from_skada, "Discriminator"),
    "skada Gaussian": partial(from_skada, "Gaussian"),
    "skada Density": partial(from_skada, "Density"),
    "skada KLIEP": partial(from_skada, "KLIEP", gamma=[0.01, 0.03, 0.1, 0.3, 1, 3], random_state=0),
    "densratio KLIEP": partial(from_densratio, "KLIEP"),
    "densratio uLSIF": partial(from_densratio, "uLSIF"),
    "skada KMM": partial(from_skada, "KMM"),
}
METHODS = {name: partial(ours, name) for name in OURS} | PEERS


def draw(task, rows, seed):
    """Source rows, target rows, and the true importance weights of the source rows."""
    rng = np.random.default_rng(seed)
    source, target = (population.rvs(rows, rng) for population in task)
    return source, target, task[1].pdf(source) / task[0].pdf(source)


def timed(method, source, target):
    np.random.seed(0)  # noqa: NPY002 (densratio takes no seed)
    start = time.process_time()
    with warnings.catch_warnings(action="ignore"):
        weights = method(source, target)
    return weights, time.process_time() - start


def error(weights, truth):
    """Mean absolute error, with both scaled to average 1, so that no peer loses on scale alone."""
    return np.abs(weights / weights.mean() - truth / truth.mean()).mean()


def show(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells):
    show(*cells)
    print("|---" * len(cells) + "|")


def accuracy(options):
    header("Method", *TASKS, "Seconds")
    methods = {"no weights": lambda source, target: np.ones(len(source))} | METHODS
    for name, method in methods.items():
        if (name in PEERS and options.no_peers) or (options.only and name not in options.only):
            continue
        results = np.zeros((len(TASKS), options.seeds, 2))
        for index, task in enumerate(TASKS.values()):
            for seed in range(options.seeds):
                source, target, truth = draw(task, (options.rows or [1000])[0], 100 + seed)
                weights, seconds = timed(method, source, target)
                results[index, seed] = error(weights, truth), seconds
        errors, seconds = results.mean(axis=1).T
        show(name, *(f"{value:.3f}" for value in errors), f"{seconds.mean():.2f}")


def speed(options):
    header("Rows of each sample", "Method", "Seconds", "Error", "Peer", "Seconds", "Error", "Ratio")
    for rows in options.rows or [2000, 10_000]:
        source, target, truth = draw(TASKS["moved, 5"], rows, 100)
        for name, peer in (("ULSIF", "densratio uLSIF"), ("KMM", "skada KMM")):
            if options.only and name not in options.only:
                continue
            cells, times = [], []
            for method in (name, peer):
                weights, seconds = timed(METHODS[method], source, target)
                for _ in range(2 if seconds < 10 else 0):
                    seconds = min(seconds, timed(METHODS[method], source, target)[1])
                cells += [method, f"{seconds:.2f}", f"{error(weights, truth):.3f}"]
                times.append(seconds)
            show(f"{rows:,}", *cells, f"{times[1] / times[0]:.0f}")


def one_large_fit(name, rows):
    source, target, truth = draw(TASKS["moved, 20"], rows, 100)
    try:
        weights, seconds = timed(METHODS[name], source, target)
    except ms.DataError:
        return "refuses", "", ""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    megabytes = peak / (1e6 if sys.platform == "darwin" else 1e3)
    return f"{seconds:.1f}", f"{megabytes:.0f}", f"{error(weights, truth):.3f}"


def scale(options):
    header("Rows of each sample", "Method", "Seconds", "Peak MB", "Error")
    for rows in options.rows or [100_000]:
        for name in options.only or OURS:
            # A new process for each, so that the peak is its own.
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                show(f"{rows:,}", name, *pool.apply(one_large_fit, (name, rows)))


if __name__ == "__main__":
    parts = {"accuracy": accuracy, "speed": speed, "scale": scale}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", nargs="?", default="accuracy", choices=parts)
    parser.add_argument("--rows", type=int, nargs="+", help="rows of each sample")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=METHODS, metavar="METHOD")
    parser.add_argument("--no-peers", action="store_true")
    arguments = parser.parse_args()
    parts[arguments.part](arguments)
