"""SVRG's epochs: their lengths, and the snapshots between them. The update is `method.SVRGLoop`."""

import math
from dataclasses import replace

import numpy as np

from descend.methods.protocol import Iterate
from descend.methods.stochastic.epochs import Epochs
from descend.methods.stochastic.inner_loop import NO_AVERAGE, InnerLoop
from descend.methods.svrg.epoch_rules import rule_for
from descend.methods.svrg.settings import Settings
from descend.objective import Evaluation


class SVRGEpochs(Epochs):
    """Of the iterates w_0 to w_length, the mean of those from `first` to `last` is the next snapshot."""

    def __init__(self, loop: InnerLoop, settings: Settings, snapshot: Evaluation) -> None:
        super().__init__(loop)
        self.settings, self.rule = settings, rule_for(settings, loop)
        self.snapshot, self.x = snapshot, snapshot.x  # x is where the next epoch starts

    def begin(self) -> None:
        settings, rng = self.settings, self.run.rng
        self.step, self.variance = self.rule.begin(self.x, self.snapshot), math.nan
        self.run.method = replace(self.run.method, step=self.step)
        self.fallback = self.snapshot if self.rule.adapts else None
        loopless = settings.snapshot == "loopless"
        # A coin at each step ends the epoch after a geometric number of them.
        self.length = length = int(rng.geometric(1 / settings.inner)) if loopless else settings.inner
        if settings.snapshot == "last" or settings.momentum:
            self.first = self.last = length
        elif loopless:
            self.first = self.last = length - 1
        else:
            self.first, self.last = (1, length) if self.problem.proximal else (0, length - 1)
            if settings.snapshot == "random":
                self.first = self.last = int(rng.integers(self.first, self.last + 1))

    def averaging(self, count: int) -> np.ndarray:
        if self.done + count <= self.first or self.done > self.last:
            return NO_AVERAGE
        times = np.arange(self.done, self.done + count)
        return 1.0 * ((times >= self.first) & (times <= self.last))

    def midway(self, steps: int) -> Iterate:
        found = super().midway(steps)
        if self.settings.momentum or self.settings.snapshot in ("random", "average"):
            # Their theorems speak of the snapshot.
            found.x, found.evaluation, found.current = self.snapshot.x, self.snapshot, found.x
        return found

    def evaluate(self) -> Evaluation:
        loop, settings = self.loop, self.settings
        mean = loop.total + loop.x if self.last == self.length else loop.total
        if self.first != self.last or settings.momentum:
            # Rounding can take a mean out of the constraint's set.
            mean = self.problem.prox(mean / (self.last - self.first + 1), 0.0)
        self.x = loop.x if self._runs_ahead else mean
        after = self.problem.evaluate(mean)
        self.variance = loop.variance(after if settings.snapshot == "last" else None)
        return after

    @property
    def _runs_ahead(self) -> bool:
        """The loopless iterate is a step ahead of its snapshot."""
        return self.settings.snapshot == "loopless" and not self.settings.momentum

    def last_point(self) -> np.ndarray:
        return super().last_point() if self.fallback else self.x

    def end(self, steps: int, after: Evaluation | None) -> Iterate:
        before, snapshot = self.snapshot, self.rule.next_snapshot(self.snapshot, after)
        self.snapshot, self.exhausted = snapshot, self.rule.exhausted
        if snapshot is after and self._runs_ahead:
            return Iterate(self.x, steps, variance=self.variance)
        self.x, gain = snapshot.x, None if snapshot is before else before.objective - snapshot.objective
        return self.oracle.epoch_end(snapshot, steps, gain, self.variance)
