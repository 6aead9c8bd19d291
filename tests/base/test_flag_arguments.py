"""A flag takes anything that is true or false, and names itself otherwise."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.linear_model import LogisticRegression

import maxent_shift as ms
from maxent_shift import datasets

X = np.random.default_rng(0).normal(size=(40, 2))
y = np.arange(40) % 2


def solve(**flags):
    spec = ms.Spec([ms.Match(ms.Linear(), within=ms.Ridge(1))], weighting=ms.NoShift())
    return spec.compile(X, y).solve(**flags)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("scale", lambda **flag: ms.Linear(**flag).values(X)),
        ("scale", lambda **flag: ms.Moments(2, **flag).values(X)),
        ("mixed", lambda **flag: ms.Moments(2, **flag).values(X)),
        ("scale", lambda **flag: ms.IWPL(**flag).fit(X, y)),
        ("normalize", lambda **flag: ms.IWPL(**flag).fit(X, y)),
        ("scale", lambda **flag: ms.WeightedSVM(weighting=ms.NoShift(), **flag).fit(X, y)),
        (
            "encode",
            lambda **flag: ms.Reweighted(LogisticRegression(), **flag).fit(X, y, X_target=X),
        ),
        ("biased_target", lambda **flag: datasets.biased_sample(X, y, n_source=5, **flag)),
        ("verbose", solve),
        ("strict", solve),
        ("polish", solve),
    ],
)
def test_an_array_is_refused_by_name(name, call):
    with pytest.raises(ms.SpecError, match=f"{name} must be .*True or False"):
        call(**{name: np.array([1, 2])})


@pytest.mark.parametrize("off", [0, None, np.False_])
def test_other_false_values_turn_a_flag_off(off):
    assert_array_equal(ms.Linear(scale=off).values(X), X)
