import itertools
import time

import numpy as np
import pytest

import descend
from descend import GD, Iterate, minimize


def linear(loss="logistic", classes=2, **terms):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(90, 4))
    z = X[:, 0] + rng.normal(size=90)
    y = np.digitize(z, np.linspace(-1.5, 1.5, classes + 1)[1:-1]) if classes else z
    return descend.LinearProblem(X, y, loss, **({"l2": 0.01} | terms))


class PlainSGD:
    """It yields one array, which it changes in place."""

    def iterates(self, problem, x, run):
        while True:
            x -= 0.05 * problem.gradient(x, [run.rng.integers(problem.rows)])
            yield x


class Scripted:
    def __init__(self, iterates):
        self.iterates = iterates


@pytest.mark.parametrize("method", ["auto", "sdca", "gd"])
def test_a_certified_result_is_consistent(method):
    problem = linear()
    result = minimize(problem, method)
    assert result.status == "certified"
    assert result.objective == pytest.approx(problem.value(result.x), rel=1e-14)
    assert result.objective - minimize(problem, tol=1e-12).objective <= result.certificate.gap
    assert result.certificate.gap <= 1e-6 * result.objective
    history = result.history
    assert len({len(column) for column in history.values()}) == 1
    assert all((np.diff(history[name]) >= 0).all() for name in ("steps", "passes", "seconds"))
    assert history["gap"][-1] == pytest.approx(result.certificate.gap, abs=1e-12)
    assert str(result).startswith("certified: objective")


@pytest.mark.parametrize(
    ("limit", "steps"), [("max_steps", 0), ("max_steps", 7), ("max_passes", 7), ("max_passes", 0)]
)
def test_a_budget_is_kept_exactly(limit, steps):
    result = minimize(linear(), "gd", **{limit: steps})
    assert (result.status, result.passes) == ("budget", steps)
    assert limit in result.message
    assert result.history["steps"].tolist() == result.history["passes"].tolist() == list(range(steps + 1))
    assert result.certificate.gap > 0


def test_a_method_that_never_calls_the_problem_still_meets_its_budgets():
    idle = Scripted(lambda problem, x, run: itertools.repeat(x))
    assert minimize(linear(), idle, max_passes=2).history["steps"].tolist() == [0, 90, 180]
    assert "max_seconds" in minimize(linear(), idle, tol=0, max_passes=np.inf, max_seconds=0.02).message
    assert minimize(linear(), idle, max_steps=0).history["steps"].tolist() == [0]


def test_tol_0_runs_the_whole_budget_and_an_impossible_tol_stalls():
    assert minimize(linear(l2=1), "gd", tol=0, max_passes=400).passes == 400
    result = minimize(linear(l2=1), "gd", tol=1e-30)
    assert result.status == "stalled"
    assert result.certificate.gap < 1e-13


def test_bare_arrays_give_a_row_each_pass_and_the_best_point():
    problem = linear()
    result = minimize(problem, PlainSGD(), max_passes=8)
    assert result.history["steps"].tolist() == list(range(0, 721, 90))
    assert result.objective == result.history["objective"].min() == pytest.approx(problem.value(result.x))


@pytest.mark.parametrize("method", [PlainSGD(), GD()])
def test_record_every_keeps_the_iterates(method):
    problem = linear()
    history = minimize(problem, method, max_steps=10, record_every=4).history
    assert history["steps"].tolist() == [0, 4, 8, 10]
    assert history["objective"] == pytest.approx([problem.value(x) for x in history["x"]])
    assert len(set(history["objective"])) == 4


@pytest.mark.parametrize("method", ["newton", "sdca", "gd"])
@pytest.mark.parametrize(
    "watch", [{"record_every": 1}, {"record_every": 1000}, {"callback": lambda row: None}, {"progress": True}]
)
def test_watching_does_not_change_a_fit(method, watch):
    rng = np.random.default_rng(0)
    problem = descend.LinearProblem(rng.normal(size=(3000, 40)), rng.random(3000) < 0.5, "logistic", l2=0.01)
    plain, watched = minimize(problem, method), minimize(problem, method, **watch)
    assert np.array_equal(plain.x, watched.x)
    assert plain.passes == watched.passes


def test_monitoring_costs_no_seconds_and_no_passes():
    def iterates(problem, x, run):
        while True:
            x = x - problem.gradient(x)
            with run.monitoring():
                problem.gradient(x)
                time.sleep(0.1)
            yield Iterate(x, variance=2.0)

    began = time.perf_counter()
    result = minimize(linear(), Scripted(iterates), max_steps=2, callback=lambda row: time.sleep(0.1))
    assert result.history["seconds"][-1] <= result.seconds <= time.perf_counter() - began - 0.5
    assert result.passes == 2
    assert result.history["variance"][1:].tolist() == [2, 2]


