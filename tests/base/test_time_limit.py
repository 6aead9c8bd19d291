"""A limit covers a whole call, and ends it with an error or leaves its result as it was."""

import itertools
import pickle
from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace

import clarabel
import numpy as np
import pytest
import scs
import sklearn
from helpers import raw
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

import maxent_shift as ms
from maxent_shift._base import blocks, deadline

RNG = np.random.default_rng(0)
X, TARGET = RNG.normal(size=(120, 2)), RNG.normal(0.7, size=(100, 2))
NUMBERS = X[:, 0] + RNG.normal(size=120)
Y = NUMBERS > 0
SPEC = ms.Spec([ms.Match(raw(), within=ms.Ball(0.02), name="source")])
SHARE = ms.Expect(ms.Label(True), value=0.4)
AMPLE = 10**9


@pytest.fixture
def clock(monkeypatch):
    """A second passes at each look."""
    ticks = itertools.count()
    monkeypatch.setattr(deadline, "time", SimpleNamespace(perf_counter=ticks.__next__))
    return ticks


@deadline.takes_time_limit()
def run(work, *arguments, time_limit):
    return work(*arguments)


def problem():
    return SPEC.compile(X, Y, X_target=TARGET)


def fitting(model, y=Y):
    return partial(model.fit, X, y, X_target=TARGET)


def fitted():
    return fitting(ms.RobustClassifier(SPEC))()


def theta(result):
    return getattr(result, "solution_", result).theta


def weights(scheme):
    return scheme.importance_weights_


# The name in the error, what prepares the call, and the numbers in its result.
CALLS = [
    ("compile", lambda: partial(SPEC.compile, X, Y, X_target=TARGET), lambda r: theta(r.solve())),
    ("compare", lambda: problem().compare, lambda r: theta(r.dual)),
    (
        "compare_solvers",
        lambda: partial(problem().compare_solvers, ["NEWTON", "GRADIENT", "CLARABEL"]),
        lambda r: [theta(each) for each in r.solutions.values()],
    ),
    ("worst_case_loss", lambda: partial(problem().worst_case_loss, [[0.4, 0.6]] * 100), float),
    ("bounds", lambda: partial(problem().bounds, ms.Label(True)), str),
    ("path", lambda: partial(problem().path, "source", [0.1, 0.01]), str),
    ("influence", lambda: problem().influence, str),
    ("given", lambda: partial(problem().solve().given, SHARE, X_target=TARGET), theta),
    ("update", lambda: partial(problem().solve().update, X, Y), theta),
    ("given", lambda: partial(fitted().given, SHARE, X_target=TARGET), theta),
    ("update", lambda: partial(fitted().update, X, Y), theta),
    ("estimate_mean", lambda: partial(ms.estimate_mean, X, NUMBERS, X_target=X + 0.1), str),
    ("RobustClassifier.fit", lambda: fitting(ms.RobustClassifier()), theta),
    ("RobustRegressor.fit", lambda: fitting(ms.RobustRegressor(), NUMBERS), theta),
    ("WeightedSVM.fit", lambda: fitting(ms.WeightedSVM()), lambda r: r.coef_),
    (
        "Reweighted.fit",
        lambda: fitting(ms.Reweighted(LogisticRegression())),
        lambda r: r.estimator_.coef_,
    ),
    *(
        (f"{kind.__name__}.fit", lambda kind=kind: fitting(kind()), weights)
        for kind in (
            ms.Discriminator,
            ms.EntropyBalance,
            ms.GaussianFit,
            ms.KLIEP,
            ms.KMM,
            ms.ULSIF,
        )
    ),
]
every_call = pytest.mark.parametrize(
    ("name", "prepare", "read"), CALLS, ids=[name for name, *_ in CALLS]
)


@every_call
def test_no_time_is_an_error_and_a_bad_limit_is_refused(name, prepare, read):
    call = prepare()
    with pytest.raises(ms.NotCertifiedError, match=f"^{name} reached time_limit=0 .* Raise the"):
        call(time_limit=0)
    for bad in (-1, np.nan, np.inf, "1", True):
        with pytest.raises(ms.SpecError, match=f"^{name}: time_limit must be a finite number"):
            call(time_limit=bad)


