"""SGD's passes, and the average of its iterates. The update is `method.SGDLoop`."""

import math
from collections.abc import Callable

import numpy as np

from descend.methods.protocol import Iterate, Promise
from descend.methods.stochastic.epochs import Epochs
from descend.methods.stochastic.inner_loop import NO_AVERAGE, InnerLoop
from descend.objective import Evaluation

Rule = Callable[[np.ndarray], np.ndarray]

# Of a user's terms. They choose between the average and the iterate, where a check by all would be dear.
CHOOSING_SHARE = 1 / 4


class SGDEpochs(Epochs):
    """Functions of the steps' numbers k give their lengths, and their `weights` in the average."""

    def __init__(self, loop: InnerLoop, schedule: Rule, weights: Rule, output: str) -> None:
        super().__init__(loop)
        self.schedule, self.weights, self.output = schedule, weights, output
        self.taken, self.total_weight = 0, 0.0

    def _numbers(self, count: int) -> np.ndarray:
        return np.arange(self.taken + 1.0, self.taken + 1 + count)

    def lengths(self, count: int) -> np.ndarray:
        return self.schedule(self._numbers(count))

    def averaging(self, count: int) -> np.ndarray:
        if self.output == "last":
            return NO_AVERAGE
        weights = self.weights(self._numbers(count))
        self.total_weight += weights.sum()
        return weights

    def midway(self, steps: int) -> Iterate:
        loop, taken = self.loop, self.taken + steps
        found, self.taken = Iterate(loop.x, steps, self.done == self.length), taken
        if self.output != "last":
            found.x, found.current = self.problem.prox(loop.total / self.total_weight, 0.0), found.x
        if taken % (self.run.record_every or self.length) == 0:
            found.variance = loop.variance()
        return self._sparing(found) if self.oracle.passes_per_check > 1 else found

    def _sparing(self, found: Iterate) -> Iterate:
        """The run evaluates a point only now and then, and only one."""
        due = self.taken % (self.oracle.passes_per_check * self.length) == 0
        if not (due or self.loop.is_looked_at(found.steps)):
            found.lower_bound = -math.inf
        elif self.output == "best" and found.current is not None:
            # A theorem's bound holds only for a point that is truly no worse than the average.
            rows = None if isinstance(self.run.promise, Promise) else self.problem.some_rows(CHOOSING_SHARE)
            with self.run.monitoring():
                found.x = min(found.x, found.current, key=lambda x: self.problem.value(x, rows))
            found.current = None
        return found

    def end(self, steps: int, after: Evaluation | None) -> Iterate:
        return self.midway(steps)
