"""Weights fitted directly, with no densities, from Gaussian kernels on a few landmark rows.

With few landmarks, time and memory are linear in the rows. The schemes differ in what they ask of
the weights: `ULSIF` the least squared error, `KLIEP` the greatest likelihood of the target rows,
and `KMM` equal kernel means in the two samples.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg import block_diag, solve_triangular
from scipy.optimize import nnls

from .._base.arrays import Floats, RowIndex
from .._base.blocks import map_blocks, sum_blocks
from .._base.checks import check_count, check_number
from .._base.errors import DataError, SpecError
from .._base.records import record
from .._data.table import Table
from .._features.kernel import blocks_of, distances_from, gaussian_kernel, nystroem
from .._samples.encoder import Encoder
from .._samples.numeric import Numeric
from .._samples.samples import Samples
from .base import DEFAULT_CLIP, BaseWeighting, Clip, on_samples
from .descent import SmallProblem
from .diagnostics import overlap_by_scores, warn_of_troubles
from .pooled import Counts, Pooled, positive_or_none
from .ratio import RatioModel, SourceWeights, UnitRatio

_WIDTHS = 2.0 ** np.arange(0.75, -4.6, -0.75)  # times the typical distance, widest first
_ULSIF_LEAST_WEIGHT = 0.01  # a fit by squared error cannot tell smaller weights from 0
_PENALTIES = 10.0 ** np.arange(0, -5.1, -0.5)
_ULSIF_TUNING_ROWS = 10_000
_KLIEP_TUNING_ROWS = 2_500
_KLIEP_TUNING_TOLERANCE = 1e-4
_KLIEP_TUNING_STEPS = 50
_KLIEP_LEAST_WEIGHT = 1e-12
_KMM_MOST_ROWS = 50_000
_KMM_TUNING_LANDMARKS = 100


def _kernel_of(encoded: Numeric, landmarks: Floats, width: float) -> Callable[[RowIndex], Floats]:
    """A function that gives some rows' kernel values."""
    squares = distances_from(encoded, landmarks)
    return lambda rows: gaussian_kernel(squares(rows), 0.5 / width**2)


