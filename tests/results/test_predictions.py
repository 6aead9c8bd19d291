"""What a solution says of new rows."""

import numpy as np
import pytest
from helpers import Shifted, raw, with_ones
from numpy.testing import assert_allclose
from scipy.special import softmax

import maxent_shift as ms


def test_evidence_is_the_ratio_before_tempering():
    data = Shifted()
    data.weighting.temper = 0.2
    assert_allclose(data.compile(ms.Match(raw())).solve().evidence(data.T), data.ratio(data.T))


def test_log_probabilities_stay_exact_far_from_the_source():
    data = Shifted()
    solution = data.compile(ms.Match(raw(), over=ms.Target())).solve()
    far = np.array([[4000.0, 0.0], [0.3, 0.1]])
    logits = np.outer(with_ones(far) @ solution.theta, [0, 1])
    found = solution.predict_log_proba(far)
    assert found[0].min() == pytest.approx(-abs(logits[0, 1]))
    assert_allclose(np.exp(found), softmax(logits, axis=1), atol=1e-12)
