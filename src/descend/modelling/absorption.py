"""What fixed effects need beside the fit: rows to leave out, the terms they swallow, and their count."""

import collections
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from descend.certificate.dependence import ColumnBasis
from descend.certificate.levels import alike, multigraph, rounding_sizes
from descend.certificate.separation import ALIASED
from descend.data.categories import among, widest_first
from descend.data.column_blocks import ColumnBlocks
from descend.files.examples import Examples
from descend.files.flags import flag
from descend.files.wording import counted, listing
from descend.linalg.costs import schur_plan
from descend.linalg.schur import Elimination, LevelSplit
from descend.losses.loss_term import LossTerm
from descend.modelling.estimability import ordered_factor
from descend.modelling.learning import Learnt
from descend.modelling.predictor import Design
from descend.modelling.splitting import clusters_of
from descend.modelling.strengths import marked_names
from descend.numerics.rounding import OBJECTIVE_NOISE
from descend.problems.linear import LinearProblem
from descend.solve.result import Result

# The margin that stands for infinity in the rows of a level that was left out. R's glm stops at about this.
CERTAIN = 25.0
# Times the rounding that a proof allows for, so that what is not swallowed can be proved.
SWALLOWED = 10
ROUGH = 1e-3  # the accuracy of a first solve, which mostly shows that no term is swallowed
FIRST_LOOK = 20_000  # rows, which mostly show that an effect is not nested


# Changes x in place, so that the margins of some rows go so much further towards their limits.
Move = Callable[[np.ndarray, np.ndarray], None]


class _Effect(NamedTuple):
    column: str
    features: slice
    codes: np.ndarray

    @property
    def levels(self) -> int:
        return self.features.stop - self.features.start

    def take(self, rows: np.ndarray | slice) -> "_Effect":
        return self._replace(codes=self.codes[rows])


class LeftOut(NamedTuple):
    """Rows whose targets are at a limit, and whose margins can go there without moving any later step's."""

    effects: list[_Effect]  # one or two, with these rows' codes
    signs: np.ndarray
    X: ColumnBlocks
    move: Move


@dataclass(frozen=True)
class Absorption:
    """Of a design without fixed effects, it marks nothing and counts 0."""

    design: Design
    left_out: Sequence[LeftOut]
    swallowed: np.ndarray  # marks the free features that the effects repeat
    dropped: np.ndarray  # and also those that they repeat together with earlier features
    parameters: int = 0
    nested_parameters: int = 0  # of the effects that lie within clusters

    def completed(self, problem: LinearProblem, result: Result) -> Result:
        """With each effect centred, and the levels that were left out as good as infinite."""
        if not self.parameters:
            return result
        x = result.x.copy()
        for features in (own for term, own in self.design.spans if term.absorbed):
            shares = problem.data.means[features]
            mean = shares @ x[features]
            x[features] = np.where(shares > 0, x[features] - mean, 0.0)
            x[-1] += mean
        if self.dropped.any():  # their l2 leaves them at 0 only up to the fit's accuracy
            zeroed = np.where(np.append(self.dropped, False), 0.0, x)
            if problem.value(zeroed) <= result.objective + OBJECTIVE_NOISE * abs(result.objective):
                x = zeroed
        for step in reversed(self.left_out):
            step.move(x, CERTAIN - step.signs * (step.X @ x[:-1]))
        return replace(result, x=x, **problem.model(x))

    def notes(self) -> Iterator[str]:
        causes = collections.defaultdict(list)
        for step in self.left_out:
            causes[tuple(own.column for own in step.effects)].append(step.effects[0].codes)
        for columns, steps in causes.items():
            codes = np.concatenate(steps)
            rows, levels = counted(len(codes), "row"), counted(len(np.unique(codes)), "level")
            where = f"in {levels} of {columns[0]} with only one outcome"
            if len(columns) > 1:
                where = f"that the effects of {' and '.join(columns)} together separate"
            yield f"left out {rows} {where}, as no finite effect fits them; their outcome is predicted there"
        reasons = {
            "swallow them": self.swallowed,
            "and earlier terms repeat them": self.dropped & ~self.swallowed,
        }
        for reason, marked in reasons.items():
            if marked.any():
                names = listing(marked_names(self.design, marked), 10)
                yield f"held at 0, as the absorbed effects {reason}: {names}"


