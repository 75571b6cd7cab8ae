"""A basis for more free columns than a matrix can hold, where most are the levels of one category.

No row has two levels, so their block of the Gram matrix is a diagonal D. With B their products with the other
columns and C the others' own block, only the Schur complement C - B' inverse(D) B needs a `ColumnBasis`.
"""

import numpy as np
import scipy.sparse as sp

from descend.certificate.dependence import ColumnBasis, whole_multiples


class LevelBasis:
    """As `ColumnBasis`, for the Gram matrix of these columns under these weights of the rows.

    No row may have an entry in two of the `levels`. Its vectors are for the columns times `scale`.
    """

    def __init__(self, columns: sp.csr_array, levels: slice, weights: np.ndarray, scale: np.ndarray) -> None:
        self.levels, self.others, self.scale = levels, np.delete(np.arange(len(scale)), levels), scale
        self.by_level, self.rest = columns[:, levels], columns[:, self.others]
        weighted = sp.diags_array(weights) @ self.rest
        pivots = self.by_level.power(2).T @ weights
        empty = np.bincount(self.by_level.indices, minlength=len(pivots)) == 0
        self.reciprocals = 1 / np.where(pivots > 0, pivots, np.inf)
        self.products = sp.csr_array(self.by_level.T @ weighted)
        own = (self.rest.T @ weighted).toarray()
        removed = (self.products.T @ sp.diags_array(self.reciprocals) @ self.products).toarray()
        self.complement = ColumnBasis(own - removed, np.arange(len(own)), own.diagonal())
        diagonal = np.diff(self.by_level.indptr).max() <= 1 and np.all(empty | (pivots > 0))
        self.well_conditioned = self.complement.well_conditioned and bool(diagonal)

    def solve(self, rhs: np.ndarray) -> np.ndarray:
        solution, rhs = np.empty(len(rhs)), rhs / self.scale
        first = rhs[self.levels] * self.reciprocals
        solution[self.others] = rest = self.complement.solve(rhs[self.others] - first @ self.products)
        solution[self.levels] = first - self.products @ rest * self.reciprocals
        return solution / self.scale

    def bound(self, sizes: np.ndarray) -> np.ndarray:
        """At least the size of each entry of a solution, for any right-hand side within these sizes."""
        bound, sizes, products = np.empty(len(sizes)), sizes / self.scale, abs(self.products)
        first = sizes[self.levels] * self.reciprocals
        bound[self.others] = rest = self.complement.bound(sizes[self.others] + first @ products)
        bound[self.levels] = 2 * (first + products @ rest * self.reciprocals)  # twice, for rounding
        return bound / self.scale

    def relations_hold(self) -> bool:
        """Whether each column that was dropped is exactly a combination of the rest."""
        return all(map(self._in_span_of_levels, self.complement.relations()))

    def _in_span_of_levels(self, relation: np.ndarray) -> bool:
        """Whether whole multiples of the other columns, near this relation, have one value in each level."""
        used = np.flatnonzero(relation)
        if not (multiples := whole_multiples(relation[used])):
            return False
        part, factors = self.rest[:, used], np.array(multiples, float)
        whole = np.all(part.data == np.rint(part.data)) and np.all(abs(part) @ abs(factors) < 2.0**53)
        if not (whole or len(used) == 1):
            return False  # the sums would round
        values, has_level = part @ factors, np.diff(self.by_level.indptr) > 0
        level, entries = self.by_level.indices, self.by_level.data
        return not values[~has_level].any() and _alike(level, values[has_level]) and _alike(level, entries)


def _alike(level: np.ndarray, values: np.ndarray) -> bool:
    """Whether rows of the same level have the same value."""
    one_of_each = np.zeros(level.max(initial=0) + 1)
    one_of_each[level] = values
    return np.array_equal(one_of_each[level], values)
