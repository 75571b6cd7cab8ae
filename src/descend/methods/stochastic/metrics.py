"""Preconditioners. Each takes the prox in its own metric, so that l1 and constraints keep their optimum."""

import math
from typing import Any

import numpy as np

from descend.objective import Evaluation
from descend.problems.linear import LinearProblem
from descend.problems.problem import Problem

# Columns are scaled down to this quantile of their entries' sizes. The least would be set by one odd column.
USUAL_QUANTILE = 0.1
# The gain in step that repays scaling: sparse columns must then catch up lazily, which is slower.
WORTHWHILE = 10
# The least share of a mean row's squared norm that the intercept's 1 is scaled to. All rows share it.
INTERCEPT_SHARE = 0.01
# Rates are powers of 1/4, so that the lazy update has few levels. This many span float64's useful range.
MOST_POWERS = 60


class Metric:
    """The Euclidean one: no preconditioner."""

    rates: np.ndarray | None = None  # the factors on the steps, if it is a diagonal

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    def learn(self, x: np.ndarray, gradient: np.ndarray) -> None:
        """Take note of a gradient sampled at x."""

    def centre_on(self, snapshot: Evaluation) -> None:
        """Take note of the point where an epoch starts."""

    def scaling(self, x: np.ndarray) -> Any:
        """The rates for the entries of a point."""
        return 1.0 if self.rates is None else self.rates[: x.shape[-1]]

    def norm(self, move: np.ndarray) -> float:
        return math.sqrt(np.vdot(move, move / self.scaling(move)))

    def column_scaling(self) -> np.ndarray | None:
        """The rates that come closest to it, by which the rows' norms are measured."""
        return self.rates

    def prox_step(self, x: np.ndarray, gradient: np.ndarray, step: float) -> np.ndarray:
        return self.problem.prox(x - step * gradient, step)


class DiagonalMetric(Metric):
    """Scales the steps of each column of a linear problem."""

    problem: LinearProblem
    rates: np.ndarray

    def __init__(self, problem: LinearProblem, rates: np.ndarray) -> None:
        self.problem, self.rates = problem, rates

    def prox_step(self, x: np.ndarray, gradient: np.ndarray, step: float) -> np.ndarray:
        problem, steps = self.problem, step * self.rates
        x = x - steps[: x.shape[-1]] * gradient
        return problem.with_coefficients(x, problem.penalty.prox(problem.coefficients(x), steps[:-1]))


def column_rates(
    problem: LinearProblem, quantile: float = USUAL_QUANTILE, intercept_share: float = INTERCEPT_SHARE
) -> np.ndarray:
    """A factor for each column's steps, and last the intercept's. Columns of large entries get small ones.

    Columns that are merely often filled are left alone: slowing them costs more than it gains.
    """
    penalty, curvature = problem.penalty, problem.loss.curvature_bound or 1.0
    usual_l2, rates = float(np.median(penalty.curvature)), np.ones(problem.data.width)
    # An l2 above the usual one curves its column as large entries do.
    squares = problem.data.squares[:-1] + np.maximum(penalty.curvature - usual_l2, 0.0) / curvature
    # With a smaller trace than this, the condition number is below the number of rows.
    easy = usual_l2 * problem.rows / curvature
    trace = float(squares.sum())
    if trace > easy and not penalty.constraint.coupling:
        shares = _filled_shares(problem)
        entries = squares / np.where(shares, shares, 1.0)
        usual = np.quantile(entries[entries > 0], quantile)
        excess = np.maximum(entries / (usual + easy / shares.sum()), 1.0)
        if not penalty.coordinates():  # its prox needs a group's columns to move alike
            excess = np.broadcast_to(penalty.metric(excess), excess.shape)
        scaled = 0.25 ** np.floor(np.log2(excess) / 2).clip(max=MOST_POWERS)
        if trace > WORTHWHILE * (scaled @ squares):
            rates, trace = scaled, float(scaled @ squares)
    intercept = trace * max(intercept_share, 1 / (int(np.count_nonzero(squares)) or 1))
    return np.append(rates, max(intercept, usual_l2 / curvature) or 1.0)


def _filled_shares(problem: LinearProblem) -> np.ndarray:
    """The share of the rows in which each column is stored, as far as that is cheap to count."""
    memory = problem.data.in_memory
    return memory.matrix.column_counts() / memory.rows if memory else np.ones(problem.data.width)
