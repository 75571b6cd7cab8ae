"""Dask arrays and frames as runs of rows. A run is a list of the chunks that lie side by side in it."""

import reprlib
from typing import Any

import dask
import dask.array as da
import numpy as np
import scipy.sparse as sp

from descend.data.chunked.shuffles import is_frame, origin


def array_or_frame(name: str, collection: Any) -> Any:
    """The collection itself, or the Dask array in an xarray."""
    if hasattr(type(collection), "to_delayed") and hasattr(collection, "ndim"):
        return collection
    if hasattr(type(collection), "data") and isinstance(collection.data, da.Array):
        return collection.data
    raise TypeError(f"{name} must be a Dask array or frame, not a {type(collection).__name__}")


def row_runs(collection: Any) -> list[list[Any]]:
    """The delayed runs. Computed in one graph, those of several collections share their common steps."""
    if isinstance(collection, da.Array):
        # Optimised apart, X and y would each compute a source that they share.
        return collection.to_delayed(optimize_graph=False).reshape(collection.numblocks[0], -1).tolist()
    # Simplifying spares reading the columns that are not used. Full optimisation would also join the files of
    # a narrow selection, such as y, but not those of X.
    partitions = collection.simplify().to_delayed(optimize_graph=False)
    if origin(dict(partitions[0].dask), partitions).shuffles:
        # Simplified, X and y would each shuffle their own columns.
        partitions = collection.to_delayed(optimize_graph=False)
    return [[partition] for partition in partitions]


def known_lengths(collection: Any) -> tuple[int, ...] | None:
    known = isinstance(collection, da.Array) and not np.isnan(collection.shape[0])
    return collection.chunks[0] if known else None


def run_lengths(collection: Any, runs: list[list[Any]]) -> tuple[int, ...]:
    """Where they are not known, this computes every chunk."""
    return known_lengths(collection) or dask.compute(*(run[0].shape[0] for run in runs))


def joined(run: list[Any]) -> Any:
    if len(run) > 1:
        return sp.hstack(run, format="csr") if any(map(sp.issparse, run)) else np.hstack(run)
    return run[0] if sp.issparse(run[0]) or np.ma.is_masked(run[0]) else np.asarray(run[0])


def column_names(collection: Any) -> Any:
    """Those of a Dask frame, or None."""
    return collection.columns if is_frame(collection) and collection.ndim == 2 else None


def by_name(name: str, run: list[Any], names: Any) -> list[Any]:
    """A computed run with its frame's columns in their declared order, to which Dask holds no partition."""
    own = getattr(run[0], "columns", None)
    if names is None or own is None or own.equals(names):
        return run
    if not (own.is_unique and len(own) == len(names) and own.isin(names).all()):
        found, declared = (reprlib.repr(list(columns)) for columns in (own, names))
        odd = reprlib.repr(list(own.symmetric_difference(names, sort=False)))
        raise ValueError(
            f"a partition of {name} has the columns {found}, but its frame declares {declared}, "
            f"which differ in {odd}: give every partition the same names"
        )
    return [run[0][names]]


def run_values(run: list[Any], names: Any) -> Any:
    """A computed run of X, as one NumPy or SciPy matrix. `names` are its `column_names`."""
    run = by_name("X", run, names)
    if not hasattr(frame := run[0], "columns"):
        return joined(run)
    for name, dtype in frame.dtypes.items():
        if dtype.kind not in "biuf":
            raise TypeError(f"the column {name!r} of X holds {dtype} values: encode it as numbers")
    single = all(dtype == np.float32 for dtype in frame.dtypes)
    return frame.to_numpy(np.float32 if single else np.float64, na_value=np.nan)
