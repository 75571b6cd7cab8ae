"""l1 and the built-in sets under quasi-Newton steps: how few calls they take, and their forms."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.datasets import load_breast_cancer

import descend
from descend import Ball, Box, Function, L1Ball, Penalty, Simplex, minimize

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def logistic(X, y):
    return lambda w: (np.logaddexp(0, -y * (X @ w)).mean(), -(y * expit(-y * (X @ w))) @ X / len(y))


TERMS = [
    {"l1": 0.003},
    {"constraint": L1Ball(6)},
    {"constraint": Ball(2)},
    {"l1": 0.003, "constraint": Box(0)},
]


@pytest.mark.parametrize("terms", [*TERMS, {"constraint": Simplex()}])
@pytest.mark.parametrize("columns", ["raw", "many"])
def test_few_gradients_reach_the_linear_problems_answer(columns, terms):
    X, labels = load_breast_cancer(return_X_y=True)
    if columns == "many":
        rng = np.random.default_rng(0)
        X = (
            rng.normal(size=(len(X), 400))
            + rng.normal(size=(len(X), 1))
            + 0.1 * labels[:, None] * rng.normal(size=400)
        )
    best = minimize(descend.LinearProblem(X, labels, "logistic", intercept=False, **terms), tol=1e-10)
    result = minimize(Function(logistic(X, 2 * labels - 1), True, **terms), x0=0 * best.x, max_passes=200)
    assert (result.status, result.objective) == ("stationary", pytest.approx(best.objective, rel=1e-8))
    assert ((result.x == 0) == (best.x == 0)).all()


@pytest.mark.parametrize("shape", [(3, 4), (60, 8)], ids=["small face", "large face"])
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_simplices_by_row_and_with_caps_agree_with_cvxpy(axis, shape):
    cp, rng = pytest.importorskip("cvxpy"), np.random.default_rng(0)
    v, cap = cp.Variable(shape, nonneg=True), 2 / (np.prod(shape) if axis is None else shape[axis])
    mix, target = rng.normal(size=(shape[1], 20)), cap * rng.normal(size=(shape[0], 20))
    least = cp.Problem(
        cp.Minimize(cp.sum_squares(v @ mix - target)), [v <= cap, cp.sum(v, axis=axis) == 1]
    ).solve("CLARABEL")
    problem = Function(
        lambda x: (np.sum((x @ mix - target) ** 2), 2 * (x @ mix - target) @ mix.T),
        True,
        constraint=Simplex(axis, cap),
        convex=True,
    )
    result = minimize(problem, x0=np.zeros(shape), max_passes=50)
    assert (result.status, result.objective) == ("certified", pytest.approx(least, rel=2e-6))


@pytest.mark.parametrize("far", [1, 1e8, 1e30])
@pytest.mark.parametrize("constraint", [Ball(), L1Ball(), Simplex(), Simplex(upper=0.3)])
def test_no_point_of_the_set_is_nearer_than_a_weighted_projection(constraint, far):
    rng = np.random.default_rng(0)
    w, steps = far * rng.normal(size=9), 10 ** rng.uniform(-4, 4, 9)
    found = constraint.project(w, steps)
    away = (w - found) / steps
    assert constraint.contains(found)
    assert constraint.support(away, 0.0) == pytest.approx(away @ found, rel=1e-9)


START = {"w": np.zeros((2, 2)), "b": [0.0, np.zeros(2)]}


def from_three(p):
    return np.sum((p["w"] - 3) ** 2) / 2 + (p["b"][0] - 3) ** 2 / 2 + np.sum((p["b"][1] - 3) ** 2) / 2


@pytest.mark.parametrize("method", ["auto", "gd"])
@pytest.mark.parametrize(
    "terms",
    [
        {"l1": {"w": [1, 2], "b": 0}},
        {"l1": {"w": np.array([[1, 2], [1, 2]]), "b": (None, np.zeros(2))}},
        {"l1": [0, 0, 0, 1, 2, 1, 2]},
        {"constraint": Box(0, {"w": [2, 1], "b": None})},
        {"constraint": Box({"w": -1, "b": [0, None]}, [9, 9, 9, 2, 1, 2, 1])},
    ],
)
def test_weights_and_bounds_are_flat_or_in_the_structure_of_x0(terms, method):
    problem = Function(from_three, **terms)
    result = minimize(problem, method, x0=START)
    assert np.r_[result.x["w"].ravel(), result.x["b"][1]] == pytest.approx([2, 1, 2, 1, 3, 3], abs=1e-4)
    assert problem.value(result.x) == result.objective


@pytest.mark.parametrize("upper", [[1, None], (1.0, np.full(3, 9)), [np.ones(3), np.full(3, 9)]])
def test_a_list_of_bounds_follows_a_list_of_arrays(upper):
    problem = Function(lambda p: np.sum((p[0] - 3) ** 2 + (p[1] - 3) ** 2), constraint=Box(0, upper))
    assert np.ravel(minimize(problem, x0=[np.zeros(3), np.zeros(3)]).x) == pytest.approx([1, 1, 1, 3, 3, 3])


@pytest.mark.parametrize(
    ("terms", "x0", "words"),
    [
        ({"l1": [1, 2]}, np.zeros(3), r"l1 has shape \(2,\)"),
        ({"l1": [1, -2]}, np.zeros(2), "l1 must be finite and not negative"),
        ({"l1": {"w": 1}}, START, "l1 must have the structure of x0"),
        ({"l1": {"w": 1}}, np.zeros(2), "l1"),
        ({"l1": {"w": [1, 2, 3], "b": 0}}, START, r"l1\['w'\] has shape \(3,\)"),
        ({"constraint": Box({"w": 1, "b": 0}, 0.5)}, START, "above its upper"),
        ({"constraint": Simplex(upper=0.3)}, np.zeros(3), "empty"),
        ({"constraint": Simplex(axis=1)}, np.zeros(3), "axis=1"),
        ({"constraint": Simplex(axis=-1)}, START, "one array"),
    ],
)
def test_bad_weights_and_bounds_are_named(terms, x0, words):
    with pytest.raises((TypeError, ValueError), match=words):
        minimize(Function(from_three, **terms), x0=x0)


@pytest.mark.parametrize("constraint", [Simplex(upper=0.5), Simplex(axis=0), Box({"w": 0})])
def test_a_linear_problem_refuses_what_only_own_objectives_take(constraint):
    with pytest.raises((TypeError, ValueError), match=r"Function|must be numbers"):
        descend.LinearProblem(np.eye(3), [1, 2, 3], "squared", constraint=constraint)


def test_a_dear_prox_is_called_sparingly_and_the_run_ends_near_tol():
    rng, calls = np.random.default_rng(0), []
    X, y = rng.normal(size=(100, 80)), rng.normal(size=100)
    best = minimize(descend.LinearProblem(X, y, "squared", l1=0.003, intercept=False), tol=1e-13).objective
    penalty = Penalty(
        lambda x: calls.append(x) or 0.003 * abs(x).sum(),
        lambda x, step: calls.append(x) or x - x.clip(-0.003 * step, 0.003 * step),
    )
    problem = Function(
        lambda x: (np.mean((X @ x - y) ** 2) / 2, (X @ x - y) @ X / 100), True, penalty=penalty
    )
    result = minimize(problem, x0=np.zeros(80))
    assert result.status == "stationary"
    assert 1e-12 < result.objective / best - 1 < 1e-6
    assert len(calls) < 2.2 * result.history["steps"][-1] + 50


@pytest.mark.parametrize(
    ("bias", "words"), [(0, "the run never left x0"), (1, "4 variables with a slope of 0")]
)
def test_a_factorisation_from_zeros_says_that_it_never_began(bias, words):
    target = np.array([[1, -1], [-1, 1]]) + bias
    problem = Function(lambda p: np.sum((np.outer(p[:2], p[2:4]) + bias * p[4] - target) ** 2))
    assert words in minimize(problem, x0=np.zeros(5)).message
    assert "never left" not in minimize(problem, x0=np.arange(5)).message


def test_a_start_in_the_best_corner_is_stationary():
    costs = np.random.default_rng(0).uniform(1, 99, 8)
    problem = Function(lambda x: (costs @ x, costs), True, constraint=Box(0.3, 1))
    assert minimize(problem, x0=np.zeros(8)).status == "stationary"
