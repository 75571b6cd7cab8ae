"""What a method is: a generator of iterates."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol, runtime_checkable

import numpy as np

from descend.data.meter import Meter
from descend.linalg.hessian import Hessian
from descend.linalg.lbfgs import SecantPairs
from descend.objective import Evaluation
from descend.problems.problem import Problem


@dataclass(frozen=True)
class Promise:
    """A theorem whose assumptions hold. `bound(steps)` is what it promises after so many steps."""

    statement: str
    assumptions: tuple[str, ...]
    bound: Callable[[int], float]
    passes_per_step: float = 1.0  # on average, for `plan`
    of_gradient: bool = False  # it bounds a squared gradient norm, not the suboptimality


@dataclass
class WarmStart:
    """What a solve leaves to the next on the same rows: at a path's next strength, or in other columns."""

    on_path: bool = False
    shared: bool = False  # this solve is one of several, so its point is not worth polishing
    hessian: Hessian | None = None
    pairs: SecantPairs | None = None  # L-BFGS's corrections to that Hessian
    columns: np.ndarray = field(default_factory=lambda: np.arange(0))  # of the working set
    places: np.ndarray | None = None  # where those are in the Hessian, if the set has changed since
    correlations: np.ndarray | None = None  # of all columns
    dual: np.ndarray | None = None  # SDCA's
    weak_l1: bool = False  # SDCA has found its epochs slow


@dataclass
class Run:
    """What a method may want to know about the fit that it is part of, and what it can tell the result."""

    seed: int | None
    tol: float
    meter: Meter
    max_steps: float = math.inf
    record_every: int | None = None
    steps: int = 0
    epochs: int = 0
    method: Any = None  # set it to a copy of the method with every chosen setting filled in
    reason: str = ""  # why those settings
    route: str = ""  # why that method, if another has handed over to it
    counting: str = ""  # how its passes differ from those of the same steps through `problem.gradient`
    promise: Promise | str | None = None  # the theorem that applies, or in words the assumption that fails
    returns_last: bool = False  # the result is the last point yielded, not the best
    warm: WarmStart = field(default_factory=WarmStart)
    monitored_seconds: float = 0.0
    watched: bool = False  # the history is worth filling in, even at the cost of passes

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    @property
    def passes_left(self) -> float:
        return self.meter.max_passes - self.meter.passes

    @property
    def steps_until_pause(self) -> float:
        """The most steps that may be taken before the next yield."""
        recording = self.record_every - self.steps % self.record_every if self.record_every else math.inf
        return min(self.max_steps - self.steps, recording)

    def monitoring(self) -> AbstractContextManager[None]:
        """For work that the steps do not need, such as a variance: it costs no passes and no seconds."""
        return _Monitoring(self)


class _Monitoring:
    """A class, because it is entered at every step and `contextmanager` would take twice as long."""

    def __init__(self, run: Run) -> None:
        self.run, self.unmetered = run, Meter().running()

    def __enter__(self) -> None:
        self.clock, self.before = time.perf_counter(), self.run.monitored_seconds
        self.unmetered.__enter__()

    def __exit__(self, *error: object) -> None:
        self.unmetered.__exit__(*error)
        self.run.monitored_seconds = self.before + time.perf_counter() - self.clock


@dataclass(eq=False)
class Iterate:
    """A point with what the method already knows about it. A bare array stands for one step to that point."""

    x: np.ndarray  # the method must not change it afterwards
    steps: int = 1
    ends_epoch: bool = True
    evaluation: Evaluation | None = None
    # A method that looks for its own certificates gives its latest bound, or -inf, and ends by itself.
    lower_bound: Any = None  # for each problem of a batch
    variance: float = math.nan  # of the stochastic gradient g: the mean of |g - E g|^2
    # Where x is an average: the iterate itself. `record_every` keeps it, and it too may be the best point.
    current: np.ndarray | None = None
    proved: Any = False  # for each problem, whether an engine has reached its `wanted_gap`


@runtime_checkable
class Method(Protocol):
    """Anything with `iterates` runs in `minimize` and `compare`."""

    def iterates(self, problem: Problem, x: np.ndarray, run: Run) -> Iterator[np.ndarray | Iterate]:
        """Yield the point after each step from x. Return only when rounding allows no more progress.

        The caller stops the run, counts its passes through `problem.gradient`, and records its history.

        To give `plan` a worst case, set `run.method` and `run.promise`, then yield `Iterate(x, steps=0)`
        before any costly work. `plan` reads the theorem there, for several `run.max_steps`.
        """
        ...
