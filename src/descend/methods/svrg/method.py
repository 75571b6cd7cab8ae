"""Stochastic variance-reduced gradient descent.

Problem: minimise the mean of n smooth terms f_i, plus a convex term that has a prox.
Update: an epoch takes the full gradient at a snapshot z, and then steps w+ = prox(w - a v) along
    v = grad f_i(w) - grad f_i(z) + grad f(z), for random i. `SVRGLoop` has the steps, and `epochs.py` the
    rest.
Assumptions: every term is convex and L-smooth, and the objective is strongly convex.
Guarantee: each epoch shrinks the expected suboptimality by a constant factor. See `guarantees.py`.
Source: Johnson and Zhang (2013), NIPS 26. With a prox and importance sampling: Xiao and Zhang (2014),
    arXiv:1403.4699.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from descend import theory
from descend.data.meter import Meter, spend
from descend.methods.newton.curvature import cheapest_hessian
from descend.methods.protocol import Iterate, Run
from descend.methods.sgd.method import has_random_terms, sgd_instead
from descend.methods.stochastic.compiled_loop import CompiledLoop, eager_batch_size, moves_every_column
from descend.methods.stochastic.draws import Draws
from descend.methods.stochastic.inner_loop import NO_AVERAGE, NUMPY_BATCHES, InnerLoop, NumPyLoop
from descend.methods.stochastic.metrics import DiagonalMetric, Metric, column_rates
from descend.methods.stochastic.oracle import StochasticOracle, oracle_for, require_smooth_sum
from descend.methods.stochastic.step_rules import AdaptiveStep, StepRule
from descend.methods.svrg import guarantees
from descend.methods.svrg.epochs import Extrapolation, SVRGEpochs
from descend.methods.svrg.hessian_metric import HESSIAN_BATCHES, HessianMetric, HessianStep, has_good_hessian
from descend.methods.svrg.katyusha import AdaptiveMomentum, CompiledKatyushaLoop, KatyushaLoop, WithMomentum
from descend.numerics.arguments import one_of, real, whole
from descend.problems.problem import Problem

SNAPSHOTS = ("last", "random", "average", "loopless")
SAMPLINGS = ("uniform", "importance", "shuffle")
PRECONDITIONERS = (False, True, "diagonal", "hessian")


class SVRGLoop(NumPyLoop):
    """The textbook's inner loop. Without a preconditioner, `prox_step` is prox(w - step * estimate)."""

    gradients_per_term = 2

    def advance(self, steps: np.ndarray, averaging: np.ndarray = NO_AVERAGE) -> None:
        snapshot = self.snapshot
        assert snapshot is not None
        for t, step in enumerate(steps.tolist()):
            gradient = self.draw()
            estimate = gradient(self.x) - gradient(snapshot.x) + snapshot.gradient
            self.record(estimate, averaging, t)
            self.x = self.metric.prox_step(self.x, estimate, step)


