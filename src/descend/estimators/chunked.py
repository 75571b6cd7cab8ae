"""Dask arrays and frames as an estimator's samples, and its predictions for them."""

import copy
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import dask
import dask.array as da
import numpy as np
from sklearn.utils.validation import check_is_fitted, validate_data

from descend.data import checks
from descend.data.chunked.pieces import Piece, naming, pieces_of
from descend.data.chunked.runs import array_or_frame, column_names, row_runs, run_lengths, run_values
from descend.estimators.inputs import Samples


@dataclass(frozen=True)
class ChunkedSamples(Samples):
    """X holds pieces, which have the targets and weights too."""

    y: Any = None
    weights: Any = None

    def map(self, function: Callable[[Samples], Samples]) -> Self:
        return type(self)(self.X.map(_changed, function))

    def total(self, function: Callable[[Samples], Any]) -> Any:
        return self.X.total(_measured, function)


def _measured(piece: Piece, function: Callable[[Samples], Any]) -> Any:
    with naming(f"{piece.place}, counting rows from its start"):
        return function(Samples(piece.X, piece.y, checks.weight_column(piece.sample_weight, len(piece.y))))


def _changed(piece: Piece, function: Callable[[Samples], Samples]) -> Piece:
    samples = _measured(piece, function)
    return Piece(piece.place, samples.X, samples.y, samples.weights)


def _rows(piece: Piece) -> list[int]:
    return [len(piece.y)]


def chunked_samples(estimator: Any, X: Any, y: Any, sample_weight: Any) -> Samples:
    validate_data(estimator, _without_rows(X), y, skip_check_array=True)
    pieces = pieces_of(X, y=y, sample_weight=sample_weight).kept()
    if not (filled := np.flatnonzero(pieces.total(_rows))).size:
        raise ValueError("X has no rows in any chunk")
    return ChunkedSamples(pieces.select(filled))


def _without_rows(X: Any) -> Any:
    """All that scikit-learn needs for the number and the names of the features."""
    X = array_or_frame("X", X)
    return np.empty((0, *X.shape[1:])) if isinstance(X, da.Array) else X._meta


def _for_chunks(estimator: Any, X: Any) -> Any:
    """Check X's features, and give a copy of the model that can be sent to its chunks."""
    check_is_fitted(estimator, "coef_")
    validate_data(estimator, _without_rows(X), reset=False, skip_check_array=True)
    model = copy.copy(estimator)
    for name in ("feature_names_in_", "result_"):  # the names are checked, and the result need not travel
        vars(model).pop(name, None)
    return model


def chunked_predictions(estimator: Any, method: str, X: Any) -> Any:
    """A lazy Dask array of what the method gives for each chunk."""
    model, X = _for_chunks(estimator, X), array_or_frame("X", X)
    like = getattr(model, method)(np.zeros((1, model.n_features_in_)))[:0]
    shared, runs = dask.delayed(model, traverse=False), row_runs(X)
    predicted = dask.delayed(functools.partial(_predicted, method, column_names(X)))
    return da.concatenate(
        [
            da.from_delayed(predicted(shared, run), (rows, *like.shape[1:]), meta=like)
            for run, rows in zip(runs, run_lengths(X, runs), strict=True)
        ]
    )


def _predicted(method: str, names: Any, model: Any, run: list[Any]) -> np.ndarray:
    X = run_values(run, names)
    return getattr(model, method)(X if X.shape[0] else np.zeros((1, X.shape[1])))[: X.shape[0]]


def for_scoring(estimator: Any, X: Any, y: Any, sample_weight: Any) -> tuple[Any, Any, Any, Any]:
    """A model, X, y and weights in memory that give the same score, from one round.

    In place of X comes what a step of predicting makes of it, and the model skips that step.
    """
    if y is None:
        raise ValueError("y must have one entry for each row of X, but is None")
    model = _for_chunks(estimator, X)
    # A scorer of the user's choice may ask for any kind of prediction, and all follow from the margins.
    step = "_margins" if hasattr(model, "scoring") else "predict"
    outputs, targets, weights = pieces_of(X, y=y, sample_weight=sample_weight).total(_outputs, model, step)
    if not outputs:
        raise ValueError("X has no rows in any chunk")
    setattr(model, step, lambda outputs: outputs)
    weights = None if sample_weight is None else np.concatenate(weights)
    return model, np.concatenate(outputs), np.concatenate(targets), weights


def _outputs(piece: Piece, model: Any, step: str) -> tuple[list[Any], ...]:
    if not piece.X.shape[0]:
        return [], [], []
    with naming(piece.place):
        return [getattr(model, step)(piece.X)], [piece.y], [piece.sample_weight]
