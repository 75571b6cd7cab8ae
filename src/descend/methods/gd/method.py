"""Gradient descent: projected or proximal where the problem needs it, with or without momentum.

Problem:     minimise f + h, where f has a gradient, and h, a penalty or a constraint, has a prox.
Update:      x+ = prox(x - a grad f(x), a), with the step a. This is also known as ISTA. With momentum it is
             FISTA: the same step, taken from a point beyond x along the last move.
Assumptions: the theorems need f to be M-smooth, and a < 2/M, or a <= 1/M with momentum. Without M the step
             is found in backtracking.py. If f has kinks, subgradient.py chooses it.
Guarantee:   f - f* falls like 1/K for a convex f, like 1/K^2 with momentum, and linearly for a strongly
             convex one. guarantees.py picks the theorem.
Source:      Beck and Teboulle, "A fast iterative shrinkage-thresholding algorithm for linear inverse
             problems" (2009).
"""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from descend.data.meter import Meter, spend
from descend.methods.gd import subgradient
from descend.methods.gd.backtracking import backtracking_steps, fista_weights
from descend.methods.gd.guarantees import Progress, momentum_promise, plain_promise
from descend.methods.protocol import Iterate, Promise, Run
from descend.methods.sgd.method import has_random_terms, sgd_instead
from descend.numerics.arguments import real
from descend.objective import Evaluation
from descend.problems.problem import Problem
from descend.problems.roughness import kink_ahead

RULES = ("auto", "backtracking", "level", "2/m(k+1)")


def gradient_descent(problem: Problem, x: np.ndarray, steps: Iterable[float]) -> Iterator[Iterate]:
    at = _evaluated(problem, x)
    yield Iterate(x, 0, evaluation=at)
    for step in steps:
        spend(1)
        x = problem.prox(x - step * at.gradient, step)
        at = _evaluated(problem, x)
        yield Iterate(x, evaluation=at)


def fista(problem: Problem, x: np.ndarray, step: float, restarts: bool) -> Iterator[Iterate]:
    """With `restarts`, the momentum starts afresh whenever it points uphill."""
    yield Iterate(x, 0)
    root = math.sqrt(step * (problem.constants.strong_convexity or 0.0))
    weights = itertools.repeat((1 - root) / (1 + root)) if root and not restarts else fista_weights()
    ahead = x
    while True:
        before = x
        x = problem.prox(ahead - step * problem.gradient(ahead), step)
        yield Iterate(x)
        if restarts and np.vdot(ahead - x, x - before) > 0:
            weights = fista_weights()
        ahead = x + next(weights) * (x - before)


def _evaluated(problem: Problem, x: np.ndarray) -> Evaluation:
    """A gradient is paid for by the step that uses it, so that K steps are K passes."""
    with Meter().running():
        return problem.evaluate(x)


@dataclass(frozen=True)
class GD:
    """x+ = prox(x - step * gradient(x)).

    step: a number, or a rule. "auto" is 1/smoothness where that is known, and otherwise "backtracking",
        which can also grow the step. For an objective with kinks there are "level", Polyak's step, which
        needs no constants and takes over when backtracking meets a kink, and "2/m(k+1)".
    momentum: Nesterov's, as in FISTA. Where no theorem covers it, it restarts whenever it points uphill.
    """

    step: float | str = "auto"
    momentum: bool = False
    name: ClassVar[str] = "gd"

    def __post_init__(self) -> None:
        if self.step is None:
            object.__setattr__(self, "step", "auto")
        if not isinstance(self.step, str):
            object.__setattr__(self, "step", real("step", self.step, positive=True))
        elif self.step not in RULES:
            raise ValueError(f"step must be a number or one of {', '.join(RULES)}, not {self.step!r}")
        if not isinstance(self.momentum, bool | np.bool_):
            raise TypeError(f"momentum must be True or False, not {self.momentum!r}")

    def iterates(self, problem: Problem, x: np.ndarray, run: Run) -> Iterator[Iterate]:
        if not problem.has_gradient:
            raise ValueError("GD needs true gradients, and an Expectation has only samples: use SGD")
        step = self.step
        if step in ("level", "2/m(k+1)") or not (problem.smooth or step == "backtracking"):
            return self._on_kinks(problem, x, run)
        if step == "auto":
            smoothness = problem.constants.smoothness
            step = 1 / smoothness if smoothness else "backtracking"
            run.reason = "that step is 1/smoothness" if smoothness else "the smoothness is unknown"
        run.method = replace(self, step=step)
        if isinstance(step, str):
            if has_random_terms(problem, x):
                return sgd_instead(problem, x, run)
            run.promise = "the theorems need a fixed step, and a known smoothness"
            return self._searching(problem, x, run)
        if self.momentum:
            with run.monitoring():
                run.promise = momentum_promise(problem, x, step)
            return fista(problem, x, step, restarts=not isinstance(run.promise, Promise))
        progress = Progress()
        with run.monitoring():
            run.promise = plain_promise(problem, x, step, progress)
        return progress.following(gradient_descent(problem, x, itertools.repeat(step)))

    def _searching(self, problem: Problem, x: np.ndarray, run: Run) -> Iterator[Iterate]:
        stuck_at = yield from backtracking_steps(problem, x, self.momentum)
        yield from after_line_search(problem, stuck_at, run)

    def _on_kinks(self, problem: Problem, x: np.ndarray, run: Run) -> Iterator[Iterate]:
        step, run.reason = subgradient.chosen_step(problem, x, self.step, run)
        run.method = GD(step)
        with run.monitoring():
            run.promise = subgradient.promise(problem, x, step)
        if step == "level":
            return itertools.chain([Iterate(x, 0)], subgradient.polyak_steps(problem, x))
        return gradient_descent(problem, x, subgradient.schedule(problem, step))


def after_line_search(problem: Problem, at: Evaluation, run: Run) -> Iterator[Iterate]:
    """A line search that finds no step has met noise or a kink, or else rounding, which ends the run."""
    if not (problem.random or kink_ahead(problem, at)):
        return
    if problem.is_random(at.x, gradient=True):
        yield from sgd_instead(problem, at.x, run)
    else:
        run.route = f"the line search of {type(run.method).__name__} met a kink after {run.steps} steps"
        run.reason = ""
        run.method, run.promise = GD("level"), subgradient.promise(problem, at.x, "level")
        yield from subgradient.polyak_steps(problem, at.x)
