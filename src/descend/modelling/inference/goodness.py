"""The deviance, the dispersion and the AIC of a generalised linear model (McCullagh and Nelder, 1989)."""

import itertools
from typing import Any, NamedTuple

import numpy as np

from descend.data.block import Block, Point
from descend.losses.loss_term import LossTerm
from descend.modelling.inference.curvature import Window, expected, row_slopes
from descend.modelling.predictor import if_finite
from descend.numerics import maths
from descend.numerics.rounding import fractions
from descend.problems.linear import LinearProblem

# Below this, intervals that take the dispersion for 1 still cover 93%.
HARMLESS_DISPERSION = 1.15
# For each of two tests, so that true counts seldom lose their classical errors.
SIGNIFICANCE = 0.025


def has_likelihood(loss: LossTerm) -> bool:
    return loss.link != "identity" or loss.dispersed


class _Sums(NamedTuple):
    """Over the rows."""

    rows: int
    deviance: float
    pearson: float
    fractions: int = 0  # among the targets
    fractional_totals: int = 0  # among the targets times their weights
    information: float = np.nan
    squares: Any = None  # of the weighted slopes, and of the weighted information
    repeated_squares: Any = None  # likewise, if weights repeat their rows


class Goodness:
    """`parameters` is their effective number."""

    def __init__(
        self, problem: LinearProblem, point: Point, parameters: float, window: Window | None
    ) -> None:
        self.problem, self.parameters, mass = problem, parameters, problem.data.mass
        self.has_scale = problem.loss.dispersed or window is not None
        losses = problem.loss, expected(problem.loss, window)
        self._sums = sums = _Sums(*problem.data.total(_sums, *losses, point, mass, self.has_scale))
        self.rows, self.deviance, self.pearson = sums[:3]
        # Beside a whole count, a whole weight repeats the row. Beside a mean, it is what that was taken over.
        self._repeats = not (self.has_scale or sums.fractions or sums.fractional_totals)
        self.residual_degrees = (max(mass, self.rows) if self._repeats else self.rows) - parameters

    @property
    def pearson_dispersion(self) -> float:
        return self.pearson / self.residual_degrees if self.residual_degrees >= 0.5 else np.nan

    @property
    def dispersion(self) -> float:
        return self.pearson_dispersion if self.has_scale else 1.0

    def contradicts_counts(self) -> bool:
        """For Poisson and binomial targets: whether they are no counts, or vary more than counts would."""
        sums = self._sums
        if self.has_scale or sums.fractional_totals:
            return not self.has_scale
        # Pearson's estimate weighs rows alike, though a few large ones may hold most of the information.
        slopes, curvatures = sums.repeated_squares if self._repeats else sums.squares
        by_information = slopes / sums.information, sums.information**2 / curvatures
        estimates = (self.pearson_dispersion, self.residual_degrees), by_information
        return not self.problem.loss.classifies and any(itertools.starmap(_is_overdispersed, estimates))

    def figures(self, estimates_alpha: bool) -> dict[str, Any]:
        """The AIC counts no dispersion as a parameter, except a negative binomial's alpha."""
        problem, loss = self.problem, self.problem.loss
        if not has_likelihood(loss):
            return {}
        # Least squares has the dispersion of greatest likelihood.
        in_likelihood = self.deviance / self.rows if loss.quadratic else self.dispersion
        saturated = problem.data.total(_saturated, loss, problem.data.mass, in_likelihood, passes=0)
        aic = (
            np.divide(self.deviance, in_likelihood) - 2 * saturated + 2 * (self.parameters + estimates_alpha)
        )
        return {
            "deviance": if_finite(self.deviance),
            "dispersion": if_finite(self.dispersion),
            "aic": if_finite(aic),
        }


def _is_overdispersed(dispersion: float, degrees: float) -> bool:
    from scipy.special import chdtrc

    return dispersion > HARMLESS_DISPERSION and chdtrc(degrees, degrees * dispersion) < SIGNIFICANCE


@np.errstate(all="ignore")
def _sums(
    block: Block, loss: LossTerm, informative: LossTerm, point: Point, mass: float, has_scale: bool
) -> tuple[Any, ...]:
    """The fields of `_Sums`. With a scale, nothing is asked about counts."""
    y, shares, slopes = maths.to_numpy(block.y), maths.to_numpy(block.weights), row_slopes(block, loss, point)
    weighted = shares * slopes
    information = maths.to_numpy(block.curvatures(informative, point))  # weighted too
    pearson = np.sum(weighted / information * weighted, where=weighted != 0)
    figures = np.count_nonzero(shares), 2 * mass * block.value(loss, point), mass * pearson
    if has_scale:
        return figures
    squares = (mass * np.array([weighted, information])) ** 2
    return (
        *figures,
        fractions(y if block.all_weighted else y[shares > 0]),
        fractions(mass * shares * y),
        mass * information.sum(),
        squares.sum(axis=1),
        squares @ np.where(shares > 0, 1 / (mass * shares), 0.0),
    )


def _saturated(block: Block, loss: LossTerm, mass: float, dispersion: float) -> float:
    y, weights = map(maths.to_numpy, (block.y, block.weights))
    counted = slice(None) if block.all_weighted else weights > 0
    with np.errstate(all="ignore"):
        return loss.saturated(y[counted], mass * weights[counted], dispersion).sum()
