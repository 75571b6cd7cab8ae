"""Dask arrays and frames as pieces: runs of rows of X, each with its own y, weights and offsets."""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import dask
from dask.sizeof import sizeof

from descend.data import checks
from descend.data.chunked.pairing import Pairing, Stretch, index_of, paired
from descend.data.chunked.rounds import Chunks
from descend.data.chunked.runs import array_or_frame, column_names, row_runs, run_values


@dataclass(frozen=True, eq=False)
class Piece:
    place: str  # where messages say that it is
    X: Any
    y: Any = None
    sample_weight: Any = None
    offset: Any = None

    def __sizeof__(self) -> int:
        """What a worker frees by moving it to disk."""
        return sizeof(list(vars(self).values()))


@contextlib.contextmanager
def naming(place: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError) as error:
        raise (TypeError if isinstance(error, TypeError) else ValueError)(f"{place}: {error}") from None


def pieces_of(X: Any, **columns: Any) -> Chunks:
    """The other arguments may be chunked in any way, or be in memory. One graph computes them with X."""
    X = array_or_frame("X", X)
    if X.ndim != 2:
        raise ValueError(f"X must have two dimensions, rows and columns, but has {X.ndim}")
    runs = row_runs(X)
    pairings, stretches = paired(X, runs, {name: own for name, own in columns.items() if own is not None})
    piece = dask.delayed(functools.partial(_piece, pairings, column_names(X)))
    return Chunks.of([piece(f"in chunk {k}", run, stretches[k]) for k, run in enumerate(runs)])


def _piece(
    pairings: list[Pairing], names: Any, place: str, run: list[Any], stretches: list[list[Stretch]]
) -> Piece:
    with naming(place):
        X = run_values(run, names)
        arrays = {
            pairing.name: pairing.values(own, X.shape[0], index_of(run[0]))
            for pairing, own in zip(pairings, stretches, strict=True)
        }
        return Piece(place, checks.checked_matrix(X) if X.shape[0] else X, **arrays)
