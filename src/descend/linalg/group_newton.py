"""Minimise a quadratic model plus a weighted sum of group norms.

Each group is a radius times a unit direction. Two steps take turns:

1. With the directions fixed, the radii solve a small non-negative quadratic problem, exactly. That is where
   groups enter and leave.
2. Away from 0 the norms are smooth, so a Newton step turns the directions of the groups that are left. Along
   its direction a group is curved only by the data, which is ill-conditioned. So the first step's factor
   deflates those directions from the conjugate gradients (Nicolaides, 1987). Where they are slow even so, as
   when a group's columns differ much in size, the step's matrix is factored.
"""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp

from descend.data.meter import check_deadline
from descend.kernels.threads import parallel_map
from descend.linalg.active_set import ActiveSet
from descend.linalg.conjugate_gradients import conjugate_gradients, row_dots
from descend.linalg.costs import affordable
from descend.linalg.factor import Cholesky
from descend.linalg.hessian import Hessian
from descend.objective import LinearObjective
from descend.penalties.penalty import Coordinates

MOST_ROUNDS = 20
FORCING = 0.1  # of each Newton step. The next choice of groups would waste a more accurate one
HALVINGS = 20
# A factor costs about so many products, or one for so many of its rows if that is more.
FACTOR_PRODUCTS, ROWS_PER_PRODUCT = 20, 30


def _numbered(objective: LinearObjective) -> tuple[np.ndarray, np.ndarray]:
    """A group's number for each of a problem's coordinates, and for each problem its groups' weights.

    A coordinate that no norm acts on, such as the intercept, is a group of its own with weight 0.
    """
    norms = objective.penalty.group_norms()
    assert norms is not None
    problems = objective.shape[0] if objective.batch else 1
    weights = objective.with_coefficients(np.zeros(objective.shape), norms.weights).reshape(problems, -1)
    groups = objective.with_coefficients(np.zeros(objective.shape), norms.groups).reshape(problems, -1)[0]
    groups = np.where(weights[0] > 0, groups, -1 - np.arange(len(groups)))
    _, firsts, numbers = np.unique(groups, return_index=True, return_inverse=True)
    return numbers, weights[:, firsts]


def suits(hessian: Hessian) -> bool:
    objective = hessian.objective
    if objective.penalty.group_norms() is None or not hessian.has_basis_products:
        return False
    problems, groups = _numbered(objective)[1].shape
    return affordable(objective, groups, problems)


def by_group_newton(
    hessian: Hessian, x: np.ndarray, gradient: np.ndarray, accuracy: float, enough: np.ndarray
) -> np.ndarray:
    """Until each problem's gap is `enough`, or its root has shrunk by the factor `accuracy`."""
    model = _Model(hessian, x, gradient)
    model.choose_radii()
    goal = np.maximum(accuracy**2 * model.gaps(), enough)
    for _ in range(MOST_ROUNDS):
        check_deadline()
        turned = model.turn_directions()
        model.choose_radii()
        if not np.any(turned & (model.gaps() > goal)):
            break
    return model.y.reshape(hessian.layout)


