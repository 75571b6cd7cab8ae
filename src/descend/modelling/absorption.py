"""What fixed effects need beside the fit: rows to leave out, the terms they swallow, and their count."""

import collections
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from descend.certificate.dependence import ColumnBasis
from descend.certificate.levels import alike, multigraph, rounding_sizes
from descend.certificate.separation import ALIASED
from descend.data.categories import among, widest_first
from descend.data.column_blocks import Codes, ColumnBlocks
from descend.files.examples import Examples
from descend.files.flags import flag
from descend.files.wording import counted, listing
from descend.linalg.costs import schur_plan
from descend.linalg.schur import Elimination, LevelSplit
from descend.losses.loss_term import LossTerm
from descend.modelling.design.table import TableDesign
from descend.modelling.estimability import ordered_factor
from descend.modelling.inference.terms import absorbed_spans
from descend.modelling.predictor import Design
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


class _Effect(NamedTuple):
    column: str
    features: slice
    codes: np.ndarray  # of the rows that are kept

    @property
    def levels(self) -> int:
        return self.features.stop - self.features.start


class _LeftOut(NamedTuple):
    """Rows whose targets are at a limit, and whose margins can go there without moving any later step's.

    That takes moving some levels of one effect, or raising a group of the first effect's levels while
    lowering the same group of the second's.
    """

    effects: list[_Effect]  # with these rows' codes
    signs: np.ndarray
    X: ColumnBlocks
    groups: list[np.ndarray]  # of each effect's levels

    def move(self, x: np.ndarray) -> None:
        """As little as makes these rows certain."""
        lacking = CERTAIN - self.signs * (self.X @ x[:-1])
        first, *second = (group[own.codes] for group, own in zip(self.groups, self.effects, strict=True))
        shifts = np.zeros(max(group.max() for group in self.groups) + 1)
        if not second:
            np.maximum.at(shifts, first, lacking)
            x[self.effects[0].features] += self.signs[0] * shifts
            return
        higher, lower = np.where(self.signs > 0, [first, *second], [*second, first])
        # The groups' graph has no cycle, so these longest paths end.
        while (shifts[higher] < shifts[lower] + lacking).any():
            np.maximum.at(shifts, higher, shifts[lower] + lacking)
        shifts -= shifts[np.bincount(self.groups[0]).argmax()]
        for own, group, sign in zip(self.effects, self.groups, (1, -1), strict=True):
            x[own.features] += sign * shifts[group]


