"""The constants of a linear problem, each computed when it is first asked for.

None of this counts as passes: a fit would otherwise depend on what had been asked before it.
"""

import math
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from descend.data.block import Block, Point
from descend.data.meter import Meter
from descend.kernels.each_row import each_row
from descend.kernels.threads import using_threads
from descend.linalg import spectrum
from descend.losses.loss_term import LossTerm
from descend.numerics import maths
from descend.problems.problem import Constants

if TYPE_CHECKING:
    from descend.problems.linear import LinearProblem

# Up to these widths, a Gram matrix is cheaper than sweeps, and affordable where nothing else will do.
CHEAP_GRAM, AFFORDABLE_GRAM = 200, 2000


def _squared_norms(block: Block) -> Any:
    width = block.matrix.width
    return block.matrix.squared_distances(np.zeros(width), np.ones(width))


def _extremes(block: Block, intercept: bool) -> list[list[float]]:
    norms, counted = _squared_norms(block), block.weights > 0
    columns = (block.weights * (norms + intercept), norms, block.y, block.offset)
    return [[float(abs(column[counted]).max()) if counted.any() else 0.0 for column in columns]]


def _gradient_squares(block: Block, loss: LossTerm, intercept: bool, reach: float) -> np.ndarray:
    """The sums of p and of p^2 times the largest squared gradient of each row's loss."""
    norms = _squared_norms(block)
    if block.y.ndim == 2:
        outputs = (block.on_outputs(k) for k in range(block.y.shape[1]))
        return np.sum([_gradient_squares(output, loss, intercept, reach) for output in outputs], axis=0)
    if loss.per_class:
        ends: Any = (0.0, math.sqrt(2))
    elif intercept or reach == math.inf:
        ends = loss.dual_bounds(block.y)
    else:
        ends = [loss.derivative(block.y, block.offset + side * reach * norms**0.5) for side in (-1, 1)]
    squares = maths.maximum(*((0 * norms + end) ** 2 for end in ends)) * (norms + intercept)
    return np.array([float(block.weights @ squares), float(block.weights**2 @ squares)])


def _mean_terms(block: Block, loss: LossTerm, point: Point) -> np.ndarray:
    """For each output: the loss, its squared slope and, if it is smooth, its curvature."""
    z = block.margins(point)
    value, slope = (each_row(loss, name, block.y, z) for name in ("value", "derivative"))
    curvature = each_row(loss, "curvature", block.y, z) if loss.smooth else 0 * slope
    return np.array([maths.weighted_sum(block.weights, terms) for terms in (value, slope**2, curvature)])


