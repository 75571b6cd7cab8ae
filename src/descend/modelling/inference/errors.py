"""Standard errors of each kind, and the reasons for which a term has none.

    model     trusts the loss's distribution, with Pearson's dispersion where it has one
    robust    HC0; beside absorbed effects HC1, which is n / (n - k) times that
    cluster   CR1: with each cluster's gradient, times G / (G - 1) (n - 1) / (n - k)
    larger    where no distribution is trusted: the larger of HC3, and of model with Pearson's dispersion

Weights are precisions: a row of weight w has the variance of a mean of w rows, and still counts as one.
"""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from descend.linalg.hessian_operator import HessianOperator
from descend.modelling.design.categories import Categories
from descend.modelling.design.splines import Spline
from descend.modelling.design.words import Words
from descend.modelling.estimability import EVENTS_PER_PARAMETER, event_share, involved, separating_directions
from descend.modelling.inference.clusters import Clusters, TwoWayClusters
from descend.modelling.inference.covariance import largest_errors, satterthwaite
from descend.modelling.inference.curvature import window_of
from descend.modelling.inference.goodness import Goodness, has_likelihood
from descend.modelling.inference.sandwich import MOST_FEATURES, RIGID, Sandwich, hessian_kind
from descend.modelling.predictor import NOT_INFERRED, Inference, if_finite
from descend.modelling.shrinkage import FEW_FEATURES
from descend.modelling.splitting import clusters_of
from descend.modelling.training import Training
from descend.solve.reml import EXACT
from descend.solve.result import Result, Status

# In standard errors. The interval of a term that the shrinking of others moves further would miss too often.
MOST_BIAS = 0.75
# Likewise. Below this, the bias from noisy levels costs an interval under 3% of its coverage.
SLIGHT_BIAS = 0.4
# For each parameter. With more, leverages are too small to be worth their pass, and HC0 stands for HC3.
MANY_ROWS = 1000
# A shrunk term with more features is not covered: of its own covariance, only the diagonal is kept.
FEW_LEVELS = 100
# Beside shrunk levels that are too many for a factor, each covered feature costs about a fit.
MOST_SOLVES = 20
# Of the variance that a curve's first bend would have if free. With none, bands miss slight bends.
UNSURE = 0.5
# Over a random level's rows, about the share by which `incidental_bias` is understated.
# The levels' variance comes out too low, and the more so the smaller they are.
UNDERSTATED = 4
# Of a variance. A term that varies within the levels has far less from them, and any other nearly all.
SLIGHT_SHARE = 1e-6


@dataclass(frozen=True)
class Inferred:
    """As a `Predictor` holds them."""

    figures: Inference
    covariances: dict[str, np.ndarray] = field(default_factory=dict)
    level_variances: np.ndarray | None = None


class _Kind(NamedTuple):
    covariances: list[np.ndarray]  # of the covered coefficients. A variance is the largest that they give
    degrees: Any = np.inf  # of freedom, for all terms or for each
    inflation: Any = 1.0  # of the errors, likewise

    def errors(self, contrasts: np.ndarray) -> np.ndarray:
        return self.inflation * largest_errors(contrasts, self.covariances)

    def stored(self) -> np.ndarray:
        """Rounding may take a variance of 0 below it, which no model file may hold."""
        stack = np.nan_to_num(self.covariances)
        variances = np.einsum("kjj->kj", stack)
        np.maximum(variances, 0.0, out=variances)
        return stack


