"""A workbook's merged cells, which fastexcel leaves empty but for the first."""

import re
import zipfile
from collections import defaultdict
from pathlib import Path, PurePosixPath
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa

from descend.files.tables.sheet import Grid, rows_with
from descend.files.text import naming_damage

MERGE = re.compile(rb"""mergeCell\s+ref=["']([A-Z]{1,3})(\d{1,7}):[A-Z]{1,3}(\d{1,7})["']""")


def column_number(letters: bytes) -> int:
    """A is 1."""
    return sum(26**k * (letter - 64) for k, letter in enumerate(reversed(letters)))


def with_merges(grid: Grid, first_column: int, copy: Path, path: Path, sheet: str) -> Grid:
    """A merged cell stands in each of its rows, as a group's label does. It is not spread sideways.

    That would make a header of a title. Nor does it fill an empty row.
    """
    with naming_damage(path), zipfile.ZipFile(copy) as archive:
        merges = MERGE.findall(_sheet_xml(archive, sheet, path))
    spans = defaultdict(list)
    for letters, top, bottom in merges:
        if 0 <= (k := column_number(letters) - first_column) < len(grid) and 0 < int(top) < int(bottom):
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
