"""The target's share of a label, or its mean or quantile of a number."""

from typing import Any

import numpy as np
from scipy.special import ndtri

from .._base.arrays import Floats
from .._base.checks import check_number
from .._base.deadline import takes_time_limit
from .._base.errors import DataError, SpecError, listed
from .._constraints.groups import By, Where
from .._data.reading import read_vector, real_numbers
from .._outcomes.reading import coded
from .._samples.samples import Samples
from .._weighting.base import BaseWeighting
from .estimate import Estimate
from .hidden import under_hidden_selection
from .intervals import Figures
from .request import Request, read_gamma
from .study import Study


@takes_time_limit()
def estimate_mean(
    X: Any,
    y: Any,
    *,
    X_target: Any,
    label: Any = None,
    where: Where = None,
    by: By = None,
    level: float = 0.95,
    gamma: float = 1.0,
    design_weight: Any = None,
    target_weight: Any = None,
    clusters: Any = None,
    strata: Any = None,
    target_clusters: Any = None,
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
        X: The source rows. Of each sample on Dask, about 200,000 rows are drawn.
        y: Their labels, or numbers.
        X_target: Rows of the target population, or `Margins`. None needs a weighting that can do
            without, such as `NoShift()`.
        label: The class whose share is wanted. None takes `y` as numbers.
        where: A subgroup, as for `Expect`.
        by: A column, `Bins` or a list of those, for an estimate in each group.
        level: The interval's level.
        gamma: Allows for hidden selection: given `X`, each `y` may be up to this many times
            likelier or rarer in the target. 1 allows none. See also `Estimate.tipping`.
        design_weight: Survey weights of the source rows. Their scale does not matter.
        target_weight: The same for the target rows.
        clusters: For each source row, the household, school or other unit that it was drawn with.
        strata: For each source row, the stratum within which it or its cluster was drawn.
        target_clusters: The same as `clusters`, for the target rows.
        weighting: None means a logistic regression on `Linear() + Ranks()` and the groups, with the
            squares and products that it needs. For `Margins` it means `EntropyBalance()`.
        model: A scikit-learn model of `y`. None means a regression on those features, which bends
            likewise. A `Pipeline` gets the rows as passed, and any other gets them encoded.
        random_state: Seeds the folds, a draw, and a model that has no seed of its own.
        time_limit: The most seconds for the whole call, or `NotCertifiedError` is raised.

    Examples:
        >>> share = ms.estimate_mean(X, y, X_target=X_target, label="sick")
        >>> print(f"{share.unweighted:.2f} in the clinic, {share.value:.2f} in the town")
        0.41 in the clinic, 0.51 in the town
    """
    gamma = read_gamma("estimate_mean", gamma)
    survey = design_weight, target_weight, clusters, strata, target_clusters
    asked = Request(X, y, X_target, where, by, level, *survey, weighting, random_state)
    asked, samples, draw = asked.read()
    values = _numbers(asked.y, samples) if label is None else _has_label(asked.y, label, samples)
    study = Study("estimate_mean", asked, samples, draw)
    subject = "mean of y" if label is None else f"share of {listed([label])}"
    rows = study.modelled(values, model)
    return under_hidden_selection(study.estimate(study.figures(rows), subject), study, rows, gamma)


@takes_time_limit()
def estimate_quantile(
    X: Any,
    y: Any,
    q: float,
    *,
    X_target: Any,
    where: Where = None,
    by: By = None,
    level: float = 0.95,
    design_weight: Any = None,
    target_weight: Any = None,
    clusters: Any = None,
    strata: Any = None,
    target_clusters: Any = None,
    weighting: BaseWeighting | None = None,
    model: Any = None,
    random_state: int = 0,
    time_limit: float | None = None,
) -> Estimate:
    """The target's quantile `q` of a numeric `y`, such as 0.5 for its median.

    It is the least value of `y` at which the estimate of P(y <= t) reaches `q`. The interval is
    Woodruff's: the quantiles at q - m and q + m, where m is that share's margin of error. An end is
    infinite if the rows are too few to show it.

    The other arguments are `estimate_mean`'s, and `model` predicts y <= t.

    Examples:
        >>> median = ms.estimate_quantile(X, pressure, 0.5, X_target=X_target)
    """
    q = check_number("estimate_quantile", "q", q, least=0, most=1, exclusive=True)
    survey = design_weight, target_weight, clusters, strata, target_clusters
    asked = Request(X, y, X_target, where, by, level, *survey, weighting, random_state)
    asked, samples, draw = asked.read()
    values = _numbers(asked.y, samples)
    study = Study("estimate_quantile", asked, samples, draw)
    groups, weights = study.source.groups, study.source.weights
    members = [groups == g for g in range(len(study.names))]
    parts = [(values[own], weights[own]) for own in members]
    guesses = [_quantile(*part, q) for part in (*parts, (values, weights))]  # last, for no group
    # The model's correction hardly changes with t, so it is found near the answer, and then again.
    for _ in range(1 if study.target is None else 2):
        is_below = values <= np.array(guesses)[groups]
        shares = study.figures(study.modelled(is_below.astype(np.float64), model))
        found = [_inverted(*each, q, level) for each in zip(shares, parts, guesses, strict=False)]
        guesses[:-1] = [each.value for each in found]
    plain = (_quantile(values[own], study.source.plain[own], q) for own in members)
    found = [each._replace(unweighted=own) for each, own in zip(found, plain, strict=True)]
    return study.estimate(found, f"{q:g} quantile of y")


def _quantile(y: Floats, weights: Floats, share: float) -> float:
    """The least value with this share of the weight at or below it. Past 0 or 1 there is none."""
    if not len(y):
        return np.nan
    order = y.argsort()
    place = (weights[order].cumsum() / weights.sum()).searchsorted(share - 1e-12)
    return -np.inf if share <= 0 else float(np.append(y[order], np.inf)[place])


def _inverted(
    share: Figures, part: tuple[Floats, Floats], guess: float, q: float, level: float
) -> Figures:
    """A quantile's figures, from those of the share of rows at or below a guess at it."""
    if not len(y := part[0]):
        return share._replace(lower=-np.inf, upper=np.inf)
    # The model moved the weighted share at the guess by some amount, and does so at any value.
    wanted = q - (share.value - np.average(y <= guess, weights=part[1]))
    normal, least = ndtri((1 + level) / 2), 0.5 / share.effective_sample_size
    reach = max((share.upper - share.lower) / 2, normal * share.standard_error)
    # Where many rows tie at the guess, its share lies above q and varies by another amount.
    middling = np.clip(share.value, least, 1 - least)
    reach *= max(np.sqrt(q * (1 - q) / (middling * (1 - middling))), 1)
    lower, value, upper = (_quantile(*part, wanted + side * reach) for side in (-1, 0, 1))
    value = float(np.clip(value, y.min(), y.max()))
    lower, upper = min(lower, value), max(upper, value)
    return share._replace(
        value=value,
        lower=lower,
        upper=upper,
        standard_error=float((upper - lower) / (2 * normal)),
    )


def _numbers(y: Any, samples: Samples) -> Floats:
    values = read_vector(y, samples.given.n_rows, "y")[samples.kept_rows]
    return real_numbers(values, "For a class's share, use estimate_mean and name it as label=.")


def _has_label(y: Any, label: Any, samples: Samples) -> Floats:
    if y is None:
        raise DataError("y is None. Pass the source rows' labels.")
    classes, codes = coded(read_vector(y, samples.given.n_rows, "y")[samples.kept_rows])
    # A label that nobody has is a share of 0, if it is one that they could have had.
    known = [*classes.tolist(), *getattr(getattr(y, "dtype", None), "categories", ())]
    is_other = len(known) == 1 and isinstance(label, str) == isinstance(known[0], str)
    if np.ndim(label) or not (label in known or is_other):
        raise SpecError(f"label={label!r} is not in y. Choose from {listed(classes, 20)}.")
    return np.array([each == label for each in classes.tolist()], np.float64)[codes]
