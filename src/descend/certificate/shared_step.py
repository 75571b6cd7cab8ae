"""The dual point at the end of a Newton step whose one matrix stands for all problems of a batch.

Under l1 the plain gap is of first order in the gradient, so it closes long after the objective has settled.
But the matrix is X'DX for some curvatures D, if not the problem's own. So moving u by D X step moves its
correlations exactly as the quadratic model predicts, to within l1. That costs a gap of second order.
"""

from dataclasses import dataclass

import numpy as np

from descend.certificate.dual_point import DualPoint
from descend.data.block import Block, Point, by_row, row_means
from descend.data.meter import spend
from descend.kernels.each_row import each_row
from descend.linalg.hessian import Hessian
from descend.numerics import maths
from descend.numerics.maths import Values
from descend.objective import LinearEvaluation


@dataclass(frozen=True, eq=False)
class _SharedStep(DualPoint):
    start: Point
    step: np.ndarray
    formed_at: Point

    def _compute(self, block: Block) -> Values:
        weighted = row_means(block.curvatures(self.loss, self.formed_at))
        curvatures = weighted / maths.maximum(block.weights, 1e-300)
        u = each_row(self.loss, "derivative", block.y, block.margins(self.start))
        return self.loss.into_domain(block.y, u + by_row(curvatures, block.matrix.times(self.step)))


def shared_step_dual(
    hessian: Hessian, formed_at: LinearEvaluation, at: LinearEvaluation, point: np.ndarray
) -> DualPoint:
    """`point` is the Newton point from `at`, and the matrix is from all rows at `formed_at`."""
    objective = hessian.objective
    step = objective.point(hessian.shares * (point - at.x)).theta
    spend(1)  # for the margins of the step
    return _SharedStep(objective.loss, at.point, step, formed_at.point)
