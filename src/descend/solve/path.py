"""A regularisation path."""

import math
import numbers
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np

from descend import report
from descend.data import checks
from descend.methods import auto
from descend.numerics.arguments import whole
from descend.problems.linear import LinearProblem
from descend.solve.minimize import Fit, minimize
from descend.solve.result import Result, no_result_on_interrupt

MOST_POINTS = 10_000
MOST_DEGREE = 3  # of the polynomial that predicts a start. Higher ones follow the solutions' own errors
# Strengths are solved together only within this ratio. Further apart, each needs its own Hessian.
WIDEST_BATCH = 3.0


class Path(list[Result]):
    """A result for each strength, in the order in which they were given."""

    strengths: np.ndarray = np.empty(0)

    def __init__(self, results: Iterable[Result] = (), strengths: Any = ()) -> None:
        super().__init__(results)
        self.strengths = np.array(strengths, dtype=float)

    @cached_property
    def coef(self) -> np.ndarray:
        """The coefficients, with a first axis for the strengths."""
        return np.array([result.coef for result in self])

    @cached_property
    def intercept(self) -> np.ndarray:
        """The intercepts, likewise."""
        return np.array([result.intercept for result in self])

    def plot(self, axes: Any = None) -> Any:
        """A figure of each coefficient against the strength."""
        return report.plot_path(self.strengths, self.coef, axes)


def path(problem: LinearProblem, strengths: Any = 30, **options: Any) -> Path:
    """Fit the problem with its l1 and l2 multiplied by each of `strengths`. Results come in that order.

    A whole number stands for that many strengths, evenly spaced in the logarithm from one that leaves
    almost no model down to 1. The options are those of `minimize`, and hold for each fit.

    The fits run from strong to weak. Each starts from the ones before, and neighbours share their passes.
    """
    require_penalised(problem)
    strengths = checked_strengths(problem, strengths)
    x0 = options.pop("x0", None)
    falling = np.unique(strengths)[::-1]
    with no_result_on_interrupt(), Fit(**options).running() as fit:
        results = _Solver(problem, fit, problem.start(x0)).solve(falling)
    return Path((results[strength] for strength in strengths.tolist()), strengths)


def require_penalised(problem: object) -> None:
    if not isinstance(problem, LinearProblem):
        raise TypeError(f"problem must be a LinearProblem, not {problem!r:.80}")
    if problem.penalty.absent:
        raise ValueError("strengths multiply the problem's l1 and l2, and both are 0")


def checked_strengths(problem: LinearProblem, strengths: Any) -> np.ndarray:
    if isinstance(strengths, numbers.Integral):
        count = whole("strengths", strengths, most=MOST_POINTS)
        return np.geomspace(1, max(strongest(problem), 10), count)[::-1]
    strengths = np.atleast_1d(checks.numbers("strengths", strengths))
    strengths = checks.require_finite("strengths", strengths, "entry")
    if strengths.ndim != 1 or not 0 < len(strengths) <= MOST_POINTS:
        raise ValueError(f"strengths must list 1 to {MOST_POINTS:,} numbers, but has shape {strengths.shape}")
    if strengths.min() < 0:
        raise ValueError(
            f"strengths must not be negative, but entry {strengths.argmin()} is {strengths.min():g}"
        )
    return strengths


def strongest(problem: LinearProblem) -> float:
    """The strength at which l1 zeroes all that it acts on, or l2 outweighs the data's curvature."""
    penalty = problem.penalty
    if not penalty.sparsifies:
        curvature = np.where(np.asarray(penalty.curvature) > 0, penalty.curvature, np.inf)
        return problem.constants.typical_curvature * float(np.sum(problem.data.squares[:-1] / curvature))
    x = problem.constant_fit()
    if len(free := np.flatnonzero(penalty.lost_in(np.zeros(problem.data.width), 0.0))):
        # What the free columns explain is not for the others to explain.
        narrow = problem.on_columns(free)
        with no_result_on_interrupt():
            x[..., np.append(free, -1)[: narrow.shape[-1]]] = minimize(narrow, tol=1e-10).x
    gradient = problem.coefficients(problem.gradient(x))
    correlations = penalty.smooth_gradient(problem.coefficients(x)) - gradient
    levels = penalty.entry_levels(correlations, 0 * correlations)
    return float(np.max(penalty.dual_norms(correlations) / np.where(levels > 0, levels, np.inf)))


