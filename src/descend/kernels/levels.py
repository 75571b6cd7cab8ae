"""Eliminates a category's levels from a Gram matrix, one level at a time. See `linalg/schur.py`.

Indices are unsigned, which spares a test for negatives. Dense matrices have a multiple of LANES columns.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from descend.kernels.jit import kernel, ordered_helper
from descend.kernels.lanes import LANES, load, store, zeros
from descend.kernels.rows import Rows, entry, prefetch_entry, span

ELIMINATED = -1  # the place of a level's own column
# Vectors of more entries than this do not stay in the cache, and are fetched so many entries ahead.
CACHED, LOOK_AHEAD = 100_000, 16


class Entries(NamedTuple):
    """Sparse rows, one after another."""

    places: np.ndarray
    values: np.ndarray


class Sums(NamedTuple):
    """Over the columns that remain. Those from `first` on are the border."""

    squares: np.ndarray  # the Gram matrix's diagonal
    border: np.ndarray  # the Schur complement's columns for the border
    first: int


class Scratch(NamedTuple):
    listed_at: np.ndarray  # for each column, one past its latest entry among the products
    row: Entries
    line: np.ndarray  # a row's part in the border, as a dense vector
    is_used: np.ndarray  # for each set of the line's lanes
    used: np.ndarray  # lists those


@ordered_helper
def _add_pairs(row: Entries, start: Any, stop: Any, weight: float, matrix: np.ndarray) -> None:
    """Add the upper triangle of a row's outer product, entry by entry."""
    for a in range(start, stop):
        own, scaled = row.places[a], weight * row.values[a]
        for b in range(a, stop):
            other = row.places[b]
            matrix[min(own, other), max(own, other)] += scaled * row.values[b]


@ordered_helper
def _add_outer(row: Entries, start: Any, stop: Any, weight: float, sums: Sums, scratch: Scratch) -> None:
    """Add the border's columns of a row's outer product, at least down to the diagonal."""
    first, count, width = uint64(sums.first), uint64(0), uint64(sums.border.shape[1])
    for a in range(start, stop):
        if row.places[a] >= first:
            column = row.places[a] - first
            lanes = column // uint64(LANES)
            scratch.line[column], scratch.used[count] = weight * row.values[a], lanes
            count += uint64(not scratch.is_used[lanes])
            scratch.is_used[lanes] = True
    # Where most entries have a set of lanes to themselves, the triangle takes fewer additions.
    by_pairs = first == 0 and stop - start < uint64(2) * count
    if by_pairs:
        _add_pairs(row, start, stop, weight, sums.border)
    for b in range(count):
        column = scratch.used[b] * uint64(LANES)
        part = load(scratch.line, column, LANES)
        store(scratch.line, column, LANES, zeros())
        scratch.is_used[scratch.used[b]] = False
        if by_pairs:
            continue
        for a in range(start, stop):
            place = row.places[a] * width + column
            store(sums.border, place, LANES, load(sums.border, place, LANES) + row.values[a] * part)


@kernel(exact=True)
def eliminate(
    rows: Rows,
    weights: np.ndarray,
    edges: np.ndarray,
    places: np.ndarray,
    pivots: np.ndarray,
    products: Entries,
    product_edges: np.ndarray,
    sums: Sums,
    scratch: Scratch,
) -> None:
    """The rows come level by level, between `edges`. `places` numbers the other columns and any intercept.

    Each level's squares are added to its pivot, and its products with the other columns are listed.
    A level's part of the complement is taken off at once, so that the sums stay small and round little.
    """
    row, listed_at, one, stop = scratch.row, scratch.listed_at, uint64(1), uint64(0)
    for level in range(len(pivots)):
        start, pivot = stop, pivots[level]
        for i in range(uint64(edges[level]), uint64(edges[level + 1])):
            weight = weights[i]
            if weight == 0:
                continue
            source, length = span(rows, i)
            own, count = 0.0, uint64(0)
            for k in range(length):
                column, x = entry(rows, source, k)
                if places[column] == ELIMINATED:
                    own += x
                else:
                    row.places[count], row.values[count] = places[column], x
                    count += one
            if places[-1] != ELIMINATED:
                row.places[count], row.values[count] = places[-1], 1.0
                count += one
            pivot += weight * own * own
            for k in range(count):
                place, x = row.places[k], row.values[k]
                sums.squares[place] += weight * x * x
                if listed_at[place] > start:
                    products.values[listed_at[place] - one] += weight * own * x
                else:
                    products.places[stop], products.values[stop] = place, weight * own * x
                    stop += one
                    listed_at[place] = stop
            _add_outer(row, uint64(0), count, weight, sums, scratch)
        if pivot > 0:
            _add_outer(products, start, stop, -1 / pivot, sums, scratch)
        pivots[level], product_edges[level + 1] = pivot, stop


@kernel
def quadratic_forms(rows: Entries, edges: np.ndarray, matrix: np.ndarray, out: np.ndarray) -> None:
    """row' matrix row, for each sparse row."""
    for i in range(len(out)):
        start, stop, total = uint64(edges[i]), uint64(edges[i + 1]), 0.0
        for a in range(start, stop):
            inner = 0.0
            for b in range(start, stop):
                inner += matrix[uint64(rows.places[a]), uint64(rows.places[b])] * rows.values[b]
            total += inner * rows.values[a]
        out[i] = total


@kernel
def add_gram_times(rows: Entries, edges: np.ndarray, weights: np.ndarray, vectors: Any, out: Any) -> None:
    """out += B' diag(weights) B vectors, for these sparse rows B."""
    width, last = uint64(vectors.shape[1]), uint64(len(rows.places) - 1)
    for i in range(len(weights)):
        start, stop = uint64(edges[i]), uint64(edges[i + 1])
        for column in range(uint64(0), width, uint64(LANES)):
            margins = zeros()
            for a in range(start, stop):
                if vectors.size > CACHED:
                    later = uint64(rows.places[min(a + uint64(LOOK_AHEAD), last)]) * width + column
                    prefetch_entry(vectors, later)
                    prefetch_entry(out, later)
                place = uint64(rows.places[a]) * width + column
                margins = margins + rows.values[a] * load(vectors, place, LANES)
            margins = weights[i] * margins
            for a in range(start, stop):
                place = uint64(rows.places[a]) * width + column
                store(out, place, LANES, load(out, place, LANES) + rows.values[a] * margins)
