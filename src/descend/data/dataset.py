"""All of a problem's rows, as blocks whose results are added in a fixed order."""

import copy
import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np

from descend.data.block import Block, RowCache
from descend.data.block_matrix import InMemory
from descend.data.categories import Categories
from descend.data.meter import check_deadline, spend
from descend.kernels.lanes import LANES
from descend.kernels.rows import Rows
from descend.kernels.threads import LARGEST_SHARE, parallel_map, shares, thread_count
from descend.numerics import maths

# A row's loss costs about as much as this many multiply-adds.
ROW_WORK = 20
# Beside a scattered entry. Counted in full, small fits start threads that only slow them.
DENSE_ENTRY_WORK = 0.4
# In a block. Larger temporaries leave the cache, and come as fresh pages from the system each time.
MOST_ROWS, MOST_MARGINS = 80_000, 800_000
ROWS_PER_COLUMN = 4  # or so many, since each block returns vectors over the columns
# Up to this work, sparse rows are one block: no operation on them would repay running its Python twice.
SPARSE_ALONE = 1.5e6
FLOAT32_WORK = 1e8  # multiply-adds in a sweep. Less does not repay compiling another kernel


def add(left: Any, right: Any) -> Any:
    """Add the results of two blocks: numbers, arrays, lists (which are joined) or tuples of them."""
    return tuple(map(add, left, right)) if isinstance(left, tuple) else left + right


