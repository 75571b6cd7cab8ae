"""A gradient from values alone, by three-point differences with a step for each coordinate."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from descend.data.meter import spend
from descend.penalties.constraints import Constraint

# A coordinate's unit is unknown, so a step that proves far too long or short changes by this factor.
RESCALE = 100.0
MOST_TRIES = 8
# Of a random value's deviation: the rise that a difference must show, and the most that it may bend.
CLEAR_RISE, MOST_BEND = 10.0, 30.0
NOISY_SHARE, NOISY_RESCALE = 0.1, 3.0  # of a coordinate's size, the first step; and its factor


def estimated_gradient(
    function: Callable[[np.ndarray], float],
    x: np.ndarray,
    value: float,
    bounds: Constraint,
    epsilon: Callable[[], float],
    noise: float,
) -> np.ndarray:
    """`value` is the function's at x. `epsilon` gives its precision, which the first calls may reveal.

    `noise` is the standard deviation of a function that is random, and else 0.
    """
    gradient = np.zeros(x.shape)
    below, above = x - bounds.lower, bounds.upper - x

    def rise(index: tuple[int, ...], offset: float) -> float:
        moved = np.array(x)
        moved[index] += offset
        return function(moved.clip(bounds.lower, bounds.upper)) - value

    for index in np.ndindex(x.shape):
        spend(0)  # lets max_seconds end a long gradient
        room = float(below[index]), float(above[index])
        if any(room):
            line = _Line(functools.partial(rise, index), abs(float(x[index])), room)
            gradient[index] = _noisy_slope(line, noise) if noise else _slope(line, abs(value), epsilon)
    return gradient


class _Parabola(NamedTuple):
    """Through the function's values at a point and at two beside it."""

    step: float
    slope: float
    bend: float  # how far it is from its tangent, one step away
    rise: float  # the larger change of the function. Not finite if the edge of the domain is within reach


class _Line(NamedTuple):
    """The function along one coordinate."""

    rise: Callable[[float], float]
    size: float
    room: tuple[float, float]  # to the bounds

    def parabola(self, step: float) -> _Parabola:
        step = (self.size + step) - self.size or step  # the move that is left after rounding
        near, far = _offsets(step, self.room)
        at_near, at_far = self.rise(near), self.rise(far)
        if not math.isfinite(at_near + at_far):
            return _Parabola(step, math.nan, math.nan, math.inf)
        half_curvature = (at_far / far - at_near / near) / (far - near)
        slope = at_near / near - half_curvature * near
        return _Parabola(step, slope, abs(half_curvature) * step * step, max(abs(at_near), abs(at_far)))


def _slope(line: _Line, height: float, epsilon: Callable[[], float]) -> float:
    """The derivative, where the function has this height."""
    # With this share of the coordinate's unit, the errors of truncation and of rounding are alike.
    share = epsilon() ** (1 / 3)
    longest, shortest = max(line.room) / 2, share * max(line.size, share**2)
    step = min(share * max(line.size, 1.0), longest)
    found, shrunk, grown = None, False, False
    for _ in range(MOST_TRIES):
        parabola = line.parabola(step)
        if parabola.rise == math.inf:
            if grown:
                break
            step, shrunk = step / RESCALE, True
            continue
        found = parabola
        lost = found.rise < share * epsilon() ** (1 / 3) * height / RESCALE
        if found.bend > share * height and step > shortest and not grown:
            step, shrunk = max(step / RESCALE, shortest), True
        elif lost and step < longest and not shrunk:
            step, grown = min(step * RESCALE, longest), True
        else:
            break
    if found is None:
        return math.nan
    may_hide_detail = found.bend > min(share * height, abs(found.slope) * found.step)
    if may_hide_detail and found.bend > RESCALE * epsilon() ** (2 / 3) * height and not grown:
        return _finer_slope(line, found, epsilon())
    return found.slope


def _finer_slope(line: _Line, coarse: _Parabola, epsilon: float) -> float:
    """A coordinate may be far larger than its unit, as a date is, so that the step spans a whole valley.

    A shorter step counts only if it bends less, since one that sees nothing but rounding does not.
    """
    usual = coarse.slope
    while coarse.rise and coarse.step / RESCALE > RESCALE * epsilon * max(line.size, epsilon):
        fine = line.parabola(coarse.step / RESCALE)
        if 0.1 * coarse.bend < fine.bend * RESCALE**2 < 10 * coarse.bend:  # as a parabola's bend falls
            return fine.slope
        # Between kinks it is straight. They are still smoothed over the step of a coordinate of size 1.
        straight = fine.bend + abs(fine.slope - coarse.slope) * fine.step < fine.rise / RESCALE
        if straight and coarse.step > epsilon ** (1 / 3) / 10:
            return coarse.slope
        coarse = fine
    return usual


def _noisy_slope(line: _Line, noise: float) -> float:
    """Over a step that is long enough to rise above the noise, and short enough to hardly bend."""
    longest = max(line.room) / 2
    step = min(NOISY_SHARE * max(line.size, 1.0), longest)
    found = line.parabola(step)
    for _ in range(MOST_TRIES):
        if found.rise >= CLEAR_RISE * noise or step * NOISY_RESCALE > longest:
            break
        step *= NOISY_RESCALE
        found = line.parabola(step)
    for _ in range(3 * MOST_TRIES):
        if found.bend <= MOST_BEND * noise:
            break
        step /= NOISY_RESCALE
        found = line.parabola(step)
    return found.slope


def _offsets(step: float, room: tuple[float, float]) -> tuple[float, float]:
    """One to each side or, beside a bound, two to the side that is open."""
    below, above = room
    if min(below, above) >= step:
        return -step, step
    return (step, 2 * step) if above >= below else (-step, -2 * step)
