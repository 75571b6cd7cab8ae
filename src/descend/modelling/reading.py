"""Read a file for training, or with the design that training gave."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import coo_array

from descend.data.checks import LARGEST_VALUE
from descend.data.column_blocks import Codes, ColumnBlocks
from descend.files.examples import Examples
from descend.files.flags import flag
from descend.files.opening import read_data
from descend.files.tables.source import Layout, Source, Texts
from descend.files.tables.spelling import Spelling
from descend.files.tables.table import Table, read_columns
from descend.files.wording import Faults, counted
from descend.modelling import labels
from descend.modelling.design.categories import Categories
from descend.modelling.design.describing import describe_choices
from descend.modelling.design.kinds import is_identifier, is_numeric
from descend.modelling.design.learning import learn_design
from descend.modelling.design.libsvm import LibsvmLayout
from descend.modelling.design.matrix import expanded
from descend.modelling.design.recipe import ROLES, Recipe, recipe_for, spelling_of
from descend.modelling.design.row_numbers import check_unrelated, numbers_the_rows
from descend.modelling.design.summary import Summary, summarise
from descend.modelling.design.table import Roles, TableDesign
from descend.modelling.options import KEYS, Data, Notify, Reading, Setup
from descend.modelling.predictor import Design
from descend.modelling.splitting import Keys, read_keys, split

TABLE_OPTIONS = (*ROLES, *KEYS, "drop", "numeric", "log", "interact", "group_levels")


class Learnt(NamedTuple):
    """Training data with the design that it gave."""

    design: Design
    data: Examples  # of data in parts, a few rows that stand for all the labels
    rows: int
    mass: float  # the sum of their weights
    notes: Sequence[str] = ()  # on the choices behind the design
    recipe: Recipe | None = None  # of a table
    shrunk: Mapping[str, list[str]] = MappingProxyType({})  # as in `Choices`
    held_out: Examples | None = None
    keys: Keys = MappingProxyType({})
    # For data in parts: given the classes, what `LinearProblem` takes as X, with the targets inside.
    pieces: Callable[[np.ndarray | None], Any] | None = None


class Prepared(NamedTuple):
    data: Examples  # of a table, without its targets
    table: Table | None = None
    kept: tuple[tuple[str, Texts], ...] = ()
    exposure: np.ndarray | None = None


def _opened(given: Data, layout: Layout) -> Examples | Source:
    if isinstance(given, Path):
        return read_data(given, layout)
    from descend.files.tables.frames import frame_source

    return frame_source(given)


def learn_from(given: Data, setup: Setup, share: float | None, seed: int, notify: Notify) -> Learnt:
    """A `share` of the rows is held out, and a table's design learns nothing from them."""
    source = _opened(given, layout_of(setup))
    if isinstance(source, Examples):
        return _learn_libsvm(source, setup, share, seed)
    path = source.places.path
    recipe = recipe_for(source, setup)
    table = read_columns(source, recipe.positions, recipe.texts, recipe.spelling, Spelling(), {})
    keys = read_keys(source, table, recipe)
    _report(path, source.notices, notify)
    source.cells.release()
    table, keys = _with_targets(table, keys, recipe, notify)
    _warn_of_totals(table, recipe.roles.target, notify)
    table, held_table = table.with_logarithms(recipe.logged), None
    if share is not None:
        kept, held = split(len(table.places), share, seed, keys)
        table, held_table, keys = table.take(kept), table.take(held), _taken(keys, kept)

    summaries = summaries_of(table, recipe)
    design, notes, shrunk = learn_table(path, summaries, recipe, setup)
    settled = {encoder.column for encoder in design.encoders} | recipe.unnamed
    for name in (term.column for term in recipe.terms if term.column not in settled):
        if numbers_the_rows(name, summaries[name], has_name=True, is_alone=False):
            check_unrelated(name, table, recipe.roles.target)
    data = _labelled(design, table, setup, notify)
    held_out = None if held_table is None else _labelled(design, held_table, setup, notify)
    return Learnt(design, data, len(data.y), mass_of(data), notes, recipe, shrunk, held_out, keys)


def summaries_of(table: Table, recipe: Recipe) -> dict[str, Summary]:
    """A weight that is missing or negative counts for nothing here. Preparing the rows reports it."""
    factors = [own.by_row(own.values) for name, own in table.columns.items() if name in recipe.repeats]
    weights = np.prod(np.fmax(factors, 0.0), axis=0) if factors else None
    sampled = {
        term.column for term in recipe.terms if term.smooth or (term.kind and term.kind.needs_quantiles)
    }
    return {name: summarise(own, name in sampled, weights) for name, own in table.columns.items()}


def mass_of(data: Examples) -> float:
    return float(data.X.shape[0] if data.weights is None else data.weights.sum())


def _taken(keys: Keys, rows: np.ndarray) -> Keys:
    return {option: own[rows] for option, own in keys.items()}


def learn_table(
    path: Path | str, summaries: dict[str, Summary], recipe: Recipe, setup: Setup
) -> tuple[TableDesign, list[str], dict[str, list[str]]]:
    """The design, notes on its choices, and the columns that the default model shrinks."""
    target = recipe.roles.target
    if setup.loss is None and not is_numeric(summaries[target]) and is_identifier(summaries[target]):
        raise ValueError(
            f"{path}: most rows have a text of their own in the target {target!r}, like an identifier; "
            f"choose another with {flag('target')} or, "
            f"if they are classes, give {flag('loss', 'multinomial')}"
        )
    choices = learn_design(summaries, recipe)
    notes = describe_choices(choices, summaries, recipe)
    if not choices.design.features:
        raise ValueError("\n".join([f"{path} has no column left to predict {target!r} from", *notes]))
    if not recipe.has_header:
        notes.insert(0, f"no header, so the columns are column1 to column{len(recipe.columns)}")
    return choices.design, notes, choices.shrunk


