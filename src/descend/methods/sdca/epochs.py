"""One epoch of proximal SDCA on the problem plus a proximal term, shared among threads as in CoCoA+."""

import functools
import math
from typing import Any

import numpy as np

from descend.data.block import by_row
from descend.data.dataset import ROW_WORK, LocalDataset
from descend.data.meter import spend
from descend.kernels.dual_ascent import Duals, Epoch, dual_steps, shuffle
from descend.kernels.each_row import each_row
from descend.kernels.lanes import aligned_zeros
from descend.kernels.panels import PANEL
from descend.kernels.rows import Shrinkage
from descend.kernels.threads import LARGEST_SHARE, parallel_map, useful_threads
from descend.kernels.vectors import blend
from descend.methods.sdca import row_order
from descend.penalties.constraints import soft_threshold
from descend.problems.linear import LinearProblem

# Each thread's steps shrink with their number, and more than this cost more epochs than they save time.
MOST_THREADS = 4
# The intercept acts as a column of at least this share of a mean row's squared norm. In short rows it is
# like any other entry: if it were smaller, it would be slow to take over from a category's levels.
INTERCEPT_SHARE = 0.01


def _with_intercept(per_column: Any, last: float) -> Any:
    return per_column if np.ndim(per_column) == 0 else np.append(per_column, last)


