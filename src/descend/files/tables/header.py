"""Where the data starts among a sheet's first rows, and which row names the columns."""

import collections
import itertools
from collections.abc import Collection
from typing import NamedTuple

from descend.files.tables.source import Layout
from descend.files.tables.spelling import any_reading, clean, is_blank, is_value

HEAD_ROWS = 200
MOST_TITLE_ROWS, MOST_HEADER_ROWS = 50, 10
# Whether a cell is a number says this much more than whether its word comes again.
NUMBER_WEIGHT = 3
# Of a wide table, this many columns from each end are evidence enough.
END_COLUMNS = 50
# Where files were joined, the header comes again in at most this share of the rows.
REPEATED_SHARE = 0.05


class Head(NamedTuple):
    width: int
    headings: list[str] | None
    titles: int  # rows above the header, or above the data where there is none
    sample: list[list[str]]  # the first rows of data, cleaned
    typical: int  # how many of its cells a row of the sample fills

    @property
    def start(self) -> int:
        return self.titles + (self.headings is not None)


def end_columns(width: int) -> list[int]:
    return [k for k in range(width) if not END_COLUMNS <= k < width - END_COLUMNS]


def find_head(rows: list[list[str]], layout: Layout) -> Head:
    """`rows` are not blank."""
    width = collections.Counter(map(len, reversed(rows))).most_common(1)[0][0]
    ends = end_columns(width)
    grid = [[clean(row[k]) if k < len(row) else "" for k in ends] for row in rows]
    filled = [sum(map(bool, row)) for row in grid]
    typical = sorted(filled)[len(filled) // 2]
    # A title is much narrower than the table, or fills few of its cells.
    broad = [2 * len(row) > width for row in rows[:MOST_TITLE_ROWS]]
    full = [k for k, is_broad in enumerate(broad) if is_broad and 2 * filled[k] > typical] or [0]

    names = _row_with_known_names(grid[:MOST_TITLE_ROWS], layout.expected)
    names = _row_with_names(grid, full, filled, typical, layout.had_header) if names is None else names
    if layout.header is False or (names is None and not layout.header):
        first = broad.index(True) if any(broad) else 0
        is_title = filled[first] == 1 and typical > 2 and not any(map(is_value, grid[first]))
        first = full[0] if is_title else first
        return Head(width, None, first, grid[first:], typical)
    names = full[0] if names is None else names
    return Head(width, rows[names], names, grid[names + 1 :], typical)


def _row_with_known_names(grid: list[list[str]], known: Collection[str]) -> int | None:
    keys = {name.casefold() for name in known}
    matches = [len(keys & {cell.casefold() for cell in row}) for row in grid]
    best = matches.index(max(matches))
    return best if 2 * matches[best] > min(len(keys), sum(map(bool, grid[best]))) else None


def _row_with_names(
    grid: list[list[str]], full: list[int], filled: list[int], typical: int, likely: bool
) -> int | None:
    """Notes or group names may stand above the names, and units below: all have fewer different words."""
    candidates = []
    for k in full[:MOST_HEADER_ROWS]:
        if _names_the_columns(grid[k], grid[k + 1 :], likely):
            candidates.append(k)
        elif filled[k] >= typical:
            break
    last_full = next(row for row, count in zip(grid[::-1], filled[::-1], strict=True) if count >= typical)
    if not any(map(is_value, last_full)):  # where all is text, any row might pass for names
        del candidates[1:]
    return max(candidates, key=lambda k: len(set(grid[k]) - {""}) - grid[k][0].startswith("#"), default=None)


def _is_data(cell: str, column: list[str]) -> bool:
    """A value, but not such as 2024-01 or 100m above plain numbers."""
    found = any_reading(cell)
    if not found or not found[1].isalpha():
        return bool(found)
    return {other[1] for other in map(any_reading, column) if other} != {""}


def _names_the_columns(row: list[str], below: list[list[str]], likely: bool) -> bool:
    """Where a header is not `likely`, only names above numbers show one: an unusual word may be data."""
    numbers = [cell for k, cell in enumerate(row) if _is_data(cell, [other[k] for other in below[-20:]])]
    others = [other for other in below if other != row]
    if len(others) >= (1 - REPEATED_SHARE) * len(below):
        below = others
    counted = len(numbers) > 2 and numbers == [str(k) for k in range(len(numbers))]  # as pandas names them
    years = len(numbers) > 1 and all(
        len(a) == len(b) == 4 and "1900" <= a < b <= "2100" for a, b in itertools.pairwise(numbers)
    )
    in_favour = against = 0
    for k, cell in enumerate(row):
        column = [other[k].casefold() for other in below if not is_blank(other[k])]
        if is_blank(cell):
            continue
        if cell in numbers:
            in_favour += counted and cell not in column
            against += NUMBER_WEIGHT * (not (counted or years))
        elif 2 * sum(map(is_value, column[-20:])) > len(column[-20:]):
            in_favour += NUMBER_WEIGHT
        elif cell.casefold() in column:
            against += 1
        elif likely:
            in_favour += 0 < 2 * len(set(column)) <= len(column)
    return in_favour > against or (likely and not against)
