"""The stochastic oracle: the gradients of a problem's random batches, and what is known of their smoothness.

`oracle_for` is the one place where the stochastic methods ask what kind of problem they have.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from descend.data.block import Block
from descend.data.dataset import LocalDataset
from descend.data.matrix import MemoryMatrix
from descend.kernels.each_row import each_row
from descend.methods.engine import estimated_plain_gap
from descend.methods.newton.line_search import predicted_decrease
from descend.methods.protocol import Iterate, Run
from descend.methods.stochastic.draws import Draws
from descend.methods.stochastic.sample_audit import SampleAudit
from descend.numerics.rounding import OBJECTIVE_NOISE, sum_error
from descend.objective import Evaluation, LinearEvaluation, LinearObjective
from descend.problems.custom import Expectation
from descend.problems.linear import LinearProblem
from descend.problems.problem import Problem

Gradient = Callable[[np.ndarray], np.ndarray]  # of one batch, at any point

FEW_ENTRIES = 100_000  # below which the exact variance costs nothing to speak of
PASSES_PER_CHECK = 10  # on a user's sum, so that checks add little to the work that a budget allows


def oracle_for(
    problem: Problem, run: Run, noise: float = 0.0, batch_size: int | None = None
) -> "StochasticOracle":
    """`noise` is the standard deviation of what SGD adds to each row, or else to each point."""
    if batch_size:
        problem.limit_rows(batch_size)
    if isinstance(problem, LinearProblem):
        if memory := problem.data.in_memory:
            return RowOracle(problem, run, noise, memory)
        if noise:
            raise ValueError("noise needs rows in this process's memory")
        return LinearOracle(problem, run, noise)
    if isinstance(problem, Expectation):
        return SampleOracle(problem, run, noise)
    return StochasticOracle(problem, run, noise)


def require_smooth_sum(oracle: "StochasticOracle", method: str) -> None:
    if not oracle.problem.rows:
        raise ValueError(f"{method} needs a finite sum, not a {type(oracle.problem).__name__}: use GD or SGD")
    if oracle.linear and not (loss := oracle.linear.loss).smooth:
        raise ValueError(f"{method} needs a smooth loss, and {loss.name} has a kink: use SGD or auto")


class StochasticOracle:
    """Of a user's finite sum. A function counts as a sum of one term."""

    # What only some problems offer.
    linear: LinearProblem | None = None  # columns and a Hessian, for a preconditioner
    in_memory: "RowOracle | None" = None  # each row's weight and norm, for importance sampling
    compiled: "RowOracle | None" = None  # rows, a loss and a penalty that the kernels take

    def __init__(self, problem: Problem, run: Run, noise: float) -> None:
        self.problem, self.run, self.noise = problem, run, noise
        self.terms = problem.rows or 1  # whose gradients make a pass
        self.audit = SampleAudit(problem, run)

    def draw(self, draws: Draws, size: int) -> Gradient:
        """The next batch. Its gradient is unbiased for the whole."""
        if not self.problem.rows:
            return self._mean_of(self.problem.gradient, draws, size)
        return self.batch(np.sort(draws.take(size)), draws)  # in order, they are faster to read

    def batch(self, rows: np.ndarray, draws: Draws) -> Gradient:
        """These terms, as drawn."""
        return self.audit.of(lambda x: self.problem.gradient(self._blurred(x, draws), rows))

    def _blurred(self, x: np.ndarray, draws: Draws) -> np.ndarray:
        return x + draws.noise.normal(0, self.noise, x.shape) if self.noise else x

    def _mean_of(self, sample: Gradient, draws: Draws, size: int) -> Gradient:
        return self.audit.of(
            lambda x: np.add.reduce([sample(self._blurred(x, draws)) for _ in range(size)]) / size
        )

    @property
    def likely_modulus(self) -> float:
        """The modulus of strong convexity or, where none is proved, the best guide to it. Else 0."""
        return self.problem.constants.strong_convexity or 0.0

    def missing_modulus(self) -> str:
        """Why a theorem has no modulus of strong convexity, if it has none."""
        if self.problem.constants.strong_convexity:
            return ""
        return "strong_convexity" + (", which l2 does not give the intercept" if self.likely_modulus else "")

    def common_gradient(self, x: np.ndarray) -> np.ndarray | float:
        """The part of the gradient that all terms share, where it is known: that of l2."""
        return 0.0

    def first_guess(self, x: np.ndarray) -> np.ndarray:
        """A better start than the default one."""
        return x

    def predicted_decrease(self, at: Evaluation, target: np.ndarray) -> float:
        """What the way to `target` would gain if the smooth part were its tangent plane."""
        nonsmooth = self.problem.nonsmooth_value
        return nonsmooth(at.x) - nonsmooth(target) - float(np.vdot(at.gradient, target - at.x))

    def epoch_end(
        self, at: Evaluation, steps: int, gain: float | None, variance: float = math.nan
    ) -> Iterate:
        """The point after an epoch that gained so much, or None if it was taken back.

        The run looks for a bound there only if that may end it.
        """
        too_far = gain is None or (gain > self._allowed_gap(at) and self.gap_over_tolerance(at) > 1)
        return Iterate(at.x, steps, True, at, -math.inf if too_far else None, variance)

    def _allowed_gap(self, at: Evaluation) -> float:
        return max(self.run.tol, OBJECTIVE_NOISE) * abs(at.objective)

    def gap_over_tolerance(self, at: Evaluation) -> float:
        """An estimate that costs no pass, over the gap that would end the run. 0 where there is none."""
        return 0.0

    @property
    def passes_per_check(self) -> int:
        """Of the objective, by a method whose steps do not need it. On a user's sum it costs a whole pass."""
        return PASSES_PER_CHECK if self.problem.rows and not (self.linear or self.run.watched) else 1


