"""How often `estimate_mean` and `estimate_quantile` hold the truth, under shifts of many kinds.

    python benchmarks/estimates.py shifts FOLDER [--draws 300] [--only WORD]
    python benchmarks/estimates.py speed

FOLDER holds the tables, as docs/benchmarks.md describes. Times are CPU seconds; set
OMP_NUM_THREADS=1 to match the figures in the docs.
"""

import argparse
import time
import warnings
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit
from survey import drawn, heading, show, table

import maxent_shift as ms

ROWS, POPULATION = 1000, 1_000_000


def made_up(columns, outcome, **options):
    """`columns(rng, n, is_target)` draws rows, and `outcome(rng, rows)` their y."""
    rng = np.random.default_rng(0)
    everyone = columns(rng, POPULATION, True)
    truth = summary(everyone, outcome(rng, everyone), options)

    def draw(rng):
        X, target = columns(rng, ROWS, False), columns(rng, ROWS, True)
        units = {"clusters": X.pop("school"), "target_clusters": target.pop("school")}
        return X, outcome(rng, X.assign(school=units["clusters"])), target, units | options

    return draw, truth


def summary(rows, y, options):
    groups = pd.Series(np.asarray(y, float)).groupby(np.asarray(rows.get(options.get("by"), 0 * y)))
    return (groups.quantile(options["q"]) if "q" in options else groups.mean()).to_numpy()


def normal(mean=0.0, spread=1.0, link=0.0, width=6, size=(1, 1)):
    """The target has another mean, spread or correlation. `size` is a school's."""

    def columns(rng, n, is_target):
        school = np.arange(n) // size[is_target]
        rows = rng.normal(size=(n, width))
        if size[is_target] > 1:
            rows = np.sqrt(0.5) * (rows + rng.normal(size=(n, width))[school])
        if is_target:
            rows[:, 1] = link * rows[:, 0] + np.sqrt(1 - link**2) * rows[:, 1]
            rows[:, 0] = mean + spread * rows[:, 0]
        return pd.DataFrame(rows).add_prefix("x").assign(school=school)

    return columns


def regions(count):
    """Each region has a bias of its own, and they cancel."""

    def columns(rng, n, is_target):
        rows = normal()(rng, n, False).assign(region=rng.integers(count, size=n))
        rows["x0"] += 0 if is_target else np.where(rows.region % 2, 0.4, -0.4)
        return rows.astype({"region": "category"})

    return columns


def blanks(rng, n, is_target):
    rows = normal(0.2)(rng, n, is_target)
    return rows.assign(x1=rows.x1.mask(rng.random(n) < (0.35 if is_target else 0.1)))


def ages(odds):
    """The source's ages are drawn with these odds."""

    def columns(rng, n, is_target):
        years = np.arange(18, 80)
        chances = np.ones(len(years)) if is_target else odds(years)
        return normal(width=3)(rng, n, False).assign(age=years[drawn(chances, n, rng)])

    return columns


def retired(age):
    return 0.35 + 0.65 * (age >= 65)


def hump(age):
    return 0.3 + np.exp(-(((age - 38) / 6) ** 2))


def claims(rng, rows):
    return share(lambda r: r.x0 - 2)(rng, rows) * costs(rng, rows)


def number(mean):
    return lambda rng, rows: np.asarray(mean(rows) + rng.normal(size=len(rows)))


def share(logit):
    return lambda rng, rows: rng.random(len(rows)) < expit(np.asarray(logit(rows)))


def by_school(rng, rows):
    return number(lambda r: r.x0 + rng.normal(size=len(r))[r.school])(rng, rows)


def costs(rng, rows):
    return np.exp(number(lambda r: 0.5 * r.x0)(rng, rows))


def own_slope(rows):
    return np.where(rows.region.astype(int) % 2, 1.0, -0.5) * rows.x0


