"""A step for SGD that needs no constants: "distance over gradients".

The theorem's step is r / (B sqrt K). Here r is the farthest distance from the start so far, and B sqrt K the
root of the sum of the squared gradients, both in the preconditioner's metric.
Source: Ivgi, Hinder and Carmon (2023), arXiv:2302.12022.
"""

import math

import numpy as np

from descend.methods.sgd.constants import LEAST_DISTANCE, RunConstants
from descend.methods.sgd.loops import MeasuringLoop
from descend.methods.sgd.non_convex import MeasuredRange

# Compiled steps come in runs, each with one length. A run is this share of all the steps before it.
RUN_SHARE = 1 / 16
# Of the start's size. On a random objective the paper's first move takes hundreds of steps to grow, and no
# measured smoothness can stand in.
RANDOM_FIRST_MOVE = 0.01


class AdaptiveStep:
    def __init__(self, loop: MeasuringLoop, known: RunConstants) -> None:
        self.loop, self.start = loop, known.x
        loop.measuring = True
        self.longest = known.safe_step(loop.metric.rates) if loop.metric.fixed else math.inf
        self.distance = known.short_distance(loop.metric.rates)
        # In a metric that keeps changing, a measured smoothness does not last. Of random terms it is noise.
        measures = known.problem.rows and not known.convex and loop.metric.fixed and not known.problem.random
        self.range = MeasuredRange(loop) if measures else None
        self.random = known.problem.random and loop.metric.fixed
        self.length, self.until = 0.0, 1  # the first step only measures

    def lengths(self, numbers: np.ndarray) -> np.ndarray:
        """For the steps with these numbers, or for the first few of them."""
        loop, done = self.loop, int(numbers[0]) - 1
        if done == self.until:
            share = RANDOM_FIRST_MOVE if self.random else LEAST_DISTANCE
            distance = self.distance or share * (1 + loop.metric.norm(self.start))
            self.distance = max(distance, loop.metric.norm(loop.x - self.start))
            if self.random:  # after so long a first move, the next gradient may dwarf all those before it
                loop.distance = self.distance
            length = self.distance / (math.sqrt(loop.squared_gradients) or 1.0)
            if self.range:
                length = self.range.closest(length, done)
            self.length = min(length, self.longest)
            self.until += 1 + (int(done * RUN_SHARE) if loop.most_steps > 1 else 0)
        return np.full(min(len(numbers), self.until - done), self.length)
