"""Seeded programs with wide ratio spans, and answers to them that do not use the package."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import logsumexp, softmax
from scipy.stats import norm

import maxent_shift as ms

RADIUS, STRENGTH, LOWER, UPPER = 0.02, 0.01, -0.01, 0.03
SETS = {
    "exact": ms.Exact(),
    "ridge": ms.Ridge(STRENGTH),
    "ball1": ms.Ball(RADIUS, 1),
    "ball2": ms.Ball(RADIUS, 2),
    "ballinf": ms.Ball(RADIUS, np.inf),
    "box": ms.Box(LOWER, UPPER),
    "sampling": ms.SamplingError(0.5),
}
Smooth = tuple[float, np.ndarray, np.ndarray]  # value, gradient, Hessian


@dataclass(frozen=True)
class Case:
    """Theorem 2's program, where the largest ratio is `span` times the smallest."""

    within: str
    n_classes: int
    span: float
    seed: int = 0
    n_rows: int = 120

    @cached_property
    def data(self) -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng([self.seed, self.n_classes])
        X = rng.normal(size=(self.n_rows, 3))
        scores = X @ rng.normal(0, 0.7, size=(3, self.n_classes))
        return X, (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)

    def ratio(self, X: np.ndarray) -> np.ndarray:
        return self.span ** (np.clip(X[:, 0], -2, 2) / 4)

    def problem(self) -> ms.Problem:
        match = ms.Match(ms.Intercept() + ms.Linear(scale=False), within=SETS[self.within])
        weighting = ms.KnownRatio(source_over_target=self.ratio, clip=None)
        return ms.Spec([match], weighting=weighting).compile(*self.data)

    @cached_property
    def reference(self) -> np.ndarray:
        """The optimal probabilities, by Newton's method on ever less smoothed penalties."""
        (X, y), count = self.data, self.n_classes
        phi = np.column_stack([np.ones(len(X)), X])
        blocks = np.eye(count)[:, 1:] if count == 2 else np.eye(count)
        features = np.einsum("kc,nd->nkcd", blocks, phi).reshape(len(X), count, -1)
        ratio, centre = self.ratio(X), features[np.arange(len(X)), y].mean(axis=0)
        half_width = np.sqrt((np.ptp(features, axis=1) ** 2).sum(axis=0)) / (2 * len(X))
        half_width *= norm.ppf(1 - 0.5 / (2 * len(centre)))

        def dual(theta: np.ndarray, blur: float) -> Smooth:
            logits = ratio[:, None] * (features @ theta)
            proba = softmax(logits, axis=1)
            means = np.einsum("nk,nkd->nd", proba, features)
            spread = (features - means[:, None]) * np.sqrt(proba * ratio[:, None])[..., None]
            spread = spread.reshape(-1, len(theta))
            value, gradient, hessian = _penalty(self.within, theta, blur, half_width)
            return (
                np.mean(logsumexp(logits, axis=1) / ratio) - theta @ centre + value,
                means.mean(axis=0) - centre + gradient,
                spread.T @ spread / len(X) + hessian,
            )

        theta = np.zeros(len(centre))
        is_smooth = self.within in ("exact", "ridge")
        for blur in [0.0] if is_smooth else 10.0 ** np.arange(0, -11, -1):
            theta = _newton(lambda theta, blur=blur: dual(theta, blur), theta)
        return softmax(ratio[:, None] * (features @ theta), axis=1)


def _penalty(within: str, theta: np.ndarray, blur: float, half_width: np.ndarray) -> Smooth:
    identity = np.eye(len(theta))
    if within in ("exact", "ridge"):
        strength = STRENGTH * (within == "ridge")
        return strength / 2 * theta @ theta, strength * theta, strength * identity
    if within == "ball2":
        length = np.sqrt(theta @ theta + blur**2)
        hessian = (identity - np.outer(theta, theta) / length**2) / length
        return RADIUS * length, RADIUS * theta / length, RADIUS * hessian
    if within == "ball1":
        both = np.concatenate([theta, -theta]) / blur
        up, down = np.split(softmax(both), 2)
        hessian = (np.diag(up + down) - np.outer(up - down, up - down)) / blur
        return RADIUS * blur * logsumexp(both), RADIUS * (up - down), RADIUS * hessian
    middle, half = {
        "ballinf": (0.0, RADIUS),
        "box": ((LOWER + UPPER) / 2, (UPPER - LOWER) / 2),
        "sampling": (0.0, half_width),
    }[within]
    size = np.sqrt(theta**2 + blur**2)
    value = np.sum(half * size - middle * theta)
    return value, half * theta / size - middle, np.diag(half * blur**2 / size**3)


def _newton(function: Callable[[np.ndarray], Smooth], theta: np.ndarray) -> np.ndarray:
    value, gradient, hessian = function(theta)
    for _ in range(300):
        damped = hessian + np.diag(1e-13 * hessian.diagonal() + 1e-14)
        step = -np.linalg.solve(damped, gradient)
        if -gradient @ step < 1e-20:
            break
        for length in 0.5 ** np.arange(60):
            trial = function(theta + length * step)
            if trial[1] @ step <= 0 or trial[0] < value + 0.1 * length * (gradient @ step) - 1e-13:
                break
        theta, (value, gradient, hessian) = theta + length * step, trial
        if length * np.abs(step).max() < 1e-14 * np.abs(theta).max():
            break  # only rounding moves it now
    return theta