class _Model:
    """The point y and the quadratic's gradient there. Arrays have a row for each problem of a batch."""

    def __init__(self, hessian: Hessian, x: np.ndarray, gradient: np.ndarray) -> None:
        self.hessian = hessian
        self.groups, self.weights = _numbered(hessian.objective)
        self.free = self.weights[0] == 0
        size = len(self.groups)
        self.members = sp.csr_array((np.ones(size), (self.groups, np.arange(size))))
        self.y, self.gradient = x.reshape(-1, size).copy(), gradient.reshape(-1, size).copy()
        self.diagonal = hessian.diagonal.reshape(-1, size)
        self.most_products = 0  # that one Newton step has taken

    def _sums(self, entries: np.ndarray) -> np.ndarray:
        return (self.members @ entries.T).T

    def _norms(self, v: np.ndarray) -> np.ndarray:
        return np.sqrt(self._sums(v * v))

    def _spread(self, by_group: np.ndarray) -> np.ndarray:
        return by_group.take(self.groups, axis=1)

    def _times(self, v: np.ndarray) -> np.ndarray:
        return self.hessian.times(v.reshape(self.hessian.layout)).reshape(v.shape)

    def gaps(self) -> np.ndarray:
        """At the best radii, the duality gap is about what scaling the gradient to feasibility loses."""
        ratios = self._norms(self.gradient) / np.where(self.free, np.inf, self.weights)
        excess = np.maximum(ratios.max(axis=1) - 1, 0.0)
        return excess * np.vecdot(self.weights, self._norms(self.y))

    def choose_radii(self) -> None:
        """A group at 0 points down its gradient, and takes part if that could move it."""
        norms, slopes = self._norms(self.y), self._norms(self.gradient)
        taking_part = (norms > 0) | (slopes > self.weights) | self.free
        pointing = np.where(self._spread(norms > 0), self.y, -self.gradient)
        self.directions = pointing / self._spread(np.maximum(self._norms(pointing), 1e-300))
        self.directions[:, self.free[self.groups]] = 1.0
        self.radii = self._sums(self.y * self.directions)
        slopes = self._sums(self.gradient * self.directions) + self.weights
        problems = range(len(slopes))
        self.coarse = list(parallel_map(lambda k: self._solve_radii(k, taking_part[k], slopes[k]), problems))
        new = self.directions * self._spread(self.radii)
        self.gradient += self._times(new - self.y)
        self.y = new

    def _solve_radii(
        self, problem: int, marks: np.ndarray, slopes: np.ndarray
    ) -> tuple[np.ndarray, ActiveSet]:
        """For the groups that are marked. Returns their numbers, and the solver that holds their factor."""
        chosen = np.flatnonzero(marks)
        basis = self.members[chosen]
        basis.data = self.directions[problem, basis.indices]
        solver = ActiveSet(self.hessian.on_basis(basis, problem))
        none, radii = np.zeros(len(chosen)), self.radii[problem, chosen]
        bounds = Coordinates(none, none, np.where(self.free[chosen], -np.inf, 0.0), none + np.inf)
        solver.minimise(bounds, radii, slopes[chosen], 0.0, 0.0)
        self.radii[problem, chosen] = radii
        return chosen, solver

    def _across(self, v: np.ndarray) -> np.ndarray:
        """The part of v at right angles to each group's direction."""
        return v - self.directions * self._spread(self._sums(v * self.directions))

    def turn_directions(self) -> np.ndarray:
        """One damped Newton step on the groups that are not 0. True for each problem where it gained."""
        active = (self.radii > 0) | self.free
        face = self._spread(active)
        curvature = self._spread(self.weights / np.where(self.radii > 0, self.radii, np.inf))

        products, side = 0, int(face.sum(axis=1).max())

        def times(v: np.ndarray) -> np.ndarray:
            nonlocal products
            products += 1
            return face * self._times(v) + curvature * self._across(v)

        def deflated(residual: np.ndarray) -> np.ndarray:
            across = self._across(self._across(residual) / (self.diagonal + curvature))
            along = self._sums((residual - self._times(across)) * self.directions)
            for problem, (chosen, solver) in enumerate(self.coarse):
                rhs = along[problem, chosen]
                along[problem, chosen] = solver.solve_on(active[problem, chosen], solver.ridge, rhs)
            return across + self.directions * self._spread(along * active)

        slope = face * (self.gradient + self.directions * self._spread(self.weights))
        slow = self.most_products > max(FACTOR_PRODUCTS, side / ROWS_PER_PRODUCT)
        factors = slow and affordable(self.hessian.objective, side, len(face))
        step = conjugate_gradients(
            times, self._inverse(face, curvature) if factors else deflated, slope, FORCING
        )
        self.most_products = max(self.most_products, products)
        return self._search(-step)

    def _inverse(self, face: np.ndarray, curvature: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """Of the Newton step's matrix: the Hessian, plus each norm's `curvature` across its direction."""
        factors = []
        for problem, marks in enumerate(face):
            matrix = self.hessian.on_basis(sp.eye_array(len(marks), format="csr")[marks], problem)
            groups, directions = self.groups[marks], self.directions[problem, marks]
            across = np.eye(len(groups)) - np.outer(directions, directions) * (groups == groups[:, None])
            matrix += curvature[problem, marks, None] * across
            factors.append(Cholesky(matrix, np.maximum(matrix.diagonal(), self.diagonal[problem, marks])))

        def solve(residual: np.ndarray) -> np.ndarray:
            solution = np.zeros(residual.shape)
            for problem, (marks, factor) in enumerate(zip(face, factors, strict=True)):
                solution[problem, marks] = factor.solve(residual[problem, marks])
            return solution

        return solve

    def _search(self, step: np.ndarray) -> np.ndarray:
        """Halve the step until it descends. A group that it would take past 0 stops there."""
        norms, moved = self._norms(self.y), np.zeros(len(step), bool)
        for _ in range(HALVINGS):
            new = self.y + step
            new *= self._spread((self._sums(new * self.directions) > 0) | self.free)
            change = new - self.y
            response = self._times(change)
            growth = self._sums(change * (new + self.y)) / np.maximum(self._norms(new) + norms, 1e-300)
            rise = row_dots(self.gradient + response / 2, change) + row_dots(self.weights, growth)
            better = (rise[:, 0] < 0) & ~moved
            self.y[better] = new[better]
            self.gradient[better] += response[better]
            moved |= better
            if moved.all():
                break
            step = step / 2
        return moved