def _known(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


class LinearConstants(Constants):
    def __init__(self, problem: "LinearProblem") -> None:
        self._problem = problem
        self._last_gap: tuple[np.ndarray, float] | None = None

    def _total(self, operation: Any, *arguments: Any) -> Any:
        with using_threads(), np.errstate(all="ignore"):
            return self._problem.data.total(operation, *arguments, passes=0)

    @cached_property
    def _largest(self) -> np.ndarray:
        """Over the rows: p (|x|^2 + the intercept's 1), |x|^2, |y| and |offset|."""
        return np.max(self._total(_extremes, self._problem.intercept), axis=0) * (1 + 1e-14)

    @cached_property
    def _gram(self) -> np.ndarray:
        with using_threads():
            return spectrum.gram_matrix(self._problem.data, self._problem.intercept)

    @cached_property
    def smoothness(self) -> float | None:  # type: ignore[override]
        problem = self._problem
        if problem.loss.curvature_bound is None:
            return None
        if problem.data.width <= CHEAP_GRAM:
            top = spectrum.top_of(self._gram)
        else:
            with using_threads():
                top = spectrum.top_by_sweeps(problem.data, problem.intercept)
        return min(
            problem.loss.curvature_bound * top + problem.penalty.most_curvature,
            self.term_smoothness or math.inf,
        )

    @cached_property
    def term_smoothness(self) -> float | None:  # type: ignore[override]
        problem, curvature = self._problem, self._problem.loss.curvature_bound
        if curvature is None:
            return None
        return float(problem.rows * curvature * self._largest[0] + problem.penalty.most_curvature)

    @cached_property
    def typical_curvature(self) -> float:
        """The loss's, at the best constant. It changes with the target's unit as l2 must, and bounds nothing.

        A loss of residuals may be straight, so it gets that of a parabola with the same value and slope.
        """
        problem, loss = self._problem, self._problem.loss
        if loss.quadratic or loss.classifies or (loss.curvature_bound and not loss.of_residual):
            return loss.curvature_bound or 1.0
        terms = self._total(_mean_terms, loss, problem.point(problem.constant_fit()))
        value, squared_slope, curvature = terms.reshape(3, -1).mean(axis=1).tolist()
        found = squared_slope / (2 * value or math.inf) if loss.of_residual else curvature
        return found if 0 < found < math.inf else 1.0

    @property
    def _l2_is_a_modulus(self) -> bool:
        problem = self._problem
        return bool(problem.penalty.least_curvature) and not problem.intercept and problem.loss.convex

    @cached_property
    def strong_convexity(self) -> float | None:  # type: ignore[override]
        problem, l2, width = self._problem, self._problem.penalty.least_curvature, self._problem.data.width
        if self._l2_is_a_modulus:
            return l2
        # l2 does not curve the intercept's direction, and only the squared loss does so everywhere.
        if not problem.loss.quadratic:
            return None
        # The Gram matrix is at least the outer product of the means, which leaves a 2 by 2 problem.
        least = l2 / (l2 + float(problem.data.means @ problem.data.means))
        if width <= AFFORDABLE_GRAM:
            penalty = np.zeros(self._gram.shape)
            np.fill_diagonal(penalty[:width, :width], problem.penalty.curvature)
            least = max(least, spectrum.bottom_of(self._gram + penalty))
        return least or None

    @cached_property
    def _coefficient_bound(self) -> float:
        """At least |w| at every minimiser: its penalty is no more than the objective at the start."""
        problem = self._problem
        if problem.parts:
            return math.hypot(*(part.constants._coefficient_bound for part in problem.parts))
        room = problem.value(problem.start(None)) - problem.infimum
        return min(self._constraint_size, problem.penalty.norm_bound(room) if room < math.inf else room)

    @property
    def _constraint_size(self) -> float:
        data = self._problem.data
        return self._problem.penalty.constraint.size((*data.outputs, data.width))

    @property
    def reach(self) -> float:
        """`gradient_bound` holds where |w| is at most this, as it is at every minimiser.

        It is the constraint's size if that is finite. Otherwise a method must keep within it by itself.
        """
        return self._constraint_size if self._constraint_size < math.inf else self._coefficient_bound

    @cached_property
    def gradient_bound(self) -> float | None:  # type: ignore[override]
        """It holds whether rows are drawn by their weights, or uniformly and then scaled by them."""
        problem = self._problem
        if problem.parts:
            return _known(math.hypot(*(part.constants.gradient_bound or math.inf for part in problem.parts)))
        by_weight, uniformly = self._total(_gradient_squares, problem.loss, problem.intercept, self.reach)
        penalty = problem.penalty
        ridge = penalty.most_curvature and penalty.most_curvature * self.reach
        penalties = ridge + penalty.slope_bound((*problem.data.outputs, problem.data.width))
        return _known(np.sqrt(max(by_weight, problem.rows * uniformly)) * (1 + 1e-14) + penalties)

    @cached_property
    def radius(self) -> float | None:  # type: ignore[override]
        return self.radius_from(self._problem.start(None))

    def initial_gap(self, x: np.ndarray) -> float | None:
        problem = self._problem
        if problem.parts:
            gaps: list[Any] = [part.initial_gap(row) for part, row in zip(problem.parts, x, strict=True)]
            return None if None in gaps else sum(gaps)
        last = self._last_gap
        if last is None or not np.array_equal(last[0], x):
            with Meter().running(), using_threads(), np.errstate(all="ignore"):
                at = problem.evaluate(x)
                gap = at.objective - max(problem.lower_bound(at), problem.infimum)
            if self._l2_is_a_modulus:
                slope = float(np.linalg.norm(at.gradient)) + problem.penalty.slope_bound(x.shape)
                gap = min(gap, slope * slope / (2 * problem.penalty.least_curvature))
            last = self._last_gap = x.copy(), max(gap, 0.0)
        return _known(last[1])

    def radius_from(self, x: np.ndarray) -> float | None:
        problem = self._problem
        if not problem.loss.convex:  # every theorem that takes a radius needs convexity
            return None
        if problem.parts:
            radii: list[Any] = [part.radius_from(row) for part, row in zip(problem.parts, x, strict=True)]
            return None if None in radii else math.hypot(*radii)
        radius = math.hypot(self._coefficient_bound, self._intercept_bound()) + float(np.linalg.norm(x))
        if self.strong_convexity and (gap := self.initial_gap(x)) is not None:
            radius = min(radius, math.sqrt(2 * gap / self.strong_convexity))
        return _known(radius)

    def _intercept_bound(self) -> float:
        """The coefficients and offsets move each margin only so far, and so the best intercept too."""
        problem = self._problem
        if not problem.intercept:
            return 0.0
        if problem.infimum == -math.inf:
            return math.inf
        _, norm, target, offset = self._largest
        moved = self._coefficient_bound * math.sqrt(norm) + offset
        alone = float(np.linalg.norm(problem.best_intercept()))
        if problem.loss.per_class:
            return alone + math.sqrt(problem.data.outputs[0]) * moved
        # Where `best_constant` is only a guess, the best intercept at w = 0 lies among the targets.
        return math.sqrt(math.prod(problem.data.outputs)) * (max(alone, target) + moved)
