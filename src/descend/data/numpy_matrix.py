"""Dense rows that NumPy works on, for a fit too small to repay compiling.

A first fit compiles for several seconds, and kernels save a table this small only milliseconds. The size
decides, and not the cache, so that a first fit has the same bits as later ones.
"""

from typing import Any, Self

import numpy as np

from descend.data.matrix import MemoryMatrix, Standardisation
from descend.losses.loss_term import LossTerm


class NumpyMatrix(MemoryMatrix):
    """Methods that visit one row at a time still use kernels on it."""

    repays_compiling = False

    def __reduce__(self) -> tuple[Any, ...]:
        return NumpyMatrix.of, (self.to_array(),)

    def take_columns(self, columns: np.ndarray) -> Self:
        return self.of(self.to_dense().take(columns, axis=1))

    @np.errstate(all="ignore")
    def times(self, theta: np.ndarray) -> np.ndarray:
        return self.to_dense() @ theta[:-1] + theta[-1]

    @np.errstate(all="ignore")
    def transposed_times(self, u: np.ndarray) -> np.ndarray:
        return np.concatenate([self.to_dense().T @ u, u.sum(axis=0, keepdims=True)])

    def sweep(self, loss: LossTerm, labels: Any, theta: np.ndarray, u: np.ndarray | None = None) -> None:
        return None

    @np.errstate(all="ignore")  # values that are not finite show in the norms
    def survey(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
        squares = np.square(self.to_dense())
        second_moments = np.append(weights @ squares, weights.sum())
        return self.transposed_times(weights), second_moments, squares.sum(axis=1), 0

    @np.errstate(all="ignore")
    def squared_distances(self, centre: np.ndarray, scale: np.ndarray) -> np.ndarray:
        return np.square((self.to_dense() - centre) * scale).sum(axis=1)

    @np.errstate(all="ignore")
    def gram(self, weights: np.ndarray, standard: Standardisation, float32: bool = False) -> np.ndarray:
        centre, scale = standard
        rows = np.column_stack([(self.to_dense() - centre) * scale, np.ones(len(self))])
        rows *= np.sqrt(weights)[:, None]
        return rows.T @ rows
