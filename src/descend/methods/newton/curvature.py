"""Which Hessian Newton's method forms, how often, and what it learns in between."""

import functools
import math

import numpy as np

from descend.data.block import Sampling
from descend.data.dataset import Dataset
from descend.linalg.costs import affordable, forming_cost, has_blocks, matrix_cost
from descend.linalg.hessian import BlockHessian, Hessian, MatrixHessian
from descend.linalg.lbfgs import SecantPairs
from descend.linalg.newton_step import newton_target
from descend.linalg.preconditioner import BlockPreconditioner
from descend.linalg.schur import SchurHessian, schur_cost
from descend.linalg.split_hessian import SplitHessian, far_columns_centred
from descend.linalg.sweep_hessian import SweepHessian
from descend.methods.protocol import Run
from descend.objective import LinearEvaluation, LinearObjective
from descend.terms.loss_term import LossTerm
from descend.terms.rounding import OBJECTIVE_NOISE

CHEAP = 1.0  # sweeps: an exact Hessian that costs less is formed at every step
CHEAP_ONCE = 6.0  # for a quadratic loss, where one exact step does the work of about so many sampled ones
ROUGH_FROM = 200  # columns: from here on, float32 Gram matrices repay their risk
# Rows in a sampled Hessian. With fewer, its errors cost more steps than the sample saves.
SAMPLE_PER_COLUMN, SMALLEST_SAMPLE = 5, 4000
MEMORY = 40  # secant pairs: about the steps of a whole fit, so that nothing learned is lost
FAR = 0.03  # a step that gains this share of the objective leaves the curvature changed
VERY_FAR = 0.3  # and one that gains this, so changed that nothing learned before it is of use
FRESH_RATE = 8.0  # the factor by which a step shrinks the gain, with a Hessian that was just sampled
# In sweeps, the most to spend on one matrix for all classes together, and on a block for each.
COUPLED_COST, BLOCKS_COST = 6, 12
USELESS_STEP = 1e-4  # of a Newton step: a shorter one shows that the matrix is nearly singular
# Damping starts where a step can promise a hundred times the objective, and ends once it is negligible.
FIRST_DAMPING, DAMPING_FACTOR, LEAST_DAMPING = 1e-2, 10, 1e-8
STRAIGHT = 0.9  # of the slope's promise. A true Newton step gains half, so this one has met no curvature
MISLED = 0.1  # of a step: a shorter one shows that the secant pairs are out of date
DEAREST_SCHUR = 100  # sweeps, which is what conjugate gradients need on one-hot data


def cheapest_hessian(objective: LinearObjective) -> str:
    """The `hessian` setting of `Newton` that should solve this problem soonest."""
    cheap = CHEAP_ONCE if objective.loss.quadratic else CHEAP
    if matrix_cost(objective) <= cheap and _has_exact_form(objective):
        return "exact"
    preconditioned = objective.penalty.smooth and affordable(objective, objective.shape[-1])
    if preconditioned or matrix_cost(objective) < math.inf or eliminates(objective):
        return "sampled"
    return "sweeps"


def eliminates(objective: LinearObjective) -> bool:
    """Whether eliminating one category's levels, by a Schur complement, makes the Hessian much cheaper."""
    cost = matrix_cost(objective)
    return cost > 2 * CHEAP and schur_cost(objective) < min(cost / 2, DEAREST_SCHUR)


def _has_exact_form(objective: LinearObjective) -> bool:
    """Whether one matrix is the Hessian of all outputs, or else each can have its own."""
    loss = objective.loss
    return not objective.data.outputs or loss.per_class or loss.quadratic or has_blocks(objective)


