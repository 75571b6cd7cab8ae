"""A line search for the weak Wolfe conditions, by bracketing and cubic interpolation."""

import math
from typing import NamedTuple

import numpy as np

from descend.methods.lbfgs.faces import Faces
from descend.methods.trials import MOST_TRIALS, VALUE_NOISE, Trials
from descend.objective import Evaluation

# The two conditions, with the figures that are usual for quasi-Newton steps.
DECREASE = 1e-4  # the objective falls by this share of what the first slope promises
CURVATURE = 0.9  # the slope has flattened to this share of the first
GROWTH = 10.0  # of a length that was too short
MARGIN = 0.1  # of the bracket, kept from each of its ends, so that each trial narrows it


class Trial(NamedTuple):
    length: float
    objective: float
    slope: float


class Ray:
    """The points that a search may try. Length 1 is the quasi-Newton step."""

    def __init__(self, at: Evaluation, direction: np.ndarray) -> None:
        self.at, self.direction = at, direction.reshape(at.x.shape)
        self.slope = float(np.vdot(at.gradient, direction))

    def point(self, length: float) -> tuple[np.ndarray, float]:
        """With the fall that the first slope promises there."""
        return self.at.x + length * self.direction, -length * self.slope

    def slope_at(self, there: Evaluation, length: float, promised: float) -> float:
        return float(np.vdot(there.gradient, self.direction))


class BentRay(Ray):
    """Straight up to a feasible `end`. Beyond that it bends along the end's face."""

    def __init__(self, at: Evaluation, end: np.ndarray, faces: Faces, steps: np.ndarray) -> None:
        self.at, self.end, self.faces, self.steps = at, end, faces, steps
        self.x, self.gradient = at.x.ravel(), at.gradient.ravel()
        self.face = faces.face(end, self.gradient, steps)
        self.slope = faces.change(self.x, end, self.gradient, self.face.multipliers)

    def point(self, length: float) -> tuple[np.ndarray, float]:
        faces, x = self.faces, self.end if length == 1 else self.x + length * (self.end - self.x)
        if length <= 1:
            return x.reshape(self.at.x.shape), -length * self.slope
        x = faces.project(x.clip(*faces.walls(self.end)), self.steps)
        return x.reshape(self.at.x.shape), -faces.change(self.x, x, self.gradient, self.face.multipliers)

    def slope_at(self, there: Evaluation, length: float, promised: float) -> float:
        """Along the chord. Bending flattens it too, which ends the search on a linear objective."""
        turn = float(np.vdot(there.gradient - self.at.gradient, there.x - self.at.x))
        return (turn - promised) / length


def wolfe_step(trials: Trials, ray: Ray) -> Evaluation | None:
    """A point on the ray, starting with length 1. None if no length gains anything."""
    at = ray.at
    start = Trial(0.0, at.objective, ray.slope)
    if not -math.inf < start.slope < 0:
        return None
    short, long, found, length = start, None, None, 1.0  # `short` is too short, and `found` is its point
    for _ in range(MOST_TRIALS):
        x, promised = ray.point(length)
        if (long or found) and _same(x, (found or at).x, trials.problem.rounding):
            break
        there = trials.evaluate(x)
        if there is None:
            # Beside the edge of the domain the slope may flatten only within rounding of it.
            if found is not None:
                break
            long = Trial(length, math.inf, math.nan)
            # An objective may be finite up to a bound, though not on it.
            length *= 1 - MARGIN if length == 1 and isinstance(ray, BentRay) else MARGIN
            continue
        trial = Trial(length, there.objective, ray.slope_at(there, length, promised))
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
