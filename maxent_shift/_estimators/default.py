"""The default spec: three learned models, trusted less where they part ways."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from scipy.optimize import brentq
from tqdm.auto import tqdm

from .._api.spec import Spec
from .._base.arrays import Floats
from .._compile.stages import Compilation
from .._constraints.kinds import Match
from .._features.kernel import Kernel
from .._features.linear import Intercept, Linear
from .._features.ranks import Ranks
from .._learning.boosting import BoostedTrees
from .._learning.learned import CrossFit, Learned, cross_fit
from .._learning.strength import STEP
from .._populations import Overlap
from .._samples.folds import Folds
from .._samples.samples import Samples
from .._sets.ridge import Ridge
from .._solve.newton import solve_roughly
from .._weighting.base import estimate_ratio
from .._weighting.discriminator import Discriminator
from .._weighting.known import NoShift
from .validation import Selection, loosen

_RIDGE = 30.0  # on the summed loss
_DOUBT = 30.0  # the odds against the models, for each nat of disagreement that the target adds
# The least and the most. A free variance needs more, since it grows only as 1 / rho.
_TEMPERS, _TEMPERS_WITH_NOISE = (0.02, 0.15), (0.1, 0.3)
# With more distinct rows than this, trees at the usual rate often run out of rounds while they are
# still improving. Longer steps then fit as well or better, and sooner.
_MANY_ROWS, _FASTER_RATE = 10_000, 0.2


def default_spec(samples: Samples, folds: Folds, seed: int, verbose: bool) -> Spec:
    """The default, at the strength from which selection starts."""
    size, uneven = folds.sample_size, samples.labels.outcome.has_noise
    if folds.n_blocks < 2:  # no row can be held out, and none need be
        return Spec([Match(Intercept(), within=Ridge(1 / size))], weighting=NoShift())
    is_large = folds.distinct.max() >= _MANY_ROWS
    boosted = BoostedTrees(learning_rate=_FASTER_RATE) if is_large else BoostedTrees()
    models = Linear(), Linear() + Ranks() + Kernel(), boosted
    linear, bent, trees = learned = [
        Learned(model, random_state=seed, uneven_noise=uneven) for model in models
    ]
    fits = []
    for each in learned:
        with _progress(repr(each.model), verbose) as advance:
            fits.append(cross_fit(each, samples, advance))
    matches = [
        Match(features, within=Ridge(_RIDGE / size, towards=1 / 3), over=Overlap(), name=name)
        for name, features in (("columns", linear + bent), ("interactions", trees))
    ]
    weighting = Discriminator(temper=_temper(fits, samples))
    return Spec(matches, weighting=weighting, prior="learned", statements="override")


def without_negative_shares(
    compilation: Compilation, selection: Selection
) -> tuple[Selection, Floats]:
    """Loosen the default, towards the plain average, until no model's multiplier is below 0.

    A row's precision is the multipliers' sum of the models' precisions. With a negative term, a new
    row on which only that model is sure could have no finite variance.
    """
    while True:
        loose = compilation.variant(loosen(compilation.statements, selection.factor))
        _, start = solve_roughly(loose.stages()[0].program(), None, 1e-9)
        if not (start < 0).any():
            return selection, start
        selection = replace(selection, factor=selection.factor * math.exp(STEP))


def _temper(fits: list[CrossFit], samples: Samples) -> float:
    """Caution in proportion to how much more the models disagree on the target than at home.

    Little overlap alone is no reason for it: the rule may well carry over.
    """
    outcome = samples.labels.outcome
    least, most = _TEMPERS_WITH_NOISE if outcome.has_noise else _TEMPERS
    if samples.target is None:
        return least

    def disagreement(eta: list[Floats], weights: Floats) -> float:
        means = [outcome.means(each) for each in eta]
        each_own = np.mean([outcome.entropy(each) for each in means], axis=0)
        divergence = outcome.entropy(np.mean(means, axis=0)) - each_own
        return float(np.average(divergence, weights=weights))

    added = disagreement([fit.on_target for fit in fits], fits[0].training.target[1])
    added -= disagreement([fit.on_source for fit in fits], samples.weights)
    log_overlap = np.minimum(estimate_ratio(Discriminator(), samples).raw(samples.target), 0)

    def surplus(temper: float) -> float:
        kept = np.average(np.exp(temper * log_overlap), weights=samples.target_weights)
        return float(kept - 1 / (1 + _DOUBT * max(added, 0)))

    if surplus(least) <= 0:
        return least
    if surplus(most) >= 0:
        return most
    return float(f"{brentq(surplus, least, most):.2g}")


@contextmanager
def _progress(title: str, verbose: bool) -> Iterator[Callable[[], object]]:
    if not verbose:  # even a disabled bar would start a thread
        yield bool
        return
    with tqdm(desc=f"Learning {title}", bar_format="{desc}: {elapsed}") as bar:
        yield bar.update
