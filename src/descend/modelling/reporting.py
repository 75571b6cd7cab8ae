"""The loss on held-out rows, and the page that reports a fit or a comparison."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from descend.files.output import replacing
from descend.files.wording import printable
from descend.modelling.options import Data, Notify
from descend.modelling.predictor import if_finite
from descend.modelling.scores import accumulate, scores_of
from descend.modelling.training import Training
from descend.objective import added
from descend.report import html_page
from descend.report.page import ModelView
from descend.solve.compare import Columns
from descend.solve.loop import Row
from descend.solve.result import Result, report_run


def _held_out_loss(training: Training) -> Callable[[np.ndarray], float]:
    """The mean at a point, without the penalty, and without the rows whose class training did not have."""
    problem, loss, rows = training.problem, training.problem.loss, training.held_out
    assert rows is not None
    if loss.classifies and rows.y.ndim == 1:
        rows = rows.take(np.flatnonzero(rows.y >= 0))
    y = rows.y
    if loss.classifies and not loss.per_class:
        is_against_rest = y.ndim < len(problem.shape)
        y = 2.0 * (y[:, None] == np.arange(problem.shape[0]) if is_against_rest else y == 1) - 1

    @np.errstate(over="ignore", invalid="ignore")
    def mean(x: np.ndarray) -> float:
        margins = rows.X @ problem.coefficients(x).T + (x[..., -1] if problem.intercept else 0.0)
        losses = loss.value(y, margins if rows.offset is None else margins + rows.offset)
        return float(np.average(losses.reshape(len(y), -1).sum(axis=1), weights=rows.weights))

    return mean


def loss_columns(training: Training) -> Columns:
    """The history's columns for the chart of training and held-out loss."""
    if training.held_out is None:
        return {}
    problem, held_out_loss = training.problem, _held_out_loss(training)

    def training_loss(row: Row) -> float:
        return row["objective"] - added(problem.penalty.value(problem.coefficients(row["x"])))

    return {"held_out_loss": lambda row: held_out_loss(row["x"]), "training_loss": training_loss}


def validation(
    training: Training, results: Sequence[Result], notify: Notify, label: str = ""
) -> dict[str, float | None]:
    """Announce the held-out scores of the first point returned, and give the mean loss of all for JSON."""
    if (held_out := training.held_out) is None:
        return {}
    model = training.model(results[0])
    try:
        scores = str(scores_of(model, [accumulate(model, held_out)]))
    except ValueError as error:
        scores = f"rows have no score: {error}"
    notify(f"{label and label + ': '}held-out {scores}")
    losses = map(_held_out_loss(training), (result.x for result in results))
    return {"held_out_loss": if_finite(sum(losses) / len(results))}


def write_report(
    path: Path,
    data: Data,
    training: Training,
    results: Mapping[str, list[Result]],
    model: ModelView | None = None,
) -> None:
    problem, roles = training.problem, getattr(training.design, "roles", None)
    strengths = training.weights
    facts = {
        "target": roles and printable(roles.target),
        "rows": f"{problem.rows:,}",
        "held out": training.held_out and f"{len(training.held_out.y):,} rows",
        "features": f"{problem.data.width:,}",
        "loss": problem.loss.spec,
        "l2": f"{strengths['l2']:.3g}",
        "l1": strengths["l1"] and f"{strengths['l1']:.3g}",
        "intercept": "yes" if problem.intercept else "no",
    }
    known = {name: fact for name, fact in facts.items() if fact}
    runs = [report_run(label, seeds) for label, seeds in results.items()]
    title = printable(data.name) if isinstance(data, Path) else "A data frame"
    page = html_page(runs, title=title, facts=known, model=model)
    with replacing(path, "w", encoding="utf-8") as file:
        file.write(page)
