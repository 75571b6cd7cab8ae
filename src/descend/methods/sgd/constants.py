"""The constants of SGD's theorems, as they hold along a run: for its draws, and wherever its iterates go."""

import math
from functools import cached_property

import numpy as np

from descend.methods.stochastic.oracle import RowOracle, StochasticOracle
from descend.numerics.rounding import sum_error
from descend.penalties.constraints import Constraint
from descend.problems.linear import LinearProblem
from descend.theory.arithmetic import ROUNDING

# The adaptive step's first move is this share of the way that would take the objective to 0.
LINEAR_DISTANCE = 0.01
# A pass of fewer rows is too few steps to leave the start behind, and so counts as less than one.
FEW_ROWS = 10_000


class RunConstants:
    """Those that a user has declared."""

    modulus_name = "strong_convexity"
    has_intercept = False  # which no projection bounds
    known_smooth = False  # even where its smoothness has no bound

    def __init__(self, oracle: StochasticOracle, x: np.ndarray) -> None:
        self.oracle, self.problem, self.x = oracle, oracle.problem, x
        self.convex = bool(self.problem.convex or self.problem.constants.strong_convexity)
        # Whether `gradient_bound` counts the slopes of l1 or a penalty, if there is one.
        self.covers_penalty = not self.problem.has_nonsmooth_value

    @cached_property
    def confined(self) -> bool:
        """Whether a projection keeps the iterates in a bounded set. A user's own function is taken to."""
        constraint = self.problem.constraint
        if not isinstance(constraint, Constraint):
            return constraint is not None
        return constraint.size(self.x.shape) < math.inf

    @cached_property
    def smoothness(self) -> float | None:
        """Of a drawn term."""
        return self.problem.constants.term_smoothness or self.problem.constants.smoothness

    def gradient_bound(self, longest: float = 0.0) -> float | None:
        """B, if it holds all along a run with no step above `longest`."""
        return self.problem.constants.gradient_bound if self.covers_penalty else None

    def gradient_bound_beside_modulus(self, longest: float) -> float | None:
        """A strongly convex objective's gradients are bounded only on a bounded set."""
        return self.gradient_bound(longest) if self.confined else None

    def safe_step(self, rates: np.ndarray | None = None) -> float:
        """1 / (2L), which needs no projection. `rates` scale a linear problem's columns."""
        smoothness = self._scaled_smoothness(rates)
        return 1 / (2 * smoothness) if smoothness else math.inf

    def _scaled_smoothness(self, rates: np.ndarray | None) -> float | None:
        return self.smoothness

    def quiet_step(self, steps: float) -> float:
        """A constant step whose noise averages out over so many steps, if the theorem's is far too long."""
        return math.inf


