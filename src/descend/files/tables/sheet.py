"""What delimited text and workbooks share: a grid of text, with blank rows, notes and perhaps a total."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from descend.files.examples import Places
from descend.files.flags import flag
from descend.files.tables.arrow import ArrowCells, from_flags, text_scalar, to_flags
from descend.files.tables.header import END_COLUMNS, MOST_TITLE_ROWS, Head, end_columns
from descend.files.tables.source import Layout, Source
from descend.files.tables.spelling import Locale, category_key, clean, evident_choice, is_blank, is_value
from descend.files.wording import counted, listing

TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)
AVERAGE = re.compile(r"(average|avg|mean|median):?", re.IGNORECASE)
STATISTIC = re.compile(rf"{TOTAL.pattern}|{AVERAGE.pattern}|(count|min(imum)?|max(imum)?):?", re.IGNORECASE)
SHORT_TABLE = 20
TITLE_COLUMNS = 5

Grid = list[pa.ChunkedArray]


def sheet_source(grid: Grid, head: Head, places: Places, layout: Layout) -> Source:
    """`grid` holds the rows below the header, with no nulls, and `places` has one for each of them."""
    notices = [f"skipped {counted(head.titles, 'title row')}"] if head.titles else []
    empty = rows_with(grid, ((k, "") for k in range(head.width)))
    repeats = _header_repeats(grid, head)
    kept = np.flatnonzero(~(empty | repeats))
    if between := np.count_nonzero(empty[: kept.max(initial=0)]):
        notices.append(f"skipped {counted(between, 'empty row')}")
    if repeats.any():
        notices.append(f"skipped {counted(repeats.sum(), 'repeat')} of the header")
    kept = _above_footer(grid, head, kept, empty, places, layout, notices)
    if len(notes := _notes_among(grid, head, kept)):
        first = f"{places.word} {places.numbers[notes[0]]}"
        notices.append(f"skipped {counted(len(notes), 'note')} among the rows, first in {first}")
        kept = np.setdiff1d(kept, notes)
    if len(kept) < len(places):
        is_kept = from_flags(np.bincount(kept, minlength=len(places)) > 0)
        grid = [column.filter(is_kept) for column in grid]

    headings = _headings(grid, head, places, notices)
    sample = {cell for row in head.sample for cell in row}
    return Source(
        list(map(ArrowCells, grid[: len(headings)])),
        headings,
        places.take(kept),
        head.headings is not None,
        first_rows=Locale(evident_choice("decimal", sample), evident_choice("dates", sample)),
        notices=notices,
    )


def _headings(grid: Grid, head: Head, places: Places, notices: list[str]) -> list[str]:
    """One for each column, up to the last that has a name or a cell."""
    written = list(head.headings or [])
    if len(written) == head.width + 1 and clean(written[0]) == "#":  # as NumPy's savetxt starts a header
        del written[0]
    headings = [*written, *[""] * head.width][: head.width]
    while len(headings) > 1 and not clean(headings[-1]) and rows_with(grid, [(len(headings) - 1, "")]).all():
        headings.pop()
        if written and not clean(written[-1]):  # the header ends in a separator too
            written.pop()
    if unfilled := [name for name in map(clean, written[head.width :]) if name]:
        notices.append(f"the rows are shorter than the header, so nothing is read as {listing(unfilled)}")
    if head.headings is None or len(written) >= len(headings):
        return headings
    labels = [row[0] for row in head.sample]
    are_labels = len(set(labels)) == len(labels) and all(
        category_key(c).isdecimal() or not is_value(c) for c in labels
    )
    if len(written) == len(headings) - 1 and are_labels:  # as R's write.table has it
        notices.append("the header is one name short, so the first column is taken for row labels")
        return ["", *written]
    raise ValueError(
        f"{places.path}: the header has {len(written):,} names, but the rows have "
        f"{len(headings):,} fields; look for a missing name, such as that of the row labels, or for "
        f"separators in cells without double quotes. If it is a title, give {flag('header', False)}"
    )


def rows_with(grid: Grid, cells: Iterable[tuple[int, str]], padding: str = " \t") -> np.ndarray:
    """For each row, whether it has all these texts in these columns."""
    found = np.ones(len(grid[0]), bool)
    for k, text in cells:
        found &= to_flags(pc.equal(pc.utf8_trim(grid[k], padding), text_scalar(text)))
        if not found.any():
            break
    return found


def _header_repeats(grid: Grid, head: Head) -> np.ndarray:
    """As where files were joined. The first name may have kept its byte-order mark."""
    named = [(k, name.strip()) for k, name in enumerate((head.headings or [])[: head.width]) if name.strip()]
    if len(named) < 2 or all(is_value(name) for _, name in named):
        return np.zeros(len(grid[0]), bool)
    return rows_with(grid, named[:END_COLUMNS], ' "\ufeff')


def _above_footer(
    grid: Grid,
    head: Head,
    rows: np.ndarray,
    empty: np.ndarray,
    places: Places,
    layout: Layout,
    notices: list[str],
) -> np.ndarray:
    """Without the totals and the notes at the end.

    A row of data may be nearly empty too. So a note must follow totals, an empty row or another note, or
    start with a word in a column of numbers.
    """
    end, notes = len(rows), len(rows)
    while end > max(2, len(rows) - MOST_TITLE_ROWS) and _may_be_note(
        cells := _cells(grid, rows[end - 1]), head
    ):
        end -= 1
        apart = empty[rows[end] - 1] and not any(map(is_value, cells))
        if apart or _holds_values(head, next(k for k, cell in enumerate(cells) if cell)):
            notes = end
    totals = end - _footer_rows(grid, rows[:end], layout)
    what, first = ("totals", totals) if totals < end else ("notes", notes)
    if first < len(rows):
        where = f"{'in' if first == len(rows) - 1 else 'from'} {places.word} {places.numbers[rows[first]]}"
        notices.append(f"skipped the {what} {where}")
    return rows[:first]


def _cells(grid: Grid, row: int) -> list[str]:
    """Of a wide table, those at both ends, as in `Head.sample`."""
    return [clean(grid[k][int(row)].as_py()) for k in end_columns(len(grid))]


def _may_be_note(cells: list[str], head: Head) -> bool:
    """It starts with a word, has one value at most, as in `Updated:, 2024-01-31`, and stops short."""
    filled = [cell for cell in cells if cell]
    if not filled or cells[-1] or len(filled) >= head.typical or STATISTIC.fullmatch(filled[0]):
        return False
    return not (is_value(filled[0]) or is_blank(filled[0])) and sum(map(is_value, filled)) <= 1


def _holds_values(head: Head, k: int) -> bool:
    """Whether the first rows have numbers, dates or durations in this column, and no word but in a note."""
    cells = [row[k] for row in head.sample if not is_blank(row[k]) and not _may_be_note(row, head)]
    return bool(cells) and all(is_value(cell) or STATISTIC.fullmatch(cell) for cell in cells)


def _notes_among(grid: Grid, head: Head, rows: np.ndarray) -> np.ndarray:
    """Those with nothing but a word in a first column of numbers, such as the heading of a section."""
    alone = rows[rows_with(grid, ((k, "") for k in range(1, head.width)))[rows]]
    if not (len(alone) and head.typical > 1 and _holds_values(head, 0)):
        return rows[:0]
    texts = ArrowCells(grid[0]).texts()
    codes = np.unique(texts.codes[alone])
    words = [code for code in codes if _may_be_note([clean(texts.distinct[code]), ""], head)]
    return alone[np.isin(texts.codes[alone], words)]


def _footer_rows(grid: Grid, rows: np.ndarray, layout: Layout) -> int:
    """Alone, Max may well be a name, and in a short table Average may be a grade."""
    titles: list[str] = []
    while len(rows) - len(titles) > 2 and (title := _footer_title(grid, int(rows[-1 - len(titles)]), layout)):
        titles.append(title)
    if len(rows) > SHORT_TABLE and (len(titles) > 1 or any(map(AVERAGE.fullmatch, titles))):
        return len(titles)
    return len(titles) if any(map(TOTAL.fullmatch, titles)) else 0


def _footer_title(grid: Grid, row: int, layout: Layout) -> str:
    """The word for a total or a statistic that a row starts with, unless there is a sign that it is data."""
    cells = [column[row].as_py().strip() for column in grid[:END_COLUMNS]]
    k, title = next(((k, cell) for k, cell in enumerate(cells[:TITLE_COLUMNS]) if cell), (0, ""))
    if not STATISTIC.fullmatch(title):
        return ""
    comes_again = rows_with(grid, [(k, title)]).sum() > 1
    is_category = title.casefold() in map(str.casefold, layout.categories)
    has_other_words = sum(not (is_blank(cell) or is_value(cell)) for cell in cells) > 1
    return "" if comes_again or is_category or (all(cells) and has_other_words) else title
