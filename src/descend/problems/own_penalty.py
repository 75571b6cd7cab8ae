"""The `penalty` of a linear problem: a user's `Penalty`, or a ready `PenaltyTerm`."""

import math
from typing import Any

import numpy as np

from descend.numerics.rounding import EPSILON
from descend.penalties.custom_penalty import Penalty
from descend.penalties.penalty import PenaltyTerm
from descend.problems.layout import returned_array
from descend.problems.problem import BadReturn

SHORTEST_STEP = 1e-30  # in place of a step of 0, by which a user's prox might divide. float32 can hold it
# A prox is checked against points this share of the way towards its answers for these multiples of the step.
NEARBY, OTHER_STEPS = 1e-4, (0.01, 0.5, 2.0)
MISMATCH = 1e-12  # of the terms' size: a neighbour that does so much better is no effect of rounding


def given_penalty(given: Any, others: PenaltyTerm) -> PenaltyTerm:
    """With the l2 of `others`, which holds the problem's other keywords."""
    if not isinstance(given, Penalty | PenaltyTerm):
        raise TypeError(f"penalty must be a Penalty(value, prox), not {given!r:.80}")
    if not others.smooth:
        raise ValueError(
            f"penalty cannot be combined with {'l1' if others.sparsifies else 'a constraint'}, since the "
            "prox of a sum does not follow from its parts: write them as one Penalty"
        )
    return OwnPenalty(given, others.l2) if isinstance(given, Penalty) else given.with_more_l2(others.l2)


class OwnPenalty(PenaltyTerm):
    """l1 h(w) plus l2, for an h of which only the value and the prox are known. l1 is 1, except on a path.

    h need not be a norm: it may be negative, or infinite outside a set.
    """

    couples_outputs = True
    is_norm = False

    def __init__(self, given: Penalty, l2: Any) -> None:
        super().__init__(l2, 1.0)
        self.given, self.constrained = given, True
        self._findings: set[str] = set()  # shared with its copies at other strengths

    def __repr__(self) -> str:
        return f"{super().__repr__()}, penalty=Penalty(...)"

    @property
    def weights(self) -> dict[str, Any]:
        return {"l2": self.l2, "l1": 0.0}

    def nonsmooth_value(self, w: np.ndarray) -> float:
        value = float(returned_array("the penalty's value", self.given.value(w.copy()), ()))
        if math.isnan(value) and np.isfinite(w).all():
            raise BadReturn("the penalty's value returned NaN")
        return self.l1 * value if self.l1 else 0.0

    def prox(self, w: np.ndarray, step: Any) -> np.ndarray:
        """`metric` makes the entries of an array of steps equal."""
        step = max(self.l1 * float(np.max(step)), SHORTEST_STEP)
        found = returned_array("the penalty's prox", self.given.prox(w.copy(), step), w.shape, "coef")
        if np.isnan(found).any() and np.isfinite(w).all() and step < math.inf:
            raise BadReturn("the penalty's prox returned NaN")
        return found

    @property
    def why_no_conjugate(self) -> str:
        if not 0 < self.least_curvature == self.most_curvature:
            return "a Penalty gives no dual norm or conjugate, so a certificate needs one l2 for all columns"
        return next(iter(self._findings), "")

    def conjugate(self, v: np.ndarray) -> float:
        """With l2, the prox attains it (Moreau). A wrong prox would make it too small, so it is checked."""
        if self.why_no_conjugate or not np.isfinite(v).all():
            return math.inf
        x, step = v / self.l2, 1 / self.l2
        best = self.prox(x, step)
        ends = [self.prox(x, factor * step) for factor in OTHER_STEPS] + [x, 0 * x, 2 * best]
        neighbours = [self.prox(best + NEARBY * (end - best), 0.0) for end in ends]
        gains = [self.dot(v, w) - self.value(w) for w in (best, *neighbours)]
        size = self.dot(abs(v), abs(best)) + abs(gains[0])
        rounding = 8 * EPSILON * self.dot(v, x)  # the prox subtracts from x, which a weak l2 makes large
        if not math.isfinite(size):
            return math.inf
        if max(gains) > gains[0] + MISMATCH * size + rounding:
            self._findings.add("there is no certificate, because the penalty's prox does not match its value")
            return math.inf
        return max(gains) + rounding

    def dual_norms(self, v: np.ndarray) -> np.ndarray:
        raise ValueError("a Penalty does not say which strength leaves no model: pass a list of strengths")

    def dual_scale(self, v: np.ndarray) -> float:
        return 1.0
