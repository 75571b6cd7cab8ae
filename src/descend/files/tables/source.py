"""The raw cells of a table, wherever they come from, and how its columns are named and found."""

import difflib
import functools
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from descend.files.examples import Places
from descend.files.flags import flag, option_name
from descend.files.tables.spelling import Locale, clean
from descend.files.wording import listing

MAX_COLUMNS = 100_000
MAX_CELLS = 1_000_000_000
# No heading, or the one that R, pandas or readr puts above row labels.
UNNAMED = re.compile(r"|row[._ ]?names?|unnamed: \d+(\.\d+)?|\.\.\.\d+", re.IGNORECASE)


@dataclass(frozen=True)
class Layout:
    """What is known of a file before it is opened. Whatever is None is found from its content."""

    encoding: str = "utf-8"
    header: bool | None = None
    separator: str | None = None
    sheet: str | None = None
    rows: range | None = None  # the only ones to read, of a Parquet file
    # The rest is what a model knows of its training file.
    expected: Sequence[str] = ()  # its columns
    had_header: bool = True
    categories: Collection[str] = ()
    durations: bool = True  # False reads them as stored: ticks in Parquet, and dates in a workbook
    literal: bool = True  # False, for older models, ignores periods, merged cells and ARFF's declarations
    multilabel: bool = False  # a LIBSVM line may have no label, though others have one


class Texts(NamedTuple):
    distinct: list[str]  # as written
    codes: np.ndarray  # each row's position among them

    @classmethod
    def of(cls, cells: Iterable[str]) -> Self:
        positions: dict[str, int] = {}
        codes = np.fromiter((positions.setdefault(text, len(positions)) for text in cells), np.intp)
        return cls(list(positions), codes)


def by_first_row(codes: Any) -> np.ndarray:
    """Numbered from 0 as they first occur, whatever order their source gave them."""
    _, first, inverse = np.unique(codes, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[inverse]


class Numbers(NamedTuple):
    values: np.ndarray  # NaN where a cell is missing
    unit: str = ""


class Cells(Protocol):
    """One column. The first two methods are quick ways that serve for most, and else give None."""

    categorical: bool  # it is stored as categories
    periods: bool  # it holds months, quarters and so on, as pandas writes them

    def typed_numbers(self) -> Numbers | None:
        """Of a column that is stored as finite numbers, dates or durations."""

    def plain_numbers(self, locale: Locale) -> np.ndarray | None:
        """Of a column of text that has only missing cells and numbers as a program writes them."""

    def texts(self) -> Texts: ...

    def order(self) -> list[str]:
        """The levels of an ordered category, as `texts` writes them. Of any other column, none."""


@dataclass
class Source:
    cells: list[Cells]
    headings: Sequence[str]  # as written
    places: Places
    has_header: bool = True
    first_rows: Locale = field(default_factory=Locale)  # for a column whose own cells leave it open
    comma_separated: bool = False
    notices: list[str] = field(default_factory=list)
    marks_missing: bool = False  # a missing cell is null or empty, so that the text NA may be a level
    index: Collection[str] = ()  # pandas' row labels, which are used only if an option names them

    def release(self) -> None:
        """Give back the cells' memory, once all that is wanted has been read."""
        import pyarrow

        self.cells.clear()
        pyarrow.default_memory_pool().release_unused()

    @functools.cached_property
    def names(self) -> list[str]:
        """Clean and distinct. A column without a heading is named after its position."""
        names: dict[str, None] = {}
        for position, heading in enumerate(self.headings, 1):
            name = clean(heading) or f"column{position}"
            while name in names:
                name += f"_{position}"
            names[name] = None
        return list(names)

    @property
    def unnamed(self) -> list[str]:
        """The columns that a header passes over."""
        pairs = zip(self.names, self.headings, strict=True)
        return [name for name, heading in pairs if self.has_header and UNNAMED.fullmatch(clean(heading))]

    @functools.cached_property
    def _twins(self) -> dict[str, dict[str, int]]:
        twins: dict[str, dict[str, int]] = {}
        for k, name in enumerate(self.names):
            twins.setdefault(name.casefold(), {})[name] = k
        return twins

    def position(self, name: str) -> int | None:
        """An exact match, or else the only one in another letter case."""
        twins = self._twins.get(clean(name).casefold(), {})
        return next(iter(twins.values())) if len(twins) == 1 else twins.get(name)

    def find(self, text: str, option: str) -> str:
        """The name of the column that a user means: by name, by position from 1, or `last`."""
        position, word = self.position(text), clean(text).casefold()
        if position is None and word == "last":
            position = len(self.names) - 1
        if position is None and word.isdecimal() and 1 <= int(word[:20]) <= len(self.names):
            position = int(word) - 1
        if position is None:
            hint = self.suggestion(text, self.names)
            raise ValueError(f"{option_name(option)}: {self.places.path} has no column {text!r}; {hint}")
        return self.names[position]

    def find_all(self, texts: Iterable[str], option: str) -> list[str]:
        """Each text is one column, or several with commas between them."""
        lists = ([text] if self.position(text) is not None else text.split(",") for text in texts)
        return list(dict.fromkeys(self.find(part, option) for parts in lists for part in parts if part))

    def suggestion(self, name: str, among: list[str]) -> str:
        if not self.has_header:
            advice = f"if it has one, give {flag('header', True)}"
            return f"it has {len(self.names):,} columns and no header ({advice})"
        by_key = {own.casefold(): own for own in among}
        if close := difflib.get_close_matches(clean(name).casefold(), by_key, n=1):
            return f"did you mean {by_key[close[0]]!r}?"
        return f"its {'other ' * (len(among) < len(self.names))}columns are {listing(among, 20)}"


def check_size(path: object, rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise ValueError(
            f"{path} has {columns:,} columns, above the limit of {MAX_COLUMNS:,} for a table; "
            "LIBSVM files can be wider"
        )
    if rows * columns > MAX_CELLS:
        raise ValueError(f"{path} has more than the limit of {MAX_CELLS:,} cells")
