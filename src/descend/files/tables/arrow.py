"""Cells held as Arrow columns, which is how every file of a table is read.

Arrow's own conversions to and from NumPy and Python import pandas wherever it is installed, which takes
longer than reading most tables. So arrays cross here as buffers.
"""

import functools
import operator
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from descend.files.tables.source import Numbers, Texts
from descend.files.tables.spelling import DATE, DURATION, PADDED_CODE, SECONDS_A_DAY, Locale, clock_text

TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
# Arrow is slow to refuse a long column of words as numbers, and these rows rule out most.
FIRST_ROWS = 1000


@dataclass
class ArrowCells:
    column: pa.ChunkedArray
    categorical: bool = False
    periods: bool = False

    def typed_numbers(self) -> Numbers | None:
        column = self._decoded()
        kind = column.type
        if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
            values = to_floats(column)
            return None if np.isinf(values).any() else Numbers(values)
        if pa.types.is_date(kind) or pa.types.is_timestamp(kind):
            return Numbers(seconds_of(column) / SECONDS_A_DAY, DATE)
        if _is_duration(kind):
            return Numbers(seconds_of(column), DURATION)
        return None

    def plain_numbers(self, locale: Locale) -> np.ndarray | None:
        column = self._decoded()
        if not _is_text(column.type):
            return None
        if len(column) > FIRST_ROWS and _plain_numbers(column[:FIRST_ROWS], locale) is None:
            return None
        return _plain_numbers(column, locale)

    def texts(self) -> Texts:
        column = self.column
        if column.null_count == len(column):
            return Texts([""], np.zeros(len(column), np.int32))
        if pa.types.is_dictionary(column.type) and column.num_chunks == 1:
            return _dictionary_texts(column)
        column = self._decoded()
        if pa.types.is_nested(column.type) or isinstance(column.type, pa.BaseExtensionType):
            return Texts.of("" if cell is None else str(cell) for cell in column.to_pylist())
        distinct, codes = _encoded(column)
        return Texts(_as_texts(pa.chunked_array([distinct])), codes)

    def order(self) -> list[str]:
        column = self.column
        if not (pa.types.is_dictionary(column.type) and column.type.ordered and column.num_chunks):
            return []
        levels = pa.chunked_array([chunk.dictionary for chunk in column.chunks])
        return ArrowCells(levels).texts().distinct if len(levels) else []

    def _decoded(self) -> pa.ChunkedArray:
        column = self.column
        return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column


def constant_category(text: str, rows: int) -> ArrowCells:
    return ArrowCells(pa.chunked_array([pa.repeat(text_scalar(text), rows)]), categorical=True)


def _dictionary_texts(column: pa.ChunkedArray) -> Texts:
    """Its own codes serve, without the levels that no row has."""
    levels = column.chunk(0).dictionary
    codes = _view(column.chunk(0).indices.cast(pa.int32()), np.int32).copy()
    if column.null_count:
        codes[to_flags(column.is_null())] = len(levels)
    used = np.bincount(codes, minlength=len(levels)) > 0
    texts = _as_texts(pa.chunked_array([levels.filter(from_flags(used[: len(levels)]))]))
    codes = codes if used.all() else (np.cumsum(used, dtype=np.int32) - 1)[codes]
    return Texts(texts + [""] * bool(column.null_count), codes)


def _encoded(column: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    """The different cells, and each row's position among them."""
    chunks = column.dictionary_encode(null_encoding="encode").chunks
    return chunks[-1].dictionary, np.concatenate([_view(chunk.indices, np.int32) for chunk in chunks])


def _is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def _is_duration(kind: pa.DataType) -> bool:
    return pa.types.is_duration(kind) or pa.types.is_time(kind)


def seconds_of(column: pa.ChunkedArray) -> np.ndarray:
    """Of durations, times of day, or dates since 1970."""
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("ms"))
    ticks = column.cast(pa.int32() if column.type.bit_width == 32 else pa.int64())
    return to_floats(ticks) / TICKS_A_SECOND[column.type.unit]


