"""A basis for more free columns than a matrix can hold, where most are the levels of one category.

Only the Schur complement of the levels needs a `ColumnBasis`: see `linalg/schur.py`.
"""

import numpy as np

from descend.certificate.dependence import ColumnBasis, whole_multiples
from descend.linalg.hessian import symmetric
from descend.linalg.schur import LevelSplit, SchurFactor


class LevelBasis:
    """As `ColumnBasis`, for the Gram matrix under these weights. Vectors are for columns times `scale`."""

    def __init__(self, split: LevelSplit, weights: np.ndarray, scale: np.ndarray) -> None:
        self.split, self.scale, pivots = split, scale, split.pivots(weights)
        self.factor = SchurFactor(split, weights, pivots, _basis_of_complement)
        self.complement: ColumnBasis = self.factor.complement
        empty = np.diff(split.by_level.indptr) == 0
        diagonal = np.bincount(split.by_level.indices).max(initial=0) <= 1 and np.all(empty | (pivots > 0))
        self.well_conditioned = self.complement.well_conditioned and bool(diagonal)

    def solve(self, rhs: np.ndarray) -> np.ndarray:
        return self.factor.solve(rhs / self.scale) / self.scale

    def bound(self, sizes: np.ndarray) -> np.ndarray:
        """At least the size of each entry of a solution, for any right-hand side within these sizes."""
        levels, others, reciprocals = self.split.levels, self.split.others, self.factor.reciprocals
        bound, sizes, products = np.empty(len(sizes)), sizes / self.scale, abs(self.factor.products)
        first = sizes[levels] * reciprocals
        bound[others] = rest = self.complement.bound(sizes[others] + first @ products)
        bound[levels] = 2 * (first + products @ rest * reciprocals)  # twice, for rounding
        return bound / self.scale

    def relations_hold(self) -> bool:
        """Whether each column that was dropped is exactly a combination of the rest."""
        return all(map(self._in_span_of_levels, self.complement.relations()))

    def _in_span_of_levels(self, relation: np.ndarray) -> bool:
        """Whether whole multiples of the other columns, near this relation, have one value in each level."""
        used = np.flatnonzero(relation)
        if not (multiples := whole_multiples(relation[used])):
            return False
        part, factors = self.split.rest[:, used], np.array(multiples, float)
        whole = np.all(part.data == np.rint(part.data)) and np.all(abs(part) @ abs(factors) < 2.0**53)
        if not (whole or len(used) == 1):
            return False  # the sums would round
        values, entries = part @ factors, self.split.by_level.tocoo()
        level, rows = entries.coords
        without_level = np.delete(values, rows)
        return not without_level.any() and _alike(level, values[rows]) and _alike(level, entries.data)


def _basis_of_complement(upper: np.ndarray, own_diagonal: np.ndarray) -> ColumnBasis:
    return ColumnBasis(symmetric(upper, np.ones(len(upper))), np.arange(len(upper)), own_diagonal)


def _alike(level: np.ndarray, values: np.ndarray) -> bool:
    """Whether rows of the same level have the same value."""
    one_of_each = np.zeros(level.max(initial=0) + 1)
    one_of_each[level] = values
    return np.array_equal(one_of_each[level], values)
