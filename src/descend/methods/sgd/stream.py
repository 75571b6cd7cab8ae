"""SGD on a stream of batches, for a linear model: FTRL-Proximal, with steps in each column's own units.

Problem: minimise the expected loss of a linear model plus an elastic net, seeing each row once.
Update: after t rows, w minimises the sum of their losses' tangents, t times the penalty, and proximal terms
    whose weights add up to 1 / rate. Without a penalty that is w+ = w - rate g. A column's rate is AdaGrad's,
    for the distance of one unit of the margin at its largest entry so far. A skewed column's coefficient lies
    far beyond that, so its own size is the distance where that is more, and in least squares the rate is at
    least 1 / the Hessian's diagonal. No step carries a regression past its row's target.
    Columns that lie far from 0 are centred. The model is an average of the iterates. While `drift.py`
    finds that the stream has drifted, past rows lose weight.
Assumptions: the loss is convex, and the rows come in no particular order but that of a drift.
Guarantee: none is reported, and a stream has no certificate.
Source: McMahan et al. (2013), "Ad click prediction: a view from the trenches". The units are those of Ross,
    Mineiro and Langford (2013), arXiv:1305.6646, and the growing distance is that of Ivgi, Hinder and Carmon
    (2023), arXiv:2302.12022.
"""

import copy
from functools import cached_property
from typing import Any

import numpy as np

from descend.data.matrix import MemoryMatrix
from descend.kernels.ftrl_steps import INVERSE_RATE, LINEAR, MASS, PEAK, Row, State, blend_into, ftrl_steps
from descend.kernels.lanes import aligned_zeros
from descend.kernels.threads import LARGEST_SHARE
from descend.losses.loss_term import LossTerm
from descend.methods.sgd.drift import DriftTest
from descend.penalties.penalty import Coordinates

# In units of the margin. Sparse text does best with more, and nearly noiseless regression with less.
STEP = 1.5
SURVEYED_ROWS = 1000  # the batches up to here settle the columns' centres and the targets' unit
AVERAGING_POWER = 4  # the first t rows weigh t^4 in the average, which so forgets the start
# A point of the average costs every column, and some calls of Python. So between two points come this share
# of the rows in memory, within these limits, and at least so many entries for each column.
RUN_SHARE, RUN_ROWS, RUN_ENTRIES = 1 / 16, (200, 1000), 4
KEPT_SHARE = 1 / 8  # of the past rows' weight, each time that a drift is found
MEDIAN_TO_DEVIATION = 1.5  # for normal targets


