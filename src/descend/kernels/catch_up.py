"""Many steps at once for a coefficient that no drawn row touches: the lazy update of sparse solvers.

Such a step is w+ = clip(soft((1 - a l2) w - a g, a l1)), for any lengths a. The drift g is the mean gradient
of SVRG or SAGA, which stays fixed until a row touches the coefficient. Between a kink and a bound the step is
affine, so running products and sums of the lengths give w, and its weighted sum, at any time.
"""

from typing import Any, NamedTuple

import numpy as np

from descend.kernels.jit import helper
from descend.numerics import maths

# A timeline has a row for each step t, and one for the end. From time 0, w_t = SCALE (w_0 - g TRAVEL).
# The other columns are sums from t to the end, of each point's weight in the average times 1, SCALE and SCALE
# TRAVEL. Taken from the end, they stay accurate as the scale shrinks.
SCALE, TRAVEL, WEIGHT, SCALES, TRAVELS = range(5)
SMALLEST_SCALE = 1e-100  # its inverse, times any step and gradient, is still far from overflow


class Rule(NamedTuple):
    """One coefficient's drift g, penalties and bounds."""

    drift: float
    l2: float
    l1: float
    lower: float
    upper: float


def timeline(lengths: np.ndarray, l2: float, weights: np.ndarray) -> np.ndarray:
    line = np.zeros((len(lengths) + 1, 5))
    kept = 1 - l2 * lengths
    kept[kept == 0] = SMALLEST_SCALE
    line[0, SCALE], line[1:, SCALE] = 1.0, np.cumprod(kept)
    line[1:, TRAVEL] = np.cumsum(lengths / line[1:, SCALE])
    if len(weights):
        scales = weights * line[:-1, SCALE]
        for column, terms in ((WEIGHT, weights), (SCALES, scales), (TRAVELS, scales * line[:-1, TRAVEL])):
            line[:-1, column] = np.cumsum(terms[::-1])[::-1]
    return line


def timeline_cuts(shrinks: np.ndarray) -> list[int]:
    """Where to start a new timeline: before its scale underflows, and around a step that overshoots 0."""
    if shrinks.max() < 0.5 and shrinks.sum() < 100:  # the scale stays above 4^-100
        return [0, len(shrinks)]
    overshoots = np.flatnonzero(shrinks >= 1)
    depth = np.cumsum(np.log1p(-np.where(shrinks < 1, shrinks, 0.0))) // np.log(SMALLEST_SCALE)
    cuts = np.concatenate([[0, len(shrinks)], np.flatnonzero(np.diff(depth)) + 1, overshoots, overshoots + 1])
    return np.unique(cuts).tolist()


@helper
def drifted(rule: Rule, w: float, length: float) -> float:
    return w - length * (rule.l2 * w + rule.drift)


@helper
def shrunk(rule: Rule, w: float, length: float) -> float:
    return maths.clip(w - maths.clip(w, -length * rule.l1, length * rule.l1), rule.lower, rule.upper)


@helper
def _along(line: Any, t: int, origin: float, slope: float) -> float:
    return line[t, SCALE] * (origin - slope * line[t, TRAVEL])


@helper
def caught_up_directly(rule: Rule, w: float, t: int, now: int, line: Any) -> tuple[float, bool]:
    """w at step `now`, with no branch to mispredict, and whether that is right: not if w passes through 0."""
    scale = line[now, SCALE]
    kept, travel = w * (scale / line[t, SCALE]), scale * (line[now, TRAVEL] - line[t, TRAVEL])
    above, below = kept - travel * (rule.drift + rule.l1), kept - travel * (rule.drift - rule.l1)
    passes = (w > 0) & (above < 0) & (rule.drift > rule.l1) | (w < 0) & (below > 0) & (rule.drift < -rule.l1)
    moved = maths.maximum(above, 0.0) + maths.minimum(below, 0.0)
    return maths.clip(moved, rule.lower, rule.upper), (scale > SMALLEST_SCALE) & (not passes)


@helper
def caught_up(rule: Rule, w: float, t: int, now: int, line: Any, lengths: Any, rate: float) -> Any:
    """w at step `now`, from w at step t, and the weighted sum of the points before `now`."""
    total = 0.0
    while t < now:
        if w == 0 or w == rule.lower or w == rule.upper or t + 1 == now:
            before, w = w, shrunk(rule, drifted(rule, w, rate * lengths[t]), rate * lengths[t])
            end = now if w == before and lengths[t] > 0 else t + 1
            total += before * (line[t, WEIGHT] - line[end, WEIGHT])
            t = end
            continue
        slope = rule.drift + (rule.l1 if w > 0 else -rule.l1)
        low = max(rule.lower, 0.0) if w > 0 and rule.l1 else rule.lower
        high = min(rule.upper, 0.0) if w < 0 and rule.l1 else rule.upper
        origin, end = w / line[t, SCALE] + slope * line[t, TRAVEL], now
        w = _along(line, now, origin, slope)
        if not low <= w <= high:
            # The path is monotone. Find its last point on this piece, and take one whole step from there.
            inside = t
            while end - inside > 1:
                middle = (inside + end) >> 1
                if low <= _along(line, middle, origin, slope) <= high:
                    inside = middle
                else:
                    end = middle
            length = rate * lengths[inside]
            w = shrunk(rule, drifted(rule, _along(line, inside, origin, slope), length), length)
        total += origin * (line[t, SCALES] - line[end, SCALES])
        total -= slope * (line[t, TRAVELS] - line[end, TRAVELS])
        t = end
    return w, total
