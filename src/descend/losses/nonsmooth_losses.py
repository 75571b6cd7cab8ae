"""Losses made of two straight lines that meet at z = y, and their smoothed form."""

from dataclasses import dataclass, replace
from typing import Any

from descend.losses.loss_term import LossTerm
from descend.numerics import maths
from descend.numerics.arguments import real
from descend.numerics.maths import Values


class PiecewiseLinear(LossTerm):
    """The largest u (z - y) over the u within `dual_bounds`."""

    smooth = False
    straightens = True

    def value(self, y: Values, z: Values) -> Values:
        return self.derivative(y, z) * (z - y)

    def derivative(self, y: Values, z: Values) -> Values:
        lower, upper = self.dual_bounds(y)
        return maths.where(z > y, upper + 0 * z, maths.where(z < y, lower + 0 * z, 0.0))

    def curvature(self, y: Values, z: Values) -> Values:
        return 0 * y

    def conjugate(self, y: Values, u: Values) -> Values:
        return u * y

    def dual_step(self, y: float, z: float, u: float, reach: float) -> tuple[float, float]:
        lower, upper = self.dual_bounds(y)
        return min(max(u + (z - y) / max(reach, 1e-300), lower), upper), 0.0


class Hinge(PiecewiseLinear):
    """max(0, 1 - y z)"""

    name = "hinge"
    classifies = True

    def dual_bounds(self, y: Values) -> tuple[Values, Values]:
        return (-y - 1) / 2, (1 - y) / 2

    def smoothed(self, width: float) -> LossTerm:
        return Barrier(0.0, -0.5, 0.5, width)


@dataclass(frozen=True)
class Quantile(PiecewiseLinear):
    """max(tau (y - z), (1 - tau) (z - y)), which the tau quantile of y minimises."""

    tau: float = 0.5
    name = "quantile"
    of_residual = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "tau", real("the quantile loss's tau", self.tau))
        if not 0 < self.tau < 1:
            raise ValueError(f"the quantile loss's tau must lie strictly between 0 and 1, but is {self.tau}")

    def dual_bounds(self, y: Values) -> tuple[Values, Values]:
        return -self.tau, 1 - self.tau

    def smoothed(self, width: float) -> LossTerm:
        return Barrier(0.5 - self.tau, 0.0, 0.5, width)

    def best_constant(self, totals: Any) -> Any:
        return totals


@dataclass(frozen=True)
class Barrier(LossTerm):
    """A kink smoothed by a log barrier on u, whose range is `middle + tilt y`, give or take `reach`.

    Its derivative stays strictly inside that range, and leaves a duality gap of at most `width`.
    """

    middle: float
    tilt: float
    reach: float
    width: float
    name = "barrier"

    def value(self, y: Values, z: Values) -> Values:
        s = self.reach * (z - y) / self.width
        q = maths.sqrt(1 + s * s)
        return (self.middle + self.tilt * y) * (z - y) + self.width * (q - 1 - maths.log((1 + q) / 2))

    def derivative(self, y: Values, z: Values) -> Values:
        s = self.reach * (z - y) / self.width
        return self.middle + self.tilt * y + self.reach * s / (1 + maths.sqrt(1 + s * s))

    def curvature(self, y: Values, z: Values) -> Values:
        s = self.reach * (z - y) / self.width
        q = maths.sqrt(1 + s * s)
        return self.reach * self.reach / (self.width * q * (1 + q))

    def coercive(self) -> "Barrier":
        """For the hinge, tilted so that it rises again at margins beyond 100.

        A barrier falls without end on the flat side, which would drive a separating column to infinity.
        """
        return replace(self, tilt=self.tilt + self.width / 100) if self.tilt else self

    # A row's `place` is an estimate of its u at the optimum, scaled to run from -1 to 1.

    def curvature_given(self, y: Values, z: Values, place: Values) -> Values:
        """The primal-dual curvature. It is large for a row bound for the kink, even while that is far off."""
        s = self.reach * (z - y) / self.width
        far = (1 + maths.sqrt(1 + s * s) + abs(s)) / 2
        near, side = far / (2 * far - 1), maths.where(s > 0, place, -place)
        slack = far / maths.maximum(1 - side, 0.01 / far) + near / maths.maximum(1 + side, 0.01 / near)
        return self.reach * self.reach / (self.width * slack)

    def next_place(self, y: Values, u: Values, place: Values) -> Values:
        """The place of u, but only most of the way from the last one to an end."""
        wanted = (u - self.middle - self.tilt * y) / self.reach
        return maths.clip(wanted, 0.1 * (1 + place) - 1, 1 - 0.1 * (1 - place))
