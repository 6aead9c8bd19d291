"""Estimates under hidden selection, against closed forms and a linear program."""

import copy
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from helpers import patients
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.optimize import linprog
from scipy.special import expit

import maxent_shift as ms
from maxent_shift import plot

pytestmark = pytest.mark.filterwarnings("error::maxent_shift.ShiftWarning")
PLAIN = {"X_target": None, "weighting": ms.NoShift()}
NO_NOISE = 1e-9  # the level at which an interval is just the range of estimates
(X, y), (T, _) = patients(400, 0), patients(500, 1, older=5)
COST = X.age.to_numpy() / 10 + np.random.default_rng(2).normal(size=len(X))
BLANK = np.zeros((400, 1))


def ends(found):
    return np.array([found.lower, found.upper])


def by_linear_program(cells, values, weights, target, gamma):
    """Each row's mass moves within a factor of gamma, and each cell keeps its target share."""
    inside = cells == np.arange(len(target))[:, None]
    mass = weights * (target / (inside @ weights))[cells]
    rules = {"A_eq": inside, "b_eq": target, "bounds": np.c_[mass / gamma, mass * gamma]}
    return [sign * linprog(sign * values, **rules).fun for sign in (1, -1)]


@pytest.mark.parametrize("kind", ["share", "number"])
@pytest.mark.parametrize("given", ["rows", "margins"])
def test_the_range_is_that_of_a_linear_program(kind, given):
    rng, target = np.random.default_rng(0), np.array([0.2, 0.3, 0.5])
    cells, weights = rng.integers(3, size=2400), rng.uniform(1, 3, 2400)
    values = cells + (1 + cells) * rng.exponential(size=2400)
    values = 1.0 * (values > 3) if kind == "share" else values
    rows = pd.DataFrame({"cell": np.array(list("abc"))[cells]})
    theirs = {"X_target": ms.Margins({"cell": dict(zip("abc", target, strict=True))})}
    if given == "rows":
        many = pd.DataFrame({"cell": list("abc") * 500})
        theirs = {"X_target": many, "target_weight": np.tile(target, 500)}
    found = ms.estimate_mean(rows, values, gamma=2, level=NO_NOISE, design_weight=weights, **theirs)
    expected = by_linear_program(cells, values, weights, target, 2)
    assert_allclose(ends(found), expected, atol=0.01 * np.ptp(expected))


@pytest.mark.parametrize("gamma", [1.5, 4])
def test_a_normal_mean_with_uneven_noise_has_its_closed_form(gamma):
    rng = np.random.default_rng(0)
    rows, target = rng.normal(size=(6000, 2)), rng.normal(0.3, size=(6000, 2))
    values = rows[:, 0] + np.exp(rows[:, 1] / 2) * rng.normal(size=6000)
    found = ms.estimate_mean(rows, values, X_target=target, gamma=gamma, level=NO_NOISE)
    reach = (gamma - 1 / gamma) * stats.norm.pdf(stats.norm.ppf(gamma / (1 + gamma)))
    reach *= np.exp(0.3 / 2 + 1 / 8)  # the target's mean deviation
    assert_allclose(ends(found) - found.value, [-reach, reach], rtol=0.05)


def test_each_groups_share_has_its_closed_form():
    rng = np.random.default_rng(0)
    rows, target = rng.normal(size=(8000, 1)), rng.normal(0.4, size=(8000, 1))
    labels, chance = rng.random(8000) < expit(2 * rows[:, 0]), expit(2 * target[:, 0])
    found = ms.estimate_mean(
        rows, labels, X_target=target, gamma=2, by=ms.Bins(0, [None, 0, None]), level=NO_NOISE
    )
    each = np.maximum(chance / 2, 2 * chance - 1), np.minimum(2 * chance, (1 + chance) / 2)
    expected = pd.DataFrame(np.transpose(each)).groupby(target[:, 0] >= 0).mean().T
    assert_allclose(ends(found), expected, atol=0.02)


@pytest.mark.parametrize("count", [0, 20])
def test_a_rare_shares_interval_is_wilsons_scaled_by_gamma(count):
    found = ms.estimate_mean(BLANK, np.arange(400) < count, gamma=2, **PLAIN)
    low, high = stats.binomtest(count, 400).proportion_ci(method="wilson")
    assert_allclose(ends(found), [low / 2, 2 * high], rtol=0.02, atol=1e-12)


def test_copies_in_a_cluster_tell_no_more_than_one_row():
    once = ms.estimate_mean(BLANK, COST, gamma=2, **PLAIN)
    copies = np.arange(1600) // 4
    found = ms.estimate_mean(BLANK[copies], COST[copies], gamma=2, clusters=copies, **PLAIN)
    assert_allclose(ends(found), ends(once), atol=0.02)
    assert ms.estimate_mean(BLANK[copies], COST[copies], gamma=2, **PLAIN).upper < once.upper - 0.05


