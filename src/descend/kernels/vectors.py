"""Arithmetic on arrays with an entry for each coefficient. NumPy's would use one thread, and temporaries."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from descend.kernels.jit import kernel
from descend.kernels.threads import parallel_map, shares


@kernel
def _blend(a: float, b: float, x: np.ndarray, y: np.ndarray, out: np.ndarray) -> None:
    for j in range(len(out)):
        out[j] = a * x[j] + b * y[j]


@kernel
def _agreement(x: np.ndarray, a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for j in range(len(x)):
        total += (x[j] - a[j]) * (x[j] - b[j])
    return total


def _by_shares(function: Callable[..., Any], *arrays: np.ndarray) -> list[Any]:
    """Of C-ordered arrays of one shape."""
    flat = [array.reshape(-1) for array in arrays]
    cuts = [slice(*cut) for cut in shares(len(flat[0]), 2 * len(flat[0]))]
    return list(parallel_map(lambda cut: function(*(array[cut] for array in flat)), cuts))


def agreement(x: np.ndarray, a: np.ndarray, b: np.ndarray) -> float:
    """(x - a) . (x - b)"""
    return float(sum(_by_shares(_agreement, x, a, b)))


def blend(a: float, x: np.ndarray, b: float, y: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """a x + b y"""
    out = np.empty_like(x) if out is None else out
    _by_shares(functools.partial(_blend, float(a), float(b)), x, y, out)
    return out
