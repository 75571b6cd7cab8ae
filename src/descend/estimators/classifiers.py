"""Logistic regression and the linear support vector machine."""

import math

import numpy as np
from sklearn import linear_model, svm

from descend.estimators.base import LinearClassifier
from descend.estimators.inputs import Samples, class_weights, numbered_classes
from descend.estimators.solver import Solver

L1_RATIOS = {"l1": 1.0, "l2": 0.0}


def logistic_loss(classes: np.ndarray) -> str:
    return "logistic" if len(classes) == 2 else "multinomial"


class LogisticRegression(LinearClassifier, linear_model.LogisticRegression):
    """Logistic or multinomial regression, with a certificate in `result_`.

    Minimises C sum_i s_i loss_i + l1_ratio |w|_1 + (1 - l1_ratio) |w|^2 / 2.
    The parameters and other attributes are those of `sklearn.linear_model.LogisticRegression`.
    """

    def _fit(self, samples: Samples, solver: Solver) -> None:
        self.classes_, samples = numbered_classes(samples)
        weights = class_weights(self.class_weight, self.classes_, samples)
        problem = self._class_problem(samples, weights, logistic_loss(self.classes_), *self._penalty())
        self._fit_problem(problem, solver, self._last_model(self._outputs))
        self.n_iter_ = np.array([self.n_iter_], dtype=np.int32)

    def _penalty(self) -> tuple[float, float]:
        """C and l1_ratio. The older parameter `penalty` overrules them where it is given."""
        penalty = getattr(self, "penalty", "deprecated")
        if penalty == "elasticnet" and self.l1_ratio is None:
            raise ValueError("penalty='elasticnet' needs an l1_ratio")
        return math.inf if penalty is None else self.C, L1_RATIOS.get(penalty, self.l1_ratio or 0.0)


class LinearSVC(LinearClassifier, svm.LinearSVC):
    """A linear support vector machine, each class against the rest, with a certificate in `result_`.

    Minimises C sum_i s_i loss_i + |w|^2 / 2, or with |w|_1 as the penalty. The intercept is not penalised.
    The parameters and other attributes are those of `sklearn.svm.LinearSVC`.
    """

    def _fit(self, samples: Samples, solver: Solver) -> None:
        self.classes_, samples = numbered_classes(samples)
        if self.multi_class != "ovr":
            raise ValueError(f"multi_class={self.multi_class!r} is not supported: use 'ovr'")
        weights = class_weights(self.class_weight, self.classes_, samples)
        self._fit_classes(samples, weights, (self.loss, self.C, L1_RATIOS[self.penalty]), solver)
