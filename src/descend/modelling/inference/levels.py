"""What random, shrunk and absorbed levels mean for the other terms' intervals."""

from collections.abc import Collection

import numpy as np

from descend.modelling.design.absorbed import Absorbed
from descend.modelling.design.categories import Categories
from descend.modelling.design.table import TableDesign
from descend.modelling.inference.sandwich import Sandwich
from descend.modelling.training import Training
from descend.solve.reml import EXACT

# Over a random level's rows, about the share by which `incidental_bias` is understated.
# The levels' variance comes out too low, and the more so the smaller they are.
UNDERSTATED = 4
# Of a variance. A term that varies within the levels has far less from them, and any other nearly all.
SLIGHT_SHARE = 1e-6


def has_fitted_prior(training: Training) -> np.ndarray:
    """For each feature, whether its prior suits the data, so that the covariance allows for its bias."""
    return training.strengths.blocks >= 0 if training.strengths else training.declared


def level_priors(training: Training) -> dict[str, float]:
    design, strengths = training.design, training.strengths
    if not (strengths and isinstance(design, TableDesign)):
        return {}
    return {
        encoder.column: strengths.variance(int(strengths.blocks[first]))
        for encoder, first, last in zip(design.encoders, design.starts, design.starts[1:], strict=False)
        if isinstance(encoder, Categories) and (strengths.blocks[first:last] >= 0).all()
    }


def incidental_biases(training: Training, sandwich: Sandwich, shrunk: Collection[str]) -> np.ndarray:
    """From absorbed levels, and the levels of these `shrunk` columns."""
    design, link = training.design, training.problem.loss.link
    multiples = np.zeros(training.problem.data.width)
    if link != "identity" and isinstance(design, TableDesign):
        for encoder, first, last in zip(design.encoders, design.starts, design.starts[1:], strict=False):
            if encoder.column in shrunk:
                multiples[first:last] = 1 + UNDERSTATED * encoder.features / training.prior.count
            elif isinstance(encoder, Absorbed) and link == "logit":  # counts get next to none
                multiples[first:last] = -1
    if not multiples.any():
        return np.zeros(len(sandwich.covered))
    return np.nan_to_num(sandwich.incidental_bias(multiples))


def random_shares(training: Training, sandwich: Sandwich) -> tuple[np.ndarray, np.ndarray]:
    """Each random column's share in each covered feature's variance, and its own degrees of freedom."""
    numbers = [number for number, block in enumerate(training.blocks) if block.is_random]
    if not (numbers and training.strengths):
        return np.empty((0, 1)), np.empty(0)
    inverse, blocks = sandwich.expected, [training.blocks[number].features for number in numbers]
    parts = np.array([sandwich.l2[own] @ inverse.columns[own] ** 2 for own in blocks])
    return np.nan_to_num(parts / inverse.block.diagonal()), training.strengths.degrees[numbers]


def rests_on_exact_levels(training: Training, sandwich: Sandwich) -> np.ndarray:
    """For each covered feature. Such levels' strength stopped short, and so understates their variance."""
    remarks = training.strengths.remarks if training.strengths else {}
    exact = [remarks.get(number) == EXACT for number, block in enumerate(training.blocks) if block.is_random]
    if not any(exact):
        return np.zeros(len(sandwich.covered), bool)
    return random_shares(training, sandwich)[0][exact].sum(axis=0) > SLIGHT_SHARE
