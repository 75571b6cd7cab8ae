"""A column as an indicator for each of its levels."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import ClassVar, Self

import numpy as np
from msgspec.structs import replace

from descend.data.column_blocks import Codes
from descend.files.flags import flag, option_name
from descend.files.tables.spelling import category_keys, clean, may_be_values, read_number
from descend.files.tables.table import Table
from descend.files.wording import counted, listing, natural_key
from descend.modelling.design.kinds import is_numeric, matches_case
from descend.modelling.design.steps import Stepped
from descend.modelling.design.summary import Summary
from descend.modelling.design.term import BASELINE, MISSING_NAME, MOST_FEATURES, Encoder, TermSpec

# So few levels are each worth reading, however thin.
FEW_LEVELS = 20
# With fewer rows, or events, a free level predicts over 1% worse than a shrunk one.
THIN = 10
# A table of steps between more levels would be written out as dense columns.
MOST_STEPS = 300
RESIDUAL = "residual"  # among the variances of random intercepts


class Categories(Stepped, frozen=True, tag="categories"):
    """An indicator for each level but the `baseline`. The level "" stands for a missing cell."""

    levels: list[str]
    baseline: str | None
    match_case: bool = False
    order: tuple[str, ...] = ()  # of the levels, where it is declared
    reference: str | None = None  # the user's baseline, which effects are measured from even if there is none
    through: str | None = None  # the usual baseline, where the user chose another
    heading: ClassVar[str] = "categories"
    reads_text: ClassVar[bool] = True
    modifiers: ClassVar[tuple[str, ...]] = (*Encoder.modifiers, "reference", "monotone")
    if_unseen: ClassVar[str] = "adds nothing"  # what a new level does, where there is no baseline

    @classmethod
    def why_shrunk(cls, summary: Summary, target: Summary) -> str:
        if len(summary.spellings) <= FEW_LEVELS or not target.mass:
            return ""
        sizes = summary.categories(True).masses
        events = np.median(sizes) * _event_share(target) * target.count / target.mass
        return "categories of many thin levels" if len(sizes) > MOST_FEATURES or round(events) < THIN else ""

    @classmethod
    def learn(cls, spec: TermSpec, summary: Summary) -> Self | str:
        match_case = spec.match_case or matches_case(summary)
        found = summary.categories(match_case)
        levels, masses = list(found), found.masses
        if found.total() < summary.rows:
            levels, masses = [*levels, ""], np.append(masses, summary.mass - masses.sum())
        if len(levels) == 1 and (spec.intercept or spec.baseline):
            return "as constant"
        if spec.sign and not summary.order:
            raise ValueError(
                f"{option_name('monotone')}: the levels of {spec.column!r} have no order; "
                f"make it an ordered category in a frame or Parquet, or give numbers and {flag('bins')}"
            )
        reference = None if spec.reference is None else _level(spec, spec.reference, levels, match_case)
        baseline = through = None
        if spec.baseline:
            baseline = summary.first_level or _commonest(levels, masses)
            if reference not in (None, baseline):
                baseline, through = reference, baseline if len(levels) <= MOST_STEPS else None
        if spec.sign:  # a level without rows must keep its place too
            levels = [*filter(None, summary.order), *[""] * ("" in levels)]
        if baseline is not None:
            levels.remove(baseline)
        return cls(
            spec.column, levels, baseline, match_case, summary.order, reference, through, sign=spec.sign
        )

    def describe(self) -> str:
        return f"{len(self.known):,}"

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
        features = [*super().listed(), *[BASELINE] * (self.baseline is not None)]
        known, places = self.known, self._places
        return sorted(features, key=lambda k: (not known[k], places.get(known[k], 0), natural_key(known[k])))

    def is_valid(self) -> bool:
        is_known = self.reference is None or self.reference in self.known
        return is_known and (self.through is None or self.through in self.levels)

    @property
    def _places(self) -> dict[str | None, int]:
        return {level: place for place, level in enumerate(self.order) if level}

    @property
    def _ranks(self) -> np.ndarray:
        places = self._places
        return np.array([places.get(level, np.nan) for level in self.levels]) - places.get(self.baseline, 0)

    @property
    def _usual_baseline(self) -> int | None:
        return None if self.through is None else self.levels.index(self.through)

    def as_factor(self, other: Encoder) -> Self:
        factor = replace(self, levels=self.known, baseline=None) if other.is_smoothed else self
        return replace(factor, through=None)

    def encode(self, table: Table, notices: list[str]) -> Iterator[Codes]:
        column = table.columns[self.column]
        positions = positions_among(self.known, column.texts, self.match_case)
        if (positions < 0).any() and (unseen := np.count_nonzero(is_new := column.by_row(positions < 0))):
            entries = np.unique(column.by_row(np.arange(len(positions)))[is_new])
            texts = sorted({column.texts[k] or MISSING_NAME for k in entries})
            effect = self.if_unseen if self.baseline is None else f"counts as {self.baseline or MISSING_NAME}"
            notices.append(
                f"{self.column} has a category never seen in training ({listing(texts)}) "
                f"in {counted(unseen, 'row')}, where it {effect}"
            )
        positions[positions == self.features] = BASELINE
        yield Codes(column.by_row(positions), self.features, self.steps())


class _Unlisted(Categories, frozen=True):
    """Levels that are not read one by one. None is a baseline, and a new one is 0."""

    modifiers: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def why_shrunk(cls, summary: Summary, target: Summary) -> str:
        return ""

    @classmethod
    def learn(cls, spec: TermSpec, summary: Summary) -> Self | str:
        return super().learn(dataclasses.replace(spec, baseline=False), summary)

    @property
    def unlisted(self) -> int:
        return self.features


class Absorbed(_Unlisted, frozen=True, tag="absorbed"):
    """Fixed effects. They are free, and `absorption.py` centres them."""

    heading: ClassVar[str] = "absorbed effects"
    absorbed: ClassVar[bool] = True
    if_unseen: ClassVar[str] = "counts as the average level"


class Random(_Unlisted, frozen=True, tag="random"):
    """Random intercepts. They are normal about 0, with one variance."""

    heading: ClassVar[str] = "random intercepts"
    sums_to_one: ClassVar[bool] = False

    @classmethod
    def learn(cls, spec: TermSpec, summary: Summary) -> Self | str:
        if spec.column == RESIDUAL:
            raise ValueError(f"{flag('random')}: rename {RESIDUAL!r}, as the noise's variance has that name")
        # A lone level is kept too, so that each column has a variance.
        return super().learn(dataclasses.replace(spec, intercept=False), summary)

    def blocks(self) -> np.ndarray:
        return np.zeros(self.features, int)


def _level(spec: TermSpec, text: str, levels: list[str], match_case: bool) -> str:
    """The one that the user means. The missing level has no place in a monotone order."""
    levels = list(filter(None, levels)) if spec.sign else levels
    names = [level or MISSING_NAME for level in levels]
    (position,) = positions_among(names, [clean(text)], match_case)
    if position < 0:
        raise ValueError(
            f"{option_name('reference')}: {spec.column!r} has no rows of the level {text!r}; "
            f"its levels are {listing(names, 20)}"
        )
    return levels[position]


def _commonest(levels: list[str], masses: np.ndarray) -> str:
    """Of several, the first in the alphabet, and a missing cell last."""
    tied = itertools.compress(levels, masses == masses.max())
    return min(filter(None, tied), key=str.casefold, default="")


def _event_share(target: Summary) -> float:
    """Of the rows whose target is not its usual end, such as 0; or of a class other than the commonest."""
    if is_numeric(target):
        return 1 - max(target.end_masses.values(), default=0.0) / target.mass
    masses = target.categories(True).masses
    return (1 - masses.max() / masses.sum()) / max(len(masses) - 1, 1)


def positions_among(levels: list[str], texts: list[str], match_case: bool) -> np.ndarray:
    """Each text's position, or -1. Failing its key, a number matches in any spelling, as 007 does 7."""
    from descend.files.tables.arrow import positions_in

    positions = positions_in(levels, texts)
    if len(others := np.flatnonzero(positions < 0)):
        keys = category_keys([texts[k] for k in others], match_case)
        from_last = positions_in(category_keys(levels, match_case)[::-1], keys)
        positions[others] = np.where(from_last < 0, -1, len(levels) - 1 - from_last)
    if numbers := {k: found for k in np.flatnonzero(positions < 0) if (found := _as_number(texts[k]))}:
        by_number = {_as_number(levels[k]): k for k in np.flatnonzero(may_be_values(levels))}
        positions[list(numbers)] = [by_number.get(number, -1) for number in numbers.values()]
    return positions


def _as_number(text: str) -> tuple[float, str] | None:
    found = read_number(text, ".") or read_number(text, ",")
    return found if found and abs(found[0]) < 2**53 else None
