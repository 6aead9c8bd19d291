"""Statements that cannot hold together are named, with how far each must move."""

import numpy as np
import pytest
from clinic import BANDS, SICK, T, X, problem_with, y
from helpers import WAYS

import maxent_shift as ms


@pytest.mark.parametrize("way", [*WAYS, {"solver": "SCS"}, {"solver": "GRADIENT", "max_iter": 500}])
def test_a_conflict_is_named_with_how_far_to_move(way):
    problem = problem_with(
        ms.Expect(SICK, within=ms.Box(0.4, 0.5), where={"sex": "F"}, name="women"),
        ms.Expect(SICK, within=ms.Increasing(), by=BANDS, name="innocent"),
        ms.Expect(SICK, within=ms.Box(0.5, 0.6), where={"sex": "M"}, name="men"),
        ms.Expect(SICK, within=ms.Box(0.2, 0.3), name="all"),
    )
    with pytest.raises(ms.InfeasibleError, match="'women', 'men', 'all'") as caught:
        problem.solve(**way)
    women = (T.sex == "F").mean()
    short = 0.4 * women + 0.5 * (1 - women) - 0.3
    expected = {"all": short, "women": short / women, "men": short / (1 - women)}
    assert caught.value.moves == pytest.approx(expected, abs=1e-6)


def test_the_conflict_is_a_smallest_one():
    problem = problem_with(
        ms.Expect(SICK, value=1.2, where={"region": "east"}, name="impossible"),
        ms.Expect(SICK, value=0.2),
        ms.Expect(SICK, value=0.4),
    )
    with pytest.raises(ms.InfeasibleError) as caught:
        problem.solve()
    assert caught.value.conflict == ("impossible",)
    assert caught.value.moves["impossible"] == pytest.approx(0.2, abs=1e-6)


@pytest.mark.parametrize("over", [ms.Source(), ms.Target()])
def test_a_statement_can_conflict_with_the_labels(over):
    constraints = [ms.Match(ms.Intercept()), ms.Expect(SICK, within=ms.Box(0.9, 1), over=over)]
    with pytest.raises(ms.InfeasibleError) as caught:
        ms.Spec(constraints, weighting=ms.NoShift()).compile(X, y, X_target=T).solve()
    assert caught.value.conflict == ("match0", "expect1")
    assert caught.value.moves["expect1"] == pytest.approx(0.9 - (y == "sick").mean(), abs=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_the_conflict_is_as_small_as_counting_says(seed):
    """With no case in its bands, the whole rate is at most the share of the rows outside them."""
    rng = np.random.default_rng(seed)
    sizes = rng.permutation([2, 3, 4, 5, 6, 8, 12, 25, 35])
    band = np.repeat(np.arange(9.0), sizes)[:, None]
    bands = [ms.Expect(ms.Label(1), value=0, where={0: k}, name=f"band{k}") for k in range(9)]
    spec = ms.Spec([*bands, ms.Expect(ms.Label(1), value=0.35, name="all")], weighting=ms.NoShift())
    with pytest.raises(ms.InfeasibleError) as caught:
        spec.compile(band, np.arange(100) % 2, X_target=band).solve()
    named = [int(name[-1]) for name in caught.value.conflict if name != "all"]
    assert len(named) == 3  # the two largest bands leave 40 rows
    assert caught.value.moves["all"] == pytest.approx(sizes[named].sum() / 100 - 0.65, abs=1e-6)
