"""Training data in parts: add up what each shows of the design, prepare each once, and agree the labels."""

import functools
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from dask.sizeof import sizeof
from scipy.sparse import csr_array

from descend.data.checks import MAX_CLASSES
from descend.data.chunked.pieces import Piece
from descend.files.examples import Examples, Places
from descend.files.opening import read_data
from descend.files.parts import Part
from descend.files.tables.spelling import ColumnFormat
from descend.files.text import NoRows
from descend.modelling import labels
from descend.modelling.design.kinds import is_quantity
from descend.modelling.design.matrix import expanded
from descend.modelling.design.recipe import Recipe, recipe_for
from descend.modelling.design.summary import Summary
from descend.modelling.design.table import TableDesign
from descend.modelling.learning import (
    Learnt,
    labelled,
    learn_layout,
    learn_table,
    summaries_of,
    training_table,
)
from descend.modelling.options import Notify, Setup
from descend.modelling.parts.streaming import in_order, on_worker, report
from descend.modelling.predictor import Design
from descend.modelling.reading import layout_of, opened_for, read_table, rows_with_targets
from descend.modelling.weights import histograms_of, merged


@dataclass(frozen=True)
class _Survey:
    columns: dict[str, Summary] = field(default_factory=dict)
    indices: np.ndarray = field(default_factory=lambda: np.empty(0, np.int32))

    def __add__(self, other: "_Survey") -> "_Survey":
        both = {name: own + other.columns[name] for name, own in self.columns.items() if other.columns}
        return _Survey(both or self.columns or other.columns, np.union1d(self.indices, other.indices))


def learn_from_parts(path: Path, parts: Any, setup: Setup, notify: Notify) -> Learnt:
    learnt = _design(path, parts, setup)
    chunks = parts.map(_labelled, learnt.design, setup).kept(spill=True)
    lengths, found, notices, histograms = chunks.total(_overview)
    report(notices, notify)
    X = csr_array((len(found.y), learnt.design.features))
    offset = np.zeros(len(found.y)) if setup.offset else None
    witnesses = Examples(X, found.y, found.weights, offset, _Scattered(path, found.places))
    pieces = functools.partial(chunks.select(np.flatnonzero(lengths)).map, _piece)
    return learnt._replace(data=witnesses, rows=sum(lengths), histograms=merged(histograms), pieces=pieces)


def _design(path: Path, parts: Any, setup: Setup) -> Learnt:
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
        source = opened_for(part.path, layout, recipe is not None, "the first part is")
    except NoRows:
        return _Survey()
    if not recipe:
        return _Survey(indices=np.unique(source.X.indices))
    # Its notices are given when the part is prepared.
    return _Survey(summaries_of(training_table(source, recipe, seen, lambda notice: None), recipe))


class _Scattered(Places):
    """Rows from several files. Each of `numbers` spells out a whole place."""

    def name(self, row: int) -> str:
        return str(self.numbers[row])


@dataclass(frozen=True)
class _Witnesses:
    """A few rows whose labels call for the same loss, classes and complaints as all the rows' would."""

    y: np.ndarray
    places: np.ndarray
    weights: np.ndarray  # those of one label add up to the weight of all its rows

    def __add__(self, other: "_Witnesses") -> "_Witnesses":
        y, places, weights = map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True))
        if not len(y):
            return self
        rows = _telling_rows(y, codes := labels.encode(y)[1])
        return _Witnesses(y[rows], places[rows], _shared_weights(codes, weights, rows))


def _shared_weights(codes: np.ndarray, weights: np.ndarray | None, rows: np.ndarray) -> np.ndarray:
    return np.bincount(codes, weights)[codes[rows]] / np.bincount(codes[rows])[codes[rows]]


def _telling_rows(y: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """The first and last row with each of the lowest labels and with the highest, and the first word."""
    rows = np.flatnonzero((codes <= MAX_CLASSES) | (codes == codes.max()))
    ends = [order[np.unique(codes[order], return_index=True)[1]] for order in (rows, rows[::-1])]
    return np.unique([*np.concatenate(ends), labels.first_word(y) if y.dtype == object else 0])


@dataclass(frozen=True)
class _Labelled:
    data: Examples  # whose y holds positions among the part's own labels
    own_labels: np.ndarray
    witnesses: _Witnesses
    notices: list[str]
    histograms: np.ndarray

    def __sizeof__(self) -> int:
        return sizeof([self.data.X, self.data.y, self.data.weights, self.data.offset, self.own_labels])


@on_worker
def _labelled(part: Part, design: Design, setup: Setup) -> _Labelled | None:
    notices: list[str] = []
    try:
        found: Any = read_data(part.path, layout_of(setup, design, part.rows))
    except NoRows:
        return None
    if isinstance(design, TableDesign):
        found = read_table(found, design, setup, notices.append)
        found = found.take(rows_with_targets(found, design.roles, notices.append, bool(design.labels)))
        if not len(found.places):
            return None
    data = labelled(design, found, setup, notices.append)
    if labels.are_lists(data.y):
        raise ValueError(f"{part.path} has lists of labels, which need one file that fits in memory")
    own_labels, codes = labels.encode(y := labels.given_labels(data))
    rows, places = _telling_rows(y, codes), data.places
    spelt = np.array([places.name(row) for row in rows], object)
    witnesses = _Witnesses(y[rows], spelt, _shared_weights(codes, data.weights, rows))
    histograms = histograms_of(design, found, data)
    return _Labelled(replace(data, X=expanded(data.X), y=codes), own_labels, witnesses, notices, histograms)


def _overview(part: _Labelled | None) -> tuple[list[int], _Witnesses, list[str], list[np.ndarray]]:
    if part is None:
        return [0], _Witnesses(np.empty(0), np.empty(0, object), np.empty(0)), [], []
    return [len(part.data.places)], part.witnesses, part.notices, [part.histograms]


def _piece(part: _Labelled, classes: np.ndarray | None) -> Piece:
    data, own = part.data, part.own_labels
    targets = own if classes is None else labels.match_classes(own, classes)[0]
    place = f"in {data.places.path} from {data.places.word} {data.places.numbers[0]}"
    return Piece(place, data.X, targets[data.y], data.weights, data.offset)
