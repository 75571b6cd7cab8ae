"""Why a run has stopped making progress: rounding in the gradient, or a kink.

Both make the gradient jump over a very short move. Over a long one, a kink changes it little more, while the
curvature of a smooth function changes it far more than rounding does.
"""

import contextlib
from typing import Any

import numpy as np

from descend.numerics.rounding import EPSILON
from descend.objective import Evaluation
from descend.problems.problem import DOMAIN_ERRORS, Problem

# Moves, as shares of x. The short one is some roundings of float32.
SHORT, LONG = 1e-6, 1e-3
KINK = 0.1  # of the change over the long move. A smooth function's share is about SHORT / LONG
NOISE_MARGIN = 10  # one measurement of the noise may come out this much too low


def _change(problem: Problem, at: Evaluation, x: Any) -> np.ndarray:
    return problem.gradient(x) - at.gradient


def gradient_is_noise(problem: Problem, at: Evaluation) -> bool:
    """Whether the projected gradient is no larger than its own rounding. It takes three gradients at most."""
    downhill = -np.sign(at.gradient) * np.abs(at.x)  # each entry in its own unit
    with contextlib.suppress(*DOMAIN_ERRORS):
        end = problem.prox(at.x + 2 * SHORT * downhill, 0.0)
        # A second difference leaves out the curvature.
        noise = np.linalg.norm(_change(problem, at, end) - 2 * _change(problem, at, (at.x + end) / 2))
        if problem.gradient_norm(at) <= NOISE_MARGIN * noise:
            far = problem.prox(at.x + LONG * downhill, 0.0)
            return bool(noise < KINK * np.linalg.norm(_change(problem, at, far)))
    return False


def slopes_within_rounding(problem: Problem, at: Evaluation) -> np.ndarray:
    """Which slopes would turn if x moved by a few roundings, as a date's may. It takes two gradients."""
    move = -np.sign(at.gradient) * np.abs(at.x) * 8 * EPSILON
    with contextlib.suppress(*DOMAIN_ERRORS):
        ends = (problem.prox(at.x + times * move, 0.0) for times in (1.0, LONG / SHORT))
        near, far = (np.abs(_change(problem, at, end)) for end in ends)
        return (np.abs(at.gradient) <= near) & (near < KINK * far)
    return np.zeros(at.x.shape, bool)


def kink_ahead(problem: Problem, at: Evaluation) -> bool:
    """Whether the gradient jumps right next to this point, downhill. It takes seven gradients at most."""
    slope = float(np.linalg.norm(at.gradient))
    if not slope or gradient_is_noise(problem, at):
        return False
    # Many kinks are at 0, where x gives no scale.
    step = max(float(np.linalg.norm(at.x)), 1.0) / slope
    with contextlib.suppress(*DOMAIN_ERRORS):
        near, far = (problem.prox(at.x - s * step * at.gradient, s * step) for s in (SHORT, LONG))
        jump, change = (np.linalg.norm(_change(problem, at, x)) for x in (near, far))
        if jump > KINK * change:  # but far from 0, even the short move may cross a whole valley
            return bool(np.linalg.norm(at.gradient[slopes_within_rounding(problem, at)]) < KINK * slope)
    return False
