"""Strengths of l2, and a negative binomial's dispersion, as the data choose them.

Each round reads the rows for a quadratic model of the loss, finds that model's best strengths, and takes the
Newton step that goes with them: the performance iteration of Gu (1992) and of Wood, Goude and Shaw (2015).
For least squares it is REML. For other losses it is penalised quasi-likelihood (Breslow and Clayton, 1993)
or, with the term of `laplace.py`, Laplace's approximation.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from descend.data.meter import Meter
from descend.linalg.costs import LARGEST_SIDE
from descend.linalg.hessian import Hessian, standardisation
from descend.linalg.matrix_hessian import MatrixHessian
from descend.linalg.schur import cheapest_factor
from descend.methods.newton import line_search
from descend.objective import LinearEvaluation
from descend.problems.linear import LinearProblem
from descend.solve.dispersion import ALPHA_ACCURACY, with_best_alpha
from descend.solve.minimize import Fit, minimize
from descend.solve.noise import Noise, with_steady_curvature
from descend.solve.result import Result, SearchInterrupted
from descend.solve.scoring import (
    LONGEST_STEP,
    NO_DEGREES,
    Estimate,
    QuadraticModel,
    Reach,
    best_strengths,
    scaled,
    smooth_part,
)

# In the logarithm of a strength, whose standard error is seldom below this. Each digit takes a round.
ACCURACY = 1e-2
SMALL_DATA = 100_000  # entries, for which a further digit costs nothing to speak of
# Where a step costs as much as a round, one so short is left for the next round to correct.
SHORT_STEP = 0.5
# A round shrinks the next one's move by no more than this.
FASTEST_RATE = 0.1
MOST_STRETCH = 4.0  # of a short step, beyond which it would no longer be short
# Of a block's curvature. A weaker ridge is lost in the rounding of the Hessian.
WEAKEST = 1e-10
MOST_ROUNDS = 30

NO_SIGNAL, EXACT = "no signal, so a variance of 0", "an exact fit, so the least strength"
ONE_ROW = "one row a level, which cannot be told from the noise, so a variance of 0"
UNSETTLED = "a strength that had not settled when the search ended"


@dataclass(frozen=True)
class Strengths:
    """`problem` has them, and x is near its solution."""

    problem: LinearProblem
    x: np.ndarray
    blocks: np.ndarray  # each column's, or -1
    edf: np.ndarray  # each column's effective degrees of freedom
    degrees: np.ndarray  # of freedom with which each block's variance is estimated, as Satterthwaite needs
    dispersion: float
    curvature: float  # the rows' mean under Huber's loss, by which the dispersion is a variance. Else 1
    remarks: dict[int, str]  # on the blocks that ended in an unusual way
    passes: float
    hessian: Hessian | None  # the last model's, with its own ridge. Under a quadratic loss it is exact

    def solve(self, fit: Fit) -> Result:
        """From where the search ended."""
        fit.on_path = True
        warm = fit.warm_start(None, batch=False)
        warm.hessian, warm.shared = self.hessian, False
        return fit.solve(self.problem, self.x)

    @property
    def l2(self) -> np.ndarray:
        return np.broadcast_to(self.problem.l2, self.blocks.shape)

    def variance(self, block: int) -> float:
        own, remark = self.blocks == block, self.remarks.get(block)
        if remark in (NO_SIGNAL, ONE_ROW):
            return 0.0
        if remark == EXACT:  # the strength stopped short of its ratio to the noise
            return float(np.square(self.problem.coefficients(self.x)[own]).sum() / self.edf[own].sum())
        return float(self.dispersion / self.problem.data.mass / self.l2[own].mean())


def obstacle(problem: LinearProblem, blocks: np.ndarray, count: float) -> str:
    """Why REML cannot choose the strengths of these blocks, if it cannot."""
    loss, penalty, data = problem.loss, problem.penalty, problem.data
    if data.outputs:
        return "REML needs one output, and not one for each class or target"
    if not loss.smooth:
        return f"REML needs a smooth loss, and the {loss.name} loss has a kink"
    if penalty.coordinates() is None or penalty.constraint.coupling:
        return "REML takes l2, l1 and a Box, and no other penalty or constraint"
    largest = min(LARGEST_SIDE, int(min(data.largest_matrix, LARGEST_SIDE**2) ** 0.5))
    if data.width > largest and cheapest_factor(smooth_part(problem, np.ones(data.width))) is MatrixHessian:
        return f"REML takes up to {largest:,} columns, unless they are the levels of categories in memory"
    free = np.count_nonzero((blocks < 0) & (problem.l2 + problem.l1 == 0)) + problem.intercept
    if free >= count and loss.link == "identity" and (blocks >= 0).any():
        return "the free columns leave no rows to measure the noise by"
    return ""


@np.errstate(all="ignore")
def choose_strengths(
    problem: LinearProblem,
    blocks: np.ndarray,
    noise: Noise,
    estimates_alpha: bool = False,
    start: Strengths | None = None,
    tol: float = 1e-6,
    max_passes: float = 1000,
) -> Strengths:
    """`blocks` numbers them from 0. A block's columns keep the ratios of their l2, which is positive."""
    given, meter = problem, Meter()
    if problem.presolved.data.width == problem.data.width:
        problem = problem.presolved
    search = _Search(problem, blocks, noise, start, tol, max_passes)

    def latest() -> tuple[LinearProblem, np.ndarray]:
        tuned = given.changed(loss=search.problem.loss).with_penalty(search.l2, given.l1)
        return tuned, problem.as_given(search.x)

    try:
        with meter.running():
            for _ in range(math.ceil(min(MOST_ROUNDS, max_passes + 1))):
                if search.advance(estimates_alpha):
                    break
    except KeyboardInterrupt:
        raise SearchInterrupted(*latest()) from None
    search.silence_vanished(given)
    estimate = search.estimate
    return Strengths(
        *latest(),
        blocks,
        np.clip(estimate.edf, 0.0, 1.0),
        estimate.information.diagonal(),
        float(estimate.noise * problem.data.mass),
        search.noise.curvature,
        search.remarks(),
        meter.passes + search.passes,
        search.hessian if given.presolved is given and not given.loss.needs_smoothing else None,
    )


