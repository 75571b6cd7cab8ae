"""The one interface to a linear objective's Hessian, however that is formed and held.

Every Hessian acts in centred coordinates, where the intercept is the margin of the mean row. That leaves the
penalty as it is, and removes the worst of raw columns' correlation. A vector has a row for each output,
except that softmax's classes, which the Hessian couples, share one long row.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp

from descend.data.block import EXACT, Block, Estimate, Grams
from descend.data.matrix import Standardisation
from descend.kernels.grams import fill_symmetric
from descend.linalg.costs import sampled_cost
from descend.linalg.factor import Factor
from descend.objective import LinearEvaluation, LinearObjective
from descend.penalties.penalty import Coordinates

# Added to the diagonal of a float32 Gram matrix, as a share: its rounding could make it indefinite.
FLOAT32_DAMPING = 1e-6
# No coordinate's step is to promise more than this many times the objective, which is all there is to gain.
MOST_PROMISED = 1e6


def standardisation(objective: LinearObjective) -> Standardisation:
    """Each column's centre, and the scale that gives it unit variance about that."""
    data = objective.data
    centre = data.means[:-1] * objective.intercept
    variance = np.maximum(data.squares[:-1] - centre**2, 1e-20 * data.squares[:-1])
    return centre, 1 / np.sqrt(np.where(variance > 1e-300, variance, 1.0))


def symmetric(upper: np.ndarray, units: np.ndarray) -> np.ndarray:
    """In float64, from the first rows and columns of an upper triangle, times `units` on both sides."""
    matrix = np.empty((len(units), len(units)))
    fill_symmetric(np.ascontiguousarray(upper), units, matrix)
    return matrix


def coupled(pairs: list[np.ndarray], classes: int) -> np.ndarray:
    """Softmax's Hessian, from the Gram matrix of each pair of classes."""
    side = len(pairs[0])
    blocks = np.zeros((classes, side, classes, side))
    for gram, (k, other) in zip(pairs, itertools.combinations(range(classes), 2), strict=True):
        blocks[k, :, other] = blocks[other, :, k] = -gram
        blocks[k, :, k] += gram
        blocks[other, :, other] += gram
    return blocks.reshape(classes * side, -1)


