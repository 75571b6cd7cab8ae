"""Objectives whose slope is infinite on a bound."""

import math

import numpy as np
import pytest
from scipy.special import xlogy

from descend import Box, Function, Simplex, minimize

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
# Each term 2 sqrt(x) + (x - c)^2 / 2 is stationary where c = x + 1 / sqrt(x). The last is nowhere so.
CENTRE, BEST = np.array([4.5, 9 + 1 / 3, 0.5]), np.array([4, 9, 0])
POSITIVE = Box(lower=0)


def value(x):
    return np.sum(2 * np.sqrt(x) + (x - CENTRE) ** 2 / 2)


GRADIENTS = {
    "infinite": lambda x: 1 / np.sqrt(x) + x - CENTRE,
    "NaN": lambda x: np.sqrt(x) / x + x - CENTRE,
    "raises": lambda x: [1 / math.sqrt(entry) for entry in x] + x - CENTRE,
}


@pytest.mark.parametrize("method", ["auto", "gd"])
@pytest.mark.parametrize("constraint", [POSITIVE, lambda x: np.maximum(x, 0)], ids=["box", "own"])
@pytest.mark.parametrize("gradient", GRADIENTS)
def test_the_minimiser_may_be_on_the_bound(gradient, constraint, method):
    result = minimize(Function(value, GRADIENTS[gradient], constraint=constraint), method, x0=[3, 3, 3])
    assert (result.status, result.x[2]) == ("stationary", 0)
    assert result.x == pytest.approx(BEST, abs=1e-4)


def test_an_upper_bound_away_from_zero():
    problem = Function(
        lambda x: value(7 - x), lambda x: -GRADIENTS["infinite"](7 - x), constraint=Box(None, 7)
    )
    assert 7 - minimize(problem, x0=[4, 4, 4]).x == pytest.approx(BEST, abs=1e-4)


def test_a_simplex_holds_such_an_entry_at_zero():
    problem = Function(
        lambda x: value(13 * x), lambda x: 13 * GRADIENTS["infinite"](13 * x), constraint=Simplex()
    )
    assert 13 * minimize(problem, x0=np.ones(3) / 3).x == pytest.approx(BEST, abs=1e-4)


def test_a_run_can_leave_such_a_bound():
    problem = Function(
        lambda x: np.sum(x - 6 * np.sqrt(x)), lambda x: 1 - 3 / np.sqrt(x), constraint=POSITIVE
    )
    assert minimize(problem, x0=np.zeros(2)).x == pytest.approx(9, rel=1e-4)


@pytest.mark.parametrize("times_log", [xlogy, lambda x, y: x * np.log(y)], ids=["0 at 0", "NaN at 0"])
def test_an_entry_that_is_all_but_zero_holds_back_no_other(times_log):
    costs = np.array([0, -1, 2, 500])
    problem = Function(
        lambda x: np.sum(times_log(x, x) + costs * x), lambda x: np.log(x) + 1 + costs, constraint=POSITIVE
    )
    assert minimize(problem, x0=np.ones(4)).x == pytest.approx(np.exp(-1.0 - costs), abs=1e-4)


def test_a_certificate_rests_on_the_tangent_from_inside():
    problem = Function(
        lambda x: np.sum(x * x - np.sqrt(x)),
        lambda x: 2 * x - 0.5 / np.sqrt(x),
        constraint=POSITIVE,
        strong_convexity=2,
    )
    least, result = 2 * (4 ** (-4 / 3) - 4 ** (-1 / 3)), minimize(problem, x0=np.zeros(2))
    assert result.status == "certified"
    assert (result.history["gap"] >= result.history["objective"] - least).all()


@pytest.mark.parametrize("times_log", [xlogy, lambda x, y: x * np.log(y)], ids=["0 at 0", "NaN at 0"])
@pytest.mark.parametrize(("size", "dearest"), [(5, 20), (30, 100), (300, 30)])
def test_entropy_on_a_simplex_has_tiny_entries(size, dearest, times_log):
    costs = np.linspace(0, dearest, size)
    functions = lambda x: np.sum(times_log(x, x) + costs * x), lambda x: np.log(x) + 1 + costs
    result = minimize(
        Function(*functions, constraint=Simplex(), convex=True), x0=np.ones(size), max_passes=400
    )
    assert result.status == "certified"
    assert result.certificate.lower_bound <= -np.log(np.exp(-costs).sum()) <= result.objective + 1e-15
