"""The penalty that the options ask for, feature by feature, and its default strength."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from descend.data.block import Block
from descend.files.wording import listing
from descend.modelling.learning import Learnt
from descend.modelling.options import Setup
from descend.problems.linear import LinearProblem
from descend.solve.noise import row_count


@dataclass(frozen=True)
class Prior:
    """A standard normal prior on each coefficient: the scale-free rule for l2."""

    problem: LinearProblem  # without a penalty
    repeats: bool  # whether whole weights stand for so many rows

    @cached_property
    def count(self) -> float:
        return row_count(self.problem, self.repeats)

    @cached_property
    def l2(self) -> float:
        return loss_unit(self.problem) / self.count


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


def exempt_features(learnt: Learnt, setup: Setup) -> np.ndarray:
    """Those that the user names as free of any penalty."""
    if not setup.unpenalised:
        return np.zeros(learnt.design.features, bool)
    indices = [index.strip() for listed in setup.unpenalised for index in listed.split(",")]
    return learnt.design.features_of(learnt.recipe.free if learnt.recipe else indices) > 0


def penalty_remarks(setup: Setup) -> list[str]:
    """What l1 and l2 alone do not tell the reader of a model."""
    whole = ["l1 keeps or drops each column whole"] if setup.group_levels else []
    return whole + ([f"no penalty acts on {listing(setup.unpenalised)}"] if setup.unpenalised else [])
