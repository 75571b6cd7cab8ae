"""The default penalty of a table: a term that the data determine is free, and any other is shrunk by l2."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from descend.files.wording import listing
from descend.modelling.design.table import TableDesign
from descend.modelling.estimability import EVENTS_PER_PARAMETER, aliased_and_variances, event_share, separated
from descend.modelling.inference.goodness import Goodness, has_likelihood
from descend.modelling.inference.sandwich import MOST_FEATURES, Sandwich
from descend.modelling.penalty import default_l2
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
# As shares: a smaller fall in a strength is not worth a fit, and the least strength leaves a fit as if free.
WORTH_A_FIT, LEAST_STRENGTH = 0.5, 1e-6

TOO_MANY, WEAK = "more columns than the rows bear", "terms that rest on too few rows"
ALIASED, SEPARATED = "repeats of earlier columns", "columns that separate the outcomes"
MARGIN, UNPROVED = "a margin classifier needs", "columns that allow no proof when free"


@dataclass(frozen=True)
class Shrinkage:
    """`problem` has the penalty. `reasons` marks, for each reason, the features that it shrinks."""

    problem: LinearProblem
    design: TableDesign
    mass: float  # the sum of the rows' weights
    count: float  # of the rows, where weights and trials repeat them
    exempt: np.ndarray  # the features that the user wants free
    reasons: Mapping[str, np.ndarray] = field(default_factory=dict)

    def before_fitting(self, shrunk: Mapping[str, list[str]]) -> Self:
        """All that can be told without a fit. `shrunk` has the columns whose own terms give a reason."""
        found, design = self, self.design
        if self.problem.loss.classifies and self.problem.loss.link == "identity":
            return self._with(MARGIN, self.free)
        columns = {encoder.column for encoder in design.encoders}
        for reason, own in shrunk.items():
            found = found._with(reason, ~design.features_of(columns.difference(own)))
        found = found._with(TOO_MANY, found._widest())
        if not len(free := found.free):
            return found
        aliased, variances = aliased_and_variances(self.problem, free)
        information = self.count * (event_share(self.problem) if self.problem.loss.link == "logit" else 1.0)
        weak = free[variances > LARGEST_ERROR**2 * information]
        return found._with(WEAK, self._flexible_terms_of(weak))._with(ALIASED, aliased)

    def after_fitting(self, result: Result) -> Self:
        """With what this fit shows too. It is the same object if there is nothing."""
        loss = self.problem.loss
        if not np.isfinite(result.x).all():
            return self
        if (found := self._with(SEPARATED, separated(self.problem, result.x, self.free))) is not self:
            return found
        if result.status in (Status.STATIONARY, Status.STALLED) and loss.has_conjugate:
            return self._with(UNPROVED, self.free, LEAST_STRENGTH if loss.link == "identity" else 1.0)
        if result.status is not Status.CERTIFIED or not self._has_sandwich:
            return self
        found = self._with(WEAK, self._nearly_separated(result))
        return self._weakened(result) if found is self else found

    def watcher(self) -> Callable[[Row], bool]:
        """A callback that ends a fit once it shows separation, as it would go on for long and in vain."""
        due = FIRST_LOOK

        def shows_separation(row: Row) -> bool:
            nonlocal due
            if row["passes"] < due:
                return False
            due *= 2
            return not self.exempt[separated(self.problem, row["x"], self.free)].all()

        return shows_separation

    @property
    def l2(self) -> np.ndarray:
        return np.broadcast_to(self.problem.l2, self.exempt.shape)

    @property
    def free(self) -> np.ndarray:
        return np.flatnonzero(self.l2 == 0)

    @property
    def aliased(self) -> np.ndarray:
        return self.reasons.get(ALIASED, np.zeros(len(self.exempt), bool))

    def _with(self, reason: str, features: np.ndarray, share: float = 1.0) -> Self:
        """With these shrunk too, by this share of the default strength."""
        added = np.zeros(len(self.exempt), bool)
        added[features] = True
        added &= (self.l2 == 0) & ~self.exempt
        if not added.any():
            return self
        l2 = np.where(added, share * default_l2(self.problem, self.count), self.l2)
        reasons = {**self.reasons, reason: added | self.reasons.get(reason, False)}
        return replace(self, problem=self.problem.with_penalty(l2, 0.0), reasons=reasons)

    def _widest(self) -> np.ndarray:
        """The features of the widest terms, without which the rows bear the rest."""
        sizes = np.diff(self.design.starts)
        widths = np.where(self.exempt, 0, np.repeat(sizes, sizes))
        ordered, most = np.sort(widths[self.free]), self._most_features()
        return widths >= (ordered[most] if len(ordered) > most else np.inf)

    def _most_features(self) -> int:
        problem, outputs = self.problem, math.prod(self.problem.data.outputs)
        if outputs > MOST_CLASSES:
            return 0
        share = (
            event_share(problem) / EVENTS_PER_PARAMETER
            if problem.loss.link == "logit"
            else PARAMETERS_PER_ROW
        )
        borne = max(share * self.count - problem.intercept, FEW_FEATURES)
        return int(min(borne, problem.rows - problem.intercept, MOST_FEATURES / outputs))

    def _flexible_terms_of(self, features: np.ndarray) -> np.ndarray:
        """All the features of the curves and interactions that have one of these."""
        design = self.design
        flexible = np.array([term.flexible for term in design.terms])
        term_of = np.repeat(np.arange(len(flexible)), np.diff(design.starts))
        return flexible[term_of] & np.isin(term_of, term_of[features])

    @property
    def _has_sandwich(self) -> bool:
        data = self.problem.data
        return has_likelihood(self.problem.loss) and not data.outputs and data.width <= MOST_FEATURES

    def _nearly_separated(self, result: Result) -> np.ndarray:
        """Features whose rows are fitted with so much certainty that little curvature is left to them."""
        problem, many = self.problem, self.problem.loss.link == "logit" and len(self.free) > FEW_FEATURES
        if problem.loss.link == "identity" or not (many or self._flexible_terms_of(self.free).any()):
            return np.zeros(len(self.exempt), bool)
        sandwich = Sandwich(problem, problem.point(result.x), self.mass, None)
        variances = sandwich.inverse_hessian.diagonal()[:-1]
        weak = variances * default_l2(problem, self.count) > LARGEST_ERROR**2
        return self._flexible_terms_of(weak) | (weak & many)

    def _weakened(self, result: Result) -> Self:
        """Effects that dwarf their prior would pass into the residuals, and bias the other terms.

        So a term's strength takes the step of Fellner and Schall (Wood and Fasiolo, 2017), if that lowers it.
        """
        problem, design = self.problem, self.design
        fixed = np.any(
            [self.reasons.get(reason, self.exempt) for reason in (TOO_MANY, ALIASED, SEPARATED)], 0
        )
        spans = zip(design.terms, itertools.starmap(slice, itertools.pairwise(design.starts)), strict=True)
        blocks = [own for term, own in spans if term.grouped and self.l2[own].all() and not fixed[own].any()]
        if not blocks:
            return self
        point = problem.point(result.x)
        degrees = Sandwich(problem, point, self.mass, None).effective_degrees
        pearson = Goodness(problem, point, self.mass, degrees.sum(), None).pearson * self.count / self.mass
        dispersion = 1.0 if problem.loss.link == "logit" else pearson / max(self.count - degrees.sum(), 1.0)
        least, l2 = LEAST_STRENGTH * default_l2(problem, self.count), self.l2.copy()
        for own in blocks:
            with np.errstate(all="ignore"):
                step = dispersion * degrees[own].sum() / np.square(result.coef[own]).sum() / self.count
            if max(step, least) < WORTH_A_FIT * l2[own][0]:
                l2[own] = max(step, least)
        return self if np.array_equal(l2, self.l2) else replace(self, problem=problem.with_penalty(l2, 0.0))

    def notes(self) -> list[str]:
        return [
            f"shrunk by l2 = {l2:.3g}, as {reason}: "
            + listing(list(self._names(features & (self.l2 == l2))), 10)
            for reason, features in self.reasons.items()
            for l2 in np.unique(self.l2[features])
        ]

    def _names(self, features: np.ndarray) -> Iterator[str]:
        """A term's own name stands for all its features."""
        design = self.design
        names = [*(own.column for own in design.encoders), *map(":".join, design.interactions)]
        for name, first, last in zip(names, design.starts, design.starts[1:], strict=False):
            if last - first > 1 and features[first:last].all():
                yield name
            else:
                yield from map(design.feature_name, (first + np.flatnonzero(features[first:last])).tolist())
