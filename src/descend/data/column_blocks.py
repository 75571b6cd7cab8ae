"""A matrix given as blocks of columns, so that its categories need not be searched for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from descend.data import checks
from descend.data.categories import Categories


@dataclass(frozen=True)
class Codes:
    """One-hot columns, as each row's level. A row whose code is negative, as a baseline's is, has none.

    With a `table`, which has a row for each level, the columns are those of `table[codes]` instead.
    """

    codes: np.ndarray
    levels: int
    table: np.ndarray | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.codes), self.levels if self.table is None else self.table.shape[1]

    def __getitem__(self, rows: Any) -> "Codes":
        return replace(self, codes=self.codes[rows])

    def __matmul__(self, coef: np.ndarray) -> np.ndarray:
        by_level = coef if self.table is None else self.table @ coef
        return np.concatenate([by_level, np.zeros((1, *coef.shape[1:]))])[np.maximum(self.codes, -1)]

    def expanded(self) -> sp.csr_array:
        counted = self.codes >= 0
        edges = np.append(0, np.cumsum(counted))
        X = sp.csr_array((np.ones(edges[-1]), self.codes[counted], edges), (len(counted), self.levels))
        return X if self.table is None else checks.checked_matrix(X) @ sp.csr_array(self.table)


@dataclass(frozen=True)
class ColumnBlocks:
    """Dense arrays, sparse matrices and `Codes`, side by side."""

    blocks: Sequence[Any]

    @property
    def shape(self) -> tuple[int, int]:
        return self.blocks[0].shape[0], sum(block.shape[1] for block in self.blocks)

    def __getitem__(self, rows: Any) -> "ColumnBlocks":
        return ColumnBlocks([block[rows] for block in self.blocks])

    def __matmul__(self, coef: np.ndarray) -> Any:
        ends = np.cumsum([block.shape[1] for block in self.blocks])
        return sum(block @ own for block, own in zip(self.blocks, np.split(coef, ends[:-1]), strict=True))

    def tocsr(self) -> sp.csr_array:
        return self.joined()[0]

    def joined(self) -> tuple[sp.csr_array, Categories]:
        parts, ends, first = [], [], 0
        for block in self.blocks:
            coded = isinstance(block, Codes)
            parts.append(sp.csr_array(checks.checked_matrix(block.expanded() if coded else block)))
            one_hot = coded and block.table is None
            width = parts[-1].shape[1]
            ends.append(first + (np.full(width, width) if one_hot else np.arange(1, width + 1)))
            first += width
        return sp.hstack(parts, "csr"), Categories.told(np.concatenate(ends))
