"""Default SVRG on awkward inputs, and what both stochastic methods owe the loop."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp
from oracle import Case, random_case, targets
from scipy.special import expit
from sklearn.datasets import load_digits

import descend
from descend import SGD, SVRG, FiniteSum, LinearProblem, minimize


def data(rows=200, columns=5, loss="logistic", density=None):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns))
    X = X if density is None else sp.csr_array(X * (rng.random(X.shape) < density))
    return X, targets(loss, X, rng)


def assert_certifies(problem, method="svrg", passes=1000, **options):
    result, best = minimize(problem, method, max_passes=passes, **options), minimize(problem, tol=1e-9)
    assert result.status == "certified"
    assert result.certificate.lower_bound <= best.objective
    assert result.objective == pytest.approx(best.objective, rel=2e-6)
    return result


@pytest.mark.parametrize("seed", [seed for seed in range(32) if seed % 8 not in (4, 7)])
def test_random_problems_are_certified(seed):
    case = random_case(seed)
    result, optimum = minimize(case.problem(), "svrg", max_passes=100), case.optimum()
    assert result.status == "certified"
    assert result.certificate.lower_bound <= optimum
    assert case.objective(result.coef, result.intercept) <= optimum * (1 + 1.1e-6)


@pytest.mark.parametrize("snapshot", ["last", "random", "average", "loopless"])
@pytest.mark.parametrize("sampling", ["uniform", "importance", "shuffle"])
@pytest.mark.parametrize("precondition", [False, "diagonal", "hessian"])
def test_every_combination_is_certified(snapshot, sampling, precondition):
    problem = LinearProblem(*data(), "logistic", l2=0.01, l1=0.02)
    result = assert_certifies(problem, SVRG(snapshot=snapshot, sampling=sampling, precondition=precondition))
    chosen = result.method
    assert (chosen.snapshot, chosen.sampling, chosen.precondition) == (snapshot, sampling, precondition)
    assert chosen.step > 0 and chosen.inner >= 1 and chosen.batch_size >= 1


@pytest.mark.parametrize(("shape", "density"), [((200, 5), None), ((300, 1500), 0.02)], ids=["few", "many"])
def test_a_raw_column_and_heavy_weights(shape, density):
    X, y = data(*shape, density=density)
    raw = X * np.where(np.arange(shape[1]) == 0, 1e4, 1)
    assert_certifies(LinearProblem(raw, y, "logistic", l2=0.01), passes=40 if density is None else 300)
    weights = np.repeat([1000.0, 0.0, 1.0], [10, 10, len(y) - 20])
    result = assert_certifies(LinearProblem(X, y, "logistic", l2=0.01, sample_weight=weights), passes=60)
    assert result.method.precondition == ("hessian" if density is None else "diagonal")


@pytest.mark.parametrize(
    ("powers", "better", "worse"), [(2, "hessian", "diagonal"), (6, "diagonal", "hessian")]
)
def test_wide_softmax_takes_a_hessian_only_if_each_class_can_have_its_own(powers, better, worse):
    X, y = load_digits(return_X_y=True)
    columns = np.hstack([(X / 16) ** k for k in range(1, powers + 1)])
    problem = LinearProblem(columns, y, "multinomial", l2=3e-3)
    best = minimize(problem, tol=1e-9).objective
    default, other = (minimize(problem, SVRG(precondition=p), max_passes=30) for p in (None, worse))
    assert default.method.precondition == better
    assert default.objective - best < (other.objective - best) / 3


@pytest.mark.parametrize("method", [SVRG(), SVRG("theory"), SVRG(0.3, inner=1)])
def test_an_epoch_that_changes_nothing_is_not_convergence(method):
    x = np.array([-1.0, 0, 1])
    problem = LinearProblem(x[:, None], x, "squared", l1=0.15, l2=0.35, intercept=False)
    for seed in range(30):
        assert minimize(problem, method, seed=seed, tol=1e-9, max_passes=1e5).x == pytest.approx(
            31 / 61, abs=3e-5
        )


def test_a_large_intercept_in_either_storage():
    X, _ = data(density=0.5)
    for stored in (X, X.toarray()):
        result = minimize(LinearProblem(stored, X @ np.arange(5.0) + 100, "squared"), "svrg")
        np.testing.assert_allclose(result.x, [0, 1, 2, 3, 4, 100], atol=1e-5)


def test_float32_with_wide_unsorted_indices():
    X, y = data(300, 1500, density=0.02)
    X = X.astype(np.float32)
    order = np.concatenate([np.arange(*ends)[::-1] for ends in itertools.pairwise(X.indptr)])
    odd = sp.csr_array((X.data[order], X.indices[order].astype(np.int64), X.indptr.astype(np.int64)), X.shape)
    plain, other = (
        minimize(LinearProblem(Z, y, "logistic", l2=0.01), "svrg") for Z in (X.astype(float), odd)
    )
    assert other.status == "certified"
    np.testing.assert_allclose(other.x, plain.x, atol=1e-9)


def test_a_wide_lasso():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(700, 1200))
    result = assert_certifies(LinearProblem(X, X[:, :500] @ rng.normal(size=500), "squared", l1=0.1))
    assert 0 < np.count_nonzero(result.coef) < 700


def test_margins_near_900():
    X, y = data()
    X[0], y[0] = 300 * X[0] / np.linalg.norm(X[0]), 1
    assert_certifies(LinearProblem(X, y, "logistic", l2=1e-3), x0=np.append(-X[0] / 100, 0))


def test_the_error_falls_with_tol_until_the_run_stalls():
    problem = LinearProblem(*data(), "logistic", l2=0.01)
    optimum = minimize(problem, tol=1e-14).objective
    for method, tol in itertools.product([SVRG(), SVRG(batch_size=1)], [1e-3, 1e-7, 1e-11, 1e-17]):
        result = minimize(problem, method, tol=tol)
        assert result.status == ("certified" if tol > 1e-15 else "stalled")
        assert result.objective - optimum <= max(tol, 1e-14) * optimum


def test_separable_classes_are_not_certified():
    X, _ = data()
    result = minimize(LinearProblem(X, X[:, 0] > 0, "logistic"), "svrg", max_passes=200)
    assert result.status != "certified"
    assert "add l2" in result.message


def test_a_custom_loss_and_one_class_against_the_rest():
    X, y = data(loss="squared")
    cosh = descend.Loss(lambda y, z: np.logaddexp(z - y, y - z), lambda y, z: np.tanh(z - y))
    problem = LinearProblem(X, y, cosh, l2=0.01)
    for method in (SVRG(), SVRG(batch_size=20)):
        np.testing.assert_allclose(minimize(problem, method).x, minimize(problem).x, atol=1e-4)
    assert_certifies(LinearProblem(*data(loss="multinomial"), "logistic", l2=0.01))


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_a_finite_sum_needs_no_constants(scale):
    X, y = data()
    case = Case(scale * X, y, "logistic", l2=0.01 * scale**2, intercept=False)
    X, l2 = case.X, case.l2
    value = lambda w, rows: np.logaddexp(0, -y[rows] * (X[rows] @ w)).mean() + l2 / 2 * w @ w  # noqa: E731
    gradient = lambda w, rows: l2 * w - y[rows] * expit(-y[rows] * (X[rows] @ w)) @ X[rows] / len(rows)  # noqa: E731
    for constants, status in (({}, "stationary"), ({"strong_convexity": l2}, "certified")):
        result = minimize(FiniteSum(value, gradient, 200, **constants), "svrg", x0=np.zeros(5), max_passes=80)
        assert result.status == status
        assert result.objective == pytest.approx(minimize(case.problem()).objective, rel=2e-6)


def test_an_epoch_that_blows_up_is_taken_back():
    # Flat at the start, so that the first step is far too long for the steep walls.
    centres = np.linspace(0, 2, 20)
    value = lambda x, rows: np.mean(np.exp(x - centres[rows]) - x)  # noqa: E731
    problem = FiniteSum(value, lambda x, rows: np.exp(x - centres[rows, None]).mean(axis=0) - 1, 20)
    result = minimize(problem, "svrg", x0=[-8])
    assert result.status == "stationary"
    assert result.x[0] == pytest.approx(-np.log(np.exp(-centres).mean()), abs=1e-5)
    changes = np.diff(result.history["objective"])
    assert changes[0] == 0 and (changes <= 1e-12).all()
    assert minimize(LinearProblem(*data(loss="squared"), "squared"), SVRG(10.0)).status == "diverged"


def test_rows_that_are_not_in_memory():
    torch = pytest.importorskip("torch")
    X, y = data(400)
    X *= [1e3, 1, 1, 1, 1]
    best = minimize(LinearProblem(X, y, "logistic", l2=0.01, l1=0.01))
    problem = LinearProblem(torch.tensor(X), torch.tensor(y), "logistic", l2=0.01, l1=0.01)
    for method in (SVRG(), SVRG(batch_size=40)):
        assert minimize(problem, method).objective == pytest.approx(best.objective, rel=2e-6)
    with pytest.raises(ValueError, match="in memory"):
        minimize(problem, SVRG(sampling="importance"))
    assert minimize(problem, SGD(batch_size=100), max_passes=5).history["steps"][-1] == 20


METHODS = [SGD(), SGD("adaptive", batch_size=3), SVRG(), SVRG(batch_size=1), SVRG(0.05, snapshot="loopless")]


@pytest.mark.parametrize("method", METHODS, ids=repr)
def test_a_seed_gives_the_same_bits_and_watching_changes_nothing(method):
    problem = LinearProblem(*data(density=0.5), "logistic", l2=0.01)
    fit = lambda seed, **options: minimize(problem, method, seed=seed, tol=0, max_passes=8, **options)  # noqa: E731
    with ThreadPoolExecutor(4) as pool:
        assert all(np.array_equal(result.x, fit(1).x) for result in pool.map(fit, [1] * 4))
    assert not np.array_equal(fit(1).x, fit(2).x)
    np.testing.assert_allclose(fit(1, record_every=10**6).x, fit(1).x, rtol=1e-9)
    coarse, fine = (fit(1, record_every=every).history["x"] for every in (6, 3))
    np.testing.assert_allclose(coarse[:-1], fine[::2][: len(coarse) - 1], rtol=1e-7, atol=1e-12)


@pytest.mark.parametrize("method", METHODS, ids=repr)
def test_budgets_are_kept_and_used(method):
    problem = LinearProblem(*data(density=0.5), "logistic", l2=0.01)
    result = minimize(problem, method, tol=0, max_steps=23, record_every=5)
    assert result.history["steps"].tolist() == [0, 5, 10, 15, 20, 23]
    result = minimize(problem, method, tol=0, max_passes=5.5)
    assert 4.4 < result.passes <= 5.5 + 1e-9
    assert result.objective < 0.9 * np.log(2)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: SVRG("fast"), "'theory'"),
        (lambda: SVRG(0), "step must be positive"),
        (lambda: SVRG(inner=0), "inner"),
        (lambda: SVRG(snapshot="first"), "snapshot"),
        (lambda: SVRG(sampling="cyclic"), "sampling"),
        (lambda: SVRG("theory", precondition=True), "plain method"),
        (lambda: minimize(LinearProblem(*data(), "hinge", l2=1), "svrg"), "hinge has a kink: use SGD"),
        (
            lambda: minimize(LinearProblem(*data(loss="poisson"), "poisson"), SVRG("theory")),
            "term_smoothness",
        ),
        (lambda: minimize(descend.Function(sum, np.ones_like), "svrg", x0=[1]), "use GD or SGD"),
        (lambda: minimize(FiniteSum(max, max, 2), SVRG(precondition=True), x0=[1]), "LinearProblem"),
    ],
)
def test_bad_settings_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
