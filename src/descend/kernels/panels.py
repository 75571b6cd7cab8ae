"""Products of a few neighbouring rows with the coefficients, and of their transpose with derivatives.

`theta` and `gradient` have an entry for each column of the data, and a last one for the intercept. Several
outputs are their columns.
"""

from typing import Any

import numpy as np
from numba.core import types

from descend.kernels import lanes
from descend.kernels.jit import by_type, helper
from descend.kernels.lanes import LANES, load, store
from descend.kernels.rows import (
    Rows,
    entry,
    is_centred,
    is_dense,
    prefetch_entry,
    row_add,
    row_adds,
    row_dot,
    row_dots,
)
from descend.kernels.tiles import tile_gradient, tile_margins

# Rows are taken in panels: few enough to stay in the cache, and enough to vectorise the loss.
PANEL = 32
AHEAD = 64  # entries of a row, which take about as long to use as memory takes to answer


def _in_fours(rows: Any) -> bool:
    """Whether rows of this Numba type are read four at a time. Others are read entry by entry."""
    return is_dense(rows) and not is_centred(rows)


@helper
def _four_starts(rows: Rows, i: int) -> tuple[Any, ...]:
    """Past the end, the last row stands in."""
    starts, last = rows.starts, len(rows.starts) - 1
    a, b, c, d = (
        starts[min(i, last)],
        starts[min(i + 1, last)],
        starts[min(i + 2, last)],
        starts[min(i + 3, last)],
    )
    return np.intp(a), np.intp(b), np.intp(c), np.intp(d)


@helper
def _four_loads(values: np.ndarray, starts: Any, k: int, count: int) -> Any:
    a, b, c, d = starts
    return (
        load(values, a + k, count),
        load(values, b + k, count),
        load(values, c + k, count),
        load(values, d + k, count),
    )


@helper
def _four_dots(values: np.ndarray, starts: Any, k: int, count: int, w: Any, sums: Any) -> Any:
    a, b, c, d = _four_loads(values, starts, k, count)
    return sums[0] + w * a, sums[1] + w * b, sums[2] + w * c, sums[3] + w * d


@helper
def _four_adds(values: np.ndarray, starts: Any, k: int, count: int, gradient: np.ndarray, u: Any) -> None:
    a, b, c, d = _four_loads(values, starts, k, count)
    store(gradient, k, count, load(gradient, k, count) + u[0] * a + u[1] * b + u[2] * c + u[3] * d)


@helper
def _or_zero(u: np.ndarray, i: int) -> float:
    return u[i] if i < len(u) else 0.0


@helper
def _later(rows: Rows, i: int, width: int, lines: int) -> tuple[np.ndarray, int, int]:
    """Where to fetch row i, and at what stride: 0 if rows do not lie side by side."""
    a, b, _, _ = _four_starts(rows, i)
    return rows.values, a, lines * LANES if b - a == width else 0


@helper
def _fetch(later: Any, k: int, lines: int) -> None:
    """Memory is fastest when read in order and without pause, which four rows at a time are not.

    So each step of a loop over this panel asks for the next few cache lines of the following one.
    """
    for line in range(4):  # a fixed count is unrolled
        if line < lines:
            prefetch_entry(later[0], later[1] + k * later[2] + line * LANES)


@helper
def _four_margins(values: np.ndarray, starts: Any, w: np.ndarray, z: Any, later: Any, lines: int) -> None:
    """Add as many of them as z has room for."""
    (whole, rest), none = divmod(len(w), LANES), lanes.zeros()
    sums = none, none, none, none
    for k in range(whole):
        sums = _four_dots(values, starts, k * LANES, LANES, load(w, k * LANES, LANES), sums)
        _fetch(later, k, lines)
    if rest:
        sums = _four_dots(values, starts, whole * LANES, rest, load(w, whole * LANES, rest), sums)
        _fetch(later, whole, lines)
    totals = lanes.total(sums[0]), lanes.total(sums[1]), lanes.total(sums[2]), lanes.total(sums[3])
    for k in range(min(4, len(z))):
        z[k] += totals[k]


@helper
def _four_gradients(values: np.ndarray, starts: Any, u: Any, gradient: Any, later: Any, lines: int) -> None:
    whole, rest = divmod(len(gradient), LANES)
    factors = u[0], _or_zero(u, 1), _or_zero(u, 2), _or_zero(u, 3)
    for k in range(whole):
        _four_adds(values, starts, k * LANES, LANES, gradient, factors)
        _fetch(later, k, lines)
    if rest:
        _four_adds(values, starts, whole * LANES, rest, gradient, factors)
        _fetch(later, whole, lines)


@helper
def _at(rows: Rows, start: Any, column: int) -> float:
    return entry(rows, np.uint64(start), np.uint64(column))[1]


@helper
def _store_four(out: np.ndarray, first: int, count: int, sums: Any) -> None:
    """To `count` rows of `out` from the first, and four at most."""
    outputs = out.shape[1]
    store(out, first * outputs, outputs, sums[0])
    store(out, (first + 1) * outputs, outputs * (count > 1), sums[1])
    store(out, (first + 2) * outputs, outputs * (count > 2), sums[2])
    store(out, (first + 3) * outputs, outputs * (count > 3), sums[3])


