"""The strengths that maximise the restricted likelihood (REML) of a quadratic model. No rows are read.

Block k has the prior w_k ~ N(0, noise / l2_k), where the noise is the dispersion over the total weight.
With H the model's Hessian and L the diagonal of l2, a column has 1 - l2 inverse(H)_jj effective degrees of
freedom. The likelihood is stationary where each block's add up to its `signal`, l2_k |w_k|^2 / noise.

Fellner and Schall's step divides l2_k by the ratio of the two, and crawls where a block has little signal.
Fisher scoring on the variances has the same fixed point, and reaches it in one step in a balanced design. Its
information is the average information of Gilmour, Thompson and Cullis (1995), which takes one solve a block.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from descend.data.block import Point
from descend.linalg.hessian import Hessian
from descend.objective import LinearObjective
from descend.penalties.elastic_net import ElasticNet
from descend.solve.laplace import determinant_gradient
from descend.solve.noise import Noise

# In the logarithm of a strength. The information is of no use further away.
LONGEST_STEP = 5.0
# A block with fewer degrees of freedom, and still less signal, has a variance of 0.
NO_DEGREES = 1e-4
# Likewise where probes estimate them, times the root of its columns: so few are lost in the probes' error.
NO_PROBED_DEGREES = 0.05
# Of degrees of freedom and of steps. Below it, their signs mean nothing.
ROUNDING = 1e-10
# Times its own curvature, a ridge that holds a coefficient still.
RIGID = 1e14
MOST_STEPS = 50
# A search that takes more steps is crawling over a flat likelihood, and may end at a step of so many standard
# errors. That share falls with an accuracy finer than the last figure.
FEW_STEPS, SLIGHT_STEP, USUAL_ACCURACY = 9, 0.2, 1e-3


@dataclass(frozen=True)
class QuadraticModel:
    """Of the loss at x. Coefficients that a bound or l1 has `held` stay there, and count for nothing."""

    hessian: Hessian
    x: np.ndarray
    point: Point
    gradient: np.ndarray
    held: np.ndarray
    blocks: np.ndarray  # each column's, or -1
    noise: Noise

    def penalise(self, l2: np.ndarray) -> None:
        hessian, objective = self.hessian, self.hessian.objective
        ridge = np.where(self.held, RIGID * (l2 + hessian.scale**-2), l2)
        if not np.array_equal(ridge, objective.coefficients(hessian.ridge[0])):
            hessian.penalise(smooth_part(objective, ridge))

    def solve(self, rhs: np.ndarray) -> np.ndarray:
        """For each row."""
        hessian = self.hessian
        return np.array(
            [hessian.uncentred(row) for row in hessian.factor.solve(hessian.centred_gradient(rhs))]
        )

    @cached_property
    def sizes(self) -> np.ndarray:
        return self.by_block(np.ones(len(self.blocks)))

    def by_block(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.blocks + 1, np.where(self.held, 0.0, values))[1:]


def smooth_part(objective: LinearObjective, l2: np.ndarray) -> LinearObjective:
    return LinearObjective(objective.data, objective.loss, ElasticNet(l2), objective.intercept)


class Estimate:
    """The model's minimiser under this l2, and what it says of each block."""

    def __init__(self, model: QuadraticModel, l2: np.ndarray) -> None:
        self.model, self.l2, width = model, l2, len(l2)
        model.penalise(l2)
        slope = model.gradient.copy()
        slope[:width] = np.where(model.held, 0.0, slope[:width] + l2 * model.x[:width])
        step = -model.solve(slope[None])[0]
        self.x = model.x + step
        self.gain = -float(slope @ step) / 2

        inverse = model.hessian.factor.inverse_diagonal().ravel()[:width]
        self.edf = np.where(model.held, 0.0, 1 - l2 * inverse)
        self.degrees = np.maximum(model.by_block(self.edf), 0.0)
        penalties = model.by_block(l2 * self.x[:width] ** 2)
        fall = 2 * self.gain + float(l2 @ (step[:width] * (model.x + self.x)[:width]))  # twice the loss's
        self.noise, self.noise_degrees = self._noise(fall, penalties.sum())
        self.signals = penalties / self.noise

    def _noise(self, fall: float, penalty: float) -> tuple[float, float]:
        """And its degrees of freedom, which are infinite where a step takes it as known."""
        noise, objective = self.model.noise, self.model.hessian.objective
        if noise.squares is None:
            return 1 / noise.mass, math.inf
        share_left = max(1 - fall / max(noise.working_squares, 1e-290), 1e-12)
        squares = max(share_left * noise.squares, 1e-290)
        left = max(noise.count - self.edf.sum() - objective.intercept, 1e-3)
        if not objective.loss.quadratic:
            return noise.pearson(squares, left, self.degrees.sum()), math.inf
        # The blocks' coefficients count as further residuals, which makes this the most likely value.
        degrees = left + self.degrees.sum()
        return (squares + penalty) / degrees, degrees

    @property
    def _is_probed(self) -> bool:
        return not getattr(self.model.hessian.factor, "exact_inverse", True)

    @cached_property
    def vanished(self) -> np.ndarray:
        fewest = NO_DEGREES + self._is_probed * NO_PROBED_DEGREES * self.model.sizes**0.5
        return np.maximum(self.degrees, self.signals) < fewest

    @cached_property
    def _responses(self) -> tuple[np.ndarray, np.ndarray]:
        """In a row for each block: its penalty's gradient, and how far that has moved x."""
        model, width = self.model, len(self.l2)
        members = (model.blocks == np.arange(len(self.degrees))[:, None]) & ~model.held
        pulls = np.zeros((len(members), len(self.x)))
        pulls[:, :width] = members * (self.l2 * self.x[:width])
        return pulls, model.solve(pulls)

    def x_after(self, step: np.ndarray) -> np.ndarray:
        """To first order."""
        return self.x - step @ self._responses[1]

    @cached_property
    def _average_information(self) -> np.ndarray:
        pulls, responses = self._responses
        return np.diag(self.signals) - pulls @ responses.T / self.noise

    @cached_property
    def information(self) -> np.ndarray:
        """Twice Fisher's, on the logarithms of the variances, with the noise taken as known."""
        return _expected(self._average_information, self.signals, self.degrees, self.model.sizes)

    def scoring_step(self, lowest: np.ndarray, reach: "Reach") -> np.ndarray:
        """In the logarithms of the strengths. It is taken in the variances themselves, which can leave 0."""
        model, scores = self.model, self.signals - self.degrees
        if model.noise.laplace:
            slopes = determinant_gradient(model.hessian.objective, model.point, model.solve)
            scores -= self._responses[1] @ slopes
        still = self.vanished & ((scores < ROUNDING) | self._is_probed)
        lower = np.where(still, 0.0, -LONGEST_STEP)
        upper = np.where(still, 0.0, np.minimum(-lowest, LONGEST_STEP))
        if self.noise_degrees == math.inf:
            return -reach.limited(_log_step(self.information, scores, lower, upper))
        # The noise is one more variance. It falls no further than the strengths may.
        lower = np.append(lower, lowest[~still].max(initial=-LONGEST_STEP))
        scores, upper = np.append(scores, -scores.sum()), np.append(upper, LONGEST_STEP)
        step = reach.limited(_log_step(self._joint_information(), scores, lower, upper))
        return np.where(still, 0.0, np.maximum(step[-1] - step[:-1], lowest))

    def _joint_information(self) -> np.ndarray:
        """With the noise last. A row of the average information adds up to its variance's signal."""
        signals, degrees = (
            np.append(own, max(self.noise_degrees - own.sum(), 0.0)) for own in (self.signals, self.degrees)
        )
        average = np.pad(self._average_information, (0, 1))
        average[-1, :-1] = average[:-1, -1] = self.signals - self._average_information.sum(axis=1)
        average[-1, -1] = signals[-1] - average[-1].sum()
        return _expected(average, signals, degrees, np.append(self.model.sizes, self.noise_degrees))


