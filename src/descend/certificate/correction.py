"""The dual point at the end of a Newton step. Its gap is close to the true one at any column scales."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from descend.certificate import dual_point
from descend.certificate.bound import WEAK_L1, DualBound
from descend.certificate.dual_point import Corrected, Derivative, DualPoint
from descend.data.block import Block, Point, by_row, row_means
from descend.data.meter import spend
from descend.kernels.each_row import each_row
from descend.linalg.active_set import free_at
from descend.linalg.costs import matrix_cost
from descend.linalg.factor import Cholesky
from descend.linalg.hessian import Hessian
from descend.linalg.matrix_hessian import MatrixHessian
from descend.linalg.newton_step import newton_point
from descend.numerics import maths
from descend.numerics.maths import Values
from descend.numerics.rounding import sum_error
from descend.objective import LinearEvaluation, LinearObjective
from descend.penalties.penalty import Coordinates

# The share of the objective that may be given up to keep correlations inside l1 during a projection.
PROJECTION_ROOM = 1e-8
WEAK_L2 = 1e-10  # of the Hessian's largest entry
ON_BOUNDARY = 1e-9  # of a coupling's limit
REFINEMENT = 1e-4  # the accuracy of the solve, where that is by conjugate gradients


class Correction:
    """`dual` is the derivative that the quadratic model predicts at `point`, its minimiser."""

    def __init__(self, hessian: Hessian, at: LinearEvaluation, point: np.ndarray) -> None:
        self.hessian, self.at, self.point = hessian, at, point
        objective, step = hessian.objective, point - at.x
        penalty = objective.penalty
        # With enough l2 the conjugate is smooth, so the step's rounding costs little gap.
        weak_l2 = penalty.least_curvature <= WEAK_L2 * hessian.diagonal.max()
        solvable = hessian.exact or not penalty.constraint.coupling
        self.face, plain = None, Derivative(objective.loss, at.loss, at.point)
        if weak_l2 and solvable and (pieces := penalty.coordinates()):
            # One round of iterative refinement. It stays apart from x, since adding it would round it.
            self.face, change = _Face(hessian, at, plain, point, pieces), hessian.centred(step)
            change -= self.face.solve(hessian.centred_gradient(at.gradient) + hessian.times(change))
            step = hessian.uncentred(change)
        self.dual = self._moved(plain, step)

    def _moved(self, dual: DualPoint, step: np.ndarray) -> DualPoint:
        objective, at = self.hessian.objective, self.at
        spend(1)  # for the margins of the step
        return Corrected(objective.loss, dual, at.loss, at.point, objective.point(step).theta)

    def refined(self) -> DualPoint:
        """After another round, whose residual comes from the rows and not from the rounded Hessian."""
        hessian, objective = self.hessian, self.hessian.objective
        face = self.face or self._face_of_groups()
        if face is None:
            return self.dual
        gradient = -objective.from_theta(objective.data.total(dual_point.correlations, self.dual))
        gradient = hessian.centred_gradient(gradient) + hessian.ridge * self.point.reshape(hessian.layout)
        return self._moved(self.dual, -hessian.uncentred(face.solve(gradient)))

    def _face_of_groups(self) -> "_Face | None":
        """At the Newton point, group norms have the subgradient of an l1 with a weight for each coefficient.

        It fixes the groups' directions, which spoils the step where they have more columns than there are
        rows. So only the second try uses it.
        """
        objective = self.hessian.objective
        penalty, w = objective.penalty, objective.coefficients(self.point)
        if penalty.group_norms() is None:
            return None
        sizes = penalty.dual_norms(w)
        shares = np.divide(np.abs(w), sizes, out=np.ones(w.shape), where=sizes > 0)
        pieces = Coordinates(penalty.l1 * shares, penalty.l2, -np.inf, np.inf)
        return _Face(self.hessian, self.at, self.dual, self.point, pieces)


class _Face:
    """Newton steps within the face of `point`, and along the constraint's boundary if it is on that."""

    def __init__(
        self, hessian: Hessian, at: LinearEvaluation, plain: DualPoint, point: np.ndarray, pieces: Coordinates
    ) -> None:
        self.hessian, objective = hessian, hessian.objective
        self.w = w = objective.coefficients(point)
        coupling = objective.penalty.constraint.coupling
        self.boundary = coupling if coupling and coupling.excess(w) > -ON_BOUNDARY * coupling.limit else None
        # An l1 ball's boundary has the kinks that l1 has.
        kinks = pieces.threshold + (self.boundary.absolute if self.boundary else 0.0)
        self.free = hessian.per_coordinate(free_at(pieces._replace(threshold=kinks), w), True)
        subgradient = _aimed_inside(hessian, at, plain, w, pieces, bool(self.boundary))
        self.subgradient = hessian.per_coordinate(subgradient, 0.0)

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        """The change that accounts for this gradient of the smooth part, in centred coordinates."""
        hessian, face, residual = self.hessian, self.free, gradient + self.subgradient
        if not self.boundary:
            return hessian.solve_on(face, residual, REFINEMENT)
        normal = hessian.per_coordinate(self.boundary.gradient(self.w), 0.0)[face]
        bend = hessian.per_coordinate(self.boundary.quadratic, 0.0)[face]
        matrix = hessian.on_basis(sp.eye_array(face.size, format="csr")[face.ravel()], 0)
        change = np.zeros(face.shape)
        change[face] = _along_boundary(matrix, residual[face], normal, bend)
        return change


