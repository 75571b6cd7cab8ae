"""Which coefficients the rows do not determine: those of aliased columns, and those that separation frees.

Both are null spaces of a Gram matrix of the standardised columns, with the intercept last.
"""

import numpy as np

from descend.certificate.separation import (
    ALIASED,
    mean_rates,
    null_directions,
    plain_gram,
    standard_of,
    strides,
)
from descend.data.block import Block
from descend.losses.loss_term import LossTerm
from descend.numerics import maths
from descend.presolve import column_ends
from descend.problems.linear import LinearProblem

# A coefficient with more than this share of its square in a null space is not determined.
INVOLVED = 1e-10
# An outcome is ruled out below this share of its mean rate. A few Newton steps take a separated row past it.
RULED_OUT = 0.02
AT_THE_END = 1e-10  # of a column's range: the rounding of a mean of equal values
# With fewer, logistic coefficients are biased and their intervals too narrow.
EVENTS_PER_PARAMETER = 5


def aliased_and_weak(
    problem: LinearProblem, columns: np.ndarray, most_variance: float
) -> tuple[np.ndarray, np.ndarray]:
    """The columns that the intercept and earlier ones repeat, found as R does by elimination in order.

    And those whose least-squares coefficient has more than this variance, on one row's worth of unit noise.
    """
    order = np.roll(np.arange(len(columns) + problem.intercept), problem.intercept)
    for stride in strides(problem):
        lower = ordered_factor(plain_gram(problem, columns, stride)[np.ix_(order, order)])
        kept, variances = lower.diagonal() > 0, np.zeros(len(order))
        variances[kept] = np.square(np.linalg.inv(lower[np.ix_(kept, kept)])).sum(axis=0)
        weak = variances[problem.intercept :] * standard_of(problem, columns)[1] ** 2 > most_variance
        if kept.all() and not weak.any():
            break
    return columns[~kept[problem.intercept :]], columns[weak]


def ordered_factor(gram: np.ndarray) -> np.ndarray:
    """The lower Cholesky factor, with a column of zeros for each that earlier ones repeat."""
    lower = np.zeros(gram.shape)
    for k in range(len(gram)):
        remainder = gram[k:, k] - lower[k:, :k] @ lower[k, :k]
        if remainder[0] > ALIASED:
            lower[k:, k] = remainder / np.sqrt(remainder[0])
    return lower


def event_share(problem: LinearProblem) -> float:
    """Under a logit link, the mean share of the outcomes other than the commonest."""
    shares = mean_rates(problem.loss, problem.best_intercept())
    if len(shares) == 1:
        shares = np.append(shares, 1 - shares)
    return float((1 - shares.max()) / (len(shares) - 1))


def separated(problem: LinearProblem, x: np.ndarray, columns: np.ndarray, share: float) -> np.ndarray:
    """Those that have no finite best coefficient, judged from a point near the infimum."""
    directions = separating_directions(problem, x, columns, share)
    return columns[involved(np.eye(len(directions)), directions)[: len(columns)]]


def separating_alone(problem: LinearProblem, columns: np.ndarray) -> np.ndarray:
    """Those that are at their least, or their greatest, in all the rows of an outcome. That needs no fit.

    A level that lacks a class is one. So is an amount that is 0 throughout a rare class.
    """
    data, loss = problem.data, problem.loss
    if loss.link == "identity" or problem.batch:
        return columns[:0]
    moments = data.total(_moments_by_outcome, loss)
    masses = np.maximum(moments[:, :1, -1:], 1e-300)
    means, squares = (moments[..., columns] / masses).swapaxes(0, 1)
    constant = squares - means**2 <= ALIASED * squares
    if not problem.intercept:  # nothing could make up for another value
        constant &= means == 0
    # Columns of 0 and 1 have this sum of squares, so their ends need no search.
    ends = np.repeat([[0.0], [1.0]], len(columns), axis=1)
    if (unknown := constant.any(axis=0) & (data.means != data.squares)[columns]).any():
        ends[:, unknown] = column_ends(data, columns[unknown])
    at_an_end = np.abs(means - ends[:, None]).min(axis=0) <= AT_THE_END * (ends[1] - ends[0])
    return columns[(constant & at_an_end).any(axis=0)]


def _moments_by_outcome(block: Block, loss: LossTerm) -> np.ndarray:
    """Each column's, over the rows of each class, or whose outcome is not the lowest, and not the highest."""
    if loss.per_class:
        counted = [block.y == k for k in range(block.offset.shape[1])]
    else:
        counted = [block.y > 0, block.y < 1] if loss.link == "logit" else [block.y > 0]
    return np.array([block.matrix.moments(maths.where(rows, block.weights, 0.0)) for rows in counted])


def separating_directions(
    problem: LinearProblem, x: np.ndarray, columns: np.ndarray, share: float = RULED_OUT
) -> np.ndarray:
    if problem.loss.link == "identity" or not len(columns):
        return np.empty((len(columns) + problem.intercept, 0))
    return null_directions(problem, problem.point(x), columns, problem.best_intercept(), share)


def involved(contrasts: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """For each row of `contrasts`, whether these directions move it."""
    return np.square(contrasts @ directions).sum(axis=1) > INVOLVED * np.square(contrasts).sum(axis=1)
