"""Read CSV, TSV and their kin. Arrow splits a regular file, and Python's reader first tidies any other."""

import csv
import io
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from descend.files.examples import Places
from descend.files.flags import flag
from descend.files.tables.dialect import (
    ALIGNED,
    MAX_LINE_BYTES,
    NO_SEPARATOR,
    SEPARATORS,
    Dialect,
    Quoting,
    find_dialect,
)
from descend.files.tables.header import HEAD_ROWS, find_head
from descend.files.tables.sheet import sheet_source
from descend.files.tables.source import Layout, Source, check_size
from descend.files.text import NoRows, check_table_size, scratch_folder
from descend.files.wording import counted
from descend.kernels.threads import thread_count

SAMPLE_BYTES = 2**23
SPACES_ONLY = re.compile(rb"\n[ \t]+(?=\n)")
# Arrow pays for each column of each block, so a block has room for many of the longest rows.
SMALLEST_BLOCK, LARGEST_BLOCK, BLOCK_ROWS = 2**22, 2**28, 1000
# For each column of plain text, Arrow maps as much memory as the whole block, and Linux allows a process
# 65,530 mappings. Past this many columns and blocks, text is read through dictionaries, which is slower.
MOST_PLAIN_CHUNKS = 30_000
QUOTING_NOTICES = {
    Quoting.STRAY: "a quotation mark is not closed on its line, so it is read as text",
    Quoting.SPANS_ROWS: "a quoted cell takes in the next lines; if they are rows, remove the quotation mark",
}


def read_delimited(blocks: Iterator[bytes], path: Path, layout: Layout) -> Source:
    blocks = checked_text(blocks, path)
    top = b""
    while top.count(b"\n") < HEAD_ROWS and len(top) < SAMPLE_BYTES and (block := next(blocks, b"")):
        top += block
    if not top.strip():
        raise NoRows(f"{path} has no rows")
    lines = io.StringIO(top.decode()).readlines()
    for line in lines[:2]:  # before any other work on very wide rows
        check_size(path, 0, max(map("".join(line.split('"')[::2]).count, SEPARATORS)))
    dialect = find_dialect(lines, layout.separator, layout.expected)
    if dialect.separator == ALIGNED:
        lines, blocks = io.StringIO(_single_spaced(top).decode()).readlines(), map(_single_spaced, blocks)
    first_records = list(itertools.islice(dialect.records(lines), HEAD_ROWS))
    if not first_records:
        raise NoRows(f"{path} has no rows")
    head = find_head([record.fields for record in first_records], layout)
    if head.start == len(first_records):
        raise NoRows(f"{path} has a header, but no rows")

    above = first_records[head.start].above
    body = itertools.chain(["".join(lines[above:]).encode()], blocks)
    columns, places, notices = split_rows(body, dialect, head.width, Places(path, range(above + 1, 2**62)))
    source = sheet_source(columns, head, places, layout)
    source.comma_separated = dialect.separator in (",", NO_SEPARATOR)
    source.notices += notices
    return source


def checked_text(blocks: Iterator[bytes], path: Path) -> Iterator[bytes]:
    """Blocks of valid text, in which a line of spaces is empty."""
    line, size = 1, 0
    for block in blocks:
        check_table_size(path, size := size + len(block))
        if len(block) > MAX_LINE_BYTES and len(block) - block.rfind(b"\n", 0, -1) > MAX_LINE_BYTES:
            line += block.count(b"\n", 0, -1)
            raise ValueError(f"{path}, line {line}: longer than the limit of {MAX_LINE_BYTES:,} bytes")
        try:
            block.decode()
        except UnicodeDecodeError as error:
            line += block.count(b"\n", 0, error.start)
            raise ValueError(
                f"{path}, line {line}: not UTF-8 text; name its encoding, "
                f"as in {flag('encoding', 'cp1252')} or utf-16"
            ) from None
        line += block.count(b"\n")
        yield SPACES_ONLY.sub(b"\n", b"\n" + block)[1:]


def _single_spaced(block: bytes) -> bytes:
    return b"\n".join(b" ".join(line.split()) for line in block.split(b"\n"))


def split_rows(
    blocks: Iterable[bytes], dialect: Dialect, width: int, lines: Places
) -> tuple[list[pa.ChunkedArray], Places, list[str]]:
    """The columns of text, the line that each row starts on, and notices."""
    with scratch_folder(lines.path) as folder:
        copy, tidy = folder / "copy", folder / "tidy"
        filled, longest, regular = _write(copy, blocks, dialect, width, lines.path)
        if regular and (table := _split(copy, dialect, width, longest)) and len(table) == len(filled):
            return table.columns, lines.take(filled), []
        starts, longest, notices = _tidy(copy, tidy, dialect, width, lines)
        if not len(starts):
            raise NoRows(f"{lines.path} has no rows")
        table = _split(tidy, Dialect(","), width, longest)
    if table is None or len(table) != len(starts):
        raise ValueError(f"{lines.path}: its quotation marks leave it unclear where the rows end")
    return table.columns, lines.take(starts), notices


