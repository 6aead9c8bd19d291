"""The Gaussian settings' models, and numbers for what the paper says of their pictures."""

from __future__ import annotations

from typing import Literal

import numpy as np
from scipy import stats

import maxent_shift as ms
from maxent_shift.datasets import ShiftedSample, shifted_gaussians

from .methods import METHODS, ROBUST, compile_method, target_bits
from .output import interval, print_table

Setting = Literal["moved", "wider"]
SETTINGS: tuple[Setting, ...] = ("moved", "wider")
FRACTIONS = (0.25, 0.5, 0.75)
# The paper gives no radius for these figures. This is its mild one from Table 2.
_RADIUS = 0.02


def fit(method: str, sample: ShiftedSample, order: int) -> ms.Solution:
    return _compiled(method, sample, order).solve()


def generalizing(sample: ShiftedSample) -> ms.Path:
    """Figure 4: the moments generalize to Gaussians ever further towards the target."""
    populations = [ms.Generalization(part_way(sample, fraction)) for fraction in FRACTIONS]
    return _compiled(ROBUST, sample, 2).path("moments", populations=populations)


def _compiled(method: str, sample: ShiftedSample, order: int) -> ms.Problem:
    features = ms.Intercept() + ms.Moments(order, mixed=True)
    return compile_method(method, sample, features, ms.Ball(_RADIUS))


def part_way(sample: ShiftedSample, fraction: float) -> object:
    source, target = sample.weighting.source, sample.weighting.target
    return stats.multivariate_normal(
        (1 - fraction) * source.mean + fraction * target.mean,
        (1 - fraction) * source.cov + fraction * target.cov,
    )


def print_measures(runs: int) -> None:
    samples = {s: [shifted_gaussians(s, random_state=i) for i in range(runs)] for s in SETTINGS}
    print(f"Figure 1: importance weights on 100 source rows, {runs} runs")
    print_table(
        ("target", "heaviest row's share", "its range", "effective sample size"),
        [(setting, *_weight_measures(drawn)) for setting, drawn in samples.items()],
    )

    cases: list[tuple[Setting, int, str, float]] = [("wider", 1, m, 0.0) for m in METHODS]
    cases += [("moved", order, m, 0.0) for order in (1, 2, 4) for m in METHODS]
    cases += [("moved", 2, ROBUST, fraction) for fraction in FRACTIONS]
    rows, predictions, paths = [], {}, list(map(generalizing, samples["moved"]))
    for setting, order, method, fraction in cases:
        drawn = samples[setting]
        if fraction:
            solutions = [path[FRACTIONS.index(fraction)] for path in paths]
        else:
            solutions = [fit(method, sample, order) for sample in drawn]
        # Every run predicts for the same rows, so that the runs can be compared row by row.
        proba = np.array([solution.predict_proba(drawn[0].X_target) for solution in solutions])
        predictions[setting, order, method, fraction] = proba[..., 1]
        entropy = stats.entropy(proba, base=2, axis=2)
        rows.append(
            (
                setting,
                str(order),
                f"generalizing {fraction:.0%} of the way" if fraction else method,
                f"{entropy.mean():.2f}",
                f"{entropy[:, _in_fringe(drawn[0])].mean():.2f}",
                f"{proba[..., 1].std(axis=0, ddof=1).mean():.3f}",
                interval(list(map(target_bits, solutions, drawn))),
            )
        )
    print(f"\nFigures 2, 3, 4 and 7: on the target rows, in bits but for the spread, {runs} runs")
    print_table(("target", "order", "method", "entropy", "in the fringe", "spread", "loss"), rows)

    print("\nFigure 6: mean change of a target row's probability from order 2 to order 4")
    changes = {
        m: predictions["moved", 4, m, 0.0] - predictions["moved", 2, m, 0.0] for m in METHODS
    }
    print_table(METHODS, [[f"{np.abs(change).mean():.3f}" for change in changes.values()]])


def _weight_measures(samples: list[ShiftedSample]) -> tuple[str, str, str]:
    fitted = [sample.weighting.fit(sample.X) for sample in samples]
    shares = [each.importance_weights_.max() / each.importance_weights_.sum() for each in fitted]
    sizes = [each.diagnostics_.effective_sample_size for each in fitted]
    return f"{np.mean(shares):.0%}", f"{min(shares):.0%} to {max(shares):.0%}", interval(sizes)


def _in_fringe(sample: ShiftedSample) -> np.ndarray:
    """The target rows outside the source's 95% oval, where its density is 5% of its peak."""
    source = sample.weighting.source
    return np.asarray(source.pdf(sample.X_target) < 0.05 * source.pdf(source.mean))
