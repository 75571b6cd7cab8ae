"""`cross_validate` against plain loops of separate fits, and what `path` returns."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from oracle import Case, targets

import descend


def rows_of(case, rows, **changes):
    return replace(case, X=case.X[rows], y=case.y[rows], sample_weight=case.sample_weight[rows], **changes)


@pytest.mark.parametrize("loss", ["squared", "logistic", "multinomial", "gamma", "quantile:0.3"])
@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
def test_losses_are_those_of_separate_fits(loss, storage):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(90, 5))
    case = Case(storage(X), targets(loss, X, rng), loss, 0.01, 0.02, sample_weight=rng.uniform(0.1, 2, 90))
    folds = [(np.arange(30, 90), np.arange(30)), (np.arange(50), np.arange(50, 90))]
    strengths = [1.0, 10.0, 0.1]
    found = descend.cross_validate(case.problem(), strengths, folds, tol=1e-10)
    for k, (train, test) in enumerate(folds):
        for j, strength in enumerate(strengths):
            coef, intercept = rows_of(case, train, l2=0.01 * strength, l1=0.02 * strength).reference()
            expected = rows_of(case, test, l2=0.0, l1=0.0).objective(coef, intercept)
            assert found.losses[k, j] == pytest.approx(expected, rel=1e-4)
    assert found.strength == strengths[found.mean.argmin()]
    best = replace(case, l2=0.01 * found.strength, l1=0.02 * found.strength)
    assert found.result.objective == pytest.approx(best.optimum(), rel=1e-7)


def sparse_truth(**terms):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(200, 40))
    return descend.LinearProblem(X, X[:, 0] - X[:, 1] + rng.normal(size=200), "squared", **terms)


def test_the_one_standard_error_rule_takes_the_strongest_within_it():
    problem = sparse_truth(l1=1.0)
    least, simple = (descend.cross_validate(problem, rule=rule) for rule in ("min", "1se"))
    errors = least.losses.std(axis=0, ddof=1) / np.sqrt(5)
    assert least.std_error == pytest.approx(errors)
    within = least.mean <= least.mean.min() + errors[least.mean.argmin()]
    assert simple.strength == least.strengths[within].max() > least.strength
    assert set(np.flatnonzero(simple.result.coef)) == {0, 1}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rule": "best"}, "rule must be"),
        ({"folds": 1}, "from 2 up to the 200 rows"),
        ({"folds": [([0, 1], [200])]}, "fold 0 names rows 200"),
        ({"folds": [([0, 1], [2]), ([0, 1], [])]}, "fold 1 needs"),
        ({"folds": 2.5}, "folds must be a count"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        descend.cross_validate(sparse_truth(l1=1.0), **arguments)


def test_a_fold_without_a_class_is_named():
    problem = descend.LinearProblem(np.eye(6), list("aabbcc"), "multinomial", l2=1.0)
    with pytest.raises(ValueError, match=r"fold 0 trains on.*'c'"):
        descend.cross_validate(problem, folds=[([0, 1, 2, 3], [4, 5])])


def test_a_path_starts_where_the_penalised_columns_enter():
    l1 = np.append(0.0, np.full(39, 1e-3))
    fits = descend.path(sparse_truth(l1=l1), 20)
    assert fits.coef.shape == (20, 40) and fits.intercept.shape == fits.strengths.shape == (20,)
    assert np.abs(fits.coef[0, 1:]).max() < 1e-9 < min(abs(fits.coef[0, 0]), abs(fits.coef[1, 1]))
    assert len(fits.plot().axes) == 1


def counts_with_an_extreme_row():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(90, 2))
    y = rng.poisson(np.exp(X[:, 1]))
    X[41, 1] = 1e5
    return descend.LinearProblem(X, y, "poisson", l2=1.0)


def test_losses_that_are_all_infinite_choose_nothing():
    with pytest.raises(ValueError, match=r"infinite at every strength.* row 41,"):
        descend.cross_validate(counts_with_an_extreme_row(), [0.1, 1.0])


@pytest.mark.parametrize("rule", ["min", "1se"])
def test_a_strength_with_an_infinite_loss_is_passed_over(rule):
    found = descend.cross_validate(counts_with_an_extreme_row(), [0.1, 1e6], rule=rule)
    assert found.strength == 1e6 and np.isinf(found.mean[0])


@pytest.mark.parametrize(
    ("loss", "power"),
    [("poisson", 1), ("tweedie:1.5", 0.5), ("quantile:0.3", -1), ("huber:1e-3", -1), ("squared", 0)],
)
def test_the_strongest_l2_follows_the_targets_unit(loss, power):
    """l2 has the loss's unit over the coefficients' squared. Under a log link, they have none."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 3))
    y = np.exp(X[:, 0] / 2 + rng.normal(size=60) / 4)
    small, large = (descend.LinearProblem(X, unit * y, loss, l2=1e-3 * unit**power) for unit in (1, 1000))
    grids = (descend.cross_validate(problem, 3, folds=2).strengths for problem in (small, large))
    np.testing.assert_allclose(*grids, rtol=0.02)
    strongest, weakest = descend.path(large, 2)
    assert abs(strongest.coef[0]) < abs(weakest.coef[0]) / 2
