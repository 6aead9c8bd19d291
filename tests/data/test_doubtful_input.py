"""Input that is probably not what was meant is named in a warning, and ordinary input is not."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.linear_model import LogisticRegression

import maxent_shift as ms

pytestmark = pytest.mark.filterwarnings("error::maxent_shift.ShiftWarning")
rng = np.random.default_rng(0)
X, T = rng.normal(size=(2, 200, 3))
y = X[:, 0] + rng.logistic(size=200) > 0
MONTHS = pd.date_range("2021-01-05", periods=20, freq="31D")


def read(source, target=None, weights=None):
    ms.NoShift().fit(source, sample_weight=weights, X_target=target)


def column(levels):
    return pd.DataFrame({"c": np.resize(levels, 200)})


@pytest.mark.parametrize(
    "levels",
    [MONTHS.strftime(f)[:4] for f in ("%Y-%m-%d", "%d/%m/%y", "%B %d, %Y", "%d%b%Y", "%Y-%m")]
    + [MONTHS.strftime(f)[:4] for f in ("%b %Y", "%b %d", "%b-%y", "%B %Y", "%d %b")]
    + [[f.format(n) for n in range(10)] for f in ("{} kg", "{}0%", "R$ {}")]
    + [[f.format(n) for n in range(40)] for f in ("USD {}", "EUR{}", "kr {}")]
    + [[f.format(n) for n in range(4)] for f in ("{} 500", "3{}.1 mm", "${},200", "EUR {},5")]
    + [[f.format(n) for n in range(20)] for f in ("{}%", "{} kg", "-{}", "£{}")],
    ids=lambda levels: levels[1],
)
def test_dates_and_numbers_as_text(levels):
    with pytest.warns(ms.ShiftWarning, match=r"'c' looks like numbers.*pd\.to_datetime.*polars"):
        read(column(levels))
    read(column(levels).astype("category"))


@pytest.mark.parametrize(
    "form",
    [
        "B{}",
        "Market {}",
        "site_{}",
        "Ward {}",
        "{}-{}",
        "{} to {} years",
        "${}k-${}k",
        "({}, {}]",
        "E{}.{}",
    ],
)
def test_codes_and_bands_are_ordinary(form):
    read(column([form.format(5 * n, 5 * n + 4) for n in range(20)]))


@pytest.mark.parametrize(
    "pair", [("Lyon", "LYON"), ("Le Mans", "Le\xa0Mans "), ("S\xe8te", "Se\u0300te")]
)
def test_spellings_within_a_sample_are_named_and_between_two_are_mended(pair):
    with pytest.warns(ms.ShiftWarning, match="'c' has categories that differ only by case"):
        read(column(pair))
    read(column([pair[0], "Nice"]), column([pair[1], "Nice"]))


def holed(rows, count, columns=1):
    rows = rows.copy()
    rows[:count, columns] = np.nan
    return rows


@pytest.mark.parametrize("store", [np.asarray, sp.csr_array, pd.DataFrame])
def test_uneven_gaps_and_blank_rows(store):
    with pytest.warns(ms.ShiftWarning, match=r"column 1 \(0% of X, 100% of X_target\)"):
        read(store(X), store(holed(T, 200)))
    with pytest.warns(ms.ShiftWarning, match=r"column 1 \(60% of X, 10% of X_target\)"):
        read(store(holed(X, 120)), store(holed(T, 20)))
    with pytest.warns(ms.ShiftWarning, match="X_target has 3 wholly blank rows"):
        read(store(X), store(holed(T, 3, slice(None))))
    read(store(holed(X, 90)), store(holed(T, 100)))


@pytest.mark.parametrize(
    ("model", "method"),
    [
        (ms.RobustClassifier(), "predict"),
        (ms.Reweighted(LogisticRegression()), "predict_proba"),
        (ms.WeightedSVM(), "predict"),
        (ms.Discriminator(), "source_over_target"),
        (ms.ULSIF(), "raw_log_source_over_target"),
    ],
)
def test_every_model_names_an_unseen_category_once(model, method):
    rows = column(["Lyon", "Nice"]).assign(x=X[:, 0])
    predict = getattr(model.fit(rows, y, X_target=rows), method)
    predict(rows)
    with pytest.warns(ms.ShiftWarning, match=r"'c' has categories that were not.*'Metz'") as said:
        predict(rows.assign(c="Metz"))
    assert len(said) == 1
