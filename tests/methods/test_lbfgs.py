import importlib.util
import math
from pathlib import Path

import numpy as np
import pytest
from scipy import optimize
from scipy.optimize import rosen, rosen_der

import descend
from descend import GD, LBFGS, Box, FiniteSum, Function, minimize
from descend.linalg.lbfgs import ScaledPairs, SecantPairs

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
SPEC = importlib.util.spec_from_file_location(
    "objectives", Path(__file__).parents[2] / "benchmarks/objectives.py"
)
objectives = importlib.util.module_from_spec(SPEC)
SPEC.loader.exec_module(objectives)


def bfgs_matrix(first_guess, pairs):
    inverse = first_guess
    for step, change in pairs:
        turn = np.eye(len(step)) - np.outer(change, step) / (step @ change)
        inverse = turn.T @ inverse @ turn + np.outer(step, step) / (step @ change)
    return inverse


def secant_pairs(rng, count, size=6):
    root = rng.normal(size=(2 * size, size)) * np.geomspace(1, 100, size)
    return [(step, root.T @ root @ step) for step in rng.normal(size=(count, size))]


@pytest.mark.parametrize("memory", [3, 20])
def test_both_forms_apply_the_textbook_updates(memory):
    rng = np.random.default_rng(0)
    estimate, pairs, gradient = ScaledPairs(memory), secant_pairs(rng, 8), rng.normal(size=6)
    for step, change in pairs:
        estimate.learn(step, change, change)
    expected = bfgs_matrix(np.diag(estimate.diagonal), pairs[-memory:])
    assert estimate.inverse_times(gradient) == pytest.approx(expected @ gradient)
    vectors, signs = estimate.low_rank(np.arange(6))
    assert np.diag(1 / estimate.diagonal) + signs * vectors.T @ vectors == pytest.approx(
        np.linalg.inv(expected)
    )


def test_the_recursion_keeps_the_problems_of_a_batch_apart():
    rng = np.random.default_rng(0)
    first, second, gradients = secant_pairs(rng, 5), secant_pairs(rng, 5), rng.normal(size=(2, 6))
    second[3] = second[3][0], -second[3][1]  # without curvature, and so left out
    together = SecantPairs(4)
    for one, other in zip(first, second, strict=True):
        together.add(*np.stack([one, other], axis=1))
    found = together.solve(gradients, np.copy)
    for k, pairs in enumerate([first[1:], second[1:3] + second[4:]]):
        step, change = pairs[-1]
        expected = bfgs_matrix(np.eye(6) * (step @ change) / (change @ change), pairs)
        assert found[k] == pytest.approx(expected @ gradients[k])


def race(group):
    """For each objective, descend's result and SciPy's."""
    with np.errstate(all="ignore"):
        for both, start in group.values():
            theirs = optimize.minimize(both, start, jac=True, method="L-BFGS-B")
            yield minimize(Function(both, True), x0=start), theirs


def test_it_solves_what_scipy_solves_in_as_few_gradients():
    ratios = []
    for ours, theirs in race(objectives.classical() | objectives.scaled_models()):
        target = theirs.fun * (1 + 1e-6) + 1e-9
        assert ours.status == "stationary"
        assert ours.objective <= target
        ratios.append(ours.history["passes"][np.argmax(ours.history["objective"] <= target)] / theirs.nfev)
    assert np.mean(np.log(np.maximum(ratios, 0.1))) < math.log(0.9)


def test_raw_units_hardly_matter():
    for (ours, theirs), most in zip(race(objectives.raw_models()), [45, 300, 160, 45], strict=True):
        assert (ours.status, ours.passes <= most) == ("stationary", True)
        assert ours.objective <= theirs.fun * (1 + 1e-6)


def test_a_long_memory_saves_gradients():
    both, start = objectives.scaled_models()["Softmax, digits"]
    default, short = (minimize(Function(both, True), LBFGS(memory), x0=start) for memory in (None, 10))
    assert default.passes < 0.8 * short.passes


def test_many_variables_in_raw_units_need_no_matrix():
    rng = np.random.default_rng(0)
    A = rng.normal(size=(1500, 300)) * np.geomspace(1e-2, 1e2, 300)
    b = rng.normal(size=1500)
    result = minimize(
        Function(lambda x: (np.sum((A @ x - b) ** 2), 2 * (A @ x - b) @ A), True), x0=np.zeros(300)
    )
    assert (result.status, result.method.memory) == ("stationary", 40)
    assert result.objective == pytest.approx(np.linalg.lstsq(A, b)[1][0], rel=1e-6)


@pytest.mark.parametrize("memory", [None, 5])
@pytest.mark.parametrize("seed", range(4))
def test_in_a_box_it_agrees_with_bounded_least_squares(seed, memory):
    rng = np.random.default_rng(seed)
    A, b = rng.normal(size=(40, 25)) + rng.normal(size=(40, 1)), 3 * rng.normal(size=40)
    lower, upper = rng.choice([-np.inf, -0.3, 0], 25), rng.choice([np.inf, 0.2], 25)

    def both(x):
        assert ((lower <= x) & (x <= upper)).all()
        return np.sum((A @ x - b) ** 2) / 2, (A @ x - b) @ A

    result = minimize(Function(both, True, constraint=Box(lower, upper)), LBFGS(memory), x0=np.ones(25))
    best = optimize.lsq_linear(A, b, (lower, upper), method="bvls", tol=1e-14)
    assert (result.status, result.passes < 120) == ("stationary", True)
    assert result.x == pytest.approx(best.x, abs=1e-4)


