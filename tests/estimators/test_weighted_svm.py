import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_breast_cancer, make_classification
from sklearn.preprocessing import scale
from sklearn.svm import SVC

import maxent_shift as ms


def rows(n_classes=2, size=90):
    X, y = make_classification(
        size, 4, n_informative=3, n_redundant=0, n_classes=n_classes, flip_y=0.1, random_state=0
    )
    return X + 1, y


def squared(left, right):
    return (1 + left @ right.T) ** 2


KERNELS = [
    {"kernel": "linear"},
    {"kernel": "rbf"},
    {"kernel": "rbf", "gamma": "auto", "C": 20},
    {"kernel": "poly", "degree": 2, "coef0": 1, "gamma": 0.2},
    {"kernel": squared, "C": 0.05},
]


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("options", KERNELS)
def test_agrees_with_svc_under_the_same_weights(options, n_classes):
    X, y = rows(n_classes)
    new = np.random.default_rng(0).normal(1, size=(60, 4))
    ours = ms.WeightedSVM(ms.IWPL(), **options).fit(X, y)
    theirs = SVC(tol=1e-9, **options).fit(X, y, ms.IWPL().fit(X, y).importance_weights_)
    assert_allclose(ours.decision_function(new), theirs.decision_function(new), atol=1e-3)
    assert_array_equal(ours.predict(new), theirs.predict(new))
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-3)
    if options["kernel"] == "linear":
        assert_allclose(ours.coef_, theirs.coef_, atol=1e-3)
    else:
        assert not hasattr(ours, "coef_")


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("options", KERNELS[:2])
def test_both_cvxpy_forms_have_the_certificates_value(options, n_classes):
    X, y = rows(n_classes)
    svm = ms.WeightedSVM(**options)
    problem = svm.compile(X, y, X_target=X + 0.3)
    assert not hasattr(svm, "classes_")
    certificate = svm.fit(X, y, X_target=X + 0.3).certificate_
    assert certificate.certified
    assert problem.primal.solve("CLARABEL") == pytest.approx(certificate.primal_value, rel=1e-6)
    assert problem.dual.solve("CLARABEL") == pytest.approx(certificate.dual_value, rel=1e-6)


@pytest.mark.parametrize("sizes", [[2] * 15, [1500, 30, 20, 25]], ids=["many", "one tall"])
def test_agrees_with_svc_on_classes_of_any_size(sizes):
    rng = np.random.default_rng(0)
    y = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    X = rng.normal(size=(len(y), 3)) + 2 * rng.normal(size=(len(sizes), 3))[y]
    ours = ms.WeightedSVM(ms.NoShift()).fit(X, y)
    # Two copies of a row at half the cost are the same problem, and spare SVC's warning.
    theirs = SVC(kernel="linear", C=0.5, tol=1e-9).fit(np.tile(X, (2, 1)), np.tile(y, 2))
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-3)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 10_000), st.sampled_from(KERNELS), st.integers(2, 7), st.floats(-1, 0.5))
def test_decision_values_agree_with_svc_on_random_problems(seed, options, n_classes, log_cost):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.repeat(np.arange(n_classes), rng.integers(3, 25, n_classes)))
    X = rng.normal(size=(len(y), 4)) + rng.normal(size=(n_classes, 4))[y]
    weights, new = rng.lognormal(size=len(y)), rng.normal(size=(30, 4))
    options = {"gamma": 0.3} | options | {"C": 10**log_cost}  # "scale" would count the weights
    ours = ms.WeightedSVM(ms.NoShift(), **options).fit(X, y, weights)
    theirs = SVC(tol=1e-9, decision_function_shape="ovo", **options).fit(X, y, weights)
    # A margin of about zero could cast its vote either way.
    clear = new[abs(theirs.decision_function(new)).reshape(len(new), -1).min(axis=1) > 1e-3]
    expected = theirs.set_params(decision_function_shape="ovr").decision_function(clear)
    assert_allclose(ours.decision_function(clear), expected, atol=1e-3, rtol=1e-3)


@pytest.fixture
def without_clarabel(monkeypatch):
    monkeypatch.delattr("maxent_shift._estimators.svm_solver._by_clarabel")


@pytest.mark.parametrize(("n_classes", "apart"), [(2, 0.3), (2, 5), (3, 1)])
def test_tall_linear_problems_agree_with_svc(n_classes, apart, without_clarabel):
    rng, y = np.random.default_rng(0), np.arange(900 * n_classes) % n_classes
    X = rng.normal(size=(len(y), 4)) + apart * rng.normal(size=(n_classes, 4))[y]
    weights = rng.lognormal(size=len(y))
    ours = ms.WeightedSVM(ms.NoShift()).fit(X, y, weights)
    theirs = SVC(kernel="linear", tol=1e-8).fit(X, y, weights)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-3)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-3)


def test_hundreds_of_rows_on_the_margin_reach_a_tight_gap(without_clarabel):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(500, 1000)), np.arange(500) % 2
    ours = ms.WeightedSVM(ms.NoShift(), tol=1e-8).fit(X, y)
    assert_allclose(ours.coef_, SVC(kernel="linear", tol=1e-8).fit(X, y).coef_, atol=1e-6)


