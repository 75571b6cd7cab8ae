"""The lengths of SGD's steps, and the theorem that covers them."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from descend import theory
from descend.methods.protocol import Promise
from descend.methods.sgd.constants import RunConstants
from descend.methods.stochastic.inner_loop import PASS_ROUNDING
from descend.methods.theorems import ASSUMED, theorem
from descend.numerics.arguments import real
from descend.theory.arithmetic import MOST_STEPS

DECAYING = {"1/mk": lambda k: 1 / k, "2/m(k+1)": lambda k: 2 / (k + 1)}
# Steps, in units of the condition number L/m. The decaying step is capped for the first 4 such units, which
# are then a tenth of the run at most.
CAPPED_BUDGET = 40
FALLING_SHARE = 0.5  # of the budget, over which an adaptive step falls to 0
# For this share of the budget, the weights in an adaptive average rise as k to this power. It so forgets the
# way from a far start, and is then uniform, which averages noise best.
BURN_IN_SHARE, BURN_IN_POWER = 1 / 4, 4


ByStep = Callable[[np.ndarray], np.ndarray]  # a figure for each step, from the steps' numbers k


@dataclass
class Schedule:
    step: Any  # as `result.method` shows it
    lengths: ByStep | None  # None adapts
    promise: Promise | str
    weights: ByStep = np.asarray  # in the average


class Scheduler:
    """`steps` are those that the budget allows."""

    def __init__(self, known: RunConstants, batch_size: int, steps: float) -> None:
        self.known, self.problem, self.batch_size = known, known.problem, batch_size
        self.limited, self.steps = steps < math.inf, max(1, int(min(steps + PASS_ROUNDING, MOST_STEPS)))

    def named(self, step: Any) -> Schedule:
        if callable(step):

            def lengths(numbers: np.ndarray) -> np.ndarray:
                return np.array([real(f"step({k})", step(k)) for k in numbers.astype(int).tolist()])

            return Schedule(step, lengths, "no theorem knows the steps of a function: name a schedule")
        if step == "auto":
            return self._fitting()
        if step == "adaptive":
            return Schedule(step, None, self._missing() or "no theorem covers the adaptive step")
        if step == "constant" and (failure := self._missing()):
            raise ValueError(f'step="constant" cannot be worked out, as {failure}: give a number')
        if step in DECAYING:
            return self._decaying(step)
        return self._constant(self._best_constant() if step == "constant" else float(step))

    def running(self, schedule: Schedule, ends_short: bool) -> Schedule:
        """1 / sqrt(k), for a metric that holds r / B. A last iterate needs steps that also fall to 0."""
        last, settled = self.steps if ends_short else math.inf, BURN_IN_SHARE * self.steps
        return replace(
            schedule,
            lengths=lambda k: np.clip((1 - (k - 1) / last) / FALLING_SHARE, 0.0, 1.0) / np.sqrt(k),
            weights=lambda k: np.minimum(k, settled) ** BURN_IN_POWER,
        )

    def _fitting(self) -> Schedule:
        """The schedule whose theorem promises most for the budget."""
        known, modulus = self.known, self.problem.constants.strong_convexity
        if known.known_smooth and not known.smoothness:
            return self.named("adaptive")  # B grows with the exponential, and would make the steps tiny
        constant = None if self._missing() else self._constant(self._best_constant())
        if modulus and isinstance(promise := (decaying := self._decaying("2/m(k+1)")).promise, Promise):
            rival = constant.promise if constant else ""
            if not isinstance(rival, Promise) or promise.bound(self.steps) <= rival.bound(self.steps):
                return decaying
        elif modulus and known.smoothness and CAPPED_BUDGET * known.smoothness < modulus * self.steps:
            return decaying  # its cap is soon lifted
        if constant:
            return self._constant(min(constant.step, known.quiet_step(self.steps)))
        return self.named("adaptive")

    def _missing(self, step: float = 0.0) -> str:
        """What keeps a constant step, given or to be chosen, from its theorem."""
        known, problem = self.known, self.problem
        if not known.convex and (problem.proximal or not problem.constants.smoothness):
            return "the theorems need a convex objective, or a smooth one without constraints"
        if not known.covers_penalty:
            return "the theorems do not cover l1 or a penalty"
        if not known.gradient_bound(step):
            return "the theorems need a gradient_bound that holds wherever the iterates can go"
        if not (problem.radius_from(known.x) if known.convex else problem.initial_gap(known.x)):
            return "the theorems need a radius, the distance from the start to a minimiser"
        if not known.convex and step > 1 / (problem.constants.smoothness or 1.0):
            return "the non-convex theorem needs a step of at most 1/smoothness"
        return "" if step or self.limited else "the constant step needs a finite budget"

    @functools.cached_property
    def _given(self) -> dict[str, Any]:
        """The constants of the constant step's theorem. B^2 bounds the variance too."""
        problem, x, size = self.problem, self.known.x, self.known.gradient_bound() or math.inf
        if self.known.convex:
            return {"gradient_bound": size, "radius": problem.radius_from(x)}
        smoothness, variance = problem.constants.smoothness, size * size / self.batch_size
        return {"smoothness": smoothness, "initial_gap": problem.initial_gap(x), "variance": variance}

    def _best_constant(self) -> float:
        rule: Any = theory.sgd_convex_step if self.known.convex else theory.sgd_nonconvex_step
        return rule(steps=self.steps, **self._given)

    def _constant(self, step: float) -> Schedule:
        promise = self._missing(step) or self._constant_promise(step)
        return Schedule(step, lambda k: np.full(len(k), step), promise, np.ones_like)

    def _constant_promise(self, step: float) -> Promise | str:
        if self.known.convex:
            statement = "after K steps the expected suboptimality is at most r^2 / (2aK) + a B^2 / 2"
            return theorem(theory.sgd_convex_bound, statement, "f is convex", step=step, **self._given)
        statement = "over K steps the mean squared gradient is at most 2R / (aK) + a M B^2 / batch"
        bounded = ASSUMED["gradient_bound"].format(self.known.gradient_bound())
        bound = theory.sgd_nonconvex_bound
        return theorem(bound, statement, bounded, of_gradient=True, step=step, **self._given)

    def _decaying(self, name: str) -> Schedule:
        known = self.known
        if not (modulus := known.oracle.likely_modulus):
            raise ValueError(f'step="{name}" needs {known.modulus_name}: use step="auto"')
        free = not known.confined or known.has_intercept
        cap = known.safe_step() if free and (known.smoothness or known.known_smooth) else math.inf
        size = known.gradient_bound_beside_modulus(1 / modulus)
        promise: Promise | str = "the theorem needs a gradient_bound, and a constraint on whose set it holds"
        if missing := known.oracle.missing_modulus():
            promise = f"the theorem needs {missing}"
        elif not known.covers_penalty:
            promise = "the theorem does not cover l1 or a penalty"
        elif size and cap >= 1 / modulus:
            statement = "after K steps the expected suboptimality is at most 2 B^2 / (m (K + 1))"
            bound = theory.sgd_strongly_convex_bound
            promise = theorem(bound, statement, gradient_bound=size, strong_convexity=modulus)
        return Schedule(name, lambda k: np.minimum(DECAYING[name](k) / modulus, cap), promise)
