"""The covariances of some of a fit's coefficients, however many others there are.

With the information I, the Hessian H and the l2 penalty's Hessian P, all summed over the rows:

    model-based   dispersion (I + P)^-1
    robust        (H + P)^-1 (M + dispersion P) (H + P)^-1, where M sums outer products of gradients

Without a penalty these are the classical ones. With one, they treat shrunk terms as random effects.
Only the *covered* features' columns of each inverse are solved for. X times those of (H + P)^-1 are the rows'
*influences*: how far a row's slope moves each covered coefficient. Weights add up to 1 throughout.
"""

from functools import cached_property
from typing import Any

import numpy as np

from descend.certificate.separation import ALIASED
from descend.data.block import Block, Point
from descend.data.matrix import Standardisation
from descend.linalg.costs import affordable
from descend.linalg.hessian import Hessian, standardisation, symmetric
from descend.linalg.hessian_operator import HessianOperator
from descend.linalg.matrix_hessian import MatrixHessian
from descend.linalg.schur import SchurHessian, cheapest_factor
from descend.losses.loss_term import LossTerm
from descend.modelling.design.term import MOST_FEATURES
from descend.modelling.inference.curvature import Window, expected, observed, row_slopes
from descend.numerics import maths
from descend.objective import LinearEvaluation, LinearObjective
from descend.penalties.elastic_net import ElasticNet
from descend.problems.linear import LinearProblem
from descend.solve.laplace import determinant_slope, products
from descend.solve.reml import Strengths

# Of an iterative solve. Errors are printed to four digits.
ACCURACY = 1e-5
# An l2 that holds a coefficient at 0.
RIGID = 1e100
# A row that alone fixes a parameter has the leverage 1 and no residual, and would give 0 / 0.
MOST_LEVERAGE = 0.9
# Of levels on the covered features. So many add 16 MB to a model.
MOST_SLOPES = 2**21


def hessian_kind(objective: LinearObjective) -> type[Hessian]:
    """The cheapest that solves accurately."""
    if objective.data.width <= MOST_FEATURES:
        return MatrixHessian
    kind = cheapest_factor(objective)
    return kind if kind is SchurHessian or affordable(objective, objective.shape[-1]) else HessianOperator


class Inverse:
    """The covered features' `columns` of a Hessian's inverse, laid out as `Point.theta` is."""

    def __init__(self, hessian: Hessian, covered: np.ndarray, mean_curvature: float) -> None:
        self.hessian, self.covered, self.mean_curvature = hessian, covered, mean_curvature
        # Rounding does least harm in standardised columns.
        centre, scale = standardisation(hessian.objective)
        centre, scale = np.append(centre, 0.0)[covered], np.append(scale, 1.0)[covered]
        to_standard, self.to_prepared = np.diag(1 / scale), np.diag(scale)
        if hessian.objective.data.width in covered:
            to_standard[-1] += centre
            self.to_prepared[-1] -= centre * scale
        columns = self._solved(to_standard)
        # A singular Hessian is damped, which gives huge variances where the data say nothing.
        self.flat = _directions_above(to_standard @ columns[covered], 1 / ALIASED / mean_curvature)
        if self.flat.size:
            columns = self._solved(to_standard - self.flat @ (self.flat.T @ to_standard))
        self.columns = columns @ self.to_prepared.T

    def _solved(self, contrasts: np.ndarray) -> np.ndarray:
        """A column for each of these contrasts of the covered coefficients."""
        hessian, objective = self.hessian, self.hessian.objective
        side = objective.shape[-1]
        rhs = np.zeros((len(contrasts), side))
        rhs[:, self.covered] = contrasts
        rhs = hessian.centred_gradient(rhs)
        columns = np.zeros((objective.data.width + 1, len(contrasts)))
        columns[:side] = hessian.solve_each(rhs, ACCURACY).T
        columns[-1] -= hessian.centre @ columns[:-1] * objective.intercept
        return columns

    @cached_property
    def block(self) -> np.ndarray:
        """The covered features' rows of the columns."""
        return (self.columns[self.covered] + self.columns[self.covered].T) / 2

    @cached_property
    def diagonal(self) -> np.ndarray:
        """For each feature. It is only meant for those that are covered or shrunk."""
        hessian, width = self.hessian, self.hessian.objective.data.width
        diagonal = np.zeros(width + 1)
        if np.delete(hessian.ridge[0], self.covered).any():
            diagonal[:width] = hessian.inverse_diagonal()[0, :width]
        diagonal[self.covered] = self.block.diagonal()
        return diagonal[:width]

    @cached_property
    def whitening(self) -> np.ndarray:
        """W, such that W W' inverts the block as far as that can be done."""
        sizes = np.sqrt(np.abs(self.block.diagonal())) + 1e-300
        values, vectors = np.linalg.eigh(self.block / sizes / sizes[:, None])
        kept = values > ALIASED
        return vectors[:, kept] / np.sqrt(values[kept]) / sizes[:, None]


