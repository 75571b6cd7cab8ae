"""Minimise a quadratic plus l1 within bounds: by coordinate descent, and exactly by an active-set method.

The quadratic's Hessian is `matrix` plus the penalty's curvature. Both methods update the point y and the
quadratic's gradient in place. The face is the set of coordinates at no kink or bound. The Cholesky factor of
its Hessian is updated as they enter and leave, as in Gill, Golub, Murray and Saunders (1974).
"""

import math
from typing import Any, NamedTuple

import numpy as np

from descend.kernels.jit import helper, kernel
from descend.numerics.rounding import OBJECTIVE_NOISE
from descend.penalties.penalty import Coordinates

# The least damping, just above the rounding of a pivot. A copy of a column then gets a long step,
# which swaps it for the original.
SMALLEST_PIVOT = 4e-15
# Of violators whose squared correlation is above this, only the worst enters in a round. That may well
# leave the others nothing to do.
ALIKE = 0.5
# Multiply-adds in one call, after which Python gets a chance to see Ctrl-C.
MOST_WORK = 2e8


class Face(NamedTuple):
    upper: np.ndarray  # the factor, in its first rows and columns
    members: np.ndarray  # the coordinate of each of those rows. The last entry counts them
    inside: np.ndarray  # for each coordinate, whether it is a member
    damping: float  # the share of the diagonal that is added to it


@helper
def _add_multiple(factor: float, source: np.ndarray, target: np.ndarray) -> None:
    for k in range(np.uint64(len(target))):
        target[k] += factor * source[k]


@kernel
def coordinate_sweeps(matrix: np.ndarray, penalty: Coordinates, y: Any, gradient: Any, sweeps: int) -> float:
    """Returns the sum, over the last sweep, of each change squared times its curvature."""
    threshold, ridge, lower, upper = penalty
    moved = 0.0
    for _ in range(sweeps):
        moved = 0.0
        for j in range(len(y)):
            curvature = matrix[j, j] + ridge[j]
            free, level = y[j] - gradient[j] / curvature, threshold[j] / curvature
            new = min(max(free - min(max(free, -level), level), lower[j]), upper[j])
            change = new - y[j]
            if change:
                y[j] = new
                gradient[j] += ridge[j] * change
                _add_multiple(change, matrix[j], gradient)
                moved += curvature * change * change
    return moved


@helper
def _forward(upper: np.ndarray, x: np.ndarray) -> None:
    """x = inverse(upper.T) @ x"""
    for i in range(len(x)):
        x[i] /= upper[i, i]
        _add_multiple(-x[i], upper[i, i + 1 :], x[i + 1 :])


@helper
def _backward(upper: np.ndarray, x: np.ndarray) -> None:
    for i in range(len(x) - 1, -1, -1):
        row, later, total = upper[i, i + 1 :], x[i + 1 :], 0.0
        for k in range(np.uint64(len(later))):
            total += row[k] * later[k]
        x[i] = (x[i] - total) / upper[i, i]


@helper
def _enter(matrix: np.ndarray, ridge: np.ndarray, face: Face, j: int, room: np.ndarray) -> None:
    size, diagonal = face.members[-1], matrix[j, j] + ridge[j]
    for i in range(size):
        room[i] = matrix[j, face.members[i]]
    _forward(face.upper, room[:size])
    pivot = (1 + face.damping) * diagonal
    for i in range(size):
        face.upper[i, size] = room[i]
        pivot -= room[i] * room[i]
    # A negative pivot shows the size of the rounding. A smaller one would magnify that in all later columns.
    face.upper[size, size] = math.sqrt(max(pivot, face.damping * diagonal, -10 * pivot))
    face.members[size], face.members[-1], face.inside[j] = j, size + 1, True


@helper
def _leave(face: Face, place: int) -> None:
    """Drop a column of the factor, and make it triangular again by Givens rotations."""
    upper, size = face.upper, face.members[-1] - 1
    face.inside[face.members[place]], face.members[-1] = False, size
    for i in range(size + 1):
        row = upper[i, max(place, i - 1) : size + 1]
        for k in range(np.uint64(len(row) - 1)):
            row[k] = row[k + np.uint64(1)]
    for i in range(place, size):
        face.members[i] = face.members[i + 1]
        top, bottom = upper[i, i:size], upper[i + 1, i:size]
        length = math.sqrt(top[0] * top[0] + bottom[0] * bottom[0])
        cosine, sine = top[0] / length, bottom[0] / length
        for k in range(np.uint64(len(top))):
            top[k], bottom[k] = cosine * top[k] + sine * bottom[k], cosine * bottom[k] - sine * top[k]


@helper
def _walls(penalty: Coordinates, j: int, sign: float) -> tuple[float, float]:
    """The ends of the smooth piece on which a coordinate of this sign lies."""
    kinked = penalty.threshold[j] > 0
    low = max(penalty.lower[j], 0.0) if kinked and sign > 0 else penalty.lower[j]
    high = min(penalty.upper[j], 0.0) if kinked and sign < 0 else penalty.upper[j]
    return low, high


