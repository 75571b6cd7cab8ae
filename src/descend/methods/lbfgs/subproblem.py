"""Minimise L-BFGS's quadratic model, plus l1, on a constraint's set.

As in L-BFGS-B (Byrd, Lu, Nocedal and Zhu, 1995), a proximal gradient step chooses a face, and Newton's step
minimises the model there. Here the two alternate. The Hessian is a diagonal plus a low rank, so a round costs
in proportion to the variables.
"""

from dataclasses import dataclass

import numpy as np

from descend.data.meter import check_deadline
from descend.linalg.active_set import SMALL_FACE, ActiveSet
from descend.linalg.lbfgs import ScaledPairs
from descend.methods.lbfgs.faces import Face, Faces
from descend.methods.trials import MOST_TRIALS
from descend.penalties.penalty import Coordinates

ROUNDS = 3  # at most. More hardly save gradients
STIFFNESS = 1e6  # of the quadratic penalty that stands for a coupling, beside the model's own curvature
BACKTRACKS = 8  # of a Newton step that leaves its face, each to a quarter


def model_minimiser(faces: Faces, pairs: ScaledPairs, x: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """Among many variables, those at 0 that a gradient step would leave there are left out."""
    nearness = faces.nearness(x) * np.ones(x.size)
    steps, used = pairs.diagonal * nearness, np.arange(x.size)
    if x.size > SMALL_FACE and len(faces.rows) == 1 and x[faces.rows].any():
        used = np.flatnonzero((x != 0) | (faces.prox(x - steps * gradient, steps) != 0))
        faces = faces.on(used)
    vectors, signs = pairs.low_rank(used)
    vectors /= np.sqrt(nearness[used])
    end = np.zeros(x.size)
    end[used] = Subproblem(faces, steps[used], vectors, signs, x[used], gradient[used]).minimiser()
    return end


@dataclass
class Subproblem:
    """The model's Hessian is 1 / steps + vectors' signs vectors."""

    faces: Faces
    steps: np.ndarray
    vectors: np.ndarray
    signs: np.ndarray
    y: np.ndarray  # the best point so far
    gradient: np.ndarray  # of the model there
    length: float = 1.0  # of a gradient step, in `steps`

    def minimiser(self) -> np.ndarray:
        """It ends on a proximal step, so that its zeros are exact."""
        self._gradient_step()
        solved = None
        for _ in range(ROUNDS):
            check_deadline()
            face = self.faces.face(self.y, self.gradient, self.steps)
            if solved and np.array_equal(face.free, solved.free):
                break
            self._newton_step(solved := face)
            self._gradient_step()
        return self.y

    def _times(self, move: np.ndarray) -> np.ndarray:
        return move / self.steps + (self.signs * (self.vectors @ move)) @ self.vectors

    def _gradient_step(self) -> None:
        for _ in range(MOST_TRIALS):
            steps = self.length * self.steps
            new = self.faces.prox(self.y - steps * self.gradient, steps)
            move = new - self.y
            response = self._times(move)
            bend, allowed = move.dot(response), move.dot(move / steps)
            if bend <= 1.5 * allowed:  # any factor below 2 gains
                self.y, self.gradient = new, self.gradient + response
                return
            self.length *= allowed / bend

    def _newton_step(self, face: Face) -> None:
        faces, free = self.faces, np.flatnonzero(face.free)
        low, high = faces.walls(self.y)
        # A ball's curvature adds to the diagonal.
        steps = face.free / (1 / self.steps + faces.coupling.quadratic * face.multipliers[0] * faces.coupled)
        if len(free) > SMALL_FACE:
            target = self.y + self._by_woodbury(face, steps)
        else:
            target = self.y.copy()
            bounds = Coordinates(0.0 * free, 0.0 * free, low[free], high[free])
            target[free] = self._by_active_set(face, free, steps, bounds)
        for _ in range(BACKTRACKS):
            new = faces.project(target.clip(low, high), self.steps)
            move = new - self.y
            response = self._times(move)
            if faces.change(self.y, new, self.gradient, face.multipliers) + move.dot(response) / 2 <= 0:
                self.y, self.gradient = new, self.gradient + response
                return
            target = self.y + (target - self.y) / 4

    def _by_active_set(
        self, face: Face, free: np.ndarray, steps: np.ndarray, bounds: Coordinates
    ) -> np.ndarray:
        """The face's exact minimiser, within its walls."""
        vectors, y = self.vectors[:, free], self.y[free]
        matrix = np.diag(1 / steps[free]) + (self.signs * vectors.T) @ vectors
        if face.normal.any():
            row, normal = self.faces.row[free], face.normal[free]
            lengths = np.bincount(row, normal * normal / matrix.diagonal())[row]
            normal = normal / np.sqrt(np.where(lengths, lengths, 1.0))
            matrix += STIFFNESS * np.outer(normal, normal) * (row[:, None] == row)
        ActiveSet(matrix).minimise(bounds, y, face.slope[free], 0.0, 0.0)
        return y

    def _by_woodbury(self, face: Face, steps: np.ndarray) -> np.ndarray:
        """The step to the face's minimiser, whatever its walls."""
        vectors, slope = self.vectors, face.slope
        if face.normal.any():  # the couplings take up what lies along their normals
            faces, normal = self.faces, face.normal
            vectors, slope = (
                v - faces.along(normal, steps, v)[..., faces.row] * normal for v in (vectors, slope)
            )
        scaled = vectors * steps
        try:
            weights = np.linalg.solve(np.diag(self.signs) + scaled @ vectors.T, scaled @ slope)
        except np.linalg.LinAlgError:
            return 0 * slope
        return weights @ scaled - steps * slope
