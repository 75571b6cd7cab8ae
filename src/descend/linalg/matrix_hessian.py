"""The Hessian as one dense matrix, or as one for each output."""

from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from descend.data.block import EXACT, Block, Grams, by_row
from descend.linalg.active_set import ActiveSet
from descend.linalg.factor import BlockFactor, Cholesky, Factor
from descend.linalg.hessian import FLOAT32_DAMPING, Hessian, coupled, standardisation, symmetric
from descend.objective import LinearEvaluation, LinearObjective
from descend.penalties.penalty import Coordinates


class MatrixHessian(Hessian):
    """The Hessian of output k is shares[k] * matrix + diag(ridge[k]).

    So several outputs have one matrix between them. That is exact for a quadratic loss, and close for
    neighbouring strengths of a path.
    """

    reusable = has_basis_products = True

    def form(self, at: LinearEvaluation) -> None:
        objective, loss = self.objective, self.objective.loss
        grams = self._grams(at, Grams.PAIRS if loss.per_class else Grams.SHARED)
        matrices = [symmetric(gram, self._units) for gram in grams]
        matrix = coupled(matrices, objective.shape[0]) if loss.per_class else matrices[0]
        if loss.per_class:
            _curve_common_shifts(matrix, objective)
        if shared := len(self.ridge) > 1 and not loss.quadratic:
            self.shares = self._output_shares(at)
        self.exact = self.estimate == EXACT and not shared
        self._hold(matrix, self._floor(at, max(float(gram[-1, -1]) for gram in grams)))

    def _hold(self, matrix: np.ndarray, floor: np.ndarray) -> None:
        self._bare_diagonal = matrix.diagonal().copy()
        damped = (1 + FLOAT32_DAMPING * self.estimate.float32) * self._bare_diagonal
        np.fill_diagonal(matrix, np.maximum(damped, floor.max(axis=0)))
        self._use(matrix)

    def _use(self, matrix: np.ndarray) -> None:
        """Forget what was factored of the last matrix."""
        self.matrix, self._factor = matrix, None
        vars(self).pop("active_set", None)

    @cached_property
    def active_set(self) -> ActiveSet:
        return ActiveSet(self.matrix)

    def factorise(self) -> Factor:
        diagonals = self.diagonal / self.shares
        if self.matrix.ndim == 2 and (diagonals == diagonals[0]).all():
            blocks: Any = [(slice(None), Cholesky(self.matrix, diagonals[0]))]
        else:
            blocks = [(k, Cholesky(self._matrix_of(k), own)) for k, own in enumerate(diagonals)]
        return BlockFactor(blocks, self.shares, diagonals.shape)

    @property
    def diagonal(self) -> np.ndarray:
        return self.shares * self.matrix.diagonal() + self.ridge

    def times(self, change: np.ndarray) -> np.ndarray:
        return self.shares * (change @ self.matrix) + self.ridge * change

    def on_basis(self, basis: sp.csr_array, problem: int) -> np.ndarray:
        matrix = np.zeros((basis.shape[0],) * 2)
        shares = np.broadcast_to(self.shares, (len(self.ridge), 1))
        for row, part in self._basis_parts(basis, problem):
            matrix += shares[row] * (part @ (part @ self._matrix_of(row)).T)
            matrix[np.diag_indices_from(matrix)] += part.power(2) @ self.ridge[row]
        return matrix

    def _matrix_of(self, output: int) -> np.ndarray:
        return self.matrix

    def solve_on(self, face: np.ndarray, rhs: np.ndarray, accuracy: float) -> np.ndarray:
        if face.all():
            return self.solve(rhs)
        ridges, rhs = self.ridge / self.shares, rhs / self.shares
        return np.array([self.active_set.solve_on(*own) for own in zip(face, ridges, rhs, strict=True)])

    def minimise(
        self, pieces: Coordinates, y: np.ndarray, gradient: np.ndarray, accuracy: float, enough: np.ndarray
    ) -> None:
        # Each row is divided by its share, which leaves the matrix as it is.
        gradient /= self.shares
        threshold, ridge = pieces.threshold / self.shares, pieces.curvature / self.shares
        enough = np.broadcast_to(enough / self.shares, (len(y), 1))
        # Strengths that start at one point have one model, so each can go on from the last's solution.
        continues = (y[1:] == y[:-1]).all(axis=1) & (gradient[1:] == gradient[:-1]).all(axis=1)
        for k in range(len(y)):
            if k and continues[k - 1]:
                y[k], gradient[k] = y[k - 1], gradient[k - 1]
            own = Coordinates(threshold[k], ridge[k], pieces.lower[k], pieces.upper[k])
            self.active_set.minimise(own, y[k], gradient[k], accuracy, enough[k, 0])

    def loss_matrix(self) -> np.ndarray | None:
        if not self.exact:
            return None
        matrix = self.matrix.copy()
        np.fill_diagonal(matrix, self._bare_diagonal)
        return matrix

    def damp(self, curvature: float) -> None:
        variances = np.resize(self._units**2, len(self.matrix))  # repeated for each class
        self.matrix[np.diag_indices_from(self.matrix)] += curvature * variances
        self._use(self.matrix)
        self.exact = False

    def learn(self, step: np.ndarray, change: np.ndarray) -> None:
        """The BFGS update, where the matrix serves one output."""
        if len(step) > 1:
            return
        step, change = step[0], (change - self.ridge * step)[0]
        predicted = self.matrix @ step
        if step @ predicted > 0 and step @ change > 1e-6 * (step @ predicted):
            vectors = np.array([change, predicted])
            updated = vectors.T @ (vectors / [[step @ change], [-(step @ predicted)]])
            updated += self.matrix
            if updated.diagonal().min() > 0:
                self._use(updated)
                self.exact = False

    def move_to(self, objective: LinearObjective, at: LinearEvaluation, places: np.ndarray) -> bool:
        """For a quadratic loss on dense rows, only the products with the new columns are formed."""
        if not (self.exact and objective.loss.quadratic and objective.data.dense):
            return False
        self.centre, self.scale = standardisation(objective)
        self.penalise(objective)
        old_set, places = self.active_set, np.append(places, len(self.matrix) - 1)[: objective.shape[-1]]
        matrix = self.matrix.take(places, axis=0).take(places, axis=1)
        np.fill_diagonal(matrix, self._bare_diagonal[places])
        if len(new := np.flatnonzero(places < 0)):
            products = objective.data.total(_cross_products, new, self.centre[new])
            products[:-1] -= np.outer(self.centre, products[-1])
            matrix[:, new] = products[: len(matrix)]
            matrix[new] = products[: len(matrix)].T
        self._hold(matrix, self._floor(at, 1.0))
        self.active_set.inherit(old_set, places)
        return True


