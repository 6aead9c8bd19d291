"""RobustClassifier beside what a practitioner would build, under a shift.

    python benchmarks/shift.py quality [FOLDER] [--suites ...] [--seeds 3] [--first-seed 0]
    python benchmarks/shift.py speed
    python benchmarks/shift.py waits

It needs the `bench` extra. FOLDER holds the tables that docs/benchmarks.md lists; without it, only
the tasks that need no file run. `quality` and `speed` give CPU seconds; set OMP_NUM_THREADS=1 to
match the docs. `waits` goes by the clock, so leave the threads alone and run nothing else.
"""

import argparse
import sys
import time
import warnings
from functools import partial

import numpy as np
import pandas as pd
from shift_tasks import draws
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import maxent_shift as ms

OURS, LINEAR, BOOSTED, RIVAL = "RobustClassifier", "Logistic, tuned", "LightGBM", "Their average"
SUITES = ["held-out", "held-out-rare", "small", "wide", "rare"]
SKADA = ["Density", "Discriminator", "Gaussian", "KLIEP", "KMM", "NearestNeighbor"]
# Small, slow, subsampled trees, which suit tables of this size better than LightGBM's defaults.
TREES = {"learning_rate": 0.06, "num_leaves": 12, "min_data_in_leaf": 10, "lambda_l2": 5}
TREES |= {"feature_fraction": 0.6, "bagging_fraction": 0.8, "bagging_freq": 1}
TREES |= {"verbose": -1, "num_threads": 1, "seed": 0}


def encode(X, X_target):
    """Numbers standardised on both samples, categories one-hot, and missing cells filled."""
    both = pd.concat([X, X_target], ignore_index=True)
    both = both.loc[:, both.nunique() > 1]
    numbers = both.select_dtypes("number")
    parts = [((numbers - numbers.mean()) / numbers.std(ddof=0)).fillna(0)]
    for _, column in both.drop(columns=numbers.columns).items():
        parts.append(pd.get_dummies(column.fillna(column.mode()[0])))
    return np.split(np.hstack([part.to_numpy(float) for part in parts]), [len(X)])


def folds(X, y):
    splitter = StratifiedKFold(min(5, np.bincount(y).min()), shuffle=True, random_state=0)
    return list(splitter.split(X, y))


def tuned_logistic(X, y, X_target):
    options = {"Cs": np.logspace(-3, 3, 10), "scoring": "neg_log_loss", "max_iter": 300}
    return LogisticRegressionCV(cv=folds(X, y), **options).fit(X, y).predict_proba(X_target)


def boosted(X, y, X_target):
    """The mean of five folds' boosters, stopped early on their held-out rows."""
    import lightgbm

    is_binary = y.max() == 1
    loss = {"objective": "binary"} if is_binary else {"objective": "multiclass"}
    options = TREES | loss | {"num_class": 1 if is_binary else y.max() + 1}
    stop = [lightgbm.early_stopping(20, verbose=False)]
    data = lightgbm.Dataset(X, y)
    run = lightgbm.cv(options, data, 800, folds(X, y), callbacks=stop, return_cvbooster=True)
    boosters = run["cvbooster"]
    proba = np.mean(boosters.predict(X_target, num_iteration=boosters.best_iteration), axis=0)
    return np.column_stack([1 - proba, proba]) if is_binary else proba


def using_target(model, X, y, X_target):
    return model.fit(X, y, X_target=X_target).predict_proba(X_target)


def linear_spec(X, y, X_target):
    """The fast linear spec of docs/classifier.md."""
    columns, strength = ms.Intercept() + ms.Linear() + ms.Ranks(), 3 / len(y)
    matches = [
        ms.Match(features, within=ms.Ridge(ridge), over=ms.Overlap())
        for features, ridge in [(columns, strength), (ms.Kernel(), strength / 5)]
    ]
    spec = ms.Spec(matches, weighting=ms.Discriminator(temper=0.125))
    return using_target(ms.RobustClassifier(spec, cv=3), X, y, X_target)


def by_skada(name, X, y, X_target):
    import skada
    import sklearn

    domain = np.repeat([1, -1], [len(X), len(X_target)])
    labels = np.append(y, np.full(len(X_target), -1))
    with sklearn.config_context(enable_metadata_routing=True):
        options = {"gamma": "scale"} if name == "KLIEP" else {}  # it has no default
        base = LogisticRegression(max_iter=1000).set_fit_request(sample_weight=True)
        model = getattr(skada, f"{name}Reweight")(base_estimator=base, **options)
        model.fit(np.vstack([X, X_target]), labels, sample_domain=domain)
        return model.predict_proba(X_target)


def methods(peers=False):
    """For each name, a function that fits and predicts, and whether it needs encoded columns."""
    reweighted = ms.Reweighted(LogisticRegression(max_iter=1000))
    table = {
        OURS: (partial(using_target, ms.RobustClassifier()), False),
        LINEAR: (tuned_logistic, True),
        BOOSTED: (boosted, True),
        "Fast linear spec": (linear_spec, False),
        "Importance weighting": (partial(using_target, reweighted), True),
    }
    if not peers:
        return table
    # With one constraint, ridges and the 2-norm balls of the paper give the same solutions.
    rba = ms.Spec([ms.Match(ms.Intercept() + ms.Moments(2), within=ms.Ridge(0.01))])
    table["RBA as published"] = (partial(using_target, ms.RobustClassifier(rba, cv=3)), False)
    return table | {f"skada {name}": (partial(by_skada, name), True) for name in SKADA}


def bits(proba, y):
    return -np.log2(np.maximum(proba[np.arange(len(y)), y], 1e-15)).mean()


