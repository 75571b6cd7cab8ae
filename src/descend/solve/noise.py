"""What REML takes the rows' noise to be: how many rows there are, how they vary, and their curvature."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from descend.data.block import Block, Point
from descend.losses.loss_term import LossTerm
from descend.numerics import maths
from descend.numerics.maths import Values
from descend.numerics.rounding import fractions
from descend.problems.linear import LinearProblem


@dataclass(frozen=True)
class Noise:
    """Known, or to be estimated from the mean of the rows' `squares`: their squared Pearson residuals."""

    mass: float  # the sum of the rows' weights
    count: float  # of the rows, where whole weights repeat them
    squares: float | None = None
    laplace: bool = False  # the curvatures move with the fit, and are not taken as fixed
    working_squares: float = 0.0  # of the least squares problem that a Newton step solves
    curvature: float = 1.0  # the mean, under a loss of residuals
    zeros: "Zeros | None" = None

    def measured(self, problem: LinearProblem, loss: LossTerm, point: Point) -> "Noise":
        if self.squares is None:
            return self
        by_row = loss.dispersed or self.laplace
        squares, curvature, working = problem.data.total(_squares, loss, point, by_row, passes=0)
        curvature = float(curvature or problem.constants.typical_curvature)
        return replace(
            self,
            squares=squares / curvature,
            working_squares=working,
            curvature=curvature if problem.loss.of_residual else 1.0,
            zeros=self.zeros or _zeros_of(problem, self.count),
        )

    def pearson(self, squares: float, left: float, shrunk_degrees: float) -> float:
        """The dispersion over the total weight, where the fit has `left` so many degrees of freedom.

        A target of 0 loses its residual as its margin falls without end. Many columns would so take the
        estimate to 0, and the strengths with it. So each shrunk degree uses up one of the other rows, with
        its share of the zeros. For counts this need not go beyond Poisson's own dispersion.
        """
        assert self.zeros is not None
        beside_zeros = squares / max(left - shrunk_degrees * self.zeros.odds, 1e-3)
        return max(squares / left, min(beside_zeros, self.zeros.one_count))


class Zeros(NamedTuple):
    odds: float = 0.0  # that a target is 0, or under a logit link 0 or 1
    one_count: float = math.inf  # over the total weight, if the targets are counts in some unit


def _zeros_of(problem: LinearProblem, count: float) -> Zeros:
    data, loss = problem.data, problem.loss
    if loss.link == "identity":
        return Zeros()
    rows = count if count == data.mass else None
    share, least = data.total(_inner_rows, loss, rows, passes=0)
    are_counts = not (loss.dispersed or data.total(_fractional_totals, rows, min(least), passes=0))
    return Zeros(1 / (share or 1.0) - 1, min(least) if are_counts else math.inf)


def _totals(block: Block, rows: float | None) -> np.ndarray:
    """The weighted targets. Where weights repeat the rows into so many `rows`, those of one repeat."""
    y, weights = map(maths.to_numpy, (block.y, block.weights))
    return y * ((weights > 0) / rows if rows else weights)


def _inner_rows(block: Block, loss: LossTerm, rows: float | None) -> tuple[float, list[float]]:
    """The weight of those that a finite margin can fit, and their least total."""
    totals = _totals(block, rows)
    inner = (totals > 0) & ((maths.to_numpy(block.y) < 1) | (loss.link != "logit"))
    return float(maths.to_numpy(block.weights) @ inner), [float(totals.min(where=inner, initial=math.inf))]


def _fractional_totals(block: Block, rows: float | None, unit: float) -> int:
    totals = _totals(block, rows)
    return fractions(totals[totals > 0] / unit)


def row_count(problem: LinearProblem, repeats: bool = True) -> float:
    """Where weights are whole, and may be `repeats`, their sum. Other weights only compare the rows."""
    data = problem.data
    if data.mass == data.rows:
        return data.rows
    rows, fractional = data.total(_weighted_rows, data.mass, passes=0)
    return data.mass if repeats and not fractional else rows


def _weighted_rows(block: Block, mass: float) -> tuple[int, int]:
    weights = maths.to_numpy(block.weights)
    return int(np.count_nonzero(weights)), fractions(mass * weights)


def has_unknown_noise(problem: LinearProblem) -> bool:
    """Classes and counts vary as their loss says. Any other target has a dispersion of its own."""
    loss = problem.loss
    if loss.classifies or loss.dispersed or loss.link == "identity":
        return not loss.classifies
    return all(problem.data.total(_fractional_targets, problem.data.mass, passes=0))


def _fractional_targets(block: Block, mass: float) -> tuple[int, int]:
    """As they are, and as rates times their weights."""
    y, weights = maths.to_numpy(block.y), mass * maths.to_numpy(block.weights)
    return fractions(y[weights > 0]), fractions(weights * y)


@dataclass(frozen=True)
class Windowed(LossTerm):
    """Stands in for a loss of residuals, with its mean curvature over `width` to each side of the margin."""

    loss: LossTerm
    width: float
    compiled = False

    def derivative(self, y: Values, z: Values) -> Values:
        return self.loss.derivative(y, z)

    def curvature(self, y: Values, z: Values) -> Values:
        return (self.derivative(y, z + self.width) - self.derivative(y, z - self.width)) / (2 * self.width)


def with_steady_curvature(problem: LinearProblem, point: Point) -> LossTerm:
    """Under Huber's loss with a small delta, only rows that the fit passes through have any of their own."""
    loss = problem.loss
    if loss.quadratic or not loss.of_residual:
        return loss
    width = problem.data.total(_residual_roots, point, passes=0) ** 2  # near the median, despite outliers
    return Windowed(loss, width) if width else loss


def _residual_roots(block: Block, point: Point) -> float:
    return float(block.weights @ abs(block.margins(point) - block.y) ** 0.5)


@np.errstate(all="ignore")
def _squares(block: Block, loss: LossTerm, point: Point, by_row: bool) -> tuple[float, float, float]:
    """Two sums whose ratio is the mean squared Pearson residual, and the working squares.

    Unless the loss's variance function is trusted `by_row`, the curvature is averaged first.
    """
    y, z, weights = map(maths.to_numpy, (block.y, block.margins(point), block.weights))
    squares, curvatures = weights * loss.derivative(y, z) ** 2, maths.to_numpy(block.curvatures(loss, point))
    working = np.divide(weights * squares, curvatures, out=0 * squares, where=squares > 0).sum()
    if not by_row:
        return squares.sum(), curvatures.sum(), working
    return np.nansum(squares / loss.curvature(loss.predict(z), z)), weights.sum(), working
