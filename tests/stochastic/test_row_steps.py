"""The compiled steps against each method's textbook loop, and those against a naive dense one."""

import numpy as np
import pytest
import scipy.sparse as sp
from oracle import targets
from scipy.special import expit, softmax

import descend
from descend.data.meter import Meter
from descend.kernels.updates import Eager, Lazy
from descend.methods.protocol import Run
from descend.methods.saga.method import CompiledSAGALoop, SAGALoop
from descend.methods.sgd.adaptive_step import CompiledSGDLoop
from descend.methods.sgd.method import SGDLoop
from descend.methods.stochastic.compiled_loop import CompiledLoop
from descend.methods.stochastic.draws import Draws
from descend.methods.stochastic.metrics import DiagonalMetric, Metric
from descend.methods.stochastic.oracle import oracle_for
from descend.methods.svrg.katyusha import CompiledKatyushaLoop, KatyushaLoop
from descend.methods.svrg.method import SVRGLoop

LOOPS = {
    "sgd": (SGDLoop, CompiledSGDLoop),
    "svrg": (SVRGLoop, CompiledLoop),
    "saga": (SAGALoop, CompiledSAGALoop),
    "katyusha": (KatyushaLoop, CompiledKatyushaLoop),
}
ROWS, COLUMNS, STEPS = 60, 300, 200
RAGGED = descend.Box(np.linspace(-0.3, 0.05, COLUMNS), np.linspace(-0.05, 0.3, COLUMNS))
PENALTIES = {
    "l2": ({}, type(None)),
    "l1": ({"l1": 3e-3}, Lazy),
    "box": ({"constraint": RAGGED}, Lazy),
    "l1 in a box": ({"l1": 2e-3, "constraint": descend.Box(-0.1, 0.2)}, Lazy),
    "ball": ({"l1": 1e-3, "constraint": descend.Ball(0.7)}, Eager),
    "l1 ball": ({"constraint": descend.L1Ball(2)}, Eager),
    "simplex": ({"l1": 0.1, "constraint": descend.Simplex()}, Eager),
}


def sparse_problem(loss, rng, dense=False, **options):
    X = rng.normal(size=(ROWS, COLUMNS)) * (rng.random((ROWS, COLUMNS)) < 0.01)
    X[:3], X[:, :5] = 0, 0
    y = targets(loss, X, rng)
    weights = rng.exponential(size=ROWS) * (rng.random(ROWS) < 0.9)
    offset = rng.normal(size=(ROWS, 3) if loss == "multinomial" else ROWS) / 3
    stored = X if dense else sp.csr_array(X)
    problem = descend.LinearProblem(stored, y, loss, sample_weight=weights, offset=offset, **options)
    return problem, (np.column_stack([X, np.ones(ROWS)]), y, weights / weights.mean(), offset)


def naive(problem, data, x, snapshot, batches, factors, lengths, averaging, rates):
    X, y, weights, offset = data

    def loss_gradient(x, rows, factors=1.0):
        z = X[rows] @ x.T + offset[rows]
        u = softmax(z, axis=1) - np.eye(3)[y[rows]] if x.ndim == 2 else -y[rows] * expit(-y[rows] * z)
        return (u.T * weights[rows] * factors) @ X[rows] / len(rows)

    total, constraint = np.zeros_like(x), problem.penalty.constraint
    drift = 0 if snapshot is None else loss_gradient(snapshot, np.arange(ROWS))
    for rows, length, weight in zip(batches, lengths, averaging, strict=True):
        total += weight * x
        gradient = loss_gradient(x, rows, factors[rows]) + drift
        gradient -= 0 if snapshot is None else loss_gradient(snapshot, rows, factors[rows])
        gradient[..., :-1] += problem.l2 * x[..., :-1]
        x = x - length * rates * gradient
        w = x[..., :-1]
        if not isinstance(constraint, descend.Simplex):
            w = np.sign(w) * np.maximum(np.abs(w) - length * rates[:-1] * problem.l1, 0)
        x[..., :-1] = constraint.project(w)
    return x, total


def draws():
    stream = Draws(ROWS, np.random.default_rng(1))
    stream.weigh(np.random.default_rng(2).dirichlet(np.full(ROWS, 20)))
    return stream


def points(problem):
    """A start, a snapshot, and the weights of the average."""
    rng = np.random.default_rng(3)
    return *(problem.prox(0.2 * rng.normal(size=problem.shape), 0.0) for _ in range(2)), rng.random(STEPS)


