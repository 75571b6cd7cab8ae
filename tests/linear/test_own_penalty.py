"""A user's `Penalty` on a linear problem, against CVXPY and the built-in penalties."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from oracle import targets

import descend
from descend import LinearProblem, Penalty, minimize

X = np.random.default_rng(0).normal(size=(80, 5)) * [1, 2, 0.5, 1, 3] + 0.5


def soft(w, level):
    return np.sign(w) * np.maximum(np.abs(w) - level, 0)


def lasso(w):
    return 0.05 * np.abs(w).sum()


LASSO = Penalty(lasso, lambda w, step: soft(w, 0.05 * step))
# Each with its value and its constraints in CVXPY.
PENALTIES = {
    "a norm": (LASSO, lambda w: (0.05 * cp.norm1(w), [])),
    "below zero": (
        Penalty(lambda w: lasso(w - 1) - 9, lambda w, step: 1 + soft(w - 1, 0.05 * step)),
        lambda w: (0.05 * cp.norm1(w - 1) - 9, []),
    ),
    "a set without zero": (
        Penalty(lambda w: 0.0 if w.min() >= 0.1 else np.inf, lambda w, step: np.maximum(w, 0.1)),
        lambda w: (0, [w >= 0.1]),
    ),
}


def target(loss):
    return targets(loss, X, np.random.default_rng(1))


def optimum(name, loss, l2):
    w, b, y = cp.Variable(5), cp.Variable(), target(loss)
    z = X @ w + b
    rows = cp.logistic(-cp.multiply(y, z)) if loss == "logistic" else cp.square(z - y) / 2
    value, constraints = PENALTIES[name][1](w)
    objective = cp.sum(rows) / len(y) + value + l2 / 2 * cp.sum_squares(w)
    return cp.Problem(cp.Minimize(objective), constraints).solve(cp.CLARABEL)


@pytest.mark.parametrize("method", ["auto", "gd", "svrg", "saga"])
@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize("name", PENALTIES)
def test_with_l2_a_fit_is_certified(name, loss, method):
    problem = LinearProblem(X, target(loss), loss, l2=0.02, penalty=PENALTIES[name][0])
    result, best = minimize(problem, method, max_passes=3000), optimum(name, loss, 0.02)
    assert result.status == "certified"
    assert result.certificate.lower_bound - 1e-8 <= best == pytest.approx(result.objective, rel=2e-6)


@pytest.mark.parametrize("method", ["auto", "gd"])
@pytest.mark.parametrize("name", PENALTIES)
def test_without_l2_it_is_solved_and_says_why_there_is_no_certificate(name, method):
    problem = LinearProblem(X, target("squared"), "squared", penalty=PENALTIES[name][0])
    result = minimize(problem, method, max_passes=3000)
    assert (result.status, result.certificate) == ("stationary", None)
    assert "no dual norm or conjugate" in result.message
    assert result.objective == pytest.approx(optimum(name, "squared", 0), rel=1e-6)
    assert descend.certify(problem, result.x).gap == np.inf


@pytest.mark.parametrize("method", ["auto", "gd", "sgd"])
@pytest.mark.parametrize("passes", [0, 3])
def test_a_short_run_does_not_take_the_objective_to_be_positive(method, passes):
    problem = LinearProblem(X, target("squared"), "squared", l2=0.02, penalty=PENALTIES["below zero"][0])
    result = minimize(problem, method, max_passes=passes)
    assert result.certificate.lower_bound <= optimum("below zero", "squared", 0.02) + 1e-8


@pytest.mark.parametrize("method", ["auto", "gd"])
@pytest.mark.parametrize(
    "level",
    [lambda step: 0.05, lambda step: step, lambda step: 0.055 * step, lambda step: 0.04 * step, lambda _: 0],
)
def test_a_prox_that_does_not_match_the_value_gets_no_certificate(level, method):
    wrong = Penalty(lasso, lambda w, step: soft(w, level(step)))
    result = minimize(LinearProblem(X, target("logistic"), "logistic", l2=0.02, penalty=wrong), method)
    assert result.certificate is None
    assert "prox does not match its value" in result.message


@pytest.mark.parametrize(
    ("rows", "loss", "y"),
    [
        (X, "multinomial", target("multinomial")),
        (X, "squared", X[:, :2] ** 2),
        (X, "hinge", target("hinge")),
        (X + 1e6, "poisson", target("poisson")),
        (sp.csr_matrix(X), "logistic", target("logistic")),
    ],
)
def test_a_path_is_that_of_the_built_in_penalty(rows, loss, y):
    own, built_in = (
        descend.path(LinearProblem(rows, y, loss, l2=0.02, **penalty), [4, 2, 1])
        for penalty in ({"penalty": LASSO}, {"l1": 0.05})
    )
    assert {result.status for result in own} == {"certified"}
    assert_allclose(*([result.objective for result in fits] for fits in (own, built_in)), rtol=2e-6)


def test_cross_validation_takes_listed_strengths():
    own, built_in = (
        LinearProblem(X, target("squared"), "squared", **penalty)
        for penalty in ({"penalty": LASSO}, {"l1": 0.05})
    )
    means = (descend.cross_validate(problem, [4, 1, 0], 2).mean for problem in (own, built_in))
    assert_allclose(*means, rtol=1e-4)
    with pytest.raises(ValueError, match="pass a list of strengths"):
        descend.cross_validate(own)


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"penalty": "l1"}, "must be a Penalty"),
        ({"l1": 0.1}, "combined with l1"),
        ({"constraint": descend.Ball(1)}, "combined with a constraint"),
        ({"groups": range(5)}, "combined with groups"),
        ({"penalty": Penalty(np.abs, LASSO.prox)}, "value must return one number"),
        ({"penalty": Penalty(lambda w: np.nan, LASSO.prox)}, "value returned NaN"),
        ({"penalty": Penalty(lasso, lambda w, step: w[1:])}, "prox must return the shape of coef"),
        ({"penalty": Penalty(lasso, lambda w, step: w * np.nan)}, "prox returned NaN"),
    ],
)
def test_a_bad_penalty_is_named(keywords, words):
    with pytest.raises((TypeError, ValueError), match=words):
        minimize(LinearProblem(X, X[:, 0], "squared", **{"penalty": LASSO} | keywords))
