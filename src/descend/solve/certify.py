"""The certificate of any point, wherever it came from."""

import math
from typing import Any

import numpy as np
import scipy.sparse as sp

from descend.data import checks
from descend.kernels.threads import using_threads
from descend.problems.custom import CustomProblem
from descend.problems.linear import LinearProblem
from descend.problems.problem import Certificate, Problem
from descend.solve.minimize import minimize, require_problem
from descend.solve.result import no_result_on_interrupt

# The relative slack that is left in a gap, at most, where the problem can be solved.
TIGHTNESS = 1e-10
MOST_PASSES = 500


def certify(problem: Problem, coef: Any, intercept: Any = None) -> Certificate:
    """Prove how far above the optimum a point can be. The gap is infinite where no proof is known.

    For a linear problem, pass the coefficients and the intercept, in scikit-learn's shapes if you like,
    or a whole point x. Unless the point proves itself, the lower bound comes from a fit started there, so
    the gap is close to the true distance even for a poor point.
    """
    require_problem(problem)
    problem = problem.for_one_run()
    with using_threads(), np.errstate(all="ignore"):
        x = problem.as_point("coef", coef.toarray() if sp.issparse(coef) else coef)
        if not isinstance(problem, LinearProblem):
            at = problem.evaluate(x)
            if isinstance(problem, CustomProblem):
                if not problem.contains(x):
                    return Certificate(math.inf, problem.lower_bound(at))
                problem.audit(at).probe(at)
            return _certificate(at.objective, problem.lower_bound(at))
        x = _point(problem, x, intercept)
        pieces = zip(problem.parts, x, strict=True) if problem.parts else [(problem, x)]
        return _certificate(problem.value(x), sum(_lower_bound(*piece) for piece in pieces))


def _certificate(objective: float, bound: float) -> Certificate:
    return Certificate(objective - bound, bound) if bound <= objective else Certificate(math.inf, -math.inf)


@no_result_on_interrupt()
def _lower_bound(problem: LinearProblem, x: np.ndarray) -> float:
    at = problem.evaluate(problem.prox(x, 0.0))
    bound = problem.lower_bound(at)
    unprovable = problem.refutation or not problem.loss.has_conjugate
    if unprovable or at.objective - bound <= TIGHTNESS * abs(at.objective):
        return bound
    # A point that is worse than no model at all is a poor start.
    start = at.x if at.objective < problem.value(problem.start(None)) else None
    proof = minimize(problem, x0=start, tol=TIGHTNESS, max_passes=MOST_PASSES).certificate
    return max(bound, proof.lower_bound) if proof else bound


def _point(problem: LinearProblem, coef: np.ndarray, intercept: Any) -> np.ndarray:
    *classes, width = shape = (*problem.shape[:-1], problem.data.width)
    if not classes and coef.ndim == 2 and 1 in coef.shape:
        coef = coef.ravel()
    if intercept is None and coef.shape == problem.shape:
        return coef
    b = checks.numbers("intercept", 0.0 if intercept is None else intercept).ravel()
    checks.require_finite("intercept", b, "entry")
    if classes == [2] and coef.shape == (1, width) and b.size == 1:
        # One row stands for the difference between two classes.
        coef, b = np.vstack([-coef, coef]) / 2, np.append(-b, b) / 2
    if coef.shape != shape:
        raise ValueError(f"coef must have shape {shape}, but has shape {coef.shape}")
    if b.size not in (1, math.prod(classes)):
        raise ValueError(f"intercept must have {math.prod(classes)} entries, but has {b.size}")
    if not problem.intercept and b.any():
        raise ValueError("intercept is not 0, but the problem was built with intercept=False")
    x = problem.with_coefficients(np.zeros(problem.shape), coef)
    x[..., width:] = b.reshape(-1, 1) if classes else b
    return x
