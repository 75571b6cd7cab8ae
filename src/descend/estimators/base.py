"""What the estimators share: problems from samples, and fitted attributes and predictions from results."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.extmath import safe_sparse_dot

from descend.data.loading import beside, is_chunked
from descend.estimators.inputs import features
from descend.estimators.samples import Samples
from descend.estimators.solver import Solver
from descend.losses.loss_term import LossTerm
from descend.penalties.constraints import Box
from descend.problems.linear import LinearProblem
from descend.solve.result import Result

# The intercept of a class without weight, whose best value is minus infinity. Its exponential is 0.
NEVER_PREDICTED = -1000.0
BLOCK_ENTRIES = 500_000


def by_chunk(method: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    @functools.wraps(method)
    def predicting(self: Any, X: Any) -> Any:
        if not is_chunked(X):
            return method(self, X)
        from descend.estimators.chunked import chunked_predictions

        return chunked_predictions(self, method.__name__, X)

    return predicting


def _on_paired_rows(score: Callable[..., float]) -> Callable[..., float]:
    """The namesakes compute predictions, y and weights one by one, which on Dask can mix up their rows."""

    @functools.wraps(score)
    def scoring(self: Any, X: Any, y: Any, *weights: Any, **options: Any) -> float:
        given = weights[0] if weights else options.get("sample_weight")
        if is_chunked(X):
            from descend.estimators.chunked import for_scoring

            self, X, y, given = for_scoring(self, X, y, given)
        else:
            y, given = beside(X, y=y, sample_weight=given)
        if weights:
            return score(self, X, y, given, *weights[1:], **options)
        return score(self, X, y, **options | {"sample_weight": given})

    return scoring


class LinearEstimator(BaseEstimator):
    """A model is a table: a row for each target or class, of its coefficients and then its intercept."""

    coef_: Any
    intercept_: Any

    def __init_subclass__(cls, **options: Any) -> None:
        """Each way to predict or score, its own or its namesake's, also takes Dask input."""
        super().__init_subclass__(**options)
        for name in ("predict", "predict_proba", "predict_log_proba", "decision_function"):
            # A method that only some parameters offer is no plain function, and wraps itself.
            if inspect.isfunction(inspect.getattr_static(cls, name, None)):
                setattr(cls, name, by_chunk(getattr(cls, name)))
        if hasattr(cls, "score"):
            cls.score = _on_paired_rows(cls.score)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.array_api_support = True, False
        return tags

    def _problem(
        self, samples: Samples, loss: str | LossTerm, alpha: float, l1_ratio: float
    ) -> LinearProblem:
        return LinearProblem(
            samples.X,
            samples.y,
            loss,
            l2=alpha * (1 - l1_ratio),
            l1=alpha * l1_ratio,
            intercept=self.fit_intercept,
            sample_weight=samples.weights,
            constraint=Box(lower=0) if getattr(self, "positive", False) else None,
            groups=self._groups(),
        )

    def _groups(self) -> np.ndarray | None:
        return None

    def _last_model(self, rows: int) -> np.ndarray | None:
        """The table of the last fit, if `warm_start` asks for it and it suits the new data."""
        if not (getattr(self, "warm_start", False) and hasattr(self, "coef_")):
            return None
        coef = np.atleast_2d(self.coef_.toarray() if sp.issparse(self.coef_) else self.coef_)
        if coef.shape != (rows, self.n_features_in_):
            return None
        return np.column_stack([coef, np.broadcast_to(getattr(self, "intercept_", 0.0), rows)])

    def _margins(self, X: Any) -> Any:
        X = features(self, X)
        # A product with float64 copies narrower rows, so they go a block at a time.
        blocks = [X]
        if isinstance(X, np.ndarray) and X.dtype != np.float64:
            blocks = np.array_split(X, 1 + X.size // BLOCK_ENTRIES)
        products = [safe_sparse_dot(block, self.coef_.T, dense_output=True) for block in blocks]
        return np.concatenate(products) + self.intercept_


class LinearClassifier(LinearEstimator):
    """Its samples hold class numbers. Two classes share one row of the table."""

    classes_: np.ndarray

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = True
        return tags

    def decision_function(self, X: Any) -> Any:
        """Each row's margin for each class, or of two classes for the second."""
        margins = self._margins(X)
        return margins[:, 0] if margins.shape[1] == 1 else margins

    def _class_totals(self, samples: Samples, class_weights: np.ndarray) -> np.ndarray:
        totals = class_weights * samples.class_totals(len(class_weights))
        if len(weighted := np.flatnonzero(totals)) < 2:
            found = f"only one class, {self.classes_.tolist()[weighted[0]]!r}" if len(weighted) else "none"
            raise ValueError(f"y needs at least two classes with a weight above zero, but has {found}")
        return totals

    def _class_problem(
        self, samples: Samples, class_weights: np.ndarray, loss: str, C: float, l1_ratio: float
    ) -> LinearProblem:
        """C times the weighted sum of the losses, plus the penalty, rescaled to a mean loss."""
        totals = self._class_totals(samples, class_weights)
        samples = samples.reweighted(class_weights)
        if not totals.all():
            samples = samples.map(lambda part: part.take(totals[part.y] > 0))
        return self._problem(samples, loss, 1 / (C * totals.sum()), l1_ratio)

    def _fit_classes(
        self,
        samples: Samples,
        class_weights: np.ndarray,
        objective: tuple[str, float, float],
        solver: Solver,
        first: np.ndarray | None = None,
    ) -> list[Result]:
        """Set the model and `result_`, from the table `first`. The objective is a loss, C and l1_ratio."""
        if len(class_weights) == 2 or (class_weights == 1).all() or objective[0] == "multinomial":
            problem = self._class_problem(samples, class_weights, *objective)
            results = [solver.minimize(problem, start(problem, first))]
            model = self._table(results[0])
        else:
            # As in the namesakes, a class's weight counts only in its own fit, where the rest weigh 1.
            results, fitted = [], np.flatnonzero(self._class_totals(samples, class_weights))
            for k in fitted.tolist():
                one = samples.against_the_rest(k)
                problem = self._class_problem(one, np.array([1, class_weights[k]]), *objective)
                results.append(solver.minimize(problem, start(problem, None if first is None else first[k])))
            model = self._with_absent_classes(fitted, table(results))
        self.result_ = one_or_all(results)
        self._set_model(model)
        return results

    def _table(self, result: Result) -> np.ndarray:
        rows = table([result])
        if len(self.classes_) == 2:
            return rows
        return self._with_absent_classes(result.classes, np.vstack([-rows, rows]) if len(rows) == 1 else rows)

    def _with_absent_classes(self, present: np.ndarray, rows: np.ndarray) -> np.ndarray:
        model = np.zeros((len(self.classes_), rows.shape[1]))
        model[:, -1] = NEVER_PREDICTED
        model[present] = rows
        return model

    def _set_model(self, model: np.ndarray) -> None:
        self.coef_, self.intercept_ = model[:, :-1].copy(), model[:, -1].copy()


def one_or_all(values: Any) -> Any:
    return values[0] if len(values) == 1 else values


def table(results: list[Result]) -> np.ndarray:
    return np.vstack([np.column_stack([np.atleast_2d(r.coef), np.atleast_1d(r.intercept)]) for r in results])


def start(problem: LinearProblem, model: np.ndarray | None) -> np.ndarray | None:
    """A table, or one row of it, as a point of the problem."""
    if model is None:
        return None
    if len(problem.shape) == 2 and problem.classes is not None:
        model = model[problem.classes]
    return model[..., : problem.shape[-1]].reshape(problem.shape)
