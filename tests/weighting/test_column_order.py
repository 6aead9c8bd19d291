"""Seeded draws go by the columns' content, so their order, names and container change nothing."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import maxent_shift as ms

rng = np.random.default_rng(0)
X, T = rng.normal(size=(120, 4)), rng.normal(0.5, size=(120, 4))
y = X[:, 0] + rng.logistic(size=120) > 0
TABLES = {
    "numbers": (X, T),
    # Every column holds the same values, so no statistic of one column could order them.
    "ranks": tuple(rows.argsort(axis=0).argsort(axis=0) + lift for rows, lift in ((X, 0), (T, 30))),
    "halves": (1.0 * (np.median(X, axis=0) < X), 1.0 * (np.quantile(T, 0.25, axis=0) < T)),
}
FORMS = {
    "reordered": lambda rows: rows[:, [2, 0, 3, 1]],
    "named": lambda rows: pd.DataFrame(rows, columns=list("dbca")),
    "sparse": lambda rows: sp.csr_array(rows[:, ::-1]),
}


def answers(source, target):
    forest = ms.Discriminator(RandomForestClassifier(2, min_samples_leaf=20))
    weights = [s.fit(source, X_target=target).importance_weights_ for s in (ms.ULSIF(), forest)]
    model = ms.RobustClassifier().fit(source, y, X_target=target)
    return [*weights, model.predict_proba(target)[:, 1]]


@pytest.mark.parametrize("tables", TABLES.values(), ids=TABLES)
def test_order_names_and_container_change_no_draw(tables):
    expected = answers(*tables)
    for name, form in FORMS.items():
        assert_allclose(answers(*map(form, tables)), expected, rtol=1e-6, err_msg=name)


@pytest.mark.parametrize("column", range(2))
def test_a_classifier_that_reads_by_position_gets_the_columns_as_passed(column):
    picking = make_pipeline(FunctionTransformer(lambda r: r[:, [column]]), LogisticRegression())
    falling = HistGradientBoostingClassifier(
        max_iter=5, min_samples_leaf=40, monotonic_cst=[-1 if i == column else 1 for i in range(2)]
    )
    steps = np.outer([-1, 1], np.eye(2)[column])
    for classifier in (picking, falling):
        scheme = ms.Discriminator(classifier).fit(X[:, :2], X_target=T[:, :2] + steps[1])
        low, high = scheme.source_over_target(2 * steps)
        assert low > high


def test_the_classifiers_logarithms_are_exact_where_probabilities_underflow():
    spec = ms.Spec([ms.Match(ms.Intercept() + ms.Linear())], weighting=ms.NoShift())
    model, far = ms.RobustClassifier(spec).fit(X, y), T * 1e5
    assert -np.inf < model.predict_log_proba(far).min() < -1000
    assert_array_equal(model.predict_log_proba(far), model.solution_.predict_log_proba(far))