@np.errstate(all="ignore")  # a figure that is not finite is left out
def infer(training: Training, result: Result, cross_validated: bool = False) -> Inferred:
    problem, loss = training.problem, training.problem.loss
    # A level without events leaves a fit stationary, with no proof. The other terms' errors still hold.
    if result.status not in (Status.CERTIFIED, Status.STATIONARY):
        return _without_errors("the fit stopped short of the optimum")
    point, penalised = problem.point(result.x), np.broadcast_to(problem.l2, problem.data.width) > 0
    is_ridge = penalised.all() and not _has_fitted_prior(training).all()
    covered = np.arange(problem.shape[-1]) if is_ridge else _covered(training, penalised)
    if obstacle := _obstacle(training, covered):
        if problem.data.outputs or not has_likelihood(loss):
            return _without_errors(obstacle)
        # For the lasso, the coefficients that are not 0 count the parameters (Zou, Hastie, Tibshirani, 2007).
        parameters = int(np.count_nonzero(result.x)) if problem.penalty.sparsifies else np.nan
        goodness = Goodness(problem, point, parameters, None)
        return _without_errors(obstacle, Inference([], **goodness.figures(training.estimates_alpha)))

    window = None if has_likelihood(loss) else window_of(problem, point)
    if isinstance(window, str):
        return _without_errors(window)
    dropped = training.absorption.dropped | (training.shrinkage.aliased if training.shrinkage else False)
    absorbed = training.absorption.parameters
    # Cross-validation has scaled the strengths that REML chose.
    strengths = None if cross_validated else training.strengths
    sandwich = Sandwich(problem, point, window, dropped, covered, strengths, absorbed)
    goodness = Goodness(problem, point, sandwich.parameters, window)
    edf = {name: float(sandwich.effective_degrees[own].sum()) for name, own in training.design.curves.items()}
    figures = Inference([], **goodness.figures(training.estimates_alpha), edf=edf)
    if cross_validated:
        return _without_errors("cross-validation chose the penalty from the same rows", figures)
    if is_ridge:
        return _without_errors("l2 shrinks every term, and intervals would miss its bias", figures)
    if training.shrinkage and loss.link == "logit" and np.any(penalised & ~training.declared & ~dropped):
        events = training.prior.count * event_share(problem)
        declared = sandwich.effective_degrees[np.flatnonzero(training.declared)].sum()
        if sandwich.parameters - declared - absorbed > max(events / EVENTS_PER_PARAMETER, FEW_FEATURES + 1):
            return _without_errors("too few events for so many levels bias every term", figures)
    if np.isnan(goodness.dispersion):
        return _without_errors("the model has as many parameters as rows")
    return _with_errors(training, result, sandwich, goodness, figures)


def _covered(training: Training, penalised: np.ndarray) -> np.ndarray:
    """All but absorbed levels with their intercept, and the features of wide terms that are shrunk."""
    absorbed = training.design.absorbed
    covered = np.append(~absorbed, training.problem.intercept and not absorbed.any())
    for term, own in training.design.spans:
        if term.features > FEW_LEVELS and penalised[own].all():
            # A curve's test needs its covariance. Words are no levels, and would make each solve dear.
            is_tested = term.is_curve and term.features <= MOST_FEATURES / 2
            covered[own] = is_tested or isinstance(term, Words)
    return np.flatnonzero(covered)


def _without_errors(reason: str, figures: Inference = NOT_INFERRED) -> Inferred:
    return Inferred(replace(figures, remarks=[f"no standard errors: {reason}"]))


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


