"""l1 and a built-in constraint, as quasi-Newton steps see them: smooth on each face. Points are flat."""

import copy
import math
from typing import Any, NamedTuple

import numpy as np

from descend.numerics.rounding import EPSILON
from descend.penalties.constraints import SLACK, Coupling, Simplex, soft_threshold
from descend.penalties.elastic_net import ElasticNet
from descend.problems.custom_objective import INSIDE
from descend.problems.linear import LinearProblem
from descend.problems.problem import Problem

NO_COUPLING = Coupling(0.0, 0.0, 0.0, 0.0)


class Face(NamedTuple):
    """The variables that are at no kink or bound, and the couplings that hold them."""

    free: np.ndarray
    normal: np.ndarray  # the gradient of each variable's coupling, or 0 where none holds it
    multipliers: np.ndarray  # of the couplings
    slope: np.ndarray  # of the Lagrangian


def built_in_terms(problem: Problem) -> ElasticNet | None:
    """None where the problem has groups, or a user's own penalty or projection."""
    terms = problem.penalty if isinstance(problem, LinearProblem) else problem.terms
    return terms if isinstance(terms, ElasticNet) else None


class Faces:
    def __init__(self, problem: Problem, terms: ElasticNet, shape: tuple[int, ...]) -> None:
        self.constraint = constraint = terms.constraint
        self.coupling = constraint.coupling or NO_COUPLING
        places = np.arange(math.prod(shape)).reshape(shape)
        # An intercept is left alone.
        self.places = problem.coefficients(places) if isinstance(problem, LinearProblem) else places

        def spread(values: Any, others: float) -> np.ndarray:
            flat = np.full(places.size, others)
            flat[self.places] = values
            return flat

        self.l1, self.coupled = spread(terms.l1, 0.0), spread(1.0, 0.0)
        self.lower, self.upper = spread(constraint.lower, -math.inf), spread(constraint.upper, math.inf)
        self.kinked = self.l1 + self.coupling.absolute * self.coupled > 0
        self.rows = constraint.rows(self.places)  # the variables of each coupling
        self.row = np.zeros(places.size, int)  # the coupling of each variable
        self.row[self.rows] = np.arange(len(self.rows))[:, None]
        self.first_distances = np.zeros(places.size)  # of the variables whose bounds have proved steep

    def on(self, columns: np.ndarray) -> "Faces":
        """For these variables, with the others at 0. There must be at most one coupling."""
        part = copy.copy(self)
        for name in ("l1", "coupled", "lower", "upper", "kinked", "row"):
            setattr(part, name, getattr(self, name)[columns])
        part.places = np.flatnonzero(part.coupled)
        part.rows = part.places[None]
        if isinstance(self.constraint, Simplex):
            part.constraint = Simplex(upper=part.upper[part.places])
        return part

    def _distances(self, x: np.ndarray) -> np.ndarray:
        return np.minimum(x - self.lower, self.upper - x)

    def note_steep(self, x: np.ndarray, end: np.ndarray) -> None:
        """A step from x has ended on bounds where the objective has no finite slope."""
        met = (self._distances(end) <= 0) & (self.first_distances == 0)
        self.first_distances[met] = self._distances(x)[met]

    def nearness(self, x: np.ndarray) -> Any:
        """Near such a bound the curvature is taken to grow as an entropy's does: as 1 over this share."""
        if not (steep := self.first_distances > 0).any():
            return 1.0
        distances = np.maximum(self._distances(x), INSIDE * (np.abs(x).max() or 1.0))
        return np.where(steep, distances / self.first_distances, 1.0)

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Over each coupling's variables, along the last axis."""
        return values.take(self.rows, axis=-1).sum(axis=-1)

    def project(self, x: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """In the metric of 1 / steps."""
        if self.coupling is NO_COUPLING:
            return x.clip(self.lower, self.upper)
        x = x.copy()
        x[self.places] = self.constraint.project(x[self.places], steps[self.places])
        return x

    def prox(self, x: np.ndarray, steps: np.ndarray) -> np.ndarray:
        level = steps * self.l1
        return self.project(x - level if self.constraint.on_equality else soft_threshold(x, level), steps)

    def walls(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The bounds within which no kinked variable changes its sign."""
        low = np.where(self.kinked & (x >= 0), np.maximum(self.lower, 0.0), self.lower)
        return low, np.where(self.kinked & (x <= 0), np.minimum(self.upper, 0.0), self.upper)

    def face(self, x: np.ndarray, gradient: np.ndarray, steps: np.ndarray) -> Face:
        """Its multipliers are those of least squares, in the metric of 1 / steps."""
        free = (self.lower < x) & (x < self.upper) & ~(self.kinked & (x == 0))
        slope, coupling = gradient + self.l1 * np.sign(x), self.coupling
        if coupling is NO_COUPLING:
            return Face(free, 0 * x, np.zeros(1), slope)
        normal = coupling.gradient(x) * self.coupled * free
        multipliers = -self.along(normal, steps, slope)
        slack = -coupling.excess(x * self.coupled) / coupling.limit
        if not (self.constraint.on_equality or (multipliers[0] > 0 and slack < SLACK)):
            normal, multipliers = 0 * normal, 0 * multipliers
        return Face(free, normal, multipliers, slope + multipliers[self.row] * normal)

    def along(self, normal: np.ndarray, steps: np.ndarray, slope: np.ndarray) -> np.ndarray:
        """For each coupling, the multiple of its normal that is nearest to a slope, or to each of several."""
        lengths = self.sums(steps * normal * normal)
        return self.sums(steps * normal * slope) / np.where(lengths, lengths, 1.0)

    def change(self, x: np.ndarray, y: np.ndarray, gradient: np.ndarray, multipliers: np.ndarray) -> float:
        """Of the objective from x to y, with its smooth part taken as linear."""
        move, growth = y - x, np.abs(y) - np.abs(x)
        change = gradient.dot(move) + self.l1.dot(growth)
        if multipliers.any():
            # Points are on the boundary only to rounding, which is worth more than a run's last steps gain.
            linear, absolute, quadratic, limit = self.coupling
            drift = self.sums((linear + quadratic * (x + y) / 2) * move + absolute * growth)
            change += multipliers.dot(drift * (np.abs(drift) < 100 * EPSILON * limit))
        return float(change)
