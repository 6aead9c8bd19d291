"""Weights reach every part of a user's estimator that can take them, or a warning says not."""

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import AdaBoostClassifier, StackingClassifier, VotingClassifier
from sklearn.feature_selection import RFE
from sklearn.linear_model import BayesianRidge, LogisticRegression
from sklearn.metrics import accuracy_score, log_loss
from sklearn.model_selection import GridSearchCV, StratifiedKFold, TunedThresholdClassifierCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler, TargetEncoder

import maxent_shift as ms

pytestmark = pytest.mark.filterwarnings("error::maxent_shift.ShiftWarning")
rng = np.random.default_rng(0)
X, T = rng.normal(size=(150, 2)), rng.normal(0.5, size=(150, 2))
y = (X[:, 0] ** 2 + X[:, 1] + rng.logistic(size=150) > 1).astype(int)
COUNTS = 1 + 3 * (X[:, 0] > 0)
WEIGHTS = ms.Discriminator().fit(X, X_target=T).importance_weights_


@pytest.fixture(params=[False, True], ids=["plain", "routing"], autouse=True)
def global_setting(request):
    with sklearn.config_context(enable_metadata_routing=request.param):
        yield
        assert sklearn.get_config()["enable_metadata_routing"] is request.param


def logistic():
    return LogisticRegression(C=0.1, solver="newton-cholesky", tol=1e-12)


def vote(*members):
    return VotingClassifier([(f"m{i}", each) for i, each in enumerate(members)], voting="soft")


def search(model, scoring=None, **options):
    return GridSearchCV(model, {}, cv=3, scoring=scoring, error_score="raise", **options)


def fitted(model, counts=None):
    return ms.Reweighted(model).fit(X, y, counts, X_target=T)


def held_out_score(measure):
    scores = []
    for train, test in StratifiedKFold(3).split(X, y):
        proba = logistic().fit(X[train], y[train], WEIGHTS[train]).predict_proba(X[test])
        scores.append(measure(y[test], proba, WEIGHTS[test]))
    return np.mean(scores)


WRAPPED = {
    "vote": vote,
    "nested": lambda model: make_pipeline(vote(vote(make_pipeline(model)))),
    "one against the rest": OneVsRestClassifier,
    "elimination": lambda model: RFE(model, n_features_to_select=2),
    "search": lambda model: search(vote(make_pipeline(model))),
}


@pytest.mark.parametrize("wrap", WRAPPED.values(), ids=WRAPPED)
def test_a_wrapped_predictor_gets_the_weights(wrap):
    expected = logistic().fit(X, y, WEIGHTS).predict_proba(T)
    assert_allclose(fitted(wrap(logistic())).predict_proba(T), expected, atol=1e-8)


def test_a_discriminators_wrapped_classifier_gets_the_weights():
    plain, wrapped = (
        ms.Discriminator(model).fit(X, None, COUNTS, X_target=T[:60]).importance_weights_
        for model in (logistic(), WRAPPED["nested"](logistic()))
    )
    assert_allclose(wrapped, plain, atol=1e-6)


@pytest.mark.parametrize("wrap", [lambda model: model, make_pipeline, vote])
def test_a_searchs_scorers_get_the_weights(wrap):
    loss = held_out_score(lambda y, p, w: -log_loss(y, p, sample_weight=w))
    accuracy = held_out_score(lambda y, p, w: accuracy_score(y, p.argmax(1), sample_weight=w))
    for model, expected in [
        (search(wrap(logistic())), accuracy),
        (search(wrap(logistic()), "neg_log_loss"), loss),
        (search(wrap(logistic()), ["accuracy", "neg_log_loss"], refit="neg_log_loss"), loss),
        (search(wrap(logistic()), ms.shift_scorer(X, X_target=T)), loss),
    ]:
        assert fitted(model).estimator_.best_score_ == pytest.approx(expected)


@pytest.mark.parametrize("wrap", [lambda model: model, vote, search])
def test_nested_early_steps_get_the_users_own_counts(wrap):
    columns = make_column_transformer((make_pipeline(StandardScaler()), [0, 1]))
    model = ms.Reweighted(wrap(make_pipeline(columns, PolynomialFeatures(), logistic())))
    weighted = model.fit(X, y, COUNTS, X_target=T).predict_proba(T)
    model.fit(X.repeat(COUNTS, axis=0), y.repeat(COUNTS), X_target=T)
    assert_allclose(weighted, model.predict_proba(T), atol=1e-7)


def test_a_vote_of_members_that_cannot_route_still_gets_the_weights():
    boosted = AdaBoostClassifier(n_estimators=3, random_state=0)
    found = fitted(vote(boosted)).predict_proba(T)
    with sklearn.config_context(enable_metadata_routing=False):
        assert_allclose(found, boosted.fit(X, y, WEIGHTS).predict_proba(T))


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (vote(logistic(), KNeighborsClassifier()), "reach 'KNeighborsClassifier'"),
        (CalibratedClassifierCV(KNeighborsClassifier()), "reach 'KNeighborsClassifier'"),
        (make_pipeline(PCA(1), logistic()), "reach 'PCA'"),
        (StackingClassifier([("a", make_pipeline(StandardScaler(), logistic()))]), "Scaler"),
        (
            GridSearchCV(make_pipeline(StandardScaler(), logistic()), {"standardscaler": [None]}),
            "Scaler",
        ),
        (search(logistic(), lambda model, X, y: 0.0), "scores ignore the weights"),
        (search(make_pipeline(AdaBoostClassifier(n_estimators=2))), "scores without them"),
    ],
)
def test_a_part_that_weights_cannot_reach_is_named(model, words):
    with pytest.warns(ms.ShiftWarning, match=words):
        fitted(model, COUNTS)


