"""Path following for a loss with a kink: a barrier replaces it, and is narrowed in stages."""

from typing import Any

import numpy as np

from descend.data.block import Block
from descend.losses.nonsmooth_losses import Barrier
from descend.objective import LinearEvaluation
from descend.problems.linear import LinearProblem

CENTRED = 0.05  # of the width: a step that gains less is close to the central path
NARROWING = 0.1  # of the width, at each stage: the usual factor of a long-step barrier method
# Shares of the objective. From the first width on, each stage leaves a proof. At the second, rounding in the
# margins begins to decide which rows count as at the kink, and beyond the third it decides everything.
PROVED_FROM, BLURRED_FROM, NARROWEST = 1e-5, 1e-11, 3e-14


class Smoothing:
    """`size` is the objective's magnitude, and `decrease` what a step is predicted to gain."""

    def __init__(self, problem: LinearProblem, x: np.ndarray) -> None:
        self.problem, self.loss, self.active = problem, problem.loss, False
        if problem.loss.needs_smoothing:
            self._set_width(problem.objectives(problem.point(x), x) / 2 or 1.0)

    def _set_width(self, width: float) -> None:
        self.width, self.loss = width, self.problem.loss.smoothed(width)
        if isinstance(self.loss, Barrier) and not self.problem.penalty.least_curvature:
            self.loss = self.loss.coercive()
        self.active = self.loss is not self.problem.loss

    def within(self, error: Any) -> bool:
        """Whether the barrier is close enough to the loss for a gap of about this size."""
        return not self.active or self.width <= 10 * error

    def is_worth_a_proof(self, decrease: Any, size: Any) -> bool:
        return self.active and self.width <= PROVED_FROM * size and decrease <= CENTRED * self.width

    def blurred(self, decrease: Any, size: Any) -> bool:
        return self.active and self.width <= BLURRED_FROM * size and decrease <= 10 * BLURRED_FROM * size

    def follow(self, decrease: Any, size: Any, goal: Any, gap: Any, idle: bool) -> bool:
        """Narrow the barrier if the point is close to the central path. True if it did."""
        if not self.active or self.width <= NARROWEST * size:
            return False
        # The dual point of a step stays in its domain only very close to the path.
        unproved = self.within(goal) and gap > 30 * self.width
        if not (idle or decrease <= (CENTRED**3 if unproved else CENTRED) * self.width):
            return False
        self._set_width(self.width * NARROWING)
        return True

    def carry_on(
        self, before: LinearEvaluation, end: LinearEvaluation, after: LinearEvaluation
    ) -> LinearEvaluation:
        """`after` under the present barrier, with the duals of a whole step from `before` to `end`."""
        if after.loss is not self.loss:
            after = self.problem.evaluate(after.x, self.loss)
        if self.active:
            points = before.point, end.point, after.point
            self.problem.data.total(Block.follow_duals, before.loss, *points, passes=0)
        return after
