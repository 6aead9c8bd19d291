"""The two papers' synthetic settings, in two dimensions."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy.stats import multivariate_normal

from .._base.arrays import Floats
from .._base.checks import check_count, check_number
from .._base.errors import SpecError, listed
from .._weighting.known import KnownDensities
from ._sample import ShiftedSample, seeded

# Each is a mean and a covariance.
_SOURCE = ((0.0, 0.0), ((1.5, -0.8), (-0.8, 1.5)))
_TARGETS = {
    "moved": ((1.5, 1.5), ((1.5, 0.8), (0.8, 1.5))),
    "wider": ((0.0, 0.0), ((4.0, 0.0), (0.0, 4.0))),
}
_BOUNDARY_NORMAL = (3.0, 1.0)

# For the labels +1 and -1, in that order.
_CLASS_MEANS = np.array([[0.0, 0.0], [3.0, 3.0]])
_CLASS_DEVIATIONS = np.array([0.5, 2.0])


def shifted_gaussians(
    target: Literal["moved", "wider"] = "moved",
    *,
    n_source: int = 100,
    n_target: int = 1000,
    label_noise: float = 0.1,
    random_state: int | np.random.Generator | None = 0,
) -> ShiftedSample:
    """A Gaussian source and a Gaussian target that share one rule for labels.

    These follow the descriptions in Liu and Ziebart, "Robust Classification Under Sample
    Selection Bias". Its text gives no parameters, so the numbers are this library's. The source
    has mean (0, 0), variances 1.5 and covariance -0.8. The label is 1 where `3 * x1 + x2 > 0`,
    and otherwise 0.

    Args:
        target: "moved" overlaps the source in part (Figure 3): mean (1.5, 1.5), variances 1.5,
            covariance 0.8. "wider" surrounds it (Figure 2): mean (0, 0), variances 4.
        n_source: How many source rows to draw.
        n_target: How many target rows to draw.
        label_noise: The chance that a label is flipped, in both samples.
        random_state: Seeds the draws.
    """
    name = "shifted_gaussians"
    if not isinstance(target, str) or target not in _TARGETS:
        raise SpecError(f"{name}: target must be one of {listed(list(_TARGETS))}, not {target!r}.")
    noise = check_number(name, "label_noise", label_noise, least=0, most=1)
    rng = seeded(name, random_state)

    def draw(density: Any, size: int) -> tuple[Floats, np.ndarray]:
        # Unlike the SVD behind `rvs`, a Cholesky factor is unique, so every platform draws alike.
        rows = density.mean + rng.normal(size=(size, 2)) @ np.linalg.cholesky(density.cov).T
        return rows, ((rows @ _BOUNDARY_NORMAL > 0) ^ (rng.random(size) < noise)).astype(int)

    ours, theirs = multivariate_normal(*_SOURCE), multivariate_normal(*_TARGETS[target])
    return ShiftedSample(
        *draw(ours, check_count(name, "n_source", n_source)),
        *draw(theirs, check_count(name, "n_target", n_target)),
        KnownDensities(source=ours, target=theirs),
    )


@dataclass(frozen=True)
class TwoClouds:
    """The even mixture of the two classes of `noisy_gaussians`."""

    def logpdf(self, X: Any) -> Floats:
        first, second = (
            multivariate_normal(mean, deviation**2).logpdf(X)
            for mean, deviation in zip(_CLASS_MEANS, _CLASS_DEVIATIONS, strict=True)
        )
        return np.logaddexp(first, second) - np.log(2)


def noisy_gaussians(
    n_noisy: int = 0,
    *,
    n_per_class: int = 500,
    random_state: int | np.random.Generator | None = 0,
) -> ShiftedSample:
    """Two Gaussian classes, with mislabelled rows added to the source.

    This is section 4.2 of Wang, Xi and Yin, "Importance Weighted Passive Learning". Class +1 has
    mean (0, 0) and standard deviation 0.5; class -1 has mean (3, 3) and standard deviation 2.
    The target rows are clean. Only the labels shift, so the weighting's ratio is 1.

    Args:
        n_noisy: How many rows to add to each class, drawn from the other class's Gaussian. They
            are the last `2 * n_noisy` source rows. Under one seed, a larger number only adds rows.
        n_per_class: How many clean rows each class has, in the source and again in the target.
        random_state: Seeds the draws.
    """
    name = "noisy_gaussians"
    n_noisy = check_count(name, "n_noisy", n_noisy, least=0)
    n_per_class = check_count(name, "n_per_class", n_per_class)
    rng = seeded(name, random_state)

    def draw(pairs: int) -> tuple[Floats, np.ndarray]:
        rows = _CLASS_MEANS + _CLASS_DEVIATIONS[:, None] * rng.normal(size=(pairs, 2, 2))
        return rows.reshape(-1, 2), np.tile([1, -1], pairs)

    (X, y), test, (X_noisy, y_true) = draw(n_per_class), draw(n_per_class), draw(n_noisy)
    weighting = KnownDensities(source=TwoClouds(), target=TwoClouds())
    return ShiftedSample(np.vstack([X, X_noisy]), np.append(y, -y_true), *test, weighting)
