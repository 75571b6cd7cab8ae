"""Put the terms' entries together as the rows of a matrix."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from descend.files.tables.table import Table
from descend.files.wording import Faults
from descend.kernels.threads import parallel_map, shares
from descend.modelling.design.term import Slot, Term

# Up to this many features for each entry of a row, a dense matrix is the faster and no larger.
DENSE_RATIO = 1.5
# Columns are written into rows a cached block at a time.
BLOCK_ENTRIES, FEWEST_BLOCK_ROWS = 2**17, 2048


def feature_matrix(terms: Sequence[Term], table: Table, notices: list[str]) -> Any:
    """Dense or CSR, by the terms alone."""
    slots, matrices, width, faults = list[Any](), list[Any](), 0, Faults()
    for term in terms:
        with faults.noting():
            for entries in term.encode(table, notices):
                (slots if callable(entries) else matrices).append((width, entries))
        width += term.features
    faults.check()
    shape = len(table.places), width
    parts = [csr_array((X.data, X.indices + first, X.indptr), shape=shape) for first, X in matrices]
    if not parts:
        return _from_slots(slots, shape)
    return functools.reduce(operator.add, parts + ([csr_array(_from_slots(slots, shape))] if slots else []))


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
