"""What an Expect states: the mean of a feature, by group, over a population."""

import numpy as np
import pandas as pd
import pytest
from clinic import BANDS, SICK, T, X, problem_with, risk, y
from helpers import WAYS, patients
from numpy.testing import assert_allclose
from promised import probability_tolerance

import maxent_shift as ms

BAND = pd.cut(T.age, [-np.inf, 45, 55, 65, np.inf], right=False)


@pytest.mark.parametrize("way", WAYS)
def test_an_order_is_imposed_on_group_means(way):
    solution = problem_with(ms.Expect(SICK, within=ms.Decreasing(), by=BANDS)).solve(**way)
    means = risk(solution).groupby(BAND, observed=True).mean()
    assert np.diff(means).max() == pytest.approx(0, abs=2 * probability_tolerance(solution))
    assert (
        not problem_with(ms.Expect(SICK, within=ms.Increasing(), by=BANDS))
        .solve(**way)
        .constraints["expect1"]
        .binding
    )


def test_statements_alone_give_the_closed_form():
    spec = ms.Spec([ms.Expect(SICK, value=[0.1, 0.6], by="sex")], weighting=ms.NoShift())
    assert_allclose(
        risk(spec.compile(X, y, X_target=T).solve(tol=1e-10)), np.where(T.sex == "F", 0.1, 0.6)
    )


def test_rows_outside_the_bins_are_mentioned():
    with pytest.warns(
        ms.ShiftWarning, match=f"{(T.age >= 70).sum()} of 200 target rows in no group"
    ):
        problem_with(ms.Expect(SICK, within=ms.Increasing(), by=ms.Bins("age", [0, 50, 70])))


def test_a_mean_of_a_column_is_in_its_own_units():
    product = ms.Linear("age", scale=False) * ms.Label("well")
    solution = problem_with(ms.Expect(product, value=30)).solve(tol=1e-8)
    assert (T.age * (1 - risk(solution))).mean() == pytest.approx(30, abs=1e-5)


@pytest.mark.parametrize("way", WAYS)
def test_another_populations_mean_binds_the_reweighted_source_rows(way):
    study = patients(300, 2, older=-5)[0]
    solution = problem_with(ms.Expect(SICK, value=0.2, over=ms.Generalization(sample=study))).solve(
        **way
    )
    to_target, to_study = (ms.Discriminator().fit(rows, X_target=T) for rows in (X, study))
    weights = to_study.source_over_target(X) / to_target.source_over_target(X)
    assert np.average(risk(solution, X), weights=weights) == pytest.approx(
        0.2, abs=probability_tolerance(solution)
    )
    report = solution.constraints["expect1"]
    assert report.sample_moments == pytest.approx(risk(solution, study).mean())
    assert "reweighted source rows" in str(report)
