"""The Hessian of a problem with too many columns for a matrix, applied by sweeps."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from descend.data.block import Block
from descend.kernels import grams
from descend.linalg.active_set import free_at
from descend.linalg.conjugate_gradients import MOST_PRODUCTS, conjugate_gradients
from descend.linalg.costs import row_space_cost
from descend.linalg.hessian import FLOAT32_DAMPING, Hessian
from descend.linalg.row_space import RowSpaceSolver
from descend.objective import LinearEvaluation
from descend.penalties.constraints import soft_threshold
from descend.penalties.penalty import Coordinates

# Of the diagonal. With less ridge, Woodbury's identity would lose everything to cancellation.
LEAST_WOODBURY_RIDGE = 1e-11


class HessianOperator(Hessian):
    """It has no factor. Where the rows are few, it `solves_closely` through a matrix with a side for each."""

    uses_all_rows, most_products = True, MOST_PRODUCTS

    def form(self, at: LinearEvaluation) -> None:
        objective, data = self.objective, self.objective.data
        self.at, self.solves_closely = at, row_space_cost(objective) < math.inf
        self.has_basis_products = bool(data.in_memory) and not objective.loss.per_class
        if at.loss.quadratic:
            sums, squares = data.means[None], data.squares[None]
        else:
            sums, squares = data.total(Block.hessian_moments, at.loss, at.point).transpose(1, 0, 2)
        if objective.intercept and sums[:, -1].sum() > 0:
            self.centre = sums[:, :-1].sum(axis=0) / sums[:, -1].sum()
        centre = np.append(self.centre, 0.0)
        spread = np.maximum(squares - 2 * centre * sums + centre**2 * sums[:, -1:], 0.0)
        floor = 1e-14 * squares + (1e-30 + 1e-13 * sums[:, -1:]) / np.append(self.scale, 1.0) ** 2
        self.floor = floor[:, : objective.shape[-1]].reshape(self.layout)
        self.spread = spread[:, : objective.shape[-1]].reshape(self.layout)
        self._lipschitz = 1.0  # in the metric of the diagonal
        self._solver: tuple[np.ndarray, np.ndarray, RowSpaceSolver] | None = None

    @property
    def diagonal(self) -> np.ndarray:
        return self.spread + self.floor + self.ridge

    def times(self, change: np.ndarray, ridge: np.ndarray | None = None) -> np.ndarray:
        """The Hessian-vector product. A given `ridge` replaces the penalty's own."""
        objective, at = self.objective, self.at
        theta = objective.point(self.uncentred(change)).theta
        product = objective.from_theta(objective.data.total(Block.hessian_times, at.loss, at.point, theta))
        ridge = self.ridge if ridge is None else ridge
        return self.centred_gradient(product) + (self.floor + ridge) * change

    def useful_accuracy(self, forcing: float) -> float:
        return forcing**3 if self.solves_closely else forcing

    def solve(self, rhs: np.ndarray, accuracy: float = 0.0) -> np.ndarray:
        return self.solve_on(np.ones(rhs.shape, bool), rhs, accuracy)

    def solve_each(self, rows: np.ndarray, accuracy: float) -> np.ndarray:
        return np.vstack([self.solve(row[None], accuracy) for row in rows])

    def inverse_diagonal(self) -> np.ndarray:
        """Only a lower bound, which ignores the coefficients' covariances."""
        return 1 / self.diagonal

    def solve_on(
        self, face: np.ndarray, rhs: np.ndarray, accuracy: float, ridge: np.ndarray | None = None
    ) -> np.ndarray:
        """Conjugate gradients on the marked coordinates, until the residual has shrunk by `accuracy`."""
        precondition = self._preconditioner(face, self.ridge if ridge is None else ridge)
        return conjugate_gradients(lambda v: self.times(v, ridge) * face, precondition, rhs * face, accuracy)

    def on_basis(self, basis: sp.csr_array, problem: int) -> np.ndarray:
        """Dense rows give it only to float32's digits, which the exact products then make up for."""
        matrix = np.zeros((basis.shape[0],) * 2)
        for row, part in self._basis_parts(basis, problem):
            margins = self._basis_margins(part)
            margins *= np.sqrt(self._curvatures[:, row]).astype(margins.dtype)
            gram = margins @ margins.T
            damping = FLOAT32_DAMPING * gram.diagonal() * (gram.dtype == np.float32)
            matrix += gram
            matrix[np.diag_indices_from(matrix)] += damping + part.power(2) @ (self.floor + self.ridge)[row]
        return matrix

    def _basis_margins(self, basis: sp.csr_array) -> np.ndarray:
        """A row of margins for each vector of the basis."""
        if not sp.issparse(self._transposed):
            return sp.csr_array(basis * self._units, dtype=np.float32) @ self._transposed
        margins = (basis[:, : self.objective.data.width] @ self._transposed).toarray()
        if self.objective.intercept:
            margins += (basis @ np.append(-self.centre, 1.0))[:, None]
        return margins

    @cached_property
    def _transposed(self) -> Any:
        """Sparse columns as they are. Dense ones are standardised, and followed by any intercept's ones."""
        data = self.objective.local_data
        if not data.matrix.dense:
            return data.matrix.to_array().T.tocsr()
        rows = np.empty((data.rows, data.width + 1), np.float32)
        grams.standardised(data.matrix.rows, 0, np.ones(data.rows), (self.centre, self.scale), rows)
        return np.ascontiguousarray(rows.T[: self.objective.shape[-1]])

    @cached_property
    def _curvatures(self) -> np.ndarray:
        """Each row's, weighted, in a column for each output."""
        data, at = self.objective.data, self.at
        return data.for_each_row(Block.curvatures, at.loss, at.point).reshape(data.rows, -1)

    def _preconditioner(self, face: np.ndarray, ridge: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """The diagonal or, where rows are few, the inverse of each output's block."""
        objective, diagonal = self.objective, self.spread + self.floor + ridge
        side, blocks = objective.shape[-1], []
        if self.solves_closely:
            ridges = np.maximum(self.floor + ridge, LEAST_WOODBURY_RIDGE * diagonal).reshape(-1, side)
            for k, marked in enumerate(face.reshape(-1, side)):
                if len(columns := np.flatnonzero(objective.coefficients(marked))):
                    own = self._curvatures[:, k]
                    blocks.append((k, columns, self._row_space(columns, own, ridges[k, columns])))

        def solve(rhs: np.ndarray) -> np.ndarray:
            solution = rhs / diagonal
            for k, columns, solver in blocks:
                solution.reshape(-1, side)[k, columns] = solver.solve(rhs.reshape(-1, side)[k, columns])
            return solution

        return solve

    def _row_space(self, columns: np.ndarray, curvatures: np.ndarray, ridge: np.ndarray) -> RowSpaceSolver:
        """Woodbury's solver for these columns. The last one is reused if it would be the same."""
        last, alike = self._solver, self.at.loss.quadratic or not self.objective.data.outputs
        if not (last and alike and np.array_equal(last[0], columns) and np.array_equal(last[1], ridge)):
            rows = self.objective.local_data.whole
            solver = RowSpaceSolver(rows, columns, self.centre[columns], curvatures, ridge)
            self._solver = last = columns, ridge, solver
        return last[2]

    def minimise(
        self, pieces: Coordinates, y: np.ndarray, gradient: np.ndarray, accuracy: float, enough: np.ndarray
    ) -> None:
        """Proximal gradient steps choose a face, and conjugate gradients work on it (Moré, Toraldo, 1991)."""
        diagonal = self.spread + self.floor + pieces.curvature

        def residual() -> float:
            change = _proximal_step(pieces, y, gradient, diagonal) - y
            return float(np.vdot(change, diagonal * change))

        first, solved = residual(), np.empty(0)
        for _ in range(3):
            self._choose_face(pieces, y, gradient, diagonal)
            for _ in range(2):
                if self._face_step(pieces, y, gradient, accuracy):
                    break
            pattern = np.sign(y) * (pieces.threshold > 0) + 3 * (y == pieces.lower) + 6 * (y == pieces.upper)
            if residual() <= accuracy**2 * first or np.array_equal(pattern, solved):
                break
            solved = pattern

    def _choose_face(
        self, pieces: Coordinates, y: np.ndarray, gradient: np.ndarray, diagonal: np.ndarray
    ) -> None:
        """One proximal gradient step, in a multiple of the diagonal's metric that descends."""
        while True:
            metric = self._lipschitz * diagonal
            new = _proximal_step(pieces, y, gradient, metric)
            change = new - y
            if not change.any():
                return
            response = self.times(change, pieces.curvature)
            overshoot = np.vdot(change, response) / np.vdot(change, metric * change)
            self._lipschitz *= max(overshoot, 0.1)
            if not overshoot > 1.5:
                y[:] = new
                gradient += response
                return

    def _face_step(self, pieces: Coordinates, y: np.ndarray, gradient: np.ndarray, accuracy: float) -> bool:
        """Step towards the minimum over the coordinates at no kink or bound. True if it got there."""
        threshold, ridge, lower, upper = pieces
        face = free_at(pieces, y)
        if not face.any():
            return True
        low = np.where((threshold > 0) & (y > 0), np.maximum(lower, 0.0), lower)
        high = np.where((threshold > 0) & (y < 0), np.minimum(upper, 0.0), upper)
        slope = (gradient + threshold * np.sign(y)) * face
        step = -self.solve_on(face, slope, accuracy, ridge)
        wall = np.where(step > 0, high, low)
        room = np.divide(wall - y, step, out=np.full(y.shape, np.inf), where=step != 0)
        share, nearest = 1.0, min(float(room.min()), 1.0)
        while True:
            # Past the nearest wall the path bends, and may or may not still descend.
            new = np.where(room <= share, wall, np.clip(y + share * step, low, high))
            response = self.times(new - y, ridge)
            rise = np.vdot(slope + response / 2, new - y)
            if share <= nearest or rise < 0.1 * nearest * np.vdot(slope, step):
                y[:] = new
                gradient += response
                return nearest == 1
            share = max(share / 3, nearest) if share > 1e-3 else nearest


def _proximal_step(
    pieces: Coordinates, y: np.ndarray, gradient: np.ndarray, metric: np.ndarray
) -> np.ndarray:
    shrunk = soft_threshold(y - gradient / metric, pieces.threshold / metric)
    return np.clip(shrunk, pieces.lower, pieces.upper)
