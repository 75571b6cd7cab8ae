"""Methods side by side on one problem, over several seeds."""

import math
import numbers
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np

from descend import report
from descend.methods.protocol import Method
from descend.methods.svrg.method import SVRG
from descend.numerics.arguments import whole
from descend.problems.problem import Problem
from descend.report import verdict
from descend.report.curves import Curve, average
from descend.report.verdict import figure, table
from descend.solve.history import Row
from descend.solve.minimize import METHODS, minimize, named_method, require_problem
from descend.solve.result import Column, Interrupted, Result, plot_results, report_run

Columns = Mapping[str, Callable[[Row], float]]
MOST_SEEDS = 10_000
WARM_UP_PASSES = 4
# Said of a user's method that stands beside SVRG on a linear problem.
OWN_COUNTING = (
    "every call of problem.gradient counts, so a row's gradient at two points counts twice. The built-in "
    "SVRG's compiled steps count it once, because they keep each row's derivative at the snapshot"
)


class Comparison(dict[str, list[Result]]):
    """For each label, a result for each seed."""

    def _runs(self) -> list[report.Run]:
        runs = [report_run(label, results) for label, results in self.items()]
        firsts = [results[0] for results in self.values()]
        if not any(isinstance(first.method, SVRG) and first.coef is not None for first in firsts):
            return runs
        return [
            run if type(first.method) in METHODS.values() else replace(run, notes=[*run.notes, OWN_COUNTING])
            for run, first in zip(runs, firsts, strict=True)
        ]

    def curve(self, label: str, column: str = "objective", against: str = "passes") -> Curve:
        """A column of the history over the seeds: the arrays `x`, `mean`, `low` and `high`."""
        seeds = ((result.history[against], result.history[column]) for result in self[label])
        return average(seeds, logarithmic=False) or Curve(*np.empty((4, 0)))

    def plot(
        self,
        against: str = "passes",
        axes: Any = None,
        *,
        column: Column = None,
        optimum: float | None = None,
        log_x: bool = False,
    ) -> Any:
        """As `Result.plot`, with each method's mean and a band over its seeds."""
        return plot_results(self, against, axes, column, optimum, log_x)

    def html(self, title: str = "Comparison") -> str:
        """One self-contained page. Save it as UTF-8."""
        return report.html_page(self._runs(), title=title)

    def __str__(self) -> str:
        rows, runs = [["method", "status", "objective", "gap", "bound", "passes", "seconds"]], self._runs()
        for run, results in zip(runs, self.values(), strict=True):
            bound = fmean(result.guarantee.bound if result.guarantee else math.nan for result in results)
            costs = (fmean(getattr(result, name) for result in results) for name in ("passes", "seconds"))
            figures = [figure(value, "-") for value in (run.mean("gap"), bound, *costs)]
            rows.append([run.label, verdict.status(run), f"{run.mean('objective'):.9g}", *figures])
        return "\n".join([table(rows), "", *verdict.findings(runs), *verdict.notes(runs)])

    __repr__ = __str__


def compare(
    problem: Problem,
    methods: Mapping[str, str | Method] | Iterable[str | Method],
    *,
    seeds: int | Iterable[int] = 1,
    columns: Columns | None = None,
    **options: Any,
) -> Comparison:
    """Run each method once for each seed. The options are those of `minimize`.

    methods: by label, or a list.
    seeds: how many, counted from 0, or the seeds themselves.
    columns: further columns for the history, each a function of a row, which holds the iterate as `x`.
    """
    comparison = Comparison()
    add_runs(comparison, problem, methods, seeds, columns, **options)
    return comparison


def labelled_methods(methods: Mapping[str, str | Method] | Iterable[str | Method]) -> dict[str, Method]:
    """Those of a list are labelled by their names, or by their settings."""
    if isinstance(methods, str) or not isinstance(methods, Iterable):
        raise TypeError(f"methods must be a mapping of labels to methods, or a list, not {methods!r}")
    if not isinstance(methods, Mapping):
        methods = {method if isinstance(method, str) else repr(method): method for method in methods}
    if not methods:
        raise ValueError("methods is empty")
    return {label: named_method(method) for label, method in methods.items()}


def add_runs(
    results: Comparison, problem: Problem, methods: Any, seeds: Any, columns: Columns | None, **options: Any
) -> None:
    """Each result joins the comparison as it finishes, so that Ctrl-C loses only the run in hand."""
    require_problem(problem)
    chosen = labelled_methods(methods)
    if isinstance(seeds, numbers.Number):
        seeds = range(whole("seeds", seeds, most=MOST_SEEDS))
    seeds = [whole("each of seeds", seed, least=0) for seed in seeds]
    if not seeds:
        raise ValueError("seeds is empty")
    if "seed" in options:
        raise TypeError("compare takes seeds, not seed")
    # No method's first seed should pay for loading kernels. One that does not suit fails here, early.
    limits = {
        name: options[name] for name in ("x0", "threads", "max_steps", "max_seconds") if name in options
    }
    for method in chosen.values():
        minimize(problem, method, max_passes=WARM_UP_PASSES, **limits)
    options.setdefault("callback", lambda row: None)  # a watched fit has a full history
    for label, method in chosen.items():
        for seed in seeds:
            result = minimize_with(columns or {}, problem, method, seed=seed, **options)
            results.setdefault(label, []).append(result)


def minimize_with(columns: Columns, problem: Problem, method: str | Method, **options: Any) -> Result:
    """`minimize`, with further columns in the history."""
    if not columns:
        return minimize(problem, method, **options)
    theirs = options.pop("callback", None)
    rows: list[list[float]] = []

    def callback(row: Row) -> bool | None:
        rows.append([measure(row) for measure in columns.values()])
        return theirs and theirs(row)

    def extended(result: Result) -> Result:
        # Ctrl-C may have come while a row was being measured.
        missing = [[math.nan] * len(columns)] * (len(result.history["steps"]) - len(rows))
        values = np.array(rows + missing, dtype=float).reshape(-1, len(columns)).T
        return replace(result, history={**result.history, **dict(zip(columns, values, strict=True))})

    try:
        return extended(minimize(problem, method, callback=callback, **options))
    except Interrupted as interruption:
        raise Interrupted(extended(interruption.result)) from None
