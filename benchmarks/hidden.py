"""How often `estimate_mean(..., gamma=)` holds the truth when something unrecorded selects rows.

    python benchmarks/hidden.py worst [--draws 200]
    python benchmarks/hidden.py removed FOLDER [--draws 200]
    python benchmarks/hidden.py speed

FOLDER holds the tables, as docs/benchmarks.md describes. Times are CPU seconds; set
OMP_NUM_THREADS=1 to match the figures in the docs.
"""

import argparse
import pickle
import time
import warnings

import numpy as np
import pandas as pd
from estimates import ROWS, normal, regions
from scipy import stats
from scipy.special import expit
from survey import drawn, heading, show, table

import maxent_shift as ms

POPULATION, RANGE_DRAWS = 400_000, 30


def label(logit):
    """How y is drawn in the source, and each row's least and greatest mean under a gamma."""

    def extremes(rows, gamma):
        p = expit(logit(rows))
        return np.maximum(p / gamma, 1 - (1 - p) * gamma), np.minimum(
            p * gamma, 1 - (1 - p) / gamma
        )

    return lambda rng, rows: rng.random(len(rows)) < expit(logit(rows)), extremes


def number(centre, scale, noise=stats.norm, size=1):
    """The same of `centre + scale * noise`. Half a normal noise is shared by `size` rows."""

    def draw(rng, rows):
        own = noise.rvs(size=len(rows), random_state=rng)
        if size > 1:
            own = np.sqrt(0.5) * (own + rng.normal(size=len(rows))[np.arange(len(rows)) // size])
        return np.asarray(centre(rows) + scale(rows) * own)

    def extremes(rows, gamma):
        # One tail of the noise is gamma times likelier, and the rest gamma times rarer.
        tails = (
            noise.expect(ub=noise.ppf(1 / (1 + gamma))),
            noise.expect(lb=noise.isf(1 / (1 + gamma))),
        )
        means = (gamma * tail + (noise.mean() - tail) / gamma for tail in tails)
        return [centre(rows) + scale(rows) * mean for mean in means]

    return draw, extremes


MADE_UP = [
    ("A share", 2, normal(0.5), label(lambda r: r.x0 + r.x1), None),
    ("A share of 3%", 2, normal(0.3), label(lambda r: r.x0 / 2 - 3.8), None),
    ("A share, in 4 groups", 1.5, regions(4), label(lambda r: r.x0), "region"),
    ("A normal number", 1.5, normal(0.5), number(lambda r: r.x0, lambda r: 1), None),
    ("Uneven noise", 4, normal(0.5), number(lambda r: r.x0, lambda r: np.exp(r.x1 / 2)), None),
    (
        "Skewed costs",
        2,
        normal(0.4),
        number(lambda r: 0, lambda r: np.exp(r.x0 / 2), stats.lognorm(1)),
        None,
    ),
    (
        "40 clusters",
        2,
        normal(0.3, size=(25, 1)),
        number(lambda r: r.x0, lambda r: 1, size=25),
        None,
    ),
]


def covers(found, truth):
    lower, upper = np.moveaxis(found, 1, 0)
    return f"{np.mean((lower <= truth) & (truth <= upper)):.1%}"


def worst(draws):
    """Two targets look alike, and have the least and the greatest mean that gamma allows."""
    heading(
        *(
            "Outcome",
            "Gamma",
            "Ordinary interval covers the greatest",
            "With gamma, covers the least",
        ),
        *("Covers the greatest", "Range over the true one"),
    )
    for name, gamma, columns, (outcome, extremes), by in MADE_UP:
        rng = np.random.default_rng([*name.encode()])
        everyone = columns(rng, POPULATION, True)
        groups = everyone[by].to_numpy() if by else np.zeros(POPULATION)
        least, greatest = (
            pd.Series(each).groupby(groups).mean().to_numpy() for each in extremes(everyone, gamma)
        )
        plain, wide, ranges = [], [], []
        for draw in range(draws):
            X, target = columns(rng, ROWS, False), columns(rng, ROWS, True).drop(columns="school")
            given = {"X_target": target, "clusters": X.pop("school"), "by": by}
            y = outcome(rng, X)
            # At a level near 0 the interval is the estimated range, without its sampling error.
            asked = {}, {"gamma": gamma}, {"gamma": gamma, "level": 1e-9}
            asked = asked if draw < RANGE_DRAWS else asked[:2]
            for found, options in zip((plain, wide, ranges), asked, strict=False):
                got = ms.estimate_mean(X, y, **given, **options)
                found.append(np.reshape([got.lower, got.upper], (2, -1)))
        excess = np.mean(np.ptp(ranges, axis=1) / (greatest - least))
        held = covers(plain, greatest), covers(wide, least), covers(wide, greatest)
        show(name, gamma, *held, f"{excess:.2f}")


def real_tables(folder):
    """Each has a recorded score that selects, and a trait whose columns are then removed."""
    adult, income = table("adult", folder)
    married = adult.marital_status.str.startswith("Married")
    rest = adult.drop(columns=["marital_status", "relationship"])
    yield "adult: high income", "marriage", rest, income == ">50K", adult.age, married
    hours, rest = adult.hours_per_week.to_numpy(float), adult.drop(columns="hours_per_week")
    rest = rest.drop(columns=["sex", "relationship"])
    yield "adult: hours worked", "sex", rest, hours, adult.age, adult.sex == "Male"
    bank, bought = table("bank_marketing", folder)
    is_long, rest = bank.duration > bank.duration.quantile(0.75), bank.drop(columns="duration")
    yield "bank: subscribed", "a long call", rest, bought == "yes", bank.age, is_long
    wine, grade = table("wine_quality", folder)
    is_strong, rest = (
        wine.alcohol > wine.alcohol.median(),
        wine.drop(columns=["alcohol", "density"]),
    )
    yield "wine: mean grade", "alcohol", rest, grade.astype(float), wine.fixed_acidity, is_strong


def removed(folder, draws, gamma=3):
    """Rows with the trait are gamma times likelier to be labelled, so that gamma is enough."""
    heading(
        "Outcome", "Removed", "Ordinary interval covers", f"Covers at gamma = {gamma}", "At 1.25"
    )
    for name, trait, X, y, score, has_trait in real_tables(folder):
        rng, found = np.random.default_rng([*name.encode()]), {1: [], gamma: [], 1.25: []}
        odds = np.exp(0.4 * stats.zscore(score).clip(-3, 3)) * np.where(has_trait, gamma, 1)
        for _ in range(draws):
            rows = drawn(np.asarray(odds), ROWS, rng)
            target = X.iloc[rng.integers(len(X), size=ROWS * 3 // 2)]
            for each, ends in found.items():
                got = ms.estimate_mean(X.iloc[rows], y[rows], X_target=target, gamma=each)
                ends.append([got.lower, got.upper])
        show(name, trait, *(covers(ends, y.mean()) for ends in found.values()))


def speed():
    def seconds(call, *arguments, **options):
        start = time.process_time()
        return call(*arguments, **options), f"{time.process_time() - start:.2f}"

    heading("Rows x columns", "y", "Estimate", "With gamma", "First `tipping`", "Pickled bytes")
    rng = np.random.default_rng(0)
    for n_rows, width in (1000, 6), (50_000, 20):
        X, target = (rng.normal(mean, size=(n_rows, width)) for mean in (0, 0.1))
        values = X[:, 0] + rng.normal(size=n_rows)
        for name, y in ("A share", values > 0), ("A number", values):
            plain, first = seconds(ms.estimate_mean, X, y, X_target=target)
            second = seconds(ms.estimate_mean, X, y, X_target=target, gamma=2)[1]
            third, size = seconds(plain.tipping, 0.7)[1], len(pickle.dumps(plain))
            show(f"{n_rows:,} x {width}", name, first, second, third, f"{size:,}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=["worst", "removed", "speed"])
    parser.add_argument("folder", nargs="?")
    parser.add_argument("--draws", type=int, default=200)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ms.ShiftWarning)
    if arguments.what == "removed":
        removed(arguments.folder, arguments.draws)
    elif arguments.what == "worst":
        worst(arguments.draws)
    else:
        speed()
