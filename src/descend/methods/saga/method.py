"""SAGA.

Problem: minimise the mean of n smooth terms f_i, plus a convex term that has a prox.
Update: a table holds each term's gradient from its last visit. A step is w+ = prox(w - a v) along
    v = grad f_i(w) - table_i + the table's mean, for a random i, and it renews table_i. `SAGALoop` has it.
Assumptions: every term is convex and L-smooth, and the objective is strongly convex.
Guarantee: each step shrinks a bound on the expected suboptimality by a constant factor. See
    `theory.saga_bound`.
Source: Defazio, Bach and Lacoste-Julien (2014), arXiv:1407.0202.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from descend import theory
from descend.data.meter import spend
from descend.kernels.row_steps import Table
from descend.methods.protocol import Iterate, Run
from descend.methods.saga.epochs import AdaptiveEpochs, FixedEpochs
from descend.methods.saga.guarantees import importance_sampling, promise, uniform_sampling
from descend.methods.sgd.method import has_random_terms, sgd_instead
from descend.methods.stochastic.compiled_loop import CompiledLoop, eager_batch_size, moves_every_column
from descend.methods.stochastic.draws import Draws
from descend.methods.stochastic.inner_loop import NO_AVERAGE, NUMPY_BATCHES, InnerLoop, NumPyLoop
from descend.methods.stochastic.metrics import DiagonalMetric, Metric, column_rates
from descend.methods.stochastic.oracle import StochasticOracle, oracle_for, require_smooth_sum
from descend.numerics.arguments import one_of, real
from descend.objective import Evaluation
from descend.problems.problem import Problem

# Ten times SVRG's: with no momentum, a slow intercept takes long to trade places with one-hot columns.
INTERCEPT_SHARE = 0.1


class SAGALoop(NumPyLoop):
    """The textbook's loop. An entry of its table stands for a fixed batch, which any of its terms draws.

    What all terms share, such as the gradient of l2, is kept out of the table and taken afresh.
    """

    def __init__(self, oracle: StochasticOracle, draws: Draws, batch_size: int, metric: Metric) -> None:
        super().__init__(oracle, draws, batch_size, metric)
        self.entry_of = draws.noise.permutation(oracle.terms) % math.ceil(oracle.terms / batch_size)
        sizes = np.bincount(self.entry_of)
        self.batches = np.split(np.argsort(self.entry_of, kind="stable"), np.cumsum(sizes)[:-1])
        self.shares = sizes / oracle.terms

    def start(self, x: np.ndarray, snapshot: Evaluation | None = None) -> None:
        super().start(x)
        self.table = np.array([self._gradient(entry) for entry in range(len(self.batches))])
        self.mean = np.tensordot(self.shares, self.table, 1)

    def _gradient(self, entry: int) -> np.ndarray:
        return self.oracle.problem.gradient(self.w, self.batches[entry]) - self.oracle.common_gradient(self.w)

    def advance(self, steps: np.ndarray, averaging: np.ndarray = NO_AVERAGE) -> None:
        for t, step in enumerate(steps.tolist()):
            term = self.draws.take(1)
            entry = self.entry_of[term[0]]
            gradient = self._gradient(entry)
            change = gradient - self.table[entry]
            estimate = self.draws.factors(term) * change + self.mean + self.oracle.common_gradient(self.w)
            self.record(estimate, averaging, t)
            self.w = self.metric.prox_step(self.w, estimate, step)
            self.table[entry] = gradient
            self.mean += self.shares[entry] * change

    def variance(self, at: Evaluation | None = None) -> float:
        return self.variance_of_changes()


class CompiledSAGALoop(CompiledLoop):
    """A row's gradient is the row times its loss's derivative, so the table holds only those derivatives."""

    def start(self, x: np.ndarray, snapshot: Evaluation | None = None) -> None:
        spend(1)
        super().start(x, snapshot)
        self.snapshot = None

    def table(self, rows: np.ndarray) -> Table:
        return Table(self.derivatives, rows, self.draws.chances(rows))

    def kept(self) -> tuple[np.ndarray, np.ndarray]:
        return self.derivatives, self.problem.from_theta(self.drift)


@dataclass(frozen=True)
class SAGA:
    """Steps along a random term's gradient, corrected by a table of every term's last gradient.

    step: a number; "theory", which is 1/(3L) for the plain method; or "auto". That takes the theorem's step
        where the constants promise few passes, and else adapts it. It also draws rows by their smoothness,
        scales columns of large entries, and batches the terms where each step costs calls of Python.
    """

    step: float | str = "auto"
    name: ClassVar[str] = "saga"

    def __post_init__(self) -> None:
        if isinstance(self.step, str):
            one_of("step, unless it is a number,", self.step, ("auto", "theory"))
        else:
            real("step", self.step, positive=True)

    def iterates(self, problem: Problem, x: np.ndarray, run: Run) -> Iterator[Iterate]:
        oracle = oracle_for(problem, run)
        require_smooth_sum(oracle, "SAGA")
        if self.step == "auto" and has_random_terms(problem, x):
            return sgd_instead(problem, x, run)
        loop, run.method = self._inner_loop(oracle), self
        sampling = importance_sampling(loop) if self.step == "auto" else uniform_sampling(loop)
        if self.step == "auto":
            x = oracle.first_guess(x)
        if not isinstance(self.step, str):
            step = self.step
        elif sampling.smoothness:
            step = theory.saga_step(term_smoothness=sampling.smoothness)
        elif self.step == "theory":
            raise ValueError('step="theory" needs term_smoothness, which is unknown here: use step="auto"')
        else:
            run.promise = 'the theorem needs a fixed step, such as step="theory"'
            return self._epochs(loop, x, None)
        run.method, run.promise = replace(self, step=step), promise(loop, x, step, sampling)
        return self._epochs(loop, x, step)

    def _epochs(self, loop: InnerLoop, x: np.ndarray, step: float | None) -> Iterator[Iterate]:
        with loop.oracle.run.monitoring():  # filling the table is what counts as the pass
            start = loop.oracle.problem.evaluate(x)
        yield loop.oracle.epoch_end(start, 0, math.inf)
        yield from (FixedEpochs(loop, start, step) if step else AdaptiveEpochs(loop, start)).iterates()

    def _inner_loop(self, oracle: StochasticOracle) -> InnerLoop:
        auto, rows, metric = self.step == "auto", oracle.compiled, Metric(oracle.problem)
        draws, batch_size = Draws(oracle.terms, oracle.run.rng), math.ceil(oracle.terms / NUMPY_BATCHES)
        if auto and oracle.linear:
            rates = column_rates(oracle.linear, intercept_share=INTERCEPT_SHARE)
            if (rates[:-1] != 1).any() or oracle.linear.intercept:
                metric = DiagonalMetric(oracle.linear, rates)
        # The kernel takes one row a step, which is too few where each step moves very many columns.
        if rows and not (auto and moves_every_column(rows) and eager_batch_size(rows) > batch_size):
            return CompiledSAGALoop(rows, draws, 1, metric)
        return SAGALoop(oracle, draws, batch_size if auto else 1, metric)
