"""How near `audit` comes to a model's true scores, and how well its test and its labels serve.

    python benchmarks/audit.py scores FOLDER [--draws 100]
    python benchmarks/audit.py natural FOLDER [--draws 20]
    python benchmarks/audit.py labels FOLDER [--draws 50]
    python benchmarks/audit.py hidden [--draws 200]
    python benchmarks/audit.py alarms [--draws 400]
    python benchmarks/audit.py speed

FOLDER holds the tables, as docs/benchmarks.md describes. Times are CPU seconds; set
OMP_NUM_THREADS=1 to match the figures in the docs.
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd
from scipy.special import expit
from shift import encode
from shift_tasks import load, preference
from sklearn import metrics
from sklearn.base import is_classifier
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder
from survey import drawn, heading, show

import maxent_shift as ms

TRAINING_ROWS, SOURCE_ROWS, TARGET_ROWS, NEW_LABELS = 1500, 1000, 2000, 200
# A table, its label, the columns to hide, and a natural source and target.
TASKS = [
    ("adult", "income == '>50K'", ["income"], "age < 35", "age >= 30"),
    ("bank_marketing", "y == 'yes'", ["y", "duration"], "year == 2009", "year == 2010"),
    ("votes", "votetrump == 1", ["votetrump", "state"], "collegeed == 1", "collegeed == 0"),
    ("wine_quality", "quality >= 6", ["quality"], "color == 'white'", "color == 'red'"),
    ("rodents", "species_id", ["species_id"], "year < 1997", "year >= 1998"),
    ("diamonds", "log(price)", ["price"], "cut == 'Ideal'", "cut != 'Ideal'"),
    ("hotel", "avg_price_per_room", ["avg_price_per_room"], "country != 'prt'", "country == 'prt'"),
]


def rows_of(task, folder):
    if (table := load(task[0], folder)) is None:
        raise SystemExit(f"{folder} has no {task[0]}.csv. docs/benchmarks.md says how to make it.")
    return table.drop(columns=task[2]), table.eval(task[1], engine="python").to_numpy()


def trained(X, y, rng):
    """Boosted trees, and the positions of the rows that they did not see."""
    seen, rest = np.split(rng.permutation(len(X)), [TRAINING_ROWS])
    kind = HistGradientBoostingRegressor if y.dtype == float else HistGradientBoostingClassifier
    codes = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan)
    text = (codes, make_column_selector(dtype_exclude="number"))
    trees = kind(max_iter=30, max_depth=4, l2_regularization=1, random_state=0)
    model = make_pipeline(make_column_transformer(text, remainder="passthrough"), trees)
    return model.fit(X.iloc[seen], y[seen]), rest


def said_by(model, X):
    return model.predict_proba(X) if is_classifier(model) else model.predict(X)


def scored(said, y, classes, weights=None):
    """By scikit-learn."""
    given = {"sample_weight": weights}
    if classes is None:
        rmse = metrics.root_mean_squared_error(y, said, **given)
        return {"rmse": rmse, "mae": metrics.mean_absolute_error(y, said, **given)}
    answers = classes[said.argmax(axis=1)]
    found = {
        "accuracy": metrics.accuracy_score(y, answers, **given),
        "log_loss": metrics.log_loss(y, said, labels=classes, **given),
    }
    if len(classes) == 2:
        found["precision"] = metrics.precision_score(y, answers, **given)
        found["recall"] = metrics.recall_score(y, answers, **given)
        found["roc_auc"] = metrics.roc_auc_score(y, said[:, 1], **given)
    return found


def rivals(model, X, y, target):
    """The unweighted scores, those under logistic weights, and those by NannyML's methods.

    Its CBPE calibrates the chances and takes them as true. Its DLE fits boosted trees to the loss.
    """
    classes = getattr(model, "classes_", None)
    here, there, (ours, theirs) = said_by(model, X), said_by(model, target), encode(X, target)
    is_target = np.repeat([0, 1], [len(X), len(target)])
    logistic = LogisticRegression(solver="newton-cholesky").fit(
        np.vstack([ours, theirs]), is_target
    )
    weighted = scored(here, y, classes, np.exp(logistic.decision_function(ours)))
    if classes is None:
        trees = HistGradientBoostingRegressor(random_state=0)
        losses = ((y - here) ** 2, np.abs(y - here))
        square, size = (trees.fit(ours, loss).predict(theirs).clip(0).mean() for loss in losses)
        return scored(here, y, None), weighted, {"rmse": square**0.5, "mae": size}
    curve = IsotonicRegression(y_min=1e-9, out_of_bounds="clip")
    chances = np.array(
        [curve.fit(here[:, i], y == each).predict(there[:, i]) for i, each in enumerate(classes)]
    )
    rows = np.tile(there, (len(classes), 1)), np.repeat(classes, len(there))
    return (
        scored(here, y, classes),
        weighted,
        scored(*rows, classes, np.ravel(chances / chances.sum(0))),
    )


def shifted(task, folder, draws):
    """The table is the population. Every other source is drawn by a rule that is not additive."""
    rng, (X, y) = np.random.default_rng(0), rows_of(task, folder)
    model, rest = trained(X, y, rng)
    X, y = X.iloc[rest], y[rest]
    truth = scored(said_by(model, X), y, getattr(model, "classes_", None))
    for draw in range(draws):
        if draw % 10 == 0:
            first, second, third = (preference(X, rng) for _ in range(3))
            odds = np.exp(first), np.exp(0.7 * first + np.tanh(second * third))
        ours, theirs = drawn(odds[draw % 2], SOURCE_ROWS, rng), rng.choice(len(X), TARGET_ROWS)
        yield model, X.iloc[ours], y[ours], X.iloc[theirs], y[theirs], truth


def natural(task, folder, draws):
    rng, (X, y) = np.random.default_rng(0), rows_of(task, folder)
    old, new = (np.flatnonzero(X.eval(group)) for group in task[3:])
    if "==" in task[3] + task[4]:  # a column that only tells the samples apart
        X = X.drop(columns=task[3].split()[0])
    model, rest = trained(X.iloc[old], y[old], rng)
    new = np.setdiff1d(new, np.delete(old, rest))
    truth = scored(said_by(model, X.iloc[new]), y[new], getattr(model, "classes_", None))
    for _ in range(draws):
        ours, theirs = rng.choice(old[rest], SOURCE_ROWS), rng.choice(new, TARGET_ROWS)
        yield model, X.iloc[ours], y[ours], X.iloc[theirs], y[theirs], truth


def judged(found, truth):
    """For each score: whether its interval holds the truth, its width and its error."""
    return [
        [own.lower <= truth[name] <= own.upper, own.upper - own.lower, own.value - truth[name]]
        for name, own in found.scores.items()
    ]


def rms(errors):
    return np.sqrt(np.mean(np.square(errors), axis=0))


def scores(samples, folder, draws):
    errors = ("Error", "Unweighted", "Weighted", "NannyML's method")
    heading("Table", "Score", "Truth", "Covered", "Flagged", "Width", *errors)
    for task in TASKS:
        ours, theirs, flags = [], [], []
        for model, X, y, target, _, truth in samples(task, folder, draws):
            ours.append(judged(found := ms.audit(model, X, y, X_target=target), truth))
            flags.append([own.poor_overlap for own in found.scores.values()])
            others = rivals(model, X, y, target)
            theirs.append([[other[name] - truth[name] for other in others] for name in truth])
        for i, name in enumerate(truth):
            covered, widths, errors = np.array(ours)[:, i].T
            shares = (f"{np.mean(each):.0%}" for each in (covered, np.array(flags)[:, i]))
            figures = (f"{v:#.2g}" for v in (np.median(widths), rms(errors), *rms(theirs)[i]))
            show(task[0], name, f"{truth[name]:.3g}", *shares, *figures)


def labels(folder, draws):
    """Widths and errors are shares of those before any new label, averaged over the scores."""
    heading(
        "Table", *(f"{a}: {b}" for a in ("Width", "Error", "Covered") for b in ("chosen", "random"))
    )
    for task in TASKS:
        rng, runs = np.random.default_rng(1), []
        for model, X, y, target, answers, truth in shifted(task, folder, draws):
            audits = [ms.audit(model, X, y, X_target=target)]
            for new in audits[0].to_label(NEW_LABELS), rng.permutation(len(target))[:NEW_LABELS]:
                rows = pd.concat([X, target.iloc[new]]), np.append(y, answers[new])
                audits.append(ms.audit(model, *rows, X_target=target))
            runs.append([judged(each, truth) for each in audits])
        covered, widths, errors = np.moveaxis(runs, -1, 0)
        gains = [(each[1:] / each[0]).mean(axis=1) for each in (widths.mean(axis=0), rms(errors))]
        shares = (f"{each:.0%}" for each in covered.mean(axis=(0, 2))[1:])
        show(task[0], *(f"{each:.2f}" for each in np.ravel(gains)), *shares)


def hidden(draws, gamma=1.5):
    """Each score meets the hidden selection that is worst, and best, for it."""
    rng = np.random.default_rng(0)

    def rows(n, mean):
        X = rng.normal(mean, size=(n, 3))
        return X, rng.random(n) < (chances := expit(X[:, 0] - X[:, 1] - 0.5)), chances

    model = LogisticRegression().fit(*rows(100, 0)[:2])
    everyone, _, p = rows(200_000, [0.4, 0, 0])
    said, truths = model.predict_proba(everyone), []
    least, most = (
        np.maximum(p / gamma, 1 - gamma * (1 - p)),
        np.minimum(gamma * p, 1 - (1 - p) / gamma),
    )
    both = np.tile(said, (2, 1)), np.repeat([False, True], len(p))
    for cut in [0.5, *np.quantile(said[:, 1], np.linspace(0, 1, 21))]:
        for q in np.where(said[:, 1] > cut, [least, most], [most, least]):
            truths.append(scored(*both, model.classes_, np.append(1 - q, q)))
    audits = [
        ms.audit(
            model,
            *rows(SOURCE_ROWS, 0)[:2],
            X_target=rows(TARGET_ROWS, [0.4, 0, 0])[0],
            gamma=gamma,
        )
        for _ in range(draws)
    ]
    heading("Score", "True range", "Mean interval", "Holds the least", "Holds the greatest")
    for name, truth in pd.DataFrame(truths).items():
        lower, upper = np.transpose([(a.scores[name].lower, a.scores[name].upper) for a in audits])
        spans = (truth.min(), truth.max()), (lower.mean(), upper.mean())
        held = (f"{each.mean():.0%}" for each in (lower <= truth.min(), upper >= truth.max()))
        show(name, *(f"{a:.3f} to {b:.3f}" for a, b in spans), *held)


def mixed(rng, n, size=1):
    """Numbers, a rare flag, blanks and 200 uneven levels. Clusters have this many rows."""
    units = np.arange(n) // size
    z = rng.normal(size=(n, 8)) if size == 1 else rng.normal(size=(2, n, 8))
    z = z if size == 1 else (z[0] + z[1][units]) / 2**0.5
    X = pd.DataFrame(z[:, :5]).add_prefix("x").assign(flag=z[:, 5] > 2.3, cost=np.exp(2 * z[:, 6]))
    levels = (200 * expit(2 * z[:, 7]) ** 3).astype(int)
    site = rng.integers(8, size=n)[units]
    X = X.assign(x4=X.x4.mask(z[:, 0] > 1), town=levels.astype(str), site=site.astype(str))
    return X, units


def alarm_settings(rng):
    def plain(ours=500, theirs=500, change=lambda X: X):
        return mixed(rng, ours)[0], change(mixed(rng, theirs)[0]), {}

    def clustered(ours, theirs, n=900):
        (X, units), (target, others) = mixed(rng, n, ours), mixed(rng, n, theirs)
        return X, target, {"clusters": units, "target_clusters": others}

    def weighted():
        X = mixed(rng, 1500)[0]
        kept = rng.random(len(X)) < (chances := 0.1 + 0.9 * expit(2 * X.x0 - 1).to_numpy())
        return X[kept], mixed(rng, 500)[0], {"design_weight": 1 / chances[kept]}

    def rare():
        return rng.random((100, 12)) < 0.003, rng.random((3000, 12)) < 0.003, {}

    yield "None: 500 rows each", plain
    yield "None: 100 rows and 3,000", lambda: plain(100, 3000)
    yield "None: those sizes, and only rare flags", rare
    yield "None: 180 clusters of 5 in each", lambda: clustered(5, 5)
    yield "None: 30 clusters of 30 in each", lambda: clustered(30, 30)
    yield "None: 15 clusters, and single rows", lambda: clustered(60, 1)
    yield "None: survey weights of 1 to 10", weighted
    yield "A mean, by 0.25 deviations", lambda: plain(change=lambda X: X.assign(x1=X.x1 + 0.25))
    yield "A spread, by 30%", lambda: plain(change=lambda X: X.assign(x1=1.3 * X.x1))
    linked = {"x1": lambda X: 0.3 * X.x2 + 0.91**0.5 * X.x1}
    yield "A correlation, by 0.3", lambda: plain(change=lambda X: X.assign(**linked))


def alarms(draws):
    heading("Shift", "p < 0.05", "p < 0.01")
    model = DummyRegressor().fit([[0]], [0.0])
    for name, draw in alarm_settings(np.random.default_rng(0)):
        found = []
        for _ in range(draws if name.startswith("None") else draws // 4):
            X, target, design = draw()
            options = {"X_target": target, "weighting": ms.NoShift(), **design}
            found.append(ms.audit(model, X, np.zeros(len(X)), **options).shift.p_value)
        show(name, *(f"{np.mean(np.array(found) < rate):.1%}" for rate in (0.05, 0.01)))


def speed():
    rng = np.random.default_rng(0)
    X, target = rng.normal(size=(100_000, 20)), rng.normal(0.1, size=(100_000, 20))
    y = X[:, 0] + X[:, 1] * X[:, 2] + rng.normal(size=len(X))
    heading("Model", "CPU seconds")
    for model, own in (LogisticRegression(), y > 0), (LinearRegression(), y):
        start = time.process_time()
        ms.audit(model.fit(X[:1000], own[:1000]), X, own, X_target=target)
        show(type(model).__name__, f"{time.process_time() - start:.1f}")


if __name__ == "__main__":
    usual = {"scores": 100, "natural": 20, "labels": 50, "hidden": 200, "alarms": 400, "speed": 1}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=usual)
    parser.add_argument("folder", nargs="?")
    parser.add_argument("--draws", type=int)
    parser.add_argument("--only", nargs="+", help="some of the tables")
    asked = parser.parse_args()
    TASKS = [task for task in TASKS if not asked.only or task[0] in asked.only]
    draws = asked.draws or usual[asked.part]
    warnings.simplefilter("ignore", ms.ShiftWarning)
    {
        "scores": lambda: scores(shifted, asked.folder, draws),
        "natural": lambda: scores(natural, asked.folder, draws),
        "labels": lambda: labels(asked.folder, draws),
        "hidden": lambda: hidden(draws),
        "alarms": lambda: alarms(draws),
        "speed": speed,
    }[asked.part]()
