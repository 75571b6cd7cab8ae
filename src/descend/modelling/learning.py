"""From training data to a design, and to the rows that it gives.

A table is learnt in one way. Each part is read by `training_table` and summarised by `summaries_of`, and
`learn_table` takes the sum of the summaries. Data in memory is one part, and `parts/` handles many.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from descend.files.examples import Examples
from descend.files.flags import flag
from descend.files.tables.source import Source
from descend.files.tables.spelling import ColumnFormat
from descend.files.tables.table import Keys, Table, for_columns, read_columns
from descend.files.wording import Faults
from descend.modelling import labels
from descend.modelling.design.describing import describe_choices
from descend.modelling.design.kinds import is_identifier, is_numeric, is_quantity
from descend.modelling.design.learning import learn_design, usual_locale
from descend.modelling.design.libsvm import LibsvmLayout
from descend.modelling.design.matching import find_columns
from descend.modelling.design.recipe import ROLES, Recipe, recipe_for
from descend.modelling.design.row_numbers import check_unrelated, numbers_the_rows
from descend.modelling.design.summary import Summary, summarise
from descend.modelling.design.table import TableDesign
from descend.modelling.options import KEYS, Data, Notify, Setup
from descend.modelling.predictor import NO_HISTOGRAMS, Design
from descend.modelling.reading import check_magnitudes, layout_of, opened, report, rows_with_targets
from descend.modelling.splitting import check_keys, read_keys, split
from descend.modelling.weights import histograms_of

TABLE_OPTIONS = (*ROLES, *KEYS, "drop", "numeric", "log", "interact", "group_levels")


class Learnt(NamedTuple):
    """A design with the training data that gave it."""

    design: Design
    recipe: Recipe | None = None  # of a table
    notes: Sequence[str] = ()  # on the choices behind the design
    shrunk: Mapping[str, list[str]] = MappingProxyType({})  # as in `Choices`
    data: Examples = Examples(None)  # of data in parts, a few rows that stand for all the labels
    rows: int = 0
    held_out: Examples | None = None
    keys: Keys = MappingProxyType({})
    histograms: np.ndarray = NO_HISTOGRAMS
    # For data in parts: given the classes, what `LinearProblem` takes as X, with the targets inside.
    pieces: Callable[[np.ndarray | None], Any] | None = None


def learn_from(given: Data, setup: Setup, share: float | None, seed: int, notify: Notify) -> Learnt:
    """Of data in memory. A `share` of the rows is held out, and a table's design learns nothing from them."""
    source = opened(given, layout_of(setup))
    learn = _from_libsvm if isinstance(source, Examples) else _from_table
    learnt = learn(source, setup, share, seed, notify)
    check_magnitudes(learnt.data, learnt.design)
    return learnt._replace(rows=len(learnt.data.places))


def _from_libsvm(data: Any, setup: Setup, share: float | None, seed: int, notify: Notify) -> Learnt:
    layout = learn_layout(data, setup)
    data, held_out = layout.prepare(data)[0], None
    if share is not None:
        data, held_out = map(data.take, split(len(data.places), share, seed, {}))
    return Learnt(layout, data=data, held_out=held_out)


def _from_table(source: Any, setup: Setup, share: float | None, seed: int, notify: Notify) -> Learnt:
    recipe = recipe_for(source, setup)
    table, held_table = training_table(source, recipe, {}, notify), None
    if share is not None and len(table.places):
        table, held_table = map(table.take, split(len(table.places), share, seed, table.keys))
    summaries = summaries_of(table, recipe)
    learnt = learn_table(table.places.path, summaries, recipe, setup)
    design = learnt.design
    assert isinstance(design, TableDesign)

    settled = {encoder.column for encoder in design.encoders} | recipe.unnamed
    for name in (term.column for term in recipe.terms if term.column not in settled):
        if numbers_the_rows(name, summaries[name], has_name=True, is_alone=False):
            check_unrelated(name, table, recipe.roles.target)
    data = _labelled(design, table, setup, notify)
    held_out = None if held_table is None else _labelled(design, held_table, setup, notify)
    histograms = histograms_of(design, table, data)
    return learnt._replace(data=data, held_out=held_out, keys=table.keys, histograms=histograms)


def training_table(source: Source, recipe: Recipe, seen: Mapping[str, Summary], notify: Notify) -> Table:
    """One part's rows that have a target. `seen` is what an earlier reading of all parts found, if any."""
    wanted = find_columns(source, recipe.columns, recipe.has_header, recipe.roles.target, recipe.used)
    as_text = recipe.texts | {name for name, own in seen.items() if own.words or not is_quantity(own)}
    known = {
        name: ColumnFormat(first_year=own.format.first_year) if own.guessed else own.format
        for name, own in seen.items()
    }
    table = read_columns(source, wanted, as_text, recipe.locale, usual_locale(seen, recipe.locale), known)
    table = replace(table, keys=read_keys(source, table, recipe))
    report(table.places.path, source.notices, notify)
    source.cells.release()
    table = table.take(rows_with_targets(table, recipe.roles, notify))
    if not len(table.places):
        return table
    check_keys(table, recipe)
    _warn_of_totals(table, recipe.roles.target, notify)
    return table.with_logarithms(recipe.logged)


def summaries_of(table: Table, recipe: Recipe) -> dict[str, Summary]:
    """A weight that is missing or negative counts for nothing here. Preparing the rows reports it."""
    if not len(table.places):
        return {}
    factors = [own.by_row(own.values) for name, own in table.columns.items() if name in recipe.repeats]
    weights = np.prod(np.fmax(factors, 0.0), axis=0) if factors else None
    sampled = {
        term.column for term in recipe.terms if term.smooth or (term.kind and term.kind.needs_quantiles)
    }
    columns, rows = table.columns, len(table.places)
    return for_columns(lambda name: summarise(columns[name], name in sampled, weights), columns, rows)


def learn_table(path: Path | str, summaries: dict[str, Summary], recipe: Recipe, setup: Setup) -> Learnt:
    """As yet without its rows."""
    target = recipe.roles.target
    if not summaries:
        raise ValueError(f"{path}: the target {target!r} is missing in every row")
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
    return Learnt(choices.design, recipe, notes, choices.shrunk)


def learn_layout(data: Examples, setup: Setup) -> LibsvmLayout:
    if given := [name for name in TABLE_OPTIONS if getattr(setup, name)] + [
        term.kind for term in setup.terms
    ]:
        raise ValueError(f"{flag(given[0])} is for tables, and {data.places.path} is a LIBSVM file")
    return LibsvmLayout.learn(data, setup.zero_based)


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
    report(table.places.path, notices, notify)
    return data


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
