"""How well `solve` tells a true statement that wrecks the joint program from a harmless one.

Run: python benchmarks/statements.py [COUNT]
"""

import sys
import warnings

import numpy as np
from scipy.special import softmax

import maxent_shift as ms

SETS = [*map(ms.Ridge, (0.001, 0.01, 0.1)), *map(ms.Ball, (0.02, 0.1)), ms.SamplingError()]
POPULATIONS = [ms.Source(), ms.Source(), ms.Overlap(), ms.Target()]


def samples(rng):
    """The rule is linear or curved, and the target's is the same or has other intercepts."""
    width, classes = rng.choice([2, 4, 8]), rng.choice([2, 2, 2, 3])
    X, T = (rng.normal(size=(rng.choice(n), width)) for n in ([100, 300, 1000], [200, 600]))
    T += rng.choice([0, 0.1, 0.3, 0.6, 1.2, 1.5]) * rng.choice([1, 0.3], width)
    slopes = rng.normal(size=(width, classes)) * rng.choice([0.5, 1, 2]) / np.sqrt(width)
    rare, size = rng.choice([0, 0, -2]), rng.choice([0.3, 0.6, 1.2, 2]) * rng.choice([-1, 1])
    curve, everyone, some = size * np.eye(4, 3)[rng.integers(4)]

    def labels(rows, moved):
        logits = rows @ slopes
        logits[:, 1] += rare + curve * (rows[:, 0] ** 2 - 1) / 2 + moved
        return (softmax(logits, axis=1).cumsum(axis=1) < rng.random((len(rows), 1))).sum(axis=1)

    return X, labels(X, 0), T, labels(T, everyone + some * (T[:, 1] > 0))


def trial(seed):
    """What a true statement adds to the target's log loss, and whether it is refused."""
    rng = np.random.default_rng([seed, 1])
    X, y, T, truth = samples(rng)
    hit, upper = truth == 1, T[:, 1] > 0
    statements = [
        {"value": hit.mean()},
        {"within": ms.Box(hit.mean() - 0.02, hit.mean() + 0.02)},
        {"value": hit[upper].mean(), "where": {1: (0, None)}},
        {"value": [hit[~upper].mean(), hit[upper].mean()], "by": ms.Bins(1, [None, 0, None])},
    ]
    within, over, stated = (
        each[rng.integers(len(each))] for each in (SETS, POPULATIONS, statements)
    )
    match = ms.Match(ms.Intercept() + ms.Linear(), within=within, over=over)
    classes, losses = np.union1d(y, truth), []
    for constraints in ([match], [match, ms.Expect(ms.Label(1), **stated)]):
        problem = ms.Spec(constraints).compile(X, y, X_target=T, classes=classes)
        try:
            solution, refused = problem.solve(), False
        except ms.NotCertifiedError as error:
            solution, refused = error.solution, True
            if not solution.certificate.certified:
                raise
        losses.append(-solution.predict_log_proba(T)[truth[:, None] == classes].mean())
    return losses[1] - losses[0], refused


def main(count=1000):
    warnings.simplefilter("ignore", ms.ShiftWarning)
    found = []
    for seed in range(count):
        try:
            found.append(trial(seed))
        except ms.MaxentShiftError:
            continue  # most of these are plain conflicts
    harm, refused = map(np.array, zip(*found, strict=True))
    print(f"{len(harm)} of {count} problems have a joint solution")
    kinds = {"0 or less": harm <= 0, "over 0.03": harm > 0.03, "over 0.1": harm > 0.1}
    for name, kind in kinds.items():
        print(f"added log loss {name}: {refused[kind].sum()} of {kind.sum()} refused")
    print(f"the most added: {harm.max():.2f} nats, and if not refused {harm[~refused].max():.2f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
