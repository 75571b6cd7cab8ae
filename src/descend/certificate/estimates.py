"""Guesses at the gap, which cost no pass and prove nothing. They tell when a proof is worth trying."""

from typing import Any

import numpy as np

from descend.objective import LinearEvaluation, LinearObjective


def estimated_gap(objective: LinearObjective, correlations: np.ndarray, x: np.ndarray, size: Any) -> Any:
    """The penalty's share of the gap once the intercept is balanced, at an objective of this size.

    `correlations` is minus the loss's gradient, shaped like x.
    """
    penalty, data = objective.penalty, objective.data
    w, v = objective.coefficients(x), objective.coefficients(correlations)
    if objective.intercept:
        v = v - correlations[..., -1:] * data.means[:-1]
    unheld: Any = 0.0
    if objective.has_recession_direction:
        # As much as a step on each of these alone would gain, at a loss's usual curvature.
        down, up = objective.recession_directions
        pressing = v * ((up & (v > 0)) | (down & (v < 0)))
        unheld = 4 * penalty.total(pressing**2 / np.maximum(data.squares[:-1], 1e-300))
        v = v - pressing
    scale = penalty.dual_scale(v)
    if np.any(scale != 1):
        v = v * (scale[:, None] if objective.batch else scale)
    fenchel_gap = penalty.value(w) + penalty.conjugate(v) - penalty.dot(v, w)
    return fenchel_gap + (1 - scale) ** 2 * abs(size) + unheld


def loss_correlations(objective: LinearObjective, at: LinearEvaluation) -> np.ndarray:
    """Minus the gradient of the loss alone."""
    correlations = -at.gradient
    if objective.penalty.most_curvature:
        of_l2 = objective.penalty.smooth_gradient(objective.coefficients(at.x))
        objective.coefficients(correlations)[...] += of_l2
    return correlations


def estimated_plain_gap(objective: LinearObjective, at: LinearEvaluation) -> Any:
    return estimated_gap(objective, loss_correlations(objective, at), at.x, at.objectives)
