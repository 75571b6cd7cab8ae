"""A stochastic method's inner loop, which has two forms that give the same iterates.

Each method's own file has its textbook loop in NumPy, which takes any problem. `CompiledLoop` takes the same
steps on a linear problem's rows in memory.
"""

import math
import time

import numpy as np

from descend.methods.stochastic.draws import Draws
from descend.methods.stochastic.metrics import Metric
from descend.methods.stochastic.oracle import Gradient, StochasticOracle
from descend.objective import Evaluation

NO_AVERAGE = np.empty(0)
# The default number of batches in a pass, where each step costs some calls of Python.
NUMPY_BATCHES = 200
PASS_ROUNDING = 1e-6  # of a step, which a budget may lack because passes are added in floating point


class InnerLoop:
    # Steps in one call of `advance`. A user's function may be slow or fail, so the run sees each step.
    most_steps = 1
    gradients_per_term = 1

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
    def x(self) -> np.ndarray:
        raise NotImplementedError

    @property
    def total(self) -> np.ndarray:
        raise NotImplementedError

    def allowance(self) -> int:
        """How many steps to take next. It is at least one, so that the meter can end a run that is spent."""
        run, gradients = self.oracle.run, self.batch_size * self.gradients_per_term
        affordable = run.passes_left * self.oracle.terms / gradients + PASS_ROUNDING
        return max(1, int(min(self.most_steps, run.steps_until_pause, affordable)))

    def is_looked_at(self, steps: int) -> bool:
        """Whether the run records the point after so many more steps, or has no budget to go beyond it."""
        run, step = self.oracle.run, self.batch_size * self.gradients_per_term / self.oracle.terms
        spent = run.passes_left < step * (1 - PASS_ROUNDING) or time.perf_counter() > run.meter.deadline
        return spent or steps >= run.steps_until_pause

    def variance(self, at: Evaluation | None = None) -> float:
        """Of the gradient of a step from `x`, whose evaluation `at` may be known. NaN if nobody watches."""
        rows = self.oracle.in_memory
        if not (rows and rows.measures_variance):
            return math.nan
        with rows.run.monitoring():
            at = at or rows.problem.evaluate(self.x)
            return rows.variance(self.draws, at, self.kept()) / self.batch_size

    def kept(self) -> tuple[np.ndarray, np.ndarray] | None:
        """For rows in memory: the derivatives that reduce the variance, and their mean gradient."""
        rows, snapshot = self.oracle.in_memory, self.snapshot
        return (rows.derivatives(snapshot), rows.loss_gradient(snapshot)) if rows and snapshot else None


class NumPyLoop(InnerLoop):
    """The bookkeeping of the textbook loops."""

    _changes, _count = 0.0, 0

    def start(self, x: np.ndarray, snapshot: Evaluation | None = None) -> None:
        self.w, self._total, self.snapshot = x, np.zeros_like(x), snapshot
        self._previous: np.ndarray | None = None

    @property
    def x(self) -> np.ndarray:
        return self.w

    @property
    def total(self) -> np.ndarray:
        return self._total

    def draw(self) -> Gradient:
        return self.oracle.draw(self.draws, self.batch_size)

    def record(self, estimate: np.ndarray, averaging: np.ndarray, t: int) -> None:
        """Before step t: add the point to `total`, and its gradient's estimate to the variance."""
        if len(averaging) and averaging[t]:
            self._total += averaging[t] * self.w
        if self._previous is not None:
            change = estimate - self._previous
            self._changes, self._count = self._changes + float(np.vdot(change, change)), self._count + 1
        self._previous = estimate

    def variance(self, at: Evaluation | None = None) -> float:
        return super().variance(at) if self.oracle.in_memory else self.variance_of_changes()

    def variance_of_changes(self) -> float:
        """An estimate from the change between successive steps' gradients, since the last call."""
        estimate = self._changes / (2 * self._count) if self._count else math.nan
        self._changes, self._count = 0.0, 0
        return estimate if self.oracle.terms > 1 or self.oracle.noise else 0.0
