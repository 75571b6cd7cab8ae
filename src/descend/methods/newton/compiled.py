"""Exact Newton steps on small data, two kernel calls each. NumPy's overhead would be ten times the work.

They prove nothing, and may give up: they only find the start of the loop in `method.py`.
"""

import math
from collections.abc import Generator

import numpy as np

from descend.data.meter import spend
from descend.kernels.small_newton import Model, step_and_model
from descend.linalg.active_set import ActiveSet
from descend.methods.protocol import Iterate, Run
from descend.numerics.rounding import EPSILON
from descend.objective import UNKNOWN, LinearValue
from descend.penalties.penalty import Coordinates
from descend.problems.linear import LinearProblem

MOST_STEPS = 30
# Convergence is quadratic, so a step that gains this share of the gap allowed is the last to change a digit.
LAST_GAIN = 1e-4
ENOUGH_GAIN = 0.1  # and after one that gains this, the plain gap is closed


def steps(
    problem: LinearProblem, x: np.ndarray, run: Run, tol: float
) -> Generator[Iterate, None, tuple[np.ndarray, int]]:
    """Returns the last point, and the steps to it that have not been yielded."""
    newton = _Newton(problem, min(tol, 1e-6) * (ENOUGH_GAIN if run.warm.shared else LAST_GAIN))
    if problem.batch:
        points = newton.centred(x)
        trends = np.diff(points, axis=0) * (not problem.penalty.constrained)
        for k in range(len(points)):
            if k:  # along a path, the last strength's solution corrects the next one's guess
                guess = points[k - 1] + trends[k - 1]
                points[k] = guess * (guess * points[k - 1] > 0)
            for _ in newton.solve(k, points[k], 1 / len(points)):
                pass
        return newton.uncentred(points), 1
    point, taken = newton.centred(x), 0
    for objective in newton.solve(0, point, 1.0):
        at = LinearValue(newton.uncentred(point), objective, UNKNOWN, objective)
        yield Iterate(at.x, taken, True, at, -math.inf)
        taken = 1
    return newton.uncentred(point), taken


class _Newton:
    """It works on a transposed copy of the centred columns, with the intercept's ones last."""

    def __init__(self, problem: LinearProblem, last_gain: float) -> None:
        data, side = problem.local_data, problem.shape[-1]
        self.problem, self.rows, self.last_gain = problem, data.whole, last_gain
        self.centre = data.means[:-1] * problem.intercept
        self.columns = np.empty((side, data.rows))
        np.subtract(data.matrix.to_dense().T, self.centre[:, None], out=self.columns[: data.width])
        self.columns[data.width :] = 1.0
        self.sizes = data.squares[:side] + 1e-200
        self.pieces = np.zeros((math.prod(data.outputs), 4, side))
        self.pieces[:, 2], self.pieces[:, 3] = -np.inf, np.inf
        for place, piece in enumerate(problem.penalty.coordinates() or ()):
            self.pieces[:, place, : data.width] = piece
        self.hessian, self.vectors = np.zeros((side, side)), np.empty((3, side))
        self.active_set, self.scratch = ActiveSet(self.hessian), np.empty((3, data.rows))

    def centred(self, x: np.ndarray, sign: int = 1) -> np.ndarray:
        x = x.copy()
        if self.problem.intercept:
            x[..., -1] += sign * (x[..., :-1] @ self.centre)
        return x

    def uncentred(self, x: np.ndarray) -> np.ndarray:
        return self.centred(x, -1)

    def solve(self, member: int, x: np.ndarray, share: float) -> Generator[float, None, None]:
        """Move x in place, and yield its objective after each step but the last. A pass counts as `share`."""
        rows, loss, active_set = self.rows, self.problem.loss, self.active_set
        columns, sizes = self.columns, self.sizes
        y, offset = (a if a.ndim == 1 else a[:, member].copy() for a in (rows.y, rows.offset))
        labels = y, rows.weights, offset
        penalty = Coordinates(*self.pieces[member])
        model = Model(x, self.vectors[0], self.vectors[1], self.hessian, self.vectors[2])
        modelled = penalty._replace(threshold=model.threshold)
        model.point[:] = x
        value, gain = math.inf, 0.0
        for _ in range(MOST_STEPS):
            spend(2 * share)  # the gradient and the Hessian
            goal = value, gain
            value = step_and_model(columns, sizes, loss, labels, penalty, model, self.scratch, goal)
            if not math.isfinite(value):
                return
            yield value
            active_set.clear()
            gain = active_set.by_active_set(modelled, model.point, model.gradient, EPSILON**2 * value)
            if gain <= self.last_gain * value:
                x[:] = model.point
                return
            if not gain <= 1e6 * value:  # the rows give some column no curvature
                return