def real(X, y, odds, **options):
    """The table is the population, and the source is drawn from it with these odds."""
    odds = np.asarray(odds, float)

    def draw(rng):
        rows = drawn(odds, ROWS, rng)
        return X.iloc[rows], y[rows], X.iloc[rng.integers(len(X), size=ROWS * 3 // 2)], options

    return draw, summary(X, y, options)


def settings(folder):
    yield "Linear: a number", partial(made_up, normal(0.5), number(lambda r: r.x0 + r.x1))
    yield "Linear: a share", partial(made_up, normal(0.5), share(lambda r: r.x0 + r.x1))
    yield "Linear: 20 columns", partial(made_up, normal(0.5, width=20), number(lambda r: r.x0))
    yield "Linear: 4 groups", partial(made_up, regions(4), number(lambda r: r.x0), by="region")
    yield "Wider", partial(made_up, normal(spread=1.3), number(lambda r: r.x0**2))
    yield "Narrower: a share", partial(made_up, normal(spread=0.6), share(lambda r: r.x0**2 - 1))
    yield (
        "Wider, with a kink",
        partial(made_up, normal(spread=1.3), number(lambda r: 2 * abs(r.x0))),
    )
    yield "A step in age", partial(made_up, ages(retired), share(lambda r: 3 * retired(r.age) - 2))
    yield "A hump in age", partial(made_up, ages(hump), number(lambda r: 2 * hump(r.age)))
    yield "Correlation", partial(made_up, normal(link=0.5), number(lambda r: r.x0 * r.x1))
    yield (
        "Slight correlation",
        partial(made_up, normal(link=0.15), number(lambda r: r.x0 * r.x1 / 4)),
    )
    yield "2 subgroups", partial(made_up, regions(2), number(own_slope), by="region")
    yield "8 subgroups", partial(made_up, regions(8), number(own_slope), by="region")
    yield "4 subgroups: a share", partial(made_up, regions(4), share(own_slope), by="region")
    yield "Blanks: a share", partial(made_up, blanks, share(lambda r: r.x0 + 2 * r.x1.isna() - 2))
    yield "40 source clusters", partial(made_up, normal(0.3, size=(25, 1)), by_school)
    yield "40 target clusters", partial(made_up, normal(0.3, size=(1, 25)), number(lambda r: r.x0))
    yield "Skewed costs", partial(made_up, normal(0.4), costs)
    yield "Claims, mostly 0, in 4 groups", partial(made_up, regions(4), claims, by="region")
    yield "Median cost", partial(made_up, normal(0.4), costs, q=0.5)
    yield (
        "Wider: 0.9 quantile",
        partial(made_up, normal(spread=1.3), number(lambda r: r.x0**2), q=0.9),
    )

    adult, income = table("adult", folder)
    rich, hours = income == ">50K", adult.hours_per_week.to_numpy(float)
    z = adult[["age", "education_num", "hours_per_week"]].apply(lambda c: (c - c.mean()) / c.std())
    middle, side = np.exp(-0.3 * z.age.clip(-2.5, 2.5) ** 2), np.where(adult.sex == "Male", 1, -1)
    together = np.exp(0.4 * (z.age * z.education_num).clip(-3, 3))
    opposite, others = np.exp(0.5 * side * z.education_num), adult.drop(columns="hours_per_week")
    unsaid = adult.assign(age=adult.age.mask(np.arange(len(adult)) % 10 < 2 + 4 * rich))
    gains, rest = adult.capital_loss.to_numpy(float), adult.drop(columns="capital_loss")
    yield "adult: the middle-aged answer", partial(real, adult, rich, middle)
    yield "adult: the same, mean hours", partial(real, others, hours, middle)
    yield "adult: correlation", partial(real, adult, rich, together)
    yield "adult: each sex its own way", partial(real, adult, rich, opposite, by="sex")
    yield "adult: blanks", partial(real, unsaid, rich, np.where(unsaid.age.isna(), 0.3, 1))
    yield "adult: skewed losses", partial(real, rest, gains, np.exp(-0.4 * z.age))
    wine, grade = table("wine_quality", folder)
    grade, strong = grade.astype(float), (wine.alcohol - wine.alcohol.mean()) / wine.alcohol.std()
    sugar, dry = wine.residual_sugar.to_numpy(), wine.drop(columns="residual_sugar")
    yield "wine: extremes are graded", partial(real, wine, grade, 1 + strong**2)
    yield "wine: skewed sugar", partial(real, dry, sugar, np.exp(0.5 * strong))
    yield "wine: its median", partial(real, dry, sugar, np.exp(0.5 * strong), q=0.5)


def shifts(folder, draws, only):
    """The width that is needed is that of the narrowest band about the truth with 95% of values."""
    heading("Setting", "Covers", "Worst group", "Width", "Over what is needed", "Flagged")
    for name, make in settings(folder):
        if only not in name:
            continue
        (draw, truth), rng, found = make(), np.random.default_rng([*name.encode()]), []
        for _ in range(draws):
            X, y, target, options = draw(rng)
            estimate = ms.estimate_quantile if "q" in options else ms.estimate_mean
            got = estimate(X, y, X_target=target, **options)
            found.append(np.reshape([got.value, got.lower, got.upper, got.poor_overlap], (4, -1)))
        value, lower, upper, flagged = np.swapaxes(found, 0, 1)
        covers, width = ((lower <= truth) & (truth <= upper)).mean(0), (upper - lower).mean(0)
        excess = np.mean(width / (2 * np.quantile(np.abs(value - truth), 0.95, axis=0)))
        worst = f"{covers.min():.1%}" * (len(truth) > 1)
        widths = f"{width.mean():.3g}", f"{excess:.2f}"
        show(name, f"{covers.mean():.1%}", worst, *widths, f"{flagged.mean():.0%}")


def speed():
    heading("50,000 rows x 20 columns", "Seconds")
    rng = np.random.default_rng(0)
    for name, columns, outcome in [
        ("A linear number", normal(0.3, width=20), number(lambda r: r.x0)),
        ("A linear share", normal(0.3, width=20), share(lambda r: r.x0)),
        ("A curved number", normal(0.3, 1.2, 0.3, 20), number(lambda r: r.x0 * (r.x0 + r.x1))),
        ("A curved share", normal(0.3, 1.2, 0.3, 20), share(lambda r: r.x0 * (r.x0 + r.x1))),
    ]:
        X, target = (columns(rng, 50_000, side).drop(columns="school") for side in (False, True))
        y, start = outcome(rng, X), time.process_time()
        ms.estimate_mean(X, y, X_target=target)
        show(name, f"{time.process_time() - start:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=["shifts", "speed"])
    parser.add_argument("folder", nargs="?")
    parser.add_argument("--draws", type=int, default=300)
    parser.add_argument("--only", default="")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ms.ShiftWarning)
    if arguments.what == "speed":
        speed()
    else:
        shifts(arguments.folder, arguments.draws, arguments.only)
