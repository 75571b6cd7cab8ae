"""Accelerated proximal stochastic dual coordinate ascent, for many sparse columns.

Problem: minimise sum p_i loss(y_i, x_i.w) + g(w), where g is the penalty and the constraint.

Update: each row has a dual value u_i, and w is the maximiser of v.w - g(w) at v = -sum p_i u_i x_i.
A step on row i solves u_i+ = loss'(y_i, x_i.w+) for that row alone, and updates v. An epoch visits every
row in shuffled order. Where l2 is too weak for that, each epoch works on the problem plus a proximal term
|w - centre|^2, whose centre then moves with momentum: this is Catalyst.

Assumptions: the loss is convex, and may have a kink.

Guarantee: none beforehand, since one epoch stands for each of Catalyst's solves. A duality gap ends it.

Sources: Shalev-Shwartz and Zhang (2016), Accelerated proximal stochastic dual coordinate ascent for
regularized loss minimization. Lin, Mairal and Harchaoui (2015), A universal catalyst for first-order
optimization.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from descend.certificate import dual_point
from descend.certificate.dual_point import Derivative, Given
from descend.data.meter import spend
from descend.linalg.costs import can_screen
from descend.methods.engine import Engine, LinearMethod, estimated_gap, loss_correlations, require_linear
from descend.methods.protocol import Iterate, Run
from descend.methods.sdca import slow_columns
from descend.methods.sdca.catalyst import Catalyst, FreeMomentum
from descend.methods.sdca.epochs import DualEpochs
from descend.methods.sdca.shrinking import DualMomentum, Shrinking
from descend.methods.working_set import WorkingSet
from descend.objective import UNKNOWN, LinearValue, added
from descend.problems.linear import LinearProblem
from descend.problems.problem import Problem

OPENING_EPOCHS = 7  # on all columns, before a working set is chosen
JUDGED_EVERY = 5  # epochs
# Under l1, progress is slow if the gap falls by less than this factor in so many epochs. Newton steps on the
# slowest columns then come as often.
SLOW_FALL, SLOW_EPOCHS = 10, 10
WEAK_L2 = 100  # the proximal term is scaled once it is this many times l2. Sooner, that saves no epochs
PROVED_EVERY = 50  # epochs: at a kink only the duals give a bound, and the budget may end at any time
CAUTION = 1.3  # on the extrapolated gap: the rate slows a little, and a proof that fails costs two passes


@dataclass(frozen=True)
class SDCA(LinearMethod):
    """Stochastic dual coordinate ascent, for linear problems in memory.

    Each shuffled epoch works on the problem plus a proximal term, whose centre then moves with momentum.
    That accelerates a weak l2, and lets l1, constraints and the intercept do without any.
    """

    name: ClassVar[str] = "sdca"

    def iterates(self, problem: Problem, x: np.ndarray, run: Run) -> Iterator[Iterate]:
        problem = require_linear(problem, "SDCA")
        if obstacle := why_not_sdca(problem):
            raise ValueError(f"SDCA {obstacle}: use Newton")
        engine = SDCAEngine(problem, run)
        if can_screen(problem):
            return WorkingSet(problem, run, SDCAEngine, (engine, OPENING_EPOCHS)).iterates(x)
        return engine.iterates(x)


def why_not_sdca(problem: LinearProblem) -> str:
    if not problem.data.in_memory:
        return "needs rows in this process's memory"
    if not problem.loss.compiled:
        return "needs a built-in loss"
    if problem.penalty.coordinates() is None:
        return "needs a penalty that acts on each coefficient alone"
    if problem.has_recession_direction and problem.penalty.absent:
        return "needs l2, l1 or a bounded constraint"
    return ""


class SDCAEngine(Engine):
    def __init__(self, problem: LinearProblem, run: Run, patience: float = math.inf) -> None:
        """It gives up as soon as it expects to need more passes than `patience`."""
        super().__init__(problem, run)
        self.data, run.method = problem.local_data, SDCA()
        # Most rows at a kink are set aside, so its epochs are short.
        self.patience = patience if problem.loss.smooth else 4 * patience
        self.rows = self.weighted = np.flatnonzero(self.data.whole.weights)
        self.gap_ratio = 1.0  # of the true gap to the rows' gaps as an epoch meets them
        self.row_gap = 0.0  # of the last epoch
        self.estimate = math.inf  # the least relative gap so far

    def iterates(self, x: np.ndarray) -> Iterator[Iterate]:
        problem, run = self.problem, self.run
        x, at, epochs = self._start(x)
        if at is not None:
            yield self.report(at, 0)
        smoothness = self._first_curvature() * epochs.duals.norms.sum() or 1.0
        catalyst = Catalyst(problem, epochs.modulus, smoothness, len(self.weighted) / epochs.threads)
        free_columns = FreeMomentum(problem)
        centre = theta = problem.point(x).theta
        momentum = None if problem.loss.smooth else DualMomentum(epochs)
        shrinks = problem.loss.straightens and not self.data.outputs
        shrinking = Shrinking(epochs, self.weighted) if shrinks else None
        visited = self.rows
        for epoch in itertools.count():
            if self.finished:
                return
            self._precondition(epochs, catalyst, epoch)
            if len(self.rows) > len(visited):  # those that were set aside bring their own gaps back
                catalyst.forget_row_gaps()
            visited, previous = self.rows, theta
            theta, (value, row_gap, smoothness) = epochs.run(visited, centre, catalyst.strength, run.rng)
            x = theta[: problem.shape[-1]].T
            # The objective only sets the gap's scale, so it need not be fresh.
            if epoch < 2 or epoch % JUDGED_EVERY == JUDGED_EVERY - 1 or not math.isfinite(row_gap):
                mean_loss = value if visited is self.weighted else epochs.loss_as_seen()
                objective = mean_loss + added(problem.penalty.value(problem.coefficients(x)))
            if problem.loss.smooth:
                catalyst.observe(smoothness, row_gap, objective)
            if shrinking:
                self.rows = shrinking.next_rows(visited, row_gap)
            at = self._judge(epochs, x, objective, self._extrapolated(abs(row_gap)), epoch)
            yield self.report(at, 1) if at else Iterate(x, 1, True, None, self.bound.value)
            if self.finished or (at and self.stationary):
                return

            catalyst.estimates.append(self.estimate)
            tol = float(np.min(self.goal(1.0)))
            if not math.isfinite(objective) or catalyst.is_hopeless(tol, self.patience):
                yield self.report(self._prove(x, epochs.duals.u), 0)
                return
            # While the proximal centre moves, so does the dual optimum, and momentum on u would mislead.
            if momentum and catalyst.strength == epochs.modulus and epoch % JUDGED_EVERY == JUDGED_EVERY - 1:
                momentum.leap()
            if catalyst.strength == epochs.modulus:  # only free columns have a proximal term
                centre = free_columns.extrapolated(theta, theta, previous, centre)
                continue
            moved = catalyst.next_centre(theta, previous, centre)
            centre = free_columns.extrapolated(moved, theta, previous, centre)
            if run.warm.weak_l1 and epoch % SLOW_EPOCHS == SLOW_EPOCHS - 1 and self.estimate < 0.3:
                columns, settled = slow_columns.settle(problem, theta, theta - previous)
                theta, centre = theta.copy(), centre.copy()
                theta[columns] = centre[columns] = settled
                catalyst.forget_row_gaps()  # u has yet to follow

    def _precondition(self, epochs: DualEpochs, catalyst: Catalyst, epoch: int) -> None:
        """Scale the proximal term where it dwarfs l2, and keep the rows' norms up to date."""
        problem, warm, sparse = self.problem, self.run.warm, self.problem.penalty.sparsifies
        if sparse:
            wanted = warm.weak_l1 or catalyst.fall(SLOW_EPOCHS) < SLOW_FALL
        else:
            wanted = catalyst.strength > WEAK_L2 * epochs.modulus
        # The norms depend on the proximal term's weight, so they are renewed at epochs 1, 2, 4, 8, ...
        stale = epoch.bit_count() == 1 and epochs.metric is not None and epochs.modulus > 0
        has_proximal_term = catalyst.strength > epochs.modulus
        possible = has_proximal_term and problem.loss.smooth and not problem.penalty.constrained
        if wanted and possible and epochs.metric is None:
            epochs.scale_proximal_term()
            catalyst.start_afresh()
            warm.weak_l1, stale = sparse, True
        if stale:
            catalyst.smoothness *= epochs.measure_rows(catalyst.strength)

    def _extrapolated(self, row_gap: float) -> float:
        """The rows' gaps were met before their steps, so by now they have fallen once more as they last did.

        That does not hold at a kink, or for the slowest problem of a batch.
        """
        before, self.row_gap = self.row_gap, row_gap
        steady = self.problem.loss.smooth and not self.problem.batch
        return row_gap * min(CAUTION * row_gap / before, 1.0) if steady and before else row_gap

    def _judge(
        self, epochs: DualEpochs, x: np.ndarray, objective: float, row_gap: float, epoch: int
    ) -> LinearValue | None:
        """Estimate the gap, and take the true one only if it may be small enough."""
        problem, allowed = self.problem, float(np.min(self.goal(objective)))
        if not problem.loss.smooth and epoch % PROVED_EVERY == PROVED_EVERY - 1:
            return self._prove(x, epochs.duals.u)
        if self.gap_ratio * row_gap > allowed and epoch % JUDGED_EVERY != JUDGED_EVERY - 1:
            return None
        penalty_gap = added(estimated_gap(problem, epochs.v[: problem.shape[-1]].T, x, objective))
        self.estimate = min(self.estimate, (self.gap_ratio * row_gap + penalty_gap) / (objective or 1.0))
        if not self.gap_ratio * row_gap + penalty_gap <= allowed:
            return None
        at, self.rows = self._prove(x, epochs.duals.u), self.weighted
        # In a batch, the problem that is furthest behind stands for all.
        gap = at.objective * float(np.max(1 - self.bound.value / np.maximum(at.objectives, 1e-300)))
        # Where there is no proof, it is the gradient that ends the run, so the next look comes sooner.
        gap = min(gap, (4 if self.bound.unprovable else 1e3) * allowed)
        self.gap_ratio = max(self.gap_ratio, (gap - penalty_gap) / (row_gap or 1.0))
        return at

    def _start(self, x: np.ndarray) -> tuple[np.ndarray, LinearValue | None, DualEpochs]:
        """The first point, its evaluation if it was worth one, and a dual point to go with it."""
        problem, data, warm, at = self.problem, self.data, self.run.warm, None
        guess = problem.first_guess(x)
        u, v = np.zeros(data.whole.offset.shape), np.zeros((data.width + 1, *data.outputs))
        if warm.dual is not None and warm.dual.shape == u.shape:
            u = warm.dual
            v = data.total(dual_point.correlations, Given(problem.loss, u))
        elif guess is None and problem.loss.smooth:
            at = problem.evaluate(x)
            u = data.for_each_row(Derivative(at.loss, at.loss, at.point).values)
            v = problem.point(loss_correlations(problem, at)).theta
            if self.plain_gap_closes(at):
                self.bound.consider_plain(at)
        warm.dual = u
        return x if guess is None else guess, at, DualEpochs(problem, data, u, v)

    def _first_curvature(self) -> float:
        problem, rows = self.problem, self.data.whole
        if problem.loss.curvature_bound:
            return problem.loss.curvature_bound
        z = rows.offset + problem.constant_fit()[..., -1]
        if problem.loss.smooth:
            return float(np.mean(rows.weights @ problem.loss.curvature(rows.y, z)))
        # A kink has none, so take a little less than that of a parabola through the typical loss.
        return 0.1 / (float(np.mean(rows.weights @ problem.loss.value(rows.y, z))) or 1.0)

    def _prove(self, x: np.ndarray, u: np.ndarray) -> LinearValue:
        """The gradient is taken only if u falls short, since the plain dual point may then do better."""
        problem, x = self.problem, np.ascontiguousarray(x)
        spend(1)
        objectives = problem.objectives(problem.point(x), x)
        self.bound.consider(Given(problem.loss, u.copy()), x)
        if not (problem.loss.smooth and np.any(objectives - self.bound.value > self.goal(objectives))):
            return LinearValue(x, added(objectives), UNKNOWN, objectives)
        at = problem.evaluate(x)
        if self.plain_gap_closes(at, slack=2):
            self.bound.consider_plain(at)
        return at
