"""The default method: it chooses among methods, engines, working sets and batches.

Newton's kind of Hessian is chosen in `newton/curvature.py`, and an own objective's method in
`own_objectives.py`.
"""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from descend.linalg.costs import can_screen, is_small, matrix_cost, row_space_cost, schur_cost
from descend.methods.engine import Engine, LinearMethod
from descend.methods.newton.curvature import cheapest_hessian, eliminates
from descend.methods.newton.method import Newton, NewtonEngine
from descend.methods.own_objectives import for_own_objective
from descend.methods.protocol import Iterate, Run
from descend.methods.sdca.method import OPENING_EPOCHS, SDCA, SDCAEngine, why_not_sdca
from descend.methods.sdca.side_by_side import SideBySide, part_count
from descend.methods.working_set import WorkingSet
from descend.problems.linear import LinearProblem
from descend.problems.problem import Problem

FEW_COLUMNS = 1000  # up to here Newton's matrix is cheap, and SDCA is not worth the risk of bad conditioning
SMALL_SET = 500  # coefficients in a working set, up to which Newton solves it sooner than SDCA
# SDCA needs about this many passes, times the square root of `_condition_per_row`.
PASSES_WHEN_EASY = 6
# A fit by a Schur complement takes as long as so many passes of SDCA, times the `schur_cost`.
SCHUR_FIT = 3
# The most further passes that SDCA may expect to need before Newton takes over, if that has no matrix.
PATIENCE = 250
# Outputs that are solved together. The coefficients of more would fall out of the cache.
OUTPUTS_TOGETHER = 32
# Strengths of a path that are solved together: as many as a vector register holds.
STRENGTHS_TOGETHER = 8
SMALL_BATCH = 200_000  # margins and coefficients, which stay in the cache

STRONG_L2 = "l2 is strong enough for dual steps to cost less than factoring the Hessian"


def _condition_per_row(problem: LinearProblem) -> float:
    """The condition number over the number of rows, and at least 1."""
    curvature = problem.loss.curvature_bound or 0.25
    top = 4 * curvature * float(problem.data.squares[:-1].sum()) / problem.rows
    l2 = float(np.median(problem.penalty.curvature))
    return max(1.0, top / l2) if l2 else math.inf


def _sdca_passes(problem: LinearProblem) -> float:
    return PASSES_WHEN_EASY * math.sqrt(_condition_per_row(problem)) * (1 if problem.loss.smooth else 4)


def _newton_passes(problem: LinearProblem) -> float:
    """What a whole Newton fit costs, in passes of SDCA."""
    cost = schur_cost(problem) if eliminates(problem) else matrix_cost(problem)
    if cost == math.inf:
        cost = 8 * (row_space_cost(problem) + 3)
    return min(10 + cost, PATIENCE) if problem.loss.smooth else min(50 + 5 * cost, 4 * PATIENCE)


def _patience(problem: LinearProblem, run: Run) -> float:
    """The most further passes that SDCA may expect to need."""
    no_matrix = min(matrix_cost(problem), row_space_cost(problem)) == math.inf
    only_l2 = problem.penalty.most_curvature and not problem.penalty.sparsifies
    if no_matrix and only_l2 and not problem.loss.smooth:
        return math.inf  # conjugate gradients cannot follow a barrier
    return min(_newton_passes(problem), run.passes_left / 3)


def choose(problem: LinearProblem) -> tuple[Newton | SDCA, str]:
    """The engine to start with, and why."""
    width, hessian = problem.data.width, cheapest_hessian(problem)
    # Below, `factored` says why Newton can factor the Hessian, and is empty if it cannot.
    if eliminates(problem):
        # SDCA's cost can be foreseen only where one l2 holds all columns, and the curvature is bounded.
        foreseen = problem.loss.curvature_bound and not np.ptp(problem.penalty.curvature)
        if foreseen and _sdca_passes(problem) < SCHUR_FIT * schur_cost(problem) and not why_not_sdca(problem):
            return SDCA(), STRONG_L2
        return Newton(), "most columns are the levels of one category, which leaves few to factor"
    if hessian != "sweeps":
        factored = f"{width:,} columns are few enough to factor the Hessian"
        if width <= FEW_COLUMNS and (problem.loss.smooth or hessian == "exact"):
            return Newton(), factored
    elif row_space_cost(problem) < math.inf:
        factored = f"{problem.rows:,} rows are few enough to factor the Hessian through them"
    else:
        factored = ""
    if obstacle := why_not_sdca(problem):
        return Newton(), factored or f"SDCA {obstacle}"
    if not factored:
        return SDCA(), f"{width:,} columns are too many for a Hessian matrix"
    # Newton's cost hardly depends on the data, so only a large saving is worth a gamble on SDCA.
    dear = width > FEW_COLUMNS or (not problem.loss.smooth and hessian != "exact")
    if dear and _sdca_passes(problem) < _newton_passes(problem):
        return SDCA(), STRONG_L2
    return Newton(), factored


