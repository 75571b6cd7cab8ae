"""A loss's functions over many rows. Compiled, they are several times as fast as NumPy's chain of passes."""

from typing import Any

import numpy as np

import descend.kernels.loss_type  # noqa: F401  (losses are arguments)
from descend.kernels.jit import helper, kernel
from descend.kernels.panels import PANEL
from descend.kernels.scalar_maths import multinomial_rows
from descend.losses.loss_term import LossTerm
from descend.numerics.maths import Values

FEWEST_ROWS = 2000  # that repay compiling


@kernel
def _values(loss: Any, y: np.ndarray, z: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(out)):
        out[i] = loss.value(y[i], z[i])


@kernel
def _derivatives(loss: Any, y: np.ndarray, z: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(out)):
        out[i] = loss.derivative(y[i], z[i])


@kernel
def _curvatures(loss: Any, y: np.ndarray, z: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(out)):
        out[i] = loss.curvature(y[i], z[i])


@kernel
def _conjugates(loss: Any, y: np.ndarray, u: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(out)):
        out[i] = loss.conjugate(y[i], u[i])


@helper
def _by_panels(y: np.ndarray, z: np.ndarray, out: np.ndarray) -> None:
    for first in range(0, len(out), PANEL):
        last = first + PANEL
        # The loss is not wanted, so y stands in for its weights.
        multinomial_rows(y[first:last], z[first:last], out[first:last], y[first:last])


@kernel
def _class_derivatives(loss: Any, y: np.ndarray, z: np.ndarray, out: np.ndarray) -> None:
    _by_panels(y, z, out)


@kernel
def _class_curvatures(loss: Any, y: np.ndarray, z: np.ndarray, out: np.ndarray) -> None:
    _by_panels(y, z, out)
    for k in range(np.uint64(out.size)):
        share = abs(out.flat[k])  # a probability, or for the true class 1 less that
        out.flat[k] = share * (1 - share)


# By the function, and by whether the loss has a margin for each class.
_KERNELS = {
    ("value", False): _values,
    ("derivative", False): _derivatives,
    ("curvature", False): _curvatures,
    ("conjugate", False): _conjugates,
    ("derivative", True): _class_derivatives,
    ("curvature", True): _class_curvatures,
}


def each_row(loss: LossTerm, function: str, y: Values, z: Values) -> Values:
    """The same as calling the loss's method of that name."""
    compiled = _KERNELS.get((function, loss.per_class))
    if not (compiled and loss.compiled and isinstance(z, np.ndarray) and z.size >= FEWEST_ROWS):
        return getattr(loss, function)(y, z)
    out = np.empty(z.shape)
    if loss.per_class:
        compiled(loss, y, np.ascontiguousarray(z), out)
    else:
        compiled(loss, y.ravel(), z.ravel(), out.reshape(-1))
    return out
