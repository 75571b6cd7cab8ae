"""How a table's rows become a problem's, in training and ever after.

Applying a design depends on nothing but the rows given, so any part of a table can be prepared alone.
"""

import bisect
import functools
import itertools
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from typing import Any, ClassVar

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
from descend.modelling.design.registry import AnyEncoder
from descend.modelling.design.term import BASELINE, Encoder, Term

MOST_NOTICES = 5


class Roles(Struct, frozen=True):
    """The columns that are not features."""

    target: str
    weight: str | None = None
    offset: str | None = None
    exposure: str | None = None

    @property
    def names(self) -> list[str]:
        return [name for name in asdict(self).values() if name is not None]


class TableDesign(Struct, frozen=True, eq=False, dict=True, tag_field="kind", tag="table"):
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
    def terms(self) -> list[Term]:
        factors = {encoder.column: encoder for encoder in self.encoders}
        factors |= {self.contrast.column: self.contrast} if self.contrast else {}
        return [*self.encoders, *(Interaction.of(factors[a], factors[b]) for a, b in self.interactions)]

    @functools.cached_property
    def starts(self) -> list[int]:
        """Each term's first feature, and then the number of features."""
        return [0, *itertools.accumulate(term.features for term in self.terms)]

    @property
    def features(self) -> int:
        return self.starts[-1]

    @property
    def width(self) -> int:
        return self.features

    def feature_name(self, feature: int) -> str:
        """In the user's words, such as `age`, `kind=rare` or `25<=age<60`."""
        k = bisect.bisect(self.starts, feature) - 1
        return self.terms[k].feature_name(feature - self.starts[k])

    def listed(self, terms: Iterable[int] | None = None) -> Iterator[tuple[str, int]]:
        """Each feature's name and number, or a baseline's name and BASELINE, in the order for people."""
        for position in range(len(self.terms)) if terms is None else terms:
            term, first = self.terms[position], self.starts[position]
            yield from ((term.feature_name(k), k if k == BASELINE else first + k) for k in term.listed())

    def features_of(self, columns: Collection[str]) -> np.ndarray:
        """For each feature, whether it comes from these columns alone."""
        origins = [*([encoder.column] for encoder in self.encoders), *self.interactions]
        return np.repeat([all(name in columns for name in names) for names in origins], np.diff(self.starts))

    def level_groups(self) -> np.ndarray:
        """For each feature, the first of those that stand or fall with it, as a column's levels do."""
        sizes = np.diff(self.starts)
        grouped = np.repeat([term.grouped for term in self.terms], sizes)
        return np.where(grouped, np.repeat(self.starts[:-1], sizes), np.arange(self.features))

    def describe(self) -> str:
        roles = ", ".join(f"{role} {name}" for role, name in asdict(self.roles).items() if name)
        return f"{self.features:,} features from {len(self.encoders):,} columns; {roles}"

    @functools.cached_property
    @np.errstate(all="ignore")
    def to_original_units(self) -> sp.csr_array:
        """The matrix that turns the coefficients, intercept last, into those of the plain columns."""
        firsts = {encoder.column: first for encoder, first in zip(self.encoders, self.starts, strict=False)}
        scale, shift = np.hstack([encoder.standardisation() for encoder in self.encoders])
        alone, intercept = np.arange(len(scale)), self.features
        entries: list[tuple[Any, ...]] = [
            (scale, alone, alone),
            (shift, intercept, alone),
            (np.ones(1), intercept, intercept),
        ]
        for term, first in zip(self.terms, self.starts, strict=False):
            if isinstance(term, Encoder) and (steps := term.steps()) is not None:
                entries.append((1.0, *first + np.array(np.nonzero(steps - np.eye(len(steps))))))
            if not isinstance(term, Interaction):
                continue
            (scale_a, shift_a), (scale_b, shift_b) = (
                term.first.standardisation(),
                term.second.standardisation(),
            )
            products = first + np.arange(len(scale_a) * len(scale_b)).reshape(len(scale_a), -1)
            entries.append((np.outer(scale_a, scale_b), products, products))
            # A product with a centred column holds the other column alone too.
            if shift_b.any():
                alone = firsts[term.first.column] + np.arange(len(scale_a))
                entries.append((np.outer(scale_a, shift_b), alone[:, None], products))
            if shift_a.any():
                alone = firsts[term.second.column] + np.arange(len(scale_b))
                entries.append((np.outer(shift_a, scale_b), alone, products))
                entries.append((np.outer(shift_a, shift_b), intercept, products))
        values, rows, columns = np.hstack(
            [np.reshape(np.broadcast_arrays(*entry), (3, -1)) for entry in entries]
        )
        return sp.csr_array((values, (rows.astype(int), columns.astype(int))), shape=(intercept + 1,) * 2)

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

    def prepare(self, table: Table) -> tuple[Examples, list[str]]:
        """The features and the offset, with notices of what was new."""
        notices = [f"{name} {column.remark}" for name, column in table.columns.items() if column.remark]
        with (faults := Faults()).noting():
            X = feature_matrix(self.terms, table, notices)
        with faults.noting():
            offset = None if self.roles.offset is None else _complete(table, self.roles.offset, "offset")
        faults.check()
        data = Examples(X, offset=offset, places=table.places)
        return data, first_few(notices, MOST_NOTICES, "such notice")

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