@pytest.mark.parametrize("last", [False, True])
def test_a_method_can_ask_for_its_last_point(last):
    def iterates(problem, x, run):
        run.returns_last = last
        yield x + 1

    problem = linear()
    result = minimize(problem, Scripted(iterates), max_steps=1)
    assert (result.x == last).all()
    assert result.certificate.gap >= problem.value(result.x) - minimize(problem).objective


def test_a_step_too_long_for_a_bounded_gradient_is_explained():
    result = minimize(linear(l2=0), GD(step=500), max_passes=20)
    assert result.objective == pytest.approx(np.log(2))
    assert "the step 500 is probably too long" in result.message


def interrupt(row):
    raise KeyboardInterrupt


@pytest.mark.parametrize("method", ["auto", "sdca", "gd"])
@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("ctrl_c", [False, True])
def test_a_stopped_fit_has_a_true_objective_and_gap_for_all_classes(method, classes, ctrl_c):
    problem, seen = linear(classes=classes), []

    def callback(row):
        seen.append(row)
        return len(seen) == 2 and (not ctrl_c or interrupt(row))

    try:
        result = minimize(problem, method, callback=callback, tol=1e-12)
        assert not ctrl_c
    except KeyboardInterrupt as interruption:
        result = interruption.result
    assert (result.status, len(seen), len(result.history["steps"])) == ("budget", 2, 2)
    assert result.objective == pytest.approx(problem.value(result.x))
    assert result.objective < problem.value(np.zeros(problem.shape))
    assert result.objective - minimize(problem).objective <= result.certificate.gap <= result.objective


def test_ctrl_c_before_the_first_step_returns_the_start():
    with pytest.raises(KeyboardInterrupt) as caught:
        minimize(linear(classes=3), Scripted(lambda problem, x, run: interrupt(None)))
    assert caught.value.result.objective == pytest.approx(3 * np.log(2))
    assert caught.value.result.certificate.gap > 0


@pytest.mark.parametrize("method", ["auto", "gd"])
def test_a_flat_gradient_without_a_bound_is_stationary(method):
    loss = descend.Loss(lambda y, z: np.log(np.cosh(z - y)), lambda y, z: np.tanh(z - y))
    result = minimize(linear(loss, classes=0), method)
    assert (result.status, result.certificate) == ("stationary", None)
    assert "conjugate" in result.message


@pytest.mark.parametrize("method", ["auto", "gd"])
def test_separable_classes_without_a_penalty_are_not_certified(method):
    result = minimize(descend.LinearProblem([[-1.0], [-2], [1], [2]], [0, 0, 1, 1], "logistic"), method)
    assert result.status != "certified"
    assert "add l2" in result.message


@pytest.mark.parametrize("method", [GD(), descend.SGD(), PlainSGD()])
@pytest.mark.parametrize(("loss", "classes"), [("hinge", 2), ("quantile:0.3", 0)])
def test_a_run_on_a_kinked_loss_ends_with_a_tight_gap(method, loss, classes):
    problem = linear(loss, classes)
    result = minimize(problem, method, max_passes=10)
    excess = result.objective - minimize(problem, tol=1e-10).objective
    assert excess <= result.certificate.gap <= excess + 1e-6
    assert result.passes == pytest.approx(10)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"method": "adam"}, "unknown method"),
        ({"method": GD}, "method must be"),
        ({"method": Scripted(lambda problem, x, run: [x[1:]])}, "Scripted.iterates must yield shape"),
        ({"tol": -1}, "tol"),
        ({"tol": np.nan}, "tol"),
        ({"max_passes": "9"}, "max_passes"),
        ({"max_steps": 1.5}, "max_steps"),
        ({"max_seconds": -1}, "max_seconds"),
        ({"seed": -1}, "seed"),
        ({"threads": 0}, "threads"),
        ({"record_every": 0}, "record_every"),
        ({"callback": 3}, "callback"),
        ({"x0": [1, 2]}, "x0 must have shape"),
        ({"x0": [np.nan] * 5}, "x0"),
    ],
)
def test_bad_arguments_are_named(options, words):
    with pytest.raises((ValueError, TypeError), match=words):
        minimize(linear(), **options)


def test_plot_draws_the_run_under_its_dashed_bound():
    from matplotlib.figure import Figure

    axes = Figure().subplots()
    minimize(linear(intercept=False), "gd").plot(axes=axes)
    measured, bound = axes.lines
    assert bound.get_linestyle() == "--"
    assert (measured.get_ydata() <= bound.get_ydata()).all()


def test_each_problem_of_a_batch_must_close_its_own_gap():
    """The small target's gap would be lost beside the large one's objective."""
    X = np.random.default_rng(0).normal(size=(50, 3))
    y = X[:, 0] ** 2 + X[:, 1]
    problem = descend.LinearProblem(X, np.c_[1e6 * y, y], "squared", l2=0.1)
    best = minimize(problem, tol=1e-12).x
    assert minimize(problem, x0=best, max_passes=0).status == "certified"
    assert minimize(problem, x0=best * [[1], [0]], max_passes=0).status == "budget"
