"""Pairs each run of X with the same rows of a column (y, weights or offsets), or refuses to.

Arrays are matched by position. Frames must have the same row labels in the same order. Where a shuffle
may have changed the order of one side alone, those labels must also tell each row from all others.
"""

import functools
import itertools
from dataclasses import dataclass
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.sizeof import sizeof

from descend.data import checks
from descend.data.chunked.runs import (
    array_or_frame,
    by_name,
    column_names,
    joined,
    known_lengths,
    row_runs,
    run_lengths,
)
from descend.data.chunked.shuffles import ON_DISK, is_frame, origin, persisted

# Pairing by position is no remedy: `from_pandas` sorts, and a shuffle need not repeat.
ONE_FRAME = (
    "put them in one frame before it goes to Dask or is sorted, merged or persisted, "
    "and pass that frame's columns, as in fit(frame[features], frame['y'])"
)


@dataclass(frozen=True, eq=False)
class Stretch:
    """Consecutive entries of a column, with their pandas index if they have one."""

    values: Any
    index: Any
    first: int = 0  # where it starts in the whole column, if it was cut to fit X

    def __sizeof__(self) -> int:
        return sizeof([self.values, self.index])

    def cut(self, start: int, stop: int, first: int) -> "Stretch":
        return Stretch(self.values[start:stop], None if self.index is None else self.index[start:stop], first)


@dataclass(frozen=True)
class Pairing:
    """How one column was matched to X."""

    name: str
    shuffled_apart: bool  # its order may differ from X's
    persisted_apart: bool  # so any shuffle is out of sight
    labels_vouch: bool  # no row label is in two partitions, and none can have been renumbered

    def values(self, stretches: list[Stretch], rows: int, index: Any) -> Any:
        """The column's entries for a run of X, which has this many rows and this index or None."""
        edges = np.cumsum([0, *(len(stretch.values) for stretch in stretches)])
        if edges[-1] != rows:
            labelled = index is not None and any(stretch.index is not None for stretch in stretches)
            advice = ONE_FRAME if labelled else "chunk them alike, or pass arrays whose chunk sizes are known"
            raise ValueError(f"X has {rows} rows, but {self.name} has {edges[-1]}: {advice}")
        for stretch, (start, stop) in zip(stretches, itertools.pairwise(edges), strict=True):
            if start < stop:
                self._check(None if index is None else index[start:stop], stretch.index, stretch.first)
        arrays = [stretch.values for stretch in stretches] or [np.empty(0)]
        return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)

    def _check(self, of_X: Any, own: Any, first: int) -> None:
        indexed = of_X is not None and own is not None
        equal = indexed and of_X.equals(own)
        if equal and self.labels_vouch and own.is_unique:
            return
        if self.shuffled_apart:
            raise ValueError(
                f"X and {self.name} did not go through the same sort, merge or shuffle, so their rows may be "
                f"in different orders: {ONE_FRAME}. To make arrays of it, persist() the whole frame first"
            )
        if indexed and not equal and not (_numbers_rows(of_X, first) and _numbers_rows(own, first)):
            raise ValueError(
                f"X and {self.name} have different indexes, so their rows may not belong together: "
                + ONE_FRAME
            )
        if indexed and self.persisted_apart:
            raise ValueError(
                f"X and {self.name} were not persisted as one frame, so their rows may be in different "
                f"orders, and their index does not tell each row from the others: {ONE_FRAME}"
            )


def index_of(values: Any) -> Any:
    index = getattr(values, "index", None)
    return index if hasattr(index, "is_unique") else None


def _is_plain(index: Any) -> bool:
    """Of the kind that pandas gives where there are no labels."""
    return index.name is None and index.dtype.kind in "iu"


def _numbers_rows(index: Any, first: int) -> bool:
    """Whether it only counts these rows, from the table's start or anew in each file that is read."""
    if not _is_plain(index):
        return False
    labels = np.asarray(index)
    return bool(labels[0] <= first and ((np.diff(labels) == 1) | (labels[1:] == 0)).all())


def _labels_vouch(collection: Any, runs: list[list[Any]]) -> bool:
    """A merge or `reset_index` numbers each partition's rows afresh, whatever their order."""
    if not is_frame(collection):
        return False
    if collection.known_divisions:
        return True
    first, *others = dask.compute(*(run[0].index for run in runs))
    return first.append(others).is_unique if others else not _is_plain(first)


