"""The trial points of a line search, which may lie outside the objective's domain."""

import math

import numpy as np
import scipy.linalg

from descend.objective import Evaluation
from descend.problems.problem import DOMAIN_ERRORS, BadReturn, NotFinite, Problem
from descend.problems.roughness import SHORT

# Below this share of the objective, a search trusts gradients more than values. It is some roundings of
# float32, and the figure of Hager and Zhang's approximate Wolfe conditions.
VALUE_NOISE = 1e-6
# The first trial moves x by this share of its length, or of 1. After growing, a round share would land on 0,
# where a symmetric objective has a saddle or a maximum.
FIRST_MOVE = 0.13
MOST_TRIALS = 60  # in one search: enough for a first step that is wrong by any factor that real units bring
UNEXPLAINED = 10  # times what the slopes at its ends allow: a change of the value that may be random


def first_step(at: Evaluation, gradient: np.ndarray) -> float:
    """A step to try along a gradient, where nothing is known of the curvature."""
    slope = float(scipy.linalg.norm(gradient.ravel(), check_finite=False)) or 1.0  # NumPy's may overflow
    # A variable may be far larger than its unit, as a date is. The way to a value of 0 then says more.
    length = min(float(np.linalg.norm(at.x)), abs(at.objective) / slope / FIRST_MOVE**2)
    return FIRST_MOVE * max(length, 1.0) / slope


class Trials:
    """Evaluates points, and remembers the error of the last that failed."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._failure: tuple[np.ndarray, Exception] | None = None

    def evaluate(self, x: np.ndarray) -> Evaluation | None:
        """None outside the domain: where a function gives NaN or infinity, or raises as `math.log` does."""
        try:
            at = self.problem.evaluate(x)
        except DOMAIN_ERRORS as error:
            if isinstance(error, BadReturn) and not isinstance(error, NotFinite):
                raise
            self._failure = x, error
            return None
        if math.isfinite(at.objective):
            return at
        self._failure = x, self.problem.not_finite(at.objective)
        return None

    @property
    def failed(self) -> bool:
        return self._failure is not None

    def is_lost_in_noise(self, at: Evaluation, there: Evaluation) -> bool:
        """Whether the objective is random, and a move so short that its values say nothing."""
        change = abs(there.objective - at.objective)
        if change <= VALUE_NOISE * abs(at.objective):
            return False
        slope = max(np.linalg.norm(at.gradient), np.linalg.norm(there.gradient))
        if change <= UNEXPLAINED * slope * np.linalg.norm(there.x - at.x):
            return False
        return self.problem.is_random(at.x)

    def raise_if_blocked(self, at: Evaluation) -> None:
        """For a search that has found no step: the error, if the domain ends right beside this point."""
        if self._failure:
            outside, error = self._failure
            if np.linalg.norm(outside - at.x) <= SHORT * (np.linalg.norm(at.x) or 1.0):
                raise error
