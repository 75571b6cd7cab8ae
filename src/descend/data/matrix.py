"""The few operations that a storage provides on its rows, and the storage in this process's memory."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, Protocol, Self

import numpy as np
import scipy.sparse as sp

from descend.data.categories import Categories, among, from_conflicts
from descend.data.meter import check_deadline
from descend.kernels import blas, grams, moments, sweep
from descend.kernels.columns import dense_columns, sparse_columns
from descend.kernels.lanes import LANES, aligned_zeros
from descend.kernels.panels import PANEL
from descend.kernels.rows import DenseRows, Rows, SparseRows
from descend.kernels.threads import LARGEST_SHARE
from descend.kernels.tiles import Tile, new_tile
from descend.losses.loss_term import LossTerm
from descend.numerics.maths import Values

# Rows are made dense for BLAS this many entries at a time.
GRAM_PANEL = 60_000
# Up to this side, our own kernel forms a Gram matrix sooner than BLAS.
NARROW = 128
# How many multiply-adds BLAS does in the time of one scattered one.
BLAS_ADVANTAGE = 16

Standardisation = tuple[np.ndarray, np.ndarray]  # each column's centre and scale
Swept = tuple[Any, np.ndarray, Values]  # the weighted loss, its gradient and the margins


class Matrix(Protocol):
    """Rows with a 1 appended to each. Arrays with an entry for each row live where the rows do.

    Arrays with an entry for each column are NumPy's, in float64, and have a last one for the appended 1.
    """

    @property
    def width(self) -> int: ...

    @property
    def entries(self) -> int: ...

    def take(self, rows: Any) -> Self: ...

    def take_columns(self, columns: np.ndarray) -> Self: ...

    def centred(self, centre: np.ndarray) -> Self:
        """With `centre` taken off each row as it is read. Where it is not 0, no row may lack an entry."""

    def to_dense(self) -> Values: ...

    def times(self, theta: np.ndarray) -> Values: ...

    def transposed_times(self, u: Values) -> np.ndarray: ...

    def sweep(self, loss: LossTerm, labels: Any, theta: np.ndarray) -> Swept | None:
        """In one pass, or None if it cannot be fused. If y has a column for each output, so has the loss."""

    def moments(self, weights: Values) -> tuple[np.ndarray, np.ndarray]:
        """Each column's weighted sum, and sum of squares."""

    def squared_distances(self, centre: np.ndarray, scale: np.ndarray) -> Values:
        """|(row - centre) * scale|^2 for each row."""

    def gram(self, weights: Values, standard: Standardisation, float32: bool = False) -> np.ndarray:
        """The weighted sum of the outer products of [(row - centre) * scale, 1].

        Only the upper triangle is read. It may be rounded to `float32`.
        """


def folded(half: np.ndarray, standard: Standardisation) -> np.ndarray:
    """The Gram matrix of [(row - centre) * scale, 1], in place, where that of [row, 1] is half + half.T."""
    grams.fold(half, np.append(standard[0], 0.0), np.append(standard[1], 1.0), half[-1] + half[:, -1])
    return half


def _read_only(array: Any) -> Any:
    """Numba would compile each kernel again for arrays that differ in being writable."""
    if array is None:
        return None
    view = np.asarray(array).view()
    view.flags.writeable = False
    return view


