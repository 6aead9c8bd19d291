"""Softmax over classes, from each later class's logit less the first's. Classes run down."""

from __future__ import annotations

import numpy as np
import scipy.special

from .._base.arrays import Floats

# No probability underflows to 0, which would make a finite log loss infinite, and none is a
# subnormal number, which is slow to compute with.
_LOWEST = -230.0


def softmax(margins: Floats) -> Floats:
    return (_two_classes if len(margins) == 1 else _normalise)(margins)[0]


def softmax_and_partition(margins: Floats) -> tuple[Floats, Floats]:
    """The probabilities, and each row's logsumexp with the first logit at 0."""
    proba, top, total = (_two_classes if len(margins) == 1 else _normalise)(margins)
    return proba, np.add(np.log(total, out=total), top, out=total)


def second_class_and_partition(margins: Floats) -> tuple[Floats, Floats]:
    """For two classes, all that a gradient needs, in few passes. Overwrites `margins`."""
    if margins.max() > -_LOWEST:
        proba, partition = softmax_and_partition(margins)
        return proba[1:], partition
    odds = np.exp(margins, out=margins)
    total = odds[0] + 1
    return np.divide(odds, total, out=odds), np.log(total, out=total)


def log_softmax(margins: Floats) -> Floats:
    return scipy.special.log_softmax(np.vstack([np.zeros(margins.shape[1]), margins]), axis=0)


def _two_classes(margins: Floats) -> tuple[Floats, Floats, Floats]:
    """The same as `_normalise` with half the exponentials, since the odds cannot overflow."""
    held = np.clip(margins[0], _LOWEST, -_LOWEST)
    proba = np.empty((2, len(held)))
    total = np.exp(held, out=proba[1]) + 1
    np.divide(1, total, out=proba[0])
    proba[1] /= total
    return proba, np.maximum(margins[0] - held, 0, out=held), total


def _normalise(margins: Floats) -> tuple[Floats, Floats, Floats]:
    """The probabilities, a shift of the logits, and the sum of the shifted exponentials."""
    top = np.maximum(margins.max(axis=0), 0)
    proba = np.empty((len(margins) + 1, len(top)))
    np.negative(top, out=proba[0])
    np.subtract(margins, top, out=proba[1:])
    np.exp(np.maximum(proba, _LOWEST, out=proba), out=proba)
    total = proba.sum(axis=0)
    proba *= 1 / total
    return proba, top, total
