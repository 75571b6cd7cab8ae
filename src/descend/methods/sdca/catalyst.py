"""Catalyst around SDCA: the weight of the proximal term, and the momentum of its centre."""

import math

import numpy as np

from descend.kernels.vectors import agreement, blend
from descend.problems.linear import LinearProblem

WINDOW = 20  # epochs over which the rate of progress is judged
# The proximal term is this many times what one epoch could just solve: under l2 alone, and otherwise.
L2_SAFETY, SAFETY = 1.3, 2.0
# Without l2's curvature, more momentum than this outruns the one-epoch solves: under a constraint alone,
# and once the proximal term is scaled.
CONSTRAINED_MOMENTUM, SCALED_MOMENTUM = 0.5, 0.65
HARMLESS = 1e-3  # of the whole gap. Below this, growth in the rows' gaps is no reason to back off


class Catalyst:
    def __init__(
        self, problem: LinearProblem, modulus: float, smoothness: float, rows_per_thread: float
    ) -> None:
        """`smoothness` is the mean over the rows of curvature times squared norm."""
        self.modulus, self.smoothness, self.rows_per_thread = modulus, smoothness, rows_per_thread
        if problem.penalty.sparsifies:
            self.safety, self.most_momentum = SAFETY, 0.0
        elif not modulus:
            self.safety, self.most_momentum = SAFETY, CONSTRAINED_MOMENTUM
        else:
            # At a kink, one epoch's error builds up under any momentum.
            self.safety, self.most_momentum = L2_SAFETY, 1.0 if problem.loss.smooth else 0.0
        self.estimates: list[float] = []  # after each epoch, the least relative gap so far
        self._streak, self._least_row_gap = 0, math.inf

    @property
    def strength(self) -> float:
        """The l2 at which one epoch about solves the inner problem."""
        return max(self.modulus, self.safety * self.smoothness / self.rows_per_thread)

    def observe(self, smoothness: float, row_gap: float, objective: float) -> None:
        """Follow a smooth loss's curvature, and back off if the rows' gaps grow."""
        self.smoothness = max(smoothness, self.smoothness / 4)
        if len(self.estimates) > 2:
            if row_gap > 4 * self._least_row_gap:
                self.safety, self._streak, self._least_row_gap = 2 * self.safety, -1, row_gap
            harmless = max(HARMLESS * min(self.estimates[-1], 1.0), 1e-13) * objective
            self._least_row_gap = min(self._least_row_gap, max(row_gap, harmless))

    def forget_row_gaps(self) -> None:
        """Where the next will be larger for a known reason, which is not instability."""
        self._least_row_gap = math.inf

    def next_centre(self, theta: np.ndarray, last: np.ndarray, centre: np.ndarray) -> np.ndarray:
        """Momentum grows for as long as each step agrees with the gradient."""
        self._streak = 0 if agreement(theta, centre, last) < 0 else self._streak + 1
        root = math.sqrt(self.modulus / self.strength)
        momentum = min(self._streak / (self._streak + 3), (1 - root) / (1 + root), self.most_momentum)
        return blend(1 + momentum, theta, -momentum, last) if momentum else theta

    def start_afresh(self) -> None:
        """Once the proximal term is scaled, which leaves momentum less to do."""
        self.most_momentum = SCALED_MOMENTUM
        self.estimates = []
        self.forget_row_gaps()

    def fall(self, epochs: int = WINDOW) -> float:
        """By what factor the gap fell in the last epochs. Infinite if there have not been so many."""
        if len(self.estimates) <= epochs or not self.estimates[-1]:
            return math.inf
        return self.estimates[-1 - epochs] / self.estimates[-1]

    def is_hopeless(self, tol: float, epochs: float) -> bool:
        """Whether the gap is stuck at rounding, or at its recent rate more than so many epochs from tol."""
        if not tol or not (fall := self.fall()) < math.inf:
            return False
        now = self.estimates[-1]
        if fall <= 1 and now < 1e-12:
            return True
        return now > tol and math.log(now / tol) > epochs * max(math.log(fall) / WINDOW, 1e-9)


class FreeMomentum:
    """Nesterov's momentum for the proximal centre of free columns and the intercept, beside shrunk columns.

    Their proximal term never vanishes. Where shrunk levels can stand in for them, only l2 pulls against it.
    """

    def __init__(self, problem: LinearProblem) -> None:
        width = problem.data.width
        free = np.flatnonzero(np.logical_and(*problem.recession_directions).reshape(-1, width).all(axis=0))
        mixed = len(free) and problem.loss.smooth
        self.places = np.append(free, width) if mixed else free[:0]
        self._streak = 0

    def extrapolated(
        self, new: np.ndarray, theta: np.ndarray, last: np.ndarray, centre: np.ndarray
    ) -> np.ndarray:
        """The `new` centre with their entries replaced, after a step from `last` to theta about `centre`."""
        if not len(self.places):
            return new
        now, new = theta[self.places], new.copy()
        step = now - last[self.places]
        self._streak = 0 if np.vdot(now - centre[self.places], step) < 0 else self._streak + 1
        new[self.places] = now + self._streak / (self._streak + 3) * step
        return new
