"""Which Hessian Newton's method forms, how often, and what it learns in between."""

import math
from collections.abc import Callable

import numpy as np

from descend.data.block import EXACT, Estimate
from descend.data.categories import level_count
from descend.linalg.costs import (
    affordable,
    forming_cost,
    has_blocks,
    has_loose_levels,
    matrix_cost,
    sample_size,
    schur_cost,
    schur_plan,
)
from descend.linalg.hessian import Hessian
from descend.linalg.hessian_operator import HessianOperator
from descend.linalg.lbfgs import SecantPairs
from descend.linalg.matrix_hessian import BlockHessian, MatrixHessian
from descend.linalg.newton_step import newton_point
from descend.linalg.preconditioner import BlockPreconditioner
from descend.linalg.schur import SchurHessian
from descend.linalg.split_hessian import SplitHessian
from descend.losses.loss_term import LossTerm
from descend.methods.newton.line_search import Step
from descend.methods.protocol import Run
from descend.numerics.rounding import OBJECTIVE_NOISE
from descend.objective import LinearEvaluation, LinearObjective, added
from descend.presolve import column_centres

CHEAP = 1.0  # sweeps: an exact Hessian that costs less is formed at every step
CHEAP_ONCE = 6.0  # for a quadratic loss, where one exact step does the work of about so many sampled ones
FLOAT32_FROM = 200  # columns: from here on, float32 Gram matrices repay their risk
MEMORY = 40  # secant pairs: about the steps of a whole fit, so that nothing learned is lost
# The forcing term of inexact Newton steps stays in this range. Looser steps stall, and tighter ones cost more
# products than the steps that they save.
LOOSEST, TIGHTEST = 0.3, 0.03
FAR = 0.03  # a step that gains this share of the objective leaves the curvature changed
VERY_FAR = 0.3  # and one that gains this, so changed that nothing learned before it is of use
FRESH_RATE = 8.0  # the factor by which a step shrinks the gain, with a Hessian that was just sampled
COUPLED_COST = 6  # sweeps: the most to spend on one matrix for all classes together
USELESS_STEP = 1e-4  # of a Newton step: a shorter one shows that the matrix is nearly singular
# Damping starts where a step can promise a hundred times the objective, and ends once it is negligible.
FIRST_DAMPING, DAMPING_FACTOR, LEAST_DAMPING = 1e-2, 10, 1e-8
STRAIGHT = 0.9  # of the slope's promise. A true Newton step gains half, so this one has met no curvature
MISLED = 0.1  # of a step: a shorter one shows that the secant pairs are out of date
DEAREST_SCHUR = 100  # sweeps, which is what conjugate gradients need on one-hot data
LONGEST_ROW = 32  # entries on average. Longer rows are not worth a search for a category that l2 holds


def cheapest_hessian(objective: LinearObjective) -> str:
    """The `hessian` setting of `Newton` that should solve this problem soonest."""
    cheap = CHEAP_ONCE if objective.loss.quadratic else CHEAP
    if matrix_cost(objective) <= cheap and _has_exact_form(objective):
        return "exact"
    if _proof_takes_the_matrix(objective):
        return "exact"
    preconditioned = objective.penalty.smooth and affordable(objective, objective.shape[-1])
    if preconditioned or matrix_cost(objective) < math.inf or eliminates(objective):
        return "sampled"
    return "sweeps"


def eliminates(objective: LinearObjective) -> bool:
    """Whether eliminating one category's levels, by a Schur complement, makes the Hessian much cheaper."""
    cost, data = matrix_cost(objective), objective.data
    if cost <= 2 * CHEAP or data.outputs or not objective.penalty.smooth:
        return False
    if objective.loss.smooth and has_loose_levels(objective):
        return schur_cost(objective) < cost / 2
    if data.entries > LONGEST_ROW * data.rows or objective.loss.needs_smoothing:
        return False
    plan = schur_plan(objective) or ()
    takes_most = len(plan) == 1 and 2 * level_count(plan) > data.width
    return takes_most and schur_cost(objective) < min(cost / 2, DEAREST_SCHUR)