@helper
def _descend(penalty: Coordinates, y: Any, face: Face, signs: Any, slopes: Any, step: Any) -> bool:
    """Step towards the face's minimum. True if that is reached, and False if a member meets a wall first."""
    size, share = face.members[-1], 1.0
    for i in range(size):
        step[i] = -slopes[face.members[i]]
    _forward(face.upper, step[:size])
    _backward(face.upper, step[:size])
    for i in range(size):
        j = face.members[i]
        low, high = _walls(penalty, j, signs[j])
        if step[i]:
            share = min(share, ((high if step[i] > 0 else low) - y[j]) / step[i])
    for i in range(size - 1, -1, -1):
        j = face.members[i]
        low, high = _walls(penalty, j, signs[j])
        wall = high if step[i] > 0 else low
        slopes[j] *= 1 - share
        if step[i] and (wall - y[j]) / step[i] <= share:
            y[j] = wall
            _leave(face, i)
        else:
            y[j] = min(max(y[j] + share * step[i], low), high)
    return face.members[-1] == size or share == 1


@helper
def _violation(penalty: Coordinates, j: int, y: float, gradient: float) -> tuple[float, float]:
    """How steeply the objective falls as a coordinate leaves its kink or bound, and its sign once it has."""
    level = penalty.threshold[j]
    above, below = 1.0 if y >= 0 else -1.0, 1.0 if y > 0 else -1.0
    rising = -(gradient + level * above) if y < penalty.upper[j] else 0.0
    falling = gradient + level * below if y > penalty.lower[j] else 0.0
    steepest = max(rising, falling) - OBJECTIVE_NOISE * level  # rounding is not a reason to enter
    return max(steepest, 0.0), above if rising > falling else below


@helper
def _gain(threshold: Any, start: Any, first_gradient: Any, y: Any, gradient: Any) -> float:
    """How far the objective has fallen from `start` to y. NaN if it has risen, which no sound step does."""
    slope = bend = size = 0.0
    for j in range(len(y)):
        change = y[j] - start[j]
        if change:
            slope += first_gradient[j] * change + threshold[j] * (abs(y[j]) - abs(start[j]))
            bend += (gradient[j] - first_gradient[j]) * change / 2
            size += (abs(first_gradient[j]) + threshold[j]) * (abs(y[j]) + abs(start[j]))
    gain = -slope - max(bend, 0.0)
    return max(gain, 0.0) if gain >= -OBJECTIVE_NOISE * size else math.nan


@helper
def _is_free(penalty: Coordinates, j: int, y: float) -> bool:
    return penalty.lower[j] < y < penalty.upper[j] and (y != 0 or penalty.threshold[j] == 0)


@helper
def _next_to_enter(matrix: np.ndarray, scores: np.ndarray, enough: float) -> int:
    """The coordinate with the highest score, or -1. Its score is cleared, and so are those of its likes."""
    j = 0
    for k in range(len(scores)):
        j = k if scores[k] > scores[j] else j
    if not scores[j] > enough:
        return -1
    if scores[j] < math.inf:
        for k in range(len(scores)):
            scores[k] *= matrix[j, k] ** 2 <= ALIKE * matrix[j, j] * matrix[k, k]
    scores[j] = 0.0
    return j


@kernel
def active_set_steps(
    matrix: np.ndarray, penalty: Coordinates, y: Any, gradient: Any, face: Face, scratch: Any, enough: float
) -> tuple[float, bool]:
    """Returns the gain, and whether it is done: no coordinate would gain more than `enough`.

    The gain is NaN, and y as it was, if rounding has spoilt the factor. The face may be out of date, as long
    as its factor is right. `scratch` has room for seven vectors.
    """
    threshold, ridge = penalty.threshold, penalty.curvature
    signs, slopes, step, before, scores = scratch[0], scratch[1], scratch[2], scratch[3], scratch[4]
    start, first_gradient = scratch[5], scratch[6]
    for place in range(face.members[-1] - 1, -1, -1):
        if not _is_free(penalty, face.members[place], y[face.members[place]]):
            _leave(face, place)
    for j in range(len(y)):
        start[j], first_gradient[j], signs[j] = y[j], gradient[j], 1.0 if y[j] > 0 else -1.0
        scores[j] = math.inf if _is_free(penalty, j, y[j]) and not face.inside[j] else 0.0
    work = 0.0
    # In the first round, the coordinates that are free at y enter. In later ones, the worst violators do.
    for round_number in range(4 * len(y) + 10):
        entered = 0
        while work < MOST_WORK or not round_number:
            entrant = _next_to_enter(matrix, scores, enough)
            if entrant < 0:
                break
            _enter(matrix, ridge, face, entrant, step)
            entered, work = entered + 1, work + face.members[-1] ** 2
        if round_number and not entered:
            break
        for j in range(len(y)):
            before[j], slopes[j] = y[j], gradient[j] + threshold[j] * signs[j] if face.inside[j] else 0.0
        while not _descend(penalty, y, face, signs, slopes, step) and work < 2 * MOST_WORK:
            work += 2 * face.members[-1] ** 2
        moved = False
        for j in range(len(y)):
            if y[j] != before[j]:
                gradient[j] += ridge[j] * (y[j] - before[j])
                _add_multiple(y[j] - before[j], matrix[j], gradient)
                moved, work = True, work + len(y)
        if round_number and not moved:
            break
        for j in range(len(y)):
            scores[j] = 0.0
            if not face.inside[j]:
                steepness, signs[j] = _violation(penalty, j, y[j], gradient[j])
                scores[j] = steepness * steepness / (matrix[j, j] + ridge[j])
    gain = _gain(threshold, start, first_gradient, y, gradient)
    if math.isnan(gain):
        for j in range(len(y)):
            y[j], gradient[j] = start[j], first_gradient[j]
    return gain, work < MOST_WORK or not gain > enough
