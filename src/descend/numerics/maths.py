"""The functions that a loss is written in.

Here they work on NumPy arrays and torch tensors. Inside a kernel the same names stand for scalar code.
"""

import sys
from typing import Any, TypeAlias

import numpy as np

Values: TypeAlias = Any  # a number, a NumPy array or a torch tensor


def is_tensor(x: Values) -> bool:
    return type(x) is not np.ndarray and "torch" in sys.modules and isinstance(x, sys.modules["torch"].Tensor)


def _library(x: Values) -> Any:
    return sys.modules["torch"] if is_tensor(x) else np


def exp(x: Values) -> Values:
    return _library(x).exp(x)


def expm1(x: Values) -> Values:
    return _library(x).expm1(x)


def log(x: Values) -> Values:
    return _library(x).log(x)


def log1p(x: Values) -> Values:
    return _library(x).log1p(x)


def sqrt(x: Values) -> Values:
    return _library(x).sqrt(x)


def where(condition: Values, chosen: Values, other: Values) -> Values:
    """At least one of the two choices must be an array: torch would round two numbers to float32."""
    return _library(condition).where(condition, chosen, other)


def maximum(x: Values, floor: Values) -> Values:
    return x.clip(min=floor) if is_tensor(x) else np.maximum(x, floor)


def minimum(x: Values, ceiling: Values) -> Values:
    return x.clip(max=ceiling) if is_tensor(x) else np.minimum(x, ceiling)


def clip(x: Values, lower: Values, upper: Values) -> Values:
    return minimum(maximum(x, lower), upper)


def xlogx(x: Values) -> Values:
    """x ln x for x >= 0, and 0 at 0."""
    return x * log(maximum(x, 1e-300))


def log_or_zero(x: Values) -> Values:
    """ln x for x > 0, and 0 at 0."""
    return log(where(x > 0, maximum(x, 1e-300), 1.0))


def xlogx_rise(x: Values, change: Values) -> Values:
    """xlogx(x + change) - xlogx(x), without cancellation where the change is small."""
    moved, positive, near = maximum(x + change, 0.0), maximum(x, 1e-300), abs(change) < x / 2
    growth, log_x = log1p(where(near, change, 0.0) / positive), log(positive)
    return where(near, moved * growth + change * log_x, xlogx(moved) - x * log_x)


def divergence(y: Values, mean: Values, log_mean: Values) -> Values:
    """y ln(y / mean) - y + mean. Near a fit, the ratio keeps the digits that a large y would cancel."""
    positive, near = maximum(y, 1e-300), abs(mean - y) < y / 2
    ratio = where(near, mean, 0.0) / positive
    logarithm = log(where(near, ratio, positive))
    return where(near, y * (ratio - 1 - logarithm), mean - y - y * (log_mean - logarithm))


def row_maximum(z: Values) -> Values:
    return _library(z).amax(z, 1)[:, None]


def places(y: Values) -> tuple[Values, Values]:
    """The index of one entry in each row of a matrix, from the numbers of their columns."""
    return like(y, np.arange(len(y))), y.long() if is_tensor(y) else y.astype(np.intp)


def like(model: Values, array: Any) -> Values:
    """A NumPy array, moved to where `model` lives."""
    if not is_tensor(model):
        return array
    # A blocking copy would wait for all of the device's queued work.
    return sys.modules["torch"].from_numpy(np.array(array, order="C")).to(model.device, non_blocking=True)


def weighted_sum(weights: Values, values: Values) -> Any:
    """Over the rows: a float, or a NumPy array if the values have a column for each output."""
    total = weights @ values
    return to_numpy(total) if total.ndim else float(total)


def packed(x: Values) -> Values:
    """In float64, and with its entries side by side."""
    return x.double().contiguous() if is_tensor(x) else np.require(x, float, ["C", "W"])


def repeated(x: Values, count: int) -> Values:
    """A matrix of so many columns, each of which is the vector x."""
    return x[:, None].repeat(1, count) if is_tensor(x) else np.repeat(x, count).reshape(-1, count)


def to_numpy(x: Values) -> Any:
    return x.cpu().numpy() if is_tensor(x) else np.asarray(x)
