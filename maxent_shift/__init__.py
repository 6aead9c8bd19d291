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
from ._weighting.entropy_balance import EntropyBalance
from ._weighting.gaussian import GaussianFit
from ._weighting.iwpl import IWPL
from ._weighting.kernel_density import KernelDensity
from ._weighting.kliep import KLIEP
from ._weighting.kmm import KMM
from ._weighting.known import KnownDensities, KnownRatio, NoShift
from ._weighting.naive import NaiveProduct
from ._weighting.ulsif import ULSIF

__version__ = "0.1.0"

__all__ = [
    "IWPL",
    "KLIEP",
    "KMM",
    "ULSIF",
    "BaseWeighting",
    "DataError",
    "EntropyBalance",
    "GaussianFit",
    "InfeasibleError",
    "KernelDensity",
    "KnownDensities",
    "KnownRatio",
    "MaxentShiftError",
    "NaiveProduct",
    "NoShift",
    "NotCertifiedError",
    "ShiftWarning",
    "SpecError",
]
