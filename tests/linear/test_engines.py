"""Each route of the two engines, and how `auto` chooses among them."""

import math
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from oracle import LOSSES, Case, random_case, targets

import descend
from descend.data import block, dataset, matrix
from descend.methods.sdca import row_order


def word_counts(loss, rows, columns, **terms):
    """Rows of 20 words, with a few that are common and many that are rare."""
    rng = np.random.default_rng(0)
    words = (rng.pareto(0.4, 20 * rows) % columns).astype(np.int32)
    X = sp.csr_array(
        (np.ones(len(words)), (np.arange(rows, dtype=np.int32).repeat(20), words)), (rows, columns)
    )
    return Case(X, targets(loss, X[:, :30], rng), loss, **terms)


def check(case, method="auto", **options):
    result, optimum = descend.minimize(case.problem(), method, **options), case.optimum()
    assert result.status == "certified" and result.certificate.lower_bound <= optimum
    assert case.objective(result.coef, result.intercept) <= optimum * (1 + 1e-6)
    return result


def traced(case, **options):
    """A fit, and the most memory that it held."""
    descend.minimize(case.problem(), **options)  # so that compiling does not count
    tracemalloc.start()
    try:
        return descend.minimize(case.problem(), **options), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("hessian", ["sampled", "sweeps"])
@pytest.mark.parametrize("seed", range(16))
def test_newton_without_an_exact_hessian(hessian, seed):
    case = random_case(seed, wild=False)
    case.l2 = case.l2 or 1e-3
    check(case, descend.Newton(hessian), max_passes=5000)


@pytest.mark.parametrize("loss", LOSSES)
def test_sdca_with_weights_and_offsets(loss):
    case, rng = word_counts(loss, 200, 100, l2=0.03), np.random.default_rng(0)
    case.sample_weight = rng.integers(3, size=200)
    case.offset = rng.normal(size=(200, 3) if loss == "multinomial" else 200) / 3
    check(case, "sdca")


@pytest.mark.parametrize(
    "limit", [descend.Box(0, 0.1), descend.Ball(0.3), descend.L1Ball(1), descend.Simplex()]
)
def test_sdca_within_a_constraint(limit):
    assert limit.contains(check(word_counts("logistic", 200, 300, l2=1e-3, constraint=limit), "sdca").coef)


@pytest.mark.parametrize(
    ("method", "l1"), [("sdca", 1e-2), ("sdca", 2e-3), ("newton", 1e-2), ("newton", 3e-4), ("auto", 3e-4)]
)
def test_working_sets_end_at_the_whole_problems_optimum(method, l1):
    result = check(word_counts("logistic", 300, 1500, l1=l1), method, max_passes=3000)
    assert 0 < np.count_nonzero(result.coef) < 300


@pytest.mark.parametrize("loss", ["logistic", "multinomial", "squared", "hinge"])
def test_few_rows_and_many_raw_columns(loss):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(15, 1200)) + rng.normal(size=(15, 1)) + 5) * 10 ** rng.uniform(-1, 1, 1200)
    assert "rows are few enough" in check(Case(X, targets(loss, X[:, :3], rng), loss, l2=0.1)).reason


@pytest.mark.parametrize("loss", ["hinge", "quantile:0.3"])
def test_a_kink_under_weak_l2_gains_and_keeps_a_true_gap_when_the_budget_ends(loss):
    case = word_counts(loss, 1500, 3000, l2=1e-4)
    result, optimum = descend.minimize(case.problem(), "sdca", max_passes=600), case.optimum()
    assert 0.99 * result.objective < result.certificate.lower_bound <= optimum


def test_neighbours_are_visited_together_only_if_they_differ():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2500, 1000))
    for rows, expected in ((X, 8), (X[::5].repeat(5, axis=0), 1), (X[:200], 1)):
        assert row_order.run_length(descend.LinearProblem(rows, rows[:, 0], "squared").data) == expected
    for count in (0, 3, 4, 1001):
        assert sorted(row_order.shuffled(3 * np.arange(count), 4, rng)) == list(range(0, 3 * count, 3))


