"""What the adaptive step needs of SGD's inner loop, and that loop's compiled form."""

from functools import cached_property

import numpy as np

from descend.methods.stochastic.compiled_loop import CompiledLoop
from descend.methods.stochastic.inner_loop import InnerLoop


class MeasuringLoop(InnerLoop):
    measuring = False
    squared_gradients = 0.0  # if it is measuring: the sum of their squared norms so far, in the dual metric


class CompiledSGDLoop(MeasuringLoop, CompiledLoop):
    def steps_on(self, rows: np.ndarray, lengths: np.ndarray, averaging: np.ndarray) -> np.ndarray:
        u = super().steps_on(rows, lengths, averaging)
        if self.measuring:
            # The loss's share, row by row.
            noise = self.oracle.noise**2 * self.rates[:-1].sum() if self.oracle.noise else 0.0
            self.squared_gradients += float((self._norms[rows] + noise) @ (u * u).sum(axis=1))
        return u

    @cached_property
    def _norms(self) -> np.ndarray:
        return self.oracle.norms(self.metric.rates)
