"""Minimise a quadratic model plus any penalty that has a prox."""

import math
from typing import Any

import numpy as np

from descend.data.meter import check_deadline
from descend.linalg.hessian import Hessian


def by_proximal_gradients(
    hessian: Hessian, x: np.ndarray, gradient: np.ndarray, accuracy: float
) -> np.ndarray:
    """FISTA (Beck and Teboulle, 2009), with adaptive restart (O'Donoghue and Candès, 2015)."""
    objective, penalty = hessian.objective, hessian.objective.penalty
    diagonal = hessian.diagonal.reshape(objective.shape)
    steps = 1 / objective.with_coefficients(diagonal, penalty.metric(objective.coefficients(diagonal)))
    axis: Any = -1 if objective.batch else None

    def dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return (a * b).sum(axis=axis, keepdims=True)

    y = ahead = x.reshape(objective.shape)
    slope = slope_ahead = gradient.reshape(objective.shape)
    streak, first, lipschitz = 0 * dot(y, y), None, 1 + 0 * dot(y, y)
    for _ in range(hessian.most_products):
        check_deadline()
        length = steps / lipschitz
        new = ahead - length * slope_ahead
        w = objective.coefficients(new)
        w[...] = penalty.prox(w, objective.coefficients(length))
        move = new - ahead
        response = hessian.times(move.reshape(hessian.layout)).reshape(objective.shape)
        size = dot(move, move / length)
        overshoot = dot(move, response) / np.maximum(size, 1e-300)
        if (overshoot > 1.01).any():
            lipschitz = lipschitz * np.where(overshoot > 1.01, 1.2 * overshoot, 1.0)
            continue
        first = size if first is None else first
        streak = np.where(dot(move, (new - y) / length) < 0, 0.0, streak + 1)
        momentum, new_slope = streak / (streak + 3), slope_ahead + response
        ahead, slope_ahead = new + momentum * (new - y), new_slope + momentum * (new_slope - slope)
        y, slope = new, new_slope
        if (size <= accuracy**2 * first).all() or not math.isfinite(size.sum()):
            break
    return y.reshape(hessian.layout)
