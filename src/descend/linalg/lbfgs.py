"""L-BFGS's estimate of the Hessian. Its inverse is applied by the two-loop recursion (Nocedal, 1980).

Scale each step s and its change of the gradient y so that s.y = 1, and stack them, oldest first, in S and Y.
Each loop then solves a triangular system in R, the upper triangle of S Y'. With R's inverse at hand, the
recursion takes a few matrix products however many the pairs are:

    a = R^-1 S g,    r = H0 (g - Y' a),    H g = r + S' R^-T (a - Y r).
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy.linalg.lapack import dtrtri

from descend.linalg.factor import Cholesky

LEAST_CURVATURE = 1e-300  # its inverse is finite


def _times(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    return matrix @ vector if vector.ndim == 1 else (matrix @ vector[..., None])[..., 0]


class SecantPairs:
    """The latest steps, with the gradient's change over each.

    Vectors are flat. The rows of a matrix are the vectors of independent problems.
    """

    def __init__(self, memory: int) -> None:
        self.memory = memory
        self._added = 0  # a new pair takes the place of the oldest, in S and Y and in R's rows and columns

    def __len__(self) -> int:
        return min(self._added, self.memory)

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Copies of each step and its change, scaled alike, oldest first."""
        for age in range(self._added - len(self), self._added):
            place = age % self.memory
            yield self._steps[..., place, :].copy(), self._changes[..., place, :].copy()

    def clear(self) -> None:
        self._added = 0

    def add(self, step: np.ndarray, change: np.ndarray) -> None:
        """A pair without positive curvature is left out, which keeps the inverse positive definite."""
        curvature = np.vecdot(step, change)[..., None]
        usable = curvature > LEAST_CURVATURE
        if not usable.any():
            return
        if not self._added:
            *batch, size = step.shape
            self._steps, self._changes = np.empty((2, *batch, self.memory, size))
            self._inverse = np.zeros((*batch, self.memory, self.memory))
        place = self._added % self.memory
        self._added += 1
        steps, changes, inverse = self._filled()
        scale = usable / np.sqrt(np.maximum(curvature, LEAST_CURVATURE))  # a pair of zeros changes nothing
        steps[..., place, :] = scale * step
        changes[..., place, :] = scale * change
        # R is triangular, so dropping the oldest pair only removes its row and column from the inverse.
        inverse[..., place, :] = inverse[..., :, place] = 0.0
        inverse[..., :, place] = -_times(inverse, _times(steps, changes[..., place, :]))
        inverse[..., place, place] = 1.0

    def solve(
        self, gradient: np.ndarray, precondition: Callable[[np.ndarray], np.ndarray], rescales: bool = True
    ) -> np.ndarray:
        """The inverse Hessian times a gradient. `precondition` applies a first guess at that inverse."""
        if not self._added:
            return precondition(gradient)
        steps, changes, inverse = self._filled()
        weights = _times(inverse, _times(steps, gradient))
        scale = self._scale(precondition) if rescales else 1.0
        direction = scale * precondition(gradient - _times(changes.mT, weights))
        return direction + _times(steps.mT, _times(inverse.mT, weights - _times(changes, direction)))

    def _filled(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        count = len(self)
        return self._steps[..., :count, :], self._changes[..., :count, :], self._inverse[..., :count, :count]

    def _scale(self, precondition: Callable[[np.ndarray], np.ndarray]) -> Any:
        """The factor that makes the first guess fit the latest pair."""
        change = self._changes[..., (self._added - 1) % self.memory, :].copy()
        excess = np.vecdot(change, precondition(change))[..., None]
        return 1 / (excess + (excess == 0))


class ScaledPairs(SecantPairs):
    """The pairs of one problem, with a first guess at the inverse that learns each variable's unit.

    1. The diagonal that fits all the pairs so far best is sqrt(sum s^2 / sum y^2).
    2. Where that fits little better than one number does, it is mostly chance, and would scatter eigenvalues
       that lay together. So it is raised to the power 1 - c, where c is the cosine between sqrt(sum s^2) and
       sqrt(sum y^2): near 1 for variables in like units, and near 0 for raw ones.
    3. It is scaled to the latest pair, so that y' D y = s.y, as is usual in L-BFGS.
    """

    def learn(self, step: np.ndarray, change: np.ndarray, free_change: np.ndarray) -> None:
        """The diagonal is fitted to `free_change`, the part of the change that no constraint takes up."""
        curvature = step.dot(change)
        if not LEAST_CURVATURE < curvature < math.inf:
            return self.clear()  # merely skipping the pair would repeat the same poor direction for ever
        latest = np.square([step, free_change]) / curvature
        self._sums: np.ndarray = self._sums + latest if len(self) else latest
        self.add(step, change)
        moved, changed = np.sqrt(self._sums)
        likeness = moved.dot(changed) / math.sqrt(moved.dot(moved) * changed.dot(changed))
        logs = np.log(moved / changed)
        if not (known := np.isfinite(logs)).all():  # a variable that has yet to move gets the typical ratio
            logs[~known] = logs.sum(where=known) / known.sum()
        diagonal = np.exp((1 - likeness) * logs)
        self.diagonal = diagonal / latest[1].dot(diagonal)
        if not self.diagonal.max() < math.inf:
            self.clear()

    def inverse_times(self, gradient: np.ndarray) -> np.ndarray:
        return self.solve(gradient, self.diagonal.__mul__)

    def low_rank(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """W and signs, such that these variables' Hessian is 1 / diagonal + W' signs W.

        It is the compact form of Byrd, Nocedal and Schnabel (1994): the pairs add Y'Y, and take away
        Z' (S B S' + L L')^-1 Z, where Z = S B + L Y, B is the first guess, and L is S Y' below its diagonal.
        """
        steps, changes, _ = self._filled()
        order = (np.arange(len(self)) - self._added) % len(self)
        moved = np.flatnonzero(steps.any(axis=0))
        short = steps.take(moved, axis=1)
        lower = (short @ changes.take(moved, axis=1).T) * (order[:, None] > order)
        middle = (short / self.diagonal[moved]) @ short.T + lower @ lower.T
        scaled, changes = steps.take(columns, axis=1) / self.diagonal[columns], changes.take(columns, axis=1)
        factor = Cholesky(middle, middle.diagonal())
        root = dtrtri(np.triu(factor.upper))[0].T * factor.scale
        return np.vstack([changes, root @ (scaled + lower @ changes)]), np.repeat([1.0, -1.0], len(self))