class Curvature:
    """Proposes steps. A sampled Hessian is corrected by BFGS, and refreshed when that would save time."""

    def __init__(self, objective: LinearObjective, kind: str, run: Run, tol: float = 0.0) -> None:
        self.tol = tol  # the fit's relative gap, beyond which a subproblem need not be solved
        self.objective, self.kind, self.run, self.warm = objective, kind, run, run.warm
        data, self.cost = objective.data, matrix_cost(objective)
        self.can_be_exact = kind != "sweeps" and self.cost < math.inf and _has_exact_form(objective)
        self.sample = max(SMALLEST_SAMPLE, SAMPLE_PER_COLUMN * data.width)
        if data.remote:
            # A better Hessian saves rounds, and one that costs about a sweep is cheap beside them.
            self.sample = max(4 * self.sample, int(data.rows / self.cost))
        if objective.batch and not objective.penalty.smooth:
            self.sample = data.rows  # BFGS cannot correct one matrix for several problems
        if objective.loss.quadratic and self.can_be_exact and (self.warm.on_path or objective.batch):
            self.kind = "exact"  # it is formed once, and serves them all
        self.hessian: Hessian | None = None
        self.pairs = SecantPairs(MEMORY)
        self.formed_at: LinearEvaluation | None = None
        self.age = self.lifetime = 0  # steps since the last refresh, and the fewest before the next
        self.gains: list[float] = []  # relative to the objective, as predicted for each step
        self.due = True
        self.crawls_under: LossTerm | None = None  # the loss, or barrier, whose exact matrix needs BFGS
        self.damping = 0.0  # as a share of the Hessian's `cauchy_curvature`

    def _adopt(self, at: LinearEvaluation) -> None:
        """Take over the Hessian of the last solve on these rows, where that is of use."""
        objective, warm = self.objective, self.warm
        hessian, warm.hessian = warm.hessian, None
        places, warm.places = warm.places, None
        if hessian is None or isinstance(hessian, SweepHessian) or self.kind == "sweeps":
            return
        permanent = isinstance(hessian, MatrixHessian) and hessian.exact and objective.loss.quadratic
        if places is not None:
            memory = objective.data.in_memory
            if not (isinstance(hessian, MatrixHessian) and permanent and memory and memory.matrix.dense):
                return
            hessian.move_to(objective, at, places)
        elif isinstance(hessian, SchurHessian | BlockHessian):
            return  # the one's factor includes the last penalty, and BFGS cannot correct the other
        elif permanent or (
            hessian.objective.shape == objective.shape and self.kind == "sampled" and not objective.batch
        ):
            ridge = hessian.ridge
            hessian.penalise(objective)
            for step, change in warm.pairs if warm.pairs and not permanent else ():
                self.pairs.add(step, change + (hessian.ridge - ridge) * step)
        else:
            return
        self.hessian = warm.hessian = hessian
        warm.pairs, self.due, self.lifetime = self.pairs, False, 1

    def is_exact_at(self, at: LinearEvaluation) -> bool:
        unchanged = self.formed_at is at or self.objective.loss.quadratic
        return self.hessian is not None and self.hessian.exact and unchanged

    def refresh(self, at: LinearEvaluation, exact: bool = False) -> None:
        objective = self.objective
        self.due = False
        if self.is_exact_at(at):
            return
        self.hessian = self.warm.hessian = None  # freed before the next is formed
        if exact or self.kind == "exact":
            self.hessian = self._exact(at)
        elif self.kind == "sweeps":
            self.hessian = SweepHessian(objective, at)
        else:
            self.hessian = self._sampled(at)
        if not self._pairs_outlive_a_refresh:
            self.pairs.clear()
        self.formed_at, self.age = at, 0
        self.warm.hessian, self.warm.pairs = self.hessian, self.pairs

    def _exact(self, at: LinearEvaluation) -> MatrixHessian:
        objective, centred = self.objective, self._centred_data
        if has_blocks(objective):
            return BlockHessian(objective, at)
        return SplitHessian(objective, at, centred) if centred else MatrixHessian(objective, at)

    @functools.cached_property
    def _centred_data(self) -> Dataset | None:
        return far_columns_centred(self.objective)

    @property
    def _pairs_outlive_a_refresh(self) -> bool:
        """They know what the next matrix will lack too: a slight curvature, or the outputs' coupling."""
        if self.crawls_under:
            return True
        blocks = isinstance(self.hessian, BlockPreconditioner) and self.objective.data.outputs
        return bool(blocks and self.gains and self.gains[-1] < VERY_FAR)

    def _sampled(self, at: LinearEvaluation) -> Hessian:
        objective = self.objective
        if eliminates(objective):
            self.lifetime += 1
            return SchurHessian(objective, at)
        # Far from the optimum the curvature will soon have changed, so half the sample does.
        far = bool(self.gains) and self.gains[-1] > VERY_FAR
        fraction = self.sample / (1 + far) / objective.data.rows
        dear = self.cost > 2 * CHEAP  # drawing the sample is not free either
        sampling = Sampling(fraction, int(self.run.rng.integers(2**63))) if dear and fraction < 0.7 else None
        # The curvature at a kink changes at every step, and spans more than float32 can.
        at_kink = at.loss is not objective.loss
        self.lifetime = 1 if at_kink else self.lifetime + 1
        rough = objective.data.width >= ROUGH_FROM and not at_kink
        if not objective.penalty.smooth or self._couples or (self.can_be_exact and not dear):
            return MatrixHessian(objective, at, sampling, rough)
        return BlockPreconditioner(objective, at, sampling, rough, self._shares_a_gram(at))

    def _grams_cost(self, count: float, cube: float) -> float:
        return forming_cost(self.objective, count * min(self.sample, self.objective.data.rows), cube)

    @property
    def _couples(self) -> bool:
        """Whether a sample's matrix for all classes together is cheap. Classes that are confused need it."""
        shape = self.objective.shape
        if not self.objective.loss.per_class or self.cost == math.inf:
            return False
        return self._grams_cost(math.comb(shape[0], 2), math.prod(shape) ** 3) <= COUPLED_COST

    def _shares_a_gram(self, at: LinearEvaluation) -> bool:
        """Whether a Gram matrix for each output would be too dear, or no better than one for all."""
        objective = self.objective
        outputs, side = math.prod(objective.data.outputs), objective.shape[-1]
        alike = objective.loss.quadratic or not objective.coefficients(at.x).any()
        dear = self._grams_cost(outputs, outputs * side**3) > BLOCKS_COST
        return alike or dear or not affordable(objective, side, outputs)

    def target(self, at: LinearEvaluation, accuracy: float, keep: bool = False) -> np.ndarray:
        """The next point that the model suggests. `keep` puts off a refresh that is due."""
        if self.hessian is None and self.warm.hessian is not None:
            self._adopt(at)
        if self.hessian is None or (self.due and not keep):
            self.refresh(at)
            if self.damping and isinstance(self.hessian, MatrixHessian):
                self.hessian.damp(self.damping * self.hessian.cauchy_curvature(at))
        hessian = self.hessian
        assert hessian is not None
        if isinstance(hessian, SweepHessian):
            return newton_target(hessian, at, accuracy**3 if hessian.few_rows else accuracy, self.tol)
        if isinstance(hessian, MatrixHessian) and not self.objective.penalty.smooth:
            return newton_target(hessian, at, 1e-10 if hessian.exact else 1e-2, self.tol)
        step = self.pairs.solve(hessian.centred_gradient(at.gradient), hessian.solve)
        return at.x - hessian.uncentred(step)

    def learn(self, before: LinearEvaluation, after: LinearEvaluation, gain: float, goal: float) -> None:
        """Take note of a step that was to gain this share of the objective, on the way to gains of `goal`."""
        self.age += 1
        self.gains.append(max(gain, 1e-300))
        hessian = self.hessian
        self.due = self.kind != "sampled" or (self.age >= self.lifetime and self._worth_a_refresh(goal))
        exact = self.is_exact_at(after) and not self.crawls_under
        if hessian is None or exact or (self.due and not self._pairs_outlive_a_refresh):
            return
        step = hessian.centred(after.x - before.x)
        change = hessian.centred_gradient(after.gradient - before.gradient)
        if self.objective.penalty.smooth:
            self.pairs.add(step, change)
        elif isinstance(hessian, MatrixHessian) and len(step) == 1:
            hessian.learn(step, change)

    def safeguard(
        self, before: LinearEvaluation, after: LinearEvaluation, decrease: float, length: float, needed: bool
    ) -> None:
        """Against a nearly singular matrix, after a line search that took `length` of a step.

        `decrease` is what its slope promised, and `needed` whether so much matters to the tolerance.
        """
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

    def _worth_a_refresh(self, goal: float) -> bool:
        """Whether the steps that a fresh Hessian would save cost more than it does."""
        objective, gains = self.objective, self.gains[-3:]
        eliminated = isinstance(self.hessian, SchurHessian)
        if eliminated and objective.loss.quadratic:
            return False
        moved_far = gains[-1] > (VERY_FAR if eliminated else FAR)
        if moved_far or objective.loss.needs_smoothing:
            return True
        if self._pairs_outlive_a_refresh and sum(self.gains[-self.age :]) < FAR:
            return False  # the blocks would come out as they are
        if len(gains) < 2:
            return False
        rate = max((gains[0] / gains[-1]) ** (1 / (len(gains) - 1)), 1.01)
        left = max(math.log(gains[-1] / max(goal, 1e-18)), 2.0)
        count = len(self.hessian.grams) if isinstance(self.hessian, BlockPreconditioner) else 1
        cost = 1 + self._grams_cost(count, count * objective.shape[-1] ** 3) / 2
        cost = schur_cost(objective) if eliminated else cost
        fits = 3 if self.warm.on_path and not objective.batch else 1  # a path's next fits use it too
        return fits * left * (1 / math.log(rate) - 1 / math.log(FRESH_RATE)) > cost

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
