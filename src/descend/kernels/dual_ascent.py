"""Dual coordinate steps, a row at a time.

`sums` holds the coefficients before l1 and the bounds act on them, with the intercept last.
"""

from typing import Any, NamedTuple

import numpy as np

import descend.kernels.loss_type  # noqa: F401  (losses are arguments)
from descend.kernels.jit import by_type, helper, kernel
from descend.kernels.lanes import LANES
from descend.kernels.panels import PANEL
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
# Under a log or logit link the curvature changes by at most a factor e over a unit of margin (Bach, 2010).
# So over this distance the derivative's tangent is good enough for a step.
NEAR = 0.9
NEWTON_STEPS = 3  # before a safeguarded step takes over


class Duals(NamedTuple):
    """What is kept for each row."""

    u: np.ndarray
    margins: np.ndarray  # as last seen. Under a link, with one output, as the last step left them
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
    """Step on row i's outputs. Returns its loss and share of the gap, both from before, and curvature."""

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

    return per_class if loss.loss_class.per_class else several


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


@helper
def _look_ahead(rows: Rows, epoch: Epoch, order: np.ndarray, t: Any, lead: int) -> Any:
    """Fetch the facts of the row `lead` visits after visit t. Returns the row whose entries are due."""
    _prefetch_facts(rows, epoch, order[min(t + lead, len(order) - 1)])
    return order[min(t + LOOK_AHEAD, len(order) - 1)]


@by_type
def _has_link(loss: Any) -> Any:
    has_link = loss.loss_class.link != "identity"
    return lambda loss: has_link


@helper
def _panel_steps(rows: Rows, order: Any, first: int, loss: Any, epoch: Epoch, sums: Any, scratch: Any) -> Any:
    """For one output. Each step waits for the one before, so all else is done for a panel at once."""
    (targets, weights, offset), duals, rate, constant, shrinkage = epoch
    y, u, z, shares, slopes, bends = scratch[0], scratch[1], scratch[2], scratch[3], scratch[4], scratch[5]
    count, has_link = np.uint64(min(PANEL, len(order) - first)), _has_link(loss)
    for k in range(count):
        i = np.uint64(order[first + np.intp(k)])
        y[k], u[k], z[k], shares[k] = targets[i], duals.u[i], duals.margins[i], weights[i]
    if has_link:
        for k in range(count):
            slopes[k], bends[k] = loss.derivative(y[k], z[k]), loss.curvature(y[k], z[k])

    value = gap = smoothness = 0.0
    for k in range(count):
        i = np.uint64(order[first + np.intp(k)])
        ahead = _look_ahead(rows, epoch, order, first + np.intp(k), PANEL + LOOK_AHEAD)
        reach, last = rate * duals.norms[i], z[k]
        z[k] = offset[i] + sums[-1] + shrunk_dot(rows, i, sums, shrinkage)
        if has_link:
            new, curvature = _newton_step(loss, y[k], z[k], u[k], reach, (last, slopes[k], bends[k]))
        else:
            new, curvature = loss.dual_step(y[k], z[k], u[k], reach)
        if np.isnan(new):
            new, curvature = loss.safeguarded_dual_step(y[k], z[k], u[k], reach)
        duals.u[i], duals.margins[i] = new, z[k] - reach * (new - u[k]) if has_link else z[k]
        smoothness += curvature * duals.norms[i]
        if new == u[k]:
            prefetch_row(rows, ahead)
        else:
            change = rate * shares[k] * (u[k] - new)
            row_add_prefetching(rows, i, change, sums, ahead)
            sums[-1] += change * constant

    for k in range(count):
        value += shares[k] * loss.value(y[k], z[k])
    for k in range(count):
        gap += shares[k] * (loss.conjugate(y[k], u[k]) - u[k] * z[k])
    return value, value + gap, smoothness


@helper
def _newton_step(loss: Any, y: float, z: float, u: float, reach: float, tangent: Any) -> tuple[float, float]:
    """`dual_step` by Newton's method, from a margin with the loss's derivative and curvature there."""
    margin, slope, bend = tangent
    lower, upper = loss.dual_bounds(y)
    for _ in range(NEWTON_STEPS):
        change = (slope - u + bend * (z - margin)) * (1 / (1 + reach * bend))
        if abs(z - margin - reach * change) <= NEAR:
            return maths.clip(u + change, lower, upper), bend
        margin = z - reach * change
        slope, bend = loss.derivative(y, margin), loss.curvature(y, margin)
    return np.nan, bend


@by_type
def _visit_panel(rows: Any, order: Any, first: Any, loss: Any, epoch: Any, sums: Any, scratch: Any) -> Any:
    def single(rows: Any, order: Any, first: Any, loss: Any, epoch: Any, sums: Any, scratch: Any) -> Any:
        return _panel_steps(rows, order, first, loss, epoch, sums, scratch)

    def several(rows: Any, order: Any, first: Any, loss: Any, epoch: Any, sums: Any, scratch: Any) -> Any:
        value = gap = smoothness = 0.0
        for t in range(first, min(first + PANEL, len(order))):
            i, ahead = order[t], _look_ahead(rows, epoch, order, t, 2 * LOOK_AHEAD)
            row_value, row_gap, curvature = _visit(rows, i, ahead, loss, epoch, sums, scratch)
            value += epoch.labels[1][i] * row_value
            gap += epoch.labels[1][i] * row_gap
            smoothness += curvature * epoch.duals.norms[i]
        return value, gap, smoothness

    return single if sums.ndim == 1 else several


@kernel
def dual_steps(rows: Rows, order: Any, loss: Any, epoch: Epoch, sums: Any, scratch: Any) -> tuple[float, ...]:
    """Visit the rows in `order`. `scratch` has six rows, with an entry for each output or, for one, PANEL.

    Returns the weighted loss and gap as they were met, and the sum of curvature times norm.
    """
    value = gap = smoothness = 0.0
    for first in range(0, len(order), PANEL):
        met = _visit_panel(rows, order, first, loss, epoch, sums, scratch)
        value, gap, smoothness = value + met[0], gap + met[1], smoothness + met[2]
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


@kernel
def shuffle(items: np.ndarray, seed: int) -> None:
    """Fisher and Yates's, drawing from Knuth's congruential generator. NumPy's takes five times as long."""
    state, half = np.uint64(seed), np.uint64(32)
    for k in range(np.uint64(len(items))):
        state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        other = (state >> half) * (k + np.uint64(1)) >> half
        items[k], items[other] = items[other], items[k]
