"""An audit's scores, against scikit-learn's on a known target."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import expit, softmax
from sklearn import metrics
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.tree import DecisionTreeClassifier

import maxent_shift as ms
from maxent_shift._estimates import two_classes


def rows(kind, n, seed, mean=0.0):
    rng = np.random.default_rng(seed)
    X = rng.normal([mean, 0, 0], size=(n, 3))
    if kind == "number":
        return X, X[:, 1] + np.exp(0.4 * X[:, 0]) * rng.normal(size=n)
    if kind == "two":
        return X, rng.random(n) < expit(2 * X[:, 0] - X[:, 1] - 2)
    chances = softmax(np.c_[2 * X[:, 0] - 2, X[:, 1], 0 * X[:, 1]], axis=1)
    return X, (rng.random((n, 1)) > chances.cumsum(axis=1)).sum(axis=1)


def by_sklearn(model, X, y, weights=None):
    said, given = model.predict(X), {"sample_weight": weights}
    if not hasattr(model, "classes_"):
        rmse = metrics.root_mean_squared_error(y, said, **given)
        return {"rmse": rmse, "mae": metrics.mean_absolute_error(y, said, **given)}
    chances = model.predict_proba(X)
    found = {
        "accuracy": metrics.accuracy_score(y, said, **given),
        "log_loss": metrics.log_loss(y, chances, **given),
    }
    if len(model.classes_) == 2:
        found["precision"] = metrics.precision_score(y, said, **given)
        found["recall"] = metrics.recall_score(y, said, **given)
        found["roc_auc"] = metrics.roc_auc_score(y, chances[:, 1], **given)
    return found


def fitted(kind):
    return (LinearRegression if kind == "number" else LogisticRegression)().fit(*rows(kind, 200, 0))


@pytest.mark.parametrize("kind", ["two", "three", "number"])
def test_scores_are_the_targets_beside_the_sources(kind):
    model, (X, y), everyone = fitted(kind), rows(kind, 4000, 1), rows(kind, 100_000, 2, 0.7)
    found = ms.audit(model, X, y, X_target=everyone[0][:4000], level=0.99).scores
    truth, plain = by_sklearn(model, *everyone), by_sklearn(model, X, y)
    assert list(found) == list(truth)
    for name, own in found.items():
        assert own.lower < truth[name] < own.upper
        assert own.unweighted == pytest.approx(plain[name])
    assert any(not own.lower < own.unweighted < own.upper for own in found.values())


@pytest.mark.parametrize("name", ["precision", "recall", "roc_auc"])
def test_an_influence_function_is_the_derivative_of_scikit_learns_score(name):
    rng = np.random.default_rng(0)
    places, y, masses = rng.integers(6, size=30), rng.integers(2, size=30), rng.dirichlet([5] * 30)
    said = places if name == "roc_auc" else 1.0 * (places > 2)
    score = partial(getattr(metrics, f"{name}_score"), y, said)
    expansion = getattr(two_classes, f"_{name.removeprefix('roc_')}")
    value, a, b = expansion(said, masses, masses * y)
    assert value == pytest.approx(score(sample_weight=masses))
    slopes = [(score(sample_weight=masses + 1e-7 * row) - value) / 1e-7 for row in np.eye(30)]
    np.testing.assert_allclose(a + b * y - masses @ (a + b * y), slopes, atol=1e-5)


@pytest.mark.parametrize("kind", ["two", "number"])
@pytest.mark.filterwarnings("ignore::maxent_shift.ShiftWarning")
def test_standard_errors_are_the_spread_over_repeated_samples(kind):
    model, values, errors = fitted(kind), [], []
    for seed in range(60):
        target = rows(kind, 500, 100 + seed, 0.3)[0]
        scores = ms.audit(model, *rows(kind, 500, seed), X_target=target).scores.values()
        values.append([own.value for own in scores])
        errors.append([own.standard_error for own in scores])
    # Sixty draws know a deviation to within 9%.
    np.testing.assert_allclose(np.mean(errors, axis=0) / np.std(values, axis=0), 1, atol=0.28)


def test_under_gamma_the_ends_are_the_extremes_of_each_score():
    """Four kinds of row with known chances, so that an optimiser can search all selections."""
    p, gamma, cells = np.array([0.1, 0.3, 0.6, 0.85]), 1.6, np.arange(4.0)[:, None]

    def exact(counts):
        labels = [np.arange(n) < round(n * chance) for n, chance in zip(counts, p, strict=True)]
        return np.repeat(cells, counts, axis=0), np.concatenate(labels)

    model, counts = DecisionTreeClassifier().fit(*exact([20] * 4)), np.array([2, 3, 6, 5]) * 1000
    found = ms.audit(model, *exact([4000] * 4), X_target=exact(counts)[0], gamma=gamma).scores
    box = np.c_[
        np.maximum(p / gamma, 1 - gamma * (1 - p)), np.minimum(gamma * p, 1 - (1 - p) / gamma)
    ]

    def signed(q, name, sign):
        weights = np.append(counts * (1 - q), counts * q)
        return sign * by_sklearn(model, np.tile(cells, (2, 1)), np.arange(8) > 3, weights)[name]

    for name, own in found.items():
        least, most = (s * minimize(signed, p, (name, s), bounds=box).fun for s in (1, -1))
        np.testing.assert_allclose(own._extremes.ravel(), [least, most], atol=0.002)
        assert 0 < least - own.lower < 0.025 and 0 < own.upper - most < 0.025
        assert own.tipping(own.lower).gamma == pytest.approx(gamma, abs=1e-3)


def test_under_gamma_the_ends_of_rmse_are_those_of_normal_errors():
    rng = np.random.default_rng(0)
    X, errors, gamma = rng.normal(size=(20_000, 1)), rng.normal(size=20_000), 2.0
    model = LinearRegression().fit(X, X[:, 0])
    found = ms.audit(model, X, X[:, 0] + errors, X_target=X + 0.1, gamma=gamma).scores["rmse"]
    squares, heavy = np.sort(errors**2), np.arange(20_000) < 20_000 / (1 + gamma)
    weights = np.where(heavy, gamma, 1 / gamma)
    ends = [np.average(each, weights=weights) ** 0.5 for each in (squares, squares[::-1])]
    np.testing.assert_allclose(found._extremes.ravel(), ends, atol=0.01)


def test_groups_and_target_weights_choose_the_population():
    def frame(n, seed, mean):
        X, y = rows("two", n, seed, mean)
        return pd.DataFrame(X, columns=list("abc")).assign(side=np.where(X[:, 1] > 0, "r", "l")), y

    (X, y), (target, answers) = frame(3000, 1, 0), frame(30_000, 2, 0.2)
    model, weights = LogisticRegression().fit(X[list("abc")][:200], y[:200]), expit(2 * target.a)
    options = {"X_target": target[:3000], "target_weight": weights[:3000], "level": 0.999}
    found = ms.audit(model, X[200:], y[200:], by="side", **options).scores
    for place, side in enumerate("lr"):
        own = target.side == side
        for name, truth in by_sklearn(
            model, target[own][list("abc")], answers[own], weights[own]
        ).items():
            assert found[name].lower[place] < truth < found[name].upper[place]
    assert found["recall"].contrast([1, -1]).lower > 0


def test_copies_within_clusters_add_nothing():
    model, (X, y), target = fitted("two"), rows("two", 600, 1), rows("two", 600, 2, 0.2)[0]
    copies = np.arange(600).repeat(4)
    once = ms.audit(model, X, y, X_target=target).scores
    design = {"clusters": copies, "target_clusters": copies}
    again = ms.audit(model, X[copies], y[copies], X_target=target[copies], **design)
    assert not again.notes and again.shift.unmatched < 0.01
    for name, own in once.items():  # it would be half if they counted
        assert again.scores[name].standard_error == pytest.approx(own.standard_error, rel=0.06)


def test_a_rate_among_no_rows_is_unknown():
    X, y = rows("two", 300, 1)
    never = DecisionTreeClassifier(min_samples_split=999).fit(X, y)
    with pytest.warns(ms.ShiftWarning, match="bear on the precision"):
        found = ms.audit(never, X, y, X_target=X + 0.1, gamma=1.5)
    precision, recall, area = (found.scores[name] for name in ("precision", "recall", "roc_auc"))
    assert np.isnan(precision.value) and (precision.lower, precision.upper) == (0, 1)
    assert recall.value == 0 < recall.upper and area.value == pytest.approx(0.5)
    assert "nan" not in found._repr_html_()


def test_the_rows_to_label_narrow_an_interval_more_than_random_ones():
    model, (X, y), (target, answers) = fitted("two"), rows("two", 500, 1), rows("two", 2000, 2, 1)

    def width(new):
        more = np.vstack([X, target[new]]), np.append(y, answers[new])
        return ms.audit(model, *more, X_target=target).scores["accuracy"].standard_error

    first = ms.audit(model, X, y, X_target=target)
    assert width(first.to_label(200)) < 0.95 * width(np.arange(200))
    assert sorted(first.to_label(2000)) == list(range(2000)) and not len(first.to_label(0))
    with pytest.raises(ms.SpecError, match="only 2000"):
        first.to_label(2001)


def test_samples_so_large_that_the_ratio_reads_a_draw_of_them():
    model, (X, y), target = fitted("two"), rows("two", 2000, 1), rows("two", 30_000, 2, 0.5)
    found = ms.audit(model, X, y, X_target=target[0], level=0.99).scores
    for name, truth in by_sklearn(model, *target).items():
        assert found[name].lower < truth < found[name].upper
