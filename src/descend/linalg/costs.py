"""What each way to a Newton step costs, in sweeps over the data, and whether it fits in memory."""

import math

import numpy as np

from descend.data.block import Estimate
from descend.data.categories import Categories, level_count
from descend.data.matrix import BLAS_ADVANTAGE
from descend.objective import LinearObjective

# A matrix may have as many entries as the data, or this many (10 MB) if the data is smaller.
SMALL_MATRIX = 1_250_000
# Beyond this, one factorisation takes seconds.
LARGEST_SIDE = 5_000
# Python's share of a Newton step, in multiply-adds. It is all that counts on small data.
STEP_OVERHEAD = 1e6
# In sweeps. Beyond this, conjugate gradients without the rows' matrix are the better bet.
DEAREST_ROW_SPACE = 150
# Rows in a sampled Hessian. With fewer, its errors cost more steps than the sample saves.
SAMPLE_PER_COLUMN, SMALLEST_SAMPLE = 5, 4000
# Where rows are many, a sample may cost so many sweeps, until more rows would save no steps.
SAMPLE_SWEEPS, AMPLE_PER_COLUMN = 2, 30
DRAWS = 3  # of a sample in a usual fit. A constant Hessian takes all their rows at once, and is kept
# A Schur complement may have this many times the usual side: the rows are short, and it is held only briefly.
ROOMIER = 1.5
SMALL_COMPLEMENT = 1200  # up to this side, its dense factor costs less than sparse solves
FEW_LEVELS = 32  # so few meet most other levels, so their part of a complement is dense anyway
LIGHT_L2 = 0.02  # in rows. SDCA's passes grow like the inverse of it
FEWEST_COLUMNS = 200  # for a working set. With fewer, choosing costs more than it saves
# Multiply-adds in a Newton step, up to which plain compiled loops beat the general ones and their Python.
LARGEST_STEP = 3e6


def affordable(objective: LinearObjective, side: int, count: int = 1) -> bool:
    """Whether `count` square matrices neither outgrow the data nor take too long to factor."""
    room = min(max(objective.data.entries, SMALL_MATRIX), objective.data.largest_matrix)
    return side <= LARGEST_SIDE and count * side**2 <= room


def is_small(objective: LinearObjective) -> bool:
    """Whether compiled Newton steps apply, and would beat the general ones."""
    data, loss, penalty = objective.data, objective.loss, objective.penalty
    side = data.width + 1
    # Under l1 the model has about a column for each row at most.
    modelled = min(side, data.rows) if penalty.sparsifies else side
    if data.rows * (modelled**2 / 2 + 4 * side + 40) + modelled**3 / 3 + side**2 > LARGEST_STEP:
        return False
    plain_loss = loss.compiled and not loss.per_class and not loss.needs_smoothing
    separable = penalty.coordinates() is not None and not penalty.constraint.coupling
    # A quadratic batch is quicker still with one Hessian for all.
    return bool(data.in_memory and plain_loss and separable and not (objective.batch and loss.quadratic))


def can_screen(objective: LinearObjective) -> bool:
    """Whether a working set applies. No column is dropped for good, as safe screening would drop it."""
    data = objective.data
    return bool(
        data.width > FEWEST_COLUMNS
        and objective.penalty.screens
        and data.in_memory
        and objective.loss.has_conjugate
    )


def has_blocks(objective: LinearObjective) -> bool:
    """Whether the penalty ties outputs whose curvatures differ, and a matrix for each is affordable."""
    loss, outputs = objective.loss, math.prod(objective.data.outputs)
    if outputs < 2 or objective.batch or objective.penalty.smooth or loss.per_class or loss.quadratic:
        return False
    return affordable(objective, objective.shape[-1], outputs)


def matrix_cost(objective: LinearObjective) -> float:
    """Of forming and factoring a `MatrixHessian`. Infinite where it is not affordable."""
    side, pairs = objective.shape[-1], 1
    if objective.loss.per_class:
        side, pairs = math.prod(objective.shape), math.comb(objective.shape[0], 2)
    elif has_blocks(objective):
        pairs = objective.shape[0]
    if not affordable(objective, side):
        return math.inf
    return forming_cost(objective, pairs * objective.data.rows, side**3)


def forming_cost(objective: LinearObjective, rows: float, cube: float) -> float:
    """Of adding so many outer products, and factoring a matrix whose side cubed is `cube`."""
    data = objective.data
    scattered = (data.entries / data.rows) ** 2 / 2
    by_blas = data.width**2 / BLAS_ADVANTAGE / 2 + 2 * data.width
    work = rows * (min(scattered, by_blas) + 10) + cube / 6 / BLAS_ADVANTAGE
    return work / sweep_work(objective)