def _along_boundary(
    matrix: np.ndarray, residual: np.ndarray, normal: np.ndarray, bend: np.ndarray
) -> np.ndarray:
    """The Newton step within a boundary of this normal and curvature, whose multiplier takes up the rest."""
    multiplier = -(normal @ residual) / (normal @ normal)
    matrix = matrix + np.diag(max(multiplier, 0.0) * bend)
    # Curvature along the normal changes no such step, and the matrix may be singular without it.
    matrix += np.outer(normal, normal) / np.max(normal**2 / matrix.diagonal())
    free, along = Cholesky(matrix, matrix.diagonal()).solve(
        np.array([residual + multiplier * normal, normal])
    )
    return free - (normal @ free) / (normal @ along) * along


def _aimed_inside(
    hessian: Hessian,
    at: LinearEvaluation,
    plain: DualPoint,
    w: np.ndarray,
    pieces: Coordinates,
    coupled: bool,
) -> np.ndarray:
    """l1's subgradient at w, shortened so that correlations fall short of l1 by more than their rounding.

    Without l2, one that exceeds l1 has the whole dual point scaled down, which costs far more.
    """
    objective = hessian.objective
    data, penalty = objective.data, objective.penalty
    mean_square = data.total(dual_point.mean_square, plain, passes=0)
    column_size = np.sqrt(data.squares[:-1])
    spread = np.multiply.outer(np.sqrt(mean_square), column_size)
    margin = 4 * sum_error(data.rows) * spread
    if coupled:  # the multiplier adds to l1
        return (pieces.threshold - margin) * np.sign(w)
    weak = penalty.lost_in(WEAK_L1 * sum_error(data.rows) * spread)
    if penalty.sparsifies and weak.any():
        # Zeroing a weak column's correlation moves the others, the more so the further its mean is from 0.
        offset = np.max(column_size * hessian.scale * weak)
        affordable = PROJECTION_ROOM * np.min(np.abs(at.objectives)) / np.maximum(w.size * np.abs(w), 1e-300)
        margin += np.minimum(16 * offset * margin, affordable)
    inside = np.sign(w) * np.maximum(pieces.threshold - margin, 0.0) * ~weak - pieces.curvature * w
    return np.where(pieces.curvature * np.abs(w) > margin, pieces.threshold * np.sign(w), inside)


@dataclass(frozen=True, eq=False)
class _SharedStep(DualPoint):
    """At the end of a Newton step whose one matrix stands for all problems of a batch.

    Under l1 the plain gap is of first order in the gradient, so it closes long after the objective has
    settled. But the matrix is X'DX for some curvatures D, if not the problem's own. So moving u by D X step
    moves its correlations exactly as the model predicts, to within l1. That costs a gap of second order.
    """

    start: Point
    step: np.ndarray
    formed_at: Point

    def _compute(self, block: Block) -> Values:
        weighted = row_means(block.curvatures(self.loss, self.formed_at))
        curvatures = weighted / maths.maximum(block.weights, 1e-300)
        u = each_row(self.loss, "derivative", block.y, block.margins(self.start))
        return self.loss.into_domain(block.y, u + by_row(curvatures, block.matrix.times(self.step)))


def shared_step_dual(
    hessian: Hessian, formed_at: LinearEvaluation, at: LinearEvaluation, point: np.ndarray
) -> DualPoint:
    """`point` is the Newton point from `at`, and the matrix is from all rows at `formed_at`."""
    objective = hessian.objective
    step = objective.point(hessian.shares * (point - at.x)).theta
    spend(1)  # for the margins of the step
    return _SharedStep(objective.loss, at.point, step, formed_at.point)


def best_lower_bound(objective: LinearObjective, at: LinearEvaluation, thorough: bool) -> Any:
    """For each problem, from one point alone. A `thorough` bound may take a Hessian."""
    loss = objective.loss
    corrects = thorough and loss.has_conjugate and loss.smooth and matrix_cost(objective) < np.inf
    bound = DualBound(objective, projects=thorough and not corrects)
    bound.consider_plain(at)
    if corrects:
        hessian = MatrixHessian(objective, at)
        point = newton_point(hessian, at, 1e-10)
        bound.consider(Correction(hessian, at, point).dual, point, hessian)
    return bound.value
