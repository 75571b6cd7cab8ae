"""Sets that the coefficients must lie in."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from descend.numerics.arguments import real, whole

# A projection lands on its set only to rounding.
SLACK = 1e-12
LARGEST_RADIUS = 1e150  # of a ball, whose square must not overflow
NEWTON_STEPS = 50  # at most, for a ball's multiplier. A few are the rule


class Coupling(NamedTuple):
    """The one condition that ties coordinates together: the sum of a w + b |w| + c w^2 / 2 meets a limit."""

    linear: float
    absolute: float
    quadratic: float
    limit: float

    def gradient(self, w: np.ndarray) -> np.ndarray:
        return self.linear + self.absolute * np.sign(w) + self.quadratic * w

    def excess(self, w: np.ndarray) -> float:
        return (
            float(np.sum(self.linear * w + self.absolute * np.abs(w) + self.quadratic * w * w / 2))
            - self.limit
        )


def soft_threshold(w: np.ndarray, threshold: Any) -> np.ndarray:
    return w - np.minimum(np.maximum(w, -threshold), threshold)


def _level(values: np.ndarray, total: float) -> float:
    """The t at which the parts of `values` above t add up to `total`."""
    falling = np.sort(values, axis=None)[::-1]
    return float(np.max((np.cumsum(falling) - total) / np.arange(1, falling.size + 1)))


def _filled(values: np.ndarray, steps: Any, upper: Any, total: float) -> np.ndarray:
    """In each row, clip(values - t steps, 0, upper) for the t at which that adds up to `total`.

    The sum is linear between the t's at which an entry leaves 0 or reaches its cap. Bisection finds the two
    that enclose the total, and a mean of their points meets it however far away the values are.
    """
    enters = values / steps
    if np.min(upper) >= total:  # without caps, Michelot's (1986) method is quicker, if it keeps its digits
        kept, count = np.ones(values.shape, bool), values.size + 1
        while np.count_nonzero(kept) < count:
            weights, count = steps * kept, int(np.count_nonzero(kept))
            level = (np.vecdot(weights, enters) - total) / np.maximum(weights.sum(axis=1), 1e-300)
            kept &= enters > level[:, None]
        found = np.where(kept, weights * (enters - level[:, None]), 0.0)
        if np.abs((shares := found.sum(axis=1) / total) - 1).max() < SLACK:
            return found / shares[:, None]
    full = enters - upper / steps
    levels = -np.sort(-np.hstack([np.full((len(values), 1), math.inf), enters, full]))
    rows = np.arange(len(values))

    def point(places: np.ndarray) -> np.ndarray:
        t = levels[rows, places, None]
        return np.where(t <= full, upper, np.minimum(steps * np.maximum(enters - t, 0.0), upper))

    low, high = 0 * rows, 0 * rows + levels.shape[1] - 1
    for _ in range(levels.shape[1].bit_length()):
        middle = (low + high) // 2
        short = point(middle).sum(axis=1) < total
        low, high = np.where(short, middle, low), np.where(short, high, middle)
    less, more = point(low), point(high)
    missing, room = total - less.sum(axis=1), (more - less).sum(axis=1)
    return np.minimum(less + (missing / np.where(room, room, 1.0))[:, None] * (more - less), more)


def _bound(name: str, given: Any, unbounded: float) -> Any:
    """A float or an array. A dict, or a list of unlike arrays, is kept until x0 shows its structure."""
    listed = isinstance(given, list | tuple)
    try:
        filled = [unbounded if end is None else end for end in given] if listed else given
        bound = np.array(unbounded if given is None else filled, dtype=float)
    except (TypeError, ValueError):
        if isinstance(given, Mapping) or (listed and not any(isinstance(end, str) for end in given)):
            return given
        raise TypeError(f"{name} must be numbers, not {given!r}") from None
    if np.isnan(bound).any() or (bound == -unbounded).any():
        raise ValueError(f"{name} holds NaN or {-unbounded}")
    return bound if bound.ndim else float(bound)


class Constraint:
    """Bounds on each coordinate, and at most one coupling, which `rows` may repeat."""

    lower: Any = -math.inf
    upper: Any = math.inf
    coupling: Any = None  # a `Coupling`
    on_equality: ClassVar[bool] = False

    def rows(self, w: np.ndarray) -> np.ndarray:
        """w as a matrix with a row for each set of entries that the coupling ties."""
        return w.reshape(1, -1)

    def project(self, w: np.ndarray, steps: Any = None) -> np.ndarray:
        """The nearest point of the set. With `steps`, each squared distance is divided by its entry's."""
        raise NotImplementedError

    def multiplier(self, w: np.ndarray) -> float:
        """The coupling's Lagrange multiplier in the projection of w."""
        return 0.0

    def support(self, v: np.ndarray, l1: Any) -> float:
        """The largest v.w - sum(l1 |w|) on a set with a coupling."""
        raise NotImplementedError

    def on_columns(self, columns: np.ndarray) -> "Constraint":
        """The set of these columns' coefficients, with the others at 0."""
        return self

    def size(self, shape: tuple[int, ...]) -> float:
        """The largest Euclidean norm on the set."""
        raise NotImplementedError

    def smallest(self, sizes: np.ndarray) -> np.ndarray:
        """The point of the set with the least sum of sizes * w^2."""
        return self.project(np.zeros(sizes.shape))

    def check_shape(self, shape: tuple[int, ...]) -> None:
        """Raise ValueError if the set has no point of this shape."""

    def contains(self, w: np.ndarray) -> bool:
        return bool(np.linalg.norm(self.project(w) - w) <= SLACK * np.linalg.norm(w))


