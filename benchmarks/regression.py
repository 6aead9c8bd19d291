"""RobustRegressor beside Bayesian ridge regression, and beside its average with boosting.

    python benchmarks/regression.py [FOLDER] [--suites ...] [--seeds 3] [--first-seed 0]

The tasks and FOLDER are those of shift.py. The held-out suites are the default; the regressor was
chosen on `--suites numbers tuning-numbers tuning-skewed-numbers`.
"""

import argparse
import sys

import lightgbm
import numpy as np
import pandas as pd
from scipy.stats import gmean, norm
from shift import TREES, encode, print_table, task_options, timed
from sklearn.linear_model import BayesianRidge
from sklearn.model_selection import KFold, cross_val_predict

import maxent_shift as ms

OURS, LINEAR, AVERAGE = "RobustRegressor", "Bayesian ridge", "Its average with LightGBM"


def robust(X, y, X_target):
    model = ms.RobustRegressor().fit(X, y, X_target=X_target)
    return *model.predict(X_target, return_std=True), model.predict_interval(X_target).T


def normal(mean, deviation):
    return mean, deviation, norm.interval(0.9, mean, deviation)


def linear(X, y, X_target):
    return normal(*BayesianRidge().fit(X, y).predict(X_target, return_std=True))


def average(X, y, X_target):
    """Its deviation is the root of its held-out mean squared error."""
    folds = list(KFold(5, shuffle=True, random_state=0).split(X))
    stop, data = [lightgbm.early_stopping(20, verbose=False)], lightgbm.Dataset(X, y)
    options = TREES | {"objective": "regression"}
    run = lightgbm.cv(options, data, 800, folds, callbacks=stop, return_cvbooster=True)
    boosters, rounds = run["cvbooster"].boosters, run["cvbooster"].best_iteration
    trees = np.mean([each.predict(X_target, num_iteration=rounds) for each in boosters], axis=0)
    sums = cross_val_predict(BayesianRidge(), X, y, cv=folds)
    for booster, (_, held_out) in zip(boosters, folds, strict=True):
        sums[held_out] += booster.predict(X[held_out], num_iteration=rounds)
    mean = (linear(X, y, X_target)[0] + trees) / 2
    return normal(mean, np.sqrt(np.mean((sums / 2 - y) ** 2)))


def measure(drawn):
    for task, seed, (X, y, X_target, y_target) in drawn:
        print(task.name, seed, file=sys.stderr)
        numbers, target_numbers = encode(X, X_target)
        runs = {
            OURS: timed(robust, X, y, X_target),
            LINEAR: timed(linear, numbers, y, target_numbers),
            AVERAGE: timed(average, numbers, y, target_numbers),
        }
        for name, (found, seconds) in runs.items():
            about = {"task": task.name, "method": name, "seconds": seconds}
            yield about | scores(*found, y, y_target)


def scores(mean, deviation, ends, y, y_target):
    inside = (ends[0] <= y_target) & (y_target <= ends[1])
    fifths = np.array_split(inside[np.argsort(mean)], 5)
    return {
        "loss": -norm.logpdf(y_target, mean, deviation).mean(),
        "error": np.sqrt(np.mean((y_target - mean) ** 2)),
        "constant": np.sqrt(np.mean((y_target - y.mean()) ** 2)),
        "coverage": inside.mean(),
        "below 0": np.mean(ends[0] < 0) if y.min() >= 0 else np.nan,
    } | {f"fifth {k}": fifth.mean() for k, fifth in enumerate(fifths)}


def by_task(own, rival):
    """One method's figures, from its means over the draws and the rival's."""
    return pd.DataFrame(
        {
            "Gain (nats)": rival["loss"] - own["loss"],
            "Coverage": own["coverage"],
            "Worst fifth": own.filter(like="fifth").min(axis=1),
            "Below 0": own["below 0"],
            "RMSE over the rival's": own["error"] / rival["error"],
            "Over a constant's": own["error"] / own["constant"],
            "Time over the rival's": own["seconds"] / rival["seconds"],
        }
    )


def count(holds):
    return f"{holds.sum()} of {len(holds)}"


def summary(tasks):
    return {
        "Median gain (nats)": tasks["Gain (nats)"].median(),
        "Tasks lost": count(tasks["Gain (nats)"] < 0),
        "Mean coverage": tasks["Coverage"].mean(),
        "Tasks covered 87 to 94%": count(tasks["Coverage"].between(0.87, 0.94)),
        "Mean of the worst fifth": tasks["Worst fifth"].mean(),
        "Tasks with every fifth at 80%": count(tasks["Worst fifth"] >= 0.8),
        "Intervals below 0": tasks["Below 0"].mean(),
        "RMSE over the rival's": gmean(tasks["RMSE over the rival's"]),
        "Over a constant's, at worst": tasks["Over a constant's"].max(),
        "Time over the rival's, median": tasks["Time over the rival's"].median(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    _, drawn = task_options(parser, ["held-out-numbers", "held-out-skewed-numbers"])
    means = pd.DataFrame(measure(drawn)).groupby(["method", "task"], sort=False).mean()
    tasks = {name: by_task(means.loc[name], means.loc[AVERAGE]) for name in (OURS, LINEAR, AVERAGE)}
    summaries = pd.DataFrame({name: summary(each) for name, each in tasks.items()})
    print_table(summaries, f"{len(tasks[OURS])} tasks")
    print_table(tasks[OURS], OURS)


if __name__ == "__main__":
    main()
