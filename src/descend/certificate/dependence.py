"""Which columns repeat others, and the proof that they do so exactly."""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, lapack, solve_triangular

from descend.data.block import Block
from descend.data.meter import check_deadline
from descend.numerics.maths import Values
from descend.objective import LinearObjective

# Of a Gram matrix with a unit diagonal. Well above its rounding, so that its inverse is good to a few digits.
SMALLEST_EIGENVALUE = 1e-12
# Weights in a relation that are smaller than this are rounding: about the root of the above.
SMALLEST_WEIGHT = 1e-6
LARGEST_DENOMINATOR = 1000

Counted = Callable[[Block], Values]  # marks the rows that matter


class ColumnBasis:
    """The independent ones among the `chosen` columns of a Gram matrix, by a pivoted Cholesky factor.

    `sizes` are the squares against which each column's rounding is judged.
    """

    def __init__(self, matrix: np.ndarray, chosen: np.ndarray, sizes: np.ndarray) -> None:
        check_deadline()
        self.side, self.units = len(matrix), 1 / np.sqrt(np.where(sizes > 0, sizes, 1.0))
        scaled = matrix[np.ix_(chosen, chosen)] * self.units[chosen] * self.units[chosen, None]
        finite = bool(np.isfinite(scaled).all())
        factor, pivots, rank, _ = lapack.dpstrf(np.nan_to_num(scaled), tol=SMALLEST_EIGENVALUE)
        if not scaled.diagonal().max(initial=0.0) > SMALLEST_EIGENVALUE:
            rank = 0  # LAPACK takes the first pivot whatever its size
        self.kept, self.dropped = chosen[pivots[:rank] - 1], chosen[pivots[rank:] - 1]
        self.upper, self._beside = np.triu(factor[:rank, :rank]), factor[:rank, rank:]
        reciprocal = lapack.dpocon(self.upper, 1.0)[0] if rank else 1.0
        self.well_conditioned = finite and reciprocal > SMALLEST_EIGENVALUE / 10

    def relations(self) -> np.ndarray:
        """For each column that was dropped, a combination of the columns that is nearly 0."""
        relations = np.zeros((len(self.dropped), self.side))
        weights = solve_triangular(self.upper, self._beside).T
        relations[:, self.kept] = -np.where(np.abs(weights) > SMALLEST_WEIGHT, weights, 0.0)
        relations[np.arange(len(self.dropped)), self.dropped] = 1.0
        return relations * self.units

    def solve(self, rhs: np.ndarray) -> np.ndarray:
        """For a vector, or for each row of a matrix."""
        solution, units = np.zeros(rhs.shape), self.units[self.kept]
        scaled = cho_solve((self.upper, False), (units * rhs[..., self.kept]).T, check_finite=False)
        solution[..., self.kept] = units * scaled.T
        return solution

    @cached_property
    def _inverse_sizes(self) -> np.ndarray:
        check_deadline()
        if not len(self.upper):
            return self.upper
        inverse = np.abs(np.triu(lapack.dpotri(self.upper)[0]))
        return inverse + np.triu(inverse, 1).T

    def bound(self, sizes: np.ndarray) -> np.ndarray:
        """At least the size of each entry of a solution, for any right-hand side within these sizes."""
        bound, units = np.zeros(self.side), self.units[self.kept]
        scaled = self._inverse_sizes @ (units * sizes[self.kept])
        bound[self.kept] = 2 * units * scaled  # twice, for rounding
        return bound


def relations_hold(
    objective: LinearObjective,
    relations: np.ndarray,
    columns: np.ndarray,
    scale: np.ndarray,
    counted: Counted,
) -> bool:
    """Whether near each relation there is a direction that provably changes the loss of no counted row.

    A relation has a row for each class, of weights on the `columns`, centred and times `scale`, and then on
    the intercept.
    """
    combinations = []
    for relation in relations:
        rows = relation
        if objective.loss.per_class:  # only differences between classes matter
            rows = relation - relation[-1]
            rows *= np.abs(rows) > 10 * SMALLEST_WEIGHT * np.abs(relation).max(axis=0)
        for row in rows[rows.any(axis=1)]:
            used = np.flatnonzero(row[: len(columns)])
            shifts = np.abs(row[len(columns) :]).sum() > 10 * SMALLEST_WEIGHT * np.abs(row).max()
            if not len(used) or (shifts and objective.loss.per_class):
                return False
            combinations.append((columns[used], row[used] * scale[used]))
    return not combinations or _all_constant(objective, combinations, counted)