@dataclass(frozen=True, eq=False)
class Box(Constraint):
    """lower <= w <= upper. Each is a number, or an array with one for each coefficient; None is no bound.

    For your own objective, each may also have the structure of x0.
    """

    lower: Any = -math.inf
    upper: Any = math.inf

    def __post_init__(self) -> None:
        for name, unbounded in (("lower", -math.inf), ("upper", math.inf)):
            object.__setattr__(self, name, _bound(f"the box's {name} bound", getattr(self, name), unbounded))
        if not all(isinstance(end, float | np.ndarray) for end in (self.lower, self.upper)):
            return
        if np.ndim(self.lower) and np.ndim(self.upper) and self.lower.shape[-1] != self.upper.shape[-1]:
            raise ValueError(f"the box's bounds have shapes {self.lower.shape} and {self.upper.shape}")
        if np.any(crossed := self.lower > self.upper):
            raise ValueError(f"the box's lower bound is above its upper bound at index {np.argmax(crossed)}")

    def project(self, w: np.ndarray, steps: Any = None) -> np.ndarray:
        return np.clip(w, self.lower, self.upper)

    def on_columns(self, columns: np.ndarray) -> "Box":
        return Box(*(end[..., columns] if np.ndim(end) else end for end in (self.lower, self.upper)))

    def size(self, shape: tuple[int, ...]) -> float:
        return float(np.linalg.norm(np.broadcast_to(np.maximum(-self.lower, self.upper), shape)))

    def check_shape(self, shape: tuple[int, ...]) -> None:
        for bound in (self.lower, self.upper):
            if not isinstance(bound, float | np.ndarray):
                raise TypeError(f"the box's bounds must be numbers, not {bound!r:.80}")
            if np.shape(bound) not in ((), shape, shape[-1:]):
                raise ValueError(
                    f"the box's bounds have shape {np.shape(bound)}, but the coefficients {shape}"
                )


@dataclass(frozen=True)
class _NormBall(Constraint):
    radius: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "radius", real("the radius", self.radius, positive=True))

    def size(self, shape: tuple[int, ...]) -> float:
        return self.radius


