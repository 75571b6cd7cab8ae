"""A stochastic method's inner loop, which has two forms that give the same iterates.

Each method's own file has its textbook loop in NumPy, which takes any problem. `CompiledLoop` takes the same
steps on a linear problem's rows in memory.
"""

import math
import time

import numpy as np

from descend.methods.stochastic.draws import Draws
from descend.methods.stochastic.metrics import Metric
from descend.methods.stochastic.oracle import Gradient, RowOracle, StochasticOracle
from descend.objective import Evaluation

NO_AVERAGE = np.empty(0)
# The default number of batches in a pass, where each step costs some calls of Python.
NUMPY_BATCHES = 200
PASS_ROUNDING = 1e-6  # of a step, which a budget may lack because passes are added in floating point


class InnerLoop:
    # Steps in one call of `advance`. A user's function may be slow or fail, so the run sees each step.
    most_steps = 1
    gradients_per_term = 1
    x: np.ndarray
    total: np.ndarray

    def __init__(self, oracle: StochasticOracle, draws: Draws, batch_size: int, metric: Metric) -> None:
        self.oracle, self.draws, self.batch_size, self.metric = oracle, draws, batch_size, metric
        self.snapshot: Evaluation | None = None

    def start(self, x: np.ndarray, snapshot: Evaluation | None = None) -> None:
        """Go to x and clear `total`. SVRG and SAGA reduce their variance by the gradients at the snapshot."""
        raise NotImplementedError

    def advance(self, steps: np.ndarray, averaging: np.ndarray = NO_AVERAGE) -> None:
        """Take a step of each length. `total` gains the point before each, weighted by `averaging`."""
        raise NotImplementedError

    @property
    def passes_per_step(self) -> float:
        return self.batch_size * self.gradients_per_term / self.oracle.terms

    @property
    def _affordable_steps(self) -> float:
        return self.oracle.run.passes_left / self.passes_per_step + PASS_ROUNDING

    def allowance(self) -> int:
        """How many steps to take next. It is at least one, so that the meter can end a run that is spent."""
        return max(1, int(min(self.most_steps, self.oracle.run.steps_until_pause, self._affordable_steps)))

    def is_looked_at(self, steps: int) -> bool:
        """Whether the run records the point after so many more steps, or has no budget to go beyond it."""
        run = self.oracle.run
        spent = self._affordable_steps < 1 or time.perf_counter() > run.meter.deadline
        return spent or steps >= run.steps_until_pause

    def variance(self, at: Evaluation | None = None) -> float:
        """Of the gradient of a step from `x`, whose evaluation `at` may be known. NaN if nobody watches."""
        raise NotImplementedError

    def exact_variance(self, rows: RowOracle, at: Evaluation | None) -> float:
        if not rows.measures_variance:
            return math.nan
        with rows.run.monitoring():
            at = at or rows.problem.evaluate(self.x)
            return rows.variance(self.draws, at, self.kept(rows)) / self.batch_size

    def kept(self, rows: RowOracle) -> tuple[np.ndarray, np.ndarray] | None:
        """The derivatives that reduce the variance, and their mean gradient."""
        snapshot = self.snapshot
        return (rows.derivatives(snapshot), rows.loss_gradient(snapshot)) if snapshot else None


class NumPyLoop(InnerLoop):
    """The bookkeeping of the textbook loops."""

    _changes, _count = 0.0, 0

    def start(self, x: np.ndarray, snapshot: Evaluation | None = None) -> None:
        self.x, self.total, self.snapshot = x, np.zeros_like(x), snapshot
        self._previous: np.ndarray | None = None

    def draw(self) -> Gradient:
        return self.oracle.draw(self.draws, self.batch_size)

    def record(self, estimate: np.ndarray, averaging: np.ndarray, t: int) -> None:
        """Before step t: add the point to `total`, and its gradient's estimate to the variance."""
        if len(averaging) and averaging[t]:
            self.total += averaging[t] * self.x
        if self._previous is not None:
            change = estimate - self._previous
            self._changes, self._count = self._changes + float(np.vdot(change, change)), self._count + 1
        self._previous = estimate

    def variance(self, at: Evaluation | None = None) -> float:
        rows = self.oracle.in_memory
        return self.exact_variance(rows, at) if rows else self.variance_of_changes()

    def variance_of_changes(self) -> float:
        """An estimate from the change between successive steps' gradients, since the last call."""
        estimate = self._changes / (2 * self._count) if self._count else math.nan
        self._changes, self._count = 0.0, 0
        return estimate if self.oracle.terms > 1 or self.oracle.noise else 0.0
