"""The new penalty of docs/architecture.md, run from the page itself and checked against CVXPY."""

import re
from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from oracle import targets

import descend
from descend.penalties.penalty import PenaltyTerm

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
    objective = cp.sum(rows) / len(y) + l1 * cp.norm2(w) + cp.sum(cp.multiply(l2 / 2, cp.square(w)))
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


@pytest.mark.parametrize("method", ["auto", "gd", "saga"])
def test_an_l2_for_each_column_gives_no_false_bound(method):
    y, l2 = targets("squared", X, np.random.default_rng(1)), np.geomspace(0.01, 3, 5)
    result = descend.minimize(problem(y, "squared", l2), method)
    optimum, _ = reference("squared", y, l2, L1)
    assert result.objective == pytest.approx(optimum, rel=1e-4)
    assert result.certificate is None or result.certificate.lower_bound <= optimum
    assert "needs one l2" in result.message


class MeanNorm(PenaltyTerm):
    """l1 times the mean of |w|, which an empty column makes weaker."""

    def nonsmooth_value(self, w):
        return self.total(self.l1 * abs(w) / w.shape[-1])

    def prox(self, w, step):
        return np.sign(w) * np.maximum(abs(w) - step * self.l1 / w.shape[-1], 0)

    def dual_norms(self, v):
        return abs(v) * v.shape[-1]


def test_empty_columns_stay_under_a_penalty_that_counts_them():
    y = targets("squared", X, np.random.default_rng(1))
    wide = scipy.sparse.hstack([X, scipy.sparse.csr_array((len(X), 1995))]).tocsr()
    result = descend.minimize(descend.LinearProblem(wide, y, "squared", penalty=MeanNorm(l1=2000 * L1)))
    lasso = descend.minimize(descend.LinearProblem(X, y, "squared", l1=L1))
    assert result.status == "certified"
    assert result.objective == pytest.approx(lasso.objective, rel=2e-6)


class Pairs(PenaltyTerm):
    """The group lasso of columns 0 and 1, 2 and 3, and so on."""

    like_the_lasso = True

    def dual_norms(self, v):
        return np.repeat(np.hypot(v[::2], v[1::2]), 2)

    def nonsmooth_value(self, w):
        return self.total(self.l1 * self.dual_norms(w)) / 2

    def prox(self, w, step):
        return w * np.maximum(1 - step * self.l1 / np.maximum(self.dual_norms(w), 1e-300), 0)

    def metric(self, diagonal):
        return np.repeat(np.maximum(diagonal[::2], diagonal[1::2]), 2)


@pytest.mark.parametrize(
    ("l2", "status"), [([0.1, 0.1, 2, 2], "certified"), ([0.1, 2, 0.1, 2], "stationary")]
)
def test_a_certificate_needs_one_l2_in_each_block(l2, status):
    y = targets("squared", X, np.random.default_rng(1))
    pairs = descend.LinearProblem(X[:, :4], y, "squared", l2=l2, penalty=Pairs(l1=L1))
    assert descend.minimize(pairs, "gd", tol=1e-4).status == status


def test_empty_columns_stay_under_a_penalty_that_pairs_neighbours():
    y = targets("squared", X, np.random.default_rng(1))
    wide = scipy.sparse.hstack(
        [np.zeros((len(X), 1)), X[:, :4], scipy.sparse.csr_array((len(X), 1995))]
    ).tocsr()
    result = descend.minimize(descend.LinearProblem(wide, y, "squared", penalty=Pairs(l1=L1)))
    grouped = descend.LinearProblem(wide, y, "squared", l1=L1 / 2**0.5, groups=np.arange(2000) // 2)
    assert result.status == "certified"
    assert result.objective == pytest.approx(descend.minimize(grouped).objective, rel=2e-6)


def test_l1_is_not_taken_to_bound_the_coefficients_of_a_weaker_norm():
    one_of_five = np.eye(5)[[0, 0]]
    weak = descend.LinearProblem(one_of_five, [1, 1], "squared", intercept=False, penalty=MeanNorm(l1=2.5))
    assert_allclose(descend.minimize(weak).coef, [0.5, 0, 0, 0, 0], atol=1e-6)
    assert (weak.constants.radius or np.inf) >= 0.5


def test_sdca_refuses_it():
    with pytest.raises(ValueError, match="acts on each coefficient alone"):
        descend.minimize(problem(X[:, 0], "squared"), "sdca")
