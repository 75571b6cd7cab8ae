"""Turns a linear problem into an equivalent one that is kinder to rounding and to memory.

Columns and targets whose values lie far from 0, as timestamps do, are centred, and the intercept makes up for
it. Each subtraction is exact, by Sterbenz's lemma, so the two problems have the very same optimum.
Columns without entries are left out, where they are most of the columns.
"""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from descend.data.block import Block
from descend.data.dataset import Dataset
from descend.numerics import maths
from descend.objective import LinearObjective
from descend.penalties.penalty import PenaltyTerm

# Columns for each stored entry, beyond which vectors over the columns cost more than the data.
MOSTLY_EMPTY = 4
# A column is far off if its mean is so many standard deviations from 0. Closer ones, such as calendar years,
# cost three digits at most, and are read faster as they are.
FAR = 1000


@dataclass(frozen=True, eq=False)
class Reduction:
    data: Dataset
    penalty: PenaltyTerm
    shape: tuple[int, ...]  # of the original problem's points
    kept: np.ndarray | None  # their entries that remain, unless all do
    centre: np.ndarray | None  # of the columns that remain
    target_centre: Any

    def reduced(self, x: np.ndarray) -> np.ndarray:
        return self._shifted(x if self.kept is None else x[..., self.kept], 1)

    def restored(self, x: np.ndarray) -> np.ndarray:
        x = self._shifted(x, -1)
        if self.kept is None:
            return x
        whole = np.zeros(self.shape)
        whole[..., self.kept] = x
        return whole

    def _shifted(self, x: np.ndarray, sign: int) -> np.ndarray:
        """With the intercept moved in exact arithmetic, since its terms nearly cancel."""
        if (self.centre is None and not np.any(self.target_centre)) or not np.isfinite(x).all():
            return x
        x = x.copy()
        centre = np.zeros(0) if self.centre is None else self.centre
        far = np.flatnonzero(centre)
        rows = x.reshape(-1, x.shape[-1])
        for row, target in zip(rows, np.broadcast_to(self.target_centre, len(rows)), strict=True):
            shift = sum(Fraction(centre[j]) * Fraction(row[j]) for j in far) - Fraction(target)
            row[-1] = Fraction(row[-1]) + sign * shift
        return x

    def renamed(self, name: Callable[[int], str] | None) -> Callable[[int], str] | None:
        kept = self.kept
        if kept is None:
            return name
        return lambda column: name(int(kept[column])) if name else f"column {kept[column]}"


def reduction(objective: LinearObjective) -> Reduction | None:
    """None if there is nothing to gain."""
    data, penalty, kept = objective.data, objective.penalty, None
    mostly_empty = data.width > MOSTLY_EMPTY * data.entries > 0
    # Any other norm may depend on the columns' number or their places.
    narrows = penalty.screens or penalty.coordinates() is not None
    if mostly_empty and data.in_memory and narrows and penalty.allows_zero:
        columns = penalty.whole_columns(data.in_memory.matrix.used_columns())
        kept = np.append(columns, data.width) if objective.intercept else columns
        data, penalty = data.take_columns(columns), penalty.on_columns(columns)
    centre = column_centres(data) if objective.intercept else None
    target_centre = _target_centres(data) if objective.intercept and objective.loss.of_residual else 0.0
    if centre is not None or np.any(target_centre):
        data = data.centred(centre, target_centre)
    if data is objective.data:
        return None
    return Reduction(data, penalty, objective.shape, kept, centre, target_centre)


def _ends(of_each: list[Any]) -> tuple[Any, Any]:
    """The least and the greatest value, from those of several runs of rows."""
    return np.min(of_each, axis=0)[0], np.max(of_each, axis=0)[1]


def _centres(low: Any, high: Any, far: float) -> Any:
    """The middle of each range that is narrow beside its distance from 0, and else 0."""
    middle = low + (high - low) / 2
    return middle * (far * (high - low) < np.abs(middle))


def column_ends(data: Dataset, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return _ends(data.total(_column_ends, columns, passes=0))


def column_centres(data: Dataset) -> np.ndarray | None:
    means, squares = data.means[:-1], data.squares[:-1]
    suspects = means * means > squares * (1 - FAR**-2)
    if not suspects.any():
        return None
    columns = np.flatnonzero(suspects)
    low, high = column_ends(data, columns)
    if np.array_equal(low, high):
        return None  # constant columns do no harm
    centre = np.zeros(data.width)
    centre[columns] = _centres(low, high, 2)  # outliers may widen the range, as far as the lemma allows
    return centre if centre.any() else None


def _column_ends(block: Block, columns: np.ndarray) -> list[Any]:
    return [
        (panel.min(axis=0), panel.max(axis=0)) for panel in block.dense_panels(columns, block.weights > 0)
    ]


def _target_centres(data: Dataset) -> Any:
    low, high = _ends(data.total(_target_ends, passes=0))
    return _centres(low, high, FAR / 10)  # a range is some ten standard deviations


def _target_ends(block: Block) -> list[Any]:
    y = maths.to_numpy(block.y if block.all_weighted else block.y[block.weights > 0])
    return [(y.min(axis=0), y.max(axis=0))] if len(y) else []
