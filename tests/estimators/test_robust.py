"""RobustClassifier's default, and its place among scikit-learn's tools."""

import pickle

import numpy as np
import pytest
import sklearn
from helpers import Shifted, logistic, patients, raw, with_ones
from promised import probability_tolerance, tolerance_on
from sklearn.base import clone
from sklearn.datasets import make_circles
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, KFold, cross_validate
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

import maxent_shift as ms

X, y = patients(150, 0)
T, _ = patients(120, 1, older=10)


@pytest.fixture(scope="module")
def model():
    return ms.RobustClassifier().fit(X, y, X_target=T)


@pytest.fixture(params=[False, True], ids=["plain", "routed"])
def routing(request):
    with sklearn.config_context(enable_metadata_routing=request.param):
        yield


@pytest.mark.filterwarnings("ignore::maxent_shift.ShiftWarning")
@parametrize_with_checks([ms.RobustClassifier()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_a_given_spec_is_solved_as_written():
    data = Shifted()
    spec = ms.Spec([ms.Match(raw(), within=ms.Ridge(0.02))], weighting=data.weighting)
    model = ms.RobustClassifier(spec).fit(data.X, data.y)
    ratio = data.ratio(data.X)
    expected = logistic(with_ones(data.X) * ratio[:, None], data.y, 1 / ratio, 0.02)
    columns = with_ones(data.T) * data.ratio(data.T)[:, None]
    np.testing.assert_allclose(
        model.predict_proba(data.T),
        expected.predict_proba(columns),
        atol=tolerance_on(columns, 0.02, model.solution_),
    )


def test_the_default_is_an_ordinary_spec_that_prints_as_code(model):
    assert model.spec is None
    assert model.solution_.certificate.certified
    for spec in (model.spec_, eval(repr(model.spec_), vars(ms).copy())):
        solution = spec.compile(X, y, X_target=T).solve(solver="CLARABEL")
        np.testing.assert_allclose(
            solution.predict_proba(X),
            model.predict_proba(X),
            atol=probability_tolerance(solution, model.solution_),
        )
        np.testing.assert_array_equal(solution.evidence(T), model.solution_.evidence(T))


def test_the_default_can_be_edited(model):
    spec = clone(model.spec_)
    spec.constraints.append(ms.Expect(ms.Label("sick"), value=0.3))
    edited = ms.RobustClassifier(spec).fit(X, y, X_target=T)
    assert edited.predict_proba(T)[:, 0].mean() == pytest.approx(0.3, abs=1e-5)
    assert len(model.spec_.constraints) == 2


def test_it_survives_pickle_and_a_saved_file(model, tmp_path):
    model.solution_.save(tmp_path / "model")
    for restored in (pickle.loads(pickle.dumps(model)), ms.load(tmp_path / "model")):
        np.testing.assert_array_equal(restored.predict_proba(T), model.predict_proba(T))


def test_far_from_the_source_it_gives_the_targets_class_shares(model):
    proba = model.predict_proba(T.assign(age=15_000.0))
    assert np.ptp(proba[:, 0]) < 0.01
    assert proba[0, 0] == pytest.approx(model.predict_proba(T)[:, 0].mean(), abs=0.03)


def test_progress_is_shown_only_when_asked(capsys):
    ms.RobustClassifier().fit(X, y, X_target=T)
    assert capsys.readouterr().err == ""
    ms.RobustClassifier(verbose=True).fit(X, y, X_target=T)
    assert "Learning BoostedTrees()" in capsys.readouterr().err


def test_it_beats_logistic_regression_where_a_trend_does_not_carry_on():
    rng = np.random.default_rng(0)
    source, target = rng.normal(size=(2, 400, 1)) + np.array([0, 3])[:, None, None]
    labels, truth = (2 * np.sin(x[:, 0]) + rng.logistic(size=400) > 0 for x in (source, target))
    ours = ms.RobustClassifier().fit(source, labels, X_target=target).predict_proba(target)
    theirs = LogisticRegression().fit(source, labels).predict_proba(target)
    assert log_loss(truth, ours) < 0.6 * log_loss(truth, theirs)


def test_without_a_shift_it_is_near_the_truth():
    data = Shifted(n=2000, n_classes=3, width=4, shift=0)
    proba = ms.RobustClassifier().fit(data.X, data.y, X_target=data.T).predict_proba(data.T)
    assert np.abs(proba - data.truth(data.T)).mean() < 0.025


def test_it_learns_a_boundary_that_is_not_linear():
    (rows, labels), (new, truth) = (make_circles(200, noise=0.05, random_state=s) for s in (0, 1))
    assert ms.RobustClassifier().fit(rows, labels, X_target=new).score(new, truth) > 0.9


def test_without_a_target_it_warns_and_assumes_no_shift():
    with pytest.warns(ms.ShiftWarning, match="assumes no shift"):
        model = ms.RobustClassifier().fit(X, y)
    assert isinstance(model.spec_.weighting, ms.NoShift)
    np.testing.assert_array_equal(model.solution_.evidence(T), 1)


def test_a_failed_fit_leaves_no_earlier_one():
    model = ms.RobustClassifier().fit(X, y, X_target=T)
    with pytest.raises(ms.DataError):
        model.fit(X, y[:5], X_target=T)
    with pytest.raises(NotFittedError):
        model.predict(T)


@pytest.mark.parametrize("option", [{"spec": [ms.Match(ms.Linear())]}, {"random_state": "x"}])
def test_a_bad_option_is_named(option):
    with pytest.raises(ms.SpecError, match=next(iter(option))):
        ms.RobustClassifier(**option).fit(X, y, X_target=T)


@pytest.mark.usefixtures("routing")
def test_a_grid_search_reaches_a_radius():
    match = ms.Match(ms.Intercept() + ms.Linear(), within=ms.Ball(1.0), name="source")
    search = GridSearchCV(
        ms.RobustClassifier(ms.Spec([match])),
        {"spec__source__within__radius": [0.03, 50]},
        scoring=ms.shift_scorer(X, X_target=T),
        cv=3,
        error_score="raise",
    ).fit(X, y, X_target=(T,))
    assert search.best_estimator_.spec_.constraints[0].within.radius == 0.03
    # A ball that wide allows the uniform distribution.
    assert search.cv_results_["mean_test_score"][1] == pytest.approx(-np.log(2))
    assert match.within.radius == 1


@pytest.mark.usefixtures("routing")
def test_a_tuple_keeps_a_target_of_the_sources_length_from_being_sliced():
    target, cv = patients(len(X), 2, older=10)[0], KFold(2)
    fits = cross_validate(
        ms.RobustClassifier(), X, y, cv=cv, params={"X_target": (target,)}, return_estimator=True
    )
    train, _ = next(cv.split(X))
    expected = ms.RobustClassifier().fit(X.iloc[train], y[train], X_target=target)
    np.testing.assert_array_equal(fits["estimator"][0].predict_proba(T), expected.predict_proba(T))


@pytest.mark.parametrize("wrap", [lambda rows: rows, lambda rows: (rows,)], ids=["bare", "tuple"])
def test_a_pipeline_transforms_the_target_when_asked(wrap):
    data = Shifted()
    steps = [("bend", FunctionTransformer(np.arcsinh)), ("model", ms.RobustClassifier())]
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = Pipeline(steps, transform_input=["X_target"])
        proba = pipeline.fit(data.X, data.y, X_target=wrap(data.T)).predict_proba(data.T)
    source, target = np.arcsinh(data.X), np.arcsinh(data.T)
    expected = ms.RobustClassifier().fit(source, data.y, X_target=target).predict_proba(target)
    np.testing.assert_array_equal(proba, expected)


def test_a_target_that_a_pipeline_left_untransformed_draws_a_warning():
    data = Shifted()
    steps = [("move", FunctionTransformer(lambda x: x - 50)), ("model", ms.RobustClassifier())]
    with pytest.warns(ms.ShiftWarning, match="overlap by only"):
        Pipeline(steps).fit(data.X, data.y, model__X_target=data.T)
    assert not sklearn.get_config()["enable_metadata_routing"]
