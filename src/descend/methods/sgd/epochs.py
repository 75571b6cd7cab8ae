"""SGD's passes, and the average of its iterates. The update is `method.SGDLoop`."""

from collections.abc import Callable

import numpy as np

from descend.methods.protocol import Iterate
from descend.methods.stochastic.epochs import Epochs
from descend.methods.stochastic.inner_loop import NO_AVERAGE, InnerLoop
from descend.objective import Evaluation


class SGDEpochs(Epochs):
    """`schedule` gives the lengths of the steps numbered k. The average is `uniform`, or has weights k."""

    def __init__(
        self, loop: InnerLoop, schedule: Callable[[np.ndarray], np.ndarray], output: str, uniform: bool
    ) -> None:
        super().__init__(loop)
        self.schedule, self.output, self.uniform, self.taken = schedule, output, uniform, 0

    def _numbers(self, count: int) -> np.ndarray:
        return np.arange(self.taken + 1.0, self.taken + 1 + count)

    def lengths(self, count: int) -> np.ndarray:
        return self.schedule(self._numbers(count))

    def averaging(self, count: int) -> np.ndarray:
        if self.output == "last":
            return NO_AVERAGE
        return np.ones(count) if self.uniform else self._numbers(count)

    def midway(self, steps: int) -> Iterate:
        loop, taken = self.loop, self.taken + steps
        found, self.taken = Iterate(loop.x, steps, self.done == self.length), taken
        if self.output != "last":
            weight = taken if self.uniform else taken * (taken + 1) / 2
            found.x, found.current = self.problem.prox(loop.total / weight, 0.0), found.x
        if taken % (self.run.record_every or self.length) == 0:
            found.variance = loop.variance()
        return found

    def end(self, steps: int, after: Evaluation | None) -> Iterate:
        return self.midway(steps)
