"""Maximum-entropy classification for biased samples, with certified solutions."""

import importlib as _importlib
import typing as _typing

from ._api.checking import check_declaration
from ._api.problem import Problem
from ._api.spec import Spec
from ._base.errors import (
    DataError,
    InfeasibleError,
    MaxentShiftError,
    NotCertifiedError,
    ShiftWarning,
    SpecError,
)
from ._constraints.groups import Bins
from ._constraints.kinds import Expect, Match
from ._estimators.reweighted import Reweighted
from ._estimators.robust import RobustClassifier
from ._estimators.scoring import shift_scorer
from ._estimators.svm.estimator import WeightedSVM
from ._features.base import BaseFeature
from ._features.function import Feature
from ._features.kernel import Kernel
from ._features.labelled import JointFeature, Label
from ._features.linear import Intercept, Linear
from ._features.moments import Moments
from ._features.ranks import Ranks
from ._features.transformed import Transformed
from ._populations.base import BasePopulation, Between, Overlap, Source, Target
from ._populations.generalization import Generalization
from ._results.solution import Solution, load
from ._sets.base import BaseSet
from ._sets.orders import Decreasing, Increasing
from ._sets.sets import Ball, Box, Convex, Exact, Ridge, SamplingError
from ._solve.certificate import Certificate
from ._weighting.base import BaseWeighting
from ._weighting.discriminator import Discriminator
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
    "Ball",
    "BaseFeature",
    "BasePopulation",
    "BaseSet",
    "BaseWeighting",
    "Between",
    "Bins",
    "Box",
    "Certificate",
    "Convex",
    "DataError",
    "Decreasing",
    "Discriminator",
    "EntropyBalance",
    "Exact",
    "Expect",
    "Feature",
    "GaussianFit",
    "Generalization",
    "Increasing",
    "InfeasibleError",
    "Intercept",
    "JointFeature",
    "Kernel",
    "KernelDensity",
    "KnownDensities",
    "KnownRatio",
    "Label",
    "Linear",
    "Match",
    "MaxentShiftError",
    "Moments",
    "NaiveProduct",
    "NoShift",
    "NotCertifiedError",
    "Overlap",
    "Problem",
    "Ranks",
    "Reweighted",
    "Ridge",
    "RobustClassifier",
    "SamplingError",
    "ShiftWarning",
    "Solution",
    "Source",
    "Spec",
    "SpecError",
    "Target",
    "Transformed",
    "WeightedSVM",
    "check_declaration",
    "load",
    "shift_scorer",
]

if _typing.TYPE_CHECKING:
    from . import datasets as datasets
    from . import plot as plot
else:

    def __getattr__(name: str) -> object:
        """Import `datasets` and `plot` on first use, so that the package loads without them."""
        if name in ("datasets", "plot"):
            return _importlib.import_module(f".{name}", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
