"""L-BFGS, and BFGS where the variables are few.

Problem:     minimise a smooth f, within a box or without one.
Update:      x+ = project(x - t H grad f(x)). H is the BFGS estimate of the inverse Hessian, from the steps so
             far and the gradient's change over each. A line search finds a t that meets Wolfe's conditions.
             Variables that the gradient presses against a bound stay out of the step.
Assumptions: none that must be declared. The search asks only for the weak Wolfe conditions, with which the
             steps also follow most kinks. Where they stick at one, subgradient steps take over, and
             where a random objective's noise stops them, SGD does.
Guarantee:   none with a rate.
Source:      Liu and Nocedal, "On the limited memory BFGS method for large scale optimization" (1989).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from descend.data.meter import spend
from descend.methods.gd.method import after_line_search
from descend.methods.lbfgs.inverse_hessian import InverseHessian, default_memory
from descend.methods.lbfgs.wolfe import wolfe_step
from descend.methods.protocol import Iterate, Run
from descend.methods.sgd.method import has_random_terms, sgd_instead
from descend.methods.trials import Trials, first_step
from descend.objective import Evaluation
from descend.problems.problem import Problem
from descend.terms.arguments import whole
from descend.terms.constraints import Box


@dataclass(frozen=True)
class LBFGS:
    """Quasi-Newton steps with a Wolfe line search, also in a Box.

    memory: how many steps the curvature is estimated from. None keeps them all, in a full matrix, where the
        variables are few, and otherwise picks a number.
    """

    memory: int | None = None
    name: ClassVar[str] = "lbfgs"

    def __post_init__(self) -> None:
        if self.memory is not None:
            object.__setattr__(self, "memory", whole("memory", self.memory))

    def iterates(self, problem: Problem, x: np.ndarray, run: Run) -> Iterator[Iterate]:
        if not problem.has_gradient:
            raise ValueError("LBFGS needs true gradients, and an Expectation has only samples: use SGD")
        box = problem.box(x.shape)
        if box is None:
            raise ValueError("LBFGS takes no l1, no penalty, and no constraint but a Box: use GD or auto")
        if has_random_terms(problem, x):
            return sgd_instead(problem, x, run)
        memory = self.memory or default_memory(x.size)
        run.method, run.promise = LBFGS(memory), "no theorem gives a useful rate for quasi-Newton steps"
        return quasi_newton(problem, x, run, box if problem.proximal else None, memory)


def quasi_newton(
    problem: Problem, x: np.ndarray, run: Run, box: Box | None, memory: int | None
) -> Iterator[Iterate]:
    with run.monitoring():  # paid for after the history's first row
        at = problem.evaluate(x)
    yield Iterate(x, 0, evaluation=at)
    spend(1)
    inverse = InverseHessian(x.size, memory)
    while True:
        trials = Trials(problem)
        after = wolfe_step(trials, at, _direction(at, inverse, box), box)
        if after is not None:
            step, change = after.x - at.x, after.gradient - at.gradient
            # Without the variables that stayed at their bounds, the pair fits the Hessian of the others.
            inverse.learn(step, change * (step != 0) if box else change)
            at = after
            yield Iterate(at.x, evaluation=at)
        elif inverse.informed:  # curvature from a far steeper place can make the direction useless
            inverse.restart()
        else:
            break
    trials.raise_if_blocked(at)
    yield from after_line_search(problem, at, run)


def _direction(at: Evaluation, inverse: InverseHessian, box: Box | None) -> np.ndarray:
    gradient, free = at.gradient, None
    if box:
        free = ~(((at.x <= box.lower) & (gradient >= 0)) | ((at.x >= box.upper) & (gradient <= 0)))
        gradient = gradient * free
    direction = -inverse.times(gradient) if inverse.informed else -first_step(at, gradient) * gradient
    return direction * free if box else direction
