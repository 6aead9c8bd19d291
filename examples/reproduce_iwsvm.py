"""The experiments of Wang, Xi and Yin, "Importance Weighted Passive Learning".

    python examples/reproduce_iwsvm.py                  5 runs, on WDBC and the synthetic data
    python examples/reproduce_iwsvm.py --data FOLDER    50 runs, and Statlog Heart from FOLDER

It prints tables and draws the paper's two figures. docs/reproductions.md compares them with
the paper's claims. It needs pandas and matplotlib.
"""

import argparse
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy import stats
from sklearn.model_selection import train_test_split

import maxent_shift as ms
from maxent_shift.datasets import load_uci, noisy_gaussians

SHARES = np.arange(10, 101, 10)  # per cent of the training pool
NOISY_ROWS = np.arange(0, 101, 10)  # in each class
TITLES = {"wdbc": "WDBC", "statlog_heart": "Statlog Heart"}
# The accuracies that the paper's text states, at a share of the pool or a number of noisy rows.
CLAIMS = {
    "wdbc": {"IWSVM": {50: 97.4}},
    "statlog_heart": {"IWSVM": {60: 80.6}},
    "noise": {"SVM": {0: 99, 50: 74.4, 100: 65.9}, "IWSVM": {0: 99, 50: 96.1, 100: 88.0}},
}


def weightings(*, scale: bool) -> dict[str, ms.BaseWeighting]:
    """The plain SVM's, then the default reading of the paper and three others."""
    return {
        "SVM": ms.NoShift(),
        "IWSVM": ms.IWPL(scale=scale),
        "bare formula": ms.IWPL(normalize=False, scale=scale),
        "global centre": ms.IWPL(centre="global", scale=scale),
        "cosine": ms.IWPL("cosine", scale=scale),
    }


def accuracies(X: Any, y: Any, X_test: Any, y_test: Any, *, scale: bool) -> list[float]:
    return [
        100 * ms.WeightedSVM(weighting, scale=scale).fit(X, y).score(X_test, y_test)
        for weighting in weightings(scale=scale).values()
    ]


def small_data(name: str, folder: Path | None, runs: int) -> np.ndarray:
    """Accuracy by run, share of the pool and weighting. Each run tests on another 30%."""
    frame, y = load_uci(name, folder)
    X, results = frame.to_numpy(), []
    for run in range(runs):
        pool, test = train_test_split(
            np.arange(len(y)), test_size=0.3, stratify=y, random_state=run
        )
        subsets = (pool[: round(len(pool) * share / 100)] for share in SHARES)
        results.append([accuracies(X[s], y[s], X[test], y[test], scale=True) for s in subsets])
    return np.array(results)


def noisy_data(runs: int) -> np.ndarray:
    """Accuracy on clean rows by run, number of noisy rows and weighting."""
    results = []
    for run in range(runs):
        samples = (noisy_gaussians(int(count), random_state=run) for count in NOISY_ROWS)
        results.append([accuracies(s.X, s.y, s.X_target, s.y_target, scale=False) for s in samples])
    return np.array(results)


def weight_of_noise(count: int, runs: int) -> float:
    """The mislabelled rows' mean weight, over the clean rows'."""
    quotients = []
    for run in range(runs):
        sample = noisy_gaussians(count, random_state=run)
        weights = ms.IWPL().fit(sample.X, sample.y).importance_weights_
        quotients.append(weights[-2 * count :].mean() / weights[: -2 * count].mean())
    return float(np.mean(quotients))


def best_possible_accuracy() -> float:
    """Bayes' rule for the paper's two Gaussians calls a disc positive; this is its accuracy."""
    narrow, wide, far = 0.5**2, 2.0**2, np.array([3.0, 3.0])
    centre = -far * narrow / (wide - narrow)
    scale = narrow * wide / (wide - narrow)
    radius_squared = centre @ centre + scale * (far @ far / wide + 2 * np.log(wide / narrow))

    def inside(mean: np.ndarray, variance: float) -> float:
        offset = ((mean - centre) ** 2).sum() / variance
        return float(stats.ncx2.cdf(radius_squared / variance, 2, offset))

    return 50 * (inside(np.zeros(2), narrow) + 1 - inside(far, wide))


