"""How often intervals and prediction sets hold the truth, and raking beside `balance`.

    python benchmarks/survey.py intervals FOLDER [--draws 200]
    python benchmarks/survey.py designs FOLDER [--draws 200]
    python benchmarks/survey.py sets FOLDER [--draws 3]
    python benchmarks/survey.py raking FOLDER

FOLDER holds the tables, as docs/benchmarks.md describes. `raking` needs the `balance` package.
Times are CPU seconds; set OMP_NUM_THREADS=1 to match the figures in the docs.
"""

import argparse
import logging
import time
import warnings

import numpy as np
import pandas as pd
from shift import SUITES, encode
from shift_tasks import draws as task_draws
from shift_tasks import load, preference
from sklearn.linear_model import LinearRegression, LogisticRegression

import maxent_shift as ms

SOURCE_ROWS, TARGET_ROWS = 1000, 1500
SHIFTS = {"mild": 0.5, "strong": 1.0, "extreme": 2.0}  # deviation of the log odds of being drawn
DRAWS_A_PREFERENCE = 10


def show(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(*cells):
    show(*cells)
    print("|" + "---|" * len(cells))


def table(name, folder):
    if (found := load(name, folder)) is None:
        raise SystemExit(f"{folder} has no {name}.csv. docs/benchmarks.md says how to make it.")
    return found.iloc[:, :-1], found.iloc[:, -1].to_numpy()


def populations(folder):
    """Each table is a whole population, so its mean is the truth."""
    adult, income = table("adult", folder)
    bank, bought = table("bank_marketing", folder)
    wine, quality = table("wine_quality", folder)
    bank, early = bank.drop(columns="duration"), (bank.year == 2008).to_numpy()
    yield "adult: high income", adult, income == ">50K"
    yield "bank: subscribed", bank, bought == "yes"
    yield "bank, 2008: subscribed", bank[early], bought[early] == "yes"
    yield "wine: graded 8 or more", wine, quality >= 8
    yield "wine: mean grade", wine, quality.astype(float)


def drawn(odds, size, rng):
    return rng.choice(len(odds), size, p=odds / odds.sum())


def plain_interval(X, y, X_target):
    """Doubly robust, with both models linear and neither cross-fitted."""
    ours, theirs = encode(X, X_target)
    is_target = np.repeat([0, 1], [len(ours), len(theirs)])
    logistic = LogisticRegression(solver="newton-cholesky")
    odds = np.exp(logistic.fit(np.vstack([ours, theirs]), is_target).decision_function(ours))
    if y.dtype == bool:
        logistic.fit(ours, y)
        here, there = (logistic.predict_proba(x)[:, 1] for x in (ours, theirs))
    else:
        here, there = map(LinearRegression().fit(ours, y).predict, (ours, theirs))
    weights, errors = odds / odds.sum(), y - here
    variance = weights**2 @ (errors - weights @ errors) ** 2 + there.var() / len(there)
    return there.mean() + weights @ errors + np.array([-1.96, 1.96]) * np.sqrt(variance)


def intervals(folder, draws):
    heading(
        *("Outcome", "Truth", "Shift", "Effective rows", "Covers", "Plain covers"),
        *("Width", "Over plain", "Flagged", "Missed unflagged"),
    )
    for name, X, y in populations(folder):
        for shift, strength in SHIFTS.items():
            rng, truth, found = (
                np.random.default_rng([*name.encode(), *shift.encode()]),
                y.mean(),
                [],
            )
            for draw in range((draws or 200) // (2 if shift == "extreme" else 1)):
                if draw % DRAWS_A_PREFERENCE == 0:
                    odds = np.exp(strength * preference(X, rng))
                rows = drawn(odds, SOURCE_ROWS, rng)
                target = X.iloc[rng.integers(len(X), size=TARGET_ROWS)]
                if not y[rows].any():
                    continue  # the plain interval does not exist
                ours = ms.estimate_mean(X.iloc[rows], y[rows], X_target=target)
                low, high = plain_interval(X.iloc[rows], y[rows], target)
                covers = ours.lower <= truth <= ours.upper
                found.append(
                    (
                        *(ours.effective_sample_size, ours.upper - ours.lower, high - low, covers),
                        *(
                            low <= truth <= high,
                            ours.poor_overlap,
                            not (covers or ours.poor_overlap),
                        ),
                    )
                )
            size, width, plain, *shares = np.mean(found, axis=0)
            shares = [f"{share:.1%}" for share in shares]
            widths = f"{width:.3f}", f"{width / plain:.2f}"
            show(name, f"{truth:.3f}", shift, f"{size:.0f}", *shares[:2], *widths, *shares[2:])


def designs(folder, draws):
    """Surveys of the adult table, in which women, the young and the unmarried answer less."""
    X, income = table("adult", folder)
    X = X[["age", "sex", "education_num", "hours_per_week"]].assign(
        married=X["marital_status"].str.startswith("Married")
    )
    y, rng = income == ">50K", np.random.default_rng(0)
    answers = np.exp(0.03 * X.age + 0.5 * (X.sex == "Male") + 0.6 * X.married).to_numpy()
    chance = np.where(X["education_num"] > 12, 4.0, 1.0)  # graduates are oversampled
    shares = {column: X[column].value_counts() for column in ("sex", "married")}
    margins = ms.Margins({**shares, "age": X.age.mean()})
    # Villages whose people are alike in income, beyond what the columns show.
    villages = np.array_split(np.argsort(y + rng.normal(0, 0.8, len(y))), 1000)

    def respondents(**options):
        rows = drawn(answers * chance, SOURCE_ROWS, rng)
        return ms.estimate_mean(X.iloc[rows], y[rows], design_weight=1 / chance[rows], **options)

    def reference():
        rows = drawn(1 / answers, TARGET_ROWS, rng)
        return {"X_target": X.iloc[rows], "target_weight": answers[rows]}

    def clustered(declared):
        people = [villages[each] for each in rng.integers(len(villages), size=40)]
        rows, homes = np.concatenate(people), np.repeat(range(40), list(map(len, people)))
        kept = rng.random(len(rows)) < answers[rows] / np.quantile(answers, 0.99) * 0.9
        rows, homes = rows[kept], homes[kept] if declared else None
        return ms.estimate_mean(X.iloc[rows], y[rows], clusters=homes, **reference())

    bands = [0, 30, 45, 60, 200]
    by, by_age = ms.Bins("age", bands), pd.Series(y).groupby(np.digitize(X.age, bands)).mean()
    heading("Design", "Covers", "Worst group", "Width")
    for name, run, truth in [
        ("A weighted reference sample", lambda: respondents(**reference()), y.mean()),
        ("The same, in four age bands", lambda: respondents(by=by, **reference()), by_age.array),
        ("Margins", lambda: respondents(X_target=margins), y.mean()),
        ("The same, in four age bands", lambda: respondents(by=by, X_target=margins), by_age.array),
        ("40 clusters", lambda: clustered(True), y.mean()),
        ("The same, without `clusters`", lambda: clustered(False), y.mean()),
    ]:
        low, high = np.array(
            [(e.lower, e.upper) for e in (run() for _ in range(draws or 200))]
        ).swapaxes(0, 1)
        covers = np.mean((low <= np.asarray(truth)) & (np.asarray(truth) <= high), axis=0)
        worst = f"{covers.min():.1%}" if covers.ndim else ""
        show(name, f"{covers.mean():.1%}", worst, f"{np.mean(high - low):.3f}")


def split_sets(X, y, X_target, level, rng):
    """Unweighted conformal sets of the same classifier, which is fitted on half of the rows."""
    order = rng.permutation(len(y))
    order = order[np.argsort(y[order], kind="stable")]  # so that each half has every class
    fitted, scored = order[::2], order[1::2]
    model = ms.RobustClassifier().fit(X.iloc[fitted], y[fitted], X_target=X_target)
    chances = model.predict_proba(X.iloc[scored])[np.arange(len(scored)), y[scored]]
    least = np.append(0, np.sort(chances))[int((1 - level) * (len(scored) + 1) + 1e-9)]
    proba = model.predict_proba(X_target)
    return (proba >= least) | (proba == proba.max(axis=1, keepdims=True))


def sets(folder, draws):
    """90% sets. A set's extra share is that of the labels beyond its first which it holds."""
    found = []
    for task, seed, (X, y, X_target, truth) in task_draws(SUITES, folder, range(draws or 3)):
        model = ms.RobustClassifier().fit(X, y, X_target=X_target)
        kind = "natural" if task.source else "selected" if float(task.bias) else "unshifted"
        methods = {
            "predict_set": model.predict_set(X_target),
            "by_class=False": model.predict_set(X_target, by_class=False),
            "unweighted": split_sets(X, y, X_target, 0.9, np.random.default_rng(seed)),
        }
        for method, held in methods.items():
            hits, size = held[np.arange(len(truth)), truth], held.sum(axis=1).mean()
            rarest = hits[truth == min(set(truth), key=list(truth).count)].mean()
            scores = hits.mean(), rarest, size, (size - 1) / (held.shape[1] - 1)
            found += [(group, method, repr(task), *scores) for group in (kind, "all")]
    columns = ["kind", "method", "task", "covers", "rarest", "size", "extra"]
    by_task = pd.DataFrame(found, columns=columns).groupby(columns[:3]).mean()
    heading(
        "Tasks", "Sets", "Covers", "Rarest class", "Worst task", "Labels in a set", "Extra share"
    )
    for (kind, method), rows in by_task.groupby(columns[:2]):
        covers, rarest, size, extra = rows.mean()
        shares = (f"{share:.1%}" for share in (covers, rarest, rows.covers.min()))
        show(f"{len(rows)} {kind}", method, *shares, f"{size:.2f}", f"{extra:.2f}")


def timed(call):
    """The best of three, and its result."""
    times = []
    for _ in range(3):
        start, result = time.process_time(), call()
        times.append(time.process_time() - start)
    return min(times), result


def raking(folder, _):
    from balance.weighting_methods.rake import rake

    logging.disable(logging.WARNING)
    X, _ = table("adult", folder)
    X = X.assign(age=pd.cut(X.age, [0, 25, 35, 45, 55, 65, 200])).astype(str).fillna("unknown")
    X = X[X["marital_status"] != "Married-AF-spouse"]  # too rare for a small sample
    columns = ["sex", "age", "race", "education", "marital_status", "occupation"]
    X = X.loc[X.occupation != "Armed-Forces", columns]
    heading("Rows", "Margins", "Seconds", "balance", "Ratio", "Largest difference in a weight")
    for size, width in [(5_000, 3), (5_000, 6), (100_000, 3), (100_000, 6), (1_000_000, 6)]:
        rng, known = np.random.default_rng(0), X.iloc[:, :width].reset_index(drop=True)
        rows = known.iloc[drawn(np.exp(0.5 * preference(known, rng)), size, rng)]
        rows, design = rows.reset_index(drop=True), pd.Series(rng.uniform(1, 3, size))
        margins = ms.Margins({column: known[column].value_counts() for column in known})

        def ours(rows=rows, margins=margins, design=design):
            fitted = ms.EntropyBalance().fit(rows, X_target=margins, design_weight=design)
            return design * fitted.importance_weights_

        def theirs(rows=rows, known=known, design=design, **options):
            even = pd.Series(np.ones(len(known)))
            return rake(rows, design, known, even, transformations=None, **options)["weight"]

        (seconds, found), (peer, _) = timed(ours), timed(theirs)
        exact = np.ravel(theirs(convergence_rate=1e-10, rate_tolerance=1e-14))
        difference = np.abs(found / found.sum() / (exact / exact.sum()) - 1).max()
        show(
            f"{size:,}",
            width,
            f"{seconds:.3f}",
            f"{peer:.3f}",
            f"{peer / seconds:.1f}",
            f"{difference:.0e}",
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (intervals, designs, sets, raking)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=parts)
    parser.add_argument("folder")
    parser.add_argument("--draws", type=int)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    parts[arguments.part](arguments.folder, arguments.draws)
