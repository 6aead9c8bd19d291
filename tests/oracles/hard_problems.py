"""Seeded specs on hard tables. Each constraint is written twice: as a declaration, and as terms.

The package supplies only the declarations. No answer here comes from it.
"""

from dataclasses import dataclass, replace
from decimal import Decimal, localcontext
from statistics import NormalDist

import cvxpy as cp
import numpy as np

import maxent_shift as ms

from .decide import Decision, decide, extreme, second_step
from .hard_tables import GROUP, LOG_RATIO, LOG_THIRD, N_GROUPS, Table, draw_table, pick
from .programs import DIGITS, Program, Term, exact


@dataclass(frozen=True)
class LogDensityIn:
    """A density whose logarithm is a column of the table, or 0."""

    column: int | None

    def logpdf(self, rows):
        return np.zeros(len(rows)) if self.column is None else rows[:, self.column]


@dataclass(frozen=True)
class HardProblem:
    """`decision` is about `judged`: the target rows if there are two steps, or else the source."""

    table: Table
    constraints: list
    judged: np.ndarray
    decision: Decision

    def __str__(self):
        table = self.table
        sizes = f"{len(table.y)} x {len(table.features)}, {table.n_classes} classes"
        return f"{table.kind} table, {sizes}: {' '.join(repr(self.constraints).split())}"

    def compile(self):
        table = self.table
        densities = {"source": LogDensityIn(LOG_RATIO), "target": LogDensityIn(None)}
        spec = ms.Spec(self.constraints, weighting=ms.KnownDensities(**densities, clip=None))
        source, target = table.rows[table.source], table.rows[table.target]
        return spec.compile(source, table.y, X_target=target, sample_weight=table.weights)


def generate(seed):
    with localcontext(DIGITS):
        return _Draw(np.random.default_rng(seed)).problem()


