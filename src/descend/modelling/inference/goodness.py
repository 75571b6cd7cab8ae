"""The deviance, the dispersion and the AIC of a generalised linear model (McCullagh and Nelder, 1989)."""

from typing import Any

import numpy as np

from descend.data.block import Block, Point
from descend.modelling.inference.density import Window
from descend.modelling.predictor import if_finite
from descend.problems.linear import LinearProblem
from descend.terms import maths
from descend.terms.loss_term import LossTerm

# Below this, intervals that take the dispersion for 1 still cover 93%.
HARMLESS_DISPERSION = 1.15


def has_likelihood(loss: LossTerm) -> bool:
    return loss.link != "identity" or loss.dispersed


class Goodness:
    """`mass` is the sum of the rows' weights, and `parameters` their effective number."""

    def __init__(
        self, problem: LinearProblem, point: Point, mass: float, parameters: float, window: Window | None
    ) -> None:
        self.problem, self.mass, self.parameters = problem, mass, parameters
        self.has_scale = problem.loss.dispersed or window is not None
        sums = problem.data.total(_sums, problem.loss, point, mass, window)
        self.rows, self.deviance, self.pearson, fractions, fractional_totals = sums
        # Beside a whole count, a weight repeats the row. Beside a mean, it is what the mean was taken over.
        repeated = not (self.has_scale or fractions)
        self.residual_degrees = (max(mass, self.rows) if repeated else self.rows) - parameters
        self.are_counts = not (fractions and fractional_totals)

    @property
    def pearson_dispersion(self) -> float:
        return self.pearson / self.residual_degrees if self.residual_degrees >= 0.5 else np.nan

    @property
    def dispersion(self) -> float:
        return self.pearson_dispersion if self.has_scale else 1.0

    def contradicts_counts(self) -> bool:
        """For Poisson and binomial targets: whether they are no counts, or vary more than counts would."""
        from scipy.special import chdtrc

        if self.has_scale or self.problem.loss.classifies:
            return False
        is_significant = chdtrc(self.residual_degrees, self.pearson) < 0.05
        return not self.are_counts or (self.pearson_dispersion > HARMLESS_DISPERSION and is_significant)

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


@np.errstate(all="ignore")
def _sums(block: Block, loss: LossTerm, point: Point, mass: float, window: Window | None) -> tuple[Any, ...]:
    y, z, shares = map(maths.to_numpy, (block.y, block.margins(point), block.weights))
    weights, slopes = mass * shares, loss.derivative(y, z)
    expected = window.mean if window else expected_curvatures(loss, y, z)
    squares = np.where(slopes == 0, 0.0, slopes**2 / expected)
    fractions = _fractions(y[weights > 0])
    totals = fractions and _fractions(weights * y)
    return np.count_nonzero(weights), 2 * weights @ loss.value(y, z), weights @ squares, fractions, totals


def expected_curvatures(loss: LossTerm, y: np.ndarray, z: np.ndarray) -> np.ndarray:
    """Fisher's information: the curvature where the target is what the model expects."""
    return loss.curvature(loss.predict(z) if loss.dispersed else y, z)


def _fractions(values: np.ndarray) -> int:
    """How many are not whole numbers, beyond rounding."""
    return int(np.count_nonzero(np.abs(values - np.rint(values)) > 1e-6 * np.abs(values)))


def _saturated(block: Block, loss: LossTerm, mass: float, dispersion: float) -> float:
    y, weights = map(maths.to_numpy, (block.y, block.weights))
    with np.errstate(all="ignore"):
        return loss.saturated(y[weights > 0], mass * weights[weights > 0], dispersion).sum()
