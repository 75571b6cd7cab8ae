import runpy
import time
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import optimize

import descend
from descend import GD, compare, minimize, plan

RNG = np.random.default_rng(0)
X = RNG.normal(size=(80, 4))
Y = X[:, 0] + RNG.normal(size=80) > 0


def logistic(**terms):
    return descend.LinearProblem(X, Y, "logistic", **({"l2": 0.05} | terms))


@pytest.mark.parametrize("label", ["GD", "GD with momentum", "SGD", "SVRG"])
def test_a_planned_run_meets_the_target_and_a_shorter_one_is_not_promised_to(label):
    problem = logistic(intercept=False, constraint=descend.Ball(1))
    made = plan(problem, tol=1e-2)
    forecast = made.methods[label]
    planned, shorter = (
        minimize(problem, forecast.method, tol=0, max_passes=np.inf, max_steps=forecast.steps - less)
        for less in (0, 1)
    )
    assert planned.guarantee.bound <= made.target < shorter.guarantee.bound
    assert planned.objective - minimize(problem).objective <= made.target == pytest.approx(0.01 * np.log(2))
    assert planned.passes == pytest.approx(forecast.passes, abs=1.01)


def test_with_an_intercept_linear_rates_are_only_estimates():
    problem = logistic()
    made = plan(problem)
    assert problem.constants.strong_convexity is None
    assert made.condition_number == pytest.approx(problem.constants.smoothness / 0.05)
    assert made.methods["SVRG"].passes is None
    assert "intercept" in made.methods["SVRG"].note
    assert made.methods["GD"].estimated_passes < made.methods["GD"].passes
    assert "(estimated from l2)" in str(made)


def test_sgd_needs_100_times_the_passes_for_each_digit_even_beyond_any_budget():
    passes = [plan(logistic(), tol=tol).methods["SGD"].passes for tol in (1e-3, 1e-4, 1e-10)]
    assert np.array(passes) / passes[0] == pytest.approx([1, 1e2, 1e14], rel=1e-3)


def test_sgd_has_a_figure_where_short_budgets_would_cap_its_step():
    assert plan(logistic(l2=1e-9)).methods["SGD"].passes > 1e12


def test_a_plan_says_what_is_missing():
    made = plan(descend.Function(lambda x: x @ x, lambda x: 2 * x), x0=[1.0])
    assert (made.recommended, made.condition_number) == ("auto", None)
    assert "smoothness" in made.methods["GD"].note
    assert "finite sum" in made.methods["SVRG"].note
    assert made.methods["SGD"].note.startswith("no guarantee")
    with pytest.raises(ValueError, match="tol must be positive"):
        plan(logistic(), tol=0)


def test_the_advice_is_what_works_and_not_the_best_worst_case():
    problem = descend.LinearProblem(X * [1, 10, 100, 1], Y, "logistic", l2=1e-3)
    made = plan(problem)
    assert made.recommended == "SVRG"
    assert made.methods["SVRG"].passes is None
    assert made.methods["GD with momentum"].passes
    optimum = minimize(problem, tol=1e-12).objective
    for label, forecast in made.methods.items():
        again = minimize(problem, forecast.method, tol=0, max_passes=forecast.trial_passes + 1e-9)
        assert (again.objective - optimum <= made.target) == (label == "SVRG")


def test_a_guarantee_is_worth_a_few_more_passes():
    problem = logistic(intercept=False)
    made = plan(problem, methods={"sure": GD(), "quick": "lbfgs"})
    assert made.methods["quick"].trial_passes < made.methods["sure"].trial_passes
    assert made.recommended == "sure"


def test_where_no_trial_meets_the_target_a_near_guarantee_decides():
    def advice(least):
        curvatures = np.array([least, 1])
        problem = descend.Function(
            lambda x: (curvatures @ x**2 / 2, curvatures * x), True, smoothness=1, strong_convexity=least
        )
        return plan(problem, x0=[1, 1], methods=["gd"]).recommended

    assert (advice(0.02), advice(0.001)) == ("gd", "auto")


@pytest.mark.parametrize(("shift", "scale"), [(0, 1), (-1, 1), (4, 5)])
def test_a_loose_modulus_does_not_loosen_the_target(shift, scale):
    problem = descend.Function(lambda x: (x @ x + shift, 2 * x), True, strong_convexity=1e-6)
    assert plan(problem, 1e-3, x0=[1.0], methods=["gd"]).target == pytest.approx(1e-3 * scale)


