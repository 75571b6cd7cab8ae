"""Finds out whether a user's sum has a term that is not convex, as every network has."""

import contextlib

import numpy as np

from descend.data.meter import Meter
from descend.methods.stochastic.sample_audit import CLEARLY_CONCAVE
from descend.problems.audit import NEARBY, NOISE
from descend.problems.problem import DOMAIN_ERRORS, Problem

TERMS, ITERATIONS = 4, 12  # so many terms are tried, with so many gradients each


def has_concave_term(problem: Problem, x: np.ndarray) -> bool:
    """Near x. A yes is proved by a pair of gradients, which random ones cannot do."""
    if problem.convex or problem.constants.strong_convexity or problem.is_random(x, gradient=True):
        return False
    rng, terms = np.random.default_rng(0), problem.rows or 1
    with Meter().running(), contextlib.suppress(*DOMAIN_ERRORS):
        # Two rows, since batch normalisation refuses one.
        return any(_is_concave(problem, x, rows, rng) for rows in rng.integers(terms, size=(TERMS, 2)))
    return False


def _is_concave(problem: Problem, x: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> bool:
    """The power method on L - H, for a Hessian H that is at most L, finds the least curvature."""
    here, length = problem.gradient(x, rows), NEARBY * (np.linalg.norm(x) or 1.0)
    direction, smoothness = rng.standard_normal(x.shape), 0.0
    for k in range(ITERATIONS):
        move = problem.prox(x + length * direction / np.linalg.norm(direction), 0.0) - x
        change = problem.gradient(x + move, rows) - here
        distance, size = float(np.linalg.norm(move)), float(np.linalg.norm(change))
        if not size > NOISE * np.linalg.norm(here) / CLEARLY_CONCAVE:
            return False
        if np.vdot(change, move) < -CLEARLY_CONCAVE * size * distance:
            return True
        smoothness = max(smoothness, size / distance)
        # A random direction lies mostly where a term is flat. Its image does not.
        direction = move - change / smoothness if k else change
        if not direction.any():
            break
    return False
