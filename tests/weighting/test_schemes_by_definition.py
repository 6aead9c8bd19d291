"""Each scheme against its own definition, worked out by another route."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, PolynomialFeatures, scale
from sklearn.svm import LinearSVC

import maxent_shift as ms
from maxent_shift._data.reading import read_table

pytestmark = pytest.mark.filterwarnings("error")


def draw(n=40, m=35, width=2):
    rng = np.random.default_rng(0)
    return rng.normal(size=(n, width)), 0.8 * rng.normal(size=(m, width)) + 0.4


def kernels(X, T, bandwidth):
    """Source rows and target rows against all rows, on columns standardised together."""
    return np.split(rbf_kernel(scale(np.vstack([X, T])), gamma=0.5 / bandwidth**2), [len(X)])


def fitted_normal(rows):
    return stats.multivariate_normal(rows.mean(axis=0), np.cov(rows.T, bias=True))


def log_target_density(fitted, rows):
    return fitted._ratio.model.log_target_density(read_table(rows, "rows"))


def test_gaussian_fit_is_the_quotient_of_fitted_normals():
    X, T = (rows * [1, 300] + [0, 5000] for rows in draw())
    fitted = ms.GaussianFit(pooling=0, shrinkage=0).fit(X, X_target=T)
    expected = fitted_normal(X).pdf(T) / fitted_normal(T).pdf(T)
    assert_allclose(fitted.source_over_target(T), expected, rtol=1e-5)
    assert_allclose(log_target_density(fitted, T), fitted_normal(T).logpdf(T), atol=1e-5)


def test_generalizing_to_the_fitted_source_density_is_the_source():
    X, T = draw()
    y, scheme = X[:, 0] > X[:, 1], ms.GaussianFit(pooling=0, shrinkage=0)
    plain, general = (
        ms.Spec([ms.Match(ms.Linear(), within=ms.Ridge(0.1), over=over)], weighting=scheme)
        .compile(X, y, X_target=T)
        .solve()
        .predict_proba(T)
        for over in (ms.Source(), ms.Generalization(fitted_normal(X)))
    )
    assert_allclose(general, plain, atol=1e-5)


@pytest.mark.parametrize("scheme", [ms.GaussianFit, ms.KernelDensity])
def test_there_is_no_density_once_a_column_is_dropped(scheme):
    X, T = (np.insert(rows, 0, 1, axis=1) for rows in draw())
    with pytest.raises(NotImplementedError):
        log_target_density(scheme().fit(X, X_target=T), T)


def test_a_kernel_density_has_unit_mass_and_its_samples_mean_and_variance():
    X, T = (50 * rows + 7 for rows in draw(width=1))
    grid = np.linspace(-400, 400, 4001)
    fitted = ms.KernelDensity(bandwidth=0.3, clip=None).fit(X, X_target=T)
    density = np.exp(log_target_density(fitted, grid[:, None]))
    mass, mean = (integrate.trapezoid(density * grid**power, grid) for power in (0, 1))
    assert_allclose([mass, mean], [1, T.mean()], rtol=1e-6)
    variance = integrate.trapezoid(density * (grid - mean) ** 2, grid)
    assert min(T.var(), X.var()) * 0.999 <= variance <= max(T.var(), X.var())  # it may be pooled


@pytest.mark.parametrize("scheme", [ms.KernelDensity, ms.NaiveProduct, ms.KLIEP, ms.ULSIF, ms.KMM])
def test_a_shift_that_leaves_mean_and_variance_alone_is_found(scheme):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 1))
    T = rng.choice([-0.95, 0.95], (1500, 1)) + 0.31 * rng.normal(size=(1500, 1))
    truth = stats.norm.pdf(X, [-0.95, 0.95], 0.31).mean(axis=1) / stats.norm.pdf(X[:, 0])
    found = scheme().fit(X, X_target=T).importance_weights_
    assert np.abs(found - truth).mean() < 0.3 * np.abs(1 - truth).mean()


@pytest.mark.parametrize("names", [["a", "b", "c"], [0, 1, 2]])
def test_naive_product_with_known_marginals_is_appendix_c(names):
    rng = np.random.default_rng(0)
    known = {column: rng.dirichlet([5, 5, 5]) for column in "uv"}
    X = pd.DataFrame({column: rng.choice(names, 100, p=known[column]) for column in "uv"})
    T = pd.DataFrame({column: rng.choice(names, 300) for column in "uv"})
    marginals = {column: pd.Series(known[column], names) for column in "uv"}
    expected = np.ones(len(T))
    for column in "uv":
        source = (marginals[column] + X[column].value_counts(normalize=True)) / 2
        expected *= T[column].map(source / T[column].value_counts(normalize=True)).to_numpy()
    scheme = ms.NaiveProduct(source_marginals=marginals, clip=(1e-4, 1))
    with pytest.warns(ms.ShiftWarning, match="clipped"):
        scheme.fit(X, X_target=T)
    assert_allclose(scheme.source_over_target(T), np.clip(expected, 1e-4, 1))


def test_naive_product_ignores_a_monotone_change_and_a_new_level():
    X, T = draw(500, 500)
    plain = ms.NaiveProduct().fit(X, X_target=T).importance_weights_
    skewed = ms.NaiveProduct().fit(np.exp(3 * X), X_target=np.exp(3 * T)).importance_weights_
    assert_allclose(skewed, plain, rtol=0.05)
    X, T = (pd.DataFrame({"c": np.where(rows[:, 0] > 0, "p", "n")}) for rows in (X, T))
    fitted = ms.NaiveProduct().fit(X, X_target=T)
    with pytest.warns(ms.ShiftWarning, match="not seen in fitting"):
        assert fitted.source_over_target(pd.DataFrame({"c": ["other"]})) == 1


def test_kliep_reaches_the_optimum_that_cvxpy_finds():
    X, T = draw()
    source, target = (np.insert(k[:, len(X) :], 0, 1, axis=1) for k in kernels(X, T, 0.8))
    parts = cp.Variable(len(T) + 1, nonneg=True)
    means = (source.sum(axis=0) + target.mean(axis=0)) / (len(X) + 1)
    cp.Problem(cp.Maximize(cp.sum(cp.log(target @ parts))), [means @ parts == 1]).solve("CLARABEL")
    fitted = ms.KLIEP(bandwidth=0.8, clip=None).fit(X, X_target=T)
    assert_allclose(1 / fitted.source_over_target(T), target @ parts.value, rtol=2e-3)


@pytest.mark.parametrize("relative", [0, 0.3])
def test_ulsif_is_the_closed_form_with_a_kernel_on_every_row(relative):
    X, T = draw()
    gram = np.vstack(kernels(X, T, 0.7)) + 1
    source, target = np.repeat(np.diag([1 / len(X), 1 / len(T)]), [len(X), len(T)], axis=1)
    base = (1 - relative) * source + relative * target
    expected = 1 + gram @ np.linalg.solve(base[:, None] * gram + 0.05 * np.eye(75), target - base)
    fitted = ms.ULSIF(relative=relative, bandwidth=0.7, penalty=0.05).fit(X, X_target=T)
    found = 1 / fitted.source_over_target(np.vstack([X, T]))
    assert_allclose(found, np.maximum(expected, 0.01), atol=1e-3)


def test_relative_ulsif_estimates_the_bounded_weight():
    rng = np.random.default_rng(0)
    X, T = rng.normal(size=(2000, 1)), rng.normal(1.5, size=(1000, 1))
    plain = np.exp(1.5 * T[:, 0] - 1.5**2 / 2)
    found = 1 / ms.ULSIF(relative=0.25).fit(X, X_target=T).source_over_target(T)
    assert found.max() <= 4 + 1e-12
    assert np.abs(found - plain / (0.25 * plain + 0.75)).mean() < 0.2


def test_kmm_solves_the_full_quadratic_program():
    X, T = draw()
    source, _ = kernels(X, T, 0.7)
    shares = cp.Variable(len(X))  # the weights over n
    distance = cp.quad_form(shares, cp.psd_wrap(source[:, : len(X)]))
    distance -= 2 * source[:, len(X) :].mean(axis=1) @ shares
    bounds = [cp.sum(shares) == 1, len(X) * shares >= 1 / 3, len(X) * shares <= 3]
    objective = distance + 1e-3 * len(X) * cp.sum_squares(shares)
    cp.Problem(cp.Minimize(objective), bounds).solve(
        "CLARABEL", tol_gap_abs=1e-12, tol_gap_rel=1e-12
    )
    found = ms.KMM(bandwidth=0.7, penalty=1e-3, bound=3).fit(X, X_target=T).importance_weights_
    assert_allclose(found, len(X) * shares.value, atol=1e-3)
    assert_allclose([found.min(), found.max()], [1 / 3, 3])


@pytest.mark.parametrize(
    ("features", "values"),
    [
        (None, lambda rows: rows),
        (ms.Intercept() + ms.Moments(2), lambda rows: np.hstack([rows, rows**2])),
        (ms.Feature(lambda rows: rows[:, 0] > 0), lambda rows: 1.0 * (rows[:, :1] > 0)),
    ],
)
def test_entropy_balance_is_the_primal_optimum(features, values):
    X, T = draw(80)
    shares = cp.Variable(len(X))
    balanced = [cp.sum(shares) == 1, shares @ values(X) == values(T).mean(axis=0)]
    cp.Problem(cp.Maximize(cp.sum(cp.entr(shares))), balanced).solve("CLARABEL")
    found = ms.EntropyBalance(features, clip=None).fit(X, X_target=T).importance_weights_
    assert_allclose(found, len(X) * shares.value, atol=2e-3)
    assert_allclose(found @ values(X) / len(X), values(T).mean(axis=0), atol=1e-7)


def test_entropy_balance_names_what_it_cannot_balance():
    X, T = draw(300, 300)
    X = pd.DataFrame({"x": X[:, 0], "site": "old"})
    T = pd.DataFrame({"x": T[:, 0], "site": ["old"] * 299 + ["new"]})
    with pytest.raises(ms.DataError, match="site=new"):
        ms.EntropyBalance(penalty=0).fit(X, X_target=T)
    with pytest.warns(ms.ShiftWarning, match="site=new.*loosely"):
        loose = ms.EntropyBalance().fit(X, X_target=T)
    assert np.average(X.x, weights=loose.importance_weights_) == pytest.approx(T.x.mean(), abs=0.1)


def test_entropy_balance_drives_out_a_level_that_the_target_lacks():
    X, T = pd.DataFrame({"c": list("aabbc")}), pd.DataFrame({"c": list("abbb")})
    found = ms.EntropyBalance(clip=None).fit(X, X_target=T).importance_weights_
    assert_allclose(found, [0.625, 0.625, 1.875, 1.875, 0], atol=1e-6)


def test_entropy_balance_refuses_a_feature_that_reads_other_rows():
    X, T = draw()
    with pytest.raises(ms.SpecError, match="other rows"):
        ms.EntropyBalance(ms.Feature(lambda rows: rows - rows.mean(axis=0))).fit(X, X_target=T)


@pytest.mark.parametrize(
    "classifier",
    [
        GaussianNB(),
        make_pipeline(
            PolynomialFeatures(2),
            FunctionTransformer(lambda X: X * 1e-3**0.5),
            LogisticRegression(),
        ),
        make_pipeline(PolynomialFeatures(2), LinearSVC()),
        KNeighborsClassifier(150),
        GridSearchCV(GaussianNB(), {"var_smoothing": [1e-9, 1e-3]}, cv=2),
        HistGradientBoostingClassifier(max_depth=2, max_iter=25),
    ],
    ids=["bayes", "timid", "hinge", "takes no weights", "search", "boosting"],
)
def test_any_classifier_is_calibrated_to_the_true_ratio(classifier):
    X, T = draw(2400, 800)
    truth = (stats.norm.pdf(X, 0.4, 0.8) / stats.norm.pdf(X)).prod(axis=1)
    found = ms.Discriminator(classifier).fit(X, X_target=T).importance_weights_
    assert found.mean() == pytest.approx(1, abs=0.07)
    assert np.abs(found - truth).mean() < 0.5 * np.abs(1 - truth).mean()
    assert not hasattr(classifier, "classes_")


def test_a_forest_that_memorises_gets_a_warning_and_a_seed():
    X, T = draw(200, 200)
    with pytest.warns(ms.ShiftWarning) as caught:
        first, second = (
            ms.Discriminator(RandomForestClassifier(10)).fit(X, X_target=T) for _ in range(2)
        )
    assert "memorised" in str(caught[0].message)
    assert_allclose(first.importance_weights_, second.importance_weights_, rtol=0)


@pytest.mark.parametrize(
    "classifier",
    [
        HistGradientBoostingClassifier(max_iter=20),
        make_pipeline(make_column_transformer((OneHotEncoder(), ["site"])), LogisticRegression()),
    ],
    ids=["counts rows in a leaf", "picks columns by name"],
)
def test_a_classifier_learns_from_few_distinct_rows(classifier):
    X = pd.DataFrame({"site": np.repeat(["a", "b"], [800, 200])})
    T = pd.DataFrame({"site": np.repeat(["a", "b"], [200, 300])})
    found = ms.Discriminator(classifier).fit(X, X_target=T).importance_weights_
    assert_allclose(found[[0, -1]], [0.5, 3], rtol=0.05)


def test_calibration_refuses_a_regressor_and_a_single_row():
    X, T = draw()
    with pytest.raises(ms.SpecError, match="classifier"):
        ms.Discriminator(Ridge()).fit(X, X_target=T)
    with pytest.raises(ms.DataError, match="so few"):
        ms.Discriminator(GaussianNB()).fit(X, X_target=T[:1])


def test_a_discriminator_on_features_is_logistic_regression_on_their_values():
    rng = np.random.default_rng(0)
    source, target = rng.normal(size=(200, 2)), rng.normal(0, 0.6, size=(200, 2))
    scheme = ms.Discriminator(features=ms.Feature(np.square)).fit(source, X_target=target)
    both, is_source = np.vstack([source, target]) ** 2, np.arange(400) < 200
    odds = np.exp(LogisticRegression(tol=1e-10).fit(both, is_source).decision_function(both))
    assert_allclose(scheme.source_over_target(target), odds[200:], rtol=1e-4)
