"""Solves with the Hessian of one-hot data, through the Schur complement of its widest category.

No row has two of a category's levels, so their block of the Hessian is a diagonal D. With B their products
with the other columns and C the others' own block, only C - B' inverse(D) B has to be factored. Mixed models
with crossed effects are fitted in this way (Bates, Mächler, Bolker and Walker, 2015).
"""

import math

import numpy as np
import scipy.sparse as sp

from descend.data.block import Block
from descend.data.dataset import LocalDataset
from descend.data.matrix import BLAS_ADVANTAGE, MemoryMatrix
from descend.data.meter import spend
from descend.kernels import grams
from descend.kernels.moments import next_conflicts
from descend.kernels.threads import parallel_map
from descend.linalg.costs import affordable, sweep_work
from descend.linalg.factor import Factor
from descend.linalg.hessian import ROUGH_DAMPING, Hessian
from descend.objective import LinearEvaluation, LinearObjective

LONGEST_ROW = 32  # entries on average. Longer rows are not worth a search for a category
# The complement may have this many times the usual side: the rows are short, and it is held only briefly.
ROOMIER = 1.5


def widest_category(matrix: MemoryMatrix) -> slice:
    """The longest run of columns of which no row has two."""
    ends = np.full(matrix.width, matrix.width)
    next_conflicts(matrix.rows, ends)
    ends = np.minimum.accumulate(ends[::-1])[::-1]
    first = int(np.argmax(ends - np.arange(matrix.width)))
    return slice(first, int(ends[first]))


def _levels(data: LocalDataset) -> slice:
    return data.whole.cache.recall("widest category", lambda: widest_category(data.matrix))


def schur_cost(objective: LinearObjective) -> float:
    """Of forming and factoring a `SchurHessian`, in sweeps. Infinite where it does not apply."""
    data, loss, penalty = objective.data.in_memory, objective.loss, objective.penalty
    if not data or data.matrix.dense or data.entries > LONGEST_ROW * data.rows or data.outputs:
        return math.inf
    if not penalty.smooth or loss.needs_smoothing:
        return math.inf
    levels = _levels(data).stop - _levels(data).start
    side = data.width + 1 - levels
    if levels < side or not affordable(objective, int(side / ROOMIER)):
        return math.inf
    products = (data.entries**2 / data.rows + levels * min(data.entries / levels / 4, side) ** 2) / 2
    return (4 * data.entries + products + side**3 / 12 / BLAS_ADVANTAGE) / sweep_work(objective)


def _split(data: LocalDataset) -> tuple[np.ndarray, sp.csr_array, MemoryMatrix, sp.csr_array]:
    """The other columns; the levels as rows; and the others' rows, also with the intercept's ones."""
    levels, columns = _levels(data), np.arange(data.width)
    others = np.delete(columns, levels)
    rest = data.matrix.take_columns(others).to_array()
    rest = rest if rest.has_sorted_indices else rest.sorted_indices()
    with_ones = sp.hstack([rest, sp.csr_array(np.ones((data.rows, 1)))], format="csr")
    by_level = data.matrix.take_columns(columns[levels]).to_array().T.tocsr()
    return others, by_level, MemoryMatrix.of(rest), with_ones


class SchurHessian(Hessian):
    """It works in the columns as given, since centring would fill D. The factor is in float32."""

    def __init__(self, objective: LinearObjective, at: LinearEvaluation) -> None:
        super().__init__(objective)
        data = objective.data.in_memory
        assert data is not None
        spend(1)
        self.centre, self.levels = 0 * self.centre, _levels(data)
        others, by_level, rest, with_ones = data.whole.cache.recall("split", lambda: _split(data))
        self.others = np.append(others, data.width) if objective.intercept else others
        curvatures = np.concatenate(data.total(Block.listed_curvatures, at.loss, at.point, passes=0))
        weighted = by_level.copy()
        weighted.data = weighted.data * curvatures[weighted.indices]
        floor = self._floor(at, float(curvatures.sum()))[0]  # for free columns that no row curves
        self.pivots = np.maximum(weighted.multiply(by_level).sum(axis=1), floor[self.levels])
        self.pivots += self.ridge[0, self.levels]
        self.products = (weighted @ with_ones)[:, : len(self.others)].sorted_indices()
        side = len(self.others)
        terms = (rest, curvatures), (MemoryMatrix.of(self.products), -1 / self.pivots)
        own, removed = parallel_map(_outer_products, terms)
        diagonal = np.maximum(own.diagonal()[:side], floor[self.others]) + self.ridge[0, self.others]
        upper = np.add(own[:side, :side], removed[:side, :side], out=np.empty((side, side), np.float32))
        complement = np.maximum(diagonal + removed.diagonal()[:side], ROUGH_DAMPING * diagonal)
        self.factor = Factor(upper, complement, ROUGH_DAMPING)

    def solve(self, rhs: np.ndarray) -> np.ndarray:
        solution, first = np.empty(rhs.shape), rhs[0, self.levels] / self.pivots
        solution[0, self.others] = rest = self.factor.solve(rhs[0, self.others] - first @ self.products)
        solution[0, self.levels] = first - self.products @ rest / self.pivots
        return solution


def _outer_products(term: tuple[MemoryMatrix, np.ndarray]) -> np.ndarray:
    """The upper triangle of their weighted sum, for rows whose columns are in order."""
    matrix, weights = term
    half = np.zeros((matrix.width + 1, matrix.width + 1))
    grams.add_outer_products(matrix.rows, weights, half)
    return half