def _effects(design: Design, X: ColumnBlocks) -> list[_Effect]:
    """The widest first."""
    blocks = {columns.start: block for columns, block in X.placed()}
    effects = [
        _Effect(term.name, own, blocks[own.start].codes) for term, own in design.spans if term.absorbed
    ]
    return sorted(effects, key=lambda own: -own.levels)


def finite_rows(design: Design, data: Examples, loss: LossTerm) -> tuple[np.ndarray, list[LeftOut]]:
    """Those on which all effects are finite, as far as each alone and the widest two together can tell."""
    effects, rows, left_out = _effects(design, data.X), np.arange(len(data.y)), []
    # The way in which each row's loss falls for ever, or 0.
    signs = 1 * ((data.y == 1) & (loss.link != "log")) - (data.y == 0)
    has_weight = np.full(len(rows), True) if data.weights is None else data.weights > 0
    turns, idle = [(_at_one_limit, slice(k, k + 1)) for k in range(len(effects))], 0
    if len(effects) > 1:
        turns.append((_between_groups, slice(2)))
    for find, turn in itertools.cycle(turns):
        if idle == len(turns) or not signs.any():
            break
        found, move = find(effects[turn], signs, has_weight)
        idle += 1
        if found.any():
            lost = [own.take(found) for own in effects[turn]]
            left_out.append(LeftOut(lost, signs[found], data.X[rows[found]], move))
            effects, idle = [own.take(~found) for own in effects], 0
            rows, signs, has_weight = rows[~found], signs[~found], has_weight[~found]
    if not has_weight.any():
        raise ValueError(f"{flag('absorb')}: the effects alone fit every outcome, and leave no row to fit")
    return rows, left_out


def _at_one_limit(
    effects: list[_Effect], signs: np.ndarray, has_weight: np.ndarray
) -> tuple[np.ndarray, Move]:
    """The rows of the levels whose targets are all at the same limit."""
    features, codes, levels = effects[0].features, effects[0].codes, effects[0].levels
    totals, counts = (np.bincount(codes, own, levels) for own in (signs * has_weight, has_weight))
    found = (np.abs(totals) == counts)[codes] & has_weight
    lost = codes[found]

    def move(x: np.ndarray, lacking: np.ndarray) -> None:
        shifts = np.zeros(levels)
        np.maximum.at(shifts, lost, lacking)
        x[features] += np.sign(totals) * shifts

    return found, move


def _between_groups(
    effects: list[_Effect], signs: np.ndarray, has_weight: np.ndarray
) -> tuple[np.ndarray, Move]:
    """The rows between the strongly connected components of two effects' levels.

    A row leads from its first level to its second if it resists a rise, and back if it resists a fall.
    Only within a component are the effects finite, as in the Rasch model (Fischer, 1981).
    """
    (raised, lowered), border = (own.features for own in effects), effects[0].levels
    first, second = effects[0].codes, effects[1].codes + np.intp(border)
    there, back = (signs <= 0) & has_weight, (signs >= 0) & has_weight
    starts, ends = np.append(first[there], second[back]), np.append(second[there], first[back])
    side = border + effects[1].levels
    graph = sp.csr_array((np.ones(len(starts)), (starts, ends)), (side, side))
    count, groups = connected_components(graph, connection="strong")
    found = (groups[first] != groups[second]) & has_weight
    pairs = np.array([groups[first[found]], groups[second[found]]])
    higher, lower = np.where(signs[found] > 0, pairs, pairs[::-1])

    def move(x: np.ndarray, lacking: np.ndarray) -> None:
        """A group's levels of the first effect rise as far as those of the second fall."""
        shifts = np.zeros(count)
        # The groups' graph has no cycle, so these longest paths end.
        while (shifts[higher] < shifts[lower] + lacking).any():
            np.maximum.at(shifts, higher, shifts[lower] + lacking)
        shifts -= shifts[np.bincount(groups[:border]).argmax()]
        x[raised] += shifts[groups[:border]]
        x[lowered] -= shifts[groups[border:]]

    return found, move