def read_prepared(
    given: Data,
    design: Design,
    reading: Reading,
    notify: Notify,
    keep: Sequence[str] = (),
    rows: range | None = None,
) -> Prepared:
    source = _opened(given, layout_of(reading, design, rows))
    path = source.places.path
    if isinstance(source, Examples) and isinstance(design, LibsvmLayout):
        if keep:
            raise ValueError(f"{flag('keep')} is for tables, and {path} is a LIBSVM file")
        data, notices = design.prepare(source)
        _report(path, notices, notify)
        return Prepared(data)
    if isinstance(source, Examples):
        raise ValueError(f"{path} is a LIBSVM file, but the model is for a table")
    if isinstance(design, LibsvmLayout):
        raise ValueError(f"{path} is a table, but the model is for LIBSVM files")
    names = source.find_all(keep, "keep")
    kept = tuple((name, source.cells.texts(source.names.index(name))) for name in names)
    table = design.read(source, spelling_of(reading))
    _report(path, source.notices, notify)
    source.cells.release()
    data, notices = design.prepare(table)
    _report(path, notices, notify)
    return Prepared(data, table, kept, design.exposure(table))


def scored_rows(prepared: Prepared, design: Design, notify: Notify) -> Examples | None:
    """The rows that have a target, if any do."""
    data, table = prepared.data, prepared.table
    if table is None or isinstance(design, LibsvmLayout):
        return None if data.y is None else data
    if design.roles.target not in table.columns:
        return None
    rows = rows_with_targets(table, design.roles, notify, bool(design.labels), "of the score ")
    return design.with_targets(data.take(rows), table.take(rows)) if len(rows) else None


def check_magnitudes(data: Examples, design: Design) -> None:
    """The problem would refuse these too, but not by their place in the file."""
    if _largest(data.X) > LARGEST_VALUE:
        entries = coo_array(expanded(data.X))
        k = np.abs(entries.data).argmax()
        cause = f"{entries.data[k]:g} is beyond the limit of {LARGEST_VALUE:g}"
        raise data.places.error(entries.row[k], f"{cause}, in feature {design.feature_name(entries.col[k])}")


def _largest(X: Any) -> float:
    if isinstance(X, ColumnBlocks):
        return max(map(_largest, X.blocks))
    if isinstance(X, Codes):
        return 1.0 if X.table is None else _largest(X.table)
    values = X if isinstance(X, np.ndarray) else X.data
    return max(values.max(initial=0), -values.min(initial=0))


def _labelled(design: TableDesign, table: Table, setup: Setup, notify: Notify) -> Examples:
    """The faults of the features and of the target are reported together."""
    data, notices = Examples(None, places=table.places), list[str]()
    with (faults := Faults()).noting():
        data, notices = design.prepare(table)
    with faults.noting():
        data = design.with_targets(data, table)
        if faults.lines and setup.loss is None:
            labels.default_loss(data, len(table.places))
    faults.check()
    _report(table.places.path, notices, notify)
    return data


def _report(path: Path | str, notices: list[str], notify: Notify) -> None:
    for text in notices:
        notify(f"{path}: {text}")


def learn_layout(data: Examples, setup: Setup) -> LibsvmLayout:
    if given := [name for name in TABLE_OPTIONS if getattr(setup, name)] + [
        term.kind for term in setup.terms
    ]:
        raise ValueError(f"{flag(given[0])} is for tables, and {data.places.path} is a LIBSVM file")
    return LibsvmLayout.learn(data, setup.zero_based)


def _learn_libsvm(data: Examples, setup: Setup, share: float | None, seed: int) -> Learnt:
    layout = learn_layout(data, setup)
    data, _ = layout.prepare(data)
    held_out = None
    if share is not None:
        data, held_out = map(data.take, split(len(data.places), share, seed, {}))
    return Learnt(layout, data, len(data.places), mass_of(data), held_out=held_out)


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


def _with_targets(table: Table, keys: Keys, recipe: Recipe, notify: Notify) -> tuple[Table, Keys]:
    rows = rows_with_targets(table, recipe.roles, notify)
    if not len(rows):
        raise ValueError(f"{table.places.path}: the target {recipe.roles.target!r} is missing in every row")
    table, keys = table.take(rows), _taken(keys, rows)
    for option, own in keys.items():
        if (missing := np.isnan(own)).any():
            raise table.places.error(
                int(missing.argmax()), f"{recipe.keys[option]!r} is missing, which {flag(option)} needs"
            )
        if own.min() == own.max():
            raise ValueError(f"{flag(option)}: {recipe.keys[option]!r} is the same in every row")
    return table, keys


@np.errstate(all="ignore")
def _warn_of_totals(table: Table, target: str, notify: Notify) -> None:
    """A row of totals that nothing marks as one would outweigh the rest."""
    values, places = table.columns[target].by_row(table.columns[target].values), table.places
    for row, rest in ((0, values[1:]), (-1, values[:-1])):
        is_sum = np.isclose(values[row], rest.sum(), rtol=1e-6, atol=0)
        if is_sum and np.count_nonzero(rest) > 4 and abs(values[row]) > 2 * np.abs(rest).max():
            notify(
                f"warning: {places.name(row)}: {target} is the sum of "
                "all the others; if this is a row of totals, delete it"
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
