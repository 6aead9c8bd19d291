"""RobustClassifier beside other classifiers, on samples whose target differs from their source.

    python benchmarks/shift.py quality FOLDER [--seeds 5] [--first-seed 0] [--no-peers]
    python benchmarks/shift.py speed

FOLDER holds the tables, as docs/classifier.md describes; without it, only the tasks that need no
file run. skada comes with the `bench` extra. Times are CPU seconds; set OMP_NUM_THREADS=1 to match
the figures in the docs.
"""

import argparse
import sys
import time
import warnings
from functools import partial

import numpy as np
import pandas as pd
import scipy.sparse as sp
from shift_tasks import TASKS, load, sample
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV

import maxent_shift as ms

OURS, TUNED, TIMED = "RobustClassifier", "Logistic, tuned", "LogisticRegressionCV()"
SKADA = ["Density", "Discriminator", "Gaussian", "KLIEP", "KMM", "NearestNeighbor"]


def encode(X, X_target):
    """Numbers standardised on both samples, categories one-hot, and missing cells filled."""
    both = pd.concat([X, X_target], ignore_index=True)
    both = both.loc[:, both.nunique() > 1]
    numbers = both.select_dtypes("number")
    parts = [((numbers - numbers.mean()) / numbers.std(ddof=0)).fillna(0)]
    for _, column in both.drop(columns=numbers.columns).items():
        parts.append(pd.get_dummies(column.fillna(column.mode()[0])))
    return np.split(np.hstack([part.to_numpy(float) for part in parts]), [len(X)])


def logistic():
    return LogisticRegression(max_iter=1000)


def ignoring_target(model, X, y, X_target):
    return model.fit(X, y)


def using_target(model, X, y, X_target):
    return model.fit(X, y, X_target=X_target)


def by_skada(name, X, y, X_target):
    import skada
    import sklearn

    domain = np.repeat([1, -1], [len(X), len(X_target)])
    labels = np.append(y, np.full(len(X_target), -1))
    with sklearn.config_context(enable_metadata_routing=True):
        options = {"gamma": "scale"} if name == "KLIEP" else {}  # it has no default
        base = logistic().set_fit_request(sample_weight=True)
        model = getattr(skada, f"{name}Reweight")(base_estimator=base, **options)
        return model.fit(np.vstack([X, X_target]), labels, sample_domain=domain)


def methods(peers):
    """For each name, a function that fits, and whether it needs encoded columns."""
    # With one constraint, ridges and the 2-norm balls of the paper give the same solutions.
    rba = ms.Spec([ms.Match(ms.Intercept() + ms.Moments(2), within=ms.Ridge(0.01))])
    tuned = LogisticRegressionCV(scoring="neg_log_loss", max_iter=1000)
    table = {
        OURS: (partial(using_target, ms.RobustClassifier()), False),
        TUNED: (partial(ignoring_target, tuned), True),
        TIMED: (partial(ignoring_target, LogisticRegressionCV()), True),
        "Logistic": (partial(ignoring_target, logistic()), True),
        "Importance weighting": (partial(using_target, ms.Reweighted(logistic())), True),
        "Gradient boosting": (
            partial(ignoring_target, HistGradientBoostingClassifier(random_state=0)),
            True,
        ),
        "RBA as published": (partial(using_target, ms.RobustClassifier(rba, cv=3)), False),
    }
    return table | {f"skada {name}": (partial(by_skada, name), True) for name in SKADA * peers}


def scores(proba, y):
    """Log loss in bits, accuracy, and the calibration error of the likeliest class in 10 bins."""
    confidence, right = proba.max(axis=1), proba.argmax(axis=1) == y
    bins = np.minimum((confidence * 10).astype(int), 9)
    return {
        "bits": -np.log2(np.maximum(proba[np.arange(len(y)), y], 1e-15)).mean(),
        "accuracy": right.mean(),
        "calibration": np.abs(np.bincount(bins, confidence - right)).sum() / len(y),
    }


def timed(fit, *samples):
    started = time.process_time()
    model = fit(*samples)
    return model, time.process_time() - started


