"""The compiled passes, against SciPy's formulas and against the NumPy that stands in for them."""

import ctypes
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax, softmax

import maxent_shift as ms
from maxent_shift._base import kernels
from maxent_shift._base.blocks import row_products, weighted_rows

pytestmark = pytest.mark.skipif(kernels.library() is None, reason="the kernels were not compiled")
LAYOUTS = {
    "rows": lambda cells: cells,
    "columns": np.asfortranarray,
    "some columns": lambda cells: np.hstack([cells, cells])[:, : cells.shape[1]],
    "some rows": lambda cells: np.asfortranarray(np.vstack([cells, cells]))[: len(cells)],
    "backwards": lambda cells: cells[::-1].copy()[::-1],
}


@st.composite
def matrices(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    shape = draw(st.integers(1, 9) | st.integers(60, 1100)), draw(st.integers(1, 127))
    return draw(st.sampled_from(list(LAYOUTS.values())))(rng.normal(size=shape)), rng


def with_ones(cells):
    return np.column_stack([cells, np.ones(len(cells))])


@given(matrices(), st.integers(1, 8), st.booleans(), st.booleans(), st.sampled_from([1e-3, 1, 15]))
def test_the_loss_and_its_gradient(matrix, order, has_rho, has_offset, size):
    (cells, rng), count = matrix, len(matrix[0])
    coefficients = size * rng.normal(size=(order, cells.shape[1] + 1)) / (cells.shape[1] + 1) ** 0.5
    rho = rng.random(count) if has_rho else None
    offset = rng.normal(size=(order, count)) if has_offset else None
    labels, mass = rng.integers(order + 1, size=count), rng.lognormal(size=count)
    loss, sums = kernels.class_sums(cells, coefficients, rho, offset, labels, mass, 230)
    wide = with_ones(cells) * (rho[:, None] if has_rho else 1)
    logits = np.vstack([np.zeros(count), coefficients @ wide.T + (offset if has_offset else 0)])
    slopes = softmax(logits, axis=0) - np.eye(order + 1)[:, labels]
    assert loss == pytest.approx(-mass @ log_softmax(logits, 0)[labels, range(count)], rel=1e-12)
    np.testing.assert_allclose(sums, (slopes[1:] * mass) @ wide, atol=1e-13 * mass.sum())


def one_row(margin):
    ones, coefficients = np.ones(1), np.array([[margin, 0.0]])
    return kernels.class_sums(ones[None], coefficients, None, None, np.zeros(1, int), ones, 230)


def test_a_row_keeps_all_its_digits_up_to_the_limit():
    for margin in np.linspace(-229.9, 229.9, 2001):
        loss, sums = one_row(margin)
        assert loss == pytest.approx(np.logaddexp(0, margin), rel=1e-15, abs=3e-16)
        assert sums[0, 0] == pytest.approx(1 / (1 + np.exp(-margin)), rel=1e-15, abs=0)


@pytest.mark.parametrize("margin", [230.0, -230.0, 1e300, np.inf, np.nan])
def test_a_wilder_margin_is_left_to_numpy(margin):
    assert one_row(margin) is None


@given(matrices(), st.integers(1, 3))
def test_gram_matrices(matrix, count):
    cells, rng = matrix
    weights, wide = rng.normal(size=(count, len(cells))), with_ones(cells)
    expected = [(wide.T * each) @ wide for each in weights]
    np.testing.assert_allclose(kernels.weighted_grams(cells, weights), expected, atol=1e-11)


@given(st.integers(1, 300), st.integers(1, 8), st.sampled_from(list(LAYOUTS)))
def test_products(width, order, layout):
    rng = np.random.default_rng(width)
    cells = LAYOUTS[layout](rng.normal(size=(100_000 // width + order, width)))
    coefficients, weights = (rng.normal(size=(order, size)) for size in cells.shape[::-1])
    np.testing.assert_allclose(
        row_products(coefficients, cells), coefficients @ cells.T, atol=1e-10
    )
    np.testing.assert_allclose(weighted_rows(weights, cells), weights @ cells, atol=1e-10)


@given(matrices())
def test_the_scan(matrix):
    cells, rng = matrix
    weights = rng.normal(size=len(cells))
    if (found := kernels.column_scan(cells, weights)) is None:
        assert cells.strides[1] != 8
    else:
        expected = [weights @ cells, cells.sum(axis=0), (cells**2).sum(axis=0)]
        np.testing.assert_allclose(found, expected, atol=1e-10)


def test_what_c_cannot_read_is_never_passed_to_it():
    cells = np.ones((8, 8))
    odd = np.frombuffer(bytes(8 * 64 + 1), offset=1).reshape(8, 8)
    for other in (cells.astype(np.float32), cells.astype(">f8"), cells[::2, ::2], odd):
        assert not kernels.serves_grams(other)
    with pytest.raises(ValueError, match="shape"):
        kernels.weighted_grams(cells, np.ones((1, 7)))


def test_a_library_of_another_source_is_not_loaded(tmp_path, monkeypatch):
    folder = shutil.copytree(kernels.Path(kernels.__file__).parent, tmp_path / "base")
    monkeypatch.setattr(kernels, "__file__", str(folder / "kernels.py"))
    assert kernels.library.__wrapped__() is not None
    (folder / "kernels.c").write_text("/* edited */")
    assert kernels.library.__wrapped__() is None


@pytest.mark.parametrize("n_classes", [2, 4])
def test_a_fit_is_the_same_without_them(n_classes, monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60_000, 9))
    y = (X[:, :n_classes] + rng.gumbel(size=(len(X), n_classes))).argmax(axis=1)
    spec = ms.Spec([ms.Match(ms.Intercept() + ms.Linear(), within=ms.Ridge(1e-3))])
    compiled = spec.compile(X, y, X_target=X + 0.1).solve()
    monkeypatch.setattr(kernels, "library", lambda: None)
    problem = spec.compile(X, y, X_target=X + 0.1)
    np.testing.assert_allclose(problem.solve().theta, compiled.theta, atol=1e-10)
    X[777, 3] += 1e-6
    with pytest.raises(ms.DataError, match="changed in place"):
        problem.solve()


@pytest.mark.skipif(shutil.which("cc") is None, reason="there is no compiler")
@pytest.mark.parametrize(
    "flags",
    [
        "-ffast-math",
        "-funsafe-math-optimizations",
        "-ffinite-math-only",
        "-fassociative-math -fno-signed-zeros -fno-trapping-math -U__ASSOCIATIVE_MATH__",
    ],
)
def test_kernels_built_with_loose_arithmetic_are_never_used(flags, tmp_path):
    source, built = Path(kernels.__file__).with_suffix(".c"), tmp_path / "loose.so"
    command = ["cc", "-O1", "-shared", "-fPIC", *flags.split(), source, "-o", built]
    result = subprocess.run(command, capture_output=True, text=True)
    assert "exact rounding" in result.stderr or not ctypes.CDLL(str(built)).is_supported()
