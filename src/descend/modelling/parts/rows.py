"""Prepare every part once, and agree the labels over them all."""

import functools
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from dask.sizeof import sizeof
from scipy.sparse import csr_array

from descend.data.checks import MAX_CLASSES
from descend.data.chunked.pieces import Piece
from descend.files.examples import Examples, Places
from descend.files.parts import Part
from descend.files.text import NoRows
from descend.modelling import labels
from descend.modelling.design.matrix import expanded
from descend.modelling.design.table import TableDesign
from descend.modelling.learning import Learnt
from descend.modelling.options import Notify, Setup
from descend.modelling.parts.learning import learn_from_parts
from descend.modelling.parts.streaming import on_worker, report
from descend.modelling.predictor import Design
from descend.modelling.reading import check_magnitudes, read_prepared, scored_rows
from descend.modelling.weights import histograms_of, merged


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
    histograms: list[np.ndarray]  # one, for a table

    def __sizeof__(self) -> int:
        return sizeof([self.data.X, self.data.y, self.data.weights, self.data.offset, self.own_labels])


@on_worker
def _labelled(part: Part, design: Design, setup: Setup) -> _Labelled | None:
    notices: list[str] = []
    try:
        prepared = read_prepared(part.path, design, setup, notices.append, rows=part.rows)
        data = scored_rows(prepared, design, notices.append)
    except NoRows:
        return None
    if data is None and prepared.table is not None:
        return None
    data = data or prepared.data
    check_magnitudes(data, design)
    if labels.are_lists(data.y):
        raise ValueError(f"{part.path} has lists of labels, which need one file that fits in memory")
    own_labels, codes = labels.encode(y := labels.given_labels(data))
    rows, places = _telling_rows(y, codes), data.places
    spelt = np.array([places.name(row) for row in rows], object)
    witnesses = _Witnesses(y[rows], spelt, _shared_weights(codes, data.weights, rows))
    histograms = []
    if isinstance(design, TableDesign) and (table := prepared.table):
        scored = np.flatnonzero(np.isin(table.places.numbers, places.numbers))
        histograms = [histograms_of(design, table.take(scored), data)]
    return _Labelled(replace(data, X=expanded(data.X), y=codes), own_labels, witnesses, notices, histograms)


def _overview(part: _Labelled | None) -> tuple[list[int], _Witnesses, list[str], list[np.ndarray]]:
    if part is None:
        return [0], _Witnesses(np.empty(0), np.empty(0, object), np.empty(0)), [], []
    return [len(part.data.places)], part.witnesses, part.notices, part.histograms


def _piece(part: _Labelled, classes: np.ndarray | None) -> Piece:
    data, own = part.data, part.own_labels
    targets = own if classes is None else labels.match_classes(own, classes)[0]
    place = f"in {data.places.path} from {data.places.word} {data.places.numbers[0]}"
    return Piece(place, data.X, targets[data.y], data.weights, data.offset)


def read_parts(path: Path, parts: Any, setup: Setup, notify: Notify) -> Learnt:
    learnt = learn_from_parts(path, parts, setup)
    chunks = parts.map(_labelled, learnt.design, setup).kept(spill=True)
    lengths, found, notices, histograms = chunks.total(_overview)
    report(notices, notify)
    X = csr_array((len(found.y), learnt.design.features))
    offset = np.zeros(len(found.y)) if setup.offset else None
    witnesses = Examples(X, found.y, found.weights, offset, _Scattered(path, found.places))
    pieces = functools.partial(chunks.select(np.flatnonzero(lengths)).map, _piece)
    return learnt._replace(data=witnesses, rows=sum(lengths), histograms=merged(histograms), pieces=pieces)
