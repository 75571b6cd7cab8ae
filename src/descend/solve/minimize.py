"""`minimize`, and the driver behind every fit: of one problem, of a batch, or of a path's strengths."""

import contextlib
import functools
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from descend.data.meter import Meter
from descend.kernels.threads import MAX_THREADS, using_threads
from descend.methods.auto import Auto, Strengths
from descend.methods.engine import LinearMethod
from descend.methods.gd.method import GD
from descend.methods.lbfgs.method import LBFGS
from descend.methods.newton.method import Newton
from descend.methods.protocol import Iterate, Method, Promise, Run, WarmStart
from descend.methods.saga.method import SAGA
from descend.methods.sdca.method import SDCA
from descend.methods.sgd.method import SGD
from descend.methods.svrg.method import SVRG
from descend.numerics.arguments import real, whole
from descend.objective import added, every, objectives_of
from descend.problems.linear import LinearProblem
from descend.problems.problem import Certificate, Problem
from descend.solve.history import History, Row, progress_display, single_rows
from descend.solve.loop import Loop
from descend.solve.result import Guarantee, Interrupted, Result, Status, no_result_on_interrupt
from descend.solve.stopping import GRACE, Stop, StoppingRule

METHODS = {method.name: method for method in (Auto, GD, LBFGS, SGD, SVRG, SAGA, Newton, SDCA)}
# Of several parts' statuses, the one that comes last here stands for the whole.
SEVERITY = list(Status)
SMALL = 100_000  # entries, below which the objective of every epoch costs nothing to speak of
REFERENCE_PASSES = 500

Members = int | slice | None  # some problems of a batch, or the whole problem


def minimize(
    problem: Problem,
    method: str | Method = "auto",
    *,
    x0: Any = None,
    tol: float = 1e-6,
    max_passes: float = 1000,
    max_steps: int | None = None,
    max_seconds: float | None = None,
    seed: int | None = 0,
    threads: int | None = None,
    record_every: int | None = None,
    callback: Callable[[Row], bool | None] | None = None,
    progress: bool = False,
) -> Result:
    """Minimise until the objective is certified to be within `tol`, relatively, of the optimum.

    method: an object such as `SVRG(...)`, or its name in lower case.
    tol: 0 runs the whole budget.
    max_passes, max_steps, max_seconds: the budget. A pass is one visit to each row.
    seed, threads: one seed and thread count give the same bits. The default is every core.
    record_every: a row of the history every so many steps, with the iterate as `x`, not one an epoch.
    callback: sees each row, with its iterate as `x`, and stops the run by returning True.
    progress: show the falling gap on stderr.

    A fit that falls short returns, with a status that says so. Ctrl-C raises a KeyboardInterrupt whose
    `result` holds the best point so far.
    """
    require_problem(problem)
    problem = problem.for_one_run()
    options = (tol, max_passes, max_steps, max_seconds, seed, threads, record_every, callback, progress)
    with Fit(method, *options).running() as fit:
        return fit.solve(problem, problem.start(x0))


def require_problem(problem: object) -> None:
    if not isinstance(problem, Problem):
        hint = ": wrap it as Function(value)" if callable(problem) else ""
        raise TypeError(
            f"problem must be a LinearProblem, Function, FiniteSum or Expectation, not {problem!r:.80}{hint}"
        )


def named_method(method: str | Method) -> Method:
    if isinstance(method, str):
        if method.lower() not in METHODS:
            raise ValueError(f"unknown method {method!r}: choose from {', '.join(METHODS)}")
        return METHODS[method.lower()]()
    if isinstance(method, type) or not isinstance(method, Method):
        raise TypeError(f"method must be a name or an object with `iterates`, such as SVRG(), not {method!r}")
    return method


