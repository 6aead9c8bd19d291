"""What people read."""

import numpy as np
import pytest
from clinic import SICK, X, problem_with, risk, y
from helpers import Shifted, patients, raw, usual_spec

import maxent_shift as ms


def test_the_report_holds_moments_sets_multipliers_and_diagnostics():
    data = Shifted()
    solution = data.compile(ms.Match(raw(), within=ms.Ball(0.02), name="source")).solve()
    text, weights = str(solution), 1 / data.ratio(data.X)
    line = next(line for line in text.splitlines() if "x1 [y=1]" in line)
    model, centre, residual, multiplier = map(float, line.split()[2:])
    assert np.isclose(centre, (data.X[:, 1] * data.y).mean(), rtol=1e-3)
    assert np.isclose(model - centre, residual, atol=1e-3)
    assert np.isclose(multiplier, solution.theta[2], rtol=1e-3)
    assert f"{weights.sum() ** 2 / (weights @ weights):.1f} of 150" in text
    for words in ("Ball(0.02)", "gap", "violation", "clipped share", "no statistical guarantee"):
        assert words in text


def test_a_long_constraint_is_cut_short_until_printed_alone():
    solution = Shifted(width=30).compile(ms.Match(raw(), within=ms.Ridge(0.1))).solve()
    assert "19 moments with smaller multipliers are not shown" in str(solution)
    assert str(solution.constraints["match0"]).count("[y=1]") == 31


def test_users_names_stay_text_in_a_notebook():
    (X, y), tag = patients(80, 0), "<script>"
    X, y = X.rename(columns={"age": tag}), np.char.add(y, tag)
    problem = usual_spec().set_params(source__name=tag).compile(X, y, X_target=X)
    results = [problem, problem.solve(), problem.influence(), problem.path(tag, [0.1])]
    for result in [*results, problem.bounds(ms.Label(y[0]))]:
        html = result._repr_html_()
        assert "<table>" in html
        assert "&lt;script&gt;" in html
        assert tag not in html


def test_the_report_shows_each_constraint_on_its_own_rows():
    solution = problem_with(ms.Expect(SICK, value=0.2)).solve()
    source = solution.constraints["source"]
    assert source.moments[0] == pytest.approx(1 - risk(solution, X).mean())
    assert source.centre[0] == pytest.approx((y == "well").mean())
    assert "drift" in str(source)
    assert solution.constraints["expect1"].rows == "the target rows"
