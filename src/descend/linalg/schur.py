"""Solves with the Hessian of one-hot data, through the Schur complement of its widest category.

No row has two of a category's levels, so their block of the Hessian is a diagonal D. With B their products
with the other columns and C the others' own block, only C - B' inverse(D) B has to be factored. Mixed models
with crossed effects are fitted in this way (Bates, Mächler, Bolker and Walker, 2015).
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from descend.data.block import DENSE_PANEL, Block
from descend.data.block_matrix import InMemory
from descend.data.matrix import MemoryMatrix
from descend.data.meter import spend
from descend.kernels import grams
from descend.linalg.costs import schur_cost
from descend.linalg.factor import Cholesky, Factor
from descend.linalg.hessian import FLOAT32_DAMPING, Hessian
from descend.numerics.rounding import EPSILON
from descend.objective import LinearEvaluation


class LevelSplit:
    """Sparse columns, parted into one category's `levels` and the `others`, which end with any intercept."""

    def __init__(self, matrix: InMemory, levels: slice, intercept: bool) -> None:
        columns = np.arange(matrix.width)
        self.levels, self.others = levels, np.delete(np.arange(matrix.width + intercept), levels)
        self.by_level = matrix.take_columns(columns[levels]).to_array().T.tocsr().astype(float, copy=False)
        self.by_level.eliminate_zeros()
        rest = matrix.take_columns(np.delete(columns, levels)).to_array()
        self.rest = sp.hstack([rest, sp.csr_array(np.ones((len(matrix), int(intercept))))], "csr", float)
        self.rest.sort_indices()  # so that outer products fill the upper triangle

    def pivots(self, weights: np.ndarray) -> np.ndarray:
        """The levels' diagonal of the weighted Gram matrix."""
        return self.by_level.power(2) @ weights


class SchurFactor:
    """Of the weighted Gram matrix, with these `pivots` as D. A level whose pivot is 0 is left out.

    `factorise` gets the upper triangle of the complement and the diagonal of C, and returns a factor.
    """

    def __init__(
        self, split: LevelSplit, weights: np.ndarray, pivots: np.ndarray, factorise: Callable[..., Any]
    ) -> None:
        self.split, self.reciprocals = split, 1 / np.where(pivots > 0, pivots, np.inf)
        weighted = split.by_level.copy()
        weighted.data *= weights[weighted.indices]
        self.products = (weighted @ split.rest).sorted_indices()
        side = len(split.others)
        upper = np.zeros((side + 1, side + 1))  # the kernel appends a 1 to each row
        grams.add_outer_products(MemoryMatrix.of(split.rest).rows, weights, upper)
        own_diagonal = upper.diagonal()[:side].copy()
        grams.add_outer_products(MemoryMatrix.of(self.products).rows, -self.reciprocals, upper)
        self.complement = factorise(upper[:side, :side], own_diagonal)

    def solve(self, rhs: np.ndarray) -> np.ndarray:
        levels, others, flat = self.split.levels, self.split.others, rhs.ravel()
        solution, first = np.empty(flat.shape), flat[levels] * self.reciprocals
        solution[others] = rest = self.complement.solve(flat[others] - first @ self.products)
        solution[levels] = first - self.products @ rest * self.reciprocals
        return solution.reshape(rhs.shape)

    def logdet(self) -> float:
        return self.complement.logdet() - float(np.log(self.reciprocals).sum())

    def inverse_diagonal(self) -> np.ndarray:
        count, side = self.products.shape
        inverse, diagonal = self.complement.solve(np.eye(side)), np.empty((1, count + side))
        height = 1 + DENSE_PANEL // max(side, 1)
        panels = (self.products[first : first + height] for first in range(0, count, height))
        through_others = np.concatenate([panel.multiply(panel @ inverse).sum(axis=1) for panel in panels])
        diagonal[0, self.split.levels] = self.reciprocals * (1 + self.reciprocals * through_others)
        diagonal[0, self.split.others] = inverse.diagonal()
        return diagonal


class SchurHessian(Hessian):
    """It works in the columns as given, since centring would fill D."""

    uses_all_rows = True

    def form(self, at: LinearEvaluation) -> None:
        data, intercept = self.objective.data.in_memory, self.objective.intercept
        assert data and data.categories
        spend(1)
        self.centre, levels = 0 * self.centre, data.categories[0]
        key = "split", intercept
        self.split = data.whole.cache.recall(key, lambda: LevelSplit(data.matrix, levels, intercept))
        self.curvatures = np.concatenate(data.total(Block.listed_curvatures, at.loss, at.point, passes=0))
        self.floor = self._floor(at, float(self.curvatures.sum()))[0]  # for free columns that no row curves

    def factorise(self) -> Factor:
        pivots = self._with_ridge(self.split.pivots(self.curvatures), self.split.levels)
        return SchurFactor(self.split, self.curvatures, pivots, self._complement)

    def _with_ridge(self, diagonal: np.ndarray, columns: Any) -> np.ndarray:
        return np.maximum(diagonal, self.floor[columns]) + self.ridge[0, columns]

    def _complement(self, upper: np.ndarray, own_diagonal: np.ndarray) -> Cholesky:
        dtype, damping = (np.float32, FLOAT32_DAMPING) if self.estimate.float32 else (np.float64, 0.0)
        own, removed = self._with_ridge(own_diagonal, self.split.others), own_diagonal - upper.diagonal()
        diagonal = np.maximum(own - removed, max(damping, EPSILON) * own)
        return Cholesky(upper.astype(dtype, copy=False), diagonal, damping)

    def refresh_cost(self) -> float:
        return schur_cost(self.objective)
