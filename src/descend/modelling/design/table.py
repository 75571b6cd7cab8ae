"""How a table's rows become a problem's, in training and ever after.

Applying a design depends on nothing but the rows given, so any part of a table can be prepared alone.
"""

import bisect
import functools
import operator
import pkgutil
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import scipy.sparse as sp
from msgspec import Struct, field
from msgspec.structs import asdict

from descend.files.examples import Examples
from descend.files.tables.column import Column
from descend.files.tables.source import Source
from descend.files.tables.spelling import MISSING, ColumnFormat, Locale, are_among
from descend.files.tables.table import Table, read_columns
from descend.files.wording import Faults, first_few
from descend.modelling.design.categories import Categories, positions_among
from descend.modelling.design.interactions import Interaction
from descend.modelling.design.matching import as_flags, as_levels, as_quantity, find_columns
from descend.modelling.design.matrix import feature_matrix
from descend.modelling.design.numeric import Numeric
from descend.modelling.design.term import CONSTANT, Encoder, Entries, Term, Terms
from descend.modelling.options import KINDS, Notify

MOST_NOTICES = 5
ENCODERS: dict[str, type[Encoder]] = {
    option: pkgutil.resolve_name(f"{__package__}.{kind.encoder}") for option, kind in KINDS.items()
}
if TYPE_CHECKING:
    AnyEncoder = Encoder
else:  # msgspec reads a union by its tags
    AnyEncoder = functools.reduce(operator.or_, ENCODERS.values(), Numeric)


class Roles(Struct, frozen=True):
    """The columns that are not features."""

    target: str
    weight: str | None = None
    offset: str | None = None
    exposure: str | None = None

    @property
    def names(self) -> list[str]:
        return [name for name in asdict(self).values() if name is not None]


