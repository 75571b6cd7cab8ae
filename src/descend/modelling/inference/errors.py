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

from descend.linalg.hessian_operator import HessianOperator
from descend.modelling.design.table import TableDesign
from descend.modelling.design.words import Words
from descend.modelling.estimability import EVENTS_PER_PARAMETER, event_share, involved, separating_directions
from descend.modelling.inference.clusters import Clusters
from descend.modelling.inference.curvature import window_of
from descend.modelling.inference.goodness import Goodness, has_likelihood
from descend.modelling.inference.sandwich import MOST_FEATURES, Sandwich, hessian_kind
from descend.modelling.predictor import Inference, if_finite
from descend.modelling.shrinkage import FEW_FEATURES
from descend.modelling.training import Training
from descend.solve.result import Result, Status

# In standard errors. The interval of a term that the shrinking of others moves further would miss too often.
MOST_BIAS = 0.75
# For each parameter. With more, leverages are too small to be worth their pass, and HC0 stands for HC3.
MANY_ROWS = 1000
# A shrunk term with more features is not covered: of its own covariance, only the diagonal is kept.
FEW_LEVELS = 100
# Beside shrunk levels that are too many for a factor, each covered feature costs about a fit.
MOST_SOLVES = 20


@dataclass(frozen=True)
class Inferred:
    figures: Inference
    covariances: dict[str, list[np.ndarray]] = field(default_factory=dict)  # as in `_Kind`


class _Kind(NamedTuple):
    covariances: list[np.ndarray]  # of the covered coefficients. A variance is the largest that they give
    degrees: Any = np.inf  # of freedom, for all terms or for each
    inflation: Any = 1.0  # of the errors, likewise

    def errors(self, contrasts: np.ndarray) -> np.ndarray:
        return self.inflation * largest_errors(contrasts, self.covariances)


def largest_errors(contrasts: np.ndarray, covariances: list[np.ndarray]) -> np.ndarray:
    variances = [np.vecdot(contrasts @ covariance, contrasts) for covariance in covariances]
    return np.sqrt(np.maximum(np.max(variances, axis=0), 0.0))


@np.errstate(all="ignore")  # a figure that is not finite is left out
def infer(training: Training, result: Result, cross_validated: bool = False) -> Inferred:
    problem, loss = training.problem, training.problem.loss
    # A level without events leaves a fit stationary, with no proof. The other terms' errors still hold.
    if result.status not in (Status.CERTIFIED, Status.STATIONARY):
        return _without_errors("the fit stopped short of the optimum")
    point, unlisted = problem.point(result.x), _unlisted(training)
    is_ridge = bool(np.all(problem.l2)) and not unlisted.any()
    covered = np.arange(problem.shape[-1]) if is_ridge else _covered(training, unlisted)
    if obstacle := _obstacle(training, covered):
        if problem.data.outputs or not has_likelihood(loss):
            return _without_errors(obstacle)
        # For the lasso, the coefficients that are not 0 count the parameters (Zou, Hastie, Tibshirani, 2007).
        parameters = int(np.count_nonzero(result.x)) if problem.penalty.sparsifies else np.nan
        return _without_errors(obstacle, Goodness(problem, point, training.mass, parameters, None))

    window = None if has_likelihood(loss) else window_of(problem, point)
    if isinstance(window, str):
        return _without_errors(window)
    dropped = training.shrinkage.aliased if training.shrinkage else False
    sandwich = Sandwich(problem, point, training.mass, window, dropped, covered)
    goodness = Goodness(problem, point, training.mass, sandwich.parameters, window)
    if cross_validated:
        return _without_errors("cross-validation chose the penalty from the same rows", goodness)
    if is_ridge:
        return _without_errors("l2 shrinks every term, and intervals would miss its bias", goodness)
    if training.shrinkage and loss.link == "logit" and np.any(problem.l2 * ~np.asarray(dropped)):
        events = training.shrinkage.count * event_share(problem)
        if sandwich.parameters > max(events / EVENTS_PER_PARAMETER, FEW_FEATURES + 1):
            return _without_errors("too few events for so many levels bias every term", goodness)
    if np.isnan(goodness.dispersion):
        return _without_errors("the model has as many parameters as rows")
    return _with_errors(training, result, sandwich, goodness)


def _unlisted(training: Training) -> np.ndarray:
    """For each feature, whether it is an absorbed or a random level."""
    design = training.design
    if not isinstance(design, TableDesign):
        return np.zeros(design.features, bool)
    return np.repeat([not term.listed() for term in design.terms], np.diff(design.starts))


def _covered(training: Training, unlisted: np.ndarray) -> np.ndarray:
    """All but absorbed levels with their intercept, and the features of wide terms that are shrunk."""
    problem, design = training.problem, training.design
    shrunk = np.broadcast_to(problem.l2, design.features) > 0
    absorbed = unlisted & ~shrunk
    covered = np.append(~absorbed, problem.intercept and not absorbed.any())
    if isinstance(design, TableDesign):
        for term, first, last in zip(design.terms, design.starts, design.starts[1:], strict=False):
            if last - first > FEW_LEVELS and shrunk[first:last].all() and not isinstance(term, Words):
                covered[first:last] = False
    return np.flatnonzero(covered)


