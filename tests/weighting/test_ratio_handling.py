"""What every weighting does with its ratio: tempering, clipping and warnings."""

import numpy as np
import pytest
from helpers import Shifted
from numpy.testing import assert_allclose
from own_classes import MeanShift
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression

import maxent_shift as ms


def test_tempering_comes_before_clipping():
    X = np.linspace(-30, 30, 7)[:, None]
    weighting = ms.KnownRatio(
        target_over_source=lambda X: np.exp(X[:, 0]), temper=0.1, clip=(0.2, 4)
    )
    with pytest.warns(ms.ShiftWarning, match="57% of the source rows' ratios are clipped"):
        weighting.fit(X)
    expected = np.clip(np.exp(-X[:, 0] / 10), 0.2, 4)
    assert_allclose(weighting.source_over_target(X), expected)
    assert_allclose(weighting.importance_weights_, 1 / expected)
    assert weighting.diagnostics_.clipped_share == pytest.approx(4 / 7)


def test_densities_that_underflow_still_give_their_ratio():
    weighting = ms.KnownDensities(source=norm(0), target=norm(0.1)).fit([[0.0], [1.0]])
    assert weighting.source_over_target([[60.0]]) == pytest.approx(np.exp(0.005 - 6))


def test_the_discriminator_is_balanced_logistic_regression():
    data = Shifted(n=400)
    pooled = np.vstack([data.X, data.T[:100]])
    scaled = (pooled - pooled.mean(axis=0)) / pooled.std(axis=0)
    model = LogisticRegression(class_weight="balanced", tol=1e-12).fit(scaled, np.arange(500) < 400)
    weighting = ms.Discriminator().fit(data.X, X_target=data.T[:100])
    assert_allclose(
        np.log(weighting.source_over_target(pooled)), model.decision_function(scaled), atol=1e-6
    )
    assert weighting.importance_weights_.mean() == pytest.approx(1, abs=0.05)


def test_an_own_weighting_can_be_fitted_alone_and_again():
    data = Shifted()
    weighting = MeanShift(temper=0.5).fit(data.T, X_target=data.X).fit(data.X, X_target=data.T)
    assert_allclose(weighting.means_[1], data.T.mean(axis=0))
    assert_allclose(
        weighting.importance_weights_, np.exp(-weighting.raw_log_source_over_target(data.X) / 2)
    )


def test_a_small_effective_sample_gets_a_warning_with_the_figure():
    weights = np.array([100.0] + [1.0] * 99)
    with pytest.warns(ms.ShiftWarning, match=r"effective sample size is 3\.9 of 100"):
        ms.KnownRatio(target_over_source=lambda rows: rows[:, 0]).fit(weights[:, None])


def test_an_inverted_ratio_gets_a_warning():
    data = Shifted(shift=1)
    with pytest.warns(ms.ShiftWarning, match="inverted"):
        ms.KnownRatio(target_over_source=data.ratio).fit(data.X, X_target=data.T)