def _write(
    copy: Path, blocks: Iterable[bytes], dialect: Dialect, width: int, path: Path | str
) -> tuple[np.ndarray, int, bool]:
    """Returns the lines that are rows, from 0, the longest's length, and whether Arrow may try the file.

    Arrow would keep the quotation marks after a space, and accept a last cell whose mark is never closed.
    """
    quote, separator = dialect.quote.encode(), dialect.separator.encode()
    spaced_quote = re.compile(rb"[%b\n] +%b" % (re.escape(separator), quote))
    lengths, rows, regular, last_line = [], 0, True, b""
    with open(copy, "wb") as file:
        for block in blocks:
            ends = np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n"))
            lengths.append(np.diff(ends, prepend=-1).astype(np.int32))
            check_size(path, rows := rows + len(ends), width)
            regular &= b" " + quote not in block or not spaced_quote.search(b"\n" + block)
            last_line = block.rstrip(b"\n").rpartition(b"\n")[2] or last_line
            file.write(block)
    length = np.concatenate(lengths)
    regular &= all(record.quoting is Quoting.ONE_LINE for record in dialect.records([last_line.decode()]))
    # Where it is the only cell, an empty line is a row.
    return np.flatnonzero((length > 1) | (width == 1)), int(length.max(initial=0)), regular


def _split(file: Path, dialect: Dialect, width: int, longest: int) -> pa.Table | None:
    """None if some row has another length."""
    names = [str(k) for k in range(width)]
    block = min(max(BLOCK_ROWS * longest, SMALLEST_BLOCK), LARGEST_BLOCK)
    plain = width * (1 + file.stat().st_size // block) <= MOST_PLAIN_CHUNKS
    kind = pa.string() if plain else pa.dictionary(pa.int32(), pa.string())
    options = (
        pyarrow.csv.ReadOptions(column_names=names, block_size=block, use_threads=thread_count() > 1),
        pyarrow.csv.ParseOptions(
            delimiter=dialect.separator,
            quote_char=dialect.quote,
            escape_char=dialect.escape or False,
            newlines_in_values=True,
            ignore_empty_lines=width > 1,
        ),
        # Each column would get a lookup table of 8 kB for the default words.
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, kind), null_values=[], check_utf8=False),
    )
    with pa.OSFile(os.fsencode(file)) as stream:
        try:
            table = pyarrow.csv.read_csv(stream, *options)
        except pa.ArrowInvalid:
            return None
    return table if plain else table.cast(pa.schema(dict.fromkeys(names, pa.string())))


def _tidy(
    copy: Path, tidy: Path, dialect: Dialect, width: int, lines: Places
) -> tuple[np.ndarray, int, list[str]]:
    """Write the rows again as regular CSV. Returns their first lines, the longest's length, and notices."""
    starts, longest = [], 0
    remarks: dict[Quoting, list[int]] = {quoting: [] for quoting in QUOTING_NOTICES}
    with open(copy, encoding="utf-8", newline="\n") as file:
        # One cell of several lines that are no rows shows that the file's writer quotes its cells.
        trusted = any(record.quoting is Quoting.SPANS_LINES for record in dialect.records(file, width))
        file.seek(0)
        with open(tidy, "w", encoding="utf-8", newline="") as target:
            writer = csv.writer(target, lineterminator="\n")
            for record in dialect.records(file, width, trusted):
                if record.quoting is Quoting.OPEN:
                    raise lines.error(record.above, "a quotation mark opens a cell, and is never closed")
                if not record.fits(width):
                    raise lines.error(
                        record.above,
                        f"{counted(len(record.fields), 'field')}, where most rows have {width:,}; look "
                        f"for a missing or stray {dialect.separator!r} or quotation mark, or a footnote",
                    )
                if record.quoting in remarks:
                    remarks[record.quoting].append(record.above)
                starts.append(record.above)
                longest = max(longest, writer.writerow(record.fields[:width]))
    notices = [
        f"in line {lines.numbers[found[0]]}{f' and {len(found) - 1:,} more' * (len(found) > 1)}, "
        f"{QUOTING_NOTICES[quoting]}"
        for quoting, found in remarks.items()
        if found
    ]
    return np.array(starts, np.intp), longest, notices
