"""What the estimators share: problems from samples, and fitted attributes and predictions from results."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.extmath import safe_sparse_dot

from descend.data.loading import beside, is_chunked
from descend.estimators.inputs import Samples, features, training_samples
from descend.estimators.solver import Solver, iterations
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
        sample_weight = weights[0] if weights else options.pop("sample_weight", None)
        if is_chunked(X):
            from descend.estimators.chunked import for_scoring

            self, X, y, sample_weight = for_scoring(self, X, y, sample_weight)
        y, sample_weight = beside(X, y=y, sample_weight=sample_weight)
        if weights:  # a user's subclass may have another name for them
            return score(self, X, y, sample_weight, *weights[1:], **options)
        return score(self, X, y, sample_weight=sample_weight, **options)

    return scoring


class LinearEstimator(BaseEstimator):
    """A model is a table: a row for each target or class, of its coefficients and then its intercept."""

    coef_: Any
    intercept_: Any
    result_: Any
    n_iter_: Any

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

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        with self._fitting(X, y, sample_weight) as (samples, solver):
            self._fit(samples, solver)
        return self

    def _fit(self, samples: Samples, solver: Solver) -> None:
        """Set the fitted attributes. A class whose `fit` takes more arguments replaces that instead."""
        raise NotImplementedError

    @contextlib.contextmanager
    def _fitting(self, X: Any, y: Any, sample_weight: Any) -> Iterator[tuple[Samples, Solver]]:
        yield training_samples(self, X, y, sample_weight), (solver := Solver(self))
        solver.warn_if_uncertified(stacklevel=4)  # the caller of `fit`

    def _fit_problem(self, problem: LinearProblem, solver: Solver, first: np.ndarray | None) -> None:
        self.result_ = solver.minimize(problem, first)
        self.n_iter_ = iterations(self.result_)
        self._set_model(self._table(self.result_))

    def _problem(
        self, samples: Samples, loss: str | LossTerm, alpha: float, l1_ratio: float, groups: Any = None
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
            groups=groups,
        )

    def _table(self, result: Result) -> np.ndarray:
        return table([result])

    def _model(self) -> np.ndarray:
        coef = np.atleast_2d(self.coef_.toarray() if sp.issparse(self.coef_) else self.coef_)
        return np.column_stack([coef, np.broadcast_to(getattr(self, "intercept_", 0.0), len(coef))])

    def _set_model(self, model: np.ndarray) -> None:
        self.coef_, self.intercept_ = model[:, :-1].copy(), model[:, -1].copy()

    def _last_model(self, rows: int) -> np.ndarray | None:
        """The table of the last fit, if `warm_start` asks for it and it suits the new data."""
        if not (getattr(self, "warm_start", False) and hasattr(self, "coef_")):
            return None
        shape = (1, *self.coef_.shape)[-2:]
        return self._model() if shape == (rows, self.n_features_in_) else None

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

    @property
    def _outputs(self) -> int:
        return 1 if len(self.classes_) == 2 else len(self.classes_)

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
    ) -> None:
        """From the table `first`. The objective is a loss, C and l1_ratio."""
        if len(class_weights) == 2 or (class_weights == 1).all() or objective[0] == "multinomial":
            self._fit_problem(self._class_problem(samples, class_weights, *objective), solver, first)
            return
        # As in the namesakes, a class's weight counts only in its own fit, where the rest weigh 1.
        results, fitted = [], np.flatnonzero(self._class_totals(samples, class_weights))
        for k in fitted.tolist():
            one = samples.against_the_rest(k)
            problem = self._class_problem(one, np.array([1, class_weights[k]]), *objective)
            results.append(solver.minimize(problem, None if first is None else first[k]))
        self.result_, self.n_iter_ = results, max(map(iterations, results))
        self._set_model(self._with_absent_classes(fitted, table(results)))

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


def table(results: list[Result]) -> np.ndarray:
    return np.vstack([np.column_stack([np.atleast_2d(r.coef), np.atleast_1d(r.intercept)]) for r in results])
