"""What Newton and SDCA share: they take only linear problems, and prove their own answers."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from descend.certificate.bound import DualBound
from descend.methods.protocol import Iterate, Run
from descend.objective import LinearEvaluation, LinearValue, added
from descend.problems.linear import LinearProblem
from descend.problems.problem import Problem
from descend.problems.tolerance import wanted_gaps

# An objective below this share of its rounding error counts as 0 at once: no relative gap could prove it.
# Up to the whole error, it counts as 0 only once progress has ended.
SURELY_ZERO = 0.1


class LinearMethod:
    """A method that promises no particular iterates, so that it may be given the presolved problem."""

    def batch_size(self, problem: LinearProblem) -> float:
        """How many independent outputs it would rather solve together."""
        return 1


def require_linear(problem: Problem, method: str) -> LinearProblem:
    if not isinstance(problem, LinearProblem):
        raise ValueError(f"{method} solves only a LinearProblem: use auto")
    return problem


class Engine:
    """One solve of one problem, or of a batch. It ends once it has proved them all, or can do no better."""

    def __init__(self, problem: LinearProblem, run: Run) -> None:
        self.problem, self.run, self.bound = problem, run, DualBound(problem)
        self.tol = run.tol
        self.aim: Any = math.inf  # a relative gap below tol, for each problem that gains little
        self.last: LinearValue | None = None  # the latest point whose objective is known
        self.proved: Any = False  # whether that point is good enough, for each problem

    def iterates(self, x: np.ndarray) -> Iterator[Iterate]:
        raise NotImplementedError

    @property
    def finished(self) -> bool:
        return bool(np.all(self.proved))

    @property
    def at_rounding(self) -> bool:
        """Whether each gap that is still open is mostly an allowance for rounding, which alone misses tol."""
        assert self.last is not None
        objectives, allowance = self.last.objectives, self.bound.allowance
        close = objectives - self.bound.value <= 1.5 * allowance
        return bool(self.tol and np.all(self.proved | (close & (allowance > self.tol * abs(objectives)))))

    @property
    def stationary(self) -> bool:
        """Whether the free columns allow no proof, and the gradient is as small as `stationary` asks."""
        problem, at = self.problem, self.last
        if not (self.bound.unprovable and at and self.run.tol and problem.loss.smooth):
            return False
        smoothed = isinstance(at, LinearEvaluation) and at.loss is not problem.loss
        return not smoothed and problem.is_stationary(at, math.nan, math.nan, self.run.tol)

    def goal(self, objectives: Any) -> Any:
        """The gap to reach, as far as is known."""
        return np.minimum(self.tol, self.aim) * abs(objectives)

    def report(self, at: LinearValue, steps: int) -> Iterate:
        """Judge a point by the bound so far, and pass both on."""
        problem, bounds, size = self.problem, self.bound.value, abs(at.objectives)
        self.last = at
        gaps = at.objectives - bounds
        self.proved = (gaps <= self.tol * size) & (self.tol > 0)
        if np.any(self.proved):
            wanted = wanted_gaps(problem, at, bounds, self.tol)
            self.aim = np.where(self.proved, wanted / np.maximum(size, 1e-300), self.aim)
            self.proved &= gaps <= wanted
        if self.tol and steps and not self.finished:
            self.proved |= at.objectives <= SURELY_ZERO * problem.zero_level(at)
        self.run.finished, self.run.lower_bounds = self.finished, bounds
        return Iterate(at.x, steps, True, at, self.total_bound)

    @property
    def total_bound(self) -> float:
        bounds = self.bound.value
        if self.problem.batch and bounds.max() > -math.inf:
            return added(np.maximum(bounds, self.problem.loss.infimum))
        return added(bounds)
