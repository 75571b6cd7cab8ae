"""A source's columns in memory, with their cells understood."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self, TypeVar

import numpy as np

from descend.files.examples import Places
from descend.files.flags import flag
from descend.files.tables.column import Clues, Column, understood
from descend.files.tables.source import Numbers, Source
from descend.files.tables.spelling import DATE, DURATION, ColumnFormat, Locale, cleaned, is_value, read_number
from descend.files.wording import Faults, counted
from descend.kernels.threads import parallel_map

T = TypeVar("T")
Keys = Mapping[str, np.ndarray]  # for each option that ties rows together, a number for each row
KINDS = {DATE: "dates", DURATION: "durations"}
# Shorter columns are read sooner than a thread wakes.
LONG_COLUMN = 10_000


@dataclass(frozen=True, eq=False)
class Table:
    columns: dict[str, Column]
    places: Places
    keys: Keys = field(default_factory=dict)

    def take(self, rows: np.ndarray) -> Self:
        if len(rows) == len(self.places):
            return self
        columns = {name: own.take(rows) for name, own in self.columns.items()}
        return type(self)(
            columns, self.places.take(rows), {name: own[rows] for name, own in self.keys.items()}
        )

    def with_logarithms(self, names: Iterable[str]) -> Self:
        """In place of these columns' numbers."""
        columns, faults = dict(self.columns), Faults()
        for name in names:
            with faults.noting():
                values, column = self.numbers(name), columns[name]
                if column.unit == DATE:
                    raise ValueError(f"{self.places.path}: {name!r} has dates, which have no logarithm")
                if (wrong := values <= 0).any():
                    cause = f"{name!r} is {values[wrong][0]:g}, but {flag('log')} needs numbers above 0"
                    raise self.places.error(int(wrong.argmax()), cause)
                columns[name] = Column(
                    np.log(values),
                    column.unit,
                    format=column.format,
                    guessed=column.guessed,
                    remark=column.remark,
                    logged=True,
                )
        faults.check()
        return replace(self, columns=columns)

    def numbers(self, name: str, remedy: str = "") -> np.ndarray:
        """A value for each row, NaN where it is missing. A word or an ambiguous cell is an error.

        `remedy` replaces the advice about words that suits a feature.
        """
        column = self.columns[name]
        if column.codes is not None and (words := column.by_row(column.is_word)).any():
            cause, advice = _strays(column, words)
            raise self.places.error(int(words.argmax()), f"the column {name!r} {cause}; {remedy or advice}")
        if column.doubt:
            entry, cause = column.doubt
            row = int(np.argmax(column.codes == entry))
            raise self.places.error(row, f"{column.texts[entry]!r} in the column {name!r} {cause}")
        return column.by_row(column.values)


def _strays(column: Column, words: np.ndarray) -> tuple[str, str]:
    """What is wrong with a column that has words in these rows, and what to do."""
    entries = column.by_row(np.arange(len(column.texts)))
    word, others = column.texts[entries[words.argmax()]][:60], np.count_nonzero(words) - 1
    if is_value(word):
        unlike = next((column.texts[k] for k in entries if not np.isnan(column.values[k])), None)
        example = f", unlike {unlike!r}" if unlike else ""
        return (
            f"mixes units or spellings: it has {word!r}{example}",
            f"write them all alike, or fit with {flag('categorical')} or {flag('drop')}",
        )
    more = f" (and words in {counted(others, 'more row')})" if others else ""
    return (
        f"should hold {KINDS.get(column.unit, 'numbers')}, but has {word!r}{more}",
        f"correct it, or give {flag('missing')} with that word, "
        f"or fit with {flag('categorical')} or {flag('drop')}",
    )


def read_columns(
    source: Source,
    wanted: Mapping[str, int],
    as_text: Collection[str],
    given: Locale,
    usual: Locale,
    known: Mapping[str, ColumnFormat],
    verbatim: Collection[str] = (),
    literal: bool = True,
) -> Table:
    """`wanted` has each column's position in the source. `Clues` explains `given`, `usual` and `known`.

    In the `verbatim` columns, words such as NA are left as they stand. `TableDesign` explains `literal`.
    """
    decimal = given.decimal or source.first_rows.decimal or ("." if source.comma_separated else usual.decimal)
    plain = Locale(decimal or ".", missing=given.missing + usual.missing)
    marks = [number[0] for word in plain.missing if (number := read_number(word, plain.decimal))]
    no_format = ColumnFormat()
    # A point is how programs write, and says nothing of how this table's people do.
    plain_format = ColumnFormat(",") if decimal == "," else no_format

    def read(name: str) -> Column:
        cells, form = source.cells[wanted[name]], known.get(name, no_format)
        declared = literal and cells.categorical
        if name not in as_text:
            if typed := cells.typed_numbers():
                return without_marks(typed, no_format)
            as_known = given.decimal or form.decimal in ("", plain.decimal)
            if as_known and not declared and (values := cells.plain_numbers(plain)) is not None:
                return without_marks(Numbers(values), plain_format)
        periods = (literal and cells.periods) or form.first_year is not None
        clues = Clues(given, form, source.first_rows, usual, source.comma_separated, periods, literal)
        as_written = name in verbatim or (literal and source.marks_missing)
        column = understood(cells.texts(), plain.given_words if as_written else plain.missing_words, clues)
        return replace(column, declared=True, order=tuple(cleaned(cells.order()))) if declared else column

    def without_marks(numbers: Numbers, form: ColumnFormat) -> Column:
        """Such as -999."""
        values = np.where(np.isin(numbers.values, marks), np.nan, numbers.values) if marks else numbers.values
        return Column(values, numbers.unit, format=form)

    return Table(for_columns(read, wanted, len(source.places)), source.places)


def for_columns(function: Callable[[str], T], names: Collection[str], rows: int) -> dict[str, T]:
    results = parallel_map(function, names) if rows > LONG_COLUMN else map(function, names)
    return dict(zip(names, results, strict=True))
