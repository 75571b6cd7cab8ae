"""What each chart shows, as numbers and words. A chart without data has no lines."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from descend.report.curves import Curve, Line, average, colour, y_range
from descend.report.runs import Run, bracket_optimum
from descend.report.verdict import upper_limit

X_LABELS = {"passes": "passes over the data", "seconds": "seconds of solver time", "steps": "steps"}


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    x_label: str
    y_label: str
    lines: Sequence[Line]
    log_x: bool = False
    log_y: bool = True
    floor: float = 0.0  # heights below it cannot be told apart, and are shaded
    marked_x: float | None = None
    levels: Sequence[str] = ()  # the names of x = 0, 1 and so on, which no line then joins
    weights: np.ndarray | None = None  # at each x, drawn as bars below the lines


def _lines(
    runs: Sequence[Run],
    column: str,
    against: str,
    *,
    convert: Callable[[np.ndarray], np.ndarray] = np.asarray,
    only: Callable[[Run], bool] = lambda run: True,
    suffix: str = "",
    style: str = "solid",
    logarithmic: bool = True,
) -> list[Line]:
    if against not in X_LABELS:
        raise ValueError(f"against must be one of {list(X_LABELS)}, not {against!r}")
    lines = []
    for index, run in enumerate(runs):
        seeds = ((trial.column(against), convert(trial.column(column))) for trial in run.trials)
        if only(run) and (curve := average(seeds, logarithmic=logarithmic)):
            diverged = any(trial.status == "diverged" for trial in run.trials)
            lines.append(Line(f"{run.label}{suffix}", colour(index), curve, style, diverged))
    return lines


def _with_bounds(lines: list[Line], runs: Sequence[Run], against: str, *, on_gradient: bool) -> list[Line]:
    drawn = {line.colour for line in lines}
    bounds = _lines(
        runs,
        "bound",
        against,
        convert=np.sqrt if on_gradient else np.asarray,
        only=lambda run: run.bounds_gradient == on_gradient,
        suffix=", bound on the least so far" if on_gradient else ", bound",
        style="dashed",
    )
    return lines + [_placed(bound, lines) for bound in bounds if bound.colour in drawn]


def _placed(bound: Line, measured: list[Line]) -> Line:
    """A bound that is out of view is given in its label."""
    least = float(bound.curve.mean.min())
    if least <= y_range(measured, logarithmic=True)[1]:
        return bound
    return replace(bound, label=f"{bound.label}: above the plot, at {least:.2g} or more")


def suboptimality_chart(runs: Sequence[Run], against: str = "passes", optimum: float | None = None) -> Chart:
    """The objective above the optimum, or else the best lower bound of all the runs, or their best value."""
    lower, upper = bracket_optimum(runs)
    floor = 0.0
    if optimum is not None:
        origin, y_label = optimum, "objective above the optimum"
        caption = f"Measured from the given optimum, {optimum:.10g}. Points that reach it are left out."
    elif math.isfinite(lower):
        origin, y_label = lower, "objective above best lower bound"
        # A gap of zero is drawn at the objective's rounding error.
        floor = max(upper - lower, math.ulp(lower) if lower else 0.0)
        caption = (
            f"Measured from the best proven lower bound, {lower:.10g}. A curve overstates the true "
            f"suboptimality by up to {upper_limit(floor)}, the level of the grey strip."
        )
    else:
        origin, y_label = upper if math.isfinite(upper) else 0.0, "objective above best value seen"
        caption = (
            f"No lower bound is known, so this is measured from the best objective seen, {upper:.10g}, and "
            "leaves that point out. The true suboptimality may be larger, by any amount."
        )
    lines = _lines(runs, "objective", against, convert=lambda values: np.maximum(values - origin, floor))
    lines = _with_bounds(lines, runs, against, on_gradient=False)
    return Chart(f"Suboptimality against {against}", caption, X_LABELS[against], y_label, lines, floor=floor)


def gradient_chart(runs: Sequence[Run], against: str = "passes") -> Chart:
    lines = _with_bounds(_lines(runs, "gradient_norm", against), runs, against, on_gradient=True)
    caption = "A small gradient alone does not prove that a point is near the optimum."
    return Chart(f"Gradient norm against {against}", caption, X_LABELS[against], "gradient norm", lines)


def column_chart(runs: Sequence[Run], column: str, against: str = "passes") -> Chart:
    """Any column of the histories. Its axis is logarithmic if its values allow that."""
    histories = [trial.history for run in runs for trial in run.trials]
    known = {name: None for history in histories for name in history if np.ndim(history[name]) == 1}
    if column not in known:
        raise ValueError(f"column must be one of {', '.join(known)}, or a function of a row, not {column!r}")
    values = np.concatenate([trial.column(column) for run in runs for trial in run.trials])
    logarithmic = bool((values > 0).any() and not (values < 0).any())
    lines = _lines(runs, column, against, logarithmic=logarithmic)
    title = f"{column[:1].upper()}{column[1:]} against {against}"
    return Chart(title, "", X_LABELS[against], column, lines, log_y=logarithmic)


def convergence_chart(
    runs: Sequence[Run],
    against: str = "passes",
    *,
    column: str | None = None,
    optimum: float | None = None,
    log_x: bool = False,
) -> Chart:
    """Without a column or an optimum, it shows gradient norms if the runs' theorems speak of those."""
    if log_x:
        runs = [run.after_start(against) for run in runs]
    suboptimality, gradient = suboptimality_chart(runs, against, optimum), gradient_chart(runs, against)
    if column is None:
        of_gradient = all(run.bounds_gradient for run in runs) or not suboptimality.lines
        column = "gradient_norm" if optimum is None and of_gradient and gradient.lines else "objective"
    chart = {"objective": suboptimality, "gradient_norm": gradient}.get(column)
    return replace(chart or column_chart(runs, column, against), log_x=log_x)