def _without_errors(reason: str, goodness: Goodness | None = None) -> Inferred:
    return Inferred(Inference([f"no standard errors: {reason}"], **goodness.figures() if goodness else {}))


def _obstacle(training: Training, covered: np.ndarray) -> str:
    problem = training.problem
    if problem.penalty.sparsifies:
        return "l1 chose the terms, and errors that ignored that choice would be too small"
    if problem.loss.classifies and not has_likelihood(problem.loss):
        return f"the {problem.loss.name} loss estimates no probabilities"
    if problem.data.outputs:
        return "they are for models with one margin a row, and this has one for each class or label"
    features = np.count_nonzero(covered < problem.data.width)
    if features > MOST_FEATURES:
        return f"{features:,} features are too many, and the limit is {MOST_FEATURES:,}"
    if features > MOST_SOLVES and hessian_kind(problem) is HessianOperator:
        return f"beside so many levels, {features:,} features are too many, and the limit is {MOST_SOLVES}"
    return "" if len(covered) else "every term is absorbed or shrunk"


def _with_errors(training: Training, result: Result, sandwich: Sandwich, goodness: Goodness) -> Inferred:
    covered = sandwich.covered
    to_original_units = training.design.to_original_units[covered]
    contrasts = to_original_units[:, covered].toarray()
    kinds = _by_rows(sandwich, goodness)
    usual = kinds["larger" if "larger" in kinds else "model"].errors(contrasts)
    # In the original units, a term may have a part in an interaction that is not covered.
    remarks, withheld = [], np.count_nonzero(contrasts, axis=1) < (to_original_units != 0).sum(axis=1)
    for reason, terms in _withheld(training, result, sandwich, contrasts, usual).items():
        if (terms & ~withheld).any():
            remarks.append(f"no standard error for a term that {reason}")
        withheld |= terms
    figures = Inference(remarks, covered=covered.tolist(), **goodness.figures())

    if "cluster" in training.keys:
        kinds["cluster"], count = _by_clusters(sandwich, goodness, training.keys["cluster"])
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


def _by_rows(sandwich: Sandwich, goodness: Goodness) -> dict[str, _Kind]:
    is_likelihood = has_likelihood(sandwich.problem.loss)
    degrees = goodness.residual_degrees if goodness.has_scale else np.inf
    robust = sandwich.robust(sandwich.row_meat(), goodness.dispersion)
    kinds = {"robust": _Kind([robust], degrees)}
    if is_likelihood:
        kinds["model"] = _Kind([sandwich.model_based(goodness.dispersion)], degrees)
    if not is_likelihood or goodness.contradicts_counts():
        # Neither is enough: the first misses a variance of another shape, and the second is noisy.
        if goodness.rows < MANY_ROWS * sandwich.parameters:
            robust = sandwich.robust(sandwich.row_meat(jackknifed=True), goodness.dispersion)
        both = [sandwich.model_based(goodness.pearson_dispersion), robust]
        kinds["larger"] = _Kind(both, goodness.residual_degrees)
    return kinds


def _by_clusters(sandwich: Sandwich, goodness: Goodness, keys: np.ndarray) -> tuple[_Kind, int]:
    """And the number of clusters."""
    clusters = Clusters(sandwich, keys)
    meat = clusters.meat * np.divide(clusters.count, clusters.count - 1)
    meat *= np.divide(goodness.rows - 1, max(goodness.rows - sandwich.parameters, 0))
    return _Kind([sandwich.robust(meat, goodness.dispersion)], *clusters.support()), clusters.count


def _withheld(
    training: Training, result: Result, sandwich: Sandwich, contrasts: np.ndarray, errors: np.ndarray
) -> dict[str, np.ndarray]:
    """For each reason, the covered terms that it leaves without an error."""
    problem, covered, inverse = training.problem, sandwich.covered, sandwich.expected
    shrunk = np.append(sandwich.l2 > 0, False)[covered]
    standardised = contrasts @ inverse.to_prepared
    separating = np.zeros(len(covered), bool)
    # The default model has shrunk whatever separates, unless the user wanted it free.
    if training.shrinkage is None or training.shrinkage.exempt.any():
        free = covered[~shrunk & (covered < problem.data.width)]
        directions = separating_directions(problem, result.x, free)
        separating = involved(standardised[:, ~shrunk], directions[: np.count_nonzero(~shrunk)])
    # Who asks for random levels takes them to be drawn apart from the other terms.
    bias = contrasts @ sandwich.bias(result.coef * ~_unlisted(training))
    return {
        "is shrunk, as its interval would miss the bias": shrunk,
        "separates the outcomes, and so has no best value": separating,
        "the data do not determine": involved(standardised, inverse.flat),
        "the shrinking of others biases": np.abs(bias) > MOST_BIAS * errors,
    }