def test_a_slow_trial_is_cut_off(monkeypatch):
    class Slow:
        def iterates(self, problem, x, run):
            while True:
                time.sleep(0.001)
                yield x

    monkeypatch.setattr("descend.solve.plan.LEAST_SECONDS", 0.05)
    problem = descend.FiniteSum(lambda x, rows: (x @ x, 2 * x), True, 1000)
    assert plan(problem, x0=[1.0], methods={"slow": Slow()}).methods["slow"].trial_passes < 20


def test_where_nothing_else_works_the_advice_is_auto():
    problem = descend.Function(optimize.rosen, optimize.rosen_der)
    made = plan(problem, x0=[-1.2, 1], methods=["gd"])
    assert made.recommended == "auto"
    assert minimize(problem, made.methods["auto"].method, x0=[-1.2, 1]).objective <= made.target


class OwnSVRG:
    def iterates(self, problem, x, run):
        while True:
            snapshot, full = x, problem.gradient(x)
            for i in run.rng.integers(problem.rows, size=problem.rows):
                x = x - 0.1 * (problem.gradient(x, [i]) - problem.gradient(snapshot, [i]) + full)
                yield x


def test_compare_says_where_passes_differ_and_where_no_epoch_finished():
    methods = {"own": OwnSVRG(), "short": descend.SVRG(0.1, inner=80), "long": descend.SVRG(0.1, inner=10**5)}
    found = compare(logistic(), methods, tol=0, max_steps=160)
    assert (found["own"][0].passes, found["short"][0].passes) == pytest.approx((6, 4), abs=1.01)
    for text in (str(found), found.html()):
        assert "own: every call of problem.gradient counts" in text
        assert "long: no epoch finished" in text
        assert "short: " not in text


def test_a_function_of_the_rows_can_be_plotted():
    result = minimize(logistic(), "gd", max_steps=3, record_every=1)
    figure = result.plot("steps", Figure().subplots(), column=lambda row: row["x"] @ row["x"], log_x=True)
    assert figure.axes[0].lines[0].get_ydata() == pytest.approx((result.history["x"][1:] ** 2).sum(axis=1))
    with pytest.raises(ValueError, match="record_every"):
        minimize(logistic(), "gd", max_steps=3).plot(column=lambda row: row["x"][0])
    with pytest.raises(ValueError, match="no objective above the optimum"):
        result.plot(optimum=5)


def test_compare_gives_what_minimize_gives_for_each_seed():
    problem = logistic()
    found = compare(problem, {"noisy": "sgd", "plain": GD()}, seeds=[3, 4, 5], max_passes=5)
    alone = [minimize(problem, "sgd", seed=seed, max_passes=5) for seed in (3, 4, 5)]
    assert list(found) == ["noisy", "plain"]
    assert [result.objective for result in found["noisy"]] == [result.objective for result in alone]
    curve, objectives = found.curve("noisy"), np.array([result.history["objective"] for result in alone])
    assert curve.mean == pytest.approx(objectives.mean(axis=0))
    assert curve.low == pytest.approx(objectives.min(axis=0))
    assert curve.high == pytest.approx(objectives.max(axis=0))
    assert str(found).splitlines()[1].split()[:2] == ["noisy", "budget"]


def test_further_columns_are_measured_at_the_rows_own_point():
    problem = logistic()
    columns = {"again": lambda row: problem.value(row["x"])}
    for (result,) in compare(
        problem, ["auto", "sdca", "sgd", "svrg"], columns=columns, max_passes=9
    ).values():
        assert result.history["again"] == pytest.approx(result.history["objective"])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"methods": "gd"}, "methods must be"),
        ({"methods": {}}, "methods is empty"),
        ({"methods": ["adam"]}, "unknown method"),
        ({"seeds": 0}, "seeds"),
        ({"seeds": [-1]}, "seeds"),
        ({"seed": 1}, "seeds, not seed"),
    ],
)
def test_compare_names_bad_arguments(options, words):
    with pytest.raises((ValueError, TypeError), match=words):
        compare(logistic(), **({"methods": ["gd"]} | options))


def test_the_sarah_example_is_certified_and_keeps_its_promise():
    found = runpy.run_path(Path(__file__).parents[2] / "examples" / "sarah.py")["experiment"](seeds=2)
    assert [result.status for result in found["SARAH"]] == ["certified"] * 2
    optimum = found["SARAH"][0].certificate.lower_bound
    assert (found.curve("SARAH").mean - optimum <= found.curve("SARAH", "bound").mean).all()
    assert "SARAH, bound" in found.html()