def interval(values: np.ndarray) -> Any:
    """Half the width of the 95% interval of a mean over runs."""
    return stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)


def print_table(title: str, heading: str, steps: np.ndarray, results: np.ndarray) -> None:
    names = list(weightings(scale=False))
    gains = results[:, :, 1:] - results[:, :, :1]
    print(f"\n{title}: accuracy in per cent, mean of {len(results)} runs\n")
    print("|", " | ".join([heading, *names, "IWSVM less SVM"]), "|")
    print("|---" * (len(names) + 2) + "|")
    for index, step in enumerate(steps):
        gain = gains[:, index, 0]
        cells = [f"{value:.1f}" for value in results[:, index].mean(axis=0)]
        print(
            "|", " | ".join([str(step), *cells, f"{gain.mean():+.2f} ± {interval(gain):.2f}"]), "|"
        )
    print("\nGain over the SVM, averaged over the rows above:")
    for name, gain in zip(names[1:], gains.mean(axis=1).T, strict=True):
        print(f"  {name}: {gain.mean():+.2f} ± {interval(gain):.2f}")


def draw(axes: Any, steps: np.ndarray, results: np.ndarray, claims: dict[str, Any]) -> None:
    for index, name in enumerate(weightings(scale=False)):
        mean, colour = results[:, :, index].mean(axis=0), f"C{index}"
        if index >= 2:
            axes.plot(steps, mean, ":", color=colour, label=f"IWSVM, {name}")
            continue
        half = interval(results[:, :, index])
        axes.plot(steps, mean, "o-", color=colour, markersize=4, label=name)
        axes.fill_between(steps, mean - half, mean + half, color=colour, alpha=0.15, linewidth=0)
        if name in claims:
            points = zip(*claims[name].items(), strict=True)
            size = 13 if index else 19  # the two claims coincide where there is no noise
            axes.plot(
                *points, "*", color=colour, markersize=size, label=f"{name}, the paper's claim"
            )
    axes.set_ylabel("Test accuracy (%)")
    axes.grid(alpha=0.25)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, metavar="FOLDER", help="holds statlog_heart.csv")
    parser.add_argument("--out", type=Path, metavar="FOLDER", default=Path("figures"))
    parser.add_argument("--runs", type=int, help="at least 2; by default 5, or 50 with --data")
    options = parser.parse_args()
    runs = (50 if options.data else 5) if options.runs is None else options.runs
    if runs < 2:
        parser.error("--runs must be at least 2")
    options.out.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore", ms.ShiftWarning)  # some readings give very uneven weights

    names = ["statlog_heart", "wdbc"] if options.data else ["wdbc"]
    figure = Figure(figsize=(6 * len(names), 4.2), layout="constrained")
    for name, axes in zip(names, figure.subplots(1, len(names), squeeze=False)[0], strict=True):
        results = small_data(name, options.data, runs)
        print_table(TITLES[name], "Share of the pool", SHARES, results)
        draw(axes, SHARES, results, CLAIMS[name])
        axes.set(title=f"{TITLES[name]}, {runs} runs", xlabel="Share of the training pool (%)")
    axes.legend(loc="lower right", fontsize="small")
    figure.savefig(options.out / "iwsvm_small_data.png", dpi=130)

    results, best = noisy_data(runs), best_possible_accuracy()
    print_table("Noisy Gaussians", "Noisy rows a class", NOISY_ROWS, results)
    print(f"\nNo classifier can expect more than {best:.1f}% on these Gaussians.")
    for count in (10, 50, 100):
        quotient = weight_of_noise(count, runs)
        print(f"With {count} a class, a noisy row has {quotient:.1f} times a clean row's weight.")
    figure = Figure(figsize=(8.5, 4.2), layout="constrained")
    axes = figure.subplots()
    draw(axes, NOISY_ROWS, results, CLAIMS["noise"])
    axes.axhline(best, color="grey", linestyle="--", linewidth=1, label="Best possible")
    axes.set(title=f"Noisy Gaussians, {runs} runs", xlabel="Mislabelled rows in each class")
    figure.legend(loc="outside right center", fontsize="small")
    figure.savefig(options.out / "iwsvm_noise.png", dpi=130)
    print(f"\nThe figures are in {options.out}.")


if __name__ == "__main__":
    main()