class Absorption:
    """It keeps these `rows`, or else all. `examine` then finds the `dropped` features, and `parameters`."""

    def __init__(self, design: TableDesign, data: Examples, loss: LossTerm) -> None:
        spans = absorbed_spans(design)
        blocks = {columns.start: block for columns, block in data.X.placed()}
        self.design, self.effects = (
            design,
            [_Effect(name, own, blocks[own.start].codes) for name, own in spans.items()],
        )
        self.effects.sort(key=lambda own: -own.levels)
        self.features = design.features_of(spans)
        self.swallowed, self.dropped = np.zeros((2, design.features), bool)
        self.left_out: list[_LeftOut] = []
        self.rows: np.ndarray | None = None
        if loss.link != "identity" or loss.classifies:
            self.rows = self._leave_out(data, loss)

    def _leave_out(self, data: Examples, loss: LossTerm) -> np.ndarray:
        """Until all effects are finite, as far as each alone and the widest two together can tell."""
        rows = np.arange(len(data.y))
        # The way in which each row's loss falls for ever, or 0.
        signs = 1 * ((data.y == 1) & (loss.link != "log")) - (data.y == 0)
        has_weight = np.full(len(rows), True) if data.weights is None else data.weights > 0
        singles = [[k] for k in range(len(self.effects))]
        turns, idle = singles + [[0, 1]] * (len(singles) > 1), 0
        for turn in itertools.cycle(turns):
            effects, own_signs = [self.effects[k] for k in turn], signs[rows]
            if idle == len(turns) or not own_signs.any():
                break
            find = _at_one_limit if len(turn) == 1 else _between_groups
            groups, found = find(effects, own_signs, has_weight[rows])
            idle += 1
            for sign in (-1, 1) if len(turn) == 1 else (0,):
                if len(lost := np.flatnonzero(found & (own_signs != -sign if sign else True))):
                    coded = [own._replace(codes=own.codes[lost]) for own in effects]
                    self.left_out.append(_LeftOut(coded, own_signs[lost], data.X[rows[lost]], groups))
            if found.any():
                self.effects = [own._replace(codes=own.codes[~found]) for own in self.effects]
                rows, idle = rows[~found], 0
        if not has_weight[rows].any():
            raise ValueError(
                f"{flag('absorb')}: the effects alone fit every outcome, and leave no row to fit"
            )
        return rows

    def examine(self, problem: LinearProblem, free: np.ndarray, clusters: Sequence[np.ndarray]) -> None:
        """`problem` has the kept rows, and no penalty."""
        whole = problem.local_data.whole
        self._counted = slice(None) if whole.all_weighted else whole.weights > 0
        self._occurs = problem.data.means > 0
        self._find_repeats(problem.presolved, free)
        self.nested_parameters = self._nested_parameters(clusters)
        self.effects = [own._replace(codes=np.empty(0)) for own in self.effects]  # to spare memory

    def _find_repeats(self, problem: LinearProblem, free: np.ndarray) -> None:
        """The effects' rank, and the `free` features that they and earlier ones repeat."""
        columns = np.flatnonzero(free | self.features)
        if len(columns) < len(free):
            problem = problem.on_columns(columns)
        effects, data = self.effects, problem.local_data
        if not (plan := schur_plan(problem, among(widest_first(own.features for own in effects), columns))):
            self.parameters = self._rank(effects)
            return
        split = LevelSplit.of(data, plan, problem.intercept)
        weights, no_ridge = data.whole.weights, np.zeros(problem.shape)
        is_term = ~np.append(self.features[columns], True)[split.border]
        # Least squares will need the exact elimination anyway.
        may_be_rough = len(plan) == len(effects) > 1 and not problem.loss.quadratic
        if may_be_rough and _clearly_independent(split.eliminated(weights, no_ridge, ROUGH), is_term):
            self.parameters = self._rank(effects)
            return
        own = split.eliminated(weights, no_ridge)
        sizes = rounding_sizes(own, data.rows)
        basis = ColumnBasis(own.complement, np.flatnonzero(~is_term), sizes)
        self.parameters = self._rank(effects[: len(plan)]) + len(basis.kept)

        crossed, units = own.complement[is_term], basis.units[is_term] / SWALLOWED**0.5
        gram = (crossed[:, is_term] - basis.solve(crossed) @ crossed.T) * units * units[:, None]
        terms = columns[split.border[is_term]]
        self.swallowed[terms] = gram.diagonal() <= ALIASED
        self.dropped[terms] = ordered_factor(gram).diagonal() == 0

    def _rank(self, effects: Sequence[_Effect]) -> int:
        """Of their columns. Beyond two effects it may be too high, which widens intervals a little.

        Each loses a level for each connected component of its graph with an earlier one.
        """
        codes = [own.codes[self._counted] for own in effects]
        levels = sum(np.count_nonzero(self._occurs[own.features]) for own in effects)
        repeats = (max(_components(earlier, codes[k]) for earlier in codes[:k]) for k in range(1, len(codes)))
        return int(levels - sum(repeats))

    def _nested_parameters(self, keys: Sequence[np.ndarray]) -> int:
        """Of the effects whose levels each lie in one cluster, beside the constant. They cost no freedom."""
        nested = self.effects
        for rows in (slice(FIRST_LOOK), slice(None)):
            pairs = [key[self._counted][rows] for key in keys]
            nested = [
                own for own in nested if any(alike(own.codes[self._counted][rows], key) for key in pairs)
            ]
        return max(min(self._rank(nested), self.parameters) - 1, 0)

    def completed(self, problem: LinearProblem, result: Result) -> Result:
        """With each effect centred, and the levels that were left out as good as infinite."""
        x = result.x.copy()
        for _, features, _ in self.effects:
            shares = problem.data.means[features]
            mean = shares @ x[features]
            x[features] = np.where(shares > 0, x[features] - mean, 0.0)
            x[-1] += mean
        if self.dropped.any():  # their l2 leaves them at 0 only up to the fit's accuracy
            zeroed = np.where(np.append(self.dropped, False), 0.0, x)
            if problem.value(zeroed) <= result.objective + OBJECTIVE_NOISE * abs(result.objective):
                x = zeroed
        for step in reversed(self.left_out):
            step.move(x)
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


