"""A matrix given as blocks of columns, so that its categories need not be searched for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from descend.data import checks
from descend.data.categories import Categories


@dataclass(frozen=True)
class Codes:
    """One-hot columns, as each row's level. A row whose code is negative, as a baseline's is, has none."""

    codes: np.ndarray
    levels: int

    def expanded(self) -> sp.csr_array:
        counted = self.codes >= 0
        edges = np.append(0, np.cumsum(counted))
        return sp.csr_array((np.ones(edges[-1]), self.codes[counted], edges), (len(counted), self.levels))


@dataclass(frozen=True)
class ColumnBlocks:
    """Dense arrays, sparse matrices and `Codes`, side by side."""

    blocks: Sequence[Any]

    def joined(self) -> tuple[sp.csr_array, Categories]:
        parts, ends, first = [], [], 0
        for block in self.blocks:
            coded = isinstance(block, Codes)
            parts.append(sp.csr_array(checks.checked_matrix(block.expanded() if coded else block)))
            width = parts[-1].shape[1]
            ends.append(first + (np.full(width, width) if coded else np.arange(1, width + 1)))
            first += width
        return sp.hstack(parts, "csr"), Categories.told(np.concatenate(ends))