def _bandwidths(squares: Floats) -> Floats:
    """The bandwidths to try, from the squared distances between rows and landmarks."""
    some = squares[:: -(-len(squares) // 500)]
    apart = some[some > 1e-10]
    return _WIDTHS * (np.sqrt(np.median(apart)) if len(apart) else 1.0)


@record("kernel_expansion")
class KernelExpansion:
    """An importance weight: a constant plus a sum of kernels, held within bounds."""

    encoder: Encoder
    landmarks: Floats
    bandwidth: float
    coefficients: Floats
    constant: float
    least: float
    most: float | None

    def log_source_over_target(self, table: Table) -> Floats:
        encoded = self.encoder.encode(table)
        kernel = _kernel_of(encoded, self.landmarks, self.bandwidth)
        blocks = blocks_of(encoded, len(self.landmarks))
        found = np.concatenate(map_blocks(lambda rows: kernel(rows) @ self.coefficients, blocks))
        return -np.log(np.clip(found + self.constant, self.least, self.most))


class ULSIF(BaseWeighting):
    """Fits the importance weight by least squares, as a constant plus Gaussian kernels.

    After Kanamori, Hido and Sugiyama, "A Least-squares Approach to Direct Importance Estimation",
    with the penalty on the kernel's norm, so that a large one means no shift. Fitted weights below
    0.01 are raised to it.

    Args:
        relative: At least 0 and below 1. The weight becomes P_target / (relative * P_target +
            (1 - relative) * P_source), which never exceeds 1 / relative.
        bandwidth: The kernels' width, on standardised columns. None chooses it on held-out rows.
        penalty: A ridge penalty. None chooses it on held-out rows.
        n_landmarks: The number of rows that carry a kernel.
        random_state: Seeds the landmarks and the folds.

    Examples:
        >>> weighting = ms.ULSIF(relative=0.1)  # no weight above 10
    """

    def __init__(
        self,
        *,
        relative: float = 0.0,
        bandwidth: float | None = None,
        penalty: float | None = None,
        n_landmarks: int = 100,
        random_state: int = 0,
        temper: float = 1.0,
        clip: Clip = DEFAULT_CLIP,
    ) -> None:
        super().__init__(temper=temper, clip=clip)
        self.relative = relative
        self.bandwidth = bandwidth
        self.penalty = penalty
        self.n_landmarks = n_landmarks
        self.random_state = random_state

    @on_samples
    def estimate(self, samples: Samples) -> RatioModel:
        if not (pooled := Pooled(samples, self)).encoder.columns:
            return UnitRatio()
        relative = check_number(self, "relative", self.relative, least=0, most=1)
        if relative == 1:
            raise SpecError("ULSIF: relative=1 makes every weight 1. Lower it, or use NoShift().")
        bandwidth, penalty = (positive_or_none(self, n) for n in ("bandwidth", "penalty"))
        size = check_count(self, "n_landmarks", self.n_landmarks)
        landmarks = pooled.landmarks(pooled.counts.mixture, size)
        if (settings := _choose_settings(pooled, landmarks, bandwidth, penalty, relative)) is None:
            return UnitRatio()
        (width, penalty), counts = settings, pooled.counts
        kernel = _kernel_of(pooled.encoded, landmarks, width)

        def block_sums(rows: slice) -> tuple[Floats]:
            return (_sums(kernel(rows), counts[rows], relative),)

        (sums,) = sum_blocks(block_sums, blocks_of(pooled.encoded, len(landmarks)))
        (found,) = _least_squares(
            nystroem(landmarks, 0.5 / width**2), sums, relative, np.array([penalty])
        )
        bounds = _ULSIF_LEAST_WEIGHT, 1 / relative if relative else None
        return KernelExpansion(pooled.encoder, landmarks, width, found[:-1], 1 + found[-1], *bounds)


def _sums(kernel: Floats, counts: Counts, relative: float) -> Floats:
    """For each sample, the Gram matrix of the kernels and a constant.

    Of the target's, only the constant's row is used unless the weight is `relative`.
    """
    sums = np.zeros((2, kernel.shape[1] + 1, kernel.shape[1] + 1))
    for side, own in enumerate(counts):
        sums[side, -1] = sums[side, :, -1] = np.append(own @ kernel, own.sum())
        if side == 0 or relative:
            scaled = kernel[own > 0]
            scaled *= np.sqrt(own[own > 0, None])
            sums[side, :-1, :-1] = scaled.T @ scaled
    return sums


def _least_squares(rotation: Floats, sums: Floats, relative: float, penalties: Floats) -> Floats:
    """For each penalty, the kernels' coefficients and then the constant's excess over 1."""
    source, target = sums / sums[:, -1:, -1:]
    base, rotation = (1 - relative) * source + relative * target, block_diag(rotation, 1.0)
    values, vectors = np.linalg.eigh(rotation.T @ base @ rotation)
    directions = rotation @ vectors
    pull = (target[-1] - base[-1]) @ directions
    return (pull / (np.maximum(values, 0) + penalties[:, None])) @ directions.T


def _choose_settings(
    pooled: Pooled, landmarks: Floats, width: float | None, penalty: float | None, relative: float
) -> tuple[float, float] | None:
    """The bandwidth and penalty that best tell held-out rows apart. A given one is kept.

    None means that the penalty was free, and no fit beat the assumption of no shift.
    """
    if width is not None and penalty is not None:
        return width, penalty
    rows, counts = pooled.thinned(_ULSIF_TUNING_ROWS)
    squares = distances_from(pooled.encoded, landmarks)(rows)
    widths = _bandwidths(squares) if width is None else np.array([width])
    penalties = _PENALTIES if penalty is None else np.array([penalty])
    folds = [(squares[held], test) for _, held, test in counts.folds(pooled.rng)]
    # The relative weight is that of the target against a mixture of the two samples.
    mixed = relative * counts.source.sum() / counts.target.sum()

    def held_out_losses(gamma: float) -> Floats:
        rotation, loss = nystroem(landmarks, gamma), np.zeros(len(penalties))
        kernels = [(gaussian_kernel(held, gamma), test) for held, test in folds]
        sums = [_sums(kernel, test, relative) for kernel, test in kernels]
        for (kernel, test), own in zip(kernels, sums, strict=True):
            found = _least_squares(rotation, sum(sums) - own, relative, penalties)
            weights = found[:, :-1] @ kernel.T + (1 + found[:, -1:])
            weights = np.clip(weights, _ULSIF_LEAST_WEIGHT, 1 / relative if relative else None)
            against = Counts((1 - relative) * test.source + mixed * test.target, test.target)
            loss += against.loss(-np.log(weights), counts)
        return loss

    losses = counts.until_worse(map(held_out_losses, 0.5 / widths**2))
    shifted = folds and np.log(2) - losses.min() >= (1 - relative) ** 2 * counts.chance_gain
    row, column = np.unravel_index(losses.argmin(), losses.shape)
    return (float(widths[row]), float(penalties[column])) if shifted or penalty else None


class KLIEP(BaseWeighting):
    """Fits the importance weight as a constant plus Gaussian kernels, all with positive parts.

    After Sugiyama, Nakajima, Kashima, von Buenau and Kawanabe, "Direct Importance Estimation with
    Model Selection and Its Application to Covariate Shift Adaptation". It maximises the mean log
    weight of the target rows, among weights that average 1 on the source rows. In that average
    the target counts as one more source row, which keeps weights finite where the source has none.

    Args:
        bandwidth: The kernels' width, on standardised columns. None chooses it on held-out rows.
        n_landmarks: The number of target rows that carry a kernel.
        max_iter: The most Newton steps. `NotCertifiedError` is raised if they do not suffice.
        random_state: Seeds the landmarks and the folds.

    Examples:
        >>> weights = ms.KLIEP().fit(X, X_target=X_target).importance_weights_
    """

    def __init__(
        self,
        *,
        bandwidth: float | None = None,
        n_landmarks: int = 100,
        max_iter: int = 200,
        random_state: int = 0,
        temper: float = 1.0,
        clip: Clip = DEFAULT_CLIP,
    ) -> None:
        super().__init__(temper=temper, clip=clip)
        self.bandwidth = bandwidth
        self.n_landmarks = n_landmarks
        self.max_iter = max_iter
        self.random_state = random_state

    @on_samples
    def estimate(self, samples: Samples) -> RatioModel:
        if not (pooled := Pooled(samples, self)).encoder.columns:
            return UnitRatio()
        size = check_count(self, "n_landmarks", self.n_landmarks)
        check_count(self, "max_iter", self.max_iter)
        counts = pooled.counts
        landmarks = pooled.landmarks(counts.target, size)
        width = positive_or_none(self, "bandwidth") or _kliep_bandwidth(pooled, landmarks)
        if width is None:
            return UnitRatio()
        kernel = _kernel_of(pooled.encoded, landmarks, width)

        def basis(rows: RowIndex) -> Floats:
            return _with_constant(kernel(rows))

        blocks = blocks_of(pooled.encoded, len(landmarks))
        (totals,) = sum_blocks(lambda rows: (counts.source[rows] @ basis(rows),), blocks)
        theirs = np.flatnonzero(counts.target)
        mixture = _Mixture(basis(theirs), counts.target[theirs], totals)
        mixture.solve(self, "widen bandwidth")
        found, bounds = mixture.coefficients(), (_KLIEP_LEAST_WEIGHT, None)
        return KernelExpansion(pooled.encoder, landmarks, width, found[:-1], found[-1], *bounds)


def _with_constant(kernel: Floats) -> Floats:
    return np.column_stack([kernel, np.ones(len(kernel))])


def _kliep_bandwidth(pooled: Pooled, landmarks: Floats) -> float | None:
    """The one that best tells held-out rows apart, or None if none beats assuming no shift."""
    rows, counts = pooled.thinned(_KLIEP_TUNING_ROWS)
    squares = distances_from(pooled.encoded, landmarks)(rows)
    widths, folds = _bandwidths(squares), counts.folds(pooled.rng)

    def held_out_loss(gamma: float) -> float:
        basis, loss = _with_constant(gaussian_kernel(squares, gamma)), 0.0
        for train, held, test in folds:
            theirs = train.target > 0
            # A kernel on a held-out row would have seen that row.
            usable = np.append(squares[theirs].min(axis=0) < 1e-10, True)
            usable[:-1] |= squares[held].min(axis=0) >= 1e-10
            totals = (train.source @ basis)[usable]
            mixture = _Mixture(basis[theirs][:, usable], train.target[theirs], totals)
            mixture.descend(_KLIEP_TUNING_TOLERANCE, _KLIEP_TUNING_STEPS)
            weights = np.maximum(
                basis[held][:, usable] @ mixture.coefficients(), _KLIEP_LEAST_WEIGHT
            )
            loss += float(test.loss(-np.log(weights), counts))
        return loss

    losses = counts.until_worse(map(held_out_loss, 0.5 / widths**2))
    shifted = folds and np.log(2) - losses.min() > counts.chance_gain
    return float(widths[losses.argmin()]) if shifted else None


class _Mixture(SmallProblem):
    """Maximise the target rows' mean log weight. `point` has each part's share, up to a factor.

    Each step maximises a quadratic model over non-negative parts, as in Kim, Carbonetto, Stephens
    and Anitescu's mix-SQP. The sum needs no constraint once it is subtracted from the objective.
    """

    def __init__(self, basis: Floats, counts: Floats, source_totals: Floats) -> None:
        """`basis` holds the target rows, and is overwritten. Its last column is the constant."""
        self.shares, size = counts / counts.sum(), basis.shape[1]
        self.means = (source_totals + self.shares @ basis) / (source_totals[-1] + 1)
        self.likelihoods = np.divide(basis, self.means, out=basis)
        self.point = np.append(np.full(size - 1, 0.5 / size), 0.5)

    def coefficients(self) -> Floats:
        return self.point / self.point.sum() / self.means

    def evaluate(self, point: Floats) -> tuple[float, Floats]:
        mixed, total = self.likelihoods @ point, point.sum()
        gradient = 1 / total - (self.shares / mixed) @ self.likelihoods
        return float(-self.shares @ np.log(mixed / total)), gradient

    def error(self, gradient: Floats) -> float:
        """A bound on how far the mean log weight is from its maximum."""
        return float(-gradient.min() * self.point.sum())

    def step(self, gradient: Floats) -> Floats:
        mixed, size = self.likelihoods @ self.point, len(gradient)
        scaled = self.likelihoods * (np.sqrt(self.shares) / mixed)[:, None]
        curvature = scaled.T @ scaled
        curvature[np.diag_indices(size)] *= 1 + 1e-10  # wide kernels are nearly collinear
        factor = np.linalg.cholesky(curvature + 1e-12 * np.eye(size))
        aim = factor.T @ self.point - solve_triangular(factor, gradient, lower=True)
        direction = nnls(factor.T, aim, maxiter=50 * size)[0] - self.point
        # No row may lose most of its weight at once: Newton's method wins it back only slowly.
        return direction * 0.9 / max(-(self.likelihoods @ direction / mixed).min(), 0.9)


class KMM(BaseWeighting):
    """Weights the source rows so that their mean in a Gaussian kernel's space is the target's.

    After Huang, Smola, Gretton, Borgwardt and Schoelkopf, "Correcting Sample Selection Bias by
    Unlabeled Data". The weights average 1, and minimise the squared distance between the two
    means plus `penalty` times their own variance. There is no ratio for other rows, so a `Spec`
    can use it only over `Target()`. More than 50,000 distinct source rows are refused.

    Args:
        bandwidth: The kernel's width, on standardised columns. None chooses it on held-out rows.
        penalty: None chooses it on held-out rows.
        bound: Weights lie between `1 / bound` and `bound`.
        n_landmarks: The rank of the kernel's approximation. With as many as there are rows in the
            two samples, it is exact.
        max_iter: The most Newton steps. `NotCertifiedError` is raised if they do not suffice.
        random_state: Seeds the landmarks and the folds.

    Examples:
        >>> weights = ms.KMM().fit(X, X_target=X_target).importance_weights_
    """

    def __init__(
        self,
        *,
        bandwidth: float | None = None,
        penalty: float | None = None,
        bound: float = 1000.0,
        n_landmarks: int = 100,
        max_iter: int = 200,
        random_state: int = 0,
        temper: float = 1.0,
        clip: Clip = DEFAULT_CLIP,
    ) -> None:
        super().__init__(temper=temper, clip=clip)
        self.bandwidth = bandwidth
        self.penalty = penalty
        self.bound = bound
        self.n_landmarks = n_landmarks
        self.max_iter = max_iter
        self.random_state = random_state

    @on_samples
    def estimate(self, samples: Samples) -> SourceWeights:
        pooled = Pooled(samples, self)
        weights = (
            self._weights(pooled) if pooled.encoder.columns else np.ones(samples.source.n_rows)
        )
        return SourceWeights(repr(self), samples.source, -np.log(weights))

    def _weights(self, pooled: Pooled) -> Floats:
        bandwidth, penalty = (positive_or_none(self, n) for n in ("bandwidth", "penalty"))
        bound = check_number(self, "bound", self.bound, least=1, exclusive=True)
        size = check_count(self, "n_landmarks", self.n_landmarks)
        check_count(self, "max_iter", self.max_iter)
        shares, ours = pooled.counts.shares(), np.flatnonzero(pooled.counts.source)
        if len(ours) > _KMM_MOST_ROWS:
            raise DataError(
                "KMM holds kernel features for every source row, and has a limit of "
                f"{_KMM_MOST_ROWS:,} distinct rows; got {len(ours):,}. Use ULSIF(), which takes "
                "any number."
            )
        landmarks = pooled.landmarks(pooled.counts.mixture, min(size, _KMM_TUNING_LANDMARKS))
        if (settings := _choose_settings(pooled, landmarks, bandwidth, penalty, 0)) is None:
            return np.ones(len(pooled.source_rows))
        bandwidth, penalty = settings
        if size > _KMM_TUNING_LANDMARKS:
            landmarks = pooled.landmarks(pooled.counts.mixture, size)
        kernel = _kernel_of(pooled.encoded, landmarks, bandwidth)
        rotation = nystroem(landmarks, 0.5 / bandwidth**2)
        blocks = blocks_of(pooled.encoded, len(landmarks))
        goal = sum(shares.target[rows] @ kernel(rows) for rows in blocks)
        dual = _MeanMatching((kernel(ours) - goal) @ rotation, shares.source[ours], penalty, bound)
        dual.solve(self, "raise penalty")
        # Weights that must average 1 can look even where the samples do not meet at all.
        coefficients = rotation @ dual.point[:-1]
        scores = np.concatenate([kernel(rows) @ coefficients for rows in blocks])
        overlap = overlap_by_scores(scores, shares.source, scores, shares.target)
        warn_of_troubles(repr(self), overlap)
        return dual.weights()[np.searchsorted(ours, pooled.source_rows)]


class _MeanMatching(SmallProblem):
    """KMM's dual: a multiplier for each feature's mean, and a last one for the weights' mean."""

    def __init__(self, features: Floats, shares: Floats, penalty: float, bound: float) -> None:
        self.features = np.column_stack([features, np.ones(len(features))])
        self.shares, self.bound = shares, bound
        self.ridge = np.append(np.full(features.shape[1], penalty), 0.0)
        self.point = np.zeros(len(self.ridge))

    def weights(self) -> Floats:
        return np.clip(1 + self.features @ self.point, 1 / self.bound, self.bound)

    def evaluate(self, point: Floats) -> tuple[float, Floats]:
        free = 1 + self.features @ point
        weights = np.clip(free, 1 / self.bound, self.bound)
        value = self.shares @ (weights * (free - weights / 2)) + self.ridge @ point**2 / 2
        gradient = (self.shares * weights) @ self.features + self.ridge * point
        gradient[-1] -= 1
        return float(value - point[-1]), gradient

    def hessian(self) -> Floats:
        weights = self.weights()
        inside = (weights > 1 / self.bound) & (weights < self.bound)
        scaled = self.features[inside] * np.sqrt(self.shares[inside, None])
        return scaled.T @ scaled + np.diag(self.ridge + 1e-12)
