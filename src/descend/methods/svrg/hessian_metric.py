"""SVRG's strongest preconditioner: the Newton engine's Hessian, formed again at each snapshot."""

from dataclasses import replace

import numpy as np

from descend.methods.newton.curvature import Curvature, cheapest_hessian
from descend.methods.protocol import Run, WarmStart
from descend.methods.stochastic.metrics import Metric
from descend.objective import LinearEvaluation
from descend.problems.linear import LinearProblem


class HessianMetric(Metric):
    problem: LinearProblem

    def __init__(self, problem: LinearProblem, run: Run) -> None:
        self.problem = problem
        self.curvature = Curvature(problem, cheapest_hessian(problem), replace(run, warm=WarmStart()))

    def centre_on(self, snapshot: LinearEvaluation) -> None:
        """A snapshot comes again if its epoch failed, and then gets a better Hessian if there is one."""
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
        return problem.prox(self.curvature.newton_point(scaled, 0.0, keep=True), 0.0)
