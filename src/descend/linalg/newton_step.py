"""The proximal Newton step: minimise the objective's quadratic model, with the penalty as it is.

l1 and bounds are met by an active-set method. A ball's or a simplex's coupling is moved into the objective by
its one multiplier, which is found by root finding. Group norms have a Newton method of their own. Any other
penalty is met through its prox.
"""

from collections.abc import Callable

import numpy as np

from descend.linalg import group_newton
from descend.linalg.hessian import Hessian
from descend.linalg.proximal_quadratic import by_proximal_gradients
from descend.numerics.rounding import EPSILON, OBJECTIVE_NOISE
from descend.objective import LinearEvaluation
from descend.penalties.constraints import Coupling
from descend.penalties.penalty import Coordinates


def newton_point(hessian: Hessian, at: LinearEvaluation, accuracy: float, tol: float = 0.0) -> np.ndarray:
    """The model's minimiser, solved until its residual has shrunk by `accuracy`. Zeros in it are exact.

    `tol` is the relative gap that the fit is to reach.
    """
    objective, penalty = hessian.objective, hessian.objective.penalty
    gradient = hessian.centred_gradient(at.gradient)
    if penalty.smooth:
        return at.x - hessian.uncentred(hessian.solve(gradient, accuracy))
    x = at.x.reshape(hessian.layout)
    if group_newton.suits(hessian):
        # Each call forms its matrices afresh, so one call is to finish a model that will not change.
        final = at.loss.quadratic and (hessian.exact or hessian.uses_all_rows)
        enough = max(tol / 2, OBJECTIVE_NOISE) * np.abs(at.objectives)
        y = group_newton.by_group_newton(hessian, x, gradient, 0.0 if final else max(accuracy, 0.1), enough)
    elif (separate := penalty.coordinates()) is None:
        y = by_proximal_gradients(hessian, x, gradient, accuracy)
    else:
        pieces = Coordinates(
            hessian.per_coordinate(separate.threshold, 0.0),
            hessian.ridge,
            hessian.per_coordinate(separate.lower, -np.inf),
            hessian.per_coordinate(separate.upper, np.inf),
        )
        if coupling := penalty.constraint.coupling:
            y = _within_coupling(hessian, at, pieces, coupling, accuracy)
        else:
            y = _minimiser(hessian, at, pieces, x, gradient, accuracy)
    # Only the intercept comes from the step: the coefficients are y's own, so that its zeros stay exact.
    point = at.x + hessian.uncentred(y - x)
    return objective.with_coefficients(point, objective.coefficients(y.reshape(objective.shape)))


def _minimiser(
    hessian: Hessian,
    at: LinearEvaluation,
    pieces: Coordinates,
    x: np.ndarray,
    gradient: np.ndarray,
    accuracy: float,
) -> np.ndarray:
    """Of a quadratic with this gradient at x, plus the pieces."""
    y, enough = x.copy(), EPSILON**2 * np.abs(np.reshape(at.objectives, (-1, 1)))
    hessian.minimise(pieces, y, gradient.copy(), accuracy, enough)
    return y


def _within_coupling(
    hessian: Hessian, at: LinearEvaluation, pieces: Coordinates, coupling: Coupling, accuracy: float
) -> np.ndarray:
    objective, penalty = hessian.objective, hessian.objective.penalty
    x, gradient = at.x.reshape(hessian.layout), hessian.centred_gradient(at.gradient)
    coupled = hessian.per_coordinate(True, False)
    latest = x

    def solve(multiplier: float) -> np.ndarray:
        nonlocal latest
        ridge = multiplier * coupling.quadratic * coupled
        slopes = gradient + multiplier * coupling.linear * coupled + ridge * latest
        if latest is not x:
            slopes += hessian.times(latest - x)
        relaxed = pieces._replace(
            threshold=pieces.threshold + multiplier * coupling.absolute * coupled,
            curvature=pieces.curvature + ridge,
        )
        found = _minimiser(hessian, at, relaxed, latest, slopes, accuracy)
        # From a start far outside the set, the next solution would be lost to cancellation.
        latest = found if coupling.excess(found[coupled]) <= coupling.limit else latest
        return found

    w, descent = objective.coefficients(at.x), -objective.coefficients(at.gradient)
    # At the optimum, the descent along w is what the multiplier holds back.
    along = np.sum(coupling.linear * w + coupling.absolute * np.abs(w) + coupling.quadratic * w * w)
    steepest = np.abs(descent).max()
    guess = (np.sum(descent * w) - penalty.nonsmooth_value(w)) / along if along else steepest / 2
    least = -np.inf if penalty.constraint.on_equality else 0.0
    reach = max(abs(guess) / 10, EPSILON * steepest) if guess else steepest or 1.0

    def excess(y: np.ndarray) -> float:
        return coupling.excess(y[coupled]) / coupling.limit

    return _on_the_boundary(solve, excess, max(guess, least), reach, least, accuracy)


def _on_the_boundary(
    solve: Callable[[float], np.ndarray],
    excess: Callable[[np.ndarray], float],
    multiplier: float,
    reach: float,
    least: float,
    accuracy: float,
) -> np.ndarray:
    """The solution whose excess, which falls as the multiplier grows, is 0; or else the one at `least`."""
    ends: dict[bool, tuple[float, float, np.ndarray]] = {}
    first, last_side, streak = 0.0, None, 0
    for _ in range(200):
        y = solve(multiplier)
        error = excess(y)
        if error == 0 or (error < 0 and multiplier == least):
            return y
        first, outside = first or min(abs(error), 1.0), error > 0
        streak = streak + 1 if outside == last_side else 1
        last_side = outside
        ends[outside] = multiplier, error, y
        if len(ends) == 1:
            multiplier, reach = max(multiplier + (reach if outside else -reach), least), 4 * reach
            continue
        (low, above, y_above), (high, below, y_below) = ends[True], ends[False]
        # Each end has its own weight: one can be so large that a difference would lose the other.
        y = y_above * (below / (below - above)) + y_below * (above / (above - below))
        if abs(error) <= accuracy * first or high - low <= OBJECTIVE_NOISE * abs(high):
            break
        # False position. As in the Illinois method, the end that does not move counts for less and less.
        stale = 0.25 ** (streak - 1)
        share = above / (above - below * stale) if outside else above * stale / (above * stale - below)
        multiplier = low + min(max(share, 1e-3), 1 - 1e-3) * (high - low)
    return y
