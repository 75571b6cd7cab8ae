"""The method that `auto` runs on a user's own objective."""

import contextlib

import numpy as np

from descend.data.meter import Meter
from descend.methods.gd.method import GD
from descend.methods.lbfgs.method import LBFGS
from descend.methods.protocol import Method
from descend.methods.sgd.method import SGD, adaptive_sgd
from descend.methods.stochastic.sample_audit import CLEARLY_CONCAVE
from descend.methods.svrg.method import SVRG
from descend.problems.audit import NEARBY, NOISE
from descend.problems.problem import DOMAIN_ERRORS, Problem

DEAR_PASS = 1_000_000  # terms times variables. Below it, SVRG's many calls of Python cost more than they save
FEW_PASSES = 10  # SVRG is far ahead of L-BFGS at first, and is overtaken about here
NETWORK_PASSES = 200  # the same for SGD on a network, unless BFGS has a pass for each variable
TERMS, ITERATIONS = 4, 12  # so many terms are tried for concavity, with so many gradients each


def for_own_objective(problem: Problem, x: np.ndarray, passes: float) -> tuple[Method, str]:
    """The method for a start at x and a budget of so many passes, and why."""
    # A theorem's step is for the worst case, so a declaration does not bring it in.
    if not problem.has_gradient:
        return SGD("adaptive"), "an Expectation has only samples"
    worth_sampling = (problem.rows or 0) * x.size >= DEAR_PASS
    if worth_sampling and passes <= min(NETWORK_PASSES, x.size) and _has_concave_term(problem, x):
        return adaptive_sgd(problem), "a pass is dear, few are allowed, and the terms are not convex"
    if problem.own_prox:
        obstacle = "quasi-Newton steps take no penalty or projection of your own"
        if worth_sampling:
            return SVRG(), f"a pass is dear, and {obstacle}"
        return GD("backtracking", momentum=True), obstacle
    if worth_sampling and passes < FEW_PASSES:
        return SVRG(), "a pass is dear, and few are allowed"
    return LBFGS(), "quasi-Newton steps need the fewest gradients"


def _has_concave_term(problem: Problem, x: np.ndarray) -> bool:
    """Near x, as every network has. A yes is proved by a pair of gradients, which random ones cannot do."""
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
