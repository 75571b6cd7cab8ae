"""The storage of `ColumnBlocks`, in which categories and tables of values are never expanded.

The matrix is some dense columns, and Z M for the others. Z has a one-hot column for each level of each
`Codes`, and the columns of any sparse blocks. The small sparse matrix M takes those to the matrix's columns:
it holds a 1 for a category's level, nothing for its baseline, and a row of the table for a tabulated level.
So a pass costs one entry a row for each `Codes`, and a Gram matrix is M' (Z'WZ) M, a cross-tabulation
(Li and Wood, 2020).
"""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from descend.data.block import DENSE_PANEL
from descend.data.categories import Categories, among, widest_first
from descend.data.column_blocks import Codes, ColumnBlocks
from descend.data.matrix import MemoryMatrix, Standardisation, Swept, standardised
from descend.data.meter import check_deadline
from descend.kernels.columns import expand
from descend.kernels.grams import fill_symmetric
from descend.kernels.rows import Rows
from descend.losses.loss_term import LossTerm

# Levels of tables that are cross-tabulated, in all. More would not stay in the cache.
MOST_TABULATED = 600
# A table with fewer rows than this to each level costs more than its columns would, and is expanded.
ROWS_PER_LEVEL = 4


@dataclass(frozen=True, eq=False)
class BlockMatrix:
    numbers: np.ndarray  # the dense columns, in Fortran's order
    places: np.ndarray  # which columns those are
    levels: MemoryMatrix  # Z
    mapping: sp.csr_array  # M, with a last row and column for the appended 1. Its indices are sorted
    looked_up: np.ndarray  # marks the columns of tables that are too long to cross-tabulate
    categories: Callable[[], Categories]
    dense = False
    repays_compiling = True

    @classmethod
    def of(cls, X: ColumnBlocks) -> Self:
        """From checked blocks."""
        rows, width = X.shape
        dense, coded, sparse = list[Any](), list[Any](), list[Any]()
        for columns, block in X.placed():
            if isinstance(block, Codes) and block.table is not None and ROWS_PER_LEVEL * block.levels > rows:
                block = block @ np.eye(block.shape[1])
            kind = coded if isinstance(block, Codes) else sparse if sp.issparse(block) else dense
            kind.append((columns, block))

        places = np.array([j for columns, _ in dense for j in range(columns.start, columns.stop)], np.intp)
        numbers = np.empty((rows, len(places)), order="F")
        for columns, block in dense:
            first = places.searchsorted(columns.start)
            numbers[:, first : first + block.shape[1]] = block

        levels = _one_hot([block for _, block in coded], rows)
        if sparse:
            joined = sp.hstack([levels.to_array(), *(block for _, block in sparse)], "csr", float)
            joined.sum_duplicates()
            levels = MemoryMatrix.of(joined)
        parts = [_mapping(block, columns.start, width) for columns, block in coded + sparse]
        mapping = sp.vstack([*parts, sp.eye_array(1, width + 1, k=width, format="csr")], "csr")

        looked_up, room = np.zeros(width, bool), MOST_TABULATED
        for columns, block in sorted(coded, key=lambda pair: pair[1].levels):
            if block.table is not None:
                room -= block.levels
                looked_up[columns] = room < 0
        categories = widest_first(columns for columns, block in coded if block.table is None)
        return cls(numbers, places, levels, mapping, looked_up, partial(tuple, categories))

    def __len__(self) -> int:
        return len(self.numbers)

    def __reduce__(self) -> tuple[Any, ...]:
        """Without what is cached."""
        return type(self), tuple(getattr(self, field.name) for field in fields(self))

    @property
    def width(self) -> int:
        return len(self.looked_up)

    @property
    def entries(self) -> int:
        return self.numbers.size + self.levels.entries

    @cached_property
    def _transposed(self) -> sp.csc_array:
        return self.mapping.T

    def take(self, rows: Any) -> Self:
        return replace(self, numbers=self.numbers.T[:, rows].T, levels=self.levels.take(rows))

    def take_columns(self, columns: np.ndarray) -> Self:
        new_places = np.full(self.width, -1)
        new_places[columns] = np.arange(len(columns))
        kept = new_places[self.places] >= 0
        numbers, places = self.numbers.T[kept].T, new_places[self.places[kept]]
        levels, mapping = _used(self.levels, self.mapping[:, np.append(columns, self.width)])
        categories = partial(tuple, among(self.categories(), columns))
        return type(self)(numbers, places, levels, mapping, self.looked_up[columns], categories)

    def centred(self, centre: np.ndarray) -> Self:
        """The columns that have a centre become dense ones."""
        places = np.union1d(self.places, np.flatnonzero(centre))
        numbers = np.asfortranarray(self.take_columns(places).to_dense()) - centre[places]
        others = np.append(centre == 0, True)
        categories = partial(tuple, [run for run in self.categories() if others[run].all()])
        mapping, looked_up = _on_columns(self.mapping, others), self.looked_up & others[:-1]
        return type(self)(numbers, places, self.levels, mapping, looked_up, categories)

    def codes(self, category: slice) -> tuple[np.ndarray, None]:
        """Each row's level in a category, or -1."""
        theta = np.zeros(self.width + 1)
        theta[category], theta[-1] = 1 + np.arange(category.stop - category.start), -1
        return self.levels.times(self.mapping @ theta).astype(np.int32), None

    @cached_property
    def _expanded(self) -> MemoryMatrix:
        """In CSR, with each row's entries in no order."""
        M, numbers = self.mapping, np.ascontiguousarray(self.numbers)
        lengths, count = np.diff(M.indptr), self.levels.entries
        if lengths.max() > 1:
            rows: Any = self.levels.rows
            count = int(replace(self.levels, rows=rows._replace(values=None)).times(lengths).sum())
        count += numbers.size
        out = np.empty(count), np.empty(count, np.int32), np.zeros(len(self) + 1, np.uint64)
        arrays = M.data, M.indices.astype(np.int32, copy=False), M.indptr.astype(np.uint64)
        expand(numbers, self.places, self.levels.rows, arrays, out)
        return MemoryMatrix.sparse(*out, self.width)

    def to_array(self) -> sp.csr_array:
        return replace(self)._expanded.to_array().sorted_indices()  # of a copy, which takes its cache with it

    def to_dense(self) -> np.ndarray:
        X = (self.levels.to_array() @ self.mapping[:-1, :-1]).toarray()
        X[:, self.places] = self.numbers
        return X

    @property
    def rows(self) -> Rows:
        """For the methods that visit one row at a time."""
        return self._expanded.rows

    def column_counts(self) -> np.ndarray:
        return self._expanded.column_counts()

    def used_columns(self) -> np.ndarray:
        return np.union1d(self.places, self.mapping[self.levels.used_columns()].indices)

    def times(self, theta: np.ndarray) -> np.ndarray:
        z = self.levels.times(self.mapping @ theta)
        if len(self.places):
            z += self.numbers @ theta[self.places]
        return z

    def transposed_times(self, u: np.ndarray) -> np.ndarray:
        product = self._transposed @ self.levels.transposed_times(u)
        product[self.places] = self.numbers.T @ u
        return product

    def sweep(self, loss: LossTerm, labels: Any, theta: np.ndarray) -> Swept | None:
        """The dense columns' margins join the offset."""
        (y, weights, offset), u = labels, None
        if len(self.places) and loss.compiled:
            offset, u = self.numbers @ theta[self.places] + offset, np.empty(offset.shape)
        swept = self.levels.sweep(loss, (y, weights, offset), self.mapping @ theta, u)
        if swept is None:
            return None
        gradient = self._transposed @ swept[1]
        if u is not None:
            gradient[self.places] = self.numbers.T @ u
        return swept[0], gradient, swept[2]

    def moments(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A column of Z M has one term in each row, so its square is that of Z times that of M."""
        sums, squares = self.levels.moments(weights)
        sums, squares = self._transposed @ sums, self._transposed.power(2) @ squares
        sums[self.places], squares[self.places] = weights @ self.numbers, weights @ self.numbers**2
        return sums, squares

    def survey(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
        """As `MemoryMatrix.survey`. Values that are not finite show in the norms."""
        with np.errstate(all="ignore"):
            return (
                *self.moments(weights),
                self.squared_distances(np.zeros(self.width), np.ones(self.width)),
                0,
            )

    def squared_distances(self, centre: np.ndarray, scale: np.ndarray) -> np.ndarray:
        square, linear = np.append(scale**2, 0.0), np.append(-2 * centre * scale**2, 0.0)
        distances = self.levels.quadratics(self.mapping.power(2) @ square, self.mapping @ linear)
        distances += np.sum(np.delete(centre * scale, self.places) ** 2)
        distances += (self.numbers - centre[self.places]) ** 2 @ square[self.places]
        return np.maximum(distances, 0.0)

    @cached_property
    def _tabulated(self) -> tuple[MemoryMatrix, sp.csr_array]:
        """Z and M without the tables that are looked up."""
        if not self.looked_up.any():
            return self.levels, self.mapping
        return _used(self.levels, _on_columns(self.mapping, np.append(~self.looked_up, True)))

    def gram(self, weights: np.ndarray, standard: Standardisation, float32: bool = False) -> np.ndarray:
        (levels, mapping), (centre, scale) = self._tabulated, standard
        ones, counts = np.ones(levels.width + 1), np.empty((levels.width + 1, levels.width + 1))
        fill_symmetric(np.ascontiguousarray(levels.gram(weights, (0 * ones[1:], ones[1:]))), ones, counts)
        gram = standardised(mapping.T @ (mapping.T @ counts).T, standard)
        columns = np.append(self.places, np.flatnonzero(self.looked_up))
        if len(columns):
            products = self._products(weights, centre, columns) * scale[columns]
            products[:-1] *= scale[:, None]
            gram[:, columns], gram[columns] = products, products.T
        return gram

    def _products(self, weights: np.ndarray, centre: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Of all centred columns with these weighted ones: the dense columns, and then the looked-up ones."""
        count = len(self.places)
        tables = self.mapping[:, columns].toarray()
        tables[-1] = -centre[columns]
        by_level, by_number = np.zeros(tables.shape), np.zeros((count, len(columns)))
        height = max(DENSE_PANEL // len(columns), len(tables))
        for first in range(0, len(self), height):
            check_deadline()
            rows = slice(first, first + height)
            levels, numbers = self.levels.take(rows), self.numbers[rows] - centre[self.places]
            panel = levels.times(tables) if len(columns) > count else np.empty(numbers.shape)
            panel[:, :count] = numbers
            panel *= weights[rows, None]
            by_level += levels.transposed_times(panel)
            by_number += numbers.T @ panel
        products = self._transposed @ by_level
        products[:-1] -= np.outer(centre, products[-1])
        products[self.places] = by_number
        return products


InMemory = MemoryMatrix | BlockMatrix


def _one_hot(blocks: list[Codes], rows: int) -> MemoryMatrix:
    """Each block's first column is for the rows without a level, so that all rows have the same length."""
    columns, first = np.empty((rows, len(blocks)), np.int32), 0
    for k, block in enumerate(blocks):
        np.add(
            np.maximum(block.codes, np.int8(-1)),
            first + 1,
            out=columns[:, k],
            dtype=np.int32,
            casting="unsafe",
        )
        first += block.levels + 1
    return MemoryMatrix.sparse(None, columns.reshape(-1), len(blocks) * np.arange(rows + 1), first)


def _mapping(block: Any, first: int, width: int) -> sp.csr_array:
    """A block's rows of M, where its columns start at `first`."""
    coded, count = isinstance(block, Codes), block.shape[1]
    if coded and block.table is not None:
        own = sp.csr_array(block.table)
        values, columns, edges = own.data, own.indices, own.indptr
    else:
        values, columns, edges = np.ones(count), np.arange(count), np.arange(count + 1)
    edges = np.append(0, edges) if coded else edges
    return sp.csr_array((values, columns + first, edges), (len(edges) - 1, width + 1))


def _on_columns(mapping: sp.csr_array, marked: np.ndarray) -> sp.csr_array:
    """With no entries in the other columns."""
    return (mapping @ sp.diags_array(marked.astype(float), format="csr")).sorted_indices()


def _used(levels: MemoryMatrix, mapping: sp.csr_array) -> tuple[MemoryMatrix, sp.csr_array]:
    """Z and M without the levels that M takes to nothing."""
    used = np.flatnonzero(np.diff(mapping.indptr))
    return levels.take_columns(used[:-1]), mapping[used].sorted_indices()
