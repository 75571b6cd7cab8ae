"""Passes over the rows: products with the data, and the sweep that fuses them with a loss."""

from typing import Any

import numpy as np

import descend.kernels.loss_type  # noqa: F401  (losses are arguments)
from descend.kernels.jit import by_type, kernel
from descend.kernels.lanes import LANES, load, store, zeros
from descend.kernels.panels import panel_gradient, panel_margins
from descend.kernels.rows import Rows
from descend.kernels.scalar_maths import multinomial_rows
from descend.numerics import maths


@by_type
def _panel_loss(loss: Any, labels: Any, z: Any, u: Any, values: Any, totals: Any) -> Any:
    """Add the offset to z, write the weighted derivatives to u, and add the weighted loss to `totals`."""

    def single(loss: Any, labels: Any, z: Any, u: Any, values: Any, totals: Any) -> None:
        y, weights, offset = labels
        total = 0.0
        for i in range(len(z)):
            target, weight, margin = y[i], weights[i], z[i] + offset[i]
            value, derivative = loss.value(target, margin), loss.derivative(target, margin)
            # A row without weight must not count even where its loss overflows.
            total += maths.where(weight > 0, weight * value, 0.0)
            z[i], u[i] = margin, maths.where(weight > 0, weight * derivative, 0.0)
        totals[0] += total

    def softmax(loss: Any, labels: Any, z: Any, u: Any, values: Any, totals: Any) -> None:
        y, weights, offset = labels
        for k in range(np.uint64(z.size)):
            z.flat[k] += offset.flat[k]
        totals[0] += multinomial_rows(y, z, u, weights)
        for i in range(len(z)):
            for c in range(z.shape[1]):
                u[i, c] *= weights[i]

    def several(loss: Any, labels: Any, z: Any, u: Any, values: Any, totals: Any) -> None:
        y, weights, offset = labels
        for k in range(np.uint64(z.size)):
            target, margin = y.flat[k], z.flat[k] + offset.flat[k]
            values.flat[k], u.flat[k] = loss.value(target, margin), loss.derivative(target, margin)
            z.flat[k] = margin
        outputs = z.shape[1]
        for first in range(0, outputs, LANES):
            count, sums = outputs - first, zeros()
            for i in range(len(z)):
                place, weighted = i * outputs + first, zeros()
                if weights[i] > 0:
                    sums += weights[i] * load(values, place, count)
                    weighted = weights[i] * load(u, place, count)
                store(u, place, count, weighted)
            store(totals, first, count, load(totals, first, count) + sums)

    return single if z.ndim == 1 else softmax if loss.loss_class.per_class else several


@kernel
def sweep(rows: Rows, loss: Any, labels: Any, theta: Any, out: Any, scratch: Any) -> None:
    """`out` is the margins, to be written; and the gradient and each output's loss, to be added to.

    `scratch` has room for a panel's derivatives and losses, and a tile.
    """
    (y, weights, offset), (z, gradient, totals), (derivatives, values, tile) = labels, out, scratch
    for first in range(0, len(z), len(derivatives)):
        last = min(first + len(derivatives), len(z))
        u = derivatives[: last - first]
        panel_margins(rows, first, theta, z[first:last], tile, True)
        panel = y[first:last], weights[first:last], offset[first:last]
        _panel_loss(loss, panel, z[first:last], u, values, totals)
        panel_gradient(rows, first, u, gradient, tile, True)


@kernel
def times(rows: Rows, theta: np.ndarray, z: np.ndarray, height: int, tile: Any) -> None:
    for first in range(0, len(z), height):
        panel_margins(rows, first, theta, z[first : first + height], tile, False)


@kernel
def transposed_times(rows: Rows, u: np.ndarray, gradient: np.ndarray, height: int, tile: Any) -> None:
    for first in range(0, len(u), height):
        panel_gradient(rows, first, u[first : first + height], gradient, tile, False)
