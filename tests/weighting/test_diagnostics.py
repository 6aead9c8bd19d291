import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import maxent_shift as ms


def draw(shift, size=4000):
    rng = np.random.default_rng(0)
    return rng.normal(size=(size, 1)), rng.normal(shift, size=(size, 1))


def known(shift, factor=1.0, **options):
    def weight(rows):
        return factor * np.exp(shift * rows[:, 0] - shift**2 / 2)

    return ms.KnownRatio(target_over_source=weight, **options)


def test_effective_size_and_clipped_share_by_hand():
    rows = np.array([[1.0], [2.0], [3.0], [50.0]])
    scheme = ms.KnownRatio(target_over_source=lambda X: X[:, 0], clip=(0.1, 10))
    found = scheme.fit(rows, sample_weight=[3, 1, 1, 1]).diagnostics_
    assert found.sample_size == 6
    assert found.effective_sample_size == pytest.approx(18**2 / (3 + 4 + 9 + 100))
    assert found.clipped_share == pytest.approx(1 / 6)
    assert "16.7%" in str(found)


@pytest.mark.parametrize("size", [4000, 60_000])
@pytest.mark.parametrize("with_target", [True, False])
def test_overlap_is_the_mass_that_two_normals_share(with_target, size):
    X, T = draw(1, size)
    found = known(1, temper=0.3).fit(X, X_target=T if with_target else None).diagnostics_
    assert found.overlap == pytest.approx(2 * stats.norm.cdf(-0.5), abs=0.025)


@pytest.mark.parametrize("factor", [1e-3, 1e3])
def test_a_badly_scaled_ratio_does_not_change_the_overlap(factor):
    X, T = draw(1)
    plain, scaled = (known(1, f, clip=None).fit(X, X_target=T).diagnostics_ for f in (1, factor))
    assert scaled.overlap == pytest.approx(plain.overlap, abs=1e-3)


def test_schemes_without_a_ratio_report_no_overlap():
    X, _ = draw(0, 50)
    found = ms.IWPL(centre="global").fit(X).diagnostics_
    assert found.overlap is None
    assert "overlap" not in str(found)


@pytest.mark.parametrize(
    ("shift", "clip", "message"),
    [
        (4, None, r"overlap by only \d\.\d%"),
        (2.5, None, r"effective sample size is [\d.]+ of 4,000"),
        (0.5, (1e-4, 1), r"\d\d% of the source rows' ratios are clipped"),
    ],
)
def test_warnings_give_the_figure(shift, clip, message):
    X, T = draw(shift)
    with pytest.warns(ms.ShiftWarning, match=message):
        known(shift, clip=clip).fit(X, X_target=T)


@pytest.mark.filterwarnings("error")
def test_balance_agrees_with_pandas():
    X, T = (
        pd.DataFrame({"x": 9 * rows[:, 0], "<b>": np.where(rows[:, 0] > 1, "hi", "lo")})
        for rows in draw(0.5, 500)
    )
    counts = np.arange(500) % 3
    fitted = ms.GaussianFit().fit(X, sample_weight=counts, X_target=T)
    found = fitted.balance(X, counts, X_target=T)
    source, target = (pd.get_dummies(rows, prefix_sep="=", dtype=float) for rows in (X, T))
    spread = pd.concat([source.loc[source.index.repeat(counts)], target]).std(ddof=0)
    assert list(found.columns) == list(source.columns)
    for ours, weights in ((found.before, 1), (found.after, fitted.importance_weights_)):
        means = np.average(source, axis=0, weights=counts * weights)
        assert_allclose(ours, (means - target.mean()) / spread)
    assert "<b>" in str(found)
    assert "<b>" not in found._repr_html_()