class _Combination(NamedTuple):
    """A sum of whole multiples of columns. Where `marked` is not NaN, a column counts as 1 at that value."""

    columns: tuple[int, ...]
    factors: tuple[int, ...]
    marked: tuple[float, ...]


def _all_constant(
    objective: LinearObjective, combinations: list[tuple[np.ndarray, np.ndarray]], counted: Counted
) -> bool:
    """Whether each combination of columns is close to one with the same value in all rows.

    Without an intercept, that value must be 0.
    """
    needed = np.unique(np.concatenate([columns for columns, _ in combinations]))
    found = np.array(objective.data.total(_ranges, needed, counted))
    if not len(found):
        return True
    low, high = found[:, 0].min(axis=0), found[:, 1].max(axis=0)
    # A column of two values is an indicator in other units, whatever rounding did to those values.
    two_valued = found[:, 2].all(axis=0) & ((found[:, :2] == low) | (found[:, :2] == high)).all(axis=(0, 1))
    base = low if objective.intercept else np.zeros_like(low)
    indicator = two_valued & ((low == base) | (high == base) | (low == high))
    marked = np.where(low == base, high, low)
    exact = set()
    for columns, weights in combinations:
        places = np.searchsorted(needed, columns)
        weights = weights * np.where(indicator, marked - base, 1.0)[places]
        if not (kept := weights != 0).any():
            continue
        if not (factors := whole_multiples(weights[kept])):
            return False
        marks = np.where(indicator, marked, np.nan)[places[kept]]
        exact.add(_Combination(tuple(columns[kept]), factors, tuple(marks)))
    if not exact:
        return True
    values = np.array(objective.data.total(_values, list(exact), counted))
    return bool((values == (values[:1] if objective.intercept else 0.0)).all())


def whole_multiples(weights: np.ndarray) -> tuple[int, ...]:
    """Small whole numbers in about these proportions, or none."""
    shares, places = np.unique(np.round(weights / np.abs(weights).max(), 7), return_inverse=True)
    fractions = [Fraction(share).limit_denominator(LARGEST_DENOMINATOR) for share in shares]
    common = math.lcm(*(fraction.denominator for fraction in fractions))
    multiples = [int(fraction * common) for fraction in fractions]
    return tuple(multiples[k] for k in places.tolist()) if common <= LARGEST_DENOMINATOR**2 else ()


def _ranges(block: Block, columns: np.ndarray, counted: Counted) -> list[np.ndarray]:
    """For each run of rows: each column's least and largest value, and whether it has no other."""
    found = []
    for panel in block.dense_panels(columns, counted(block)):
        low, high = panel.min(axis=0), panel.max(axis=0)
        found.append(np.array([low, high, ((panel == low) | (panel == high)).all(axis=0)]))
    return found


def _values(block: Block, combinations: list[_Combination], counted: Counted) -> list[list[float]]:
    """For each run of rows, the exact value that each combination has in all of them, or else NaN."""
    needed = np.unique(np.concatenate([combination.columns for combination in combinations]))
    return [
        [_value(panel[:, np.searchsorted(needed, own.columns)], own) for own in combinations]
        for panel in block.dense_panels(needed, counted(block))
    ]


def _value(panel: np.ndarray, combination: _Combination) -> float:
    factors, marked = np.array(combination.factors), np.array(combination.marked)
    values = np.where(np.isnan(marked), panel, panel == marked)
    sums = (values * factors).sum(axis=1)
    whole = (values == np.rint(values)).all() and (np.abs(values) @ np.abs(factors) < 2.0**53).all()
    # A power of two multiplies exactly, and two floats cancel only if they are equal.
    doubling = all(abs(factor).bit_count() == 1 for factor in combination.factors)
    exact = whole or (doubling and (len(factors) == 1 or (len(factors) == 2 and not sums.any())))
    return float(sums[0]) if exact and not np.ptp(sums) else math.nan
