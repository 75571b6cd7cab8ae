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

from descend.data.centres import column_centres, target_centres
from descend.data.dataset import Dataset
from descend.objective import LinearObjective
from descend.penalties.penalty import PenaltyTerm

# Columns for each stored entry, beyond which vectors over the columns cost more than the data.
MOSTLY_EMPTY = 4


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
    if data.width > MOSTLY_EMPTY * data.entries > 0 and data.in_memory and penalty.allows_zero:
        columns = penalty.whole_columns(data.in_memory.matrix.used_columns())
        kept = np.append(columns, data.width) if objective.intercept else columns
        data, penalty = data.take_columns(columns), penalty.on_columns(columns)
    centre = column_centres(data) if objective.intercept else None
    target_centre = target_centres(data) if objective.intercept and objective.loss.of_residual else 0.0
    if centre is not None or np.any(target_centre):
        data = data.centred(centre, target_centre)
    if data is objective.data:
        return None
    return Reduction(data, penalty, objective.shape, kept, centre, target_centre)
