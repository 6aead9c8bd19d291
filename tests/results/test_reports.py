"""What people read."""

import numpy as np
from clinic import SICK, problem_with
from helpers import Shifted, patients, raw, usual_spec
from numpy.testing import assert_allclose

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


def test_a_two_step_report_shows_the_residual_that_was_certified():
    solution = problem_with(ms.Expect(SICK, value=0.2)).solve(tol=1e-9)
    source = solution.constraints["source"]
    assert source.rows == solution.constraints["expect1"].rows == "the target rows"
    assert_allclose(source.residual, -0.01 * source.multipliers, atol=1e-7)  # a Ridge's optimum
    assert "made its moments drift by up to" in " ".join(source.notes)


def test_an_optimum_names_its_rows():
    one, two = problem_with(), problem_with(ms.Expect(SICK, within=ms.Box(0, 1)))
    first, second = (p.solve().certificate.primal_value for p in (one, two))
    text = " ".join(str(two.solve()).split())
    assert f"{first:.6g} on the source rows, then {second:.6g} on the target rows" in text
    for problem, rows in ((one, "the source rows"), (two, "the target rows")):
        assert f"optimisation on {rows}" in str(problem.solve())
        assert f"optima, on {rows}" in str(problem.compare())
        assert f"optima are on {rows}" in str(problem.path("source", [0.1]))


def test_a_path_calls_a_mean_a_mean():
    problem = problem_with(ms.Expect(SICK, within=ms.Box(0, 1), name="belief"))
    header, line = str(problem.path("belief", [ms.Box(0.1, 0.25)])).splitlines()[1:3]
    assert (header.split()[-2], line.split()[-2]) == ("mean", "0.25")
    assert "|residual|" in str(problem.path("source", [0.1]))


def test_dollar_signs_are_not_typeset_in_a_notebook():
    (X, y), name = patients(80, 0), "from $5 to $9"
    html = usual_spec().set_params(source__name=name).compile(X, y, X_target=X)._repr_html_()
    assert "from <span>$</span>5 to <span>$</span>9" in html
