"""The sums behind errors by cluster, and how far each term's error can be trusted."""

import functools
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from descend.data.dataset import ROW_WORK
from descend.data.matrix import Matrix
from descend.kernels.threads import parallel_map, shares
from descend.modelling.inference.curvature import row_slopes
from descend.modelling.inference.sandwich import Sandwich
from descend.numerics import maths
from descend.solve.laplace import products

SUMS_AT_A_TIME = 2**21
# A fit absorbs part of the clusters' residuals. Where a term's variance keeps less than the first of these
# shares, it is scaled back up. Where it keeps less than the second, one cluster determines the term.
BIASED, VANISHED = 0.75, 0.3
# Only a cluster with this share of a term's variance can absorb much of it.
LEADING_SHARE = 0.05
# A term that rests on fewer clusters than this, and on under a third of all, gets its own degrees of freedom.
FEW_EFFECTIVE = 7


class Support(NamedTuple):
    # The clusters less one or, where a few carry most of a term's variance, their effective number less one
    # (Carter, Schnepel and Steigerwald, 2017).
    degrees: np.ndarray
    inflation: np.ndarray  # of each term's error. It is mostly 1, and NaN where no error can be had


class Clusters:
    """`keys` numbers each row's cluster, from 0 and with few gaps. `count` leaves out those with no weight.

    `meat` is as `Sandwich.robust` takes it.
    """

    def __init__(self, sandwich: Sandwich, keys: np.ndarray) -> None:
        problem, point = sandwich.problem, sandwich.point
        self._sandwich, self._rows, self._codes = sandwich, problem.local_data.whole, keys.astype(np.int32)
        weights = maths.to_numpy(self._rows.weights)
        masses = np.bincount(self._codes, weights)
        self.count = int(np.count_nonzero(masses))
        self._slopes = weights * row_slopes(self._rows, problem.loss, point)
        self._curvatures = maths.to_numpy(self._rows.curvatures(sandwich.observed_loss, point))

        terms = len(sandwich.covered)
        self.meat = np.zeros((terms, terms))
        # Each term's variance were the rows independent: the total, and the squares of the clusters' parts.
        self._totals, self._squares = np.zeros((2, terms))
        self._parts: dict[int, np.ndarray] = {}  # of the clusters that may be leading
        turns = 1 + len(masses) * terms // SUMS_AT_A_TIME
        for turn in range(turns):
            sums, parts = self._sums(turn, turns, 1 + len(masses) // turns)
            self.meat += sums.T @ sums
            self._totals += np.einsum("gj->j", parts)
            self._squares += np.einsum("gj,gj->j", parts, parts)
            large = np.flatnonzero(parts > LEADING_SHARE * self._totals) // terms
            self._parts |= {turn + turns * own: parts[own].copy() for own in set(large.tolist())}

    def _sums(self, turn: int, turns: int, size: int) -> np.ndarray:
        """For each cluster whose turn it is: its slopes' influence, and its part of each variance."""
        columns = self._sandwich.observed.columns
        matrix, codes, slopes, curvatures = self._rows.matrix, self._codes, self._slopes, self._curvatures
        if turns > 1:
            rows = np.flatnonzero(codes % turns == turn)
            matrix, codes = self._taken(rows), codes[rows] // turns
            slopes, curvatures = slopes[rows], curvatures[rows]

        def share(cut: tuple[int, int]) -> np.ndarray:
            own, sums = slice(*cut), np.zeros((2, size, columns.shape[1]))
            for panel, influences in products(matrix.take(own), cut[1] - cut[0], columns, sums.size):
                clusters = codes[own][panel]
                sums[0] += _members(clusters, slopes[own][panel], size) @ influences
                sums[1] += _members(clusters, curvatures[own][panel], size) @ influences**2
            return sums

        return functools.reduce(np.add, parallel_map(share, shares(len(codes), ROW_WORK * len(codes))))

    def support(self) -> Support:
        effective = self._totals**2 / self._squares
        kept = (1 - self._absorbed() / self._totals) * self.count / np.float64(self.count - 1)
        is_few = (effective < min(FEW_EFFECTIVE, self.count / 3)) | (kept < BIASED)
        degrees = np.where(is_few, np.maximum(effective - 1, 1.0), self.count - 1.0)
        inflation = np.where(kept < BIASED, 1 / np.sqrt(kept), 1.0)
        return Support(degrees, np.where(kept <= VANISHED, np.nan, inflation))

    def _absorbed(self) -> np.ndarray:
        """Of each term's variance, by the covered features, in its leading clusters."""
        sandwich, absorbed = self._sandwich, np.zeros(len(self._totals))
        for cluster, parts in self._parts.items():
            if len(terms := np.flatnonzero(parts > LEADING_SHARE * self._totals)):
                rows = np.flatnonzero(self._codes == cluster)
                matrix, columns = self._taken(rows), sandwich.observed.columns[:, terms]
                sums = np.zeros(columns.shape)
                for panel, influences in products(matrix, len(rows), columns):
                    influences *= self._curvatures[rows[panel], None]
                    sums += matrix.take(panel).transposed_times(maths.like(self._rows.weights, influences))
                absorbed[terms] += np.square(sandwich.root.T @ sums).sum(axis=0)
        return absorbed

    def _taken(self, rows: np.ndarray) -> Matrix:
        return self._rows.matrix.take(maths.like(self._rows.weights, rows))


class TwoWayClusters:
    """As `Clusters`, for rows that share either key (Cameron, Gelbach and Miller, 2011)."""

    def __init__(self, sandwich: Sandwich, first: np.ndarray, second: np.ndarray) -> None:
        self._ways = Clusters(sandwich, first), Clusters(sandwich, second)
        self.count = min(own.count for own in self._ways)
        cells = np.unique(
            first.astype(np.int64) * int(second.max() + 1) + second.astype(np.int64), return_inverse=True
        )[1]
        meat = sum(own.meat for own in self._ways) - Clusters(sandwich, cells).meat
        # The difference may have negative eigenvalues, which they set to 0. Standard units make that unique.
        units = sandwich.observed.to_prepared
        values, vectors = np.linalg.eigh(
            np.nan_to_num(np.linalg.solve(units, np.linalg.solve(units, meat).T))
        )
        self.meat = meat - units @ (vectors * np.minimum(values, 0.0)) @ (units @ vectors).T

    def support(self) -> Support:
        degrees, inflations = zip(*(own.support() for own in self._ways), strict=True)
        return Support(np.minimum(*degrees), np.maximum(*inflations))


def _members(codes: np.ndarray, factors: np.ndarray, size: int) -> sp.csc_array:
    """The matrix that adds up rows, times their factors, by cluster."""
    return sp.csc_array((factors, codes, np.arange(len(codes) + 1, dtype=codes.dtype)), (size, len(codes)))
