"""The covariances of a fit's coefficients.

With the information I, the Hessian H and the l2 penalty's Hessian P, all summed over the rows:

    model-based   dispersion (I + P)^-1
    robust        (H + P)^-1 (M + dispersion P) (H + P)^-1, where M sums outer products of gradients

Without a penalty these are the classical ones. With one, they treat shrunk terms as random effects.
The algebra is on standardised columns, where rounding does least harm, and on weights that add up to 1.
"""

from typing import Any

import numpy as np

from descend.data.block import DENSE_PANEL, Block, Point
from descend.data.matrix import Standardisation
from descend.linalg.hessian import standardisation, symmetric
from descend.losses.loss_term import LossTerm
from descend.modelling.estimability import null_space
from descend.modelling.inference.density import Window, row_curvatures
from descend.modelling.inference.goodness import expected_curvatures
from descend.numerics import maths
from descend.problems.linear import LinearProblem

# These take a few matrices of this side, which beyond it would cost more than most fits.
MOST_FEATURES = 1000
# An eigenvalue below this share of the largest is rounding: the data say nothing in its direction.
FLAT = 1e-13
# A row that alone fixes a parameter has the leverage 1 and no residual, and would give 0 / 0.
MOST_LEVERAGE = 0.9


class Sandwich:
    """Covariances are of the coefficients as prepared, with the intercept last."""

    def __init__(
        self, problem: LinearProblem, point: Point, mass: float, window: Window | None, dropped: Any = False
    ) -> None:
        """The coefficients of the `dropped` features are taken to be 0."""
        self.mass, self.standard, self._data = mass, standardisation(problem), problem.data
        self._arguments = problem.loss, point, self.standard, window
        (centre, scale), side = self.standard, problem.shape[-1]
        uppers = problem.data.total(_grams, *self._arguments)
        kept = 1.0 - np.append(np.broadcast_to(dropped, len(centre)), False)[:side]
        self.information, hessian, self.row_gradients = (symmetric(own, kept) for own in uppers)
        self.penalty = np.append(problem.penalty.curvature * scale**2, 0.0)[:side] * kept
        scaling = np.diag(np.append(scale, 0.0))[:-1]
        self.to_prepared = np.vstack([scaling, np.append(-centre * scale, 1.0)])[:, :side] * kept
        self._inverse = _pseudo_inverse(self.information + np.diag(self.penalty))
        self._inverse_hessian = _pseudo_inverse(hessian + np.diag(self.penalty))
        self._bread = self.to_prepared @ self._inverse_hessian

    @property
    def effective_degrees(self) -> np.ndarray:
        """Of freedom, for each coefficient: 1 where no penalty lowers it."""
        return np.sum(self._inverse * self.information, axis=1)

    @property
    def parameters(self) -> float:
        return float(self.effective_degrees.sum())

    @property
    def inverse_hessian(self) -> np.ndarray:
        return self._bread @ self.to_prepared.T

    def flat_directions(self) -> np.ndarray:
        """As columns, of standardised coefficients."""
        return null_space(self.information, FLAT)

    def model_based(self, dispersion: float) -> np.ndarray:
        return dispersion / self.mass * (self.to_prepared @ self._inverse @ self.to_prepared.T)

    def robust(self, gradients: np.ndarray, dispersion: float) -> np.ndarray:
        prior = np.diag(np.where(self.penalty > 0, dispersion / self.mass * self.penalty, 0.0))
        return self._bread @ (gradients[: len(prior), : len(prior)] + prior) @ self._bread.T

    def jackknifed_gradients(self) -> np.ndarray:
        """`row_gradients` with each residual as if its row were left out (MacKinnon and White, 1985)."""
        values, vectors = np.linalg.eigh(self._inverse_hessian)
        root = np.ascontiguousarray(self.to_prepared @ vectors * np.sqrt(np.maximum(values, 0.0)))
        upper = self._data.total(_jackknifed_gram, *self._arguments, root)
        return symmetric(upper, np.ones(len(self.penalty)))

    def bias(self, coef: np.ndarray) -> np.ndarray:
        """How far the penalty has moved each coefficient, if the truth is like the estimate."""
        standardised = np.append(coef / self.standard[1], 0.0)[: len(self.penalty)]
        return -self._bread @ (self.penalty * standardised)


@np.errstate(all="ignore")
def _grams(
    block: Block, loss: LossTerm, point: Point, standard: Standardisation, window: Window | None
) -> tuple[Any, ...]:
    y, z, weights = map(maths.to_numpy, (block.y, block.margins(point), block.weights))
    curvatures = row_curvatures(loss, y, z, window)
    expected = window.mean if window else expected_curvatures(loss, y, z)

    def gram(factors: Any) -> np.ndarray:
        return block.matrix.gram(maths.like(block.weights, weights * factors), standard)

    hessian = gram(curvatures)
    information = hessian if np.array_equal(expected, curvatures) else gram(expected)
    return information, hessian, gram(weights * loss.derivative(y, z) ** 2)


@np.errstate(all="ignore")
def _jackknifed_gram(
    block: Block,
    loss: LossTerm,
    point: Point,
    standard: Standardisation,
    window: Window | None,
    root: np.ndarray,
) -> np.ndarray:
    y, z, weights = map(maths.to_numpy, (block.y, block.margins(point), block.weights))
    curvatures = row_curvatures(loss, y, z, window)
    height = 1 + DENSE_PANEL // len(root)
    panels = (block.matrix.take(slice(first, first + height)) for first in range(0, len(block), height))
    variances = np.concatenate([np.square(maths.to_numpy(own.times(root))).sum(axis=1) for own in panels])
    leverages = np.minimum(weights * curvatures * variances, MOST_LEVERAGE)
    squares = (weights * loss.derivative(y, z) / (1 - leverages)) ** 2
    return block.matrix.gram(maths.like(block.weights, squares), standard)


def _pseudo_inverse(matrix: np.ndarray) -> np.ndarray:
    return np.linalg.pinv(matrix, FLAT, hermitian=True)
