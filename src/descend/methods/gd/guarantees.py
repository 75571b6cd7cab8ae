"""The strongest theorem that covers gradient descent with a fixed step, or the assumption that fails."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from descend import theory
from descend.methods.protocol import Iterate, Promise
from descend.numerics.rounding import EPSILON
from descend.problems.problem import Problem

UNKNOWN_SMOOTHNESS = "the smoothness is unknown"
NOT_CONVEX = "the objective is not declared convex"
UNKNOWN_RADIUS = "the radius, a bound on the distance to a minimiser, is unknown"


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


def _is_short(step: float, smoothness: float) -> bool:
    """At most 1/smoothness, which itself may have been rounded up."""
    return step * smoothness <= 1 + 4 * EPSILON


def _too_long(step: float, limit: int, smoothness: float) -> str:
    return f"the step {step:.3g} is not below {limit}/smoothness = {limit / smoothness:.3g}"


def _least(*bounds: Callable[..., float]) -> Callable[[int], float]:
    return lambda steps: min(bound(steps=steps) for bound in bounds)


def plain_promise(problem: Problem, x: np.ndarray, step: float, progress: Progress) -> Promise | str:
    smoothness, modulus = problem.constants.smoothness, problem.constants.strong_convexity
    if not smoothness:
        return UNKNOWN_SMOOTHNESS
    if step >= 2 / smoothness:
        return _too_long(step, 2, smoothness)
    gap, radius, short = problem.initial_gap(x), problem.radius_from(x), _is_short(step, smoothness)
    given: dict[str, Any] = {"smoothness": smoothness, "step": step}
    smooth = (f"f is M-smooth, M = {smoothness:.4g}", f"the step a = {step:.4g} is below 2/M")
    # No such step raises the objective, so the first gap is a bound too.
    bounds: list[Callable[..., float]] = [lambda steps: math.inf if gap is None else gap]
    convex = problem.convex or modulus
    if convex and short and radius is not None:
        bounds += [
            functools.partial(theory.gd_convex_bound, **given, radius=radius, proximal=problem.proximal)
        ]
    if modulus and gap is not None:
        rate = functools.partial(theory.gd_strongly_convex_bound, strong_convexity=modulus, initial_gap=gap)
        return Promise(
            "after K steps, f - f* <= max(1 - am, aM - 1)^(2K) R",
            (*smooth, f"f is m-strongly convex, m = {modulus:.4g}", f"f(x0) - f* <= R = {gap:.4g}"),
            _least(*bounds, functools.partial(rate, **given)),
        )
    if len(bounds) > 1:
        return Promise(
            f"after K steps, f - f* <= {'r^2 / (4Ka)' if problem.proximal else 'M r^2 / (4KaM + 2)'}",
            (
                smooth[0],
                f"the step a = {step:.4g} is at most 1/M",
                "f is convex",
                f"|x0 - x*| <= r = {radius:.4g}",
            ),
            _least(*bounds),
        )
    if problem.proximal:
        return NOT_CONVEX if not convex else UNKNOWN_RADIUS if short else _too_long(step, 1, smoothness)

    def gradient_bound(steps: int) -> float:
        # The proof uses only how far the objective has fallen. That stands in for an unknown R.
        fall = gap if gap is not None else max(progress.fall, 0.0) if steps <= progress.steps else None
        return math.inf if fall is None else theory.gd_nonconvex_bound(**given, initial_gap=fall, steps=steps)

    start = "R is the fall of f so far" if gap is None else f"f(x0) - f* <= R = {gap:.4g}"
    statement = "within K steps, the least squared gradient norm is at most R / (a (1 - aM/2) K)"
    return Promise(statement, (*smooth, start), gradient_bound, of_gradient=True)


def momentum_promise(problem: Problem, x: np.ndarray, step: float) -> Promise | str:
    smoothness, modulus = problem.constants.smoothness, problem.constants.strong_convexity
    if not smoothness:
        return UNKNOWN_SMOOTHNESS
    if not _is_short(step, smoothness):
        return _too_long(step, 1, smoothness)
    given: dict[str, Any] = {"smoothness": smoothness, "step": step}
    smooth = (f"f is M-smooth, M = {smoothness:.4g}", f"the step a = {step:.4g} is at most 1/M")
    if modulus:
        if (gap := problem.initial_gap(x)) is None:
            return "the suboptimality of the start has no known bound"
        rate = functools.partial(theory.momentum_strongly_convex_bound, strong_convexity=modulus)
        return Promise(
            "after K steps, f - f* <= 2 (1 - sqrt(am))^K R",
            (*smooth, f"f is m-strongly convex, m = {modulus:.4g}", f"f(x0) - f* <= R = {gap:.4g}"),
            _least(functools.partial(rate, **given, initial_gap=gap)),
        )
    if not problem.convex:
        return NOT_CONVEX
    if (radius := problem.radius_from(x)) is None:
        return UNKNOWN_RADIUS
    return Promise(
        "after K steps, f - f* <= 2 r^2 / (a (K + 1)^2)",
        (*smooth, "f is convex", f"|x0 - x*| <= r = {radius:.4g}"),
        _least(functools.partial(theory.momentum_convex_bound, **given, radius=radius)),
    )
