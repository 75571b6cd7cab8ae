"""SGD with no settings on users' own objectives: against the statistical limit, and on networks."""

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.datasets import load_digits

from descend import SAGA, SGD, SVRG, Box, Expectation, FiniteSum, minimize

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
STEPS = 5000


def test_quantiles_in_many_units_are_found_as_well_as_by_sorting():
    scales, level = np.geomspace(0.01, 1e4, 30), 0.8
    sample = lambda x, rng: (rng.exponential(scales) < x) - level  # noqa: E731
    result = minimize(Expectation(sample, constraint=Box(0, np.inf)), x0=0 * scales, max_steps=STEPS)
    errors = result.x / scales + np.log(1 - level)
    assert np.mean(errors**2) < 2.5 * level / (1 - level) / STEPS  # a sample quantile's variance
    assert result.guarantee is None and result.why_no_guarantee


@pytest.mark.parametrize(("rotated", "way", "allowed"), [(False, 3, 4), (True, 3, 4), (False, 3000, 10)])
def test_an_ill_conditioned_quadratic_nears_the_statistical_limit(rotated, way, allowed):
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(16, 16))).Q if rotated else np.eye(16)
    root = turn * np.geomspace(0.03, 1, 16)
    sample = lambda x, rng: root @ ((x - way) @ root + rng.normal(size=16))  # noqa: E731
    result = minimize(Expectation(sample), x0=np.zeros(16), max_steps=STEPS)
    assert np.sum(((result.x - way) @ root) ** 2) < allowed * 16 / STEPS  # Cramer and Rao's bound


@pytest.mark.parametrize("units", [(1e8, 1e8, 1e8), (1e-5, 1, 1e5)])
def test_no_coordinate_is_left_behind_in_extreme_units(units):
    means = np.array([1.0, -2.0, 3.0])
    sample = lambda x, rng: (x / units - rng.normal(means)) / units  # noqa: E731
    result = minimize(Expectation(sample), x0=np.zeros(3), max_steps=3000)
    assert np.abs(result.x / units - means).max() < 0.1


def test_a_steep_start_is_forgotten():
    sample = lambda x, rng: np.exp(x) - rng.poisson(2, 3)  # noqa: E731
    result = minimize(Expectation(sample), x0=[12, 8, 0], max_steps=STEPS)
    np.testing.assert_allclose(result.x, np.log(2), atol=0.05)


def logistic(X, y):
    def both(x, rows):
        z = X[rows] @ x
        return np.mean(np.logaddexp(0, z) - y[rows] * z), (expit(z) - y[rows]) @ X[rows] / len(rows)

    return FiniteSum(both, True, len(y))


def test_rare_columns_keep_up():
    rng = np.random.default_rng(0)
    X = 1.0 * (rng.random((4000, 40)) < np.geomspace(0.005, 0.9, 40))
    problem = logistic(X, X @ rng.normal(size=40) + rng.logistic(size=4000) > 0)
    best = minimize(problem, "lbfgs", x0=np.zeros(40)).objective
    assert minimize(problem, SGD(batch_size=10), x0=np.zeros(40), max_passes=8).objective < best + 3e-3


PIXELS, DIGITS = load_digits(return_X_y=True)


def network(seed=0, dropout=0.0):
    """A perceptron with 24 rectified units, its start, and its accuracy."""
    rng = np.random.default_rng(seed)
    inputs = np.column_stack([PIXELS / 16, np.ones(len(DIGITS))])

    def both(x, rows):
        first, second = x[:65], x[65:].T
        gates = (inputs[rows] @ first > 0) * (rng.random((len(rows), 24)) >= dropout) / (1 - dropout)
        hidden = inputs[rows] @ first * gates
        errors = softmax(hidden @ second, axis=1)
        loss = -np.log(errors[np.arange(len(rows)), DIGITS[rows]]).mean()
        errors[np.arange(len(rows)), DIGITS[rows]] -= 1
        return loss, np.vstack([inputs[rows].T @ (errors @ second.T * gates), errors.T @ hidden]) / len(rows)

    def accuracy(x):
        return np.mean((np.maximum(inputs @ x[:65], 0) @ x[65:].T).argmax(axis=1) == DIGITS)

    return FiniteSum(both, True, len(DIGITS)), rng.normal(0, 0.1, (75, 24)), accuracy


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("step", "dropout"), [("auto", 0.0), ("auto", 0.3), (0.01, 0.0)])
def test_preconditioned_steps_train_a_network(step, dropout, seed):
    problem, start, accuracy = network(seed, dropout)
    result = minimize(problem, SGD(step, 128, precondition=True), x0=start, max_passes=20, seed=seed)
    assert result.status == "budget" and accuracy(result.x) > 0.95


def test_auto_gives_a_network_stochastic_steps_on_a_short_budget():
    problem, start, _ = network()
    default, full = (minimize(problem, method, x0=start, max_passes=12) for method in ("auto", "lbfgs"))
    assert "not convex" in default.reason and default.guarantee is None
    assert default.objective < full.objective / 3
    assert minimize(problem, x0=start, max_steps=1).method.name == "lbfgs"


def test_auto_keeps_quasi_newton_steps_for_a_convex_sum_that_is_not_declared_so():
    X, y = np.random.default_rng(0).normal(size=(5000, 200)), np.arange(5000) % 2
    assert minimize(logistic(X, y), x0=np.ones(200), max_passes=12).method.name == "lbfgs"


def counted_squares(sizes, **keywords):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 3))
    y = X[:, 0] + rng.normal(size=4000)

    def both(x, rows):
        sizes.append(len(rows))
        errors = X[rows] @ x - y[rows]
        return np.mean(errors**2) / 2, errors @ X[rows] / len(rows)

    return FiniteSum(both, True, len(y), **keywords)


@pytest.mark.parametrize("passes", [2.5, 10, 24])
@pytest.mark.parametrize(
    ("method", "convex"),
    [(SGD(batch_size=30), False), (SGD(0.1, 30), True), (SVRG(batch_size=30), False), (SAGA(), False)],
    ids=repr,
)
def test_the_users_function_does_little_more_than_the_budget(method, convex, passes):
    sizes = []
    problem = counted_squares(sizes, convex=convex, term_smoothness=30 if method.name == "saga" else None)
    result = minimize(problem, method, x0=np.zeros(3), max_passes=passes, tol=0)
    assert sum(sizes) / 4000 <= max(passes + 3, 1.3 * passes)
    assert max(sizes) == getattr(method, "batch_size", 4000)
    assert result.objective == pytest.approx(problem.value(result.x), rel=1e-12)
    assert sizes[-1] == 4000  # the limit was the run's alone


def test_a_watched_run_has_the_objective_of_every_pass():
    options = {"x0": np.zeros(3), "max_passes": 12, "tol": 0}
    plain, watched = (
        minimize(counted_squares([]), SGD(batch_size=100), callback=callback, **options).history["objective"]
        for callback in (None, lambda row: None)
    )
    assert np.flatnonzero(np.isfinite(plain)).tolist() == [0, 10, 12]
    assert np.isfinite(watched).all()