class Hessian:
    """A subclass needs only a `factor` to serve a smooth penalty. Other penalties need the second part."""

    exact = False  # it is the whole Hessian in float64, and has the second part
    uses_all_rows = False  # it is never sampled
    reusable = False  # it can take another penalty, and so serve the next fit on these rows
    omits_coupling = False  # of the outputs, which secant pairs then have to learn
    solves_closely = False  # it is not exact, but many digits of a solve cost few products
    solves_by_products = False  # so that a second solve, to rescale it for BFGS, costs too much
    has_basis_products = False  # `on_basis` works
    dear_to_penalise = False  # a factor under another penalty costs as much as forming it again
    accuracy: float | None = None  # of a factor's iterative solves, where the caller knows what it needs
    shares: Any = 1.0  # or a column with a factor for each output, where one matrix stands for them all
    most_products = 2000  # that one Newton step may spend on `times`
    _factor: Factor | None

    def __init__(self, objective: LinearObjective, at: LinearEvaluation, estimate: Estimate = EXACT) -> None:
        self.centre, self.scale = standardisation(objective)
        self.estimate = estimate
        self.penalise(objective)
        self.form(at)

    def form(self, at: LinearEvaluation) -> None:
        """Read from the rows all that is needed of the loss's Hessian at this point."""
        raise NotImplementedError

    def factorise(self) -> Factor:
        """Of the loss's Hessian plus `ridge`."""
        raise NotImplementedError

    @property
    def factor(self) -> Factor:
        if self._factor is None:
            self._factor = self.factorise()
        return self._factor

    def solve(self, rhs: np.ndarray, accuracy: float = 0.0) -> np.ndarray:
        """An iterative solver may stop once the residual has shrunk by `accuracy`."""
        return self.factor.solve(rhs)

    def solve_each(self, rows: np.ndarray, accuracy: float) -> np.ndarray:
        """For one output, with a right-hand side in each row."""
        return self.solve(rows)

    def inverse_diagonal(self) -> np.ndarray:
        return self.factor.inverse_diagonal()

    def penalise(self, objective: LinearObjective) -> None:
        """Take the penalty of this objective, which has the same rows and columns."""
        self.objective = objective
        self.layout = (1, -1) if objective.loss.per_class else (-1, objective.shape[-1])
        self.ridge = self.per_coordinate(objective.penalty.curvature, 0.0)
        self._factor = None

    # For l1, bounds and groups, and for the dual point of a Newton step.

    @property
    def diagonal(self) -> np.ndarray:
        raise NotImplementedError

    def times(self, change: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def solve_on(self, face: np.ndarray, rhs: np.ndarray, accuracy: float) -> np.ndarray:
        """Solve for the coordinates that `face` marks, with the others at 0."""
        raise NotImplementedError

    def on_basis(self, basis: sp.csr_array, problem: int) -> np.ndarray:
        """B H B' for one problem of a batch. No two rows of B have an entry in the same column."""
        raise NotImplementedError

    def minimise(
        self, pieces: Coordinates, y: np.ndarray, gradient: np.ndarray, accuracy: float, enough: np.ndarray
    ) -> None:
        """Move y towards the minimum of the quadratic with this gradient there, under l1 and bounds.

        It may overwrite the gradient, and stop once no step would gain more than `enough`.
        """
        raise NotImplementedError

    # What a subclass may do better.

    def useful_accuracy(self, forcing: float) -> float:
        """Of a Newton step's subproblem, where the outer iteration asks for `forcing`."""
        return 1e-10 if self.exact else 1e-2

    def refresh_cost(self) -> float:
        """Of forming it again, in sweeps."""
        return 1 + sampled_cost(self.objective, self.estimate) / 2

    def loss_matrix(self) -> np.ndarray | None:
        """The loss's exact Hessian with nothing added to it, if that is at hand."""
        return None

    def damp(self, curvature: float) -> None:
        """Add this curvature to each standardised column."""

    def learn(self, step: np.ndarray, change: np.ndarray) -> None:
        """Take note of a step that moved the gradient by `change`."""

    def move_to(self, objective: LinearObjective, at: LinearEvaluation, places: np.ndarray) -> bool:
        """Become the Hessian in other columns, if that is cheap. `places` has each one's old place, or -1."""
        return False

    # Coordinates.

    def per_coordinate(self, coefficients: Any, intercept: Any) -> np.ndarray:
        vector = np.full(self.objective.shape, intercept)
        self.objective.coefficients(vector)[...] = coefficients
        return vector.reshape(self.layout)

    def centred_gradient(self, gradient: np.ndarray) -> np.ndarray:
        if self.objective.intercept:
            gradient = gradient.copy()
            gradient[..., :-1] -= gradient[..., -1:] * self.centre
        return gradient.reshape(self.layout)

    def centred(self, change: np.ndarray, sign: int = 1) -> np.ndarray:
        change = change.reshape(self.objective.shape).copy()
        if self.objective.intercept:
            change[..., -1] += sign * (change[..., :-1] @ self.centre)
        return change.reshape(self.layout)

    def uncentred(self, change: np.ndarray) -> np.ndarray:
        change = self.centred(change, -1).reshape(self.objective.shape)
        if self.objective.intercept and self.objective.loss.per_class:
            change[:, -1] -= change[:, -1].mean()  # a shift of all the intercepts changes nothing
        return change

    def cauchy_curvature(self, at: LinearEvaluation) -> float:
        """The curvature, in standardised columns, at which a gradient step would gain the whole objective."""
        slopes = self.centred_gradient(at.gradient).reshape(self.objective.shape) / self._units
        return float(np.vdot(slopes, slopes)) / max(abs(at.objective), 1e-300)

    # For subclasses.

    def _basis_parts(self, basis: sp.csr_array, problem: int) -> Iterator[tuple[int, sp.csr_array]]:
        """Each row of a vector that belongs to this problem, and the basis's columns for it."""
        side = self.ridge.shape[1]
        count = basis.shape[1] // side
        for k in range(count):
            yield problem * count + k, basis[:, k * side : (k + 1) * side]

    @property
    def _units(self) -> np.ndarray:
        return np.append(1 / self.scale, 1.0)[: self.objective.shape[-1]]

    def _grams(self, at: LinearEvaluation, kind: Grams) -> tuple[np.ndarray, ...]:
        """Upper triangles, in standardised columns: times `_units` on both sides, they are the Hessian's."""
        data, standard = self.objective.data, (self.centre, self.scale)
        count = 1 if kind is Grams.SHARED else math.prod(data.outputs)
        passes = min(1, self.estimate.fraction * count)
        return data.total(Block.grams, at.loss, at.point, standard, self.estimate, kind, passes=passes)

    def _output_shares(self, at: LinearEvaluation) -> np.ndarray:
        """Each output's mean curvature over that of all, as a column."""
        totals = self.objective.data.total(Block.total_curvatures, at.loss, at.point, passes=0)
        return np.maximum(totals / max(totals.mean(), 1e-300), 1e-10)[:, None]

    def _floor(self, at: LinearEvaluation, mean_curvature: float) -> np.ndarray:
        """The least diagonal, which keeps steps within reach where the rows give no curvature."""
        objective = self.objective
        # Centring leaves a constant column with nothing but rounding, in its gradient too.
        sizes = self._units**2 + 1e-2 * objective.data.squares[: objective.shape[-1]]
        floor = (1e-30 + 1e-14 * mean_curvature) * sizes
        floor = np.broadcast_to(floor, objective.shape).reshape(self.layout)
        if at.loss is not objective.loss or objective.infimum != 0 or at.loss.quadratic:
            return floor
        reach = MOST_PROMISED * np.maximum(np.reshape(at.objectives, (-1, 1)), 1e-300)
        return np.maximum(floor, self.centred_gradient(at.gradient) ** 2 / reach - self.ridge)
