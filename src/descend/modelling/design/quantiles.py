"""The distribution of a column's numbers, in a form that can be merged over the parts of a table."""

from dataclasses import dataclass
from typing import Self

import numpy as np

# A power of 2, so that one part's quartiles are exact.
STEPS = 512


@dataclass(frozen=True, eq=False)
class Distribution:
    """Rising values, each with the weight of the rows above the last one and up to it.

    It is exact up to 2 * STEPS different values. Of more, it keeps even steps by weight and by rank.
    """

    values: np.ndarray
    masses: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, weights: np.ndarray | None = None) -> Self:
        if weights is None:
            values, masses = np.unique(values, return_counts=True)
        else:
            values, codes = np.unique(values[weights > 0], return_inverse=True)
            masses = np.bincount(codes, weights[weights > 0])
        if len(values) <= 2 * STEPS:
            return cls(values, masses)
        totals, shares = np.cumsum(masses), np.linspace(0, 1, STEPS + 1)
        by_weight = np.searchsorted(totals, shares * totals[-1])
        kept = np.union1d(by_weight, (shares * (len(values) - 1)).astype(int))
        return cls(values[kept], np.diff(totals[kept], prepend=0))

    def __add__(self, other: Self) -> Self:
        return self.of(np.append(self.values, other.values), np.append(self.masses, other.masses))

    def __len__(self) -> int:
        return len(self.values)

    def quantiles(self, shares: np.ndarray) -> np.ndarray:
        return np.quantile(self.values, shares, method="inverted_cdf", weights=self.masses)


NO_VALUES = Distribution(np.empty(0), np.empty(0))
