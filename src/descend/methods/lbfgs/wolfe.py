"""A line search for the weak Wolfe conditions, by bracketing and cubic interpolation."""

import math
from typing import NamedTuple

import numpy as np

from descend.methods.trials import MOST_TRIALS, VALUE_NOISE, Trials
from descend.objective import Evaluation
from descend.terms.constraints import Box

# The two conditions, with the figures that are usual for quasi-Newton steps.
DECREASE = 1e-4  # the objective falls by this share of what the first slope promises
CURVATURE = 0.9  # the slope has flattened to this share of the first
GROWTH = 10.0  # of a length that was too short
MARGIN = 0.1  # of the bracket, kept from each of its ends, so that each trial narrows it


class Trial(NamedTuple):
    length: float
    objective: float
    slope: float


def wolfe_step(trials: Trials, at: Evaluation, direction: np.ndarray, box: Box | None) -> Evaluation | None:
    """A point on the projected ray from `at`, starting with length 1. None if no length gains anything."""
    start = Trial(0.0, at.objective, float(np.vdot(at.gradient, direction)))
    if not -math.inf < start.slope < 0:
        return None
    short, long, found, length = start, None, None, 1.0  # `short` is too short, and `found` is its point
    shrunk = False
    for _ in range(MOST_TRIALS):
        x = at.x + (direction if length == 1 else length * direction)
        heading, promised = direction, -length * start.slope
        if box:  # the path bends along the bounds that it meets
            x, unbounded = box.project(x), x
            heading = direction * (x == unbounded)
            promised = -float(np.vdot(at.gradient, x - at.x))
        if long is not None and _same(x, (found or at).x, trials.problem.rounding):
            break
        there = trials.evaluate(x)
        if there is None:
            # Beside the edge of the domain the slope may flatten only within rounding of it.
            if found is not None:
                break
            if box and not shrunk and not np.array_equal(x, unbounded):
                box, shrunk = _short_of_bounds(box, at.x), True
                continue
            long = Trial(length, math.inf, math.nan)
            length *= MARGIN
            continue
        trial = Trial(length, there.objective, float(np.vdot(there.gradient, heading)))
        if not _decreases(start, trial, promised):
            if trials.is_lost_in_noise(at, there):
                break
            long = trial
        elif trial.slope >= CURVATURE * start.slope:
            return there
        else:
            short, found = trial, there
        length = GROWTH * length if long is None else _between(short, long)
    return found if found is not None and found.objective < at.objective else None


def _short_of_bounds(box: Box, x: np.ndarray) -> Box:
    """For an objective that is not finite on a bound. Variables near it then do not hold back the others."""
    return Box(*(np.where(np.isfinite(end), end + MARGIN * (x - end), end) for end in (box.lower, box.upper)))


def _same(x: np.ndarray, other: np.ndarray, rounding: float) -> bool:
    return not np.count_nonzero(np.abs(x - other) > rounding * np.abs(x))


def _decreases(start: Trial, trial: Trial, promised: float) -> bool:
    """Armijo's condition. Where rounding may hide the fall, the slope shows if the step overshot."""
    noise = VALUE_NOISE * abs(start.objective)
    if not promised >= 0:
        return False
    if trial.objective < start.objective - DECREASE * promised:
        return True
    unclear = promised <= noise and trial.objective <= start.objective + noise
    return unclear and trial.slope <= -CURVATURE * start.slope


def _cubic_minimiser(a: Trial, b: Trial) -> float:
    """Of the cubic with these values and slopes, where a comes before b. NaN if it has none."""
    width = b.length - a.length
    if not width > 0:
        return math.nan
    mean = a.slope + b.slope - 3 * (b.objective - a.objective) / width
    square = mean * mean - a.slope * b.slope
    if not square >= 0:
        return math.nan
    root = math.sqrt(square)
    return b.length - width * (b.slope + root - mean) / (b.slope - a.slope + 2 * root or math.nan)


def _between(short: Trial, long: Trial) -> float:
    margin, advice = MARGIN * (long.length - short.length), _cubic_minimiser(short, long)
    if math.isnan(advice):
        return short.length + margin
    return min(max(advice, short.length + margin), long.length - margin)
