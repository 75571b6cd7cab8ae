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
from descend.estimators.inputs import Samples


class Folds:
    """The samples hold the labels as the user gave them. A scorer gets their weights only if `weighted`."""

    def __init__(
        self, estimator: Any, cv: Any, samples: Samples, weighted: bool, metadata: dict[str, Any]
    ) -> None:
        weights = {"sample_weight": samples.weights if weighted else None}
        for_splitter, for_scorer = {}, weights
        if get_config()["enable_metadata_routing"]:
            routed = process_routing(estimator, "fit", **weights, **metadata)
            for_splitter = routed.splitter.split
            for_scorer = routed.scorer.score if "scorer" in routed else {}
        elif metadata:
            raise ValueError(
                f"fit takes {', '.join(metadata)} only after sklearn.set_config(enable_metadata_routing=True)"
            )
        splitter = check_cv(cv, samples.y, classifier=is_classifier(estimator))
        self.splits = list(splitter.split(samples.X, samples.y, **for_splitter))
        if not self.splits:
            raise ValueError("cv gave no splits: a generator can be used only once")
        self.samples = samples
        self.for_scorer = {name: value for name, value in for_scorer.items() if value is not None}

    def scores(self, fold: int, scorer: Any, models: Iterable[Any]) -> list[float]:
        """On the fold's held-out rows. Metadata with an entry for each sample is cut down to them too."""
        rows = self.splits[fold][1]
        test = self.samples.take(rows)
        extra = {
            name: np.asarray(value)[rows] if np.shape(value)[:1] == self.samples.weights.shape else value
            for name, value in self.for_scorer.items()
        }
        return [scorer(model, test.X, test.y, **extra) for model in models]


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
