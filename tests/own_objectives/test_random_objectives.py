"""Objectives that answer differently at each call are trained, and never certified."""

import numpy as np
import pytest

from descend import SGD, Ball, FiniteSum, Function, minimize

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
RNG = np.random.default_rng(0)
A = RNG.normal(size=(2000, 5))
B = A @ [3, -2, 1, 0, 0] + RNG.normal(size=2000)
KEPT = 0.7
# Dropping inputs at random is, on average, ridge regression.
RIDGE = np.linalg.solve(A.T @ A + (1 / KEPT - 1) * np.diag((A * A).sum(axis=0)), A.T @ B)


def with_dropout():
    rng = np.random.default_rng(1)

    def both(x, rows=slice(None)):
        inputs = A[rows] * (rng.random(A[rows].shape) < KEPT) / KEPT
        errors = inputs @ x - B[rows]
        return np.mean(errors**2) / 2, errors @ inputs / len(errors)

    return both


@pytest.mark.parametrize("method", ["auto", "gd", "svrg", "saga", SGD(batch_size=10)], ids=str)
def test_a_sum_with_dropout_is_trained_by_sgd(method):
    result = minimize(FiniteSum(with_dropout(), True, len(B)), method, x0=np.zeros(5), max_passes=5)
    assert result.method.name == "sgd" and "random" in result.message
    assert result.x == pytest.approx(RIDGE, abs=0.15)


def test_the_first_pass_is_not_spent_on_lengthening_the_step():
    problem = FiniteSum(with_dropout(), True, len(B))
    assert minimize(problem, x0=np.zeros(5), max_passes=0.3).x == pytest.approx(RIDGE, abs=0.6)


@pytest.mark.parametrize("keywords", [{}, {"constraint": Ball(10)}])
def test_a_function_with_dropout_is_handed_over_once_that_shows(keywords):
    result = minimize(Function(with_dropout(), True, **keywords), x0=np.zeros(5), max_passes=300)
    assert "SGD took over" in result.reason
    assert result.x == pytest.approx(RIDGE, abs=0.03)


@pytest.mark.parametrize("method", ["auto", "gd"])
@pytest.mark.parametrize("noise", [1e-5, 1e-2, 0.2])
def test_finite_differences_rise_above_the_noise(noise, method):
    rng = np.random.default_rng(0)
    problem = Function(lambda x: np.cosh(x - [2, -1]).sum() + noise * rng.normal())
    result = minimize(problem, method, x0=np.zeros(2), max_passes=300)
    assert (result.status, "random" in result.message) == ("budget", True)
    assert result.x == pytest.approx([2, -1], abs=noise**0.5 / 3)


def test_a_start_at_the_minimiser_does_not_blow_up():
    rng = np.random.default_rng(0)
    problem = Function(lambda x: x @ x + 1 + 0.01 * rng.normal(), lambda x: 2 * x)
    result = minimize(problem, "sgd", x0=np.full(2, 1e-9), max_passes=200)
    assert result.x == pytest.approx(0, abs=1e-3)


def test_random_values_give_no_certificate():
    rng = np.random.default_rng(0)
    problem = Function(lambda x: x @ x + 1 + 0.01 * rng.normal(), lambda x: 2 * x, strong_convexity=2)
    result = minimize(problem, x0=np.ones(2), max_passes=50)
    assert (result.certificate, result.guarantee) == (None, None) and "random" in result.message


def test_sums_in_another_order_are_not_random():
    rng = np.random.default_rng(0)

    def both(x, rows):
        rows = rng.permutation(rows)
        errors = (A[rows] @ x - B[rows]).astype(np.float32)
        return np.mean(errors**2) / 2, errors @ A[rows].astype(np.float32) / len(rows)

    assert minimize(FiniteSum(both, True, len(B)), x0=np.zeros(5)).method.name == "lbfgs"
