"""One column of text, with each cell understood as a number, a date, a duration, a word or missing."""

import collections
import functools
import math
import operator
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from descend.files.flags import flag
from descend.files.tables.source import Texts
from descend.files.tables.spelling import (
    BLANKS,
    CONVENTIONS,
    DURATION,
    LETTER_CODE,
    ColumnFormat,
    Locale,
    Parsed,
    are_among,
    century_of,
    cleaned,
    evident_choice,
    may_be_values,
    period_start,
    read_date,
    read_duration,
    read_number,
    short_years,
)

AMBIGUITIES = {"decimal": "a decimal comma or grouped thousands", "dates": "the day or the month first"}
# Texts for which a convention's first choice goes without saying: 1.234 and 01.02.2024.
CUSTOMARY = {"decimal": re.compile(r"[^,]*"), "dates": re.compile(r"\D*\d+\..*")}
# Lines with a whole number or nothing, as identifiers mostly are.
WHOLE_NUMBERS = re.compile(r"(?:(?:-?[0-9]{1,18})?\n)*+")


@dataclass(frozen=True, eq=False)
class Column:
    """With `codes`, `values` and `texts` have an entry for each distinct cell. Without, for each row."""

    values: np.ndarray  # NaN for a missing cell or a word
    unit: str = ""
    texts: list[str] = field(default_factory=list)  # clean, and "" for a missing cell
    codes: np.ndarray | None = None
    format: ColumnFormat = field(default_factory=ColumnFormat)  # how its cells were read
    guessed: bool = False  # if nothing but custom spoke for that format
    short_years: frozenset[int] = frozenset()
    doubt: tuple[int, str] | None = None  # an entry that has two readings, and why
    remark: str = ""
    declared: bool = False  # its source says that each text is a level
    order: tuple[str, ...] = ()  # of the levels, if it says that too
    logged: bool = False  # `values` are the cells' logarithms

    def take(self, rows: np.ndarray) -> Self:
        if self.codes is None:
            return replace(self, values=self.values[rows])
        return replace(self, codes=self.codes[rows])

    def by_row(self, entries: np.ndarray) -> np.ndarray:
        return entries if self.codes is None else entries[self.codes]

    @functools.cached_property
    def is_missing(self) -> np.ndarray:
        """For each entry of `values`."""
        if self.codes is None:
            return np.isnan(self.values)
        return np.fromiter(map(operator.not_, self.texts), bool, len(self.texts))

    @functools.cached_property
    def is_word(self) -> np.ndarray:
        """A dash, or a frame's NA, is neither a word nor, until the column proves to be numeric, missing."""
        if self.codes is None:
            return np.zeros(len(self.values), bool)
        if self.declared:
            return np.isnan(self.values) & ~self.is_missing
        return np.isnan(self.values) & ~are_among(self.texts, BLANKS)


class Clues(NamedTuple):
    """What settles a cell with two readings, strongest first. The column's own cells follow `known`."""

    given: Locale  # by the user
    known: ColumnFormat  # from this column in training
    first_rows: Locale
    usual: Locale  # in the training table as a whole
    comma_separated: bool
    periods: bool = False  # 2024Q3 is a date, as the source declares or training found
    unit_case: bool = True  # mW and MW differ


def clean_texts(cells: Texts, missing: frozenset[str]) -> list[str]:
    """With "" for the words that stand for a missing cell."""
    texts = list(cleaned(cells.distinct))
    for k in np.flatnonzero(are_among(texts, missing)) if missing else ():
        texts[k] = ""
    return texts


def understood(cells: Texts, missing: frozenset[str], clues: Clues) -> Column:
    texts = clean_texts(cells, missing)
    lines, values = "\n".join(texts) + "\n", np.full(len(texts), math.nan)
    if WHOLE_NUMBERS.fullmatch(lines):
        return Column(np.array([text or "nan" for text in texts], float), "", texts, cells.codes)
    if not re.search(r"\d", lines):
        return Column(values, "", texts, cells.codes)
    entries = np.flatnonzero(may_be_values(texts))
    best = _best_reading([texts[k] for k in entries], clues)
    values[entries] = best.values
    doubt = best.doubt and (int(entries[best.doubt[0]]), best.doubt[1])
    return replace(best, values=values, texts=texts, codes=cells.codes, doubt=doubt)


def _best_reading(texts: list[str], clues: Clues) -> Column:
    """As whichever of numbers, dates and durations leaves the fewest words."""
    best = blank = Column(np.full(len(texts), math.nan), "", texts, np.arange(len(texts)))
    for reading in (_as_numbers, _as_dates, _as_durations):
        if best.is_word.any():
            best = min(best, reading(blank, clues), key=lambda column: column.is_word.sum())
    return best


class _Choice(NamedTuple):
    choice: Any  # "" if no cell has two readings, or if it stays open
    guessed: bool = False
    doubt: tuple[int, str] | None = None
    remark: str = ""


