"""A lower bound from several points' gradients, for an objective that is convex but has kinks."""

import math
from collections import deque

import numpy as np

from descend.objective import Evaluation
from descend.problems.problem import Problem, tangent
from descend.problems.region import Region

MOST_POINTS, MOST_ENTRIES = 200, 200_000  # limits on the cost of a search for weights
ROUNDS = 20  # each learns more of the constraint or the penalty
# Where a single gradient's gap has fallen by this factor within so many points, no kink holds it up.
FALLING, LATELY = 4, 8
LOOSE = 1e3  # how far the model's height may give way, in gaps, before the weights feel it


class Bundle:
    """Each point puts a parabola under the objective, and so does any weighted mean of them.

    Without a modulus they are planes, and the bound is the `region`'s.

    At a kink no single subgradient is small, but a mean of those from around it is. Any weights give a
    true bound, so their search need not be exact. It is the dual of a proximal bundle method's step.
    """

    def __init__(self, problem: Problem, modulus: float, size: int, region: Region | None) -> None:
        self.problem, self.modulus, self.region = problem, modulus, region
        self.points: deque[Evaluation] = deque(maxlen=max(2, min(MOST_POINTS, MOST_ENTRIES // size)))
        self.mean: list[Evaluation] = []  # the best so far, which outlives its points
        self._highest = -math.inf  # its bound

    def lower_bound(self, at: Evaluation) -> float:
        problem, best = self.problem, self.problem.lower_bound(at)
        too_few = self.region and MOST_ENTRIES // at.x.size <= LATELY  # planes, to repay a linear program
        if too_few or not 0 < (gap := at.objective - best) < math.inf:
            return best
        self._highest = best
        earlier = self.region and len(self.points) > LATELY and self.points[-LATELY]
        if earlier and at.objective - problem.lower_bound(earlier) > FALLING * gap:
            return best
        parabolas = [self._seen_from(at.x, tangent(point)) for point in (at, *self.mean, *self.points)]
        heights, slopes = map(np.array, zip(*parabolas, strict=True))
        # No true tangent lies above a point. One that does shows by how much the values are off.
        depths = np.abs(at.objective - problem.nonsmooth_value(at.x) - heights)
        if self.region and problem.terms:
            return max(
                best, self._of_mean(at, self.region.weights(at.x, depths, slopes, gap), depths, slopes)[0]
            )
        return self._by_proximal_steps(at, best, depths, slopes)

    def _of_mean(
        self, at: Evaluation, weights: np.ndarray, depths: np.ndarray, slopes: np.ndarray
    ) -> tuple[float, np.ndarray]:
        """The bound and the slope of a mean, which is kept if it is the best."""
        if not weights.sum() > 0:
            return -math.inf, at.gradient
        weights, count = weights / weights.sum(), len(weights)
        slope, sizes = (
            (weights @ part).reshape(at.x.shape) for part in (slopes[:count], abs(slopes[:count]))
        )
        mean = Evaluation(at.x, at.objective - float(weights @ depths[:count]), slope)
        bound = self.region.lower_bound(mean, sizes) if self.region else self.problem.lower_bound(mean)
        if not self._highest < bound < at.objective:
            return -math.inf, slope
        self._highest, self.mean = bound, [] if self.region else [mean]  # a plane would lose its `sizes`
        return bound, slope

    def _by_proximal_steps(
        self, at: Evaluation, best: float, depths: np.ndarray, slopes: np.ndarray
    ) -> float:
        problem, gap, count = self.problem, at.objective - best, len(depths)
        tilt = np.zeros(at.x.size)  # the penalty's slope, at the model's latest minimiser
        for trial in range(ROUNDS):
            # Within a radius r, the modulus gap / r^2 changes the objective by less than the gap.
            modulus = gap / self.region.radius**2 if self.region else self.modulus
            weights = _weights(depths / gap, (slopes + tilt) / math.sqrt(modulus * gap), count)
            if not weights.sum() > 0:
                break
            bound, slope = self._of_mean(at, weights, depths, slopes)
            if bound > best:
                best, gap = bound, at.objective - bound
            lowest = at.x - slope / modulus
            nearest = problem.prox(lowest, 1 / modulus)
            normal = modulus * (lowest - nearest)
            if problem.has_nonsmooth_value:
                tilt = normal.ravel()
            elif normal.any():  # a plane that touches the constraint's set
                slopes = np.vstack([slopes, normal.ravel()])
                depths = np.append(depths, np.vdot(normal, nearest - at.x))
            elif bound < best or trial:  # a second round works at the scale of the smaller gap
                break
        return best

    def _seen_from(self, x: np.ndarray, point: Evaluation) -> tuple[float, np.ndarray]:
        """The height and slope at x of a point's parabola, lowered by what rounding may have added."""
        move = x - point.x
        bend = self.modulus * float(np.vdot(move, move)) / 2
        # A function that computes in float32 saw its point only to rounding.
        reach = np.abs(move) + np.abs(point.x)
        size = abs(point.objective) + float(np.vdot(np.abs(point.gradient), reach)) + bend
        height = point.objective - self.problem.nonsmooth_value(point.x)
        height += float(np.vdot(point.gradient, move)) + bend - self.problem.rounding * size
        return height, (point.gradient + self.modulus * move).ravel()


def _weights(depths: np.ndarray, slopes: np.ndarray, count: int) -> np.ndarray:
    """The multipliers of: minimise t + |d|^2 / 2, where slope . d - depth <= t for the first `count` rows.

    The other rows have 0 in place of t. Softening t into (t + LOOSE)^2 / (2 LOOSE) makes it a least-distance
    problem, which non-negative least squares solves.
    """
    from scipy.optimize import nnls  # slow to import, and rarely needed

    heights = 1.0 * (np.arange(len(depths)) < count)
    matrix = np.vstack([slopes.T, math.sqrt(LOOSE) * heights, (LOOSE * heights - depths) / math.sqrt(LOOSE)])
    norms = np.linalg.norm(matrix, axis=0)
    try:
        return (nnls(matrix / norms, 1.0 * (np.arange(len(matrix)) == len(matrix) - 1))[0] / norms)[:count]
    except (RuntimeError, ValueError):  # out of iterations, or overflow
        return np.zeros(count)