class SampleOracle(StochasticOracle):
    """Of an expectation. Its samples cannot be taken again at another point."""

    problem: Expectation

    def __init__(self, problem: Expectation, run: Run, noise: float) -> None:
        super().__init__(problem, run, noise)
        self.terms = problem.samples_per_pass

    def draw(self, draws: Draws, size: int) -> Gradient:
        return self._mean_of(lambda x: self.problem.sample_gradient(x, draws.rng), draws, size)


class LinearOracle(StochasticOracle):
    """Of a linear problem on any storage."""

    problem: LinearProblem

    def __init__(self, problem: LinearProblem, run: Run, noise: float) -> None:
        super().__init__(problem, run, noise)
        self.linear = problem

    def batch(self, rows: np.ndarray, draws: Draws) -> Gradient:
        return lambda x: self.problem.gradient(x, rows)

    @property
    def likely_modulus(self) -> float:
        return super().likely_modulus or self.problem.penalty.least_curvature

    def common_gradient(self, x: np.ndarray) -> np.ndarray:
        problem = self.problem
        of_l2 = problem.penalty.smooth_gradient(problem.coefficients(x))
        return problem.with_coefficients(np.zeros_like(x), of_l2)

    def first_guess(self, x: np.ndarray) -> np.ndarray:
        guess = self.problem.first_guess(x)
        return x if guess is None else guess

    def predicted_decrease(self, at: Evaluation, target: np.ndarray) -> float:
        assert isinstance(at, LinearEvaluation)
        return predicted_decrease(self.problem, at, target)

    def gap_over_tolerance(self, at: Evaluation) -> float:
        assert isinstance(at, LinearEvaluation)
        if not (self.run.tol and math.isfinite(at.objective)):
            return 0.0
        allowed = self._allowed_gap(at)
        return estimated_plain_gap(self.problem, at) / allowed if allowed else math.inf


