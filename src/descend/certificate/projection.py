"""Certificates for coefficients that no penalty or bound holds, or none that outweighs rounding.

A dual point must be exactly orthogonal to their columns Z, which no floating-point vector is. So u is
projected: it is moved by -S Z d, where S is each row's slack in the conjugate's domain and
(Z' P S Z) d = Z' P u. That is a step of affine scaling (Dikin, 1967). It leaves correlations of the size of
rounding, and a second such move, which is never made, would leave none. Its size is bounded, shown to stay in
the domain, and charged to the bound.

The matrix has a side for each column of Z only. It must be well conditioned once columns that provably
repeat others are left out. The levels of two categories need no place in it: see `levels.py`.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from descend.certificate import dual_point
from descend.certificate.dependence import ColumnBasis, relations_hold
from descend.certificate.dual_point import DualPoint
from descend.certificate.levels import LevelBasis
from descend.data.block import Block, Point, by_row, pair_weights
from descend.data.categories import Categories, among, level_count
from descend.data.matrix import Matrix, Standardisation
from descend.linalg.costs import SMALL_COMPLEMENT, affordable, fits_beside
from descend.linalg.hessian import Hessian, coupled, standardisation, symmetric
from descend.linalg.schur import LevelSplit
from descend.numerics import maths
from descend.numerics.maths import Values
from descend.numerics.rounding import sum_error
from descend.objective import LinearObjective

# The longest that the second move may be, as a share of a row's slack. See `LossTerm.move_within`.
LONGEST_MOVE = 0.25
SHORTEST_CHORD = 1e-4  # of the slack. The slope of a shorter one would be rounding
# Rows at the very end of the domain, as Huber's outliers are, get this share as slack. It costs as much gap.
SHRINKAGE = 1e-8
# Under a margin loss, a |u| below this share of the typical one is set to 0: its row is beyond the margin.
NEGLIGIBLE = 1e-4
# Beside two categories, each further column takes a sparse solve. More would cost many times the fit.
MOST_SOLVES = 1000


@dataclass(frozen=True, eq=False)
class _Loosened(DualPoint):
    """Shrunk towards 0, and exactly 0 where it is below `floor`. Rows with u = 0 need not be moved at all."""

    base: DualPoint
    floor: Any

    def _compute(self, block: Block) -> Values:
        u = self.base.values(block)
        kept = abs(u) >= maths.like(u, np.asarray(self.floor))
        return self.loss.into_domain(block.y, u * (1 - SHRINKAGE) * kept)


@dataclass(frozen=True, eq=False)
class _Slack:
    """What the blocks need to know of a projection."""

    dual: DualPoint
    usual: Any  # the slack of a row whose domain has no end
    columns: np.ndarray | None  # those of Z, unless that is most

    def values(self, block: Block) -> Values:
        u = self.dual.values(block)
        slack = self.dual.loss.slack(block.y, u, maths.like(u, np.asarray(self.usual)))
        return by_row(block.weights > 0, slack)

    def matrix(self, block: Block) -> Matrix:
        if self.columns is None:
            return block.matrix
        columns = self.columns
        return self.dual.cache.recall(
            (block.key, columns.tobytes()), lambda: block.matrix.take_columns(columns)
        )


@dataclass(frozen=True, eq=False)
class _Moved(DualPoint):
    slack: _Slack
    direction: np.ndarray

    def _compute(self, block: Block) -> Values:
        change = self.slack.matrix(block).times(self.direction)
        u = self.slack.dual.values(block) + self.loss.move_within(self.slack.values(block), change)
        return self.loss.into_domain(block.y, u)


def projections(
    objective: LinearObjective, dual: DualPoint, unheld: np.ndarray, hessian: Hessian | None
) -> Iterator["Projection"]:
    """Ways to zero the correlations of these coefficients, in the order in which to try them."""
    loss, data = objective.loss, objective.data
    columns = np.flatnonzero(unheld.reshape(-1, data.width).any(axis=0))
    classes = data.outputs[0] if loss.per_class else 1
    side = len(columns) + objective.intercept
    ways = eliminated(objective, columns) if unheld[..., columns].all() else []  # the categories of each
    if affordable(objective, classes * side):
        # A matrix that is small or at hand goes first, but its rounding may hide that levels add up to 1.
        is_cheap = side < SMALL_COMPLEMENT / 4 or (hessian and hessian.exact)
        ways.insert(0 if is_cheap else len(ways), ())
    if not ways:
        return
    size = np.sqrt(data.total(dual_point.mean_square, dual, passes=0))
    candidates = [dual]
    if loss.link == "identity" and not loss.quadratic:  # under a link, u never reaches the domain's end
        candidates.append(_Loosened(loss, dual, NEGLIGIBLE * size * loss.classifies))
    most = 2 * len(columns) > data.width and affordable(objective, classes * objective.shape[-1])
    for levels, candidate in itertools.product(ways, candidates):
        whole = len(columns) == data.width or (most and not levels)
        slack = _Slack(candidate, size + (size == 0), None if whole else columns)
        projection = Projection(objective, slack, unheld, levels)
        if projection.prepare(hessian):
            yield projection


def eliminated(objective: LinearObjective, columns: np.ndarray) -> list[Categories]:
    """Among these columns, one or two categories that can be eliminated, if there are any."""
    side = len(columns) + objective.intercept
    if objective.loss.per_class:
        return []
    categories = among(objective.data.categories, columns)
    plans = [categories[:1]] if categories else []
    if len(categories) > 1 and side - level_count(categories[:2]) <= MOST_SOLVES:
        plans.insert(side - level_count(categories[:1]) <= SMALL_COMPLEMENT, categories[:2])
    return [plan for plan in plans if fits_beside(objective, plan, side)][:1]


class Projection:
    """Softmax's classes are projected together, and other outputs each alone. Each system has a basis."""

    dual: DualPoint  # after the first move

    def __init__(
        self, objective: LinearObjective, slack: _Slack, unheld: np.ndarray, levels: Categories
    ) -> None:
        self.objective, self.slack, self.levels = objective, slack, levels
        self.columns = np.arange(objective.data.width) if slack.columns is None else slack.columns
        self.side = len(self.columns) + objective.intercept
        centre, scale = standardisation(objective)
        # Centring would fill the levels' diagonal.
        self.standard = centre[self.columns] * (not levels), scale[self.columns]
        self.shift, self.scale = np.append(self.standard[0], 0.0), np.append(self.standard[1], 1.0)
        outputs = math.prod(objective.data.outputs)
        chosen = np.ones((outputs, self.side), bool)
        chosen[:, : len(self.columns)] = unheld.reshape(outputs, -1)[:, self.columns]
        self.chosen = chosen.reshape(1 if objective.loss.per_class else outputs, -1)
        self.bases: list[ColumnBasis | LevelBasis] = []

    def prepare(self, hessian: Hessian | None) -> bool:
        """Factor the matrices and make the first move. False if the columns allow no proof."""
        objective, data = self.objective, self.objective.data
        if not (self._eliminate() if self.levels else self._factor(hessian)):
            return False
        residuals = self._standardised(data.total(_correlations, self.slack))
        steps = np.array([basis.solve(r) for basis, r in zip(self.bases, residuals, strict=True)])
        self.dual = _Moved(objective.loss, self.slack, self._as_theta(steps))
        return True

    def _factor(self, hessian: Hessian | None) -> bool:
        matrices, masses = self._matrices(hessian)
        for k, (matrix, mass) in enumerate(zip(matrices, masses, strict=True)):
            if k and matrix is matrices[0] and np.array_equal(self.chosen[k], self.chosen[0]):
                self.bases.append(self.bases[0])
                continue
            # Rounding is relative to the columns as they are, not to their spread about the mean.
            offsets = np.multiply.outer(mass, (self.shift * self.scale)[: self.side] ** 2).ravel()
            basis = ColumnBasis(matrix, np.flatnonzero(self.chosen[k]), matrix.diagonal() + offsets)
            if not (basis.well_conditioned and self._relations_hold(basis, k)):
                return False
            self.bases.append(basis)
        return True

    def _eliminate(self) -> bool:
        objective, data = self.objective, self.objective.local_data
        if self.slack.columns is None:
            split = LevelSplit.of(data, self.levels, objective.intercept)
        else:
            split = LevelSplit(data.matrix.take_columns(self.columns), self.levels, objective.intercept)
        energies = data.total(_energies, self.slack, passes=0)
        for k, weights in enumerate(np.hstack(data.total(_listed_weights, self.slack, passes=0))):
            counted = data.for_each_row(_Counted(self.slack, k))
            basis = LevelBasis(split, weights, self.scale[: self.side], counted, energies.max())
            if not (basis.well_conditioned and basis.relations_hold()):
                return False
            self.bases.append(basis)
        self.bases *= len(self.chosen) // len(self.bases)
        return True

    def _errors_of_levels(self) -> np.ndarray:
        """The rounding in the correlations of indicators, from their own rows. It is infinite elsewhere."""
        data, basis = self.objective.data, self.bases[0]
        assert isinstance(basis, LevelBasis)
        sums = data.total(_term_sums, self.slack, self.dual).reshape(len(self.shift), -1).T[:, : self.side]
        errors = sum_error(data.rows) * np.abs(sums)
        errors[:, basis.split.border if basis.has_indicators else slice(None)] = np.inf
        return errors

    def _matrices(self, hessian: Hessian | None) -> tuple[list[np.ndarray], list[Any]]:
        """For each system, Z' P S Z in standardised columns, and its entries for the column of ones."""
        objective, scale = self.objective, self.scale[: self.side]
        if objective.loss.quadratic and hessian and (matrix := hessian.loss_matrix()) is not None:
            kept = np.append(self.columns, -1)[: self.side]
            matrix = matrix[np.ix_(kept, kept)] * scale * scale[:, None]
            return [matrix] * len(self.chosen), [1.0] * len(self.chosen)
        grams = objective.data.total(_grams, self.slack, self.standard)
        matrices = [symmetric(gram, np.ones(self.side)) for gram in grams]
        if objective.loss.per_class:
            matrix = coupled(matrices, objective.data.outputs[0])
            return [matrix], [matrix.diagonal()[self.side - 1 :: self.side]]
        copies = len(self.chosen) // len(grams)
        return matrices * copies, [gram[-1, -1] for gram in grams] * copies

    def _relations_hold(self, basis: ColumnBasis, system: int) -> bool:
        relations = basis.relations().reshape(-1, self.chosen.shape[1] // self.side, self.side)
        counted = _Counted(self.slack, system)
        return relations_hold(self.objective, relations, self.columns, self.scale, counted)

    def _standardised(self, correlations: np.ndarray) -> np.ndarray:
        """From the layout of storages, over the matrix's columns, to a row for each system."""
        rows = correlations.reshape(len(self.shift), -1).T
        return ((rows - rows[:, -1:] * self.shift) * self.scale)[:, : self.side].reshape(self.chosen.shape)

    def _as_theta(self, steps: np.ndarray) -> np.ndarray:
        theta = np.zeros((math.prod(self.objective.data.outputs), len(self.shift)))
        theta[:, : self.side] = steps.reshape(-1, self.side) * self.scale[: self.side]
        theta[:, -1] -= theta @ self.shift
        return np.ascontiguousarray(theta.T).reshape(-1, *self.objective.data.outputs)

    def last_move(
        self, correlations: np.ndarray, errors: np.ndarray, x: np.ndarray
    ) -> tuple[Any, Any] | None:
        """For each output, what the second move may add to the rows' gaps at x, and to each correlation.

        The correlations are those of `dual`, laid out as storages take them. None if it may leave the domain.
        """
        objective, kept = self.objective, np.append(self.columns, -1)
        errors, longest_row = errors[kept].reshape(len(kept), -1).T[:, : self.side], self.side
        if self.levels:  # a level has few of the rows, and a row few of the levels
            errors = np.fmin(errors, self._errors_of_levels())
            longest_row -= level_count(self.levels) - len(self.levels)
        errors = 2 * errors * self.scale[: self.side]  # centring doubles them at most
        residuals = np.abs(self._standardised(correlations[kept]))
        residuals += errors.reshape(residuals.shape)
        steps = np.array([basis.bound(r) for basis, r in zip(self.bases, residuals, strict=True)])
        energy = np.vecdot(steps, residuals)
        data, point = objective.data, objective.point(x)
        if objective.loss.quadratic:  # its domain has no end, and a row's gap is half its misfit squared
            misfits = data.total(_misfits, self.dual, point)
            steepness, squares = (np.sqrt(misfits) + np.sqrt(energy) / 2) ** 2, data.squares
        else:
            longest = steps.reshape(-1, self.side).max(axis=0) * self.scale[: self.side]
            given = self.slack, self.dual, point, self.standard[0], longest, longest_row
            steepness, squares, moves = data.total(_reach, *given)
            if not np.max(moves) <= LONGEST_MOVE:
                return None
        # Both by Cauchy-Schwarz in the metric of the slack.
        drift, outputs = np.sqrt(np.outer(energy, squares[:-1])), objective.data.outputs
        if objective.loss.per_class:
            return math.sqrt(energy[0] * np.sum(steepness)), np.repeat(drift, outputs[0], axis=0)
        return np.sqrt(energy * steepness).reshape(outputs), drift.reshape(*outputs, -1)


@dataclass(frozen=True, eq=False)
class _Counted:
    """The rows that a system's dual point has, or may get, an entry in."""

    slack: _Slack
    system: int

    def __call__(self, block: Block) -> Values:
        # Under a link, u = 0 takes an infinite margin. A bound would then hide that no best fit exists.
        if self.slack.dual.loss.link != "identity":
            return block.weights > 0
        used = (self.slack.dual.values(block) != 0) | (self.slack.values(block) > 0)
        return used.reshape(len(block), -1)[:, self.system] & (block.weights > 0)


def _weights(block: Block, slack: _Slack) -> Any:
    """Of the rows, for each Gram matrix."""
    loss = slack.dual.loss
    if loss.quadratic:  # all outputs have the same slack, so one matrix serves them
        return [block.weights]
    if loss.per_class:
        return pair_weights(block.weights, slack.values(block))
    return by_row(block.weights, slack.values(block)).reshape(len(block), -1).T


def _listed_weights(block: Block, slack: _Slack) -> list[np.ndarray]:
    return [np.asarray(_weights(block, slack))]


def _term_sums(block: Block, slack: _Slack, dual: DualPoint) -> np.ndarray:
    return slack.matrix(block).transposed_times(abs(by_row(block.weights, dual.values(block))))


@np.errstate(all="ignore")
def _energies(block: Block, slack: _Slack) -> np.ndarray:
    """For each output, the sum of (p u)^2 over the weights of its Gram matrix."""
    u = slack.dual.values(block)
    ratios = np.nan_to_num(u / slack.values(block), posinf=0.0, neginf=0.0)
    return np.atleast_1d(maths.weighted_sum(block.weights, u * ratios))


def _grams(block: Block, slack: _Slack, standard: Standardisation) -> tuple[np.ndarray, ...]:
    return tuple(slack.matrix(block).gram(column, standard) for column in _weights(block, slack))


def _correlations(block: Block, slack: _Slack) -> np.ndarray:
    return slack.matrix(block).transposed_times(by_row(-block.weights, slack.dual.values(block)))


def _misfits(block: Block, dual: DualPoint, point: Point) -> Any:
    misfits = dual.values(block) - dual.loss.derivative(block.y, block.margins(point))
    return maths.weighted_sum(block.weights, misfits**2)


def _reach(
    block: Block,
    slack: _Slack,
    moved: DualPoint,
    point: Point,
    centre: np.ndarray,
    longest: np.ndarray,
    longest_row: int,
) -> tuple[Any, np.ndarray, list[float]]:
    """How steep the rows' gaps are along a move; the columns' squares times slack; the most of it used.

    No entry of the move's direction, in centred columns, is beyond `longest`.
    """
    loss, u, before = moved.loss, moved.values(block), slack.values(block)
    now = _Slack(moved, slack.usual, None).values(block)
    squares = slack.matrix(block).squared_distances(centre, longest[: len(centre)])
    change = (longest_row * squares) ** 0.5 + float(longest[len(centre) :].sum())
    # The move is measured in the slack from before the first one, which may have used some up.
    moves = by_row(change, maths.where(before > 0, before / now, 0.0))
    farthest = float(moves.max())
    chord = 1.0 if loss.per_class else min(max(2 * farthest, SHORTEST_CHORD), 1.0)
    slopes = loss.gap_slopes(block.y, block.margins(point), u, chord * now)
    steepness = maths.weighted_sum(block.weights, maths.where(before > 0, before * slopes**2, 0.0))
    widest = maths.row_maximum(before.reshape(len(block), -1))[:, 0]  # over the outputs
    return steepness, block.matrix.moments(block.weights * widest)[1], [farthest]
