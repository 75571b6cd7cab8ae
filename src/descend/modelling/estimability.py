"""Which coefficients the rows do not determine: those of aliased columns, and those that separation frees.

Both are null spaces of a Gram matrix of the standardised columns, with the intercept last.
"""

import itertools

import numpy as np

from descend.data.block import Block, Point
from descend.data.matrix import Standardisation
from descend.linalg.hessian import coupled, standardisation, symmetric
from descend.losses.loss_term import LossTerm
from descend.losses.multinomial import softmax
from descend.numerics import maths
from descend.numerics.maths import Values
from descend.problems.linear import LinearProblem

# Others repeat a column if they leave only this share of its variance. Any nearer, rounding hides a proof.
ALIASED = 1e-12
# A coefficient with more than this share of its square in a null space is not determined.
INVOLVED = 1e-10
# An outcome is ruled out below this share of its mean rate. A few Newton steps take a separated row past it.
RULED_OUT = 0.02
# With fewer, logistic coefficients are biased and their intervals too narrow.
EVENTS_PER_PARAMETER = 5


def aliased_and_variances(problem: LinearProblem, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The columns that the intercept and earlier ones repeat, found as R does by elimination in order.

    And for each column, the variance of its least-squares coefficient on one row's worth of unit noise.
    """
    side, standard = len(columns) + problem.intercept, _frame(problem, columns)
    (gram,) = problem.data.total(_plain_gram, columns, standard)
    order = np.roll(np.arange(side), problem.intercept)
    gram = symmetric(gram, np.ones(side))[np.ix_(order, order)]
    lower = np.zeros((side, side))
    for k in range(side):
        remainder = gram[k:, k] - lower[k:, :k] @ lower[k, :k]
        if remainder[0] > ALIASED:
            lower[k:, k] = remainder / np.sqrt(remainder[0])
    kept, variances = lower.diagonal() > 0, np.zeros(side)
    variances[kept] = np.square(np.linalg.inv(lower[np.ix_(kept, kept)])).sum(axis=0)
    return columns[~kept[problem.intercept :]], variances[problem.intercept :] * standard[1] ** 2


def event_share(problem: LinearProblem) -> float:
    """Under a logit link, the mean share of the outcomes other than the commonest."""
    shares = np.atleast_1d(_mean_rates(problem))
    if len(shares) == 1:
        shares = np.append(shares, 1 - shares)
    return float((1 - shares.max()) / (len(shares) - 1))


def _mean_rates(problem: LinearProblem) -> np.ndarray:
    """Of each output's outcome."""
    rates = np.exp(problem.best_intercept())
    if problem.loss.link == "log":
        return rates
    return rates / rates.sum() if problem.loss.per_class else rates / (1 + rates)


def separated(problem: LinearProblem, x: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Those that have no finite best coefficient, judged from a point near the infimum."""
    directions = separating_directions(problem, x, columns)
    return columns[involved(np.eye(len(directions)), directions)[: len(columns)]]


def of_one_outcome(problem: LinearProblem) -> np.ndarray:
    """Marks the levels whose rows all have the same extreme outcome: separation that shows without a fit."""
    data = problem.data
    if problem.loss.link == "identity" or data.outputs:
        return np.zeros(data.width, bool)
    # Columns of 0 and 1 have this sum of squares, and a constant one is no level.
    levels = (data.means == data.squares) & (data.means > 0) & (data.means < 1 - 1e-9)
    if not levels.any():
        return levels[:-1]
    squares = data.total(_squares_by_outcome, problem.loss.link == "logit")
    return (levels & (squares == 0).any(axis=0))[:-1]


def _squares_by_outcome(block: Block, has_top: bool) -> np.ndarray:
    """Each column's, over the rows whose outcome is not the lowest, and then not the highest."""
    counted = [block.y > 0, block.y < 1][: 1 + has_top]
    return np.array([block.matrix.moments(maths.where(rows, block.weights, 0.0))[1] for rows in counted])


def separating_directions(problem: LinearProblem, x: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """As columns: the directions that move only rows whose outcome is certain.

    See Albert and Anderson (1984) and, for a log link, Santos Silva and Tenreyro (2010).
    """
    loss, point, side = problem.loss, problem.point(x), len(columns) + problem.intercept
    if loss.link == "identity" or not len(columns):
        return np.empty((side, 0))
    rates = _mean_rates(problem)
    if not problem.data.total(_certain_rows, loss, point, rates, passes=0):
        return np.empty((side, 0))
    uppers = problem.data.total(_uncertain_grams, loss, point, rates, columns, _frame(problem, columns))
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


def _frame(problem: LinearProblem, columns: np.ndarray) -> Standardisation:
    centre, scale = standardisation(problem)
    return centre[columns], scale[columns]


def _grams(
    block: Block, weights: list[Values], columns: np.ndarray, standard: Standardisation
) -> tuple[np.ndarray, ...]:
    matrix = block.matrix if len(columns) == block.matrix.width else block.matrix.take_columns(columns)
    return tuple(matrix.gram(own, standard) for own in weights)


def _plain_gram(block: Block, columns: np.ndarray, standard: Standardisation) -> tuple[np.ndarray, ...]:
    return _grams(block, [block.weights], columns, standard)


def _uncertain(block: Block, loss: LossTerm, point: Point, rates: np.ndarray) -> Values:
    """For each row and output, whether the loss still resists a move of the margin."""
    y, z, usual = block.y, block.margins(point), maths.like(block.weights, np.atleast_1d(rates))
    if loss.per_class:
        return softmax(z) > RULED_OUT * usual
    if loss.link == "log":
        return (y > 0) | (maths.exp(z) > RULED_OUT * usual)
    is_proportion = (y > 0) & (y < 1)
    return is_proportion | (abs(loss.derivative(y, z)) > RULED_OUT * maths.where(y > 0, 1 - usual, usual))


def _certain_rows(block: Block, loss: LossTerm, point: Point, rates: np.ndarray) -> int:
    return int((~_uncertain(block, loss, point, rates)).sum())


def _uncertain_grams(
    block: Block,
    loss: LossTerm,
    point: Point,
    rates: np.ndarray,
    columns: np.ndarray,
    standard: Standardisation,
) -> tuple[np.ndarray, ...]:
    """One for each output or, under softmax, for each pair of classes."""
    uncertain, y = _uncertain(block, loss, point, rates).reshape(len(block), -1), block.y
    if loss.per_class:
        pairs = itertools.combinations(range(uncertain.shape[1]), 2)
        counted = [((y == k) & uncertain[:, other]) | ((y == other) & uncertain[:, k]) for k, other in pairs]
    else:
        counted = list(uncertain.T)
    return _grams(block, [maths.where(rows, block.weights, 0.0) for rows in counted], columns, standard)
