"""Where l1 keeps most coefficients at 0, run an engine on the columns that matter.

The certificate is always taken on all columns, and those that spoil it join the set. This is the scheme of
Blitz (Johnson and Guestrin, 2015) and Celer (Massias, Gramfort and Salmon, 2018).
"""

import itertools
from collections.abc import Callable, Generator, Iterator
from typing import Any

import numpy as np

from descend.certificate.dual_point import Given
from descend.methods.engine import Engine, loss_correlations
from descend.methods.protocol import Iterate, Run
from descend.objective import UNKNOWN, LinearValue
from descend.problems.linear import LinearProblem

SMALLEST_GROWTH = 400  # columns that may always join at once. Beyond that a set at most doubles
NEAR = 0.9  # a column joins if its correlation is this share of what would move it
# While columns are known to be missing, a set is solved only until its gap is this share of the whole one.
LOOSELY = 1e-2

EngineMaker = Callable[[LinearProblem, Run], Engine | None]


class WorkingSet(Engine):
    def __init__(
        self,
        problem: LinearProblem,
        run: Run,
        engine_for: EngineMaker,
        opening: tuple[Engine, int] | None = None,
    ) -> None:
        """`opening` is an engine for all columns, and the steps of it that show which ones matter."""
        super().__init__(problem, run)
        self.engine_for, self.opening = engine_for, opening
        run.warm.shared = True

    def iterates(self, x: np.ndarray) -> Iterator[Iterate]:
        problem, warm = self.problem, self.run.warm
        if (guess := problem.first_guess(x)) is not None:
            if self.opening:
                for found in itertools.islice(self.opening[0].iterates(x), self.opening[1]):
                    guess = found.x
                    yield found
            x = np.ascontiguousarray(guess)
        correlations, columns, gap = warm.correlations, np.arange(0), 1.0
        trusted = correlations is not None  # they come from a solution close by
        if correlations is None:
            at = problem.evaluate(x)
            if self.plain_gap_closes(at):
                self.bound.consider_plain(at)
            yield self.report(at, 0)
            correlations = problem.coefficients(loss_correlations(problem, at))
        solved, likely_last = True, False
        defers = not problem.has_recession_direction
        while not self.finished:
            wanted, missing, complete = self._choose(x, correlations, columns)
            if not (solved or missing):
                return
            # A set's own proof would only be repeated on all columns. It is needed if an estimate misleads.
            defers &= missing or not likely_last
            # Once the gap is small the set only grows or halves, so it cannot cycle.
            if missing or 2 * len(wanted) < len(columns) or not len(columns):
                columns = np.union1d(wanted, columns) if missing and gap < LOOSELY else wanted
            engine = self.engine_for(self._on_columns(columns), self.run)
            if engine is None:
                return
            tol = min(float(np.min(self.aim)), 0.8 * self.tol)
            likely_last = complete and (trusted or not missing)
            if not likely_last:
                tol = max(LOOSELY * gap, tol)
            engine.tol, engine.defers = min(tol, gap / 3), defers
            x = yield from self._solve(engine, x, columns)
            if engine.last is None:
                return
            correlations = self._prove(engine, x)
            yield self.report(LinearValue(x, engine.last.objective, UNKNOWN, engine.last.objectives), 0)
            assert self.last is not None
            solved, trusted = engine.finished and engine.tol > 0, True
            gaps = (self.last.objectives - self.bound.value) / np.maximum(abs(self.last.objectives), 1e-300)
            gap = min(float(np.max(gaps)), 1.0)
            if warm.on_path:
                warm.correlations = correlations
                if np.ravel(self.proved)[0]:
                    return  # the next batch starts at the first strength that is not proved

    def _on_columns(self, columns: np.ndarray) -> LinearProblem:
        """The problem in these columns. The last solve's Hessian is told where its own have gone."""
        warm = self.run.warm
        if warm.hessian is not None and not np.array_equal(columns, warm.columns):
            before = np.full(self.problem.data.width, -1)
            before[warm.columns] = np.arange(len(warm.columns)) if warm.places is None else warm.places
            warm.places = before[columns]
        warm.columns = columns
        return self.problem.on_columns(columns)

    def _solve(
        self, engine: Engine, x: np.ndarray, columns: np.ndarray
    ) -> Generator[Iterate, None, np.ndarray]:
        kept = np.append(columns, -1) if self.problem.intercept else columns

        def widened(narrow: np.ndarray) -> np.ndarray:
            whole = np.zeros(self.problem.shape)
            whole[..., kept] = narrow
            return whole

        for found in engine.iterates(np.ascontiguousarray(x[..., kept])):
            if found.steps and not (self.problem.batch and self.run.warm.on_path):
                x, at, known = widened(found.x), found.evaluation, None
                if isinstance(at, LinearValue):
                    known = LinearValue(x, at.objective, UNKNOWN, at.objectives)
                yield Iterate(x, found.steps, True, known, self.bound.value)
        return x if engine.last is None else widened(engine.last.x)

    def _prove(self, engine: Engine, x: np.ndarray) -> np.ndarray:
        """Take the set's dual point to all columns. Returns their correlations, even without a proof."""
        problem, dual = self.problem, engine.bound.dual
        self.bound.correlations = None
        if dual is None:
            self.bound.consider_plain(problem.evaluate(x))
        else:
            u = engine.problem.data.for_each_row(dual.values)
            self.bound.consider(Given(problem.loss, u), x)
        if self.bound.correlations is None:
            return problem.coefficients(loss_correlations(problem, problem.evaluate(x)))
        return self.bound.correlations

    def _choose(self, x: np.ndarray, v: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, bool, bool]:
        """The next set, whether `columns` lacks one that should move, and whether the next has them all."""
        penalty, width = self.problem.penalty, self.problem.data.width
        w = self.problem.coefficients(x)
        sizes, levels = penalty.dual_norms(v), penalty.entry_levels(v, w)
        excess = (sizes - NEAR * levels).reshape(-1, width).max(axis=0)
        used: Any = w.reshape(-1, width).any(axis=0)
        if penalty.spares_columns:
            down, up = penalty.recession_directions(w.shape if penalty.batch else (width,))
            used |= (down & up).reshape(-1, width)[0]
        near = np.flatnonzero((excess > 0) & ~used)
        room = max(SMALLEST_GROWTH, int(np.count_nonzero(used)))
        moving: Any = (sizes > levels).reshape(-1, width).any(axis=0)
        if len(near) > room:
            gains = excess[near] / np.sqrt(self.problem.data.squares[near] + 1e-300)
            near = near[np.argpartition(-gains - moving[near] * gains.max(), room)[:room]]
        used[near if len(near) else np.argmax(excess)] = True
        wanted = penalty.whole_columns(np.flatnonzero(used))
        complete = np.count_nonzero(moving[wanted]) == np.count_nonzero(moving)
        moving[columns] = False
        return wanted, bool(moving.any()), complete
