"""Maximum-entropy classification for biased samples, with certified solutions."""

from ._base.errors import (
    DataError,
    InfeasibleError,
    MaxentShiftError,
    NotCertifiedError,
    ShiftWarning,
    SpecError,
)
from ._declare.weighting import BaseWeighting
from ._weighting.known import KnownDensities, KnownRatio, NoShift

__version__ = "0.1.0"

__all__ = [
    "BaseWeighting",
    "DataError",
    "InfeasibleError",
    "KnownDensities",
    "KnownRatio",
    "MaxentShiftError",
    "NoShift",
    "NotCertifiedError",
    "ShiftWarning",
    "SpecError",
]
