"""Factors of matrices that are positive definite, or nearly so."""

import functools
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from scipy.linalg import lapack

from descend.data.meter import check_deadline
from descend.kernels import blas
from descend.kernels.active_set import SMALLEST_PIVOT
from descend.kernels.grams import fill_symmetric
from descend.kernels.threads import parallel_map

# Columns that one step of the blocked factorisation takes. Wider ones leave other threads idle for longer.
PANEL = 256
# Up to this side, one call of LAPACK is over before threads would repay their start.
SMALL_SIDE = 700


class Factor(Protocol):
    def solve(self, rhs: np.ndarray) -> np.ndarray:
        """The inverse times a vector."""

    def logdet(self) -> float:
        """The logarithm of the determinant."""

    def inverse_diagonal(self) -> np.ndarray:
        """The diagonal of the inverse."""


class Cholesky:
    """The Cholesky factor of a matrix scaled to a unit diagonal, damped only as far as it must be.

    The matrix has this `diagonal`, and elsewhere the upper triangle of `upper` times `units` on both sides.
    The factor keeps the precision of `upper`.
    """

    def __init__(
        self, upper: np.ndarray, diagonal: np.ndarray, damping: float = 0.0, units: Any = 1.0
    ) -> None:
        self.scale = 1 / np.sqrt(diagonal)
        both_sides = (units * self.scale).astype(upper.dtype)
        while True:
            self.upper = np.multiply(upper, both_sides, order="C")
            self.upper *= both_sides[:, None]
            np.fill_diagonal(self.upper, 1 + damping)
            factored = _cholesky(self.upper)
            if factored and (damping or self.upper.diagonal().min(initial=1.0) ** 2 > SMALLEST_PIVOT):
                return
            if damping > len(upper):
                self.upper = np.eye(len(upper))  # only overflow gets here
                return
            damping = max(30 * damping, SMALLEST_PIVOT)

    def solve(self, rhs: np.ndarray) -> np.ndarray:
        """For a vector, or for each row of a matrix."""
        scaled = rhs * self.scale
        size = np.abs(scaled).max(axis=-1, keepdims=True, initial=1e-300)  # float32 has little range
        return size * self.scale * blas.solve(self.upper, scaled / size)

    def logdet(self) -> float:
        return 2 * float(np.log(self.upper.diagonal() / self.scale).sum())

    def inverse_diagonal(self) -> np.ndarray:
        inverse = lapack.dtrtri(np.triu(self.upper))[0] if len(self.upper) else self.upper
        return self.scale**2 * np.vecdot(inverse, inverse)

    def inverse(self) -> np.ndarray:
        if not len(self.upper):
            return np.empty((0, 0))
        upper = lapack.dpotri(self.upper.T, lower=True)[0].T
        inverse = np.empty(upper.shape)
        fill_symmetric(upper, self.scale, inverse)
        return inverse


@dataclass
class BlockFactor:
    """Of a block-diagonal matrix, whose vectors have this `shape`: a row for each block.

    `factors` pairs some rows with a factor. Each row's block is that factor's matrix times its share.
    With only one block, `solve` also takes several vectors, as rows.
    """

    factors: list[tuple[Any, Cholesky]]
    shares: Any
    shape: tuple[int, ...]

    def solve(self, rhs: np.ndarray) -> np.ndarray:
        solution = np.empty(rhs.shape)
        for rows, factor in self.factors:
            solution[rows] = factor.solve(rhs[rows])
        return solution / self.shares

    def logdet(self) -> float:
        logdets = np.zeros((self.shape[0], 1))
        for rows, factor in self.factors:
            logdets[rows] = factor.logdet()
        return float(np.sum(logdets + self.shape[1] * np.log(self.shares)))

    def inverse_diagonal(self) -> np.ndarray:
        diagonal = np.empty(self.shape)
        for rows, factor in self.factors:
            diagonal[rows] = factor.inverse_diagonal()
        return diagonal / self.shares


def _cholesky(upper: np.ndarray) -> bool:
    """In place, by right-looking blocks, so that threads share the work and a deadline can end it."""
    side = len(upper)
    if side <= SMALL_SIDE:
        return blas.factor(upper)
    for first in range(0, side, PANEL):
        check_deadline()
        panel = slice(first, first + PANEL)
        if not blas.factor(upper[panel, panel]):
            return False
        later = [slice(start, start + PANEL) for start in range(panel.stop, side, PANEL)]
        list(parallel_map(functools.partial(_divide, upper, panel), later))
        list(parallel_map(functools.partial(_eliminate, upper, panel), later))
    return True


def _divide(upper: np.ndarray, panel: slice, columns: slice) -> None:
    blas.divide(upper[panel, panel], upper[panel, columns])


def _eliminate(upper: np.ndarray, panel: slice, rows: slice) -> None:
    rest = slice(rows.start, None)
    blas.add_product(upper[panel, rows].T, upper[panel, rest], upper[rows, rest], -1.0)