def _expected(average: np.ndarray, signals: np.ndarray, degrees: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The average information, had each block the size that its present variance leads one to expect."""
    excess = np.sqrt((signals + 1e-20) / (degrees + 1e-14))
    information = average / np.outer(excess, excess)
    # The true diagonal is at least four times this, which stands in where w is 0 or rounding prevails.
    least = degrees**2 / np.maximum(4 * sizes, 1) + 1e-30
    np.fill_diagonal(information, np.maximum(information.diagonal(), least))
    return information


def _log_step(
    information: np.ndarray, scores: np.ndarray, lower: np.ndarray, upper: np.ndarray
) -> np.ndarray:
    """The logarithms of the factors on the variances, within these bounds."""
    information = information + 1e-9 * np.diag(information.diagonal())  # two blocks may be the same
    return np.log1p(_best_within(information, scores, np.expm1(lower), np.expm1(upper)))


def _best_within(matrix: np.ndarray, rhs: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """Minimise x' matrix x / 2 - rhs' x in a box around 0, by an active-set method."""
    x, free = np.zeros(len(rhs)), lower < upper
    for _ in range(3 * len(rhs)):
        slopes, step = rhs - matrix @ x, np.zeros(len(rhs))
        step[free] = np.linalg.solve(matrix[np.ix_(free, free)], slopes[free])
        room = np.where(step != 0, (np.where(step > 0, upper, lower) - x) / step, np.inf)
        x = np.clip(x + min(room.min(), 1.0) * step, lower, upper)
        if room.min() < 1:
            free[room.argmin()] = False
            continue
        slopes = rhs - matrix @ x
        released = ~free & (slopes * (lower + upper - 2 * x) > 0)
        if not released.any():
            break
        free[released.argmax()] = True
    return x


class Reach:
    """Bounds on the steps of several variables. One is halved where steps swing without settling."""

    def __init__(self, longest: float) -> None:
        self.longest = longest
        self.bound: Any = longest
        self.last: Any = 0.0

    def limited(self, step: np.ndarray) -> np.ndarray:
        swings = (step * self.last < -np.square(self.last) / 2) & (np.abs(self.last) > ROUNDING)
        halved = np.minimum(self.bound, np.maximum(abs(step), abs(self.last))) / 2
        self.bound = np.where(swings, halved, self.bound)
        self.last = np.clip(step, -self.bound, self.bound)
        self.bound = np.minimum(np.where(~swings & (self.last != step), 1.5, 1.0) * self.bound, self.longest)
        return self.last


def scaled(l2: np.ndarray, blocks: np.ndarray, step: np.ndarray) -> np.ndarray:
    """With each block's strength moved by this step in its logarithm."""
    return l2 * np.exp(np.append(step, 0.0))[blocks]


def best_strengths(
    model: QuadraticModel, l2: np.ndarray, lowest: np.ndarray, accuracy: float
) -> tuple[Estimate, np.ndarray, np.ndarray]:
    """The last estimate, the move to it in the logarithms of the strengths, and the next step.

    The move is at least `lowest`, and the step within `accuracy`. A search that crawls ends with no step.
    """
    moved, reach = np.zeros(len(lowest)), Reach(LONGEST_STEP)
    slight = SLIGHT_STEP * min(accuracy / USUAL_ACCURACY, 1.0)
    for count in range(MOST_STEPS):
        estimate = Estimate(model, scaled(l2, model.blocks, moved))
        step = estimate.scoring_step(np.minimum(lowest - moved, 0.0), reach)
        if not abs(step).max() > accuracy:
            return estimate, moved, step
        moved = moved + step
        errors = np.maximum(estimate.information.diagonal() / 2, 1.0) ** -0.5
        if count >= FEW_STEPS and (abs(step) < slight * errors).all():
            break
    return estimate, moved - step, 0 * step
