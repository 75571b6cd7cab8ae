"""The steps of `methods/sgd/stream.py`, which has the update.

A step costs each entry a root and some divisions. So what is kept of a row's columns is first copied side by
side, where that arithmetic is vectorised.
"""

from typing import Any, NamedTuple

import numpy as np

from descend.kernels.jit import by_type, helper, kernel
from descend.kernels.row_steps import to_derivatives
from descend.kernels.rows import Rows, entry, prefetch_entry, prefetch_row, span
from descend.numerics import maths

# What is kept of each coefficient. In the paper's symbols: z, 1 / eta, n. Last its column's largest entry.
LINEAR, INVERSE_RATE, SQUARES, PEAK = range(4)
MASS, NORMS = range(2)  # the number of rows, and the sum of their squared norms in units of the peaks
CENTRE_ROUNDING = 1e-12  # of a mean. An entry as close to it belongs to a constant column
# Of a first step. So much of a coefficient may be noise, which an entry of a new size would magnify.
NOISY_SHARE = 0.2


class State(NamedTuple):
    coefficients: np.ndarray  # columns by outputs by the four entries above
    intercepts: np.ndarray  # of the centred rows. For each output, its value and its squared gradients' sum
    sums: np.ndarray
    centred: np.ndarray  # the columns that have a centre
    centres: np.ndarray  # theirs
    threshold: float  # l1
    curvature: float  # l2
    has_intercept: bool
    diagonal: np.ndarray = np.zeros(0)  # of the Hessian so far, for least squares


class Row(NamedTuple):
    """Room for the row in hand."""

    places: np.ndarray  # for each column of the data, where it last stood in `columns`
    columns: np.ndarray  # as many
    values: np.ndarray
    kept: np.ndarray  # outputs by the four entries of `State.coefficients` by the row's entries
    coefficients: np.ndarray  # outputs by the row's entries
    inverse_rates: np.ndarray
    margins: np.ndarray


@helper
def _minimiser(state: State, linear: float, inverse_rate: float, mass: float) -> float:
    """A coefficient, once so many rows have come."""
    threshold, curvature = mass * state.threshold, inverse_rate + mass * state.curvature
    w = (maths.clip(linear, -threshold, threshold) - linear) / curvature
    return w if curvature > 0 else 0.0


@helper
def _read(rows: Rows, i: int, state: State, row: Row) -> Any:
    """Copy row i, less the centres, and return its length. Centred columns come first, stored or not."""
    count, (start, length) = np.uint64(len(state.centred)), span(rows, i)
    for k, j in enumerate(state.centred):
        row.places[j], row.columns[k], row.values[k] = k, j, 0.0
    for position in range(length):
        j, x = entry(rows, start, position)
        prefetch_entry(state.coefficients, np.intp(j) * len(row.margins) * 4)
        place = row.places[j]
        if (place < count) & (row.columns[place] == j):  # centred, or stored twice
            row.values[place] += x
        elif x:
            row.places[j], row.columns[count], row.values[count] = count, j, x
            count += np.uint64(1)
    for k, centre in enumerate(state.centres):
        x = row.values[k] - centre
        row.values[k] = x if abs(x) > CENTRE_ROUNDING * abs(centre) else 0.0
    return count


@helper
def _to_new_peak(state: State, kept: np.ndarray, peak: float, inverse_step: float) -> None:
    """What a coefficient may have learnt by chance in smaller units shrinks with them. The rest stays."""
    size = abs(_minimiser(state, kept[LINEAR], kept[INVERSE_RATE], state.sums[MASS]))
    noisy = NOISY_SHARE / max(NOISY_SHARE, size * inverse_step * kept[PEAK])
    kept[LINEAR] *= 1 - noisy * (1 - kept[PEAK] / peak)
    kept[PEAK] = peak


@helper
def _margin(state: State, row: Row, c: int, count: Any, inverse_step: float) -> tuple[float, float]:
    """Fetch an output's coefficients. Returns their product with the row, and its squared norm."""
    kept, w, mass, margin, norm = row.kept[c], row.coefficients[c], state.sums[MASS], 0.0, 0.0
    for k in range(count):
        if abs(row.values[k]) > state.coefficients[row.columns[k], c, PEAK]:
            _to_new_peak(state, state.coefficients[row.columns[k], c], abs(row.values[k]), inverse_step)
        for part in range(4):
            kept[part, k] = state.coefficients[row.columns[k], c, part]
    for k in range(count):
        ratio = row.values[k] / kept[PEAK, k]
        norm += ratio * ratio if kept[PEAK, k] > 0 else 0.0
        w[k] = _minimiser(state, kept[LINEAR, k], kept[INVERSE_RATE, k], mass)
        margin += row.values[k] * w[k]
    return margin, norm


