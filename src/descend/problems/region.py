"""A lower bound for a convex objective: the least of a tangent plane plus the penalty, where a minimiser is.

On a bounded set that is the Frank-Wolfe gap (Jaggi, 2013).
"""

import math

import numpy as np
import scipy.sparse as sp

from descend.numerics.rounding import sum_error
from descend.objective import Evaluation
from descend.penalties.constraints import Box, Coupling, Simplex
from descend.problems.problem import Problem

RESOLVED = 1e-6  # of the gap from one plane: the least unit of height in the search for weights
NEAR = 1e-2  # of a ball's radius: how far its tangent planes are trusted to stand for it


class Region:
    """The constraint's set if that is `bounded`, and the ball of a finite `radius` about the start."""

    def __init__(self, problem: Problem, start: np.ndarray, bounded: bool, radius: float) -> None:
        self.problem, self.start, self.bounded, self.radius = problem, start, bounded, radius
        self.highest = -math.inf  # of the bounds so far. A point below it refutes the declarations

    def lower_bound(self, at: Evaluation, sizes: np.ndarray | None = None) -> float:
        """If the gradient is a mean, `sizes` is that of the absolute values, which its rounding goes by."""
        rounding = self.problem.rounding + sum_error(at.x.size)
        errors = rounding * (np.abs(at.gradient) if sizes is None else sizes)
        drop = self._drop_on_the_set(at, errors) if self.bounded else math.inf
        if self.radius < math.inf:
            drop = min(drop, self._drop_in_the_ball(at, errors, rounding))
        if not math.isfinite(drop):
            return -math.inf
        # A function that computes in float32 saw its point only to rounding.
        heights = abs(at.objective) + abs(drop) + 2 * abs(self.problem.nonsmooth_value(at.x))
        bound = at.objective - max(drop, 0.0) - rounding * heights - float(np.vdot(errors, np.abs(at.x)))
        self.highest = max(self.highest, bound)
        return bound

    def _drop_on_the_set(self, at: Evaluation, errors: np.ndarray) -> float:
        """The most that the plane and l1 fall from x, for a gradient that is off by up to `errors`."""
        terms, x, gradient = self.problem.terms, at.x, at.gradient
        assert terms
        constraint = terms.constraint
        if isinstance(constraint, Box):  # each entry falls most at a bound, or at l1's kink
            ends = constraint.lower, constraint.upper, constraint.project(0 * x)
            falls = [gradient * (x - y) + errors * abs(x - y) + terms.l1 * (abs(x) - abs(y)) for y in ends]
            return float(np.max(falls, axis=0).sum())
        here = float(np.vdot(gradient, x) + np.vdot(errors, np.abs(x))) + terms.nonsmooth_value(x)
        return here + constraint.support(-gradient, terms.l1) + constraint.support(errors, 0.0)

    def _drop_in_the_ball(self, at: Evaluation, errors: np.ndarray, rounding: float) -> float:
        """A proximal step ends where the penalty's subgradient is known, so that it too becomes a plane."""
        problem, x, norm = self.problem, at.x, np.linalg.norm
        # Far from the start, a run has cast doubt on the radius.
        radius = max(self.radius, 2 * float(norm(x - self.start)))
        end, slope, drop, error = x, at.gradient, 0.0, norm(errors)
        if problem.proximal:
            here = problem.nonsmooth_value(x)
            step = radius / (float(norm(at.gradient) + abs(here) / (norm(x) or 1.0)) or 1.0)
            end = problem.prox(x - step * at.gradient, step)
            slope, there = (x - end) / step, problem.nonsmooth_value(end)
            drop = float(np.vdot(at.gradient, x - end)) + here - there + rounding * abs(there)
            error += rounding * (norm(x) + norm(end)) / step
        drop += float(np.vdot(slope, end - self.start) + radius * norm(slope))
        return drop + float(4 * error * (radius + norm(end - x)))

    def weights(self, x: np.ndarray, depths: np.ndarray, slopes: np.ndarray, gap: float) -> np.ndarray:
        """For the mean of these planes that gives the best bound: the multipliers of Kelley's (1960) LP.

        Its variables are the changes of x's positive and negative parts, and last the height.
        """
        from scipy.optimize import linprog  # slow to import, and rarely needed

        terms = self.problem.terms
        assert terms
        constraint, flat = terms.constraint, x.ravel()
        linear, absolute, quadratic, limit = constraint.coupling or Coupling(0.0, 0.0, 0.0, 0.0)
        reach = min(self.radius, NEAR * constraint.size(x.shape) if quadratic else math.inf)
        low, high = (
            np.maximum(constraint.lower, x - reach).ravel(),
            np.minimum(constraint.upper, x + reach).ravel(),
        )
        parts = np.maximum(np.r_[flat, -flat], 0.0)
        bounds = np.maximum(np.c_[np.r_[low, -high], np.r_[high, -low]], 0.0) - parts[:, None]
        rows = constraint.rows(np.arange(x.size).reshape(x.shape))
        member = sp.csr_array((np.ones(x.size), rows.ravel(), np.arange(0, x.size + 1, rows.shape[1])))
        normal = linear + quadratic * flat
        coupled = sp.hstack([member * (absolute + normal), member * (absolute - normal)])
        room = limit - member @ (linear * flat + absolute * np.abs(flat) + quadratic * flat * flat / 2)
        if isinstance(constraint, Simplex):
            coupled, room = sp.vstack([coupled, -coupled]), np.r_[0 * room, 0 * room]
        # The solver's tolerances are absolute, so heights and variables get units in which they are near 1.
        unit, steepest = max(np.median(depths), RESOLVED * gap), np.tile(np.abs(slopes).max(axis=0), 2)
        scales = 1 / np.where(steepest, steepest, steepest.max() or 1.0)
        matrix = sp.block_array(
            [
                [np.c_[slopes, -slopes] * scales, -np.ones((len(depths), 1))],
                [coupled * scales / scales.max(), None],
            ]
        )
        found = linprog(
            np.r_[np.tile((terms.l1 + 0 * x).ravel(), 2) * scales, 1.0],
            matrix,
            np.r_[depths, np.maximum(room, 0.0) / scales.max()] / unit,
            bounds=np.r_[bounds / (scales[:, None] * unit), [[-math.inf, math.inf]]],
            options={"dual_feasibility_tolerance": 1e-10, "presolve": False},
        )
        return np.maximum(-found.ineqlin.marginals[: len(depths)], 0.0) if found.success else 0 * depths
