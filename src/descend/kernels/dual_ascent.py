"""Dual coordinate steps, a row at a time.

`sums` holds the coefficients before l1 and the bounds act on them, with the intercept last.
"""

from typing import Any, NamedTuple

import numpy as np

import descend.kernels.loss_type  # noqa: F401  (losses are arguments)
from descend.kernels.jit import by_type, helper, kernel
from descend.kernels.lanes import LANES
from descend.kernels.rows import (
    Rows,
    prefetch,
    prefetch_entry,
    prefetch_row,
    row_add_prefetching,
    row_adds,
    row_dots,
    shrunk_dot,
)
from descend.kernels.scalar_maths import softmax
from descend.numerics import maths

LOOK_AHEAD = 4  # rows


class Duals(NamedTuple):
    """What is kept for each row."""

    u: np.ndarray
    margins: np.ndarray  # as last seen
    norms: np.ndarray  # squared and weighted: how far a change of u moves the margin, per unit of `rate`


@helper
def _softmax_step(z: np.ndarray, old: np.ndarray, reach: float, q: np.ndarray, scratch: np.ndarray) -> None:
    """Solve q = softmax(z - reach (q - old)) by damped Newton steps in the logits. q starts as softmax(z)."""
    logits, step, excess = scratch[0], scratch[1], scratch[2]
    classes, last = len(z), np.inf
    for c in range(classes):
        logits[c] = z[c]
    for _ in range(30):
        size = 0.0
        for c in range(classes):
            excess[c] = logits[c] - z[c] + reach * (q[c] - old[c])
            size += excess[c] * excess[c]
        if size < last:
            # The Jacobian is a diagonal less a matrix of rank one.
            last, along, total = size, 0.0, 0.0
            for c in range(classes):
                step[c] = 1 / (1 + reach * q[c])
                along += q[c] * step[c] * excess[c]
                total += q[c] * step[c]
            mean, longest = along / total, 0.0
            for c in range(classes):
                step[c] *= mean - excess[c]
                longest += step[c] * step[c]
            if longest <= 0.01:
                for c in range(classes):
                    q[c] += q[c] * step[c]
                return
            for c in range(classes):
                step[c] -= mean
                logits[c] += step[c]
        else:
            for c in range(classes):
                step[c] /= 2
                logits[c] -= step[c]
        softmax(logits, q)


class Epoch(NamedTuple):
    """What stays the same for all the rows of an epoch."""

    labels: Any  # targets, weights and offsets
    duals: Duals
    rate: float
    constant: float  # the square of the intercept's column
    shrinkage: Any