@pytest.mark.parametrize(
    "terms",
    [
        {},
        {"l2": [0, 0.1, 1]},
        {"l1": [0, 0.02, 0.1]},
        *(
            {"constraint": c}
            for c in (Box(-0.1, 0.2), descend.Ball(0.1), descend.L1Ball(0.1), descend.Simplex())
        ),
    ],
)
@pytest.mark.parametrize("loss", ["logistic", "multinomial", "poisson"])
def test_it_certifies_linear_problems(loss, terms):
    rng = np.random.default_rng(0)
    problem = descend.LinearProblem(
        rng.normal(size=(80, 3)), rng.integers(3, size=80), loss, **{"l2": 0.01} | terms
    )
    result = minimize(problem, "lbfgs")
    assert result.status == "certified"
    assert result.objective == pytest.approx(minimize(problem).objective, rel=2e-6)


@pytest.mark.parametrize("method", ["lbfgs", "gd"])
@pytest.mark.parametrize("log", [np.log, math.log, lambda x: math.log(x) if x > 0 else -np.inf])
def test_it_backs_off_from_outside_the_domain(log, method):
    problem = Function(lambda x: 100 * x.sum() - log(x[0]) - log(x[1]), lambda x: 100 - 1 / x)
    result = minimize(problem, method, x0=[3.0, 1.0])
    assert (result.status, *result.x) == (
        "stationary",
        pytest.approx(0.01, rel=1e-4),
        pytest.approx(0.01, rel=1e-4),
    )


def test_a_fault_in_a_function_is_not_taken_for_the_edge_of_its_domain():
    problem = Function(lambda x: rosen(x) if x[0] < -1 else x @ np.ones(3), rosen_der)
    with pytest.raises(ValueError, match="matmul"):
        minimize(problem, x0=[-1.2, 1])


@pytest.mark.parametrize("method", ["lbfgs", "gd"])
def test_the_first_trials_pass_by_a_maximum_at_zero(method):
    problem = Function(lambda x: (x @ x - 0.01) ** 2, lambda x: 4 * (x @ x - 0.01) * x)
    assert minimize(problem, method, x0=[3.0]).objective < 1e-12


@pytest.mark.parametrize("method", ["lbfgs", "gd"])
def test_at_a_kink_it_recovers_or_hands_over(method):
    rng = np.random.default_rng(0)
    A, b = rng.normal(size=(30, 5)), rng.normal(size=30)
    best = minimize(descend.LinearProblem(A, b, "quantile:0.5", intercept=False), tol=1e-9).objective
    problem = Function(lambda x: abs(A @ x - b).mean() / 2, lambda x: np.sign(A @ x - b) @ A / 60)
    result = minimize(problem, method, x0=np.zeros(5))
    assert result.objective == pytest.approx(best, rel=1e-6 if method == "lbfgs" else 1e-3)
    assert result.method == GD("level")
    assert "met a kink" in result.reason


@pytest.mark.parametrize("method", ["lbfgs", "gd", GD(momentum=True)])
@pytest.mark.parametrize("seed", range(3))
def test_float32_rounding_is_not_a_kink(seed, method):
    rng = np.random.default_rng(seed)
    A, b = rng.normal(size=(200, 8)).astype(np.float32), rng.normal(size=200).astype(np.float32)

    def both(x):
        errors = A @ x.astype(np.float32) - b
        return errors @ errors / 200, errors @ A / 100

    result = minimize(Function(both, True), method, x0=np.zeros(8), tol=1e-12)
    assert (result.status, result.passes < 150) == ("stalled", True)
    assert "kink" not in result.reason
    assert result.x == pytest.approx(np.linalg.lstsq(A.astype(float), b)[0], abs=3e-4)


def classification(rows, **keywords):
    rng = np.random.default_rng(0)
    A = rng.normal(size=(rows, 50)) + rng.normal(size=(rows, 5)) @ rng.normal(size=(5, 50))
    signed = A * np.sign(A[:, :5].sum(axis=1) + 3 * rng.normal(size=rows))[:, None]

    def both(w, rows):
        z = signed[rows] @ w
        return np.logaddexp(0, -z).mean(), (np.tanh(z / 2) - 1) @ signed[rows] / (2 * len(z))

    return FiniteSum(both, True, rows, **keywords)


@pytest.mark.parametrize(
    ("keywords", "passes", "chosen", "other"),
    [({}, 4, "svrg", "lbfgs"), ({}, 25, "lbfgs", "svrg"), ({"l1": 1e-3}, 25, "lbfgs", "svrg")],
)
def test_where_a_pass_is_dear_auto_takes_the_method_that_gets_further(keywords, passes, chosen, other):
    problem = classification(20_000, **keywords)
    ours, theirs = (minimize(problem, m, x0=np.zeros(50), max_passes=passes) for m in ("auto", other))
    assert ours.method.name == chosen
    assert ours.objective < theirs.objective


@pytest.mark.parametrize(
    ("keywords", "chosen"),
    [({}, "lbfgs"), ({"constraint": Box(0, 1)}, "lbfgs"), ({"constraint": lambda x: x.clip(0)}, "gd")],
)
def test_where_a_pass_is_cheap_auto_takes_whole_gradients(keywords, chosen):
    assert minimize(classification(100, **keywords), x0=np.zeros(50), max_passes=4).method.name == chosen
