"""The target's share of a label, or its mean of a number, with a confidence interval."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._base.arrays import Floats, Ints
from .._base.checks import check_count, check_number
from .._base.deadline import check_time, takes_time_limit
from .._base.errors import DataError, SpecError, listed, warn
from .._base.printing import Printable, Section, public_fields
from .._base.process import leaving_no_trace
from .._constraints.groups import fit_groups
from .._data.column import categories_of
from .._data.margins import margin_gaps, read_margins
from .._data.reading import read_vector, real_numbers
from .._data.samples import Samples, read_samples
from .._features.linear import Linear
from .._features.ranks import Ranks
from .._outcomes.labels import read_labels
from .._weighting.base import BaseWeighting, fit_weighting
from .._weighting.default import chosen_weighting
from .._weighting.discriminator import Discriminator
from .intervals import Estimation, Side, unexplained_by_margins
from .outcome_model import cross_fitted

_MANY_GROUPS = 20


@dataclass(frozen=True, repr=False, eq=False)
class Estimate(Printable):
    """What `estimate_mean` found. With `by`, each figure is an array in the order of `names`.

    Attributes:
        value: The estimate.
        lower: The confidence interval's lower end.
        upper: Its upper end.
        standard_error: From the sampling of both the source and the target rows.
        unweighted: The plain mean of the source rows.
        effective_sample_size: Kish's, of the source rows under their final weights.
        poor_overlap: Whether the source rows cover the target too thinly to trust the interval.
        names: The groups' names.
        level: The interval's level.
    """

    value: Any
    lower: Any
    upper: Any
    standard_error: Any
    unweighted: Any
    effective_sample_size: Any
    poor_overlap: Any
    names: tuple[str, ...]
    level: float
    _subject: str
    _notes: tuple[str, ...]

    def _columns(self) -> dict[str, Any]:
        fields = public_fields(self)
        return {"name": fields.pop("names"), **fields}

    def _sections(self) -> list[Section]:
        columns = [np.atleast_1d(column).tolist() for column in self._columns().values()][:7]
        rows = map(_with_enough_digits, zip(*columns[1:6], strict=True))
        columns[1:6] = zip(*rows, strict=True)
        columns[-1] = [f"{size:,.0f}" for size in columns[-1]]
        header = ("", "estimate", "lower", "upper", "std. error", "unweighted", "effective rows")
        title = f"Target {self._subject}, with {100 * self.level:g}% confidence intervals"
        return [Section(title, header, list(zip(*columns, strict=True)), self._notes)]


def _with_enough_digits(figures: tuple[float, ...]) -> tuple[Any, ...]:
    """Four digits can hide the interval of a large mean."""
    value, error = abs(figures[0]), figures[3]
    if not 0 < error < math.inf or value < min(100 * error, 1000):
        return figures
    return tuple(f"{figure:,.{max(1 - math.floor(math.log10(error)), 0)}f}" for figure in figures)


@leaving_no_trace
@takes_time_limit()
def estimate_mean(
    X: Any,
    y: Any,
    *,
    X_target: Any,
    label: Any = None,
    where: Any = None,
    by: Any = None,
    level: float = 0.95,
    design_weight: Any = None,
    target_weight: Any = None,
    clusters: Any = None,
    weighting: BaseWeighting | None = None,
    model: Any = None,
    random_state: int = 0,
    time_limit: float | None = None,
) -> Estimate:
    """The target's share of `label`, or its mean of a numeric `y`, with a confidence interval.

    It is a cross-fitted model's mean prediction over the target rows, plus the importance-weighted
    mean of its errors on the source rows. That is right if either the model or the weighting is,
    provided that `y` follows one rule given `X` in both populations. The interval needs the
    weighting to be about right. Without target rows the estimate is the weighted mean of `y`.

    Args:
        X: The source rows.
        y: Their labels, or numbers.
        X_target: Rows of the target population, or `Margins`. None needs a weighting that can do
            without, such as `NoShift()`.
        label: The class whose share is wanted. None takes `y` as numbers.
        where: A subgroup, as for `Expect`.
        by: A column or `Bins`, for an estimate in each group.
        level: The interval's level.
        design_weight: Survey weights of the source rows. Their scale does not matter.
        target_weight: The same for the target rows.
        clusters: For each source row, the household, school or other unit that it was drawn with.
        weighting: None means `Discriminator(features=Linear() + Ranks())`, or for `Margins`
            `EntropyBalance()`.
        model: A scikit-learn model of `y`. None means a logistic or ridge regression on those
            features. A `Pipeline` gets the rows as passed, and any other gets them encoded.
        random_state: Seeds the folds, and a model that has no seed of its own.
        time_limit: The most seconds for the whole call, or `NotCertifiedError` is raised.
    """
    level = check_number("estimate_mean", "level", level, least=0, most=1, exclusive=True)
    seed = check_count("estimate_mean", "random_state", random_state, least=0)
    samples = read_samples(
        X, None, None, X_target, None, design_weight=design_weight, target_weight=target_weight
    )
    values, units = _read_y(y, label, samples), _read_clusters(clusters, samples)
    is_share, target = bool(np.isin(values, (0, 1)).all()), samples.target
    if target is None and model is not None:
        raise SpecError(
            "estimate_mean: model needs target rows to predict. Pass some, or no model."
        )
    asked, whose = (samples.source, "source") if target is None else (target, "target")
    groups = fit_groups(where, by, asked, samples, whose)
    if weighting is None and samples.margins is None:
        samples.required_target("estimate_mean")
        weighting = Discriminator(features=Linear() + Ranks())
    fitted = fit_weighting(chosen_weighting(weighting, samples.margins), samples, y)
    importance, theirs = np.exp(-fitted.log_ratio), None
    weights, predicted = samples.weights * importance, np.zeros(len(values))
    if target is not None:
        predicted, expected = cross_fitted(model, samples, values, is_share, units, seed)
        known = np.exp(-fitted.ratio(target)) if fitted.ratio.model else np.zeros(target.n_rows)
        theirs = Side(samples.target_weights, expected, known, groups.codes(target))
    unexplained: Any = np.asarray
    if samples.margins is not None:
        gaps = margin_gaps(read_margins(samples.margins, samples.source), samples.source)
        unexplained = unexplained_by_margins(gaps, weights)
    ours = Side(weights, predicted, importance, groups.codes(samples.source))
    estimation = Estimation(values, is_share, units, ours, theirs, unexplained)
    names = tuple(name or "all" for name in groups.names)
    found, notes = [], []
    for group in range(len(names)):
        check_time()
        found.append(estimation.figures(group, level))
    if fitted.ratio.temper < 1:
        notes.append("Tempered weights make the interval too narrow. Leave temper at 1.")
        warn(f"estimate_mean: {notes[-1]}")
    if poor := [name for name, figures in zip(names, found, strict=True) if figures[-1]]:
        notes.append(
            f"Overlap is too poor to trust the interval{f' of {listed(poor)}' * (by is not None)}: "
            f"few {'rows' if clusters is None else 'clusters'} stand for much of the "
            "target, so the truth may well lie outside it. Narrow the question with where=, merge "
            "groups, or get more rows."
            + " For a column of numbers, use by=Bins(...)."
            * (len(poor) > _MANY_GROUPS)
        )
        warn(f"estimate_mean: {notes[-1]}")
    subject = "mean of y" if label is None else f"share of {listed([label])}"
    figures = found[0] if by is None else map(np.array, zip(*found, strict=True))
    fields: list[Any] = [*figures, names, level, subject, tuple(notes)]
    return Estimate(*fields)


def _read_y(y: Any, label: Any, samples: Samples) -> Floats:
    if label is None:
        values = read_vector(y, samples.given.n_rows, "y")
        return real_numbers(values[samples.kept_rows], "For a class's share, name it as label=.")
    labels = read_labels(y, samples.given.n_rows, samples.kept)
    if np.ndim(label) or label not in (classes := labels.classes.tolist()):
        raise SpecError(f"label={label!r} is not in y. Choose from {listed(labels.classes, 20)}.")
    return (labels.codes == classes.index(label)).astype(np.float64)


def _read_clusters(clusters: Any, samples: Samples) -> Ints:
    if samples.source.n_rows < 2:
        raise DataError("X has only one row of positive weight. An interval needs two or more.")
    if clusters is None:
        return np.arange(samples.source.n_rows)
    names = read_vector(clusters, samples.given.n_rows, "clusters")[samples.kept_rows]
    if (codes := categories_of(names.tolist()).codes).min() < 0 or not codes.any():
        raise DataError("clusters must name a cluster for every row, and two or more in all.")
    return codes
