"""The ratio from a classifier that tells source rows from target rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._base.arrays import Floats
from .._base.blocks import map_blocks, row_blocks
from .._base.errors import NotCertifiedError, SpecError
from .._base.records import record
from .._data.encoder import Encoder
from .._data.numeric import Numeric, stack_numeric
from .._data.samples import Samples
from .._data.table import Table
from .._features.base import BaseFeature
from .._outcomes.classes import Classes
from .._program.design import ConstraintColumns, Piece, lay_out
from .._program.program import Program, Term, Totals
from .._program.rows import Block
from .._sets.exact import NumericExact
from .._sets.ridge import NumericRidge
from .._solve.limits import Limits
from .._solve.newton import solve_newton
from .base import DEFAULT_CLIP, BuiltInWeighting, Clip
from .calibrated import fit_calibrated
from .features import ExponentialTilt, fit_row_features, pooled_values
from .gaps import compared_columns
from .ratio import RatioModel, UnitRatio


@record("linear_ratio")
@dataclass(frozen=True, eq=False)
class LinearRatio:
    encoder: Encoder
    coefficients: Floats
    intercept: float

    def log_source_over_target(self, table: Table) -> Floats:
        values = self.encoder.encode(table)
        blocks = row_blocks(table.n_rows, 1 if values.is_sparse else values.stored.shape[1])
        parts = map_blocks(lambda rows: values.times(self.coefficients, rows), blocks)
        return np.concatenate(parts) + self.intercept


class Discriminator(BuiltInWeighting):
    """The odds that a row is from the source, with the two samples given equal weight.

    Args:
        classifier: Any scikit-learn classifier, which is then calibrated on held-out folds. None
            is logistic regression at C = 1 on standardised numbers and one-hot categories.
        features: What that logistic regression reads instead, such as `Linear() + Ranks()`.
        random_state: Seeds the folds, and a classifier that has no seed of its own.
    """

    def __init__(
        self,
        classifier: Any = None,
        *,
        features: BaseFeature | None = None,
        random_state: int = 0,
        temper: float = 1.0,
        clip: Clip = DEFAULT_CLIP,
    ) -> None:
        super().__init__(temper=temper, clip=clip)
        self.classifier = classifier
        self.features = features
        self.random_state = random_state

    def _estimate(self, samples: Samples) -> RatioModel:
        if self.features is not None:
            return self._on_features(samples)
        if self.classifier is not None:
            return fit_calibrated(self, samples)
        return samples.once(LinearRatio, lambda: _on_columns(samples))

    def _on_features(self, samples: Samples) -> RatioModel:
        if self.classifier is not None:
            raise SpecError("Discriminator takes a classifier or features, not both. Drop one.")
        features = fit_row_features(self.features, samples, "Discriminator")
        if not (values := pooled_values(features, samples)).width:
            return UnitRatio()
        theta = _balanced_logistic(values, samples.weights, samples.target_weights)
        return ExponentialTilt(features, np.zeros(values.width), -theta[1:], float(theta[0]))


def _on_columns(samples: Samples) -> LinearRatio:
    target = samples.required_target("Discriminator")
    encoder = samples.encoder(compared_columns(samples))
    if not encoder.columns:
        return LinearRatio(encoder, np.zeros(0), 0.0)
    values = stack_numeric(encoder.encode(samples.source), encoder.encode(target))
    theta = _balanced_logistic(values, samples.weights, samples.target_weights)
    return LinearRatio(encoder, theta[1:], float(theta[0]))


def _balanced_logistic(values: Numeric, source_counts: Floats, target_counts: Floats) -> Floats:
    """Logistic regression is this package's own program without a shift."""
    counts = np.concatenate([source_counts, target_counts])
    from_source = (np.arange(len(counts)) < len(source_counts)).astype(np.intp)
    mass = counts / np.where(from_source, 2 * source_counts.sum(), 2 * target_counts.sum())
    constraints = [
        ConstraintColumns((Piece(part, (1,), np.arange(part.width)[None]),), None, part.width)
        for part in (Numeric.ones(len(counts)), values)
    ]
    design, wide = lay_out(constraints, Classes(np.arange(2)), len(counts))
    rows = design.in_memory(Block(wide, mass, counts, from_source))
    totals, ridge = Totals.of(design, rows), NumericRidge(1 / counts.sum())
    terms = (
        Term("intercept", NumericExact(), totals.observed[:1], np.ones(1), True),
        Term("columns", ridge, totals.observed[1:], np.ones(values.width), True),
    )
    program = Program(design, rows, totals, terms, True, np.zeros(design.size))
    if not (answer := solve_newton(program, Limits())).certified:
        raise NotCertifiedError(
            "Discriminator's logistic regression did not converge. Check the columns for extreme "
            "values, or give it another classifier."
        )
    return answer.at.theta