@by_type
def _visit(rows: Any, i: Any, ahead: Any, loss: Any, epoch: Any, sums: Any, scratch: Any) -> Any:
    """Step on row i. Returns its loss and its share of the gap, both from before, and its curvature."""

    def single(rows: Any, i: Any, ahead: Any, loss: Any, epoch: Any, sums: Any, scratch: Any) -> Any:
        (targets, weights, offset), duals, rate, constant, shrinkage = epoch
        y, u, z = targets[i], duals.u[i], offset[i] + sums[-1] + shrunk_dot(rows, i, sums, shrinkage)
        reach = rate * duals.norms[i]
        new, curvature = loss.dual_step(y, z, u, reach)
        if np.isnan(new):
            new, curvature = loss.safeguarded_dual_step(y, z, u, reach)
        duals.u[i], duals.margins[i] = new, z
        if new == u:
            prefetch_row(rows, ahead)
        else:
            change = rate * weights[i] * (u - new)
            row_add_prefetching(rows, i, change, sums, ahead)
            sums[-1] += change * constant
        value = loss.value(y, z)
        return value, value + loss.conjugate(y, u) - u * z, curvature

    def per_class(rows: Any, i: Any, ahead: Any, loss: Any, epoch: Any, sums: Any, scratch: Any) -> Any:
        (targets, weights, offset), duals, rate, constant, shrinkage = epoch
        y, u, z, old, q = int(targets[i]), duals.u[i], duals.margins[i], scratch[3], scratch[4]
        for c in range(len(z)):
            z[c], old[c] = offset[i, c] + sums[-1, c], maths.maximum(u[c] + (c == y), 0.0)
        row_dots(rows, i, sums, z, shrinkage)
        prefetch_row(rows, ahead)
        gap = total = softmax(z, q)
        _softmax_step(z, old, rate * duals.norms[i], q, scratch)
        curvature, weight = 0.0, rate * weights[i]
        for c in range(len(z)):
            gap += maths.xlogx(old[c]) - old[c] * z[c]
            curvature += q[c] * (1 - q[c])
            u[c] = q[c] - (c == y)
            q[c] = weight * (old[c] - q[c])
            sums[-1, c] += q[c] * constant
        row_adds(rows, i, q, sums)
        return total - z[y], gap, curvature

    def several(rows: Any, i: Any, ahead: Any, loss: Any, epoch: Any, sums: Any, scratch: Any) -> Any:
        (targets, weights, offset), duals, rate, constant, shrinkage = epoch
        y, u, z = targets[i], duals.u[i], duals.margins[i]
        changes, news, bends = scratch[0], scratch[1], scratch[2]
        for c in range(len(z)):
            z[c] = offset[i, c] + sums[-1, c]
        row_dots(rows, i, sums, z, shrinkage)
        prefetch_row(rows, ahead)
        value = gap = curvature = 0.0
        for c in range(np.uint64(len(z))):
            own = loss.value(y[c], z[c])
            value, gap = value + own, gap + own + loss.conjugate(y[c], u[c]) - u[c] * z[c]
        reach, weight = rate * duals.norms[i], rate * weights[i]
        for c in range(np.uint64(len(z))):
            news[c], bends[c] = loss.dual_step(y[c], z[c], u[c], reach)
        for c in range(np.uint64(len(z))):
            if np.isnan(news[c]):
                news[c], bends[c] = loss.safeguarded_dual_step(y[c], z[c], u[c], reach)
        for c in range(np.uint64(len(z))):
            changes[c], u[c] = weight * (u[c] - news[c]), news[c]
            curvature += bends[c]
            sums[-1, c] += changes[c] * constant
        row_adds(rows, i, changes, sums)
        return value, gap, curvature / len(z)

    return single if sums.ndim == 1 else per_class if loss.loss_class.per_class else several


@by_type
def _prefetch_outputs(array: Any, i: Any) -> Any:
    if array.ndim == 1:
        return lambda array, i: prefetch_entry(array, i)
    return lambda array, i: prefetch(array, i * array.shape[1], array.shape[1] + LANES - 1)


@helper
def _prefetch_facts(rows: Rows, epoch: Epoch, i: int) -> None:
    """In a shuffle, each of a row's few numbers is a cache miss of its own."""
    (targets, weights, offset), duals = epoch.labels, epoch.duals
    prefetch_entry(rows.starts, i)
    prefetch_entry(rows.stops, i)
    _prefetch_outputs(targets, i)
    for array in (weights, duals.norms):
        prefetch_entry(array, i)
    for array in (offset, duals.u, duals.margins):
        _prefetch_outputs(array, i)


@kernel
def dual_steps(rows: Rows, order: Any, loss: Any, epoch: Epoch, sums: Any, scratch: Any) -> tuple[float, ...]:
    """Visit the rows in `order`. `scratch` has room for five rows of margins.

    Returns the weighted loss and gap as they were met, and the sum of curvature times norm.
    """
    value = gap = smoothness = 0.0
    for t in range(len(order)):
        i, ahead = order[t], order[min(t + LOOK_AHEAD, len(order) - 1)]
        _prefetch_facts(rows, epoch, order[min(t + 2 * LOOK_AHEAD, len(order) - 1)])
        row_value, row_gap, curvature = _visit(rows, i, ahead, loss, epoch, sums, scratch)
        value += epoch.labels[1][i] * row_value
        gap += epoch.labels[1][i] * row_gap
        smoothness += curvature * epoch.duals.norms[i]
    return value, gap, smoothness


@kernel
def unsettled_rows(rows: Any, loss: Any, y: Any, duals: Duals, reach: float, kept: Any) -> int:
    """Count, and write to `kept`, the rows whose u could change if their margin moved by `reach`."""
    count = 0
    for i in rows:
        u, z = duals.u[i], duals.margins[i]
        kept[count] = i
        count += (loss.derivative(y[i], z - reach) != u) | (loss.derivative(y[i], z + reach) != u)
    return count
