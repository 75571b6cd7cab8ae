"""The sums behind errors by cluster, and how far each term's error can be trusted."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from descend.data.matrix import Standardisation

CLUSTERS_AT_A_TIME = 2000
ENTRIES_AT_A_TIME = 2**22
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
    """Of the rows that have weight."""

    def __init__(self, X: Any, keys: np.ndarray, weights: np.ndarray) -> None:
        counted = np.flatnonzero(weights)
        distinct, cluster = np.unique(keys[counted], return_inverse=True)
        self.X, self.count = X, len(distinct)
        shares = weights[counted] / weights.sum()
        self.members = sp.csr_array((shares, (cluster, counted)), shape=(self.count, len(weights)))

    def gradient_products(self, slopes: np.ndarray, standard: Standardisation) -> np.ndarray:
        """The sum of the outer products of the clusters' gradients, in standardised columns."""
        members, (centre, scale) = self._times(slopes), standard
        total = np.zeros((len(centre) + 1,) * 2)
        for first in range(0, self.count, CLUSTERS_AT_A_TIME):
            sums = self._sums(members[first : first + CLUSTERS_AT_A_TIME])
            sums[:, :-1] = (sums[:, :-1] - np.outer(sums[:, -1], centre)) * scale
            total += sums.T @ sums
        return total

    def support(self, curvatures: np.ndarray, inverse: np.ndarray, contrasts: np.ndarray) -> Support:
        """For each row of `contrasts`, were the rows independent. `inverse` is that of the Hessian."""
        members, influences = self._times(curvatures), inverse @ contrasts.T
        effective, absorbed = np.empty((2, len(contrasts)))
        width = 1 + ENTRIES_AT_A_TIME // len(curvatures)
        for first in range(0, len(contrasts), width):
            some = influences[:, first : first + width]
            moves = self.X @ some[:-1] + some[-1]
            for k, variances in enumerate((members @ moves**2).T):
                total = variances.sum()
                leading = members[np.flatnonzero(variances > LEADING_SHARE * total)]
                sums = self._sums(sp.csr_array(leading.multiply(moves[:, k])))
                effective[first + k] = total**2 / (variances @ variances)
                absorbed[first + k] = np.sum(sums @ inverse * sums) / total

        kept = (1 - absorbed) * self.count / np.float64(self.count - 1)
        is_few = (effective < min(FEW_EFFECTIVE, self.count / 3)) | (kept < BIASED)
        degrees = np.where(is_few, np.maximum(effective - 1, 1.0), self.count - 1.0)
        inflation = np.where(kept < BIASED, 1 / np.sqrt(kept), 1.0)
        return Support(degrees, np.where(kept > VANISHED, inflation, np.nan))

    def _times(self, factors: np.ndarray) -> sp.csr_array:
        members = self.members.copy()
        members.data *= factors[members.indices]
        return members

    def _sums(self, members: sp.csr_array) -> np.ndarray:
        """For each of these clusters, the weighted sum of its rows with a 1 appended."""
        sums = members @ self.X
        return np.column_stack([sums.toarray() if sp.issparse(sums) else sums, members.sum(axis=1)])