def _directions_above(matrix: np.ndarray, limit: float) -> np.ndarray:
    """As columns, the eigenvectors whose eigenvalues exceed the limit."""
    if not matrix.trace() > limit:
        return np.empty((len(matrix), 0))
    values, vectors = np.linalg.eigh(matrix)
    return vectors[:, values > limit]


class Sandwich:
    """Covariances are of the covered coefficients as prepared. Each part is computed when first needed.

    `covered` is in rising order, with the data's width standing for the intercept.
    The coefficients of the `dropped` features are taken to be 0, and any bounds are ignored. If REML
    chose the `strengths`, it has left their effective degrees of freedom, and perhaps the Hessian.
    """

    def __init__(
        self,
        problem: LinearProblem,
        point: Point,
        window: Window | None,
        dropped: np.ndarray,
        covered: np.ndarray,
        strengths: Strengths | None,
        absorbed_parameters: int,
    ) -> None:
        self.problem, self.point, self.mass, self._strengths = problem, point, problem.data.mass, strengths
        self.covered, self.absorbed_parameters = covered, absorbed_parameters
        self.l2 = np.where(dropped, RIGID, problem.l2)
        self.observed_loss = observed(problem.loss, window)
        self._expected_loss = expected(problem.loss, window)

    @cached_property
    def observed(self) -> Inverse:
        """Of H + P."""
        return (
            self.expected if self.observed_loss is self._expected_loss else self._inverse(self.observed_loss)
        )

    @cached_property
    def expected(self) -> Inverse:
        """Of I + P."""
        return self._inverse(self._expected_loss)

    def _inverse(self, loss: LossTerm) -> Inverse:
        problem, point = self.problem, self.point
        objective = LinearObjective(problem.data, loss, ElasticNet(self.l2), problem.intercept)
        hessian = self._strengths.hessian if self._strengths and loss.quadratic else None
        if hessian is None or not (hessian.exact or hessian.uses_all_rows):
            x = problem.from_theta(point.theta)
            at = LinearEvaluation(x, 1.0, 0 * x, 1.0, point, loss)  # the objective only scales the gradient
            hessian = hessian_kind(objective)(objective, at)
        elif not np.array_equal(objective.coefficients(hessian.ridge[0]), self.l2):
            hessian.penalise(objective)
        curvature = problem.data.total(Block.total_curvatures, loss, point, passes=0)
        return Inverse(hessian, self.covered, np.float64(curvature))

    @cached_property
    def effective_degrees(self) -> np.ndarray:
        """Of freedom, for each coefficient: 1 where no penalty lowers it."""
        degrees = np.ones(self.problem.shape[-1])
        if self._strengths:
            degrees[: len(self.l2)] = self._strengths.edf
        elif self.l2.any():
            degrees[: len(self.l2)] -= self.l2 * self.expected.diagonal
        return degrees

    @cached_property
    def parameters(self) -> float:
        """Their effective number. Those that are neither covered nor shrunk are absorbed."""
        counted = self.effective_degrees[np.union1d(self.covered, np.flatnonzero(self.l2))]
        return float(counted.sum()) + self.absorbed_parameters - self.expected.flat.shape[1]

    def model_based(self, dispersion: float) -> np.ndarray:
        return dispersion / self.mass * self.expected.block

    def robust(self, meat: np.ndarray, dispersion: float) -> np.ndarray:
        """`meat` sums the outer products of the influences, times their slopes."""
        shrunk = np.flatnonzero(self.l2)
        rooted = self.observed.columns[shrunk] * np.sqrt(self.l2[shrunk, None])
        return meat + dispersion / self.mass * (rooted.T @ rooted)

    def row_meat(self, jackknifed: bool = False) -> np.ndarray:
        """If `jackknifed`, each residual is as if its row were left out (MacKinnon and White, 1985)."""
        problem, columns = self.problem, self.observed.columns
        # The rows share alike the leverage of what is not covered.
        others = self.parameters - self.effective_degrees[self.covered].sum() + self.expected.flat.shape[1]
        leverage = (self.observed_loss, self.root, others / problem.rows) if jackknifed else None
        arguments = problem.loss, self.point, leverage
        if len(self.covered) < problem.shape[-1]:
            return problem.data.total(_influence_gram, *arguments, columns)
        # With every feature covered, the rows' own Gram matrix is no larger, and keeps their sparsity.
        centre, scale = standard = standardisation(problem)
        gram = symmetric(problem.data.total(_row_gram, *arguments, standard), np.ones(len(columns)))
        bread = np.vstack([columns[:-1] / scale[:, None], columns[-1] + centre @ columns[:-1]])
        return bread.T @ gram @ bread

    @cached_property
    def root(self) -> np.ndarray:
        """The columns, made orthonormal in the inner product of H + P."""
        return self.observed.columns @ self.observed.whitening

    def level_variances(self, dispersion: float) -> np.ndarray:
        """For each feature that is not covered: its variance given the covered ones, and its slopes on them.

        They are model-based, and only meant where all those features are shrunk. Without room for the slopes,
        the variance is not conditional, which leaves out a covariance that is mostly negative.
        """
        inverse, l2 = self.expected, np.append(self.l2, np.inf)  # a missing intercept is held at 0
        others = np.delete(np.arange(len(l2)), self.covered)
        degrees = np.append(self.effective_degrees[: len(self.l2)], 0.0)
        variances, slopes = (1 - degrees[others]) / l2[others], np.empty((len(others), 0))
        if len(others) * len(self.covered) <= MOST_SLOPES:
            rooted = inverse.columns[others] @ inverse.whitening
            variances, slopes = variances - np.vecdot(rooted, rooted), rooted @ inverse.whitening.T
        # Knowing all other coefficients leaves the least variance. An estimated diagonal may fall below it.
        variances = np.maximum(variances, self._lone_variances[others])
        return np.column_stack([dispersion / self.mass * variances, slopes])

    @cached_property
    def _lone_variances(self) -> np.ndarray:
        """Of each feature and the intercept, were all the others known."""
        curvatures = self.problem.data.total(Block.hessian_moments, self._expected_loss, self.point)[0, 1]
        return np.nan_to_num(1 / (curvatures + np.append(self.l2, np.inf)), posinf=0.0)

    def incidental_bias(self, multiples: np.ndarray) -> np.ndarray:
        """Of the covered coefficients, to first order, from the noise in levels of few rows.

        Laplace's approximation would add half the log determinant of the levels' Hessian to the loss. This is
        how far a fit of random levels lies from that one (Breslow and Lin, 1995). Absorbed levels give the
        opposite (Fernández-Val, 2009). So `multiples` is about 1 or -1 for a level, and 0 for other features.
        """
        variances = np.append(multiples, 0.0) * self._lone_variances / self.mass
        slope = self.problem.data.total(_levels_slope, self._expected_loss, self.point, variances)
        return slope @ self.expected.columns

    def bias(self, coef: np.ndarray) -> np.ndarray:
        """How far the penalty on these coefficients has moved the covered ones, if they are the truth."""
        return -(self.problem.l2 * coef) @ self.observed.columns[:-1]


