"""Free levels of several large categories: the solver and the proof, against dense algebra."""

import numpy as np
import pytest
import scipy.sparse as sp
from oracle import Case, targets

import descend
from descend.certificate.levels import LevelBasis
from descend.data.column_blocks import Codes, ColumnBlocks
from descend.data.matrix import MemoryMatrix
from descend.linalg import costs, sparse_complement
from descend.linalg.schur import LevelSplit, SchurHessian

WORKERS, FIRMS, YEARS = 90, 40, 8
ROWS = WORKERS * YEARS


@pytest.fixture(autouse=True)
def little_room(monkeypatch):
    """No matrix has a side for each firm."""
    monkeypatch.setattr(costs, "LARGEST_SIDE", 20)


def careers(shape, rng):
    """Each row's worker and firm."""
    worker, firm = np.arange(ROWS) // YEARS, rng.integers(FIRMS, size=ROWS)
    if shape == "chain":
        firm = worker * (FIRMS - 1) // WORKERS + np.arange(ROWS) % 2
    elif shape == "islands":
        firm = firm // 5 * 5 + worker % 5
    elif shape == "nested":
        firm = worker % FIRMS
    elif shape == "baselines":
        worker, firm = worker - 1, firm - 1
    elif shape == "singletons":
        worker[-20:], firm[-10:] = np.arange(WORKERS, WORKERS + 20), np.arange(FIRMS, FIRMS + 10)
    return worker, firm


def coded(*categories):
    return [Codes(codes, codes.max() + 1) for codes in categories]


