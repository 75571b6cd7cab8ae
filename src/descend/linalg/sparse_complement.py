"""Solves with a large, sparse Schur complement. For two categories it is a graph's Laplacian.

Where the levels are well connected, conjugate gradients need few products, and a factor would fill up.
Where they are poorly connected, it is the other way round. So conjugate gradients go first, and give way to a
factor once they have cost as much as it would.
"""

import functools
import itertools
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import splu

from descend.data.meter import check_deadline
from descend.kernels import levels
from descend.kernels.lanes import LANES, aligned_zeros
from descend.kernels.threads import parallel_map, useful_threads
from descend.linalg.conjugate_gradients import Operator, conjugate_gradients

# As shares of a level's own square. They keep the matrix definite where levels repeat each other, and the
# preconditioner from magnifying the rounding there.
DAMPING, PRECONDITIONER_DAMPING = 1e-13, 1e-4
FIRST_PRODUCTS = 30  # which cost about as much as finding out what a factor would
MOST_PRODUCTS = 5000
# The matrix and its factor may have this many times the entries of its terms, or else this many.
MOST_FILL, SMALL_FACTOR = 30, 20_000_000
# A level with this many times the root of the side as neighbours is ordered last, as in AMD.
HUB = 10
# A row that alone gives two levels this correlation is in the preconditioner, as domestic trade is.
HEAVY = 0.1


