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
from typing import Any, ClassVar, NamedTuple

import numpy as np

from descend import theory
from descend.data.meter import spend
from descend.kernels.row_steps import Table
from descend.methods.protocol import Iterate, Promise, Run
from descend.methods.sgd.method import has_random_terms, sgd_instead
from descend.methods.stochastic.compiled_loop import CompiledLoop, eager_batch_size, moves_every_column
from descend.methods.stochastic.draws import Draws
from descend.methods.stochastic.epochs import Epochs
from descend.methods.stochastic.inner_loop import NO_AVERAGE, NUMPY_BATCHES, InnerLoop, NumPyLoop
from descend.methods.stochastic.metrics import DiagonalMetric, Metric, column_rates
from descend.methods.stochastic.oracle import RowOracle, StochasticOracle, oracle_for, require_smooth_sum
from descend.methods.stochastic.step_rules import AdaptiveStep, StepRule
from descend.methods.theorems import linear_rate
from descend.numerics.arguments import one_of, real
from descend.numerics.rounding import sum_error
from descend.objective import Evaluation
from descend.problems.problem import Problem

# Ten times SVRG's: with no momentum, a slow intercept takes long to trade places with one-hot columns.
INTERCEPT_SHARE = 0.1
# The theorem's step takes some passes for each unit of the condition number over the number of rows. Beyond
# this many, an adaptive step is worth the full gradient that it costs each epoch.
MOST_CONDITION_PER_ROW = 10
# A pass of independent draws misses 1/e of the rows, whose gradients stay stale. So the gap, which is
# quadratic in the error, seldom falls by more than this factor in a pass.
FASTEST_FALL = math.e**2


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
        return self.oracle.problem.gradient(self.x, self.batches[entry]) - self.oracle.common_gradient(self.x)

    def advance(self, steps: np.ndarray, averaging: np.ndarray = NO_AVERAGE) -> None:
        for t, step in enumerate(steps.tolist()):
            term = self.draws.take(1)
            entry = self.entry_of[term[0]]
            gradient = self._gradient(entry)
            change = gradient - self.table[entry]
            estimate = self.draws.factors(term) * change + self.mean + self.oracle.common_gradient(self.x)
            self.record(estimate, averaging, t)
            self.x = self.metric.prox_step(self.x, estimate, step)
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

    def kept(self, rows: RowOracle) -> tuple[np.ndarray, np.ndarray]:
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
            yield from sgd_instead(problem, x, run)
            return
        loop, run.method = self._inner_loop(oracle), self
        sampling = _importance_sampling(loop) if self.step == "auto" else _uniform_sampling(loop)
        if self.step == "auto":
            x = oracle.first_guess(x)
        if isinstance(self.step, str) and sampling.smoothness:
            run.method = replace(self, step=theory.saga_step(term_smoothness=sampling.smoothness))
        elif self.step == "theory":
            raise ValueError('step="theory" needs term_smoothness, which is unknown here: use step="auto"')
        run.promise = _promise(loop, x, run.method.step, sampling)
        with run.monitoring():  # filling the table is what counts as the pass
            start = problem.evaluate(x)
        yield oracle.epoch_end(start, 0, math.inf)
        if run.method.step == "auto":
            yield from Epochs(AdaptiveStep(loop, importance=loop.batch_size == 1), start).iterates()
        else:
            yield from WatchedEpochs(StepRule(loop), start).iterates()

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


class WatchedEpochs(Epochs):
    """A fixed step needs no full gradient after the first. One is taken now and then, to watch the run."""

    def __init__(self, rule: StepRule, start: Evaluation) -> None:
        super().__init__(rule, start)
        self.unwatched = self.oracle.passes_per_check - 1

    def evaluate(self) -> Evaluation | None:
        if self.unwatched:
            self.unwatched -= 1
            return None
        with self.run.monitoring():
            after = super().evaluate()
        assert after is not None
        self.unwatched = self._passes_too_soon(after)
        return after

    def end(self, steps: int, after: Evaluation | None) -> Iterate:
        return super().end(steps, after) if after else Iterate(self.loop.x, steps, lower_bound=-math.inf)

    def _passes_too_soon(self, after: Evaluation) -> int:
        """How many of the next passes cannot reach the tolerance. Small and recorded runs are watched."""
        rows = self.oracle.in_memory
        if rows is None or rows.measures_variance or not after.objective < self.snapshot.objective:
            return self.oracle.passes_per_check - 1
        excess = rows.gap_over_tolerance(after)
        return int(math.log(excess, FASTEST_FALL)) if 1 < excess < math.inf else 0


class Sampling(NamedTuple):
    """What the theorem needs to know of the draws."""

    smoothness: float | None  # L
    least_chance: float  # of an entry of the table
    batch_size: float  # the terms in a step, on average


def _uniform_sampling(loop: InnerLoop) -> Sampling:
    terms = loop.oracle.terms
    entries = math.ceil(terms / loop.batch_size)
    return Sampling(loop.oracle.problem.constants.term_smoothness, terms // entries / terms, terms / entries)


def _importance_sampling(loop: InnerLoop) -> Sampling:
    """Weighs the draws by the rows' smoothness. L is None where the theorem's step would be slow."""
    rows, rates, unknown = loop.oracle.in_memory, loop.metric.rates, Sampling(None, 0.0, loop.batch_size)
    if loop.oracle.problem.tight_constants:
        return _uniform_sampling(loop)
    if not rows or loop.batch_size > 1:
        return unknown
    # No row is drawn much less than uniformly, since its entry in the table would then grow stale.
    scores = np.maximum(sizes := rows.sizes(rates), sizes.mean())
    smoothness = rows.weighted_smoothness(scores)
    modulus = rows.likely_modulus * (1.0 if rates is None else float(rates[:-1].min()))
    if not (smoothness and scores.any() and smoothness <= MOST_CONDITION_PER_ROW * rows.terms * modulus):
        return unknown
    loop.draws.weigh(scores)
    return Sampling(smoothness, float(scores.min() / scores.sum()) / (1 + sum_error(rows.terms)), 1)


def _promise(loop: InnerLoop, x: np.ndarray, step: float | str, sampling: Sampling) -> Promise | str:
    oracle = loop.oracle
    if step == "auto":
        return 'the theorem needs a fixed step, such as step="theory"'
    if loop.metric.rates is not None and not oracle.missing_modulus():
        return 'the theorem does not cover scaled columns: use step="theory"'
    passes = sampling.batch_size / oracle.terms
    given: Any = {"term_smoothness": sampling.smoothness, "probability": sampling.least_chance, "step": step}
    return linear_rate(oracle, x, theory.saga_rate, theory.saga_bound, passes, **given)