def test_shift_scorer_weights_a_pipelines_own_score():
    model = make_pipeline(logistic()).fit(X, y)
    scorer = ms.shift_scorer(X, X_target=T, scoring=lambda m, X, y, **w: m.score(X, y, **w))
    expected = np.average(model.predict(X) == y, weights=WEIGHTS)
    assert scorer(model, X, y) == pytest.approx(expected)


@pytest.mark.parametrize(
    "call",
    [
        lambda: fitted(LogisticRegression(C=-1)),
        lambda: fitted(search(logistic(), "no such score")),
        lambda: fitted(logistic()).score(X, y[1:]),
        lambda: ms.WeightedSVM().fit(X, y, X_target=T).score(X, y + 0.5),
        lambda: ms.shift_scorer(X, X_target=T)(logistic(), X, y),
        lambda: ms.shift_scorer(X, X_target=T, scoring="accuracy")(logistic(), X, y),
    ],
)
def test_scikit_learns_errors_become_ours(call):
    with pytest.raises(ms.MaxentShiftError):
        call()


def test_an_imputer_that_fits_on_some_rows_is_named_and_still_fits():
    from sklearn.experimental import enable_iterative_imputer  # noqa: F401
    from sklearn.impute import IterativeImputer

    gapped = np.where(np.arange(300).reshape(150, 2) % 7, X, np.nan)
    model = ms.Reweighted(make_pipeline(IterativeImputer(BayesianRidge()), logistic()))
    with pytest.warns(ms.ShiftWarning, match="reach 'BayesianRidge'"):
        model.fit(gapped, y, COUNTS, X_target=gapped + 0.3)


@pytest.mark.parametrize("wrap", [lambda model: model, vote, search])
def test_a_target_encoder_leaves_the_weights_to_the_last_step(wrap):
    def pipeline():
        columns = make_column_transformer((TargetEncoder(), [0]), remainder="passthrough")
        return make_pipeline(columns, logistic())

    rows, target = (np.column_stack([each[:, 0] > 0, each[:, 1]]) for each in (X, T))
    weights = ms.Discriminator().fit(rows, X_target=target).importance_weights_
    with sklearn.config_context(enable_metadata_routing=False):
        expected = pipeline().fit(rows, y, logisticregression__sample_weight=weights)
    found = ms.Reweighted(wrap(pipeline())).fit(rows, y, X_target=target)
    # The encoder shuffles its own folds. Without the weights the gap is above 0.05.
    assert_allclose(found.predict_proba(target), expected.predict_proba(target), atol=0.03)


def test_shift_scorer_serves_among_several_scorers_with_weights():
    scoring = {"target": ms.shift_scorer(X, X_target=T), "source": "accuracy"}
    train, test = np.arange(100), np.arange(100, 150)
    with sklearn.config_context(enable_metadata_routing=False):
        found = GridSearchCV(logistic(), {}, scoring=scoring, refit="target", cv=[(train, test)])
        found.fit(X, y, sample_weight=COUNTS)
    proba = logistic().fit(X[train], y[train], COUNTS[train]).predict_proba(X[test])
    # Without routing, scikit-learn 1.6 gives a search's weights to no scorer.
    weights = WEIGHTS if sklearn.__version__.startswith("1.6") else WEIGHTS * COUNTS
    expected = -log_loss(y[test], proba, sample_weight=weights[test])
    assert found.best_score_ == pytest.approx(expected)


def test_a_threshold_is_tuned_for_the_target_within_reweighted_and_refused_outside():
    train, test = np.arange(75), np.arange(75, 150)
    cuts, scorer = np.linspace(0.1, 0.9, 9), ms.shift_scorer(X, X_target=T, scoring="accuracy")
    risk = logistic().fit(X[train], y[train], WEIGHTS[train]).predict_proba(X[test])[:, 1]
    best = max(accuracy_score(y[test], risk >= cut, sample_weight=WEIGHTS[test]) for cut in cuts)
    tuned = TunedThresholdClassifierCV(
        logistic(), scoring="accuracy", thresholds=cuts, cv=[(train, test)]
    )
    assert fitted(tuned).estimator_.best_score_ == pytest.approx(best)
    with pytest.raises(ms.SpecError, match="wrap it in Reweighted"):
        tuned.set_params(scoring=scorer).fit(X, y)


def test_a_target_that_a_pipeline_left_raw_is_named():
    pipeline = make_pipeline(StandardScaler(), ms.Reweighted(logistic()))
    with (
        sklearn.config_context(enable_metadata_routing=False),
        pytest.warns(ms.ShiftWarning, match="transform_input"),
    ):
        pipeline.fit(X + 50, y, reweighted__X_target=T + 50)
