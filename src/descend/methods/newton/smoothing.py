"""Path following for a loss with a kink: a barrier replaces it, and is narrowed in stages."""

from typing import Any

import numpy as np

from descend.data.block import Block
from descend.losses.nonsmooth_losses import Barrier
from descend.methods.newton.line_search import Step
from descend.objective import LinearEvaluation
from descend.problems.linear import LinearProblem

CENTRED = 0.05  # of the width: a step that gains less is close to the central path
NARROWING = 0.1  # of the width, at each stage: the usual factor of a long-step barrier method
# Shares of the objective. From the first width on, each stage leaves a proof. At the second, rounding in the
# margins begins to decide which rows count as at the kink, and beyond the third it decides everything.
PROVED_FROM, BLURRED_FROM, NARROWEST = 1e-5, 1e-11, 3e-14


class Smoothing:
    """`loss` is the barrier. Once that is narrow enough, a smooth loss, as Huber's is, takes its place."""

    def __init__(self, problem: LinearProblem, x: np.ndarray) -> None:
        self.problem = problem
        self._set_width(problem.objectives(problem.point(x), x) / 2 or 1.0)

    def _set_width(self, width: float) -> None:
        self.width, self.loss = width, self.problem.loss.smoothed(width)
        if isinstance(self.loss, Barrier) and not self.problem.penalty.least_curvature:
            self.loss = self.loss.coercive()

    def within(self, error: Any) -> bool:
        """Whether the barrier is close enough to the loss for a gap of about this size."""
        return self.width <= 10 * error

    def is_worth_a_proof(self, step: Step) -> bool:
        return self.width <= PROVED_FROM * step.size and step.decrease <= CENTRED * self.width

    def blurs(self, step: Step) -> bool:
        return self.width <= BLURRED_FROM * step.size and step.gain <= 10 * BLURRED_FROM

    def follow(self, step: Step, gap: Any, idle: bool) -> bool:
        """Narrow the barrier if the point is close to the central path. True if it did."""
        if self.width <= NARROWEST * step.size:
            return False
        # The dual point of a step stays in its domain only very close to the path.
        unproved = self.within(step.goal) and gap > 30 * self.width
        if not (idle or step.decrease <= (CENTRED**3 if unproved else CENTRED) * self.width):
            return False
        self._set_width(self.width * NARROWING)
        return True

    def carry_on(
        self, before: LinearEvaluation, end: LinearEvaluation, after: LinearEvaluation
    ) -> LinearEvaluation:
        """`after` under the present barrier, with the duals of a whole step from `before` to `end`."""
        if after.loss is not self.loss:
            after = self.problem.evaluate(after.x, self.loss)
        if self.loss is not self.problem.loss:
            points = before.point, end.point, after.point
            self.problem.data.total(Block.follow_duals, before.loss, *points, passes=0)
        return after
