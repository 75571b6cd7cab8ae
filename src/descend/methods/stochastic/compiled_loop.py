"""The inner loop in a kernel, on a linear problem whose rows are in memory."""

import itertools
import math
from functools import cached_property
from typing import Any

import numpy as np

from descend.data.dataset import ROW_WORK
from descend.data.meter import spend
from descend.kernels.catch_up import timeline, timeline_cuts
from descend.kernels.row_steps import Table, row_steps
from descend.kernels.threads import LARGEST_SHARE
from descend.kernels.updates import Eager, Lazy, Paired, Scaled, Steps
from descend.methods.stochastic.draws import Draws
from descend.methods.stochastic.inner_loop import NO_AVERAGE, InnerLoop
from descend.methods.stochastic.metrics import Metric
from descend.methods.stochastic.oracle import RowOracle
from descend.objective import Evaluation
from descend.penalties.constraints import Coupling
from descend.penalties.penalty import Coordinates

# Costs, in units of moving one coefficient in a vectorised loop.
LAZY_COST = 16  # of catching a coefficient up
EAGER_COST = 3  # of a coefficient that the batch does not touch: its drift, its prox and its projection
NOISE_COST = 50  # of drawing one normal number
MOST_STEPS = 2**16  # in one call, times the levels: each takes 40 bytes of a timeline
MOST_LEVELS = 64  # with more, a call has too few steps to repay catching every column up at its end


def moves_every_column(oracle: RowOracle) -> bool:
    """Whether the penalty rules out the lazy update."""
    penalty = oracle.problem.penalty
    return bool(penalty.constraint.coupling) or len(np.unique(penalty.curvature)) > MOST_LEVELS


