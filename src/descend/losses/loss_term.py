"""What every loss provides, and the parts that follow from the others."""

import dataclasses
import math
from typing import Any, ClassVar

import numpy as np

from descend.numerics import maths
from descend.numerics.maths import Values

# A dual step may leave this share of its first error, since the next epoch moves the row again.
DUAL_STEP_ERROR = 0.05


@dataclasses.dataclass(frozen=True)
class LossTerm:
    """A convex loss of a target y and a margin z, whose derivative is called u.

    `value`, `derivative`, `curvature`, `dual_bounds` and the dual steps use only arithmetic, `maths` and the
    class's float fields, so that NumPy, torch and the kernels all run the same lines.
    """

    name: ClassVar[str]
    classifies: ClassVar[bool] = False  # targets are labels, and reach the loss as -1 and +1
    per_class: ClassVar[bool] = False  # a margin for each class, and targets are class numbers
    smooth: ClassVar[bool] = True  # the derivative is continuous
    quadratic: ClassVar[bool] = False  # so one Hessian is exact everywhere
    straightens: ClassVar[bool] = False  # it has straight pieces, on which u stays at a bound
    of_residual: ClassVar[bool] = False  # it depends only on z - y
    link: ClassVar[str] = "identity"  # or "log" or "logit": what turns the modelled mean into the margin
    score: ClassVar[str] = "loss"  # how predictions of numbers are scored: or "rmse" or "deviance"
    dispersed: ClassVar[bool] = False  # its distribution has a scale of its own, beside the mean
    compiled: ClassVar[bool] = True
    infimum: ClassVar[float] = 0.0
    attains_infimum: ClassVar[bool] = True

    @property
    def curvature_bound(self) -> float | None:
        """The largest second derivative, or None where there is no bound."""
        return None

    @property
    def convex(self) -> bool:
        """False only for a user's loss that has shown otherwise."""
        return True

    @property
    def has_conjugate(self) -> bool:
        return True

    @property
    def spec(self) -> str:
        """The loss as the command line writes it, such as `huber:1.5`."""
        return ":".join([self.name, *map(repr, dataclasses.astuple(self))])

    def value(self, y: Values, z: Values) -> Values:
        raise NotImplementedError

    def derivative(self, y: Values, z: Values) -> Values:
        raise NotImplementedError

    def curvature(self, y: Values, z: Values) -> Values:
        raise NotImplementedError

    def conjugate(self, y: Values, u: Values) -> Values:
        """sup over z of u z - loss(y, z), for u within `dual_bounds`."""
        raise NotImplementedError

    def dual_bounds(self, y: Values) -> tuple[Values, Values]:
        """The range of the derivative."""
        return -math.inf, math.inf

    def dual_step(self, y: float, z: float, u: float, reach: float) -> tuple[float, float]:
        """Solve new = derivative(z - reach (new - u)) for one row. Returns it, and the curvature there.

        This is SDCA's coordinate step. It has no branches, so that several outputs can share a vector.
        Unless a loss has a closed form, it is two Newton steps, and NaN where the first falls short.
        """
        first = reach * (self.derivative(y, z) - u)
        margin = z - first / (1 + reach * self.curvature(y, z))
        new, curvature = self.derivative(y, margin), self.curvature(y, margin)
        excess = margin - z + reach * (new - u)
        lower, upper = self.dual_bounds(y)
        new = maths.clip(new - curvature * excess / (1 + reach * curvature), lower, upper)
        close = abs(excess) <= DUAL_STEP_ERROR * maths.minimum(abs(first), 1.0)
        return maths.where(close, new, math.nan), curvature

    def safeguarded_dual_step(self, y: float, z: float, u: float, reach: float) -> tuple[float, float]:
        """The same step where that fails, by Newton's method within a bracket."""
        margin, new, curvature = z, self.derivative(y, z), self.curvature(y, z)
        first = excess = reach * (new - u)
        low, high = min(z, z - first), max(z, z - first)
        for trial in range(40):
            if abs(excess) <= DUAL_STEP_ERROR * min(abs(first), 1.0):
                break
            margin -= excess / (1 + reach * curvature)
            # Newton's steps can cycle between two straight pieces, and crawl back from an overshoot.
            if trial and not (low < margin < high and abs(excess) < abs(first)):
                margin = (low + high) / 2
            new, curvature = self.derivative(y, margin), self.curvature(y, margin)
            excess = margin - z + reach * (new - u)
            low, high = (low, margin) if excess > 0 else (margin, high)
            if high - low <= 1e-14 * abs(z):
                break
        lower, upper = self.dual_bounds(y)
        return min(max(new - curvature * excess / (1 + reach * curvature), lower), upper), curvature

    def term_size(self, y: Values, u: Values) -> Values:
        """For each row, the size of what cancels inside `value` and `conjugate`, for rounding."""
        return abs(u * y)

    def smoothed(self, width: float) -> "LossTerm":
        """A smoothed loss for Newton's method, within about `width` of this one."""
        return self

    @property
    def needs_smoothing(self) -> bool:
        """Whether Newton's method starts on a smoothed loss."""
        return self.smoothed(math.inf) is not self

    def best_constant(self, totals: Any) -> Any:
        """A starting intercept, from the weighted mean target (for classes, the weight of each)."""
        return 0.0

    def check_targets(self, y: np.ndarray) -> None:
        """Raise ValueError for a target that the loss does not take."""

    def saturated(self, y: np.ndarray, weights: np.ndarray, dispersion: float) -> np.ndarray:
        """Each row's log-likelihood at a perfect fit, for a loss that is half a deviance."""
        return np.zeros(len(y))

    def predict(self, z: np.ndarray) -> np.ndarray:
        return z

    def probabilities(self, z: np.ndarray) -> np.ndarray | None:
        """A column for each class, where the loss models them."""
        return None

    # The rest treats all of a row's margins together, and is what a per-class loss replaces.

    def second_derivative(self, y: Values, z: Values, change: Values) -> Values:
        """How the derivative moves, to first order, when the margins move by `change`."""
        return self.curvature(y, z) * change

    def domain(self, y: Values) -> tuple[Values, Values]:
        """Where `conjugate` may be used."""
        return self.dual_bounds(y)

    def into_domain(self, y: Values, u: Values) -> Values:
        return maths.clip(u, *self.domain(y))

    def slack(self, y: Values, u: Values, usual: Any) -> Values:
        """At most the distance from u to the end of the domain, or `usual` where that has none."""
        lower, upper = self.domain(y)
        nearness = 1 / maths.maximum(u - lower, 0.0) + 1 / maths.maximum(upper - u, 0.0)
        return maths.where(nearness > 0, 1 / nearness, usual + 0 * u)

    def move_within(self, slack: Values, change: Values) -> Values:
        """A move of u that takes at most half of its slack, if no entry of `change` is beyond 1/4."""
        return slack * change

    def gap_slopes(self, y: Values, z: Values, u: Values, slack: Values) -> Values:
        """How fast conjugate(u) - u z can rise along such a move. It is convex, so chords bound that."""
        here, half = self.conjugate(y, u), slack / 2
        up, down = (self.conjugate(y, u + step) - here - step * z for step in (half, -half))
        return maths.where(half > 0, abs(maths.maximum(up, down)) / half, 0.0)

    def balance_totals(self, y: Values, u: Values, weights: Values) -> tuple[Values, Values]:
        """Two sums over the rows that are equal when the weighted sum of u is zero."""
        return weights @ maths.maximum(u, 0.0), -(weights @ maths.minimum(u, 0.0))

    def balanced(self, y: Values, u: Values, totals: tuple[Any, Any]) -> Values:
        """u with a weighted sum of zero, still in the domain: the heavier sign is scaled down."""
        lighter = np.minimum(*totals)
        positive, negative = (maths.like(u, lighter / np.maximum(total, 1e-300)) for total in totals)
        return u * maths.where(u > 0, positive, negative)
