"""The runs' outcome, in plain words."""

import math
import numbers
from collections import Counter
from collections.abc import Sequence
from decimal import ROUND_CEILING, Context
from typing import Any

from descend.report.runs import Run, bracket_optimum

HEADLINES = {
    "certified": "Certified: the tolerance is provably met.",
    "stationary": "Not certified: the gradient is small, but nothing proves that this is the optimum.",
    "budget": "Not certified: the budget ran out first.",
    "stalled": "Not certified: rounding allows no more progress.",
    "diverged": "Not certified: the run diverged.",
}


def certified(run: Run) -> bool:
    return all(trial.status == "certified" for trial in run.trials)


def status(run: Run) -> str:
    counts = Counter(str(trial.status) for trial in run.trials)
    return ", ".join(f"{count} {name}" if len(counts) > 1 else name for name, count in counts.items())


def number(value: float) -> str:
    return f"{value:,.0f}" if 100 <= abs(value) < 1e7 else f"{value:.3g}"


def upper_limit(value: float, digits: int = 3) -> str:
    """Rounded up, so that "at most" stays true."""
    rounded = Context(prec=digits, rounding=ROUND_CEILING).create_decimal(str(max(value, 0)))
    return f"{float(rounded):.{digits}g}"


def headline(runs: Sequence[Run]) -> str:
    if len(runs) == 1:
        return HEADLINES.get(status(runs[0]), f"Not certified for every seed: {status(runs[0])}.")
    return f"{sum(map(certified, runs))} of {len(runs)} runs certified."


def findings(runs: Sequence[Run]) -> list[str]:
    """Only certified runs compete on time and passes: the others may have stopped anywhere."""
    lower, upper = bracket_optimum(runs)
    sentences = []
    if len(runs) > 1:
        for column, superlative in (("seconds", "soonest"), ("passes", "in the fewest passes")):
            if rivals := [run for run in runs if certified(run) and math.isfinite(run.mean_last(column))]:
                best = min(rivals, key=lambda run: run.mean_last(column))
                sentences.append(
                    f"{best.label} was certified {superlative} ({number(best.mean_last(column))} {column})."
                )
    if math.isfinite(lower):
        gap = upper_limit(upper - lower)
        sentences.append(f"The best objective, {upper:.10g}, is at most {gap} above the optimum.")
    elif math.isfinite(upper):
        sentences.append(f"The best objective is {upper:.10g}. Its distance from the optimum is not known.")
    return sentences


def notes(runs: Sequence[Run]) -> list[str]:
    return [f"{run.label}: {note}." for run in runs for note in run.notes]


def promise(run: Run, lower_bound: float) -> str:
    """The theorem's figure at the end of the run, beside what is known of the outcome."""
    bound = run.mean_last("bound")
    if not math.isfinite(bound):
        return ""
    if run.bounds_gradient:
        return f"By the end it promised a smallest gradient norm of at most {upper_limit(math.sqrt(bound))}."
    promised = f"By the end it promised a suboptimality of at most {upper_limit(bound)}."
    excess = run.mean("objective") - lower_bound
    if not math.isfinite(excess):
        return f"{promised} Without a lower bound, that cannot be checked."
    outcome = "Kept" if excess <= bound else "Not confirmed"
    subject = "the result" if len(run.trials) == 1 else "the mean result"
    return f"{promised} {outcome}: {subject} is proved within {upper_limit(excess)} of the optimum."


def figure(value: Any, unknown: str = "unknown") -> str:
    if value is None or value != value:
        return unknown
    return number(float(value)) if isinstance(value, numbers.Real) else str(value)


def table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