def panel(shape, loss, seed, *more):
    rng = np.random.default_rng(seed)
    worker, firm = careers(shape, rng)
    numbers = np.column_stack([rng.normal(size=(ROWS, 2)), *(make(worker, firm) for make in more)])
    blocks = ColumnBlocks([numbers, *coded(worker, firm, np.arange(ROWS) % YEARS // 2)])
    weights = np.exp(2 * rng.normal(size=ROWS)) * (rng.random(ROWS) < 0.95) if seed % 2 else None
    y = targets(loss, numbers[:, :2], rng)
    if loss in ("poisson", "binomial"):
        y = y + 1 if loss == "poisson" else y.clip(0.05, 0.95)  # so that no level is separated
    return blocks, Case(blocks.tocsr(), y, loss, intercept=seed < 2, sample_weight=weights)


def dense_optimum(case):
    """By Newton steps on an orthonormal basis of the columns, with steps halved until they gain."""
    weights = np.ones(ROWS) if case.sample_weight is None else case.sample_weight
    loss, kept = case.problem().loss, weights > 0
    weights, y = weights[kept] / weights.sum(), case.y[kept]
    columns = np.column_stack([case.X.toarray(), np.full(ROWS, float(case.intercept))])[kept]
    basis, sizes, _ = np.linalg.svd(columns, full_matrices=False)
    basis, z = basis[:, sizes > 1e-13 * sizes[0]], np.zeros(len(y))
    for _ in range(1 if loss.quadratic else 80):
        curvatures = weights * (loss.curvature(y, z) + 1e-7 * (loss.name == "huber"))
        step = basis @ np.linalg.solve(
            basis.T * curvatures @ basis, basis.T @ (weights * loss.derivative(y, z))
        )
        if (weights * loss.derivative(y, z)) @ step < 1e-17:
            break
        with np.errstate(all="ignore"):
            z = min(
                (z - step / 2**k for k in range(30)),
                key=lambda own: np.nan_to_num(weights @ loss.value(y, own), nan=np.inf),
            )
    return weights @ loss.value(y, z)


def check_proof(problem, optimum):
    result = descend.minimize(problem)
    assert result.status == "certified" and result.objective == pytest.approx(optimum, rel=1e-6)
    assert result.certificate.lower_bound <= optimum
    for distance in (1e-4, 0.03):
        x = result.x + distance * np.random.default_rng(0).normal(size=problem.shape)
        with np.errstate(all="ignore"):
            assert problem.lower_bound(problem.evaluate(x), thorough=True) <= optimum
    return result


SHAPES = ["random", "chain", "islands", "nested", "baselines", "singletons"]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("shape", SHAPES)
def test_least_squares_is_solved_at_once_and_proved(shape, seed):
    blocks, case = panel(shape, "squared", seed)
    X = blocks if seed else case.X
    problem = descend.LinearProblem(
        X, case.y, "squared", intercept=case.intercept, sample_weight=case.sample_weight
    )
    assert check_proof(problem, dense_optimum(case)).passes < 15


@pytest.mark.parametrize(("shape", "seed"), [("chain", 0), ("islands", 1), ("baselines", 3)])
@pytest.mark.parametrize("loss", ["poisson", "binomial", "gamma", "huber:2"])
def test_other_smooth_losses_are_proved(loss, shape, seed):
    case = panel(shape, loss, seed)[1]
    check_proof(case.problem(), dense_optimum(case))


def test_an_earlier_fit_on_other_threads_changes_no_bit(monkeypatch):
    monkeypatch.setattr("descend.kernels.threads.SMALLEST_SHARE", 100)
    blocks, case = panel("chain", "squared", 1)
    used, fresh = (descend.LinearProblem(blocks, case.y, "squared") for _ in range(2))
    descend.minimize(used, threads=1)
    assert np.array_equal(descend.minimize(used, threads=2).x, descend.minimize(fresh, threads=2).x)


def test_indicators_in_any_units_are_proved():
    case = panel("islands", "squared", 1)[1]
    optimum, units = dense_optimum(case), np.random.default_rng(0).normal(size=case.X.shape[1])
    units[-YEARS // 2 :] = 1
    case.X = sp.csr_array(case.X * units)
    check_proof(case.problem(), optimum)


@pytest.mark.parametrize("shape", ["random", "chain", "islands"])
def test_columns_that_the_levels_repeat_exactly_are_left_out_of_the_proof(shape):
    repeats = lambda worker, firm: np.sqrt(firm), lambda worker, firm: 3 * firm - worker % 7
    case = panel(shape, "squared", 0, *repeats)[1]
    check_proof(case.problem(), dense_optimum(case))


@pytest.mark.parametrize("remainder", [1e-3, 1e-5, 1e-7, 1e-9, 1e-13])
@pytest.mark.parametrize("shape", ["random", "chain"])
def test_a_column_that_they_only_nearly_repeat_gives_no_false_proof(shape, remainder):
    """Its remainder fits one row exactly, with a huge coefficient."""
    case = panel(
        shape, "squared", 0, lambda worker, firm: firm - worker % 7 + remainder * (np.arange(ROWS) == 7)
    )[1]
    case.y[7] += 30
    result = descend.minimize(case.problem())
    case.X, case.sample_weight = case.X[:, np.arange(case.X.shape[1]) != 2], 1.0 * (np.arange(ROWS) != 7)
    assert result.certificate is None or result.certificate.lower_bound <= dense_optimum(case)


@pytest.mark.parametrize("shape", SHAPES)
def test_the_basis_bounds_the_margins_and_the_energy_of_any_move(shape):
    rng = np.random.default_rng(0)
    X = panel(shape, "squared", 0)[0].tocsr()
    matrix, weights = MemoryMatrix.of(X), np.exp(3 * rng.normal(size=ROWS))
    columns = np.column_stack([X.toarray(), np.ones(ROWS)])
    split = LevelSplit(matrix, matrix.categories()[:2], True)
    basis = LevelBasis(split, weights, np.ones(columns.shape[1]), weights > 0, 0.0)
    assert basis.well_conditioned and basis.relations_hold()
    for rows in (np.eye(ROWS)[5], rng.normal(size=ROWS), np.sign(columns[:, 2:].argmax(axis=1) - 40.5)):
        rhs, roots = rows @ columns, np.sqrt(weights)
        move = columns @ np.linalg.lstsq(roots[:, None] * columns, rows / roots)[0]
        assert columns @ basis.solve(rhs) == pytest.approx(move, abs=1e-6 * abs(move).max())
        assert np.all(abs(columns) @ basis.bound(abs(rhs)) >= abs(move))


def test_a_row_without_slack_may_not_be_the_only_link_between_levels():
    worker, firm = careers("islands", np.random.default_rng(0))
    weights = 1.0 * (np.arange(ROWS) > 0)
    for link, holds in [(0, True), (1, False)]:
        firm[0] = link
        matrix = MemoryMatrix.of(ColumnBlocks(coded(worker, firm)).tocsr())
        split = LevelSplit(matrix, matrix.categories(), False)
        assert LevelBasis(split, weights, np.ones(matrix.width), weights >= 0, 0.0).well_conditioned == holds


@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_three_large_categories_are_solved(loss):
    blocks, case = panel("random", loss, 1)
    case.X = ColumnBlocks([*blocks.blocks, *coded(np.random.default_rng(5).permutation(ROWS) % 35)]).tocsr()
    result = descend.minimize(case.problem())
    assert result.objective == pytest.approx(dense_optimum(case), rel=1e-8) and result.passes < 60


def shrunk_hessian(X, l2):
    problem = descend.LinearProblem(X, np.zeros(X.shape[0]), "squared", l2=l2)
    columns = np.column_stack([X.tocsr().toarray(), np.ones(X.shape[0])])
    matrix = columns.T @ columns / len(columns) + np.diag(np.append(np.full(X.shape[1], l2), 0))
    return SchurHessian(problem, problem.evaluate(np.zeros(problem.shape))).factor, np.linalg.inv(matrix)


def test_the_sparse_inverse_has_the_traces_of_the_dense_one():
    factor, inverse = shrunk_hessian(panel("random", "squared", 0)[0], 0.01)
    rhs = np.random.default_rng(0).normal(size=(3, len(inverse)))
    assert not factor.exact_inverse and factor.solve(rhs) == pytest.approx(rhs @ inverse)
    starts = [0, 2, 2 + WORKERS, 2 + WORKERS + FIRMS]
    traces = np.add.reduceat(factor.inverse_diagonal()[0], starts)
    assert traces == pytest.approx(np.add.reduceat(inverse.diagonal(), starts), rel=0.02)


@pytest.mark.parametrize(("reach", "is_factored"), [(1, True), (150, False)])
def test_only_poorly_connected_levels_get_a_factor(reach, is_factored):
    rng, worker = np.random.default_rng(0), np.arange(3000) // 5
    firm = (worker // 2 + rng.integers(-reach, reach + 1, size=3000)) % 300
    factor, inverse = shrunk_hessian(ColumnBlocks(coded(worker, firm)), 1e-7)
    rhs = rng.normal(size=len(inverse)) @ np.linalg.inv(inverse)
    assert factor.solve(rhs) == pytest.approx(inverse @ rhs, abs=1e-4)
    assert (factor.elimination.sparse.factor is not None) == is_factored


def test_rows_that_outweigh_the_rest_of_their_levels_cost_few_products(monkeypatch):
    rng, (seller, buyer, year) = np.random.default_rng(0), np.indices((12, 12, 12)).reshape(3, -1)
    X = ColumnBlocks(coded(12 * seller + buyer, 12 * seller + year, 12 * buyer + year))
    weights = np.exp(rng.normal(size=12**3) / 3 + (seller == buyer) * rng.uniform(2, 9, size=12)[seller])
    calls, times = [], sparse_complement.SparseComplement.times
    monkeypatch.setattr(
        sparse_complement.SparseComplement, "times", lambda *own: calls.append(1) or times(*own)
    )

    def products():
        calls.clear()
        descend.minimize(descend.LinearProblem(X, np.cos(weights), "squared", sample_weight=weights))
        return len(calls)

    usual = products()
    monkeypatch.setattr(sparse_complement, "HEAVY", np.inf)
    assert usual < products()


def test_a_poorly_connected_pair_costs_few_products_beside_a_third_category(monkeypatch):
    rng, worker = np.random.default_rng(0), np.arange(12_000) // 8
    firm, third = worker // 3 + rng.integers(2, size=12_000), rng.integers(900, size=12_000)
    X, y = ColumnBlocks(coded(worker, firm, third)), rng.normal(size=12_000)
    calls, times = [], sparse_complement.SparseComplement.times
    monkeypatch.setattr(
        sparse_complement.SparseComplement, "times", lambda *own: calls.append(1) or times(*own)
    )
    problem = descend.LinearProblem(X, y, "squared")
    result = descend.minimize(problem)
    assert np.abs(problem.evaluate(result.x).gradient).max() < 1e-10
    assert len(calls) < 250
