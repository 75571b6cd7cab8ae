"""All that a design is learnt from. Each figure can be merged over the parts of a table."""

import collections
import itertools
import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from msgspec.structs import replace

from descend.files.tables.column import Column
from descend.files.tables.spelling import LARGEST_RATIO, ColumnFormat, category_keys, century_of
from descend.modelling.design.quantiles import NO_VALUES, Distribution
from descend.numerics.rounding import fractions

# Numbers count as all different if this share are, since a row may have been entered twice.
DISTINCT = 0.98


@dataclass(frozen=True, eq=False)
class Frequencies:
    """How often each text of a column occurs. There may be millions, so no Python code runs for each."""

    texts: list[str]
    rows: np.ndarray
    masses: np.ndarray  # the sums of their rows' weights

    def __len__(self) -> int:
        return len(self.texts)

    def __iter__(self) -> Iterator[str]:
        return iter(self.texts)

    def __add__(self, other: Self) -> Self:
        texts = self.texts + other.texts
        both = type(self)(texts, np.append(self.rows, other.rows), np.append(self.masses, other.masses))
        return both.grouped(texts)

    def total(self) -> int:
        return int(self.rows.sum())

    def where(self, chosen: np.ndarray) -> Self:
        if chosen.all():
            return self
        return type(self)(
            list(itertools.compress(self.texts, chosen)), self.rows[chosen], self.masses[chosen]
        )

    def grouped(self, keys: list[str]) -> Self:
        """The texts with one key as one, under the commonest of them, in the order of the keys."""
        if all(map(operator.lt, keys, keys[1:])):
            return self
        from descend.files.tables.arrow import ranks_of

        group = ranks_of(keys)
        order = np.lexsort([-self.rows, group])
        shown = order[np.flatnonzero(np.diff(group[order], prepend=-1))]
        rows, masses = np.bincount(group, self.rows).astype(int), np.bincount(group, self.masses)
        return type(self)(np.array(self.texts, object)[shown].tolist(), rows, masses)


NO_TEXTS = Frequencies([], np.empty(0, int), np.empty(0))


@dataclass(frozen=True)
class Summary:
    rows: int
    numbers: int  # cells with a number, a date or a duration
    words: int
    unit: str
    format: ColumnFormat
    guessed: bool
    short_years: frozenset[int]
    # Of the numbers:
    mean: float  # weighted, like the deviation
    deviation: float
    smallest: float
    largest: float
    distinct_whole: bool  # within each part
    # Of a column that was read as text: its spellings in order, and those of them that are words.
    spellings: Frequencies
    word_spellings: Frequencies
    # Sums of weights: of all rows, of those with a number,
    mass: float
    fractional_weights: bool
    number_mass: float
    end_masses: collections.Counter[float]  # and for each part's smallest and largest number
    declared: bool  # see `Column`
    order: tuple[str, ...]
    logged: bool
    overlapping: bool = False  # the ranges of some parts' numbers
    distribution: Distribution = NO_VALUES  # if quantiles were asked for

    @property
    def missing(self) -> int:
        """As a column of numbers, in which a dash is missing too."""
        return self.rows - self.numbers - self.words

    @property
    def count(self) -> float:
        """Of the rows. Whole weights repeat them, and others only compare them."""
        return self.rows if self.fractional_weights else self.mass

    @property
    def first_level(self) -> str | None:
        """The first that occurs, of an ordered category."""
        return next(filter(set(self.spellings).__contains__, self.order), None) if self.order else None

    @property
    def largest_share(self) -> float | None:
        """See `ColumnFormat`."""
        if not self.numbers or self.unit:
            return None
        size = float(np.exp(self.largest)) if self.logged else max(-self.smallest, self.largest)
        return size if self.format.percent or size <= LARGEST_RATIO else None

    def __add__(self, other: "Summary") -> "Summary":
        """The summary of both parts' rows."""
        numbers, number_mass = self.numbers + other.numbers, self.number_mass + other.number_mass
        own, theirs = (
            part.number_mass / number_mass if number_mass else part.numbers / (numbers or 1)
            for part in (self, other)
        )
        spreads = (own**0.5 * self.deviation, theirs**0.5 * other.deviation)
        apart = self.largest < other.smallest or other.largest < self.smallest
        surer, other_way = sorted((self, other), key=lambda summary: summary.guessed)
        years = self.short_years | other.short_years
        return Summary(
            self.rows + other.rows,
            numbers,
            self.words + other.words,
            self.unit or other.unit,
            replace(surer.format | other_way.format, first_year=century_of(years)),
            surer.guessed,
            years,
            own * self.mean + theirs * other.mean,
            math.hypot(*spreads, (own * theirs) ** 0.5 * (self.mean - other.mean)),
            min(self.smallest, other.smallest),
            max(self.largest, other.largest),
            self.distinct_whole and other.distinct_whole,
            self.spellings + other.spellings,
            self.word_spellings + other.word_spellings,
            self.mass + other.mass,
            self.fractional_weights or other.fractional_weights,
            number_mass,
            self.end_masses + other.end_masses,
            self.declared or other.declared,
            _in_order(self.order, other.order),
            self.logged,
            self.overlapping or other.overlapping or not apart,
            self.distribution + other.distribution,
        )

    def categories(self, match_case: bool) -> Frequencies:
        """Each under its commonest spelling, in the order of the keys."""
        spellings = self.spellings
        return spellings if self.declared else spellings.grouped(category_keys(spellings.texts, match_case))


