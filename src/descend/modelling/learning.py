"""From training data to a design, and to the rows that it gives.

A table is learnt in one way. Each part is read by `training_table` and summarised by `summaries_of`, and
`learn_table` takes the sum of the summaries. Then `labelled` prepares each part. Data in memory is one part,
and `parts/` handles many.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import coo_array

from descend.data.checks import LARGEST_VALUE
from descend.data.column_blocks import Bands, Codes, ColumnBlocks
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
from descend.modelling.design.matrix import expanded
from descend.modelling.design.recipe import ROLES, Recipe, recipe_for
from descend.modelling.design.row_numbers import check_unrelated, numbers_the_rows
from descend.modelling.design.summary import Summary, summarise
from descend.modelling.design.table import TableDesign
from descend.modelling.options import KEYS, Data, Notify, Setup
from descend.modelling.predictor import NO_HISTOGRAMS, Design
from descend.modelling.reading import layout_of, opened, report, rows_with_targets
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
    rows: Any = source
    if isinstance(source, Examples):
        learnt = Learnt(learn_layout(source, setup))
        rows, held_out = _split(rows, share, seed, {})
    else:
        recipe = recipe_for(source, setup)
        rows = training_table(source, recipe, {}, notify)
        rows, held_out = _split(rows, share, seed, rows.keys)
        learnt = _from_table(rows, recipe, setup)
    data = labelled(learnt.design, rows, setup, notify)
    held_out = held_out and labelled(learnt.design, held_out, setup, notify)
    histograms = histograms_of(learnt.design, rows, data)
    return learnt._replace(data=data, rows=len(data.places), held_out=held_out, histograms=histograms)


def _split(rows: Any, share: float | None, seed: int, keys: Keys) -> tuple[Any, Any]:
    if share is None or not len(rows.places):
        return rows, None
    fitted, held_out = split(len(rows.places), share, seed, keys)
    return rows.take(fitted), rows.take(held_out)


def _from_table(table: Table, recipe: Recipe, setup: Setup) -> Learnt:
    summaries = summaries_of(table, recipe)
    learnt = learn_table(table.places.path, summaries, recipe, setup)
    settled = {term.name for term in learnt.design.terms} | recipe.unnamed
    for name in (term.column for term in recipe.terms if term.column not in settled):
        if numbers_the_rows(name, summaries[name], has_name=True, is_alone=False):
            check_unrelated(name, table, recipe.roles.target)
    return learnt._replace(keys=table.keys)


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
    source.release()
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
    given = [name for name in TABLE_OPTIONS if getattr(setup, name)] + [term.kind for term in setup.terms]
    if given:
        raise ValueError(f"{flag(given[0])} is for tables, and {data.places.path} is a LIBSVM file")
    return LibsvmLayout.learn(data, setup.zero_based)


def labelled(design: Design, rows: Any, setup: Setup, notify: Notify) -> Examples:
    """Of a `Table` whose rows all have a target, or a LIBSVM file's `Examples`.

    The faults of the features and of the target are reported together.
    """
    data = Examples(None, places=rows.places)
    with (faults := Faults()).noting():
        data = design.prepare(rows, notify)
    if isinstance(design, TableDesign):
        with faults.noting():
            data = design.with_targets(data, rows)
            if faults.lines and setup.loss is None:
                labels.default_loss(data, len(rows.places))
    faults.check()
    _check_magnitudes(data, design)
    return data


def _check_magnitudes(data: Examples, design: Design) -> None:
    """The problem would refuse these too, but not by their place in the file."""
    if _largest(data.X) > LARGEST_VALUE:
        entries = coo_array(expanded(data.X))
        k = np.abs(entries.data).argmax()
        cause = f"{entries.data[k]:g} is beyond the limit of {LARGEST_VALUE:g}"
        raise data.places.error(entries.row[k], f"{cause}, in feature {design.feature_name(entries.col[k])}")


def _largest(X: Any) -> float:
    if isinstance(X, ColumnBlocks):
        return max(map(_largest, X.blocks))
    if isinstance(X, Codes | Bands):
        return 1.0 if X.table is None else _largest(X.table)
    values = X if isinstance(X, np.ndarray) else X.data
    return max(values.max(initial=0), -values.min(initial=0))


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
