"""Groups, free columns, several outputs and paths, in every mixture and on awkward data."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from awkward import structured_case
from oracle import Case, targets

import descend


def check(case, result):
    assert result.status == "certified"
    assert result.objective == pytest.approx(case.objective(result.coef, result.intercept), rel=1e-6)
    try:
        with np.errstate(all="ignore"):
            optimum = case.optimum()
    except (cp.SolverError, TypeError):  # the data is too much for Clarabel
        return
    assert not result.certificate.lower_bound > optimum * (1 + 1e-12)


# In the last four, the groups' l1 is close to the rounding of their correlations.
@pytest.mark.parametrize("seed", [*range(76), 327, 386, 403, 408])
def test_a_path_is_certified_and_its_bounds_hold(seed):
    case = structured_case(seed)
    fits = descend.path(case.problem(), 4)
    assert [result.status for result in fits] == ["certified"] * 4
    strength = fits.strengths[seed % 4]
    check(replace(case, l1=strength * case.l1, l2=strength * case.l2), fits[seed % 4])


@pytest.mark.parametrize("loss", ["squared", "logistic", "multinomial", "poisson"])
def test_without_an_intercept_every_group_may_be_dropped(loss):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 9))
    case = Case(X, targets(loss, X, rng), loss, l1=0.02, groups=np.arange(9) % 3, intercept=False)
    fits = descend.path(case.problem(), [1000, 900, 1])
    assert not fits.coef[:2].any()
    check(case, fits[2])
    assert descend.cross_validate(case.problem(), 4, folds=3).uncertified == 0


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("loss", ["logistic", "poisson"])
def test_groups_tie_outputs_whose_curvatures_differ(loss, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(40, 60)) * 10 ** rng.uniform(-1, 3, 60)
    case = Case(X, rng.integers(2, size=(40, 3)) * 1.0, loss, l1=1e-3, groups=np.arange(60) // 3)
    result = descend.minimize(case.problem())
    check(case, result)
    assert result.passes < 100


def test_a_path_starts_from_its_last_point_where_the_prediction_is_worse(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 4))
    problem = descend.LinearProblem(X, targets("poisson", X, rng), "poisson", l2=1e-3)
    monkeypatch.setattr("descend.solve.path._polynomial", lambda known, _: 1e4 * known[-1][1][None])
    assert {result.status for result in descend.path(problem, 8, method="newton")} == {"certified"}
