"""The storage of `ColumnBlocks`, in which categories and tables of values are never expanded.

The matrix is some dense columns, and Z M for the others. Z has a one-hot column for each level of each
`Codes`, the bands of `Bands`, and any sparse blocks. The small sparse matrix M takes those to the matrix's
columns: it holds a 1 for a category's level, nothing for its baseline, and the rows of the tables.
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
from descend.data.column_blocks import Bands, Codes, ColumnBlocks
from descend.data.matrix import MemoryMatrix, Standardisation, Swept, folded
from descend.data.meter import check_deadline
from descend.kernels.columns import expand
from descend.kernels.moments import add_band_forms, add_band_sums
from descend.kernels.rows import Rows
from descend.losses.loss_term import LossTerm

# Levels of tables that are cross-tabulated, in all. More would not stay in the cache.
MOST_TABULATED = 600
# Rows are short here, and a product with several vectors spends as long on each row as so many with one.
FEW_VECTORS = 3


@dataclass(frozen=True, eq=False)
class BlockMatrix:
    numbers: np.ndarray  # the dense columns, in Fortran's order
    places: np.ndarray  # which columns those are
    levels: MemoryMatrix  # Z
    mapping: sp.csr_array  # M, with a last row and column for the appended 1. Its indices are sorted
    reach: int  # how far apart in Z two entries of one band may be
    categories: Callable[[], Categories]
    dense = False
    repays_compiling = True

    @classmethod
    def of(cls, X: ColumnBlocks) -> Self:
        """From checked blocks."""
        rows, width = X.shape
        dense, coded, sparse = list[Any](), list[Any](), list[Any]()
        for columns, block in _tabulated(X):
            kind = coded if isinstance(block, Codes | Bands) else sparse if sp.issparse(block) else dense
            kind.append((columns, block))

        places = np.array([j for columns, _ in dense for j in range(columns.start, columns.stop)], np.intp)
        numbers = np.empty((rows, len(places)), order="F")
        for columns, block in dense:
            first = places.searchsorted(columns.start)
            numbers[:, first : first + block.shape[1]] = block

        levels = _entries([block for _, block in coded], rows)
        if sparse:
            joined = sp.hstack([levels.to_array(), *(block for _, block in sparse)], "csr", float)
            joined.sum_duplicates()
            levels = MemoryMatrix.of(joined)
        parts = [_mapping(block, columns.start, width) for columns, block in coded + sparse]
        mapping = sp.vstack([*parts, sp.eye_array(1, width + 1, k=width, format="csr")], "csr")

        reach = max((block.values.shape[1] - 1 for _, block in coded if isinstance(block, Bands)), default=0)
        categories = widest_first(columns for columns, block in coded if block.table is None)
        return cls(numbers, places, levels, mapping, reach, partial(tuple, categories))

    def __len__(self) -> int:
        return len(self.numbers)

    def __reduce__(self) -> tuple[Any, ...]:
        """Without what is cached."""
        return type(self), tuple(getattr(self, field.name) for field in fields(self))

    @property
    def width(self) -> int:
        return self.mapping.shape[1] - 1

    @property
    def entries(self) -> int:
        return self.numbers.size + self.levels.entries

    @cached_property
    def _transposed(self) -> sp.csc_array:
        return self.mapping.T

    def take(self, rows: Any) -> Self:
        # `take` is the faster, but would misread a mask.
        listed = isinstance(rows, np.ndarray) and rows.dtype.kind == "i"
        numbers = self.numbers.T.take(rows, axis=1).T if listed else self.numbers[rows]
        return replace(self, numbers=numbers, levels=self.levels.take(rows))

    def take_columns(self, columns: np.ndarray) -> Self:
        mapping, runs = self.mapping[:, np.append(columns, self.width)], among(self.categories(), columns)
        new_places = np.full(self.width, -1)
        new_places[columns] = np.arange(len(columns))
        kept = new_places[self.places] >= 0
        numbers, places = self.numbers.T[kept].T, new_places[self.places[kept]]
        # A few columns of bands, such as the curves' straight lines, have fewer entries when dense.
        if self.reach and not runs and 0 < len(self) * len(columns) < self.levels.entries:
            X = self.levels.times(mapping[:, :-1].toarray())
            X[:, places] = numbers
            return self.of(ColumnBlocks([X]))
        return type(self)(numbers, places, *_used(self.levels, mapping), self.reach, partial(tuple, runs))

    def centred(self, centre: np.ndarray) -> Self:
        """The columns that have a centre become dense ones."""
        places = np.union1d(self.places, np.flatnonzero(centre))
        numbers = np.asfortranarray(self.take_columns(places).to_dense()) - centre[places]
        others = np.append(centre == 0, True)
        categories = partial(tuple, [run for run in self.categories() if others[run].all()])
        mapping = (self.mapping @ sp.diags_array(others.astype(float), format="csr")).sorted_indices()
        return type(self)(numbers, places, self.levels, mapping, self.reach, categories)

    def codes(self, category: slice) -> tuple[np.ndarray, None]:
        """Each row's level in a category, or -1."""
        theta = np.zeros(self.width + 1)
        theta[category], theta[-1] = 1 + np.arange(category.stop - category.start), -1
        return self.levels.times(self.mapping @ theta).astype(np.int32), None

    @cached_property
    def _expanded(self) -> MemoryMatrix:
        """In CSR, with each row's entries in no order."""
        M, numbers = self.mapping, np.ascontiguousarray(self.numbers)
        if self.reach:  # a band's entries meet in the same columns, and must be added
            placing = sp.eye_array(self.width, format="csr")[self.places]
            X = self.levels.to_array() @ M[:-1, :-1] + sp.csr_array(numbers) @ placing
            return MemoryMatrix.sparse(X.data, X.indices.astype(np.int32, copy=False), X.indptr, self.width)
        rows: Any = self.levels.rows
        lengths, count = np.diff(M.indptr), self.levels.entries
        if lengths.max() > 1:
            count = int(replace(self.levels, rows=rows._replace(values=None)).times(lengths).sum())
        count += numbers.size
        out = np.empty(count), np.empty(count, np.int32), np.zeros(len(self) + 1, np.uint64)
        arrays = M.data, M.indices.astype(np.int32, copy=False), M.indptr.astype(np.uint64)
        expand(numbers, self.places, rows, arrays, out)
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
        if theta.ndim == 2 and 0 < theta.shape[1] <= FEW_VECTORS:
            return np.column_stack([self.times(own) for own in theta.T])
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
        """The square of Z M is that of Z times that of M, plus the cross terms within bands."""
        sums, squares = self.levels.moments(weights)
        sums, squares = self._transposed @ sums, self._transposed.power(2) @ squares
        if self.reach:
            products = np.zeros((self.levels.width + 1, self.reach))
            add_band_sums(self.levels.rows, np.ascontiguousarray(weights), products)
            squares = np.maximum(squares + products.ravel() @ self._cross_terms, 0.0)
        sums[self.places], squares[self.places] = weights @ self.numbers, weights @ self.numbers**2
        return sums, squares

    @cached_property
    def _cross_terms(self) -> sp.csr_array:
        """Twice the product of each row of M with each of the `reach` rows after it."""
        M = self.mapping
        own, steps = np.divmod(np.arange(M.shape[0] * self.reach), self.reach)
        return 2 * M[own] * M[np.minimum(own + steps + 1, M.shape[0] - 1)]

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
        if self.reach:
            add_band_forms(self.levels.rows, (self._cross_terms @ square).reshape(-1, self.reach), distances)
        distances += np.sum(np.delete(centre * scale, self.places) ** 2)
        distances += (self.numbers - centre[self.places]) ** 2 @ square[self.places]
        return np.maximum(distances, 0.0)

    def gram(self, weights: np.ndarray, standard: Standardisation, float32: bool = False) -> np.ndarray:
        centre, scale = standard
        half = self._transposed @ (self._transposed @ self.levels.half_gram(weights)).T
        gram = folded(np.ascontiguousarray(half), standard)
        if len(self.places):
            products = self._products(weights, centre) * scale[self.places]
            products[:-1] *= scale[:, None]
            gram[:, self.places], gram[self.places] = products, products.T
        return gram

    def _products(self, weights: np.ndarray, centre: np.ndarray) -> np.ndarray:
        """Of all centred columns with the weighted dense ones."""
        count = len(self.places)
        by_level, by_number = np.zeros((self.levels.width + 1, count)), np.zeros((count, count))
        height = max(DENSE_PANEL // count, len(by_level))
        for first in range(0, len(self), height):
            check_deadline()
            rows = slice(first, first + height)
            numbers = self.numbers[rows] - centre[self.places]
            panel = np.multiply(numbers, weights[rows, None], order="C")
            by_level += self.levels.take(rows).transposed_times(panel)
            by_number += numbers.T @ panel
        products = self._transposed @ by_level
        products[:-1] -= np.outer(centre, products[-1])
        products[self.places] = by_number
        return products


InMemory = MemoryMatrix | BlockMatrix


def _tabulated(X: ColumnBlocks) -> list[tuple[slice, Any]]:
    """Its placed blocks. The shortest tables stay, and the others are expanded."""
    placed, room = X.placed(), MOST_TABULATED
    tables = [
        k for k, (_, block) in enumerate(placed) if isinstance(block, Codes) and block.table is not None
    ]
    for k in sorted(tables, key=lambda k: placed[k][1].levels):
        columns, block = placed[k]
        room -= block.levels
        if room < 0:
            placed[k] = columns, block @ np.eye(block.shape[1])
    return placed


def _entries(blocks: list[Codes | Bands], rows: int) -> MemoryMatrix:
    """Z. The first column of `Codes` is for the rows without a level, so that all rows have one length."""
    length = sum(block.values.shape[1] if isinstance(block, Bands) else 1 for block in blocks)
    columns = np.empty((rows, length), np.int32)
    values = np.ones(columns.shape if length > len(blocks) else (0, length))
    k = first = 0
    for block in blocks:
        if isinstance(block, Bands):
            width = block.values.shape[1]
            values[:, k : k + width] = block.values
            for step in range(width):
                np.add(block.first, first + step, out=columns[:, k + step], casting="unsafe")
            k, first = k + width, first + len(block.table)
        else:
            codes = np.maximum(block.codes, np.int8(-1))
            np.add(codes, first + 1, out=columns[:, k], dtype=np.int32, casting="unsafe")
            k, first = k + 1, first + block.levels + 1
    edges = length * np.arange(rows + 1)
    return MemoryMatrix.sparse(values.ravel() if values.size else None, columns.ravel(), edges, first)


def _mapping(block: Any, first: int, width: int) -> sp.csr_array:
    """A block's rows of M, where its columns start at `first`."""
    count, table = block.shape[1], getattr(block, "table", None)
    if table is None:
        values, columns, edges = np.ones(count), np.arange(count), np.arange(count + 1)
    else:
        own = sp.csr_array(table)
        values, columns, edges = own.data, own.indices, own.indptr
    edges = np.append(0, edges) if isinstance(block, Codes) else edges
    return sp.csr_array((values, columns + first, edges), (len(edges) - 1, width + 1))


def _used(levels: MemoryMatrix, mapping: sp.csr_array) -> tuple[MemoryMatrix, sp.csr_array]:
    """Z and M without the levels that M takes to nothing."""
    used = np.flatnonzero(np.diff(mapping.indptr))
    return levels.take_columns(used[:-1]), mapping[used].sorted_indices()
