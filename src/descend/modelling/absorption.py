"""What fixed effects need beside the fit: rows to leave out, the terms they swallow, and their count."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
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
from descend.linalg.schur import LevelSplit
from descend.losses.loss_term import LossTerm
from descend.modelling.design.table import TableDesign
from descend.modelling.estimability import ordered_factor
from descend.modelling.inference.terms import absorbed_spans
from descend.modelling.strengths import marked_names
from descend.problems.linear import LinearProblem
from descend.solve.result import Result

# The margin that stands for infinity in the rows of a level that was left out. R's glm stops at about this.
CERTAIN = 25.0
# Times the rounding that a proof allows for, so that what is not swallowed can be proved.
SWALLOWED = 10
FIRST_LOOK = 20_000  # rows, which mostly show that an effect is not nested


class _Effect(NamedTuple):
    column: str
    features: slice
    codes: np.ndarray  # of the rows that are kept


class _LeftOut(NamedTuple):
    """The rows of some levels whose targets were all at one limit, once earlier rows had been left out."""

    effect: _Effect  # with these rows' codes
    sign: int
    X: ColumnBlocks


class Absorption:
    """`data` has the `rows` that are kept. `examine` then finds the `dropped` features, and `parameters`."""

    def __init__(self, design: TableDesign, data: Examples, loss: LossTerm) -> None:
        spans = absorbed_spans(design)
        data = replace(data, X=_with_codes(data.X, list(spans.values())))
        blocks = {columns.start: block for columns, block in data.X.placed()}
        self.design, self.effects = (
            design,
            [_Effect(name, own, blocks[own.start].codes) for name, own in spans.items()],
        )
        self.features = design.features_of(spans)
        self.swallowed, self.dropped = np.zeros((2, design.features), bool)
        self.left_out: list[_LeftOut] = []
        self.rows = self._leave_out(data, loss)
        self.data = data.take(self.rows)

    def _leave_out(self, data: Examples, loss: LossTerm) -> np.ndarray:
        """A level has no finite effect if all its targets are at one limit."""
        rows, limits = np.arange(len(data.y)), {-1: 0} if loss.link == "log" else {}
        if loss.classifies or loss.link == "logit":
            limits = {-1: 0, 1: 1}
        is_counted = True if data.weights is None else data.weights > 0
        resisting = {sign: (data.y != limit) & is_counted for sign, limit in limits.items()}
        steps, idle = list(itertools.product(range(len(self.effects)), limits)), 0
        for k, sign in itertools.cycle(steps):
            effect = self.effects[k]
            is_held = np.zeros(effect.features.stop - effect.features.start, bool)
            is_held[effect.codes[resisting[sign][rows]]] = True
            if data.weights is not None:  # a level without weight is at no limit
                is_held |= np.bincount(effect.codes, data.weights[rows], len(is_held)) == 0
            if (kept := is_held[effect.codes]).all():
                if (idle := idle + 1) == len(steps):
                    break
                continue
            self.left_out.append(
                _LeftOut(effect._replace(codes=effect.codes[~kept]), sign, data.X[rows[~kept]])
            )
            self.effects = [own._replace(codes=own.codes[kept]) for own in self.effects]
            rows, idle = rows[kept], 0
            if not len(rows):
                raise ValueError(
                    f"{flag('absorb')}: every level of {effect.column!r} has only one outcome, "
                    "so the effects leave no row to fit"
                )
        return rows

    def examine(self, problem: LinearProblem, free: np.ndarray) -> None:
        """Find the `free` features that the effects and earlier ones repeat. `problem` has no penalty."""
        columns, problem = np.flatnonzero(free | self.features), problem.presolved
        whole = problem.local_data.whole
        self._counted = slice(None) if whole.all_weighted else whole.weights > 0
        if len(columns) < len(free):
            problem = problem.on_columns(columns)
        effects = sorted(self.effects, key=lambda own: own.features.start - own.features.stop)
        data = problem.local_data
        if not (plan := schur_plan(problem, among(widest_first(own.features for own in effects), columns))):
            self.parameters = self._rank(effects)
            return
        split = LevelSplit.of(data, plan, problem.intercept)
        own = split.eliminated(data.whole.weights, np.zeros(problem.shape))
        sizes = rounding_sizes(own, data.rows)
        is_term = ~np.append(self.features[columns], True)[split.border]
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
        levels = sum(np.count_nonzero(np.bincount(own)) for own in codes)
        repeats = (max(_components(earlier, codes[k]) for earlier in codes[:k]) for k in range(1, len(codes)))
        return int(levels - sum(repeats))

    def nested_parameters(self, keys: Sequence[np.ndarray]) -> int:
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
        # A step's rows have no level of an earlier step, so going back leaves each step's rows as they are.
        for (_, features, codes), sign, X in reversed(self.left_out):
            lacking = np.zeros(features.stop - features.start)
            np.maximum.at(lacking, codes, CERTAIN - sign * (X @ x[:-1]))
            x[features] += sign * lacking
        return replace(result, x=x, **problem.model(x))

    def notes(self) -> Iterator[str]:
        for column, *_ in self.effects:
            if steps := [own.effect.codes for own in self.left_out if own.effect.column == column]:
                codes = np.concatenate(steps)
                rows, levels = counted(len(codes), "row"), counted(len(np.unique(codes)), "level")
                yield (
                    f"left out {rows} in {levels} of {column}, where the effect is infinite "
                    "as only one outcome occurs; that outcome is predicted there"
                )
        reasons = {
            "swallow them": self.swallowed,
            "and earlier terms repeat them": self.dropped & ~self.swallowed,
        }
        for reason, marked in reasons.items():
            if marked.any():
                names = listing(marked_names(self.design, marked), 10)
                yield f"held at 0, as the absorbed effects {reason}: {names}"


def _with_codes(X: np.ndarray | ColumnBlocks, spans: list[slice]) -> ColumnBlocks:
    """A small table's matrix comes dense."""
    if isinstance(X, ColumnBlocks):
        return X
    parts = np.hsplit(X, [end for own in spans for end in (own.start, own.stop)])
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
