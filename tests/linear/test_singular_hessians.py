"""Newton's safeguards, each on problems that stall or crawl without it."""

import numpy as np
import pytest
from oracle import Case

import descend


@pytest.mark.parametrize("seed", range(10))
def test_damping_gets_on_where_no_row_has_curvature(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(30, 43)) * (rng.random((30, 43)) < 0.05)
    case = Case(X, 300 * rng.normal(size=30), "huber:1", l1=0.01, l2=0.03)
    result = descend.minimize(case.problem())
    assert result.status == "certified"
    assert result.objective == pytest.approx(case.optimum(), rel=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_secant_pairs_restore_the_curvature_that_huge_columns_hide(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(12, 40)), rng.normal(size=12)
    X += 1e7 * np.outer(rng.normal(size=12), rng.normal(size=40))
    result = descend.minimize(descend.LinearProblem(X, y, "squared", l2=1e-3, intercept=False))
    U, singular_values, _ = np.linalg.svd(X, full_matrices=False)
    optimum = 1e-3 / 2 * np.sum((U.T @ y) ** 2 / (singular_values**2 + 12 * 1e-3))
    assert result.status == "certified"
    assert result.objective == pytest.approx(optimum, rel=2e-6)


@pytest.mark.parametrize("seed", [6, 7, 8])
def test_a_simplex_multiplier_is_found_though_the_excess_jumps(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(30, 50)) * 10 ** rng.uniform(-6, 6, 50), rng.normal(size=30) > 0
    terms = {"constraint": descend.Simplex(), "offset": 10 * rng.normal(size=30)}
    assert descend.minimize(descend.LinearProblem(X, y, "logistic", **terms)).status == "certified"


def test_separable_classes_have_an_optimum_in_a_ball():
    X = np.random.default_rng(0).normal(size=(20, 60))
    result = descend.minimize(Case(X, X[:, 0] > 0, "logistic", constraint=descend.Ball(30)).problem())
    assert result.status == "certified" and result.objective < 1e-16
    assert np.linalg.norm(result.coef) == pytest.approx(30)


@pytest.mark.parametrize("draw", [250, 307, 980, 1183])
def test_old_secant_pairs_do_not_shorten_steps_where_the_loss_is_straight(draw):
    """After the barrier, no residual is within Huber's delta."""
    rng = np.random.default_rng(5)
    for _ in range(draw + 1):
        x, noise = rng.uniform(0, 10, 200), rng.normal(size=200)
    result = descend.minimize(descend.LinearProblem(x[:, None], 500 * x + 1e4 * noise, "huber:1"))
    assert result.status == "certified" and result.passes < 80
