"""All of a Newton step on small data but its quadratic problem, in one call."""

import math
from typing import Any, NamedTuple

import numpy as np

import descend.kernels.loss_type  # noqa: F401  (losses are arguments)
from descend.kernels.jit import helper, kernel
from descend.numerics import maths
from descend.numerics.rounding import OBJECTIVE_NOISE
from descend.penalties.penalty import Coordinates

# Armijo's condition: a step must gain this share of what the model promised.
SUFFICIENT = 0.1
# A coefficient at 0 gets a row of the Hessian if its slope is this share of what would move it.
CLOSE_TO_ENTERING = 0.9
# The least curvature of a column, as a share of its variance times the rows' mean curvature.
LEAST_CURVATURE = 1e-14
# Losses are summed so many at a time. Equal terms all round the same way, so one long sum would drift
# below the certificate's bound.
PARTIAL_SUM = 256


class Model(NamedTuple):
    """A quadratic model at x, whose minimiser is to be written to `point`."""

    x: np.ndarray
    point: np.ndarray
    gradient: np.ndarray
    hessian: np.ndarray
    threshold: np.ndarray  # infinite for coefficients that stay out of the model


@helper
def _dot(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for i in range(np.uint64(len(a))):
        total += a[i] * b[i]
    return total


@helper
def _objective(columns: Any, loss: Any, labels: Any, penalty: Coordinates, x: Any, scratch: Any) -> float:
    """Also writes the rows' weighted derivatives and curvatures."""
    y, weights, offset = labels
    z, u, curvatures, total = scratch[0], scratch[1], scratch[2], 0.0
    for i in range(np.uint64(len(z))):
        z[i] = offset[i]
    for j in range(len(x)):
        if x[j]:
            total += penalty.threshold[j] * abs(x[j]) + penalty.curvature[j] * x[j] * x[j] / 2
            factor, column = x[j], columns[j]
            for i in range(np.uint64(len(z))):
                z[i] += factor * column[i]
    for first in range(0, len(z), PARTIAL_SUM):
        partial = 0.0
        for i in range(np.uint64(first), np.uint64(min(first + PARTIAL_SUM, len(z)))):
            weight, target, margin = weights[i], y[i], maths.where(weights[i] > 0, z[i], 0.0)
            partial += weight * loss.value(target, margin)
            u[i] = weight * loss.derivative(target, margin)
            curvatures[i] = weight * loss.curvature(target, margin)
        total += partial
    return total


@kernel
def step_and_model(
    columns: Any,
    sizes: Any,
    loss: Any,
    labels: Any,
    penalty: Coordinates,
    model: Model,
    scratch: Any,
    goal: Any,
) -> float:
    """Move x towards the Newton point by backtracking, and form the model there.

    `columns` holds the data transposed, and `sizes` their variances. `goal` is the objective at x, and what
    the whole step should gain. Returns the new objective, or NaN if no step gains.
    """
    x, point, gradient, hessian, threshold = model
    value, promised = goal
    trials, found = 0, math.nan
    while not found <= value - SUFFICIENT * promised + OBJECTIVE_NOISE * value:
        if trials == 30:
            return math.nan
        for j in range(len(x) if trials else 0):
            point[j] = (x[j] + point[j]) / 2
        found, promised = _objective(columns, loss, labels, penalty, point, scratch), promised / 2
        trials += 1
    weighted, u, curvatures = scratch[0], scratch[1], scratch[2]
    mean_curvature = 0.0
    for i in range(np.uint64(len(u))):
        mean_curvature += curvatures[i]
    for j in range(len(x)):
        x[j] = point[j]
        gradient[j] = _dot(columns[j], u) + penalty.curvature[j] * x[j]
        enters = x[j] != 0 or abs(gradient[j]) >= CLOSE_TO_ENTERING * penalty.threshold[j]
        threshold[j] = penalty.threshold[j] if enters else math.inf
        if enters:
            column = columns[j]
            for i in range(np.uint64(len(u))):
                weighted[i] = curvatures[i] * column[i]
            for k in range(j + 1):
                if threshold[k] < math.inf:
                    hessian[j, k] = hessian[k, j] = _dot(weighted, columns[k])
        hessian[j, j] = max(hessian[j, j], (1e-30 + LEAST_CURVATURE * mean_curvature) * sizes[j])
    return found