class Dataset:
    """What methods and certificates know of the data, wherever it lives."""

    rows: int
    width: int
    entries: int  # the stored values
    mass: float  # the sum of the weights, as they were given
    share: float = 1.0  # of the problem's rows, for a minibatch
    remote = False  # each `total` is a round trip, and nothing about rows is kept from one to the next
    keeps_margins = False  # of a point, from one `total` to the next
    largest_matrix: float = math.inf  # the most entries that a block may return
    outputs: tuple[int, ...]  # the shape of a row's margins
    means: np.ndarray  # weighted, of each column and then of the intercept's ones
    squares: np.ndarray  # likewise, of their squares
    centres: tuple[Any, Any] | None = None  # what `centred` has taken off the columns, and off the targets

    def total(self, operation: Callable[..., Any], *arguments: Any, passes: float = 1) -> Any:
        """The sum over the blocks of `operation(block, *arguments)`.

        It counts as `passes` visits to each row.
        """
        spend(passes * self.share)
        return self._total(operation, arguments)

    def for_each_row(self, operation: Callable[..., Any], *arguments: Any, passes: float = 0) -> np.ndarray:
        """A new array that joins the blocks' results, each of which has an entry for each of its rows."""
        return np.concatenate(self.total(_listed, operation, *arguments, passes=passes))

    def _total(self, operation: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        raise NotImplementedError

    def take(self, rows: np.ndarray) -> "Dataset":
        """A minibatch, weighted so that over uniform draws its sums are those of the whole."""
        raise NotImplementedError

    @property
    def in_memory(self) -> "LocalDataset | None":
        """This dataset, if kernels can visit its rows one at a time and its columns are cheap to copy."""
        return None

    @property
    def dense(self) -> bool:
        """Whether it is a NumPy array."""
        return bool(self.in_memory and self.in_memory.matrix.dense)

    @property
    def categories(self) -> Categories:
        """Of codes and of sparse columns, in memory."""
        return self.in_memory.matrix.categories() if self.in_memory else ()

    def in_float32(self) -> Self | None:
        """With sweeps in float32, where arithmetic and not memory sets their speed. They prove nothing."""
        outputs = math.prod(self.outputs)
        faster = self.dense and outputs > LANES and self.entries * outputs >= FLOAT32_WORK
        return self.mapped(_in_float32) if faster else None

    def mapped(self, function: Callable[..., Block], *arguments: Any) -> Self:
        """With `function(block, *arguments)` in place of each block."""
        raise NotImplementedError

    def take_columns(self, columns: np.ndarray) -> Self:
        narrow = self.mapped(Block.take_columns, columns)
        kept = np.append(columns, -1)
        narrow.width, narrow.means, narrow.squares = len(columns), self.means[kept], self.squares[kept]
        narrow.centres = self.centres and (self.centres[0][columns], self.centres[1])
        return narrow

    def centred(self, centre: np.ndarray | None, target_centre: Any) -> Self:
        """With these taken off each row, and off its targets."""
        moved = self.mapped(Block.centred, centre, target_centre)
        moved.centres = np.zeros(self.width) if centre is None else centre, target_centre
        if centre is not None:
            moved.means, moved.squares = moved.total(_moments, passes=0)
        return moved

    def on_outputs(self, outputs: int | slice) -> Self:
        """Some of several outputs or, for a number, that one alone."""
        part = self.mapped(Block.on_outputs, outputs)
        part.outputs = np.empty(self.outputs)[outputs].shape
        return part

    def repeated(self, count: int) -> Self:
        """The one output so many times over."""
        batch = self.mapped(Block.repeated, count)
        batch.outputs = (count,)
        return batch


def _in_float32(block: Any) -> Block:
    return replace(block, matrix=replace(block.matrix, sweep_type=np.float32))


def _moments(block: Block) -> tuple[np.ndarray, np.ndarray]:
    return block.matrix.moments(block.weights)


def _norms(block: Block, scale: np.ndarray) -> Any:
    return block.matrix.squared_distances(0 * scale, scale)


def _listed(block: Block, operation: Callable[..., Any], *arguments: Any) -> list[Any]:
    return [maths.to_numpy(operation(block, *arguments))]


class LocalDataset(Dataset):
    """Rows that this process holds. In memory, each thread takes a block of them."""

    def __init__(self, whole: Block, means: np.ndarray, squares: np.ndarray, norms: Any) -> None:
        self.means, self.squares = means, squares
        self._norms = norms
        self._hold(whole)

    def _hold(self, whole: Block) -> Self:
        self.whole = whole
        self.rows, self.width, self.entries = len(whole), whole.matrix.width, whole.matrix.entries
        self.outputs = tuple(whole.offset.shape[1:])
        self.keeps_margins, self._blocks = whole.keeps_margins, RowCache()
        return self

    @property
    def norms(self) -> np.ndarray:
        """Each row's squared norm."""
        if self._norms is None:
            self._norms = self.squared_norms(np.ones(self.width), passes=0)
        return self._norms

    def squared_norms(self, scale: np.ndarray, passes: float = 1) -> np.ndarray:
        """Of each row, with its columns multiplied by `scale`."""
        return self.for_each_row(_norms, scale, passes=passes)

    @property
    def in_memory(self) -> "LocalDataset | None":
        return self

    @property
    def matrix(self) -> InMemory:
        assert isinstance(self.whole.matrix, InMemory)
        return self.whole.matrix

    @property
    def kernel_rows(self) -> Rows:
        return self.matrix.rows

    def _total(self, operation: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        blocks = self._blocks.recall(thread_count(), self._cut)
        if len(blocks) == 1:
            return operation(blocks[0], *arguments)

        def operate(block: Block) -> Any:
            check_deadline()
            return operation(block, *arguments)

        return functools.reduce(add, parallel_map(operate, blocks))

    def _cut(self) -> list[Block]:
        outputs = math.prod(self.outputs)
        entry_work = DENSE_ENTRY_WORK if self.matrix.dense else 1.0
        work = (entry_work * self.entries + ROW_WORK * self.rows) * outputs**0.5
        most_rows = max(min(MOST_ROWS / outputs**0.5, MOST_MARGINS / outputs), ROWS_PER_COLUMN * self.width)
        if self.rows > most_rows:
            work = max(work, LARGEST_SHARE * self.rows / most_rows)
        cuts = shares(self.rows, work if self.matrix.dense or work > SPARSE_ALONE else 0)
        return [self.whole] if len(cuts) == 1 else [self.whole.take(slice(*cut), cut[0]) for cut in cuts]

    def take(self, rows: np.ndarray) -> Self:
        batch = self.whole.take(rows)
        part = copy.copy(self)._hold(replace(batch, weights=batch.weights * (self.rows / len(rows))))
        part.share *= len(rows) / self.rows
        return part

    def on_rows(self, rows: np.ndarray) -> Self:
        """These rows as all that there are, so that their weights sum to 1. It copies none of them."""
        block = self.whole.take(maths.like(self.whole.weights, rows.astype(np.int64)))
        if not (total := block.weights.sum()):
            raise ValueError("sample_weight is zero in every row")
        part = copy.copy(self)._hold(replace(block, weights=block.weights / total))
        part.means, part.squares = part.total(_moments, passes=0)
        part._norms = None if self._norms is None else self._norms[rows]
        return part

    def mapped(self, function: Callable[..., Block], *arguments: Any) -> Self:
        other = copy.copy(self)._hold(function(self.whole, *arguments))
        if other.whole.matrix is not self.whole.matrix:
            other._norms = None
        return other
