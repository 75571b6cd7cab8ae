"""Logistic regression that chooses its penalty by cross-validation along a path."""

import numbers
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn import linear_model

from descend.estimators.base import LinearClassifier
from descend.estimators.classifiers import L1_RATIOS, LogisticRegression, logistic_loss
from descend.estimators.folds import Folds, checked_grid, class_scorer
from descend.estimators.inputs import Samples, class_weights, numbered_classes
from descend.estimators.solver import Solver, iterations
from descend.problems.linear import LinearProblem
from descend.solve.cross_validation import fold_paths


class LogisticRegressionCV(LinearClassifier, linear_model.LogisticRegressionCV):
    """`LogisticRegression` with C and l1_ratio chosen by cross-validation.

    `result_` holds the certificate of the final fit or, without `refit`, of each fold's best fit.
    The parameters and other attributes are those of `sklearn.linear_model.LogisticRegressionCV`.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        with self._fitting(X, y, sample_weight) as (samples, solver):
            self.classes_, numbered = numbered_classes(samples)
            cv = int(np.clip(np.bincount(numbered.y).max(), 2, 5)) if self.cv is None else self.cv
            self._fit_best(numbered, solver, Folds(self, cv, samples, sample_weight is not None, params))
        return self

    def _fit_best(self, samples: Samples, solver: Solver, folds: Folds) -> None:
        weights = class_weights(self.class_weight, self.classes_, samples)
        Cs, ratios = self._grids()
        loss = logistic_loss(self.classes_)
        whole = self._class_problem(samples, weights, loss, 1.0, 0.0)
        scorer = class_scorer(self.scoring, self.classes_)

        def training(ratio: float, rows: np.ndarray) -> tuple[LinearProblem, np.ndarray]:
            # C weighs a sum over the rows, and a fold may lack a class, so each makes a problem of its own.
            return self._class_problem(samples.take(rows), weights, loss, 1.0, ratio), 1 / Cs

        results = np.empty((len(folds.splits), len(ratios), len(Cs)), dtype=object)
        scores = np.empty(results.shape)
        for j, ratio in enumerate(ratios):
            paths = fold_paths(whole, folds.splits, partial(training, ratio), solver.options_for(whole))
            for k, fits in enumerate(paths):
                results[k, j] = list(map(solver.judged, fits))
                candidates = (self._candidate(fit, C, ratio) for fit, C in zip(fits, Cs, strict=True))
                scores[k, j] = folds.scores(k, scorer, candidates)
        models = np.array([self._table(result) for result in results.flat])
        models = models.reshape(*results.shape, *models.shape[1:])

        # Of equal scores, the first C wins.
        by_C = scores.swapaxes(1, 2)
        if self.refit:
            i, j = np.unravel_index(by_C.sum(axis=0).argmax(), by_C.shape[1:])
            alpha = whole.l2 / Cs[i]
            final = whole.with_penalty(l2=alpha * (1 - ratios[j]), l1=alpha * ratios[j])
            self._fit_problem(final, solver, models[:, j, i].mean(axis=0))
        else:
            i, j = np.unravel_index(by_C.reshape(len(by_C), -1).argmax(axis=1), by_C.shape[1:])
            self.result_ = list(results[range(len(by_C)), j, i])
            self._set_model(models[range(len(by_C)), j, i].mean(axis=0))
        self.Cs_, self.l1_ratios_ = Cs, ratios
        self.C_: Any = float(Cs[i].mean())
        self.l1_ratio_: Any = float(ratios[j].mean())
        self.scores_: Any = scores
        self.coefs_paths_: Any = models if self.fit_intercept else models[..., :-1]
        self.n_iter_ = np.vectorize(iterations)(results)
        if getattr(self, "use_legacy_attributes", False):
            self._use_legacy_shapes()

    @property
    def _ratios_given(self) -> bool:
        return not (self.l1_ratios is None or isinstance(self.l1_ratios, str))

    def _grids(self) -> tuple[np.ndarray, np.ndarray]:
        Cs = (
            np.logspace(-4, 4, self.Cs)
            if isinstance(self.Cs, numbers.Integral)
            else checked_grid("Cs", self.Cs)
        )
        if not Cs.all():
            raise ValueError("Cs must be above 0: for no penalty, use infinity")
        penalty = getattr(self, "penalty", "deprecated")
        if penalty == "elasticnet" and not self._ratios_given:
            raise ValueError("penalty='elasticnet' needs l1_ratios")
        ratios = L1_RATIOS.get(penalty, self.l1_ratios if self._ratios_given else 0.0)
        return Cs, checked_grid("l1_ratios", ratios, most=1)

    def _candidate(self, result: Any, C: float, l1_ratio: float) -> LogisticRegression:
        candidate = LogisticRegression(C=C, l1_ratio=l1_ratio)
        candidate.classes_ = self.classes_
        candidate._set_model(self._table(result))
        return candidate

    def _use_legacy_shapes(self) -> None:
        """A dictionary or array by class, with the axes (fold, C, l1_ratio), the last only if asked for."""

        def legacy(array: np.ndarray) -> np.ndarray:
            return array.swapaxes(1, 2) if self._ratios_given else array[:, 0]

        labels = self.classes_[-len(self.coef_) :]
        self.C_, self.l1_ratio_ = np.full(len(labels), self.C_), np.full(len(labels), self.l1_ratio_)
        self.scores_ = {label: legacy(self.scores_) for label in labels}
        self.coefs_paths_ = {label: legacy(self.coefs_paths_[..., k, :]) for k, label in enumerate(labels)}
        self.n_iter_ = legacy(self.n_iter_)[None]
