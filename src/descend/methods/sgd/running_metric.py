"""SGD's step on a user's own objective: r / (B sqrt k), as in the theorem, with r and B measured on the way.

B is the root mean square of the recent gradients. The radius r is a multiple of the recent iterates' spread.
It grows while they drift or wander, and shrinks once the objective pulls them back. The metric is r / B for
each coordinate. For few variables it is a matrix, which also undoes the gradients' correlations.
No theorem covers it.
Source: r is bounded as in "distance over gradients" (Ivgi, Hinder and Carmon, 2023, arXiv:2302.12022). The
    matrix is that of full AdaGrad (Duchi, Hazan and Singer, 2011), in units of the radii.
"""

import math
from typing import Any

import numpy as np

from descend.methods.stochastic.metrics import Metric
from descend.numerics.rounding import EPSILON
from descend.problems.problem import Problem

# The radius over the spread. The iterates then forget their place about its square times as fast as their
# average does, which the average needs to be efficient. With less they stall, and with more they bias it.
RADIUS_PER_SPREAD = 6
FIRST_SPREAD = 1e-4  # of the start's size. One that is too small costs only some steps
LEAST_SIZE = 0.01  # of a start. A tiny one lies beside a saddle, and says nothing of the way to go
MEMORY_POWER = 8  # the first k gradients weigh k to this power in B, which so forgets a steep start
RENEWAL_SHARE = 1 / 32  # of the steps so far, after which the radii and the matrix are renewed
MOST_CORRELATED = 100  # variables, up to which the matrix costs no more than a step's calls of Python
# Of the largest r B. Rounding would hide the eigenvalue of a coordinate with less, so that one steps alone.
LEAST_CORRELATED = 1e-5


def _root_mean_square(values: np.ndarray) -> float:
    return math.sqrt(np.vdot(values, values) / values.size)


class RunningMetric(Metric):
    """The spread weighs step k by k. If not `by_coordinate`, all share one r and B.

    Unless it `adapts`, r is 1, so that a user's step is the usual move of a coordinate, as in Adam.
    """

    radii: Any = 1.0
    usual_size = 1.0  # it stands in for the B of a coordinate that has had no gradient

    def __init__(self, problem: Problem, x: np.ndarray, by_coordinate: bool, adapts: bool) -> None:
        if by_coordinate and not problem.separable:
            raise ValueError(
                "precondition needs a prox that acts on each coordinate alone, as those of l1 and a Box do"
            )
        self.problem, self.by_coordinate, self.adapts, self.start = problem, by_coordinate, adapts, x
        self.farthest = max(_root_mean_square(x) or 1.0, LEAST_SIZE)  # from the start, or else its size
        self.centre, self.variances = x, np.full(x.shape, (FIRST_SPREAD * self.farthest) ** 2)
        self.squares, self.counts = np.zeros(x.shape), np.zeros(x.shape)
        self.count = self.renewed = 0
        correlated = adapts and by_coordinate and not problem.proximal and 1 < x.size <= MOST_CORRELATED
        self.products = np.zeros((x.size, x.size)) if correlated else None
        self.matrix: np.ndarray | None = None  # it acts on the gradient over B

    def learn(self, x: np.ndarray, gradient: np.ndarray) -> None:
        self.count += 1
        # Only gradients that are not 0 age a coordinate's memory, so that rare ones are not forgotten.
        felt = gradient != 0
        self.counts += felt
        shares = felt * MEMORY_POWER / (self.counts + (MEMORY_POWER - 1))
        self.squares += shares * (gradient * gradient - self.squares)
        squares = self.squares * (self.counts / self.count)
        sizes = np.sqrt(squares if self.by_coordinate else squares.mean())
        self.sizes = np.where(sizes > 0, sizes, self.usual_size)
        if self.products is not None:
            share = MEMORY_POWER / (self.count + MEMORY_POWER - 1)
            self.products += share * (np.outer(gradient, gradient) - self.products)
        if self.adapts and self.count > self.renewed * (1 + RENEWAL_SHARE):
            self._renew(x, sizes)

    def _renew(self, x: np.ndarray, sizes: np.ndarray) -> None:
        if self.renewed:
            deviations, share = x - self.centre, 2 * (self.count - self.renewed) / (self.count + 1)
            self.centre = self.centre + share * deviations
            self.variances += share * (deviations * deviations - self.variances)
        self.renewed, felt = self.count, sizes > 0
        radii = RADIUS_PER_SPREAD * np.sqrt(self.variances if self.by_coordinate else self.variances.mean())
        self.usual_size = float(np.median(sizes[felt])) if felt.any() else 1.0
        if self.by_coordinate and felt.any():
            # Rare gradients are slow to show a radius. The rarer they are, the more a coordinate may borrow
            # the usual one, unless its slopes show smaller units.
            usual_gain = np.median((radii * sizes)[felt])
            borrowed = np.minimum(np.median(radii[felt]), usual_gain / np.where(felt, sizes, self.usual_size))
            radii = np.clip(borrowed, radii, radii * self.count / np.maximum(self.counts, 1))
        # Nothing pulls a network back along its flat directions, so the way from the start is the limit.
        travelled = np.abs(x - self.start)
        self.farthest = max(self.farthest, _root_mean_square(travelled))
        self.radii = np.minimum(radii, np.maximum(self.farthest, travelled * self.by_coordinate))
        if not self.by_coordinate:
            self.radii = self.radii.max()
        if self.products is not None:
            self.matrix = self._whitening(self.products, self.radii.ravel(), sizes.ravel())

    def _whitening(self, products: np.ndarray, radii: np.ndarray, sizes: np.ndarray) -> np.ndarray | None:
        """R (R C R)^(-1/2) R B, for the gradients' second moments C. Few samples show no correlations."""
        own, gains = np.sqrt(products.diagonal()), radii * sizes
        if not 0 < gains.max() < math.inf:
            return None
        gains /= gains.max()
        alone = ~((gains > LEAST_CORRELATED) & (own > 0))
        scales = np.divide(gains, own, out=np.zeros_like(own), where=~alone)
        scaled = products * np.outer(scales, scales) * (self.count / (self.count + len(radii)))
        gains[alone] = 1.0
        np.fill_diagonal(scaled, gains**2)
        values, vectors = np.linalg.eigh(scaled)
        inverse_root = vectors / np.sqrt(np.maximum(values, EPSILON * values[-1])) @ vectors.T
        return radii[:, None] * inverse_root * gains

    def prox_step(self, x: np.ndarray, gradient: np.ndarray, step: float) -> np.ndarray:
        if self.matrix is not None:
            return x - step * (self.matrix @ (gradient / self.sizes).ravel()).reshape(x.shape)
        steps: Any = step * self.radii / self.sizes
        return self.problem.prox(x - steps * gradient, steps)
