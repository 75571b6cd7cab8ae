"""Ordered levels as steps, so that bounds on the coefficients make their effects monotone.

A level's rank is its place after the baseline's, or NaN for the missing level. Each feature is the step
to its level from the next one towards the baseline. Without a baseline, the lowest level's feature is
the constant.
"""

import numpy as np


def steps_to(ranks: np.ndarray) -> np.ndarray:
    """For each level, whether each feature is among the steps that lead to it."""
    level, step = ranks[:, None], ranks[None, :]
    on_the_way = (np.minimum(level, 0) <= step) & (step <= np.maximum(level, 0))
    return 1.0 * (on_the_way | np.eye(len(ranks), dtype=bool))
