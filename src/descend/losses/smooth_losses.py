"""Losses of one margin with a continuous derivative."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from descend.losses.loss_term import LossTerm
from descend.losses.nonsmooth_losses import Barrier
from descend.numerics import maths
from descend.numerics.arguments import real
from descend.numerics.maths import Values


class Squared(LossTerm):
    """(z - y)^2 / 2"""

    name = "squared"
    quadratic = True
    of_residual = True
    score = "rmse"
    dispersed = True
    curvature_bound = 1.0

    def value(self, y: Values, z: Values) -> Values:
        return (z - y) * (z - y) / 2

    def derivative(self, y: Values, z: Values) -> Values:
        return z - y

    def curvature(self, y: Values, z: Values) -> Values:
        return 0 * y + 1

    def conjugate(self, y: Values, u: Values) -> Values:
        return u * (y + u / 2)

    def dual_step(self, y: float, z: float, u: float, reach: float) -> tuple[float, float]:
        return (z - y + reach * u) / (1 + reach), 1.0

    def slack(self, y: Values, u: Values, usual: Any) -> Values:
        # The domain has no end, so any will do. With the curvature, a projection's matrix is the Hessian.
        return 0 * u + 1

    def best_constant(self, totals: Any) -> Any:
        return totals

    def saturated(self, y: np.ndarray, weights: np.ndarray, dispersion: float) -> np.ndarray:
        return np.log(weights / (2 * math.pi * dispersion)) / 2


class Logistic(LossTerm):
    """ln(1 + exp(-y z))"""

    name = "logistic"
    link = "logit"
    classifies = True
    attains_infimum = False
    curvature_bound = 0.25

    def value(self, y: Values, z: Values) -> Values:
        return maths.maximum(-y * z, 0.0) + maths.log1p(maths.exp(-abs(z)))

    def derivative(self, y: Values, z: Values) -> Values:
        tail = maths.exp(-abs(z))
        return -y * maths.where(y * z > 0, tail, 1.0) / (1 + tail)

    def curvature(self, y: Values, z: Values) -> Values:
        tail = maths.exp(-abs(z))
        return tail / ((1 + tail) * (1 + tail))

    def conjugate(self, y: Values, u: Values) -> Values:
        a = abs(u)
        return maths.xlogx(a) + (1 - a) * maths.log1p(-maths.minimum(a, 1 - 2.0**-53))

    def dual_bounds(self, y: Values) -> tuple[Values, Values]:
        return (-y - 1) / 2, (1 - y) / 2

    def best_constant(self, totals: Any) -> Any:
        return np.log(totals[1] / totals[0])

    def probabilities(self, z: np.ndarray) -> np.ndarray:
        logs = -self.value(1.0, np.column_stack([-z, z]) if z.ndim == 1 else z)
        shares = np.exp(logs - maths.row_maximum(logs))
        return shares / shares.sum(axis=1, keepdims=True)


class SquaredHinge(LossTerm):
    """max(0, 1 - y z)^2"""

    name = "squared_hinge"
    classifies = True
    straightens = True
    curvature_bound = 2.0

    def value(self, y: Values, z: Values) -> Values:
        shortfall = maths.maximum(1 - y * z, 0.0)
        return shortfall * shortfall

    def derivative(self, y: Values, z: Values) -> Values:
        return -2 * y * maths.maximum(1 - y * z, 0.0)

    def curvature(self, y: Values, z: Values) -> Values:
        return maths.where(y * z < 1, 2 * y * y, 0.0)

    def conjugate(self, y: Values, u: Values) -> Values:
        return u * (y + u / 4)

    def dual_bounds(self, y: Values) -> tuple[Values, Values]:
        return maths.where(y > 0, -math.inf * y, 0.0), maths.where(y > 0, 0.0, -math.inf * y)

    def dual_step(self, y: float, z: float, u: float, reach: float) -> tuple[float, float]:
        shortfall = maths.maximum(1 - y * (z + reach * u), 0.0)
        return -2 * y * shortfall / (1 + 2 * reach), 2.0 * (shortfall > 0)

    def best_constant(self, totals: Any) -> Any:
        return totals[1] - totals[0]


@dataclass(frozen=True)
class Huber(LossTerm):
    """(z - y)^2 / 2 where |z - y| <= delta, and growing at the slope delta beyond."""

    delta: float = 1.0
    name = "huber"
    straightens = True
    of_residual = True
    curvature_bound = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "delta", real("the Huber loss's delta", self.delta, positive=True))

    def value(self, y: Values, z: Values) -> Values:
        u = self.derivative(y, z)
        return u * (z - y - u / 2)

    def derivative(self, y: Values, z: Values) -> Values:
        return maths.clip(z - y, -self.delta, self.delta)

    def curvature(self, y: Values, z: Values) -> Values:
        return maths.where(abs(z - y) < self.delta, 0 * y + 1, 0.0)

    def conjugate(self, y: Values, u: Values) -> Values:
        return u * (y + u / 2)

    def dual_bounds(self, y: Values) -> tuple[Values, Values]:
        return -self.delta, self.delta

    def slack(self, y: Values, u: Values, usual: Any) -> Values:
        # Where residuals are far below delta, moves as long as the domain would swamp them.
        return maths.minimum(super().slack(y, u, usual), usual + 0 * u)

    def smoothed(self, width: float) -> LossTerm:
        # Seen from residuals beyond delta, this loss is a kink, with curvature in too few columns.
        return Barrier(0.0, 0.0, self.delta, width) if width > self.delta**2 / 5 else self

    def best_constant(self, totals: Any) -> Any:
        return totals
