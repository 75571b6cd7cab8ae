"""The elastic net (Zou and Hastie, 2005), of which the lasso and ridge are cases, within a constraint."""

import math
from typing import Any

import numpy as np

from descend.penalties.constraints import Coupling, soft_threshold
from descend.penalties.penalty import Coordinates, PenaltyTerm


class ElasticNet(PenaltyTerm):
    """The sum of l1 |w| + l2 w^2 / 2."""

    like_the_lasso = True

    def nonsmooth_value(self, w: np.ndarray) -> Any:
        return self.total(self.l1 * np.abs(w))

    def nonsmooth_change(self, w: np.ndarray, new: np.ndarray) -> Any:
        return self.total(self.l1 * (np.abs(new) - np.abs(w)))

    def prox(self, w: np.ndarray, step: Any) -> np.ndarray:
        shrunk = self._shrunk(w, step)
        return self.constraint.project(shrunk) if self.constrained else shrunk

    def _shrunk(self, w: np.ndarray, step: Any) -> np.ndarray:
        """What l1 does before the projection. On a simplex it is linear."""
        if not self.sparsifies:
            return w
        return w - step * self.l1 if self.constraint.on_equality else soft_threshold(w, step * self.l1)

    def dual_norms(self, v: np.ndarray) -> np.ndarray:
        return np.abs(v)

    def coordinates(self) -> Coordinates:
        return Coordinates(self.l1, self.l2, self.constraint.lower, self.constraint.upper)

    @property
    def screens(self) -> bool:
        constraint = self.constraint
        if not self.constrained:
            return self.sparsifies
        by_ball = constraint.coupling is not None and constraint.coupling.absolute > 0
        return (self.sparsifies or by_ball) and self.allows_zero

    def entry_levels(self, v: np.ndarray, w: np.ndarray) -> Any:
        if not self.constrained:
            return self.l1
        if coupling := self.constraint.coupling:
            # An l1 ball's multiplier adds to l1, and shows in the coefficients that are in use.
            spare = (np.abs(v) - self.l2 * np.abs(w) - self.l1)[w != 0]
            return self.l1 + coupling.absolute * max(float(spare.min()), 0.0) if len(spare) else self.l1
        blocked = np.where(v > 0, self.constraint.upper, self.constraint.lower) == 0
        return np.where(blocked, np.inf, self.l1)

    def conjugate(self, v: np.ndarray) -> Any:
        coupling = self.constraint.coupling
        if coupling and not self.most_curvature:
            return self.constraint.support(v, self.l1)
        if coupling:
            # Any multiplier gives an upper bound, so an error in it cannot make this too small.
            return self._relaxed(v, coupling, self._multiplier(v, coupling))[0]
        if not self.constrained and not self.most_curvature:
            return np.where((np.abs(v) > self.l1).any(axis=self.axis), np.inf, 0.0)[()]
        if not self.constrained and self.least_curvature:
            excess = self._shrunk(v, 1.0)
            if isinstance(self.l2, float):
                return self.dot(excess, excess) / (2 * self.l2)
            return self.dot(excess, excess / self.l2) / 2
        return self._within_bounds(v, self.l1, self.l2)[0]

    def _within_bounds(self, v: np.ndarray, l1: Any, l2: Any) -> tuple[Any, np.ndarray]:
        """The conjugate of these weights between the constraint's bounds, and where it is attained."""
        excess = soft_threshold(v, l1)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            best = np.clip(np.where(excess, excess / l2, 0.0), self.constraint.lower, self.constraint.upper)
            gains = v * best - l1 * np.abs(best) - l2 / 2 * best**2
        return self.total(np.where(np.isinf(best), np.inf, gains)), best

    def _relaxed(self, v: np.ndarray, coupling: Coupling, multiplier: float) -> tuple[float, np.ndarray]:
        """`_within_bounds`, with the coupling moved into the objective by a Lagrange multiplier."""
        l1 = self.l1 + multiplier * coupling.absolute
        l2 = self.l2 + multiplier * coupling.quadratic
        value, best = self._within_bounds(v - multiplier * coupling.linear, l1, l2)
        return value + multiplier * coupling.limit, best

    def _multiplier(self, v: np.ndarray, coupling: Coupling) -> float:
        """The multiplier at which the relaxed maximiser meets the coupling."""
        if self.least_curvature == self.most_curvature:
            l2 = self.most_curvature
            return l2 * self.constraint.multiplier(self._shrunk(v / l2, 1 / l2))
        # The excess falls as the multiplier grows, so bisect.
        slope = float(np.linalg.norm(v) + np.max(self.l1))
        low = -(slope + self.most_curvature) if self.constraint.on_equality else 0.0
        high = slope / math.sqrt(2 * coupling.limit) if coupling.quadratic else slope
        for _ in range(100):
            middle = (low + high) / 2
            best = self._relaxed(v, coupling, middle)[1]
            if np.isfinite(best).all() and coupling.excess(best) <= 0:
                high = middle
            else:
                low = middle
        return high
