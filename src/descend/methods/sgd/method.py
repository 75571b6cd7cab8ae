"""Stochastic (sub)gradient descent.

Problem: minimise a mean of terms or an expectation, which may have kinks, plus a convex term that has a prox.
Update: w+ = prox(w - a g), where g is the (sub)gradient of a random batch. `SGDLoop` has it.
Assumptions: g is unbiased, with a mean square of at most B^2, and the objective is convex or smooth.
Guarantee: the average of K iterates is within Br / sqrt(K) of the optimum, or 2B^2 / (mK) if the objective is
    m-strongly convex. See `schedules.py`.
Source: Robbins and Monro (1951). The average is Polyak and Juditsky's (1992).
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from descend.methods.protocol import Iterate, Promise, Run
from descend.methods.sgd.adaptive_step import AdaptiveStep
from descend.methods.sgd.constants import run_constants
from descend.methods.sgd.epochs import SGDEpochs
from descend.methods.sgd.loops import CompiledSGDLoop, MeasuringLoop
from descend.methods.sgd.running_metric import RunningMetric
from descend.methods.sgd.schedules import DECAYING, Scheduler
from descend.methods.stochastic.draws import Draws
from descend.methods.stochastic.inner_loop import NO_AVERAGE, NUMPY_BATCHES, NumPyLoop
from descend.methods.stochastic.metrics import DiagonalMetric, Metric, column_rates
from descend.methods.stochastic.oracle import StochasticOracle, oracle_for
from descend.problems.problem import Problem
from descend.terms.arguments import one_of, real, whole

SCHEDULES = ("auto", "constant", *DECAYING, "adaptive")
OUTPUTS = ("average", "best", "last")


class SGDLoop(MeasuringLoop, NumPyLoop):
    """The textbook's loop. Without a preconditioner, `prox_step` is prox(w - step * gradient)."""

    def advance(self, steps: np.ndarray, averaging: np.ndarray = NO_AVERAGE) -> None:
        for t, step in enumerate(steps.tolist()):
            gradient = self.draw()(self.w)
            self.record(gradient, averaging, t)
            longest = self.distance / math.sqrt(self.squared_gradients or 1.0)
            self.w = self.metric.prox_step(self.w, gradient, min(step, longest))

    def record(self, estimate: np.ndarray, averaging: np.ndarray, t: int) -> None:
        super().record(estimate, averaging, t)
        self.metric.learn(estimate)
        if self.measuring:
            self.squared_gradients += float(np.vdot(estimate, self.metric.scaling(estimate) * estimate))


@dataclass(frozen=True)
class SGD:
    """Steps along the (sub)gradient of a random batch, each followed by the prox or the projection.

    step: a number; a function of the step's number k, from 1; a theorem's schedule ("constant", which is
        fitted to the budget, "1/mk" or "2/m(k+1)"); or "adaptive", which needs no constants.
        "auto" takes the schedule whose theorem fits, and else adapts.
    batch_size: the rows, or samples, in a step.
    output: the "average" of the iterates, the "last", or the "best" of those two at each check.
        The average is uniform under a constant step, and else has the weights k.
    noise: the standard deviation of white noise that is added to each row drawn or, on a custom
        objective, to the point where a gradient is taken. The run then minimises a smoothed objective.
    precondition: give each coordinate steps in its own units. They come from a linear problem's columns,
        and else from the gradients so far. "auto" then adapts.
    """

    step: float | str | Callable[[int], float] = "auto"
    batch_size: int = 1
    output: str | None = None
    noise: float = 0.0
    precondition: bool = False
    name: ClassVar[str] = "sgd"

    def __post_init__(self) -> None:
        if isinstance(self.step, str):
            one_of("step, unless it is a number or a function,", self.step, SCHEDULES)
        elif not callable(self.step):
            real("step", self.step, positive=True)
        whole("batch_size", self.batch_size)
        real("noise", self.noise)
        if self.output is not None:
            one_of("output", self.output, OUTPUTS)
        one_of("precondition", self.precondition, (False, True))
        if self.precondition and self.step in ("constant", *DECAYING):
            raise ValueError(
                f'step="{self.step}" is for the plain method: drop precondition, or use step="auto"'
            )

    def iterates(self, problem: Problem, x: np.ndarray, run: Run) -> Iterator[Iterate]:
        oracle = oracle_for(problem, run, self.noise)
        if self.output == "best" and not problem.has_value:
            raise ValueError('output="best" needs the objective\'s value: give one, or use "average"')
        # Unless it is a mean of many terms, a random objective's best value is mostly luck.
        is_random = problem.is_random(x, gradient=bool(problem.rows))
        unsure = (is_random and not problem.rows) or not problem.has_value
        known, share = run_constants(oracle, x), self.batch_size / oracle.terms
        scheduler = Scheduler(known, self.batch_size, min(run.max_steps, run.passes_left / share), share)
        has_theorems = not (self.noise or self.precondition)
        schedule = scheduler.named(self.step if has_theorems or self.step != "auto" else "adaptive")
        output = self.output or ("average" if known.convex or self.noise or unsure else "best")
        run.method, run.returns_last = replace(self, step=schedule.step, output=output), output != "best"
        run.promise = self._promise(schedule.promise, output)
        yield Iterate(x, 0)
        loop = self._inner_loop(oracle, x)
        loop.start(x)
        lengths = schedule.lengths or AdaptiveStep(loop, known).lengths
        yield from SGDEpochs(loop, lengths, output, schedule.uniform).iterates()

    def _promise(self, promise: Promise | str, output: str) -> Promise | str:
        if self.noise:
            return "with noise, the steps minimise a smoothed objective"
        if self.precondition:
            return "the theorems do not cover preconditioning"
        if output == "last" and isinstance(promise, Promise) and not promise.of_gradient:
            return 'the theorems do not cover output="last": use "average" or "best"'
        return promise

    def _inner_loop(self, oracle: StochasticOracle, x: np.ndarray) -> MeasuringLoop:
        metric, draws = Metric(oracle.problem), Draws(oracle.terms, oracle.run.rng)
        if self.precondition and oracle.linear:
            metric = DiagonalMetric(oracle.linear, column_rates(oracle.linear, quantile=0.0))
        elif self.precondition:
            metric = RunningMetric(oracle.problem, x)
        if oracle.in_memory and np.ptp(weights := oracle.in_memory.data.whole.weights):
            draws.weigh(weights)  # so that a heavy row takes no long step
        if oracle.compiled:
            return CompiledSGDLoop(oracle.compiled, draws, self.batch_size, metric)
        return SGDLoop(oracle, draws, self.batch_size, metric)


def has_random_terms(problem: Problem, x: np.ndarray) -> bool:
    """A sum can be asked before the first step, since a few of its terms cost next to nothing."""
    return bool(problem.rows) and problem.is_random(x, gradient=True)


def sgd_instead(problem: Problem, x: np.ndarray, run: Run) -> Iterator[Iterate]:
    """For an objective that proves random, as with dropout. Other methods compare its values or slopes."""
    after = f" after {run.steps} steps" if run.steps else ""
    run.route, run.reason = f"SGD took over{after}, because the objective is random", ""
    return SGD("adaptive", math.ceil((problem.rows or 1) / NUMPY_BATCHES)).iterates(problem, x, run)
