"""A pandas, Polars or Arrow frame, or a dict of columns, as a source."""

import contextlib
import math
import sys
from collections.abc import Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pyarrow as pa

from descend.files.examples import Places
from descend.files.tables.arrow import ArrowCells
from descend.files.tables.source import Numbers, Source, Texts, check_size
from descend.files.tables.spelling import DATE, DURATION, Locale
from descend.files.wording import counted, listing

NULLS = frozenset({"None", "nan", "NaN", "NaT", "<NA>", "--"})  # the last is NumPy's masked cell


class _FrameCells:
    def __init__(self, column: Any) -> None:
        self.column, self.periods = column, _has_periods(column)
        self.categorical = isinstance(column, nw.Series) and column.dtype in (nw.Categorical, nw.Enum)

    def typed_numbers(self) -> Numbers | None:
        if _holds_text(self.column):
            return None
        values = np.asarray(self.column)
        if values.dtype.kind == "M":
            return Numbers((values - np.datetime64("1970-01-01")) / np.timedelta64(1, "D"), DATE)
        if values.dtype.kind == "m":
            return Numbers(values / np.timedelta64(1, "s"), DURATION)
        if values.dtype.kind in "iuf" and not np.isinf(values).any():
            return Numbers(values.astype(float, copy=False))
        return None

    def plain_numbers(self, locale: Locale) -> None:
        return None

    def texts(self) -> Texts:
        cells = self.column
        if arrow := _as_arrow(cells):
            return arrow.texts()
        return Texts.of(map(_text, cells.to_list() if isinstance(cells, nw.Series) else cells))

    def order(self) -> list[str]:
        cells = self.column
        if isinstance(cells, nw.Series) and not nw.is_ordered_categorical(cells):
            return []
        if arrow := _as_arrow(cells):
            return arrow.order()
        return list(map(_text, getattr(getattr(cells, "dtype", None), "categories", ())))


def _holds_text(cells: Any) -> bool:
    return isinstance(cells, nw.Series) and cells.dtype in (nw.String, nw.Categorical, nw.Enum)


def _as_arrow(cells: Any) -> ArrowCells | None:
    if _holds_text(cells):
        with contextlib.suppress(pa.ArrowException):  # pandas may hold other things among its text
            column = pa.table([cells.to_arrow()], [""])[0]
            # Only pandas can write its intervals and periods as a CSV file has them.
            if not isinstance(getattr(column.type, "value_type", None), pa.BaseExtensionType):
                return ArrowCells(column)
    return None


def _text(cell: Any) -> str:
    """Empty for None, NaN, NaT and pandas' NA, but not for a string that reads like one."""
    text = str(cell)
    return "" if not isinstance(cell, str) and text in NULLS else text


def _has_periods(cells: Any) -> bool:
    """Also as plain objects, in a list."""
    first = next((cell for cell in cells if _text(cell)), None) if _may_hold_objects(cells) else None
    return type(first).__name__ == "Period"


def _may_hold_objects(cells: Any) -> bool:
    if isinstance(cells, nw.Series):
        return cells.dtype in (nw.Object, nw.Unknown)
    return not isinstance(cells, np.ndarray) or cells.dtype == object


