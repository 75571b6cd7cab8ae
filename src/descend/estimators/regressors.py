"""Regressors by least squares and by quantiles."""

import math
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn import linear_model

from descend.data import checks
from descend.estimators.base import LinearEstimator, table
from descend.estimators.inputs import Samples
from descend.estimators.solver import TIGHT, Solver, gap, iterations
from descend.losses.loss_term import LossTerm
from descend.losses.nonsmooth_losses import Quantile
from descend.solve.result import Result


def one_or_all(values: Any) -> Any:
    return values[0] if len(values) == 1 else values


class LinearRegressor(LinearEstimator):
    def predict(self, X: Any) -> Any:
        """The model's value for each row."""
        return self._margins(X)

    def _fit_targets(
        self, solver: Solver, samples: Samples, loss: str | LossTerm, alpha: Any, l1_ratio: float
    ) -> list[Result]:
        """Fit each column of y, with one alpha for all or one for each."""
        shape = samples.total(lambda part: [part.y.shape[1:]])[0]
        count = math.prod(shape)
        if np.size(alpha) not in (1, count):
            raise ValueError(f"alpha has {np.size(alpha)} entries, but y has {count} targets")
        last, alphas = self._last_model(count), np.broadcast_to(alpha, count)
        found: dict[int, Result] = {}
        for strength in dict.fromkeys(alphas.tolist()):  # targets with one alpha share their passes
            columns = np.flatnonzero(alphas == strength)
            problem = self._problem(samples.targets(columns), loss, strength, l1_ratio)
            fits = solver.each_target(problem, None if last is None else last[columns])
            found.update(zip(columns.tolist(), fits, strict=True))
        results = [found[k] for k in sorted(found)]
        model = table(results)
        self.coef_ = one_or_all(model[:, :-1].copy())
        self.intercept_ = model[:, -1].copy() if shape else model[0, -1]
        self.result_ = one_or_all(results)
        self.n_iter_ = one_or_all([iterations(result) for result in results])
        return results


class LinearRegression(LinearRegressor, linear_model.LinearRegression):
    """Least squares, with a certificate in `result_`. Of several solutions it gives the shortest.

    The parameters are those of `sklearn.linear_model.LinearRegression`.
    """

    def _fit(self, samples: Samples, solver: Solver) -> None:
        solver.aim = TIGHT
        self._fit_targets(solver, samples, "squared", 0.0, 0.0)
        if np.ndim(self.intercept_):
            self.coef_ = np.atleast_2d(self.coef_)


class Ridge(LinearRegressor, linear_model.Ridge):
    """Least squares with an l2 penalty, with a certificate in `result_`.

    Minimises sum_i s_i (y_i - x_i.w - b)^2 + alpha |w|^2.
    The parameters and other attributes are those of `sklearn.linear_model.Ridge`.
    """

    def _fit(self, samples: Samples, solver: Solver) -> None:
        # On dense data the namesake solves directly, so its users have had no reason to tighten tol.
        solver.aim = solver.tol if sp.issparse(samples.X) else TIGHT
        alpha = checks.numbers("alpha", self.alpha).ravel()
        if not (alpha >= 0).all():
            raise ValueError(f"alpha must be at least 0 for each target, but is {self.alpha}")
        mass = samples.total(lambda part: part.weights.sum()) or 1.0  # the problem refuses a mass of 0
        self._fit_targets(solver, samples, "squared", alpha / mass, 0.0)
        self.n_iter_, self.solver_ = np.atleast_1d(self.n_iter_), "descend"


class ElasticNet(LinearRegressor, linear_model.ElasticNet):
    """Least squares with l1 and l2 penalties, with a certificate in `result_`.

    Minimises the weighted mean of (y - x.w - b)^2 / 2,
    plus alpha (l1_ratio |w|_1 + (1 - l1_ratio) |w|^2 / 2).
    The parameters and other attributes are those of `sklearn.linear_model.ElasticNet`.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        with self._fitting(X, y, sample_weight) as (samples, solver):
            results = self._fit_targets(solver, samples, "squared", self.alpha, self.l1_ratio)
            self.dual_gap_ = one_or_all(np.array([gap(result) for result in results]))
        return self


class Lasso(ElasticNet, linear_model.Lasso):
    """Least squares with an l1 penalty, with a certificate in `result_`.

    Minimises the weighted mean of (y - x.w - b)^2 / 2, plus alpha |w|_1.
    The parameters and other attributes are those of `sklearn.linear_model.Lasso`.
    """


class MultiTaskElasticNet(LinearRegressor, linear_model.MultiTaskElasticNet):
    """Several targets that keep or drop each column together, with a certificate in `result_`.

    Minimises the weighted mean of |y - W x - b|^2 / 2, plus alpha times the sum over the columns j of
    l1_ratio |W_j| + (1 - l1_ratio) |W_j|^2 / 2.
    The parameters and other attributes are those of `sklearn.linear_model.MultiTaskElasticNet`.
    """

    def _fit(self, samples: Samples, solver: Solver) -> None:
        if not samples.total(lambda part: [part.y.shape[1:]])[0]:
            raise ValueError(f"For mono-task outputs, use {type(self).__name__.removeprefix('MultiTask')}")
        each_column = np.arange(self.n_features_in_)
        problem = self._problem(samples, "squared", self.alpha, self.l1_ratio, groups=each_column)
        self._fit_problem(problem, solver, self._last_model(math.prod(problem.data.outputs)))
        self.dual_gap_, self.eps_ = gap(self.result_), self.tol * self.result_.objective


class MultiTaskLasso(MultiTaskElasticNet, linear_model.MultiTaskLasso):
    """`MultiTaskElasticNet` with l1_ratio = 1.

    The parameters and other attributes are those of `sklearn.linear_model.MultiTaskLasso`.
    """


class QuantileRegressor(LinearRegressor, linear_model.QuantileRegressor):
    """Quantile regression with an l1 penalty, with a certificate in `result_`.

    Minimises the weighted mean of the pinball loss, plus alpha |w|_1.
    The parameters and other attributes are those of `sklearn.linear_model.QuantileRegressor`.
    """

    def _fit(self, samples: Samples, solver: Solver) -> None:
        self._fit_targets(solver, samples, Quantile(self.quantile), self.alpha, 1.0)