def _in_order(levels: tuple[str, ...], others: tuple[str, ...]) -> tuple[str, ...]:
    """A part may declare only the levels that it has. A new one goes before the next that both have."""
    known, before, waiting = set(levels), {}, list[str]()
    for level in others:
        if level in known:
            before[level], waiting = waiting, []
        else:
            waiting.append(level)
    return (*(own for level in levels for own in (*before.get(level, ()), level)), *waiting)


def summarise(column: Column, quantiles: bool = False, weights: np.ndarray | None = None) -> Summary:
    """`weights` has one for each row. The counts of rows, and the range, take no notice of them."""
    rows, present = len(column.values if column.codes is None else column.codes), ~np.isnan(column.values)
    values, own = column.by_row(column.values) if present.any() else np.empty(0), weights
    if not present.all():
        is_number = column.by_row(present) if len(values) else slice(0)
        values, own = values[is_number], None if own is None else own[is_number]
    mass = float(rows if weights is None else weights.sum())
    number_mass = float(len(values) if own is None else own.sum())
    own = own if number_mass else None

    spellings, words = _frequencies(column, weights)
    moments = _moments(values, own) if len(values) else (0.0, 0.0, math.inf, -math.inf, False)
    return Summary(
        rows,
        len(values),
        words.total(),
        column.unit,
        column.format,
        column.guessed,
        column.short_years,
        *moments,
        spellings,
        words,
        mass,
        weights is not None and fractions(weights) > 0,
        number_mass,
        collections.Counter({end: _mass(values == end, own) for end in moments[2:4]}),
        column.declared,
        column.order,
        column.logged,
        distribution=Distribution.of(values, own) if quantiles else NO_VALUES,
    )


def _mass(chosen: np.ndarray, weights: np.ndarray | None) -> float:
    return float(np.count_nonzero(chosen) if weights is None else weights[chosen].sum())


def _frequencies(column: Column, weights: np.ndarray | None) -> tuple[Frequencies, Frequencies]:
    """Of all its texts, and of its words."""
    if column.codes is None:
        return NO_TEXTS, NO_TEXTS
    rows = np.bincount(column.codes, minlength=len(column.texts))
    masses = rows * 1.0 if weights is None else np.bincount(column.codes, weights, len(rows))
    entries, occurs = Frequencies(column.texts, rows, masses), (rows > 0) & ~column.is_missing
    spellings, words = entries.where(occurs), entries.where(occurs & column.is_word)
    spellings, are_all_words = spellings.grouped(spellings.texts), len(words) == len(spellings)
    return spellings, spellings if are_all_words else words.grouped(words.texts)


def _moments(values: np.ndarray, weights: np.ndarray | None) -> tuple[float, float, float, float, bool]:
    smallest, largest = float(values.min()), float(values.max())
    size = 2.0 ** (math.frexp(max(-smallest, largest))[1] - 1)  # so that no square overflows or vanishes
    scaled = values / size
    steps = DISTINCT * (len(values) - 1)
    whole = largest - smallest >= steps and largest.is_integer() and bool((values == np.round(values)).all())
    distinct = whole and bool(np.count_nonzero(np.diff(np.sort(values))) >= steps)
    mean = float(np.average(scaled, weights=weights))
    scaled -= mean
    deviation = math.sqrt(np.average(np.square(scaled, out=scaled), weights=weights))
    return size * mean, size * deviation, smallest, largest, distinct
