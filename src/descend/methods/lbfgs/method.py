"""L-BFGS, also with l1 and any built-in constraint.

Problem:     minimise f + h, where f is smooth, and h is l1, a constraint, both or neither.
Update:      x+ = x + t (y - x), where y minimises grad f(x).(y - x) + (y - x)' B (y - x) / 2 + h(y). B is the
             BFGS estimate of the Hessian, from the steps so far and the gradient's change over each.
             A line search finds a t that meets Wolfe's conditions.
Assumptions: none that must be declared. The search asks only for the weak Wolfe conditions, with which the
             steps also follow most kinks. Where they stick at one, subgradient steps take over, and
             where a random objective's noise stops them, SGD does.
Guarantee:   none with a rate.
Source:      Liu and Nocedal, "On the limited memory BFGS method for large scale optimization" (1989).
             Lee, Sun and Saunders, "Proximal Newton-type methods for minimizing composite functions" (2014).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import exprel

from descend.data.meter import spend
from descend.linalg.lbfgs import ScaledPairs
from descend.methods.gd.method import after_line_search
from descend.methods.lbfgs.faces import Faces, built_in_terms
from descend.methods.lbfgs.subproblem import model_minimiser
from descend.methods.lbfgs.wolfe import GROWTH, BentRay, Ray, wolfe_step
from descend.methods.protocol import Iterate, Run
from descend.methods.sgd.method import has_random_terms, sgd_instead
from descend.methods.trials import Trials, first_step
from descend.numerics.arguments import whole
from descend.objective import Evaluation
from descend.problems.problem import Problem, tangent
from descend.problems.roughness import SHORT

# More pairs save gradients, and are nearly free while each stack of them stays within so many entries.
LEAST_MEMORY, MOST_MEMORY, ENTRIES = 10, 40, 200_000
# Few variables keep so many that it is BFGS itself in most runs. The subproblem costs the memory's cube.
FEW_VARIABLES, LONG_MEMORY, LONG_PROXIMAL_MEMORY = 200, 1000, 150


@dataclass(frozen=True)
class LBFGS:
    """Quasi-Newton steps with a Wolfe line search, also with l1 and in a Box, Ball, L1Ball or Simplex.

    memory: how many steps the curvature is estimated from. None picks more where the variables are fewer.
    """

    memory: int | None = None
    name: ClassVar[str] = "lbfgs"

    def __post_init__(self) -> None:
        if self.memory is not None:
            object.__setattr__(self, "memory", whole("memory", self.memory))

    def iterates(self, problem: Problem, x: np.ndarray, run: Run) -> Iterator[Iterate]:
        if not problem.has_gradient:
            raise ValueError("LBFGS needs true gradients, and an Expectation has only samples: use SGD")
        if (terms := built_in_terms(problem)) is None:
            raise ValueError("LBFGS takes no groups, and no penalty or projection of yours: use GD or auto")
        if has_random_terms(problem, x):
            return sgd_instead(problem, x, run)
        memory = self.memory or _default_memory(x.size, problem.proximal)
        run.method, run.promise = LBFGS(memory), "no theorem gives a useful rate for quasi-Newton steps"
        faces = Faces(problem, terms, x.shape) if problem.proximal else None
        return _steps(problem, x, run, ScaledPairs(memory), faces)


def _default_memory(size: int, proximal: bool) -> int:
    if size <= FEW_VARIABLES:
        return LONG_PROXIMAL_MEMORY if proximal else LONG_MEMORY
    return min(max(ENTRIES // size, LEAST_MEMORY), MOST_MEMORY)


def _steps(
    problem: Problem, x: np.ndarray, run: Run, pairs: ScaledPairs, faces: Faces | None
) -> Iterator[Iterate]:
    with run.monitoring():  # paid for after the history's first row
        at = problem.evaluate(x)
    yield Iterate(x, 0, evaluation=at)
    spend(1)
    reach = 1.0  # of a step without pairs. On a linear objective it must grow until it finds the vertex
    while True:
        trials, ray = Trials(problem), _ray(at, pairs, faces, reach)
        after = wolfe_step(trials, ray)
        if after is not None:
            if faces and (trials.failed or tangent(after) is not after):
                faces.note_steep(at.x.ravel(), ray.point(1)[0].ravel())
            _learn(pairs, at, after, faces)
            at, reach = after, 1.0 if pairs else GROWTH * reach
            yield Iterate(at.x, evaluation=at)
        elif pairs or (faces and reach > 1):  # curvature from a far steeper place can mislead
            pairs.clear()
            reach = 1.0
        else:
            break
    trials.raise_if_blocked(at)
    yield from after_line_search(problem, at, run)


def _learn(pairs: ScaledPairs, at: Evaluation, after: Evaluation, faces: Faces | None) -> None:
    step, change = (after.x - at.x).ravel(), (after.gradient - at.gradient).ravel()
    if not faces:
        return pairs.learn(step, change, change)
    # A curvature of 1 / nearness averages to 1 over the logarithmic mean of the step's two ends.
    first, last = faces.nearness(at.x.ravel()), faces.nearness(after.x.ravel())
    units = np.sqrt(last * exprel(np.log(first / last)))
    return pairs.learn(step / units, change * units, change * units * (step != 0))


def _ray(at: Evaluation, pairs: ScaledPairs, faces: Faces | None, reach: float) -> Ray:
    x, gradient = at.x.ravel(), at.gradient.ravel()
    if not faces:
        return Ray(at, -pairs.inverse_times(gradient) if pairs else -first_step(at, gradient) * gradient)
    if pairs:
        return BentRay(
            at, model_minimiser(faces, pairs, x, gradient), faces, pairs.diagonal * faces.nearness(x)
        )
    # A slope that presses on a bound says nothing of how far the others should go.
    short = np.full(x.size, SHORT * first_step(at, np.abs(gradient) + faces.l1))
    steps = np.full(x.size, reach * first_step(at, (x - faces.prox(x - short * gradient, short)) / short))
    return BentRay(at, faces.prox(x - steps * gradient, steps), faces, steps)