class TableDesign(Struct, Terms, frozen=True, eq=False, dict=True, tag_field="kind", tag="table"):
    columns: list[str]  # all that the training table had, in order
    has_header: bool
    locale: Locale = field(name="spelling")
    roles: Roles
    labels: list[str]  # the target's categories, if it has words
    encoders: list[AnyEncoder]
    formats: dict[str, ColumnFormat] = field(default_factory=dict, name="habits")  # where cells showed any
    labels_match_case: bool = False
    durations: bool = True  # see `Layout`
    # The target is divided by the exposure, which weighs the row. Otherwise its logarithm is an offset.
    rates: bool = False
    interactions: list[tuple[str, str]] = []  # pairs of columns
    # Cells mean what their source declares. Models of formats 1 and 2 still take a frame's NA for missing,
    # MW for mW, 25% for 0.25 whatever training had, and a Parquet file's periods for plain counts.
    literal: bool = False
    # Without an intercept, one free column has a feature for every level. In interactions it has a baseline.
    contrast: AnyEncoder | None = None
    multilabel: ClassVar[bool] = False

    @functools.cached_property
    def terms(self) -> list[Encoder | Interaction]:  # type: ignore[override]
        factors = {encoder.column: encoder for encoder in self.encoders}
        factors |= {self.contrast.column: self.contrast} if self.contrast else {}
        return [*self.encoders, *(Interaction.of(factors[a], factors[b]) for a, b in self.interactions)]

    @property
    def exposure_is_offset(self) -> bool:
        return self.roles.exposure is not None and not self.rates

    @property
    def width(self) -> int:
        return self.features

    def feature_name(self, feature: int) -> str:
        """In the user's words, such as `age`, `kind=rare` or `25<=age<60`."""
        term, own = self.spans[bisect.bisect(self.spans, feature, key=lambda span: span[1].start) - 1]
        return term.feature_name(feature - own.start)

    def features_of(self, columns: Collection[str]) -> np.ndarray:
        """For each feature, whether it comes from these columns alone."""
        return self.by_feature(lambda term: all(name in columns for name in term.columns))

    def describe(self) -> str:
        roles = ", ".join(f"{role} {name}" for role, name in asdict(self.roles).items() if name)
        return f"{self.features:,} features from {len(self.encoders):,} columns; {roles}"

    @functools.cached_property
    def to_original_units(self) -> sp.csr_array:
        """The matrix that turns the coefficients, intercept last, into those of the plain columns."""
        return self.change_of_basis(lambda encoder: encoder.in_original_units())

    @np.errstate(all="ignore")
    def change_of_basis(self, entries_of: Callable[[Encoder], Entries]) -> sp.csr_array:
        """Of all terms and then the intercept, from that of each column."""
        firsts = {term.columns: own.start for term, own in self.spans}

        def placed(term: Term, rows: np.ndarray) -> np.ndarray:
            return np.where(rows == CONSTANT, self.features, firsts[term.columns] + rows)

        def product(term: Interaction) -> Entries:
            own = Entries(*(part[:, None] for part in entries_of(term.first)))
            other = entries_of(term.second)
            # A product with a constant is the other factor alone.
            rows = placed(term, own.rows * term.second.features + other.rows)
            rows = np.where(own.rows == CONSTANT, placed(term.second, other.rows), rows)
            rows = np.where(other.rows == CONSTANT, placed(term.first, own.rows), rows)
            columns = own.columns * (other.columns.max() + 1) + other.columns
            return Entries((own.values * other.values).ravel(), rows.ravel(), columns.ravel())

        parts, width = [], 0
        for term in self.terms:
            if isinstance(term, Interaction):
                values, rows, columns = product(term)
            else:
                values, rows, columns = entries_of(term)
                rows = placed(term, rows)
            parts.append((values, rows, width + columns))
            width += columns.max() + 1
        values, rows, columns = map(
            np.concatenate, zip(*parts, ([1.0], [self.features], [width]), strict=True)
        )
        return sp.csr_array((values, (rows, columns)), shape=(self.features + 1, width + 1))

    def read(self, source: Source, given: Locale) -> Table:
        """The model's columns, under their names and with their meanings in training."""
        needed = [*(encoder.column for encoder in self.encoders), *self.roles.names]
        optional = {self.roles.target, self.roles.weight, self.roles.exposure}
        wanted = find_columns(source, self.columns, self.has_header, self.roles.target, needed, optional)
        verbatim = {
            name for name, (levels, _) in self._levels.items() if are_among(levels, MISSING - {""}).any()
        }
        table = read_columns(
            source, wanted, self._as_text, given, self.locale, self.formats, verbatim, self.literal
        )
        if self.literal:
            table = Table(
                {name: self._matched(name, own) for name, own in table.columns.items()}, table.places
            )
        return table.with_logarithms(e.column for e in self.encoders if getattr(e, "logged", False))

    @functools.cached_property
    def _levels(self) -> dict[str, tuple[list[str], bool]]:
        """Of each column that has them, and whether their letter case counts."""
        levels = {e.column: (e.known, e.match_case) for e in self.encoders if isinstance(e, Categories)}
        return levels | ({self.roles.target: (self.labels, self.labels_match_case)} if self.labels else {})

    @functools.cached_property
    def _as_text(self) -> set[str]:
        """Even where new rows have only numerals."""
        return {*self._levels, *(e.column for e in self.encoders if e.reads_text)}

    def _matched(self, name: str, column: Column) -> Column:
        if name in self._levels:
            levels, match_case = self._levels[name]
            return as_flags(as_levels(column, levels, match_case), levels)
        if name in self._as_text:
            return column
        return as_quantity(replace(column, declared=False), self.formats.get(name, ColumnFormat()))

    def prepare(self, table: Table, notify: Notify) -> Examples:
        """The features and the offset, with notices of what was new."""
        notices = [f"{name} {column.remark}" for name, column in table.columns.items() if column.remark]
        with (faults := Faults()).noting():
            X = feature_matrix(self.terms, table, notices)
        with faults.noting():
            offset = None if self.roles.offset is None else _complete(table, self.roles.offset, "offset")
        faults.check()
        for text in first_few(notices, MOST_NOTICES, "such notice"):
            notify(f"{table.places.path}: {text}")
        return Examples(X, offset=offset, places=table.places)

    def exposure(self, table: Table) -> np.ndarray | None:
        """NaN where it is missing, and None if the model or the table has no such column."""
        name = self.roles.exposure
        if name is None or name not in table.columns:
            return None
        values = table.numbers(name)
        _require(table, name, values, ~(values < 0), "an exposure cannot be negative")
        return values

    def with_targets(self, data: Examples, table: Table) -> Examples:
        """Add what a fit or a score needs. Every row must have a target."""
        roles, weights, offset, faults = self.roles, None, data.offset, Faults()
        with faults.noting():
            if roles.weight in table.columns:
                weights = _complete(table, roles.weight, "weight")
                _require(table, roles.weight, weights, weights >= 0, "a weight cannot be negative")
        with faults.noting():
            if roles.exposure is not None:
                if roles.exposure not in table.columns:
                    raise ValueError(
                        f"{table.places.path} has no column {roles.exposure!r} with the exposure"
                    )
                exposure = _complete(table, roles.exposure, "exposure")
                _require(table, roles.exposure, exposure, exposure > 0, "an exposure must be above 0")
        with faults.noting():
            y = table.numbers(roles.target) if self.rates else self._targets(table)
        faults.check()
        if roles.exposure is not None and self.rates:
            y, weights = y / exposure, exposure * (1 if weights is None else weights)
        elif roles.exposure is not None:
            offset = np.log(exposure) + (0 if offset is None else offset)
        return replace(data, y=y, weights=weights, offset=offset)

    def _targets(self, table: Table) -> np.ndarray:
        column = table.columns[self.roles.target]
        is_number = ~np.isnan(column.values)
        if column.codes is None or (not self.labels and column.by_row(is_number).all()):
            return table.numbers(self.roles.target)
        positions = positions_among(self.labels, column.texts, self.labels_match_case)
        labels = np.array(column.texts, object)
        labels[positions >= 0] = np.array(self.labels, object)[positions[positions >= 0]]
        if not self.labels:
            labels[is_number] = column.values[is_number]
        return column.by_row(labels)


def _complete(table: Table, name: str, role: str) -> np.ndarray:
    values = table.numbers(name)
    if (missing := np.isnan(values)).any():
        raise table.places.error(int(missing.argmax()), f"the {role}, {name!r}, is missing")
    return values


def _require(table: Table, name: str, values: np.ndarray, valid: np.ndarray, rule: str) -> None:
    if not valid.all():
        row = int(valid.argmin())
        raise table.places.error(row, f"{name!r} is {values[row]:g}, but {rule}")
