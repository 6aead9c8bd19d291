"""`audit` asks a model for its predictions, estimates its scores, and compares the samples."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.optimize import brentq
from sklearn.base import is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from .._base.arrays import Floats, Ints
from .._base.checks import check_count
from .._base.deadline import takes_time_limit
from .._base.declaration import describe
from .._base.errors import DataError, SpecError, listed, unheard, warn
from .._base.printing import Printable, Section, public_fields, stacked
from .._constraints.groups import By, Where
from .._data.native import as_array
from .._data.reading import read_table, read_vector, real_numbers
from .._data.table import Table
from .._estimates.estimate import Estimate, intervals_in_words
from .._estimates.intervals import FEW
from .._estimates.request import Request, read_gamma
from .._estimates.scores import Predictions, ScoreStudy
from .._outcomes.reading import coded
from .._results.files import write_whole
from .._results.solution import Solution
from .._samples.margins import Margins
from .._samples.samples import Samples
from .._user_code.calling import call_user, checked_matrix
from .._user_code.estimators import is_predictor
from .._weighting.base import BaseWeighting
from .page import document, fragment, verdict
from .shift import Shift, shift_of


@dataclass(frozen=True, repr=False, eq=False)
class Audit(Printable):
    """What `audit` found.

    Attributes:
        scores: An `Estimate` for each score, whose `unweighted` is the plain source figure.
        shift: Whether the samples differ, and in which columns.
        pos_label: Of two classes, the one that precision and recall are about.
        notes: Any reasons to doubt the intervals, and what was drawn of rows on Dask.

    Examples:
        >>> accuracy = ms.audit(model, X_test, y_test, X_target=X_target).scores["accuracy"]
    """

    scores: dict[str, Estimate]
    shift: Shift
    pos_label: Any
    notes: tuple[str, ...]
    _verdict: tuple[str, ...]
    _positions: Ints  # of the target rows that count, among those passed
    _needs: Floats  # the deviation of each one's unknown part in the scores
    _cover: Floats  # how many labelled rows there are for each target row like it
    _seed: int

    def to_label(self, n: int) -> Ints:
        """The positions in `X_target` of the n rows whose labels would narrow the estimates most.

        They are no random draw. Add them with their labels to `X` and `y`, and audit again. Do not
        score the model on them alone, nor pass them to `update`.

        Examples:
            >>> positions = ms.audit(model, X_test, y_test, X_target=X_target).to_label(20)
        """
        if (n := check_count("to_label", "n", n, least=0)) > len(self._positions):
            raise SpecError(
                f"to_label: n is {n}, but only {len(self._positions)} target rows count."
            )
        needs = self._needs / (self._needs.max() + 1e-300) + 1e-6

        # Neyman's allocation has labels in proportion to need. New ones fill what the old lack.
        def chances(log_level: float) -> Floats:
            return np.clip(np.exp(log_level) * needs - self._cover, 0, 1)

        wanted = chances(brentq(lambda level: chances(level).sum() - n, -800, 100))
        # Pareto's draw by those chances leaves no sharp edge, which the next weights would miss.
        luck = np.random.default_rng(self._seed).random(len(needs))
        chosen = np.argsort(-wanted / (1 + 1e-12 - wanted) * (1 - luck) / luck, kind="stable")
        return self._positions[chosen[:n]]

    def save_html(self, path: str | os.PathLike[str]) -> None:
        """Write one page, which needs no network and holds no row.

        Examples:
            >>> ms.audit(model, X_test, y_test, X_target=X_target).save_html("audit.html")
        """
        write_whole(path, document(self._repr_html_()).encode())

    def _repr_html_(self) -> str:
        return fragment(self._verdict, self.scores, self.shift, self.pos_label, self.notes)

    def _columns(self) -> dict[str, Any]:
        tables = [
            {"score": n, "name": own.names, **public_fields(own)} for n, own in self.scores.items()
        ]
        return {name: column for name, column in stacked(tables).items() if name != "names"}

    def _sections(self) -> list[Section | Printable]:
        table, first = self._columns(), next(iter(self.scores.values()))
        labels = ["score"] if first.names == ("all",) else ["score", "name"]
        shown = [*labels, "value", "lower", "upper", "unweighted"]
        rows = list(zip(*(table[name].tolist() for name in shown), strict=True))
        header = (*[""] * len(labels), "target", "lower", "upper", "source")
        title = f"Scores, with {intervals_in_words(first)}"
        notes = [f"The positive class is {self.pos_label!r}."] * (self.pos_label is not None)
        return [
            Section("Audit", notes=[" ".join(self._verdict), *self.notes]),
            Section(title, header, rows, notes, names=len(labels)),
            self.shift,
        ]


@takes_time_limit()
def audit(
    model: Any,
    X: Any,
    y: Any,
    *,
    X_target: Any,
    where: Where = None,
    by: By = None,
    level: float = 0.95,
    gamma: float = 1.0,
    pos_label: Any = None,
    design_weight: Any = None,
    target_weight: Any = None,
    clusters: Any = None,
    strata: Any = None,
    target_clusters: Any = None,
    weighting: BaseWeighting | None = None,
    random_state: int = 0,
    time_limit: float | None = None,
) -> Audit:
    """How a fitted model will do on the target, from labelled rows that it was not trained on.

    The arguments that are not listed are `estimate_mean`'s.

    Args:
        model: A fitted scikit-learn classifier, regressor or pipeline, or a `Solution`.
        X: Source rows that played no part in fitting or choosing it, in the form that it takes.
        y: Their labels, or numbers.
        X_target: Rows of the target population, in the same form.
        pos_label: Of two classes, the one that precision and recall are about. None means the
            last of the model's classes.

    Examples:
        >>> report = ms.audit(model, X_test, y_test, X_target=X_target)
    """
    classes = _classes(model)
    gamma = read_gamma("audit", gamma)
    if X_target is None or isinstance(X_target, Margins):
        raise DataError("audit needs rows of the target for the model to predict, as X_target.")
    survey = design_weight, target_weight, clusters, strata, target_clusters
    asked = Request(X, y, X_target, where, by, level, *survey, weighting, random_state)
    asked, samples, draw = asked.read()
    y, order = read_vector(asked.y, samples.given.n_rows, "y")[samples.kept_rows], list(classes)
    if pos_label is not None and (
        len(classes) != 2 or np.ndim(pos_label) or pos_label not in classes
    ):
        held = f"has {listed(classes)}" if classes else "predicts numbers"
        raise SpecError(f"pos_label={pos_label!r} must be one of two classes. The model {held}.")
    if pos_label is not None and pos_label == classes[0]:
        order.reverse()
    y = _places(y, order, "y") if classes else real_numbers(y, "The model predicts numbers.")
    tables = _as_passed(model, asked.X, asked.X_target, samples)
    said = _predictions(model, tables, classes, order)

    study = ScoreStudy(replace(asked, y=y), samples, draw, said)
    scores, notes, needs = study.scores(gamma)
    if notes := [*_doubts_of_labels(y, said.answers[: len(y)], order), *notes]:
        warn(f"audit: {' '.join(notes)}")
    shares, counted = study.target.weights / study.target.weights.sum(), samples.target_counted
    cover = samples.weights.sum() * shares / study.target.importance.clip(1e-6)
    return Audit(
        scores,
        shift := shift_of(study, tables[0].names),
        order[1] if len(order) == 2 else None,
        (*draw.notes, *notes),
        verdict(scores, shift, where),
        draw.positions.get("X_target", np.arange(len(counted)))[counted],
        needs,
        cover * ~study.unmatched_rows,
        study.seed,
    )


def _doubts_of_labels(y: Floats, answers: Floats, classes: list[Any]) -> Iterator[str]:
    if np.allclose(y, answers, rtol=1e-9, atol=0):
        yield "The model is right on every labelled row. Check that it was not trained on them."
    if absent := [c for i, c in enumerate(classes) if i not in y and np.sum(answers == i) >= FEW]:
        yield (
            f"No labelled row is of class {listed(absent)}, though the model often predicts it. "
            "If the rows were chosen by their labels, every score is wrong."
        )


def _classes(model: Any) -> list[Any]:
    """Those that the model knows, in its order. A model of numbers has none."""
    if isinstance(model, Solution):
        try:
            return list(model.classes.tolist())
        except SpecError:
            return []
    if not is_predictor(model):
        raise SpecError(
            "audit needs a fitted scikit-learn classifier, regressor or pipeline, or a Solution; "
            f"got {describe(model)}."
        )
    try:
        check_is_fitted(model)
    except NotFittedError:
        raise SpecError(
            f"This {type(model).__name__} is not fitted. Fit it first, on other rows than X."
        ) from None
    if not is_classifier(model):
        return []
    if any(map(np.ndim, model.classes_)):
        raise SpecError("The model has several outputs. Audit a model of one at a time.")
    return list(np.asarray(model.classes_).tolist())


def _places(labels: np.ndarray, classes: list[Any], what: str) -> Floats:
    found, codes = coded(labels)
    if unknown := [each for each in found.tolist() if each not in classes]:
        raise DataError(
            f"{what} has labels that the model does not know: {listed(unknown)}. Its classes are "
            f"{listed(classes, 20)}. Write the labels as they were in training."
        )
    return np.array([classes.index(each) for each in found.tolist()], np.float64)[codes]


def _as_passed(model: Any, X: Any, X_target: Any, samples: Samples) -> list[Table]:
    """The rows that count, without our tidying of codes and spellings."""
    with unheard():  # they have been read once already
        source = read_table(X, "X").take(samples.kept_rows)
        target = samples.schema.read_columns(X_target, "X_target")
    if not samples.target_counted.all():
        target = target.take(np.flatnonzero(samples.target_counted))
    wanted = list(getattr(model, "feature_names_in_", source.names))
    names = wanted if set(wanted) <= set(source.names) else source.names
    return [source.select(names), target.select(names)]


def _predictions(
    model: Any, tables: list[Table], classes: list[Any], order: list[Any]
) -> Predictions:
    inputs = [table.native for table in tables]
    first, *others = tables[0].names
    # A vectoriser counts no columns, and takes a plain list of texts.
    counts_columns = isinstance(model, Solution) or hasattr(model, "n_features_in_")
    if not (counts_columns or others) and tables[0].is_categorical(first):
        inputs = [np.ravel(as_array(rows)) for rows in inputs]

    def asked(method: str) -> np.ndarray:
        function, what = getattr(model, method), f"The model's {method}"
        found = np.concatenate([as_array(call_user(function, what, rows)) for rows in inputs])
        if classes and method == "predict":
            return _places(read_vector(found, n_rows, what), order, what)
        return checked_matrix(found, n_rows, what)

    n_rows = sum(table.n_rows for table in tables)
    answers = read_vector(asked("predict"), n_rows, "The model's predict")
    chances = ranking = None
    if classes and hasattr(model, "predict_proba"):
        chances = asked("predict_proba")[:, [classes.index(each) for each in order]]
        ranking = chances[:, -1]
    elif len(classes) == 2 and hasattr(model, "decision_function"):
        ranking = asked("decision_function")[:, 0] * (1 if order == classes else -1)
    return Predictions(answers, chances, ranking, len(classes))
