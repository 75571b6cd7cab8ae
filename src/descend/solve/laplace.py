"""How the determinant in Laplace's approximation moves with the coefficients, through the rows' curvatures.

Penalised quasi-likelihood leaves that out, and so finds about half the variance of levels with few events
(Breslow and Lin, 1995). The gradient of ln det H is the sum over the rows of x c' x'inverse(H)x, where c' is
the slope of a row's weighted curvature (Wood, 2011).
"""

from collections.abc import Callable

import numpy as np

from descend.data.block import DENSE_PANEL, Block, Point
from descend.losses.loss_term import LossTerm
from descend.numerics import maths
from descend.objective import LinearObjective

# Up to this side the inverse is solved for. Beyond it, so many probes estimate it (Hutchinson, 1989).
EXACT_SIDE, PROBES = 128, 16
MARGIN_STEP = 1e-4  # of a central difference


def determinant_gradient(
    objective: LinearObjective, point: Point, solve: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """`solve` applies the inverse to each row."""
    side, squares = objective.shape[-1], objective.data.squares
    if side <= EXACT_SIDE:
        signs = np.eye(side)
    else:
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (PROBES, side)) / PROBES**0.5
    sizes = np.sqrt(np.where(squares > 0, squares, 1.0))[:side]
    thetas = np.zeros((2, len(squares), len(signs)))
    thetas[:, :side] = (signs / sizes).T, solve(signs * sizes).T
    return objective.data.total(_row_terms, objective.loss, point, *thetas, passes=3)[:side]


def _row_terms(block: Block, loss: LossTerm, point: Point, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The inverse is `left` times the transpose of `right`, in expectation."""
    height = 1 + DENSE_PANEL // left.shape[1]
    panels = (block.matrix.take(slice(first, first + height)) for first in range(0, len(block), height))
    variances = [maths.to_numpy((own.times(left) * own.times(right)).sum(1)) for own in panels]
    y, z = block.y, block.margins(point)
    slopes = (loss.curvature(y, z + MARGIN_STEP) - loss.curvature(y, z - MARGIN_STEP)) / (2 * MARGIN_STEP)
    return block.matrix.transposed_times(block.weights * slopes * maths.like(y, np.concatenate(variances)))