@dataclass(frozen=True)
class MemoryMatrix:
    """A view of a C-ordered array or of a valid CSR matrix, which it neither copies nor changes."""

    rows: Rows
    width: int
    # All views of a matrix share one search, which is made at the first question: most fits never ask.
    categories: Callable[[], Categories] = tuple
    sweep_type: Any = np.float64  # in which a sweep of dense rows for many outputs multiplies
    repays_compiling = True

    @classmethod
    def of(cls, X: Any) -> Self:
        if sp.issparse(X):
            return cls.sparse(X.data, X.indices, X.indptr, X.shape[1])
        edges = np.arange(len(X) + 1, dtype=np.uint64)
        edges *= np.uint64(X.shape[1])
        return cls(DenseRows(_read_only(X.reshape(-1)), edges[:-1], edges[1:]), X.shape[1])

    @classmethod
    def sparse(cls, values: np.ndarray | None, columns: np.ndarray, edges: np.ndarray, width: int) -> Self:
        """From the arrays of CSR. With no `values`, all are 1."""
        edges, columns = edges.astype(np.uint64, copy=False), _read_only(columns).view(f"u{columns.itemsize}")
        matrix = cls(SparseRows(_read_only(values), edges[:-1], edges[1:], columns), width)
        return replace(matrix, categories=cache(matrix._find_categories))

    def _find_categories(self) -> Categories:
        ends = np.full(self.width, self.width)
        if not moments.next_conflicts(self.rows, ends):
            moments.next_conflicts(self.of(self.to_array().sorted_indices()).rows, ends)
        return from_conflicts(ends)

    def codes(self, category: slice) -> tuple[np.ndarray, np.ndarray | None]:
        """Each row's level in a category, or -1; and its value there, unless all are 1."""
        own = self.take_columns(np.arange(category.start, category.stop)).to_array()
        codes, values = np.full(len(self), -1, np.int32), np.zeros(len(self))
        counted = np.diff(own.indptr) > 0
        codes[counted], values[counted] = own.indices, own.data
        codes[values == 0] = -1
        return codes, None if np.all(values[codes >= 0] == 1) else values

    def __len__(self) -> int:
        return len(self.rows.starts)

    def __reduce__(self) -> tuple[Any, ...]:
        X = self.to_array()
        if self.only_ones:
            return MemoryMatrix.sparse, (None, X.indices, X.indptr, self.width)
        return MemoryMatrix.of, (X,)

    def centred(self, centre: np.ndarray) -> Self:
        return replace(self, rows=self.rows._replace(centre=centre))

    @property
    def dense(self) -> bool:
        return isinstance(self.rows, DenseRows)

    @property
    def only_ones(self) -> bool:
        return self.rows.values is None and self.rows.centre is None

    @cached_property
    def entries(self) -> int:
        return len(self) * self.width if self.dense else int((self.rows.stops - self.rows.starts).sum())

    def take(self, rows: Any) -> Self:
        taken = self.rows._replace(starts=self.rows.starts[rows], stops=self.rows.stops[rows])
        return type(self)(taken, self.width, self.categories, self.sweep_type)

    def to_array(self) -> Any:
        """The rows as a NumPy or CSR array: a view where they are stored just so, and else a copy."""
        rows = self.rows
        starts, stops = rows.starts.view(np.int64), rows.stops.view(np.int64)
        edges = np.concatenate([[0], np.cumsum(stops - starts)])
        if np.array_equal(starts[1:], stops[:-1]):
            chosen: Any = slice(starts[0], stops[-1]) if len(self) else slice(0)
        else:
            chosen = np.repeat(starts - edges[:-1], stops - starts) + np.arange(edges[-1])
        values = np.ones(edges[-1]) if rows.values is None else rows.values[chosen]
        if isinstance(rows, DenseRows):
            values = values.reshape(len(self), self.width)
            return values if rows.centre is None else values - rows.centre
        columns = rows.columns[chosen].view(f"i{rows.columns.itemsize}")
        values = values if rows.centre is None else values - rows.centre[columns]
        return sp.csr_array((values, columns, edges.astype(columns.dtype)), shape=(len(self), self.width))

    def take_columns(self, columns: np.ndarray) -> Self:
        rows = self.rows
        if isinstance(rows, DenseRows):
            narrow = self.of(dense_columns(rows, columns))
        else:
            values, numbers, edges = sparse_columns(rows, self.width, columns)
            taken = SparseRows(_read_only(values), edges[:-1], edges[1:], _read_only(numbers))
            find = self.categories
            narrow = type(self)(taken, len(columns), cache(lambda: among(find(), columns)))
        return narrow if rows.centre is None else narrow.centred(rows.centre[columns])

    def column_counts(self) -> np.ndarray:
        """The entries that each column has."""
        if self.dense:
            return np.full(self.width, len(self))
        counts = np.zeros(self.width, np.intp)
        np.add.at(counts, self.to_array().indices, 1)  # bincount would copy the indices
        return counts

    def used_columns(self) -> np.ndarray:
        """Those in which some row has an entry."""
        return np.arange(self.width) if self.dense else np.unique(self.to_array().indices)

    def to_dense(self) -> np.ndarray:
        array = self.to_array()
        return np.asarray(array if self.dense else array.toarray(), dtype=float)

    def _panel(self, outputs: tuple[int, ...], dtype: Any = np.float64) -> tuple[int, Tile | None]:
        """How many rows a kernel takes at a time, and the tile that dense rows need for many outputs."""
        if not (self.dense and outputs and outputs[0] > LANES):
            return PANEL, None
        tile = new_tile(self.width, outputs[0], dtype)
        return len(tile.values), tile

    def times(self, theta: np.ndarray) -> np.ndarray:
        z = np.empty((len(self), *theta.shape[1:]))
        sweep.times(self.rows, np.ascontiguousarray(theta, float), z, *self._panel(theta.shape[1:]))
        return z

    def transposed_times(self, u: np.ndarray) -> np.ndarray:
        product = aligned_zeros(self.width + 1, *u.shape[1:])
        sweep.transposed_times(self.rows, np.ascontiguousarray(u), product, *self._panel(u.shape[1:]))
        return product

    def sweep(
        self, loss: LossTerm, labels: Any, theta: np.ndarray, u: np.ndarray | None = None
    ) -> Swept | None:
        """If `u` is given, sparse rows write their weighted derivatives to it."""
        if not loss.compiled:
            return None
        outputs, several = theta.shape[1:], labels[0].ndim == 2
        z, totals = np.empty((len(self), *outputs)), np.zeros(outputs if several else 1)
        height, tile = self._panel(outputs, self.sweep_type)
        theta = np.ascontiguousarray(theta, tile.values.dtype if tile else np.float64)
        u = np.empty((height, *outputs)) if u is None else u
        scratch = u, np.empty_like(u) if several else u, tile
        gradient = np.zeros_like(theta) if tile else aligned_zeros(*theta.shape)
        sweep.sweep(self.rows, loss, labels, theta, (z, gradient, totals), scratch)
        return totals if several else float(totals[0]), gradient.astype(float, copy=False), z

    def survey(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
        """The moments, each row's squared norm, and the number of entries that are out of order."""
        sums, squares, norms = np.zeros(self.width + 1), np.zeros(self.width + 1), np.empty(len(self))
        disorder = moments.survey(self.rows, np.ascontiguousarray(weights), sums, squares, norms)
        sums[-1] = squares[-1] = weights.sum()
        return sums, squares, norms, disorder

    def moments(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self.only_ones:
            return (sums := self.transposed_times(weights)), sums.copy()
        return self.survey(weights)[:2]

    def quadratics(self, square: np.ndarray, linear: np.ndarray) -> np.ndarray:
        """The sum over each row's entries of square[j] x^2 + linear[j] x."""
        if self.only_ones:
            return self.times(np.append((square + linear)[: self.width], 0.0))
        sums = np.empty(len(self))
        moments.row_quadratics(self.rows, square, linear, sums)
        return sums

    def squared_distances(self, centre: np.ndarray, scale: np.ndarray) -> np.ndarray:
        distances = self.quadratics(scale**2, -2 * centre * scale**2)
        return np.maximum(distances + np.sum((centre * scale) ** 2), 0.0)

    def half_gram(self, weights: np.ndarray) -> np.ndarray:
        """With its transpose added, the Gram matrix of sparse [row, 1], formed entry by entry."""
        half, weights = np.zeros((self.width + 1, self.width + 1)), np.ascontiguousarray(weights)
        pairs = self.entries**2 / max(len(self), 1) / 2
        height = 1 + int(len(self) / (1 + pairs // LARGEST_SHARE))
        for first in range(0, len(self), height):
            check_deadline()
            part = slice(first, first + height)
            grams.add_outer_products(self.take(part).rows, weights[part], half)
        half[np.diag_indices_from(half)] /= 2
        return half

    def gram(self, weights: np.ndarray, standard: Standardisation, float32: bool = False) -> np.ndarray:
        size = self.width + 1
        single = float32 and 1e-20 < weights.max(initial=0.0) < 1e20  # float32 has little range
        if not self.dense and BLAS_ADVANTAGE * self.entries**2 < (len(self) * size) ** 2:
            gram = folded(self.half_gram(weights), standard)
            return gram.astype(np.float32) if single else gram
        factors = np.sqrt(weights)
        if size <= NARROW:
            side = size + -size % LANES
            gram = aligned_zeros(side, side)
            grams.add_narrow_gram(self.rows, factors, standard, aligned_zeros(PANEL, side), gram)
            return gram[:size, :size]
        height = min(len(self), max(GRAM_PANEL // size, 256)) or 1
        panel = np.empty((height, size), np.float32 if single else np.float64)
        gram = np.zeros((size, size), panel.dtype)
        for first in range(0, len(self), height):
            check_deadline()
            filled = panel[: len(self) - first]
            grams.standardised(self.rows, first, factors, standard, filled)
            blas.add_gram(filled, gram)
        return gram
