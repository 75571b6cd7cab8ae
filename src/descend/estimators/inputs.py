"""An estimator's samples, and the one place where its X, y and weights are validated."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import is_regressor
from sklearn.utils import get_tags
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from descend.data import checks
from descend.data.first_pass import surveyed
from descend.data.loading import beside, is_chunked

FORMATS = {"accept_sparse": ["csr", "csc", "coo"], "dtype": [np.float64, *checks.NARROW_TYPES]}


@dataclass(frozen=True)
class Samples:
    """What goes through `map` and `total` also works on Dask, a chunk at a time."""

    X: Any
    y: np.ndarray
    weights: np.ndarray

    def map(self, function: Callable[["Samples"], "Samples"]) -> "Samples":
        return function(self)

    def total(self, function: Callable[["Samples"], Any]) -> Any:
        return function(self)

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, X=self.X[rows], y=self.y[rows], weights=self.weights[rows])

    def relabelled(self, function: Callable[[np.ndarray], np.ndarray]) -> "Samples":
        return self.map(lambda part: replace(part, y=function(part.y)))

    def reweighted(self, class_weights: np.ndarray) -> "Samples":
        return self.map(lambda part: replace(part, weights=part.weights * class_weights[part.y]))

    def unweighted(self) -> "Samples":
        return self.map(lambda part: replace(part, weights=np.ones(len(part.y))))

    def against_the_rest(self, positive: int) -> "Samples":
        return self.relabelled(lambda y: (y == positive).astype(np.intp))

    def targets(self, columns: np.ndarray) -> "Samples":
        """With these columns of y. A single one is flat."""
        chosen = columns if len(columns) > 1 else columns[0]
        return self.relabelled(lambda y: y.reshape(len(y), -1)[:, chosen])

    def mean_weight(self) -> float:
        weight, rows = self.total(lambda part: np.array([part.weights.sum(), len(part.y)]))
        return float(weight / rows)

    def class_totals(self, classes: int) -> np.ndarray:
        return self.total(lambda part: np.bincount(part.y, part.weights, classes))


def training_samples(estimator: Any, X: Any, y: Any, sample_weight: Any) -> Samples:
    """Check the parameters and the data, and record the number and names of the features."""
    estimator._validate_params()
    if is_chunked(X):
        from descend.estimators.chunked import chunked_samples

        if hasattr(estimator, "cv"):
            name = type(estimator).__name__
            raise ValueError(f"{name} needs X in memory: on Dask input, use {name.removesuffix('CV')}")
        return chunked_samples(estimator, X, y, sample_weight)
    y, sample_weight = beside(X, y=y, sample_weight=sample_weight)
    if sp.issparse(y):
        raise TypeError("y must be dense: use y.toarray()")
    # A problem finds NaN in X during a pass that it makes anyway, and names the row and column.
    X, y = validate_data(
        estimator,
        X,
        y,
        order="C",
        ensure_all_finite=False,
        multi_output=get_tags(estimator).target_tags.multi_output,
        **FORMATS,
    )
    y = checks.numbers("y", y) if is_regressor(estimator) else y
    weights = _weights(sample_weight, len(y))
    checks.checked_weights(weights, len(y))  # unlike a batch, a fit needs some weight
    return Samples(checks.checked_matrix(X), y, weights)


def stream_samples(estimator: Any, X: Any, y: Any, sample_weight: Any, first: bool) -> Samples:
    """A batch for `partial_fit`. The first records the features, and later ones must have the same.

    scikit-learn's own check of the arrays would take longer than a small batch's steps.
    """
    if first:
        estimator._validate_params()
    if is_chunked(X):
        raise ValueError("partial_fit needs X in memory: give it a chunk at a time, or use fit")
    y, sample_weight = beside(X, y=y, sample_weight=sample_weight)
    validate_data(estimator, X, reset=first, skip_check_array=True)
    X = checks.checked_matrix(X)
    values, weights = X.data if sp.issparse(X) else X, _weights(sample_weight, X.shape[0])
    if not max(float(values.max(initial=0)), -float(values.min(initial=0))) <= checks.LARGEST_VALUE:
        surveyed(X, weights)  # which names the place
    if not is_regressor(estimator):
        return Samples(X, checks.column("y", np.asarray(y), len(weights)), weights)
    y = checks.column("y", checks.numbers("y", y), len(weights))
    checks.require_moderate("y", y)
    return Samples(X, y, weights)


def _weights(sample_weight: Any, rows: int) -> np.ndarray:
    if sample_weight is None:
        return np.ones(rows)
    weights = checks.numbers("sample_weight", sample_weight)
    return checks.weight_column(weights if weights.ndim else np.full(rows, weights), rows)


def numbered_classes(samples: Samples) -> tuple[np.ndarray, Samples]:
    """The sorted labels, and the samples with each label replaced by its place among them."""
    classes = checks.class_numbers(np.concatenate(samples.total(_labels)))[0]

    def numbered(y: np.ndarray) -> np.ndarray:
        labels, places = checks.class_numbers(y.ravel())
        return np.searchsorted(classes, labels)[places]

    return classes, samples.relabelled(numbered)


def _labels(samples: Samples) -> list[np.ndarray]:
    check_classification_targets(samples.y)
    return [checks.class_numbers(checks.column("y", samples.y, len(samples.y)))[0]]


def class_weights(class_weight: Any, classes: np.ndarray, samples: Samples) -> np.ndarray:
    if class_weight is None:
        return np.ones(len(classes))
    with np.errstate(divide="ignore"):
        weights = compute_class_weight(
            class_weight, classes=classes, y=classes, sample_weight=samples.class_totals(len(classes))
        )
    if class_weight == "balanced":
        return np.nan_to_num(weights, posinf=0.0)
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError(f"class_weight must hold finite numbers of at least 0, but is {class_weight}")
    return weights


def features(estimator: Any, X: Any) -> Any:
    """X for a prediction, checked against the features of the fit."""
    check_is_fitted(estimator, "coef_")
    return validate_data(estimator, X, reset=False, **FORMATS)
