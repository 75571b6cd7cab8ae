"""Solves with the Hessian of few rows and many columns, through a matrix with a side for each row."""

import math
from typing import Any

import numpy as np
import scipy.sparse as sp

from descend.data.block import Block
from descend.data.matrix import BLAS_ADVANTAGE
from descend.data.meter import check_deadline
from descend.linalg.factor import Cholesky

PANEL = 2000  # columns


def _row_products(matrix: Any, ridge: np.ndarray | float) -> np.ndarray:
    """X diag(1 / ridge) X', in float64."""
    X = matrix.to_array()
    if sp.issparse(X) and matrix.entries * BLAS_ADVANTAGE < math.prod(X.shape):
        return (X.astype(float).multiply(1 / ridge) @ X.T).toarray()
    products, scale = np.zeros((len(matrix), len(matrix))), np.broadcast_to(ridge**-0.5, matrix.width)
    for first in range(0, matrix.width, PANEL):
        check_deadline()
        panel = X[:, first : first + PANEL]
        panel = (panel.toarray() if sp.issparse(panel) else panel) * scale[first : first + PANEL]
        products += panel @ panel.T
    return products


class RowSpaceSolver:
    """The inverse of diag(ridge) + (X - centre)' diag(curvatures) (X - centre), by Woodbury's identity."""

    def __init__(
        self, rows: Block, columns: np.ndarray, centre: np.ndarray, curvatures: np.ndarray, ridge: np.ndarray
    ) -> None:
        whole = len(columns) == rows.matrix.width
        self.matrix: Any = rows.matrix if whole else rows.matrix.take_columns(columns)
        if whole and ridge.max() <= 1.1 * ridge.min():
            # With l2 alone, one matrix serves every step.
            ridge = np.full_like(ridge, ridge.min())
            products = rows.cache.recall("products", lambda: _row_products(self.matrix, 1.0)) / ridge[0]
        else:
            products = _row_products(self.matrix, ridge)
        self.centre, self.ridge, self.roots = centre, ridge, np.sqrt(curvatures)
        along = self.matrix.times(np.append(centre / ridge, -centre @ (centre / ridge) / 2))
        products -= along
        products -= along[:, None]
        diagonal = 1 + np.maximum(products.diagonal(), 0.0) * curvatures
        self.factor = Cholesky(products, diagonal, units=self.roots)

    def solve(self, rhs: np.ndarray) -> np.ndarray:
        first = rhs / self.ridge
        margins = self.matrix.times(np.append(first, -self.centre @ first))
        back = self.matrix.transposed_times(self.roots * self.factor.solve(self.roots * margins))
        return first - (back[:-1] - back[-1] * self.centre) / self.ridge
