"""Separation: directions of the free coefficients in which the loss falls for ever.

See Albert and Anderson (1984) and, for a log link, Santos Silva and Tenreyro (2010). The directions are the
null space of the Gram matrix of the rows whose outcome is still uncertain, in standardised columns.
"""

import itertools
from typing import Any

import numpy as np

from descend.data.block import Block, Point
from descend.data.matrix import Matrix, Standardisation
from descend.linalg.hessian import coupled, standardisation, symmetric
from descend.losses.loss_term import LossTerm
from descend.losses.multinomial import softmax
from descend.numerics import maths
from descend.numerics.maths import Values
from descend.objective import LinearObjective

# Others repeat a column if they leave only this share of its variance. Any nearer, rounding hides a proof.
ALIASED = 1e-12
# So many rows hold even a level that one row in 2,000 has, nearly always.
SAMPLED_ROWS = 20_000


def strides(objective: LinearObjective) -> list[int]:
    """Between the rows to look at, in turn. Columns that are independent on some rows are so on all."""
    stride = objective.data.rows // SAMPLED_ROWS
    return [stride, 1] if stride > 3 else [1]


def plain_gram(objective: LinearObjective, columns: np.ndarray, stride: int = 1) -> np.ndarray:
    """Of these columns, standardised, and then the intercept."""
    (upper,) = objective.data.total(_plain_gram, columns, standard_of(objective, columns), stride)
    return symmetric(upper, np.ones(len(columns) + objective.intercept))


def standard_of(objective: LinearObjective, columns: np.ndarray) -> Standardisation:
    centre, scale = standardisation(objective)
    return centre[columns], scale[columns]


def mean_rates(loss: LossTerm, best_intercept: Any) -> np.ndarray:
    """Of each output's outcome."""
    rates = np.atleast_1d(np.exp(best_intercept))
    if loss.link == "log":
        return rates
    return rates / rates.sum() if loss.per_class else rates / (1 + rates)


def null_directions(
    objective: LinearObjective, point: Point, columns: np.ndarray, best_intercept: Any, share: float
) -> np.ndarray:
    """As columns: the directions that move only rows whose outcome is certain, or no rows at all.

    A point near the infimum rules an outcome out by giving it less than this share of its mean rate.
    """
    loss, data, side = objective.loss, objective.data, len(columns) + objective.intercept
    rates, standard = mean_rates(loss, best_intercept), standard_of(objective, columns)
    least = share * np.array([rates, 1 - rates])
    if not data.total(_certain_rows, loss, point, least, passes=0):
        return np.empty((side, 0))
    for stride in strides(objective):
        uppers = data.total(_uncertain_grams, loss, point, least, columns, standard, stride)
        grams = [symmetric(upper, np.ones(side)) for upper in uppers]
        if loss.per_class:  # only differences between classes matter, so the last one is held at 0
            grams = [coupled(grams, data.outputs[0])[:-side, :-side]]
        directions = np.hstack([_null_space(gram, stride * ALIASED) for gram in grams])
        if not directions.size:
            break
    return np.hstack(np.split(directions, len(directions) // side))


def _null_space(matrix: np.ndarray, share: float) -> np.ndarray:
    """The eigenvectors whose eigenvalues are at most this share of the largest."""
    values, vectors = np.linalg.eigh(matrix)
    return vectors[:, values <= share * values[-1]]


def _grams(
    block: Block, weights: list[Values], columns: np.ndarray, standard: Standardisation, stride: int
) -> tuple[np.ndarray, ...]:
    matrix, rows = block.matrix, slice(None)
    if stride > 1:
        matrix = matrix.take(rows := maths.like(block.weights, np.arange(0, len(block), stride)))
    if len(columns) < matrix.width:
        matrix = matrix.take_columns(columns)
    return tuple(_gram_of_weighted(matrix, own[rows], standard) for own in weights)


def _gram_of_weighted(matrix: Matrix, weights: Values, standard: Standardisation) -> np.ndarray:
    """A pair of classes has few of the rows, and the others are not read."""
    rows = np.flatnonzero(maths.to_numpy(weights))
    if 0 < 2 * len(rows) < len(weights):
        rows = maths.like(weights, rows)
        matrix, weights = matrix.take(rows), weights[rows]
    return matrix.gram(weights, standard)


def _plain_gram(block: Block, *arguments: Any) -> tuple[np.ndarray, ...]:
    return _grams(block, [block.weights], *arguments)


def _uncertain(block: Block, loss: LossTerm, point: Point, least: np.ndarray) -> Values:
    """For each row and output, whether the loss still resists a move of the margin."""
    y, z, (of_outcome, of_other) = block.y, block.margins(point), maths.like(block.weights, least)
    if loss.per_class:
        return softmax(z) > of_outcome
    if loss.link == "log":
        return (y > 0) | (maths.exp(z) > of_outcome)
    is_proportion = (y > 0) & (y < 1)
    return is_proportion | (abs(loss.derivative(y, z)) > maths.where(y > 0, of_other, of_outcome))


def _certain_rows(block: Block, loss: LossTerm, point: Point, least: np.ndarray) -> int:
    return int((~_uncertain(block, loss, point, least)).sum())


def _uncertain_grams(
    block: Block, loss: LossTerm, point: Point, least: np.ndarray, *arguments: Any
) -> tuple[np.ndarray, ...]:
    """One for each output or, under softmax, for each pair of classes."""
    uncertain, y = _uncertain(block, loss, point, least).reshape(len(block), -1), block.y
    if loss.per_class:
        pairs = itertools.combinations(range(uncertain.shape[1]), 2)
        counted = [((y == k) & uncertain[:, other]) | ((y == other) & uncertain[:, k]) for k, other in pairs]
    else:
        counted = list(uncertain.T)
    return _grams(block, [maths.where(rows, block.weights, 0.0) for rows in counted], *arguments)
