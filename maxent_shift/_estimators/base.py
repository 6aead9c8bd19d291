"""What the scikit-learn estimators share: one `fit`, one way in for rows, and their tags."""

import warnings
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.exceptions import DataConversionWarning
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.validation import check_is_fitted

from .._base.arrays import Floats
from .._base.deadline import takes_time_limit
from .._base.declaration import describe
from .._base.errors import DataError, SpecError, leaving_no_trace, warn
from .._data.chunks import is_dask, not_by_chunks
from .._data.native import as_frame
from .._data.table import Table
from .._data.untidy import check_new_rows
from .._data.weights import read_weights
from .._outcomes.classes import read_labels
from .._samples.encoder import Encoder
from .._samples.reading import read_samples, with_groups
from .._samples.samples import Samples
from .._weighting.base import BaseWeighting, fit_weighting, fitted_copy
from .._weighting.discriminator import chosen_weighting
from .._weighting.known import NoShift


class ShiftEstimator(BaseEstimator):
    """Base of the estimators. A subclass implements `_fit`, and reads new rows with `_table`."""

    __metadata_request__fit = dict.fromkeys(
        ("X_target", "groups", "design_weight", "target_weight", "time_limit"), True
    )

    @takes_time_limit(restores=True)
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_target: Any = None,
        groups: Any = None,
        design_weight: Any = None,
        target_weight: Any = None,
        time_limit: float | None = None,
    ) -> Self:
        """Fit to labelled source rows, for the population that the target rows come from.

        Args:
            X: The source rows: an array, a sparse matrix, or a pandas or polars frame. Of rows
                on Dask, a robust estimator with the default spec takes a draw of about 200,000.
            y: Their labels.
            sample_weight: How often each row counts; 2 equals a repeated row.
            X_target: Unlabelled target rows, or `Margins`. In cross-validation pass `(X_target,)`,
                which scikit-learn does not slice. If the weighting needs them and they are
                missing, the estimator warns and assumes no shift.
            groups: A name for each source row, such as its patient's. The folds that judge a model
                of y keep each group whole.
            design_weight: Survey weights of the source rows. Their scale does not matter.
            target_weight: The same for the target rows; `(target_weight,)` in cross-validation.
            time_limit: The most seconds for the whole call, or `NotCertifiedError` is raised.
                The estimator is then as it was before.

        Examples:
            >>> model = ms.RobustClassifier(spec).fit(X, y, X_target=X_target)
        """
        fitted = [name for name in vars(self) if name.endswith("_") and not name.startswith("_")]
        for name in fitted + ["_schema"] * hasattr(self, "_schema"):
            delattr(self, name)  # a fit that fails must not leave an earlier one in use
        given = {"X": X, "y": y, "X_target": X_target, "groups": groups}
        given |= {"design_weight": design_weight, "target_weight": target_weight}
        samples = self._read_and_fit(given | {"sample_weight": sample_weight})
        names = samples.schema.names
        self.n_features_in_ = len(names)
        if all(isinstance(name, str) for name in names):
            self.feature_names_in_ = np.array(names, dtype=object)
        if samples.labels is not None:
            self.classes_ = samples.labels.classes
        self._schema, self._levels = samples.schema, samples.encoded_levels()
        return self

    @leaving_no_trace
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy for a classifier and R squared for a regressor, without importance weights."""
        if is_dask(X) or is_dask(y):
            raise not_by_chunks("score")
        measure, predicted = accuracy_score if is_classifier(self) else r2_score, self.predict(X)
        weights = read_weights(sample_weight, len(predicted))
        try:
            return float(measure(y, predicted, sample_weight=weights))
        except (TypeError, ValueError) as error:
            raise DataError(f"y cannot be compared with the predictions: {error}") from error

    def _read_and_fit(self, arguments: dict[str, Any]) -> Samples:
        """Takes `fit`'s arguments by name, and gives the samples that it read from them."""
        groups, y = arguments.pop("groups"), flat_labels(arguments.pop("y"))
        read_y = read_labels if is_classifier(self) else None
        samples = with_groups(read_samples(y=y, read_y=read_y, **arguments), groups)
        self._fit(samples, y)
        return samples

    def _fit(self, samples: Samples, y: Any) -> None:
        """Fit to checked samples. `y` is as it was passed, with the rows of zero weight."""
        raise NotImplementedError

    def _table(self, X: Any) -> Table:
        """New rows, checked against the columns of the fit."""
        self._check_width(X)
        return check_new_rows(self._schema.read(X, "X"), self._levels.items())

    def _check_width(self, X: Any) -> None:
        check_is_fitted(self)
        shape: Any = () if self._schema.named and hasattr(X, "columns") else getattr(X, "shape", ())
        if len(shape) == 2 and shape[1] != self.n_features_in_:
            raise DataError(  # in the words that scikit-learn's checks look for
                f"X has {shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input. Pass the same columns, or use "
                "frames to match them by name."
            )

    def _usable_weighting(self, weighting: BaseWeighting | None, samples: Samples) -> BaseWeighting:
        """A copy of the weighting to fit, or `NoShift` if it needs target rows and has none."""
        weighting = chosen_weighting(None, samples.margins) if weighting is None else weighting
        if not isinstance(weighting, BaseWeighting):
            raise SpecError(
                f"{type(self).__name__}: weighting must be a scheme such as Discriminator() or "
                f"IWPL(), not {describe(weighting)}. Pass weights of your own as sample_weight."
            )
        if weighting.needs_target and samples.target is None and samples.margins is None:
            warn(
                f"{type(self).__name__} got no X_target, so it assumes no shift. Pass unlabelled "
                "target rows as fit(X, y, X_target=...), or declare weighting=NoShift()."
            )
            return NoShift()
        return clone(weighting)

    def _fit_weighting(
        self, weighting: BaseWeighting | None, samples: Samples, y: Any
    ) -> tuple[Any, Floats]:
        """The fitted weighting, and the total weight of each row of `samples.source`."""
        weighting = self._usable_weighting(weighting, samples)
        fitted = fit_weighting(weighting, samples, y)
        return fitted_copy(weighting, fitted, samples), samples.weights * np.exp(-fitted.log_ratio)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_schema")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.sparse = tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


def flat_labels(y: Any) -> Any:
    """Labels given as one column become a vector, with the warning that scikit-learn gives."""
    if sp.issparse(y):
        raise DataError("y is a sparse matrix. Pass a 1d array, one label a row.")
    if len(getattr(y, "shape", ())) != 2 or y.shape[1] != 1:
        return y
    warnings.warn(
        "A column-vector y was passed when a 1d array was expected. Pass y.ravel().",
        DataConversionWarning,
        stacklevel=3,
    )
    frame = as_frame(y)
    return np.asarray(y)[:, 0] if frame is None else frame[:, 0].to_native()


def usable_encoder(samples: Samples, *, scale: bool) -> Encoder:
    """The encoding of all the columns, for a model that cannot do without any."""
    if (encoder := samples.encoder(scale=scale)).columns:
        return encoder
    raise DataError("Every column of X is constant, empty or an identifier. Pass other columns.")
