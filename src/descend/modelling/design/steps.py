"""Features that are steps between levels. A matrix says, for each level, which steps lead to it."""

import numpy as np


def steps_to(ranks: np.ndarray) -> np.ndarray:
    """Each is from the next level towards the baseline, so that bounds on them make the effects monotone.

    A level's rank is its place after the baseline's, or NaN for the missing level. Without a baseline, the
    lowest level's feature is the constant.
    """
    level, step = ranks[:, None], ranks[None, :]
    on_the_way = (np.minimum(level, 0) <= step) & (step <= np.maximum(level, 0))
    return 1.0 * (on_the_way | np.eye(len(ranks), dtype=bool))


def steps_through(feature: int, features: int) -> np.ndarray:
    """One step leads from the user's baseline to the usual one, and the others start from there.

    Up to a sign these are the usual features, so whatever is shrunk is shrunk alike.
    """
    steps = np.eye(features)
    steps[:, feature] = 1.0
    return steps