def _choose(convention: str, texts: list[str], clues: Clues) -> _Choice:
    """The decimal mark, or the order in dates."""
    read, (first, second), matters = CONVENTIONS[convention]
    readings = {k: (read(text, first), read(text, second)) for k, text in enumerate(texts) if matters(text)}
    disputed = {k: pair for k, pair in readings.items() if pair[0] != pair[1]}
    if not disputed:
        return _Choice("")
    given, known, nearby, usual = (getattr(clue, convention) for clue in clues[:4])
    if given:
        return _Choice(given)
    evident = evident_choice(convention, (texts[k] for k in disputed))
    example = min(disputed, key=lambda k: (not all(disputed[k]), texts[k]))

    # Training that had 2,5 but never 1.234,5 says nothing of a point, and the reverse.
    knows_every_mark = convention != "decimal" or clues.known.grouped
    settled = [k for k, pair in disputed.items() if all(pair) and (knows_every_mark or known in texts[k])]
    if known and settled:
        example = min(settled, key=texts.__getitem__)
        if not all(read(texts[k], known) for k in disputed):
            cause = (
                f"stands among cells that are written otherwise than in training, and {_advice(convention)}"
            )
            return _Choice(evident or known, doubt=(example, cause))
        remark = (
            f"is read as in training, with {flag(convention, known)}, "
            f"though other columns suggest {flag(convention, nearby)}"
        )
        return _Choice(known, remark=remark if nearby not in ("", known) else "")

    customary = all(CUSTOMARY[convention].fullmatch(texts[k]) for k in disputed)
    as_programs_write = convention == "decimal" and clues.comma_separated
    if choice := evident or nearby or ("" if customary and as_programs_write else usual):
        return _Choice(choice)
    if customary or as_programs_write:
        return _Choice(first, guessed=True)
    return _Choice("", doubt=(example, _advice(convention)))


def _advice(convention: str) -> str:
    options = " or ".join(flag(convention, choice) for choice in CONVENTIONS[convention].choices)
    return f"may have {AMBIGUITIES[convention]}; give {options}"


def _as_numbers(column: Column, clues: Clues) -> Column:
    texts = column.texts
    decimal, guessed, doubt, remark = _choose("decimal", texts, clues)
    readings = [read_number(text, decimal or ".") for text in texts]
    if not clues.unit_case:
        readings = [found and (found[0], found[1].casefold()) for found in readings]
    values, unit = _in_one_unit(readings)
    if percent := any("%" in text and found for text, found in zip(texts, readings, strict=True)):
        doubt = doubt or _bare_percentage(texts, values)
    other_mark = "." if decimal == "," else ","
    grouped = any(other_mark in texts[k] for k in np.flatnonzero(~np.isnan(values)))
    form = ColumnFormat(decimal, bool(decimal) and grouped, percent=percent)
    return Column(values, unit, texts, column.codes, form, guessed, doubt=doubt, remark=remark)


def _bare_percentage(texts: list[str], values: np.ndarray) -> tuple[int, str] | None:
    """Beside 25%, 0.3 is a share, but 30 has most likely lost its sign."""
    signed = np.array(["%" in text for text in texts])
    bare = np.flatnonzero(~signed & (np.abs(values) > 1)).tolist()
    if bare and not np.isnan(values[signed]).all():
        return min(bare, key=texts.__getitem__), "has no % sign, but other cells do; write them all alike"
    return None


def _as_dates(column: Column, clues: Clues) -> Column:
    texts = column.texts
    order, guessed, doubt, remark = _choose("dates", texts, clues)
    years = short_years(texts)
    first_year = clues.known.first_year or century_of(years)
    days = map(period_start, texts) if clues.periods else texts
    values, unit = _in_one_unit(read_date(text, order or "dmy", first_year or 0) for text in days)
    form = ColumnFormat(dates=order, first_year=first_year)
    return Column(values, unit, texts, column.codes, form, guessed, years, doubt, remark)


def _as_durations(column: Column, clues: Clues) -> Column:
    texts = column.texts
    if all(LETTER_CODE.fullmatch(text) or not read_duration(text, "hm") for text in texts):
        return column
    clock, guessed, doubt, _ = _choose_clock(texts, clues.known.clock)
    values, _ = _in_one_unit(read_duration(text, clock or "hm") for text in texts)
    return Column(values, DURATION, texts, column.codes, ColumnFormat(clock=clock), guessed, doubt=doubt)


def _choose_clock(texts: list[str], known: str) -> _Choice:
    """1:30 counts hours, but for the signs of a stopwatch: 1:23.4, or 59:30 beside 1:02:03."""
    short = {k: text.partition(":")[0] for k, text in enumerate(texts) if CONVENTIONS["clock"].matters(text)}
    if not short:
        return _Choice("")
    if known:
        return _Choice(known)
    beside_hours = any(text.count(":") == 2 for text in texts)
    has_fractions = any(re.fullmatch(r"\d+:\d\d[.,]\d+", text) for text in texts)
    if has_fractions or (beside_hours and any(float(lead) > 24 for lead in short.values())):
        return _Choice("ms")
    if beside_hours and any(re.match(r"\d:", text) for text in texts):  # a 24-hour clock writes 09:05
        advice = "may count hours or minutes; write every cell with its hours, minutes and seconds"
        return _Choice("", doubt=(min(short, key=texts.__getitem__), advice))
    return _Choice("hm", guessed=True)


def _in_one_unit(readings: Iterable[Parsed]) -> tuple[np.ndarray, str]:
    """Numbers in different units cannot be compared, so all but the commonest count as words."""
    parsed = list(readings)
    units = collections.Counter(found[1] for found in parsed if found and found[1])
    unit = max(sorted(units), key=units.__getitem__, default="")
    if 2 * units[unit] < sum(map(bool, parsed)):
        unit = ""
    return np.array([found[0] if found and found[1] in (unit, "") else math.nan for found in parsed]), unit