def test_auto_leaves_sdca_when_raw_columns_slow_it():
    case = word_counts("logistic", 2500, 3000, l2=1e-3)
    easy = descend.minimize(case.problem())
    assert easy.status == "certified" and easy.method.name == "sdca" and "3,000 columns" in easy.reason
    case.X = sp.hstack([case.X, 1e4 * np.random.default_rng(1).lognormal(size=(2500, 1))], format="csr")
    hard = descend.minimize(case.problem())
    assert hard.status == "certified" and hard.method.name == "newton" and "slowed down" in hard.reason
    assert hard.certificate.lower_bound <= easy.objective


@pytest.mark.parametrize("terms", [{"l2": 1e-3}, {"l1": 1e-3}, {}], ids=str)
@pytest.mark.parametrize("method", ["auto", "newton"])
def test_no_matrix_outgrows_the_data(terms, method):
    case = word_counts("logistic", 3000, 4000, **terms)
    assert traced(case, method=method, max_passes=40)[1] < 4000**2 / 4
    with pytest.raises(ValueError, match="would outgrow the data"):
        descend.minimize(case.problem(), descend.Newton("exact"))


def test_float32_is_not_copied_and_is_summed_in_float64():
    rng = np.random.default_rng(0)
    X = rng.random((30_000, 150), np.float32)
    case = Case(X, targets("logistic", X[:, :5], rng), "logistic", l2=1e-4)
    result, peak = traced(case, tol=1e-11)
    assert result.status == "certified" and peak < X.nbytes / 2
    assert result.objective == pytest.approx(case.objective(result.coef, result.intercept), rel=1e-13)


def test_huber_with_l1_where_half_the_rows_start_beyond_delta():
    case = word_counts("logistic", 600, 150, l1=1e-3)
    case.loss, case.X = "huber:1", case.X.toarray()
    check(case)


def test_huber_needs_few_passes_where_rare_columns_start_without_curvature():
    rng = np.random.default_rng(0)
    X = rng.random((300, 200)) * (rng.random((300, 200)) < np.geomspace(0.5, 0.005, 200))
    scores = X @ rng.normal(size=200)
    y = np.where(scores > np.quantile(scores, 0.49), 1.0, -1.0)
    assert check(Case(X, y, "huber:1", l1=1e-3)).passes <= 24


@pytest.mark.parametrize("seed", [5, 14, 15])
def test_a_step_that_is_far_too_long_is_shortened(seed):
    rng = np.random.default_rng(seed)
    X, y, offset = rng.normal(size=(24, 48)), rng.integers(3, size=24), 10 * rng.normal(size=(24, 3))
    problem = descend.LinearProblem(X, y, "multinomial", l1=1e-8, offset=offset)
    assert descend.minimize(problem).status == "certified"


def test_neighbouring_classes_that_are_confused_share_one_matrix():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20_000, 30))
    y = np.digitize(8 * X[:, :4].sum(axis=1) + rng.logistic(size=len(X)), [-16, -8, 0, 8, 16])
    result = descend.minimize(descend.LinearProblem(X, y, "multinomial", l2=1e-8))
    assert result.status == "certified" and result.passes < 26


def test_few_rows_precondition_conjugate_gradients():
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(60, 3000)) + rng.normal(size=(60, 1)) + 5) * 10 ** rng.uniform(-1, 1, 3000)
    result = descend.minimize(descend.LinearProblem(X, X[:, 0] > X[:, 0].mean(), "logistic", l2=0.01))
    assert result.status == "certified" and result.passes < 70


def test_groups_of_correlated_columns_need_few_products():
    rng = np.random.default_rng(0)
    X = np.cumsum(rng.normal(size=(300, 3000)), axis=1)
    X = (X - np.roll(X, 30, axis=1))[:, 30:]
    y = X[:, ::100].sum(axis=1) + rng.normal(size=300)
    problem = descend.LinearProblem(X, y, "squared", l1=1.0, groups=np.arange(X.shape[1]) // 30)
    result = descend.minimize(problem, descend.Newton("sweeps"))
    assert result.status == "certified" and result.passes < 400


@pytest.mark.parametrize("outputs", [3, 8, 12])
def test_many_dense_classes_end_at_the_optimum_of_float64(outputs, monkeypatch):
    monkeypatch.setattr(dataset, "FLOAT32_WORK", 0)
    types, sweep = [], matrix.sweep.sweep

    def watched(rows, loss, labels, theta, *others):
        types.append(theta.dtype.name)
        sweep(rows, loss, labels, theta, *others)

    monkeypatch.setattr(matrix.sweep, "sweep", watched)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(403, 21)) + 3
    y = (X @ rng.normal(size=(21, outputs)) / 4 + rng.gumbel(size=(403, outputs))).argmax(axis=1)
    y[:outputs] = np.arange(outputs)
    case = Case(X, y, "multinomial", l2=1e-2)
    result = check(case, descend.Newton("sampled"))
    assert result.objective == pytest.approx(case.objective(result.coef, result.intercept), rel=1e-13)
    assert types == sorted(types) and types[-1] == "float64"
    assert (types.count("float32") > len(types) / 2) if outputs > 8 else "float32" not in types


