"""Turns what users pass into arrays that kernels can trust, or says what is wrong and where."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from descend.numerics import maths

MAX_COLUMNS = 100_000_000
MAX_CLASSES = 10_000
# Dense data of these types is read as it is, where a copy in float64 would be several times its size.
NARROW_TYPES = (np.float32, np.bool_, np.int8, np.uint8, np.int16, np.uint16)
# Entries. Fewer whole numbers are copied all the same, which costs less than compiling for their type.
LARGE_COPY = 4_000_000
# Beyond this, sums of squares overflow.
LARGEST_VALUE = 1e150


def on_host(given: Any) -> np.ndarray:
    if maths.is_tensor(given):
        # NumPy has no bfloat16.
        given = (given.double() if given.is_floating_point() else given).numpy(force=True)
    return np.asarray(given)


def numbers(name: str, given: Any, kept: tuple[type, ...] = ()) -> np.ndarray:
    """A C-ordered array of float64 or of a `kept` type, which is `given` itself where that is one."""
    if np.ma.is_masked(given):
        raise ValueError(f"{name} has masked entries: fill them or drop their rows")
    try:
        array = on_host(given)
        if array.dtype.kind in "cMmV":
            raise TypeError(f"its type is {array.dtype}")
        array = np.asarray(array, array.dtype if array.dtype in kept else np.float64, order="C")
        return array if array.flags.aligned else array.copy()
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name} must hold real numbers, in rows of one length: {error}") from None


def describe(value: float) -> str:
    return "NaN" if np.isnan(value) else "infinity" if np.isinf(value) else f"{value:g}"


def require_finite(name: str, array: np.ndarray, place: str = "row") -> np.ndarray:
    if not np.isfinite(array).all():
        index = tuple(np.argwhere(~np.isfinite(array))[0])
        raise ValueError(f"{name} holds {describe(array[index])} in {place} {', '.join(map(str, index))}")
    return array


def require_moderate(name: str, array: np.ndarray) -> None:
    if not np.abs(array).max() <= LARGEST_VALUE:
        require_finite(name, array)
        place = np.unravel_index(np.argmax(np.abs(array)), array.shape)
        limit = f"the limit is {LARGEST_VALUE:g}"
        raise ValueError(f"{name} holds {array[place]:g} in row {place[0]}, and {limit}")


def column(name: str, array: np.ndarray, rows: int) -> np.ndarray:
    """An array with one entry for each row of X."""
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise ValueError(f"{name} must have one entry for each row of X, but has shape {array.shape}")
    if len(array) != rows:
        raise ValueError(f"X has {rows} rows, but {name} has {len(array)}")
    return array


def check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        raise ValueError(f"X must have two dimensions, rows and columns, but has shape {tuple(shape)}")
    if not shape[0] or not shape[1]:
        raise ValueError(f"X has no {'columns' if shape[0] else 'rows'}: its shape is {tuple(shape)}")
    if shape[1] > MAX_COLUMNS:
        raise ValueError(f"X has {shape[1]:,} columns, and the limit is {MAX_COLUMNS:,}")


def checked_matrix(X: Any) -> Any:
    """X as a C-ordered array, or as a CSR array whose indices are all in range."""
    if not sp.issparse(X):
        X = numbers("X", X, NARROW_TYPES)
        check_shape(X.shape)
        if X.size < LARGE_COPY and X.dtype.kind != "f":
            return X.astype(float)
        return X.view(np.uint8) if X.dtype == bool else X
    check_shape(X.shape)
    # SciPy's conversions trust the indices too, so they are checked first.
    if X.format in ("csr", "csc"):
        _check_compressed(X)
    elif X.format == "coo":
        X = sp.coo_array((X.data, X.coords), shape=X.shape)
    X = X.tocsr()
    shell = sp.csr_array(X.shape)
    shell.data = numbers("X", X.data, (np.float32,))
    shell.indices, shell.indptr = np.require(X.indices, requirements=["C", "A"]), X.indptr
    return shell


def _check_compressed(X: Any) -> None:
    (lines, width), (line, across) = X.shape, ("row", "column")
    if X.format == "csc":
        lines, width, line, across = width, lines, across, line
    edges, indices = X.indptr, X.indices
    corrupt = f"X is a corrupt {X.format.upper()} matrix"
    if any(array.ndim != 1 or array.dtype not in (np.int32, np.int64) for array in (edges, indices)):
        raise ValueError(f"{corrupt}: indptr and indices must be flat arrays of 32- or 64-bit integers")
    if len(edges) != lines + 1 or edges[0] != 0:
        raise ValueError(f"{corrupt}: indptr must start at 0 and have {lines + 1} entries")
    if (falls := edges[1:] < edges[:-1]).any():
        raise ValueError(f"{corrupt}: indptr falls at {line} {np.argmax(falls)}")
    if X.data.shape != indices.shape or edges[-1] > len(indices):
        counts = f"{edges[-1]} entries, indices has {len(indices)} and data {X.data.size}"
        raise ValueError(f"{corrupt}: indptr counts {counts}")
    unsigned = indices[: edges[-1]].view(f"u{indices.itemsize}")
    if unsigned.max(initial=0) >= width:
        k = np.argmax(unsigned >= width)
        place = f"{line} {np.searchsorted(edges, k, side='right') - 1}"
        raise ValueError(f"{corrupt}: {place} has the {across} index {indices[k]}, outside 0 to {width - 1}")


def weight_column(sample_weight: Any, rows: int) -> np.ndarray:
    if sample_weight is None:
        return np.ones(rows)
    weights = require_finite(
        "sample_weight", column("sample_weight", numbers("sample_weight", sample_weight), rows)
    )
    if weights.min() < 0:
        row = np.argmax(weights < 0)
        raise ValueError(f"sample_weight must not be negative, but is {weights[row]:g} in row {row}")
    return weights


def checked_weights(sample_weight: Any, rows: int) -> np.ndarray:
    """Weights that sum to 1."""
    if sample_weight is None:
        return np.full(rows, 1 / rows)
    weights = weight_column(sample_weight, rows)
    if not weights.any():
        raise ValueError("sample_weight is zero in every row")
    weights = weights / weights.max()
    return weights / weights.sum()


def checked_offset(offset: Any, shape: tuple[int, ...], per_class: bool = True) -> np.ndarray:
    """Unless the loss is `per_class`, several outputs may share one offset, which is then not repeated."""
    shared = len(shape) == 2 and not per_class
    if offset is None:
        return np.broadcast_to(0.0, shape) if shared else np.zeros(shape)
    offset = numbers("offset", offset)
    if len(shape) == 1:
        offset = column("offset", offset, shape[0])
    elif shared and offset.shape[1:] in ((), (1,)):
        return np.broadcast_to(checked_offset(offset, shape[:1])[:, None], shape)
    elif offset.shape != shape:
        each = "class" if per_class else "output"
        raise ValueError(
            f"offset needs a column for each {each}, shape {shape}, but has shape {offset.shape}"
        )
    return require_finite("offset", offset).copy()


def class_numbers(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted labels, and each row's place among them."""
    if y.dtype.kind in "fO":
        missing = (
            ~np.isfinite(y)
            if y.dtype.kind == "f"
            else [v is None or (v != v) is not False for v in y.tolist()]
        )
        if np.any(missing):
            row = int(np.argmax(missing))
            found = describe(y[row]) if y.dtype.kind == "f" else f"a missing label, {y[row]!r},"
            raise ValueError(f"y holds {found} in row {row}")
    if y.dtype.kind in "fiub":
        # Two labels are the common case, and need no sort.
        low, high = y.min(), y.max()
        if low != high and ((is_high := y == high) | (y == low)).all():
            return np.array([low, high]), is_high.view(np.uint8)
    try:
        classes, codes = np.unique(y, return_inverse=True)
    except TypeError as error:
        raise TypeError(f"the labels in y cannot be sorted: {error}") from None
    if len(classes) > MAX_CLASSES:
        limit = f"the limit is {MAX_CLASSES:,}: for a numeric target, use the squared loss"
        raise ValueError(f"y has {len(classes):,} different labels, and {limit}")
    return classes, codes
