"""The outer loop of SVRG and SAGA: epochs of equal steps, with the pauses that the run asks for."""

import contextlib
import math
from collections.abc import Generator, Iterator
from dataclasses import replace

import numpy as np

from descend.data.meter import OutOfBudget
from descend.methods.protocol import Iterate
from descend.methods.stochastic.inner_loop import NO_AVERAGE
from descend.methods.stochastic.step_rules import StepRule, blew_up
from descend.objective import Evaluation
from descend.problems.problem import NotFinite


class Epochs:
    """Unless a method says more, an epoch is a pass, and its last point is the next snapshot."""

    resumes = True  # after an epoch that was kept, the inner loop goes on without a new start

    def __init__(self, rule: StepRule, snapshot: Evaluation) -> None:
        self.rule, self.loop, self.oracle = rule, rule.loop, rule.oracle
        self.problem, self.run = self.oracle.problem, self.oracle.run
        self.snapshot, self.x = snapshot, snapshot.x  # x is where the last epoch ended
        self.length = math.ceil(self.oracle.terms / self.loop.batch_size)  # in steps
        self.restarts = True

    def iterates(self) -> Iterator[Iterate]:
        while not self.rule.exhausted:
            self.begin()
            unreported, after = 0, None
            try:
                unreported = yield from self._steps()
                after = self.evaluate()
            except OutOfBudget:
                if unreported:  # the budget has no room for the evaluation
                    yield Iterate(self._unless_blown_up() if self.rule.adapts else self.x, unreported, False)
                raise
            except NotFinite:
                if not self.rule.adapts:
                    raise
            yield self.end(unreported or 1, after)

    def begin(self) -> None:
        self.loop.metric.centre_on(self.snapshot)
        if self.restarts or not self.resumes:
            self.loop.start(self.rule.start_from(self.x), self.snapshot)
        self.step = self.rule.step(self.snapshot)
        self.run.method = replace(self.run.method, step=self.step)
        self.restarts, self.variance = False, math.nan

    def _steps(self) -> Generator[Iterate, None, int]:
        """Yields the points on the way, and returns how many steps follow the last."""
        done = 0
        while True:
            count = min(self.loop.allowance(), self.length - done)
            self.loop.advance(np.full(count, self.step), self.averaging(done, count))
            done += count
            if done == self.length:
                return count
            yield self.midway(count)

    def averaging(self, done: int, count: int) -> np.ndarray:
        """The weights, in the inner loop's `total`, of the points before so many more steps."""
        return NO_AVERAGE

    def midway(self, steps: int) -> Iterate:
        """An epoch that can still be taken back is not to be judged."""
        loop, run, adapts = self.loop, self.run, self.rule.adapts
        recorded = run.record_every and (run.steps + steps) % run.record_every == 0
        variance = loop.variance() if recorded else math.nan
        x = self._unless_blown_up() if adapts and loop.is_looked_at(steps) else loop.x
        return Iterate(x, steps, False, None, -math.inf if adapts else None, variance)

    def _unless_blown_up(self) -> np.ndarray:
        """The loop's point, or else the snapshot: an epoch that would be taken back is no divergence."""
        x = self.loop.x
        with self.run.monitoring(), contextlib.suppress(NotFinite):
            if np.isfinite(x).all() and not blew_up(self.snapshot, self.problem.value(x)):
                return x
        return self.snapshot.x

    def evaluate(self) -> Evaluation | None:
        """The epoch's result."""
        after = self.problem.evaluate(self.loop.x)
        self.variance = self.loop.variance(after)
        return after

    def end(self, steps: int, after: Evaluation | None) -> Iterate:
        """`after` is what `evaluate` gave, or None if the epoch's gradients were not finite."""
        before = self.snapshot
        self.snapshot = snapshot = self.rule.next_snapshot(before, after)
        self.x, self.restarts = snapshot.x, snapshot is not after
        if snapshot is before:
            return self.oracle.epoch_end(snapshot, steps, None)
        return self.oracle.epoch_end(snapshot, steps, before.objective - snapshot.objective, self.variance)