class Stream:
    def __init__(self, width: int, outputs: int, intercept: bool, rng: np.random.Generator) -> None:
        self.rng, self.rows = rng, 0
        self.state = State(
            coefficients=aligned_zeros(width * outputs, 4).reshape(width, outputs, 4),
            intercepts=np.zeros((outputs, 2)),
            sums=np.zeros(2),
            centred=np.arange(0),
            centres=np.zeros(0),
            threshold=0.0,
            curvature=0.0,
            has_intercept=intercept,
        )
        self.unit = 0.0  # of the targets of a regression, once they have varied
        self._targets = np.zeros(0)
        self._moments: np.ndarray | float = 0.0
        self._average, self._averaged_rows, self._averaged_mass = np.zeros((outputs, width + 1)), 0, 0.0
        self._places = np.zeros((2, width), np.uint32)

    def learn(
        self,
        X: Any,
        y: np.ndarray,
        weights: np.ndarray,
        loss: LossTerm,
        penalty: Coordinates,
        shuffle: bool,
        forgets: bool,
    ) -> None:
        """X is finite, and y has a column for each output, or one of class numbers for a loss per class.

        The weights have a column for each output. They scale the losses and not the penalty.
        """
        matrix, order = MemoryMatrix.of(X), np.flatnonzero(weights.any(axis=1))
        if not len(order):
            return
        mass = len(y) / len(order)  # rows without weight take no step, but bring their share of the penalty
        self._prepare_for_change()
        if loss.quadratic and not self.rows:
            self.state = self.state._replace(diagonal=np.zeros(matrix.width))
        self.state = self.state._replace(
            threshold=float(penalty.threshold), curvature=float(penalty.curvature)
        )
        if self.rows < SURVEYED_ROWS and self.state.has_intercept:
            self._find_centres(matrix.take(order))
        if not loss.classifies and (self.rows < SURVEYED_ROWS or not self.unit):
            self._find_unit(y[order, 0], loss)
        if shuffle:
            self.rng.shuffle(order)
        row, step, entries = self._room(matrix), STEP * (self.unit or 1.0), 1 + matrix.entries / len(y)
        most = 1 + int(LARGEST_SHARE / (entries * len(self._average)))  # in one call, so that Ctrl-C is seen
        untested = forgets
        while len(order):
            if untested and self._drift.finds_drift(matrix, order, y, weights, loss):
                self._forget()
            usual = min(max(RUN_SHARE * self._averaged_mass, RUN_ROWS[0]), RUN_ROWS[1])
            run = max(usual, RUN_ENTRIES * matrix.width / entries)
            due = max(self._averaged_rows + int(run) - self.rows, 1)
            rows, order = order[: min(due, most)], order[min(due, most) :]
            labels = y[rows], weights[rows], mass, not loss.classifies
            ftrl_steps(matrix.take(rows).rows, loss, labels, self.state, step, row)
            self.rows += len(rows)
            untested = forgets and len(rows) == due
            if len(rows) == due:
                blend_into(self._average, self.state, self._share)
                self._averaged_rows, self._averaged_mass = self.rows, self.state.sums[MASS]
            if untested:
                self._drift.compare(self._average, self._iterate())

    @cached_property
    def _drift(self) -> DriftTest:
        return DriftTest()

    def _forget(self) -> None:
        """The iterate stays where it is. Its steps lengthen, and the average follows it sooner."""
        state = self.state
        for sums in (state.coefficients[..., :PEAK], state.intercepts[:, 1], state.sums, state.diagonal):
            sums *= KEPT_SHARE
        self._averaged_mass *= KEPT_SHARE

    @cached_property
    def model(self) -> np.ndarray:
        """A row for each output, of its coefficients and then its intercept. It costs every column."""
        state, model = self.state, self._average.copy()
        blend_into(model, state, self._share)
        if state.threshold:  # an average alone would lose the iterate's zeros
            dropped = model[:, :-1] * (self._iterate()[:, :-1] == 0)
            model -= np.column_stack([dropped, -dropped[:, state.centred] @ state.centres])
        return model

    def move_to(self, model: np.ndarray) -> None:
        """Go on from another model, with the rates that the rows so far have set."""
        self._prepare_for_change()
        state, w, mass = self.state, model[:, :-1].T, self.state.sums[MASS]
        curvatures = state.coefficients[..., INVERSE_RATE] + mass * state.curvature
        state.coefficients[..., LINEAR] = -w * curvatures - np.sign(w) * mass * state.threshold
        state.intercepts[:, 0] = model[:, -1] + state.centres @ w[state.centred]
        self._average[...], self._averaged_rows, self._averaged_mass = model, self.rows, mass
        self._drift = DriftTest()

    @property
    def _share(self) -> float:
        """The iterate's, in the average."""
        return 1 - (self._averaged_mass / (self.state.sums[MASS] or 1.0)) ** AVERAGING_POWER

    def _iterate(self) -> np.ndarray:
        iterate = np.zeros(self._average.shape)
        blend_into(iterate, self.state, 1.0)
        return iterate

    def _prepare_for_change(self) -> None:
        self.__dict__.pop("model", None)
        if not self.state.coefficients.flags.writeable:  # loaded from a memory map
            self.__dict__.update(copy.deepcopy(self.__dict__))

    def _room(self, matrix: MemoryMatrix) -> Row:
        longest = len(self.state.centred) + int((matrix.rows.stops - matrix.rows.starts).max())
        outputs, (places, columns) = len(self._average), self._places
        kept, coefficients = np.empty((outputs, 4, longest)), np.empty((outputs, longest))
        return Row(
            places, columns, np.empty(longest), kept, coefficients, np.empty(longest), np.empty(outputs)
        )

    def _find_centres(self, matrix: MemoryMatrix) -> None:
        """Of the columns whose mean exceeds their deviation. Most of their entries are stored in any case."""
        moments = self._moments + np.array(matrix.moments(np.ones(len(matrix))))
        self._moments = moments if self.rows + len(matrix) < SURVEYED_ROWS else 0.0
        means, mean_squares = moments[:, :-1] / moments[0, -1]
        centred, iterate = np.flatnonzero(2 * means**2 > mean_squares), self._iterate()
        self.state = self.state._replace(centred=centred, centres=means[centred])
        self.state.intercepts[:, 0] = iterate[:, -1] + iterate[:, centred] @ means[centred]

    def _find_unit(self, y: np.ndarray, loss: LossTerm) -> None:
        """The targets' deviation. A loss that resists outliers gets one that does too."""
        self._targets = np.append(self._targets[-SURVEYED_ROWS:], y)
        resistant = not loss.quadratic
        middle = (np.median if resistant else np.mean)(self._targets) * self.state.has_intercept
        distances = np.abs(self._targets - middle)
        robust = MEDIAN_TO_DEVIATION * np.median(distances) if resistant else 0.0
        varied = np.ptp(self._targets) or not self.state.has_intercept
        self.unit = float(robust or np.sqrt(np.mean(distances**2))) if varied else 0.0
        if not self.rows:
            self.state.intercepts[:, 0] = middle
        if self.unit and self.rows + len(y) >= SURVEYED_ROWS:
            self._targets = np.zeros(0)
