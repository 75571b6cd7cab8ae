"""Least squares that chooses its penalty by cross-validation."""

import itertools
import numbers
from typing import Any, Self

import numpy as np
from sklearn import linear_model
from sklearn.metrics import check_scoring

from descend.estimators.base import table
from descend.estimators.folds import Folds, checked_grid
from descend.estimators.inputs import Samples
from descend.estimators.regressors import LinearRegressor, Ridge, one_or_all
from descend.estimators.solver import TIGHT, Solver, gap
from descend.problems.linear import LinearProblem
from descend.solve.cross_validation import fold_paths, held_out
from descend.solve.path import strongest
from descend.solve.result import Result


class _PathCV(LinearRegressor):
    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        with self._fitting(X, y, sample_weight) as (samples, solver):
            self._fit_best(samples, solver, Folds(self, self.cv, samples, sample_weight is not None, params))
        return self

    def _fit_best(self, samples: Samples, solver: Solver, folds: Folds) -> None:
        ratios = checked_grid("l1_ratio", getattr(self, "l1_ratio", 1.0), most=1)
        lasso = self._problem(samples, "squared", 1.0, 1.0)
        alphas = self._alphas(strongest(lasso), ratios)

        errors = np.empty((*alphas.shape, len(folds.splits)))
        for j, ratio in enumerate(ratios):
            problem = lasso.with_penalty(l2=1 - ratio, l1=ratio)
            found = held_out(problem, alphas[j], folds.splits, **solver.options_for(problem))
            errors[j] = 2 * found.losses.T
            for fit in itertools.chain(*found.paths):
                solver.judged(fit)

        j, i = np.unravel_index(errors.mean(axis=2).argmin(), alphas.shape)
        self.alpha_, self.mse_path_ = alphas[j, i], errors.squeeze()
        self.alphas_ = alphas if len(ratios) > 1 and isinstance(self.alphas, numbers.Integral) else alphas[0]
        if hasattr(self, "l1_ratio"):
            self.l1_ratio_ = ratios[j]
        (result,) = self._fit_targets(solver, samples, "squared", self.alpha_, ratios[j])
        self.dual_gap_ = gap(result)

    def _alphas(self, largest_l1: float, ratios: np.ndarray) -> np.ndarray:
        """A falling row for each l1_ratio. Unless given, it starts where every coefficient is just 0."""
        if not isinstance(self.alphas, numbers.Integral):
            return np.tile(np.sort(checked_grid("alphas", self.alphas))[::-1], (len(ratios), 1))
        if not ratios.all():
            raise ValueError("with l1_ratio=0 no alpha zeroes the coefficients, so pass a list of alphas")
        top = max(largest_l1, float(np.finfo(float).resolution))
        return np.outer(top / ratios, np.geomspace(1, self.eps, int(self.alphas)))


class ElasticNetCV(_PathCV, linear_model.ElasticNetCV):
    """`ElasticNet` with alpha and l1_ratio chosen by cross-validation.

    `result_` holds the certificate of the final fit.
    The parameters and other attributes are those of `sklearn.linear_model.ElasticNetCV`.
    """


class LassoCV(_PathCV, linear_model.LassoCV):
    """`Lasso` with alpha chosen by cross-validation.

    `result_` holds the certificate of the final fit.
    The parameters and other attributes are those of `sklearn.linear_model.LassoCV`.
    """


class RidgeCV(LinearRegressor, linear_model.RidgeCV):
    """`Ridge` with alpha chosen by cross-validation.

    `result_` holds the certificate of the final fit. With cv=None, alpha comes from the namesake's own closed
    form for leaving one row out.
    The parameters and other attributes are those of `sklearn.linear_model.RidgeCV`.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        with self._fitting(X, y, sample_weight) as (samples, solver):
            solver.aim = TIGHT
            if self.cv is None:
                linear_model.RidgeCV.fit(self, X, y, sample_weight, **params)
            else:
                folds = Folds(self, self.cv, samples, sample_weight is not None, params)
                self._choose(samples, solver, folds)
            self._fit_targets(solver, samples, "squared", self.alpha_ / samples.weights.sum(), 0.0)
            del self.n_iter_
        return self

    def _choose(self, samples: Samples, solver: Solver, folds: Folds) -> None:
        for name in ("store_cv_results", "alpha_per_target"):
            if getattr(self, name):
                raise ValueError(f"{name}=True needs cv=None")
        alphas, scorer = checked_grid("alphas", self.alphas), check_scoring(Ridge(), self.scoring)
        whole = self._problem(samples, "squared", 1.0, 0.0)

        def training(rows: np.ndarray) -> tuple[LinearProblem, np.ndarray]:
            return whole.on_rows(rows), alphas / samples.weights[rows].sum()

        scores = []
        for k, fits in enumerate(fold_paths(whole, folds.splits, training, solver.options_for(whole))):
            scores.append(folds.scores(k, scorer, (_candidate(solver.judged(fit)) for fit in fits)))
        means = np.mean(scores, axis=0)
        best = int(np.argmax(np.nan_to_num(means, nan=-np.inf)))
        self.alpha_, self.best_score_ = alphas[best], means[best]


def _candidate(fit: Result) -> Ridge:
    candidate, model = Ridge(), table([fit])
    candidate.coef_, candidate.intercept_ = one_or_all(model[:, :-1]), one_or_all(model[:, -1])
    return candidate
