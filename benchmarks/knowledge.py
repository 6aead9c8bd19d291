"""What true knowledge of the target does to the default classifier's log loss.

    python benchmarks/knowledge.py [FOLDER] [--suites ...] [--seeds 3] [--first-seed 0]

The tasks and FOLDER are those of shift.py. Statements are read off the target rows' labels.
"""

import argparse
import sys

import numpy as np
import pandas as pd
from shift import bits, print_table, task_options
from sklearn.base import clone

import maxent_shift as ms

FEW = 30


def random_groups(X_target, rng):
    """A column drawn without a look at the labels: its `by`, and each row's group."""
    for name in rng.permutation(X_target.columns).tolist():
        column = X_target[name]
        if 1 < column.nunique() <= 6:
            return name, column.to_numpy()
        if column.nunique() > 6 and pd.api.types.is_numeric_dtype(column):
            edges = np.unique(column.quantile([0.25, 0.5, 0.75]))
            if len(edges := edges[edges > column.min()]):
                groups = pd.cut(column, [-np.inf, *edges, np.inf], right=False, labels=False)
                return ms.Bins(name, [None, *edges, None]), groups.to_numpy()
    raise ValueError("No column makes groups. Check the table.")


def true_statements(X_target, y_target, classes, rng):
    by, groups = random_groups(X_target, rng)
    shares = {label: np.mean(y_target == label) for label in classes[1:]}
    commonest = np.bincount(y_target).argmax()
    rates = pd.Series(y_target == commonest).groupby(groups).mean().to_numpy()
    order = rates.argsort()
    ordering = ms.Convex(lambda means: [means[order[:-1]] <= means[order[1:]]])
    return {
        "Prevalence": [ms.Expect(ms.Label(k), value=share) for k, share in shares.items()],
        "Prevalence within 5 points": [
            ms.Expect(ms.Label(k), value=share, within=ms.Ball(0.05)) for k, share in shares.items()
        ],
        "Subgroup rates": [ms.Expect(ms.Label(commonest), value=rates, by=by)],
        "Their order alone": [ms.Expect(ms.Label(commonest), within=ordering, by=by)],
    }


def changes(X, y, X_target, y_target, rng):
    """Each kind of knowledge, with the log loss before and after."""
    model = ms.RobustClassifier().fit(X, y, X_target=X_target)
    untold = model.predict_proba(X_target)
    statements = true_statements(X_target, y_target, model.classes_, rng)
    told = {name: model.given(each, X_target=X_target) for name, each in statements.items()}
    spec = clone(model.spec_)
    spec.constraints += statements["Prevalence"]
    told["Prevalence, added to spec_"] = ms.RobustClassifier(spec).fit(X, y, X_target=X_target)
    for name, revised in told.items():
        yield name, bits(untold, y_target), bits(revised.predict_proba(X_target), y_target)
    few, rest = np.split(rng.permutation(len(y_target)), [FEW])
    updated = model.update(X_target.iloc[few], y_target[few]).predict_proba(X_target)
    yield f"{FEW} target labels", *(bits(p[rest], y_target[rest]) for p in (untold, updated))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    _, drawn = task_options(parser, ["small", "wide", "rare"])
    rows = []
    for task, seed, samples in drawn:
        print(task.name, seed, file=sys.stderr)
        rows += [(task.name, *row) for row in changes(*samples, np.random.default_rng(seed))]
    runs = pd.DataFrame(rows, columns=["task", "told", "Untold", "Told"])
    tasks = runs.groupby(["told", "task"], sort=False).mean()
    change = (tasks["Told"] - tasks["Untold"]).groupby("told")
    summary = tasks.groupby("told", sort=False).mean()
    summary["Worst task's change"] = change.max()
    summary["Tasks worse by 0.01"] = change.agg(lambda each: (each > 0.01).sum())
    print_table(summary, "Knowledge")


if __name__ == "__main__":
    main()
