"""Intervals for a model's predictions."""

import numpy as np
import scipy.sparse as sp

from descend.files.wording import counted
from descend.modelling.design.matrix import expanded
from descend.modelling.design.table import TableDesign
from descend.modelling.inference.covariance import Covariance, critical_value, satterthwaite
from descend.modelling.options import Notify
from descend.modelling.predictor import Predictor
from descend.modelling.reading import Prepared
from descend.numerics.arguments import real


@np.errstate(all="ignore")
def prediction_interval(
    model: Predictor, rows: Prepared, level: float, kind: str, notify: Notify
) -> tuple[np.ndarray, np.ndarray]:
    """It is symmetric in the margin, so it stays within the range of a mean or a probability."""
    if not 0 < real("level", level) < 1:
        raise ValueError(f"level must lie strictly between 0 and 1, as 0.95 does, but is {level}")
    if kind not in ("mean", "observation"):
        raise ValueError(f"kind must be 'mean' or 'observation', not {kind!r}")
    if kind == "observation" and not model.loss.quadratic:
        raise ValueError(f"kind='observation' is for least squares, and this has the {model.loss.spec} loss")
    covariance, margins = Covariance(model), model.margins(rows.data)
    X = sp.csr_array(expanded(rows.data.X))
    intercept = np.full((X.shape[0], 1), float(model.intercept.any() or X.shape[1] in covariance.covered))
    errors, degrees = covariance.errors(sp.hstack([X, sp.csr_array(intercept)], "csr"))
    if np.isnan(errors).all():
        raise covariance.refusal("intervals for these predictions")
    if lacking := np.count_nonzero(np.isnan(errors)):
        notify(f"no interval for {counted(lacking, 'row')}, resting on a term that has no standard error")
    variances = errors**2 + _of_unseen_levels(model, X)
    if kind == "observation":
        noise = (model.inference.dispersion or 0.0) * _relative_noise(model, rows)
        if model.variances:  # the noise is known far better than the variance of few groups
            share = np.nan_to_num(variances / (variances + noise))
            degrees = satterthwaite(covariance.residual_degrees, share[None], degrees[None])
        variances += noise
    reach = critical_value(degrees, level) * np.sqrt(variances)
    return _means(model, margins - reach), _means(model, margins + reach)


def _of_unseen_levels(model: Predictor, X: sp.csr_array) -> np.ndarray:
    """A level that training did not have is a new draw from its column's distribution of effects."""
    variances = np.zeros(X.shape[0])
    for term, features in model.preparation.spans:
        if variance := model.inference.unseen.get(term.name):
            variances += variance * (X[:, features].sum(axis=1) == 0)
    return variances


@np.errstate(divide="ignore")
def _relative_noise(model: Predictor, rows: Prepared) -> np.ndarray | float:
    """A row of weight w is a mean of w observations. Without a weight, it is one."""
    design = model.preparation
    if not (isinstance(design, TableDesign) and rows.table and design.roles.weight in rows.table.columns):
        return 1.0
    weights = rows.table.numbers(design.roles.weight)
    if (negative := weights < 0).any():
        raise rows.table.places.error(int(negative.argmax()), "a weight cannot be negative")
    return 1 / np.nan_to_num(weights, nan=1.0)


def _means(model: Predictor, margins: np.ndarray) -> np.ndarray:
    probabilities = model.probabilities(margins)
    return model.loss.predict(margins) if probabilities is None else probabilities[:, 1]
