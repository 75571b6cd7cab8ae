"""What SVRG and SAGA decide between their epochs: the step, and whether to keep the result."""

import math

import numpy as np

from descend.methods.stochastic.inner_loop import InnerLoop
from descend.methods.stochastic.oracle import RowOracle
from descend.numerics.rounding import EPSILON, OBJECTIVE_NOISE
from descend.objective import Evaluation

FIRST_SCALE = 0.35  # about the 1/3 of SAGA's and Katyusha's theorems
# Pairs of that ratio's lower limit and the factor on the scale. An exact solve has the ratio 1/2,
# steps that are too short have more, and noisy ones less.
GROWTH = ((0.75, 2.0), (0.55, 1.3), (0.4, 1.0), (-math.inf, 0.7))
AFTER_ASCENT = 0.4
AFTER_BLOW_UP = 0.1  # where the objective more than doubled
SMALLEST_SCALE = EPSILON**2  # no error in the measured smoothness explains an ascent below it
# Below this share of the objective, a decrease is measured by gradients, since values lose it to rounding.
BY_SLOPES_BELOW = 100 * OBJECTIVE_NOISE
# The share of the mean curvature that is added to each row's, since that may grow within the epoch.
MEAN_SHARE = 0.5
PROBES = 8  # batches whose smoothness is measured, where nothing tells it
PROBE_LENGTH = 1e-6  # of a point's size: local, yet far above rounding


class StepRule:
    adapts = False  # an epoch may be taken back
    exhausted = False  # even the shortest steps fail to descend

    def __init__(self, loop: InnerLoop) -> None:
        self.loop, self.oracle = loop, loop.oracle

    def step(self, snapshot: Evaluation) -> float:
        """For the epoch that starts there. The papers keep the method's own throughout."""
        return float(self.oracle.run.method.step)

    def start_from(self, x: np.ndarray) -> np.ndarray:
        """Where an epoch starts, after one that has ended at x."""
        return x

    def next_snapshot(self, before: Evaluation, after: Evaluation | None) -> Evaluation:
        """`after` is the epoch's result, or None if its gradients were not finite."""
        assert after is not None
        return after


class AdaptiveStep(StepRule):
    """A scale, over the terms' smoothness near the snapshot. An epoch that ascends is taken back.

    The scale follows the ratio of an epoch's actual to its predicted decrease, as a trust region's radius
    does. With `importance`, rows are drawn in proportion to their smoothness near each snapshot.
    """

    adapts, scale = True, FIRST_SCALE

    def __init__(self, loop: InnerLoop, importance: bool) -> None:
        super().__init__(loop)
        self.importance, self.smoothness = importance, 0.0

    @property
    def exhausted(self) -> bool:  # type: ignore[override]
        return self.scale < SMALLEST_SCALE

    def step(self, snapshot: Evaluation) -> float:
        if rows := self.oracle.in_memory:
            self.smoothness = self._local_smoothness(rows, snapshot)
        elif not self.smoothness:  # a declared constant is for the worst term anywhere, and may be far larger
            self.smoothness = _probed_smoothness(self.loop, snapshot.x)
        return self.scale / (self.smoothness or 1.0)

    def _local_smoothness(self, rows: RowOracle, at: Evaluation) -> float:
        """From the loss's curvature at the margins, which is often far below its bound."""
        problem, loop, rates = rows.problem, self.loop, self.loop.metric.rates
        curvatures = rows.curvatures(at)
        mean = float(rows.data.whole.weights @ curvatures) or problem.loss.curvature_bound or 1.0
        scores = rows.sizes(rates) * (curvatures + MEAN_SHARE * mean)
        average = float(scores.sum())
        if self.importance:
            loop.draws.weigh(scores)
        largest = average if self.importance else rows.terms * float(scores.max())
        ridge = np.max(problem.penalty.curvature * (1.0 if rates is None else rates[:-1]))
        # A batch divides the noise by its size, but not the objective's own curvature, which is unknown.
        return max(largest / loop.batch_size, average / math.sqrt(loop.batch_size)) + float(ridge)

    def next_snapshot(self, before: Evaluation, after: Evaluation | None) -> Evaluation:
        if after is None or not after.objective <= before.objective + OBJECTIVE_NOISE * abs(before.objective):
            return self.after_ascent(before, after)
        self.after_descent(before, after)
        return after

    def after_descent(self, before: Evaluation, after: Evaluation) -> None:
        self.scale *= self.growth(before, after)

    def after_ascent(self, before: Evaluation, after: Evaluation | None) -> Evaluation:
        mild = after is not None and not blew_up(before, after.objective)
        self.scale *= AFTER_ASCENT if mild else AFTER_BLOW_UP
        return before

    def growth(self, before: Evaluation, after: Evaluation) -> float:
        """The factor on the scale after an epoch that descended."""
        predicted, gain = self.oracle.predicted_decrease(before, after.x), before.objective - after.objective
        if not predicted > 0:
            return 1.0
        if predicted < BY_SLOPES_BELOW * abs(before.objective):
            gain = predicted - float(np.vdot(after.gradient - before.gradient, after.x - before.x)) / 2
        return next((factor for least, factor in GROWTH if gain > least * predicted), 1.0)


def blew_up(before: Evaluation, objective: float) -> bool:
    return not objective - before.objective < abs(before.objective)


def _probed_smoothness(loop: InnerLoop, x: np.ndarray) -> float:
    """The fastest change of some batches' gradients along a short step down each. 0 if there is none."""
    root = np.sqrt(loop.metric.scaling(x))
    length, largest = PROBE_LENGTH * (1 + loop.metric.norm(x)), 0.0
    for _ in range(PROBES):
        batch = loop.oracle.draw(loop.draws, loop.batch_size)
        gradient = batch(x)
        if size := float(np.linalg.norm(root * gradient)):
            direction = -root * gradient / size
            change = root * (batch(x + length * root * direction) - gradient) / length
            largest = max(largest, float(np.linalg.norm(change)))
    return largest
