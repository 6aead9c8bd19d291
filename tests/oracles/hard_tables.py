"""Seeded tables on which a solver in double precision can go wrong."""

from dataclasses import dataclass

import numpy as np

# Every table starts with these columns. Only those after them are features.
LOG_RATIO, LOG_THIRD, GROUP, FIRST_FEATURE = range(4)
N_GROUPS = 3
KINDS = {"plain": 0.3, "separable": 0.17, "wide": 0.13, "collinear": 0.25, "polynomial": 0.15}


@dataclass(frozen=True)
class Table:
    """Source rows and then target rows. `y` and `weights` belong to the source rows."""

    kind: str
    rows: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    n_classes: int
    far_from_zero: bool  # so far that the columns may only be used standardised

    @property
    def source(self):
        return slice(len(self.y))

    @property
    def target(self):
        return slice(len(self.y), None)

    @property
    def features(self):
        return list(range(FIRST_FEATURE, self.rows.shape[1]))


def pick(rng, *options):
    return options[rng.integers(len(options))]


def draw_table(rng):
    kind = str(rng.choice(list(KINDS), p=list(KINDS.values())))
    n_classes = pick(rng, 2, 2, 2, 2, 2, 3, 3, 3, 4, 5, 6)
    if kind == "wide":
        n_classes = min(n_classes, 4)
        n_source = n_classes + int(rng.integers(1, 20 // n_classes - 1))
        width = n_source + int(rng.integers(1, 3))
    else:
        n_source = int(rng.integers(14, 56 - 4 * n_classes))
        width = int(rng.integers(1 + (kind == "collinear"), 6 if n_classes < 4 else 4))
    n_target = int(rng.integers(12, 31))
    # On a binary grid, sums and offsets are exact, so a dependence among columns is exact too.
    latent = np.rint(rng.normal(size=(n_source + n_target, width)) * 4096) / 4096
    latent[n_source:, 0] += pick(rng, 0, 0.75, 1.5)
    far_from_zero = kind != "polynomial" and rng.random() < 0.08
    if kind == "polynomial":
        columns, latent = _powers(rng, latent[:, 0], n_classes)
    else:
        columns = _disguised(rng, latent, kind == "collinear", far_from_zero)

    span = np.log(10) * pick(rng, 0, 1, 3, 5, 7, 8, 8)
    log_ratio = span * (_ramp(rng, -latent[:, 0], n_source) - pick(rng, 0.5, 0.5, 0.25, 0.85))
    log_third = log_ratio / 2 + rng.uniform(-1, 1, len(latent))
    groups = np.concatenate([rng.permutation(count) % N_GROUPS for count in (n_source, n_target)])
    decades = pick(rng, 0, 0, 0, 3, 6, 8, 8)
    weights = 10 ** (rng.uniform(0, decades, n_source) - pick(rng, 0, decades / 2))
    y = _labels(rng, latent[:n_source], n_classes, kind == "separable")
    rows = np.column_stack([log_ratio, log_third, groups, columns])
    return Table(kind, rows, y, weights, n_classes, far_from_zero)


def _powers(rng, values, n_classes):
    """Whole powers of something like a year, all exact in a double, and what the labels follow."""
    middle, spread = pick(rng, (2005, 8), (2015, 4), (1950, 25), (300, 10), (45, 12))
    years = np.rint(middle + spread * values).astype(np.int64)
    degrees = np.arange(1, pick(rng, 2, 3, 3, 4, 4) + 1 if n_classes < 5 else 4)
    return (years[:, None] ** degrees).astype(float), np.sin(values[:, None] * degrees / 1.5)


def _disguised(rng, latent, collinear, far_from_zero):
    """The columns in awkward units, with one that nearly or exactly repeats the others."""
    columns, width = latent.copy(), latent.shape[1]
    if collinear:
        blur = pick(rng, 0, 0, 0, 2**-7, 2**-13, 2**-17, 2**-20, 2**-24)
        columns[:, -1] = latent[:, :-1] @ rng.choice([-1, 1, 2], width - 1) + blur * latent[:, -1]
    columns += rng.choice([0, 2**16] if far_from_zero else [0, 0, 0, 0, 32, 1024], width)
    octaves = pick(rng, 0, 0, 6, 20)
    return np.ldexp(columns, rng.integers(-octaves, octaves + 1, width))


def _ramp(rng, values, n_source):
    """Numbers that follow `values` more or less, and run from 0 to 1 on the source rows."""
    noisy = values + pick(rng, 0, 0.3, 2) * rng.normal(size=len(values))
    return np.interp(noisy, [noisy[:n_source].min(), noisy[:n_source].max()], [0, 1])


def _labels(rng, latent, n_classes, separable):
    """Every class occurs, and the first one sometimes on a single row."""
    scores = latent @ rng.normal(size=(latent.shape[1], n_classes))
    if not separable:
        scores += pick(rng, 3, 1, 1, 0.2) * rng.gumbel(size=scores.shape)
    rare = int(rng.random() < 0.25)
    y = rare + scores[:, rare:].argmax(axis=1)
    for label in np.setdiff1d(range(n_classes), y):
        spare = np.flatnonzero(np.bincount(y)[y] > 1)
        y[spare[scores[spare, label].argmax()]] = label
    return y
