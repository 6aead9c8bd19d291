"""Softmax over classes, from each later class's logit less the first's. Classes run down."""

from __future__ import annotations

import numpy as np

from .._base.arrays import Floats

# No probability underflows to 0, which would make a finite log loss infinite, and none is a
# subnormal number, which is slow to compute with.
_LOWEST = -230.0


def softmax(margins: Floats) -> Floats:
    return _normalise(margins)[0]


def softmax_and_partition(margins: Floats) -> tuple[Floats, Floats]:
    """The probabilities, and each row's logsumexp with the first logit at 0."""
    proba, top, total = _normalise(margins)
    return proba, np.add(np.log(total, out=total), top, out=total)


def _normalise(margins: Floats) -> tuple[Floats, Floats, Floats]:
    top = np.maximum(margins[0] if len(margins) == 1 else margins.max(axis=0), 0)
    proba = np.empty((len(margins) + 1, len(top)))
    np.negative(top, out=proba[0])
    np.subtract(margins, top, out=proba[1:])
    np.exp(np.maximum(proba, _LOWEST, out=proba), out=proba)
    total = proba[0] + proba[1] if len(proba) == 2 else proba.sum(axis=0)
    proba /= total
    return proba, top, total
