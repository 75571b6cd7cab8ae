"""A user's own loss."""

import contextlib
import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from descend.losses.loss_term import LossTerm
from descend.numerics.arguments import real

RowFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]
FAR = 1e12  # a margin, relative to its target, at which the derivative shows the end of its range
# Wide enough for functions that compute in float32.
TOLERANCE, NOISE = 1e-3, 1e-6


class Loss(LossTerm):
    """A convex, differentiable loss in plain NumPy. Each function maps arrays to an array, row by row.

    value(y, z), derivative(y, z): the loss of target y at margin z, and its derivative in z.
    curvature: the second derivative as a function of (y, z), or a number that bounds it.
    conjugate(y, u): the supremum of u z - value(y, z) over z, for u in the derivative's range.
        With it, fits are certified.
    """

    name = "custom"
    compiled = False
    infimum = -math.inf
    attains_infimum = False

    def __init__(
        self,
        value: RowFunction,
        derivative: RowFunction,
        curvature: RowFunction | float | None = None,
        conjugate: RowFunction | None = None,
    ) -> None:
        given = {"value": value, "derivative": derivative}
        given |= {"curvature": curvature} if callable(curvature) else {}
        given |= {} if conjugate is None else {"conjugate": conjugate}
        for name, function in given.items():
            if not callable(function):
                raise TypeError(f"the loss's {name} must be a function, not {function!r}")
        self._functions, self._convex = given, True
        bounded = curvature is not None and not callable(curvature)
        self._bound = real("the loss's curvature", curvature, positive=True) if bounded else None

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    @property
    def curvature_bound(self) -> float | None:
        return self._bound

    @property
    def convex(self) -> bool:
        return self._convex

    @property
    def has_conjugate(self) -> bool:
        return self.convex and "conjugate" in self._functions

    def _call(self, name: str, y: np.ndarray, z: np.ndarray) -> np.ndarray:
        result = np.asarray(self._functions[name](y, z), dtype=float)
        if result.shape != z.shape and not (name == "curvature" and result.ndim == 0):
            raise ValueError(f"the loss's {name} returned shape {result.shape} for arrays of shape {z.shape}")
        return np.broadcast_to(result, z.shape)

    def value(self, y: np.ndarray, z: np.ndarray) -> np.ndarray:
        return self._call("value", y, z)

    def derivative(self, y: np.ndarray, z: np.ndarray) -> np.ndarray:
        return self._call("derivative", y, z)

    def curvature(self, y: np.ndarray, z: np.ndarray) -> np.ndarray:
        if "curvature" in self._functions:
            return self._call("curvature", y, z)
        nudge = 1e-5 * (1 + np.abs(z))
        return np.maximum(self.derivative(y, z + nudge) - self.derivative(y, z - nudge), 0) / (2 * nudge)

    def conjugate(self, y: np.ndarray, u: np.ndarray) -> np.ndarray:
        lower, upper = self.domain(y)
        return np.where((u < lower) | (u > upper), math.inf, self._call("conjugate", y, u))

    def domain(self, y: np.ndarray) -> Any:
        """Derivatives that are attained. Beyond them, the conjugate's formula may give a false bound."""
        ends = np.array([[-math.inf], [math.inf]])
        with np.errstate(all="ignore"), contextlib.suppress(ArithmeticError, ValueError):
            found = np.array([self.derivative(y, side * FAR * (1 + np.abs(y))) for side in (-1, 1)])
            ends = np.where(found[0] > found[1], ends, np.where(np.isnan(found), ends, found))
        return ends

    def slack(self, y: np.ndarray, u: np.ndarray, usual: Any) -> np.ndarray:
        # The end of an unbounded domain is only as far as `FAR` reaches, and moves that long would swamp u.
        return np.minimum(super().slack(y, u, usual), usual)

    def check_targets(self, y: np.ndarray) -> None:
        """Try the functions on some targets: a wrong derivative or conjugate would certify falsely."""
        y = y.ravel()
        y = y[:: 1 + len(y) // 64]
        z = np.linspace(-0.9, 1.1, len(y))
        value, u = self.value(y, z), self.derivative(y, z)
        for name, result in (("value", value), ("derivative", u)):
            if np.isnan(result).any():
                row = int(np.argmax(np.isnan(result)))
                raise ValueError(f"the loss's {name} returned NaN at y = {y[row]:g}, z = {z[row]:g}")
        if self.has_conjugate:
            error = np.abs(value + self.conjugate(y, u) - u * z)
            wrong = ~(error <= 1e-7 * (1 + np.abs(value) + np.abs(u * z) + np.abs(u * y)))
            if wrong.any():
                row = int(np.argmax(wrong))
                raise ValueError(
                    f"the loss's conjugate does not match its value and derivative: at y = {y[row]:g}, "
                    f"z = {z[row]:g}, value + conjugate(y, derivative) is {error[row]:g} from z * derivative"
                )
        # A probe may leave the functions' domain, and then shows nothing.
        with np.errstate(all="ignore"), contextlib.suppress(ArithmeticError, ValueError):
            self._probe(np.tile(y, 3), np.concatenate([z, y + z, y + 8 * z]))

    def _probe(self, y: np.ndarray, z: np.ndarray) -> None:
        """Warn of what short moves from these margins contradict, and stop relying on it."""
        ends = [z + side * 1e-3 * (1 + np.abs(z)) for side in (-1, 1)]
        (before, after), (left, right) = ([f(y, end) for end in ends] for f in (self.value, self.derivative))
        length, size = ends[1] - ends[0], np.abs(left) + np.abs(right)
        slope, bend = (after - before) / length, (right - left) / length
        noise = NOISE * (size + np.abs(bend) * (np.abs(y) + np.abs(z)) + 1) / length
        blur = TOLERANCE * size + noise * length + NOISE * (1 + np.abs(before) + np.abs(slope * y)) / length

        def warned(wrong: np.ndarray, finding: str, figures: np.ndarray) -> bool:
            if wrong.any():
                row = int(np.argmax(wrong))
                warnings.warn(f"{finding} {figures[row]:.4g} at y = {y[row]:g}, z = {z[row]:g}", stacklevel=2)
            return bool(wrong.any())

        mismatch = np.abs(slope - (left + right) / 2) > np.abs(right - left) + blur
        if warned(mismatch, "the loss's derivative does not match its value, whose slope is", slope):
            self._convex, self._bound = False, None
        if warned(bend < -noise, "the loss is not convex: its curvature is", bend):
            self._convex = False
        limit = (self._bound or math.inf) * (1 + TOLERANCE) + noise
        if warned(np.abs(bend) > limit, "the loss's curvature is beyond its declared bound: it is", bend):
            self._bound = None
