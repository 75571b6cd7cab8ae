"""What a fit returns."""

import contextlib
import enum
import math
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Any

import numpy as np

from descend import report
from descend.problems.problem import Certificate
from descend.report import Run, Trial
from descend.report.verdict import upper_limit
from descend.solve.history import Row

Column = str | Callable[[Row], float] | None


class Status(enum.StrEnum):
    CERTIFIED = "certified"
    STATIONARY = "stationary"
    BUDGET = "budget"
    STALLED = "stalled"
    DIVERGED = "diverged"


@dataclass(frozen=True)
class Guarantee:
    """What a theorem promised beforehand. `bound` is its figure for the steps that were taken."""

    statement: str
    assumptions: tuple[str, ...]
    bound: float
    of_gradient: bool = False  # it bounds a squared gradient norm, not the suboptimality


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """The point found, and what is known about it.

    `message` says why the run ended, `method` holds every chosen setting, and `reason` why they were chosen.
    `seconds` is the method's own time, without monitoring. `why_no_guarantee` names what fails.
    `coef`, `intercept` and `classes` are None unless the problem is linear.
    """

    x: np.ndarray
    objective: float
    status: Status
    message: str
    certificate: Certificate | None
    method: Any
    reason: str
    passes: float
    seconds: float
    history: Mapping[str, np.ndarray] = field(default_factory=dict)
    guarantee: Guarantee | None = None
    why_no_guarantee: str = ""
    coef: Any = None
    intercept: Any = None
    classes: Any = None
    notes: tuple[str, ...] = ()  # for reports: what its passes and its history do not show

    def __str__(self) -> str:
        proof = ""
        if self.certificate:
            proof = f", at most {upper_limit(self.certificate.gap, 2)} above the optimum"
        cost = f"{self.passes:.4g} passes, {self.seconds:.2g} s"
        lines = [f"{self.status}: objective {self.objective:.6g}{proof} ({cost})"]
        lines += [self.message] if self.message else []
        lines += [f"method: {self.method!r}" + (f", because {self.reason}" if self.reason else "")]
        if self.guarantee:
            lines += [f"guarantee: {self.guarantee.statement}; here {self.guarantee.bound:.2g}"]
        elif self.why_no_guarantee:
            lines += [f"no guarantee: {self.why_no_guarantee}"]
        return "\n".join(lines)

    __repr__ = __str__

    def plot(
        self,
        against: str = "passes",
        axes: Any = None,
        *,
        column: Column = None,
        optimum: float | None = None,
        log_x: bool = False,
    ) -> Any:
        """A figure of the suboptimality against "passes", "seconds" or "steps", with its bound dashed.

        column: what to draw instead: a column of the history, or a function of one of its rows.
        optimum: the least objective, where it is known. Otherwise the best lower bound stands in for it.
        log_x: a logarithmic x-axis, on which a rate such as 1/K is a straight line.
        """
        name = getattr(self.method, "name", type(self.method).__name__)
        return plot_results({name: [self]}, against, axes, column, optimum, log_x)


def plot_results(
    results: Mapping[str, Sequence[Result]],
    against: str,
    axes: Any,
    column: Column,
    optimum: float | None,
    log_x: bool,
) -> Any:
    if optimum is not None and not (isinstance(optimum, numbers.Real) and math.isfinite(optimum)):
        raise ValueError(f"optimum must be the least objective, a finite number, not {optimum!r:.80}")
    if not (isinstance(column, str | None) or callable(column)):
        raise TypeError(f"column must be a name, or a function of a row, not {column!r:.80}")
    if callable(column):
        name = getattr(column, "__name__", "<lambda>").replace("<lambda>", "value").replace("_", " ")
        results = {label: [_measured(r, name, column) for r in seeds] for label, seeds in results.items()}
        column = name
    runs = [report_run(label, seeds) for label, seeds in results.items()]
    chart = report.convergence_chart(runs, against, column=column, optimum=optimum, log_x=log_x)
    return report.plot(chart, axes)


def _measured(result: Result, name: str, function: Callable[[Row], float]) -> Result:
    """With a further column in the history."""
    history = result.history
    rows = (dict(zip(history, row, strict=True)) for row in zip(*history.values(), strict=True))
    try:
        values = np.array([float(function(row)) for row in rows])
    except KeyError as missing:
        if missing.args != ("x",):
            raise
        raise ValueError("the history holds x only if the run was given record_every") from None
    return replace(result, history={**history, name: values})


def report_run(label: str, results: Sequence[Result]) -> Run:
    """One method's results, a seed each, as the plain arrays that reports take."""
    trials = [
        Trial(
            r.history, str(r.status), r.message, r.objective, r.certificate.gap if r.certificate else math.nan
        )
        for r in results
    ]
    first, guarantee = results[0], results[0].guarantee
    settings = {"method": type(first.method).__name__} | method_settings(first.method)
    run = Run(label, trials, settings, notes=list(dict.fromkeys(note for r in results for note in r.notes)))
    if guarantee is None:
        return replace(run, why_no_guarantee=first.why_no_guarantee or "this method states no rate")
    return replace(
        run,
        guarantee=guarantee.statement,
        assumptions=guarantee.assumptions,
        bounds_gradient=guarantee.of_gradient,
    )


def method_settings(method: Any) -> dict[str, Any]:
    return (
        {entry.name: getattr(method, entry.name) for entry in fields(method)} if is_dataclass(method) else {}
    )


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a fit. `result` holds the best point so far."""

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.result = result


class SearchInterrupted(KeyboardInterrupt):
    """Ctrl-C while strengths or a dispersion were being chosen, with the latest problem and point."""

    def __init__(self, problem: Any, x: np.ndarray | None) -> None:
        self.problem, self.x = problem, x


@contextlib.contextmanager
def no_result_on_interrupt() -> Iterator[None]:
    """For fits of other problems than the caller's, such as a fold: their bounds do not hold for it."""
    try:
        yield
    except Interrupted:
        raise KeyboardInterrupt from None