@helper
def _margins_in_lanes(rows: Rows, first: int, theta: np.ndarray, z: np.ndarray) -> None:
    """With a lane for each output, and four rows' sums in registers."""
    width, outputs = len(theta) - 1, theta.shape[1]
    for i in range(0, len(z), 4):
        p, q, r, s = _four_starts(rows, first + i)
        a = b = c = d = load(theta, width * outputs, outputs)
        for k in range(width):
            prefetch_entry(rows.values, s + width + 4 * k)  # the next four rows
            w = load(theta, k * outputs, outputs)
            a, b = a + _at(rows, p, k) * w, b + _at(rows, q, k) * w
            c, d = c + _at(rows, r, k) * w, d + _at(rows, s, k) * w
        _store_four(z, i, len(z) - i, (a, b, c, d))


@helper
def _gradient_in_lanes(rows: Rows, first: int, u: np.ndarray, gradient: np.ndarray) -> None:
    """Likewise, with four columns' sums. Past the end, the last column stands in."""
    width, outputs = len(gradient) - 1, gradient.shape[1]
    for p in range(0, width, 4):
        q, r, s = min(p + 1, width - 1), min(p + 2, width - 1), min(p + 3, width - 1)
        a, b = load(gradient, p * outputs, outputs), load(gradient, q * outputs, outputs)
        c, d = load(gradient, r * outputs, outputs), load(gradient, s * outputs, outputs)
        for i in range(len(u)):
            start, w = np.intp(rows.starts[np.uint64(first + i)]), load(u, i * outputs, outputs)
            prefetch_entry(rows.values, start + p + AHEAD)
            a, b = a + _at(rows, start, p) * w, b + _at(rows, start, q) * w
            c, d = c + _at(rows, start, r) * w, d + _at(rows, start, s) * w
        _store_four(gradient, p, width - p, (a, b, c, d))
    total = load(gradient, width * outputs, outputs)
    for i in range(len(u)):
        total += load(u, i * outputs, outputs)
    store(gradient, width * outputs, outputs, total)


def _body(rows: Any, outputs: Any, sparse: Any, dense: Any, sparse_outputs: Any, dense_outputs: Any) -> Any:
    """The function for these Numba types."""
    if outputs.ndim == 1:
        return dense if _in_fours(rows) else sparse
    return dense_outputs if is_dense(rows) else sparse_outputs


@by_type
def panel_margins(rows: Any, first: Any, theta: Any, z: Any, tile: Any, fused: Any) -> Any:
    """z = rows @ theta for the rows from `first` on, with the intercept. `fused`: a gradient follows."""

    def dense(rows: Any, first: Any, theta: Any, z: Any, tile: Any, fused: Any) -> None:
        lines = 2 if fused else 4
        z[:] = theta[-1]
        for i in range(0, len(z), 4):
            later = _later(rows, first + PANEL + i * lines // 4, len(theta) - 1, lines)
            _four_margins(rows.values, _four_starts(rows, first + i), theta[:-1], z[i:], later, lines)

    def sparse(rows: Any, first: Any, theta: Any, z: Any, tile: Any, fused: Any) -> None:
        for i in range(len(z)):
            z[i] = row_dot(rows, np.uint64(first + i), theta) + theta[-1]

    def dense_outputs(rows: Any, first: Any, theta: Any, z: Any, tile: Any, fused: Any) -> None:
        tile_margins(rows, first, theta, z, tile)

    def few_outputs(rows: Any, first: Any, theta: Any, z: Any, tile: Any, fused: Any) -> None:
        _margins_in_lanes(rows, first, theta, z)

    def sparse_outputs(rows: Any, first: Any, theta: Any, z: Any, tile: Any, fused: Any) -> None:
        for i in range(len(z)):
            for c in range(z.shape[1]):
                z[i, c] = theta[-1, c]
            row_dots(rows, first + i, theta, z[i])

    return _body(
        rows, theta, sparse, dense, sparse_outputs, few_outputs if tile == types.none else dense_outputs
    )


@by_type
def panel_gradient(rows: Any, first: Any, u: Any, gradient: Any, tile: Any, fused: Any) -> Any:
    """gradient += rows.T @ u. `fused` says that `panel_margins` has just seen these rows."""

    def dense(rows: Any, first: Any, u: Any, gradient: Any, tile: Any, fused: Any) -> None:
        lines = 2 if fused else 4
        gradient[-1] += u.sum()
        for i in range(0, len(u), 4):
            later = _later(rows, first + 2 * PANEL - (PANEL - i) * lines // 4, len(gradient) - 1, lines)
            _four_gradients(rows.values, _four_starts(rows, first + i), u[i:], gradient[:-1], later, lines)

    def sparse(rows: Any, first: Any, u: Any, gradient: Any, tile: Any, fused: Any) -> None:
        total = 0.0
        for i in range(len(u)):
            total += u[i]
            if u[i]:
                row_add(rows, np.uint64(first + i), u[i], gradient)
        gradient[-1] += total

    def dense_outputs(rows: Any, first: Any, u: Any, gradient: Any, tile: Any, fused: Any) -> None:
        tile_gradient(rows, first, u, gradient, tile, fused)

    def few_outputs(rows: Any, first: Any, u: Any, gradient: Any, tile: Any, fused: Any) -> None:
        _gradient_in_lanes(rows, first, u, gradient)

    def sparse_outputs(rows: Any, first: Any, u: Any, gradient: Any, tile: Any, fused: Any) -> None:
        for i in range(len(u)):
            row_adds(rows, first + i, u[i], gradient)
            for c in range(u.shape[1]):
                gradient[-1, c] += u[i, c]

    return _body(
        rows, gradient, sparse, dense, sparse_outputs, few_outputs if tile == types.none else dense_outputs
    )