@helper
def _set_rates(state: State, row: Row, c: int, count: Any, u: float, inverse_step: float) -> None:
    """AdaGrad's: a distance over the root of the summed squared gradients, with u times the row added."""
    kept, w = row.kept[c], row.coefficients[c]
    for k in range(count):
        gradient = u * row.values[k]
        kept[SQUARES, k] += gradient * gradient
        per_first_step = inverse_step * kept[PEAK, k]
        per_distance = per_first_step / max(1.0, per_first_step * abs(w[k]))
        row.inverse_rates[k] = per_distance * np.sqrt(kept[SQUARES, k])
    state.intercepts[c, 1] += u * u


@helper
def _raise_to_newton_rates(state: State, row: Row, count: Any, weight: float) -> None:
    for k in range(count):
        j = row.columns[k]
        state.diagonal[j] += weight * row.values[k] * row.values[k]
        row.inverse_rates[k] = min(row.inverse_rates[k], state.diagonal[j])


@helper
def _margin_rate(state: State, row: Row, count: Any, intercept_rate: float) -> float:
    """How far a step moves the row's own margin, for each unit of the loss's derivative."""
    rate = intercept_rate
    for k in range(count):
        curvature = row.inverse_rates[k] + state.sums[MASS] * state.curvature
        rate += row.values[k] * row.values[k] / curvature if curvature > 0 else 0.0
    return rate


@helper
def _step(state: State, row: Row, c: int, count: Any, u: float, inverse_step: float, reach: float) -> None:
    """Along the gradient u times the row. The row's margin moves by `reach` at most."""
    kept, w = row.kept[c], row.coefficients[c]
    intercept_rate = state.has_intercept / (inverse_step * np.sqrt(state.intercepts[c, 1]))
    damping = 1.0
    if reach < np.inf:
        damping = max(1.0, abs(u) * _margin_rate(state, row, count, intercept_rate) / reach)
    for k in range(count):
        inverse_rate = damping * row.inverse_rates[k]
        kept[LINEAR, k] += u * row.values[k] - (inverse_rate - kept[INVERSE_RATE, k]) * w[k]
        kept[INVERSE_RATE, k] = inverse_rate
    state.intercepts[c, 0] -= u * intercept_rate / damping
    for k in range(count):
        for part in range(4):
            state.coefficients[row.columns[k], c, part] = kept[part, k]


@by_type
def _derivatives(loss: Any, y: Any, z: Any) -> Any:
    """Replace the margins z. The row y holds a class's number, or else a target for each output."""

    def each_output(loss: Any, y: np.ndarray, z: np.ndarray) -> None:
        for c in range(len(z)):
            z[c] = loss.derivative(y[c], z[c])

    return (lambda loss, y, z: to_derivatives(loss, y[0], z)) if loss.loss_class.per_class else each_output


@kernel
def ftrl_steps(rows: Rows, loss: Any, labels: Any, state: State, step: float, row: Row) -> None:
    """One step for each row, which has a weight for each output, and counts as `mass` rows."""
    (y, weights, mass, is_regression), z = labels, row.margins
    inverse_step = np.sqrt(state.sums[NORMS] / (state.sums[MASS] or 1.0)) / step
    for i in range(len(y)):
        prefetch_row(rows, min(i + 1, len(y) - 1))
        count, norm = _read(rows, i, state, row), 0.0
        for c in range(len(z)):
            margin, norm = _margin(state, row, c, count, inverse_step)
            z[c] = margin + state.intercepts[c, 0]
        reach = abs(z[0] - y[i, 0]) if is_regression else np.inf
        _derivatives(loss, y[i], z)
        state.sums[MASS] += mass
        state.sums[NORMS] += mass * (1 + norm)
        inverse_step = np.sqrt(state.sums[NORMS] / state.sums[MASS]) / step
        for c in range(len(z)):
            u = weights[i, c] * z[c]
            if u * u and reach:
                _set_rates(state, row, c, count, u, inverse_step)
                if len(state.diagonal):
                    _raise_to_newton_rates(state, row, count, weights[i, c])
                _step(state, row, c, count, u, inverse_step, reach)


@kernel
def blend_into(model: np.ndarray, state: State, share: float) -> None:
    """Move `model` that share of the way to the iterate. Each of its rows ends in the intercept."""
    kept, mass = state.coefficients, state.sums[MASS]
    for c in range(len(model)):
        for j in range(np.uint64(len(kept))):
            w = _minimiser(state, kept[j, c, LINEAR], kept[j, c, INVERSE_RATE], mass)
            model[c, j] = (1 - share) * model[c, j] + share * w
        intercept = state.intercepts[c, 0]
        for k, j in enumerate(state.centred):
            intercept -= state.centres[k] * _minimiser(
                state, kept[j, c, LINEAR], kept[j, c, INVERSE_RATE], mass
            )
        model[c, -1] = (1 - share) * model[c, -1] + share * intercept
