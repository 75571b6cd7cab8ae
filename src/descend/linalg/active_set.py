"""An active-set method for quadratics with l1 and bounds, which keeps its factor between solves.

The *face* is the set of free coordinates: those at neither a bound nor l1's kink.
"""

import math

import numpy as np

from descend.data.meter import check_deadline
from descend.kernels import blas
from descend.kernels.active_set import SMALLEST_PIVOT, Face, active_set_steps, coordinate_sweeps
from descend.linalg.factor import Cholesky
from descend.penalties.penalty import Coordinates

# Up to this many coordinates, the factor is built a column at a time as quickly as LAPACK would build it.
SMALL_FACE = 100
# LAPACK is about this much faster than updates, so it takes over once this share of the face has changed.
REFACTOR_FROM = 1 / 12
DAMPING_GROWTH = 100  # each time that a singular face spoils a step
SWEEPS = 3  # of coordinate descent, between looks at its rate


class ActiveSet:
    def __init__(self, matrix: np.ndarray) -> None:
        self.matrix, self.side = matrix, len(matrix)
        members, inside = np.zeros(self.side + 1, np.intp), np.zeros(self.side, bool)
        self.face = Face(np.empty(matrix.shape), members, inside, SMALLEST_PIVOT)
        self.ridge = np.zeros(self.side)  # that the factor includes
        self.scratch = np.empty((7, self.side))

    @property
    def members(self) -> np.ndarray:
        return self.face.members[: self.face.members[-1]]

    def _set_face(self, members: np.ndarray, upper: np.ndarray) -> None:
        face, size = self.face, len(members)
        face.upper[:size, :size], face.members[:size], face.members[-1] = upper, members, size
        face.inside[:] = False
        face.inside[members] = True

    def clear(self) -> None:
        """Forget the factor, as when the matrix has changed."""
        self.face.members[-1] = 0
        self.face.inside[:] = False

    def inherit(self, other: "ActiveSet", places: np.ndarray) -> None:
        """Take the factor of a matrix that has our coordinates at these places (-1 for none)."""
        ours = np.full(other.side + 1, -1)
        ours[places] = np.arange(self.side)
        members = ours[other.members]
        size = len(members) if members.min(initial=0) >= 0 else int(np.argmin(members))
        self._set_face(members[:size], other.face.upper[:size, :size])
        self.ridge = other.ridge[places]

    def minimise(
        self, penalty: Coordinates, y: np.ndarray, gradient: np.ndarray, accuracy: float, enough: float
    ) -> None:
        """Move y, and the quadratic's gradient with it, until no step would gain more than `enough`.

        It may stop sooner, once the steps have shrunk by the factor `accuracy`.
        """
        if not self.side:  # the kernels check no bounds
            return
        self._use_ridge(penalty.curvature)
        if self.side > SMALL_FACE and self._is_stale(free_at(penalty, y), y, gradient, penalty):
            if self._by_coordinate_descent(penalty, y, gradient, accuracy, enough):
                return
            self._factor(np.flatnonzero(free_at(penalty, y)))
        self.by_active_set(penalty, y, gradient, enough)

    def by_active_set(
        self, penalty: Coordinates, y: np.ndarray, gradient: np.ndarray, enough: float
    ) -> float:
        """Returns the gain. The factor must have the penalty's curvature."""
        total = 0.0
        while True:
            gain, done = active_set_steps(self.matrix, penalty, y, gradient, self.face, self.scratch, enough)
            if not math.isnan(gain):
                total += gain
                if done:
                    return total
            elif self.face.damping > 1:  # only overflow gets here
                return total
            else:
                self.face = self.face._replace(damping=DAMPING_GROWTH * self.face.damping)
                self.clear()
            check_deadline()

    def solve_on(self, face: np.ndarray, ridge: np.ndarray, rhs: np.ndarray) -> np.ndarray:
        """Solve for the coordinates that `face` marks, with the others at 0."""
        self._use_ridge(ridge)
        if not np.array_equal(face, self.face.inside):
            self._factor(np.flatnonzero(face))
        members, solution = self.members, np.zeros(self.side)
        solution[members] = blas.solve(self.face.upper[: len(members), : len(members)], rhs[members])
        return solution

    def _use_ridge(self, ridge: np.ndarray) -> None:
        if ridge is not self.ridge and (ridge != self.ridge)[self.members].any():
            self.clear()
        self.ridge = ridge

    def _is_stale(self, free: np.ndarray, y: np.ndarray, gradient: np.ndarray, penalty: Coordinates) -> bool:
        """Whether updates would cost more than a new factor."""
        size = int(self.face.members[-1])
        if not size:
            return _count(free | (np.abs(gradient) > penalty.threshold)) > SMALL_FACE
        return _count(free != self.face.inside) > max(REFACTOR_FROM * size, SMALL_FACE / 4)

    def _by_coordinate_descent(
        self, penalty: Coordinates, y: np.ndarray, gradient: np.ndarray, accuracy: float, enough: float
    ) -> bool:
        """Sweep for as long as that promises to finish sooner than a factor would. True if it has."""
        moved = coordinate_sweeps(self.matrix, penalty, y, gradient, 1)
        goal, spent = max(accuracy**2 * moved, enough), 1
        while moved > goal:
            check_deadline()
            before, moved = moved, coordinate_sweeps(self.matrix, penalty, y, gradient, SWEEPS)
            spent += SWEEPS
            # In sweeps: the factor, at LAPACK's speed, and the solves that follow it.
            size = np.count_nonzero(y)
            factor_cost = (REFACTOR_FROM * size**2 / 3 + 20 * size) / self.side
            if moved > goal and spent > 2 * SWEEPS:
                needed = SWEEPS * math.log(moved / max(goal, 1e-300)) / max(math.log(before / moved), 1e-3)
                if max(needed, spent / 2) > factor_cost:
                    return False
        return True

    def _factor(self, members: np.ndarray) -> None:
        part = self.matrix.take(members, axis=0).take(members, axis=1)
        factor = Cholesky(part, part.diagonal() + self.ridge[members])
        self._set_face(members, factor.upper / factor.scale)


def free_at(penalty: Coordinates, y: np.ndarray) -> np.ndarray:
    return (y > penalty.lower) & (y < penalty.upper) & ((y != 0) | (penalty.threshold == 0))


def _count(marks: np.ndarray) -> int:
    return int(np.count_nonzero(marks))
