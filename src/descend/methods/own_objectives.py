"""The method that `auto` runs on a user's own objective."""

import numpy as np

from descend.methods.gd.method import GD
from descend.methods.lbfgs.method import LBFGS
from descend.methods.protocol import Method
from descend.methods.sgd.method import SGD, adaptive_sgd
from descend.methods.stochastic.concavity import has_concave_term
from descend.methods.svrg.method import SVRG
from descend.problems.problem import Problem

DEAR_PASS = 1_000_000  # terms times variables. Below it, SVRG's many calls of Python cost more than they save
FEW_PASSES = 10  # SVRG is far ahead of L-BFGS at first, and is overtaken about here
NETWORK_PASSES = 200  # the same for SGD on a network, unless BFGS has a pass for each variable


def for_own_objective(problem: Problem, x: np.ndarray, passes: float) -> tuple[Method, str]:
    """The method for a start at x and a budget of so many passes, and why."""
    # A theorem's step is for the worst case, so a declaration does not bring it in.
    if not problem.has_gradient:
        return SGD("adaptive"), "an Expectation has only samples"
    worth_sampling = (problem.rows or 0) * x.size >= DEAR_PASS
    if worth_sampling and passes <= min(NETWORK_PASSES, x.size) and has_concave_term(problem, x):
        return adaptive_sgd(problem), "a pass is dear, few are allowed, and the terms are not convex"
    if problem.own_prox:
        obstacle = "quasi-Newton steps take no penalty or projection of your own"
        if worth_sampling:
            return SVRG(), f"a pass is dear, and {obstacle}"
        return GD("backtracking", momentum=True), obstacle
    if worth_sampling and passes < FEW_PASSES:
        return SVRG(), "a pass is dear, and few are allowed"
    return LBFGS(), "quasi-Newton steps need the fewest gradients"
