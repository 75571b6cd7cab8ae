"""The new penalty of docs/architecture.md, run from the page itself and checked against CVXPY."""

import re
from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import targets

import descend

PAGE = Path(__file__).parents[2] / "docs" / "architecture.md"
X = np.random.default_rng(0).normal(size=(80, 5)) * [1, 2, 0.5, 1, 3] + 0.5
L1 = 0.05


def problem(y, loss, l2=0.0):
    section = PAGE.read_text(encoding="utf-8").partition("## Add a penalty")[2]
    names = {}
    exec(re.search(r"```py\n(.*?)```", section, re.DOTALL)[1], names)
    return descend.LinearProblem(X, y, loss, l2=l2, penalty=names["EuclideanNorm"](l1=L1))


def reference(loss, y, l2, l1):
    """The optimum, and its coefficients."""
    w, b = cp.Variable(X.shape[1]), cp.Variable()
    z = X @ w + b
    rows = cp.logistic(-cp.multiply(y, z)) if loss == "logistic" else cp.square(z - y) / 2
    objective = cp.sum(rows) / len(y) + l1 * cp.norm2(w) + l2 / 2 * cp.sum_squares(w)
    return cp.Problem(cp.Minimize(objective)).solve(cp.CLARABEL), w.value


def assert_solved(result, optimum, coef):
    assert result.status == "certified"
    assert result.objective == pytest.approx(optimum, rel=2e-6)
    assert result.certificate.lower_bound <= optimum + 1e-8
    assert_allclose(result.coef, coef, atol=5e-3)


@pytest.mark.parametrize("method", ["auto", "newton", "gd", "svrg", "saga"])
@pytest.mark.parametrize(("loss", "l2"), [("squared", 0.0), ("logistic", 0.01)])
def test_a_fit_is_certified_at_the_optimum(method, loss, l2):
    y = targets(loss, X, np.random.default_rng(1))
    result = descend.minimize(problem(y, loss, l2), method)
    assert_solved(result, *reference(loss, y, l2, L1))


def test_sgd_comes_close():
    y = targets("logistic", X, np.random.default_rng(1))
    result = descend.minimize(problem(y, "logistic", 0.01), "sgd", max_passes=50)
    optimum, _ = reference("logistic", y, 0.01, L1)
    assert result.certificate.lower_bound <= optimum <= result.objective < 1.01 * optimum


def test_a_path_starts_with_every_coefficient_at_zero():
    y = targets("squared", X, np.random.default_rng(1))
    fits = descend.path(problem(y, "squared"), 6)
    for strength, result in zip(fits.strengths, fits, strict=True):
        assert_solved(result, *reference("squared", y, 0.0, strength * L1))
    assert_allclose(fits.coef[0], 0, atol=1e-12)
    assert fits.coef[1:].all()


def test_sdca_refuses_it():
    with pytest.raises(ValueError, match="acts on each coefficient alone"):
        descend.minimize(problem(X[:, 0], "squared"), "sdca")
