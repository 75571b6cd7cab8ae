"""A first point for free levels under a log link, where Newton's steps would fall by only 1 each."""

import numpy as np

from descend.data.block import Block, Point
from descend.linalg.costs import has_loose_levels
from descend.methods.newton.curvature import eliminates
from descend.objective import LinearObjective

ROUNDS = 2  # more gain less than a Newton step


def matched_means(objective: LinearObjective, x: np.ndarray) -> np.ndarray:
    """Give each category's levels their targets' means in turn: iterative proportional fitting."""
    if not (eliminates(objective) and has_loose_levels(objective)):
        return x
    data, matched = objective.data, x.copy()
    targets = data.total(_target_sums)
    for category in ROUNDS * data.categories:
        ratios = targets[category] / data.total(_mean_sums, objective.point(matched))[category]
        matched[category] += np.log(ratios, out=np.zeros(len(ratios)), where=ratios > 0)
    before, after = (objective.objectives(objective.point(own), own) for own in (x, matched))
    return matched if after < before else x


def _target_sums(block: Block) -> np.ndarray:
    return block.matrix.transposed_times(block.weights * block.y)


def _mean_sums(block: Block, point: Point) -> np.ndarray:
    return block.matrix.transposed_times(block.weights * np.exp(block.margins(point)))
