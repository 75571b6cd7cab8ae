"""Projection on a ball or a simplex, in place and without sorting."""

import math
from typing import Any

import numpy as np

from descend.kernels.jit import helper
from descend.numerics import maths


@helper
def project(coupling: Any, w: np.ndarray, size: Any) -> None:
    """Make the first `size` entries of w meet a constraint's `Coupling`. One of zeros asks for nothing."""
    linear, absolute, quadratic, limit = coupling
    if quadratic:
        squares = 0.0
        for k in range(size):
            squares += w.flat[k] * w.flat[k]
        if squares > 2 * limit:
            factor = math.sqrt(2 * limit / squares)
            for k in range(size):
                w.flat[k] *= factor
    elif linear or absolute:
        # The level that would fit the entries above the last one. It rises until none drops out.
        level, count = -np.inf, np.inf
        while True:
            total = above = 0.0
            for k in range(size):
                value = abs(w.flat[k]) if absolute else w.flat[k]
                total += value if value > level else 0.0
                above += value > level
            if not 0 < above < count:
                break
            level, count = (total - limit) / above, above
            if absolute and level <= 0:
                return
        for k in range(size):
            value = w.flat[k]
            w.flat[k] = (
                value - maths.clip(value, -level, level) if absolute else maths.maximum(value - level, 0.0)
            )
