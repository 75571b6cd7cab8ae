"""The dispersion of a negative binomial, by maximum likelihood at given means (Lawless, 1987)."""

import functools
import math

import numpy as np

from descend.data.block import Block, Point
from descend.losses.deviances import NegativeBinomial
from descend.numerics import maths
from descend.problems.linear import LinearProblem
from descend.solve.minimize import minimize
from descend.solve.result import Interrupted, SearchInterrupted

# The least adds a millionth to the variance of a mean count.
LEAST_EXCESS, LARGEST_ALPHA = 1e-6, 1e6
ASYMPTOTIC = 1e3  # from here, two terms of digamma's series are closer than its own differences
ALPHA_ACCURACY = 1e-3  # of a step in its logarithm. The next would be far smaller
# Alpha and the coefficients are orthogonal, so few rounds do. Nor need a round's fit reach its end.
MOST_ROUNDS, PASSES_A_ROUND = 20, 30


def least_alpha(problem: LinearProblem) -> float:
    return LEAST_EXCESS / max(math.exp(problem.best_intercept()), 1.0)


def with_fitted_alpha(problem: LinearProblem) -> tuple[LinearProblem, np.ndarray]:
    """By turns with the coefficients, which are returned too."""
    x = None
    try:
        for _ in range(MOST_ROUNDS):
            x = minimize(problem, x0=x, max_passes=PASSES_A_ROUND).x
            problem, change = with_best_alpha(problem, x, 0.0)
            if change < ALPHA_ACCURACY:
                break
    except KeyboardInterrupt as stop:
        raise SearchInterrupted(problem, stop.result.x if isinstance(stop, Interrupted) else x) from None
    return problem, problem.start(x)


def with_best_alpha(
    problem: LinearProblem, x: np.ndarray, shrunk_degrees: float
) -> tuple[LinearProblem, float]:
    """And how far that moves ln alpha.

    Shrunk coefficients, with so many degrees of freedom, are integrated out by Laplace's method.
    """
    from scipy.optimize import brentq

    assert isinstance(problem.loss, NegativeBinomial)
    point, ends = problem.point(x), (math.log(least_alpha(problem)), math.log(LARGEST_ALPHA))

    @functools.cache
    def slope(log_alpha: float) -> float:
        likelihood, lost, information = problem.data.total(_slopes, point, math.exp(log_alpha), passes=0)
        return problem.data.mass * likelihood + shrunk_degrees * lost / information / 2

    near = far = float(np.clip(math.log(problem.loss.alpha), *ends))
    step = math.copysign(0.1, slope(near))
    while slope(far) * step > 0 and far != ends[step > 0]:
        near, far, step = far, float(np.clip(far + step, *ends)), 3 * step
    root = brentq(slope, near, far, xtol=1e-6) if slope(far) * step < 0 else far
    return problem.changed(loss=NegativeBinomial(math.exp(root))), abs(root - math.log(problem.loss.alpha))


def _slopes(block: Block, point: Point, alpha: float) -> tuple[float, float, float]:
    """In ln alpha: of the log-likelihood, and of minus the rows' information. Then that information."""
    y, z, weights = map(maths.to_numpy, (block.y, block.margins(point), block.weights))
    counts, places = block.cache.recall("counts", lambda: np.unique(y, return_inverse=True))
    k, means = 1 / alpha, np.exp(np.minimum(z, 600))
    shares = means / (k + means)
    by_count = np.bincount(places, weights) @ _digamma_excess(counts, k)
    # Near Poisson's counts the terms of the textbook's sum cancel to rounding, so they are paired first.
    residuals = (y - means) / (k + means)
    logarithms = np.where(residuals > -0.5, np.log1p(residuals.clip(-0.5)), np.log((k + y) / (k + means)))
    return -k * (by_count + weights @ (logarithms - residuals)), weights @ shares**2, weights @ shares


def _digamma_excess(y: np.ndarray, k: float) -> np.ndarray:
    """digamma(k + y) - digamma(k) - ln(1 + y / k)."""
    from scipy.special import digamma

    if k < ASYMPTOTIC:
        return digamma(k + y) - digamma(k) - np.log1p(y / k)
    return y / (k + y) / k * (1 / 2 + (1 / k + 1 / (k + y)) / 12)
