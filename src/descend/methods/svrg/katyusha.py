"""SVRG with momentum: loopless Katyusha.

Problem: that of SVRG.
Update: `KatyushaLoop.advance`. It is Nesterov's method on SVRG's estimate, with each point pulled half of the
    way back to the snapshot, so that momentum does not add up the noise.
Assumptions and guarantee: `theory.katyusha_bound`. Where SVRG needs n + kappa gradients of terms for each
    digit, it needs n + sqrt(n kappa).
Source: Kovalev, Horvath and Richtarik (2019), arXiv:1901.08689, after Allen-Zhu's Katyusha. With a prox and
    any sampling: Qian, Qu and Richtarik (2019), arXiv:1906.01481.
"""

from typing import Any

import numpy as np

from descend.kernels.katyusha_steps import Sequences, katyusha_steps
from descend.kernels.updates import Eager, Steps
from descend.methods.stochastic.compiled_loop import CompiledLoop
from descend.methods.stochastic.inner_loop import NO_AVERAGE, InnerLoop, NumPyLoop
from descend.methods.stochastic.step_rules import AdaptiveStep
from descend.objective import Evaluation

THETA2 = 0.5  # the snapshot's weight, as in the papers
# Without a modulus, Katyusha's weight after k epochs is c / (k + 2c). Allen-Zhu has c = 2. More friction
# overshoots less often.
FRICTION = 3
KATYUSHA_SCALE = 0.5  # on the smoothness of `AdaptiveStep`, which has a margin, this is the theorem's 1/(3L)
KATYUSHA_GROWTH = 1.1  # slow, since a step that is too long shows only some epochs later


class WithMomentum(InnerLoop):
    """An inner loop whose `x` is the papers' y. Their z runs ahead of it, and outlasts the epoch."""

    theta1: float  # z's weight: the less, the more momentum
    modulus = 0.0  # of strong convexity, which draws z back
    age = 0  # in epochs, of the momentum. Without a modulus, it sets theta1
    z: np.ndarray

    def drop_momentum(self, x: np.ndarray) -> None:
        self.z = x

    def start(self, x: np.ndarray, snapshot: Evaluation | None = None) -> None:
        if not self.modulus:
            self.theta1 = FRICTION / (self.age + 2 * FRICTION)
        self.age += 1
        super().start(x, snapshot)


class KatyushaLoop(WithMomentum, NumPyLoop):
    gradients_per_term = 2

    def advance(self, steps: np.ndarray, averaging: np.ndarray = NO_AVERAGE) -> None:
        snapshot, theta1 = self.snapshot, self.theta1
        assert snapshot is not None
        for t, step in enumerate(steps.tolist()):
            y = self.x
            x = theta1 * self.z + THETA2 * snapshot.x + (1 - theta1 - THETA2) * y
            gradient = self.draw()
            estimate = gradient(x) - gradient(snapshot.x) + snapshot.gradient
            self.record(estimate, averaging, t)
            long_step = step / (theta1 + step * self.modulus)
            z = self.metric.prox_step(self.z - long_step * self.modulus * (self.z - x), estimate, long_step)
            self.x, self.z = x + theta1 * (z - self.z), z


class CompiledKatyushaLoop(WithMomentum, CompiledLoop):
    def _cheapest_updates(self, entries: float) -> tuple[Eager, float]:
        return self._eager(entries)

    def drop_momentum(self, x: np.ndarray) -> None:
        self.z = self.problem.point(x).theta

    def start(self, x: np.ndarray, snapshot: Evaluation | None = None) -> None:
        super().start(x, snapshot)
        assert snapshot is not None
        self._points = self.problem.point(snapshot.x).theta, np.empty_like(self.z), np.zeros_like(self.z)

    def call_kernel(self, matrix: Any, labels: Any, u: np.ndarray, rows: np.ndarray, steps: Steps) -> None:
        own = Sequences(self.z, *self._points, self.theta1, THETA2, self.modulus)
        katyusha_steps(matrix, self.problem.loss, labels, u, self.updates, steps, own, np.empty(self.classes))


class AdaptiveMomentum(AdaptiveStep):
    """Adaptive restart: the momentum grows until an epoch ascends, and then restarts at half its age.

    With momentum an epoch's gain says little about its step, so that grows only until the first ascent.
    """

    loop: WithMomentum
    scale, _grows, _descents = KATYUSHA_SCALE, True, 0

    def after_descent(self, before: Evaluation, after: Evaluation) -> None:
        self._descents += 1
        if self._grows and self.growth(before, after) > 1:
            self.scale *= KATYUSHA_GROWTH

    def after_ascent(self, before: Evaluation, after: Evaluation | None) -> Evaluation:
        if self.scale > KATYUSHA_SCALE:
            super().after_ascent(before, after)
            self.scale, self._grows = max(self.scale, KATYUSHA_SCALE), False
        elif self._descents < 2:  # too soon for momentum to be the cause
            super().after_ascent(before, after)
        self._descents = 0
        self.loop.age //= 2
        self.loop.drop_momentum(before.x)
        return before