def _clearly_independent(rough: Elimination, is_term: np.ndarray) -> bool:
    """By Cauchy-Schwarz, a solve leaves at most about its accuracy of a swallowed term's square."""
    units = np.maximum(rough.sizes[is_term], 1e-300) ** -0.5
    gram = rough.complement[np.ix_(is_term, is_term)] * units * units[:, None]
    return bool((np.linalg.eigvalsh(gram) > 10 * ROUGH).all())


def _at_one_limit(
    effects: list[_Effect], signs: np.ndarray, has_weight: np.ndarray
) -> tuple[list[np.ndarray], np.ndarray]:
    """Each level as a group, and the rows of those whose targets are all at the same limit."""
    codes, levels = effects[0].codes, effects[0].levels
    totals, counts = (np.bincount(codes, own, levels) for own in (signs * has_weight, has_weight))
    return [np.arange(levels)], (np.abs(totals) == counts)[codes] & has_weight


def _between_groups(
    effects: list[_Effect], signs: np.ndarray, has_weight: np.ndarray
) -> tuple[list[np.ndarray], np.ndarray]:
    """The strongly connected components of two effects' levels, and the rows between them.

    A row leads from its first level to its second if it resists a rise, and back if it resists a fall.
    Only within a component are the effects finite, as in the Rasch model (Fischer, 1981).
    """
    first, second = effects[0].codes, effects[1].codes + np.intp(effects[0].levels)
    there, back = (signs <= 0) & has_weight, (signs >= 0) & has_weight
    starts, ends = np.append(first[there], second[back]), np.append(second[there], first[back])
    side = effects[0].levels + effects[1].levels
    graph = sp.csr_array((np.ones(len(starts)), (starts, ends)), (side, side))
    labels = connected_components(graph, connection="strong")[1]
    return np.split(labels, [effects[0].levels]), (labels[first] != labels[second]) & has_weight


def with_codes(X: np.ndarray | ColumnBlocks, design: Design) -> ColumnBlocks:
    """As `Absorption` takes it. A narrow table's matrix comes dense."""
    if isinstance(X, ColumnBlocks):
        return X
    parts = np.hsplit(X, [end for own in absorbed_spans(design).values() for end in (own.start, own.stop)])
    return ColumnBlocks(
        [Codes(own.argmax(axis=1), own.shape[1]) if k % 2 else own for k, own in enumerate(parts)]
    )


def _components(first: np.ndarray, second: np.ndarray) -> int:
    """Of the graph whose edges are the rows."""
    is_new = np.append(True, (first[1:] != first[:-1]) | (second[1:] != second[:-1]))  # panels repeat edges
    first, second = (own[np.flatnonzero(is_new)] for own in (first, second))
    # Each level of the first is merged into one of its neighbours.
    hubs, side = np.empty(first.max() + 1, second.dtype), int(second.max()) + 1
    hubs[first] = second
    graph = multigraph(np.ones(len(first)), hubs[first], second, side)
    return int(connected_components(graph)[0] - np.count_nonzero(np.bincount(second) == 0))