class BlockHessian(MatrixHessian):
    """The exact Hessian of outputs that only the penalty ties: `matrix` stacks a block for each."""

    exact, reusable = True, False

    def form(self, at: LinearEvaluation) -> None:
        grams = self._grams(at, Grams.EACH)
        self.matrix = np.array([symmetric(gram, self._units) for gram in grams])
        self._diagonals = np.einsum("kjj->kj", self.matrix)  # a view
        floor = self._floor(at, max(float(gram[-1, -1]) for gram in grams))
        np.maximum(self._diagonals, floor, out=self._diagonals)

    def damp(self, curvature: float) -> None:
        self._diagonals += curvature * self._units**2
        self._factor, self.exact = None, False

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


def _curve_common_shifts(matrix: np.ndarray, objective: LinearObjective) -> None:
    """Softmax ignores a shift of all classes' intercepts, or of all their coefficients of a free column.

    The gradient is 0 along such a shift, so curvature there changes no step, but keeps rounding from one.
    """
    classes, side = objective.shape
    free = np.ones(side, bool)
    free[: objective.data.width] = np.logical_and(*objective.recession_directions).all(axis=0)
    blocks, columns = matrix.reshape(classes, side, classes, side), np.flatnonzero(free)
    least = matrix.diagonal().reshape(classes, side).min(axis=0)
    blocks[:, columns, :, columns] += least[columns, None, None] / classes


def _cross_products(block: Block, columns: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """The weighted products of all columns with these, once centred."""
    side = block.matrix.take_columns(columns).to_dense() - centre
    return block.matrix.transposed_times(by_row(block.weights, side))
