"""The penalty that the options ask for, feature by feature, and its default strength."""

import numpy as np

from descend.data.block import Block
from descend.files.wording import listing
from descend.modelling.design.summary import fractions
from descend.modelling.options import Setup
from descend.modelling.reading import Learnt
from descend.numerics import maths
from descend.problems.linear import LinearProblem


def row_count(problem: LinearProblem, mass: float) -> float:
    """Whole weights, which add up to `mass`, repeat their rows. Others only compare them."""
    rows, fractional = problem.data.total(_weighted_rows, mass, passes=0)
    return mass if mass and not fractional else rows


def _weighted_rows(block: Block, mass: float) -> tuple[int, int]:
    weights = maths.to_numpy(block.weights)
    return int(np.count_nonzero(weights)), fractions(mass * weights)


def default_l2(problem: LinearProblem, count: float) -> float:
    """The l2 that stands for a standard normal prior on each coefficient, for so many rows."""
    return loss_unit(problem) / count


def loss_unit(problem: LinearProblem) -> float:
    """What l2 is measured in, so that the fit scales with the target. It is judged from the best constant.

    Under a log link it is the mean deviance, which stands for the dispersion. For a loss of residuals it is a
    secant curvature, which is 1 for least squares. Classes and proportions have no unit.
    """
    loss, constant = problem.loss, problem.changed(intercept=True)
    if loss.link != "log":
        return constant.constants.typical_curvature if loss.of_residual else 1.0
    with np.errstate(all="ignore"):
        value = float(problem.data.total(Block.value, loss, constant.point(constant.constant_fit())))
    return 2 * value if 0 < value < np.inf else 1.0


def penalised_features(learnt: Learnt, setup: Setup) -> np.ndarray | float:
    """What to multiply l1 and l2 by: 0 for the features that the user leaves free, and else 1."""
    if not setup.unpenalised:
        return 1.0
    indices = [index.strip() for listed in setup.unpenalised for index in listed.split(",")]
    return 1.0 - learnt.design.features_of(learnt.recipe.free if learnt.recipe else indices)


def penalty_remarks(setup: Setup) -> list[str]:
    """What l1 and l2 alone do not tell the reader of a model."""
    whole = ["l1 keeps or drops each column whole"] if setup.group_levels else []
    return whole + ([f"no penalty acts on {listing(setup.unpenalised)}"] if setup.unpenalised else [])


def strengths_of(problem: LinearProblem) -> dict[str, float]:
    """l2 and l1, on the columns that are penalised."""
    return {name: float(np.max(weights)) for name, weights in problem.penalty.weights.items()}
