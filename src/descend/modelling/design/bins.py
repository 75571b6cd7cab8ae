"""A column of numbers as an indicator for each of its ranges."""

import contextlib
import math
from collections.abc import Iterator
from datetime import date
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from msgspec import Meta

from descend.data.column_blocks import Codes
from descend.files.flags import flag, option_name
from descend.files.tables.spelling import (
    FIRST_DAY,
    read_duration,
    value_text,
)
from descend.files.tables.table import Table
from descend.files.wording import counted
from descend.modelling.design.numeric import is_rising, numbers_in
from descend.modelling.design.summary import Summary
from descend.modelling.design.term import BASELINE, MISSING_NAME, Encoder, TermSpec


class Bins(Encoder, frozen=True, tag="bins"):
    """An indicator for each range from one edge up to the next, and for a missing value if `flagged`."""

    unit: str
    edges: Annotated[list[float], Meta(min_length=1)]
    flagged: bool
    has_baseline: bool  # then the lowest range has no feature
    heading: ClassVar[str] = "in bins"
    modifiers: ClassVar[tuple[str, ...]] = (*Encoder.modifiers, "numeric")

    @classmethod
    def checked_values(cls, values: tuple[Any, ...]) -> tuple[float, ...]:
        with contextlib.suppress(ValueError):
            edges = tuple(_edge(str(value).strip()) for value in values)
            if edges and is_rising([-math.inf, *edges, math.inf]):
                return edges
        raise ValueError(
            f"{flag('bins')} needs a column and rising numbers, dates or times, "
            f"as in age=21,26,31 or sold=2024-01-31, not {','.join(map(str, values))!r}"
        )

    @classmethod
    def learn(cls, spec: TermSpec, summary: Summary) -> Self:
        if summary.numbers and not any(summary.smallest < edge <= summary.largest for edge in spec.values):
            ends = " to ".join(value_text(end, summary.unit) for end in (summary.smallest, summary.largest))
            raise ValueError(
                f"{option_name('bins')}: {spec.column!r} runs from {ends}, so all its rows fall in one bin"
            )
        return cls(spec.column, summary.unit, list(spec.values), summary.missing > 0, spec.baseline)

    def describe(self) -> str:
        return f"{len(self.edges) + 1:,}"

    def is_valid(self) -> bool:
        return is_rising(self.edges)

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

    def encode(self, table: Table, notices: list[str]) -> Iterator[Codes]:
        values = numbers_in(self.unit, table, self.column)
        missing = np.isnan(values)
        found = np.searchsorted(self.edges, values, side="right") - self.has_baseline
        found[missing] = self.features - 1 if self.flagged else -1
        if missing.any() and not self.flagged:
            effect = f"counts as {self.feature_name(BASELINE)}" if self.has_baseline else "is in no bin"
            notices.append(f"{self.column} is missing in {counted(missing.sum(), 'row')}, where it {effect}")
        yield Codes(found, self.features)


def _edge(text: str) -> float:
    if duration := read_duration(text, "hm"):
        return duration[0]
    try:
        return float(text)
    except ValueError:
        return float((date.fromisoformat(text) - FIRST_DAY).days)
