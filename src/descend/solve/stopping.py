"""The stopping rule: keeps a run's best point and best lower bounds, and gives every status but `budget`.

Each problem of a batch has its own bound, and must close its own gap. Any other problem is a batch of one.
"""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from descend.data.meter import Meter, OutOfBudget
from descend.methods.protocol import Run
from descend.numerics.rounding import EPSILON
from descend.objective import Evaluation, added, every, higher, objectives_of
from descend.problems.problem import BlownUp, Evidence, Problem
from descend.solve.result import Status

TIE = 18 * EPSILON  # of two points whose objectives differ by less, the later one is kept
PATIENCE = 30  # epochs at the level of rounding, without progress, before a run has stalled
# Rises above the start, in units of the objective's scale: certain divergence, and likely if it goes on.
BLOWN_UP, CLIMBING = 1e12, 1e3
FARTHEST = 1e100
PLATEAU = 1e-3  # of the objective or its fall: no rounding leaves a point this far above the best
GRACE = 0.4  # seconds past max_seconds that the search for a last bound may take
SUSPICIOUS = 5  # epochs that better neither the objective nor the gradient, before noise is looked for


class Stop(Exception):
    def __init__(self, status: Status, message: str = "") -> None:
        self.status, self.message = status, message


class StoppingRule:
    def __init__(self, problem: Problem, run: Run, reference_solve: Callable[[], float] | None) -> None:
        """`reference_solve` finds a lower bound by other means, for a problem whose points give poor ones."""
        self.problem, self.run, self._reference_solve = problem, run, reference_solve
        self.best: Evaluation | None = None
        self.chosen: Evaluation | None = None  # the point to return
        self._newest: Evaluation | None = None
        self.evidence = Evidence(math.nan)
        self.bounds: Any = -math.inf
        self.certified: Any = False  # for each problem, at the last look
        self._first = self._first_norm = self._scale = self._latest = math.nan
        self._least_norm, self._thorough_at = math.inf, 0.0
        self._idle = self._rises = self._unimproved = 0
        self._noise_check_at = 0.0

    @property
    def lower_bound(self) -> float:
        return added(self.bounds)

    @property
    def climbing(self) -> bool:
        return self._rises >= 5 and self._latest - self._first > CLIMBING * self._scale

    @property
    def never_fell(self) -> bool:
        return self.best is not None and self._latest > self.best.objective >= self._first

    def raise_bound(self, bounds: Any) -> None:
        self.bounds = higher(self.bounds, bounds)

    def admit(self, at: Evaluation, norm: float) -> float:
        """Take a point as a candidate. Returns how much it gains on the best so far."""
        size = float(np.abs(at.x).max(initial=0.0))
        if not size < FARTHEST or at.objective == -math.inf:
            if at.objective < self._first - BLOWN_UP * self._scale:
                raise Stop(Status.DIVERGED, "the objective falls without end, so it has no minimum")
            raise BlownUp("the iterates blew up")
        if not self.problem.has_value:
            self._scale = self._scale if self.best else max(size, 1.0)
            if size * TIE > self._scale:  # the start is lost in rounding
                raise BlownUp("the iterates blew up")
            self.best = self.chosen = at
            return math.inf
        if not math.isfinite(at.objective):
            raise self.problem.not_finite(at.objective)
        if self.best is None:
            self._begin(at, norm)
        self.evidence.observe(at)
        self._newest = at
        if at.objective - self._first > BLOWN_UP * self._scale:
            raise BlownUp("the iterates blew up")
        self._rises = self._rises + 1 if at.objective > self._latest else 0
        self._latest = at.objective
        gain = math.inf if self.best is None else self.best.objective - at.objective
        # An objective can round to below the bound, and gives way. If the next does too, the bound goes.
        if gain >= -TIE * abs(at.objective) or (self.best or at).objective < self.lower_bound:
            self.best = at
        self.chosen = at if self.run.returns_last else self.best
        return gain

    def _begin(self, at: Evaluation, norm: float) -> None:
        self.evidence = self.problem.audit(at)
        self._first, self._first_norm, self._scale = at.objective, norm, self.evidence.scale
        self.evidence.probe(at)

    def judge(self, at: Evaluation, norm: float, ends_epoch: bool) -> None:
        """Admit a point of a method that looks for no bounds itself. Raise Stop if the run is over."""
        before = (self.best or at).x
        gain, tol, passes = self.admit(at, norm), self.run.tol, self.run.meter.passes
        if not self.problem.has_value:
            return
        flat, slow = self._is_stationary(at, norm), abs(gain) <= self._allowed()
        self.raise_bound(self.problem.lower_bound(at))
        # A thorough bound is dear: it waits until progress has slowed, and is tried ever more rarely.
        due = passes >= self._thorough_at or (flat and self.lower_bound == -math.inf)
        if tol and (flat or slow) and due and not self._is_done():
            self._thorough_at = 1.3 * passes + 1
            self._search(at)
            self._stop_if_stationary(at, flat)
        if self._is_done():
            self._stop_if_certified()
        if ends_epoch:
            # A run that leaps to and fro across a kink gains nothing either, but not through rounding.
            leaping = np.linalg.norm(at.x - before) > 1e-9 * np.linalg.norm(at.x)
            still = abs(gain) <= TIE * abs(at.objective) and norm >= self._least_norm and not leaping
            self._unimproved = self._unimproved + 1 if gain <= 0 and norm >= self._least_norm else 0
            self._idle = self._idle + 1 if still else 0
            self._least_norm = min(self._least_norm, norm)
        if self._unimproved >= SUSPICIOUS and passes >= self._noise_check_at:
            self._noise_check_at = 1.3 * passes
            self.stop_if_only_noise_left()
        if tol and self._idle >= PATIENCE:
            raise Stop(Status.STALLED, "rounding allows no more progress")

    def conclude(self, search: bool = True) -> None:
        """Judge the point that is returned, and `search` for its best bound. Raise Stop if it ends well."""
        if self.chosen is None or not self.problem.has_value:
            return
        self.chosen = chosen = self.problem.as_returned(self.chosen)
        self._stop_if_certified()
        if not search:
            return
        self.evidence.probe(chosen)
        with self._until_the_deadline():
            self.raise_bound(self.problem.lower_bound(chosen))
        self._stop_if_certified()
        self._search(chosen)
        self._stop_if_certified()
        flat = self._is_stationary(chosen, self.problem.gradient_norm(chosen))
        self._stop_if_stationary(chosen, flat, last=True)

    def _is_stationary(self, at: Evaluation, norm: float) -> bool:
        tol = self.run.tol
        flat = self.problem.is_stationary(at, norm, self._first_norm, tol)
        return flat and self.evidence.is_settled(at, norm, tol)

    def stop_if_only_noise_left(self) -> None:
        """Raise Stop if the newest gradient is no larger than its rounding: no method could go further."""
        at = self._newest
        if not (self.run.tol and at):
            return
        rounded = self.evidence.is_settled_to_rounding(at, self.run.tol)
        if not (rounded or self.evidence.only_noise_left(at)):
            return
        self._search(at)
        self.evidence.probe(at)
        self._stop_if_certified()
        assert self.chosen is not None
        if 0 <= self.chosen.objective - self.lower_bound <= self.run.tol * (self._first - at.objective):
            raise Stop(Status.CERTIFIED)
        settled = rounded or self.evidence.is_settled(at, self.problem.gradient_norm(at), self.run.tol)
        self._stop_if_stationary(at, settled, last=True)
        raise Stop(Status.STALLED, "rounding allows no more progress")

    def _allowed(self) -> Any:
        assert self.chosen is not None
        at, tol = self.chosen, self.run.tol
        allowed, limit = self.problem.allowed_gap(at, self._first, tol), self.evidence.allowed_gap(at, tol)
        return allowed if limit == math.inf else min(allowed, limit)  # only own objectives have a limit

    def _is_certified(self) -> bool:
        assert self.chosen is not None
        # Rounding in a user's value can lift an earlier bound above a later objective.
        if self.problem.refutation or self.lower_bound > self.chosen.objective:
            self.bounds = self.problem.lower_bound(self.chosen)
        objectives, allowed = objectives_of(self.chosen), self._allowed()
        if self.problem.never_negative:
            self.raise_bound(np.where(allowed >= objectives, 0.0, -math.inf))
        gaps = objectives - self.bounds
        self.certified = self.run.tol > 0 and (gaps >= 0) & (gaps <= allowed)
        return every(self.certified)

    def _is_done(self) -> bool:
        """Certified, and with a gap that the problem has no wish to see smaller."""
        if not self._is_certified():
            return False
        assert self.chosen is not None
        gaps = objectives_of(self.chosen) - self.bounds
        return every(gaps <= self.problem.wanted_gap(self.chosen, self.bounds, self.run.tol))

    def _stop_if_certified(self) -> None:
        if not self._is_certified():
            return
        assert self.chosen is not None
        self.evidence.probe(self.chosen)
        if not self.problem.refutation or self._is_certified():
            raise Stop(Status.CERTIFIED)

    def _stop_if_stationary(self, at: Evaluation, flat: bool, last: bool = False) -> None:
        if flat and self._is_far_above_the_best(at):  # a long step has landed on a plateau
            return
        unproved = self.lower_bound == -math.inf or (last and self.problem.wide_bounds)
        if self.run.tol and flat and unproved and not self._is_out_of_time():
            self.chosen = at
            self.evidence.probe(at)
            raise Stop(Status.STATIONARY, self.why_no_certificate())

    def _is_far_above_the_best(self, at: Evaluation) -> bool:
        best = at if self.best is None or self.run.returns_last else self.best
        allowed = self.problem.allowed_gap(best, self._first, max(self.run.tol, PLATEAU))
        return at.objective - best.objective > added(allowed)

    def why_no_certificate(self) -> str:
        assert self.chosen is not None
        with self._until_the_deadline():
            return self.problem.why_no_certificate(self.chosen)
        return "no time was left for a proof"

    def _is_out_of_time(self) -> bool:
        return time.perf_counter() > self.run.meter.deadline + GRACE

    @contextlib.contextmanager
    def _until_the_deadline(self) -> Iterator[None]:
        with Meter(deadline=self.run.meter.deadline + GRACE).running(), contextlib.suppress(OutOfBudget):
            yield

    def _search(self, at: Evaluation) -> None:
        """Try the dear ways to a bound."""
        with self._until_the_deadline():
            self.raise_bound(self.problem.lower_bound(at, thorough=True))
        if self.best:
            self.raise_bound(self.evidence.lower_bound(self.best))
        if self._reference_solve:
            solve, self._reference_solve = self._reference_solve, None
            self.raise_bound(solve())
