"""How the determinant in Laplace's approximation moves with the coefficients, through the rows' curvatures.

Penalised quasi-likelihood leaves that out, and so finds about half the variance of levels with few events
(Breslow and Lin, 1995). The gradient of ln det H is the sum over the rows of x c' x'inverse(H)x, where c' is
the slope of a row's weighted curvature (Wood, 2011).
"""

from collections.abc import Callable, Iterator

import numpy as np

from descend.data.block import DENSE_PANEL, Block, Point
from descend.data.matrix import Matrix
from descend.losses.loss_term import LossTerm
from descend.numerics import maths
from descend.numerics.maths import Values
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
    panels = products(block.matrix, len(block), np.hstack([left, right]))
    variances = np.concatenate([np.vecdot(*np.hsplit(both, 2)) for _, both in panels])
    return determinant_slope(block, loss, point, maths.like(block.y, variances))


def determinant_slope(block: Block, loss: LossTerm, point: Point, variances: Values) -> np.ndarray:
    """`variances` has each row's x'inverse(H)x."""
    y, z = block.y, block.margins(point)
    slopes = (loss.curvature(y, z + MARGIN_STEP) - loss.curvature(y, z - MARGIN_STEP)) / (2 * MARGIN_STEP)
    return block.matrix.transposed_times(block.weights * slopes * variances)


def products(
    matrix: Matrix, rows: int, columns: np.ndarray, entries: int = 0
) -> Iterator[tuple[slice, np.ndarray]]:
    """The matrix times these columns, a few of its `rows` at a time, but at least so many `entries`."""
    entries = max(entries, DENSE_PANEL, columns.size)  # each panel may read all of the columns
    height, columns = 1 + entries // max(columns.shape[1], 1), np.ascontiguousarray(columns)
    for first in range(0, rows, height):
        panel = slice(first, first + height)
        yield panel, maths.to_numpy(matrix.take(panel).times(columns))
