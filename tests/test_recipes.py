"""The recipes of docs/specs.md, as printed there, against programs written by hand."""

from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logit
from test_docs import BLOCK, ROOT

import maxent_shift as ms

ERROR = 5e-4  # twice the largest certified step, and as much again for Clarabel


@pytest.fixture(scope="module")
def page():
    text, namespace = (ROOT / "docs/specs.md").read_text("utf-8"), {}
    for block in BLOCK.findall(text):
        exec(block, namespace)
    return SimpleNamespace(**namespace)


def risk(solution, rows):
    return solution.predict_proba(rows)[:, 0]


def nearest(prior, mass, payment=lambda p: 0, limits=lambda p: []):
    """The risks nearest to a prior's in weighted KL divergence."""
    p = cp.Variable(len(prior))
    divergence = mass @ (cp.rel_entr(p, prior) + cp.rel_entr(1 - p, 1 - prior))
    cp.Problem(cp.Minimize(len(prior) * (divergence + payment(p))), limits(p)).solve("CLARABEL")
    return p.value


def masses(rows, target):
    return ms.Discriminator().fit(rows, X_target=target).importance_weights_ / len(rows)


def standardised(rows, target):
    both = pd.concat([rows, target])[["age", "latitude"]]
    numbers = (rows[["age", "latitude"]] - both.mean()) / both.std(ddof=0)
    return np.column_stack([np.ones(len(rows)), numbers, pd.get_dummies(rows.sex)]).astype(float)


def test_a_belief_with_a_standard_error(page):
    rows = page.X_target
    expected = nearest(
        risk(page.model, rows),
        np.full(len(rows), 100 / len(rows)),
        lambda p: cp.square(cp.mean(p) - 0.25) / (2 * 0.03**2),
    )
    assert_allclose(risk(page.weighed, rows), expected, atol=ERROR)


def test_a_published_score_and_several_sources(page):
    cases = [
        (page.close_to_it, page.X, page.y, page.published(page.X)[:, 0], 0.01),
        (page.both, page.X_near, page.y_near, risk(page.model, page.X_near), 0.05),
    ]
    for solution, rows, labels, prior, strength in cases:
        columns, sick = standardised(rows, page.X_target) / len(rows), labels == "sick"
        expected = nearest(
            prior,
            masses(rows, page.X_target),
            lambda p, c=columns, y=sick, s=strength: cp.sum_squares((p - y) @ c) / (2 * s),
        )
        assert_allclose(risk(solution, rows), expected, atol=ERROR)


def test_a_published_odds_ratio(page):
    rows, mass = page.X, masses(page.X, page.X_target)
    columns = standardised(rows, page.X_target)[:, :3] * mass[:, None]
    prior = expit(np.log(2.5) * (rows.sex == "M").to_numpy())
    expected = nearest(prior, mass, limits=lambda p: [(p - (page.y == "sick")) @ columns == 0])
    assert_allclose(risk(page.with_odds_ratio, rows), expected, atol=ERROR)
    men, women = (logit(risk(page.with_odds_ratio, rows.assign(sex=sex))) for sex in "MF")
    assert_allclose(men - women, np.log(2.5))


def test_risk_rises_for_every_row(page):
    for sex in "FM":
        ageing = pd.DataFrame({"age": np.arange(10, 100), "latitude": 50, "sex": sex})
        risks = risk(page.monotone, ageing)
        assert np.diff(risks).min() >= -1e-12
        assert risks[-1] > risks[0] + 0.5


def test_each_kind_of_statement_holds_as_the_page_says(page):
    rows = page.X_target

    def told(statement):
        return risk(page.model.given(statement, X_target=rows), rows)

    def by_sex(statement):
        return pd.Series(told(statement)).groupby(rows.sex).mean()

    assert_allclose(by_sex(page.by_sex), [0.3, 0.45], atol=ERROR)
    assert np.ptp(by_sex(page.parity)) <= 0.05 + ERROR
    assert_allclose(np.average(rows.age, weights=told(page.age_of_the_sick)), 63, atol=ERROR)
    overriding = page.compiled(
        page.labels, page.prevalence, page.older_women, statements="override"
    )
    assert_allclose(risk(overriding.solve(), rows), risk(page.told, rows), atol=ERROR)


def test_label_shift(page):
    score, rows = risk(page.unshifted, page.ward), page.ward
    sick, well = (risk(page.unshifted, page.X[page.y == k]).mean() for k in ("sick", "well"))

    def payment(p):
        means = cp.hstack([p @ (score - sick), (1 - p) @ (score - well)]) / len(rows)
        return cp.sum_squares(means) / 2e-4

    expected = nearest(score, np.full(len(rows), 1 / len(rows)), payment)
    assert_allclose(risk(page.relabelled, rows), expected, atol=ERROR)
    before = (page.y == "sick").mean()
    truth = before / (before + 0.25 * (1 - before))
    assert abs(expected.mean() - truth) < abs(score.mean() - truth) / 2


def test_known_label_noise(page):
    rows, columns = page.X, page.columns(page.X) / len(page.X)

    def payment(p):
        recorded_sick = 0.9 * p + 0.05 * (1 - p)
        return cp.sum_squares((recorded_sick - (page.y == "sick")) @ columns / 0.85) / (2 * 0.01)

    expected = nearest(np.full(len(rows), 0.5), masses(rows, page.X_target), payment)
    assert_allclose(risk(page.denoised, rows), expected, atol=ERROR)