@dataclass(frozen=True)
class SVRG:
    """Each epoch takes the full gradient at a snapshot z, then steps along grad_i(w) - grad_i(z) + grad(z).

    step: a number; "theory", for the plain method with its theorem's settings; or "auto", which adapts
        the step, takes back an epoch that ascends, and picks the fastest of the other settings too.
    inner: the steps in an epoch. For "loopless" that is their mean.
    snapshot: the "last" iterate, a "random" one, their "average", or "loopless": any step may renew it.
    batch_size: the rows in a step.
    sampling: "uniform", "importance" (in proportion to the rows' smoothness), or "shuffle".
    precondition: for linear problems, step in the metric of the "hessian", on large batches, or scale
        the columns ("diagonal"). True takes the first of these that is affordable.
    momentum: accelerate each step, as Katyusha does. It pays where the condition number is far above the
        number of rows.
    """

    step: float | str = "auto"
    inner: int | None = None
    snapshot: str | None = None
    batch_size: int | None = None
    sampling: str | None = None
    precondition: bool | str | None = None
    momentum: bool = False
    name: ClassVar[str] = "svrg"

    def __post_init__(self) -> None:
        if isinstance(self.step, str):
            one_of("step, unless it is a number,", self.step, ("auto", "theory"))
        else:
            real("step", self.step, positive=True)
        for name in ("inner", "batch_size"):
            if getattr(self, name) is not None:
                whole(name, getattr(self, name))
        choices = {"snapshot": SNAPSHOTS, "sampling": SAMPLINGS, "precondition": PRECONDITIONERS}
        for name, allowed in choices.items():
            if getattr(self, name) is not None:
                one_of(name, getattr(self, name), allowed)
        one_of("momentum", self.momentum, (False, True))
        if self.step == "theory" and self.precondition:
            raise ValueError('step="theory" is for the plain method: drop precondition, or use step="auto"')
        if self.momentum and self.snapshot in ("random", "average"):
            raise ValueError(f'momentum needs snapshot="loopless" or "last", not {self.snapshot!r}')
        if self.momentum and self.precondition == "hessian":
            raise ValueError('momentum does not go with precondition="hessian": use "diagonal"')

    def iterates(self, problem: Problem, x: np.ndarray, run: Run) -> Iterator[Iterate]:
        oracle = oracle_for(problem, run, batch_size=self.batch_size)
        self._require_suitable(oracle)
        if self.step == "auto" and has_random_terms(problem, x):
            yield from sgd_instead(problem, x, run)
            return
        run.method = settings = self._filled_in(oracle)
        loop = settings._inner_loop(oracle)
        if self.step == "theory":
            settings = guarantees.by_theory(settings, loop, self.inner)
        run.method, run.promise = settings, guarantees.promise(settings, loop, x)
        if self.step == "auto":
            x = oracle.first_guess(x)
        with Meter().running():  # it is paid for after the history's first row
            snapshot = problem.evaluate(x)
        yield oracle.epoch_end(snapshot, 0, math.inf)
        spend(1)
        if isinstance(loop, WithMomentum):
            settings._set_momentum(loop, x)
        yield from SVRGEpochs(settings._rule(loop), snapshot).iterates()

    def _require_suitable(self, oracle: StochasticOracle) -> None:
        require_smooth_sum(oracle, "SVRG")
        if self.sampling == "importance" and not oracle.in_memory:
            raise ValueError('sampling="importance" needs a LinearProblem with rows in memory: use "uniform"')
        if self.precondition and not oracle.linear:
            raise ValueError("precondition needs a LinearProblem")
        if self.precondition == "hessian" and oracle.linear and cheapest_hessian(oracle.linear) == "sweeps":
            raise ValueError(
                'precondition="hessian" needs a matrix that would outgrow the data: use "diagonal"'
            )

    def _filled_in(self, oracle: StochasticOracle) -> "SVRG":
        """What the user has left open: the fastest settings for the step "auto", and else the papers' own."""
        auto, precondition = self.step == "auto", self.precondition or False
        if oracle.linear and (precondition is True or (self.precondition is None and auto)):
            large = not self.momentum and (precondition or not (self.batch_size or self.inner))
            precondition = "hessian" if large and has_good_hessian(oracle.linear) else "diagonal"
        if precondition == "hessian":
            usual_batch, usual_sampling = math.ceil(oracle.terms / HESSIAN_BATCHES), "shuffle"
        elif auto:
            usual_batch = self._least_batch(oracle)
            usual_sampling = "importance" if oracle.in_memory else "shuffle"
        else:
            usual_batch, usual_sampling = 1, "uniform"
        usual_snapshot = "average" if self.step == "theory" else "last"
        if self.momentum and not auto:
            usual_snapshot = "loopless"
        snapshot, sampling = self.snapshot or usual_snapshot, self.sampling or usual_sampling
        batch_size = self.batch_size or (1 if self.inner else usual_batch)
        passes = 1 if auto or precondition == "hessian" or snapshot == "loopless" else 2
        inner = self.inner or math.ceil(passes * oracle.terms / batch_size)
        return type(self)(self.step, inner, snapshot, batch_size, sampling, precondition, self.momentum)

    def _least_batch(self, oracle: StochasticOracle) -> int:
        """The fewest terms that outweigh what a step costs anyway."""
        if not (rows := oracle.compiled):
            return math.ceil(oracle.terms / NUMPY_BATCHES)
        return eager_batch_size(rows) if self.momentum or moves_every_column(rows) else 1

    def _inner_loop(self, oracle: StochasticOracle) -> InnerLoop:
        metric, linear, batch_size = Metric(oracle.problem), oracle.linear, self.batch_size or 1
        if linear and self.precondition == "hessian":
            metric = HessianMetric(linear, oracle.run)
        elif linear and self.precondition:
            metric = DiagonalMetric(linear, column_rates(linear))
        draws = Draws(oracle.terms, oracle.run.rng, shuffle=self.sampling == "shuffle")
        if self.sampling == "importance" and (rows := oracle.in_memory):
            draws.weigh(rows.sizes(metric.column_scaling()))
        if oracle.compiled and self.precondition != "hessian":
            compiled = CompiledKatyushaLoop if self.momentum else CompiledLoop
            return compiled(oracle.compiled, draws, batch_size, metric)
        return (KatyushaLoop if self.momentum else SVRGLoop)(oracle, draws, batch_size, metric)

    def _set_momentum(self, loop: WithMomentum, x: np.ndarray) -> None:
        """Under a plain fixed step it is Katyusha's, which the modulus of strong convexity asks for."""
        loop.drop_momentum(x)
        if self.step != "auto" and not self.precondition and (modulus := loop.oracle.likely_modulus):
            step, chance = float(self.step), 1 / (self.inner or 1)
            loop.modulus = modulus
            loop.theta1 = theory.katyusha_momentum(strong_convexity=modulus, step=step, probability=chance)

    def _rule(self, loop: InnerLoop) -> StepRule:
        if self.step != "auto":
            return StepRule(loop)
        importance = self.sampling == "importance"
        if self.momentum:
            return AdaptiveMomentum(loop, importance)
        if self.precondition == "hessian":
            return HessianStep(loop, importance)
        return (Extrapolation if self.snapshot == "last" else AdaptiveStep)(loop, importance)
