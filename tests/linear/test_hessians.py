"""Each Hessian's factor against NumPy, and the categories that the Schur form rests on."""

import numpy as np
import pytest
import scipy.sparse as sp
from oracle import targets
from scipy.linalg import block_diag
from scipy.special import expit

import descend
from descend.data import matrix
from descend.data.column_blocks import Codes, ColumnBlocks
from descend.kernels.threads import using_threads
from descend.linalg import costs
from descend.linalg.factor import Cholesky
from descend.linalg.hessian import Hessian
from descend.linalg.matrix_hessian import BlockHessian, MatrixHessian
from descend.linalg.schur import SchurHessian
from descend.methods.newton import curvature


def blocks(rng, rows=300, levels=40):
    numbers, large = rng.normal(size=(rows, 2)) + 3, rng.permutation(rows) % levels
    return [numbers, Codes(large, levels), Codes(rng.integers(-1, 3, size=rows), 3)]


def dense(parts):
    return np.hstack([p.codes[:, None] == np.arange(p.levels) if isinstance(p, Codes) else p for p in parts])


def by_numpy(X, weights, ridge, centre):
    """The Hessian in these centred columns and, if `ridge` has an entry for it, the intercept."""
    columns = np.column_stack([X - centre, np.ones(len(X))])[:, : len(ridge)]
    return columns.T * weights @ columns / len(X) + np.diag(ridge)


def check_factor(hessian, expected, rng):
    factor, inverse, rhs = hessian.factor, np.linalg.inv(expected), rng.normal(size=hessian.ridge.shape)
    assert factor.solve(rhs).ravel() == pytest.approx(inverse @ rhs.ravel(), rel=1e-7)
    assert factor.logdet() == pytest.approx(np.linalg.slogdet(expected)[1], rel=1e-9)
    assert factor.inverse_diagonal().ravel() == pytest.approx(inverse.diagonal(), rel=1e-7)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("kind", [MatrixHessian, SchurHessian])
def test_a_factor_has_the_inverse_and_determinant_of_numpy(kind, intercept):
    rng = np.random.default_rng(0)
    X, l2 = dense(blocks(rng)), np.r_[0, 0, rng.uniform(0.01, 0.1, 43)]
    y = targets("logistic", X, rng)
    problem = descend.LinearProblem(sp.csr_array(X), y, "logistic", l2=l2, intercept=intercept)
    x = rng.normal(size=problem.shape) / 5
    hessian, chance = kind(problem, problem.evaluate(x)), expit(X @ x[:45] + x[45:].sum())
    ridge = np.append(l2, [0] * intercept)
    check_factor(hessian, by_numpy(X, chance * (1 - chance), ridge, hessian.centre), rng)


@pytest.mark.parametrize("threads", [1, 2])
def test_an_elimination_adds_up_scattered_rows_and_dense_ones(threads):
    rng = np.random.default_rng(0)
    rows, levels = 8000, 600
    numbers = rng.normal(size=(rows, 12)) * (rng.random((rows, 1)) < 0.05)
    parts = [Codes(rng.permutation(rows) % levels, levels), Codes(rng.integers(200, size=rows), 200), numbers]
    X = dense(parts)
    problem = descend.LinearProblem(sp.csr_array(X), rng.normal(size=rows), "squared", l2=0.01)
    with using_threads(threads):
        factor = SchurHessian(problem, problem.evaluate(np.zeros(problem.shape))).factor
    whole = by_numpy(X, np.ones(rows), np.append(np.full(X.shape[1], 0.01), 0), 0.0)
    crossed = whole[levels:, :levels]
    expected = whole[levels:, levels:] - crossed / whole.diagonal()[:levels] @ crossed.T
    np.testing.assert_allclose(factor.elimination.complement, expected, atol=1e-13)


@pytest.mark.parametrize("kind", [MatrixHessian, BlockHessian])
def test_several_outputs_have_a_block_each(kind):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(50, 4))
    problem = descend.LinearProblem(X, rng.poisson(2, size=(50, 3)), "poisson", l2=0.1)
    x = rng.normal(size=(3, 5)) / 3
    hessian, means = kind(problem, problem.evaluate(x)), np.exp(X @ x[:, :4].T + x[:, 4])
    if kind is MatrixHessian:  # the outputs share the rows' mean curvature
        means = np.outer(means.mean(axis=1), means.mean(axis=0) / means.mean())
    each = [by_numpy(X, own, [0.1] * 4 + [0], X.mean(axis=0)) for own in means.T]
    check_factor(hessian, block_diag(*each), rng)


def test_a_new_hessian_needs_only_a_factor(monkeypatch):
    formed = []

    class Diagonal(Hessian):
        def form(self, at):
            formed.append(at)

        def factorise(self):
            diagonal = np.append(self.scale**-2, 1.0) / 4 + self.ridge[0]
            return Cholesky(np.diag(diagonal), diagonal)

    monkeypatch.setattr(curvature, "HESSIANS", [("sampled", lambda _: True, Diagonal), *curvature.HESSIANS])
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 5))
    problem = descend.LinearProblem(X, targets("logistic", X, rng), "logistic", l2=0.01)
    result = descend.minimize(problem, descend.Newton("sampled"))
    assert formed and result.status == "certified"
    assert result.objective == pytest.approx(descend.minimize(problem).objective, rel=1e-6)


@pytest.fixture
def searches(monkeypatch):
    """A list that grows whenever rows are searched for categories. No matrix has room for 40 levels."""
    calls, search = [], matrix.moments.next_conflicts
    monkeypatch.setattr(matrix.moments, "next_conflicts", lambda *given: calls.append(1) or search(*given))
    monkeypatch.setattr(costs, "LARGEST_SIDE", 30)
    return calls


def test_a_category_is_searched_for_once_or_not_at_all(searches):
    rng = np.random.default_rng(0)
    parts = blocks(rng)
    X, y, l2 = dense(parts), rng.normal(size=300), np.r_[np.zeros(42), 1, 1, 1]
    told = descend.minimize(descend.LinearProblem(ColumnBlocks(parts), y, "squared", l2=l2))
    assert told.status == "certified" and "levels of one category" in told.reason and not searches
    problem = descend.LinearProblem(sp.csr_array(X), y, "squared", l2=l2)
    found = descend.minimize(problem)
    assert descend.minimize(problem.on_rows(np.arange(250))).status == found.status == "certified"
    assert len(searches) == 1
    assert told.objective == pytest.approx(found.objective, rel=1e-12)


def test_columns_out_of_order_do_not_hide_that_a_row_has_two():
    X = sp.csr_array((np.ones(5), [0, 3, 1, 2, 3], [0, 3, 5]), (2, 4))
    assert matrix.MemoryMatrix.of(X).categories() == (slice(1, 3),)