@np.errstate(all="ignore")
def _weighted_slopes(block: Block, loss: LossTerm, point: Point, leverage: Any) -> np.ndarray:
    """Any `leverage` has the loss that gives curvatures, a root of the inverse, and a common part."""
    slopes = maths.to_numpy(block.weights) * row_slopes(block, loss, point)
    if leverage is None:
        return slopes
    curved, root, common = leverage
    variances = np.concatenate([np.vecdot(own, own) for _, own in products(block.matrix, len(block), root)])
    leverages = maths.to_numpy(block.curvatures(curved, point)) * variances + common
    return slopes / (1 - np.minimum(leverages, MOST_LEVERAGE))


def _levels_slope(block: Block, loss: LossTerm, point: Point, variances: np.ndarray) -> np.ndarray:
    return determinant_slope(block, loss, point, block.matrix.times(variances) / 2)


def _row_gram(
    block: Block, loss: LossTerm, point: Point, leverage: Any, standard: Standardisation
) -> np.ndarray:
    squares = _weighted_slopes(block, loss, point, leverage) ** 2
    return block.matrix.gram(maths.like(block.weights, squares), standard)


def _influence_gram(
    block: Block, loss: LossTerm, point: Point, leverage: Any, columns: np.ndarray
) -> np.ndarray:
    slopes, gram = _weighted_slopes(block, loss, point, leverage), np.zeros((columns.shape[1],) * 2)
    for panel, influences in products(block.matrix, len(block), columns):
        influences *= slopes[panel, None]
        gram += influences.T @ influences
    return gram
