"""Lower bounds on a linear problem's optimum, from weak duality.

For any u in the domain of the loss's conjugate, with a weighted sum of zero if there is an intercept,
    sum p (u offset - loss*(u)) - penalty*(v)  <=  the optimum,    where v = -X'(p u).
The entries of v are the columns' correlations. How u is chosen affects only how tight the bound is.
Every certificate of a linear problem comes from here.
"""

import math
from typing import Any

import numpy as np

from descend.certificate import dual_point
from descend.certificate.dual_point import DualPoint
from descend.certificate.projection import SHRINKAGE, Projection, projections
from descend.data.block import Block, by_row
from descend.linalg.hessian import Hessian
from descend.numerics import maths
from descend.numerics.rounding import sum_error
from descend.objective import LinearEvaluation, LinearObjective

# An l1 below so many times the rounding of a column's correlation is too close to that to rely on.
WEAK_L1 = 100
# A correlation below this share of its terms counts as one that was meant to be 0.
NEARLY_ZERO = 1e-9
# Centring is exact. But whoever checks a bound in the columns as given rounds, even in 80-bit arithmetic.
LONG_DOUBLE_ERROR = 2.0**-63


class DualBound:
    """The best bound found so far, for each problem of a batch.

    If it `projects`, a dual point may take a Gram matrix and a few passes more. Without them, a coefficient
    that no penalty holds leaves no bound. So by default it projects if there is such a coefficient.
    """

    def __init__(self, objective: LinearObjective, projects: bool | None = None) -> None:
        self.objective = objective
        self.projects = objective.has_recession_direction if projects is None else projects
        self.value: Any = np.full(objective.data.outputs, -math.inf) if objective.batch else -math.inf
        self.dual: DualPoint | None = None  # the last that raised it
        self.allowance: Any = 0.0  # for rounding, in that one's bound
        self.correlations: np.ndarray | None = None  # of the last that was considered, shaped like w
        self.unprovable = False  # there is no bound, and the projection has failed

    def consider_plain(self, at: LinearEvaluation) -> None:
        """Try the loss's derivative at a point."""
        if self.objective.loss.has_conjugate and (self.projects or self._free() is None):
            self.consider(dual_point.plain_dual(self.objective, at), at.x)

    def consider(
        self, dual: DualPoint, x: np.ndarray, hessian: Hessian | None = None, careful: bool = False
    ) -> None:
        """Try a dual point that goes with the primal point x, which sets the scale of rounding.

        It takes one pass. With an exact `hessian` it is always projected, which that may make cheap.
        `careful` takes a pass for each output to measure the terms that may round, to lower the allowance.
        """
        objective, projects = self.objective, self.projects or hessian is not None
        if not objective.loss.has_conjugate:
            return
        free = self._free() if projects else None
        sums: _Sums | None
        if free is None:
            balanced = dual_point.balanced(objective, dual) if objective.intercept else dual
            sums = _Sums(objective, balanced, x, careful)
            self._keep(sums, sums.bound())
        else:
            sums = self._consider_projected(dual, x, free, hessian, careful)
            self.unprovable = sums is None and bool(np.all(self.value == -math.inf))
        if projects and sums and (unheld := sums.worth_projecting(free, self.value)) is not None:
            self._consider_projected(dual, x, unheld, hessian, careful)

    def _free(self) -> np.ndarray | None:
        """The coefficients that nothing holds in either direction, if there are any."""
        if not self.objective.penalty.spares_columns:
            return None
        free = np.logical_and(*self.objective.recession_directions)
        return free if free.any() else None

    def _consider_projected(
        self, dual: DualPoint, x: np.ndarray, unheld: np.ndarray, hessian: Hessian | None, careful: bool
    ) -> "_Sums | None":
        found = None
        for projection in projections(self.objective, dual, unheld, hessian):
            sums = _Sums(self.objective, projection.dual, x, careful)
            if (priced := sums.projected_bound(projection, unheld)) is None:
                continue
            (bound, cost), found = priced, sums
            self._keep(sums, bound)
            if np.all(cost <= SHRINKAGE * np.abs(bound)):  # the next shrinks u, which costs this much
                break
        return found

    def _keep(self, sums: "_Sums", bound: Any) -> None:
        self.correlations = sums.v
        if np.any(bound > self.value):
            bound = np.where(bound > -math.inf, np.maximum(bound, self.objective.infimum), -math.inf)
            self.value = np.maximum(self.value, bound) if self.objective.batch else float(bound)
            self.dual, self.allowance = sums.dual, sums.allowance + sums.rounding


def _correlations_and_squares(block: Block, dual: DualPoint) -> tuple[np.ndarray, Any]:
    u = dual.values(block)  # once, since it may not be kept
    return block.matrix.transposed_times(by_row(-block.weights, u)), maths.weighted_sum(block.weights, u**2)


