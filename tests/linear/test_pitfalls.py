"""Inputs on which solvers often go wrong."""

import dataclasses

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from oracle import Case, targets

import descend
from descend.losses.multinomial import Multinomial

ENGINES = ["auto", "newton", "sdca"]
METHODS = [*ENGINES, "gd", "svrg"]


def plain(loss, rows=200, **terms):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, 5))
    return Case(X, targets(loss, X, rng), loss, **terms)


def solve(case, method="auto", **options):
    result = descend.minimize(case.problem(), method, **options)
    assert result.status == "certified"
    return result


def test_balancing_a_class_of_negligible_weight_moves_the_dual_point_negligibly():
    loss, y, weights = Multinomial(), np.array([0.0, 1.0, 2.0]), np.array([0.5, 0.5, 1e-12])
    u = loss.derivative(y, np.log([[0.7, 0.3, 2e-12], [0.3, 0.7, 2e-12], [0.5, 0.5, 2e-12]]))
    balanced = loss.balanced(y, u, loss.balance_totals(y, u, weights))
    assert_allclose(weights @ balanced, 0, atol=1e-15)
    assert_allclose(balanced, u, atol=1e-10)


@pytest.mark.parametrize("method", ["auto", "newton"])
def test_one_raw_column(method):
    case = plain("logistic", l2=1e-2)
    case.X[:, 0] *= 1e4
    assert solve(case, method).objective == pytest.approx(case.optimum(), rel=1e-6)


@pytest.mark.parametrize("method", METHODS)
def test_an_epoch_that_changes_nothing_is_not_convergence(method):
    x = np.array([-1.0, 0, 1])
    case = Case(x[:, None], x, "squared", l2=0.35, l1=0.15, intercept=False)
    assert_allclose(
        [solve(case, method, seed=seed, tol=1e-12).coef for seed in range(30)], 31 / 61, rtol=1e-5
    )


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("weight", [0, 1000])
def test_weights_repeat_or_remove_rows(method, weight):
    case, counts = plain("logistic", l2=1e-2), np.where(np.arange(200) < 10, weight, 1)
    weighted = solve(dataclasses.replace(case, sample_weight=counts), method)
    repeated = solve(dataclasses.replace(case, X=case.X.repeat(counts, 0), y=case.y.repeat(counts)))
    assert weighted.objective == pytest.approx(repeated.objective, rel=2e-6)
    assert method == "gd" or weighted.passes <= 5 * solve(case, method).passes


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("store", [np.asarray, sp.csr_array])
def test_a_large_intercept(method, store):
    X, w = plain("squared").X, np.arange(5.0)
    result = solve(Case(store(X), X @ w + 100, "squared", l2=1e-6), method)
    assert_allclose(result.x, [*w, 100], atol=1e-4)


def layouts(X):
    csr = sp.csr_array(X)
    wide, backwards = csr.copy(), sp.csr_array(X[:, ::-1])
    wide.indices, wide.indptr = csr.indices.astype(np.int64), csr.indptr.astype(np.int64)
    yield from (csr, wide, sp.csr_matrix(X), sp.csc_array(X), sp.coo_array(X), sp.lil_array(X))
    yield sp.csr_array((backwards.data, X.shape[1] - 1 - backwards.indices, backwards.indptr), X.shape)
    yield sp.csr_array((csr.data.repeat(2) / 2, csr.indices.repeat(2), 2 * csr.indptr), X.shape)
    yield from (np.asfortranarray(X), X.astype(int), X.astype(">f8"), X.repeat(2, 1)[:, ::2], X.tolist())


@pytest.mark.parametrize("method", [*ENGINES, "gd"])
def test_every_layout_gives_the_same_fit(method):
    case = plain("logistic", l2=1e-2)
    case.X = case.X.round()
    expected = solve(case, method, tol=1e-12).x
    for X in layouts(case.X):
        assert_allclose(solve(dataclasses.replace(case, X=X), method, tol=1e-12).x, expected, atol=1e-5)


@pytest.mark.parametrize("method", [*METHODS, "sgd"])
def test_read_only_memory_maps(method, tmp_path):
    case = plain("squared", l2=1e-2, sample_weight=np.arange(200.0), offset=np.linspace(0, 1, 200))
    mapped = dataclasses.replace(case)
    for name in ("X", "y", "sample_weight", "offset"):
        np.save(tmp_path / name, getattr(case, name))
        setattr(mapped, name, np.load(tmp_path / f"{name}.npy", mmap_mode="r"))
    first, second = (descend.minimize(given.problem(), method, max_passes=10) for given in (case, mapped))
    assert np.array_equal(first.x, second.x)
    assert all(np.array_equal(value, getattr(mapped, name)) for name, value in vars(case).items())


@pytest.mark.parametrize("method", ENGINES)
def test_a_wide_lasso_is_optimal_on_all_columns(method):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(700, 1200))
    y = X[:, :500] @ rng.normal(size=500)
    result = solve(Case(X, y, "squared", l1=0.2), method)
    pulls, used = X.T @ (y - X @ result.coef - result.intercept) / 700, result.coef != 0
    assert 400 < used.sum() < 700 and np.abs(pulls).max() <= 0.2 * 1.02
    assert_allclose(pulls[used], 0.2 * np.sign(result.coef[used]), rtol=0.02)


@pytest.mark.parametrize("method", [*ENGINES, "gd"])
def test_the_true_error_falls_with_tol_until_the_run_stalls(method):
    case = plain("squared", l2=1e-2, intercept=False)
    optimum = case.objective(np.linalg.solve(case.X.T @ case.X + 2 * np.eye(5), case.X.T @ case.y))
    for tol in 10.0 ** np.arange(-3, -14, -2):
        result = solve(case, method, tol=tol)
        assert case.objective(result.coef) - optimum <= result.certificate.gap <= tol * result.objective
    assert descend.minimize(case.problem(), method, tol=1e-17).status == "stalled"


@pytest.mark.parametrize("method", ENGINES)
@pytest.mark.parametrize("loss", ["logistic", "multinomial"])
def test_margins_near_900(method, loss):
    case = plain(loss, l2=1e-2)
    case.offset = np.zeros((200, 3) if loss == "multinomial" else 200)
    case.offset.flat[:20] = 900 * (-1) ** np.arange(20)
    assert solve(case, method).objective == pytest.approx(case.optimum(), rel=1e-6)


@pytest.mark.parametrize("loss", ["logistic", "multinomial"])
@pytest.mark.parametrize("separated_rows", [200, 5])
def test_separable_classes_without_a_penalty(loss, separated_rows):
    case = plain(loss)
    case.X[:, 0] = (case.y == 1) & (np.arange(200) < separated_rows)
    result = descend.minimize(case.problem())
    assert result.status != "certified" and "add l2" in result.message and np.isfinite(result.x).all()


def test_a_small_gradient_is_not_taken_for_a_small_gap():
    problem = descend.LinearProblem([[1e-6]], [1.0], "squared", intercept=False)
    assert descend.certify(problem, [0.0]).gap >= 0.5
    assert descend.minimize(problem).coef == pytest.approx(1e6)
