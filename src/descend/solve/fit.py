"""One call of `minimize`: runs the loop for each part of the problem, and builds the result."""

import functools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from descend.data.meter import Meter
from descend.methods.auto import Auto
from descend.methods.engine import LinearMethod
from descend.methods.protocol import Iterate, Method, Promise, Run, WarmStart
from descend.problems.linear import LinearProblem
from descend.problems.problem import Certificate, Problem
from descend.solve.history import History, Row
from descend.solve.loop import Loop
from descend.solve.result import Guarantee, Interrupted, Result, Status, no_result_on_interrupt
from descend.solve.stopping import GRACE, Stop, StoppingRule

# Of several parts' statuses, the one that comes last here stands for the whole.
SEVERITY = list(Status)
SMALL = 100_000  # entries, below which the objective of every epoch costs nothing to speak of
REFERENCE_PASSES = 500

Members = int | slice | None  # some problems of a batch, or the whole problem


@dataclass
class Part:
    """What is known of some problems of a batch, or of the whole problem."""

    members: Members
    x: np.ndarray
    share: float = 1.0  # of the batch
    objective: float = math.nan
    lower_bound: float = -math.inf
    stop: Stop | None = None  # None until it has run
    run: Run | None = None
    promise: Promise | str = ""
    passes: float = 0.0
    seconds: float = 0.0


@dataclass
class Fit:
    """The problems of a batch are solved in turn, or several at a time, and their figures added."""

    method: Method
    tol: float
    max_passes: float
    max_steps: float = math.inf
    max_seconds: float = math.inf
    seed: int | None = 0
    record_every: int | None = None
    callback: Callable[[Row], bool | None] | None = None
    show: Callable[[Row], None] | None = None
    # Along a path, what each part's last fit has left, by its first member and whether it is a batch.
    warm_starts: dict[tuple[int, bool], WarmStart] | None = None
    history: History = field(init=False)
    deadline: float = field(init=False)
    parts: list[Part] = field(init=False)

    def solve(self, problem: Problem, x: np.ndarray) -> Result:
        self.deadline = time.perf_counter() + self.max_seconds
        self.history = History(problem, x, bool(self.record_every), self.callback, self.show)
        self.parts = parts = self._parts(problem, x)
        try:
            while waiting := [k for k, part in enumerate(parts) if part.stop is None]:
                self._advance(problem, parts, waiting)
        except KeyboardInterrupt:
            for part in parts:
                part.stop = Stop(Status.BUDGET, "interrupted")
            raise Interrupted(self._result(problem, parts)) from None
        return self._result(problem, parts)

    def _parts(self, problem: Problem, x: np.ndarray) -> list[Part]:
        if not (isinstance(problem, LinearProblem) and problem.batch):
            return [Part(None, x)]
        size = self.method.batch_size(problem) if isinstance(self.method, LinearMethod) else 1
        return self._split(problem, x, problem.batches(size))

    def _split(self, problem: LinearProblem, x: np.ndarray, runs: list[int | slice]) -> list[Part]:
        """Parts at their start. If the loss is never negative, 0 is already a lower bound for each."""
        bound = 0.0 if problem.never_negative else -math.inf
        parts = [Part(members, x[members], x[members].size / x.size, lower_bound=bound) for members in runs]
        if len(parts) > 1:
            objectives = problem.member_values(x)
            for part in parts:
                part.objective = float(objectives[part.members].sum())
                self.history.wait(part.members, part.objective, part.share)
        return parts

    def _advance(self, problem: Problem, parts: list[Part], waiting: list[int]) -> None:
        """Run the waiting parts, up to a batch that must be solved again one problem at a time."""
        for k in waiting:
            part = parts[k]
            if k and (self.history.stopped or time.perf_counter() > self.deadline):
                cause = "the callback stopped the run" if self.history.stopped else "max_seconds came first"
                part.stop = Stop(Status.BUDGET, cause)
                continue
            if self._run(problem, part) and isinstance(part.members, slice):
                assert isinstance(problem, LinearProblem)
                x = self._whole_point(parts)
                self.history.retire(part.members)
                singles = self._split(problem, x, list(range(part.members.start, part.members.stop)))
                for single in singles:
                    single.passes, single.seconds = part.passes, part.seconds / len(singles)
                parts[k : k + 1] = singles
                return

    def _run(self, whole: Problem, part: Part) -> bool:
        """True if the method ended by itself, but short of a proof."""
        problem, x = whole, part.x
        if isinstance(whole, LinearProblem):
            problem = whole if part.members is None else whole.members(part.members)
            if isinstance(self.method, LinearMethod):
                problem = problem.presolved
                x = problem.from_given(x)
        part.run = run = self._new_run(problem, part)
        stopping = StoppingRule(problem, run, self._reference_for(problem))
        record = functools.partial(self.history.record, part.members, part.share, problem.as_given)
        loop = Loop(problem, self.method, run, stopping, Iterate(x, 0), record)
        loop.displayed = self.show is not None and not _is_remote(problem)
        if isinstance(problem, LinearProblem) and not problem.data.remote:
            loop.fills_in = problem.data.entries * math.prod(problem.data.outputs) < SMALL
        try:
            part.stop = loop.complete()
        except KeyboardInterrupt:
            loop.abandon()
            raise
        finally:
            chosen, certificate = stopping.chosen, stopping.certificate
            part.x = problem.as_given(np.array((chosen or loop.latest).x))
            part.objective = chosen.objective if chosen else math.nan
            part.lower_bound = certificate.lower_bound if certificate else -math.inf
            part.promise = loop.promise
            part.passes += run.meter.passes
            part.seconds += loop.seconds
        return loop.exhausted and bool(self.tol) and not run.finished

    def _new_run(self, problem: Problem, part: Part) -> Run:
        meter = Meter(self.max_passes - part.passes, self.deadline)
        run = Run(self.seed, self.tol, meter, self.max_steps, self.record_every)
        if self.warm_starts is not None:
            first = part.members.start if isinstance(part.members, slice) else part.members
            key = (first or 0, isinstance(part.members, slice))
            run.warm = self.warm_starts.setdefault(key, WarmStart(on_path=True, shared=True))
        run.watched = bool(self.record_every or (self.callback and not _is_remote(problem)))
        return run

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

    def _whole_point(self, parts: list[Part]) -> Any:
        return parts[0].x if parts[0].members is None else np.vstack([part.x for part in parts])

    def _result(self, problem: Problem, parts: list[Part]) -> Result:
        x, objective = self._whole_point(parts), sum(part.objective for part in parts)
        lower_bound = sum(part.lower_bound for part in parts)
        certificate = None
        if lower_bound > -math.inf:
            certificate = Certificate(sum(part.objective - part.lower_bound for part in parts), lower_bound)
        worst = max(parts, key=lambda part: SEVERITY.index(part.stop.status) if part.stop else 0)
        assert worst.stop is not None
        run = next((part.run for part in reversed(parts) if part.run and part.run.method), parts[0].run)
        guarantee = _guarantee(parts)
        return Result(
            x=x,
            objective=objective,
            status=worst.stop.status,
            message=_output_named(problem, worst) + worst.stop.message,
            certificate=certificate,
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
