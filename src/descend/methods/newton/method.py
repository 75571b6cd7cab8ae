"""The proximal Newton method, for few columns and for columns of very different sizes.

Problem: minimise f(x) + g(x), where f is the mean loss plus l2, and g is l1 and the constraint.

Update: with H the Hessian of f at x, or an estimate of it,
    y = argmin  grad f(x).(y - x) + (y - x)' H (y - x) / 2 + g(y),    x+ = x + t (y - x),
where y is the Newton point, and a line search gives t.

Assumptions: f is convex and twice differentiable. A loss with a kink is replaced by a barrier that narrows
in stages, which makes this a primal-dual interior-point method.

Guarantee: none beforehand. The run ends on a duality gap.

Source: Lee, Sun and Saunders (2014), Proximal Newton-type methods for minimizing composite functions.
"""

import functools
import math
from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from descend.certificate.correction import Correction, shared_step_dual
from descend.certificate.dual_point import Derivative, plain_dual
from descend.linalg.costs import can_screen, is_small, matrix_cost
from descend.linalg.hessian import Hessian
from descend.linalg.newton_step import newton_point
from descend.methods.engine import Engine, LinearMethod, estimated_plain_gap, require_linear
from descend.methods.newton import compiled, line_search
from descend.methods.newton.curvature import Curvature, cheapest_hessian, eliminates
from descend.methods.newton.first_point import matched_means
from descend.methods.newton.line_search import Step
from descend.methods.newton.smoothing import Smoothing
from descend.methods.protocol import Iterate, Run
from descend.methods.working_set import WorkingSet
from descend.numerics.rounding import EPSILON, OBJECTIVE_NOISE
from descend.objective import LinearEvaluation, added
from descend.problems.linear import LinearProblem
from descend.problems.problem import Problem

KINDS = ("auto", "exact", "sampled", "sweeps")
IDLE_STEPS = 3  # after so many steps that gain only rounding, the Hessian in use has done all it can
# Steps are nearly free up to so many entries, if the exact Hessian costs at most so many sweeps.
SMALL_DATA, CHEAP_HESSIAN = 5_000_000, 2
# Such steps go on until they gain this share of the gap allowed. A rare category hardly shows in the
# objective, so its coefficient is still a percent off when the gap closes.
POLISH = 1e-5
LAST_POLISH = 1e-22  # of the objective. Such a step moves the margins in their twelfth digit
LAST_FLOAT32_GAIN = 1e-10  # of the objective. Smaller gains are lost in float32's rounding of the margins


@dataclass(frozen=True)
class Newton(LinearMethod):
    """Proximal Newton steps with a line search, for linear problems.

    hessian: "exact" forms the matrix at every step. "sampled" forms it now and then from some rows, and
        corrects it by BFGS in between. "sweeps" never forms it, and uses conjugate gradients.

    A loss with a kink is smoothed, less and less as the fit goes on.
    """

    hessian: str = "auto"
    name: ClassVar[str] = "newton"

    def __post_init__(self) -> None:
        if self.hessian not in KINDS:
            raise ValueError(f"hessian must be one of {', '.join(KINDS)}, not {self.hessian!r}")

    def iterates(self, problem: Problem, x: np.ndarray, run: Run) -> Iterator[Iterate]:
        problem = require_linear(problem, "Newton")
        usual = cheapest_hessian(problem)
        kind = usual if self.hessian == "auto" else self.hessian
        if kind != "sweeps" and (usual == "sweeps" or (kind == "exact" and matrix_cost(problem) == math.inf)):
            raise ValueError(f"hessian={kind!r} needs a matrix that would outgrow the data: use {usual!r}")
        run.method = Newton(kind)
        engine = functools.partial(NewtonEngine, kind=None if self.hessian == "auto" else kind)
        if kind == "sweeps" and can_screen(problem):
            return WorkingSet(problem, run, engine).iterates(x)
        return engine(problem, run).iterates(x)


