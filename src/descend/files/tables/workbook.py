"""Read one sheet of an xlsx workbook, with fastexcel."""

import itertools
import re
import zipfile
from collections import defaultdict
from pathlib import Path, PurePosixPath
from typing import Literal
from xml.etree import ElementTree

import fastexcel
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from descend.files.examples import Places
from descend.files.flags import flag, option_name
from descend.files.tables.arrow import from_texts, seconds_of, text_scalar
from descend.files.tables.header import HEAD_ROWS, find_head
from descend.files.tables.sheet import Grid, rows_with, sheet_source
from descend.files.tables.source import Layout, Source, check_size
from descend.files.tables.spelling import SECONDS_A_DAY, clock_text
from descend.files.text import naming_damage

MAX_UNPACKED_BYTES = 2**31
MAX_SHEET_CELLS = 200_000_000
EXTENT = re.compile(rb'<(?:\w+:)?dimension ref="\w+:([A-Z]{1,3})(\d+)"')
MERGE = re.compile(rb"""mergeCell\s+ref=["']([A-Z]{1,3})(\d{1,7}):[A-Z]{1,3}(\d{1,7})["']""")
# What stands before an error cell's value, and then the value.
ERROR_CELL = re.compile(
    rb'(\st="e"[^<>]*(?<!/)>\s*(?:<(?:\w+:)?f\b[^<]*(?:</[\w:]+>\s*)?)?<(?:\w+:)?v>)[^<]*'
)
# A workbook counts days from 1900 or 1904, and stores a duration as a date that soon after its start.
EARLY_DATE = r"^(1899|190[0-7])-\d\d-\d\d \d"
LONGEST_DURATION = 4 * 365 * SECONDS_A_DAY


def read_workbook(copy: Path, path: Path, layout: Layout) -> Source:
    _check_extent(copy, path)
    try:
        try:
            name, sheets, grid = _read_sheet(copy, path, layout)
        except fastexcel.CalamineError:
            name, sheets, grid = _read_sheet(_with_old_errors(copy, path), path, layout)
    except fastexcel.FastExcelError as error:
        cause = str(error).splitlines()[0]
        raise ValueError(f"{path} is damaged, cut short or not an xlsx workbook: {cause}") from error

    top = zip(*(column[: 5 * HEAD_ROWS].to_pylist() for column in grid), strict=True)
    filled = list(
        itertools.islice(((k, list(row)) for k, row in enumerate(top) if "".join(row).strip()), HEAD_ROWS)
    )
    head = find_head([row for _, row in filled], layout) if filled else None
    if head is None or head.start == len(filled):
        raise ValueError(f"{path} has no rows in the sheet {name!r}")
    above = filled[head.start][0]
    places = Places(path, np.arange(above, len(grid[0])) + 1, "row")
    source = sheet_source([column[above:] for column in grid], head, places, layout)
    if sheets > 1 and layout.sheet is None:
        source.notices.insert(0, f"read the sheet {name!r} of {sheets}; {flag('sheet')} chooses another")
    return source


def _read_sheet(copy: Path, path: Path, layout: Layout) -> tuple[str, int, Grid]:
    """The sheet's name, the number of sheets, and its cells as a CSV file would have them."""
    book = fastexcel.read_excel(copy)
    name, sheet = _chosen_sheet(book, path, layout.sheet)
    check_size(path, sheet.height, sheet.width)

    def read_as(kind: Literal["float", "duration"]) -> list[pa.Array]:
        return book.load_sheet(name, header_row=None, skip_rows=0, dtypes=kind).to_arrow().columns

    columns = list(map(_with_all_digits, sheet.to_arrow().columns, read_as("float")))
    if layout.durations and any(pc.any(pc.match_substring_regex(c, EARLY_DATE)).as_py() for c in columns):
        columns = list(map(_with_durations, columns, read_as("duration")))
    grid = [pa.chunked_array([column.fill_null(text_scalar(""))]) for column in columns]
    if layout.literal:  # a model of an earlier release knows those cells as missing
        grid = _with_merges(grid, sheet.available_columns()[0].absolute_index + 1, copy, path, name)
    return name, len(book.sheet_names), grid


def _with_all_digits(texts: pa.Array, numbers: pa.Array) -> pa.Array:
    """As text, fastexcel rounds a number to nine places."""
    is_plain = pc.match_substring_regex(texts, r"^-?\d+(\.\d+)?$")
    rounded = pc.if_else(is_plain, texts, pa.nulls(len(texts), texts.type)).cast(pa.float64())
    return pc.coalesce(pc.if_else(pc.not_equal(rounded, numbers), numbers.cast(texts.type), texts), texts)


