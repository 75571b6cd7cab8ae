"""The loss on held-out rows, and the page that reports a fit or a comparison."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from descend.files.output import replacing
from descend.files.wording import printable
from descend.modelling.options import Data, Notify
from descend.modelling.scores import accumulate, scores_of
from descend.modelling.training import Training
from descend.objective import added
from descend.report import html_page
from descend.report.effects import ModelView
from descend.solve.compare import Columns
from descend.solve.loop import Row
from descend.solve.result import Result, report_run


def loss_columns(training: Training) -> Columns:
    """The history's columns for the chart of training and held-out loss."""
    problem = training.problem
    if training.held_out is None:
        return {}

    def held_out_loss(row: Row) -> float:
        x = row["x"]
        return training.held_out_loss(problem.coefficients(x), x[..., -1] if problem.intercept else 0.0)

    def training_loss(row: Row) -> float:
        return row["objective"] - added(problem.penalty.value(problem.coefficients(row["x"])))

    return {"held_out_loss": held_out_loss, "training_loss": training_loss}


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
    losses = [training.held_out_loss(result.coef, result.intercept) for result in results]
    mean = sum(losses) / len(losses)
    return {"held_out_loss": mean if abs(mean) < float("inf") else None}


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
