"""Rows far outside both samples, which the ratio alone takes for well-supported ones."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from helpers import patients, usual_spec
from hypothesis import given
from hypothesis import strategies as st

import maxent_shift as ms

X, y = patients(300, 0)
T, _ = patients(300, 1, older=10)
SOLUTION = usual_spec().compile(X, y, X_target=T).solve()


def test_far_blank_and_unknown_rows_have_no_evidence_and_a_warning_says_why():
    rows = T[:5].copy()
    rows.loc[0, "age"] = -150  # on the source's side, where the ratio is highest
    rows.loc[1, ["age", "sex", "dose"]] = np.nan
    rows.loc[2, ["age", "sex"]] = np.nan
    rows.loc[3, "region"] = "moon"
    with pytest.warns(ms.ShiftWarning) as heard:
        assert SOLUTION.in_scope(rows).tolist() == [False, False, True, False, True]
        assert (SOLUTION.evidence(rows) > 0).tolist() == [False, False, True, False, True]
    assert "3 of 5 rows are out of scope" in (message := str(heard[-1].message))
    assert "'age' far outside both samples: 1" in message and "mostly blank: 1" in message


@given(st.integers(0, 10**6), st.sampled_from([np.asarray, sp.csr_array, pd.DataFrame]))
def test_the_edge_is_half_a_range_beyond_both_samples(seed, container):
    rng = np.random.default_rng(seed)
    scale = 10.0 ** rng.integers(-6, 7)
    source, target = rng.random((40, 3)) * scale, (rng.random((30, 3)) + 0.5) * scale
    source[:, 2] = target[:, 2] = 7  # a constant column has no say
    spec = usual_spec(weighting=ms.NoShift())
    solution = spec.compile(
        container(source), np.arange(40) % 2, X_target=container(target)
    ).solve()
    low, high = source[:, 1].min(), target[:, 1].max()
    rows = np.tile([scale, 0, 8], (4, 1))
    rows[:, 1] = low + (high - low) * np.array([-0.51, -0.49, 1.49, 1.51])
    assert solution.in_scope(container(rows)).tolist() == [False, True, True, False]


def test_a_wild_row_does_not_widen_the_scope_and_the_report_counts_it():
    assert "All 300 target rows are in scope" in str(SOLUTION)
    wild = T.assign(age=T.age.mask(T.index == 7, 400).mask(T.index == 9, 950))
    solution = usual_spec().compile(X, y, X_target=wild).solve()
    assert np.flatnonzero(~solution.in_scope(wild)).tolist() == [7, 9]
    assert "2 of 300 target rows are out of scope ('age' far" in str(solution)


def test_a_rare_flag_is_not_wild():
    rows = X.assign(flag=1.0 * (X.index == 3))
    assert usual_spec(weighting=ms.NoShift()).compile(rows, y).solve().in_scope(rows).all()


def test_the_scope_is_saved_and_a_revision_keeps_it(tmp_path):
    rows = T[:2].assign(age=[50, 400])
    SOLUTION.update(rows, ["sick", "well"]).save(tmp_path / "model")
    assert ms.load(tmp_path / "model").in_scope(rows).tolist() == [True, False]


def test_a_file_without_a_scope_says_so():
    old = ms.load(Path(__file__).parents[1] / "fixtures/format-1/ulsif.zip")
    expected = Path(__file__).parents[1] / "fixtures/format-1/expected.json"
    rows = pd.DataFrame(json.loads(expected.read_text())["rows"])
    assert (old.evidence(rows) > 0).all()
    with pytest.raises(ms.DataError, match="holds no scope"):
        old.in_scope(rows)