class _Search:
    """Steps and moves have an entry for each block, and are in the logarithm of its strength."""

    estimate: Estimate

    def __init__(
        self,
        problem: LinearProblem,
        blocks: np.ndarray,
        noise: Noise,
        start: Strengths | None,
        tol: float,
        max_passes: float,
    ) -> None:
        is_small = max(problem.data.entries, problem.data.width**2) <= SMALL_DATA
        # Like the coefficients' own, it goes with the root of `tol`.
        self.accuracy = float(
            np.clip(10 * tol**0.5, ACCURACY / 1000, ACCURACY / 10 if is_small else ACCURACY)
        )
        self.problem, self.blocks, self.noise, self.max_passes = problem, blocks, noise, max_passes
        self.l2 = np.array(np.broadcast_to(problem.l2, blocks.shape))
        count = blocks.max() + 1
        self.lowest = np.zeros(count)  # the step that would reach the `WEAKEST`
        self.confounded = np.zeros(count, bool)  # with the noise
        for block in range(count):
            self._start(block, start is not None and bool((start.blocks[blocks == block] >= 0).all()))
        self.x = problem.from_given(start.x) if start else problem.prox(problem.constant_fit(), 0.0)
        # A Newton step may cross a bound or a kink, so there each round is a whole fit.
        self.refits = not problem.penalty.smooth or problem.loss.needs_smoothing
        self.reach = Reach(4 * LONGEST_STEP)
        self.at: LinearEvaluation | None = None
        self.hessian: Hessian | None = None
        self.pace = _Pace()
        self.next_moves = np.zeros(count)  # as far as they can be foreseen
        self.passes = 0.0  # of whole fits

    def _start(self, block: int, is_warm: bool) -> None:
        """Unless an earlier search has left its l2, a typical column starts shrunk by half."""
        problem, own = self.problem, self.blocks == block
        variances = standardisation(problem)[1][own] ** -2
        ratios = problem.constants.typical_curvature * variances / self.l2[own]
        used = problem.data.squares[:-1][own] > 0
        typical = float(np.log(ratios[used] if used.any() else ratios).mean())
        step = 0.0 if is_warm else typical
        if self._has_a_column_for_each_row(own):
            self.confounded[block], step = True, math.log(ratios.sum() / NO_DEGREES**2)
        self.l2[own] *= math.exp(step)
        self.lowest[block] = typical + math.log(WEAKEST) - step

    def _has_a_column_for_each_row(self, own: np.ndarray) -> bool:
        """All alike, so that the block adds the same variance to every row, as the noise does."""
        data = self.problem.data
        if self.noise.squares is None and not self.problem.loss.classifies:
            return False
        used = own & (data.squares[:-1] > 0)
        means, squares = data.means[:-1][used], data.squares[:-1][used]
        if len(means) != self.noise.count or not np.allclose(squares, squares[0], atol=0):
            return False
        return np.allclose(len(means) * means**2, squares, atol=0)

    def advance(self, estimates_alpha: bool) -> bool:
        """One round. Returns whether all has settled."""
        problem = self.problem = self.problem.with_penalty(self.l2, self.problem.l1)
        if self.refits:
            result = minimize(problem, x0=self.x, tol=self.accuracy**2 / 100, max_passes=self.max_passes)
            self.x, self.at = result.x, None
            self.passes += result.passes
        model = self._model(self.at or problem.evaluate(self.x))
        if problem.loss.quadratic and not self.refits:
            return self._solve_exact(model)
        settled = self._follow(model)
        if estimates_alpha:
            self.problem, change = with_best_alpha(problem, self.x, float(self.estimate.degrees.sum()))
            self.at, settled = None, settled and change < ALPHA_ACCURACY
        return settled

    def _solve_exact(self, model: QuadraticModel) -> bool:
        """Least squares is its own model, so one round does, unless rounding has blurred a tiny noise."""
        self.estimate, moved, step = best_strengths(model, self.l2, self.lowest, self.accuracy / 10)
        self._move(moved)
        self.x, self.at, self.next_moves = self.estimate.x, None, abs(step)
        return self.estimate.noise * self.noise.count > 1e-6 * (self.noise.squares or 0.0)

    def _follow(self, model: QuadraticModel) -> bool:
        """Take the model's best strengths, and move x towards its minimiser under them."""
        is_dear = model.hessian.dear_to_penalise or self.noise.laplace
        estimate, moved, step = best_strengths(
            model, self.l2, self.lowest, SHORT_STEP if is_dear else self.accuracy
        )
        proposed = self.reach.limited(moved + step) if self.refits else moved + step
        # A strength that the rows say little about has little effect on the fit, too.
        weights = np.minimum(estimate.information.diagonal(), 1.0) ** 0.5
        is_one_step = is_dear and not (self.refits or moved.any())
        rate, stretch = self.pace.after(weights * proposed, may_stretch=is_one_step)
        move = np.maximum(stretch * proposed, self.lowest)
        self._move(move)
        self.next_moves = rate * abs(weights * move)
        squares = estimate.noise * self.noise.count
        if self.next_moves.max() > self.accuracy or estimate.gain > self.accuracy**2 * squares:
            self.estimate = estimate
            self.x = self.x if self.refits else self._searched(estimate.x_after(move - moved))
            return False
        self.estimate = Estimate(model, self.l2)
        self.x = self.x if self.refits else self.estimate.x
        return True

    def _move(self, step: np.ndarray) -> None:
        self.l2, self.lowest = scaled(self.l2, self.blocks, step), self.lowest - step

    def _model(self, at: LinearEvaluation) -> QuadraticModel:
        problem, w = self.problem, self.problem.coefficients(at.x)
        self.at, loss = at, with_steady_curvature(problem, at.point)
        if self.hessian is None or not loss.quadratic:
            smooth = smooth_part(problem, self.l2)
            self.hessian = cheapest_factor(smooth)(smooth, replace(at, loss=loss))
        self.hessian.accuracy = self.accuracy / (1000 if loss.quadratic else 10)  # its one step must do
        bounds = problem.penalty.constraint
        held = (w <= bounds.lower) | (w >= bounds.upper) | ((w == 0) & (problem.l1 > 0))
        held |= np.append(self.confounded, False)[self.blocks]
        gradient = 0 * at.gradient if self.refits else at.gradient.copy()
        problem.coefficients(gradient)[...] -= self.l2 * w
        self.noise = self.noise.measured(problem, loss, at.point)
        return QuadraticModel(self.hessian, at.x, at.point, gradient, held, self.blocks, self.noise)

    def _searched(self, end: np.ndarray) -> np.ndarray:
        """Along a line, under the new strengths. They change only the penalty in the last evaluation."""
        at, old = self.at, self.problem
        assert at is not None
        problem, w = old.with_penalty(self.l2, 0.0), old.coefficients(at.x)
        pull = (self.l2 - old.l2) * w
        objective = at.objective + float(pull @ w) / 2
        gradient = at.gradient + problem.with_coefficients(0 * at.x, pull)
        at = replace(at, objective=objective, objectives=objective, gradient=gradient)
        self.at, _ = line_search.search(problem, at, problem.evaluate(end))
        return self.at.x

    def silence_vanished(self, given: LinearProblem) -> None:
        """A block that free columns repeat vanishes at any strength, but a weak one widens their errors."""
        curvatures = self.problem.constants.typical_curvature * given.data.squares[:-1]
        alone = np.bincount(self.blocks + 1, np.where(self.blocks >= 0, curvatures / self.l2, 0.0))[1:]
        self._move(np.where(self.estimate.vanished & (alone > 1), np.log(alone / NO_DEGREES), 0.0))

    def remarks(self) -> dict[int, str]:
        """The later ones prevail."""
        endings = {
            UNSETTLED: self.next_moves > ACCURACY,
            EXACT: self.lowest > -1e-6,
            NO_SIGNAL: self.estimate.vanished,
            ONE_ROW: self.confounded,
        }
        return {int(block): remark for remark, own in endings.items() for block in np.flatnonzero(own)}


class _Pace:
    """The rounds converge linearly, since each takes the curvatures as given."""

    def __init__(self) -> None:
        self.last: np.ndarray | None = None
        self.stretch = 1.0

    def after(self, move: np.ndarray, may_stretch: bool) -> tuple[float, float]:
        """The rate at which the moves shrink, and the factor on this one that the secant method asks for."""
        last, self.last = self.last, move
        if last is None or not (change := last - move).any():
            return 1.0, 1.0
        secant = self.stretch * (last @ change) / (change @ change)
        self.stretch = float(np.clip(secant, 1.0, MOST_STRETCH)) if may_stretch else 1.0
        return float(np.clip(abs(move).max() / (abs(last).max() + 1e-300), FASTEST_RATE, 1.0)), self.stretch
