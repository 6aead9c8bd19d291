"""One class's probability, from a solution or a scikit-learn classifier."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._base.arrays import Floats
from .._base.errors import SpecError, listed


def classes_of(model: Any) -> list[Any]:
    classes = getattr(model, "classes", getattr(model, "classes_", None))
    if classes is None or not hasattr(model, "predict_proba"):
        raise SpecError(
            f"This {type(model).__name__} gives no class probabilities. Pass a Solution, or a "
            "fitted classifier with predict_proba."
        )
    return list(np.asarray(classes).tolist())


def class_probability(model: Any, X: Any, label: Any) -> tuple[Any, Floats]:
    """The label, by default the last class, and its probability for each row."""
    classes = classes_of(model)
    label = classes[-1] if label is None else label
    if np.ndim(label) or label not in classes:
        raise SpecError(f"{label!r} is not a class of the model. Choose from {listed(classes)}.")
    return label, np.asarray(model.predict_proba(X))[:, classes.index(label)]