def test_sdca_has_some_momentum_under_a_constraint_alone(monkeypatch):
    problem = word_counts("logistic", 3000, 4000, constraint=descend.Ball(10)).problem()
    result = descend.minimize(problem, "sdca", threads=1)
    monkeypatch.setattr("descend.methods.sdca.catalyst.CONSTRAINED_MOMENTUM", 0.0)
    without = descend.minimize(problem, "sdca", threads=1)
    assert result.status == "certified" and result.passes < without.passes


def test_newton_takes_the_small_working_sets_of_sdca():
    result = descend.minimize(word_counts("poisson", 6000, 8000, l1=1e-3).problem())
    assert result.status == "certified" and result.passes < 60


def test_margins_that_are_not_kept_give_the_same_fit(monkeypatch):
    rng = np.random.default_rng(0)
    case = Case(rng.normal(size=(120, 2)), np.arange(120) % 40, "multinomial", l2=0.01)
    monkeypatch.setattr(block, "MANY_MARGINS", 0)
    check(case)


def test_a_bound_for_many_classes_holds_no_array_of_all_the_margins(monkeypatch):
    monkeypatch.setattr(block, "MANY_MARGINS", 0)
    monkeypatch.setattr("descend.data.dataset.MOST_MARGINS", 10_000)
    rows, classes = 4000, 100
    X = np.random.default_rng(0).normal(size=(rows, 2))
    problem = descend.LinearProblem(X, np.arange(rows) % classes, "multinomial", l2=0.01)
    at = problem.evaluate(np.full((classes, 3), 0.1))
    problem.lower_bound(at)  # so that nothing is compiled below
    tracemalloc.start()
    bound = problem.lower_bound(at)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 0 < bound < at.objective and peak < 8 * rows * classes


def test_newton_ends_soon_where_rounding_alone_misses_tol():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(50_000, 20))
    problem = descend.LinearProblem(X, X.sum(axis=1) + rng.normal(size=len(X)) / 3, "squared", l2=1e-5)
    result = descend.minimize(problem, tol=1e-13)
    assert result.status == "stalled" and result.certificate.gap < 1e-11 and result.passes < 14


def test_one_exact_hessian_solves_tall_least_squares():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100_000, 50)) + rng.normal(size=(100_000, 1))
    result = descend.minimize(descend.LinearProblem(X, X[:, 0] ** 3, "squared", l2=1e-5), tol=1e-10)
    assert result.status == "certified" and result.passes <= 6


def test_a_long_sum_of_equal_losses_does_not_drift_below_the_bound():
    rng = np.random.default_rng(0)
    column = (rng.random(50_000) < 0.05).astype(float)
    y = rng.random(len(column)) < 0.5 - 0.3 * column
    problem = descend.LinearProblem(column[:, None], y, "logistic", l2=1e-3, intercept=False)
    result = descend.minimize(problem, tol=1e-12)
    margins = column * result.coef[0]
    exact = math.fsum(np.logaddexp(0, margins) - y * margins) / len(y) + 1e-3 * result.coef[0] ** 2 / 2
    assert result.status == "certified"
    assert result.objective == pytest.approx(exact, rel=2e-14, abs=0)


def test_sdca_tries_its_proofs_neither_late_nor_early():
    """It takes 188 passes without the extrapolated gap, and 180 without the caution."""
    problem = word_counts("logistic", 10_000, 3000, l2=1e-2, intercept=False).problem()
    fits = [descend.minimize(problem, "sdca", tol=tol, threads=1) for tol in np.geomspace(1e-4, 1e-10, 20)]
    assert all(fit.status == "certified" for fit in fits)
    assert sum(fit.passes for fit in fits) <= 178
