"""Add up what each part shows of the design: its LIBSVM indices, or the summaries of its columns."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from descend.files.examples import Examples, Places
from descend.files.opening import read_data
from descend.files.parts import Part
from descend.files.tables.spelling import ColumnFormat
from descend.files.text import NoRows
from descend.modelling.design.kinds import is_quantity
from descend.modelling.design.recipe import Recipe, recipe_for
from descend.modelling.design.summary import Summary
from descend.modelling.learning import Learnt, learn_layout, learn_table, summaries_of, training_table
from descend.modelling.options import Setup
from descend.modelling.parts.streaming import in_order, on_worker
from descend.modelling.reading import layout_of


@dataclass(frozen=True)
class _Survey:
    columns: dict[str, Summary] = field(default_factory=dict)
    indices: np.ndarray = field(default_factory=lambda: np.empty(0, np.int32))

    def __add__(self, other: "_Survey") -> "_Survey":
        both = {name: own + other.columns[name] for name, own in self.columns.items() if other.columns}
        return _Survey(both or self.columns or other.columns, np.union1d(self.indices, other.indices))


def learn_from_parts(path: Path, parts: Any, setup: Setup) -> Learnt:
    """The first part with rows says what kind they all are, and names the columns."""
    for recipe in in_order(replace(parts, workers=1), _recipe, setup):
        found = parts.total(_survey, recipe, {}, setup)
        if recipe is None:
            used = found.indices
            X = csr_array((np.ones(len(used)), used, [0, len(used)]), shape=(1, used.max(initial=0) + 1))
            return Learnt(learn_layout(Examples(X, places=Places(path, range(1))), setup))
        if any(map(_may_be_misread, found.columns.values())):
            found = parts.total(_survey, recipe, found.columns, setup)
        return learn_table(path, found.columns, recipe, setup)
    raise ValueError(f"{path} has no rows")


def _may_be_misread(summary: Summary) -> bool:
    """One part may show that a column holds words, or how its dates are written, where another could not."""
    partly_as_numbers = summary.spellings.total() < summary.rows - summary.missing
    return summary.format != ColumnFormat() or (
        partly_as_numbers and (summary.words > 0 or not is_quantity(summary))
    )


@on_worker
def _recipe(part: Part, setup: Setup) -> list[Recipe | None]:
    """None for a LIBSVM file."""
    try:
        source = read_data(part.path, layout_of(setup, rows=part.rows and part.rows[:1]))
    except NoRows:
        return []
    return [None if isinstance(source, Examples) else recipe_for(source, setup)]


@on_worker
def _survey(part: Part, recipe: Recipe | None, seen: dict[str, Summary], setup: Setup) -> _Survey:
    layout = layout_of(setup, rows=part.rows)
    if recipe:
        layout = replace(layout, expected=recipe.columns, had_header=recipe.has_header)
    try:
        source = read_data(part.path, layout)
    except NoRows:
        return _Survey()
    if isinstance(source, Examples):
        if recipe:
            raise ValueError(f"{part.path} is a LIBSVM file, but the first part is a table")
        return _Survey(indices=np.unique(source.X.indices))
    if not recipe:
        raise ValueError(f"{part.path} is a table, but the first part is a LIBSVM file")
    # Its notices are given when the part is prepared.
    return _Survey(summaries_of(training_table(source, recipe, seen, lambda notice: None), recipe))
