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
from descend.methods.sgd.adaptive_step import CompiledSGDLoop, DistanceOverGradients, MeasuringLoop
from descend.methods.sgd.constants import run_constants
from descend.methods.sgd.running_metric import RunningMetric
from descend.methods.sgd.schedules import DECAYING, ByStep, Scheduler
from descend.methods.stochastic.draws import Draws
from descend.methods.stochastic.inner_loop import NO_AVERAGE, NUMPY_BATCHES, InnerLoop, NumPyLoop
from descend.methods.stochastic.metrics import DiagonalMetric, Metric, column_rates
from descend.methods.stochastic.oracle import StochasticOracle, oracle_for
from descend.numerics.arguments import one_of, real, whole
from descend.problems.problem import Problem

SCHEDULES = ("auto", "constant", *DECAYING, "adaptive")
OUTPUTS = ("average", "best", "last")
LARGEST_BATCH = 256  # by default. A larger one makes a pass fewer steps, and hardly quicker
# Of a user's terms. They choose between the average and the iterate, where a check by all would be dear.
CHOOSING_SHARE = 1 / 4


class SGDLoop(MeasuringLoop, NumPyLoop):
    """The textbook's loop. Without a preconditioner, `prox_step` is prox(w - step * gradient)."""

    def advance(self, steps: np.ndarray, averaging: np.ndarray = NO_AVERAGE) -> None:
        for t, step in enumerate(steps.tolist()):
            gradient = self.draw()(self.x)
            self.record(gradient, averaging, t)
            self.x = self.metric.prox_step(self.x, gradient, step)

    def record(self, estimate: np.ndarray, averaging: np.ndarray, t: int) -> None:
        super().record(estimate, averaging, t)
        self.metric.learn(self.x, estimate)
        if self.measuring:
            self.squared_gradients += float(np.vdot(estimate, self.metric.scaling(estimate) * estimate))


@dataclass(frozen=True)
class SGD:
    """Steps along the (sub)gradient of a random batch, each followed by the prox or the projection.

    step: a number; a function of the step's number k, from 1; a theorem's schedule ("constant", which is
        fitted to the budget, "1/mk" or "2/m(k+1)"); or "adaptive", which needs no constants.
        "auto" takes the schedule whose theorem fits, and else adapts.
    batch_size: the rows, or samples, in a step: 1 by default. If it is given, a FiniteSum's functions
        never get more.
    output: the "average" of the iterates, the "last", or the "best" of those two at each check.
        The average is uniform under a constant step, and else favours later points.
    noise: the standard deviation of white noise that is added to each row drawn or, on a custom
        objective, to the point where a gradient is taken. The run then minimises a smoothed objective.
    precondition: give each coordinate steps in its own units. They come from a linear problem's columns,
        and else from the gradients so far. "auto" then adapts. The default does so where the step adapts
        to a user's own objective, if its prox allows.
    """

    step: float | str | Callable[[int], float] = "auto"
    batch_size: int | None = None
    output: str | None = None
    noise: float = 0.0
    precondition: bool | None = None
    name: ClassVar[str] = "sgd"

    def __post_init__(self) -> None:
        if isinstance(self.step, str):
            one_of("step, unless it is a number or a function,", self.step, SCHEDULES)
        elif not callable(self.step):
            real("step", self.step, positive=True)
        if self.batch_size is not None:
            whole("batch_size", self.batch_size)
        real("noise", self.noise)
        if self.output is not None:
            one_of("output", self.output, OUTPUTS)
        if self.precondition is not None:
            one_of("precondition", self.precondition, (False, True))
        if self.precondition and self.step in ("constant", *DECAYING):
            raise ValueError(
                f'step="{self.step}" is for the plain method: drop precondition, or use step="auto"'
            )

    def iterates(self, problem: Problem, x: np.ndarray, run: Run) -> Iterator[Iterate]:
        oracle, batch_size = oracle_for(problem, run, self.noise, self.batch_size), self.batch_size or 1
        if self.output == "best" and not problem.has_value:
            raise ValueError('output="best" needs the objective\'s value: give one, or use "average"')
        # Unless it is a mean of many terms, a random objective's best value is mostly luck.
        is_random = problem.is_random(x, gradient=bool(problem.rows))
        unsure = (is_random and not problem.rows) or not problem.has_value
        known, share = run_constants(oracle, x), batch_size / oracle.terms
        scheduler = Scheduler(known, batch_size, min(run.max_steps, run.passes_left / share))
        has_theorems = not (self.noise or self.precondition)
        schedule = scheduler.named(self.step if has_theorems or self.step != "auto" else "adaptive")
        output = self.output or ("average" if known.convex or self.noise or unsure else "best")
        running = not (oracle.linear or schedule.lengths)
        precondition = running and problem.separable if self.precondition is None else self.precondition
        run.method = SGD(schedule.step, batch_size, output, self.noise, precondition)
        run.promise, run.returns_last = self._promise(schedule.promise, output, share), output != "best"
        yield Iterate(x, 0)
        loop = _inner_loop(oracle, x, batch_size, precondition, running)
        loop.start(x)
        if running:
            schedule = scheduler.running(schedule, ends_short=output != "average")
        lengths = schedule.lengths or DistanceOverGradients(loop, known).lengths
        yield from _averaged(loop, lengths, schedule.weights, output)

    def _promise(self, promise: Promise | str, output: str, passes_per_step: float) -> Promise | str:
        if self.noise:
            return "with noise, the steps minimise a smoothed objective"
        if self.precondition:
            return "the theorems do not cover preconditioning"
        if isinstance(promise, str):
            return promise
        if output == "last" and not promise.of_gradient:
            return 'the theorems do not cover output="last": use "average" or "best"'
        return replace(promise, passes_per_step=passes_per_step)