def timed(method, *samples):
    started = time.process_time()
    return method(*samples), time.process_time() - started


def measure(drawn, chosen):
    """One row for each task, seed and method."""
    for task, seed, (X, y, X_target, y_target) in drawn:
        print(task.name, seed, file=sys.stderr)
        forms, found = {False: (X, X_target), True: encode(X, X_target)}, {}
        for name, (method, encoded) in chosen.items():
            found[name] = timed(method, forms[encoded][0], y, forms[encoded][1])
        (linear, first), (trees, second) = found[LINEAR], found[BOOSTED]
        found[RIVAL] = (linear + trees) / 2, first + second
        for name, (proba, seconds) in found.items():
            about = {"suite": task.suite, "task": task.name, "method": name}
            yield about | {"bits": bits(proba, y_target), "seconds": seconds}


def print_table(frame, title):
    print("", f"| {' | '.join([title, *frame.columns])} |", sep="\n")
    print("|---" * (frame.shape[1] + 1) + "|")
    for name, *cells in frame.itertuples():
        shown = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells)
        print(f"| {' | '.join([name, *shown])} |")


def report(results):
    loss, seconds = (
        results.pivot_table(column, ["suite", "task"], "method", sort=False)
        for column in ("bits", "seconds")
    )
    relative = loss.div(loss[RIVAL], axis=0)
    print_table(np.exp(np.log(relative).groupby("suite", sort=False).mean()).T, "Relative loss")
    ours = results[results["method"] == OURS].groupby("suite", sort=False)["bits"]
    ratios, slower = relative[OURS].groupby("suite"), (seconds[OURS] / seconds[RIVAL])
    summary = {
        "Tasks": ratios.size(),
        "Lost": ratios.agg(lambda each: (each > 1).sum()),
        "Worst ratio": ratios.max(),
        "Mean bits": ours.mean(),
        "Worst run": ours.max(),
        "Median time ratio": slower.groupby("suite").median(),
        "Worst time ratio": slower.groupby("suite").max(),
    }
    print_table(pd.DataFrame(summary), "Suite")
    lost = loss[relative[OURS] > 1.02].droplevel("suite")
    print_table(lost[[OURS, RIVAL]], "Lost by over 2%")


def curved(rng, n_rows, width, n_classes):
    """A rule with a bend and an interaction, on normal columns. The target has as many rows."""
    X, X_target = (rng.normal(mean, size=(n_rows, width)) for mean in (0, width**-0.5))
    logits = X @ rng.normal(size=(width, n_classes))
    logits *= 2 / logits.std()
    logits[:, 0] += X[:, 0] * X[:, 1] + np.abs(X[:, 2])
    return X, (logits + rng.gumbel(size=logits.shape)).argmax(axis=1), X_target


def speed():
    rng, rows, chosen = np.random.default_rng(0), {}, methods()
    shapes = [(1000, 20, 2), (20_000, 50, 2), (5000, 20, 5), (3000, 500, 2), (1_000_000, 20, 2)]
    for n_rows, width, n_classes in shapes:
        samples = curved(rng, n_rows, width, n_classes)
        names = [OURS, "Fast linear spec", *[LINEAR, BOOSTED] * (n_rows < 1_000_000)]
        seconds = {name: timed(chosen[name][0], *samples)[1] for name in names}
        rows[f"{n_rows:,} x {width:,}, {n_classes} classes"] = seconds
    print_table(pd.DataFrame(rows).T, "Seconds")


def beside(ours, theirs, repeats):
    """Median times of two calls that take turns, so that both meet the same machine."""

    def clocked(call):
        started = np.array([time.perf_counter(), time.process_time()])
        call()
        return [time.perf_counter(), time.process_time()] - started

    runs = [[clocked(ours), clocked(theirs)] for _ in range(repeats)]
    (own, own_cpu), (other, other_cpu) = np.median(runs, axis=0) * 1000
    return {
        "Ours": own,
        "Yardstick": other,
        "Ratio": own / other,
        "In CPU time": own_cpu / other_cpu,
    }


def waits():
    """A whole analysis beside the rival's, and one row's prediction beside a logistic pipeline."""
    samples = X, y, X_target = curved(np.random.default_rng(0), 30_000, 20, 2)
    model = ms.RobustClassifier()

    def ours():
        return using_target(model, *samples), model.predict_set(X_target)

    def rival():
        return tuned_logistic(*samples) + boosted(*samples)

    rows = {"Fit, predict and sets, 30,000 x 20": beside(ours, rival, 3)}
    frames = [pd.DataFrame(each).add_prefix("x") for each in (X, X_target)]
    for form, (source, target) in {"a frame": frames, "an array": (X, X_target)}.items():
        models = (
            ms.RobustClassifier().fit(source[:5000], y[:5000], X_target=target[:5000]),
            make_pipeline(StandardScaler(), LogisticRegression()).fit(source[:5000], y[:5000]),
        )
        calls = (partial(each.predict_proba, target[:1]) for each in models)
        rows[f"One row of {form}"] = beside(*calls, 500)
    print_table(pd.DataFrame(rows).T, "Milliseconds")


def task_options(parser, suites):
    parser.add_argument("folder", nargs="?")
    parser.add_argument("--suites", nargs="+", default=suites)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # little overlap is what many tasks are there for
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    return options, draws(options.suites, options.folder, seeds)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=["quality", "speed", "waits"])
    parser.add_argument("--peers", action="store_true", help="add RBA as published, and skada")
    options, drawn = task_options(parser, SUITES)
    if options.what == "speed":
        return speed()
    if options.what == "waits":
        return waits()
    return report(pd.DataFrame(measure(drawn, methods(options.peers))))


if __name__ == "__main__":
    main()
