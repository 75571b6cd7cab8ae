"""The gradient on a bound where the slope is infinite, as that of a root or an entropy is at 0."""

import contextlib
from collections.abc import Callable

import numpy as np

from descend.problems.problem import DOMAIN_ERRORS

Map = Callable[[np.ndarray], np.ndarray]

INSIDE = 1e-12  # of the largest entry: a minimiser that is closer to a bound counts as on it


def gradient_from_inside(
    gradient: Map, x: np.ndarray, clip: Map, epsilon: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """A gradient for steps from x; and the point just inside x's bounds that it is from, with the true one.

    None if x is on no bound, or that is no better. `epsilon` is the precision of x.
    """
    shift = np.maximum(INSIDE * (np.abs(x).max() or 1.0), 2 * epsilon * np.abs(x))
    inward = (clip(x + shift) != x).astype(float) - (clip(x - shift) != x)
    if inward.any():
        with contextlib.suppress(*DOMAIN_ERRORS):
            slopes = gradient(inside := x + inward * shift)
            # A huge slope that presses on its bound would drown the others in rounding. On a simplex it
            # must still exceed them, to keep its entry there.
            pressing = slopes * inward > 0
            most = 2 * np.abs(slopes[~pressing]).max(initial=0.0) or 1.0
            return np.where(pressing, np.clip(slopes, -most, most), slopes), inside, slopes
    return None
