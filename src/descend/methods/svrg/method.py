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
from dataclasses import asdict, dataclass, replace
from typing import ClassVar

import numpy as np

from descend.data.meter import Meter, spend
from descend.methods.newton.curvature import cheapest_hessian
from descend.methods.protocol import Iterate, Run
from descend.methods.sgd.method import has_random_terms, sgd_instead
from descend.methods.stochastic.compiled_loop import CompiledLoop
from descend.methods.stochastic.draws import Draws
from descend.methods.stochastic.inner_loop import NO_AVERAGE, InnerLoop, NumPyLoop
from descend.methods.stochastic.metrics import DiagonalMetric, Metric, column_rates
from descend.methods.stochastic.oracle import StochasticOracle, oracle_for, require_smooth_sum
from descend.methods.svrg import guarantees
from descend.methods.svrg.epochs import SVRGEpochs
from descend.methods.svrg.hessian_metric import HessianMetric
from descend.methods.svrg.katyusha import CompiledKatyushaLoop, KatyushaLoop
from descend.methods.svrg.settings import Settings, filled_in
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
            estimate = gradient(self.w) - gradient(snapshot.x) + snapshot.gradient
            self.record(estimate, averaging, t)
            self.w = self.metric.prox_step(self.w, estimate, step)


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
            return sgd_instead(problem, x, run)
        settings = filled_in(oracle, **asdict(self))
        if self.step == "theory":
            settings = guarantees.by_theory(settings, oracle, keeps_inner=bool(self.inner))
        run.method, run.promise = replace(self, **asdict(settings)), guarantees.promise(settings, oracle, x)
        return self._epochs(settings, oracle, oracle.first_guess(x) if self.step == "auto" else x)

    def _epochs(self, settings: Settings, oracle: StochasticOracle, x: np.ndarray) -> Iterator[Iterate]:
        with Meter().running():  # it is paid for after the history's first row
            snapshot = oracle.problem.evaluate(x)
        yield oracle.epoch_end(snapshot, 0, math.inf)
        spend(1)
        yield from SVRGEpochs(_inner_loop(settings, oracle), settings, snapshot).iterates()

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


def _inner_loop(settings: Settings, oracle: StochasticOracle) -> InnerLoop:
    metric, linear = Metric(oracle.problem), oracle.linear
    if linear and settings.precondition == "hessian":
        metric = HessianMetric(linear, oracle.run)
    elif linear and settings.precondition:
        metric = DiagonalMetric(linear, column_rates(linear))
    draws = Draws(oracle.terms, oracle.run.rng, shuffle=settings.sampling == "shuffle")
    if oracle.in_memory and settings.sampling == "importance":
        draws.weigh(oracle.in_memory.sizes(metric.column_scaling()))
    if oracle.compiled and settings.compiles(oracle):
        compiled = CompiledKatyushaLoop if settings.momentum else CompiledLoop
        return compiled(oracle.compiled, draws, settings.batch_size, metric)
    return (KatyushaLoop if settings.momentum else SVRGLoop)(oracle, draws, settings.batch_size, metric)
