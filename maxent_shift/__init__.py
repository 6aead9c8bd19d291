"""Maximum-entropy learning for biased samples, with certified solutions.

The example in each docstring continues from these lines.

Examples:
    >>> import numpy as np
    >>> import pandas as pd
    >>> import maxent_shift as ms
    >>> rng = np.random.default_rng(0)
    >>> def patients(n, mean_age):
    ...     age, sex = rng.normal(mean_age, 12, n), rng.choice(["f", "m"], n)
    ...     labels = np.where(age > rng.logistic(55, 10, n), "sick", "healthy")
    ...     return pd.DataFrame({"age": age, "sex": sex}), labels
    >>> X, y = patients(400, 50)  # a clinic's records: the source
    >>> X_test, y_test = patients(400, 50)  # more of them, held out
    >>> X_target, y_target = patients(400, 55)  # an older town, whose labels are rarely known
    >>> pressure = rng.normal(100 + X["age"] / 2, 10)  # a numeric outcome for the rows of X
    >>> features = ms.Intercept() + ms.Linear()
    >>> spec = ms.Spec([ms.Match(features, within=ms.Ball(0.01), name="clinic")])
    >>> problem = spec.compile(X, y, X_target=X_target)
    >>> solution = problem.solve()
    >>> model = ms.RobustClassifier().fit(X, y, X_target=X_target)
    >>> regressor = ms.RobustRegressor().fit(X, pressure, X_target=X_target)
    >>> estimate = ms.estimate_mean(X, y, X_target=X_target, label="sick", by="sex")
"""

import importlib as _importlib
import typing as _typing

from ._analysis.bounds import Bounds, WorstCaseLoss
from ._api.checking import check_declaration
from ._api.editing import Expressions
from ._api.mathematics import Mathematics
from ._api.problem import Problem
from ._api.spec import Spec
from ._audit.audit import Audit, audit
from ._audit.shift import Shift
from ._base.errors import (
    DataError,
    InfeasibleError,
    MaxentShiftError,
    NotCertifiedError,
    ShiftWarning,
    SpecError,
)
from ._constraints.groups import Bins
from ._constraints.kinds import Expect, Hidden, Match
from ._estimates.calls import estimate_mean, estimate_quantile
from ._estimates.estimate import Estimate
from ._estimates.tipping import Tipping
from ._estimators.reweighted import Reweighted
from ._estimators.robust import RobustClassifier, RobustRegressor
from ._estimators.scoring import ShiftScorer, shift_scorer
from ._estimators.svm import WeightedSVM
from ._estimators.svm_problem import HingeCertificate, HingeProblem
from ._estimators.validation import Selection
from ._features.base import BaseFeature
from ._features.function import Feature, JointFeature, Transformed
from ._features.kernel import Kernel
from ._features.linear import Intercept, Linear, Moments
from ._features.ranks import Ranks
from ._features.response import Label, Response
from ._learning.boosting import BoostedTrees
from ._learning.learned import Learned
from ._outcomes.gaussian import Gaussian
from ._outcomes.poisson import Poisson
from ._populations import BasePopulation, Between, Generalization, Overlap, Source, Target
from ._results.report import ConstraintReport
from ._results.solution import Solution, load
from ._samples.margins import Margins
from ._sets.ball import Ball
from ._sets.base import BaseSet, Convex, Penalty
from ._sets.box import Box, Exact, SamplingError, Sign
from ._sets.orders import Decreasing, Increasing
from ._sets.ridge import Ridge
from ._solve.answer import History
from ._solve.certificate import Certificate
from ._studies.game import Game, GameCertificate
from ._studies.influence import Effect, Influence
from ._studies.models import SpecComparison, compare
from ._studies.paths import Path
from ._studies.solvers import Comparison, SolverComparison
from ._weighting.base import BaseWeighting
from ._weighting.densities import GaussianFit, KernelDensity
from ._weighting.diagnostics import Balance, WeightDiagnostics
from ._weighting.discriminator import Discriminator
from ._weighting.entropy_balance import EntropyBalance
from ._weighting.iwpl import IWPL
from ._weighting.kernels import KLIEP, KMM, ULSIF
from ._weighting.known import KnownDensities, KnownRatio, NoShift
from ._weighting.naive import NaiveProduct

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
    "BoostedTrees",
    "Box",
    "Convex",
    "DataError",
    "Decreasing",
    "Discriminator",
    "EntropyBalance",
    "Exact",
    "Expect",
    "Feature",
    "Gaussian",
    "GaussianFit",
    "Generalization",
    "Hidden",
    "Increasing",
    "InfeasibleError",
    "Intercept",
    "JointFeature",
    "Kernel",
    "KernelDensity",
    "KnownDensities",
    "KnownRatio",
    "Label",
    "Learned",
    "Linear",
    "Margins",
    "Match",
    "MaxentShiftError",
    "Moments",
    "NaiveProduct",
    "NoShift",
    "NotCertifiedError",
    "Overlap",
    "Penalty",
    "Poisson",
    "Problem",
    "Ranks",
    "Response",
    "Reweighted",
    "Ridge",
    "RobustClassifier",
    "RobustRegressor",
    "SamplingError",
    "ShiftWarning",
    "Sign",
    "Solution",
    "Source",
    "Spec",
    "SpecError",
    "Target",
    "Transformed",
    "WeightedSVM",
    "audit",
    "check_declaration",
    "compare",
    "estimate_mean",
    "estimate_quantile",
    "load",
    "shift_scorer",
]
_LISTED = (*__all__, "__version__", "datasets", "plot")

# Calls return these and users never build them, so they are public but left out of completion.
__all__ += [
    "Audit",
    "Balance",
    "Bounds",
    "Certificate",
    "Comparison",
    "ConstraintReport",
    "Effect",
    "Estimate",
    "Expressions",
    "Game",
    "GameCertificate",
    "HingeCertificate",
    "HingeProblem",
    "History",
    "Influence",
    "Mathematics",
    "Path",
    "Selection",
    "Shift",
    "ShiftScorer",
    "SolverComparison",
    "SpecComparison",
    "Tipping",
    "WeightDiagnostics",
    "WorstCaseLoss",
]


def __dir__() -> list[str]:
    return list(_LISTED)


if _typing.TYPE_CHECKING:
    from . import datasets as datasets
    from . import plot as plot
else:

    def __getattr__(name: str) -> object:
        """Import `datasets` and `plot` on first use, so that the package loads without them."""
        if name in ("datasets", "plot"):
            return _importlib.import_module(f".{name}", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
