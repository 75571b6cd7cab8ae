"""What saves the engines passes, each on a case that takes more without it. The bounds must still hold."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from oracle import Case, targets

import descend
from descend.linalg import costs
from descend.methods import auto, working_set
from descend.methods.newton.method import NewtonEngine
from descend.methods.sdca import shrinking
from descend.methods.sdca.catalyst import Catalyst


def sparse_case(loss, rows, columns, entries, **terms):
    rng = np.random.default_rng(0)
    X = sp.random_array((rows, columns), density=entries / columns, format="csr", rng=rng)
    return Case(X, targets(loss, X[:, :30], rng), loss, **terms)


def passes(results):
    assert all(result.status == "certified" for result in results)
    return sum(result.passes for result in results)


def check_bound(case, result):
    """Against another method's point, whose objective NumPy gives."""
    other = descend.minimize(case.problem(), descend.Newton("sweeps"), tol=1e-9)
    optimum = case.objective(other.coef, other.intercept)
    assert result.certificate.lower_bound <= optimum
    assert case.objective(result.coef, result.intercept) <= optimum * (1 + 1e-6)


@pytest.mark.parametrize("columns", [150, 600])  # without and with a working set
def test_strengths_that_share_a_matrix_are_proved_once_their_objectives_settle(columns, monkeypatch):
    weights = np.arange(4000) % 3 * 1.0
    case = sparse_case("logistic", 4000, columns, 20, l1=4e-4, sample_weight=weights)
    strengths = np.geomspace(4, 1, 16)
    fits = descend.path(case.problem(), strengths)
    for k in (0, 7, 15):
        check_bound(replace(case, l1=case.l1 * strengths[k]), fits[k])
    monkeypatch.setattr(NewtonEngine, "_shares_one_matrix", lambda *_: False)
    assert passes(fits) < passes(descend.path(case.problem(), strengths))


def test_a_working_sets_estimate_is_never_its_certificate(monkeypatch):
    case = sparse_case("logistic", 4000, 600, 20, l1=1e-3)
    for module in ("engine", "newton.method"):
        monkeypatch.setattr(f"descend.methods.{module}.estimated_plain_gap", lambda *_: 0.0)
    monkeypatch.setattr(auto, "_engine", lambda p, run, _: working_set.WorkingSet(p, run, NewtonEngine))
    result = descend.minimize(case.problem())
    monkeypatch.undo()
    assert result.status == "certified"
    check_bound(case, result)


def test_rows_beyond_the_squared_hinge_are_set_aside(monkeypatch):
    case = sparse_case("squared_hinge", 4000, 2000, 20, l2=1e-3)
    case.y = np.sign(case.X @ np.random.default_rng(0).normal(size=2000) ** 3 + 1e-9)
    result = descend.minimize(case.problem(), "sdca")
    check_bound(case, result)
    monkeypatch.setattr(shrinking, "REACH", 1e9)
    assert passes([result]) < 0.9 * passes([descend.minimize(case.problem(), "sdca")])


def test_setting_rows_aside_does_not_stall_momentum(monkeypatch):
    case = sparse_case("huber:1", 3000, 1500, 3, l2=1e-5)
    case.y = case.y + np.random.default_rng(0).standard_t(2, 3000)
    result = descend.minimize(case.problem(), "sdca")
    check_bound(case, result)
    assert passes([result]) < 120
    monkeypatch.setattr(shrinking, "WIDENING", 1)
    assert descend.minimize(case.problem(), "sdca").passes > 1.5 * result.passes


def test_newton_steps_on_slow_columns_do_not_pass_for_instability():
    case, rng = sparse_case("poisson", 600, 1500, 15, l1=1 / 600, l2=1 / 6000), np.random.default_rng(0)
    margins = case.X @ rng.normal(size=1500)
    case.y = rng.poisson(np.exp(1.5 * margins / margins.std())) * 1.0
    assert passes([descend.minimize(case.problem(), "sdca")]) < 260


@pytest.mark.parametrize(("whole_gap", "factor"), [(1e-4, 1), (1e-8, 2)])
def test_catalyst_backs_off_only_from_row_gaps_that_matter(whole_gap, factor):
    catalyst = Catalyst(sparse_case("squared", 50, 40, 3, l2=1e-6).problem(), 1e-6, 1.0, 50)
    catalyst.estimates, before = [whole_gap] * 3, catalyst.strength
    for row_gap in (1e-10, 1e-9):
        catalyst.observe(1.0, row_gap, 1.0)
    assert catalyst.strength == factor * before


@pytest.fixture(scope="module")
def many_labels():
    case = sparse_case("squared_hinge", 6000, 6000, 20, l2=2e-3)
    case.y = (case.X @ np.random.default_rng(0).normal(size=(6000, 17)) > 0) * 1.0
    return case


def test_threads_share_out_many_outputs(many_labels, monkeypatch):
    problem = many_labels.problem()
    result, again = (descend.minimize(problem, threads=2) for _ in range(2))
    assert np.array_equal(result.x, again.x)
    assert result.objective == pytest.approx(many_labels.objective(result.coef, result.intercept), rel=1e-12)
    monkeypatch.setattr(auto, "part_count", lambda _: 1)
    by_rows = descend.minimize(problem, threads=2)
    assert passes([result]) < passes([by_rows])
    assert result.certificate.lower_bound <= by_rows.objective
    assert result.objective <= by_rows.objective * (1 + 1e-6)


def test_they_share_the_budget_too(many_labels):
    result = descend.minimize(many_labels.problem(), threads=2, max_passes=3)
    assert (result.status, result.passes) == ("budget", 3)


@pytest.mark.parametrize(("loss", "setting"), [("logistic", "SAMPLE_SWEEPS"), ("squared", "DRAWS")])
def test_a_larger_sample_saves_steps(loss, setting, monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20_000, 60)) * (rng.random((20_000, 60)) < np.geomspace(0.003, 1, 60))
    problem = descend.LinearProblem(X, targets(loss, X, rng), loss, l2=1e-6)
    monkeypatch.setattr(costs, "SMALLEST_SAMPLE", 0)
    monkeypatch.setattr(costs, "SAMPLE_SWEEPS", costs.SAMPLE_SWEEPS * (loss == "logistic"))
    result = descend.minimize(problem, descend.Newton("sampled"))
    monkeypatch.setattr(costs, setting, {"SAMPLE_SWEEPS": 0, "DRAWS": 1}[setting])
    assert passes([result]) < passes([descend.minimize(problem, descend.Newton("sampled"))])