def sample_size(objective: LinearObjective) -> int:
    """The rows that a sampled Hessian starts with."""
    data = objective.data
    if objective.batch and not objective.penalty.smooth:
        return data.rows  # BFGS cannot correct one matrix for several problems
    size = max(SMALLEST_SAMPLE, SAMPLE_PER_COLUMN * data.width)
    per_sweep = int(data.rows / matrix_cost(objective))
    if data.remote:  # a better Hessian saves round trips, and one that costs a sweep is cheap beside them
        return max(4 * size, per_sweep)
    draws = DRAWS if objective.loss.quadratic else 1
    return max(draws * size, min(SAMPLE_SWEEPS * per_sweep, AMPLE_PER_COLUMN * data.width))


def sampled_cost(objective: LinearObjective, estimate: Estimate, count: int = 1) -> float:
    """Of forming and factoring so many Gram matrices, each from a sample of at least the usual size."""
    data = objective.data
    rows = min(max(sample_size(objective), estimate.fraction * data.rows), data.rows)
    return forming_cost(objective, count * rows, count * objective.shape[-1] ** 3)


def fits_beside(objective: LinearObjective, categories: Categories, side: int) -> bool:
    """Whether there is room for the border that these categories leave of so many columns."""
    linked, border = level_count(categories[1:]), side - level_count(categories)
    room = ROOMIER**2 * max(objective.data.entries, SMALL_MATRIX)
    return affordable(objective, int(border / ROOMIER)) and linked * border <= room


def has_loose_levels(objective: LinearObjective) -> bool:
    """Whether a large category is free, or so lightly shrunk that first-order methods would crawl."""
    data = objective.data
    l2 = np.broadcast_to(objective.penalty.curvature, (*objective.shape[:-1], data.width))
    if l2.min(initial=math.inf) * data.rows >= LIGHT_L2 or not data.categories:
        return False
    least = min(level_count(data.categories[:1]), SMALL_COMPLEMENT)
    large = (own for own in data.categories if level_count((own,)) >= least)
    return any(np.mean(l2[..., own] < LIGHT_L2 / data.rows) > 1 / 2 for own in large)


def schur_plan(objective: LinearObjective, among: Categories = ()) -> Categories | None:
    """The categories that a `SchurHessian` eliminates, where it applies. By default, it may take any."""
    data, side = objective.data, objective.shape[-1]
    if data.outputs or not objective.penalty.smooth or not data.categories:
        return None
    categories = among or data.categories
    first = categories[:1]
    plans = [first, (*first, *(own for own in categories[1:] if level_count((own,)) > FEW_LEVELS))]
    # Shrunk levels keep the dense form for as long as they can, since REML wants its exact inverse.
    if side - level_count(first) > SMALL_COMPLEMENT and has_loose_levels(objective):
        plans.reverse()
    return next((plan for plan in plans if fits_beside(objective, plan, side)), None)


def schur_cost(objective: LinearObjective) -> float:
    """Of forming and factoring a `SchurHessian`. Infinite where it does not apply."""
    data = objective.data
    if (plan := schur_plan(objective)) is None:
        return math.inf
    levels, side = level_count(plan[:1]), data.width + 1 - level_count(plan)
    products = (data.entries**2 / data.rows + levels * min(data.entries / levels / 4, side) ** 2) / 2
    solves = (len(plan) > 1) * (side + 8) * data.entries
    return (4 * data.entries + products + solves + side**3 / 12 / BLAS_ADVANTAGE) / sweep_work(objective)


def sweep_work(objective: LinearObjective) -> float:
    """The time of a sweep and the Python around it, in scattered multiply-adds."""
    data = objective.data
    return (data.entries / 2 + 10 * data.rows) * math.prod(data.outputs) ** 0.5 + STEP_OVERHEAD


def row_space_cost(objective: LinearObjective) -> float:
    """Of forming and factoring the matrix with a side for each row. Infinite where it is not affordable."""
    data = objective.data
    factors = 1 if objective.loss.quadratic else math.prod(data.outputs)
    if not (data.in_memory and affordable(objective, data.rows, factors)):
        return math.inf
    products = min(4 * data.entries**2 / data.width, data.rows**2 * data.width / BLAS_ADVANTAGE / 2)
    work = products + data.rows**3 / 6 / BLAS_ADVANTAGE
    cost = 3 + work / (data.entries / 2 + STEP_OVERHEAD) * factors / math.prod(data.outputs) ** 0.5
    return cost if cost <= DEAREST_ROW_SPACE else math.inf