@dataclass
class Part:
    """What is known of some problems of a batch, or of the whole problem."""

    members: Members
    x: np.ndarray
    share: float = 1.0  # of the batch
    # These have an entry for each of its problems.
    objectives: Any = math.nan
    bounds: Any = -math.inf
    certified: Any = False
    done: Any = False  # certified, with a gap as small as the problem wants
    stop: Stop | None = None  # None until it has run
    run: Run | None = None
    promise: Promise | str = ""
    passes: float = 0.0
    seconds: float = 0.0

    def figures(self) -> Iterator[tuple[np.ndarray, float, float, Stop | None]]:
        """Each problem's point, objective, lower bound and ending."""
        points, proved = np.atleast_2d(self.x), Stop(Status.CERTIFIED)
        figures = self.objectives, self.bounds, self.certified
        columns = [np.full(len(points), figure).tolist() for figure in figures]
        for x, objective, bound, certified in zip(points, *columns, strict=True):
            yield x, objective, bound, proved if certified else self.stop

    def singles(self) -> list["Part"]:
        """A part for each of its problems. Those that are not done have yet to run."""
        assert isinstance(self.members, slice)
        count, singles = len(self.x), []
        for k, (x, objective, bound, stop) in enumerate(self.figures()):
            single = Part(self.members.start + k, x, self.share / count, objective, bound, run=self.run)
            single.passes, single.seconds = self.passes, self.seconds / count
            single.stop = stop if np.full(count, self.done)[k] else None
            singles.append(single)
        return singles

    def results(self, problem: Problem, shared: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """For each of its problems, the fields of a result: its own, and else these."""
        for x, objective, bound, stop in self.figures():
            assert stop is not None
            certificate = Certificate(objective - bound, bound) if bound > -math.inf else None
            own = {"x": x, "objective": objective, "certificate": certificate}
            yield {**shared, **own, "status": stop.status, "message": stop.message, **problem.model(x)}


class Fit:
    """The options of `minimize`, and the solves that they hold for.

    A solve runs the method on each part of the problem in turn, and adds their figures. Mostly there is one.
    """

    def __init__(
        self,
        method: str | Method = "auto",
        tol: float = 1e-6,
        max_passes: float = 1000,
        max_steps: int | None = None,
        max_seconds: float | None = None,
        seed: int | None = 0,
        threads: int | None = None,
        record_every: int | None = None,
        callback: Callable[[Row], bool | None] | None = None,
        progress: bool = False,
    ) -> None:
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be a function, not {callback!r}")
        self.method, self.callback, self.progress = named_method(method), callback, progress
        self.tol = real("tol", tol)
        self.max_passes = real("max_passes", max_passes, finite=False)
        self.max_steps = math.inf if max_steps is None else whole("max_steps", max_steps, least=0)
        self.max_seconds = math.inf if max_seconds is None else real("max_seconds", max_seconds, finite=False)
        self.seed = None if seed is None else whole("seed", seed, least=0)
        self.threads = None if threads is None else whole("threads", threads, most=MAX_THREADS)
        self.record_every = None if record_every is None else whole("record_every", record_every)
        self.show: Callable[[Row], None] | None = None
        self.measures = True  # for the callback: the objective and the gap, even at the cost of passes
        self.on_path = False  # each solve then starts with what the last has left
        self._warm_starts: dict[tuple[str, bool], WarmStart] = {}

    @contextlib.contextmanager
    def running(self) -> Iterator[Self]:
        """With the threads and the display that the options ask for."""
        display = progress_display() if self.progress else contextlib.nullcontext()
        # Overflow is how divergence shows, and the loop looks for it.
        with using_threads(self.threads), np.errstate(all="ignore"), display as self.show:
            yield self

    def solve(self, problem: Problem, x: np.ndarray) -> Result:
        self._begin(problem, x)
        self.parts = parts = self._parts(problem, x)
        try:
            for k, _ in enumerate(parts):  # the list grows where a batch is split
                while parts[k].stop is None:
                    self._advance(problem, k)
        except KeyboardInterrupt:
            for part in parts:
                part.stop = Stop(Status.BUDGET, "interrupted")
            raise Interrupted(self._result(problem)) from None
        return self._result(problem)

    def solve_each(self, problem: LinearProblem, x: np.ndarray) -> list[Result]:
        """A result for each problem of a batch. Costs and history are the batch's."""
        together = self.solve(problem, x)
        if not problem.batch:
            return [together]
        return [Result(**fields) for part in self.parts for fields in part.results(problem, vars(together))]

    def try_strengths(self, problem: LinearProblem, strengths: np.ndarray, x: np.ndarray) -> list[Result]:
        """Solve them as one batch, and return the results up to the first that is not done.

        Each has its share of the cost, and a history of one row.
        """
        batch, part = problem.presolved.at_strengths(strengths), Part(None, x)
        self._begin(batch, x)
        self._run(batch, part, Strengths())
        assert part.run is not None
        if not (count := int(np.argmin(np.append(part.done, False)))):
            return []
        costs = {"passes": part.passes / count, "seconds": part.seconds / count}
        rows = single_rows(part.run.steps, part.objectives, part.bounds, costs)
        results = part.results(problem, {"method": part.run.method, "reason": part.run.reason, **costs})
        return [Result(**fields, history=row) for row, fields in zip(rows[:count], results, strict=False)]

    def warm_start(self, members: Members, batch: bool) -> WarmStart:
        """What the last solve of this part has left."""
        if not self.on_path:
            return WarmStart()
        return self._warm_starts.setdefault((repr(members), batch), WarmStart(on_path=True, shared=True))

    def _begin(self, problem: Problem, x: np.ndarray) -> None:
        self.deadline = time.perf_counter() + self.max_seconds
        self.history = History(problem, x, bool(self.record_every), self.callback, self.show)

    def _parts(self, problem: Problem, x: np.ndarray) -> list[Part]:
        if not (isinstance(problem, LinearProblem) and problem.batch):
            return [Part(None, x)]
        size = self.method.batch_size(problem) if isinstance(self.method, LinearMethod) else 1
        bound = 0.0 if problem.never_negative else -math.inf
        parts = [Part(some, x[some], x[some].size / x.size, bounds=bound) for some in problem.batches(size)]
        if len(parts) > 1:
            objectives = problem.member_values(x)
            for part in parts:
                part.objectives = objectives[part.members]
                self.history.wait(part.members, added(part.objectives), added(part.objectives))
        return parts

    def _advance(self, problem: Problem, k: int) -> None:
        """Run a part. Where a batch's method leaves some problems undone, each is solved again alone."""
        part = self.parts[k]
        if (k or part.run) and (self.history.stopped or time.perf_counter() > self.deadline):
            cause = "the callback stopped the run" if self.history.stopped else "max_seconds came first"
            part.stop = Stop(Status.BUDGET, cause)
        elif self._run(problem, part, self.method).provisional and not every(part.done):
            self.history.retire(part.members)
            self.parts[k : k + 1] = singles = part.singles()
            for single in singles:
                self.history.wait(single.members, single.objectives, single.objectives - single.bounds)

    def _run(self, whole: Problem, part: Part, method: Method) -> Loop:
        """Run the method on a part, and note what is known of it afterwards."""
        problem, x, batch = whole, part.x, False
        if isinstance(whole, LinearProblem):
            problem = whole if part.members is None else whole.members(part.members)
            batch = problem.batch
            if isinstance(method, LinearMethod):
                problem = problem.presolved
                x = problem.from_given(x)
        meter = Meter(self.max_passes - part.passes, self.deadline)
        part.run = run = Run(self.seed, self.tol, meter, self.max_steps, self.record_every)
        run.warm = self.warm_start(part.members, batch)
        run.watched = bool(self.record_every or (self.callback and self.measures and not _is_remote(problem)))
        stopping = StoppingRule(problem, run, self._reference_for(problem))
        record = functools.partial(self.history.record, part.members, part.share, problem.as_given)
        loop = Loop(problem, method, run, stopping, Iterate(x, 0), record)
        loop.displayed = self.show is not None and not _is_remote(problem)
        loop.provisional, loop.splits = isinstance(method, Strengths), batch and self.tol > 0
        if isinstance(problem, LinearProblem) and not (problem.data.remote or loop.provisional):
            loop.fills_in = problem.data.entries * math.prod(problem.data.outputs) < SMALL
        try:
            part.stop = loop.complete()
        except KeyboardInterrupt:
            loop.abandon()
            raise
        finally:
            chosen = stopping.chosen
            part.x = problem.as_given(np.array((chosen or loop.latest).x))
            part.objectives = objectives_of(chosen) if chosen else math.nan
            part.bounds = np.where(stopping.bounds <= part.objectives, stopping.bounds, -math.inf)[()]
            part.certified, part.done = stopping.certified, stopping.certified & loop.latest.proved
            part.promise = loop.promise
            part.passes += meter.passes
            part.seconds += loop.seconds
        return loop

    def _reference_for(self, problem: Problem) -> Callable[[], float] | None:
        """At a kink, a subgradient's own gap never closes. A dual point from `auto` bounds any point."""
        has_kink = isinstance(problem, LinearProblem) and not problem.loss.smooth
        if isinstance(self.method, LinearMethod) or not has_kink:
            return None

        def reference_solve() -> float:
            tol = min(max(self.tol / 10, 1e-9), 1e-4) if self.tol else 1e-7
            seconds = min(self.max_seconds / 4, max(self.deadline - time.perf_counter(), 0.0) + GRACE / 2)
            reference = Fit(Auto(), tol, REFERENCE_PASSES, max_seconds=seconds)
            with no_result_on_interrupt():
                result = reference.solve(problem, problem.start(None))
            return result.certificate.lower_bound if result.certificate else -math.inf

        return reference_solve

    def _result(self, problem: Problem) -> Result:
        parts = self.parts
        x = parts[0].x if parts[0].members is None else np.vstack([part.x for part in parts])
        objective = sum(added(part.objectives) for part in parts)
        lower_bound = sum(added(part.bounds) for part in parts)
        gap = sum(added(part.objectives - part.bounds) for part in parts)
        worst = max(parts, key=lambda part: SEVERITY.index(part.stop.status) if part.stop else 0)
        assert worst.stop is not None
        run = next((part.run for part in reversed(parts) if part.run and part.run.method), parts[0].run)
        guarantee = _guarantee(parts)
        return Result(
            x=x,
            objective=objective,
            status=worst.stop.status,
            message=_output_named(problem, worst) + worst.stop.message,
            certificate=Certificate(gap, lower_bound) if lower_bound > -math.inf else None,
            method=(run and run.method) or self.method,
            reason="; ".join(filter(None, (run.route, run.reason) if run else ())),
            passes=sum(part.passes * part.share for part in parts),
            seconds=sum(part.seconds for part in parts),
            history=self.history.columns(lower_bound),
            guarantee=guarantee if isinstance(guarantee, Guarantee) else None,
            why_no_guarantee=guarantee if isinstance(guarantee, str) else "",
            notes=_notes(run) if run else (),
            **problem.model(x),
        )


def _is_remote(problem: Problem) -> bool:
    """If so, a gap that is measured only for show costs several round trips to the workers."""
    return isinstance(problem, LinearProblem) and problem.data.remote


def _output_named(problem: Problem, part: Part) -> str:
    """Which problem of a batch a message is about, unless it is about the budget."""
    blamed = part.stop and part.stop.status in (Status.STATIONARY, Status.STALLED)
    if not (blamed and isinstance(part.members, int) and isinstance(problem, LinearProblem)):
        return ""
    if problem.classes is None:
        return f"for column {part.members} of y: "
    return f"for the class {problem.classes.tolist()[part.members]!r} against the rest: "


def _notes(run: Run) -> tuple[str, ...]:
    unfinished = "no epoch finished, so its curve shows only the start and the end: allow more passes"
    return tuple(filter(None, (run.counting, unfinished if run.steps and not run.epochs else "")))


def _guarantee(parts: list[Part]) -> Guarantee | str:
    bound = 0.0
    for part in parts:
        promise = part.promise
        if not (isinstance(promise, Promise) and part.run):
            return promise if isinstance(promise, str) else ""
        bound += promise.bound(part.run.steps)
    assert isinstance(promise, Promise)
    each = ", for each output, such as a class against the rest" if len(parts) > 1 else ""
    return Guarantee(promise.statement + each, promise.assumptions, bound, promise.of_gradient)
