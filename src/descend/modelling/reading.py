"""Read a file or a frame with the design that training gave."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from descend.files.examples import Examples
from descend.files.flags import flag
from descend.files.opening import read_data
from descend.files.tables.source import Layout, Source, Texts
from descend.files.tables.table import Table
from descend.files.wording import counted
from descend.modelling.design.categories import Categories
from descend.modelling.design.libsvm import LibsvmLayout
from descend.modelling.design.recipe import locale_of
from descend.modelling.design.table import Roles, TableDesign
from descend.modelling.options import Data, Notify, Reading
from descend.modelling.predictor import Design


class Prepared(NamedTuple):
    data: Examples  # of a table, without its targets
    table: Table | None = None
    kept: tuple[tuple[str, Texts], ...] = ()
    exposure: np.ndarray | None = None


def opened(given: Data, layout: Layout) -> Examples | Source:
    if isinstance(given, Path):
        return read_data(given, layout)
    from descend.files.tables.frames import frame_source

    return frame_source(given)


def opened_for(given: Data, layout: Layout, is_table: bool, because: str) -> Any:
    source = opened(given, layout)
    if isinstance(source, Source) != is_table:
        kinds = "a table", "a LIBSVM file"
        raise ValueError(f"{source.places.path} is {kinds[is_table]}, but {because} {kinds[not is_table]}")
    return source


def read_table(source: Source, design: TableDesign, reading: Reading, notify: Notify) -> Table:
    table = design.read(source, locale_of(reading))
    report(source.places.path, source.notices, notify)
    source.release()
    return table


def read_prepared(
    given: Data,
    design: Design,
    reading: Reading,
    notify: Notify,
    keep: Sequence[str] = (),
    rows: range | None = None,
) -> Prepared:
    source = opened_for(
        given, layout_of(reading, design, rows), isinstance(design, TableDesign), "the model is for"
    )
    if isinstance(design, LibsvmLayout):
        if keep:
            raise ValueError(f"{flag('keep')} is for tables, and {source.places.path} is a LIBSVM file")
        return Prepared(design.prepare(source, notify))
    kept = tuple(
        (name, source.cells[source.names.index(name)].texts()) for name in source.find_all(keep, "keep")
    )
    table = read_table(source, design, reading, notify)
    return Prepared(design.prepare(table, notify), table, kept, design.exposure(table))


def scored_rows(prepared: Prepared, design: Design, notify: Notify) -> Examples | None:
    """The rows that have a target, if any do."""
    data, table = prepared.data, prepared.table
    if table is None or isinstance(design, LibsvmLayout):
        return None if data.y is None else data
    if design.roles.target not in table.columns:
        return None
    rows = rows_with_targets(table, design.roles, notify, bool(design.labels), "of the score ")
    return design.with_targets(data.take(rows), table.take(rows)) if len(rows) else None


def report(path: Path | str, notices: list[str], notify: Notify) -> None:
    for text in notices:
        notify(f"{path}: {text}")


def layout_of(reading: Reading, design: Design | None = None, rows: range | None = None) -> Layout:
    separator = reading.separator
    separator = {"tab": "\t", "\\t": "\t", "space": " "}.get((separator or "").lower(), separator)
    if separator is not None and (len(separator.encode()) != 1 or separator in '"\r\n'):
        raise ValueError(f"{flag('separator')} must be one character, 'tab' or 'space', not {separator!r}")
    layout = Layout(reading.encoding, reading.header, separator, reading.sheet, rows)
    if not isinstance(design, TableDesign):
        return replace(layout, multilabel=design is not None and design.multilabel)
    levels = [level for e in design.encoders if isinstance(e, Categories) for level in e.known]
    return replace(
        layout,
        expected=design.columns,
        had_header=design.has_header,
        categories=levels + design.labels,
        durations=design.durations,
        literal=design.literal,
    )


def rows_with_targets(
    table: Table, roles: Roles, notify: Notify, has_labels: bool = False, of: str = ""
) -> np.ndarray:
    target, places = table.columns[roles.target], table.places
    absent, is_word = target.by_row(target.is_missing), target.by_row(target.is_word)
    no_number = target.by_row(np.isnan(target.values))
    if not has_labels and np.count_nonzero(~no_number) > np.count_nonzero(is_word):
        absent = no_number & ~is_word  # dashes too
    unusable = {f"with no {roles.target}": absent}
    if roles.exposure in table.columns:
        unexposed = (table.numbers(roles.exposure) == 0) & (target.by_row(target.values) == 0)
        unusable["with no exposure and a target of 0"] = unexposed
    for why, rows in unusable.items():
        if rows.any() and not rows.all():
            first = f"{places.word} {places.numbers[int(rows.argmax())]}"
            notify(f"{places.path}: left out {of}{counted(rows.sum(), 'row')} {why}, first in {first}")
    return np.flatnonzero(~np.any(list(unusable.values()), axis=0))
