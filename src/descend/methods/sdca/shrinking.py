"""What SDCA adds for a loss with straight pieces: shrinking, and at a kink momentum on the duals."""

import math

import numpy as np

from descend.data.block import Block
from descend.kernels.dual_ascent import unsettled_rows
from descend.methods.sdca.epochs import DualEpochs

# A margin is expected to move by at most this many times what margins moved in the last epoch.
REACH = 2.5
FIRST_INTERVAL = 10  # epochs, after which rows that were set aside are seen again
FEW = 0.01  # of the rows in use
# Momentum carries margins much further. So if the rows that come back raise the rows' gap by the first of
# these factors, the reach grows by the second. At a kink they do so even where skipping them has paid.
MISSED_GAP, WIDENING = 1.5, 4


class Shrinking:
    """Sets aside rows whose u is at a bound, and whose margin is well clear of where u would leave that."""

    def __init__(self, epochs: DualEpochs, rows: np.ndarray) -> None:
        self.epochs, self.all_rows = epochs, rows
        self.kept, self.margins = rows, epochs.duals.margins[rows]
        self.interval = self.wait = FIRST_INTERVAL
        self.reach, self.row_gap = REACH, math.inf

    def next_rows(self, visited: np.ndarray, row_gap: float) -> np.ndarray:
        """After an epoch that met this gap on these rows."""
        epochs, duals, before = self.epochs, self.epochs.duals, len(self.kept)
        loss, came_back = epochs.problem.loss, len(visited) > before
        missed = loss.smooth and came_back and row_gap > MISSED_GAP * self.row_gap
        self.row_gap = row_gap
        if missed:
            self.reach *= WIDENING
        change = duals.margins[self.kept] - self.margins
        reach, kept = self.reach * math.sqrt(change @ change / before), np.empty_like(visited)
        count = unsettled_rows(visited, loss, epochs.data.whole.y, duals, reach, kept)
        self.kept = kept[:count] if count else visited
        self.margins = duals.margins[self.kept]
        if not self.wait:  # all rows have just been seen. If few have come back, that can wait longer
            few = count <= (1 + FEW) * before and not missed
            self.interval = self.wait = 2 * self.interval if few else FIRST_INTERVAL
        self.wait -= 1
        return self.kept if self.wait else self.all_rows


class DualMomentum:
    """Nesterov's momentum on u, with restarts. Coordinate steps are slow where rows are nearly equal."""

    def __init__(self, epochs: DualEpochs) -> None:
        self.epochs, self.streak = epochs, 0
        self.before = self.after = epochs.duals.u.copy()  # u on either side of the last extrapolation

    def leap(self) -> None:
        epochs, u = self.epochs, self.epochs.duals.u
        change = u - self.before
        self.streak = 0 if (u - self.after) @ change < 0 else self.streak + 1
        self.before, rows = u.copy(), np.flatnonzero(change != 0)
        if self.streak and len(rows):
            ahead = u[rows] + self.streak / (self.streak + 3) * change[rows]
            u[rows] = epochs.problem.loss.into_domain(epochs.data.whole.y[rows], ahead)
            epochs.v -= epochs.data.total(_weighted_sum, u - self.before, passes=len(rows) / len(u))
        self.after = u.copy()


def _weighted_sum(block: Block, factors: np.ndarray) -> np.ndarray:
    """Of the rows. Sparse ones whose factor is 0 are not read."""
    return block.matrix.transposed_times(block.weights * factors[block.first : block.first + len(block)])