class DualEpochs:
    """Holds u, and v = -X'u weighted. Arrays over the columns are laid out as storages take them."""

    def __init__(self, problem: LinearProblem, data: LocalDataset, u: np.ndarray, v: np.ndarray) -> None:
        self.problem, self.data, rows = problem, data, data.whole
        share = max(INTERCEPT_SHARE, data.rows / (data.entries + data.rows))
        self.constant = (share * float(rows.weights @ data.norms) or 1.0) * problem.intercept
        self.duals = Duals(u, np.zeros_like(u), rows.weights * (data.norms + self.constant))
        self.v = v
        self.metric: np.ndarray | None = None  # a factor on the proximal term, for each column
        self.row_work = (data.entries / data.rows + ROW_WORK) * math.prod(data.outputs)
        self.threads = min(MOST_THREADS, useful_threads(self.row_work * data.rows))
        self.together = row_order.run_length(data)
        self.copies = aligned_zeros(self.threads, *self.v.shape)
        pieces = problem.penalty.coordinates()
        assert pieces is not None
        threshold, curvature, lower, upper = pieces
        self.coupling = problem.penalty.constraint.coupling
        # The l2 of a typical column. A coupling's multiplier needs one curvature for all, and so the largest.
        self.modulus = float(np.max(curvature) if self.coupling else np.median(curvature))
        self.threshold = _with_intercept(threshold, 0.0)
        self.curvature = _with_intercept(curvature, self.modulus)
        self.bounds: list[Any] = [None, None]
        if np.isfinite(lower).any() or np.isfinite(upper).any():
            shape = (*data.outputs, data.width)
            self.bounds = [problem.point(np.broadcast_to(end, shape)).theta for end in (lower, upper)]

    def scale_proximal_term(self) -> None:
        """Precondition: weight each column in the proximal term by its norm.

        Its square would suit the outer steps best, but then one epoch no longer solves the inner problem.
        """
        sizes = np.sqrt(self.data.squares[:-1])
        self.metric = np.append(np.maximum(sizes * (sizes.sum() / (sizes @ sizes)), 1e-3), 1.0)

    def measure_rows(self, strength: float) -> float:
        """Take the rows' norms in the metric. Returns their factor of change."""
        assert self.metric is not None
        data, before = self.data, self.duals.norms.sum()
        shares = strength / (self.modulus + (strength - self.modulus) * self.metric[:-1])
        self.duals.norms[:] = data.whole.weights * (data.squared_norms(np.sqrt(shares)) + self.constant)
        return float(self.duals.norms.sum() / (before or 1.0))

    def loss_as_seen(self) -> float:
        """The mean loss of one output, with each row at the margin of its last visit."""
        rows = self.data.whole
        return float(rows.weights @ each_row(self.problem.loss, "value", rows.y, self.duals.margins))

    def run(
        self, rows: np.ndarray, centre: np.ndarray, strength: float, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Visit these rows at random, with l2 topped up to `strength` by a proximal term about `centre`.

        Returns the primal point of the new u; and the loss, the gap and the smoothness met on the rows.
        """
        penalty, copies, threads = self.problem.penalty, self.copies, self.threads
        weight, gains, first_intercept = strength - self.modulus, None, centre[-1]
        if self.metric is not None or np.ndim(self.curvature):
            wanted = self.modulus + weight * (1.0 if self.metric is None else self.metric)
            total = np.maximum(self.curvature, wanted)
            weight, centre = 1.0, by_row(total - self.curvature, centre)
            gains = None if self.coupling else strength / total
        # The sums, from which l1, the gains and the bounds give the coefficients.
        sums = blend(1 / strength, self.v, weight / strength, centre, copies[0])
        sums[-1] = first_intercept + self.v[-1] * (self.constant / strength)
        threshold, damping, shift = self._uncoupled(sums, self.threshold / strength)
        shrinkage = Shrinkage(threshold if np.any(threshold) else None, gains, *self.bounds)
        rate, start = threads / (strength * damping), sums[-1].copy()
        totals = self._visit(rows, rate, shrinkage, rng)

        total = functools.reduce(lambda total, copy: blend(1.0, total, 1.0, copy), copies[1:-1], copies[0])
        theta = blend(damping / threads, total, damping / threads if threads > 1 else 0.0, copies[-1])
        if np.any(shift):
            theta.T[...] += shift
        balance = self.v[-1] + (copies[:, -1] - start).sum(axis=0) / (rate * self.constant or 1.0)
        blend(strength, theta, -weight, centre, self.v)
        self.v[-1], theta[-1] = balance, first_intercept + balance * (self.constant / strength)
        if gains is not None:
            theta = by_row(gains, theta)
        if not penalty.smooth:
            theta[:-1] = penalty.prox(theta[:-1].T, (1.0 if gains is None else gains[:-1]) / strength).T
        return theta, totals

    def _uncoupled(self, sums: np.ndarray, threshold: Any) -> tuple[Any, float, Any]:
        """With its multiplier held for an epoch, a ball or a simplex acts on each coordinate alone.

        Changes `sums` to match. Returns the new threshold, and the factor and the shift that undo the change.
        """
        coupling, constraint = self.coupling, self.problem.penalty.constraint
        if not coupling:
            return threshold, 1.0, 0.0
        linear = threshold * constraint.on_equality  # on a simplex, l1 is linear
        threshold = threshold - linear
        multiplier = constraint.multiplier(soft_threshold(sums.T - linear, threshold)[..., :-1])
        damping, shift = 1 + multiplier * coupling.quadratic, linear + multiplier * coupling.linear
        sums[:-1] = ((sums.T - shift) / damping).T[:-1]
        return (threshold + multiplier * coupling.absolute) / damping, damping, shift

    def _visit(
        self, chosen: np.ndarray, rate: float, shrinkage: Shrinkage, rng: np.random.Generator
    ) -> np.ndarray:
        """Each thread works on its own copy with longer steps. Their mean is exact, whichever ends first."""
        rows, loss, copies, threads = self.data.whole, self.problem.loss, self.copies, self.threads
        epoch = Epoch((rows.y, rows.weights, rows.offset), self.duals, rate, self.constant, shrinkage)
        for copy in copies[1:]:
            blend(1.0, copies[0], 0.0, copies[0], copy)

        mixes, seed = self.together == 1, int(rng.integers(2**63))
        order = row_order.shuffled(chosen, row_order.dealt_run(len(chosen)) if mixes else self.together, rng)

        def visit(share: tuple[np.ndarray, np.ndarray]) -> Any:
            if mixes:
                shuffle(share[0], seed)
            scratch = np.empty((6, *(self.data.outputs or (PANEL,))))
            return dual_steps(self.data.kernel_rows, share[0], loss, epoch, share[1], scratch)

        totals = np.zeros(3)
        for stretch in np.array_split(order, 1 + int(len(order) * self.row_work / LARGEST_SHARE / threads)):
            spend(len(stretch) / self.data.rows)
            shares = zip(np.array_split(stretch, threads), copies, strict=True)
            totals += np.sum(list(parallel_map(visit, shares)), 0)
        return totals
