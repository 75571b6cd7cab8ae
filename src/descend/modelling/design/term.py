"""What every term of a table's model provides. A term is a run of features with one origin."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from msgspec import Struct
from scipy.sparse import csr_array

from descend.data.column_blocks import Bands, Codes
from descend.files.tables.table import Table
from descend.modelling.design.summary import Summary

# Gives one entry for each of some rows: its feature, counted within the term's own, and its value.
Slot = Callable[[slice], tuple[np.ndarray | int, np.ndarray]]
# In place of a feature: the level or bin that has none, and that the others are measured from.
BASELINE = -1
CONSTANT = -1  # likewise, the column of ones
MISSING_NAME = "(missing)"
# Judging, tuning and giving errors take matrices of this side. Larger ones cost more than most fits.
MOST_FEATURES = 1000
# Of an effect's slope, where the user wants it monotone.
Sign = Literal[-1, 0, 1]


class Entries(NamedTuple):
    """Of a matrix with a row for each of a term's features, and the row `CONSTANT`."""

    values: np.ndarray
    rows: np.ndarray
    columns: np.ndarray


class Term(Struct, frozen=True, tag_field="kind"):
    grouped: ClassVar[bool] = True  # under the group lasso, its features stand or fall together
    flexible: ClassVar[bool] = False  # a feature may rest on very few rows, and still reach new ones
    absorbed: ClassVar[bool] = False  # its features are fixed effects, which have no errors

    @property
    def columns(self) -> tuple[str, ...]:
        raise NotImplementedError

    @property
    def name(self) -> str:
        return ":".join(self.columns)

    @property
    def title(self) -> str:
        """Of its row in a summary, if it has one as a whole."""
        return self.name

    @property
    def is_curve(self) -> bool:
        """Whether its `unlisted` features are tested together. Without a penalty, each has its own error."""
        return False

    @property
    def unlisted(self) -> int:
        """So many of its first features have no row in a summary."""
        return 0

    @property
    def features(self) -> int:
        raise NotImplementedError

    def feature_name(self, feature: int) -> str:
        raise NotImplementedError

    def listed(self) -> list[int]:
        """The other features, and any baseline, in the order in which people expect them."""
        return list(range(self.unlisted, self.features))

    def blocks(self) -> np.ndarray:
        """For each feature, the number of its block, whose one l2 REML chooses; or -1 if it starts free."""
        return np.full(self.features, -1)

    @property
    def is_smoothed(self) -> bool:
        return bool(np.any(self.blocks() >= 0))

    def signs(self) -> np.ndarray:
        """For each feature, the sign to which a bound holds its coefficient, or 0."""
        return np.zeros(self.features)

    def encode(self, table: Table, notices: list[str]) -> Iterator[Slot | Codes | Bands | csr_array]:
        """Perhaps codes or a matrix, for its first features. Then a slot for each other entry."""
        raise NotImplementedError


@dataclass(frozen=True)
class TermSpec:
    """All that is settled about one column's term before its cells are seen."""

    column: str
    kind: type["Encoder"] | None  # None leaves it to the cells
    values: tuple[Any, ...]  # from `Encoder.checked_values`
    named: bool  # by some option, so that it is not taken for row numbers
    logged: bool
    match_case: bool
    standardize: bool
    intercept: bool  # the model has one
    unpenalised: bool  # by the user's choice
    smooth: bool = False  # numbers get a curve, if they can bear one
    sign: Sign = 0
    reference: str | None = None  # what the effects are to be measured from
    baseline: bool = False  # its features would otherwise repeat the intercept, or an earlier term


class Encoder(Term, frozen=True):
    """A term of one column. Its fields are what a model file stores of it."""

    column: str
    heading: ClassVar[str] = ""  # of its kind, in the notes on what was chosen
    reads_text: ClassVar[bool] = False
    needs_quantiles: ClassVar[bool] = False
    sums_to_one: ClassVar[bool] = True  # in each row, unless it has a baseline
    # The options that may name it too.
    modifiers: ClassVar[tuple[str, ...]] = ("unpenalised", "interact")

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column,)

    @classmethod
    def checked_values(cls, values: tuple[Any, ...]) -> tuple[Any, ...]:
        """What the user gave with the column."""
        return values

    @classmethod
    def why_shrunk(cls, summary: Summary, target: Summary) -> str:
        """In the default model. Without a reason, the term starts free."""
        return ""

    @classmethod
    def learn(cls, spec: TermSpec, summary: Summary) -> Self | str:
        """The term, or why the column is left out."""
        raise NotImplementedError

    def as_factor(self, other: "Encoder") -> Self:
        """What stands for it in its interaction with `other`."""
        return self

    def in_original_units(self) -> Entries:
        """Each column gives a feature as a sum of the plain ones: not standardised, and not steps."""
        return Entries(np.ones(self.features), np.arange(self.features), np.arange(self.features))

    def describe(self) -> str:
        """Its size, under its `heading`."""
        return f"{self.features:,}"

    def is_valid(self) -> bool:
        """Whether fields that a file gave are consistent."""
        return True


class Terms:
    """Where a design's terms lie among its features. Those of a LIBSVM file belong to no term."""

    terms: Sequence[Term] = ()

    @property
    def features(self) -> int:
        return self.spans[-1][1].stop if self.spans else 0

    @functools.cached_property
    def spans(self) -> list[tuple[Term, slice]]:
        """Each term, with its features."""
        ends = itertools.accumulate(term.features for term in self.terms)
        return [(term, slice(end - term.features, end)) for term, end in zip(self.terms, ends, strict=True)]

    def by_feature(self, value: Callable[[Term], Any], dtype: type = bool) -> np.ndarray:
        """What each term gives, for all its features or for each."""
        values: np.ndarray = np.zeros(self.features, dtype)
        for term, features in self.spans:
            values[features] = value(term)
        return values

    def level_groups(self) -> np.ndarray:
        """For each feature, the first of those that stand or fall with it, as a column's levels do."""
        groups = np.arange(self.features)
        for term, own in self.spans:
            if term.grouped:
                groups[own] = own.start
        return groups

    @functools.cached_property
    def absorbed(self) -> np.ndarray:
        return self.by_feature(lambda term: term.absorbed)

    @functools.cached_property
    def unlisted(self) -> np.ndarray:
        return self.by_feature(lambda term: np.arange(term.features) < term.unlisted)

    @functools.cached_property
    def curves(self) -> dict[str, np.ndarray]:
        """By its title, each one's features, without the flag for a missing value."""
        return {term.title: own.start + np.arange(term.unlisted) for term, own in self.spans if term.is_curve}


def slots_of(part: Slot | Codes | Bands) -> list[Slot]:
    if callable(part):
        return [part]
    if isinstance(part, Bands):
        part = Codes(np.arange(part.shape[0]), part.shape[0], part.expanded())
    codes, counted = np.maximum(part.codes, 0), part.codes >= 0
    if part.table is None:
        return [lambda rows: (codes[rows], counted[rows])]

    def slot(feature: int, values: np.ndarray) -> Slot:
        return lambda rows: (feature, values[codes[rows]] * counted[rows])

    return [slot(*column) for column in enumerate(part.table.T)]