def stepped(form, problem, lengths, size=1, rates=None):
    x, snapshot, averaging = points(problem)
    metric = Metric(problem) if rates is None else DiagonalMetric(problem, rates)
    loop = form(oracle_for(problem, Run(0, 0.0, Meter())), draws(), size, metric)
    if form in LOOPS["katyusha"]:
        loop.theta1, loop.modulus = 0.3, 0.01
        loop.drop_momentum(snapshot)
    if form in LOOPS["katyusha"] + LOOPS["saga"]:
        averaging = averaging[:0]  # they take no average
    loop.start(
        x, None if form in LOOPS["sgd"] else problem.evaluate(x if form in LOOPS["saga"] else snapshot)
    )
    for part in (slice(1), slice(1, 80), slice(80, None)):
        loop.advance(lengths[part], averaging[part])
    return loop


def assert_twins(method, problem, lengths, **options):
    textbook, compiled = (stepped(form, problem, lengths, **options) for form in LOOPS[method])
    np.testing.assert_allclose(compiled.x, textbook.x, rtol=1e-9, atol=1e-11)
    np.testing.assert_allclose(compiled.total, textbook.total, rtol=1e-9, atol=1e-9)
    return textbook, compiled


@pytest.mark.parametrize("method", ["sgd", "svrg"])
@pytest.mark.parametrize("loss", ["logistic", "multinomial"])
def test_the_textbook_loop_is_a_naive_one(loss, method):
    rng = np.random.default_rng(0)
    problem, data = sparse_problem(loss, rng, l2=0.02, **PENALTIES["l1 in a box"][0])
    rates, lengths = 0.25 ** rng.integers(3, size=COLUMNS + 1), np.full(STEPS, 0.5)
    loop, (x, snapshot, averaging) = stepped(LOOPS[method][0], problem, lengths, 2, rates), points(problem)
    batches, factors = draws().take(2 * STEPS).reshape(STEPS, 2), draws().factors(slice(None))
    snapshot = snapshot if method == "svrg" else None
    expected = naive(problem, data, x, snapshot, batches, factors, lengths, averaging, rates)
    np.testing.assert_allclose([loop.x, loop.total], expected, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("method", LOOPS)
@pytest.mark.parametrize("l2", [0, 0.05, 100])
@pytest.mark.parametrize("penalty", PENALTIES)
def test_compiled_steps_give_the_textbook_iterates(penalty, l2, method):
    rng, (options, updates) = np.random.default_rng(0), PENALTIES[penalty]
    problem, _ = sparse_problem("logistic", rng, l2=l2, **options)
    textbook, compiled = assert_twins(method, problem, rng.uniform(0.2, 1, STEPS) / (2 + l2))
    if method != "katyusha":
        assert isinstance(compiled.updates, updates)
        assert updates is not Lazy or np.array_equal(compiled.x == 0, textbook.x == 0)


@pytest.mark.parametrize("method", LOOPS)
@pytest.mark.parametrize("penalty", ["l2", "l1 in a box", "l1 ball"])
def test_minibatches_and_classes(penalty, method):
    problem, _ = sparse_problem("multinomial", np.random.default_rng(1), l2=0.01, **PENALTIES[penalty][0])
    assert_twins(method, problem, np.full(STEPS, 0.5), size=1 if method == "saga" else 4)


@pytest.mark.parametrize("penalty", ["l2", "l1", "box"])
@pytest.mark.parametrize("first", [1, 3])
def test_steps_that_wipe_out_or_flip_the_coefficients(penalty, first):
    problem, _ = sparse_problem("logistic", np.random.default_rng(2), l2=0.5, **PENALTIES[penalty][0])
    assert_twins("sgd", problem, first / (0.5 * np.arange(1, STEPS + 1)))


@pytest.mark.parametrize("method", LOOPS)
@pytest.mark.parametrize("dense", [False, True])
def test_scaled_columns_with_a_penalty_for_each(dense, method):
    rng = np.random.default_rng(3)
    l2, l1 = rng.choice([0, 0.01, 0.1], COLUMNS), rng.choice([0, 2e-3], COLUMNS)
    problem, _ = sparse_problem("logistic", rng, dense, l2=l2, l1=l1)
    assert_twins(method, problem, np.full(STEPS, 0.5), rates=0.25 ** rng.integers(3, size=COLUMNS + 1))
