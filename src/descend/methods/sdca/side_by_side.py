"""Threads that share out a batch's problems, and not its rows.

They then need no copies of each other's coefficients, and SDCA's steps keep their whole length.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from descend.data.meter import Meter, spend
from descend.kernels.lanes import LANES
from descend.kernels.threads import parallel_map, thread_count, useful_threads, using_threads
from descend.methods.engine import Engine
from descend.methods.protocol import Iterate, Run, WarmStart
from descend.objective import UNKNOWN, LinearValue, added, objectives_of
from descend.problems.linear import LinearProblem


def part_count(problem: LinearProblem) -> int:
    """A part with fewer problems than a set of lanes holds would take just as long."""
    if not problem.batch or problem.has_recession_direction:
        return 1
    return max(1, min(useful_threads(problem.data.entries * LANES), problem.shape[0] // LANES))


class SideBySide(Engine):
    """An engine for each part of a batch. They step together."""

    def __init__(
        self, problem: LinearProblem, run: Run, engine_for: Callable[[LinearProblem, Run], Engine]
    ) -> None:
        super().__init__(problem, run)
        count = part_count(problem)
        edges = (problem.shape[0] * k // count for k in range(count + 1))
        self.parts = [slice(*cut) for cut in itertools.pairwise(edges)]
        self.threads = thread_count() // count  # for each
        self.engines = []
        for part in self.parts:
            own = replace(run, meter=Meter(run.passes_left, run.meter.deadline), warm=WarmStart())
            self.engines.append(engine_for(problem.members(part), own))

    def iterates(self, x: np.ndarray) -> Iterator[Iterate]:
        streams = [engine.iterates(x[part]) for engine, part in zip(self.engines, self.parts, strict=True)]
        latest = [Iterate(x[part]) for part in self.parts]

        def advance(k: int) -> Iterate | None:
            with using_threads(self.threads), self.engines[k].run.meter.running():
                found = next(streams[k], None)
            latest[k] = found or latest[k]
            x[self.parts[k]] = latest[k].x
            return found

        spent = 0.0
        while True:
            x = np.empty(x.shape, order="F")  # as SDCA lays it out
            steps = [found.steps for found in parallel_map(advance, range(len(streams))) if found]
            if not steps:
                return
            passes = float(np.mean([engine.run.meter.passes for engine in self.engines]))
            spend(passes - spent)
            spent, self.bound.value = passes, np.hstack([engine.bound.value for engine in self.engines])
            known = [objectives_of(found.evaluation) for found in latest if found.evaluation]
            if len(known) == len(latest):
                objectives = np.hstack(known)
                at = LinearValue(np.ascontiguousarray(x), added(objectives), UNKNOWN, objectives)
                yield self.report(at, max(steps))
            else:
                yield Iterate(x, max(steps), True, None, self.bound.value)