class _Solver:
    """Gives `Fit` the strengths and their predicted starts: in batches where that works, and else singly."""

    def __init__(self, problem: LinearProblem, fit: Fit, x: np.ndarray) -> None:
        self.problem, self.fit, self.first_x = problem, fit, x
        self.results: dict[float, Result] = {}
        self.correlations: list[tuple[float, np.ndarray]] = []  # at the last batch's strengths
        fit.on_path = True
        self.warm = fit.warm_start(None, batch=True)
        watched = fit.callback or fit.show or fit.record_every or fit.max_steps < math.inf
        batches = isinstance(fit.method, auto.Auto) and fit.tol and not watched and not problem.batch
        self.together = auto.Strengths().batch_size(problem.presolved) if batches else 0

    def solve(self, falling: np.ndarray) -> dict[float, Result]:
        failures = 0
        while len(left := falling[len(self.results) :]):
            # Where batches have failed twice running, the next would most likely fail too.
            if self.together and failures < 2 and left[0] > 0:
                failures = 0 if self._batch(self._next_strengths(left)) else failures + 1
                if not failures:
                    continue
            strength = float(left[0])
            scaled = self.problem.scaled(strength)
            self.results[strength] = self.fit.solve(scaled, self._start(scaled, strength))
        return self.results

    def _start(self, scaled: LinearProblem, strength: float) -> np.ndarray:
        """The predicted solution, unless the last one is better: collinear columns' paths are not smooth."""
        start = scaled.start(self._predicted(np.array([strength]), MOST_DEGREE)[0])
        last = next(reversed(self.results.values()), None)
        if last is None or np.array_equal(start, last.x):
            return start
        # A weaker penalty only lowers the last point's objective.
        return start if scaled.value(start) <= last.objective else scaled.start(last.x)

    def _next_strengths(self, left: np.ndarray) -> np.ndarray:
        strengths = left[: self.together]
        # `auto` allows larger batches only where no strength has to make do with another's Hessian.
        any_ratio = self.together > auto.STRENGTHS_TOGETHER
        return strengths[strengths > (0.0 if any_ratio else strengths[0] / WIDEST_BATCH)]

    def _batch(self, strengths: np.ndarray) -> int:
        """Keep the results up to the first that is not proved, and count them."""
        # An active set solves a quadratic exactly, and soonest if each strength goes on from the last.
        exact = self.problem.loss.quadratic and self.problem.penalty.coordinates() is not None
        self._predict_correlations(strengths)
        starts = self._predicted(strengths, 0 if exact else 1)
        results = self.fit.try_strengths(self.problem, strengths, starts)
        if self.warm.correlations is not None:
            self.correlations = list(zip(strengths.tolist(), self.warm.correlations, strict=True))
        self.results.update(zip(strengths.tolist(), results, strict=False))
        return len(results)

    def _predict_correlations(self, strengths: np.ndarray) -> None:
        """They choose the working set, and are linear in the strength while the support stays as it is."""
        if known := self.correlations:
            ends = [known[0], known[-1]] if len(known) > 1 else known
            self.warm.correlations = _polynomial(ends, strengths)

    def _predicted(self, strengths: np.ndarray, most_degree: int) -> np.ndarray:
        """The solutions so far, continued in the logarithm of the strength.

        The polynomial has the degree that would have foreseen the last of them best.
        """
        known = [(math.log(s), self.results[s].x) for s in list(self.results)[-most_degree - 2 :]]
        last = known[-1][1] if known else self.first_x
        close = len(known) > 2 and strengths[0] > 0 and most_degree
        if not close or known[-1][0] - math.log(strengths[0]) > 2 * (known[-2][0] - known[-1][0]):
            return np.repeat(last[None], len(strengths), axis=0)
        support = np.flatnonzero(last)
        known = [(place, x.ravel()[support]) for place, x in known]
        place, kept = np.array([known[-1][0]]), known[-1][1]
        misses = [
            np.linalg.norm(_polynomial(known[-1 - n : -1], place)[0] - kept) for n in range(1, len(known))
        ]
        ahead = _polynomial(known[-1 - int(np.argmin(misses)) :], np.log(strengths))
        starts = np.zeros((len(strengths), last.size))
        starts[:, support] = ahead if last.all() else np.where(ahead * kept > 0, ahead, 0.0)
        return starts.reshape(len(strengths), *last.shape)


def _polynomial(points: list[tuple[float, np.ndarray]], places: np.ndarray) -> np.ndarray:
    """The values at `places` of the polynomial through these points, in Lagrange's form."""
    weights = np.ones((len(places), len(points)))
    for k, (own, _) in enumerate(points):
        for other, _ in points[:k] + points[k + 1 :]:
            weights[:, k] *= (places - other) / (own - other)
    return weights @ np.array([x for _, x in points])
