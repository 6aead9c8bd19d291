"""The paper's three classifiers, as three specs, and its score."""

from __future__ import annotations

import numpy as np

import maxent_shift as ms
from maxent_shift.datasets import ShiftedSample

LOGISTIC, REWEIGHTED, ROBUST = METHODS = ("logistic regression", "reweighted", "robust bias-aware")


def compile_method(
    method: str,
    sample: ShiftedSample,
    features: ms.BaseFeature,
    within: ms.BaseSet,
) -> ms.Problem:
    """Logistic regression ignores the shift, and reweighting trusts it (Theorem 3)."""
    weighting = ms.NoShift() if method == LOGISTIC else sample.weighting
    over = ms.Target() if method == REWEIGHTED else ms.Source()
    match = ms.Match(features, within=within, over=over, name="moments")
    return ms.Spec([match], weighting=weighting).compile(sample.X, sample.y)


def target_bits(solution: ms.Solution, sample: ShiftedSample) -> float:
    """Mean log loss on the target rows, whose labels are 0 and 1. A coin toss scores 1."""
    logs = solution.predict_log_proba(sample.X_target)
    return float(-logs[np.arange(len(logs)), sample.y_target].mean() / np.log(2))