def examined(
    problem: LinearProblem, learnt: Learnt, free: np.ndarray, left_out: Sequence[LeftOut]
) -> Absorption:
    """`problem` has no penalty yet. `free` marks the features that will get none, as the effects' do."""
    design, data = learnt.design, learnt.data
    swallowed, dropped = np.zeros((2, design.features), bool)
    if not design.absorbed.any():
        return Absorption(design, left_out, swallowed, dropped)
    weighted = slice(None) if data.weights is None else data.weights > 0
    effects = [own.take(weighted) for own in _effects(design, data.X)]
    parameters, terms, gram = _beside_effects(
        problem.presolved, effects, np.flatnonzero(free), design.absorbed
    )
    swallowed[terms] = gram.diagonal() <= ALIASED
    dropped[terms] = ordered_factor(gram).diagonal() == 0

    # An effect whose levels each lie in one cluster costs no freedom, beside the constant.
    keys = [own[weighted] for own in clusters_of(learnt.keys)]
    for rows in (slice(FIRST_LOOK), slice(None)):
        effects = [own for own in effects if any(alike(own.codes[rows], key[rows]) for key in keys)]
    return Absorption(
        design, left_out, swallowed, dropped, parameters, max(min(_rank(effects), parameters) - 1, 0)
    )


def _beside_effects(
    problem: LinearProblem, effects: list[_Effect], columns: np.ndarray, absorbed: np.ndarray
) -> tuple[int, np.ndarray, np.ndarray]:
    """The effects' rank; the other `columns` that may be repeats; and what is left of their Gram matrix."""
    if len(columns) < len(absorbed):
        problem = problem.on_columns(columns)
    data, no_terms = problem.local_data, (np.empty(0, int), np.empty((0, 0)))
    if not (plan := schur_plan(problem, among(widest_first(own.features for own in effects), columns))):
        return _rank(effects), *no_terms
    split = LevelSplit.of(data, plan, problem.intercept)
    weights, no_ridge = data.whole.weights, np.zeros(problem.shape)
    is_term = ~np.append(absorbed[columns], True)[split.border]
    # Least squares will need the exact elimination anyway.
    may_be_rough = len(plan) == len(effects) > 1 and not problem.loss.quadratic
    if may_be_rough and _clearly_independent(split.eliminated(weights, no_ridge, ROUGH), is_term):
        return _rank(effects), *no_terms
    own = split.eliminated(weights, no_ridge)
    basis = ColumnBasis(own.complement, np.flatnonzero(~is_term), rounding_sizes(own, data.rows))
    crossed, units = own.complement[is_term], basis.units[is_term] / SWALLOWED**0.5
    gram = (crossed[:, is_term] - basis.solve(crossed) @ crossed.T) * units * units[:, None]
    return _rank(effects[: len(plan)]) + len(basis.kept), columns[split.border[is_term]], gram


def _clearly_independent(rough: Elimination, is_term: np.ndarray) -> bool:
    """By Cauchy-Schwarz, a solve leaves at most about its accuracy of a swallowed term's square."""
    units = np.maximum(rough.sizes[is_term], 1e-300) ** -0.5
    gram = rough.complement[np.ix_(is_term, is_term)] * units * units[:, None]
    return bool((np.linalg.eigvalsh(gram) > 10 * ROUGH).all())


def _rank(effects: Sequence[_Effect]) -> int:
    """Of their columns. Beyond two effects it may be too high, which widens intervals a little.

    Each loses a level for each connected component of its graph with an earlier one.
    """
    codes = [own.codes for own in effects]
    levels = sum(np.count_nonzero(np.bincount(own)) for own in codes)
    repeats = (max(_components(earlier, codes[k]) for earlier in codes[:k]) for k in range(1, len(codes)))
    return int(levels - sum(repeats))


def _components(first: np.ndarray, second: np.ndarray) -> int:
    """Of the graph whose edges are the rows."""
    is_new = np.append(True, (first[1:] != first[:-1]) | (second[1:] != second[:-1]))  # panels repeat edges
    first, second = (own[np.flatnonzero(is_new)] for own in (first, second))
    # Each level of the first is merged into one of its neighbours.
    hubs, side = np.empty(first.max() + 1, second.dtype), int(second.max()) + 1
    hubs[first] = second
    graph = multigraph(np.ones(len(first)), hubs[first], second, side)
    return int(connected_components(graph)[0] - np.count_nonzero(np.bincount(second) == 0))
