"""The Hessian of a linear objective, as a matrix.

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

from descend.data.block import Block, Grams, Sampling, by_row
from descend.data.matrix import Frame
from descend.kernels.triangles import fill_symmetric
from descend.linalg.active_set import ActiveSet
from descend.linalg.factor import Factor
from descend.objective import LinearEvaluation, LinearObjective

# Added to the diagonal of a float32 Gram matrix, as a share: its rounding could make it indefinite.
ROUGH_DAMPING = 1e-6
# No coordinate's step is to promise more than this many times the objective, which is all there is to gain.
MOST_PROMISED = 1e6


def column_frame(objective: LinearObjective) -> Frame:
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


def _curve_common_shifts(matrix: np.ndarray, objective: LinearObjective) -> None:
    """Softmax ignores a shift of all classes' intercepts, or of all their coefficients of a free column.

    The gradient is 0 along such a shift, so curvature there changes no step, but keeps rounding from one.
    """
    classes, side = objective.shape
    free = np.ones(side, bool)
    free[: objective.data.width] = np.logical_and(*objective.open_ends).all(axis=0)
    blocks, columns = matrix.reshape(classes, side, classes, side), np.flatnonzero(free)
    least = matrix.diagonal().reshape(classes, side).min(axis=0)
    blocks[:, columns, :, columns] += least[columns, None, None] / classes


class Hessian:
    exact = False  # it is the whole Hessian in float64, and solves with it are exact
    ridge: np.ndarray  # the penalty's share of the diagonal

    def __init__(self, objective: LinearObjective) -> None:
        self.centre, self.scale = column_frame(objective)
        self.penalise(objective)

    def penalise(self, objective: LinearObjective) -> None:
        """Take the penalty of this objective, which has the same rows and columns."""
        self.objective = objective
        self.layout = (1, -1) if objective.loss.per_class else (-1, objective.shape[-1])
        self.ridge = self.per_coordinate(objective.penalty.curvature, 0.0)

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

    def solve(self, rhs: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _basis_parts(self, basis: sp.csr_array, problem: int) -> Iterator[tuple[int, sp.csr_array]]:
        """Each row of a vector that belongs to this problem, and the basis's columns for it."""
        side = self.ridge.shape[1]
        count = basis.shape[1] // side
        for k in range(count):
            yield problem * count + k, basis[:, k * side : (k + 1) * side]

    @property
    def _units(self) -> np.ndarray:
        return np.append(1 / self.scale, 1.0)[: self.objective.shape[-1]]

    def _grams(
        self, at: LinearEvaluation, sampling: Sampling | None, rough: bool, kind: Grams
    ) -> tuple[np.ndarray, ...]:
        """Upper triangles, in standardised columns: times `_units` on both sides, they are the Hessian's."""
        data = self.objective.data
        count = 1 if kind is Grams.SHARED else math.prod(data.outputs)
        passes = 1 if sampling is None else min(1, sampling.fraction * count)
        frame = self.centre, self.scale
        return data.total(Block.grams, at.loss, at.point, frame, sampling, rough, kind, passes=passes)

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
        if at.loss is not objective.loss or at.loss.infimum != 0 or at.loss.quadratic:
            return floor
        reach = MOST_PROMISED * np.maximum(np.reshape(at.objectives, (-1, 1)), 1e-300)
        return np.maximum(floor, self.centred_gradient(at.gradient) ** 2 / reach - self.ridge)


