"""A column of numbers as an indicator for each of its ranges."""

import math
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from msgspec import Meta
from msgspec.structs import replace

from descend.data.column_blocks import Codes
from descend.files.flags import flag, option_name
from descend.files.tables.spelling import value_text
from descend.files.tables.table import Table
from descend.files.wording import counted, listing
from descend.modelling.design.numeric import given_number, is_rising, numbers_in
from descend.modelling.design.steps import Stepped
from descend.modelling.design.summary import Summary
from descend.modelling.design.term import BASELINE, MISSING_NAME, Encoder, TermSpec


class Bins(Stepped, frozen=True, tag="bins"):
    """An indicator for each range from one edge up to the next, and for a missing value if `flagged`."""

    unit: str
    edges: Annotated[list[float], Meta(min_length=1)]
    flagged: bool
    has_baseline: bool  # then the `reference` has no feature
    reference: int = 0  # a range, by the number of edges below it
    through: int | None = None  # the usual baseline, where the user chose another
    heading: ClassVar[str] = "in bins"
    modifiers: ClassVar[tuple[str, ...]] = (*Encoder.modifiers, "reference", "monotone", "numeric")

    @classmethod
    def checked_values(cls, values: tuple[Any, ...]) -> tuple[float, ...]:
        edges = tuple(given_number(str(value).strip()) for value in values)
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
        bins = cls(spec.column, summary.unit, list(spec.values), summary.missing > 0, spec.baseline)
        # Nothing can be measured from a range without rows, as lies below an edge at the smallest value.
        span = (summary.smallest, summary.largest) if summary.numbers else (-math.inf, math.inf)
        lowest, highest = np.searchsorted(bins.edges, span, side="right").tolist()
        reference = lowest if spec.reference is None else bins._range_of(spec.reference)
        if not lowest <= reference <= highest:
            raise ValueError(f"{option_name('reference')}: no row has {bins._name(reference)}")
        through = lowest if spec.baseline and reference > lowest else None
        return replace(bins, reference=reference, through=through, sign=spec.sign)

    def _range_of(self, text: str) -> int:
        """By its name, or by a value in it."""
        names = [self._name(above) for above in range(len(self.edges) + 1)]
        if text in names:
            return names.index(text)
        if math.isnan(value := given_number(text)):
            raise ValueError(
                f"{option_name('reference')}: {self.column!r} has no bin {text!r}; "
                f"give a value, or one of {listing(names, 20)}"
            )
        return int(np.searchsorted(self.edges, value, side="right"))

    def describe(self) -> str:
        return f"{len(self.edges) + 1:,}"

    def is_valid(self) -> bool:
        is_below = self.through is None or 0 <= self.through < self.reference
        return is_rising(self.edges) and 0 <= self.reference <= len(self.edges) and is_below

    @property
    def features(self) -> int:
        return len(self.edges) + 1 - self.has_baseline + self.flagged

    @property
    def _ranges(self) -> np.ndarray:
        """Of each feature. That of missing values comes after the others."""
        ranges = np.arange(len(self.edges) + 1 + self.flagged)
        return np.delete(ranges, self.reference) if self.has_baseline else ranges

    def feature_name(self, feature: int) -> str:
        return self._name(self.reference if feature == BASELINE else int(self._ranges[feature]))

    def _name(self, above: int) -> str:
        """Of the range above so many edges."""
        if above > len(self.edges):
            return f"{self.column}={MISSING_NAME}"
        if above == len(self.edges):
            return f"{self.column}>={value_text(self.edges[-1], self.unit)}"
        low = f"{value_text(self.edges[above - 1], self.unit)}<=" if above else ""
        return f"{low}{self.column}<{value_text(self.edges[above], self.unit)}"

    def listed(self) -> list[int]:
        features = super().listed()
        return features[: self.reference] + [BASELINE] * self.has_baseline + features[self.reference :]

    @property
    def _ranks(self) -> np.ndarray:
        return np.where(
            self._ranges > len(self.edges), np.nan, self._ranges - self.reference * self.has_baseline
        )

    @property
    def _usual_baseline(self) -> int | None:
        return self.through

    def as_factor(self, other: Encoder) -> Self:
        return replace(self, has_baseline=self.has_baseline and not other.is_smoothed, through=None)

    def encode(self, table: Table, notices: list[str]) -> Iterator[Codes]:
        values = numbers_in(self.unit, table, self.column)
        missing = np.isnan(values)
        features = np.full(len(self.edges) + 2, BASELINE)
        features[self._ranges] = range(self.features)
        found = features[np.searchsorted(self.edges, values, side="right")]
        found[missing] = features[-1]
        if missing.any() and not self.flagged:
            effect = f"counts as {self.feature_name(BASELINE)}" if self.has_baseline else "is in no bin"
            notices.append(f"{self.column} is missing in {counted(missing.sum(), 'row')}, where it {effect}")
        yield Codes(found, self.features, self.steps())