class LinearRunConstants(RunConstants):
    modulus_name = "l2"
    problem: LinearProblem

    def __init__(self, oracle: StochasticOracle, x: np.ndarray) -> None:
        super().__init__(oracle, x)
        self.has_intercept, self.known_smooth = self.problem.intercept, self.problem.loss.smooth
        self.covers_penalty = True

    @cached_property
    def confined(self) -> bool:
        return self.problem.penalty.constraint.size(self.problem.coefficients(self.x).shape) < math.inf

    def _mean_square(self, rates: np.ndarray | None = None) -> float:
        """Of a row's norm."""
        squares = self.problem.data.squares * (1.0 if rates is None else rates)
        return float(squares[: self.problem.shape[-1]].sum()) * (1 + sum_error(self.problem.data.entries))

    @cached_property
    def _slope(self) -> float:
        """The largest norm of a row's derivatives."""
        loss = self.problem.loss
        if loss.per_class:
            return math.sqrt(2)
        # Over the ends of the targets' range, where a loss's bounds depend on its target.
        ends = loss.dual_bounds(np.array([-1.0, 1.0] if loss.classifies else [0.0, 1.0]))
        return max(float(np.abs(end).max()) for end in ends) * math.sqrt(math.prod(self.problem.data.outputs))

    def gradient_bound(self, longest: float = 0.0) -> float | None:
        if self.confined:
            return self.problem.constants.gradient_bound
        if self._slope == math.inf or longest * self.problem.penalty.most_curvature > 1 + ROUNDING:
            return None
        return self._unconfined_bound()

    def _unconfined_bound(self) -> float | None:
        return None if self.problem.penalty.most_curvature else self.problem.constants.gradient_bound

    def gradient_bound_beside_modulus(self, longest: float) -> float | None:
        return self.gradient_bound(longest)

    def _scaled_smoothness(self, rates: np.ndarray | None) -> float | None:
        return (self.smoothness if rates is None else None) or self.problem.penalty.most_curvature

    def short_distance(self, rates: np.ndarray | None = None) -> float | None:
        """Well short of a likely distance from the start to a minimiser, if anything tells it."""
        problem, mean_square = self.problem, self._mean_square(rates)
        if not (problem.never_negative and mean_square and (value := problem.value(self.x))):
            return None
        slope = min(self._slope, math.sqrt(2 * value)) if problem.loss.smooth else self._slope
        return LINEAR_DISTANCE * value / (slope * math.sqrt(mean_square))

    def quiet_step(self, steps: float) -> float:
        """Here the radius is far on the safe side. The theorem covers any other constant step too."""
        problem = self.problem
        passes = steps / max(problem.rows, FEW_ROWS)
        # A kink has no curvature, so take that of a parabola through the typical loss.
        curvature = problem.loss.curvature_bound or self._slope**2 / (problem.value(self.x) or 1.0)
        smoothness = curvature * self._mean_square() + problem.penalty.most_curvature
        return min(self.safe_step(), 1 / (2 * smoothness * math.sqrt(max(passes, 1.0)) or 1.0))


class RowRunConstants(LinearRunConstants):
    """Rows in memory are drawn by their weights, which then drop out."""

    oracle: RowOracle

    @cached_property
    def smoothness(self) -> float | None:
        curvature = self.problem.loss.curvature_bound
        return None if curvature is None else self._largest_term(curvature, None)

    def _largest_term(self, curvatures: np.ndarray | float, rates: np.ndarray | None) -> float:
        rows, l2 = self.oracle, self.problem.penalty.curvature
        terms = (curvatures * rows.norms(rates))[rows.data.whole.weights > 0]
        return float(terms.max() + np.max(l2 if rates is None else l2 * rates[:-1]))

    def _unconfined_bound(self) -> float | None:
        penalty, w = self.problem.penalty, self.problem.coefficients(self.x)
        if penalty.prox(0 * w, 0.0).any():
            return super()._unconfined_bound()
        # l2 w is a running mean of the loss's gradients, and so in mean square no larger than they are.
        loss, l2 = self._slope * math.sqrt(self._mean_square()), penalty.most_curvature
        start = float(np.linalg.norm(penalty.smooth_gradient(w)))
        # Where the columns' l2 differ, each runs at its own pace, and the start may outlast in any of them.
        ridge = max(loss, start) if l2 == penalty.least_curvature else math.hypot(loss, start)
        return loss + (ridge if l2 else 0.0) + penalty.slope_bound(w.shape)

    def _scaled_smoothness(self, rates: np.ndarray | None) -> float | None:
        """The curvature at the start stands in for an unknown bound."""
        problem, rows = self.problem, self.oracle
        if not problem.loss.smooth:
            return super()._scaled_smoothness(rates)
        if problem.loss.curvature_bound:
            return self._largest_term(problem.loss.curvature_bound, rates)
        with rows.run.monitoring():
            at = problem.evaluate(self.x)
        # An exponential's curvature changes by as much as its slope on the way to the optimum.
        return self._largest_term(rows.curvatures(at) + np.abs(rows.derivatives(at)).sum(axis=1), rates)


def run_constants(oracle: StochasticOracle, x: np.ndarray) -> RunConstants:
    if oracle.in_memory:
        return RowRunConstants(oracle, x)
    return (LinearRunConstants if oracle.linear else RunConstants)(oracle, x)
