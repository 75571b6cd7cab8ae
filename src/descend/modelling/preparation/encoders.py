"""The plain ways in which a column becomes features: as a number, by category, and in bins."""

from collections.abc import Iterator
from typing import Annotated, ClassVar

import numpy as np
from msgspec import Meta

from descend.files.tables.spelling import DATE, DURATION, category_key, read_duration, read_number, value_text
from descend.files.tables.table import KINDS, Table
from descend.files.wording import counted, listing, natural_key
from descend.modelling.preparation.term import BASELINE, Slot, Term

MISSING_NAME = "(missing)"
UNIT_NAMES = {DATE: " (days since 1970)", DURATION: " (seconds)"}


class Numeric(Term, frozen=True, tag="numeric"):
    """(value - centre) / scale, with `fill` for a missing value, and then a flag for it if `flagged`."""

    column: str
    unit: str
    centre: float
    scale: Annotated[float, Meta(gt=0)]
    fill: float
    flagged: bool
    logged: bool = False  # the value is the cell's logarithm
    grouped: ClassVar[bool] = False

    @property
    def features(self) -> int:
        return 1 + self.flagged

    def feature_name(self, feature: int) -> str:
        if feature:
            return f"{self.column}={MISSING_NAME}"
        return quantity_name(self.column, self.unit, self.logged)

    def standardisation(self) -> tuple[np.ndarray, np.ndarray]:
        scale, shift = [1 / self.scale, 1.0], [-self.centre / self.scale, 0.0]
        return np.array(scale[: self.features]), np.array(shift[: self.features])

    def encode(self, table: Table, notices: list[str]) -> Iterator[Slot]:
        values, missing = filled_numbers(
            table, self.column, self.unit, self.fill, [] if self.flagged else notices
        )
        yield lambda rows: (0, (values[rows] - self.centre) / self.scale)
        if self.flagged:
            yield lambda rows: (1, missing[rows])


class Categories(Term, frozen=True, tag="categories"):
    """An indicator for each level but the `baseline`. The level "" stands for a missing cell."""

    column: str
    levels: list[str]
    baseline: str | None
    match_case: bool = False

    @property
    def features(self) -> int:
        return len(self.levels)

    @property
    def known(self) -> list[str]:
        return self.levels if self.baseline is None else [*self.levels, self.baseline]

    def feature_name(self, feature: int) -> str:
        level = self.baseline if feature == BASELINE else self.levels[feature]
        return f"{self.column}={level or MISSING_NAME}"

    def listed(self) -> list[int]:
        features = [*range(self.features), *[BASELINE] * (self.baseline is not None)]
        known = self.known
        return sorted(features, key=lambda k: (not known[k], natural_key(known[k])))

    def encode(self, table: Table, notices: list[str]) -> Iterator[Slot]:
        column = table.columns[self.column]
        positions = positions_among(self.known, column.texts, self.match_case)
        found = column.by_row(positions)
        if unseen := np.count_nonzero(found < 0):
            entries = np.unique(column.by_row(np.arange(len(positions)))[found < 0])
            texts = sorted({column.texts[k] or MISSING_NAME for k in entries})
            effect = "adds nothing" if self.baseline is None else f"counts as {self.baseline or MISSING_NAME}"
            notices.append(
                f"{self.column} has a category never seen in training ({listing(texts)}) "
                f"in {counted(unseen, 'row')}, where it {effect}"
            )
        yield indicator(found, len(self.levels))


class Bins(Term, frozen=True, tag="bins"):
    """An indicator for each range from one edge up to the next, and for a missing value if `flagged`."""

    column: str
    unit: str
    edges: Annotated[list[float], Meta(min_length=1)]
    flagged: bool
    has_baseline: bool  # then the lowest range has no feature

    @property
    def features(self) -> int:
        return len(self.edges) + 1 - self.has_baseline + self.flagged

    def feature_name(self, feature: int) -> str:
        above = feature + self.has_baseline  # so many edges
        if above > len(self.edges):
            return f"{self.column}={MISSING_NAME}"
        if above == len(self.edges):
            return f"{self.column}>={value_text(self.edges[-1], self.unit)}"
        low = f"{value_text(self.edges[above - 1], self.unit)}<=" if above else ""
        return f"{low}{self.column}<{value_text(self.edges[above], self.unit)}"

    def listed(self) -> list[int]:
        return [BASELINE] * self.has_baseline + super().listed()

    def encode(self, table: Table, notices: list[str]) -> Iterator[Slot]:
        values = _numbers_in(self.unit, table, self.column)
        missing = np.isnan(values)
        found = np.searchsorted(self.edges, values, side="right") - self.has_baseline
        found[missing] = self.features - 1 if self.flagged else -1
        if missing.any() and not self.flagged:
            effect = f"counts as {self.feature_name(BASELINE)}" if self.has_baseline else "is in no bin"
            notices.append(f"{self.column} is missing in {counted(missing.sum(), 'row')}, where it {effect}")
        yield indicator(found, self.features)


def quantity_name(column: str, unit: str, logged: bool) -> str:
    return f"log({column})" if logged else column + UNIT_NAMES.get(unit, "")


def filled_numbers(
    table: Table, name: str, unit: str, fill: float, notices: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """A column's values, with `fill` for the missing ones, and where those are."""
    values = _numbers_in(unit, table, name)
    missing = np.isnan(values)
    if count := np.count_nonzero(missing):
        values = np.where(missing, fill, values)
        notices.append(f"the training mean fills {counted(count, 'missing value')} of {name}")
    return values, missing


def indicator(found: np.ndarray, features: int) -> Slot:
    """A row whose position is not that of a feature gets a 0."""
    has_feature = (found >= 0) & (found < features)
    return lambda rows: (found[rows] * has_feature[rows], has_feature[rows])


def positions_among(levels: list[str], texts: list[str], match_case: bool) -> np.ndarray:
    """Each text's position, or -1. Failing its key, a number matches in any spelling, as 007 does 7."""
    exact = {level: k for k, level in enumerate(levels)}
    positions = np.array([exact.get(text, -1) for text in texts], np.int32)
    if len(others := np.flatnonzero(positions < 0)):
        by_key = {category_key(level, match_case): k for k, level in enumerate(levels)}
        positions[others] = [by_key.get(category_key(texts[k], match_case), -1) for k in others]
    if (positions < 0).any():
        by_number = {_as_number(level): k for k, level in enumerate(levels)} | {None: -1}
        for k in np.flatnonzero(positions < 0):
            positions[k] = by_number.get(_as_number(texts[k]), -1)
    return positions


def _as_number(text: str) -> tuple[float, str] | None:
    found = read_number(text, ".") or read_number(text, ",")
    return found if found and abs(found[0]) < 2**53 else None


def _numbers_in(unit: str, table: Table, name: str) -> np.ndarray:
    values, found = table.numbers(name), table.columns[name].unit
    if found == unit or np.isnan(values).all():
        return values
    if DURATION in (found, unit) and (own := _seconds_in(found)) and (wanted := _seconds_in(unit)):
        return values * own / wanted  # pandas writes whole days as "2 days"
    if (found and unit) or found in KINDS or unit in KINDS:
        kinds = KINDS | {"": "plain numbers"}
        raise table.places.error(
            int(np.argmin(np.isnan(values))),
            f"the column {name!r} has {kinds.get(found, found)}, but had {kinds.get(unit, unit)} in training",
        )
    return values


def _seconds_in(unit: str) -> float | None:
    one = read_duration("0:00:01" if unit == DURATION else f"1 {unit}", "hm")
    return one and one[0]
