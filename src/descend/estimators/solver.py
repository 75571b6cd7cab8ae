"""Turns an estimator's parameters into calls of `minimize` and `path`, and a shortfall into a warning."""

import math
import os
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from sklearn.exceptions import ConvergenceWarning

from descend.kernels.threads import using_threads
from descend.linalg.least_norm import least_norm
from descend.numerics.rounding import EPSILON, sum_error
from descend.problems.linear import LinearProblem
from descend.problems.problem import Certificate
from descend.solve.minimize import Fit, minimize
from descend.solve.result import Result, Status

# Tight, but provable: a fit that aims for it ends without the steps that show it has stalled.
TIGHT = 1e-12
PROVABLE = 300  # times the rounding of a sum over the rows, which is more than TIGHT where they are many
# A problem with no more stored entries and coefficients than these is solved that tightly, whatever tol says.
SMALL_ENTRIES = 50_000
SMALL_COEFFICIENTS = 500
# The namesakes' defaults start here. Such a max_iter means "enough", where a lower one is meant to cut short.
USUAL_MAX_ITER = 100
AMPLE_PASSES = 10_000


class Solver:
    """Runs the fits of one call of `fit`. They start from a table of `LinearEstimator`, if one is given."""

    def __init__(self, estimator: Any) -> None:
        self.name, parameters = type(estimator).__name__, estimator.get_params(deep=False)
        tol = parameters.get("tol")
        self.tol = max(1e-6 if tol is None else tol, EPSILON / 2)
        self.aim = self.tol  # the gap that fits aim for, which may be set tighter
        self.adjustable = "max_iter" in parameters
        self.options: dict[str, Any] = {
            "max_passes": _max_passes(parameters.get("max_iter")),
            "seed": seed_of(parameters.get("random_state")),
            "threads": _threads(parameters.get("n_jobs")),
            "progress": bool(parameters.get("verbose")),
        }
        self.fits = 0
        self.shortfalls: list[Result] = []

    def minimize(self, problem: LinearProblem, first: np.ndarray | None) -> Result:
        return self.judged(minimize(problem, x0=_start(problem, first), **self.options_for(problem)))

    def each_target(self, problem: LinearProblem, first: np.ndarray | None) -> list[Result]:
        with Fit(**self.options_for(problem)).running() as fit:
            results = fit.solve_each(problem, problem.start(_start(problem, first)))
        if problem.loss.quadratic and problem.penalty.absent and not problem.penalty.constrained:
            results = list(map(self._with_least_norm, problem.parts or [problem], results))
        return [self.judged(result) for result in results]

    def _with_least_norm(self, problem: LinearProblem, result: Result) -> Result:
        """Where least squares has many solutions, the namesakes give the shortest."""
        with using_threads(self.options["threads"]):
            presolved = problem.presolved
            x = presolved.from_given(result.x)
            if (shortest := least_norm(presolved, x)) is x:
                return result
            x = presolved.as_given(shortest)
            objective = problem.value(x)
        if result.certificate and 0 <= objective - result.certificate.lower_bound <= self.tol * objective:
            bound = result.certificate.lower_bound
            certificate = Certificate(objective - bound, bound)
            return replace(result, x=x, objective=objective, certificate=certificate, **problem.model(x))
        return minimize(problem, x0=x, **self.options_for(problem))

    def options_for(self, problem: LinearProblem) -> dict[str, Any]:
        data = problem.data
        if (
            not data.remote
            and data.entries <= SMALL_ENTRIES
            and math.prod(problem.shape) <= SMALL_COEFFICIENTS
        ):
            return self.options | {"tol": min(TIGHT, self.tol), "seed": 0, "threads": 1}
        provable = PROVABLE * sum_error(data.rows)
        return self.options | {"tol": min(max(self.aim, provable), self.tol)}

    def judged(self, result: Result) -> Result:
        """The result with the status that the user's `tol` earns, whatever the fit aimed for."""
        self.fits += 1
        if result.status is Status.CERTIFIED:
            return result
        if gap(result) <= self.tol * result.objective:
            return replace(result, status=Status.CERTIFIED, message="")
        self.shortfalls.append(result)
        return result

    def warn_if_uncertified(self, stacklevel: int) -> None:
        if not self.shortfalls:
            return
        worst = max(self.shortfalls, key=gap)
        which = f" in {len(self.shortfalls)} of its {self.fits} fits. In the worst" if self.fits > 1 else ""
        warnings.warn(
            f"{self.name} is not certified{which}: the gap is {gap(worst):.2g}, at an objective of "
            f"{worst.objective:.6g} and tol={self.tol:g}. {self._advice(worst)}",
            ConvergenceWarning,
            stacklevel=stacklevel + 1,
        )

    def _advice(self, result: Result) -> str:
        penalise = "strengthen the penalty (a smaller C or a larger alpha)"
        if result.status == Status.BUDGET:
            remedy = "raise max_iter, loosen tol, or " if self.adjustable else ""
            return f"It used all {self.options['max_passes']:,} passes: {remedy}{penalise}."
        if result.certificate is None:
            return f"There is no proof: {result.message}. To get one, {penalise}."
        return f"Rounding allows no more progress: {'loosen tol, or ' if self.adjustable else ''}{penalise}."


def _start(problem: LinearProblem, model: np.ndarray | None) -> np.ndarray | None:
    """A table, or one row of it, as a point of the problem."""
    if model is None:
        return None
    if len(problem.shape) == 2 and problem.classes is not None:
        model = model[problem.classes]
    return model[..., : problem.shape[-1]].reshape(problem.shape)


def gap(result: Result) -> float:
    return result.certificate.gap if result.certificate else math.inf


def iterations(result: Result) -> int:
    return math.ceil(result.passes)


def _max_passes(max_iter: int | None) -> int:
    if max_iter is not None and max_iter < USUAL_MAX_ITER:
        return max_iter
    return max(max_iter or 0, AMPLE_PASSES)


def seed_of(random_state: Any) -> int:
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31 - 1))
    return random_state or 0


def _threads(n_jobs: int | None) -> int | None:
    if n_jobs is not None:
        return effective_n_jobs(n_jobs)
    # This is how joblib tells each worker process of a parallel search its share of the cores.
    share = os.environ.get("OMP_NUM_THREADS", "")
    return int(share) or None if share.isdecimal() else None
