"""The outer loop of SGD, SVRG and SAGA: epochs of steps, with the pauses that the run asks for."""

import math
from collections.abc import Generator, Iterator

import numpy as np

from descend.data.meter import OutOfBudget
from descend.methods.protocol import Iterate
from descend.methods.stochastic.inner_loop import NO_AVERAGE, InnerLoop
from descend.methods.stochastic.step_control import unless_blown_up
from descend.objective import Evaluation
from descend.problems.problem import NotFinite


class Epochs:
    """A method says how an epoch begins and ends. Unless it says more, that is a pass of equal steps."""

    step: float
    exhausted = False  # no step is short enough to descend
    fallback: Evaluation | None = None  # the epoch's start, if the epoch can be taken back

    def __init__(self, loop: InnerLoop) -> None:
        self.loop, self.oracle = loop, loop.oracle
        self.problem, self.run = self.oracle.problem, self.oracle.run
        self.length, self.done = math.ceil(self.oracle.terms / loop.batch_size), 0  # in steps of this epoch

    def iterates(self) -> Iterator[Iterate]:
        while not self.exhausted:
            self.begin()
            self.done, unreported, after = 0, 0, None
            try:
                unreported = yield from self._steps()
                after = self.evaluate()
            except OutOfBudget:
                if unreported:
                    yield Iterate(self.last_point(), unreported, False)
                raise
            except NotFinite:
                if not self.fallback:
                    raise
            yield self.end(unreported or 1, after)

    def _steps(self) -> Generator[Iterate, None, int]:
        """Yields the points on the way, and returns how many steps follow the last."""
        while True:
            lengths = self.lengths(min(self.loop.allowance(), self.length - self.done))
            self.loop.advance(lengths, self.averaging(len(lengths)))
            self.done += len(lengths)
            if self.done == self.length:
                return len(lengths)
            yield self.midway(len(lengths))

    def begin(self) -> None:
        """Prepare the inner loop, and set the epoch's `step`, `length` and `fallback`."""

    def lengths(self, count: int) -> np.ndarray:
        """Of so many more steps, or of the first few of them."""
        return np.full(count, self.step)

    def averaging(self, count: int) -> np.ndarray:
        """The weights, in the inner loop's `total`, of the points before those steps."""
        return NO_AVERAGE

    def midway(self, steps: int) -> Iterate:
        """An epoch that can still be taken back is not to be judged."""
        loop, run, fallback = self.loop, self.run, self.fallback
        recorded = run.record_every and (run.steps + steps) % run.record_every == 0
        variance = loop.variance() if recorded else math.nan
        x = unless_blown_up(loop, fallback) if fallback and loop.is_looked_at(steps) else loop.x
        return Iterate(x, steps, False, None, -math.inf if fallback else None, variance)

    def evaluate(self) -> Evaluation | None:
        """The epoch's result, if the method needs its objective."""
        return None

    def last_point(self) -> np.ndarray:
        """For a budget that has no room for that evaluation."""
        return unless_blown_up(self.loop, self.fallback) if self.fallback else self.loop.x

    def end(self, steps: int, after: Evaluation | None) -> Iterate:
        """`after` is what `evaluate` gave, or None if the epoch's gradients were not finite."""
        raise NotImplementedError
