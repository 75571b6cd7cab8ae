"""Read a Parquet file, whole or some of its rows."""

import contextlib
import itertools
import json
import os
import re
import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from descend.files.examples import Places
from descend.files.tables.arrow import ArrowCells, from_texts
from descend.files.tables.source import Cells, Layout, Source, check_size
from descend.files.tables.spelling import SECONDS_A_DAY, clean, clock_text
from descend.kernels.threads import thread_count

BATCH_ROWS = 16_384
# What pandas and Dask call an index that has no name.
NAMELESS_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")
# pandas' periods are held as a count from 1970 and a frequency.
NUMPY_UNITS = {"Y": "Y", "A": "Y", "M": "M", "D": "D", "h": "h", "H": "h", "min": "m", "T": "m"}
NUMPY_UNITS |= {"s": "s", "S": "s", "ms": "ms", "L": "ms", "us": "us", "U": "us", "ns": "ns", "N": "ns"}
WEEKDAYS = ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"]
FREQUENCY = re.compile(rf"\d*({'|'.join(NUMPY_UNITS)}|Q|B|W(?=-(?:{'|'.join(WEEKDAYS)})))(?:-([A-Z]+))?")


@contextlib.contextmanager
def _opened(stored: Path, path: Path) -> Iterator[pq.ParquetFile]:
    """The file at `stored`, which is `path` or its unpacked copy. Given a name, Arrow would fetch URLs."""
    with pa.OSFile(os.fsencode(stored)) as stream:
        try:
            # Spark's timestamps would be read as nanoseconds, which wrap round after the year 2262.
            yield pq.ParquetFile(
                stream, buffer_size=2**16, pre_buffer=False, coerce_int96_timestamp_unit="us"
            )
        except MemoryError:
            raise
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            raise ValueError(f"{path} is damaged, cut short or not a table: {error!s:.200}") from None


def row_groups(path: Path) -> tuple[list[int], float]:
    """The length of each, and the bytes that a row takes in memory."""
    with _opened(path, path) as file:
        groups = [file.metadata.row_group(k) for k in range(file.num_row_groups)]
        stored = sum(group.total_byte_size for group in groups) / (file.metadata.num_rows or 1)
        check_size(path, 0, len(file.schema_arrow))
        return [group.num_rows for group in groups], max(8 * len(file.schema_arrow), stored, 8)


def read_parquet(stored: Path, path: Path, layout: Layout) -> Source:
    with _opened(stored, path) as file:
        rows = layout.rows or range(file.metadata.num_rows)
        check_size(path, len(rows), len(file.schema_arrow))
        table = _slice(file, path, rows) if layout.rows else file.read(use_threads=thread_count() > 1)
        table.validate(full=True)  # text that is not UTF-8 would otherwise fail later, without a place
        typed, index = _noted_by_pandas(file.schema_arrow)
        intervals = {column.path for column in file.schema if column.converted_type == "INTERVAL"}
    headings: list[str] = []
    columns: list[Cells] = []
    for field, column in zip(table.schema, table.columns, strict=True):
        if NAMELESS_INDEX.fullmatch(field.name):
            continue
        cells = ArrowCells(column, field.name in typed or pa.types.is_dictionary(field.type))
        if field.name in intervals:
            cells.column = _interval_texts(column)
        elif pa.types.is_duration(field.type) and not layout.durations:
            cells.column = column.cast(pa.int64())
        elif layout.literal and (texts := period_texts(field, column)) is not None:
            cells.column, cells.periods = texts, True
        headings.append(field.name)
        columns.append(cells)
    places = Places(path, range(rows.start + 1, rows.stop + 1), "row")
    labels = {clean(name) for name in index if name in headings}
    return Source(columns, headings, places, marks_missing=True, index=labels)


def _interval_texts(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Arrow leaves SQL's intervals as bytes: months, days and milliseconds. A month counts as 30 days."""

    def text(cell: bytes) -> str:
        months, days, milliseconds = struct.unpack("<3I", cell)
        return clock_text((30 * months + days) * SECONDS_A_DAY + milliseconds / 1000)

    return pa.chunked_array([from_texts(text(cell) if cell else "" for cell in column.to_pylist())])


def period_texts(field: pa.Field, column: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """Periods as pandas writes them, or None for any other column. Without pandas, the type is only noted."""
    if isinstance(field.type, pa.ExtensionType):
        name, noted = field.type.extension_name.encode(), field.type.__arrow_ext_serialize__()
    else:
        notes = field.metadata or {}
        name, noted = notes.get(b"ARROW:extension:name"), notes.get(b"ARROW:extension:metadata")
    if name != b"pandas.period":
        return None
    try:
        found = FREQUENCY.fullmatch(json.loads(noted)["freq"])
    except (ValueError, TypeError, KeyError):
        found = None
    if not found:
        raise ValueError(f"the column {field.name!r} has periods of an unknown length; store them as dates")
    counts = column.cast(pa.int64()).combine_chunks().dictionary_encode()
    texts = from_texts(_period_text(count, *found.groups()) for count in counts.dictionary.to_pylist())
    return pa.chunked_array([texts.take(counts.indices)])


def _period_text(count: int, unit: str, last_day: str | None) -> str:
    if unit == "Q":
        return f"{1970 + count // 4}Q{1 + count % 4}"
    if unit == "W":  # week 0 ends within the seven days from Sunday, 28 December 1969
        last = np.datetime64("1969-12-28") + 7 * count + WEEKDAYS.index(last_day or "SUN")
        return f"{last - 6}/{last}"
    if unit == "B":
        return str(np.busday_offset(np.datetime64("1970-01-01"), count))
    moment = np.array(count).astype(f"datetime64[{NUMPY_UNITS[unit]}]")
    return str(moment).replace("T", " ") + ":00" * (NUMPY_UNITS[unit] == "h")


def _noted_by_pandas(schema: pa.Schema) -> tuple[set[str], list[str]]:
    """The columns that are categorical, which Arrow restores for text alone, and those of the index."""
    try:
        notes = schema.pandas_metadata
        typed = {own["field_name"] for own in notes["columns"] if own["pandas_type"] == "categorical"}
        return typed, [name for name in notes["index_columns"] if name in schema.names]
    except (ValueError, TypeError, KeyError):
        return set(), []


def _slice(file: pq.ParquetFile, path: Path, rows: range) -> pa.Table:
    """Decoded a batch at a time, so that a large row group is never held whole."""
    lengths = (file.metadata.row_group(k).num_rows for k in range(file.num_row_groups))
    edges = list(itertools.accumulate(lengths, initial=0))
    groups = [k for k in range(len(edges) - 1) if edges[k] < rows.stop and rows.start < edges[k + 1]]
    if edges[-1] < rows.stop:
        raise ValueError(f"{path} has changed since it was first read")
    batches, position = [], edges[groups[0]]
    for batch in file.iter_batches(min(BATCH_ROWS, len(rows)), groups, use_threads=False):
        if position + len(batch) > rows.start:
            batches.append(batch[max(rows.start - position, 0) : rows.stop - position])
        if (position := position + len(batch)) >= rows.stop:
            break
    return pa.Table.from_batches(batches)
