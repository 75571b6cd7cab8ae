"""The stream of terms that a stochastic method visits."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from descend.numerics.rounding import OBJECTIVE_NOISE

# Terms are drawn in blocks of a fixed size, so that pauses for the history do not change the stream.
BLOCK = 2**14


class Draws:
    """Independent draws from `count` terms, uniform until they are weighed; or one shuffle after another."""

    def __init__(self, count: int, rng: np.random.Generator, shuffle: bool = False) -> None:
        self.count, self.rng, self.shuffle = count, rng, shuffle
        self.probabilities: np.ndarray | None = None
        self._ahead = np.empty(0, np.intp)

    def weigh(self, scores: np.ndarray) -> None:
        """From now on, draw in proportion to these: importance sampling."""
        if not 0 < (total := scores.sum()) < math.inf:
            return
        if np.ptp(scores) <= OBJECTIVE_NOISE * total / self.count:  # uniform draws are quicker
            self.probabilities = None
        else:
            self.probabilities = scores / total
            self._running = np.cumsum(self.probabilities)
        self._ahead = self._ahead[:0]

    @cached_property
    def noise(self) -> np.random.Generator:
        """A stream apart from the terms', for what else a step draws."""
        return self.rng.spawn(1)[0]

    def take(self, size: int) -> np.ndarray:
        blocks, missing = [self._ahead], size - len(self._ahead)
        while missing > 0:
            blocks.append(self._block())
            missing -= len(blocks[-1])
        stream = np.concatenate(blocks) if len(blocks) > 1 else self._ahead
        self._ahead = stream[size:]
        return stream[:size]

    def chances(self, terms: np.ndarray) -> np.ndarray:
        """q, the probability of each of these terms."""
        if self.probabilities is None:
            return np.full(len(terms), 1 / self.count)
        return self.probabilities[terms]

    def factors(self, terms: Any) -> Any:
        """What makes the terms' gradients unbiased: 1 / (n q), and 0 for those that are never drawn."""
        if self.probabilities is None:
            return 1.0
        shares = self.count * self.probabilities[terms]
        return np.divide(1, shares, out=np.zeros_like(shares), where=shares > 0)

    def _block(self) -> np.ndarray:
        if self.shuffle:
            return self.rng.permutation(self.count)
        size = min(BLOCK, 4 * self.count + 64)
        if self.probabilities is None:
            return self.rng.integers(self.count, size=size)
        # Inverse transform sampling. The search is several times faster for sorted numbers.
        terms = self._running.searchsorted(np.sort(self.rng.random(size)) * self._running[-1], side="right")
        self.rng.shuffle(terms)
        return terms
