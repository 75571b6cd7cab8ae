"""What float64 can resolve."""

import math
import sys

import numpy as np

EPSILON = sys.float_info.epsilon
SINGLE_EPSILON = 2.0**-23  # float32's, in which a user's function may compute
# Two objectives that differ by less than this share may differ by rounding alone.
OBJECTIVE_NOISE = 1e-13


def sum_error(terms: int) -> float:
    """The error allowed for in a sum of so many terms, as a share of the sum of their sizes.

    Rounding errors mostly cancel, so it grows like the root of their number and not like the worst case.
    """
    return EPSILON * (4 + math.sqrt(terms) / 4)


def fractions(values: np.ndarray) -> int:
    """How many are not whole numbers, beyond rounding."""
    return int(np.count_nonzero(np.abs(values - np.rint(values)) > 1e-9 * np.abs(values)))
