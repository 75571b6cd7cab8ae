"""Which coefficients the rows do not determine: those of aliased columns, and those that separation frees.

Both are null spaces of a Gram matrix of the standardised columns, with the intercept last.
"""

import itertools

import numpy as np

from descend.data.block import Block, Point
from descend.data.matrix import Frame
from descend.linalg.hessian import column_frame, coupled, symmetric
from descend.problems.linear import LinearProblem
from descend.terms import maths
from descend.terms.loss_term import LossTerm
from descend.terms.maths import Values
from descend.terms.multinomial import softmax

# Others repeat a column if they leave only this share of its variance. Much nearer, rounding hides a proof.
ALIASED = 1e-10
# A coefficient with more than this share of its square in a null space is not determined.
INVOLVED = 1e-10
# An outcome counts as certain within this probability. A few Newton steps take a separated row past it.
CERTAIN = 0.01


def aliased(problem: LinearProblem, columns: np.ndarray) -> np.ndarray:
    """Those that the intercept and the earlier ones repeat, as R finds them: by elimination in order."""
    side = len(columns) + problem.intercept
    (gram,) = problem.data.total(_plain_gram, columns, _frame(problem, columns))
    order = np.roll(np.arange(side), problem.intercept)
    gram = symmetric(gram, np.ones(side))[np.ix_(order, order)]
    lower = np.zeros((side, side))
    for k in range(side):
        remainder = gram[k:, k] - lower[k:, :k] @ lower[k, :k]
        if remainder[0] > ALIASED:
            lower[k:, k] = remainder / np.sqrt(remainder[0])
    return columns[lower.diagonal()[problem.intercept :] == 0]


def separated(problem: LinearProblem, x: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Those that have no finite best coefficient, judged from a point near the infimum."""
    directions = separating_directions(problem, x, columns)
    return columns[involved(np.eye(len(directions)), directions)[: len(columns)]]


def separating_directions(problem: LinearProblem, x: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """As columns: the directions that move only rows whose outcome is certain.

    Under a logit link these rows are found from the fit (Albert and Anderson, 1984). Under a log link they
    are those whose target is 0 (Santos Silva and Tenreyro, 2010).
    """
    loss, point, side = problem.loss, problem.point(x), len(columns) + problem.intercept
    if loss.link == "identity" or not problem.data.total(_certain_rows, loss, point, passes=0):
        return np.empty((side, 0))
    uppers = problem.data.total(_uncertain_grams, loss, point, columns, _frame(problem, columns))
    grams = [symmetric(upper, np.ones(side)) for upper in uppers]
    if not loss.per_class:
        return np.hstack([null_space(gram, ALIASED) for gram in grams])
    # Only differences between classes matter, so the last one is held at 0.
    classes = problem.data.outputs[0]
    directions = null_space(coupled(grams, classes)[:-side, :-side], ALIASED)
    return np.hstack(np.split(directions, classes - 1))


def null_space(matrix: np.ndarray, share: float) -> np.ndarray:
    """The eigenvectors whose eigenvalues are at most this share of the largest."""
    values, vectors = np.linalg.eigh(matrix)
    return vectors[:, values <= share * values[-1]]


def involved(contrasts: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """For each row of `contrasts`, whether these directions move it."""
    return np.square(contrasts @ directions).sum(axis=1) > INVOLVED * np.square(contrasts).sum(axis=1)


def _frame(problem: LinearProblem, columns: np.ndarray) -> Frame:
    centre, scale = column_frame(problem)
    return centre[columns], scale[columns]


def _grams(block: Block, weights: list[Values], columns: np.ndarray, frame: Frame) -> tuple[np.ndarray, ...]:
    matrix = block.matrix if len(columns) == block.matrix.width else block.matrix.take_columns(columns)
    return tuple(matrix.gram(own, frame, False) for own in weights)


def _plain_gram(block: Block, columns: np.ndarray, frame: Frame) -> tuple[np.ndarray, ...]:
    return _grams(block, [block.weights], columns, frame)


def _uncertain(block: Block, loss: LossTerm, point: Point) -> Values:
    """For each row and output, whether the loss still resists a move of the margin."""
    y = block.y
    if loss.link == "log":
        return y > 0
    if loss.per_class:
        return softmax(block.margins(point)) > CERTAIN
    is_proportion = (y > 0) & (y < 1)
    return is_proportion | (abs(loss.derivative(y, block.margins(point))) > CERTAIN)


def _certain_rows(block: Block, loss: LossTerm, point: Point) -> int:
    return int((~_uncertain(block, loss, point)).sum())


def _uncertain_grams(
    block: Block, loss: LossTerm, point: Point, columns: np.ndarray, frame: Frame
) -> tuple[np.ndarray, ...]:
    """One for each output or, under softmax, for each pair of classes."""
    uncertain, y = _uncertain(block, loss, point).reshape(len(block), -1), block.y
    if loss.per_class:
        pairs = itertools.combinations(range(uncertain.shape[1]), 2)
        counted = [((y == k) & uncertain[:, other]) | ((y == other) & uncertain[:, k]) for k, other in pairs]
    else:
        counted = list(uncertain.T)
    return _grams(block, [maths.where(rows, block.weights, 0.0) for rows in counted], columns, frame)
