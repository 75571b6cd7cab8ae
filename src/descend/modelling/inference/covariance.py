"""A fitted model's covariance, and the errors that it gives for contrasts of the prepared coefficients."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from descend.files.flags import flag
from descend.modelling.predictor import Predictor

ENTRIES_AT_A_TIME = 2**20
NO_ERRORS = "no standard error"


def largest_errors(contrasts: np.ndarray, matrices: Any) -> np.ndarray:
    """Of each row of `contrasts`, under whichever of these covariances gives it the largest."""
    variances = [np.vecdot(contrasts @ matrix, contrasts) for matrix in matrices]
    return np.sqrt(np.maximum(np.max(variances, axis=0), 0.0))


def critical_value(degrees: Any, level: float = 0.95) -> Any:
    """Of Student's t, for a two-sided interval."""
    from scipy.special import stdtrit

    distinct, places = np.unique(degrees, return_inverse=True)
    return stdtrit(distinct, (1 + level) / 2)[places]


def satterthwaite(residual: Any, shares: np.ndarray, degrees: np.ndarray) -> Any:
    """The degrees of freedom of a sum of estimated variances. With few groups, they are few.

    `shares` and `degrees` have a row for each variance but the residual one.
    """
    if not len(shares):
        return residual
    combined = 1 / ((shares**2 / degrees).sum(axis=0) + (1 - shares.sum(axis=0)) ** 2 / residual)
    return np.clip(combined, 1.0, residual)


class Errors(NamedTuple):
    """For each of some contrasts. An error is NaN where an interval would mislead."""

    errors: np.ndarray
    degrees: np.ndarray  # of freedom


class Covariance:
    """Of the kind that `cov` asks for, as `Model.summary` takes it. Arrays are by covered feature."""

    def __init__(self, model: Predictor, cov: str | None = None) -> None:
        self.model, self.kind, found = model, _kind(model, cov), model.inference
        self.covered = np.array(range(model.coef.size + 1) if found.covered is None else found.covered, int)
        self.matrices = model.covariances.get(self.kind)
        self.term_errors = self._figures(found.errors, np.nan)
        self.degrees = self._figures(found.degrees, np.inf)
        self.inflation = self._figures(found.inflation, np.nan)

    def _figures(self, kinds: dict[str, list[float | None]], default: float) -> np.ndarray:
        if self.kind not in kinds:
            return np.broadcast_to(default, len(self.covered))
        return np.nan_to_num(np.array(kinds[self.kind], float), nan=default)

    @property
    def residual_degrees(self) -> float:
        """Of freedom, at least. Beside few groups, every feature may have far fewer."""
        unused = self.model.fit.rows - self.model.coef.size - 1
        return max(self.degrees.max(), unused if self.kind != "cluster" else 0)

    def places(self, features: Any) -> np.ndarray:
        """Of these features among the covered ones, or -1."""
        places = np.searchsorted(self.covered, features)
        return np.where(np.append(self.covered, -1)[places] == features, places, -1)

    def biases(self, contrasts: sp.csr_array) -> np.ndarray:
        """Of these contrasts. An interval is stretched to hold the one that is moved back so far."""
        biases = self.model.inference.biases
        return contrasts[:, self.covered] @ np.array(biases) if biases else np.zeros(contrasts.shape[0])

    def refusal(self, wanted: str, otherwise: str = "") -> ValueError:
        return ValueError(f"this model has no {wanted}: {self.reason(otherwise)}")

    def reason(self, otherwise: str = "") -> str:
        """Why something has no error, as the summary says; or else for the reason given."""
        found = self.model.inference
        if found.errors and self.matrices is None:
            return "an earlier version saved it without the covariance, so fit it again"
        reasons = [own.removeprefix(f"{NO_ERRORS}s: ") for own in found.remarks if own.startswith(NO_ERRORS)]
        if reasons or otherwise:
            return "; ".join(reasons) or otherwise
        absorbs = self.model.preparation.absorbed.any()
        return "absorbed levels have no errors" if absorbs else "the data leave them unknown"

    def errors(self, contrasts: sp.csr_array) -> Errors:
        """`contrasts` has a column for each feature, and then one for the intercept."""
        if self.matrices is None:
            return Errors(np.full(contrasts.shape[0], np.nan), np.full(contrasts.shape[0], np.inf))
        covered, others = contrasts[:, self.covered], contrasts[:, self._uncovered(contrasts)]
        height = 1 + ENTRIES_AT_A_TIME // len(self.covered)
        panels = (slice(first, first + height) for first in range(0, max(contrasts.shape[0], 1), height))
        parts = [self._errors(covered[panel].toarray(), others[panel]) for panel in panels]
        return Errors(*map(np.concatenate, zip(*parts, strict=True)))

    def _uncovered(self, contrasts: sp.csr_array) -> np.ndarray:
        return np.delete(np.arange(contrasts.shape[1]), self.covered)

    @np.errstate(all="ignore")
    def _errors(self, covered: np.ndarray, others: sp.csr_array) -> Errors:
        """A contrast is trusted no further than the least trusted of its features, as a rule."""
        inflation = np.where(covered != 0, self.inflation, 1.0).max(axis=1)
        degrees = np.where(covered != 0, self.degrees, self.degrees.max()).min(axis=1)
        if (levels := self.model.level_variances) is None:
            variances = np.where((others != 0).sum(axis=1), np.nan, 0.0)
        else:
            variances = others.power(2) @ levels[:, 0]
            if levels.shape[1] > 1:
                covered = covered + others @ levels[:, 1:]
        if self.model.variances and self.kind == "model":
            degrees = np.fmax(degrees, self._beside_groups(covered))
        return Errors(inflation * np.sqrt(largest_errors(covered, self.matrices) ** 2 + variances), degrees)

    def _beside_groups(self, contrasts: np.ndarray) -> Any:
        """Few groups leave the intercept few degrees of freedom, but not its sum with a group's effect."""
        model, matrix = self.model, self.model.covariances["model"][0]
        precisions, columns = np.array(model.inference.prior_precisions), contrasts @ matrix
        shares, degrees = [], []
        for term, features in model.preparation.spans:
            if model.variances.get(term.name) and (own := self.places(np.r_[features]))[0] >= 0:
                kept = np.eye(len(own)) - precisions[own] * matrix[np.ix_(own, own)]
                shares.append(columns[:, own] ** 2 @ precisions[own] / np.vecdot(columns, contrasts))
                degrees.append([np.vdot(kept, kept.T)])
        return satterthwaite(self.residual_degrees, np.array(shares), np.array(degrees)) if shares else np.nan


def _kind(model: Predictor, cov: str | None) -> str:
    """A loss without a likelihood has no model-based errors. With clusters, robust ones are by cluster."""
    known = model.inference.errors
    if cov is not None and cov not in ("model", "robust", "cluster"):
        raise ValueError(f"cov must be 'model', 'robust' or 'cluster', not {cov!r}")
    if cov == "cluster" and known and cov not in known:
        raise ValueError(f"errors by cluster need a model that was fitted with {flag('cluster')}")
    orders = {
        None: ["cluster", "larger", "model", "robust"],
        "model": ["model", "cluster", "larger", "robust"],
    }
    order = orders.get(cov, ["cluster", "robust"])
    return next((kind for kind in order if kind in known), "model")