def _proof_takes_the_matrix(objective: LinearObjective) -> bool:
    """The certificate needs the free columns' Gram matrix, and under a quadratic loss that is the Hessian."""
    penalty = objective.penalty
    if not (objective.loss.quadratic and penalty.smooth) or np.median(penalty.curvature) > 0:
        return False
    return matrix_cost(objective) < math.inf and not eliminates(objective)


def _has_exact_form(objective: LinearObjective) -> bool:
    """Whether one matrix is the Hessian of all outputs, or else each can have its own."""
    loss = objective.loss
    return not objective.data.outputs or loss.per_class or loss.quadratic or has_blocks(objective)


def _has_far_columns(objective: LinearObjective) -> bool:
    """Without an intercept to centre them, and for one output under a separable penalty."""
    if objective.intercept or objective.data.outputs or objective.penalty.coordinates() is None:
        return False
    centre = column_centres(objective.data)
    # One such column alone is nearly parallel to no other.
    return centre is not None and int(np.count_nonzero(centre)) > 1


def _wants_blocks(objective: LinearObjective) -> bool:
    """An active set needs one matrix for all outputs. Confused classes gain by one, if it is cheap."""
    cost, shape = matrix_cost(objective), objective.shape
    if not objective.penalty.smooth or (cost <= 2 * CHEAP and _has_exact_form(objective)):
        return False
    if not objective.data.outputs:  # its one block stays in float32, which halves the memory
        return objective.data.width >= FLOAT32_FROM and not objective.loss.needs_smoothing
    if not objective.loss.per_class or cost == math.inf:
        return True
    rows = math.comb(shape[0], 2) * min(sample_size(objective), objective.data.rows)
    return forming_cost(objective, rows, math.prod(shape) ** 3) > COUPLED_COST


# The first line that is of the kind in use, and whose condition holds, gives the Hessian.
HESSIANS: list[tuple[str, Callable[[LinearObjective], bool], type[Hessian]]] = [
    ("exact", has_blocks, BlockHessian),
    ("exact", _has_far_columns, SplitHessian),
    ("exact", lambda _: True, MatrixHessian),
    ("sampled", eliminates, SchurHessian),
    ("sampled", _wants_blocks, BlockPreconditioner),
    ("sampled", lambda _: True, MatrixHessian),
    ("sweeps", lambda _: True, HessianOperator),
]