def paired(
    X: Any, runs: list[list[Any]], columns: dict[str, Any]
) -> tuple[list[Pairing], list[list[list[Any]]]]:
    """A pairing for each column, and for each run of X, each column's delayed stretches."""
    lengths = known_lengths(X)
    pairings, stretches = [], []
    for name, column in columns.items():
        own_runs = []
        if dask.is_dask_collection(column) and (column := array_or_frame(name, column)).ndim:
            own_runs = row_runs(column)
        own_lengths = known_lengths(column)
        recut = len(own_runs) != len(runs) or (None not in (lengths, own_lengths) and lengths != own_lengths)
        stretch = dask.delayed(functools.partial(_stretch, name, column_names(column)))
        sources = [stretch(run) for run in own_runs]
        if not own_runs:
            whole = Stretch(np.atleast_1d(checks.on_host(column)), index_of(column))
            sources, own_lengths = [whole], (len(whole.values),)
        if recut:
            lengths = lengths or run_lengths(X, runs)
            stretches.append(_cut(name, sources, own_lengths or run_lengths(column, own_runs), lengths))
        else:
            stretches.append([[source] for source in sources])
        shuffled, hidden = _shuffled_apart(runs, own_runs, recut), persisted(X) != persisted(column)
        # The two indexes must be equal anyway, so one of them speaks for both.
        labelled = (column, own_runs) if own_runs else (X, runs) if index_of(column) is not None else None
        vouch = (shuffled or hidden) and labelled is not None and _labels_vouch(*labelled)
        pairings.append(Pairing(name, shuffled, hidden, vouch))
    return pairings, [[own[k] for own in stretches] for k in range(len(runs))]


def _shuffled_apart(runs: list[list[Any]], own_runs: list[list[Any]], recut: bool) -> bool:
    chunks, own_chunks = list(itertools.chain(*runs)), list(itertools.chain(*own_runs))
    # Where both hold the same step, the joint graph keeps one copy of its tasks.
    graph = {}
    for collection in (*chunks[:1], *own_chunks[:1]):
        graph.update(collection.dask)
    of_X, own = origin(graph, chunks), origin(graph, own_chunks)
    partitioned_alike = of_X.sources == own.sources and not recut
    return any(name.startswith(ON_DISK) or not partitioned_alike for name in of_X.shuffles ^ own.shuffles)


def _stretch(name: str, names: Any, run: list[Any]) -> Stretch:
    return Stretch(joined(by_name(name, run, names)), index_of(run[0]))


def _cut(
    name: str, sources: list[Any], own_lengths: tuple[int, ...], lengths: tuple[int, ...]
) -> list[list[Any]]:
    """For each run of X, the parts of the column's stretches, delayed or in memory, that lie beside it."""
    if sum(own_lengths) != sum(lengths):
        raise ValueError(f"X has {sum(lengths)} rows, but {name} has {sum(own_lengths)}")
    edges, cut = np.cumsum([0, *own_lengths]), []
    for start, stop in itertools.pairwise(np.cumsum([0, *lengths])):
        overlapping = np.flatnonzero((edges[:-1] < stop) & (np.maximum(edges[:-1], start) < edges[1:]))
        firsts = {k: max(start, edges[k]) for k in overlapping}
        parts = (sources[k].cut(first - edges[k], stop - edges[k], first) for k, first in firsts.items())
        cut.append([dask.delayed(part, traverse=False) for part in parts])
    return cut


def collected(X: Any, **columns: Any) -> list[Any]:
    """The columns of an X in memory, with those on Dask computed together and checked against its rows."""
    checks.check_shape(shape := np.shape(X))
    lazy = {name: column for name, column in columns.items() if dask.is_dask_collection(column)}
    no_columns = da.empty((shape[0], 0), chunks=-1)
    pairings, (stretches,) = paired(no_columns, row_runs(no_columns), lazy)
    for pairing, own in zip(pairings, dask.compute(*stretches), strict=True):
        columns[pairing.name] = pairing.values(own, shape[0], index_of(X))
    return list(columns.values())
