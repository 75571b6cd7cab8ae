"""An estimator's training rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np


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