def _inner_loop(
    oracle: StochasticOracle, x: np.ndarray, batch_size: int, precondition: bool, running: bool
) -> MeasuringLoop:
    metric, draws = Metric(oracle.problem), Draws(oracle.terms, oracle.run.rng)
    if precondition and oracle.linear:
        metric = DiagonalMetric(oracle.linear, column_rates(oracle.linear, quantile=0.0))
    elif precondition or running:
        metric = RunningMetric(oracle.problem, x, by_coordinate=precondition, adapts=running)
    if (rows := oracle.in_memory) and np.ptp(weights := rows.data.whole.weights):
        draws.weigh(weights)  # so that a heavy row takes no long step
    if oracle.compiled:
        return CompiledSGDLoop(oracle.compiled, draws, batch_size, metric)
    return SGDLoop(oracle, draws, batch_size, metric)


def _averaged(loop: InnerLoop, schedule: ByStep, weights: ByStep, output: str) -> Iterator[Iterate]:
    """Steps of the schedule's lengths. Unless the output is "last", each shows the weighted average."""
    oracle, taken, total_weight = loop.oracle, 0, 0.0
    epoch = math.ceil(oracle.terms / loop.batch_size)
    while True:
        count = min(loop.allowance(), epoch - taken % epoch)
        numbers = np.arange(taken + 1.0, taken + 1 + count)
        lengths = schedule(numbers)
        averaging = NO_AVERAGE if output == "last" else weights(numbers[: len(lengths)])
        loop.advance(lengths, averaging)
        taken += len(lengths)
        found = Iterate(loop.x, len(lengths), ends_epoch=taken % epoch == 0)
        if output != "last":
            total_weight += averaging.sum()
            found.x, found.current = oracle.problem.prox(loop.total / total_weight, 0.0), found.x
        if taken % (oracle.run.record_every or epoch) == 0:
            found.variance = loop.variance()
        if oracle.passes_per_check > 1:  # the run evaluates a point only now and then, and only one
            if taken % (oracle.passes_per_check * epoch) and not loop.is_looked_at(found.steps):
                found.lower_bound = -math.inf
            elif output == "best":
                found.x, found.current = _better(oracle, found.x, loop.x), None
        yield found


def _better(oracle: StochasticOracle, average: np.ndarray, iterate: np.ndarray) -> np.ndarray:
    problem, run = oracle.problem, oracle.run
    # A theorem's bound holds only for a point that is truly no worse than the average.
    rows = None if isinstance(run.promise, Promise) else problem.some_rows(CHOOSING_SHARE)
    with run.monitoring():
        return min(average, iterate, key=lambda x: problem.value(x, rows))


def adaptive_sgd(problem: Problem) -> SGD:
    """With batches that outweigh a step's calls of Python."""
    return SGD("adaptive", min(math.ceil((problem.rows or 1) / NUMPY_BATCHES), LARGEST_BATCH))


def has_random_terms(problem: Problem, x: np.ndarray) -> bool:
    """A sum can be asked before the first step, since a few of its terms cost next to nothing."""
    return bool(problem.rows) and problem.is_random(x, gradient=True)


def sgd_instead(problem: Problem, x: np.ndarray, run: Run) -> Iterator[Iterate]:
    """For an objective that proves random, as with dropout. Other methods compare its values or slopes."""
    after = f" after {run.steps} steps" if run.steps else ""
    run.route, run.reason = f"SGD took over{after}, because the objective is random", ""
    return adaptive_sgd(problem).iterates(problem, x, run)