class NewtonEngine(Engine):
    def __init__(self, problem: LinearProblem, run: Run, kind: str | None = None) -> None:
        super().__init__(problem, run)
        self.compiled = kind in (None, "exact") and is_small(problem) and self._repays_compiling()
        self.kind = "exact" if self.compiled else kind or cheapest_hessian(problem)
        run.method = Newton(self.kind)
        run.counting = "forming a Hessian counts as one pass at most, though it can take as long as many"
        self.smoothing: Smoothing | None = None
        self.steps = 0
        self.waited = 0  # steps since the objective was good enough, but the plain gap not

    def _repays_compiling(self) -> bool:
        """A path has many fits to share the wait."""
        return self.problem.local_data.matrix.repays_compiling or self.problem.batch or self.run.warm.on_path

    @functools.cached_property
    def curvature(self) -> Curvature:
        return Curvature(self.problem, self.kind, self.run, self.tol)

    def iterates(self, x: np.ndarray) -> Iterator[Iterate]:
        problem = self.problem
        at = yield from self._start(x)
        if self.finished:
            return
        assert self.last is not None
        curvature, progress, polishes = self.curvature, _Progress(), self._steps_are_nearly_free(at)
        first = abs(self.last.objectives)
        while math.isfinite(at.objective):
            barrier = self.smoothing if at.loss is not problem.loss else None
            step = self._propose(problem, at, self.last.objectives, first)
            if not self.finished and self._proof_is_due(step, barrier):
                should_close = not barrier or barrier.within(step.goal / 10)
                step.point = self._prove(at, step.point, should_close)
                yield self.report(self.last, 0)
                if self.finished and (not polishes or step.gain <= LAST_POLISH):
                    return  # proved without taking the step

            end, at = self._take(problem, step)
            unsmoothed = self._unsmoothed(at)
            stuck = at.objective >= step.at.objective or bool(barrier and barrier.blurs(step))
            progress.observe(step.gain, stuck)
            if barrier:
                if barrier.follow(step, unsmoothed.objectives - self.bound.value, progress.idle > 0):
                    progress = _Progress()
                at = barrier.carry_on(step.at, end, at)
            self._try_plain_proof(at)
            self.steps += 1
            yield self.report(unsmoothed, 1)

            if self.finished and (step.gain <= POLISH * self.tol or progress.idle or not polishes):
                return  # proved, and polished if that is cheap
            if self._is_futile(step.gain, unsmoothed.objective, added(first)):
                return
            if progress.idle >= IDLE_STEPS or self._is_slow():
                if curvature.sharpen():
                    self.run.method, progress = Newton(curvature.kind), _Progress()
                elif progress.idle >= IDLE_STEPS or problem.batch:
                    # No better Hessian is left, so this is the last try for a proof.
                    self._prove(at, curvature.newton_point(at), should_close=True)
                    yield self.report(unsmoothed, 0)
                    return

    def _propose(self, problem: LinearProblem, at: LinearEvaluation, objectives: Any, first: Any) -> Step:
        """The objectives, now and at first, are those of the loss itself and not of its barrier."""
        point = self.curvature.newton_point(at)
        decrease = line_search.predicted_decrease(problem, at, problem.prox(point, 0.0))
        size = np.maximum(abs(objectives), EPSILON**2 * first + 1e-300)
        goal = np.maximum(self.goal(size), OBJECTIVE_NOISE / 10 * size)
        return Step(at, point, decrease, size, goal)

    def _take(self, problem: LinearProblem, step: Step) -> tuple[LinearEvaluation, LinearEvaluation]:
        """The end of the whole step, and the point on the way that the line search takes."""
        end = problem.evaluate(problem.prox(step.point, 0.0), step.at.loss)
        after, length = line_search.search(problem, step.at, end)
        self.curvature.learn(step, after, length)
        return end, after

    # The first point. Steps that are cheaper than the loop's, and prove nothing, may get most of the way.

    def _start(self, x: np.ndarray) -> Generator[Iterate, None, LinearEvaluation]:
        problem, loss, steps = self.problem, self.problem.loss, 0
        if (guess := problem.first_guess(x)) is not None:
            x = matched_means(problem, guess) if loss.link == "log" else guess
        if loss.needs_smoothing:
            self.smoothing = Smoothing(problem, x)
            loss = self.smoothing.loss
        elif self.compiled:
            x, steps = yield from compiled.steps(problem, x, self.run, self.tol)
        elif rounded := self._in_float32():
            x = yield from self._float32_steps(rounded, x)
        at = problem.evaluate(x, loss)
        if self.compiled:  # its steps end only once they have settled
            self.consider(Derivative(loss, loss, at.point), at, 0.0)
        else:
            self._try_plain_proof(at)
        yield self.report(self._unsmoothed(at), steps)
        return at

    def _in_float32(self) -> LinearProblem | None:
        """The problem with sweeps in float32, if that would speed up the many steps of a sampled Hessian."""
        problem = self.problem
        plain = problem.loss.compiled and problem.penalty.smooth
        many_steps = self.kind == "sampled" and not self.curvature.constant
        if many_steps and plain and not self.run.watched and (data := problem.data.in_float32()):
            return problem.changed(data=data)
        return None

    def _float32_steps(self, rounded: LinearProblem, x: np.ndarray) -> Generator[Iterate, None, np.ndarray]:
        """They end where the next would be lost in float32's rounding, or would allow a proof."""
        at = rounded.evaluate(x)
        first = abs(at.objectives)
        while math.isfinite(at.objective):
            step = self._propose(rounded, at, at.objectives, first)
            if not step.gain > LAST_FLOAT32_GAIN:
                return step.point if step.gain > 0 else at.x
            if step.gain <= self.tol and (rounded.has_recession_direction or self.plain_gap_closes(at)):
                return step.point
            _, at = self._take(rounded, step)
            yield Iterate(at.x, 1, True, None, -math.inf)
            if at.objective >= step.at.objective:
                break
        return at.x

    # When to stop, and when to change the Hessian.

    def _is_futile(self, gain: float, objective: float, first: float) -> bool:
        """Whether no further step could lead to a proof."""
        problem = self.problem
        if abs(gain) <= OBJECTIVE_NOISE and self.at_rounding:
            return True
        if self.curvature.kind != "exact" and self.stationary:
            return True  # each further digit would cost as many passes as the first
        unbounded = problem.has_recession_direction and not problem.loss.attains_infimum
        return unbounded and objective - problem.loss.infimum <= EPSILON * first  # the classes are separable

    def _steps_are_nearly_free(self, at: LinearEvaluation) -> bool:
        problem = self.problem
        if at.loss is not problem.loss or self.run.warm.shared or problem.batch or self.kind == "sweeps":
            return False
        # Without a penalty, users compare coefficients with those of exact solvers.
        small = problem.data.entries <= SMALL_DATA and matrix_cost(problem) <= CHEAP_HESSIAN
        return small or (problem.has_recession_direction and not problem.data.remote)

    def _unsmoothed(self, at: LinearEvaluation) -> LinearEvaluation:
        """The evaluation with the problem's own objective in place of the smoothed one."""
        if at.loss is self.problem.loss:
            return at
        objectives = self.problem.objectives(at.point, at.x)
        return replace(at, objective=added(objectives), objectives=objectives)

    def _is_slow(self) -> bool:
        """Whether the steps so far have cost more than a fit with a better Hessian would."""
        cost = matrix_cost(self.problem) if self.kind != "sweeps" else math.inf
        if cost < math.inf and not self.problem.batch:
            return self.steps > min(30 + 5 * cost, self.run.meter.max_passes / 4)
        return self.steps % 50 == 0

    # Proofs.

    def _proof_is_due(self, step: Step, barrier: Smoothing | None) -> bool:
        settled = bool(np.all(step.decrease <= step.goal))
        if not barrier:
            return settled
        # A narrow barrier may be too ill-conditioned for a proof, so the stages on the way each leave one.
        ends_stage = barrier.is_worth_a_proof(step) and self.curvature.kind != "sweeps"
        return ends_stage or (settled and barrier.within(step.goal))

    def _try_plain_proof(self, at: LinearEvaluation) -> None:
        """Spend a pass on the plain dual point, if one is needed and it is likely to do."""
        problem, goal = self.problem, self.goal(at.objectives)
        if at.loss is problem.loss and at.loss.has_conjugate and not problem.has_recession_direction:
            needed = at.objectives - self.bound.value > goal
            if np.any(needed) and np.all((gap := estimated_plain_gap(problem, at)) <= goal):
                self.consider(plain_dual(problem, at), at, gap)

    def _prove(self, at: LinearEvaluation, point: np.ndarray, should_close: bool) -> np.ndarray:
        """Raise the bound if that is worth its cost now. Returns the Newton point, improved if it can be.

        The dual point comes from the best step at hand: an exact one, a closely solved one, or one with
        the matrix that a batch shares. With none of these it is the plain one.
        """
        problem, curvature = self.problem, self.curvature
        if not problem.loss.has_conjugate or self._penalised_columns_lag(at):
            return point
        self.waited += 1
        unpenalised = problem.penalty.absent and not problem.penalty.constrained and at.loss is problem.loss
        if not unpenalised and not curvature.is_exact_at(at) and self._exact_hessian_pays(at):
            curvature.refresh(at, exact=True)
            point, self.waited = curvature.minimiser(at, 0.0), 0
        hessian = curvature.hessian
        assert hessian is not None
        # The dear routes that may fail are tried only at the 1st, 2nd, 4th, 8th, ... call.
        is_turn = self.waited.bit_count() == 1
        if curvature.is_exact_at(at):
            self._prove_by_exact_step(hessian, at, point, should_close)
        elif hessian.solves_closely:
            point = curvature.minimiser(at, 1e-6)
            self.bound.consider(Correction(hessian, at, point).dual, point)
        elif is_turn and curvature.formed_at and self._shares_one_matrix(hessian):
            point = self._prove_by_shared_step(hessian, curvature.formed_at, at)
        elif at.loss is not problem.loss or (is_turn and self.bound.projects):
            self.bound.consider_plain(at)
        return point

    def _prove_by_exact_step(
        self, hessian: Hessian, at: LinearEvaluation, point: np.ndarray, should_close: bool
    ) -> None:
        """If the gap `should_close` and does not, rounding is the suspect: a more careful proof follows."""
        correction = Correction(hessian, at, point)
        self.bound.consider(correction.dual, point, hessian)
        if should_close and self._falls_short():
            self.bound.consider(correction.refined(), point, hessian, careful=True)

    def _prove_by_shared_step(
        self, hessian: Hessian, formed_at: LinearEvaluation, at: LinearEvaluation
    ) -> np.ndarray:
        # The gradient is down to about the root of tol, and the dual point needs it well below tol.
        point = newton_point(hessian, at, math.sqrt(self.tol) / 100)
        dual = shared_step_dual(hessian, formed_at, at, point)
        self.consider(dual, at, line_search.predicted_decrease(self.problem, at, point))
        return point

    def _shares_one_matrix(self, hessian: Hessian) -> bool:
        """Whether a batch has one matrix from all rows, on which an active set can solve each problem."""
        penalty = self.problem.penalty
        if self.problem.loss.straightens:
            return False  # other problems' curvatures would push a row's u out of its domain
        separable = penalty.coordinates() is not None and not penalty.smooth
        return penalty.batch and separable and np.ndim(hessian.shares) > 0 and hessian.estimate.fraction == 1

    def _penalised_columns_lag(self, at: LinearEvaluation) -> bool:
        """Whether a projection is the only proof at hand, and l2 would leave its gap open for now."""
        problem, penalty, curvature = self.problem, self.problem.penalty, self.curvature
        mixed = penalty.smooth and penalty.most_curvature and problem.has_recession_direction
        inexact = curvature.kind == "sampled" and not curvature.is_exact_at(at)
        return bool(mixed and inexact and eliminates(problem)) and not self.plain_gap_closes(at)

    def _falls_short(self) -> bool:
        """Whether there is a bound, but not a good enough one."""
        assert self.last is not None
        gaps = self.last.objectives - self.bound.value
        return bool(self.tol and np.any((gaps > self.goal(self.last.objectives)) & (gaps < math.inf)))

    def _exact_hessian_pays(self, at: LinearEvaluation) -> bool:
        """Further steps close the plain gap too, so it is formed once they have cost half as much as it."""
        if not self.curvature.can_be_exact:
            return False
        hopeless = np.any(estimated_plain_gap(self.problem, at) >= abs(at.objectives))
        return bool(hopeless) or matrix_cost(self.problem) <= 4 + 2 * self.waited


class _Progress:
    """Counts the steps in a row that gain only rounding."""

    def __init__(self) -> None:
        self.idle, self.least = 0, math.inf

    def observe(self, gain: float, stuck: bool) -> None:
        # Slopes keep their digits after objectives have lost theirs, so a halving gain is still progress.
        halved = EPSILON**2 < gain < self.least / 2
        self.idle = self.idle + 1 if (stuck or gain <= OBJECTIVE_NOISE) and not halved else 0
        self.least = min(self.least, gain)
