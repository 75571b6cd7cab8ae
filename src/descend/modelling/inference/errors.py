"""Standard errors of each kind, and the reasons for which a term has none.

    model     trusts the loss's distribution, with Pearson's dispersion where it has one
    robust    HC0
    cluster   CR1: with each cluster's gradient, times G / (G - 1) (n - 1) / (n - k)
    larger    where no distribution is trusted: the larger of HC3, and of model with Pearson's dispersion

Weights are precisions: a row of weight w has the variance of a mean of w rows, and still counts as one.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from descend.modelling.design.matrix import expanded
from descend.modelling.estimability import EVENTS_PER_PARAMETER, event_share, involved, separating_directions
from descend.modelling.inference.clusters import Clusters
from descend.modelling.inference.density import Window, row_curvatures, window_of
from descend.modelling.inference.goodness import Goodness, has_likelihood
from descend.modelling.inference.sandwich import MOST_FEATURES, Sandwich
from descend.modelling.predictor import Inference, if_finite
from descend.modelling.scores import targets_and_margins
from descend.modelling.shrinkage import FEW_FEATURES
from descend.modelling.training import Training
from descend.problems.linear import LinearProblem
from descend.solve.result import Result, Status

# In standard errors. The interval of a term that the shrinking of others moves further would miss too often.
MOST_BIAS = 0.75
# For each parameter. With more, leverages are too small to be worth their pass, and HC0 stands for HC3.
MANY_ROWS = 1000


@dataclass(frozen=True)
class Inferred:
    figures: Inference
    covariances: dict[str, list[np.ndarray]] = field(default_factory=dict)  # as in `_Kind`


class _Kind(NamedTuple):
    covariances: list[np.ndarray]  # of the prepared coefficients. A variance is the largest that they give
    degrees: Any = np.inf  # of freedom, for all terms or for each
    inflation: Any = 1.0  # of the errors, likewise

    def errors(self, contrasts: np.ndarray) -> np.ndarray:
        return self.inflation * largest_errors(contrasts, self.covariances)


def largest_errors(contrasts: np.ndarray, covariances: list[np.ndarray]) -> np.ndarray:
    variances = [np.sum(contrasts @ covariance * contrasts, axis=1) for covariance in covariances]
    return np.sqrt(np.maximum(np.max(variances, axis=0), 0.0))


@np.errstate(all="ignore")  # a figure that is not finite is left out
def infer(training: Training, result: Result, cross_validated: bool = False) -> Inferred:
    problem, loss = training.problem, training.problem.loss
    # A level without events leaves a fit stationary, with no proof. The other terms' errors still hold.
    if result.status not in (Status.CERTIFIED, Status.STATIONARY):
        return _without_errors("the fit stopped short of the optimum")
    point = problem.point(result.x)
    if obstacle := _obstacle(problem):
        if problem.data.outputs or not has_likelihood(loss):
            return _without_errors(obstacle)
        # For the lasso, the coefficients that are not 0 count the parameters (Zou, Hastie, Tibshirani, 2007).
        parameters = np.nan if problem.penalty.smooth else int(np.count_nonzero(result.x))
        return _without_errors(obstacle, Goodness(problem, point, training.mass, parameters, None))

    window = None if has_likelihood(loss) else window_of(problem, point)
    if isinstance(window, str):
        return _without_errors(window)
    sandwich = Sandwich(
        problem, point, training.mass, window, training.shrinkage.aliased if training.shrinkage else False
    )
    goodness = Goodness(problem, point, training.mass, sandwich.parameters, window)
    if cross_validated:
        return _without_errors("cross-validation chose the penalty from the same rows", goodness)
    if np.all(problem.l2):
        return _without_errors("l2 shrinks every term, and intervals would miss its bias", goodness)
    if training.shrinkage and loss.link == "logit" and sandwich.penalty.any():
        events = training.shrinkage.count * event_share(problem)
        if sandwich.parameters > max(events / EVENTS_PER_PARAMETER, FEW_FEATURES + 1):
            return _without_errors("too few events for so many levels bias every term", goodness)
    if np.isnan(goodness.dispersion):
        return _without_errors("the model has as many parameters as rows")
    return _with_errors(training, result, sandwich, goodness, window)


def _without_errors(reason: str, goodness: Goodness | None = None) -> Inferred:
    return Inferred(Inference([f"no standard errors: {reason}"], **goodness.figures() if goodness else {}))


def _obstacle(problem: LinearProblem) -> str:
    if not problem.penalty.smooth:
        return "l1 chose the terms, and errors that ignored that choice would be too small"
    if problem.loss.classifies and not has_likelihood(problem.loss):
        return f"the {problem.loss.name} loss estimates no probabilities"
    if problem.data.outputs:
        return "they are for models with one margin a row, and this has one for each class or label"
    if problem.data.width > MOST_FEATURES:
        return f"{problem.data.width:,} features are too many, and the limit is {MOST_FEATURES:,}"
    return ""


def _with_errors(
    training: Training, result: Result, sandwich: Sandwich, goodness: Goodness, window: Window | None
) -> Inferred:
    contrasts = training.design.to_original_units.toarray()
    kinds = _by_rows(sandwich, goodness, window is None)
    usual = kinds["larger" if "larger" in kinds else "model"].errors(contrasts)
    remarks, withheld = [], np.zeros(len(contrasts), bool)
    for reason, terms in _withheld(training, result, sandwich, contrasts, usual).items():
        if (terms & ~withheld).any():
            remarks.append(f"no standard error for a term that {reason}")
        withheld |= terms
    figures = Inference(remarks, **goodness.figures())
    if withheld[:-1].all():
        return Inferred(figures)

    if "cluster" in training.keys:
        kinds["cluster"], count = _by_clusters(training, result, sandwich, goodness, window, contrasts)
        own_degrees, inflation = (own[~withheld] for own in kinds["cluster"][1:])
        if np.isnan(inflation).any():
            remarks.append("no standard error by cluster for a term that one cluster determines")
        if ((inflation > 1) | ((own_degrees < count - 1) & (inflation == 1))).any():
            remarks.append("a term that rests on a few of the clusters has a wider interval")
        figures = replace(figures, remarks=remarks, clusters=count)

    def listed(values: Any) -> list[float | None]:
        return [if_finite(value) for value in np.where(withheld, np.nan, values)]

    errors = {name: listed(kind.errors(contrasts)) for name, kind in kinds.items()}
    degrees = {name: listed(kind.degrees) for name, kind in kinds.items() if np.isfinite(kind.degrees).any()}
    covariances = {name: kind.covariances for name, kind in kinds.items()}
    return Inferred(replace(figures, errors=errors, degrees=degrees), covariances)


def _by_rows(sandwich: Sandwich, goodness: Goodness, is_likelihood: bool) -> dict[str, _Kind]:
    degrees = goodness.residual_degrees if goodness.has_scale else np.inf
    robust = sandwich.robust(sandwich.row_gradients, goodness.dispersion)
    kinds = {"robust": _Kind([robust], degrees)}
    if is_likelihood:
        kinds["model"] = _Kind([sandwich.model_based(goodness.dispersion)], degrees)
    if not is_likelihood or goodness.contradicts_counts():
        # Neither is enough: the first misses a variance of another shape, and the second is noisy.
        if goodness.rows < MANY_ROWS * sandwich.parameters:
            robust = sandwich.robust(sandwich.jackknifed_gradients(), goodness.dispersion)
        both = [sandwich.model_based(goodness.pearson_dispersion), robust]
        kinds["larger"] = _Kind(both, goodness.residual_degrees)
    return kinds


def _by_clusters(
    training: Training,
    result: Result,
    sandwich: Sandwich,
    goodness: Goodness,
    window: Window | None,
    contrasts: np.ndarray,
) -> tuple[_Kind, int]:
    """And the number of clusters."""
    rows, loss = training.examples, training.problem.loss
    assert rows is not None
    weights = np.ones(len(rows.y)) if rows.weights is None else rows.weights
    clusters = Clusters(expanded(rows.X), training.keys["cluster"], weights)
    y, z = targets_and_margins(rows, loss, result.coef, result.intercept)
    gradients = clusters.gradient_products(loss.derivative(y, z), sandwich.standard)
    gradients *= np.divide(clusters.count, clusters.count - 1)
    gradients *= np.divide(goodness.rows - 1, max(goodness.rows - sandwich.parameters, 0))
    curvatures = row_curvatures(loss, y, z, window)
    support = clusters.support(curvatures, sandwich.inverse_hessian, contrasts)
    return _Kind([sandwich.robust(gradients, goodness.dispersion)], *support), clusters.count


def _withheld(
    training: Training, result: Result, sandwich: Sandwich, contrasts: np.ndarray, errors: np.ndarray
) -> dict[str, np.ndarray]:
    """For each reason, the terms that it leaves without an error."""
    problem = training.problem
    shrunk = np.append(np.broadcast_to(problem.l2, problem.data.width) > 0, False)
    standardised = contrasts @ sandwich.to_prepared
    free = np.flatnonzero(~shrunk[:-1])
    separating = separating_directions(problem, result.x, free)
    among_free = standardised[:, ~shrunk[: standardised.shape[1]]]
    bias = contrasts @ sandwich.bias(result.coef)
    return {
        "is shrunk, as its interval would miss the bias": shrunk,
        "the data do not determine": involved(standardised, sandwich.flat_directions()),
        "separates the outcomes, and so has no best value": involved(among_free, separating),
        "the shrinking of others biases": np.abs(bias) > MOST_BIAS * errors,
    }
