"""The estimators that learn from a stream: `partial_fit` takes SGD's steps, and `fit` is certified."""

import math
from functools import cached_property
from typing import Any, Self

import numpy as np
from sklearn import linear_model
from sklearn.base import is_regressor
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets

from descend.data.loading import is_chunked
from descend.estimators.base import LinearClassifier, LinearEstimator, by_chunk
from descend.estimators.classifiers import logistic_loss
from descend.estimators.inputs import Samples, class_weights, numbered_classes, stream_samples
from descend.estimators.regressors import LinearRegressor
from descend.estimators.solver import Solver, seed_of
from descend.losses.loss_term import LossTerm
from descend.losses.named import named_loss
from descend.losses.nonsmooth_losses import Quantile
from descend.losses.smooth_losses import Huber, Squared
from descend.methods.sgd.stream import Stream
from descend.penalties.penalty import Coordinates


class StreamEstimator(LinearEstimator):
    """After `partial_fit` the model is worked out when it is read, so that a batch costs only its entries."""

    _stream: Stream
    _outputs: Any

    def fit(  # type: ignore[override]
        self, X: Any, y: Any, coef_init: Any = None, intercept_init: Any = None, sample_weight: Any = None
    ) -> Self:
        with self._fitting(X, y, sample_weight) as (samples, solver):
            samples = self._fit_from(samples, solver, coef_init, intercept_init)
        # One pass sets the rates with which `partial_fit` goes on without forgetting.
        self.__dict__.pop("_stream", None)
        if not is_chunked(samples.X):
            self._feed(samples)
        return self

    def _fit_from(self, samples: Samples, solver: Solver, coef: Any, intercept: Any) -> Samples:
        """Returns the samples as `_feed` takes them."""
        raise NotImplementedError

    @cached_property
    def coef_(self) -> np.ndarray:
        coef = self._streamed("coef_")[:, :-1].copy()
        return coef[0] if is_regressor(self) else coef

    @cached_property
    def intercept_(self) -> np.ndarray:
        return self._streamed("intercept_")[:, -1].copy()

    def _streamed(self, name: str) -> np.ndarray:
        if not hasattr(self, "_stream"):
            raise AttributeError(f"this {type(self).__name__} has no {name} before fit or partial_fit")
        return self._stream.model

    @property
    def _shown(self) -> bool:
        """Whether the model has been read or set since the last batch, and so may have changed."""
        return "coef_" in self.__dict__ or "intercept_" in self.__dict__

    def _loss_term(self) -> LossTerm:
        raise NotImplementedError

    def _strength(self) -> tuple[float, float]:
        """alpha and l1_ratio, as `penalty` has them."""
        if self.penalty == "elasticnet" and self.l1_ratio is None:
            raise ValueError("penalty='elasticnet' needs an l1_ratio")
        ratio = self.l1_ratio if self.penalty == "elasticnet" else float(self.penalty == "l1")
        return self.alpha if self.penalty else 0.0, ratio

    def _first_model(self, coef: Any, intercept: Any) -> np.ndarray | None:
        """`coef` and `intercept` if they are given, and else as `warm_start` says."""
        if coef is None and intercept is None:
            return self._last_model(self._outputs)
        first = np.zeros((self._outputs, self.n_features_in_ + 1))
        for name, given, place in (("coef", coef, first[:, :-1]), ("intercept", intercept, first[:, -1])):
            if given is not None and np.size(given) != place.size:
                raise ValueError(f"{name}_init has {np.size(given)} entries, but needs {place.size}")
            place[...] = 0.0 if given is None else np.reshape(given, place.shape)
        return first

    def _row_weights(self, samples: Samples) -> np.ndarray:
        """With a column for each output."""
        return samples.weights[:, None]

    def _feed(self, samples: Samples, forgets: bool = False) -> None:
        """Take a step on each row."""
        loss, y, (alpha, ratio) = self._loss_term(), samples.y[:, None], self._strength()
        if loss.classifies and not loss.per_class:
            y = np.where(y == (np.arange(self._outputs) if self._outputs > 1 else 1), 1, -1)
        if not hasattr(self, "_stream"):
            rng = np.random.default_rng(seed_of(self.random_state))
            self._stream = Stream(self.n_features_in_, self._outputs, bool(self.fit_intercept), rng)
        penalty = Coordinates(alpha * ratio, alpha * (1 - ratio), -math.inf, math.inf)
        self._stream.learn(
            samples.X, y.astype(float), self._row_weights(samples), loss, penalty, self.shuffle, forgets
        )
        self.t_ = self._stream.rows + 1.0

    def _batch(self, X: Any, y: Any, sample_weight: Any) -> Samples:
        return stream_samples(self, X, y, sample_weight, first=not (self._shown or hasattr(self, "_stream")))

    def _learn(self, samples: Samples) -> None:
        """From `coef_`, whatever has set that."""
        if self._shown and not self._row_weights(samples).any():
            return
        if self._shown:
            model = self._model()
            if not hasattr(self, "_stream"):
                self._feed(samples)  # for its rates
            if not np.array_equal(model, self._stream.model):
                self._stream.move_to(model)
        self._feed(samples, forgets=not self.average)
        for outdated in ("coef_", "intercept_", "result_"):
            self.__dict__.pop(outdated, None)
        self.n_iter_ = 1