def _with_durations(texts: pa.Array, since_start: pa.Array) -> pa.Array:
    """A column with any later date is one of dates, where 1900-01-01 may stand for an unknown one."""
    seconds = seconds_of(pa.chunked_array([since_start]))
    if np.isnan(seconds).all() or np.nanmax(seconds) > LONGEST_DURATION:
        return texts
    return pc.if_else(since_start.is_null(), texts, from_texts(map(clock_text, seconds.tolist())))


def _with_old_errors(copy: Path, path: Path) -> Path:
    """A copy with #N/A in each error cell: fastexcel refuses a sheet with a newer error, such as #SPILL!."""
    mended = copy.with_name("mended.xlsx")
    with naming_damage(path), zipfile.ZipFile(copy) as old, zipfile.ZipFile(mended, "w") as new:
        for name in dict.fromkeys(old.namelist()):
            content = old.read(name)
            new.writestr(name, ERROR_CELL.sub(rb"\1#N/A", content) if "worksheets/" in name else content)
    return mended


def _chosen_sheet(
    book: fastexcel.ExcelReader, path: Path, wanted: str | None
) -> tuple[str, fastexcel.ExcelSheet]:
    """By default the first that is visible and could be a table, which passes over a cover."""
    names = book.sheet_names
    if wanted is not None:
        by_key = {str(k): name for k, name in enumerate(names, 1)} | {name.casefold(): name for name in names}
        if wanted.casefold() not in by_key:
            raise ValueError(
                f"{option_name('sheet')}: {path} has no sheet {wanted!r}, only {', '.join(names)}"
            )
        names = [by_key[wanted.casefold()]]
    found = None
    for name in names:
        sheet = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
        if sheet.width > 1 and sheet.height > 1 and sheet.visible == "visible":
            return name, sheet
        if sheet.height and (found is None or sheet.height > found[1].height):
            found = name, sheet
    if found is None:
        raise ValueError(f"{path} has no rows")
    return found


def _check_extent(copy: Path, path: Path) -> None:
    """fastexcel allocates the whole rectangle of a sheet, however empty."""
    with naming_damage(path), zipfile.ZipFile(copy) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise ValueError(f"{path} unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 30} GiB")
        for name in archive.namelist():
            with archive.open(name) as member:
                extent = EXTENT.search(member.read(4096)) if "worksheets/" in name else None
            if extent and _column_number(extent[1]) * int(extent[2]) > MAX_SHEET_CELLS:
                raise ValueError(
                    f"{path} has a sheet that reaches to {(extent[1] + extent[2]).decode()}, above the "
                    f"limit of {MAX_SHEET_CELLS:,} cells; delete what lies outside the table"
                )


def _column_number(letters: bytes) -> int:
    """A is 1."""
    return sum(26**k * (letter - 64) for k, letter in enumerate(reversed(letters)))


def _with_merges(grid: Grid, first_column: int, copy: Path, path: Path, sheet: str) -> Grid:
    """A merged cell stands in each of its rows, as a group's label does. It is not spread sideways.

    That would make a header of a title. Nor does it fill an empty row. fastexcel gives only its first cell.
    """
    with naming_damage(path), zipfile.ZipFile(copy) as archive:
        merges = MERGE.findall(_sheet_xml(archive, sheet, path))
    spans = defaultdict(list)
    for letters, top, bottom in merges:
        if 0 <= (k := _column_number(letters) - first_column) < len(grid) and 0 < int(top) < int(bottom):
            spans[k].append((int(top) - 1, int(bottom)))
    if not spans:
        return grid
    empty, filled = rows_with(grid, ((k, "") for k in range(len(grid)))), list(grid)
    for k, own in spans.items():
        rows = np.arange(len(empty), dtype=np.int64)
        for top, bottom in own:
            rows[top:bottom] = np.where(empty[top:bottom], rows[top:bottom], top)
        filled[k] = grid[k].take(pa.Array.from_buffers(pa.int64(), len(rows), [None, pa.py_buffer(rows)]))
    return filled


def _sheet_xml(archive: zipfile.ZipFile, sheet: str, path: Path) -> bytes:
    """The workbook gives the sheet's name a relation, which leads to its member of the archive."""
    members = {PurePosixPath(name).name.lower(): name for name in archive.namelist()}
    try:
        book, relations = (
            ElementTree.fromstring(archive.read(members[name]))
            for name in ("workbook.xml", "workbook.xml.rels")
        )
        (entry,) = (own for own in book.iterfind(".//{*}sheet") if own.get("name") == sheet)
        (key,) = (value for name, value in entry.items() if name.endswith("}id"))
        (target,) = (own.attrib["Target"] for own in relations if own.get("Id") == key)
        return archive.read(members[PurePosixPath(target).name.lower()])
    except (KeyError, ValueError, ElementTree.ParseError) as error:
        raise ValueError(f"{path} is damaged, or not an xlsx workbook: {error!s:.200}") from None