def _term_sizes(objective: LinearObjective, dual: DualPoint) -> np.ndarray:
    """At least each column's sum of p |u x|, by Cauchy-Schwarz under the weights p |u|.

    So a large x counts for nothing in a row that the model fits, as it does most outliers.
    """
    outputs = objective.data.outputs
    squares = objective.data.total(_squares_under_dual, dual, passes=math.prod(outputs))
    roots = np.sqrt(squares)
    of_ones = roots[:, -1:]  # the root of the weights' sum
    return (roots * of_ones).reshape(*outputs, -1)


def _squares_under_dual(block: Block, dual: DualPoint) -> np.ndarray:
    weights = by_row(block.weights, abs(dual.values(block))).reshape(len(block), -1)
    return np.array([block.matrix.moments(column)[1] for column in weights.T])


class _Sums:
    """One dual point's correlations, and what rounding may have done to them."""

    def __init__(self, objective: LinearObjective, dual: DualPoint, x: np.ndarray, careful: bool) -> None:
        self.objective, self.dual, self.x, data = objective, dual, x, objective.data
        self.theta, mean_square = data.total(_correlations_and_squares, dual)
        self.v = np.ascontiguousarray(self.theta[:-1].T)
        self.error = sum_error(data.rows)
        # By Cauchy-Schwarz, their product bounds the sum of the sizes of the terms in each correlation.
        self.row_size, self.column_size = np.sqrt(mean_square), np.sqrt(data.squares)
        self.terms = np.multiply.outer(self.row_size, self.column_size)
        if careful:
            self.terms = np.fmin(self.terms, _term_sizes(objective, dual))
        allowance = self.error * np.vecdot(np.abs(x), self.terms[..., : x.shape[-1]])
        if objective.intercept:  # what balancing has left
            allowance += abs(self.theta[-1] * x[..., -1])
        if data.centres:
            shift = np.abs(objective.coefficients(x)) @ np.abs(data.centres[0]) + np.abs(data.centres[1])
            allowance += LONG_DOUBLE_ERROR * self.row_size * shift
        self.allowance = 2 * objective.per_problem(allowance)
        self.rounding: Any = 0.0  # in the sums of the last bound

    def _spread(self, share: Any) -> np.ndarray:
        """For each coefficient, this share of the size of its correlation's terms."""
        return share * self.terms[..., :-1]

    def _worst(self, drift: Any = None) -> np.ndarray:
        """The correlations, moved by their possible error in the direction that lowers the bound."""
        objective, direction = self.objective, self.v
        errors = self._spread(self.error)
        if drift is not None:
            errors += drift
        if objective.penalty.spares_columns:
            down, up = objective.recession_directions
            direction = np.where(up, 1.0, np.where(down, -1.0, direction))
        worst = np.copysign(errors, direction, out=errors)
        worst += self.v
        return worst

    def bound(self, v: np.ndarray | None = None, cost: Any = 0.0) -> Any:
        """The dual objective, less an allowance for rounding, or -inf."""
        objective = self.objective
        v = self._worst() if v is None else v
        scale = objective.penalty.dual_scale(v)
        if np.any(scale != 1):
            v *= scale[:, None] if objective.batch else scale
        conjugate = objective.penalty.conjugate(v)
        rows, size = objective.data.total(dual_point.row_terms, self.dual, scale, passes=0)
        self.rounding = 2 * self.error * (objective.per_problem(size) + abs(conjugate))
        bound = objective.per_problem(rows) - conjugate - self.allowance - cost - self.rounding
        return np.where(bound < math.inf, bound, -math.inf)

    def projected_bound(self, projection: Projection, unheld: np.ndarray) -> tuple[Any, Any] | None:
        """The bound of a dual point close by whose `unheld` correlations are exactly 0, and what it cost."""
        errors = self.error * self.terms.T
        if (last_move := projection.last_move(self.theta, errors, self.x)) is None:
            return None
        cost, drift = last_move
        # The move also changes the rows' terms by x times what it does to the correlations.
        moved = np.where(unheld, np.abs(self.v), drift)
        cost = cost / len(drift) if self.objective.loss.per_class else cost
        cost = cost + np.vecdot(moved, np.abs(self.objective.coefficients(self.x)))
        cost = self.objective.per_problem(cost)
        return self.bound(np.where(unheld, 0.0, self._worst(drift)), cost), cost

    def worth_projecting(self, free: np.ndarray | None, best: Any) -> np.ndarray | None:
        """The coefficients whose correlations to zero, if more than the `free` ones would raise the bound.

        They are those that press along a recession direction, and those whose penalty is lost in rounding.
        """
        objective, margin = self.objective, self._spread(NEARLY_ZERO)
        size = np.max(np.abs(best), where=np.isfinite(best), initial=1e-300)
        weak = objective.penalty.lost_in(self._spread(WEAK_L1 * self.error), margin**2 / size)
        unheld = weak & (np.abs(self.v) <= margin)
        if objective.penalty.spares_columns:
            down, up = objective.recession_directions
            unheld |= (up & (self.v > -margin)) | (down & (self.v < margin))
        if not (unheld if free is None else unheld & ~free).any():
            return None
        hoped: Any = self.bound(np.where(unheld, 0.0, self._worst()))
        return unheld if np.any(hoped - 1e-13 * np.abs(hoped) > best) else None