@pytest.mark.parametrize("width", [150, 60_000], ids=["held dense", "held sparse"])
@pytest.mark.parametrize("options", [{"kernel": "linear"}, {"kernel": "poly", "degree": 5}])
def test_many_classes_of_mostly_zero_rows_agree_with_svc(options, width):
    rng, y = np.random.default_rng(0), np.arange(120) % 6
    X = sp.csr_matrix(rng.random((120, 150)) * (rng.random((120, 150)) < 0.1))
    X.resize(120, width)
    options = options | {"gamma": 0.3, "coef0": 1}
    ours = ms.WeightedSVM(ms.NoShift(), **options).fit(X, y)
    theirs = SVC(tol=1e-8, **options).fit(X, y)
    assert_array_equal(ours.predict(X), theirs.predict(X))
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-4)


def test_a_kernel_certifies_with_most_of_2000_rows_on_the_margin(without_clarabel):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(2000, 20)), rng.integers(2, size=2000)
    ours = ms.WeightedSVM(ms.NoShift(), kernel="rbf", C=100).fit(X, y)
    theirs = SVC(C=100, tol=1e-9).fit(X, y)
    assert_allclose(ours.decision_function(X[:50]), theirs.decision_function(X[:50]), atol=1e-4)


def test_two_rows_by_hand():
    svm = ms.WeightedSVM(ms.NoShift(), C=10).fit([[1.0], [5.0]], ["no", "yes"])
    assert_allclose([svm.coef_[0, 0], svm.intercept_[0]], [0.5, -1.5])
    assert svm.certificate_.primal_value == pytest.approx(0.125)


@pytest.mark.parametrize("factor", [1, 1e4])
def test_certifies_on_columns_of_unlike_sizes(factor):
    X, y = load_breast_cancer(return_X_y=True)
    X[:, 3] *= factor
    svm = ms.WeightedSVM(ms.IWPL(scale=True)).fit(X, y)
    losses = np.maximum(1 - (2 * y - 1) * svm.decision_function(X), 0)
    value = (svm.coef_**2).sum() / 2 + svm.weighting_.importance_weights_ @ losses
    assert svm.certificate_.primal_value == pytest.approx(value, rel=1e-9)
    assert abs(svm.certificate_.gap) <= 1e-6 * value


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 10_000), st.sampled_from(["linear", "rbf"]), st.floats(-3, 3))
def test_degenerate_problems_reach_the_value_of_the_cvxpy_dual(seed, kernel, log_cost):
    rng = np.random.default_rng(seed)
    X, y, counts = rng.integers(0, 3, (20, 2)), np.arange(20) % 2, 10 ** rng.uniform(-2, 1, 20)
    svm = ms.WeightedSVM(ms.NoShift(), kernel=kernel, C=10**log_cost).fit(X, y, counts)
    expected = svm.compile(X, y, counts).dual.solve("CLARABEL", tol_gap_abs=1e-11)
    assert svm.certificate_.primal_value == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_an_offset_never_matters_and_units_do_not_when_scaled(kernel):
    X, y = rows()

    def margins(table, **options):
        svm = ms.WeightedSVM(ms.NoShift(), kernel=kernel, gamma=0.2, **options)
        return svm.fit(table, y).decision_function(table)

    assert_allclose(margins(X + 1e9), margins(X), atol=1e-4)
    assert_allclose(margins(X * [1e6, 1, 1, 1e-6], scale=True), margins(scale(X)), atol=1e-7)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_wide_sparse_rows_stay_sparse_and_agree_with_svc(kernel):
    rng = np.random.default_rng(0)
    cells = (rng.random(6000), (np.arange(6000) % 300, rng.zipf(1.3, 6000) % 20_000))
    X, y = sp.csr_matrix(cells, shape=(300, 20_000)), np.arange(300) % 2
    X.sum_duplicates()  # SciPy 1.13.0 leaves them in, and SVC would misread them
    ours = ms.WeightedSVM(ms.NoShift(), kernel=kernel).fit(X, y)
    assert ours._form.sparse
    expected = SVC(kernel=kernel, tol=1e-8).fit(X, y).decision_function(X)
    assert_allclose(ours.decision_function(X), expected, atol=1e-3)
    assert_allclose(ours.decision_function(X[:2].toarray()), expected[:2], atol=1e-3)


def test_a_sigmoid_kernel_fits_with_a_warning_and_has_no_convex_form():
    X, y = rows()
    svm = ms.WeightedSVM(ms.NoShift(), kernel="sigmoid", gamma=0.02)
    with pytest.warns(ms.ShiftWarning, match="stationary point"):
        svm.fit(X, y)
    expected = SVC(kernel="sigmoid", gamma=0.02, tol=1e-8).fit(X, y).decision_function(X)
    assert_allclose(svm.decision_function(X), expected, atol=1e-3)
    with pytest.raises(ms.SpecError, match="not convex"):
        _ = svm.compile(X, y).dual


def test_an_uncertified_fit_is_an_error_and_leaves_no_model():
    X, y = rows()
    svm = ms.WeightedSVM(ms.NoShift(), kernel="poly").fit(X, y)
    with pytest.raises(ms.NotCertifiedError, match="scale=True"):
        svm.fit(X + 1e9, y)
    assert not hasattr(svm, "certificate_")
    with pytest.raises(Exception, match="not fitted"):
        svm.predict(X)


@pytest.mark.parametrize(
    "options",
    [{"C": 0}, {"kernel": "precomputed"}, {"gamma": "wide"}, {"degree": 1.5}, {"tol": -1}],
)
def test_a_bad_option_is_named(options):
    with pytest.raises(ms.SpecError, match=next(iter(options))):
        ms.WeightedSVM(ms.NoShift(), **options).fit(*rows())
