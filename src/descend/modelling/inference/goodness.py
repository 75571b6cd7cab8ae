"""The deviance, the dispersion and the AIC of a generalised linear model (McCullagh and Nelder, 1989)."""

import itertools
from typing import Any, NamedTuple

import numpy as np

from descend.data.block import Block, Point
from descend.losses.loss_term import LossTerm
from descend.modelling.design.summary import fractions
from descend.modelling.inference.density import Window
from descend.modelling.predictor import if_finite
from descend.numerics import maths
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
    fractions: int  # among the targets
    fractional_totals: int  # among the targets times their weights
    information: float
    squares: np.ndarray  # of the weighted slopes, and of the weighted information
    repeated_squares: np.ndarray  # likewise, if weights repeat their rows


class Goodness:
    """`mass` is the sum of the rows' weights, and `parameters` their effective number."""

    def __init__(
        self, problem: LinearProblem, point: Point, mass: float, parameters: float, window: Window | None
    ) -> None:
        self.problem, self.mass, self.parameters = problem, mass, parameters
        self.has_scale = problem.loss.dispersed or window is not None
        self._sums = sums = _Sums(*problem.data.total(_sums, problem.loss, point, mass, window))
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

    def figures(self) -> dict[str, Any]:
        """The AIC does not count the dispersion as a parameter."""
        problem, loss = self.problem, self.problem.loss
        if not has_likelihood(loss):
            return {}
        # Least squares has the dispersion of greatest likelihood.
        in_likelihood = self.deviance / self.rows if loss.quadratic else self.dispersion
        saturated = problem.data.total(_saturated, loss, self.mass, in_likelihood, passes=0)
        aic = np.divide(self.deviance, in_likelihood) - 2 * saturated + 2 * self.parameters
        return {
            "deviance": if_finite(self.deviance),
            "dispersion": if_finite(self.dispersion),
            "aic": if_finite(aic),
        }


def _is_overdispersed(dispersion: float, degrees: float) -> bool:
    from scipy.special import chdtrc

    return dispersion > HARMLESS_DISPERSION and chdtrc(degrees, degrees * dispersion) < SIGNIFICANCE


@np.errstate(all="ignore")
def _sums(block: Block, loss: LossTerm, point: Point, mass: float, window: Window | None) -> tuple[Any, ...]:
    y, z, shares = map(maths.to_numpy, (block.y, block.margins(point), block.weights))
    weights, slopes = mass * shares, loss.derivative(y, z)
    expected = window.mean + 0 * y if window else expected_curvatures(loss, y, z)
    squares = np.array([slopes, expected]) ** 2
    return (
        np.count_nonzero(weights),
        2 * weights @ loss.value(y, z),
        weights @ np.where(slopes == 0, 0.0, squares[0] / expected),
        fractions(y[weights > 0]),
        fractions(weights * y),
        weights @ expected,
        squares @ weights**2,
        squares @ weights,
    )


def expected_curvatures(loss: LossTerm, y: np.ndarray, z: np.ndarray) -> np.ndarray:
    """Fisher's information: the curvature where the target is what the model expects."""
    return loss.curvature(loss.predict(z) if loss.dispersed else y, z)


def _saturated(block: Block, loss: LossTerm, mass: float, dispersion: float) -> float:
    y, weights = map(maths.to_numpy, (block.y, block.weights))
    with np.errstate(all="ignore"):
        return loss.saturated(y[weights > 0], mass * weights[weights > 0], dispersion).sum()
