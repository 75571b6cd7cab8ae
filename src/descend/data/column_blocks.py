"""A matrix given as blocks of columns, so that its categories need not be expanded."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from descend.data import checks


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
        return np.concatenate([by_level, np.zeros((1, *coef.shape[1:]))])[np.maximum(self.codes, np.int8(-1))]

    def expanded(self) -> sp.csr_array:
        counted = self.codes >= 0
        edges = np.append(0, np.cumsum(counted))
        X = sp.csr_array((np.ones(edges[-1]), self.codes[counted], edges), (len(counted), self.levels))
        return X if self.table is None else X @ sp.csr_array(self.table)


@dataclass(frozen=True)
class Bands:
    """The product of a matrix whose rows each have a few adjacent entries, and of a small `table`.

    Splines are so: each row has its B-splines' `values`, from that with the number `first` on.
    """

    first: np.ndarray
    values: np.ndarray
    table: np.ndarray

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.first), self.table.shape[1]

    def __getitem__(self, rows: Any) -> "Bands":
        return replace(self, first=self.first[rows], values=self.values[rows])

    def __matmul__(self, coef: np.ndarray) -> np.ndarray:
        rows, width = self.values.shape
        columns = self.first[:, None] + np.arange(width, dtype=np.int32)
        entries = self.values.ravel(), columns.ravel(), width * np.arange(rows + 1)
        return sp.csr_array(entries, (rows, len(self.table))) @ (self.table @ coef)

    def expanded(self) -> np.ndarray:
        return self @ np.eye(self.shape[1])


@dataclass(frozen=True)
class ColumnBlocks:
    """Dense arrays, sparse matrices, `Codes` and `Bands`, side by side."""

    blocks: Sequence[Any]
    compiled: bool = True  # if not, there is one dense block, which is left to NumPy

    @property
    def shape(self) -> tuple[int, int]:
        return self.blocks[0].shape[0], sum(block.shape[1] for block in self.blocks)

    def __getitem__(self, rows: Any) -> "ColumnBlocks":
        return ColumnBlocks([block[rows] for block in self.blocks])

    def __matmul__(self, coef: np.ndarray) -> Any:
        return sum(block @ coef[columns] for columns, block in self.placed())

    def placed(self) -> list[tuple[slice, Any]]:
        """Each block that has columns, after the slice of them."""
        ends = np.cumsum([block.shape[1] for block in self.blocks]).tolist()
        pairs = zip(ends, self.blocks, strict=True)
        return [(slice(end - block.shape[1], end), block) for end, block in pairs if block.shape[1]]

    def tocsr(self) -> sp.csr_array:
        parts = [block.expanded() if isinstance(block, Codes | Bands) else block for block in self.blocks]
        return sp.hstack([sp.csr_array(part) for part in parts], "csr").sorted_indices()

    def checked(self) -> "ColumnBlocks":
        """With blocks that kernels can trust."""
        checks.check_shape(self.shape)
        blocks = []
        for columns, block in self.placed():
            name = f"the block from column {columns.start} of X"
            if block.shape[0] != self.shape[0]:
                raise ValueError(f"{name} has {block.shape[0]} rows, and the first has {self.shape[0]}")
            blocks.append(_checked(name, block))
        return replace(self, blocks=blocks)


def _checked(name: str, block: Any) -> Any:
    if isinstance(block, Bands):
        if not 0 <= block.first.min() <= block.first.max() <= len(block.table) - block.values.shape[1]:
            raise ValueError(f"{name} has a band that reaches beyond its table")
        return block
    if not isinstance(block, Codes):
        return checks.checked_matrix(block)
    codes = block.codes
    if codes.ndim != 1 or codes.dtype.kind not in "iu":
        raise ValueError(f"{name} must have a flat array of integers as its codes")
    if codes.max() >= block.levels:
        row = int(np.argmax(codes))
        raise ValueError(f"{name} has {block.levels} levels, but the code {codes[row]} in row {row}")
    if block.table is None:
        return block
    table = checks.numbers(f"the table of {name}", block.table)
    if len(table) != block.levels:
        raise ValueError(f"{name} has {block.levels} levels, but its table has {len(table)} rows")
    checks.require_moderate(f"the table of {name}", table)
    return replace(block, table=table)
