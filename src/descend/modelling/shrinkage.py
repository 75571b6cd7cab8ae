"""The default penalty of a table: a term that the data determine is free, and any other is shrunk by l2."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from descend.files.wording import listing
from descend.linalg.matrix_hessian import MatrixHessian
from descend.modelling.design.categories import FEW_LEVELS
from descend.modelling.design.term import MOST_FEATURES
from descend.modelling.estimability import (
    EVENTS_PER_PARAMETER,
    RULED_OUT,
    aliased_and_weak,
    event_share,
    separated,
    separating_alone,
)
from descend.modelling.predictor import Design
from descend.modelling.strengths import FeatureBlock, Prior, marked_names
from descend.problems.linear import LinearProblem
from descend.solve.history import Row
from descend.solve.result import Result, Status

# Without a penalty, softmax needs a matrix for each pair of classes.
MOST_CLASSES = 20
# So few features are fitted as in a textbook, however few the rows.
FEW_FEATURES = 10
# Beyond this many parameters a row, the error of least squares on new rows is over four times the noise.
PARAMETERS_PER_ROW = 0.75
# In units of the prior's. A coefficient with a larger error rests on a row or two, and predicts wildly.
LARGEST_ERROR = 3.0
# In passes. Most fits with a best point have ended by then, and the others take about 170 to give up.
FIRST_LOOK = 20
# Where rare columns abound, as pixels do, each new fit would show a few more that separate. So the second
# fit to show some, and then the later ones, also shrink those whose rows are nearly as certain.
NEARLY_RULED_OUT = 0.1, 0.5
# As a share of the prior's. It leaves a fit as if free.
LEAST_STRENGTH = 1e-6
USUAL_TOL = 1e-6

TOO_MANY, WEAK = "more columns than the rows bear", "terms that rest on too few rows"
ALIASED, SEPARATED = "repeats of earlier columns", "columns that separate the outcomes"
MARGIN, UNPROVED = "a margin classifier needs", "columns that allow no proof when free"
# The data say nothing of these terms' size, or would make it infinite. They keep the prior.
UNTUNED = (ALIASED, SEPARATED, MARGIN, UNPROVED)


class Separation(Exception):
    """Ends a fit that would go on for long and in vain. Its argument is the `Shrinkage` that is needed."""


@dataclass(frozen=True)
class Shrinkage:
    """`reasons` marks the features that each reason shrinks. Fixed effects are free, and not judged."""

    prior: Prior
    design: Design
    exempt: np.ndarray  # the features that the user wants free
    l2: np.ndarray  # by the scale-free rule
    reasons: Mapping[str, np.ndarray] = field(default_factory=dict)
    separations: int = 0  # the fits that have shown one

    def before_fitting(self, shrunk: Mapping[str, list[str]]) -> Self:
        """All that can be told without a fit. `shrunk` has the columns whose own terms give a reason."""
        found, design, problem = self, self.design, self.prior.problem
        if problem.loss.classifies and problem.loss.link == "identity":
            return self._with(MARGIN, self.free)
        names = {term.name for term in design.terms}
        for reason, columns in shrunk.items():
            found = found._with(reason, ~design.features_of(names.difference(columns)))
        found = found._with(TOO_MANY, found._widest())
        if not len(free := found.free):
            return found
        information = self.prior.count * (event_share(problem) if problem.loss.link == "logit" else 1.0)
        aliased, weak = aliased_and_weak(problem, free, LARGEST_ERROR**2 * information)
        found = found._with(WEAK, self._flexible_terms_of(weak))._with(ALIASED, aliased)
        return found._with(SEPARATED, separating_alone(problem, found.free))

    def after_fitting(self, problem: LinearProblem, result: Result) -> Self:
        """With what this fit shows too. It is the same object if there is nothing."""
        loss = problem.loss
        if not np.isfinite(result.x).all():
            return self
        if (found := self._with_separated(result.x)) is not self:
            return found
        # A `tol` that rounding does not allow is no fault of the columns.
        is_near = result.certificate and result.certificate.gap <= USUAL_TOL * abs(result.objective)
        is_unproved = result.status in (Status.STATIONARY, Status.STALLED) and not is_near
        if is_unproved and loss.has_conjugate and not self.design.absorbed.any():
            return self._with(UNPROVED, self.free, LEAST_STRENGTH if loss.link == "identity" else 1.0)
        if result.status is not Status.CERTIFIED:
            return self
        return self._with(WEAK, self._nearly_separated(problem, result.x))

    def blocks(self) -> list[FeatureBlock]:
        """For REML. A wide term has a strength of its own, and the narrow ones of one reason share theirs."""
        blocks = []
        for reason, marked in self.reasons.items():
            if reason in UNTUNED:
                continue
            narrow = marked & (reason != WEAK)  # a few that were picked for their errors would mislead REML
            for term, own in self.design.spans:
                if np.count_nonzero(marked[own]) > FEW_LEVELS:
                    blocks.append(FeatureBlock(term.name, own.start + np.flatnonzero(marked[own])))
                    narrow[own] = False
            if narrow.any():
                blocks.append(FeatureBlock(reason, np.flatnonzero(narrow)))
        return blocks

    def watcher(self) -> Callable[[Row], None] | None:
        """A callback for `minimize`, which raises `Separation`."""
        if self.prior.problem.loss.link == "identity" or self.exempt[self.free].all():
            return None  # it would find nothing
        due = FIRST_LOOK

        def look(row: Row) -> None:
            nonlocal due
            if row["passes"] >= due:
                due *= 2
                if (found := self._with_separated(row["x"])) is not self:
                    raise Separation(found)

        return look

    def _with_separated(self, x: np.ndarray) -> Self:
        problem, free = self.prior.problem, self.free
        found = self._with(SEPARATED, separated(problem, x, free, RULED_OUT))
        if found is self:
            return self
        if shares := NEARLY_RULED_OUT[: self.separations]:
            found = found._with(SEPARATED, separated(problem, x, free, shares[-1]))
        return replace(found, separations=self.separations + 1)

    @property
    def free(self) -> np.ndarray:
        return np.flatnonzero((self.l2 == 0) & ~self.design.absorbed)

    @property
    def aliased(self) -> np.ndarray:
        return self.reasons.get(ALIASED, np.zeros(len(self.exempt), bool))

    def _with(self, reason: str, features: np.ndarray, share: float = 1.0) -> Self:
        """With these shrunk too, by this share of the default strength."""
        added = np.zeros(len(self.exempt), bool)
        added[features] = True
        added &= (self.l2 == 0) & ~self.exempt & ~self.design.absorbed
        if not added.any():
            return self
        reasons = {**self.reasons, reason: added | self.reasons.get(reason, False)}
        return replace(self, l2=np.where(added, share * self.prior.l2, self.l2), reasons=reasons)

    def _widest(self) -> np.ndarray:
        """The features of the widest terms, without which the rows bear the rest."""
        widths = np.where(self.exempt, 0, self.design.by_feature(lambda term: term.features, int))
        ordered, most = np.sort(widths[self.free]), self._most_features()
        return widths >= (ordered[most] if len(ordered) > most else np.inf)

    def _most_features(self) -> int:
        problem = self.prior.problem
        outputs = math.prod(problem.data.outputs)
        if outputs > MOST_CLASSES:
            return 0
        share = (
            event_share(problem) / EVENTS_PER_PARAMETER
            if problem.loss.link == "logit"
            else PARAMETERS_PER_ROW
        )
        borne = max(share * self.prior.count - problem.intercept, FEW_FEATURES)
        return int(min(borne, problem.rows - problem.intercept, MOST_FEATURES / outputs))

    def _flexible_terms_of(self, features: np.ndarray) -> np.ndarray:
        """All the features of the curves and interactions that have one of these."""
        marked = np.zeros(self.design.features, bool)
        marked[features] = True
        for term, own in self.design.spans:
            marked[own] = term.flexible and marked[own].any()
        return marked

    def _nearly_separated(self, problem: LinearProblem, x: np.ndarray) -> np.ndarray:
        """Features whose rows are fitted with so much certainty that little curvature is left to them."""
        data, many = problem.data, problem.loss.link == "logit" and len(self.free) > FEW_FEATURES
        is_at_risk = problem.loss.link != "identity" and (many or self._flexible_terms_of(self.free).any())
        if not is_at_risk or data.outputs or data.width > MOST_FEATURES:
            return np.zeros(data.width, bool)
        variances = MatrixHessian(problem, problem.evaluate(x)).inverse_diagonal()[0, : data.width]
        weak = variances * self.prior.l2 > LARGEST_ERROR**2
        return self._flexible_terms_of(weak) | (weak & many)

    def notes(self, l2: np.ndarray) -> list[str]:
        """With the strengths that the features came to have."""
        return [
            f"shrunk by l2 = {own:.3g}, as {reason}: "
            + listing(marked_names(self.design, features & (l2 == own)), 10)
            for reason, features in self.reasons.items()
            for own in np.unique(l2[features])
        ]
