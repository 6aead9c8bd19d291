"""Input that is edited in place after it was read has no effect, or is noticed."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import maxent_shift as ms
from maxent_shift._outcomes.classes import read_labels
from maxent_shift._samples.encoder import array_mean_and_deviation
from maxent_shift._samples.reading import read_samples

LARGE = np.random.default_rng(0).normal(size=(130_001, 4)) * [100, 100, 1e4, 100] + [0, 0, 1e9, 0]


def read(X, X_target=None):
    return read_samples(X, None, None, X_target, read_y=None)


def swap_rows(rows):
    rows[[5, 6]] = rows[[6, 5]]


def swap_columns(rows):
    rows[:, [0, 1]] = rows[:, [1, 0]]


def flip_signs(rows):
    rows[:2, 3] *= -1


def last_cell(rows):
    rows[-1, 0] += 1


def with_gap(rows):
    rows[0, :3] = np.nan
    return rows


@pytest.mark.parametrize("edit", [swap_rows, swap_columns, flip_signs, last_cell])
@pytest.mark.parametrize(
    "store",
    [np.array, np.asfortranarray, np.float32, np.int64, with_gap, lambda M: M.repeat(2, 0)[::2]],
)
def test_any_edit_of_a_large_array_is_noticed(store, edit):
    rows = store(LARGE.copy())
    samples = read(rows)
    assert np.shares_memory(samples.source.matrix, rows)
    samples.check_unchanged()
    edit(rows)
    with pytest.raises(ms.DataError, match="X was changed"):
        samples.check_unchanged()


def test_a_memory_mapped_target_is_watched_and_a_pickle_is_free_of_it(tmp_path):
    target = np.memmap(tmp_path / "rows", np.float64, "w+", shape=LARGE.shape)
    target[:] = LARGE
    samples = read(LARGE[:9], target)
    before = pickle.dumps(samples)
    last_cell(target)
    pickle.loads(before).check_unchanged()
    for edited in (samples, pickle.loads(pickle.dumps(samples))):
        with pytest.raises(ms.DataError, match="X_target was changed"):
            edited.check_unchanged()


@pytest.mark.parametrize("dtype", [float, int])
@pytest.mark.parametrize("wrap", [lambda c: pd.DataFrame(c, copy=False), pl.DataFrame, pa.table])
def test_an_array_inside_a_frame_is_watched(wrap, dtype):
    cells = np.arange(9, dtype=dtype)
    samples = read(wrap({"a": cells}))
    cells[3] = 0
    if samples.source.native["a"].to_numpy()[3] == 3:  # this library made a copy
        samples.check_unchanged()
    else:
        with pytest.raises(ms.DataError, match="changed"):
            samples.check_unchanged()


def test_small_sparse_and_framed_input_is_out_of_reach():
    clean = LARGE[:50]
    array, matrix = clean.copy(), sp.csr_array(clean)
    frame, polars = pd.DataFrame(clean.copy()), pl.DataFrame(clean.copy())
    y, weights = np.arange(50) % 2, np.ones(50)
    found = [
        read_samples(rows, y, weights, rows, read_labels) for rows in (array, matrix, frame, polars)
    ]
    array[0], matrix.data[0], frame.iloc[0, 0], polars[0, 0], y[0], weights[0] = 0, 0, 0, 0, 1, 9
    for samples in found:
        samples.check_unchanged()
        assert (samples.labels.codes[0], samples.weights[0]) == (0, 1)
        for table in (samples.source, samples.target):
            assert_array_equal(table.numbers(), clean)
            native = table.native.toarray() if table.is_sparse else np.asarray(table.native)
            assert_array_equal(native, clean)


@given(st.integers(0, 1000))
def test_the_standardiser_agrees_with_numpy(seed):
    rng = np.random.default_rng(seed)
    values, weights = rng.normal(size=(30, 3)) * [1, 1, 0] + [0, 1e7, 0.1], rng.random(30)
    mean, deviation = array_mean_and_deviation(values, weights)
    assert_allclose(mean, np.average(values, axis=0, weights=weights), atol=1e-12)
    assert_allclose(deviation[:2] ** 2, np.cov(values.T, aweights=weights, ddof=0).diagonal()[:2])
    assert deviation[2] == 0


def test_every_later_call_of_a_problem_notices():
    rows = LARGE.copy()
    match = ms.Match(ms.Linear(), within=ms.Ridge(0.1), name="source")
    problem = ms.Spec([match], weighting=ms.NoShift()).compile(
        rows, rows[:, 0] > 0, X_target=rows[:9]
    )
    flip_signs(rows)
    for call in (
        problem.solve,
        lambda: problem.weighting,
        lambda: problem.bounds(ms.Label(True)),
        lambda: problem.path("source", [ms.Ridge(1)]),
    ):
        with pytest.raises(ms.DataError, match="changed"):
            call()


@pytest.mark.parametrize("wrap", [np.asarray, lambda rows: pd.DataFrame(rows, copy=False)])
def test_filling_a_gap_with_zero_is_noticed(wrap):
    rows = with_gap(LARGE.copy())
    samples = read(wrap(rows))
    if not np.shares_memory(rows, np.asarray(samples.given.native)):
        pytest.skip("without copy on write, pandas has copied the rows")
    rows[0, 1] = 0
    with pytest.raises(ms.DataError, match="X was changed"):
        samples.check_unchanged()
