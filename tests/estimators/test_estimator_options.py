"""An estimator's own options mean what they would outside this package."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import patients, usual_spec
from numpy.testing import assert_allclose
from sklearn.ensemble import HistGradientBoostingClassifier as Boosting
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier

import maxent_shift as ms

rng = np.random.default_rng(0)
CELLS = {
    "town": rng.choice(list("abc"), 400),
    "same": np.ones(400),
    "code": rng.integers(8, size=400),
}
X, ODD = pd.DataFrame(CELLS), CELLS["code"] % 2


def stump(**options):
    return HistGradientBoostingRegressor(max_iter=1, max_depth=1, learning_rate=1, **options)


def learned(model, rows, labels, **weights):
    match = ms.Match(ms.Learned(model), within=ms.Ridge(1e9, towards=1), over=ms.Target())
    return ms.Spec([match], weighting=ms.NoShift()).compile(rows, labels, **weights).solve()


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(
    "model",
    [
        stump(categorical_features=[2]),
        stump(categorical_features=["code"]),
        stump(categorical_features=[True, False, True]),
        GridSearchCV(stump(), {"categorical_features": [[2]]}, cv=2),
    ],
)
def test_an_option_finds_its_column_after_text_and_a_constant(model, frame):
    """One split tells odd codes from even ones only if it reads them as categories."""
    fitted = ms.Reweighted(model, ms.NoShift()).fit(frame(CELLS), 1.0 * ODD)
    assert_allclose(fitted.predict(frame(CELLS)), ODD, atol=1e-6)


def test_it_does_so_in_a_learned_model_a_discriminator_and_an_estimate():
    model = Boosting(max_iter=1, max_depth=1, learning_rate=1, categorical_features=[2])
    assert (learned(model, X, ODD).predict(X) == ODD).all()
    target = X.sample(2000, replace=True, weights=1 + 2 * ODD, random_state=0)
    weights = ms.Discriminator(model).fit(X, X_target=target).importance_weights_
    assert weights[ODD == 1].min() / weights[ODD == 0].max() == pytest.approx(3, rel=0.2)
    found = ms.estimate_mean(X, 5.0 * ODD, X_target=target, model=stump(categorical_features=[2]))
    assert found.value == pytest.approx(5 * (target.code % 2).mean(), abs=1e-5)


@pytest.mark.parametrize(
    "weights", [{"sample_weight": 3}, {"design_weight": rng.lognormal(size=400)}], ids=list
)
def test_weights_leave_early_stopping_working(weights):
    """The labels are noise. Only copies of training rows would keep its own test improving."""
    rows, model = np.random.default_rng(1).normal(size=(400, 3)), Boosting(early_stopping=True)
    (fits,) = learned(model, rows, ODD, **weights).user_objects.values()
    assert np.mean([fit.n_iter_ for fit in fits]) < 25


def test_the_few_rows_of_a_discrete_table_still_fill_their_leaves():
    found = learned(Boosting(early_stopping=True, max_iter=20), X[["code"]], ODD)
    assert (found.predict(X[["code"]]) == ODD).all()


def test_a_model_without_weights_gets_rows_in_proportion_to_them():
    weights, rows = np.where(ODD, 1.2, 0.8), np.random.default_rng(1).normal(size=(400, 1))
    with pytest.warns(ms.ShiftWarning, match="resampled"):
        found = learned(KNeighborsClassifier(300), rows, ODD, design_weight=weights)
    expected = np.average(ODD, weights=weights)
    assert found.predict_proba(rows)[:, 1].mean() == pytest.approx(expected, abs=0.02)


def test_a_classifier_tunes_a_spec_with_hidden_selection_and_decides():
    (X, y), (target, _) = patients(200, 0), patients(200, 1, older=5)
    plain, doubted = (
        ms.RobustClassifier(usual_spec(*more), cv=3).fit(X, y, X_target=target)
        for more in ([], [ms.Hidden(2)])
    )
    risk = plain.predict_proba(target)[:, 1]
    assert doubted.spec_.constraints[1].gamma == 2
    assert doubted.predict_set(target).tolist() == plain.predict_set(target).tolist()
    assert doubted.decide(target, [[0, 4], [1, 0]]).tolist() == (risk > 0.2).tolist()
