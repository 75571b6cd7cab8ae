"""SVRG's strongest preconditioner: the Newton engine's Hessian, formed again at each snapshot."""

import math
from dataclasses import replace

import numpy as np

from descend.linalg.costs import affordable, forming_cost, matrix_cost
from descend.linalg.preconditioner import BLOCKS_COST
from descend.methods.newton.curvature import Curvature, cheapest_hessian, eliminates
from descend.methods.newton.line_search import search
from descend.methods.protocol import Run, WarmStart
from descend.methods.stochastic.metrics import Metric
from descend.methods.stochastic.step_rules import AdaptiveStep
from descend.objective import Evaluation, LinearEvaluation
from descend.problems.linear import LinearProblem

# Batches in a pass. Each costs a solve, and must be large for its own Hessian to be near the whole's.
HESSIAN_BATCHES = 4
# In the Hessian's metric a batch of b rows in d columns has a smoothness of about 1 + d/b. This factor on it
# makes the first step about 0.6 of Newton's.
HESSIAN_SMOOTHNESS = 0.6
# Where a line search does what an epoch could not, the curvature had changed, and shorter steps are no cure.
LEAST_HESSIAN_SCALE = 0.1


def has_good_hessian(problem: LinearProblem) -> bool:
    """Without BFGS to correct it, one Gram matrix for all of softmax's classes does worse than a diagonal."""
    if problem.loss.per_class and matrix_cost(problem) == math.inf and not eliminates(problem):
        classes, side = problem.shape
        cost = forming_cost(problem, classes * problem.rows, classes * side**3)
        if cost > BLOCKS_COST or not affordable(problem, side, classes):
            return False
    return cheapest_hessian(problem) != "sweeps"


class HessianMetric(Metric):
    problem: LinearProblem

    def __init__(self, problem: LinearProblem, run: Run) -> None:
        self.problem = problem
        self.curvature = Curvature(problem, cheapest_hessian(problem), replace(run, warm=WarmStart()))

    def centre_on(self, snapshot: Evaluation) -> None:
        """A snapshot comes again if its epoch failed, and then gets a better Hessian if there is one."""
        assert isinstance(snapshot, LinearEvaluation)
        if self.curvature.formed_at is snapshot and not self.curvature.sharpen():
            return
        self.snapshot = snapshot
        self.curvature.refresh(snapshot)

    def column_scaling(self) -> np.ndarray:
        squares = self.problem.data.squares
        return 1 / np.where(squares, squares, 1.0)

    def prox_step(self, x: np.ndarray, gradient: np.ndarray, step: float) -> np.ndarray:
        problem, hessian = self.problem, self.curvature.hessian
        assert hessian is not None
        if not np.isfinite(gradient).all():
            return x - gradient
        # A step of any length is a whole Newton step for a gradient and an l1 that are scaled by it.
        hessian.objective = problem.changed(penalty=problem.penalty.with_norm_scaled(step))
        scaled = replace(self.snapshot, x=x, gradient=step * gradient)
        return problem.prox(self.curvature.minimiser(scaled, 0.0), 0.0)


class HessianStep(AdaptiveStep):
    """A share of Newton's step."""

    def step(self, snapshot: Evaluation) -> float:
        columns = snapshot.x.shape[-1]
        smoothness = HESSIAN_SMOOTHNESS * (1 + columns / self.loop.batch_size)
        self.scale = min(self.scale, smoothness)
        return self.scale / smoothness

    def after_ascent(self, before: Evaluation, after: Evaluation | None) -> Evaluation:
        """The curvature may change too fast for any step in its metric, but not for a line search."""
        metric, scale = self.loop.metric, self.scale
        assert isinstance(metric, HessianMetric) and isinstance(before, LinearEvaluation)
        end = metric.problem.evaluate(metric.prox_step(before.x, before.gradient, 1.0))
        found, _ = search(metric.problem, before, end)
        super().after_ascent(before, after)
        if not found.objective < before.objective:
            return before
        self.scale = max(self.scale, min(scale, LEAST_HESSIAN_SCALE))
        return found
