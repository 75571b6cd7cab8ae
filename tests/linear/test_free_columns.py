"""Columns without a penalty, beside shrunk or grouped ones."""

import numpy as np
import pytest
import scipy.sparse as sp
from oracle import Case, targets

import descend
from descend.certificate.levels import LevelBasis
from descend.data.matrix import MemoryMatrix
from descend.linalg import costs
from descend.linalg.schur import LevelSplit
from descend.methods.sdca import catalyst


def one_hot(codes):
    return sp.csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))


def side_by_side(*blocks):
    return sp.hstack([sp.csr_array(block) for block in blocks], format="csr")


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("groups", [None, np.arange(5) // 2])
def test_what_all_classes_have_in_common_does_not_drift(groups, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(120, 5))
    y, l1 = targets("multinomial", X, rng), np.array([9, 9, 0, 0, 9])
    result = descend.minimize(Case(X, y, "multinomial", l1=l1, groups=groups).problem())
    alone = descend.minimize(Case(X[:, 2:4], y, "multinomial").problem())
    assert result.status == "certified"
    assert result.coef[:, 2:4] == pytest.approx(alone.coef - alone.coef.mean(axis=0), abs=1e-4)


def test_free_columns_beside_many_shrunk_levels_keep_newton():
    """A few huge counts must not loosen the proof for the columns of all the other rows."""
    rng = np.random.default_rng(0)
    level, x = rng.integers(4000, size=30_000), rng.normal(size=(30_000, 1))
    y = rng.gamma(5, np.exp(2.5 * rng.normal(size=4000)[level] + x[:, 0] / 4))
    X = side_by_side(x, one_hot(level % 100)[:, 1:], one_hot(level))
    l2 = np.r_[np.zeros(100), np.full(4000, 1 / 30_000)]
    result = descend.minimize(descend.LinearProblem(X, y / y.mean(), "poisson", l2=l2), tol=1e-7)
    assert result.status == "certified" and result.method.name == "newton" and result.passes < 70


def test_momentum_frees_the_parents_of_shrunk_levels(monkeypatch):
    rng = np.random.default_rng(0)
    levels = rng.integers(1500, size=(3, 6000))
    X = side_by_side(one_hot(levels[0] % 150)[:, 1:], *map(one_hot, levels))
    y = rng.normal(size=1500)[levels].sum(axis=0) + rng.normal(size=6000) + 5 * (levels[0] % 150 == 0)
    l2 = np.r_[np.zeros(149), np.full(X.shape[1] - 149, 1e-3)]
    problem = descend.LinearProblem(X, y, "squared", l2=l2)
    result = descend.minimize(problem, "sdca", threads=1)
    monkeypatch.setattr(catalyst.FreeMomentum, "extrapolated", lambda self, new, *others: new)
    without = descend.minimize(problem, "sdca", threads=1)
    assert result.status == "certified" and result.passes < 0.7 * without.passes


@pytest.fixture
def little_room(monkeypatch):
    """No matrix has a side for each of 60 levels."""
    monkeypatch.setattr(costs, "LARGEST_SIDE", 30)


def levels_case(loss, seed, *more):
    rng = np.random.default_rng(seed)
    level, Z = np.arange(1200) % 60, rng.normal(size=(1200, 4))
    X = side_by_side(one_hot(level), *(make(level) for make in more), Z)
    weights = rng.exponential(size=1200) * (rng.random(1200) < 0.9) if seed % 2 else None
    l1 = np.r_[np.zeros(X.shape[1] - 3), np.full(3, 0.01)]
    return Case(X, targets(loss, X, rng), loss, l1=l1, intercept=seed < 2, sample_weight=weights)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("loss", ["squared", "logistic", "poisson", "huber:0.7"])
def test_more_free_levels_than_a_matrix_holds_are_proved(little_room, loss, seed):
    case = levels_case(loss, seed, lambda level: one_hot(level % 3), lambda level: np.sqrt(level)[:, None])
    case.y[:300], case.y[300:600] = case.y.min(), case.y.max()  # so that no level is separated
    problem, optimum = case.problem(), case.optimum()
    result = descend.minimize(problem)
    assert result.status == "certified" and result.passes < 300
    assert result.certificate.lower_bound <= optimum
    for distance in (1e-4, 0.1):
        x = result.x + distance * np.random.default_rng(seed).normal(size=problem.shape)
        with np.errstate(all="ignore"):
            assert problem.lower_bound(problem.evaluate(x), thorough=True) <= optimum


def test_a_column_that_only_nearly_repeats_the_levels_allows_no_proof(little_room):
    """Its tiny remainder fits one row exactly, with a huge coefficient."""
    case = levels_case("squared", 0, lambda level: (level + 1e-9 * (np.arange(1200) == 7))[:, None])
    case.y[7] += 30
    result = descend.minimize(case.problem())
    case.sample_weight = 1.0 * (np.arange(1200) != 7)
    assert result.certificate is None or result.certificate.lower_bound <= case.optimum()


def test_a_fit_that_can_have_no_proof_ends_once_it_is_stationary(little_room):
    rng = np.random.default_rng(0)
    case = levels_case("squared", 0, *[lambda level: one_hot(rng.permutation(level))] * 2)
    result = descend.minimize(case.problem())
    assert result.status == "stationary" and "too many" in result.message and result.passes < 200
    assert result.objective == pytest.approx(case.optimum(), rel=1e-7)


def test_a_level_without_events_is_named_among_too_many_for_a_matrix(little_room):
    case = levels_case("poisson", 0)
    case.y[:60] = 1
    case.y[5::60] = 0
    result = descend.minimize(case.problem())
    assert result.status == "stationary" and "0 in every row with column 5," in result.message


def test_a_working_set_grows_without_a_proof():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(900, 700))
    X[:, 1] = X[:, 0] * 2.54321
    y, l1 = X.sum(axis=1) + rng.normal(size=900), np.r_[0, 0, np.full(698, 0.01)]
    result = descend.minimize(descend.LinearProblem(X, y, "squared", l1=l1))
    proved = descend.minimize(descend.LinearProblem(X[:, 1:], y, "squared", l1=l1[1:]))
    assert result.objective == pytest.approx(proved.objective, rel=2e-6)


@pytest.mark.parametrize("seed", range(5))
def test_the_basis_of_levels_solves_and_bounds_as_the_inverse_does(seed):
    rng = np.random.default_rng(seed)
    levels = one_hot(rng.permutation(90) % 9)[:, 1:] * rng.normal(size=(90, 1))
    columns = side_by_side(rng.normal(size=(90, 2)), levels, np.ones((90, 1)))
    weights, scale, rhs = rng.exponential(size=90), rng.exponential(size=11), rng.normal(size=11)
    scaled = columns.toarray() * scale
    inverse = np.linalg.inv(scaled.T * weights @ scaled)
    split = LevelSplit(MemoryMatrix.of(columns[:, :-1]), (slice(2, 10),), True)
    basis = LevelBasis(split, weights, scale, weights > 0, 0.0)
    assert basis.solve(rhs) == pytest.approx(inverse @ rhs)
    assert np.all(basis.bound(abs(rhs)) >= abs(inverse) @ abs(rhs))
