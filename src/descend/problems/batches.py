"""A finite sum whose functions are never given more rows than one batch, which may be all that fits."""

from typing import Any

import numpy as np

from descend.problems.oracle import Oracle


class BatchedOracle:
    """An `Oracle` that takes a mean over many rows as the weighted mean of its batches' means."""

    def __init__(self, oracle: Oracle, size: int) -> None:
        self._whole, self._size = oracle, size

    def __getattr__(self, name: str) -> Any:
        return getattr(self._whole, name)

    def _batches(self, rows: np.ndarray) -> list[tuple[float, np.ndarray]]:
        batches = (rows[first : first + self._size] for first in range(0, len(rows), self._size))
        return [(len(batch) / len(rows), batch) for batch in batches]

    def value(self, x: np.ndarray, rows: np.ndarray) -> float:
        return float(np.sum([share * self._whole.value(x, batch) for share, batch in self._batches(rows)]))

    def gradient(self, x: np.ndarray, rows: np.ndarray) -> Any:
        return sum(share * self._whole.gradient(x, batch) for share, batch in self._batches(rows))

    def both(self, x: np.ndarray, rows: np.ndarray) -> tuple[float, np.ndarray | None]:
        values, total = [], np.zeros(x.shape)
        for share, batch in self._batches(rows):
            value, gradient = self._whole.both(x, batch)
            if gradient is None:
                return value, None
            values.append(share * value)
            total += share * gradient
        return float(np.sum(values)), total

    def repeat(self, x: np.ndarray, rows: np.ndarray, *, gradient: bool) -> None:
        for _, batch in self._batches(rows):
            if not self._whole.random:
                self._whole.repeat(x, batch, gradient=gradient)