@every_call
def test_a_call_that_is_stopped_anywhere_raises_and_can_be_made_again(name, prepare, read, clock):
    expected, call, start = read(prepare()()), prepare(), next(clock)
    assert_array_equal(read(call(time_limit=AMPLE)), expected)
    looks = next(clock) - start - 2
    for limit in np.linspace(2, looks, 5).round():
        call = prepare()
        with pytest.raises(ms.NotCertifiedError, match=f"^{name} reached time_limit") as caught:
            call(time_limit=limit)
        assert caught.value.solution is None
        assert_array_equal(read(call()), expected)


@pytest.mark.parametrize(
    "model", [ms.RobustClassifier(SPEC), ms.Reweighted(LogisticRegression()), ms.KLIEP()], ids=repr
)
def test_a_fit_that_runs_out_leaves_the_model_as_it_was(model, clock):
    refit = partial(model.fit, X[:, :1], Y, [0, *[1] * 119], X_target=TARGET[:, :1])
    unfitted = dict(vars(model))
    with pytest.raises(ms.NotCertifiedError):
        refit(time_limit=3)
    assert vars(model) == unfitted
    start = next(clock)
    refit(time_limit=AMPLE)
    looks = next(clock) - start - 2
    before = dict(vars(fitting(model)()))
    for limit in (0, looks // 2, looks):
        with pytest.raises(ms.NotCertifiedError):
            refit(time_limit=limit)
        assert vars(model).keys() == before.keys()
        assert all(vars(model)[key] is value for key, value in before.items())


def test_the_search_for_a_conflict_does_not_swallow_the_limit(clock):
    def path(limit):
        stated = [ms.Expect(ms.Label(True), value=0.4, name=name) for name in "ab"]
        compiled = ms.Spec(stated).compile(X_target=TARGET, classes=[False, True])
        compiled.path("a", values=[0.6], time_limit=limit)

    start = next(clock)
    with pytest.raises(ms.InfeasibleError):
        path(AMPLE)
    for limit in np.linspace(2, next(clock) - start, 12):
        with pytest.raises((ms.NotCertifiedError, ms.InfeasibleError)) as caught:
            path(limit)
        if caught.type is ms.InfeasibleError:
            assert set(caught.value.moves) == {"a", "b"}
        else:
            assert str(caught.value).startswith("path reached time_limit")


def test_a_search_inside_the_call_does_not_take_the_limit_for_a_failed_candidate(clock):
    class Slow(LogisticRegression):
        def fit(self, X, y, sample_weight=None):
            if self.C > 1:
                ms.NoShift().fit(X)
                for _ in range(10_000):
                    deadline.check_time()
            return super().fit(X, y, sample_weight)

    model = ms.Reweighted(GridSearchCV(Slow(), {"C": [1, 2]}, cv=2), ms.NoShift())
    with pytest.raises(ms.NotCertifiedError, match=r"^Reweighted\.fit reached"):
        model.fit(X, Y, time_limit=5000)


@pytest.mark.parametrize(("outer", "inner", "first"), [(5, 50, "around"), (50, 5, "run")])
def test_of_nested_limits_the_first_to_end_is_reported(outer, inner, first, clock):
    @deadline.takes_time_limit()
    def around(*, time_limit):
        run(blocks.map_blocks, abs, list(range(100)), time_limit=inner)

    with pytest.raises(ms.NotCertifiedError, match=f"^{first} reached time_limit=5 ") as caught:
        around(time_limit=outer)
    assert deadline.time_left() == np.inf
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


@pytest.mark.parametrize("go_over", [blocks.map_blocks, blocks.sum_blocks])
def test_worker_threads_stop_too(go_over, clock, monkeypatch):
    monkeypatch.setattr(blocks, "own_threads", lambda: nullcontext(2))
    done = []
    with pytest.raises(ms.NotCertifiedError):
        run(go_over, lambda item: (done.append(item) or 0,), list(range(1000)), time_limit=10)
    assert len(done) < 10


@pytest.mark.parametrize("role", ["learned", "discriminator", "outcome"])
def test_a_users_model_is_not_fitted_again_once_time_is_up(role, monkeypatch):
    fits = []
    monkeypatch.setattr(deadline, "time", SimpleNamespace(perf_counter=fits.__len__))

    class Counted(DecisionTreeClassifier):
        def fit(self, X, y, sample_weight=None):
            fits.append(self)
            return super().fit(X, y, sample_weight)

    call = {
        "learned": ms.Spec([ms.Match(ms.Learned(Counted()))]).compile,
        "discriminator": ms.Discriminator(classifier=Counted()).fit,
        "outcome": partial(ms.estimate_mean, label=True, model=Counted()),
    }[role]
    with pytest.raises(ms.NotCertifiedError, match="time_limit=2"):
        call(X, Y, X_target=TARGET, time_limit=2)
    assert len(fits) == 2


def test_scs_is_given_the_time_left_and_its_cut_answer_is_not_used(monkeypatch):
    given, set_up = [], scs.SCS
    monkeypatch.setattr(deadline, "time", SimpleNamespace(perf_counter=lambda: sum(given)))

    def recording(*arguments, **options):
        given.append(options["time_limit_secs"])
        return set_up(*arguments, **options | {"max_iters": 1})

    monkeypatch.setattr(scs, "SCS", recording)
    with pytest.raises(ms.NotCertifiedError, match=r"^compare reached"):
        problem().compare(solver="SCS", time_limit=7)
    assert given == [7]


def test_clarabel_is_given_the_time_left(monkeypatch):
    given, set_up = [], clarabel.DefaultSolver
    monkeypatch.setattr(deadline, "time", SimpleNamespace(perf_counter=lambda: sum(given)))

    def recording(*arguments):
        given.append(arguments[-1].time_limit)
        return set_up(*arguments)

    monkeypatch.setattr(clarabel, "DefaultSolver", recording)
    with pytest.raises(ms.NotCertifiedError, match=r"^compare reached"):
        problem().compare(time_limit=7)
    assert given == [7]


@pytest.mark.parametrize("within", [ms.Ball(0.02), ms.Convex(lambda e: [e <= 0.02, e >= -0.02])])
def test_a_solve_that_is_stopped_anywhere_reports_where_it_was(within, clock):
    compiled = ms.Spec([ms.Match(raw(), within=within)]).compile(X, Y, X_target=TARGET)
    start = next(clock)
    expected = compiled.solve(time_limit=AMPLE).theta
    for limit in np.linspace(0, (next(clock) - start) / 2, 6):
        with pytest.raises(ms.NotCertifiedError, match="reached time_limit") as caught:
            compiled.solve(time_limit=limit)
        assert np.isfinite(caught.value.solution.certificate.gap)
    assert_array_equal(compiled.solve().theta, expected)


@pytest.mark.parametrize("routing", [False, True])
def test_the_limit_reaches_a_step_of_a_pipeline(routing):
    pipeline = make_pipeline(ms.RobustClassifier(SPEC))
    prefix = "" if routing else "robustclassifier__"
    with sklearn.config_context(enable_metadata_routing=routing):
        with pytest.raises(ms.NotCertifiedError, match="time_limit=0"):
            pipeline.fit(X, Y, **{f"{prefix}time_limit": 0})
        pipeline.fit(X, Y, **{f"{prefix}time_limit": AMPLE, f"{prefix}X_target": TARGET})
    assert_allclose(pipeline.predict_proba(X), fitted().predict_proba(X))


def test_a_subclass_whose_fit_has_no_limit_still_routes():
    class Older(ms.RobustClassifier):
        def fit(self, X, y, *, X_target=None, design_weight=None, target_weight=None):
            return super().fit(X, y, X_target=X_target)

    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(Older(SPEC)).fit(X, Y, X_target=TARGET)
    assert_allclose(pipeline.predict_proba(X), fitted().predict_proba(X))
