"""ISTA and FISTA with backtracking: a step is accepted if the objective's smooth part stays under the
parabola of curvature 1/step. Unlike Beck and Teboulle's, the step can also grow.
"""

import math
from collections.abc import Generator, Iterator

import numpy as np

from descend.methods.protocol import Iterate
from descend.methods.trials import MOST_TRIALS, VALUE_NOISE, Trials, first_step
from descend.objective import Evaluation
from descend.problems.problem import OwnEvaluation, Problem
from descend.problems.roughness import kink_ahead

# A refused step shrinks to what its curvature suggests, within these factors: far away it can be wild.
LEAST_SHRINK, MOST_SHRINK = 2.0, 10.0
# An accepted step grows by these: quickly until the first refusal, and then gently, so that few are refused.
FIRST_GROWTH, GROWTH = 2.0, 1.2
DEAR_GROWTH = 1.05  # where each refusal costs a call of a user's prox
# Steps that have shrunk by this much, and to this share of x, have met a kink or rounding.
COLLAPSE = 1e-8


def fista_weights() -> Iterator[float]:
    """Nesterov's momentum: the share of the last move that is added to the next. It rises from 0 to 1."""
    t = 1.0
    while True:
        before = t
        t = (1 + math.sqrt(1 + 4 * t * t)) / 2
        yield (before - 1) / t


def backtracking_steps(
    problem: Problem, x: np.ndarray, momentum: bool
) -> Generator[Iterate, None, Evaluation]:
    """Returns the point from which no step was found."""
    yield Iterate(x, 0)
    bare = problem.without_penalty()
    at = ahead = bare.evaluate(x)
    search, weights = Backtracking(problem, at), fista_weights()
    shown = search.completed(at)
    while True:
        after = search.step_from(ahead)
        if ahead is not at and (after is None or search.completed(after).objective > shown.objective):
            weights = fista_weights()  # the momentum restarts
            after = search.step_from(at)
        if after is None:
            return shown
        shown = search.completed(after)
        yield Iterate(after.x, evaluation=shown)
        weight = next(weights) if momentum else 0.0
        # Momentum may carry a point out of the objective's domain.
        ahead = (weight and Trials(bare).evaluate(after.x + weight * (after.x - at.x))) or after
        at = after


class Backtracking:
    """Its points leave out a user's own penalty."""

    def __init__(self, problem: Problem, start: Evaluation) -> None:
        self.problem, self.start = problem, start.x
        self.step = self.longest = first_step(start, start.gradient)
        self.growth, self.bare = FIRST_GROWTH, problem.without_penalty()
        self.subgradient: np.ndarray | None = None  # of the penalty or the constraint, after the last step

    def completed(self, at: Evaluation) -> Evaluation:
        """The latest point with the penalty, and a projected gradient that takes no call of a prox."""
        if not self.problem.own_prox:
            return at
        objective = at.objective + self.problem.nonsmooth_value(at.x)
        projected = None if self.subgradient is None else at.gradient + self.subgradient
        return OwnEvaluation(at.x, objective, at.gradient, getattr(at, "inside", None), projected)

    def step_from(self, at: Evaluation) -> Evaluation | None:
        """None at a kink, or where rounding or noise leaves no step."""
        trials, step = Trials(self.bare), self.step
        for _ in range(MOST_TRIALS):
            moved = at.x - step * at.gradient
            x = self.problem.prox(moved, step)
            after = trials.evaluate(x)
            curvature = math.inf if after is None else self._curvature(at, after, step)
            if curvature * step <= 1 and self.problem.nonsmooth_value(x) < math.inf:
                self.longest = max(self.longest, step)
                # In a corner of the constraint every step is accepted, and growing would end in overflow.
                self.step = step if np.array_equal(x, at.x) else step * self.growth
                self.subgradient = (moved - x) / step
                return after
            if after is not None and (self.problem.random or trials.is_lost_in_noise(at, after)):
                return None
            step /= min(max(curvature * step, LEAST_SHRINK), MOST_SHRINK) if curvature > 0 else MOST_SHRINK
            self.growth = DEAR_GROWTH if self.problem.own_prox else GROWTH
            if step < COLLAPSE * self.longest and self._negligible(x - at.x, at.x):
                trials.raise_if_blocked(at)
                if kink_ahead(self.problem, at):
                    return None
        return None

    def _curvature(self, at: Evaluation, after: Evaluation, step: float) -> float:
        """Of the smooth part, between the two points."""
        move, nonsmooth = after.x - at.x, self.bare.nonsmooth_value
        squared = float(np.vdot(move, move))
        if not squared:
            return 0.0
        rise = after.objective - at.objective - (nonsmooth(after.x) - nonsmooth(at.x))
        above_tangent = rise - float(np.vdot(at.gradient, move))
        turn = float(np.vdot(after.gradient - at.gradient, move))
        # A convex function, even at a kink, rises above its tangent by no more than `turn`. Values that
        # differ by little, and break that rule, are lost in rounding. Gradients last longer.
        small = max(squared / (2 * step), above_tangent) <= VALUE_NOISE * abs(at.objective)
        if small and not 0 < above_tangent <= 2 * turn:
            return turn / squared
        return 2 * above_tangent / squared

    def _negligible(self, move: np.ndarray, x: np.ndarray) -> bool:
        size = float(np.linalg.norm(x) + np.linalg.norm(x - self.start)) or 1.0
        return bool(np.linalg.norm(move) <= COLLAPSE * size)
