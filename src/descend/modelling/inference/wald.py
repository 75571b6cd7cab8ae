"""The joint test that some coefficients are all 0."""

import math
from typing import NamedTuple

import numpy as np

from descend.modelling.design.term import Term
from descend.modelling.inference.covariance import Covariance

# A curve's degrees of freedom are rounded up from this fraction on (Wood, 2013).
ROUNDED_UP = 0.05
# As a share of the largest, an eigenvalue of a correlation matrix that is only rounding.
SINGULAR = 1e-10


class WaldTest(NamedTuple):
    """`statistic` is on the scale of chi-squared with `df` degrees of freedom.

    Where intervals use Student's t, `p_value` is that of F = statistic / df.
    """

    statistic: float
    df: int
    p_value: float


def column_test(covariance: Covariance, tested: Term, own: slice) -> WaldTest:
    """Of the term with these features, and of any interactions that it is in."""
    model, design, wanted = covariance.model, covariance.model.preparation, tested.name
    features = np.flatnonzero(design.by_feature(lambda term: set(tested.columns) <= set(term.columns)))
    if covariance.matrices is not None:
        # A level that is shrunk, as one without events is, has no p-value and leaves the test to the others.
        is_free = np.append(model.inference.prior_precisions, 1.0)[covariance.places(features)] == 0
        curves = [feature for curve in design.curves.values() for feature in curve]
        features = features[is_free | np.isin(features, curves)]
        if not (len(features) and features[0] < own.stop):
            raise ValueError(f"this model has no test of {wanted!r}, which is shrunk, random or absorbed")
    if not (found := wald_test(covariance, features)):
        raise covariance.refusal(
            f"test of {wanted!r}", "its covariance is singular, as with too few clusters"
        )
    return found


@np.errstate(all="ignore")
def wald_test(covariance: Covariance, features: np.ndarray) -> WaldTest | None:
    """None unless these features all have errors that can be trusted."""
    from scipy.special import chdtrc, fdtrc

    places = covariance.places(features)
    if covariance.matrices is None or (places < 0).any():
        return None
    inflation, contrasts = covariance.inflation[places], _least_shrunk(covariance, places)
    estimates, inflated = contrasts @ covariance.model.coef[features], contrasts * inflation
    blocks = covariance.matrices[:, places[:, None], places]
    statistics = [_squared_distance(estimates, inflated @ block @ inflated.T) for block in blocks]
    if not (np.isfinite(statistics).all() and np.einsum("kjj->kj", blocks).all()):
        return None
    if covariance.kind == "cluster" and len(contrasts) >= (covariance.model.inference.clusters or 0):
        return None
    statistic, df, degrees = min(statistics), len(contrasts), covariance.degrees[places].min()
    p_value = fdtrc(df, degrees, statistic / df) if degrees < math.inf else chdtrc(df, statistic)
    return WaldTest(statistic, df, float(p_value))


def _squared_distance(estimates: np.ndarray, matrix: np.ndarray) -> float:
    """From 0, under this covariance. NaN if that is singular."""
    errors = np.sqrt(matrix.diagonal())
    correlations = matrix / errors / errors[:, None]
    if not (len(errors) and np.isfinite(correlations).all()):
        return math.nan
    variances, directions = np.linalg.eigh(correlations)
    if not variances[0] > SINGULAR * variances[-1]:
        return math.nan
    return float(np.sum((estimates / errors @ directions) ** 2 / variances))


def _least_shrunk(covariance: Covariance, places: np.ndarray) -> np.ndarray:
    """As rows, the contrasts of these coefficients that a test should take. Without a penalty it takes all.

    A direction that is shrunk to nothing would add a degree of freedom and no evidence. So a curve is tested
    in as many directions as it has effective degrees of freedom, 2 tr(F) - tr(F F), as in Wood (2013), On
    p-values for smooth components of an extended generalized additive model.
    """
    model = covariance.model
    precisions = np.array(model.inference.prior_precisions)[places]
    if not precisions.any():
        return np.eye(len(places))
    matrix = model.covariances["model" if "model" in model.covariances else "larger"][0]
    try:
        root = np.linalg.cholesky(matrix[np.ix_(places, places)])
        shrunk, directions = np.linalg.eigh(root.T * precisions @ root)  # the eigenvalues of 1 - F
    except np.linalg.LinAlgError:
        return np.empty((0, len(places)))
    degrees = np.sum(1 - np.clip(np.nan_to_num(shrunk), 0, 1) ** 2)
    return np.linalg.solve(root.T, directions[:, : max(math.ceil(degrees - ROUNDED_UP), 1)]).T
