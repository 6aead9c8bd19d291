"""What costs, the minimax rule and a Poisson outcome buy on real tables, and what they take.

    python benchmarks/decisions.py {costs,counts,speed} [FOLDER] [--seeds 3]

The tasks and FOLDER are those of shift.py.
"""

import argparse
import sys
import time

import numpy as np
import pandas as pd
from shift import print_table, task_options
from sklearn.metrics import mean_poisson_deviance

import maxent_shift as ms

sys.path.append("tests")
from oracles.hidden_rows import HiddenRows

GAMMA = 2
# Do nothing, act or refer. The columns are the commoner class and the rarer one.
COSTS = np.array([[0, 10], [1, 0], [0.4, 3]])


def costs(drawn):
    """Each rule's mean cost on the target's own labels, and under the worst that GAMMA allows."""
    for task, _, (X, y, X_target, y_target) in drawn:
        if y.max() != 1:
            continue
        table = COSTS if y.mean() < 0.5 else COSTS[:, ::-1]
        model = ms.RobustClassifier().fit(X, y, X_target=X_target)
        game = ms.Spec([ms.Hidden(GAMMA)], prior=model).compile(X_target=X_target).minimax(table)
        p, surely = model.predict_proba(X_target)[:, 1], np.eye(3)
        ends = (
            np.maximum(p / GAMMA, 1 - (1 - p) * GAMMA),
            np.minimum(p * GAMMA, 1 - (1 - p) / GAMMA),
        )
        rules = {
            "The likeliest label": surely[table.argmin(axis=0)[model.predict(X_target)]],
            "decide": surely[model.decide(X_target, table)],
            "minimax": game.action_proba(X_target),
        }
        for name, mix in rules.items():
            prices = mix @ table
            worst = np.max([(1 - q) * prices[:, 0] + q * prices[:, 1] for q in ends], axis=0)
            paid = prices[np.arange(len(p)), y_target]
            yield {"task": task.name, "method": name, "Cost": paid.mean(), "Worst": worst.mean()}


def counts(drawn):
    """The same linear spec under each outcome."""
    for task, _, (X, y, X_target, y_target) in drawn:
        unit = y[y > 0].min()  # the tasks come scaled
        if not np.allclose(y / unit, np.round(y / unit)) or y.max() / unit > 1000:
            continue
        y, y_target = np.round(y / unit), np.round(y_target / unit)
        linear = ms.Match(ms.Intercept() + ms.Linear(), within=ms.Ridge(0.01), over=ms.Overlap())
        spread = ms.Match(ms.Response(2), within=ms.Sign(-1), over=ms.Overlap())
        for outcome, matches in ((ms.Gaussian(), [linear, spread]), (ms.Poisson(), [linear])):
            spec = ms.Spec(matches, weighting=ms.Discriminator(temper=0.1), outcome=outcome)
            solution = spec.compile(X, y, X_target=X_target).solve()
            mean, (lower, upper) = solution.predict(X_target), solution.predict_interval(X_target).T
            yield {
                "task": task.name,
                "method": repr(outcome),
                "Deviance": mean_poisson_deviance(y_target, mean.clip(y.mean() / 100)),
                "RMSE": np.sqrt(np.mean((mean - y_target) ** 2)),
                "Means below 0": np.mean(mean < 0),
                "Intervals below 0": np.mean(lower < 0),
                "Coverage": np.mean((lower <= y_target) & (y_target <= upper)),
            }


def seconds(call, *arguments, **options):
    start = time.process_time()
    call(*arguments, **options)
    return time.process_time() - start


def speed():
    """CPU seconds, on made-up rows with ten statements about subgroups."""
    found, subgroup = {}, {"where": {1: (None, 0.5)}}
    for n_classes in (2, 4):
        rows = HiddenRows(1, n_classes, GAMMA, 10, n=100_000)
        plain = ms.Spec(rows.statements, prior=rows.rule).compile(
            X_target=rows.X, target_weight=rows.weights, classes=list(range(n_classes))
        )
        upper = rows.compile().bounds(ms.Label(1), **subgroup).upper  # which also loads cvxpy
        table = np.random.default_rng(0).uniform(size=(5, n_classes))
        found[f"{n_classes} classes"] = {
            "solve without Hidden": seconds(plain.solve),
            "solve": seconds(rows.compile().solve),
            "bounds": seconds(rows.compile().bounds, ms.Label(1), **subgroup),
            "tipping": seconds(rows.compile().tipping, ms.Label(1), upper, **subgroup),
            "minimax, 5,000 rows": seconds(
                HiddenRows(1, n_classes, GAMMA, 10, n=5000).compile().minimax, table
            ),
        }
    print_table(pd.DataFrame(found).T, "100,000 rows")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=["costs", "counts", "speed"])
    suites = ["wide", "rare", "tuning-skewed-numbers", "held-out-skewed-numbers"]
    options, drawn = task_options(parser, suites)
    if options.what == "speed":
        return speed()
    wanted = (each for each in drawn if each[0].is_regression == (options.what == "counts"))
    results = pd.DataFrame({"costs": costs, "counts": counts}[options.what](wanted))
    by_task = results.groupby(["task", "method"], sort=False).mean()
    print_table(by_task.set_axis(by_task.index.map(": ".join)), "Task")
    return print_table(by_task.groupby("method", sort=False).mean(), "Mean")


if __name__ == "__main__":
    main()
