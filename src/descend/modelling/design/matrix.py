"""Put the terms' entries together as a matrix, in which categories stay codes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from descend.data.column_blocks import Bands, Codes, ColumnBlocks
from descend.files.tables.table import Table
from descend.files.wording import Faults
from descend.kernels.threads import parallel_map, shares
from descend.modelling.design.term import Slot, Term, slots_of

# Up to this many features for each entry of a row, a dense matrix is the faster and no larger.
DENSE_RATIO = 1.5
# Entries. A smaller table is fitted as fast when dense, and does not repay compiling.
SMALL = 100_000
# Columns are written into rows a cached block at a time.
BLOCK_ENTRIES, FEWEST_BLOCK_ROWS = 2**17, 2048


def feature_matrix(terms: Sequence[Term], table: Table, notices: list[str]) -> Any:
    """Dense, CSR or `ColumnBlocks`, by the terms alone."""
    parts, width, faults = list[tuple[int, Any]](), 0, Faults()
    for term in terms:
        with faults.noting():
            parts += ((width, part) for part in term.encode(table, notices))
        width += term.features
    faults.check()
    rows = len(table.places)
    needs_blocks = any(term.absorbed for term in terms) or any(issparse(part) for _, part in parts)
    if width <= DENSE_RATIO * len(parts) and not needs_blocks:
        return _from_slots([(first, slot) for first, part in parts for slot in slots_of(part)], (rows, width))

    blocks, slots, start = list[Any](), list[tuple[int, Slot]](), 0
    for first, part in parts:
        if callable(part):
            slots.append((first - start, part))
            continue
        if slots:
            blocks.append(_from_slots(slots, (rows, first - start)))
        blocks.append(part)
        slots, start = [], first + part.shape[1]
    if slots:
        blocks.append(_from_slots(slots, (rows, width - start)))
    if len(blocks) == 1 and not isinstance(blocks[0], Codes | Bands):
        return blocks[0]
    return np.hstack(blocks) if all(isinstance(own, np.ndarray) for own in blocks) else ColumnBlocks(blocks)


def expanded(X: Any) -> Any:
    """As a NumPy or SciPy matrix."""
    return X.tocsr() if isinstance(X, ColumnBlocks) else X


def dense_if_small(X: Any) -> Any:
    if math.prod(X.shape) >= SMALL:
        return X
    return ColumnBlocks([X if isinstance(X, np.ndarray) else expanded(X).toarray()], compiled=False)


def _from_slots(slots: list[tuple[int, Slot]], shape: tuple[int, int]) -> Any:
    """Each slot comes with its term's first feature."""
    rows, width = shape
    dense = width <= DENSE_RATIO * len(slots)
    index_type = np.int32 if rows * len(slots) < 2**31 else np.int64
    values = np.zeros((rows, width if dense else len(slots)))
    features = np.empty((0 if dense else rows, len(slots)), index_type)
    step = max(BLOCK_ENTRIES // len(slots), FEWEST_BLOCK_ROWS)

    @np.errstate(over="ignore", invalid="ignore")  # whoever uses the matrix names a value that is too large
    def fill(share: tuple[int, int]) -> None:
        for start in range(*share, step):
            block = slice(start, min(start + step, share[1]))
            for k, (first, slot) in enumerate(slots):
                feature, value = slot(block)
                if not dense:
                    features[block, k], values[block, k] = first + feature, value
                elif isinstance(feature, int):
                    values[block, first + feature] = value
                else:
                    values[np.arange(block.start, block.stop), first + feature] += value

    list(parallel_map(fill, shares(rows, values.size)))
    if dense:
        return values
    starts = np.arange(rows + 1, dtype=index_type) * len(slots)
    X = csr_array((values.ravel(), features.ravel(), starts), shape=(rows, width))
    if not values.all():
        X.eliminate_zeros()
    return X
