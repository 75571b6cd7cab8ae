"""The default penalty of a table: a term that the data determine is free, and any other is shrunk by l2."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from descend.files.wording import listing
from descend.modelling.estimability import aliased, separated
from descend.modelling.penalty import default_l2
from descend.modelling.preparation.table import TablePreparation
from descend.problems.linear import LinearProblem
from descend.solve.history import Row
from descend.solve.result import Result, Status

# A proof for free coefficients needs a matrix with a side for each, and softmax one for each pair of classes.
MOST_FREE, MOST_CLASSES = 1000, 20
# So few parameters are fitted as in a textbook, however few the rows.
FEW_PARAMETERS = 10
# Beyond this many parameters a row, the error of least squares on new rows is over four times the noise.
PARAMETERS_PER_ROW = 0.75
# With fewer, logistic coefficients are biased and their intervals too narrow.
EVENTS_PER_PARAMETER = 5
# In passes. Most fits with a best point have ended by then, and the others take about 170 to give up.
FIRST_LOOK = 20

TOO_MANY = "more columns than the rows bear"
ALIASED, SEPARATED = "repeats of earlier columns", "columns that separate the outcomes"
MARGIN, UNPROVED = "a margin classifier needs", "columns that allow no proof when free"


@dataclass(frozen=True)
class Shrinkage:
    """`problem` has the penalty. `reasons` marks, for each reason, the features that it shrinks."""

    problem: LinearProblem
    preparation: TablePreparation
    count: float  # of the rows, where weights and trials repeat them
    exempt: np.ndarray  # the features that the user wants free
    reasons: Mapping[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def before_fitting(
        cls,
        problem: LinearProblem,
        preparation: TablePreparation,
        exempt: Collection[str],
        shrunk: Mapping[str, list[str]],
        count: float,
    ) -> Self:
        """All that can be told without a fit. `shrunk` has the columns whose own terms give a reason."""
        found = cls(problem, preparation, count, preparation.features_of(exempt))
        if problem.loss.classifies and problem.loss.link == "identity":
            return found._with(MARGIN, found.free)
        columns = {encoder.column for encoder in preparation.encoders}
        for reason, own in shrunk.items():
            found = found._with(reason, ~preparation.features_of(columns.difference(own)))
        found = found._with(TOO_MANY, found._widest())
        return found._with(ALIASED, aliased(problem, found.free)) if len(found.free) else found

    def after_fitting(self, result: Result) -> Self:
        """With what this fit shows to be undetermined too. It is the same object if there is nothing."""
        if not len(self.free) or not np.isfinite(result.x).all():
            return self
        found = self._with(SEPARATED, separated(self.problem, result.x, self.free))
        if (
            found is self
            and result.status in (Status.STATIONARY, Status.STALLED)
            and self.problem.loss.has_conjugate
        ):
            return self._with(UNPROVED, self.free)
        return found

    def watcher(self) -> Callable[[Row], bool]:
        """A callback that ends a fit once it shows separation, as it would go on for long and in vain."""
        due = FIRST_LOOK

        def shows_separation(row: Row) -> bool:
            nonlocal due
            if row["passes"] < due or not len(self.free):
                return False
            due *= 2
            return not self.exempt[separated(self.problem, row["x"], self.free)].all()

        return shows_separation

    @property
    def shrunk(self) -> np.ndarray:
        return np.any([np.zeros(len(self.exempt), bool), *self.reasons.values()], axis=0)

    @property
    def free(self) -> np.ndarray:
        return np.flatnonzero(~self.shrunk)

    def _with(self, reason: str, features: np.ndarray) -> Self:
        added = np.zeros(len(self.exempt), bool)
        added[features] = True
        added &= ~(self.shrunk | self.exempt)
        if not added.any():
            return self
        l2 = np.max(self.problem.l2) or default_l2(self.problem, self.count)
        return replace(
            self,
            problem=self.problem.with_penalty(l2 * (self.shrunk | added), 0.0),
            reasons={**self.reasons, reason: added | self.reasons.get(reason, False)},
        )

    def _widest(self) -> np.ndarray:
        """The features of the widest terms, without which the rows bear the rest."""
        sizes = np.diff(self.preparation.starts)
        widths = np.where(self.exempt, 0, np.repeat(sizes, sizes))
        ordered = np.sort(widths[self.free])
        most = self._most_parameters() - self.problem.intercept
        return widths >= ordered[max(most, 0)] if len(ordered) > max(most, 0) else np.zeros(len(widths), bool)

    def _most_parameters(self) -> int:
        """For each output."""
        problem, outputs = self.problem, math.prod(self.problem.data.outputs)
        if outputs > MOST_CLASSES:
            return 0
        borne = PARAMETERS_PER_ROW * self.count
        if problem.loss.link == "logit":
            borne = self.count * _event_share(problem) / EVENTS_PER_PARAMETER
        return int(min(max(borne, FEW_PARAMETERS), problem.rows, MOST_FREE / outputs + 1))

    def notes(self) -> list[str]:
        l2 = np.max(self.problem.l2)
        return [
            f"shrunk by l2 = {l2:.3g}, as {reason}: {listing(list(self._names(features)), 10)}"
            for reason, features in self.reasons.items()
        ]

    def _names(self, features: np.ndarray) -> Iterator[str]:
        """A term's own name stands for all its features."""
        preparation = self.preparation
        names = [
            *(encoder.column for encoder in preparation.encoders),
            *map(":".join, preparation.interactions),
        ]
        for name, first, last in zip(names, preparation.starts, preparation.starts[1:], strict=False):
            if last - first > 1 and features[first:last].all():
                yield name
            else:
                yield from map(
                    preparation.feature_name, (first + np.flatnonzero(features[first:last])).tolist()
                )


def _event_share(problem: LinearProblem) -> float:
    """The mean share of the outcomes other than the commonest."""
    intercepts = np.atleast_1d(problem.best_intercept())
    odds = np.exp(intercepts)
    shares = odds / odds.sum() if problem.loss.per_class else odds / (1 + odds)
    if len(shares) == 1:
        shares = np.append(shares, 1 - shares)
    return float((1 - shares.max()) / (len(shares) - 1))
