"""The arithmetic of a linear objective, between points x and the layout that storages take."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from descend.data.block import Block, Point
from descend.data.dataset import Dataset, LocalDataset
from descend.losses.loss_term import LossTerm
from descend.penalties.penalty import PenaltyTerm


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A point with its objective, and the gradient of all that the prox does not handle."""

    x: np.ndarray
    objective: float
    gradient: np.ndarray


# In place of the gradient, where a method has found the objective without it.
UNKNOWN = np.array(np.nan)


@dataclass(frozen=True, eq=False)
class LinearValue(Evaluation):
    objectives: Any  # of each problem of a batch, whose sum is `objective`; or else that itself


@dataclass(frozen=True, eq=False)
class LinearEvaluation(LinearValue):
    point: Point  # keeps the rows' margins
    loss: LossTerm  # the problem's own, or its smoothed form


def added(figures: Any) -> float:
    """The sum of a figure over the problems of a batch."""
    return figures if type(figures) is float else float(np.sum(figures))


def every(flags: Any) -> bool:
    """Whether something holds for all problems of a batch. For one, `np.all` would be ten times as slow."""
    return bool(flags.all() if isinstance(flags, np.ndarray) else flags)


def higher(bounds: Any, others: Any) -> Any:
    """The better lower bound for each problem of a batch."""
    if type(bounds) is float and isinstance(others, float):
        return max(bounds, float(others))
    return np.fmax(bounds, others)


def objectives_of(at: Evaluation) -> Any:
    """Any problem is a batch of one."""
    return at.objectives if isinstance(at, LinearValue) else at.objective


@dataclass(eq=False)
class LinearObjective:
    """One problem, or a batch of independent ones on the same rows: one for each output.

    Classes against the rest, several targets and the strengths of a path are all batches. One pass over the
    data serves them all, and their objectives, bounds and gaps come as arrays.
    """

    data: Dataset
    loss: LossTerm
    penalty: PenaltyTerm
    intercept: bool

    @property
    def local_data(self) -> LocalDataset:
        if not isinstance(self.data, LocalDataset):
            raise ValueError("choosing rows needs X in memory or in a tensor, not on Dask")
        return self.data

    @property
    def batch(self) -> bool:
        return self.penalty.batch

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of a point x."""
        return (*self.data.outputs, self.data.width + self.intercept)

    @property
    def infimum(self) -> float:
        """A lower bound on each problem that takes no work."""
        return self.loss.infimum if self.penalty.is_norm else -math.inf

    @property
    def recession_directions(self) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients that no penalty or bound keeps from minus infinity, and from plus infinity."""
        return self.penalty.recession_directions((*self.data.outputs, self.data.width))

    @property
    def has_recession_direction(self) -> bool:
        return self.penalty.spares_columns and any(end.any() for end in self.recession_directions)

    def per_problem(self, figures: Any) -> Any:
        """From a figure for each output, one for each problem."""
        return figures if self.penalty.batch else added(figures)

    def coefficients(self, x: np.ndarray) -> np.ndarray:
        return x[..., : self.data.width]

    def with_coefficients(self, x: np.ndarray, w: Any) -> np.ndarray:
        x = x.copy()
        x[..., : self.data.width] = w
        return x

    def point(self, x: np.ndarray) -> Point:
        theta = np.empty((self.data.width + 1, *self.data.outputs))
        theta[-1] = 0.0
        theta[: x.shape[-1]] = x.T
        return Point(theta)

    def from_theta(self, theta: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(theta[: self.data.width + self.intercept].T)

    def objectives(self, point: Point, x: np.ndarray) -> Any:
        """At a feasible point. It reads no rows if the point has been swept."""
        losses = self.data.total(Block.value, self.loss, point, passes=0)
        return self.per_problem(losses) + self.penalty.value(self.coefficients(x))

    def evaluate(self, x: np.ndarray, loss: LossTerm | None = None) -> LinearEvaluation:
        """The objective and the gradient at a feasible point, in one sweep."""
        loss, point, w = loss or self.loss, self.point(x), self.coefficients(x)
        losses, theta_gradient = self.data.total(Block.sweep, loss, point)
        gradient = self.from_theta(theta_gradient)
        if self.penalty.most_curvature:
            self.coefficients(gradient)[...] += self.penalty.smooth_gradient(w)
        objectives = self.per_problem(losses) + self.penalty.value(w)
        return LinearEvaluation(x, added(objectives), gradient, objectives, point, loss)
