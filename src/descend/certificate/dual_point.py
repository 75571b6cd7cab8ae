"""Dual points u, with an entry for each margin, described so that each block can work out its own part."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from descend.data.block import Block, Point, RowCache, by_row
from descend.kernels.each_row import each_row
from descend.linalg.factor import Cholesky
from descend.losses.loss_term import LossTerm
from descend.losses.multinomial import Multinomial
from descend.numerics import maths
from descend.numerics.maths import Values
from descend.numerics.rounding import OBJECTIVE_NOISE
from descend.objective import LinearEvaluation, LinearObjective

# Up to so many classes, the intercepts' whole Hessian costs less than the rest of a proof.
COUPLED_INTERCEPTS = 1000


@dataclass(frozen=True, eq=False)
class DualPoint:
    """Its values lie in the domain of the loss's conjugate."""

    loss: LossTerm
    cache: RowCache = field(default_factory=RowCache, repr=False, kw_only=True)

    def values(self, block: Block) -> Values:
        return block.kept(self.cache).recall(block.key, lambda: self._compute(block))

    def _compute(self, block: Block) -> Values:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Given(DualPoint):
    """Values for all of the problem's rows, as a dual method holds them."""

    u: np.ndarray

    def _compute(self, block: Block) -> Values:
        return self.loss.into_domain(block.y, self.u[block.first : block.first + len(block)])


@dataclass(frozen=True, eq=False)
class Derivative(DualPoint):
    """The derivative of the loss, or of its `smoothed` form, at a point's margins plus a `shift`."""

    smoothed: LossTerm
    point: Point
    shift: np.ndarray | None = None

    def _compute(self, block: Block) -> Values:
        z = block.margins(self.point)
        if self.shift is not None:
            z = z + maths.like(z, self.shift)
        return self.loss.into_domain(block.y, each_row(self.smoothed, "derivative", block.y, z))


@dataclass(frozen=True, eq=False)
class Corrected(DualPoint):
    """Moved as the derivative of `smoothed` at a point would be, to first order, by a `step` from there."""

    base: DualPoint
    smoothed: LossTerm
    point: Point
    step: np.ndarray

    def _compute(self, block: Block) -> Values:
        change = block.response(self.smoothed, self.point, block.matrix.times(self.step))
        return self.loss.into_domain(block.y, self.base.values(block) + change)


@dataclass(frozen=True, eq=False)
class Balanced(DualPoint):
    """With a weighted sum of zero, as an intercept demands."""

    base: DualPoint
    totals: tuple[Any, Any]

    def _compute(self, block: Block) -> Values:
        return self.loss.balanced(block.y, self.base.values(block), self.totals)


def balanced(objective: LinearObjective, dual: DualPoint) -> Balanced:
    return Balanced(dual.loss, dual, objective.data.total(_balance_totals, dual, passes=0))


def _balance_totals(block: Block, dual: DualPoint) -> tuple[Any, ...]:
    return tuple(map(maths.to_numpy, dual.loss.balance_totals(block.y, dual.values(block), block.weights)))


def plain_dual(objective: LinearObjective, at: LinearEvaluation) -> Derivative:
    """The *plain* dual point: the loss's derivative at the point, with the best intercept."""
    shift = _best_shift(objective, at) if objective.intercept and at.loss.smooth else None
    return Derivative(objective.loss, at.loss, at.point, shift)


def _best_shift(objective: LinearObjective, at: LinearEvaluation) -> np.ndarray | None:
    """A few Newton steps on the intercepts alone, for as long as they shrink the gradient.

    Balancing would mend any sum, but it moves every row's u in proportion, and so costs more of the gap.
    """
    gradient = at.gradient[..., -1]
    if np.all(gradient * gradient <= OBJECTIVE_NOISE**1.5 * np.abs(at.objectives)):
        return None
    shift = best = np.zeros(objective.data.outputs)
    smallest = math.inf
    for _ in range(4):
        gradient, curvature = objective.data.total(_intercept_terms, at.loss, at.point, shift, passes=0)
        diagonal = curvature.diagonal() if np.ndim(curvature) == 2 else curvature
        if not np.abs(gradient).sum() < smallest or not np.all((diagonal > 0) & (diagonal < math.inf)):
            break
        best, smallest = shift, np.abs(gradient).sum()
        if np.ndim(curvature) == 2:
            # Moving all intercepts together changes nothing, so any curvature will do there.
            step = Cholesky(curvature + diagonal.min(), diagonal + diagonal.min()).solve(gradient)
        else:
            step = gradient / curvature
        shift = np.asarray(shift - step)
        if np.sum(step * gradient) <= 1e-8 * abs(at.objective):
            return shift
    return best


def _intercept_terms(block: Block, loss: LossTerm, point: Point, shift: np.ndarray) -> tuple[Any, Any]:
    z = block.margins(point)
    z = z + maths.like(z, shift)
    u = each_row(loss, "derivative", block.y, z)
    gradient = maths.weighted_sum(block.weights, u)
    if not isinstance(loss, Multinomial):
        return gradient, maths.weighted_sum(block.weights, each_row(loss, "curvature", block.y, z))
    if len(gradient) <= COUPLED_INTERCEPTS:
        return gradient, loss.mean_hessian(block.y, u, block.weights)
    sizes = abs(u)  # each is a probability, or 1 less one
    return gradient, maths.weighted_sum(block.weights, sizes * (1 - sizes))


# Operations on blocks.


def mean_square(block: Block, dual: DualPoint) -> Any:
    return maths.weighted_sum(block.weights, dual.values(block) ** 2)


def correlations(block: Block, dual: DualPoint) -> np.ndarray:
    """-X'u, weighted, laid out as storages take it."""
    return block.matrix.transposed_times(by_row(-block.weights, dual.values(block)))


def row_terms(block: Block, dual: DualPoint, scale: Any) -> tuple[Any, Any]:
    """The rows' part of the dual objective at `scale` u, and the size of what was added to get it."""
    loss, u = dual.loss, dual.values(block)
    u = u * maths.like(u, np.asarray(scale))
    conjugate = each_row(loss, "conjugate", block.y, u)
    if not loss.compiled:  # a user's formula may be infinite in a row without weight
        conjugate = np.where(by_row(block.weights, np.ones_like(u)) > 0, conjugate, 0.0)
    value = -maths.weighted_sum(block.weights, conjugate)
    size = maths.weighted_sum(block.weights, abs(conjugate) + loss.term_size(block.y, u))
    if block.cache.recall("has offset", lambda: bool(block.offset.any())):
        shifted = u * block.offset
        gain, more = (maths.weighted_sum(block.weights, terms) for terms in (shifted, abs(shifted)))
        if loss.per_class:
            gain, more = gain.sum(), more.sum()
        value, size = value + gain, size + more
    return value, size