def variance_chart(runs: Sequence[Run], against: str = "passes") -> Chart:
    lines = _lines(runs, "variance", against)
    caption = "The noise in a step's direction. Unless it vanishes, the steps must shrink to converge."
    return Chart("Variance of the stochastic gradient", caption, X_LABELS[against], "variance", lines)


def held_out_chart(runs: Sequence[Run], against: str = "passes") -> Chart:
    """Held-out loss beside the training loss or, where that was not recorded, the objective."""
    lines = _lines(runs, "held_out_loss", against, suffix=", held out", logarithmic=False)
    caption = "Held-out loss that rises while training loss falls is a sign that the penalty is too weak."
    validated = [run for run in runs if run.knows("held_out_loss")]
    if all(run.knows("training_loss") for run in validated):
        column, suffix = "training_loss", ", training"
    else:
        column, suffix = "objective", ", training objective"
        caption += " The training objective includes the penalty."
    lines += _lines(
        runs,
        column,
        against,
        only=lambda run: run.knows("held_out_loss"),
        suffix=suffix,
        style="dotted",
        logarithmic=False,
    )
    return Chart("Training and held-out loss", caption, X_LABELS[against], "mean loss", lines, log_y=False)


def cross_validation_chart(
    strengths: ArrayLike, scores: ArrayLike, *, chosen: float, score_name: str = "held-out loss"
) -> Chart:
    """`scores` has a row for each fold and a column for each of the penalty's `strengths`."""
    strengths, scores = np.asarray(strengths, dtype=float), np.atleast_2d(np.asarray(scores, dtype=float))
    if scores.size == 0 or scores.shape[1:] != strengths.shape or strengths.ndim != 1:
        raise ValueError(f"scores of shape {scores.shape} do not fit strengths of shape {strengths.shape}")
    if not all(0 < strength < math.inf for strength in (*strengths, chosen)):
        raise ValueError("strengths and chosen must be finite and positive, to lie on a logarithmic axis")
    order = [index for index in np.argsort(strengths) if np.isfinite(scores[:, index]).all()]
    lines = [Line(score_name, colour(0), Curve.over(strengths[order], scores[:, order]))] if order else []
    caption = (
        f"The mean and range over {len(scores)} folds. The ring marks the chosen strength, {chosen:.3g}."
    )
    return Chart(
        "Cross-validation",
        caption,
        "penalty strength",
        score_name,
        lines,
        log_x=True,
        log_y=False,
        marked_x=chosen,
    )
