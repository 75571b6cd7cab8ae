"""Newton steps for columns far from 0, where there is no intercept to take up their centres.

With centres c, the Hessian is that of the centred columns plus a multiple of c c', which rounds the rest
away. So the step d gets one more variable t, which acts as an intercept would, and the model is minimised
subject to t = c.d. That is done by the method of multipliers, with Newton steps on the multiplier.
"""

import numpy as np

from descend.data.block import Block, Point
from descend.linalg.active_set import ActiveSet, free_at
from descend.linalg.hessian import symmetric
from descend.linalg.matrix_hessian import MatrixHessian
from descend.losses.loss_term import LossTerm
from descend.numerics.rounding import EPSILON
from descend.objective import LinearEvaluation
from descend.penalties.penalty import Coordinates
from descend.presolve import FAR, column_centres

MOST_FACES = 30  # to try for one step. A few are the rule, so this only ends a cycle


class SplitHessian(MatrixHessian):
    """The exact Hessian, whose active set solves over (d, t). Once damped or updated, it is a plain one."""

    exact = True

    def form(self, at: LinearEvaluation) -> None:
        data = self.objective.data
        centre = column_centres(data)
        assert centre is not None
        gram = symmetric(data.total(_centred_gram, at.loss, at.point, centre), np.ones(data.width + 1))
        # Putting t = c.d adds a term of rank two.
        half = np.outer(centre, gram[-1, :-1] + gram[-1, -1] / 2 * centre)
        self._hold(gram[:-1, :-1] + (half + half.T), self._floor(at, float(gram[-1, -1])))
        self.active_set = _SplitActiveSet(self.matrix, self._bare_diagonal, gram, centre)

    def solve(self, rhs: np.ndarray, accuracy: float = 0.0) -> np.ndarray:
        everywhere = np.ones(len(self.matrix), bool)
        return self.active_set.solve_on(everywhere, self.ridge[0], rhs[0])[None]


def _centred_gram(block: Block, loss: LossTerm, point: Point, centre: np.ndarray) -> np.ndarray:
    """The loss's Hessian in the centred columns and a column of ones."""
    as_they_are = np.zeros(len(centre)), np.ones(len(centre))
    return block.matrix.centred(centre).gram(block.curvatures(loss, point), as_they_are)


class _SplitActiveSet(ActiveSet):
    """It takes and gives vectors over d. `split` works on the augmented Lagrangian, over (d, t)."""

    def __init__(self, matrix: np.ndarray, bare: np.ndarray, gram: np.ndarray, centre: np.ndarray) -> None:
        """`bare` is the matrix's diagonal before its floor was applied."""
        super().__init__(matrix)
        self.normal, far = np.append(centre, -1.0), np.flatnonzero(centre)
        # A constant column has no spread, and would leave the constraint no weight.
        spreads = np.maximum(gram.diagonal()[:-1], EPSILON * matrix.diagonal())
        # With this weight on (c.d - t)^2, no column seems further from 0 than FAR standard deviations.
        weight = FAR**2 * np.min(spreads[far] / centre[far] ** 2)
        augmented = gram + weight * np.outer(self.normal, self.normal)
        augmented[np.diag_indices(len(matrix))] += matrix.diagonal() - bare
        self.split = ActiveSet(augmented)

    def _multiplier(self, face: np.ndarray, ridge: np.ndarray, step: np.ndarray) -> float:
        """What the multiplier must rise by, for this step to the face's minimum to end with t = c.d."""
        response = self.split.solve_on(face, ridge, self.normal)
        return float(self.normal @ step / (self.normal @ response))

    def solve_on(self, face: np.ndarray, ridge: np.ndarray, rhs: np.ndarray) -> np.ndarray:
        face, ridge, rhs = np.append(face, True), np.append(ridge, 0.0), np.append(rhs, 0.0)
        for _ in range(2):  # the second round takes out the rounding of the first
            rhs -= self._multiplier(face, ridge, self.split.solve_on(face, ridge, rhs)) * self.normal
        return self.split.solve_on(face, ridge, rhs)[:-1]

    def minimise(
        self, penalty: Coordinates, y: np.ndarray, gradient: np.ndarray, accuracy: float, enough: float
    ) -> None:
        pieces = Coordinates(*map(np.append, penalty, (0.0, 0.0, -np.inf, np.inf)))
        start, slopes = np.append(y, 0.0), np.append(gradient, 0.0)
        z = start.copy()
        for _ in range(MOST_FACES):
            face, l1_slopes = free_at(pieces, z), pieces.threshold * np.sign(z)
            step = z - start - self.split.solve_on(face, pieces.curvature, slopes + l1_slopes)
            slopes += self._multiplier(face, pieces.curvature, step) * self.normal
            self.split.minimise(pieces, z, slopes, 0.0, enough)
            same_signs = np.array_equal(l1_slopes, pieces.threshold * np.sign(z))
            if same_signs and np.array_equal(face, free_at(pieces, z)):
                change = z[:-1] - y
                gradient += self.matrix @ change + penalty.curvature * change
                y[:] = z[:-1]
                return
        # The faces have cycled. A step with the rounded matrix is better than none.
        super().minimise(penalty, y, gradient, accuracy, enough)
