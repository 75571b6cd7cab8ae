"""A run ends close to the optimum wherever it starts, and does end where no relative accuracy exists."""

import numpy as np
import pytest
from scipy.optimize import minimize as by_scipy

from descend import GD, Box, FiniteSum, Function, minimize

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
RNG = np.random.default_rng(0)
A = RNG.normal(size=(200, 6))
COUNTS = RNG.poisson(np.exp(A[:, 0] / 2))
CURVATURES, CENTRE = np.array([0.1, 1.0, 4.0]), np.array([2.0, -1.0, 0.5])


def poisson(w, rows=slice(None)):
    z = A[rows] @ w
    return np.mean(np.exp(z) - COUNTS[rows] * z) + 0.05 * w @ w, (np.exp(z) - COUNTS[rows]) @ A[rows] / len(
        z
    ) + 0.1 * w


def bowl(centre=CENTRE, least=1.0, scale=1.0):
    return lambda x: (scale * (CURVATURES @ (x - centre) ** 2 / 2 + least), scale * CURVATURES * (x - centre))


@pytest.mark.parametrize("known", [{}, {"strong_convexity": 0.1}, {"constraint": Box(-9, 9)}])
@pytest.mark.parametrize("method", ["auto", "gd", GD(momentum=True), "svrg"])
@pytest.mark.parametrize("start", [3.0, 8.0])
def test_a_steep_start_does_not_loosen_tol(start, method, known):
    best = by_scipy(poisson, np.zeros(6), jac=True, tol=1e-12).fun
    result = minimize(FiniteSum(poisson, True, 200, **known), method, x0=np.full(6, start), max_passes=500)
    assert result.status in ("certified", "stationary") or method == GD(momentum=True)
    assert result.objective <= best * (1 + 1e-6) or result.status not in ("certified", "stationary")


@pytest.mark.parametrize("declared", [False, True])
@pytest.mark.parametrize("method", ["auto", "gd"])
@pytest.mark.parametrize("scale", [1e-12, 1.0, 1e12])
@pytest.mark.parametrize("least", [0.0, 1.0, -1.0])
@pytest.mark.parametrize("centre", [CENTRE, 0 * CENTRE])
@pytest.mark.parametrize("start", [1.0, 1e8])
def test_a_far_start_does_not_loosen_tol(start, centre, least, scale, method, declared):
    problem = Function(bowl(centre, least, scale), True, strong_convexity=0.1 * scale * declared)
    result = minimize(problem, method, x0=np.full(3, start), max_passes=3000)
    assert result.status == ("certified" if declared else "stationary")
    # With a minimum or a minimiser of 0, no relative accuracy exists.
    absolute = 1e-6 if not centre.any() else 0.0 if least else 2.3e-16
    assert result.objective - scale * least <= max(1e-6 * scale, absolute)


@pytest.mark.parametrize("method", ["auto", "gd"])
def test_a_start_at_the_answer_is_stationary(method):
    problem = Function(poisson, True)
    answer = minimize(problem, x0=np.zeros(6), tol=1e-12).x
    result = minimize(problem, method, x0=answer)
    assert (result.status, result.passes < 100) == ("stationary", True)


@pytest.mark.parametrize("units", [[1e6, 1e-3], [1e-3, 1e6]])
def test_a_variable_that_has_yet_to_move_is_not_settled(units):
    X = (A[:, 1::-1] + 2) * units
    problem = Function(lambda w: (np.mean((X @ w - COUNTS) ** 2), (X @ w - COUNTS) @ X / 100), True)
    best = np.linalg.lstsq(X / units, COUNTS)[1][0] / 200
    result = minimize(problem, x0=np.zeros(2))
    assert (result.status, result.objective) == ("stationary", pytest.approx(best))


def test_a_small_positive_minimum_is_certified_relatively():
    result = minimize(Function(bowl(least=1e-9), True, strong_convexity=0.1), "gd", x0=np.zeros(3))
    assert result.status == "certified"
    assert result.objective <= 1e-9 * (1 + 1e-6)


def test_a_close_fit_needs_no_gradient_beyond_rounding():
    y = A @ np.arange(1e3, 7e3, 1e3) + 1e-3 * RNG.normal(size=200)
    result = minimize(
        Function(lambda w: (np.sum((A @ w - y) ** 2), 2 * (A @ w - y) @ A), True), x0=np.zeros(6)
    )
    assert result.status == "stationary"
    assert result.objective == pytest.approx(np.linalg.lstsq(A, y)[1][0], rel=1e-6)


def test_an_infimum_of_zero_ends_the_run():
    result = minimize(Function(lambda x: (np.exp(-x).sum(), -np.exp(-x)), True), x0=[0.0])
    assert (result.status, result.objective < 1e-15, result.passes < 100) == ("stationary", True, True)


def test_an_objective_that_is_zero_at_the_start_goes_on():
    problem = Function(lambda x: (x @ x - 4 * x.sum(), 2 * x - 4), True)
    assert minimize(problem, x0=np.zeros(2)).objective == pytest.approx(-8)
