"""The subgradient method: gradient descent on an objective with kinks.

The objective does not fall at each step, so the best point counts. The theorems are SGD's, without noise.
"""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from descend import theory
from descend.methods.gd.guarantees import convex_promise
from descend.methods.protocol import Iterate, Promise, Run
from descend.methods.theorems import theorem
from descend.methods.trials import VALUE_NOISE, Trials
from descend.problems.problem import Problem

FIRST_DEPTH = 0.1  # of the objective's scale: how far below the start the first level lies
DEEPER = 1.2  # the depth grows by this when half of it is reached, and is halved when that takes too long
# The steps that a level may take. Each retreat adds some, so that together they can still go any distance.
PATIENCE, MORE_PATIENCE = 10, 2


def chosen_step(problem: Problem, x: np.ndarray, step: float | str, run: Run) -> tuple[float | str, str]:
    """The step, and why."""
    constants = problem.constants
    if step == "2/m(k+1)" and not constants.strong_convexity:
        raise ValueError("the step 2/m(k+1) needs a known strong_convexity")
    if step != "auto":
        return step, ""
    if not problem.tight_constants:
        return "level", "the loss has a kink"
    if constants.strong_convexity:
        return "2/m(k+1)", "strong_convexity and gradient_bound are declared, but no smoothness"
    radius, horizon = problem.radius_from(x), min(run.max_steps, run.passes_left)
    if not (radius and constants.gradient_bound and 1 <= horizon < math.inf):
        return "level", "gradient_bound is declared, but no smoothness"
    step = theory.sgd_convex_step(gradient_bound=constants.gradient_bound, radius=radius, steps=int(horizon))
    return step, f"that step is r / (B sqrt K) for a budget of K = {int(horizon)}"


def promise(problem: Problem, x: np.ndarray, step: float | str) -> Promise | str:
    if step == "level":
        return "the objective is not smooth, and the theorems for that case need a step fixed beforehand"
    if not problem.gradient_bound_covers_steps():
        return "the theorem for kinks needs no l1 and no penalty, and with l2 a bounded set"
    size, modulus = problem.constants.gradient_bound or None, problem.constants.strong_convexity
    if isinstance(step, str):
        statement = "within K steps, the best f - f* <= 2 B^2 / (m (K + 1))"
        bound, steps = theory.sgd_strongly_convex_bound, "step k is 2 / (m (k + 1))"
        return theorem(bound, statement, steps, gradient_bound=size, strong_convexity=modulus)
    statement = "within K steps, the best f - f* <= r^2 / (2aK) + a B^2 / 2"
    return convex_promise(problem, x, theory.sgd_convex_bound, statement, gradient_bound=size, step=step)


def schedule(problem: Problem, step: float | str) -> Iterator[float]:
    """The steps of a number, or of "2/m(k+1)"."""
    if not isinstance(step, str):
        return itertools.repeat(step)
    modulus = problem.constants.strong_convexity
    assert modulus
    return (2 / (modulus * (k + 1)) for k in itertools.count(1))


def polyak_steps(problem: Problem, x: np.ndarray) -> Iterator[Iterate]:
    """Polyak's step is (f - f*) / |g|^2. A level below the best value stands in for the unknown f*."""
    at = best = problem.evaluate(x)
    size = float(np.linalg.norm(x)) or 1.0
    scale = abs(at.objective) if problem.never_negative else size * float(np.linalg.norm(at.gradient))
    depth = max(FIRST_DEPTH * scale, VALUE_NOISE * abs(at.objective))  # the scale may be 0
    record, waited, patience = at.objective, 0, PATIENCE
    while True:
        # Where the gradient is 0, a penalty may still have a slope.
        square = float(np.vdot(at.gradient, at.gradient)) or problem.gradient_norm(at) ** 2
        step = (at.objective - record + depth) / square if square else 0.0
        trial = Trials(problem).evaluate(problem.prox(at.x - step * at.gradient, step))
        at = trial or best
        yield Iterate(at.x, evaluation=at)
        waited += 1
        if at.objective < best.objective:
            best = at
        if best.objective <= record - depth / 2:
            record, waited = best.objective, 0
            depth *= DEEPER
        elif waited >= patience or trial is None:  # the level is out of reach, or out of the domain
            record, waited = best.objective, 0
            depth /= 2
            patience += MORE_PATIENCE