def eager_batch_size(oracle: RowOracle) -> int:
    """For steps that cost every column: the rows that make them no dearer than lazy ones."""
    data = oracle.data
    return 1 + min(data.rows * data.width // (LAZY_COST * data.entries + 1), data.rows // LAZY_COST)


class CompiledLoop(InnerLoop):
    """SGD's steps or, from a snapshot, SVRG's. Keeping the snapshot's derivatives, it visits a row once."""

    oracle: RowOracle

    def __init__(self, oracle: RowOracle, draws: Draws, batch_size: int, metric: Metric) -> None:
        super().__init__(oracle, draws, batch_size, metric)
        self.problem, data = oracle.problem, oracle.data
        self.rates = np.ones(data.width + 1) if metric.rates is None else metric.rates
        self.classes, self.penalty = math.prod(data.outputs), self._flat_penalty()
        # The l2 of each level of the lazy update, and the rate of its steps.
        self.curvatures, self.level_rates = np.array([self.problem.penalty.most_curvature]), np.ones(1)
        entries = batch_size * (data.width if oracle.noise else data.entries / data.rows)
        self.updates, work = self._cheapest_updates(entries)
        work = (work + ROW_WORK * batch_size) * self.classes * (NOISE_COST if oracle.noise else 1)
        self.most_steps = max(1, min(int(LARGEST_SHARE / work), MOST_STEPS // len(self.level_rates)))

    def _flat_penalty(self) -> Coordinates:
        penalty, data = self.problem.penalty, self.oracle.data
        parts = penalty.coordinates()
        assert parts is not None
        shape = (*data.outputs, data.width)
        flat = (np.broadcast_to(part, shape).T.flatten() if np.ndim(part) else float(part) for part in parts)
        return Coordinates(*flat)

    def _eager(self, entries: float) -> tuple[Eager, float]:
        coupling = Coupling(*map(float, self.problem.penalty.constraint.coupling or (0, 0, 0, 0)))
        updates = Eager(np.repeat(self.rates[:-1], self.classes), coupling)
        return updates, entries + EAGER_COST * self.oracle.data.width

    def _cheapest_updates(self, entries: float) -> tuple[Eager | Lazy | None, float]:
        """For batches of so many entries, with the work of a step. None stands for `Scaled` or `Paired`."""
        penalty, width, rates = self.problem.penalty, self.oracle.data.width, self.rates[:-1]
        if penalty.smooth and np.ndim(penalty.curvature) == 0 and (rates == 1).all():
            return None, entries
        if moves_every_column(self.oracle) or width <= LAZY_COST * entries:
            return self._eager(entries)
        pairs, levels = np.unique(rates + 1j * penalty.curvature, return_inverse=True)
        self.level_rates, self.curvatures = pairs.real.copy(), pairs.imag.copy()
        lazy = Lazy(NO_AVERAGE, self.level_rates, levels.astype(np.uint16), np.zeros(width, np.int32))
        return lazy, LAZY_COST * entries

    def start(self, x: np.ndarray, snapshot: Evaluation | None = None) -> None:
        self.theta, self.snapshot = self.problem.point(x).theta, snapshot
        self._total, self.drift = np.zeros_like(self.theta), self.theta[:0]
        if snapshot is not None:
            self.derivatives = self.oracle.derivatives(snapshot)
            self.drift = self.problem.point(self.oracle.loss_gradient(snapshot)).theta

    @property
    def x(self) -> np.ndarray:  # type: ignore[override]
        return self.problem.from_theta(self.theta).copy()

    @property
    def total(self) -> np.ndarray:  # type: ignore[override]
        return self.problem.from_theta(self._total)

    def variance(self, at: Evaluation | None = None) -> float:
        return self.exact_variance(self.oracle, at)

    def advance(self, steps: np.ndarray, averaging: np.ndarray = NO_AVERAGE) -> None:
        shrinks = steps * (self.curvatures * self.level_rates).max()
        cuts = [0, len(steps)] if isinstance(self.updates, Eager) else timeline_cuts(shrinks)
        for first, last in itertools.pairwise(cuts):
            spend((last - first) * self.batch_size / self.oracle.terms)
            rows = self.draws.take((last - first) * self.batch_size)
            self.steps_on(rows, steps[first:last], averaging[first:last])

    def steps_on(self, rows: np.ndarray, lengths: np.ndarray, averaging: np.ndarray) -> np.ndarray:
        """Returns each row's u, by which its x is multiplied in the step's gradient."""
        block: Any = self.oracle.block(self.draws, rows, self.batch_size)
        labels = block.y, block.weights, block.offset.reshape(len(rows), -1)
        u = np.zeros((len(rows), self.classes)) if self.snapshot is None else self.derivatives[rows]
        intercept_rate = float(self.rates[-1] * self.problem.intercept)
        steps = Steps(self.theta, self.drift, self._total, lengths, averaging, intercept_rate, self.penalty)
        self.call_kernel(block.matrix.rows, labels, u, rows, steps)
        return u

    def call_kernel(self, matrix: Any, labels: Any, u: np.ndarray, rows: np.ndarray, steps: Steps) -> None:
        updates, scratch = self._with_timelines(steps), np.empty(self.classes)
        row_steps(matrix, self.problem.loss, labels, u, self.table(rows), updates, steps, scratch)

    def _with_timelines(self, steps: Steps) -> Scaled | Paired | Lazy | Eager:
        if isinstance(self.updates, Eager):
            return self.updates
        levels = zip(self.level_rates, self.curvatures, strict=True)
        lines = [timeline(rate * steps.lengths, l2, steps.averaging) for rate, l2 in levels]
        if self.updates is not None:
            return self.updates._replace(lines=np.array(lines))
        if len(steps.drift) and steps.theta.ndim == 1 and not self.oracle.data.matrix.dense:
            return Paired(lines[0], self._pairs)
        return Scaled(lines[0])

    @cached_property
    def _pairs(self) -> np.ndarray:
        return np.empty((self.oracle.data.width, 2))

    def table(self, rows: np.ndarray) -> Table | None:
        """What SAGA renews at each step."""
        return None
