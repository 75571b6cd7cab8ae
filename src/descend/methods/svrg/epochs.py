"""SVRG's epochs: their lengths, and the snapshots between them. The update is `method.SVRGLoop`."""

import math

import numpy as np

from descend.methods.protocol import Iterate
from descend.methods.stochastic.epochs import Epochs
from descend.methods.stochastic.inner_loop import NO_AVERAGE
from descend.methods.stochastic.step_rules import AdaptiveStep
from descend.objective import Evaluation

SLOW = 0.3  # an epoch that gains more than this share of the last one's gain shows that progress is slow


class SVRGEpochs(Epochs):
    """Of the iterates w_0 to w_length, the mean of those from `first` to `last` is the next snapshot."""

    resumes = False

    def begin(self) -> None:
        super().begin()
        self.settings = settings = self.run.method
        loopless, rng = settings.snapshot == "loopless", self.run.rng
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

    def averaging(self, done: int, count: int) -> np.ndarray:
        if done + count <= self.first or done > self.last:
            return NO_AVERAGE
        times = np.arange(done, done + count)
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

    def end(self, steps: int, after: Evaluation | None) -> Iterate:
        ahead, found = self.x, super().end(steps, after)
        if self._runs_ahead and not self.restarts:
            self.x = ahead
            return Iterate(ahead, steps, variance=self.variance)
        return found


class Extrapolation(AdaptiveStep):
    """Nesterov's momentum between epochs, once progress is slow. It restarts when an epoch ascends."""

    _streak, _gain, _behind = 0, math.inf, np.empty(0)

    def start_from(self, x: np.ndarray) -> np.ndarray:
        if not self._streak:
            return x
        return self.oracle.problem.prox(x + self._streak / (self._streak + 3) * (x - self._behind), 0.0)

    def after_descent(self, before: Evaluation, after: Evaluation) -> None:
        super().after_descent(before, after)
        gain = before.objective - after.objective
        self._streak += bool(self._streak or gain > SLOW * self._gain)
        self._gain, self._behind = gain, before.x

    def after_ascent(self, before: Evaluation, after: Evaluation | None) -> Evaluation:
        overshot, self._streak = self._streak > 1, 0  # the step itself has then served well
        return before if overshot else super().after_ascent(before, after)
