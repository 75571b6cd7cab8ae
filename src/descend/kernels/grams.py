"""Gram matrices of weighted rows: through panels for BLAS, in registers, or entry by entry."""

from typing import Any

import numpy as np

from descend.kernels.jit import helper, kernel, ordered_helper
from descend.kernels.lanes import LANES, load, store, zeros
from descend.kernels.rows import Rows, SparseRows, entry, prefetch_row, span

LOOK_AHEAD = 8  # rows
TILE = 32  # columns that are written together, so that the transposed half stays in the cache


@ordered_helper
def _standardise(rows: Rows, first: int, factors: np.ndarray, standard: Any, out: np.ndarray) -> None:
    centre, scale = standard
    width = len(centre)
    for i in range(len(out)):
        prefetch_row(rows, min(first + i + LOOK_AHEAD, len(factors) - 1))
        start, length = span(rows, first + i)
        factor = factors[first + i]
        if length < width:
            for j in range(width):
                out[i, j] = -centre[j] * scale[j] * factor
        for k in range(length):
            column, x = entry(rows, start, k)
            out[i, column] = (x - centre[column]) * scale[column] * factor
        out[i, width] = factor


@kernel(exact=True)
def standardised(rows: Rows, first: int, factors: np.ndarray, standard: Any, out: np.ndarray) -> None:
    """Fill `out` with factor * [(row - centre) * scale, 1], for the rows from `first` on."""
    _standardise(rows, first, factors, standard, out)


@helper
def _add_tile(panel: np.ndarray, i: int, j: int, upper: np.ndarray) -> None:
    """upper[i : i + 4, j : j + LANES] += its part of panel.T @ panel"""
    side, entries = len(upper), panel.flat
    a, b, c, d = zeros(), zeros(), zeros(), zeros()
    for row in range(len(panel)):
        x, k = load(panel, row * side + j, LANES), np.uint64(row * side + i)
        a, b = a + entries[k] * x, b + entries[k + np.uint64(1)] * x
        c, d = c + entries[k + np.uint64(2)] * x, d + entries[k + np.uint64(3)] * x
    for line, sums in enumerate((a, b, c, d)):
        place = (i + line) * side + j
        store(upper, place, LANES, load(upper, place, LANES) + sums)


@kernel(exact=True)
def add_narrow_gram(rows: Rows, factors: np.ndarray, standard: Any, panel: np.ndarray, upper: Any) -> None:
    """Add the Gram matrix of all `standardised` rows. With few columns, BLAS spends half its time packing.

    `panel` starts as zeros. It is as wide as `upper`, whose side is a multiple of LANES.
    """
    for first in range(0, len(factors), len(panel)):
        filled = panel[: len(factors) - first]
        _standardise(rows, first, factors, standard, filled)
        for i in range(0, len(upper), 4):
            for j in range(i - i % LANES, len(upper), LANES):
                _add_tile(filled, i, j, upper)


@kernel
def add_outer_products(rows: SparseRows, weights: np.ndarray, half: np.ndarray) -> None:
    """Add each weighted [row, 1]'s outer product to `half`, taking each pair of entries in one order only."""
    last = len(half) - 1
    for i in range(len(weights)):
        start, length = span(rows, i)
        for k in range(length):
            j, x = entry(rows, start, k)
            x *= weights[i]
            for later in range(k, length):
                other, value = entry(rows, start, later)
                half[j, other] += x * value
            half[j, last] += x
        half[last, last] += weights[i]


@kernel(exact=True)
def fold(half: np.ndarray, shift: np.ndarray, scale: np.ndarray, sums: np.ndarray) -> None:
    """Turn `half` into half + half.T, centred and scaled. `sums` is the last column of that, before."""
    for first in range(0, len(half), TILE):
        for i in range(min(first + TILE, len(half))):
            centred_sum = sums[i] - shift[i] * sums[-1]
            for j in range(max(i, first), min(first + TILE, len(half))):
                product = half[i, j] + half[j, i] - shift[i] * sums[j] - centred_sum * shift[j]
                half[i, j] = half[j, i] = product * scale[i] * scale[j]


@kernel
def fill_symmetric(upper: np.ndarray, units: np.ndarray, out: np.ndarray) -> None:
    """out = the symmetric matrix with this upper triangle, times `units` on both sides."""
    for first in range(0, len(out), TILE):
        for i in range(min(first + TILE, len(out))):
            for j in range(max(i, first), min(first + TILE, len(out))):
                out[i, j] = out[j, i] = upper[i, j] * units[i] * units[j]