@pytest.mark.parametrize("outcome", [y == "sick", COST], ids=["share", "number"])
def test_intervals_grow_from_the_ordinary_one_and_tip_where_they_reach_the_value(outcome):
    def at(**options):
        return ms.estimate_mean(X, outcome, X_target=T, where={"sex": "F"}, **options)

    plain, wide = at(), at(gamma=1.7)
    assert at(gamma=1).to_frame().equals(plain.to_frame())
    assert_allclose(ends(at(gamma=1 + 1e-9)), ends(plain), rtol=1e-6)
    assert wide.lower < plain.lower and wide.upper > plain.upper and wide.value == plain.value
    assert "up to gamma = 1.7" in str(wide) and "gamma" not in str(plain)
    for end in ends(wide):
        assert plain.tipping(end) == pytest.approx(1.7, rel=1e-4)
    assert at(gamma=plain.tipping(wide.upper)).upper >= wide.upper
    assert wide.tipping(plain.value) == 1 and "no hidden selection" in str(wide.tipping(wide.value))


def test_a_difference_takes_each_group_at_its_own_worst():
    rows = pd.DataFrame({"arm": ["new"] * 1000 + ["old"] * 1000})
    labels = np.r_[np.arange(1000) < 200, np.arange(1000) < 50]
    found = ms.estimate_mean(rows, labels, by="arm", gamma=1.5, level=NO_NOISE, **PLAIN)
    difference = found.contrast([1, -1])
    assert_allclose(ends(difference), [0.2 / 1.5 - 0.05 * 1.5, 0.2 * 1.5 - 0.05 / 1.5], rtol=1e-6)
    assert float(difference.tipping(0)) == pytest.approx(2, rel=1e-5)  # 0.2 / 2 = 0.05 * 2
    assert_allclose(found.tipping(0.08), [2.5, 1.6], rtol=1e-5)
    assert found.tipping(0.08).to_frame().name.tolist() == ["arm=new", "arm=old"]
    assert found.tipping(0)[0] == np.inf and "over 100" in str(found.tipping(0))


def test_equal_values_or_no_values_are_not_sturdy():
    is_woman = X.sex == "F"
    found = ms.estimate_mean(X, np.where(is_woman, 0, 100.0), by="sex", **PLAIN)
    # About four of the women could be at 100 unseen, and gamma multiplies their chance.
    assert found.tipping(20)[0] == pytest.approx(20 / (100 * 4 / is_woman.sum()), rel=0.1)
    with pytest.warns(ms.ShiftWarning, match="too poor"):
        found = ms.estimate_mean(X[is_woman], COST[is_woman], X_target=T, by="sex", gamma=2)
    assert found.tipping(99)[1] == found.contrast([1, -1]).tipping(99) == 1


def test_a_group_of_equal_values_does_not_borrow_the_models_errors():
    values = np.where(X.sex == "F", 0, np.exp(COST / 2))
    plain, wide = (ms.estimate_mean(X, values, X_target=T, by="sex", gamma=g) for g in (1, 2))
    assert_allclose(ends(wide)[:, 0] - wide.value[0], 2 * (ends(plain)[:, 0] - plain.value[0]))


