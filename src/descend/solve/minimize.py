"""`minimize`: checks the arguments, and starts the fit."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from descend.kernels.threads import MAX_THREADS, using_threads
from descend.methods.protocol import Method
from descend.problems.problem import Problem
from descend.solve.fit import Fit
from descend.solve.history import Row
from descend.solve.method_names import named_method
from descend.solve.progress import progress_display
from descend.solve.result import Result
from descend.terms.arguments import real, whole


def require_problem(problem: object) -> None:
    if not isinstance(problem, Problem):
        hint = ": wrap it as Function(value)" if callable(problem) else ""
        raise TypeError(
            f"problem must be a LinearProblem, Function, FiniteSum or Expectation, not {problem!r:.80}{hint}"
        )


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
    with fitting(problem, method, *options) as fit:
        return fit.solve(problem, problem.start(x0))


@contextlib.contextmanager
def fitting(
    problem: Problem,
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
) -> Iterator[Fit]:
    """A `Fit` with the checked options of `minimize`, on the threads that they ask for."""
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be a function, not {callback!r}")
    fit = Fit(
        named_method(method),
        tol=real("tol", tol),
        max_passes=real("max_passes", max_passes, finite=False),
        max_steps=math.inf if max_steps is None else whole("max_steps", max_steps, least=0),
        max_seconds=math.inf if max_seconds is None else real("max_seconds", max_seconds, finite=False),
        seed=None if seed is None else whole("seed", seed, least=0),
        record_every=None if record_every is None else whole("record_every", record_every),
        callback=callback,
    )
    count = None if threads is None else whole("threads", threads, most=MAX_THREADS)
    display = progress_display() if progress else contextlib.nullcontext()
    # Overflow is how divergence shows, and the loop looks for it.
    with using_threads(count), np.errstate(all="ignore"), display as fit.show:
        yield fit
