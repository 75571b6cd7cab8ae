"""Categories: runs of columns of which no row has two. They are listed as slices, the widest first."""

from collections.abc import Iterable

import numpy as np

Categories = tuple[slice, ...]

MOST_FOUND = 16  # in a sparse matrix. Only the widest few are ever eliminated


def widest_first(runs: Iterable[slice]) -> Categories:
    return tuple(sorted((run for run in runs if run.stop > run.start), key=lambda run: run.start - run.stop))


def level_count(categories: Categories) -> int:
    return sum(run.stop - run.start for run in categories)


def among(categories: Categories, columns: np.ndarray) -> Categories:
    """Those of the matrix of these columns. It has none unless they are in order."""
    if np.any(columns[1:] <= columns[:-1]):
        return ()
    return widest_first(slice(*columns.searchsorted([run.start, run.stop]).tolist()) for run in categories)


def from_conflicts(conflicts: np.ndarray) -> Categories:
    """Given, for each column, the nearest later one that shares a row with it."""
    lengths = np.minimum.accumulate(conflicts[::-1])[::-1] - np.arange(len(conflicts))
    runs: list[slice] = []
    while len(runs) < MOST_FOUND and lengths.max(initial=0) > 1:
        first = int(np.argmax(lengths))
        length = int(lengths[first])
        runs.append(slice(first, first + length))
        before = np.arange(max(first - length, 0), first)
        lengths[before] = np.minimum(lengths[before], first - before)
        lengths[runs[-1]] = 0
    return tuple(runs)