def measure(tasks, folder, seeds, chosen):
    """One row for each task, seed and method. A peer that fails gets no scores."""
    rows = []
    for task in tasks:
        print(task.name, file=sys.stderr)
        for seed in seeds:
            X, y, X_target, y_target = sample(task, folder, seed)
            forms = {False: (X, X_target), True: encode(X, X_target)}
            for name, (fit, encoded) in chosen.items():
                source, target = forms[encoded]
                row = {"task": task.name, "kind": task.kind, "seed": seed, "method": name}
                try:
                    model, seconds = timed(fit, source, y, target)
                    row |= scores(model.predict_proba(target), y_target) | {"seconds": seconds}
                except (ValueError, ArithmeticError) as error:
                    if not name.startswith("skada"):
                        raise
                    print(f"  {name} failed: {str(error)[:80]}", file=sys.stderr)
                rows.append(row)
    return pd.DataFrame(rows)


def print_table(frame):
    print("", f"| {' | '.join([frame.index.name, *frame.columns])} |", sep="\n")
    print("|---" * (frame.shape[1] + 1) + "|")
    for name, *cells in frame.itertuples():
        shown = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells)
        print(f"| {' | '.join([name, *shown])} |")


def report(results):
    by_method = results.groupby("method", sort=False)
    unshifted = results[results["kind"] == "unshifted"].groupby("method")
    summary = {
        "Log loss": by_method["bits"].mean(),
        "Worst": by_method["bits"].max(),
        "Unshifted": unshifted["bits"].mean(),
        "Accuracy": by_method["accuracy"].mean(),
        "Calibration error": by_method["calibration"].mean(),
        "Fit (s)": by_method["seconds"].mean(),
        "Failed": by_method.size() - by_method["bits"].count(),
    }
    print_table(pd.DataFrame(summary).sort_values("Log loss").rename_axis("Method"))
    bits = results.pivot_table("bits", "task", "method", sort=False)
    others = bits.drop(columns=OURS)
    best = {"Best other": others.min(axis=1), "Which": others.idxmin(axis=1)}
    print_table(bits[[OURS, TUNED]].assign(**best).rename_axis("Task"))
    seconds = results.pivot_table("seconds", "task", "method")
    ratio = seconds[OURS] / seconds[TIMED]
    print(f"\nFit time over {TIMED}'s: median {ratio.median():.2f}, most {ratio.max():.2f}")


def speed():
    """Independent normal columns, on which L-BFGS needs the fewest steps."""
    rng, rows = np.random.default_rng(0), {}
    shapes = [(1000, 20, 2), (20_000, 50, 2), (5000, 20, 5), (1_000_000, 20, 2), (3000, 500, 2)]
    for n_rows, width, n_classes in [*shapes, (4000, 20_000, 2)]:
        name = f"{n_rows:,} x {width:,}, {n_classes} classes"
        if width > n_rows:
            name += ", sparse"
            X, X_target = (
                sp.csr_array(sp.random(n_rows, width, 0.002, random_state=rng)) for _ in "st"
            )
        else:
            X, X_target = (rng.normal(mean, size=(n_rows, width)) for mean in (0, width**-0.5))
        logits = X @ rng.normal(size=(width, n_classes))
        y = (2 * logits / logits.std() + rng.gumbel(size=logits.shape)).argmax(axis=1)
        ours, theirs = (timed(methods(False)[m][0], X, y, X_target)[1] for m in (OURS, TIMED))
        rows[name] = {f"{OURS} (s)": ours, f"{TIMED} (s)": theirs, "Ratio": ours / theirs}
    print_table(pd.DataFrame(rows).T.rename_axis("Rows x columns"))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=["quality", "speed"])
    parser.add_argument("folder", nargs="?")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--no-peers", action="store_true", help="leave out skada")
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # little overlap is what many tasks are there for
    if options.what == "speed":
        return speed()
    tasks = [task for task in TASKS if load(task.table, options.folder) is not None]
    if absent := sorted({task.table for task in TASKS if task not in tasks}):
        print(f"Skipping the tasks on {', '.join(absent)}: no such file.", file=sys.stderr)
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    return report(measure(tasks, options.folder, seeds, methods(not options.no_peers)))


if __name__ == "__main__":
    main()
