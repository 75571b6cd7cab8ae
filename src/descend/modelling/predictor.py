"""A fitted linear model, apart from its data: all that a model file holds."""

from dataclasses import asdict, dataclass, field
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from descend.files.examples import Examples
from descend.files.wording import label_text
from descend.losses.loss_term import LossTerm
from descend.modelling.accumulators import best_class
from descend.modelling.design.libsvm import LibsvmLayout
from descend.modelling.design.table import TableDesign

Design = LibsvmLayout | TableDesign
ERROR_KINDS = {
    "model": "model-based",
    "robust": "robust (sandwich)",
    "cluster": "robust, by cluster",
    "larger": "the larger of robust, and of model-based with Pearson's dispersion",
}


@dataclass(frozen=True)
class FitRecord:
    """How a fit ended. A figure that is unknown or infinite is None."""

    status: str
    objective: float | None
    gap: float | None
    lower_bound: float | None
    message: str
    method: str
    settings: str
    passes: float
    seconds: float
    rows: int
    l1: float
    l2: float


@dataclass(frozen=True)
class Inference:
    """What the training rows said of the fit's precision. A figure that is not known is None."""

    remarks: list[str]  # why there are no errors, or how to read them
    # For each of `ERROR_KINDS` that applies: each covered coefficient's, in the original units.
    errors: dict[str, list[float | None]] = field(default_factory=dict)
    deviance: float | None = None
    dispersion: float | None = None
    aic: float | None = None
    # Likewise the degrees of freedom, where intervals are from Student's t and not the normal.
    degrees: dict[str, list[Annotated[float, Meta(gt=0)] | None]] = field(default_factory=dict)
    clusters: int | None = None
    # The features that have errors, rising, with their number standing for the intercept. None is for all.
    covered: list[Annotated[int, Meta(ge=0, lt=2**31)]] | None = None
    # Like `errors`: what few clusters multiply an error by. It is None where no interval may rest on it.
    inflation: dict[str, list[Annotated[float, Meta(ge=1)] | None]] = field(default_factory=dict)
    prior_precisions: list[Annotated[float, Meta(ge=0)]] = field(default_factory=list)  # of the covered
    biases: list[float] = field(default_factory=list)  # of the covered, if intervals must allow for them
    edf: dict[str, float] = field(default_factory=dict)  # each curve's effective degrees of freedom
    mean_variance: Annotated[float, Meta(ge=0)] = 0.0  # of the mean margin, were all else known
    # For each column of random or shrunk levels, the variance of a new level's effect.
    unseen: dict[str, Annotated[float, Meta(ge=0)]] = field(default_factory=dict)


NO_HISTOGRAMS = np.empty((0, 3))
NOT_INFERRED = Inference(["no standard errors: an earlier version saved this model, so fit it again"])


def if_finite(number: float) -> float | None:
    return float(number) if np.isfinite(number) else None


@dataclass(frozen=True, eq=False, repr=False)
class Predictor:
    loss: LossTerm
    coef: np.ndarray  # (features,), or (classes, features), for the features as prepared
    intercept: np.ndarray  # (), or (classes,)
    classes: np.ndarray | None
    preparation: Design  # under its name in the model file
    fit: FitRecord
    inference: Inference = NOT_INFERRED
    notes: tuple[str, ...] = ()  # on what was read, and what was chosen
    variances: dict[str, float] = field(default_factory=dict)  # of each random column, and the "residual"
    # For each kind of error, a stack of covariances of the covered features. The largest variance counts.
    covariances: dict[str, np.ndarray] = field(default_factory=dict)
    # For each other feature: its variance given the covered ones and, if there is room, its slopes on them.
    level_variances: np.ndarray | None = None
    totals: np.ndarray | None = None  # see weights.py, as for the histograms
    histograms: np.ndarray = field(default_factory=NO_HISTOGRAMS.copy)

    @property
    def class_names(self) -> list[str]:
        return [] if self.classes is None else [label_text(label) for label in self.classes.tolist()]

    def figures(self) -> dict[str, Any]:
        """The fit and the model's size, as JSON takes them."""
        design = self.preparation
        return asdict(self.fit) | {
            "features": design.width,
            "loss": self.loss.spec,
            "target": design.roles.target if isinstance(design, TableDesign) else None,
            "classes": None if self.classes is None else self.classes.tolist(),
        }

    def in_original_units(self) -> np.ndarray:
        """The coefficients of columns that are not standardised, in a row for each output, intercept last."""
        prepared = np.column_stack([np.atleast_2d(self.coef), np.atleast_1d(self.intercept)])
        return (self.preparation.to_original_units @ prepared.T).T

    def margins(self, data: Examples) -> np.ndarray:
        with np.errstate(all="ignore"):
            margins = data.X @ self.coef.T + self.intercept
            if data.offset is not None:
                margins += data.offset
            finite = np.isfinite(margins if self.classes is not None else self.loss.predict(margins))
        if not finite.all():
            raise data.places.error(
                np.argwhere(~finite)[0, 0], "the values are so large that the prediction overflows"
            )
        return margins

    def predictions(self, margins: np.ndarray) -> np.ndarray:
        """Values or classes or, with several labels, a column of 0 and 1 for each."""
        if self.classes is None:
            return self.loss.predict(margins)
        return (margins > 0).astype(int) if self.preparation.multilabel else self.classes[best_class(margins)]

    @np.errstate(over="ignore")  # margins far apart give probabilities of 0 and 1
    def probabilities(self, margins: np.ndarray) -> np.ndarray | None:
        """A column for each class or label, where the loss has them."""
        if not self.preparation.multilabel:
            return self.loss.probabilities(margins)
        pairs = self.loss.probabilities(margins.ravel())
        return None if pairs is None else pairs[:, 1].reshape(margins.shape)