def _engine(problem: LinearProblem, run: Run, first: Newton | SDCA) -> Engine:
    if isinstance(first, Newton):
        wide = problem.loss.smooth and problem.data.width > problem.rows / 4
        if can_screen(problem) and (wide or cheapest_hessian(problem) == "sweeps"):
            return WorkingSet(problem, run, NewtonEngine)
        return NewtonEngine(problem, run)
    patience = _patience(problem, run)
    engine = SDCAEngine(problem, run, patience)
    if not can_screen(problem):
        for_part = functools.partial(SDCAEngine, patience=patience)
        return SideBySide(problem, run, for_part) if part_count(problem) > 1 else engine

    why_sdca = run.reason

    def for_set(narrow: LinearProblem, run: Run) -> Engine:
        if narrow.loss.smooth and math.prod(narrow.shape) <= SMALL_SET:
            run.reason = "l1 leaves so few columns that their Hessian is cheap"
            return NewtonEngine(narrow, run)
        run.reason = why_sdca
        return SDCAEngine(narrow, run, patience)

    return WorkingSet(problem, run, for_set, (engine, OPENING_EPOCHS))


@dataclass(frozen=True)
class Strengths(LinearMethod):
    """`auto` for a batch of a path's neighbouring strengths. It may give up on any of them."""

    def batch_size(self, problem: LinearProblem) -> int:
        """How many strengths of this problem it would take at once, or 0 if they go one at a time."""
        loss, penalty, data = problem.loss, problem.penalty, problem.data
        plain = loss.compiled and not loss.needs_smoothing and penalty.is_norm
        if not (plain and data.in_memory and not data.outputs and not penalty.constraint.coupling):
            return 0
        one_matrix = loss.quadratic and matrix_cost(problem) < math.inf and not can_screen(problem)
        if is_small(problem) or one_matrix:
            return max(STRENGTHS_TOGETHER, SMALL_BATCH // (data.rows + data.width))
        return STRENGTHS_TOGETHER * penalty.sparsifies

    def iterates(self, problem: Problem, x: np.ndarray, run: Run) -> Iterator[Iterate]:
        assert isinstance(problem, LinearProblem)
        run.reason, run.returns_last = "neighbouring strengths share each pass", True
        engine = WorkingSet(problem, run, _sharing) if can_screen(problem) else _sharing(problem, run)
        if engine:
            yield from engine.iterates(problem.prox(x, 0.0))


def _sharing(batch: LinearProblem, run: Run) -> Engine | None:
    """None unless the strengths can share a Hessian matrix, or the penalty has groups."""
    shares = matrix_cost(batch) < math.inf or batch.penalty.group_norms()
    return NewtonEngine(batch, run) if shares else None


def _better_start(problem: LinearProblem, x: np.ndarray, run: Run) -> np.ndarray:
    """The default start, if x is worse than no model at all. From far away, Newton steps are short."""
    if run.warm.on_path or not x.any() or problem.first_guess(x) is not None:
        return x
    default = problem.start(None)
    return x if problem.value(x) <= problem.value(problem.first_guess(default)) else default


@dataclass(frozen=True)
class Auto(LinearMethod):
    name: ClassVar[str] = "auto"

    def batch_size(self, problem: LinearProblem) -> float:
        loss, penalty = problem.loss, problem.penalty
        if loss.quadratic and (penalty.smooth or matrix_cost(problem) < math.inf or can_screen(problem)):
            return math.inf if cheapest_hessian(problem) != "sweeps" else OUTPUTS_TOGETHER
        plain = not loss.needs_smoothing and not is_small(problem)
        return OUTPUTS_TOGETHER if plain and penalty.smooth and not problem.has_recession_direction else 1

    def iterates(self, problem: Problem, x: np.ndarray, run: Run) -> Iterator[np.ndarray | Iterate]:
        if isinstance(problem, LinearProblem):
            return self._by_engines(problem, x, run)
        method, run.route = for_own_objective(problem, x, run.passes_left)
        return method.iterates(problem, x, run)

    def _by_engines(self, problem: LinearProblem, x: np.ndarray, run: Run) -> Iterator[Iterate]:
        first, run.reason = choose(problem)
        x = _better_start(problem, x, run)
        if problem.loss.smooth:
            run.warm.dual = None  # the loss's derivative at x is a better start than the last dual point
        engine = _engine(problem, run, first)
        for found in engine.iterates(x):
            x = found.x
            yield found
        if isinstance(first, SDCA) and not (engine.finished or engine.stationary):
            run.reason = f"SDCA had slowed down after {run.meter.passes:.0f} passes"
            newton = _engine(problem, run, Newton())
            newton.bound = engine.bound
            yield from newton.iterates(np.ascontiguousarray(x))
