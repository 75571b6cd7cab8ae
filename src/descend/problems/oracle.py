"""Calls a user's functions, checks what they return, and finds the gradient where none is given."""

import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from descend.numerics.maths import is_tensor
from descend.numerics.rounding import EPSILON, SINGLE_EPSILON
from descend.penalties.elastic_net import ElasticNet
from descend.problems.finite_differences import estimated_gradient
from descend.problems.layout import Layout, TreeLayout, returned_array
from descend.problems.problem import BadReturn, NotFinite

Functions = dict[str, Callable[..., Any]]
# Two answers at one point that differ by this share are random. Sums in float32 that threads add in any
# order differ by less.
REPEATABLE = 10 * SINGLE_EPSILON
REPEATS = 4  # calls at one point, to show that a function is random, or how much
EXACT_BITS = 16  # a gradient with no more digits, as one of signs or counts has, shows no rounding


def _fits_float32(number: float) -> bool:
    return not math.isfinite(number) or (math.frexp(number)[0] * 2**24).is_integer()


def _fits(array: np.ndarray, bits: int) -> bool:
    return not (np.frexp(array)[0] * 2**bits % 1).any()


class Oracle:
    """For a `value` and a `gradient` that are two functions. Further arguments are passed on to both."""

    exact = True  # the gradient is, to rounding
    derived = False  # the gradient comes from `value`, and so needs no check against it

    def __init__(self, functions: Functions, layout: Layout, terms: ElasticNet) -> None:
        self.functions, self.layout = functions, layout
        self.terms = terms  # l1 and a built-in constraint, for points in this layout
        self._single = True
        self._coarsest = EPSILON  # of the types that a gradient or a prox has come in
        self._single_slopes, self._rounded_slopes = True, False  # all fit float32; some use its last digits
        self.random = False  # the functions have been seen to answer differently at one point

    @property
    def epsilon(self) -> float:
        """The precision that `value` computes in. Its digits show that, whatever type it returns."""
        return max(self.layout.epsilon, SINGLE_EPSILON if self._single else EPSILON)

    @property
    def vector_epsilon(self) -> float:
        """The same for a gradient or a prox. A gradient's digits show it within a dict, or after a cast."""
        return max(self._coarsest, SINGLE_EPSILON if self._single_slopes and self._rounded_slopes else 0.0)

    def value(self, x: np.ndarray, *rest: Any) -> float:
        return self._as_value(self._call("value", x, *rest))

    def gradient(self, x: np.ndarray, *rest: Any) -> np.ndarray:
        return self.vector("gradient", x, *rest)

    def both(self, x: np.ndarray, *rest: Any) -> tuple[float, np.ndarray | None]:
        """Outside the value's domain, the gradient is not asked for."""
        value = self.value(x, *rest)
        return value, self.gradient(x, *rest) if math.isfinite(value) else None

    def repeat(self, x: np.ndarray, *rest: Any, gradient: bool) -> None:
        """Ask again for the value, and perhaps the gradient, to learn whether they are `random`."""
        first = self._answers(x, *rest, gradient=gradient)
        for _ in range(REPEATS):  # answers that differ at all may be close by chance
            pairs = zip(first, self._answers(x, *rest, gradient=gradient), strict=False)
            changes = [(np.linalg.norm(one - other), np.linalg.norm(one)) for one, other in pairs]
            self.random |= any(change > REPEATABLE * size for change, size in changes)
            if self.random or not any(change for change, _ in changes):
                return

    def _answers(self, x: np.ndarray, *rest: Any, gradient: bool) -> list[Any]:
        answers = self.both(x, *rest) if gradient and self.exact else [self.value(x, *rest)]
        return [answer for answer in answers if answer is not None]

    def number(self, name: str, x: np.ndarray) -> float:
        return self._as_number(name, self._call(name, x))

    def vector(self, name: str, x: np.ndarray, *rest: Any) -> np.ndarray:
        return self._as_vector(name, x, self._call(name, x, *rest))

    def _call(self, name: str, x: np.ndarray, *rest: Any) -> Any:
        try:
            return self.functions[name](self.layout.given(x), *rest)
        except OverflowError as overflow:  # where NumPy gives infinity, `math` raises this
            return overflow

    def _as_number(self, name: str, returned: Any) -> float:
        if isinstance(returned, OverflowError):
            return math.inf
        return float(returned if isinstance(returned, float) else returned_array(name, returned, ()))

    def _as_value(self, returned: Any) -> float:
        if isinstance(returned, tuple) and len(returned) == 2:
            raise BadReturn("value must return one number unless gradient=True, but returned a pair")
        value = self._as_number("value", returned)
        self._single = self._single and _fits_float32(value)
        return value

    def _as_vector(self, name: str, x: np.ndarray, returned: Any) -> np.ndarray:
        if isinstance(returned, OverflowError):
            raise NotFinite(f"{name} returned infinity", x)
        if isinstance(dtype := getattr(returned, "dtype", None), np.dtype) and dtype.char in "ef":
            self._coarsest = max(self._coarsest, float(np.finfo(dtype).eps))
        vector = _finite(name, x, self.layout.taken(name, returned, x.shape))
        if name == "gradient" and self._single_slopes:
            self._single_slopes = _fits(vector, 24)
            self._rounded_slopes = self._rounded_slopes or not _fits(vector, EXACT_BITS)
        return vector