def _as_texts(column: pa.ChunkedArray) -> list[str]:
    """As a CSV file would have them."""
    kind = column.type
    if _is_duration(kind):
        return [clock_text(seconds) for seconds in seconds_of(column).tolist()]
    if pa.types.is_floating(kind):
        numbers = to_floats(column).astype(f"f{kind.byte_width}")
        return ["" if np.isnan(number) else str(number).removesuffix(".0") for number in numbers]
    if pa.types.is_timestamp(kind):
        moments = column.cast(pa.timestamp(kind.unit)).cast(pa.string())
        moments = pc.replace_substring_regex(moments, r"\.0*$|(\.\d*[1-9])0*$", r"\1")
        return [text + "+00" * bool(kind.tz) if text else "" for text in moments.to_pylist()]
    if pa.types.is_boolean(kind) or pa.types.is_integer(kind) or _is_text(kind):
        texts = column.cast(pa.large_string()).to_pylist()
        return [text or "" for text in texts] if column.null_count else texts
    cells = (
        cell.decode(errors="replace") if isinstance(cell, bytes) else cell for cell in column.to_pylist()
    )
    return ["" if cell is None else str(cell) for cell in cells]


def _plain_numbers(column: pa.ChunkedArray, locale: Locale) -> np.ndarray | None:
    if locale.decimal == ",":
        # A point might group thousands, so it is made to fail.
        column = pc.replace_substring(pc.replace_substring(column, ".", "_"), ",", ".")
    try:
        values = to_floats(column)
    except pa.ArrowInvalid:
        column = pc.ascii_trim_whitespace(column)
        missing = pc.is_in(pc.ascii_lower(column), _word_set(locale.missing_words))
        try:
            values = to_floats(pc.if_else(missing, text_scalar("nan"), column))
        except pa.ArrowInvalid:
            return None
    if np.isinf(values).any():
        return None
    if not (values > np.floor(values)).any():
        from_zero = column.filter(pc.starts_with(column, "0"))
        if len(from_zero) and any(map(PADDED_CODE.fullmatch, from_zero.unique().to_pylist())):
            return None
    return values


@functools.lru_cache(1)
def _word_set(words: frozenset[str]) -> pa.Array:
    return from_texts(words)


def from_texts(texts: Iterable[str]) -> pa.Array:
    return _large(list(texts)).cast(pa.string())


def _large(texts: list[str]) -> pa.Array:
    """Of any total length."""
    joined = "".join(texts)
    lengths = map(len, texts) if joined.isascii() else map(len, map(str.encode, texts))
    starts = np.append(0, np.cumsum(np.fromiter(lengths, np.int64, len(texts))))
    buffers = [None, pa.py_buffer(starts), pa.py_buffer(joined.encode())]
    return pa.Array.from_buffers(pa.large_string(), len(texts), buffers)


def matching(texts: list[str], pattern: str) -> np.ndarray:
    return to_flags(pc.match_substring_regex(pa.chunked_array([_large(texts)]), pattern))


def ranks_of(texts: list[str]) -> np.ndarray:
    """Each text's position among the different ones, in order."""
    if all(map(operator.lt, texts, texts[1:])):  # as a frame's levels mostly are
        return np.arange(len(texts))
    return _view(pc.rank(_large(texts), tiebreaker="dense"), np.int64) - 1


def positions_in(among: list[str], texts: list[str]) -> np.ndarray:
    """-1 for a text that is not there."""
    if texts == among:
        return np.arange(len(texts), dtype=np.int32)
    found = pa.chunked_array([pc.index_in(_large(texts), _large(among))])
    return np.where(to_flags(found.is_null()), -1, _joined(found, np.int32))


def text_scalar(text: str) -> pa.Scalar:
    return from_texts([text])[0]


def from_flags(flags: np.ndarray) -> pa.Array:
    bits = np.packbits(flags, bitorder="little")
    return pa.Array.from_buffers(pa.bool_(), len(flags), [None, pa.py_buffer(bits)])


def to_flags(column: pa.ChunkedArray) -> np.ndarray:
    """Of a column without nulls."""
    return _joined(column.cast(pa.uint8()), np.uint8).view(bool)


def to_floats(column: pa.ChunkedArray) -> np.ndarray:
    """A null becomes NaN."""
    values = _joined(column.cast(pa.float64(), safe=False), np.float64)
    if column.null_count:
        values[to_flags(column.is_null())] = np.nan
    return values


def _joined(column: pa.ChunkedArray, dtype: Any) -> np.ndarray:
    return np.concatenate([np.empty(0, dtype), *(_view(chunk, dtype) for chunk in column.chunks)])


def _view(array: pa.Array, dtype: Any) -> np.ndarray:
    if not len(array):
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * array.type.byte_width)
