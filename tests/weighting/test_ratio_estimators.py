"""What every estimated ratio must do, against ratios that are known in closed form."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from helpers import logistic
from numpy.testing import assert_allclose, assert_array_equal
from promised import TIGHT, tolerance_on
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

import maxent_shift as ms

FUNCTIONS = [
    ms.GaussianFit(),
    ms.KernelDensity(),
    ms.NaiveProduct(),
    ms.KLIEP(n_landmarks=30),
    ms.ULSIF(n_landmarks=30),
    ms.EntropyBalance(),
    ms.Discriminator(LogisticRegression(solver="newton-cholesky", tol=1e-10)),
]
SCHEMES = [*FUNCTIONS, ms.KMM(n_landmarks=30)]
SHIFT = np.array([0.8, 0.0])


def each(schemes):
    return pytest.mark.parametrize("scheme", schemes, ids=lambda scheme: type(scheme).__name__)


def draw(n_source=150, n_target=120, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n_source, 2)), rng.normal(size=(n_target, 2)) + SHIFT


def true_weights(rows):
    return np.exp(rows @ SHIFT - SHIFT @ SHIFT / 2)


def weights(scheme, X, T, sample_weight=None):
    return clone(scheme).fit(X, sample_weight=sample_weight, X_target=T).importance_weights_


@each(SCHEMES)
@pytest.mark.parametrize("sizes", [(1000, 1000), (2500, 400), (400, 2500)])
def test_recovers_the_true_ratio_whatever_the_sample_sizes(scheme, sizes):
    X, T = draw(*sizes)
    found, truth = weights(scheme, X, T), true_weights(X)
    assert found.min() > 0
    assert found.mean() == pytest.approx(1, abs=0.1)
    assert np.abs(found - truth).mean() < 0.4 * np.abs(1 - truth).mean()


@each(FUNCTIONS)
def test_new_rows_get_their_own_ratio(scheme):
    X, T = draw(1000, 1000)
    fitted = clone(scheme).fit(X, X_target=T)
    new = np.column_stack([np.linspace(-0.7, 1.5, 9), np.zeros(9)])
    ratio = fitted.source_over_target(new)
    assert_allclose(np.log(ratio), -np.log(true_weights(new)), atol=0.4)
    assert_allclose([fitted.source_over_target(row[None])[0] for row in new], ratio, rtol=1e-8)
    assert_allclose(fitted.source_over_target(X) * fitted.importance_weights_, 1, rtol=1e-8)
    assert np.isfinite(np.log(fitted.source_over_target([[1e8, -1e8]]))).all()


@each(SCHEMES)
def test_samples_of_one_population_get_nearly_even_weights(scheme):
    X, T = np.random.default_rng(3).normal(size=(2, 800, 3))
    assert np.abs(weights(scheme, X, T) - 1).mean() < 0.12


@each(SCHEMES)
def test_categories_get_the_quotient_of_their_shares(scheme):
    X = pd.DataFrame({"site": np.repeat(["a", "b", "c"], [1000, 600, 400])})
    T = pd.DataFrame({"site": np.repeat(["a", "b", "c"], [250, 300, 450])})
    # Indicators are not Gaussian, so that scheme can only come near.
    tolerance = 0.25 if isinstance(scheme, ms.GaussianFit) else 0.08
    assert_allclose(weights(scheme, X, T)[[0, 1000, 1600]], [0.5, 1, 2.25], rtol=tolerance)


def as_frames(X, T):
    names = ["a", "b"]
    return pd.DataFrame(X, columns=names), pl.DataFrame({"b": T[:, 1], "y": 1, "a": T[:, 0]})


SAME = {
    "again": lambda X, T: (X, T),
    "units": lambda X, T: (X * [1e6, 1e-3], T * [1e6, 1e-3]),
    "timestamps": lambda X, T: (X + np.array([1e9, 0]), T + np.array([1e9, 0])),
    "constant": lambda X, T: (np.insert(X, 1, 7, axis=1), np.insert(T, 1, 7, axis=1)),
    "sparse": lambda X, T: (sp.csr_array(X), sp.csc_matrix(T)),
    "frames": as_frames,
    "target order": lambda X, T: (X, T[::-1]),
}


@each(SCHEMES)
def test_the_form_of_the_input_changes_nothing(scheme):
    X, T = draw()
    expected = weights(scheme, X, T)
    assert expected.std() > 0.2
    for name, change in SAME.items():
        assert_allclose(weights(scheme, *change(X, T)), expected, rtol=1e-4, err_msg=name)
    assert_allclose(weights(scheme, X[::-1], T)[::-1], expected, rtol=1e-6)


@each(SCHEMES)
def test_a_sample_weight_counts_rows(scheme):
    X, T = draw()
    counts = np.random.default_rng(1).integers(0, 4, len(X))
    repeated = weights(scheme, np.repeat(X, counts, axis=0), T)
    assert_allclose(np.repeat(weights(scheme, X, T, counts), counts), repeated, rtol=1e-6)


@each(SCHEMES)
def test_sample_weights_that_add_up_to_one_still_show_the_shift(scheme):
    X, T = draw(600, 600)
    found = weights(scheme, X, T, np.full(len(X), 1 / len(X)))
    assert np.abs(found - true_weights(X)).mean() < 0.3


@each(SCHEMES)
@pytest.mark.filterwarnings("ignore::maxent_shift.ShiftWarning")
def test_awkward_tables_give_positive_finite_weights(scheme):
    rng = np.random.default_rng(0)
    X, T = draw()
    messy = [
        pd.DataFrame(
            {"x": np.where(rng.random(len(rows)) < 0.1, np.nan, rows[:, 0]), "c": levels}
        ).dropna(how="all")
        for rows, levels in ((X, rng.choice(["u", "v", None], 150)), (T, ["u", "v", "new"] * 40))
    ]
    wide = rng.normal(size=(2, 15, 40))
    for source, target in (messy, wide, (X[:, [0, 0, 1]], T[:, [0, 0, 1]]), (X[:3], T[:2])):
        found = weights(scheme, source, target)
        assert np.isfinite(found).all()
        assert found.min() > 0
    assert_array_equal(weights(scheme, np.ones((9, 2)), np.ones((7, 2))), 1)


@each(SCHEMES)
def test_samples_that_do_not_meet_get_a_warning(scheme):
    X, T = draw()
    with pytest.warns(ms.ShiftWarning) as caught:
        weights(scheme, X, T + 15)
    assert any("overlap by only" in str(warning.message) for warning in caught)


@each(SCHEMES)
def test_the_target_is_required(scheme):
    with pytest.raises(ms.DataError, match="X_target"):
        clone(scheme).fit(draw()[0])


@each(SCHEMES)
def test_tempering_comes_before_clipping(scheme):
    X, T = draw()
    raw = weights(clone(scheme).set_params(clip=None), X, T)
    found = weights(clone(scheme).set_params(temper=0.5, clip=(0.4, 4)), X, T)
    assert_allclose(found, np.clip(np.sqrt(raw), 0.25, 2.5))


def labelled():
    X, T = draw()
    return X, X[:, 1] + np.random.default_rng(5).logistic(size=len(X)) > 0, T


@each([*SCHEMES, ms.IWPL()])
def test_over_the_target_a_spec_is_weighted_logistic_regression(scheme, tmp_path):
    X, y, T = labelled()
    match = ms.Match(ms.Linear(scale=False), within=ms.Ridge(0.01), over=ms.Target())
    solution = ms.Spec([match], weighting=scheme).compile(X, y, X_target=T).solve(tol=TIGHT)
    reference = logistic(X, y, clone(scheme).fit(X, y, X_target=T).importance_weights_, 0.01)
    assert_allclose(
        solution.predict_proba(T), reference.predict_proba(T), atol=tolerance_on(T, 0.01, solution)
    )
    assert type(scheme).__name__ in str(solution)
    solution.save(tmp_path / "model")
    loaded = ms.load(tmp_path / "model", objects=solution.user_objects)
    assert_array_equal(loaded.predict_proba(T), solution.predict_proba(T))


@each([*FUNCTIONS, ms.EntropyBalance(ms.Moments(2))])
@pytest.mark.filterwarnings("ignore::maxent_shift.ShiftWarning")
def test_a_robust_model_predicts_the_same_after_saving(scheme, tmp_path):
    X, y, T = labelled()
    X, T = (
        pd.DataFrame({"x": rows[:, 0], "c": np.where(rows.sum(1) > 0, "p", "n")}) for rows in (X, T)
    )
    spec = ms.Spec(
        [ms.Match(ms.Intercept() + ms.Linear(), within=ms.Ridge(0.05))], weighting=scheme
    )
    solution = spec.compile(X, y, X_target=T).solve()
    solution.save(tmp_path / "model")
    assert bool(solution.user_objects) == isinstance(scheme, ms.Discriminator)
    loaded = ms.load(tmp_path / "model", objects=solution.user_objects)
    assert_array_equal(loaded.predict_proba(T), solution.predict_proba(T))
    fitted = clone(scheme).fit(X, X_target=T)
    copy = pickle.loads(pickle.dumps(fitted))
    assert_array_equal(copy.source_over_target(T), fitted.source_over_target(T))


@each([ms.KMM(), ms.IWPL()])
@pytest.mark.parametrize("over", [ms.Source(), ms.Between(0.5), ms.Overlap()], ids=repr)
def test_weights_for_the_source_rows_alone_serve_only_the_target(scheme, over):
    X, y, T = labelled()
    spec = ms.Spec([ms.Match(ms.Linear(), within=ms.Ridge(0.1), over=over)], weighting=scheme)
    with pytest.raises(ms.SpecError, match="source rows only"):
        spec.compile(X, y, X_target=T)
    with pytest.raises(ms.SpecError, match="source rows only"):
        clone(scheme).fit(X, y, X_target=T).source_over_target(T)


@pytest.mark.parametrize(
    ("scheme", "word"),
    [
        (ms.GaussianFit(pooling=2), "pooling"),
        (ms.GaussianFit(shrinkage=-1), "shrinkage"),
        (ms.KernelDensity(bandwidth=0), "bandwidth"),
        (ms.KernelDensity(bandwidth=1.5), "bandwidth"),
        (ms.NaiveProduct(known_share=3), "known_share"),
        (ms.NaiveProduct(source_marginals=[0.5, 0.5]), "source_marginals"),
        (ms.NaiveProduct(source_marginals={0: {1: 0.4}}), "add up to 1"),
        (ms.NaiveProduct(source_marginals={0: {1: 1.0}}), "List every value"),
        (ms.KLIEP(n_landmarks=0), "n_landmarks"),
        (ms.KLIEP(random_state=None), "random_state"),
        (ms.ULSIF(relative=1), "relative"),
        (ms.ULSIF(penalty=-1), "penalty"),
        (ms.KMM(bound=1), "bound"),
        (ms.EntropyBalance(["a"]), "features"),
        (ms.EntropyBalance(ms.JointFeature(lambda X, label: X)), "no labels"),
        (ms.Discriminator("forest"), "scikit-learn classifier"),
    ],
)
def test_a_bad_option_is_named(scheme, word):
    with pytest.raises(ms.SpecError, match=word):
        weights(scheme, *draw())


@each([ms.KLIEP(max_iter=1), ms.KMM(penalty=1e-5, max_iter=1), ms.EntropyBalance(max_iter=1)])
def test_failure_to_converge_is_an_error(scheme):
    with pytest.raises(ms.NotCertifiedError, match="Raise max_iter"):
        weights(scheme, *draw())


@pytest.mark.parametrize(
    ("scheme", "shape"),
    [
        (ms.KernelDensity(), (20_001, 1)),
        (ms.KMM(), (50_001, 1)),
        (ms.GaussianFit(), (5, 1001)),
        (ms.EntropyBalance(), (5, 2001)),
    ],
)
def test_a_scheme_refuses_beyond_its_limit(scheme, shape):
    X = np.random.default_rng(0).normal(size=shape)
    with pytest.raises(ms.DataError, match=f"{max(shape) - 1:,}"):
        weights(scheme, X, X[:5] + 1)


@each([ms.KLIEP(n_landmarks=30), ms.ULSIF(n_landmarks=30), ms.KMM(n_landmarks=30)])
def test_kernel_schemes_keep_many_categories_sparse(scheme, monkeypatch):
    towns = np.random.default_rng(0).integers(1500, size=(2, 4000))  # smaller tables are dense
    X, T = (
        pd.DataFrame({"x": rows[:, 0], "town": [f"town {code}" for code in codes]})
        for rows, codes in zip(draw(4000, 4000), towns, strict=True)
    )
    tracemalloc.start()
    found = weights(scheme, X, T)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < towns.size * 1500 * 8 / 4  # a quarter of the dense rows
    assert found.std() > 0.2
    monkeypatch.setattr("maxent_shift._samples.encoder._DENSE_CELLS", np.inf)
    assert_allclose(found, weights(scheme, X, T), rtol=1e-6)


@each([ms.GaussianFit(), ms.NaiveProduct(), ms.KLIEP(), ms.ULSIF(), ms.EntropyBalance()])
def test_more_rows_than_are_used_for_tuning(scheme):
    X, T = draw(12_000, 12_000)
    assert np.abs(weights(scheme, X, T) - true_weights(X)).mean() < 0.15
