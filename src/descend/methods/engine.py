"""What Newton and SDCA share: they take only linear problems, and prove their own answers."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from descend.certificate.bound import DualBound
from descend.certificate.dual_point import DualPoint
from descend.methods.protocol import Iterate, Run
from descend.objective import LinearEvaluation, LinearObjective, LinearValue, every
from descend.problems.linear import LinearProblem
from descend.problems.problem import Problem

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
    """One solve of one problem, or of a batch. It ends once it has proved them all, or can do no better.

    It gives no status: `StoppingRule` judges the point and the bounds that it yields.
    """

    def __init__(self, problem: LinearProblem, run: Run) -> None:
        self.problem, self.run, self.bound = problem, run, DualBound(problem)
        self.tol = run.tol
        self.aim: Any = math.inf  # the relative gap that each problem wants, as far as is known
        self.last: LinearValue | None = None  # the latest point whose objective is known
        self.proved: Any = False  # whether that point is good enough, for each problem
        self.defers = False  # its caller proves the dual point anew, so its own bounds may be estimates

    def iterates(self, x: np.ndarray) -> Iterator[Iterate]:
        raise NotImplementedError

    @property
    def finished(self) -> bool:
        return every(self.proved)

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

    def plain_gap_closes(self, at: LinearEvaluation, slack: float = 1.0) -> bool:
        """Whether the plain dual point is likely to prove this point, within so many times the goal."""
        return bool(np.all(estimated_plain_gap(self.problem, at) <= slack * self.goal(at.objectives)))

    def consider(self, dual: DualPoint, at: LinearValue, estimated_gap: Any) -> None:
        """Try a dual point for the bound, unless that is left to the caller."""
        if self.defers:
            self.bound.dual, self.bound.value = dual, at.objectives - abs(estimated_gap)
        else:
            self.bound.consider(dual, at.x)

    def report(self, at: LinearValue, steps: int) -> Iterate:
        """Pass on a point, with the bound so far and the problem's verdict on their gap."""
        self.last, bounds = at, self.bound.value
        if self.tol:
            wanted = self.problem.wanted_gap(at, bounds, self.tol, SURELY_ZERO if steps else 0.0)
            self.proved = at.objectives - bounds <= wanted
            self.aim = wanted / np.maximum(abs(at.objectives), 1e-300)
        return Iterate(at.x, steps, True, at, bounds, proved=self.proved)


# Guesses at the gap, which cost no pass and prove nothing. They tell when a proof is worth trying.


def estimated_gap(objective: LinearObjective, correlations: np.ndarray, x: np.ndarray, size: Any) -> Any:
    """The penalty's share of the gap once the intercept is balanced, at an objective of this size.

    `correlations` is minus the loss's gradient, shaped like x.
    """
    penalty, data = objective.penalty, objective.data
    w, v = objective.coefficients(x), objective.coefficients(correlations)
    if objective.intercept:
        v = v - correlations[..., -1:] * data.means[:-1]
    unheld: Any = 0.0
    if objective.has_recession_direction:
        # As much as a step on each of these alone would gain, at a loss's usual curvature.
        down, up = objective.recession_directions
        pressing = v * ((up & (v > 0)) | (down & (v < 0)))
        unheld = 4 * penalty.total(pressing**2 / np.maximum(data.squares[:-1], 1e-300))
        v = v - pressing
    scale = penalty.dual_scale(v)
    if np.any(scale != 1):
        v = v * (scale[:, None] if objective.batch else scale)
    fenchel_gap = penalty.value(w) + penalty.conjugate(v) - penalty.dot(v, w)
    return fenchel_gap + (1 - scale) ** 2 * abs(size) + unheld


def loss_correlations(objective: LinearObjective, at: LinearEvaluation) -> np.ndarray:
    """Minus the gradient of the loss alone."""
    correlations = -at.gradient
    if objective.penalty.most_curvature:
        of_l2 = objective.penalty.smooth_gradient(objective.coefficients(at.x))
        objective.coefficients(correlations)[...] += of_l2
    return correlations


def estimated_plain_gap(objective: LinearObjective, at: LinearEvaluation) -> Any:
    return estimated_gap(objective, loss_correlations(objective, at), at.x, at.objectives)