class MatrixHessian(Hessian):
    """The Hessian of output k is shares[k] * matrix + diag(ridge[k]).

    So several outputs have one matrix between them. That is exact for a quadratic loss, and close for
    neighbouring strengths of a path.
    """

    def __init__(
        self,
        objective: LinearObjective,
        at: LinearEvaluation,
        sampling: Sampling | None = None,
        rough: bool = False,
    ) -> None:
        super().__init__(objective)
        loss = objective.loss
        grams = self._grams(at, sampling, rough, Grams.PAIRS if loss.per_class else Grams.SHARED)
        matrices = [symmetric(gram, self._units) for gram in grams]
        matrix = coupled(matrices, objective.shape[0]) if loss.per_class else matrices[0]
        if loss.per_class:
            _curve_common_shifts(matrix, objective)
        shared = len(self.ridge) > 1 and not loss.quadratic
        self.shares: Any = self._output_shares(at) if shared else 1.0
        self.exact = sampling is None and not rough and not shared
        self._hold(matrix, self._floor(at, max(float(gram[-1, -1]) for gram in grams)), ROUGH_DAMPING * rough)

    def _hold(self, matrix: np.ndarray, floor: np.ndarray, damping: float) -> None:
        self.matrix, self._bare_diagonal = matrix, matrix.diagonal().copy()
        np.fill_diagonal(matrix, np.maximum((1 + damping) * self._bare_diagonal, floor.max(axis=0)))
        self.active_set = ActiveSet(matrix)

    def bare_matrix(self) -> np.ndarray:
        """The loss's Hessian, with nothing added to it."""
        matrix = self.matrix.copy()
        np.fill_diagonal(matrix, self._bare_diagonal)
        return matrix

    def penalise(self, objective: LinearObjective) -> None:
        super().penalise(objective)
        self._factors: list[Factor] = []

    def cauchy_curvature(self, at: LinearEvaluation) -> float:
        """The curvature, in standardised columns, at which a gradient step would gain the whole objective."""
        slopes = self.centred_gradient(at.gradient).reshape(self.objective.shape) / self._units
        return float(np.vdot(slopes, slopes)) / max(abs(at.objective), 1e-300)

    def damp(self, curvature: float) -> None:
        """Add this curvature to each standardised column."""
        variances = np.resize(self._units**2, len(self.matrix))  # repeated for each class
        self.matrix[np.diag_indices_from(self.matrix)] += curvature * variances
        self.active_set, self._factors, self.exact = ActiveSet(self.matrix), [], False

    def move_to(self, objective: LinearObjective, at: LinearEvaluation, places: np.ndarray) -> None:
        """Become a quadratic loss's Hessian in other columns, forming only the rows of the new ones.

        `places` gives each column's place in the present matrix, or -1.
        """
        old, old_set, old_diagonal = self.matrix, self.active_set, self._bare_diagonal
        Hessian.__init__(self, objective)
        places = np.append(places, len(old) - 1)[: objective.shape[-1]]
        matrix = old.take(places, axis=0).take(places, axis=1)
        np.fill_diagonal(matrix, old_diagonal[places])
        if len(new := np.flatnonzero(places < 0)):
            products = objective.data.total(_cross_products, new, self.centre[new])
            products[:-1] -= np.outer(self.centre, products[-1])
            matrix[:, new] = products[: len(matrix)]
            matrix[new] = products[: len(matrix)].T
        self._hold(matrix, self._floor(at, 1.0), 0.0)
        self.active_set.inherit(old_set, places)

    @property
    def diagonal(self) -> np.ndarray:
        return self.shares * self.matrix.diagonal() + self.ridge

    def times(self, change: np.ndarray) -> np.ndarray:
        return self.shares * (change @ self.matrix) + self.ridge * change

    def on_basis(self, basis: sp.csr_array, problem: int) -> np.ndarray:
        """B H B' for one problem of a batch. No two rows of B have an entry in the same column."""
        matrix = np.zeros((basis.shape[0],) * 2)
        shares = np.broadcast_to(self.shares, (len(self.ridge), 1))
        for row, part in self._basis_parts(basis, problem):
            matrix += shares[row] * (part @ (part @ self._matrix_of(row)).T)
            matrix[np.diag_indices_from(matrix)] += part.power(2) @ self.ridge[row]
        return matrix

    def _matrix_of(self, output: int) -> np.ndarray:
        return self.matrix

    def solve(self, rhs: np.ndarray) -> np.ndarray:
        if not self._factors:
            diagonals = self.diagonal / self.shares
            distinct = diagonals[:1] if (diagonals == diagonals[0]).all() else diagonals
            self._factors = [Factor(self.matrix, diagonal) for diagonal in distinct]
        if len(self._factors) == 1:
            return self._factors[0].solve(rhs) / self.shares
        solved = [factor.solve(row) for factor, row in zip(self._factors, rhs, strict=True)]
        return np.array(solved) / self.shares

    def solve_on(self, face: np.ndarray, rhs: np.ndarray, accuracy: float) -> np.ndarray:
        """Solve for the coordinates that `face` marks, with the others at 0."""
        if face.all():
            return self.solve(rhs)
        ridges, rhs = self.ridge / self.shares, rhs / self.shares
        return np.array([self.active_set.solve_on(*own) for own in zip(face, ridges, rhs, strict=True)])

    def learn(self, step: np.ndarray, change: np.ndarray) -> None:
        """The BFGS update, for a step of one problem that moved its gradient by `change`."""
        step, change = step[0], (change - self.ridge * step)[0]
        predicted = self.matrix @ step
        if step @ predicted > 0 and step @ change > 1e-6 * (step @ predicted):
            vectors = np.array([change, predicted])
            updated = vectors.T @ (vectors / [[step @ change], [-(step @ predicted)]])
            updated += self.matrix
            if updated.diagonal().min() > 0:
                self.matrix, self.active_set = updated, ActiveSet(updated)
                self.exact, self._factors = False, []


class BlockHessian(MatrixHessian):
    """The exact Hessian of outputs that only the penalty ties: `matrix` stacks a block for each."""

    exact, shares = True, 1.0

    def __init__(self, objective: LinearObjective, at: LinearEvaluation) -> None:
        Hessian.__init__(self, objective)
        grams = self._grams(at, None, False, Grams.EACH)
        self.matrix = np.array([symmetric(gram, self._units) for gram in grams])
        self._diagonals = np.einsum("kjj->kj", self.matrix)  # a view
        floor = self._floor(at, max(float(gram[-1, -1]) for gram in grams))
        np.maximum(self._diagonals, floor, out=self._diagonals)

    def damp(self, curvature: float) -> None:
        self._diagonals += curvature * self._units**2
        self.exact = False

    @property
    def diagonal(self) -> np.ndarray:
        return self._diagonals + self.ridge

    def times(self, change: np.ndarray) -> np.ndarray:
        return (self.matrix @ change[..., None])[..., 0] + self.ridge * change

    def solve_on(self, face: np.ndarray, rhs: np.ndarray, accuracy: float) -> np.ndarray:
        blocks = zip(self.matrix, face, self.ridge, rhs, strict=True)
        return np.array([ActiveSet(matrix).solve_on(*own) for matrix, *own in blocks])

    def _matrix_of(self, output: int) -> np.ndarray:
        return self.matrix[output]


def _cross_products(block: Block, columns: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """The weighted products of all columns with these, once centred."""
    side = block.matrix.take_columns(columns).to_dense() - centre
    return block.matrix.transposed_times(by_row(block.weights, side))
