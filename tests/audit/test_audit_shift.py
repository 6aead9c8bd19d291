"""The test of whether two samples differ, and the columns that moved."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import binom, norm
from sklearn.dummy import DummyRegressor

import maxent_shift as ms

pytestmark = pytest.mark.filterwarnings("ignore::maxent_shift.ShiftWarning")


def shift(X, target, **options):
    model, options = DummyRegressor().fit([[0]], [0.0]), {"weighting": ms.NoShift()} | options
    return ms.audit(model, X, np.zeros(len(X)), X_target=target, **options).shift


def people(rng, n, size=1):
    z = rng.normal(size=(n, 4)) + rng.normal(size=(n, 4))[np.arange(n) // size]
    town = (100 * expit(z[:, 3]) ** 3).astype(int).astype(str)
    return pd.DataFrame(
        {"a": z[:, 0], "b": z[:, 1], "c": np.where(z[:, 2] > 1, np.nan, z[:, 2]), "town": town}
    )


@pytest.mark.parametrize("design", ["clusters", "weights"])
def test_false_alarms_keep_their_rate_only_if_the_design_is_given(design):
    rng, found, ignoring = np.random.default_rng(0), [], []
    for _ in range(100):
        X, options = people(rng, 600, 15), {"clusters": np.arange(600) // 15}
        if design == "weights":
            X = people(rng, 900)
            X = X[rng.random(900) < 0.2 + 0.8 * expit(X.a)]
            options = {"design_weight": 1 / (0.2 + 0.8 * expit(X.a))}
        found.append(shift(X, target := people(rng, 1000), **options).p_value)
        ignoring.append(shift(X, target).p_value)
    assert binom.ppf(0.001, 100, 0.1) < np.sum(np.array(found) < 0.1) < binom.ppf(0.99, 100, 0.1)
    assert np.median(ignoring) < 0.01


@pytest.mark.parametrize(
    "changed",
    [
        {"b": lambda X: 1.4 * X.b},
        {"b": lambda X: X.b.mask(X.index % 8 == 0)},
        {"town": lambda X: X.town.mask(X.index % 8 == 0, "new")},
    ],
    ids=["spread", "blanks", "level"],
)
def test_any_change_of_one_column_is_found_and_named(changed):
    rng = np.random.default_rng(0)
    found = shift(people(rng, 1000), people(rng, 1000).assign(**changed))
    assert found.p_value < 1e-4 and found.columns[0] in changed
    assert list(found.p_values < 0.01) == [True, False, False, False]


def test_a_changed_link_is_found_though_no_column_moved():
    rng = np.random.default_rng(0)
    found = shift(people(rng, 1000), people(rng, 1000).assign(b=lambda X: 0.6 * X.a + 0.8 * X.b))
    assert found.p_value < 1e-6 and found.p_values.min() > 0.01


def test_a_column_moves_by_its_total_variation():
    rng = np.random.default_rng(0)
    found = shift(rng.normal(size=(20_000, 3)), rng.normal([0.3, 0, 1], size=(20_000, 3)))
    assert found.columns == (2, 0, 1)
    np.testing.assert_allclose(found.moved, 2 * norm.cdf([0.5, 0.15, 0]) - 1, atol=0.015)


def test_the_unmatched_share_is_the_part_beyond_the_source():
    rng = np.random.default_rng(0)
    X, target = rng.random((1000, 2)), rng.random((4000, 2)) * [1.25, 1]
    assert shift(X, target, weighting=None).unmatched == pytest.approx(0.2, abs=0.02)
    assert shift(X, target / [1.25, 1], weighting=None).unmatched < 0.01


@pytest.mark.parametrize("jitter", [0, 1e-4])
def test_clusters_of_like_rows_make_no_holes_and_hide_none(jitter):
    rng, units = np.random.default_rng(0), np.arange(400).repeat(6)

    def households():
        X = pd.DataFrame({"a": rng.random(400), "town": rng.zipf(1.4, 400).astype(str)}).iloc[units]
        return X.assign(a=X.a + jitter * rng.normal(size=len(X)))

    def notes(X, target, **design):
        options = {"X_target": target, "weighting": ms.NoShift(), **design}
        model = DummyRegressor().fit([[0]], [0.0])
        return " ".join(ms.audit(model, X, X.a, **options).notes)

    X, target, design = households(), households(), {"clusters": units, "target_clusters": units}
    assert "No labelled row" in notes(X, target) and not notes(X, target, **design)
    holed = X.assign(a=X.a.mask(X.a.between(0.4, 0.6), X.a - 0.3))
    assert "a above 0.39" in notes(holed, target, **design)


def test_one_rare_row_in_a_small_sample_is_no_alarm():
    """By Fisher's exact test its p-value is 50 / 3,050."""
    X, target = np.arange(50)[:, None] == 0, np.zeros((3000, 1), bool)
    assert shift(X, target).p_value > 50 / 3050