class RowOracle(LinearOracle):
    """Of a linear problem whose rows are in memory."""

    def __init__(self, problem: LinearProblem, run: Run, noise: float, data: LocalDataset) -> None:
        super().__init__(problem, run, noise)
        self.data, self.in_memory = data, self
        self._scaled_by: np.ndarray | None = None
        self.compiled = self if problem.loss.compiled and problem.penalty.coordinates() else None

    def block(self, draws: Draws, rows: np.ndarray, batch_size: int) -> Block:
        """These rows, weighted so that a sum over `batch_size` of them is unbiased for the whole."""
        block = self.data.whole.take(rows)
        block = replace(block, weights=block.weights * (draws.factors(rows) * (self.terms / batch_size)))
        if not self.noise:
            return block
        noisy = block.matrix.to_dense() + draws.noise.normal(0, self.noise, (len(rows), self.data.width))
        return replace(block, matrix=MemoryMatrix.of(noisy))

    def batch(self, rows: np.ndarray, draws: Draws) -> Gradient:
        problem, block = self.problem, self.block(draws, rows, len(rows))
        batch = LocalDataset(block, self.data.means, self.data.squares, None)
        batch.share = len(rows) / self.terms
        objective = LinearObjective(batch, problem.loss, problem.penalty, problem.intercept)
        return lambda x: objective.evaluate(x).gradient

    def norms(self, rates: np.ndarray | None = None) -> np.ndarray:
        """Each row's squared norm, with the intercept's 1, where the columns' steps are scaled by `rates`."""
        if rates is None:
            return self.data.norms + self.problem.intercept
        if rates is not self._scaled_by:
            scaled = (rates[:-1] != 1).any()
            norms = self.data.squared_norms(np.sqrt(rates[:-1]), passes=0) if scaled else self.data.norms
            self._scaled_by, self._scaled_norms = rates, norms + self.problem.intercept * rates[-1]
        return self._scaled_norms

    def sizes(self, rates: np.ndarray | None = None) -> np.ndarray:
        """The `norms` times the rows' weights. Their sum is the trace of the Gram matrix."""
        return self.data.whole.weights * self.norms(rates)

    def weighted_smoothness(self, scores: np.ndarray) -> float | None:
        """L for draws in proportion to scores that are at least the `sizes`: the mean, not the largest."""
        if (curvature := self.problem.loss.curvature_bound) is None:
            return None
        total = float(scores.sum()) * (1 + sum_error(self.terms))
        return curvature * total + self.problem.penalty.most_curvature

    def curvatures(self, at: Evaluation) -> np.ndarray:
        """Of each row's loss, summed over its outputs."""
        return self._each_row("curvature", at).sum(axis=1)

    def derivatives(self, at: Evaluation) -> np.ndarray:
        """Of each row's loss, with a column for each output."""
        return self._each_row("derivative", at)

    def _each_row(self, function: str, at: Evaluation) -> np.ndarray:
        assert isinstance(at, LinearEvaluation)
        rows = self.data.whole
        return each_row(self.problem.loss, function, rows.y, rows.margins(at.point)).reshape(len(rows), -1)

    def loss_gradient(self, at: Evaluation) -> np.ndarray:
        """The gradient without l2's."""
        return at.gradient - self.common_gradient(at.x)

    @property
    def measures_variance(self) -> bool:
        small = self.data.entries * math.prod(self.data.outputs) < FEW_ENTRIES
        return (self.run.watched or small) and not self.noise

    def variance(self, draws: Draws, at: Evaluation, kept: tuple[np.ndarray, np.ndarray] | None) -> float:
        """Of a drawn row's gradient, less a kept one. `kept` holds the kept derivatives and mean gradient."""
        u, mean = self.derivatives(at), self.loss_gradient(at)
        if kept is not None:
            u, mean = u - kept[0], mean - kept[1]
        sizes = self.terms * draws.factors(slice(None)) * self.data.whole.weights * self.sizes()
        variance = float(sizes @ (u * u).sum(axis=1) - np.vdot(mean, mean))
        return max(variance, 0.0) if math.isfinite(variance) else math.nan