def _finite(name: str, x: np.ndarray, array: np.ndarray) -> np.ndarray:
    # The first test is the quicker, and fails only by overflow.
    if not (math.isfinite(np.vdot(array, array)) or np.isfinite(array).all()):
        raise NotFinite(f"{name} returned {'NaN' if np.isnan(array).any() else 'infinity'}", x)
    return array


class JointOracle(Oracle):
    """For a `value` that returns the gradient too."""

    def value(self, x: np.ndarray, *rest: Any) -> float:
        return self._as_value(self._pair(x, *rest)[0])

    def gradient(self, x: np.ndarray, *rest: Any) -> np.ndarray:
        return self._as_vector("gradient", x, self._pair(x, *rest)[1])

    def both(self, x: np.ndarray, *rest: Any) -> tuple[float, np.ndarray | None]:
        value, gradient = self._pair(x, *rest)
        value = self._as_value(value)
        return value, self._as_vector("gradient", x, gradient) if math.isfinite(value) else None

    def _pair(self, x: np.ndarray, *rest: Any) -> Any:
        returned = self._call("value", x, *rest)
        if isinstance(returned, OverflowError):
            return returned, returned
        if not (isinstance(returned, tuple | list) and len(returned) == 2):
            raise BadReturn(f"with gradient=True, value must return a pair, but returned {returned!r:.60}")
        return returned


class AutogradOracle(JointOracle):
    """For a `value` that is written in torch."""

    derived = True
    layout: TreeLayout

    def value(self, x: np.ndarray, *rest: Any) -> float:
        # Grad mode stays on, since `value` may take derivatives of its own.
        return self._as_value(self._forward(x, *rest)[0])

    def _forward(self, x: np.ndarray, *rest: Any) -> tuple[Any, list[Any]]:
        torch = sys.modules["torch"]
        with torch.inference_mode(False), torch.enable_grad():
            leaves = [leaf.requires_grad_() for leaf in self.layout.leaves(x)]
            return self.functions["value"](self.layout.assembled(leaves), *rest), leaves

    def _pair(self, x: np.ndarray, *rest: Any) -> Any:
        torch = sys.modules["torch"]
        value, leaves = self._forward(x, *rest)
        number = self._as_number("value", value)
        if not math.isfinite(number):
            return number, self.layout.given(np.full(x.shape, math.nan))
        slopes = [None]
        if is_tensor(value) and value.requires_grad:
            slopes = torch.autograd.grad(value, leaves, allow_unused=True)
        if all(slope is None for slope in slopes):
            raise BadReturn("for autograd, value must return a tensor that torch computed from its argument")
        filled = [torch.zeros_like(leaf) if s is None else s for s, leaf in zip(slopes, leaves, strict=True)]
        return number, self.layout.assembled(filled)


class DifferenceOracle(Oracle):
    """For a `value` alone. It is never called outside the constraint's bounds."""

    exact, derived = False, True
    _repeated = False

    def gradient(self, x: np.ndarray, *rest: Any) -> np.ndarray:
        return self._around(x, self.value(x, *rest), *rest)

    def both(self, x: np.ndarray, *rest: Any) -> tuple[float, np.ndarray | None]:
        value = self.value(x, *rest)
        return value, self._around(x, value, *rest) if math.isfinite(value) else None

    def _around(self, x: np.ndarray, value: float, *rest: Any) -> np.ndarray:
        if not self._repeated:  # a short difference of random values is all noise
            self._repeated = True
            self.repeat(x, *rest, gradient=False)
        noise = 0.0
        if self.random:
            values = [self.value(x, *rest) for _ in range(REPEATS)]
            value, noise = float(np.mean(values)), float(np.std(values, ddof=1))
        bounds, function = self.terms.constraint, lambda y: self.value(y, *rest)
        gradient = estimated_gradient(function, x, value, bounds, lambda: self.epsilon, noise)
        return _finite("value", x, gradient)
