"""One run of a method: shows the stopping rule its iterates, and writes the history's rows."""

import contextlib
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from descend.data.meter import OutOfBudget, spend
from descend.kernels.jit import winding_up
from descend.kernels.threads import stop_if_abandoned
from descend.methods.protocol import Iterate, Method, Promise, Run
from descend.objective import UNKNOWN, Evaluation, added, every, higher
from descend.problems.problem import BadReturn, BlownUp, NotFinite, Problem
from descend.solve import divergence
from descend.solve.history import COLUMNS, Row
from descend.solve.result import Status
from descend.solve.stopping import Stop, StoppingRule

# Gaps that are measured only for the progress display get this share of a run's time, and these seconds.
GLANCE_SHARE, GLANCE_SECONDS = 0.05, 0.02


@dataclass
class Loop:
    problem: Problem
    method: Method
    run: Run
    stopping: StoppingRule
    latest: Iterate
    record: Callable[[Row], bool]  # True stops the run
    displayed: bool = False
    fills_in: bool = False  # an epoch whose objective the method does not know is evaluated for the history
    provisional: bool = False  # whatever it leaves unproved will be solved again, so no bound is searched for
    splits: bool = False  # it turns provisional if the method ends by itself

    seconds: float = 0.0  # in the method alone
    _judged: bool = False  # the stopping rule has seen the latest point
    _recorded: bool = False  # the history has a row for it
    _own_proofs: bool = False  # the method finds its own bounds, so the stopping rule looks for none
    _best_shown: Any = -math.inf  # of the bounds found for display. It never steers a run, but is kept

    @property
    def promise(self) -> Promise | str:
        if findings := self.stopping.evidence.findings:
            return next(iter(findings.values()))
        return self.run.promise or ""

    def complete(self) -> Stop:
        try:
            stop = self._attempt(self._iterate)
            if stop.status in (Status.BUDGET, Status.STALLED):
                stop = self._attempt(lambda: self._conclude(stop))
        except BadReturn as error:
            raise BadReturn(f"{error} {self._place()}") from None
        if stop.status is Status.DIVERGED:
            if isinstance(self.run.promise, Promise):
                self.run.promise = "the run diverged, which the theorem's assumptions rule out"
            self.stopping.chosen = self.stopping.best
            with contextlib.suppress(Stop):
                self.stopping.conclude(search=not self.provisional)
        return stop

    def abandon(self) -> None:
        """Give an interrupted run its objective and a gap, in two passes at most and with no compiling."""
        stopping = self.stopping
        with winding_up(), contextlib.suppress(Stop, BlownUp, BadReturn):
            if not self._judged:
                stopping.admit(self.problem.evaluate(self.latest.x), math.nan)
        if stopping.chosen:
            with winding_up():
                stopping.chosen = self.problem.as_returned(stopping.chosen)
                stopping.raise_bound(self.problem.lower_bound(stopping.chosen))
        if self.problem.never_negative:
            stopping.raise_bound(0.0)

    def _at_start(self, x: Any) -> bool:
        return not self.run.steps and np.array_equal(x, self.latest.x)

    def _place(self) -> str:
        steps = self.run.steps
        return f"after step {steps}" if self._judged and steps else f"at step {steps}"

    def _advice(self) -> str:
        return divergence.advice(self.problem, self.run.method or self.method, self.stopping.best)

    def _attempt(self, work: Callable[[], Stop]) -> Stop:
        try:
            return work()
        except Stop as stop:
            return stop.with_traceback(None)  # a traceback's frames would keep the rows in memory
        except OutOfBudget as limit:
            return Stop(Status.BUDGET, f"{limit} came first: raise it, or loosen tol")
        except (BlownUp, NotFinite) as error:
            # At the start, no step can be to blame.
            if isinstance(error, NotFinite) and (self.stopping.best is None or self._at_start(error.x)):
                raise
            if self.stopping.best is None:
                return Stop(Status.DIVERGED, f"{error} at the start: choose another x0")
            advice = self._advice()
            if isinstance(error, NotFinite):
                advice = f"unless that function is at fault, {advice}"
            return Stop(Status.DIVERGED, f"{error} {self._place()}: {advice}")

    def _iterate(self) -> Stop:
        run, meter, started = self.run, self.run.meter, time.perf_counter()
        epoch_began, spent, opened = 0.0, 0.0, False
        with meter.running():
            try:
                iterates = iter(self.method.iterates(self.problem, self.latest.x.copy(), run))
                while not opened or run.steps < run.max_steps:
                    stop_if_abandoned()
                    try:
                        found = next(iterates)
                    except StopIteration:
                        # A method that has proved its point ends too. `_conclude` then finds it certified.
                        self.provisional |= self.splits
                        return Stop(Status.STALLED, "rounding allows no more progress")
                    except NotFinite:
                        if not opened:
                            self._open()
                        raise
                    if not isinstance(found, Iterate):
                        if meter.passes == spent:  # the budget ends even a method that reads the data itself
                            spend(1 / (self.problem.rows or 1))
                            run.counting = "a step that does not call problem.gradient counts as one term"
                        spent = meter.passes
                        found = Iterate(self._checked(found), 1, spent >= epoch_began + 1 - 1e-9)
                    self._own_proofs = found.lower_bound is not None
                    if not opened and found.steps:
                        self._open()
                    if not run.max_steps and found.steps:
                        break
                    run.steps += found.steps
                    run.epochs += bool(found.ends_epoch and found.steps)
                    self.latest, self._judged, self._recorded = found, False, False
                    due = run.steps % run.record_every == 0 if run.record_every else found.ends_epoch
                    if due or found.ends_epoch or not opened:
                        epoch_began = meter.passes if found.ends_epoch else epoch_began
                        self.seconds = time.perf_counter() - started - run.monitored_seconds
                        self._check(meter.passes, recording=due or not run.steps)
                    opened = True
                    if time.perf_counter() > meter.deadline and not every(found.proved):
                        raise OutOfBudget("max_seconds")
                raise OutOfBudget("max_steps")
            finally:
                self.seconds = time.perf_counter() - started - run.monitored_seconds

    def _open(self) -> None:
        """The row of the start, for a method that does not yield it."""
        self._check(0.0, recording=True)

    def _checked(self, found: Any) -> np.ndarray:
        x = np.array(found, dtype=float)
        if x.shape != self.latest.x.shape:
            name = type(self.method).__name__
            raise BadReturn(f"{name}.iterates must yield shape {self.latest.x.shape}, but gave {x.shape}")
        return x

    def _check(self, passes: float, recording: bool) -> None:
        """Judge the latest point, add a row to the history if one is due or the run ends, and raise Stop."""
        stopping, found, own = self.stopping, self.latest, self._own_proofs
        row = dict.fromkeys(COLUMNS, math.nan)
        row.update(steps=self.run.steps, passes=passes, seconds=self.seconds, variance=found.variance)
        shown, ended = -math.inf, True
        with self.run.monitoring():
            try:
                stopping.raise_bound(-math.inf if found.lower_bound is None else found.lower_bound)
                at = found.evaluation or (None if own else self._evaluate(found.x))
                if at is not None:
                    row.update(objective=at.objective, gradient_norm=self._gradient_norm(at))
                    self._judge(at, row["gradient_norm"])
                if own and recording:
                    shown = self._for_show(row, at, passes)
                    self._best_shown = higher(self._best_shown, shown)
                ended = False
            finally:
                stopped = (recording or ended) and self._write(row, max(stopping.lower_bound, added(shown)))
        if stopped:
            raise Stop(Status.BUDGET, "the callback stopped the run")

    def _for_show(self, row: Row, at: Evaluation | None, passes: float) -> Any:
        """Fill in what the method has not measured, and give a bound. None of it steers the run."""
        problem, watched = self.problem, self.run.watched or self._may_glance(passes)
        if (at is None and self.fills_in) or (watched and (at is None or at.gradient is UNKNOWN)):
            at = self._evaluate(self.latest.x)
            row.update(objective=at.objective, gradient_norm=problem.gradient_norm(at))
        return problem.lower_bound(at) if watched and at and math.isfinite(at.objective) else -math.inf

    def _may_glance(self, passes: float) -> bool:
        cost = 3 * self.seconds / max(passes, 1)
        allowed = GLANCE_SECONDS + GLANCE_SHARE * self.seconds
        return self.displayed and self.run.monitored_seconds + cost <= allowed

    def _evaluate(self, x: np.ndarray) -> Evaluation:
        if not np.isfinite(x).all():
            raise BlownUp("the iterates blew up")
        return self.problem.evaluate(x)

    def _gradient_norm(self, at: Evaluation) -> float:
        unwanted = self.provisional  # only a gap can end such a run well
        return math.nan if unwanted or at.gradient is UNKNOWN else self.problem.gradient_norm(at)

    def _judge(self, at: Evaluation, norm: float) -> None:
        found = self.latest
        if found.current is not None and self.stopping.best and not self.run.returns_last:
            self.stopping.admit(self._evaluate(found.current), math.nan)
        if self._own_proofs:
            self.stopping.admit(at, norm)
        else:
            self.stopping.judge(at, norm, found.ends_epoch)
        self._judged = True

    def _write(self, row: Row, lower_bound: float) -> bool:
        found, promise = self.latest, self.promise
        if lower_bound > -math.inf:
            row["gap"] = row["objective"] - lower_bound
        if isinstance(promise, Promise):
            row["bound"] = promise.bound(self.run.steps)
        self._recorded = True
        raw = self.run.record_every and found.current is not None
        return self.record(row | {"x": found.current if raw else found.x})

    def _conclude(self, ending: Stop) -> Stop:
        """Look at the last point, and find the best certificate for the one that is returned."""
        stopping, last = self.stopping, self.latest
        # Cut off within an epoch, a method may have got further than the point that it showed.
        undecided = last.current is not None and not (self._recorded or self.run.returns_last)
        if undecided and self.problem.value(last.current) < self.problem.value(last.x):
            self.latest = Iterate(np.asarray(last.current), 0, False, variance=last.variance)
        if not (self._judged and self._recorded):
            self._own_proofs = True  # the bounds come below, once
            if self.latest.evaluation is None:
                self.latest = replace(self.latest, evaluation=self._evaluate(self.latest.x))
            if self._recorded:
                at = self.latest.evaluation
                assert at is not None
                self._judge(at, self.problem.gradient_norm(at))
            else:
                self._check(self.run.meter.passes, recording=True)
        if stopping.climbing:
            raise BlownUp("the objective was climbing")
        stopping.raise_bound(self._best_shown)
        stopping.conclude(search=not self.provisional)
        if self.provisional:
            return ending
        if ending.status is Status.STALLED:
            stopping.stop_if_only_noise_left()
        if stopping.never_fell and isinstance(getattr(self.method, "step", None), float | int):
            ending.message = f"the objective never fell below its start: {self._advice()}"
        elif stopping.chosen is not None and self.problem.says_nothing(stopping.lower_bound):
            ending.message += f"; {stopping.why_no_certificate()}"
        return ending
