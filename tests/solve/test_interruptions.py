"""Ctrl-C ends the fits on all threads, and gives no result of a problem that the caller did not pose."""

import threading
from concurrent.futures import CancelledError

import numpy as np
import pytest

import descend
from descend.estimators import LassoCV, LogisticRegressionCV, RidgeCV
from descend.methods.engine import Engine
from descend.solve import cross_validation

rng = np.random.default_rng(0)
X = rng.normal(size=(200, 6))
y = X[:, 0] + X[:, 1] + rng.normal(size=200)
LASSO = descend.LinearProblem(X, y > 0, "logistic", l1=1e-3)
MEDIAN = descend.LinearProblem(X, y, descend.Quantile(0.5), l1=1e-3)


@pytest.mark.parametrize(
    "work",
    [
        lambda: descend.cross_validate(LASSO, 20, threads=2),
        lambda: descend.cross_validate(MEDIAN, 20, threads=2),
        lambda: LassoCV(n_jobs=2, cv=2).fit(X, y),
        lambda: RidgeCV(np.geomspace(1, 100, 9), cv=2).fit(X, y),
        lambda: LogisticRegressionCV(cv=2, n_jobs=2).fit(X, y > 0),
    ],
)
def test_a_fold_on_another_thread_takes_no_further_step(work, monkeypatch):
    report, path = Engine.report, cross_validation.parallel_map
    begun, interrupted, ended = (threading.Event() for _ in range(3))
    late_steps, endings = [], []

    def step(*arguments):
        if threading.current_thread() is threading.main_thread():
            begun.wait(60)
            raise KeyboardInterrupt
        begun.set()
        interrupted.wait(60)
        late_steps.append(1)
        return report(*arguments)

    def watched_map(function, folds):
        def fold(item):
            try:
                return function(item)
            except CancelledError:
                endings.append("cancelled")
            finally:
                if item:
                    ended.set()

        with cross_validation.using_threads(2):
            return list(path(fold, folds))

    monkeypatch.setattr(Engine, "report", step)
    monkeypatch.setattr(cross_validation, "parallel_map", watched_map)
    monkeypatch.setattr(cross_validation, "PARALLEL_FOLDS", range(10**9))
    with pytest.raises(KeyboardInterrupt) as caught:
        work()
    interrupted.set()
    assert ended.wait(60) and endings == ["cancelled"] and len(late_steps) == 1
    assert not hasattr(caught.value, "result")


@pytest.mark.parametrize(
    "work",
    [
        lambda: descend.path(MEDIAN, [100, 10]),
        lambda: descend.path(LASSO.with_penalty(0, np.arange(6) * 1e-3), 3),
        lambda: descend.cross_validate(MEDIAN, [100, 10], folds=2),
        lambda: descend.certify(descend.LinearProblem(X, np.c_[y, -y], "squared", l1=0.1), np.ones((2, 7))),
    ],
)
def test_no_step_leaves_the_result_of_another_problem(work, monkeypatch):
    report, steps, fatal = Engine.report, [], set()

    def step(*arguments):
        steps.append(1)
        if len(steps) in fatal:
            raise KeyboardInterrupt
        return report(*arguments)

    monkeypatch.setattr(Engine, "report", step)
    work()
    for number in (1, len(steps) // 2, len(steps)):
        steps.clear()
        fatal = {number}
        with pytest.raises(KeyboardInterrupt) as caught:
            work()
        assert not hasattr(caught.value, "result")
