"""Preconditioned conjugate gradients (Hestenes and Stiefel, 1952), with a system in each row."""

from collections.abc import Callable
from typing import Any

import numpy as np

# Products in one solve. The next Newton step goes on from there, with a fresh Hessian.
MOST_PRODUCTS = 100

Operator = Callable[[np.ndarray], np.ndarray]


def row_dots(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.vecdot(a, b)[:, None]


@np.errstate(divide="ignore", invalid="ignore")  # in a system that is solved already
def conjugate_gradients(
    times: Operator,
    precondition: Operator,
    rhs: np.ndarray,
    accuracy: float,
    noise: Any = 0.0,
    most_products: int = MOST_PRODUCTS,
) -> np.ndarray:
    """Solve times(x) = rhs, until the residual has shrunk by `accuracy`, or its square to `noise`."""
    solution, residual = np.zeros_like(rhs), rhs.copy()
    direction = precondition(residual)
    size = row_dots(residual, direction)
    goal = np.maximum(accuracy**2 * size, noise)
    for _ in range(most_products):
        if not (size > goal).any():
            break
        product = times(direction)
        length = size / row_dots(direction, product)
        usable = (length > 0) & (length < np.inf) & (size > noise)
        length = np.where(usable, length, 0.0)
        solution += length * direction
        residual -= length * product
        improved = precondition(residual)
        previous, size = size, usable * row_dots(residual, improved)
        direction = improved + size / np.maximum(previous, 1e-300) * direction
    return solution
