"""The first pass over a matrix: it checks the values, and takes the columns' moments."""

import functools
from typing import Any

import numpy as np

from descend.data import checks
from descend.data.checks import LARGEST_VALUE
from descend.data.dataset import add
from descend.data.matrix import Matrix, MemoryMatrix
from descend.kernels.moments import has_repeats
from descend.kernels.threads import parallel_map, shares
from descend.numerics import maths


def surveyed(X: Any, weights: np.ndarray) -> tuple[MemoryMatrix, np.ndarray, np.ndarray, np.ndarray]:
    """One pass gives the moments, and shows NaN, infinity and repeated indices as well."""
    matrix = MemoryMatrix.of(X)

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
