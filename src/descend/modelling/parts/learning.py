"""Learn one design from all the parts: a LIBSVM layout, or a table's columns, scales and categories."""

import functools
import operator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from descend.files.examples import Examples, Places
from descend.files.opening import read_data
from descend.files.parts import Part
from descend.files.tables.spelling import Habits
from descend.files.text import NoRows
from descend.modelling.design.categories import Categories
from descend.modelling.design.kinds import is_quantity
from descend.modelling.design.learning import usual_spelling
from descend.modelling.design.numeric import Numeric
from descend.modelling.design.recipe import Recipe, recipe_for, spelling_of
from descend.modelling.design.summary import Summary
from descend.modelling.design.table import TableDesign
from descend.modelling.design.term import Encoder
from descend.modelling.options import Setup
from descend.modelling.parts.streaming import in_order, on_worker
from descend.modelling.predictor import Design
from descend.modelling.reading import layout_of, learn_layout, learn_table, rows_with_targets, summaries_of


def learn_from_parts(
    path: Path, parts: Any, setup: Setup
) -> tuple[Design, list[str], dict[str, list[str]], Recipe | None]:
    """The first part with rows says what kind they all are, and names the columns.

    Returns what `learn_table` does, and a table's recipe.
    """
    recipe = next(in_order(replace(parts, workers=1), _recipe, setup), None)
    if recipe is None:
        raise ValueError(f"{path} has no rows")
    if recipe == "libsvm":
        used = parts.total(_indices, setup).indices
        X = csr_array((np.ones(len(used)), used, [0, len(used)]), shape=(1, used.max(initial=0) + 1))
        return learn_layout(Examples(X, places=Places(path, range(1))), setup), [], {}, None
    columns = parts.total(_summaries, _reader(recipe, recipe.texts, {}), recipe, setup).columns
    if not columns:
        raise ValueError(f"{path}: the target {recipe.roles.target!r} is missing in every row")
    # One part may show that a column holds words, or how its dates are written, where another could not.
    wordy = {name for name, summary in columns.items() if summary.words or not is_quantity(summary)}
    if any(summary.habits != Habits() for summary in columns.values()) or any(
        columns[name].spellings.total() < columns[name].rows - columns[name].missing for name in wordy
    ):
        reader = _reader(recipe, recipe.texts | wordy, columns)
        columns = parts.total(_summaries, reader, recipe, setup).columns
    return *learn_table(path, columns, recipe, setup), recipe


@on_worker
def _recipe(part: Part, setup: Setup) -> list[Any]:
    rows = part.rows and part.rows[:1]
    try:
        source = read_data(part.path, layout_of(setup, rows=rows))
    except NoRows:
        return []
    return ["libsvm" if isinstance(source, Examples) else recipe_for(source, setup)]


@dataclass(frozen=True)
class _Indices:
    indices: np.ndarray

    def __add__(self, other: "_Indices") -> "_Indices":
        return _Indices(np.union1d(self.indices, other.indices))


@on_worker
def _indices(part: Part, setup: Setup) -> _Indices:
    try:
        source = read_data(part.path, layout_of(setup, rows=part.rows))
    except NoRows:
        return _Indices(np.empty(0, np.int32))
    if not isinstance(source, Examples):
        raise ValueError(f"{part.path} is a table, but the first part is a LIBSVM file")
    return _Indices(np.unique(source.X.indices))


def _reader(recipe: Recipe, as_text: set[str], seen: dict[str, Summary]) -> TableDesign:
    """A design that only finds and reads the columns, as the learnt one will."""
    encoders: list[Encoder] = [
        Categories(n, [], None) if n in as_text else Numeric(n, "", 0, 1, 0, False) for n in recipe.positions
    ]
    habits = {
        name: Habits(first_year=summary.habits.first_year) if summary.guessed else summary.habits
        for name, summary in seen.items()
    }
    spelling = usual_spelling(seen, recipe.spelling)
    return TableDesign(
        recipe.columns, recipe.has_header, spelling, recipe.roles, [], encoders, habits, literal=True
    )


@dataclass(frozen=True)
class _Summaries:
    columns: dict[str, Summary]

    def __add__(self, other: "_Summaries") -> "_Summaries":
        both = [own.columns for own in (self, other) if own.columns]
        names = self.columns or other.columns
        return _Summaries({name: functools.reduce(operator.add, (c[name] for c in both)) for name in names})


@on_worker
def _summaries(part: Part, reader: TableDesign, recipe: Recipe, setup: Setup) -> _Summaries:
    try:
        source = read_data(part.path, layout_of(setup, reader, part.rows))
    except NoRows:
        return _Summaries({})
    if isinstance(source, Examples):
        raise ValueError(f"{part.path} is a LIBSVM file, but the first part is a table")
    table = reader.read_cells(source, spelling_of(setup))
    source.cells.release()
    # Its notices are given when the part is prepared.
    table = table.take(rows_with_targets(table, reader.roles, lambda notice: None))
    if not len(table.places):
        return _Summaries({})
    return _Summaries(summaries_of(table.with_logarithms(recipe.logged), recipe))