def _columns(given: Any) -> dict[Any, Any]:
    frame = nw.from_native(given, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        return {name: frame.get_column(name) for name in frame.columns}
    if isinstance(given, Mapping):
        _check_indexes(given)
        return {name: _series(cells) for name, cells in given.items()}
    if isinstance(given, np.ndarray) and given.ndim == 2:
        return dict(enumerate(map(_series, given.T)))
    raise TypeError(
        "a table must be a data frame in memory, a dict of columns, a NumPy matrix or a path, "
        f"not {type(given).__name__}"
    )


def _series(cells: Any) -> Any:
    """Whatever has a type of its own keeps it, and a masked cell is missing."""
    if isinstance(cells, np.ma.MaskedArray):
        return _unmasked(cells)
    if isinstance(cells, np.ndarray | nw.Series):
        return cells  # narwhals takes long to say so, for thousands of columns
    if isinstance(cells, pa.Array):
        cells = pa.chunked_array([cells])
    elif (pandas := sys.modules.get("pandas")) and isinstance(
        cells, pandas.Index | pandas.api.extensions.ExtensionArray
    ):
        cells = pandas.Series(cells)
    return nw.from_native(cells, series_only=True, pass_through=True)


def _unmasked(cells: np.ma.MaskedArray) -> np.ndarray:
    values, mask = np.ma.getdata(cells), np.ma.getmaskarray(cells)
    if not mask.any():
        return values
    if values.dtype.kind in "mM":
        return np.where(mask, np.array("NaT", values.dtype), values)
    exact = values.dtype.kind == "f" or (
        values.dtype.kind in "iu" and np.abs(values[~mask]).max(initial=0) < 2**53
    )
    return np.where(mask, math.nan, values if exact else values.astype(object))


def _check_indexes(given: Mapping[Any, Any]) -> None:
    """pandas would pair the series of a dict by label, and NumPy by position."""
    indexes = [(name, index) for name, own in given.items() if (index := _index(own)) is not None]
    for name, index in indexes[1:]:
        if not index.equals(indexes[0][1]):
            raise ValueError(
                f"the columns {indexes[0][0]!r} and {name!r} have different indexes; "
                "pair their rows by label with pandas.DataFrame(columns), or by position with .to_numpy()"
            )


def is_numbered(given: Any) -> bool:
    """Whether its columns are labelled 0, 1 and so on, which is to have no header."""
    labels = list(_columns(given))
    return labels == list(range(len(labels)))


def some_rows(columns: dict[Any, Any], rows: np.ndarray) -> dict[Any, Any]:
    """Of the columns that `with_target` gave."""
    return {
        name: cells[rows]
        if isinstance(cells, nw.Series | np.ndarray)
        else [cells[row] for row in rows.tolist()]
        for name, cells in columns.items()
    }


def with_target(given: Any, cells: Any) -> tuple[dict[Any, Any], Any, bool]:
    """The columns with these cells among them, their label, and whether they were added, as the last.

    In `fit(frame, frame.y)` they are there already, and a copy would be predicted from the original.
    """
    columns, name = _columns(given), getattr(cells, "name", None)
    namesake = nw.to_native(columns.get(name), pass_through=True)
    if type(namesake) is type(cells) and name is not None and namesake.equals(cells):
        return columns, name, False
    name = "target"
    while name in columns:
        name += "_"
    return *with_column(given, cells, name), True


def with_column(given: Any, cells: Any, name: str) -> tuple[dict[Any, Any], Any]:
    """The columns with this one, and its label: `name`, if the others have names."""
    columns = _columns(given)
    _check_order(given, cells)
    label = len(columns) if is_numbered(columns) else name
    return columns | {label: _series(cells)}, label


def _index(given: Any) -> Any:
    """The row labels of pandas, if there are any."""
    pandas = sys.modules.get("pandas")
    owners = given.values() if isinstance(given, Mapping) else [given]
    return next(
        (own.index for own in owners if pandas and isinstance(own, pandas.Series | pandas.DataFrame)), None
    )


def _check_order(*pair: Any) -> None:
    """Rows are paired by position, where pandas would pair them by their labels."""
    rows, targets = map(_index, pair)
    if rows is None or targets is None or rows.equals(targets):
        return
    if rows.symmetric_difference(targets, sort=False).empty and len(rows) == len(targets):
        raise ValueError(
            "the targets have the frame's index in another order; "
            "pair them by label with .loc[frame.index], or by position with .to_numpy()"
        )


def _rows(columns: dict[Any, Any], path: Any) -> int:
    lengths = {}  # a column of each
    for name, cells in columns.items():
        shape = (len(cells),) if isinstance(cells, nw.Series) else np.shape(cells)
        if len(shape) != 1:
            found = f"has shape {shape}" if shape else "is a single value"
            raise ValueError(f"{path}: the column {name!r} {found}, but must list one value for each row")
        lengths[shape[0]] = name
    if len(lengths) > 1:
        sizes = (f"{name!r} has {counted(rows, 'row')}" for rows, name in lengths.items())
        raise ValueError(f"{path} has columns of different lengths: {listing(list(sizes))}")
    if not (rows := max(lengths, default=0)):
        raise ValueError(f"{path} has no rows")
    return rows


def frame_source(given: Any, path: Any = "frame") -> Source:
    """`path` is what messages call it."""
    columns = _columns(given)
    rows = _rows(columns, path)
    check_size(path, 0, len(columns))
    has_header = list(columns) != list(range(len(columns)))
    headings = [str(name) if has_header else "" for name in columns]
    cells = map(_FrameCells, columns.values())
    return Source([*cells], headings, Places(path, range(rows), "row"), has_header, marks_missing=True)