class Ball(_NormBall):
    """The Euclidean norm of w is at most `radius`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.radius > LARGEST_RADIUS:
            raise ValueError(f"the radius is {self.radius:g}, and the limit is {LARGEST_RADIUS:g}")

    @property
    def coupling(self) -> Coupling:
        return Coupling(0.0, 0.0, 1.0, self.radius**2 / 2)

    def multiplier(self, w: np.ndarray) -> float:
        return max(float(np.linalg.norm(w)) / self.radius - 1, 0.0)

    def project(self, w: np.ndarray, steps: Any = None) -> np.ndarray:
        if steps is not None:  # Newton's method on 1 / |y|, as for a trust region (Moré and Sorensen, 1983)
            y, multiplier = w, 0.0
            for _ in range(NEWTON_STEPS):
                if not (excess := self.multiplier(y)) > SLACK:
                    break
                multiplier += excess * np.sum(y * y) / np.sum(y * y * steps / (1 + multiplier * steps))
                y = w / (1 + multiplier * steps)
            w = y
        return w / (1 + self.multiplier(w))

    def support(self, v: np.ndarray, l1: Any) -> float:
        return self.radius * float(np.linalg.norm(soft_threshold(v, l1)))


class L1Ball(_NormBall):
    """The sum of |w| is at most `radius`."""

    @property
    def coupling(self) -> Coupling:
        return Coupling(0.0, 1.0, 0.0, self.radius)

    def multiplier(self, w: np.ndarray) -> float:
        return max(_level(np.abs(w), self.radius), 0.0)

    def project(self, w: np.ndarray, steps: Any = None) -> np.ndarray:
        if steps is not None and np.abs(w).sum() > self.radius:
            sizes = _filled(self.rows(np.abs(w)), self.rows(steps), self.radius, self.radius)
            return np.sign(w) * sizes.reshape(w.shape)
        # The second round removes what cancellation left in the first, when w is far away.
        for _ in range(2):
            w = soft_threshold(w, self.multiplier(w))
        return w

    def support(self, v: np.ndarray, l1: Any) -> float:
        return self.radius * max(float((np.abs(v) - l1).max()), 0.0)


@dataclass(frozen=True)
class Simplex(Constraint):
    """No entry of w is negative, and they sum to 1. Only your own objective takes the arguments.

    axis: they sum to 1 along this axis: with 1, in each row of a matrix.
    upper: a cap on the entries, given as a Box's bounds are.
    """

    axis: int | None = None
    upper: Any = None

    coupling = Coupling(1.0, 0.0, 0.0, 1.0)
    on_equality = True
    lower = 0.0

    def __post_init__(self) -> None:
        if self.axis is not None:
            object.__setattr__(self, "axis", whole("axis", self.axis, least=-64))
        object.__setattr__(self, "upper", _bound("the simplex's upper bound", self.upper, math.inf))

    @property
    def plain(self) -> bool:
        return self.axis is None and isinstance(self.upper, float) and self.upper >= 1

    def rows(self, w: np.ndarray) -> np.ndarray:
        if self.axis is None:
            return super().rows(w)
        return w.swapaxes(self.axis, -1).reshape(-1, w.shape[self.axis])

    def _caps(self, shape: tuple[int, ...]) -> np.ndarray:
        return self.rows(np.minimum(self.upper, np.ones(shape)))

    def check_shape(self, shape: tuple[int, ...]) -> None:
        if self.axis is not None and not -len(shape) <= self.axis < len(shape):
            raise ValueError(f"the simplex has axis={self.axis}, but x has shape {shape}")
        Box(self.lower, self.upper).check_shape(shape)
        if (most := self._caps(shape).sum(axis=1).min()) < 1 - SLACK:
            raise ValueError(f"the simplex is empty, since its upper bounds sum to {most:g}")

    def multiplier(self, w: np.ndarray) -> float:
        return _level(w, 1.0)

    def project(self, w: np.ndarray, steps: Any = None) -> np.ndarray:
        if steps is None and self.plain:
            w = w - np.max(w)
            w = np.maximum(w - self.multiplier(w), 0.0)
            return w / w.sum()
        found = _filled(self.rows(w), 1.0 if steps is None else self.rows(steps), self._caps(w.shape), 1.0)
        if self.axis is None:
            return found.reshape(w.shape)
        return found.reshape(w.swapaxes(self.axis, -1).shape).swapaxes(self.axis, -1).copy()

    def support(self, v: np.ndarray, l1: Any) -> float:
        if self.plain:
            return float((v - l1).max())
        # The largest entries are filled first. Any level gives an upper bound, and the last one's is exact.
        values, caps = self.rows(v - l1), self._caps(v.shape)
        order, rows = np.argsort(-values), np.arange(len(values))
        last = (np.take_along_axis(caps, order, 1).cumsum(axis=1)[:, :-1] < 1).sum(axis=1)
        level = values[rows, order[rows, last], None]
        return float(level.sum() + np.sum(caps * np.maximum(values - level, 0.0)))

    def smallest(self, sizes: np.ndarray) -> np.ndarray:
        shares = 1 / np.maximum(sizes, 1e-200)
        return shares / shares.sum()

    def size(self, shape: tuple[int, ...]) -> float:
        return 1.0 if self.axis is None else math.sqrt(math.prod(shape) / shape[self.axis])