def _with_errors(
    training: Training, result: Result, sandwich: Sandwich, goodness: Goodness, figures: Inference
) -> Inferred:
    covered, strengths = sandwich.covered, training.strengths
    to_original_units = training.design.to_original_units[covered]
    contrasts = to_original_units[:, covered].toarray()
    # A prior's variance is this over its strength.
    dispersion = strengths.dispersion if strengths else goodness.dispersion
    kinds = _by_rows(sandwich, goodness, dispersion, "cluster" in training.keys)
    if "cluster" in training.keys:
        kinds["cluster"], count = _by_clusters(sandwich, goodness, training)
        figures = replace(figures, clusters=count)
    mean_variance = if_finite(dispersion / sandwich.mass / sandwich.expected.mean_curvature) or 0.0
    unsure = _of_unsure_bends(training, sandwich, dispersion, mean_variance * training.prior.count)
    for name, own in kinds.items():
        kinds[name] = own._replace(covariances=[(part + part.T) / 2 + unsure for part in own.covariances])

    usual = kinds["larger" if "larger" in kinds else "model"].errors(contrasts)
    # In the original units, a term may have a part in an interaction that is not covered.
    withheld = np.count_nonzero(contrasts, axis=1) < (to_original_units != 0).sum(axis=1)
    unsound, remarks = np.zeros(len(covered), bool), []
    # Terms that absorbed effects repeat have a remark of their own.
    withheld |= np.append(training.design.unlisted | training.absorption.dropped, False)[covered]
    shares, random_degrees, on_exact = _random_shares(training, sandwich)
    for reason, terms, spared in _withheld(training, result, sandwich, contrasts, usual, on_exact):
        if (terms & ~withheld).any():
            remarks.append(f"no standard error for a term that {reason}")
        withheld, unsound = withheld | terms, unsound | (terms & ~spared)
    if figures.clusters:
        own_degrees, inflation = (own[~withheld] for own in kinds["cluster"][1:])
        if np.isnan(inflation).any():
            remarks.append("no standard error by cluster for a term that one cluster determines")
        if ((inflation > 1) | ((own_degrees < figures.clusters - 1) & (inflation == 1))).any():
            remarks.append("a term that rests on a few of the clusters has a wider interval")

    def listed(values: Any, left_out: Any = False) -> list[float | None]:
        values = np.broadcast_to(np.where(left_out, np.nan, values), len(covered))
        return np.where(np.isfinite(values), values, np.array(None)).tolist()

    unseen = _level_priors(training)
    biases = _incidental_biases(training, sandwich, unseen)
    if (~withheld & (np.abs(contrasts @ biases) > SLIGHT_BIAS * usual)).any():
        remarks.append(
            "levels of few rows bias the estimates, so the intervals are stretched to allow for that"
        )
        figures = replace(figures, biases=biases.tolist())
    precisions = np.append(sandwich.l2, 0.0)[covered] * sandwich.mass / goodness.dispersion
    degrees = {name: satterthwaite(own.degrees, shares, random_degrees) for name, own in kinds.items()}
    figures = replace(
        figures,
        remarks=remarks,
        covered=covered.tolist(),
        errors={name: listed(own.errors(contrasts), withheld) for name, own in kinds.items()},
        degrees={name: listed(own) for name, own in degrees.items() if np.isfinite(own).any()},
        inflation={name: listed(own.inflation, unsound) for name, own in kinds.items()},
        prior_precisions=np.nan_to_num(precisions).tolist(),
        mean_variance=mean_variance,
        unseen=unseen,
    )
    covariances = {name: own.stored() for name, own in kinds.items()}
    others = np.delete(_has_fitted_prior(training), covered[covered < training.design.features])
    has_levels = len(others) > 0 and others.all()
    return Inferred(figures, covariances, sandwich.level_variances(dispersion) if has_levels else None)


def _of_unsure_bends(training: Training, sandwich: Sandwich, dispersion: float, most: float) -> np.ndarray:
    """The covariance that comes from not knowing the curves' strengths.

    REML often takes a slight bend for none, which then has no variance either. So each curve's smoothest bend
    gets back some of what shrinking took, up to `most`, and the other coefficients move with it.
    """
    design, covered, block = training.design, sandwich.covered, sandwich.expected.block
    curves = [(term, own.start) for term, own in design.spans if isinstance(term, Spline) and not term.sign]
    bends = np.array([k for own, first in curves for k in first + np.flatnonzero(own.blocks() == 0)[:1]], int)
    places, kept = np.searchsorted(covered, bends), sandwich.effective_degrees[bends]
    variances = block.diagonal()[places]
    if_free = np.minimum(dispersion / sandwich.mass * variances / np.maximum(kept, 0.0), most)
    root = np.nan_to_num(block[:, places] / variances * (1 - kept) * np.sqrt(UNSURE * if_free))
    return root @ root.T


def _by_rows(
    sandwich: Sandwich, goodness: Goodness, prior_dispersion: float, clustered: bool
) -> dict[str, _Kind]:
    is_likelihood = has_likelihood(sandwich.problem.loss)
    degrees = goodness.residual_degrees if goodness.has_scale else np.inf
    if clustered and is_likelihood:  # errors by cluster replace the robust ones
        return {"model": _Kind([sandwich.model_based(goodness.dispersion)], degrees)}
    # Each absorbed level takes a row's worth from the residuals, which adds up.
    kept = max(1 - sandwich.parameters / goodness.rows, 0.0) if sandwich.absorbed_parameters else 1.0
    robust = sandwich.robust(sandwich.row_meat() / kept, prior_dispersion)
    kinds = {"robust": _Kind([robust], degrees)}
    if is_likelihood:
        kinds["model"] = _Kind([sandwich.model_based(goodness.dispersion)], degrees)
    if not is_likelihood or goodness.contradicts_counts():
        # Neither is enough: the first misses a variance of another shape, and the second is noisy.
        if goodness.rows < MANY_ROWS * sandwich.parameters:
            robust = sandwich.robust(sandwich.row_meat(jackknifed=True), prior_dispersion)
        both = [sandwich.model_based(goodness.pearson_dispersion), robust]
        kinds["larger"] = _Kind(both, goodness.residual_degrees)
    return kinds


