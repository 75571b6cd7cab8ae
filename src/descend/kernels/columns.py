"""Copies some columns of the rows, or writes out those that are coded."""

from typing import Any

import numpy as np

from descend.kernels.jit import kernel
from descend.kernels.rows import DenseRows, Rows, SparseRows, entry, prefetch_entry, span
from descend.kernels.threads import parallel_map, shares

LOOK_AHEAD = 16  # rows


@kernel
def _count(rows: Rows, places: np.ndarray, counts: np.ndarray) -> None:
    for i in range(len(counts)):
        start, length = span(rows, i)
        count = 0
        for k in range(length):
            count += places[entry(rows, start, k)[0]] >= 0
        counts[i] = count


@kernel
def _copy(rows: SparseRows, places: np.ndarray, edges: np.ndarray, values: Any, columns: np.ndarray) -> None:
    for i in range(len(edges) - 1):
        source, target = rows.starts[i], edges[i]
        # Every entry is written, and the next overwrites it unless it is kept: there is no branch to miss.
        while target < edges[i + 1]:
            place = places[rows.columns[source]]
            columns[target] = place
            if values is not None:
                values[target] = rows.values[source]
            source += np.uint64(1)
            target += np.uint64(place >= 0)


@kernel
def _gather(values: np.ndarray, starts: np.ndarray, chosen: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(out)):
        for k in range(len(chosen)):
            out[i, k] = values[starts[i] + chosen[k]]


@kernel
def expand(numbers: np.ndarray, places: np.ndarray, rows: SparseRows, mapping: Any, out: Any) -> None:
    """Write `rows @ mapping`, with the dense `numbers` in the columns at `places`. Both are CSR's arrays."""
    (factors, targets, ends), (values, columns, edges) = mapping, out
    stop = np.uint64(0)
    for i in range(len(numbers)):
        prefetch_entry(rows.columns, rows.starts[min(i + LOOK_AHEAD, len(numbers) - 1)])
        for k in range(len(places)):
            values[stop], columns[stop] = numbers[i, k], places[k]
            stop += np.uint64(numbers[i, k] != 0)
        start, length = span(rows, i)
        for k in range(length):
            j, x = entry(rows, start, k)
            m, last = ends[j], ends[j + np.uint64(1)]
            while m < last:
                values[stop], columns[stop] = x * factors[m], targets[m]
                m, stop = m + np.uint64(1), stop + np.uint64(1)
        edges[i + 1] = stop


def dense_columns(rows: DenseRows, chosen: np.ndarray) -> np.ndarray:
    out, chosen = np.empty((len(rows.starts), len(chosen)), rows.values.dtype), chosen.astype(np.uint64)
    cuts = [slice(*cut) for cut in shares(len(out), 2 * out.size)]
    list(parallel_map(lambda cut: _gather(rows.values, rows.starts[cut], chosen, out[cut]), cuts))
    return out


def sparse_columns(rows: SparseRows, width: int, chosen: np.ndarray) -> tuple[Any, ...]:
    """The values, column numbers and row edges of the `chosen` columns, which are all different."""
    places = np.full(width, -1, np.int32)
    places[chosen] = np.arange(len(chosen))
    cuts = shares(len(rows.starts), float((rows.stops - rows.starts).sum()))
    parts = [(rows._replace(starts=rows.starts[a:b], stops=rows.stops[a:b]), a, b) for a, b in cuts]
    edges = np.zeros(len(rows.starts) + 1, np.uint64)
    list(parallel_map(lambda part: _count(part[0], places, edges[part[1] + 1 : part[2] + 1]), parts))
    np.cumsum(edges, out=edges)
    values = None if rows.values is None else np.empty(edges[-1], rows.values.dtype)
    columns = np.empty(edges[-1], np.uint32)
    list(
        parallel_map(
            lambda part: _copy(part[0], places, edges[part[1] : part[2] + 1], values, columns), parts
        )
    )
    return values, columns, edges