class Curvature:
    """Proposes steps. A sampled Hessian is corrected by BFGS, and refreshed when that would save time."""

    def __init__(self, objective: LinearObjective, kind: str, run: Run, tol: float = 0.0) -> None:
        self.tol = tol  # the fit's relative gap, beyond which a subproblem need not be solved
        self.objective, self.kind, self.run, self.warm = objective, kind, run, run.warm
        self.cost, self.sample = matrix_cost(objective), sample_size(objective)
        self.can_be_exact = kind != "sweeps" and self.cost < math.inf and _has_exact_form(objective)
        self.constant = objective.loss.quadratic  # the Hessian is the same at every point
        if self.constant and self.can_be_exact and (self.warm.on_path or objective.batch):
            self.kind = "exact"  # it is formed once, and serves them all
        self.chosen: dict[str, type[Hessian]] = {}  # for each kind
        self.hessian: Hessian | None = None
        self.pairs = SecantPairs(MEMORY)
        self.formed_at: LinearEvaluation | None = None
        self.age = self.lifetime = 0  # steps since the last refresh, and the fewest before the next
        self.gains: list[float] = []  # relative to the objective, as predicted for each step
        self.due, self.forcing = True, LOOSEST
        self.crawls_under: LossTerm | None = None  # the loss, or barrier, whose exact matrix needs BFGS
        self.damping = 0.0  # as a share of the Hessian's `cauchy_curvature`

    def _adopt(self, hessian: Hessian, at: LinearEvaluation) -> None:
        """Take over the Hessian of the last solve on these rows, where that is of use."""
        objective, warm = self.objective, self.warm
        places, warm.places, warm.hessian = warm.places, None, None
        if not hessian.reusable or self.kind == "sweeps":
            return
        if places is not None:
            if not hessian.move_to(objective, at, places):
                return
        elif hessian.exact and self.constant:
            hessian.penalise(objective)
        elif hessian.objective.shape == objective.shape and self.kind == "sampled" and not objective.batch:
            ridge = hessian.ridge
            hessian.penalise(objective)
            for step, change in warm.pairs or ():
                self.pairs.add(step, change + (hessian.ridge - ridge) * step)
        else:
            return
        self.hessian = warm.hessian = hessian
        warm.pairs, self.due, self.lifetime = self.pairs, False, 1

    def is_exact_at(self, at: LinearEvaluation) -> bool:
        return self.hessian is not None and self.hessian.exact and (self.formed_at is at or self.constant)

    def refresh(self, at: LinearEvaluation, exact: bool = False) -> None:
        self.due, kind = False, "exact" if exact else self.kind
        if self.is_exact_at(at):
            return
        if kind not in self.chosen:
            suitable = (hessian for own, suits, hessian in HESSIANS if own == kind and suits(self.objective))
            self.chosen[kind] = next(suitable)
        self.hessian = self.warm.hessian = None  # freed before the next is formed
        self.hessian = self.chosen[kind](
            self.objective, at, self._estimate(at) if kind == "sampled" else EXACT
        )
        if not self._pairs_outlive_a_refresh:
            self.pairs.clear()
        self.formed_at, self.age = at, 0
        self.warm.hessian, self.warm.pairs = self.hessian, self.pairs

    def _estimate(self, at: LinearEvaluation) -> Estimate:
        """How the next sampled Hessian is to be drawn. It also sets how long that will be kept."""
        data = self.objective.data
        # The curvature at a kink changes at every step, and spans more than float32 can.
        at_kink = at.loss is not self.objective.loss
        self.lifetime = 1 if at_kink else self.lifetime + 1
        float32 = data.width >= FLOAT32_FROM and not at_kink
        # Far from the optimum the curvature will soon have changed, so half the sample does.
        far = bool(self.gains) and self.gains[-1] > VERY_FAR
        fraction = self.sample / (1 + far) / data.rows
        if self.cost <= 2 * CHEAP or fraction >= 0.7:  # drawing the sample is not free either
            return Estimate(float32=float32)
        return Estimate(fraction, int(self.run.rng.integers(2**63)), float32)

    @property
    def _pairs_outlive_a_refresh(self) -> bool:
        """They know what the next matrix will lack too: a slight curvature, or the outputs' coupling."""
        if self.crawls_under:
            return True
        return bool(self.hessian and self.hessian.omits_coupling and self.gains and self.gains[-1] < VERY_FAR)

    def newton_point(self, at: LinearEvaluation) -> np.ndarray:
        """The minimiser of the quadratic model."""
        if self.hessian is None and self.warm.hessian is not None:
            self._adopt(self.warm.hessian, at)
        if self.hessian is None or self.due:
            self.refresh(at)
            if self.damping and self.hessian:
                self.hessian.damp(self.damping * self.hessian.cauchy_curvature(at))
        return self.minimiser(at, self.forcing)

    def minimiser(self, at: LinearEvaluation, forcing: float) -> np.ndarray:
        """With the Hessian as it is."""
        hessian = self.hessian
        assert hessian is not None
        accuracy = hessian.useful_accuracy(forcing)
        if not self.objective.penalty.smooth:
            return newton_point(hessian, at, accuracy, self.tol)
        step = self.pairs.solve(
            hessian.centred_gradient(at.gradient),
            lambda rhs: hessian.solve(rhs, accuracy),
            rescales=not hessian.solves_by_products,
        )
        return at.x - hessian.uncentred(step)

    def learn(self, step: Step, after: LinearEvaluation, length: float) -> None:
        """Take note of a line search that took `length` of a step."""
        self._safeguard(step, after, length)
        self.age += 1
        self.gains.append(max(step.gain, 1e-300))
        self.forcing = min(max(abs(step.gain) ** 0.25, TIGHTEST), LOOSEST)
        hessian, before = self.hessian, step.at
        self.due = self.kind != "sampled" or (self.age >= self.lifetime and self._worth_a_refresh())
        exact = self.is_exact_at(after) and not self.crawls_under
        if hessian is None or exact or (self.due and not self._pairs_outlive_a_refresh):
            return
        move = hessian.centred(after.x - before.x)
        change = hessian.centred_gradient(after.gradient - before.gradient)
        if not self.objective.penalty.smooth:
            hessian.learn(move, change)
        elif self.crawls_under and not np.vdot(move, change) > 0:
            self.pairs.clear()  # the loss is straight here, so no new pair would ever correct the old
        else:
            self.pairs.add(move, change)

    def _safeguard(self, step: Step, after: LinearEvaluation, length: float) -> None:
        """Against a nearly singular matrix."""
        before, decrease = step.at, added(step.decrease)
        needed = np.any(abs(step.decrease) > step.goal)
        # Levenberg and Marquardt's rule, for a step that no shortening makes useful.
        if length < USELESS_STEP and (needed or self.damping):
            self.damping, self.due = max(DAMPING_FACTOR * self.damping, FIRST_DAMPING), True
        elif length == 1:
            self.damping = self.damping / DAMPING_FACTOR if self.damping > LEAST_DAMPING else 0.0
        # Rounding damps a factor too. Where the true curvature is far below that, whole steps only crawl.
        gained, noise = before.objective - after.objective, OBJECTIVE_NOISE * abs(before.objective)
        if length == 1 and self.kind == "exact" and gained > STRAIGHT * decrease > noise:
            self.crawls_under = before.loss
        elif self.crawls_under and (length < MISLED or before.loss is not self.crawls_under):
            self.crawls_under = None
            self.pairs.clear()

    def _worth_a_refresh(self) -> bool:
        """Whether the steps that a fresh Hessian would save cost more than it does."""
        objective, hessian, gains = self.objective, self.hessian, self.gains[-3:]
        assert hessian is not None
        if self.constant:
            return False
        moved_far = gains[-1] > (VERY_FAR if hessian.uses_all_rows else FAR)
        if moved_far or objective.loss.needs_smoothing:
            return True
        if self._pairs_outlive_a_refresh and sum(self.gains[-self.age :]) < FAR:
            return False  # the blocks would come out as they are
        if len(gains) < 2:
            return False
        rate = max((gains[0] / gains[-1]) ** (1 / (len(gains) - 1)), 1.01)
        left = max(math.log(gains[-1] / max(self.tol / 100, 1e-18)), 2.0)
        fits = 3 if self.warm.on_path and not objective.batch else 1  # a path's next fits use it too
        return fits * left * (1 / math.log(rate) - 1 / math.log(FRESH_RATE)) > hessian.refresh_cost()

    def sharpen(self) -> bool:
        """Move to a better and dearer Hessian, if there is one."""
        objective = self.objective
        if self.kind != "sampled":
            return False
        if self.can_be_exact:
            self.kind, self.lifetime = "exact", 0
        elif self.sample < objective.data.rows:
            self.sample *= 4
        elif not (objective.batch or objective.penalty.smooth or _has_exact_form(objective)):
            self.kind = "sweeps"  # the penalty ties outputs whose curvatures differ too much for one matrix
        else:
            return False
        self.hessian = self.warm.hessian = None
        return True
