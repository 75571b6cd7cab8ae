"""How small a linear problem's gap has to be, beyond a share of its objective."""

from typing import Any

import numpy as np

from descend.data.block import Block, Point
from descend.kernels.each_row import each_row
from descend.losses.loss_term import LossTerm
from descend.numerics import maths
from descend.numerics.rounding import EPSILON, sum_error
from descend.objective import LinearEvaluation, LinearObjective, LinearValue

# A margin's rounding, as a share of the root of the sum of its terms' squares.
MARGIN_ERROR = 2 * EPSILON
# The gap is wanted within this many times tol of what the model gains. Models that gain a tenth of the
# objective or more, as most do, then stop where tol alone would have them stop.
GAIN_FACTOR = 10
# In allowances for rounding: no smaller gap is wanted, since none could be proved.
LEAST_GAP = 30


def gain_gaps(objective: LinearObjective, at: LinearValue, lower_bounds: Any, tol: float) -> Any:
    """For each problem, a gap that is small beside the most that a model can gain over a constant.

    An outlier, or a mean that no column explains, inflates the objective, but not that gain.
    """
    mean_margin = at.x @ objective.data.means[: at.x.shape[-1]] * objective.intercept
    constant = objective.data.total(_constant_loss, objective.loss, np.asarray(mean_margin), passes=0)
    gain = abs(objective.per_problem(constant) - lower_bounds)
    return np.fmax(GAIN_FACTOR * tol * gain, LEAST_GAP * sum_error(objective.data.rows) * abs(at.objectives))


def _constant_loss(block: Block, loss: LossTerm, margin: np.ndarray) -> Any:
    z = block.neutral(block.offset + maths.like(block.offset, margin))
    return maths.weighted_sum(block.weights, each_row(loss, "value", block.y, z))


def zero_level(objective: LinearObjective, at: LinearValue, mean_target: Any, intercept_size: Any) -> Any:
    """For each problem, how much the rounding of the margins alone adds to an objective that could be 0.

    It is 0 where the objective is plainly above that, which spares a pass.
    """
    loss, data = objective.loss, objective.data
    if not (loss.attains_infimum and objective.penalty.is_norm):
        return -np.inf
    largest = float(np.max(np.abs(mean_target)))
    typical = float(np.max(np.abs(at.x) @ np.sqrt(data.squares[: at.x.shape[-1]]) + intercept_size))
    error = 1e3 * MARGIN_ERROR * (typical + (largest if loss.of_residual else 1.0))
    if np.min(at.objectives) > error * (1 + error * max(largest, 1.0)):
        return 0.0
    point = at.point if isinstance(at, LinearEvaluation) else objective.point(at.x)
    return objective.per_problem(
        data.total(_rounding_loss, loss, point, np.asarray(intercept_size), passes=0)
    )


def _rounding_loss(block: Block, loss: LossTerm, point: Point, intercept_size: np.ndarray) -> Any:
    """The weighted sum of each row's slope times its margin's rounding."""
    theta = np.abs(point.theta.reshape(len(point.theta), -1))
    terms = [maths.to_numpy(block.matrix.squared_distances(0 * w, w)) ** 0.5 for w in theta[:-1].T]
    # A link function rounds too, as much as a margin of 1 would.
    sizes = np.column_stack(terms) + theta[-1] + intercept_size + (loss.link != "identity")
    sizes = maths.like(block.offset, sizes.reshape(block.offset.shape)) + abs(block.offset)
    slopes = abs(each_row(loss, "derivative", block.y, block.margins(point)))
    return MARGIN_ERROR * maths.weighted_sum(block.weights, slopes * sizes)


def typical_slope(objective: LinearObjective, x: np.ndarray) -> float:
    """The mean size of the loss's derivative at a point."""
    return float(np.max(objective.data.total(_slope_size, objective.loss, objective.point(x), passes=0)))


def _slope_size(block: Block, loss: LossTerm, point: Point) -> Any:
    return maths.weighted_sum(block.weights, abs(each_row(loss, "derivative", block.y, block.margins(point))))
