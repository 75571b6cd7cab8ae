"""A column as one standardised number, and how other terms read numbers."""

import contextlib
import itertools
import math
from collections.abc import Iterator
from datetime import UTC, datetime, time, timedelta
from typing import Annotated, ClassVar, Self

import numpy as np
from msgspec import Meta

from descend.files.flags import flag, option_name
from descend.files.tables.spelling import (
    DATE,
    DURATION,
    FIRST_DAY,
    read_duration,
    read_number,
)
from descend.files.tables.table import KINDS, Table
from descend.files.wording import counted
from descend.modelling.design.summary import Summary
from descend.modelling.design.term import CONSTANT, MISSING_NAME, Encoder, Entries, Sign, Slot, TermSpec

UNIT_NAMES = {DATE: " (days since 1970)", DURATION: " (seconds)"}


class Numeric(Encoder, frozen=True, tag="numeric"):
    """(value - centre) / scale, with `fill` for a missing value, and then a flag for it if `flagged`."""

    unit: str
    centre: float
    scale: Annotated[float, Meta(gt=0)]
    fill: float
    flagged: bool
    logged: bool = False  # the value is the cell's logarithm
    sign: Sign = 0
    grouped: ClassVar[bool] = False
    sums_to_one: ClassVar[bool] = False
    modifiers: ClassVar[tuple[str, ...]] = (*Encoder.modifiers, "reference", "monotone")

    @classmethod
    def learn(cls, spec: TermSpec, summary: Summary) -> Self | str:
        if spec.reference is not None:
            raise ValueError(
                f"{option_name('reference')}: {spec.column!r} is a number, which has no baseline; "
                f"give {flag('categorical')}, {flag('bins')} or {flag('spline')} too"
            )
        flagged, varies = summary.missing > 0, summary.smallest < summary.largest
        if not (varies or flagged or summary.words) and spec.intercept:
            return "as constant"
        mean = summary.mean if varies or not summary.numbers else summary.smallest
        # Without an intercept, centring would change the model.
        centre = mean if spec.standardize and spec.intercept else 0.0
        scale = summary.deviation if spec.standardize and varies else 1.0
        return cls(spec.column, summary.unit, centre, scale or 1.0, mean, flagged, spec.logged, spec.sign)

    @property
    def features(self) -> int:
        return 1 + self.flagged

    def feature_name(self, feature: int) -> str:
        if feature:
            return f"{self.column}={MISSING_NAME}"
        return quantity_name(self.column, self.unit, self.logged)

    def signs(self) -> np.ndarray:
        return np.pad([self.sign], (0, self.features - 1))

    def in_original_units(self) -> Entries:
        """Only the first feature is standardised."""
        others = np.arange(1, self.features)
        values = np.r_[1 / self.scale, -self.centre / self.scale, np.ones(len(others))]
        return Entries(values, np.r_[0, CONSTANT, others], np.r_[0, 0, others])

    def encode(self, table: Table, notices: list[str]) -> Iterator[Slot]:
        values, missing = filled_numbers(
            table, self.column, self.unit, self.fill, [] if self.flagged else notices
        )
        yield lambda rows: (0, (values[rows] - self.centre) / self.scale)
        if self.flagged:
            yield lambda rows: (1, missing[rows])


def quantity_name(column: str, unit: str, logged: bool) -> str:
    return f"log({column})" if logged else column + UNIT_NAMES.get(unit, "")


def filled_numbers(
    table: Table, name: str, unit: str, fill: float, notices: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """A column's values, with `fill` for the missing ones, and where those are."""
    values = numbers_in(unit, table, name)
    missing = np.isnan(values)
    if count := np.count_nonzero(missing):
        values = np.where(missing, fill, values)
        notices.append(f"the training mean fills {counted(count, 'missing value')} of {name}")
    return values, missing


def numbers_in(unit: str, table: Table, name: str) -> np.ndarray:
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


def given_number(text: str) -> float:
    """A number, a percentage, a duration or a date in an option, in its column's unit. Else NaN."""
    if duration := read_duration(text, "hm"):
        return duration[0]
    with contextlib.suppress(ValueError):
        return float(text)
    with contextlib.suppress(ValueError):
        moment = datetime.fromisoformat(text)
        return (moment - datetime.combine(FIRST_DAY, time(), moment.tzinfo and UTC)) / timedelta(days=1)
    share = text.endswith("%") and read_number(text, ".")
    return share[0] if share else math.nan


def is_rising(values: list[float]) -> bool:
    return all(a < b for a, b in itertools.pairwise(values))
