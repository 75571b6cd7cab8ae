"""A dataset whose blocks are Dask's chunks. Each operation on it is one round."""

import copy
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
from dask.sizeof import sizeof

from descend.data import checks, targets
from descend.data.block import Block
from descend.data.chunked.pieces import Piece, pieces_of
from descend.data.chunked.rounds import Chunks, Traffic
from descend.data.chunked.survey import Extent, Survey, survey
from descend.data.dataset import Dataset
from descend.data.matrix import MemoryMatrix
from descend.losses.loss_term import LossTerm

# Every chunk returns the whole of a Gram matrix, so that may outgrow the largest chunk only up to this.
MODEST_MATRIX = 8_000_000

View = tuple[Callable[..., Block], tuple[Any, ...]]


def load(X: Any, y: Any, loss: LossTerm, sample_weight: Any, offset: Any) -> targets.Loaded:
    """X is a Dask array or frame, or else pieces that hold the other arguments too."""
    if y is None and not isinstance(X, Chunks):
        raise ValueError("y must have one entry for each row of X, but is None")
    pieces = X if isinstance(X, Chunks) else pieces_of(X, y=y, sample_weight=sample_weight, offset=offset)
    pieces = pieces.kept()
    found = pieces.total(survey, loss)
    if found.means is None:
        raise ValueError("X has no rows in any chunk")
    if not 0 < found.mass < math.inf:
        raise ValueError(f"sample_weight {'sums to infinity' if found.mass else 'is zero in every row'}")
    targets.check_totals(found.classes, found.target_totals, loss)
    data = ChunkedDataset(pieces, found, loss)
    shapes = [data.outputs] if loss.per_class else [data.outputs, ()]
    if offset is not None and np.shape(found.mean_offset) not in shapes:
        raise ValueError(f"offset needs a column for each of the {math.prod(data.outputs)} outputs")
    return targets.loaded(data, found.classes, found.target_totals, found.mean_offset, loss)


class ChunkedDataset(Dataset):
    remote = True

    def __init__(self, pieces: Chunks, found: Survey, loss: LossTerm) -> None:
        filled = [k for k, extent in enumerate(found.extents) if extent.rows]
        extents = [found.extents[k] for k in filled]
        self.edges = np.cumsum([0, *(extent.rows for extent in extents)])
        self.rows, self.entries = int(self.edges[-1]), sum(extent.entries for extent in extents)
        self.width, self.means, self.squares = len(found.means) - 1, found.means, found.squares
        self.mass = found.mass
        self.outputs = targets.outputs_of(found.classes, found.target_totals, loss)
        self.largest_matrix = max(MODEST_MATRIX, *(extent.entries for extent in extents))
        own = list(zip(self.edges[:-1].tolist(), extents, strict=True))
        blocks = pieces.select(filled).map(_block, loss, found.classes, found.mass, self.outputs, own=own)
        self.blocks = blocks.kept()
        self._drawn: list[np.ndarray | None] = [None] * len(filled)  # a minibatch's rows in each block
        self._views: tuple[View, ...] = ()  # applied to each block, in each round

    @property
    def traffic(self) -> Traffic:
        return self.blocks.traffic

    def _total(self, operation: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        return self.blocks.total(_operate, 1 / self.share, self._views, operation, arguments, own=self._drawn)

    def take(self, rows: np.ndarray) -> Self:
        """Only the row numbers travel."""
        rows = np.sort(rows.astype(np.int64) % self.rows)
        groups = np.split(rows, np.searchsorted(rows, self.edges[1:-1]))
        touched = [k for k, group in enumerate(groups) if len(group)]
        batch = copy.copy(self)
        batch.blocks = self.blocks.select(touched)
        batch._drawn = [groups[k] - self.edges[k] for k in touched]
        batch.rows, batch.share = len(rows), len(rows) / self.rows
        batch.entries = math.ceil(self.entries * batch.share)
        return batch

    def mapped(self, function: Callable[..., Block], *arguments: Any) -> Self:
        other = copy.copy(self)
        other._views = (*self._views, (function, arguments))
        return other


def _block(
    piece: Piece, own: tuple[int, Extent], loss: LossTerm, classes: Any, mass: float, outputs: tuple[int, ...]
) -> Block:
    (first, (rows, _, repeats)), X = own, piece.X
    if X.shape[0] != rows:
        raise ValueError(f"the data changed during the fit: {rows} rows {piece.place} became {X.shape[0]}")
    if repeats:
        X = X.copy()
        X.sum_duplicates()
    labels, y = targets.checked_targets(piece.y, rows, loss)
    if labels is not None:
        y = targets.class_targets(np.searchsorted(classes, labels)[y], len(classes), loss)
    weights = checks.weight_column(piece.sample_weight, rows) / mass
    offset = checks.checked_offset(piece.offset, (rows, *outputs), loss.per_class)
    return Block(MemoryMatrix.of(X), y, weights, offset, first)


def _operate(
    block: Block,
    drawn: np.ndarray | None,
    factor: float,
    views: tuple[View, ...],
    operation: Callable[..., Any],
    arguments: tuple[Any, ...],
) -> Any:
    if drawn is not None:
        block = block.take(drawn, block.first)
        block = replace(block, weights=block.weights * factor)
    for function, given in views:
        block = function(block, *given)
    return operation(block, *arguments)


@sizeof.register(Block)
def _block_size(block: Block) -> int:
    """Without it a worker would never move a block to disk."""
    assert isinstance(block.matrix, MemoryMatrix)
    return sum(array.nbytes for array in (*block.matrix.rows[:-1], block.y, block.weights, block.offset))
