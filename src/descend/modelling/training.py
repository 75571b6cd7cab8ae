"""A problem that is set up for training: its strengths, its fits, and the model of a result."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from descend.files.examples import Examples
from descend.files.flags import flag
from descend.files.tables.table import Keys
from descend.files.wording import listing
from descend.losses.deviances import NegativeBinomial
from descend.modelling import strengths
from descend.modelling.absorption import Absorption
from descend.modelling.model import Model
from descend.modelling.predictor import Design, FitRecord, if_finite
from descend.modelling.shrinkage import Separation, Shrinkage
from descend.modelling.strengths import FeatureBlock, Prior
from descend.problems.linear import LinearProblem
from descend.solve.dispersion import least_alpha, with_fitted_alpha
from descend.solve.history import Row
from descend.solve.minimize import Fit
from descend.solve.reml import Strengths, choose_strengths, obstacle
from descend.solve.result import Result


@dataclass(frozen=True)
class Training:
    problem: LinearProblem
    design: Design
    keys: Keys
    histograms: np.ndarray  # of a table's numbers
    prior: Prior
    own_blocks: list[FeatureBlock]  # of curves and random intercepts
    shrinkage: Shrinkage | None  # of a table for which the user gave no penalty
    absorption: Absorption
    classes: np.ndarray | None = None
    held_out: Examples | None = None  # as `as_scored` gives them
    estimates_alpha: bool = False  # of a negative binomial
    strengths: Strengths | None = None  # once REML has chosen them
    start: np.ndarray | None = None  # a point near the solution, if that search has left one

    @cached_property
    def blocks(self) -> list[FeatureBlock]:
        return self.own_blocks + (self.shrinkage.blocks() if self.shrinkage else [])

    @property
    def declared(self) -> np.ndarray:
        """Marks the features of `own_blocks`."""
        return strengths.numbered(self.own_blocks, self.design.features) >= 0

    @property
    def weights(self) -> dict[str, float]:
        """The largest l2 and l1, apart from those of curves, random intercepts and swallowed terms."""
        others = ~(self.declared | self.absorption.dropped)
        return {name: float(np.max(own * others)) for name, own in self.problem.penalty.weights.items()}

    def tuned(self, **limits: float) -> "Training":
        """With the strengths and the dispersion that the data choose, within a `tol` and `max_passes`."""
        problem, blocks = self.problem, self.blocks
        if blocks and not self._why_untuned:
            noise = strengths.noise_of(problem, self.prior.count, blocks)
            numbers = strengths.numbered(blocks, problem.data.width)
            found = choose_strengths(problem, numbers, noise, self.estimates_alpha, self.strengths, **limits)
            return replace(self, problem=found.problem, strengths=found, start=found.x)
        if any(block.is_random for block in blocks):
            raise ValueError(f"{flag('random')}: {self._why_untuned}")
        if not self.estimates_alpha:
            return self
        problem, start = with_fitted_alpha(problem)
        return replace(self, problem=problem, start=start)

    @cached_property
    def _why_untuned(self) -> str:
        data = self.problem.data
        if not self.own_blocks and strengths.is_dear(data):
            return f"REML on {data.width:,} features would cost many times the fit"
        return obstacle(self.problem, strengths.numbered(self.blocks, data.width), self.prior.count)

    def settled(
        self, solve: Callable[["Training", Callable[[Row], None] | None], Result], **limits: float
    ) -> tuple["Training", Result]:
        """With its fit. The default penalty changes until a fit shows no need for that.

        `solve` also takes a callback for `minimize`.
        """
        own, shrinkage = self.tuned(**limits), self.shrinkage
        if shrinkage is None:
            return own, solve(own, None)
        try:
            result = solve(own, shrinkage.watcher())
            if (found := shrinkage.after_fitting(own.problem, result)) is shrinkage:
                return own, result
        except Separation as separation:
            (found,) = separation.args
        problem = own.problem.with_penalty(np.where(shrinkage.l2 > 0, own.problem.l2, found.l2), 0.0)
        return replace(own, problem=problem, shrinkage=found).settled(solve, **limits)

    def for_any_method(self) -> "Training":
        """The penalty is found by `auto`, so that the problem does not depend on the method."""
        if self.shrinkage is None:
            return self.tuned()
        return self.settled(lambda own, callback: own.solve(callback=callback))[0]

    def solve(self, **options: Any) -> Result:
        """From where the tuning ended, with the options of `minimize`."""
        with Fit(**options).running() as fit:
            fit.measures = False  # our callbacks need only the points
            if self.strengths:
                return self.strengths.solve(fit)
            return fit.solve(self.problem, self.problem.start(self.start))

    def penalty_notes(self) -> list[str]:
        problem = self.problem
        notes = self.shrinkage.notes(problem.l2 + np.zeros(self.design.features)) if self.shrinkage else []
        notes += self.absorption.notes()
        if self.strengths:
            notes += strengths.notes(self.blocks, self.strengths)
        elif self.blocks:
            names = listing(list(dict.fromkeys(block.name for block in self.blocks)), 10)
            notes.append(
                f"a scale-free rule gives the strength of {names}: {self._why_untuned}"
                if self._why_untuned
                else f"REML was interrupted while it chose the strength of {names}"
            )
        if self.estimates_alpha and isinstance(loss := problem.loss, NegativeBinomial):
            is_least = loss.alpha < 1.001 * least_alpha(problem)
            notes.append(
                f"estimated dispersion: alpha = {loss.alpha:.4g}, in the variance mean + alpha mean^2"
                + "; the counts vary no more than Poisson's" * is_least
            )
        return notes

    def model(self, result: Result) -> Model:
        certificate = result.certificate
        record = FitRecord(
            status=str(result.status),
            objective=if_finite(result.objective),
            gap=if_finite(certificate.gap) if certificate else None,
            lower_bound=if_finite(certificate.lower_bound) if certificate else None,
            message=result.message,
            method=result.method.name,
            settings=repr(result.method),
            passes=float(result.passes),
            seconds=float(result.seconds),
            rows=self.problem.rows,
            **self.weights,
        )
        coef = np.asarray(result.coef)
        intercept = np.broadcast_to(result.intercept, coef.shape[:-1])
        variances = strengths.variances(self.blocks, self.strengths) if self.strengths else {}
        return Model(
            self.problem.loss, coef, intercept, self.classes, self.design, record, variances=variances
        )