@pytest.mark.parametrize("copies", [1, 5], ids=["rows", "clusters"])
def test_small_groups_cover_a_normal_means_closed_form(copies):
    units, gamma = np.arange(3000 * copies) // copies, 10
    rows, values = (units // 30)[:, None], np.random.default_rng(0).normal(size=3000)[units]
    found = ms.estimate_mean(rows, values, by=0, clusters=units, gamma=gamma, **PLAIN)
    reach = (gamma - 1 / gamma) * stats.norm.pdf(stats.norm.ppf(gamma / (1 + gamma)))
    # Each of the 200 ends misses with a chance of 2.5% at most.
    misses = np.sum(found.lower > -reach) + np.sum(found.upper < reach)
    assert misses <= stats.binom.ppf(0.999, 200, 0.025)


def test_a_groups_tipping_point_is_found_by_name():
    found = ms.estimate_mean(X, COST, by="sex", **PLAIN).tipping(6)
    assert [found["sex=F"], found["sex=M"]] == list(found) == found.gamma.tolist()
    assert_array_equal(round(found, 2), found.gamma.round(2))
    for call in (float, "{:.2f}".format, lambda each: each["F"]):
        with pytest.raises(ms.SpecError, match="'sex=F', 'sex=M'"):
            call(found)


def test_a_yardstick_is_the_factor_that_its_column_adds_to_a_weight():
    rng = np.random.default_rng(0)
    rows, target = rng.normal(size=(8000, 3)), rng.normal([0.2, 0.5, 0], size=(8000, 3))
    found = ms.estimate_mean(rows, rows[:, 0] > 0, X_target=target).tipping(0.9).yardsticks
    # A shift of m adds m x - m^2 / 2 to the log weight of a standard normal x.
    expected = [np.exp(stats.foldnorm(m / 2, scale=m).ppf(0.9)) for m in (0.5, 0.2, 1e-9)]
    assert list(found) == ["x1", "x0", "x2"]
    assert_allclose(list(found.values()), expected, rtol=0.07)


def test_under_margins_the_raked_columns_are_the_yardsticks():
    rows = pd.DataFrame({"sex": list("FFFM") * 100, "town": np.arange(400) // 200, "no": np.nan})
    margins = ms.Margins({"sex": {"F": 0.5, "M": 0.5}, "town": {0: 0.4, 1: 0.6}})
    found = ms.estimate_mean(rows, COST, X_target=margins).tipping(0).yardsticks
    assert found == pytest.approx({"sex": 0.5 / 0.25, "town": 0.5 / 0.4}, rel=1e-4)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array, pl.from_pandas])
def test_the_container_changes_nothing(form):
    def found(form):
        rows, target = (form(table[["age", "dose"]]) for table in (X, T))
        point = ms.estimate_mean(rows, COST, X_target=target).tipping(6)
        return [point.gamma, *point.yardsticks.values()]

    assert_allclose(found(form), found(pd.DataFrame), rtol=1e-4)


def test_a_pickle_tips_alike_and_holds_no_row():
    def saved(copies):
        rows = np.arange(400 * copies) % 400
        found = ms.estimate_mean(X.iloc[rows], COST[rows], X_target=T, by="sex", gamma=1.2)
        return found, pickle.dumps(found)

    (found, small), (_, large) = saved(1), saved(3)
    assert len(small) == len(large)
    assert not any(cell.tobytes() in small for cell in np.r_[COST, X.age, X.dose, T.age])
    for twin in (pickle.loads(small), pickle.loads(pickle.dumps(pickle.loads(small)))):
        assert_allclose(twin.tipping(6.2), found.tipping(6.2), rtol=0.01)
        assert twin.tipping(6.2).yardsticks == found.tipping(6.2).yardsticks
        ours, theirs = (each.contrast([1, -1]).tipping(1) for each in (found, twin))
        assert_allclose(theirs, ours, rtol=0.01)
    assert_array_equal(copy.deepcopy(found).tipping(6.2), found.tipping(6.2))


def test_rows_edited_after_the_estimate_are_not_read_as_the_sample():
    rows = np.random.default_rng(0).normal(size=(30_000, 40))
    found = ms.estimate_mean(rows, rows[:, 0], **PLAIN)
    rows[:, 0] = 0
    for each in (found, pickle.loads(pickle.dumps(found))):
        assert each.value == found.value
        with pytest.raises(ms.DataError, match="changed in place after the estimate"):
            each.tipping(1)


def test_it_prints_and_draws_the_point_and_keeps_text_as_text():
    rows, target = (table.rename(columns={"age": "<b>$a_$"}) for table in (X, T))
    found = ms.estimate_mean(rows, COST, X_target=target).tipping(6)
    assert str(found).startswith(f"Tipping point: gamma = {found:.2f}") and "no bound" in str(found)
    assert "<b>" not in found._repr_html_()
    ax = plot.tipping(found, ax=Figure().add_subplot())
    ax.figure.draw_without_rendering()
    marks = {line.get_label(): line.get_xdata()[0] for line in ax.lines[::-1]}
    assert marks["tipping point"] == found.gamma
    assert marks["recorded column"] == found.yardsticks[ax.texts[0].get_text()]
    assert np.interp(found.gamma, *ax.lines[1].get_data()) == pytest.approx(6, abs=0.01)


def test_any_range_can_be_drawn():
    ax = plot.sensitivity([1, 2, 3], [4, 3, 2], [5, 6, 7], tipping=np.inf, ax=Figure().gca())
    assert_array_equal([line.get_ydata() for line in ax.lines], [[4, 3, 2], [5, 6, 7]])
    assert ax.get_title("left") == "It does not tip up to gamma = 3"


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: ms.estimate_mean(X, COST, gamma=0.5, **PLAIN), "gamma .* at least 1"),
        (lambda: ms.estimate_mean(X, COST, gamma=np.inf, **PLAIN), "gamma .* finite"),
        (lambda: ms.estimate_mean(X, COST > 5, **PLAIN).tipping(50), "at most 1, not 50"),
        (lambda: ms.estimate_mean(X, COST, **PLAIN).tipping(np.nan), "value must be"),
        (lambda: ms.estimate_quantile(X, COST, 0.5, **PLAIN).tipping(4), "share of y <= value"),
        (lambda: plot.tipping(ms.estimate_mean(X, COST, **PLAIN)), r"estimate.tipping\(value\)"),
        (lambda: plot.tipping(ms.estimate_mean(X, COST, by="sex", **PLAIN).tipping(4)), "group="),
        (lambda: plot.sensitivity([1, 2], [0], [1, 2]), "two or more numbers"),
        (lambda: plot.sensitivity([2, 1], [0, 0], [1, 2]), "must increase"),
        (lambda: plot.sensitivity([1, 2], [0, 0], [1, 2], tipping=np.nan), "tipping must be"),
        (lambda: plot.sensitivity([1, 2], [0, 0], [1, 2], yardsticks=[1.5]), "map names"),
        (lambda: plot.sensitivity([1, 2], [0, 0], [1, 2], yardsticks={"a": "b"}), "a yardstick"),
    ],
)
def test_bad_calls_are_named(call, words):
    with pytest.raises(ms.MaxentShiftError, match=words):
        call()
