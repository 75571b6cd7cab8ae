"""The report as one HTML page, which runs no script and loads nothing."""

import base64
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from descend.report import verdict
from descend.report.charts import Chart, gradient_chart, held_out_chart, suboptimality_chart, variance_chart
from descend.report.curves import colour
from descend.report.drawing import svg
from descend.report.runs import Run, bracket_optimum


class Effect(NamedTuple):
    term: str
    cells: Mapping[str, str]  # by heading
    # On a scale that all the effects share. The interval's ends may be NaN.
    size: float
    low: float
    high: float


class ModelView(NamedTuple):
    """The part of a report that shows a model."""

    effects: Sequence[Effect]
    columns: Sequence[tuple[Chart, Sequence[Sequence[str]]]]  # each one's plot, and its table under headings
    charts: Sequence[Chart]
    remarks: Sequence[str]

    def bars(self) -> list[tuple[float, float, float]]:
        """Each effect's low end, size and high end, in percent of a width whose middle is 0."""
        ends = [[e.size if math.isnan(own) else own for own in (e.low, e.size, e.high)] for e in self.effects]
        reach = max((abs(own) for three in ends for own in three), default=0.0) or 1.0
        return [
            (50 + 48 * low / reach, 50 + 48 * size / reach, 50 + 48 * high / reach)
            for low, size, high in ends
        ]


def html_page(
    runs: Sequence[Run],
    *,
    title: str,
    facts: Mapping[str, object] | None = None,
    model: ModelView | None = None,
) -> str:
    """A verdict, any model, a table of the runs, every chart that has data, and each run's guarantee.

    The runs must be on one problem, which `facts` describes (file, rows, loss...). Save the page as UTF-8.
    """
    import jinja2

    if not runs:
        raise ValueError("a report needs at least one run")
    charts = [
        suboptimality_chart(runs, "passes"),
        suboptimality_chart(runs, "seconds"),
        gradient_chart(runs),
        variance_chart(runs),
        held_out_chart(runs),
    ]
    lower_bound, _ = bracket_optimum(runs)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("descend.report", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: f"{value:.6g}" if isinstance(value, float) else value,
    )
    environment.filters["picture"] = lambda chart: base64.b64encode(svg(chart)).decode()
    return environment.get_template("page.html").render(
        title=title,
        facts=facts or {},
        headline=verdict.headline(runs),
        findings=verdict.findings(runs),
        notes=verdict.notes(runs),
        success=any(map(verdict.certified, runs)),
        several_seeds=any(len(run.trials) > 1 for run in runs),
        rows=[_row(run, colour(index), lower_bound) for index, run in enumerate(runs)],
        charts=[chart for chart in charts if chart.lines],
        model=model,
    )


def _row(run: Run, run_colour: str, lower_bound: float) -> dict[str, object]:
    def cell(value: float, text: str) -> str:
        return text if math.isfinite(value) else "unknown"

    objective, gap = run.mean("objective"), run.mean("gap")
    passes, seconds = run.mean_last("passes"), run.mean_last("seconds")
    return {
        "run": run,
        "colour": run_colour,
        "certified": verdict.certified(run),
        "status": verdict.status(run),
        "numbers": {
            "Objective": cell(objective, f"{objective:.10g}"),
            "Gap": cell(gap, verdict.upper_limit(gap)),
            "Passes": cell(passes, verdict.number(passes)),
            "Seconds": cell(seconds, verdict.number(seconds)),
            "Seeds": len(run.trials),
        },
        # One for each status: the seeds' messages differ only in their figures.
        "messages": {trial.status: trial.message for trial in run.trials if trial.message}.values(),
        "promise": verdict.promise(run, lower_bound),
    }
