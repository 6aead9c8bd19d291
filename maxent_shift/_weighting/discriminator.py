"""The ratio from a classifier that tells source rows from target rows."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .._base.arrays import Floats, Ints
from .._base.checks import require
from .._base.errors import NotCertifiedError, SpecError
from .._data.table import Chunk, Table
from .._data.weights import unwrapped
from .._features.base import BaseFeature
from .._outcomes.classes import Classes
from .._program.design import ConstraintColumns, Design, Piece, lay_out, rows_for
from .._program.program import Program, Term, Totals
from .._program.rows import Block, ChunkedRows, Rows
from .._samples.margins import Margins
from .._samples.numeric import Numeric, stack_numeric
from .._samples.samples import Samples
from .._sets.exact import NumericExact
from .._sets.ridge import NumericRidge
from .._solve.answer import Limits
from .._solve.newton import solve_newton
from .base import DEFAULT_CLIP, ON_A_SUBSAMPLE, BaseWeighting, BuiltInWeighting, Clip
from .calibrated import fit_calibrated
from .curves import Encodes, LogisticRatio, Review
from .entropy_balance import EntropyBalance
from .features import ExponentialTilt, compared_columns, fit_row_features, pooled_values
from .ratio import RatioModel, UnitRatio

_MOST_ROUNDS = 2


class Discriminator(BuiltInWeighting):
    """The odds that a row is from the source, with the two samples given equal weight.

    Args:
        classifier: Any scikit-learn classifier, which is then calibrated on held-out folds. None
            is logistic regression at C = 1 on standardised numbers and one-hot categories.
            It adds squares and products of those where its estimated held-out loss falls.
        features: What that logistic regression reads instead, such as `Linear() + Ranks()`.
        random_state: Seeds the folds, and a classifier that has no seed of its own.
    """

    _by_chunks = True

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
        if self.features is not None or self.classifier is not None:
            samples.require_memory(repr(self), ON_A_SUBSAMPLE)
        if self.features is not None:
            return self._on_features(samples)
        if self.classifier is not None:
            return fit_calibrated(self, samples)
        return samples.once(LogisticRatio, lambda: _on_columns(samples))

    def _on_features(self, samples: Samples) -> RatioModel:
        if self.classifier is not None:
            raise SpecError("Discriminator takes a classifier or features, not both. Drop one.")
        features = fit_row_features(self.features, samples, "Discriminator")
        if not (values := pooled_values(features, samples)).width:
            return UnitRatio()
        theta = _balanced_logistic(*_pooled([values], samples))
        return ExponentialTilt(features, np.zeros(values.width), -theta[1:], float(theta[0]))


def _on_columns(samples: Samples) -> LogisticRatio:
    samples.required_target("Discriminator")
    return bent_ratio(samples.pooling(labelled=False).encoder(compared_columns(samples)), samples)


def bent_ratio(encoder: Encodes, samples: Samples) -> LogisticRatio:
    """Start linear, and add the squares and products that it lacks while held-out loss falls."""
    width = encoder.encode(samples.source.take(slice(1))).width
    ratio = LogisticRatio(encoder, np.zeros(width), 0.0)
    if not width:
        return ratio
    best = Review(linear := _fitted(ratio, samples), samples)
    for _ in range(_MOST_ROUNDS):
        if not (pairs := best.lacking_pairs()).size:
            break
        curved = Review(_fitted(best.ratio.with_pairs(pairs, best.centres), samples), samples)
        if curved.held_out_loss() >= best.held_out_loss():
            break
        best = curved
    if best.ratio is linear:
        return linear
    # The log loss hardly minds one stray source row with a huge weight, and products make such
    # rows. So they may raise a weight only to the root of the sample size.
    size = max(samples.source.total_weight(samples.weights), samples.source.total_rows)
    return replace(best.ratio, plain=linear, floor=-math.log(size) / 2)


def _fitted(ratio: LogisticRatio, samples: Samples) -> LogisticRatio:
    """The ratio with the same terms and the best coefficients, starting from its own."""
    tables = [table for table, _ in samples.parts]
    if any(table.is_chunked for table in tables):
        laid_out = _by_chunks(ratio, samples)
    else:
        laid_out = _pooled(ratio.terms(stack_numeric(*map(ratio.encoder.encode, tables))), samples)
    start = None if ratio.pairs is None else np.append(ratio.intercept, ratio.coefficients)
    theta = _balanced_logistic(*laid_out, start)
    return replace(ratio, coefficients=theta[1:], intercept=float(theta[0]))


def _pooled(terms: list[Numeric], samples: Samples) -> tuple[Design, Rows]:
    """The rows are the source's and then the target's. Each sample has half the mass."""
    source, target = samples.weights, samples.target_weights
    counts = np.concatenate([source, target])
    from_source = (np.arange(len(counts)) < len(source)).astype(np.intp)
    mass = counts / np.where(from_source, 2 * source.sum(), 2 * target.sum())
    return _laid_out(terms, mass, counts, from_source)


def _by_chunks(ratio: LogisticRatio, samples: Samples) -> tuple[Design, Rows]:
    def lay(plain: bool, label: int, total: float, chunk: Chunk) -> tuple[Design, Rows]:
        values, counts = ratio.encoder.encode(chunk.table), chunk.weights
        terms = ratio.terms(Numeric.plain(values.dense()) if plain else values)
        return _laid_out(terms, counts / (2 * total), counts, np.full(len(counts), label))

    def design_of(plain: bool, table: Table) -> Design:
        return lay(plain, 0, 1.0, Chunk(table.take(slice(1)), np.ones(1)))[0]

    # Two samples that store their columns differently need one form for both.
    plain = not Design.is_like(*(design_of(False, table) for table, _ in samples.parts))
    design, sides = design_of(plain, samples.source), []
    for label, (table, weights) in zip((1, 0), samples.parts, strict=True):
        own = table.whole(weights).map(partial(lay, plain, label, table.total_weight(weights)))
        sides.append(own.map(lambda laid_out: rows_for(design, *laid_out)))
    return design, ChunkedRows(sides, sum(table.total_rows for table, _ in samples.parts))


def _laid_out(
    terms: list[Numeric], mass: Floats, counts: Floats, labels: Ints
) -> tuple[Design, Rows]:
    constraints = [
        ConstraintColumns((Piece(part, (1,), np.arange(part.width)[None]),), None, part.width)
        for part in (Numeric.ones(len(counts)), *terms)
    ]
    design, wide = lay_out(constraints, Classes(np.arange(2)), len(counts))
    return design, design.in_memory(Block(wide, mass, counts, labels))


def _balanced_logistic(design: Design, rows: Rows, start: Floats | None = None) -> Floats:
    """Logistic regression is this package's own program without a shift."""
    totals = Totals.of(design, rows)
    ridge, units = NumericRidge(1 / totals.count), np.ones(design.size)
    terms = (
        Term("intercept", NumericExact(), totals.observed[:1], units[:1], True),
        Term("columns", ridge, totals.observed[1:], units[1:], True),
    )
    program = Program(design, rows, totals, terms, True, np.zeros(design.size))
    if not (answer := solve_newton(program, Limits(), start)).certified:
        raise NotCertifiedError(
            "Discriminator's logistic regression did not converge. Check the columns for extreme "
            "values, or give it another classifier."
        )
    return answer.at.theta


def chosen_weighting(weighting: object, X_target: Any = None) -> BaseWeighting:
    """The scheme that was passed. None means this one, or raking if the target is `Margins`."""
    if weighting is None:
        return EntropyBalance() if isinstance(unwrapped(X_target, 1), Margins) else Discriminator()
    return require(weighting, BaseWeighting, "weighting", "a scheme, such as Discriminator()")