def _gives_probabilities(classifier: Any) -> bool:
    if classifier.loss != "log_loss":
        raise AttributeError(f"probabilities need loss='log_loss', not {classifier.loss!r}")
    return True


class SGDClassifier(StreamEstimator, LinearClassifier, linear_model.SGDClassifier):
    """A linear classifier that learns from batches, with no learning rate and no scaling.

    Minimises the mean of weight times loss, plus alpha times the penalty. `fit` leaves a certificate in
    `result_`, and `partial_fit` none. The parameters are those of `sklearn.linear_model.SGDClassifier`.
    """

    def _fit_from(self, samples: Samples, solver: Solver, coef: Any, intercept: Any) -> Samples:
        self.classes_, samples = numbered_classes(samples)
        # The namesake's "balanced" counts rows, whatever their weights.
        counted = samples.unweighted()
        self._class_weights = weights = class_weights(self.class_weight, self.classes_, counted)
        alpha, ratio = self._strength()
        C = 1 / (alpha * counted.class_totals(len(weights)).sum()) if alpha else math.inf
        first = self._first_model(coef, intercept)
        self._fit_classes(samples, weights, (self._loss_term().name, C, ratio), solver, first)
        return samples

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Take a step on each row. The first call names all the `classes`, and any batch may lack some."""
        known = self._known_classes(classes)
        if isinstance(self.class_weight, str):
            raise ValueError("class_weight='balanced' needs all the rows: give partial_fit a dict of weights")
        samples = self._batch(X, y, sample_weight)
        if not (found := np.isin(samples.y, known)).all():
            row = int(np.argmin(found))
            raise ValueError(f"y holds {samples.y.tolist()[row]!r} in row {row}, which is not in classes")
        self.classes_, samples = known, samples.relabelled(known.searchsorted)
        self._class_weights = class_weights(self.class_weight, known, samples)
        self._learn(samples)
        return self

    def _row_weights(self, samples: Samples) -> np.ndarray:
        """Against the rest, a class's weight counts only for its own output."""
        y, outputs = samples.y[:, None], np.arange(self._outputs)
        counts = (y == outputs) | (self._outputs == 1 or self._loss_term().per_class)
        return samples.weights[:, None] * np.where(counts, self._class_weights[y], 1.0)

    def _known_classes(self, classes: Any) -> np.ndarray:
        known = getattr(self, "classes_", None)
        if classes is None:
            if known is None:
                raise ValueError("classes must be passed on the first call to partial_fit")
            return known
        given = np.unique(np.asarray(list(classes) if isinstance(classes, set) else classes))
        if known is None:
            check_classification_targets(given)
            if len(given) < 2:
                raise ValueError(f"classes needs at least two classes, but has only {len(given)} class")
        elif not np.array_equal(given, known):
            raise ValueError(
                f"classes={given.tolist()} is not the same as on the last call: {known.tolist()}"
            )
        return given

    def _loss_term(self) -> LossTerm:
        if self.loss not in ("hinge", "squared_hinge", "log_loss"):
            raise ValueError(
                f"loss={self.loss!r} is not supported: use 'hinge', 'squared_hinge' or 'log_loss'"
            )
        return named_loss(logistic_loss(self.classes_) if self.loss == "log_loss" else self.loss)

    @available_if(_gives_probabilities)
    @by_chunk
    def predict_proba(self, X: Any) -> Any:
        """Each row's probability of each class. Three or more classes share one softmax."""
        return self._loss_term().probabilities(self.decision_function(X))


class SGDRegressor(StreamEstimator, LinearRegressor, linear_model.SGDRegressor):
    """A linear regression that learns from batches, with no learning rate and no scaling.

    Minimises the mean of weight times loss, plus alpha times the penalty. `fit` leaves a certificate in
    `result_`, and `partial_fit` none. The parameters are those of `sklearn.linear_model.SGDRegressor`.
    """

    _outputs = 1

    def _fit_from(self, samples: Samples, solver: Solver, coef: Any, intercept: Any) -> Samples:
        alpha, ratio = self._strength()
        # A problem's weights are relative. Without any, it says so.
        problem = self._problem(samples, self._loss_term(), alpha / (samples.mean_weight() or 1.0), ratio)
        self._fit_problem(problem, solver, self._first_model(coef, intercept))
        return samples

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Take a step on each row."""
        self._learn(self._batch(X, y, sample_weight))
        return self

    def _set_model(self, model: np.ndarray) -> None:
        self.coef_, self.intercept_ = model[0, :-1].copy(), model[:, -1].copy()

    def _loss_term(self) -> LossTerm:
        if self.loss == "huber":
            return Huber(self.epsilon)
        if self.loss == "squared_error" or (self.loss, self.epsilon) == ("squared_epsilon_insensitive", 0):
            return Squared()
        if (self.loss, self.epsilon) == ("epsilon_insensitive", 0):
            return Quantile(0.5)
        raise ValueError(f"loss={self.loss!r} is supported only with epsilon=0: use that, or 'huber'")

    def _strength(self) -> tuple[float, float]:
        alpha, ratio = super()._strength()
        # These two are twice our squared and quantile losses.
        return alpha / 2 if self.loss.endswith("insensitive") else alpha, ratio