class _Draw:
    def __init__(self, rng):
        self.rng, self.table = rng, draw_table(rng)
        self.ratio = np.exp(exact(self.table.rows[:, LOG_RATIO]))
        self.weights = exact(self.table.weights)
        self.mass = self.weights / self.weights.sum() / self.ratio[self.table.source]

    def pick(self, *options):
        return pick(self.rng, *options)

    def problem(self):
        table, constraints, terms = self.table, [], []
        for index in range(1 if table.kind == "wide" else self.pick(1, 1, 1, 1, 2, 2, 3)):
            match, parts = self.match(is_first=index == 0)
            constraints.append(match)
            terms += parts
        rows, program = table.source, Program([t.on(table.source) for t in terms], self.mass)
        inside = exact(np.eye(table.n_classes)[table.y])
        about = self.pick(None, None, None, "source", "target", "target")
        if about != "source":
            decision, step = decide(program), None
            if about == "target" and decision.status == "solved":
                step = second_step(program, decision, [t.on(table.target) for t in terms])
            if step is None:
                return HardProblem(table, constraints, table.rows[rows], decision)
            rows, (program, inside) = table.target, step
        statements, parts = self.statements(program, rows, inside)
        decision = decide(Program(program.terms + parts, program.mass))
        return HardProblem(table, constraints + statements, table.rows[rows], decision)

    def population(self):
        """A declaration, and its rho on every row."""
        name = self.pick("source", "source", "source", "target", "between", "overlap", "third")
        if name == "source":
            return ms.Source(), self.ratio
        if name == "target":
            return ms.Target(), self.ratio**0
        if name == "overlap":
            cap = self.pick(1, 3, 20)
            return ms.Overlap(cap), np.minimum(cap * self.ratio, Decimal(1))
        if name == "third":
            rho = np.exp(exact(self.table.rows[:, LOG_THIRD]))
            return ms.Generalization(LogDensityIn(LOG_THIRD)), rho
        root = np.sqrt(self.ratio)
        return self.pick((ms.Between(0.5), root), (ms.Between(0.75), np.sqrt(root)))

    def features(self, is_first, only_span_matters):
        """A declaration, and its values on every row."""
        table, columns = self.table, self.table.features
        whole = is_first and table.kind in ("wide", "collinear", "polynomial")
        if not whole:
            kept = self.rng.permutation(columns)[: self.rng.integers(1, len(columns) + 1)]
            columns = sorted(kept.tolist())
        scale = table.far_from_zero or self.pick(True, False)
        feature, values = ms.Linear(columns, scale=scale), exact(table.rows[:, columns])
        is_polynomial = whole and table.kind == "polynomial"
        if is_polynomial and not scale:
            feature = ms.Moments(len(columns), columns=columns[:1], scale=False)
        if is_polynomial and only_span_matters:
            # With an intercept, Chebyshev's polynomials span the same, and are well conditioned.
            years = table.rows[:, columns[0]]
            scaled = (2 * values[:, 0] - int(years.min() + years.max())) / int(np.ptp(years))
            basis = [1, scaled]
            while len(basis) <= len(columns):
                basis.append(2 * scaled * basis[-1] - basis[-2])
            values = np.column_stack(basis[1:])
        elif scale:
            counts = np.append(self.weights, exact(np.ones(len(values) - len(self.weights))))
            values = values - counts @ values / counts.sum()
            values = values / np.sqrt(counts @ values**2 / counts.sum())
        if is_polynomial or self.rng.random() < (0.85 if is_first else 0.25):
            return ms.Intercept() + feature, np.column_stack([self.ratio**0, values])
        return feature, values

    def match(self, is_first):
        table = self.table
        name = self.pick(*MATCH_SETS)
        if table.kind == "polynomial" and is_first:
            name = self.pick(name, "exact")
        feature, values = self.features(is_first, only_span_matters=name == "exact")
        over, rho = self.population()
        blocks = range(table.n_classes == 2, table.n_classes)
        design = exact(np.zeros((len(values), table.n_classes, len(blocks), values.shape[1])))
        for block, label in enumerate(blocks):
            design[:, label, block] = rho[:, None] * values
        design = design.reshape(len(values), table.n_classes, -1)
        centre = self.mass @ design[np.arange(len(table.y)), table.y]
        within, terms = self.match_set(name, Term(design, centre, "box"))
        return ms.Match(feature, within=within, over=over), terms

    def match_set(self, name, term):
        """A declaration, and the terms that hold `term`'s residual to it."""
        count, source = len(term.centre), term.on(self.table.source)
        typical = float(f"{np.median(source.reach(self.mass).astype(float)):.2g}")
        radius = self.pick(1, typical) * 10 ** self.rng.uniform(-5.5, -0.5)
        if name == "exact":
            return ms.Exact(), [_box(term, 0, 0)]
        if name == "ridge":
            strength = 10 ** self.rng.uniform(-7.5, 0)
            return ms.Ridge(strength), [_sized(term, "ridge", strength)]
        if name in ("sphere", "diamond"):
            return ms.Ball(radius, 2 if name == "sphere" else 1), [_sized(term, name, radius)]
        if name == "cube":
            return ms.Ball(radius, np.inf), [_box(term, -radius, radius)]
        if name == "box":
            below, above = radius * self.rng.choice([0, 0.1, 1, 4, np.inf], (2, count))
            above[np.isinf(below) & np.isinf(above)] = radius
            return ms.Box(-below, above), [_box(term, -below, above)]
        if name == "sampling":
            level = self.pick(0.5, 0.95)
            swings = (source.design.max(axis=1) - source.design.min(axis=1)) * self.mass[:, None]
            deviation = np.sqrt((1 / self.weights) @ swings**2).astype(float) / 2
            width = NormalDist().inv_cdf(1 - (1 - level) / (2 * count)) * deviation
            return ms.SamplingError(level), [_box(term, -width, width)]
        # A user's own set: an ellipsoid that a half-space cuts.
        axes, normal = 2.0 ** self.rng.integers(-2, 3, count), self.rng.normal(size=(count, 1))
        ellipsoid = _sized(_mapped(term, np.diag(axes)), "sphere", radius)
        within = ms.Convex(
            lambda e: [cp.norm(cp.multiply(axes, e)) <= radius, normal.T @ e <= radius / 8]
        )
        return within, [ellipsoid, _box(_mapped(term, normal), -np.inf, radius / 8)]

    def statements(self, program, rows, inside):
        """Statements made near the edge of what the matches allow, on either side of it."""
        drafts = [self.means(program.mass, rows) for _ in range(self.pick(1, 1, 2))]
        pushed = drafts[0][1]
        outward = self.rng.choice([-1.0, 1.0], len(pushed.centre))
        edge = extreme(program, program.mass[:, None] * (pushed.design @ exact(outward)), inside)
        left = Decimal(self.pick("0.9", "0.5", "0.5", "0.1", "0.01", "1e-3", "1e-4"))
        labels = edge + left * (inside - edge)
        beyond = self.pick(0, 0, 0, 0, 0, 3e-4, 0.05)
        statements, terms = [], []
        for options, term in drafts:
            if term is not pushed:
                outward, beyond = self.rng.choice([-1.0, 1.0], len(term.centre)), 0
            means = term.moments(program.mass, labels).astype(float) + beyond * outward
            stated, parts = self.stated_set(term, means, outward)
            statements.append(ms.Expect(**options, **stated))
            terms += parts
        return statements, terms

    def means(self, mass, rows):
        """An Expect's arguments but for its set, and the term for its group means."""
        table = self.table
        over, rho = ms.Target(), self.ratio**0
        while rows == table.source and isinstance(over, ms.Target):
            over, rho = self.population()
        label, group = int(self.rng.integers(table.n_classes)), table.rows[rows, GROUP]
        options, members = self.pick(
            ({}, [group >= 0]),
            ({"where": {GROUP: (1, None)}}, [group >= 1]),
            ({"where": {GROUP: 0}}, [group == 0]),
            *[({"by": GROUP}, [group == level for level in range(N_GROUPS)])] * 2,
        )
        shares = rho[rows, None] * exact(np.transpose(members))
        design = exact(np.zeros((len(group), table.n_classes, len(members))))
        design[:, label] = shares / (mass @ shares)
        term = Term(design, exact(np.zeros(len(members))), "box", stated=True)
        return {"features": ms.Label(label), "over": over, **options}, term

    def stated_set(self, term, means, outward):
        """A set that `means` just meets, and that otherwise lies `outward` of them."""
        count = len(means)
        name = self.pick(
            "value", "box", "bound", "ball", "ridge", *["order", "convex"] * (count - 1)
        )
        if name == "order":
            order, sign = self.pick((ms.Increasing(), 1), (ms.Decreasing(), -1))
            return {"within": order}, [
                _box(_mapped(term, sign * np.diff(np.eye(count))), 0, np.inf)
            ]
        if name == "convex":
            least = outward @ means
            within = ms.Convex(lambda found: [outward @ found >= least])
            return {"within": within}, [_box(_mapped(term, outward[:, None]), least, np.inf)]
        if name in ("box", "bound"):
            ends = np.sort([means, means + outward * (0.03 if name == "box" else np.inf)], axis=0)
            return {"within": ms.Box(*ends)}, [_box(term, *ends)]
        if name == "ball":
            norm, shape = self.pick((1, "diamond"), (2, "sphere"))
            value = means + 0.01 * outward / np.linalg.norm(outward, norm)
            term = _sized(replace(term, centre=exact(value)), shape, 0.01)
            return {"value": value, "within": ms.Ball(0.01, norm)}, [term]
        term = replace(term, centre=exact(means))
        if name == "value":
            return {"value": means}, [_box(term, 0, 0)]
        strength = 10 ** self.rng.uniform(-6, -1)
        return {"value": means, "within": ms.Ridge(strength)}, [_sized(term, "ridge", strength)]


MATCH_SETS = ["exact", "ridge", "sphere", "diamond"] * 2 + ["cube", "box", "sampling", "convex"]


def _box(term, lower, upper):
    lower, upper = (exact(np.broadcast_to(end, len(term.centre))) for end in (lower, upper))
    return replace(term, shape="box", lower=lower, upper=upper)


def _sized(term, shape, size):
    return replace(term, shape=shape, size=Decimal(size))


def _mapped(term, matrix):
    """The term whose residual is `residual @ matrix`."""
    return replace(term, design=term.design @ exact(matrix), centre=term.centre @ exact(matrix))
