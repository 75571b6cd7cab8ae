"""The line search of the Newton engine. Margins are linear along the line, so its trials read no rows.

On remote data any trial costs a round trip, so each is a whole sweep, and the first good one is taken.
"""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from descend.data.block import Block
from descend.linalg.hessian import MOST_PROMISED
from descend.numerics.rounding import OBJECTIVE_NOISE
from descend.objective import LinearEvaluation, added
from descend.problems.linear import LinearProblem

SUFFICIENT = 0.2  # of the decrease that the slope promises. An exact Newton step gains half
FLAT = 0.1  # of the first slope: close enough to the line's minimum


@dataclass
class Step:
    """From `at` towards the Newton point. Its figures are for each problem of a batch."""

    at: LinearEvaluation
    point: np.ndarray
    decrease: Any  # as `predicted_decrease`
    size: Any  # of the objective
    goal: Any  # the gap to reach

    def __post_init__(self) -> None:
        self.gain = float(np.max(self.decrease / self.size))


def predicted_decrease(problem: LinearProblem, at: LinearEvaluation, point: np.ndarray) -> Any:
    """For a Newton step, about twice each problem's distance from its optimal objective."""
    return -problem.penalty.dot(at.gradient, point - at.x) - _nonsmooth_change(problem, at.x, point)


def _nonsmooth_change(problem: LinearProblem, x: np.ndarray, point: np.ndarray) -> Any:
    if not problem.penalty.sparsifies:
        return 0.0
    return problem.penalty.nonsmooth_change(problem.coefficients(x), problem.coefficients(point))


def search(
    problem: LinearProblem, at: LinearEvaluation, end: LinearEvaluation
) -> tuple[LinearEvaluation, float]:
    """A better point on the way to `end`, and its share of the way (0 if there is none).

    The whole step is taken if it meets Armijo's condition. Otherwise the slope's root is found roughly, by
    false position with bisection as a safeguard.
    """
    point, decrease = end.x, added(predicted_decrease(problem, at, end.x))

    def good(t: float, there: LinearEvaluation) -> bool:
        noise = OBJECTIVE_NOISE * abs(at.objective)
        return there.objective <= at.objective - SUFFICIENT * t * decrease + noise

    @functools.cache
    def swept(t: float) -> LinearEvaluation:
        if t == 1:
            return end
        return problem.evaluate(problem.prox(at.x + t * (point - at.x), 0.0), at.loss)

    if good(1.0, end):
        return end, 1.0
    w, change = problem.coefficients(at.x), problem.coefficients(point - at.x)

    chord = added(_nonsmooth_change(problem, at.x, point))  # l1 is convex, so it lies below this line
    by_sweeps = not problem.data.keeps_margins  # which would give a slope without a pass

    def slope(t: float) -> float:
        if by_sweeps:
            total = chord + float(np.vdot(swept(t).gradient, point - at.x))
        else:
            total = chord + float(np.vdot(problem.penalty.smooth_gradient(w + t * change), change))
            total += problem.data.total(Block.slope, at.loss, at.point, end.point, t, passes=0)
        return math.inf if math.isnan(total) else total

    # A nearly singular Hessian can give a step that is too long for any number of trials to shorten.
    high = min(1.0, MOST_PROMISED * abs(at.objective) / decrease) if decrease > 0 else 1.0
    # Slopes stay accurate long after differences of objectives are lost to rounding.
    low, falling, rising = 0.0, -decrease, slope(high)
    if high == 1 and rising <= 0.3 * decrease and end.objective <= at.objective + 1e-9 * abs(at.objective):
        return end, 1.0
    for trial in range(60):
        if trial % 3 < 2:  # false position, kept away from the ends
            share = falling / (falling - rising) if rising > 0 > falling else 0.5
            share = min(max(share, 0.1), 0.9)
        else:  # bisection, or a deeper cut while every trial has been too long
            share = 0.5 if low else 0.05
        t = low + (high - low) * share
        if (found := slope(t)) > 0:
            high, rising = t, found
        else:
            low, falling = t, found
        if (by_sweeps or 0 < found <= FLAT * decrease) and good(t, swept(t)):
            return swept(t), t
        if low and (falling >= -FLAT * decrease or high - low <= 0.02 * high):
            break
    return (swept(low), low) if low else (at, 0.0)