class Gram(NamedTuple):
    """rows' diag(weights) rows, which is mostly not formed."""

    rows: sp.csr_array
    weights: np.ndarray

    def diagonal(self) -> np.ndarray:
        rows = self.rows
        squares = sp.csr_array((rows.data**2, rows.indices, rows.indptr), rows.shape)
        return self.weights @ squares

    def formed(self, diagonal: np.ndarray) -> sp.csr_array:
        """With this diagonal in place of its own."""
        gram = sp.csr_array(self.rows.T @ (sp.diags_array(self.weights) @ self.rows))
        return gram - sp.diags_array(gram.diagonal()) + sp.diags_array(diagonal)

    def by_length(self) -> "Gram":
        """Rows of changing lengths would cost a mispredicted branch each."""
        order = np.argsort(np.minimum(np.diff(self.rows.indptr), 255).astype(np.uint8), kind="stable")
        return Gram(self.rows[order], self.weights[order])

    def times(self, columns: np.ndarray, share: int, count: int) -> np.ndarray:
        """Of one share of the rows alone."""
        rows, out = self.rows, aligned_zeros(*columns.shape)
        first, last = rows.indptr.searchsorted(
            np.array([share, share + 1], rows.indptr.dtype) * (rows.nnz // count + 1)
        )
        entries, edges = levels.Entries(rows.indices, rows.data), rows.indptr[first : last + 1]
        levels.add_gram_times(entries, edges, self.weights[first:last], columns, out)
        return out


class SparseComplement:
    """A matrix with the diagonal `squares` and elsewhere that of any `crossed`, plus what was `eliminated`.

    Its categories have these `sizes`. Vectors are rows. A solve ends once its residual has shrunk by
    `accuracy`, or the square of that is below its `noise`. Going on would chase rounding into the null space.
    """

    def __init__(
        self, squares: np.ndarray, crossed: Gram | None, eliminated: Gram, sizes: list[int], accuracy: float
    ) -> None:
        self.squares, self.accuracy = np.where(squares > 0, squares, 1.0), accuracy
        self.categories = [slice(*own) for own in itertools.pairwise(np.cumsum([0, *sizes]))]
        self.terms = [eliminated.by_length(), *filter(None, [crossed])]
        self.entries = sum(term.rows.nnz for term in self.terms)
        self.rest = np.maximum(squares - crossed.diagonal(), 0.0) if crossed else squares
        self.diagonal = np.maximum(self.squares + eliminated.diagonal(), 0.0)
        self.factor: _BandFactor | None = None
        self._precondition = self._preconditioner(crossed)

    def _preconditioner(self, crossed: Gram | None) -> Operator:
        if crossed:
            rows, units = crossed.rows, self.squares**-0.5
            pairs = (rows @ units) ** 2 - rows.power(2) @ units**2
            heavy = np.flatnonzero(crossed.weights * np.abs(pairs) > 2 * HEAVY)
            damped = (1 + PRECONDITIONER_DAMPING) * self.squares
            factor = _BandFactor(Gram(rows[heavy], crossed.weights[heavy]).formed(damped))
            if len(heavy) and factor.heights.sum() <= self.entries:
                return factor.solve
        diagonal = self.diagonal + PRECONDITIONER_DAMPING * self.squares
        return lambda residuals: residuals / diagonal

    def times(self, vectors: np.ndarray) -> np.ndarray:
        """Without the damping."""
        check_deadline()
        count, product = len(vectors), self.rest * vectors
        if count == 1:
            return sum((weights * (rows @ vectors[0]) @ rows for rows, weights in self.terms), product)
        columns = aligned_zeros(len(self.rest), count + -count % LANES)
        columns[:, :count] = vectors.T
        threads = useful_threads(self.entries * columns.shape[1] / 2)

        def share(number: int) -> Any:
            return sum(term.times(columns, number, threads)[:, :count] for term in self.terms)

        for part in parallel_map(share, range(threads)):
            product += part.T
        return product

    def first_solve(self, rhs: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """It settles the method of all later solves."""
        side = len(self.rest)
        # The right-hand sides may all be 0, so one more has a part in every direction.
        probe = self.times(np.random.default_rng(0).normal(size=(1, side)) / np.sqrt(self.squares))
        rhs, noise = np.vstack([rhs, probe]), np.append(noise, self.accuracy**2 * side)[:, None]
        solutions, products = self._iterate(rhs, noise, FIRST_PRODUCTS)
        if products == FIRST_PRODUCTS:
            factor = self._planned_factor()
            work = factor.heights @ factor.heights if factor else np.inf
            limit = int(min(work / self.entries / (2 + len(rhs) / 4), MOST_PRODUCTS))
            if limit > FIRST_PRODUCTS:
                if len(self.categories) > 1:
                    self._precondition = self._with_blocks(self._precondition)
                solutions, products = self._iterate(rhs, noise, limit)
            if factor and products >= limit:
                self.factor, solutions = factor, factor.solve(rhs)
        self._patience = 2 * products + FIRST_PRODUCTS
        return solutions[:-1]

    def solve(self, rhs: np.ndarray, noise: Any = 0.0) -> np.ndarray:
        return self.factor.solve(rhs) if self.factor else self._iterate(rhs, noise, self._patience)[0]

    def _iterate(self, rhs: np.ndarray, noise: Any, limit: int) -> tuple[np.ndarray, int]:
        """And the products that it took."""
        products, damping = 0, DAMPING * self.squares

        def times(vectors: np.ndarray) -> np.ndarray:
            nonlocal products
            products += 1
            return self.times(vectors) + damping * vectors

        return conjugate_gradients(times, self._precondition, rhs, self.accuracy, noise, limit), products

    def _planned_factor(self) -> "_BandFactor | None":
        """None if it would outgrow the data."""
        rows, weights = zip(*self.terms, strict=True)
        whole = Gram(sp.vstack(rows, "csr"), np.concatenate(weights))
        return self._within(whole, self.diagonal + DAMPING * self.squares, np.inf)

    def _within(self, gram: Gram, diagonal: np.ndarray, most_entries: float) -> "_BandFactor | None":
        room = max(MOST_FILL * self.entries, SMALL_FACTOR)
        if np.square(np.diff(gram.rows.indptr), dtype=float).sum() > room:
            return None
        factor = _BandFactor(gram.formed(diagonal))
        return factor if factor.heights.sum() <= min(room, most_entries) else None

    def _with_blocks(self, precondition: Operator) -> Operator:
        """Plus block Jacobi. A poorly connected category has a small factor, whatever fills the whole one."""
        (rows, weights), diagonal = self.terms[0], self.diagonal + PRECONDITIONER_DAMPING * self.squares
        factors = [
            self._within(Gram(rows[:, own], weights), diagonal[own], self.entries) for own in self.categories
        ]

        def solve(residuals: np.ndarray) -> np.ndarray:
            solution = precondition(residuals)
            for own, factor in zip(self.categories, factors, strict=True):
                if factor:
                    solution[:, own] += factor.solve(residuals[:, own])
            return solution

        return solve


class _BandFactor:
    """In the reverse order of Cuthill and McKee (1969), where the envelope bounds the fill beforehand.

    `heights` are those of the envelope's columns. The factor is computed at the first solve.
    """

    def __init__(self, matrix: sp.csr_array) -> None:
        side = matrix.shape[0]
        is_hub = np.diff(matrix.indptr) > HUB * side**0.5
        rest = np.flatnonzero(~is_hub)
        if len(rest):
            rest = rest[reverse_cuthill_mckee(matrix[rest][:, rest], symmetric_mode=True)]
        self.order = np.append(rest, np.flatnonzero(is_hub))
        self.matrix = matrix[self.order][:, self.order]
        firsts = np.minimum.reduceat(self.matrix.indices, self.matrix.indptr[:-1])
        self.heights = np.cumsum(np.bincount(firsts, minlength=side) - 1.0) + 1

    @functools.cached_property
    def _lu(self) -> Any:
        return splu(self.matrix.T, "NATURAL", diag_pivot_thresh=0, options={"SymmetricMode": True})

    def solve(self, rhs: np.ndarray) -> np.ndarray:
        solution = np.empty(rhs.shape)
        solution[:, self.order] = self._lu.solve(rhs[:, self.order].T).T
        return solution
