"""Bounds on the eigenvalues of X' diag(p) X, for rows in any storage."""

import math

import numpy as np
import scipy.linalg

from descend.data.block import Block
from descend.data.dataset import Dataset

EIGENVALUE_ERROR = 1e-10  # of the largest eigenvalue
# The chance that a random start has so little of the top eigenvector that Lanczos's bound fails.
CHANCE = 1e-12
SLACK = 1.01
MOST_SWEEPS = 100


def _gram(block: Block) -> np.ndarray:
    width = block.matrix.width
    return block.matrix.gram(block.weights, (np.zeros(width), np.ones(width)))


def gram_matrix(data: Dataset, intercept: bool) -> np.ndarray:
    size = data.width + intercept
    upper = np.triu(data.total(_gram, passes=0)[:size, :size])
    return upper + np.triu(upper, 1).T


def top_of(gram: np.ndarray) -> float:
    return float(np.linalg.eigvalsh(gram)[-1]) * (1 + EIGENVALUE_ERROR) if gram.size else 0.0


def bottom_of(matrix: np.ndarray) -> float:
    """At most the least eigenvalue. Scaling to a unit diagonal keeps small columns above the rounding."""
    scales = np.sqrt(matrix.diagonal())
    if not matrix.size or not scales.min() > 0:
        return 0.0
    plain, scaled = (np.linalg.eigvalsh(each) for each in (matrix, matrix / scales / scales[:, None]))
    rescaled = (scaled[0] - EIGENVALUE_ERROR * scaled[-1]) * scales.min() ** 2
    return float(max(plain[0] - EIGENVALUE_ERROR * plain[-1], rescaled, 0.0))


def _gram_times(block: Block, theta: np.ndarray) -> np.ndarray:
    return block.matrix.transposed_times(block.weights * block.matrix.times(theta))


def top_by_sweeps(data: Dataset, intercept: bool) -> float:
    """At least the top eigenvalue, and as a rule within 1% of it.

    Lanczos's own estimate approaches from below. But its k-th vector is q(A) v for a known polynomial q and
    has length 1, so |q(top)| is at most 1 over the start's component along the top eigenvector.
    """
    size = data.width + intercept
    trace = float(data.squares[:size].sum()) * (1 + EIGENVALUE_ERROR)
    vector, previous = np.zeros((2, data.width + 1))
    vector[:size] = np.random.default_rng(0).standard_normal(size)
    length = float(np.linalg.norm(vector))
    vector /= length
    diagonal, beside = [], [0.0]
    for _ in range(MOST_SWEEPS):
        image = data.total(_gram_times, vector, passes=0) - beside[-1] * previous
        image[size:] = 0.0
        diagonal.append(image @ vector)
        image -= diagonal[-1] * vector
        beside.append(max(float(np.linalg.norm(image)), 1e-16 * trace, 1e-300))
        roots = scipy.linalg.eigvalsh_tridiagonal(diagonal, beside[1:-1])
        limit = math.log(length / CHANCE) + np.log(beside[1:]).sum()
        # Above its roots q rises, so the first candidate at which it is too large is a bound.
        candidates = max(roots[-1], 1e-300) * SLACK ** np.arange(1, 100)
        beyond = np.log(candidates[:, None] - roots).sum(axis=1) >= limit
        if beyond[0]:
            break
        previous, vector = vector, image / beside[-1]
    return float(np.min(candidates[beyond], initial=trace))
