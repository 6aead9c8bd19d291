"""Source and target samples cut from public tables, for benchmarks/shift.py.

A natural task labels one group of rows and predicts for another. A biased task labels rows that
were picked with a preference, and predicts for a fair sample. An unshifted task has no preference.
"""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import datasets

import maxent_shift as ms

TARGET_ROWS = 800
BUNDLED = {
    "wdbc": lambda: datasets.load_breast_cancer(return_X_y=True, as_frame=True),
    "digits": lambda: datasets.load_digits(return_X_y=True, as_frame=True),
    "diabetes": lambda: datasets.load_diabetes(return_X_y=True, as_frame=True),
    "tic_tac_toe": ms.datasets.tic_tac_toe,
}


@dataclass(frozen=True)
class Task:
    """How to cut a table. `groups` is a column and its (source, target) values or ranges."""

    name: str
    table: str
    rows: int
    groups: tuple | None = None
    bias: float = 0.0
    cuts: tuple = ()  # a numeric label's classes begin at these values
    hidden: tuple = ()

    @property
    def kind(self):
        return "natural" if self.groups else "biased" if self.bias else "unshifted"


def heart(source, target):
    groups = ("site", source, target)
    return Task(
        f"heart: {source} to {target}", "heart_disease_4sites", 250, groups, hidden=("site",)
    )


def bank(source, target):
    groups, hidden = ("year", source, target), ("year", "duration")
    return Task(f"bank: {source} to {target}", "bank_marketing", 800, groups, hidden=hidden)


def wine(source, target):
    groups = ("color", source, target)
    return Task(f"wine: {source} to {target}", "wine_quality", 800, groups, 0, (6,), ("color",))


TASKS = [
    heart("cleveland", "hungary"),
    heart("cleveland", "switzerland"),
    heart("hungary", "va"),
    heart("va", "cleveland"),
    wine("red", "white"),
    wine("white", "red"),
    bank(2008, 2009),
    bank(2009, 2010),
    Task("adult: women to men", "adult", 800, ("sex", "Female", "Male"), hidden=("sex",)),
    Task("adult: under 35 to over 50", "adult", 800, ("age", (0, 35), (51, 200))),
    Task(
        "students: one school to another",
        "student_por",
        350,
        ("school", "GP", "MS"),
        hidden=("school", "G1", "G2"),
    ),
    Task("penguins: female to male", "penguins", 140, ("sex", "female", "male"), hidden=("sex",)),
    Task("adult, biased", "adult", 600, bias=2.5),
    Task("bank, biased", "bank_marketing", 600, bias=2.5, hidden=("duration",)),
    Task("wine in 3 grades, biased", "wine_quality", 600, bias=2.5, cuts=(6, 7)),
    Task("mushroom, biased", "mushroom", 150, bias=4),
    Task("car in 4 grades, biased", "car", 250, bias=2.5),
    Task("tic-tac-toe, biased", "tic_tac_toe", 150, bias=2.5),
    Task("wdbc, biased", "wdbc", 100, bias=2.5),
    Task("digits, biased", "digits", 300, bias=2.5),
    Task("diabetes, biased", "diabetes", 100, bias=2.5, cuts=(150,)),
    Task("adult, unshifted", "adult", 800),
    Task("wine, unshifted", "wine_quality", 800, cuts=(6,)),
    Task("heart, unshifted", "heart_disease_4sites", 300),
    Task("wdbc, unshifted", "wdbc", 250),
]


@cache
def load(table, folder):
    """A table's columns and labels, or None if the folder does not have it."""
    if table in BUNDLED:
        X, y = BUNDLED[table]()
        return pd.DataFrame(X).rename(columns=str), np.asarray(y)
    for path in [] if folder is None else sorted(Path(folder).glob(f"{table}.csv*")):
        frame = pd.read_csv(path, na_values="?")
        return frame.drop(columns=frame.columns[-1]), frame[frame.columns[-1]].to_numpy()
    return None


def sample(task, folder, seed):
    """X, y, X_target and y_target. The source has five rows or more of every class."""
    X, y = load(task.table, folder)
    y = np.digitize(y, task.cuts) if task.cuts else np.unique(y, return_inverse=True)[1]
    rng = np.random.default_rng([seed, *task.name.encode()])
    for _ in range(1000):
        source, target = _by_group(task, X, rng) if task.groups else _by_preference(task, X, rng)
        if np.bincount(y[source], minlength=y.max() + 1).min() >= 5:
            shown = X.drop(columns=list(task.hidden))
            return shown.iloc[source], y[source], shown.iloc[target], y[target]
    raise ValueError(f"{task.name}: no draw has five rows of each class. Check the table.")


def _by_group(task, X, rng):
    column, *groups = task.groups
    source, target = (
        rng.permutation(np.flatnonzero(_within(X[column], group))) for group in groups
    )
    # Leaving some rows out makes the seeds differ where a group is small.
    return source[: min(task.rows, int(0.85 * len(source)))], target[:TARGET_ROWS]


def _within(column, group):
    return column.between(*group, inclusive="left") if isinstance(group, tuple) else column == group


def preference(X, rng):
    """A random score that adds up over the columns, with mean 0 and deviation 1."""
    liking = np.zeros(len(X))
    for _, column in X.items():
        if pd.api.types.is_numeric_dtype(column):
            liking += rng.normal() * 12**0.5 * column.rank(pct=True).fillna(0.5).to_numpy()
        else:
            levels, codes = np.unique(column.fillna("?").to_numpy(str), return_inverse=True)
            liking += rng.normal(size=len(levels))[codes]
    return (liking - liking.mean()) / liking.std()


def _by_preference(task, X, rng):
    """The log odds of being labelled have deviation `task.bias`."""
    liking = preference(X.drop(columns=list(task.hidden)), rng)
    shuffled = rng.permutation(len(X))
    target, rest = np.split(shuffled, [min(TARGET_ROWS, 2 * len(X) // 5)])
    odds = np.exp(task.bias * liking[rest])
    return rng.choice(rest, task.rows, replace=False, p=odds / odds.sum()), target
