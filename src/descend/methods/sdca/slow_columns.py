"""A Newton step on the few columns that first-order steps move slowest.

Under a weak l1, two rare columns can share nearly all their curved rows. The optimum keeps one of them, but
the slope towards it is so slight that it takes thousands of epochs, and until then the gap stays open.
"""

import math
from dataclasses import replace

import numpy as np

from descend.data.block import Block, Point, RowCache
from descend.linalg.matrix_hessian import MatrixHessian
from descend.linalg.newton_step import newton_point
from descend.methods.newton import line_search
from descend.problems.linear import LinearProblem

SIDE = 600  # of the Hessian that is factored


def settle(problem: LinearProblem, theta: np.ndarray, step: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The columns that `step` moves most for their curvature, and their new rows of theta."""
    width, x = problem.data.width, theta[: problem.shape[-1]].T
    point = problem.point(x)
    curvature = problem.data.total(Block.hessian_moments, problem.loss, point, passes=2)[:, 1, :-1].T
    drift = (step[:-1].reshape(width, -1) ** 2 / (curvature + 1e-300)).max(axis=1)
    count = min(width, max(SIDE // math.prod(problem.data.outputs), 2))
    columns = np.sort(np.argpartition(-drift, count - 1)[:count])
    block = _around(problem, point, columns)
    at = block.evaluate(np.ascontiguousarray(x[..., columns]))
    target = newton_point(MatrixHessian(block, at), at, 1e-2)
    return columns, line_search.search(block, at, block.evaluate(target))[0].x.T


def _with_offset(block: Block, offset: np.ndarray) -> Block:
    return replace(block, offset=offset, cache=RowCache())


def _around(problem: LinearProblem, point: Point, columns: np.ndarray) -> LinearProblem:
    """The problem in these coefficients alone, with the others and the intercept held as in `point`."""
    narrow = problem.on_columns(columns)
    own = narrow.local_data.matrix.times(np.append(point.theta[columns], 0 * point.theta[-1:], axis=0))
    margins = problem.data.for_each_row(Block.margins, point)
    return narrow.changed(data=narrow.data.mapped(_with_offset, margins - own), intercept=False)
