"""Second moments of the rows: by column and by row."""

import numpy as np

from descend.kernels.jit import kernel
from descend.kernels.rows import Rows, SparseRows, entry, span


@kernel
def survey(rows: Rows, weights: np.ndarray, sums: np.ndarray, squares: np.ndarray, norms: np.ndarray) -> int:
    """Add up each column's weighted sum and sum of squares, and write each row's squared norm.

    Returns how many entries do not lie to the right of the one before them.
    """
    disorder = 0
    for i in range(len(norms)):
        start, length = span(rows, i)
        weight, norm = weights[i], 0.0
        for k in range(length):
            j, x = entry(rows, start, k)
            sums[j] += weight * x
            squares[j] += weight * x * x
            norm += x * x
        norms[i] = norm
        one = np.uint64(1)
        for k in range(one, length):
            disorder += entry(rows, start, k)[0] <= entry(rows, start, k - one)[0]
    return disorder


@kernel
def has_repeats(rows: SparseRows, last_seen: np.ndarray) -> bool:
    """Whether some row names a column twice. `last_seen` starts at -1."""
    for i in range(len(rows.starts)):
        start, length = span(rows, i)
        for k in range(length):
            j = entry(rows, start, k)[0]
            if last_seen[j] == i:
                return True
            last_seen[j] = i
    return False


@kernel
def next_conflicts(rows: SparseRows, ends: np.ndarray) -> bool:
    """Lower each column's entry of `ends` to the nearest later column that is beside it in some row.

    Returns whether all rows' columns are in order.
    """
    in_order = True
    for i in range(len(rows.starts)):
        start, length = span(rows, i)
        for k in range(np.uint64(1), length):
            a, b = entry(rows, start, k - np.uint64(1))[0], entry(rows, start, k)[0]
            ends[min(a, b)] = min(ends[min(a, b)], np.intp(max(a, b)))
            in_order &= a < b
    return in_order


@kernel
def row_quadratics(rows: Rows, square: np.ndarray, linear: np.ndarray, out: np.ndarray) -> None:
    """out[i] = the sum over row i of square[j] x^2 + linear[j] x."""
    for i in range(len(out)):
        start, length = span(rows, i)
        total = 0.0
        for k in range(length):
            j, x = entry(rows, start, k)
            total += x * (square[j] * x + linear[j])
        out[i] = total


@kernel
def add_band_sums(rows: SparseRows, weights: np.ndarray, sums: np.ndarray) -> None:
    """sums[j, d] += the weighted sum of x_j x_(j + d + 1) over the rows, whose columns are in order."""
    reach = np.uint64(sums.shape[1])
    for i in range(len(weights)):
        start, length = span(rows, i)
        for k in range(length):
            j, x = entry(rows, start, k)
            for later in range(k + np.uint64(1), length):
                other, value = entry(rows, start, later)
                if other - j > reach:
                    break
                sums[j, other - j - np.uint64(1)] += weights[i] * x * value


@kernel
def add_band_forms(rows: SparseRows, band: np.ndarray, out: np.ndarray) -> None:
    """out[i] += the sum of band[j, d] x_j x_(j + d + 1) over row i, whose columns are in order."""
    reach = np.uint64(band.shape[1])
    for i in range(len(out)):
        start, length = span(rows, i)
        total = 0.0
        for k in range(length):
            j, x = entry(rows, start, k)
            for later in range(k + np.uint64(1), length):
                other, value = entry(rows, start, later)
                if other - j > reach:
                    break
                total += band[j, other - j - np.uint64(1)] * x * value
        out[i] += total
