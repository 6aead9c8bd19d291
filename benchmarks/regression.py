"""RobustRegressor beside Bayesian ridge regression, and beside its average with boosting.

    python benchmarks/regression.py [FOLDER] [--suites ...] [--seeds 3] [--first-seed 0]

The tasks and FOLDER are those of shift.py. y is standardised on the source rows.
"""

import argparse
import sys

import lightgbm
import numpy as np
import pandas as pd
from scipy.stats import norm
from shift import TREES, encode, print_table, task_options, timed
from sklearn.linear_model import BayesianRidge
from sklearn.model_selection import KFold, cross_val_predict

import maxent_shift as ms

OURS, LINEAR, AVERAGE = "RobustRegressor", "Bayesian ridge", "Its average with LightGBM"


def robust(X, y, X_target):
    return ms.RobustRegressor().fit(X, y, X_target=X_target).predict(X_target, return_std=True)


def linear(X, y, X_target):
    return BayesianRidge().fit(X, y).predict(X_target, return_std=True)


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
    return (linear(X, y, X_target)[0] + trees) / 2, np.sqrt(np.mean((sums / 2 - y) ** 2))


def measure(drawn):
    for task, seed, (X, y, X_target, y_target) in drawn:
        print(task.name, seed, file=sys.stderr)
        numbers, target_numbers = encode(X, X_target)
        runs = {
            OURS: timed(robust, X, y, X_target),
            LINEAR: timed(linear, numbers, y, target_numbers),
            AVERAGE: timed(average, numbers, y, target_numbers),
        }
        for name, ((mean, deviation), seconds) in runs.items():
            yield {
                "suite": task.suite,
                "task": task.name,
                "method": name,
                "Loss (nats)": -norm.logpdf(y_target, mean, deviation).mean(),
                "Coverage": np.mean(np.abs(y_target - mean) <= norm.ppf(0.95) * deviation),
                "Error": np.sqrt(np.mean((y_target - mean) ** 2)),
                "Seconds": seconds,
            }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    _, drawn = task_options(parser, ["held-out-numbers", "numbers"])
    for suite, runs in pd.DataFrame(measure(drawn)).groupby("suite", sort=False):
        print_table(runs.groupby("method", sort=False).mean(numeric_only=True), suite)
        tasks = runs.pivot_table("Loss (nats)", "task", "method", sort=False)
        covered = runs[runs["method"] == OURS].groupby("task")["Coverage"].mean()
        print_table(tasks.assign(Coverage=covered), "Loss by task")


if __name__ == "__main__":
    main()
