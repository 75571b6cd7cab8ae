"""The first pass over a matrix: it checks the values, and takes the columns' moments."""

import functools
from typing import Any

import numpy as np
import scipy.sparse as sp

from descend.data import checks
from descend.data.block_matrix import BlockMatrix, InMemory
from descend.data.checks import LARGEST_VALUE
from descend.data.column_blocks import ColumnBlocks
from descend.data.dataset import add
from descend.data.matrix import Matrix, MemoryMatrix
from descend.data.numpy_matrix import NumpyMatrix
from descend.kernels.moments import has_repeats
from descend.kernels.threads import parallel_map, shares
from descend.numerics import maths

STRETCH = 200_000  # values that are compared at a time, so that the first which is not 1 ends the search


def _stored(X: Any) -> InMemory:
    """The storage that suits a checked matrix."""
    if isinstance(X, ColumnBlocks):
        return BlockMatrix.of(X) if X.compiled else NumpyMatrix.of(*X.blocks)
    if sp.issparse(X) and _all_ones(X.data):
        return MemoryMatrix.sparse(None, X.indices, X.indptr, X.shape[1])
    return MemoryMatrix.of(X)


def _all_ones(values: np.ndarray) -> bool:
    def on_share(cut: tuple[int, int]) -> bool:
        return all((values[first : first + STRETCH] == 1).all() for first in range(*cut, STRETCH))

    return bool((values[:100] == 1).all()) and all(
        parallel_map(on_share, shares(len(values), len(values) / 4))
    )


def surveyed(X: Any, weights: np.ndarray) -> tuple[InMemory, np.ndarray, np.ndarray, np.ndarray]:
    """One pass gives the moments, and shows NaN, infinity and repeated indices as well."""
    matrix = _stored(X)

    def survey(cut: tuple[int, int]) -> tuple[Any, ...]:
        sums, squares, norms, disorder = matrix.take(slice(*cut)).survey(weights[slice(*cut)])
        return sums, squares, [norms], disorder

    sums, squares, parts, disorder = functools.reduce(
        add, parallel_map(survey, shares(len(matrix), matrix.entries))
    )
    if disorder and has_repeats(matrix.rows, np.full(matrix.width, -1)):
        X = X.copy()
        X.sum_duplicates()
        return surveyed(X, weights)
    return matrix, sums, squares, moderate(matrix, np.concatenate(parts))


def moderate(matrix: Matrix, norms: np.ndarray) -> np.ndarray:
    """The rows' squared norms, unless one shows NaN, infinity or a value that is too large."""
    if not norms.max() <= LARGEST_VALUE**2:
        row = int(np.argmin(norms <= LARGEST_VALUE**2))
        values = maths.to_numpy(matrix.take(slice(row, row + 1)).to_dense())[0]
        column = int(np.argmax(np.abs(values)))
        limit = f", and the limit is {LARGEST_VALUE:g}" if np.isfinite(values[column]) else ""
        raise ValueError(f"X holds {checks.describe(values[column])} in row {row}, column {column}{limit}")
    return norms
