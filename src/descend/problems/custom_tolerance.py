"""What `tol` asks of a user's own objective, in tests that a bad start cannot loosen.

A start that is far away inflates the first objective and the first gradient, and with them any tolerance
that is relative to those. So a run must also pass a test of the point alone. There are three, because no
relative accuracy exists for an objective whose minimum is 0, or for a minimiser that is 0. Those two also
hold the objective to tol absolutely. That only tightens them, so an objective in huge units takes more steps.
"""

import contextlib
import math
from functools import cached_property

import numpy as np

from descend.data.meter import Meter
from descend.numerics.rounding import EPSILON
from descend.objective import Evaluation
from descend.problems.problem import DOMAIN_ERRORS, Evidence, Problem
from descend.problems.roughness import LONG, gradient_is_noise, slopes_within_rounding

# Steps through a user's prox have converged if, over this last share of them, the objective has fallen by
# less than tol while the slope has fallen by this factor.
LAST_SHARE, SLOPE_FALL, FEWEST_STEPS = 0.25, 10, 20


class Tolerance(Evidence):
    """The start enters only through figures that are capped, or that only tighten a test."""

    def __init__(self, problem: Problem, start: Evaluation) -> None:
        # A user's objective may well be 0 at the start.
        norm, size = problem.gradient_norm(start), max(float(np.linalg.norm(start.x)), 1.0)
        super().__init__(abs(start.objective) + (norm if norm > 0 else 1.0) * size)
        self.problem, self.start = problem, start
        self._modulus = problem.constants.strong_convexity or 0.0
        self.unit = min(float(np.abs(start.x).max()), 1.0)
        self.zero = EPSILON * min(abs(start.objective), 1.0)  # for an infimum of 0 that no point attains
        self._previous: Evaluation | None = None
        self._trail: list[tuple[float, float]] = []  # each step's objective, and the least slope until then

    def observe(self, at: Evaluation) -> None:
        if (projected := getattr(at, "projected", None)) is not None:
            least = self._trail[-1][1] if self._trail else math.inf
            self._trail.append((at.objective, min(float(np.linalg.norm(projected)), least)))

    def has_converged(self, at: Evaluation, norm: float, tol: float) -> bool:
        """The slope's own test leaves an error near tol^2, which is too dear at a linear rate."""
        if len(self._trail) < FEWEST_STEPS or getattr(at, "projected", None) is None:
            return False
        objective, slope = self._trail[-int(LAST_SHARE * len(self._trail)) - 1]
        return SLOPE_FALL * norm <= slope and abs(objective - at.objective) <= tol * abs(at.objective)

    def is_settled(self, at: Evaluation, norm: float, tol: float) -> bool:
        """Whether the projected gradient, of this norm, is small by one of the three tests."""
        if self.problem.random:  # its slopes may be small by chance, and its curvature cannot be measured
            return not norm
        # To first order, no move as long as x itself gains more than tol |f|. Where f is small beside its
        # curvature, as after a close fit, such a move would overshoot by far, and more slope is allowed.
        size, height = max(float(np.linalg.norm(at.x)), self.unit), abs(at.objective)
        gain = max(
            norm * size * (math.sqrt(tol) if self.has_converged(at, norm, tol) else 1),
            self._lagging_slope(at, tol),
        )
        if gain <= tol * math.sqrt(height) * math.sqrt(max(height, self._bend(at))):
            return True
        # The minimum is 0. An objective that is exactly 0 shows nothing, since many are so at x = 0.
        if 0 < at.objective <= max(self._unresolved(at, tol), self.zero):
            return True
        # The minimiser is 0.
        return self._nears_origin(at, tol)

    def is_settled_to_rounding(self, at: Evaluation, tol: float) -> bool:
        """The first test, by entry, without those that cannot be held any closer. It takes two gradients."""
        if not self.problem.has_gradient or self.problem.random:
            return False
        rounded, slopes = slopes_within_rounding(self.problem, at), self.problem.projected_gradient(at)
        gains = np.abs(slopes) * np.maximum(np.abs(at.x), 1.0)
        return bool(rounded.any() and gains[~rounded].sum() <= tol * abs(at.objective))

    def only_noise_left(self, at: Evaluation) -> bool:
        return self.problem.has_gradient and not self.problem.random and gradient_is_noise(self.problem, at)

    def allowed_gap(self, at: Evaluation, tol: float) -> float:
        """The same three tests, of a proved gap."""
        allowed = max(tol * abs(at.objective), self._unresolved(at, tol))
        if not self._modulus and (
            0 <= at.objective <= max(allowed, self.zero) or self._nears_origin(at, tol)
        ):
            return max(allowed, tol)  # a plane's gap is far larger than the error
        if self._nears_origin(at, tol):
            return max(allowed, tol * min(self._modulus * self.unit**2 / 2, 1.0))
        return allowed

    def _lagging_slope(self, at: Evaluation, tol: float) -> float:
        """The norm of the slopes that have hardly fallen.

        In mixed units such an entry may not have begun to move, so the length of x says nothing of how far
        it has to go. A length of 1 stands in.
        """
        slopes = np.abs(self.problem.projected_gradient(at))
        return float(np.linalg.norm(slopes[slopes > math.sqrt(tol) * np.abs(self.start.gradient)]))

    def _bend(self, at: Evaluation) -> float:
        """The curvature along the last move, over the length at which that would double an entry of x."""
        before, self._previous = self._previous, at
        if before is None:
            return 0.0
        move = at.x - before.x
        share = float(np.max(np.abs(move / at.x), where=move != 0, initial=0.0))
        # A long move may have come from where the objective is far steeper.
        return float(np.vdot(at.gradient - before.gradient, move)) / share**2 if 0 < share <= LONG else 0.0

    def _unresolved(self, at: Evaluation, tol: float) -> float:
        """How much the objective changes when each entry of x changes by the share tol. It is at most tol."""
        # An entry that tends to 0 has no size of its own.
        sizes = np.maximum(np.abs(at.x), tol * self.unit)
        change = float(np.vdot(np.abs(at.gradient), sizes))
        return max(tol * min(change, 1.0), self.problem.rounding * change)  # rounding x changes it too

    def _nears_origin(self, at: Evaluation, tol: float) -> bool:
        near = np.abs(at.x).max() <= math.sqrt(tol) * self.unit
        return bool(near and 0 <= at.objective - self._stationary_origin <= tol)

    @cached_property
    def _stationary_origin(self) -> float:
        """The objective at x = 0 if that is a stationary point, and otherwise NaN."""
        with Meter().running(), contextlib.suppress(*DOMAIN_ERRORS):
            origin = self.problem.evaluate(self.problem.prox(np.zeros(self.start.x.shape), 0.0))
            if self.problem.gradient_norm(origin) == 0:
                return origin.objective
        return math.nan
