"""The strongest theorem that covers gradient descent with a fixed step, or the assumption that fails."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from descend import theory
from descend.methods.protocol import Iterate, Promise
from descend.methods.theorems import theorem
from descend.problems.problem import Problem

STABLE, SHORT = "a < 2/M", "a <= 1/M"


@dataclass
class Progress:
    """How far the objective has fallen."""

    steps: int = 0
    fall: float = 0.0

    def following(self, iterates: Iterator[Iterate]) -> Iterator[Iterate]:
        """These iterates, which come with their evaluations and begin with the start."""
        first = None
        for found in iterates:
            assert found.evaluation
            first = first or found.evaluation
            self.steps += found.steps
            self.fall = first.objective - found.evaluation.objective
            yield found

    def gradient_bound(self, steps: int, **given: float) -> float:
        """The proof uses only how far the objective has fallen. That stands in for an unknown R."""
        if steps > self.steps:
            return math.inf
        return theory.gd_nonconvex_bound(initial_gap=max(self.fall, 0.0), steps=steps, **given)


def plain_promise(problem: Problem, x: np.ndarray, step: float, progress: Progress) -> Promise | str:
    smoothness, modulus = problem.constants.smoothness, problem.constants.strong_convexity
    if not smoothness:
        return "the smoothness is unknown"
    if step >= 2 / smoothness:
        return f"the step {step:.3g} is not below 2/smoothness = {2 / smoothness:.3g}"
    gap, proximal = problem.initial_gap(x), problem.proximal
    given: Any = {"smoothness": smoothness, "step": step}
    statement = "after K steps, f - f* <= max(1 - am, aM - 1)^(2K) R"
    bound: Any = theory.gd_strongly_convex_bound
    linear = theorem(bound, statement, STABLE, strong_convexity=modulus, initial_gap=gap, **given)
    statement = f"after K steps, f - f* <= {'r^2 / (4Ka)' if proximal else 'M r^2 / (4KaM + 2)'}"
    bound = theory.gd_convex_bound
    sublinear = convex_promise(problem, x, bound, statement, SHORT, proximal=proximal, **given)
    if held := [promise for promise in (linear, sublinear) if isinstance(promise, Promise)]:
        # No such step raises the objective, so the first gap is a bound too.
        first = math.inf if gap is None else gap
        return replace(held[0], bound=lambda steps: min(first, *(promise.bound(steps) for promise in held)))
    if proximal:
        return sublinear
    statement = "within K steps, the least squared gradient norm is at most R / (a (1 - aM/2) K)"
    given["of_gradient"] = True
    if gap is None:
        return theorem(progress.gradient_bound, statement, STABLE, "R is the fall of f so far", **given)
    return theorem(theory.gd_nonconvex_bound, statement, STABLE, initial_gap=gap, **given)


def momentum_promise(problem: Problem, x: np.ndarray, step: float) -> Promise | str:
    smoothness, modulus = problem.constants.smoothness, problem.constants.strong_convexity
    if not smoothness:
        return "the smoothness is unknown"
    given: Any = {"smoothness": smoothness, "step": step}
    if modulus:
        statement = "after K steps, f - f* <= 2 (1 - sqrt(am))^K R"
        given |= {"strong_convexity": modulus, "initial_gap": problem.initial_gap(x)}
        return theorem(theory.momentum_strongly_convex_bound, statement, SHORT, **given)
    statement = "after K steps, f - f* <= 2 r^2 / (a (K + 1)^2)"
    return convex_promise(problem, x, theory.momentum_convex_bound, statement, SHORT, **given)


def convex_promise(
    problem: Problem, x: np.ndarray, bound: Any, statement: str, *assumptions: str, **given: Any
) -> Promise | str:
    if not (problem.convex or problem.constants.strong_convexity):
        return "the objective is not declared convex"
    return theorem(bound, statement, "f is convex", *assumptions, radius=problem.radius_from(x), **given)
