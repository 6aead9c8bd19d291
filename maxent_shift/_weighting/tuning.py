"""What the estimated schemes share: their seed, their options, and evaluation by blocks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._base.arrays import Floats
from .._base.blocks import map_blocks, row_blocks
from .._base.checks import check_count, check_number
from .._base.errors import NotCertifiedError
from .._data.encoder import Encoder
from .._data.table import Table


def generator(scheme: Any) -> np.random.Generator:
    return np.random.default_rng(check_count(scheme, "random_state", scheme.random_state, least=0))


def positive_or_none(scheme: Any, name: str) -> float | None:
    """An option that the scheme chooses for itself when it is None."""
    value = getattr(scheme, name)
    return None if value is None else check_number(scheme, name, value, least=0, exclusive=True)


def by_blocks(
    function: Callable[[Floats], Floats], encoder: Encoder, table: Table, width: int = 0
) -> Floats:
    """A function of the encoded rows, whose temporaries have `width` cells for each row."""
    blocks = row_blocks(table.n_rows, max(width, len(encoder.names)))
    return np.concatenate(map_blocks(lambda b: function(encoder.dense(table.take(b))), blocks))


def is_past_the_best(losses: Sequence[float] | Floats, luck: float) -> bool:
    """Whether narrower kernels have made held-out losses clearly worse, twice running."""
    return len(losses) > 2 and min(losses[-2:]) > min(losses) + luck


def not_converged(scheme: Any, error: float, remedy: str) -> NotCertifiedError:
    return NotCertifiedError(
        f"{type(scheme).__name__} did not converge in max_iter={scheme.max_iter} steps: its "
        f"optimality conditions are off by {error:.2g}. Raise max_iter, or {remedy}."
    )
