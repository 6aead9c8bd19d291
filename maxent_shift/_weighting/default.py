"""The scheme that `weighting=None` means."""

from typing import Any

from .._base.checks import require
from .._data.margins import Margins
from .._data.weights import unwrapped
from .base import BaseWeighting
from .discriminator import Discriminator
from .entropy_balance import EntropyBalance


def chosen_weighting(weighting: Any, X_target: Any = None) -> BaseWeighting:
    if weighting is None:
        return EntropyBalance() if isinstance(unwrapped(X_target, 1), Margins) else Discriminator()
    return require(weighting, BaseWeighting, "weighting", "a scheme, such as Discriminator()")
