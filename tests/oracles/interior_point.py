"""Guess a program's solution by Mehrotra's interior-point method, in long decimals.

It works on the primal, where separable labels are only a face of the simplex. With so many digits,
no scaling or change of basis is needed. The guesses prove nothing until `Program` has checked them.
"""

from collections import defaultdict
from decimal import Decimal

import numpy as np

from .programs import INFINITY, ZERO, exact

ONE = Decimal(1)
_TO_BOUNDARY = Decimal("0.995")
_DAMPING = Decimal("1e-95")  # lets equations repeat each other


class Equations:
    """A program as `A x + softness * y = goal`, with every unknown x above 0 and multipliers y.

    The probabilities come first in x. A sphere adds the squares of its unknowns to one equation.
    """

    def __init__(self, program):
        n_rows, n_classes, _ = program.terms[0].design.shape
        self.goal, self.softness, self.spheres = [ONE] * n_rows, defaultdict(Decimal), []
        self.columns = [{i: ONE} for i in range(n_rows) for _ in range(n_classes)]
        self.start = [ONE / n_classes] * len(self.columns)
        self.moments = [self._add(term, program.mass) for term in program.terms]

    def _equation(self, goal):
        self.goal.append(goal)
        return len(self.goal) - 1

    def _unknown(self, start, column):
        self.start.append(start)
        self.columns.append(column)
        return len(self.start) - 1

    def _add(self, term, mass):
        rows = [self._equation(centre) for centre in term.centre]
        weighted = (mass[:, None, None] * term.design).reshape(-1, len(rows))
        for column, values in zip(self.columns, weighted, strict=False):
            column.update((row, value) for row, value in zip(rows, values, strict=True) if value)
        if term.shape == "ridge":
            self.softness.update(dict.fromkeys(rows, term.size))
        elif term.shape == "box":
            for side in zip(rows, term.lower, term.upper, term.reach(mass), strict=True):
                self._add_interval(*side)
        elif term.shape == "diamond":  # the residual's two signs, and what is left of the radius
            total, share = self._equation(term.size), term.size / (2 * len(rows) + 1)
            for column in [{}, *({row: sign} for row in rows for sign in (ONE, -ONE))]:
                self._unknown(share, column | {total: ONE})
        else:  # the residual over the radius, plus 2 to keep it positive
            total = self._equation(ONE)
            entries = [self._unknown(2 * ONE, {row: -term.size}) for row in rows]
            for row in rows:
                self.goal[row] -= 2 * term.size
            self.spheres.append((total, entries, self._unknown(ONE, {total: ONE})))
        return rows

    def _add_interval(self, row, lower, upper, reach):
        if upper == INFINITY or lower == -INFINITY:
            end, sign = (lower, -ONE) if upper == INFINITY else (upper, ONE)
            self.goal[row] += end
            self._unknown(reach + abs(end), {row: sign})
            return
        self.goal[row] += lower
        if upper > lower:
            width = self._equation(upper - lower)
            self._unknown((upper - lower) / 2, {row: -ONE, width: ONE})
            self._unknown((upper - lower) / 2, {width: ONE})

    def missed(self, x, y):
        """The goal less the left side. This also moves each sphere's tangent to x."""
        left = np.array(self.goal) - [self.softness[row] * y[row] for row in range(len(y))]
        for total, entries, _ in self.spheres:
            for j in entries:
                self.columns[j][total] = 2 * (x[j] - 2)
                left[total] += (x[j] - 2) * (x[j] + 2)  # the tangent's excess over the square
        return left - self.times(x)

    def times(self, x):
        sums = [ZERO] * len(self.goal)
        for column, value in zip(self.columns, x, strict=True):
            for row, entry in column.items():
                sums[row] += entry * value
        return np.array(sums)

    def transposed_times(self, y):
        y = list(y)
        return np.array([sum(a * y[row] for row, a in column.items()) for column in self.columns])

    def solver(self, weights):
        """A function that solves with `A diag(weights) A' + softness`, by sparse elimination."""
        upper = [defaultdict(Decimal, {row: self.softness[row]}) for row in range(len(self.goal))]
        for column, weight in zip(self.columns, weights, strict=True):
            _add_square(upper, sorted(column.items()), weight)
        floors = [row[k] * _DAMPING for k, row in enumerate(upper)]
        pivots = []
        for k, row in enumerate(upper):
            pivots.append(abs(row.pop(k)) + floors[k])
            _add_square(upper, sorted(row.items()), -1 / pivots[k])

        def solve(right):
            values = list(right)
            for k, row in enumerate(upper):
                share = values[k] / pivots[k]
                for j, entry in row.items():
                    values[j] -= entry * share
            for k in reversed(range(len(upper))):
                known = sum(entry * values[j] for j, entry in upper[k].items())
                values[k] = (values[k] - known) / pivots[k]
            return np.array(values)

        return solve


def _add_square(upper, entries, weight):
    for first, (i, left) in enumerate(entries):
        row, scaled = upper[i], left * weight
        for j, right in entries[first:]:
            row[j] += scaled * right


def _longest(x, dx, z, dz):
    """How far a step can go, up to 2, before an unknown or its price reaches 0."""
    return 1 / max(ONE / 2, (-dx / x).max(), (-dz / z).max())


def guesses(program, gain=None, most=150):
    """Yield probabilities, each term's theta, and the barrier's part in the gap.

    With `gain`, it maximises `sum(gain * proba)` in place of the entropy.
    """
    equations, shape = Equations(program), program.terms[0].design.shape[:2]
    x, y = np.array(equations.start), np.full(len(equations.goal), ZERO)
    z = 10**4 * program.mass.sum() / x
    mass, cells = np.repeat(program.mass, shape[1]), slice(shape[0] * shape[1])
    for _ in range(most):
        missed = equations.missed(x, y)
        slope, curvature = -equations.transposed_times(y), z / x
        if gain is None:
            # A double's logarithm tilts each logit by 1e-16, which the gap feels only squared.
            slope[cells] += mass * exact(np.log(x[cells].astype(float)))
            curvature[cells] += mass / x[cells]
        else:
            slope[cells] -= gain.ravel()
        for _, entries, spare in equations.spheres:
            curvature[entries] += 2 * z[spare]
        solve = equations.solver(1 / curvature)

        products = np.full(len(x), ZERO)  # the predictor aims at x z = 0, the corrector less far
        for is_corrector in (False, True):
            pull = (products / x - slope) / curvature
            dy = solve(missed - equations.times(pull))
            dx = pull + equations.transposed_times(dy) / curvature
            dz = (products - z * dx) / x - z
            length = min(ONE, _TO_BOUNDARY * _longest(x, dx, z, dz))
            if not is_corrector:
                kept = (x + length * dx) @ (z + length * dz) / (x @ z)
                products = min(ONE, kept**2) * (x @ z) / len(x) - length**2 * dx * dz
        x, y, z = x + length * dx, y + length * dy, z + length * dz
        thetas = [
            term.admissible(y[rows])
            for term, rows in zip(program.terms, equations.moments, strict=True)
        ]
        yield x[cells].reshape(shape), thetas, x @ z
