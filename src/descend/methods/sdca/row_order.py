"""The order in which an SDCA epoch visits rows."""

import numpy as np

from descend.data.dataset import LocalDataset
from descend.data.matrix import MemoryMatrix

# Beyond so many entries an epoch waits for memory, which delivers a run of neighbouring rows sooner.
CACHED, RUN = 2_000_000, 8
# Threads that write to the same cache line wait for each other, so they get runs of rows, if there are many.
DEALT_RUN, FEWEST_RUNS = 32, 1000
PAIRS = 128  # of neighbouring rows, which are sampled to see whether they are alike
ALIKE = 0.05  # they are from this mean squared cosine on


def run_length(data: LocalDataset) -> int:
    """How many neighbouring rows to visit together. If they are alike, all but one visit would be wasted."""
    matrix = data.whole.matrix
    if data.entries < CACHED or data.outputs or data.rows <= PAIRS or not isinstance(matrix, MemoryMatrix):
        return 1
    rows = np.random.default_rng(0).integers(data.rows - 1, size=PAIRS)
    products = (matrix.take(rows).to_array() * matrix.take(rows + 1).to_array()).sum(axis=1)
    cosines = products / np.maximum(np.sqrt(data.norms[rows]) * np.sqrt(data.norms[rows + 1]), 1e-300)
    return RUN if np.mean(cosines**2) < ALIKE else 1


def shuffled(rows: np.ndarray, run: int, rng: np.random.Generator) -> np.ndarray:
    """In runs that begin elsewhere each time, so that no two rows are always together."""
    if not len(rows):
        return rows
    rest, runs = np.split(np.roll(rows, rng.integers(len(rows))), [len(rows) % run])
    runs = runs.reshape(-1, run)
    return np.append(runs.take(rng.permutation(len(runs)), axis=0), rest)


def dealt_run(rows: int) -> int:
    """How many neighbours go to the same thread, where each thread then shuffles what it has got."""
    return min(DEALT_RUN, 1 + rows // FEWEST_RUNS)
