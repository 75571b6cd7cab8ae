"""A step for SGD on a linear problem that needs no constants: "distance over gradients".

The theorem's step is r / (B sqrt K). Here r is the farthest distance from the start so far, and B sqrt K the
root of the sum of the squared gradients, both in the preconditioner's metric.
Source: Ivgi, Hinder and Carmon (2023), arXiv:2302.12022.
"""

import math
from functools import cached_property

import numpy as np

from descend.methods.sgd.constants import LinearRunConstants, RunConstants
from descend.methods.stochastic.compiled_loop import CompiledLoop
from descend.methods.stochastic.inner_loop import InnerLoop

LEAST_DISTANCE = 1e-6  # of the start's size: the first move where nothing tells a better one, as in the paper
# Compiled steps come in runs, each with one length. A run is this share of all the steps before it.
RUN_SHARE = 1 / 16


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


class DistanceOverGradients:
    def __init__(self, loop: MeasuringLoop, known: RunConstants) -> None:
        assert isinstance(known, LinearRunConstants)
        self.loop, self.start, rates = loop, known.x, loop.metric.rates
        loop.measuring, self.longest = True, known.safe_step(rates)
        self.distance = known.short_distance(rates) or LEAST_DISTANCE * (1 + loop.metric.norm(self.start))
        self.length, self.until = 0.0, 1  # the first step only measures

    def lengths(self, numbers: np.ndarray) -> np.ndarray:
        """For the steps with these numbers, or for the first few of them."""
        loop, done = self.loop, int(numbers[0]) - 1
        if done == self.until:
            self.distance = max(self.distance, loop.metric.norm(loop.x - self.start))
            self.length = min(self.distance / (math.sqrt(loop.squared_gradients) or 1.0), self.longest)
            self.until += 1 + (int(done * RUN_SHARE) if loop.most_steps > 1 else 0)
        return np.full(min(len(numbers), self.until - done), self.length)