def _by_clusters(sandwich: Sandwich, goodness: Goodness, training: Training) -> tuple[_Kind, int]:
    """And the number of clusters, which of two columns is the smaller. The corrections are fixest's."""
    keys = clusters_of(training.keys)
    clusters = Clusters(sandwich, *keys) if len(keys) == 1 else TwoWayClusters(sandwich, *keys)
    nested = training.absorption.nested_parameters
    meat = clusters.meat * np.divide(clusters.count, clusters.count - 1)
    meat *= np.divide(goodness.rows - 1, max(goodness.rows - sandwich.parameters + nested, 0))
    return _Kind([sandwich.robust(meat, goodness.dispersion)], *clusters.support()), clusters.count


def _withheld(
    training: Training,
    result: Result,
    sandwich: Sandwich,
    contrasts: np.ndarray,
    errors: np.ndarray,
    on_exact: np.ndarray,
) -> list[tuple[str, np.ndarray, np.ndarray]]:
    """Each reason, the covered terms that it leaves without an error, and those that effects may use."""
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
    bias = contrasts @ sandwich.bias(result.coef * ~training.declared)
    estimated = np.append(_has_fitted_prior(training) | (sandwich.l2 == RIGID), False)[covered]
    none = np.zeros(len(covered), bool)
    on_bound = problem.penalty.constrained & (contrasts @ result.x[covered] == 0)
    return [
        ("is shrunk, as its interval would miss the bias", shrunk, estimated),
        ("separates the outcomes, and so has no best value", separating, none),
        ("the data do not determine", involved(standardised, inverse.flat), none),
        ("the shrinking of others biases", ~shrunk & (np.abs(bias) > MOST_BIAS * errors), none),
        ("rests on random levels that leave no noise", on_exact, none),
        ("its bound holds at 0", on_bound, on_bound),
    ]


def _has_fitted_prior(training: Training) -> np.ndarray:
    """For each feature, whether its prior suits the data, so that the covariance allows for its bias."""
    return training.strengths.blocks >= 0 if training.strengths else training.declared


def _level_priors(training: Training) -> dict[str, float]:
    if not (strengths := training.strengths):
        return {}
    return {
        term.name: strengths.variance(int(strengths.blocks[own.start]))
        for term, own in training.design.spans
        if isinstance(term, Categories) and (strengths.blocks[own] >= 0).all()
    }


def _incidental_biases(training: Training, sandwich: Sandwich, shrunk: Collection[str]) -> np.ndarray:
    """From absorbed levels, and the levels of these `shrunk` columns."""
    link, multiples = training.problem.loss.link, np.zeros(training.design.features)
    for term, own in training.design.spans:
        if term.name in shrunk:
            multiples[own] = 1 + UNDERSTATED * term.features / training.prior.count
        elif term.absorbed and link == "logit":  # counts get next to none
            multiples[own] = -1
    if link == "identity" or not multiples.any():
        return np.zeros(len(sandwich.covered))
    return np.nan_to_num(sandwich.incidental_bias(multiples))


def _random_shares(training: Training, sandwich: Sandwich) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each random column's share in each covered feature's variance, and its own degrees of freedom.

    And the features that rest on levels whose strength stopped short of an exact fit, which understates
    their variance.
    """
    numbers = [number for number, block in enumerate(training.blocks) if block.is_random]
    if not (numbers and (strengths := training.strengths)):
        return np.empty((0, 1)), np.empty((0, 1)), np.zeros(len(sandwich.covered), bool)
    inverse, blocks = sandwich.expected, [training.blocks[number].features for number in numbers]
    parts = np.array([sandwich.l2[own] @ inverse.columns[own] ** 2 for own in blocks])
    shares = np.nan_to_num(parts / inverse.block.diagonal())
    exact = [strengths.remarks.get(number) == EXACT for number in numbers]
    return shares, strengths.degrees[numbers, None], shares[exact].sum(axis=0) > SLIGHT_SHARE
