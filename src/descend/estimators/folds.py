"""Grids, splits, and the metadata that scikit-learn routes to splitters and scorers."""

import copy
import inspect
from collections.abc import Iterable
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.base import is_classifier
from sklearn.metrics import get_scorer
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import process_routing

from descend.data import checks


def folds_and_score_metadata(
    estimator: Any, cv: Any, X: Any, y: np.ndarray, sample_weight: Any, metadata: dict[str, Any]
) -> tuple[list[tuple[np.ndarray, np.ndarray]], dict[str, Any]]:
    for_splitter, for_scorer = {}, {"sample_weight": sample_weight}
    if get_config()["enable_metadata_routing"]:
        routed = process_routing(estimator, "fit", sample_weight=sample_weight, **metadata)
        for_splitter, for_scorer = routed.splitter.split, routed.scorer.score if "scorer" in routed else {}
    elif metadata:
        raise ValueError(
            f"fit takes {', '.join(metadata)} only after sklearn.set_config(enable_metadata_routing=True)"
        )
    splitter = check_cv(cv, y, classifier=is_classifier(estimator))
    folds = list(splitter.split(X, y, **for_splitter))
    if not folds:
        raise ValueError("cv gave no splits: a generator can be used only once")
    return folds, {name: value for name, value in for_scorer.items() if value is not None}


def held_out_scores(
    scorer: Any, models: Iterable[Any], X: Any, y: np.ndarray, rows: np.ndarray, metadata: dict[str, Any]
) -> list[float]:
    """Each model's score on these rows. Metadata with an entry for each sample is cut down to them too."""
    X_test, y_test = X[rows], y[rows]
    extra = {
        name: np.asarray(value)[rows] if np.asarray(value).shape[:1] == (len(y),) else value
        for name, value in metadata.items()
    }
    return [scorer(model, X_test, y_test, **extra) for model in models]


def class_scorer(scoring: Any, classes: np.ndarray) -> Any:
    """A scorer that is told the classes where its metric takes them, since a fold can lack some."""
    if scoring in (None, "warn", "accuracy"):
        return _accuracy
    scorer = get_scorer(scoring)
    if not hasattr(scorer, "_score_func"):
        return scorer
    takes = inspect.signature(scorer._score_func).parameters
    known = {"labels": classes}
    if len(classes) == 2 and "pos_label" in takes:
        # As in the namesake, a metric that takes no labels, such as average precision, keeps its own.
        keeps_its_own = "labels" not in takes and takes["pos_label"].default in classes.tolist()
        known["pos_label"] = takes["pos_label"].default if keeps_its_own else classes[1]
    scorer = copy.copy(scorer)
    scorer._kwargs = {name: value for name, value in known.items() if name in takes} | scorer._kwargs
    return scorer


def _accuracy(model: Any, X: Any, y: np.ndarray, sample_weight: Any = None) -> float:
    """scikit-learn's own spends longer checking the labels than some fits along a path take."""
    return float(np.average(model.predict(X) == y, weights=sample_weight))


def checked_grid(name: str, given: Any, most: float = np.inf) -> np.ndarray:
    values = np.atleast_1d(checks.numbers(name, given))
    if values.ndim != 1 or not len(values) or not ((values >= 0) & (values <= most)).all():
        raise ValueError(f"{name} must list one or more numbers from 0 to {most:g}, but is {given!r:.80}")
    return values
