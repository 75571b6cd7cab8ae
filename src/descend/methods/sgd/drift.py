"""Tells when a stream has drifted: its last iterate then predicts new rows clearly better than its average.

It does so too where rows are merely grouped by their targets, since it follows the latest group. Forgetting
would then lose all the other groups, so such rows are no evidence.
Source: Page (1954), "Continuous inspection schemes".
"""

import math
from collections import deque

import numpy as np

from descend.data.matrix import MemoryMatrix
from descend.kernels.minibatch import add_margins
from descend.losses.loss_term import LossTerm

TESTED_ROWS = 200  # at the start of a run, on which the last iterate is tested against the average
DRIFT_ERRORS = 4  # standard errors by which it must lead. Chance then seldom makes a steady stream forget
EXPECTED_ROWS = 5  # of a class among those tested. Chance seldom leaves out so many
UNEXPLAINED_SHARE = 0.9  # of the targets' variance. Chance seldom leaves less of so many rows'
TESTS_KEPT = 100  # that tell how the rows are ordered


def _variance(values: np.ndarray) -> float:
    """NumPy's own takes several times as long on so few values."""
    deviations = values - values.sum() / values.size
    return float(np.vdot(deviations, deviations)) / values.size


class DriftTest:
    def __init__(self) -> None:
        self._models: tuple[np.ndarray, ...] = ()  # the average and the iterate, while rows are wanted
        self._batches: list[tuple[np.ndarray, ...]] = []  # of margins, targets and weights
        self._wanted = 0
        self._class_counts: np.ndarray | float = 0.0
        self._levels: deque[float] = deque(maxlen=TESTS_KEPT)  # the targets' means
        self._alike: deque[bool] = deque(maxlen=TESTS_KEPT)
        self._lead = self._lead_variance = 0.0  # in loss, since it last had none: Page's cumulative sum

    def compare(self, average: np.ndarray, iterate: np.ndarray) -> None:
        """On the next rows, which neither has seen."""
        self._models, self._batches, self._wanted = (average, iterate), [], TESTED_ROWS

    def finds_drift(
        self, matrix: MemoryMatrix, order: np.ndarray, y: np.ndarray, weights: np.ndarray, loss: LossTerm
    ) -> bool:
        """The rows come in that order."""
        rows = order[: self._wanted]
        if not len(rows):
            return False
        margins, ones = np.zeros((2, len(rows), len(self._models[0]))), np.broadcast_to(1.0, len(matrix))
        for model, z in zip(self._models, margins, strict=True):
            add_margins(matrix.rows, rows, ones, model, True, z)
        self._batches.append((*margins, y[rows], weights[rows]))
        self._wanted -= len(rows)
        if self._wanted:
            return False
        average, iterate, y, weights = map(np.concatenate, zip(*self._batches, strict=True))
        self._models, self._batches = (), []
        if loss.classifies:
            if self._lacks_a_class(y, average.shape[1], loss):
                return False
            # The classes' shares among these rows move all margins alike.
            average += (iterate - average).mean(axis=0)
        elif self._is_grouped_by_target(y, average):
            return False
        losses = [
            loss.value(y[:, 0], z)[:, None] if loss.per_class else loss.value(y, z)
            for z in (average, iterate)
        ]
        return self._leads_clearly((weights * (losses[0] - losses[1])).sum(axis=1))

    def _lacks_a_class(self, y: np.ndarray, outputs: int, loss: LossTerm) -> bool:
        """One that the stream has been rich in, or all but one."""
        counts = (y == (np.arange(outputs) if loss.per_class else 1 if outputs > 1 else (-1, 1))).sum(axis=0)
        self._class_counts = totals = self._class_counts + counts
        expected = len(y) * totals / totals.sum()
        return bool(counts.max() == len(y) or (expected[counts == 0] >= EXPECTED_ROWS).any())

    def _is_grouped_by_target(self, y: np.ndarray, predictions: np.ndarray) -> bool:
        """Whether most tests' targets varied less than their levels did, and in no way that was predicted.

        A drift of the level alone leaves the rest predictable.
        """
        self._levels.append(float(y.sum()) / len(y))
        variance = _variance(y)
        unexplained = _variance(y - predictions) > UNEXPLAINED_SHARE * variance
        self._alike.append(unexplained and variance < _variance(np.array(self._levels)))
        return 2 * sum(self._alike) >= len(self._alike)

    def _leads_clearly(self, leads: np.ndarray) -> bool:
        self._lead += float(leads.sum())
        self._lead_variance += float(leads @ leads)
        clearly = self._lead > DRIFT_ERRORS * math.sqrt(self._lead_variance)
        if clearly or self._lead < 0:
            self._lead = self._lead_variance = 0.0
        return clearly
