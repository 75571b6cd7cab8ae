"""SAGA's steps, a pass at a time. They need no full gradient after the first."""

import math
from dataclasses import replace

from descend.methods.protocol import Iterate
from descend.methods.stochastic.epochs import Epochs
from descend.methods.stochastic.inner_loop import InnerLoop
from descend.methods.stochastic.step_control import StepControl
from descend.objective import Evaluation

# A pass of independent draws misses 1/e of the rows, whose gradients stay stale. So the gap, which is
# quadratic in the error, seldom falls by more than this factor in a pass.
FASTEST_FALL = math.e**2


class FixedEpochs(Epochs):
    """A full gradient is taken now and then, to watch the run."""

    def __init__(self, loop: InnerLoop, start: Evaluation, step: float) -> None:
        super().__init__(loop)
        self.at, self.step, self.unwatched = start, step, self.oracle.passes_per_check - 1
        loop.start(start.x, start)

    def end(self, steps: int, after: Evaluation | None) -> Iterate:
        if self.unwatched:
            self.unwatched -= 1
            return Iterate(self.loop.x, steps, lower_bound=-math.inf)
        with self.run.monitoring():
            before, self.at = self.at, self.problem.evaluate(self.loop.x)
        gain = before.objective - self.at.objective
        self.unwatched = self._passes_too_soon(gain)
        return self.oracle.epoch_end(self.at, steps, gain, self.loop.variance(self.at))

    def _passes_too_soon(self, gain: float) -> int:
        """How many of the next passes cannot reach the tolerance. Small and recorded runs are watched."""
        rows = self.oracle.in_memory
        if rows is None or rows.measures_variance or not gain > 0:
            return self.oracle.passes_per_check - 1
        excess = rows.gap_over_tolerance(self.at)
        return int(math.log(excess, FASTEST_FALL)) if 1 < excess < math.inf else 0


class AdaptiveEpochs(Epochs):
    """The step of `StepControl`. An epoch that ascends is taken back, and the table is then filled anew."""

    fallback: Evaluation

    def __init__(self, loop: InnerLoop, start: Evaluation) -> None:
        super().__init__(loop)
        self.control = StepControl(loop, importance=loop.batch_size == 1)
        self.fallback, self.restarts = start, True

    def begin(self) -> None:
        if self.restarts:
            self.loop.start(self.fallback.x, self.fallback)
        self.step = self.control.step(self.fallback)
        self.run.method = replace(self.run.method, step=self.step)

    def evaluate(self) -> Evaluation:
        return self.problem.evaluate(self.loop.x)

    def end(self, steps: int, after: Evaluation | None) -> Iterate:
        before, control = self.fallback, self.control
        if after is None or not control.descended(before, after):
            control.shorten(before, after)
            self.restarts, self.exhausted = True, control.exhausted
            return self.oracle.epoch_end(before, steps, None)
        control.scale *= control.growth(before, after)
        self.fallback, self.restarts, self.exhausted = after, False, control.exhausted
        gain = before.objective - after.objective
        return self.oracle.epoch_end(after, steps, gain, self.loop.variance(after))
