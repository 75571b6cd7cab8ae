"""What a report shows of a model: its largest coefficients, each column's effects, and its calibration."""

from collections.abc import Iterator

import numpy as np

from descend.files.examples import Examples
from descend.files.wording import printable
from descend.modelling.design.bins import Bins
from descend.modelling.design.categories import Categories
from descend.modelling.design.splines import Spline
from descend.modelling.effects import Effects, effects_of
from descend.modelling.predictor import Design, Predictor
from descend.modelling.summary import ModelSummary, figure, ratio
from descend.report.charts import Chart
from descend.report.curves import Curve, Line, colour
from descend.report.page import Effect, ModelView

EFFECTS, PATH_LINES, CALIBRATION_GROUPS = 15, 8, 10
# An overview has the effects of so many columns, at so many of a curve's values or a category's levels.
COLUMNS, VALUES, LEVELS = 20, 11, 25


def model_view(model: Predictor, held_out: Examples | None, tuning: list[Chart]) -> ModelView:
    """`tuning` shows how the penalty was chosen."""
    summary = ModelSummary(model, None)
    tables = [
        (whole.chart(), [list(map(printable, row)) for row in brief.cells()])
        for whole, brief in overview(model)
    ]
    charts = [] if held_out is None else _calibration(model, held_out)
    names = model.class_names
    modelled = [f"the modelled class is {names[1]}"] if names and model.coef.ndim == 1 else []
    scores = [note for note in model.notes if note.startswith(("cross-validation", "held-out"))]
    remarks = [printable(line) for line in modelled + summary.remarks() + scores]
    return ModelView(list(_largest(summary)), tables, charts + tuning, remarks)


def overview(model: Predictor, cov: str | None = None) -> Iterator[tuple[Effects, Effects]]:
    """The effects of curves, bins and categories: each column's in full, and at a few of its values."""
    shown = [own for own in model.preparation.terms if isinstance(own, Spline | Bins | Categories)]
    for encoder in sorted(shown, key=lambda own: not isinstance(own, Spline))[:COLUMNS]:
        whole = effects_of(model, encoder.column, cov=cov)
        if whole.axis.numbers is None:
            yield whole, whole.heaviest(LEVELS)
        else:
            last = len(whole.axis.values) - 1
            kept = np.union1d(np.linspace(0, last - encoder.flagged, VALUES).round(), last).astype(int)  # type: ignore[union-attr]
            yield whole, effects_of(model, encoder.column, whole.axis.take(kept).values, cov)


def _largest(summary: ModelSummary) -> Iterator[Effect]:
    model = summary.model
    units = 1 / model.preparation.to_original_units.diagonal()
    for feature, output in summary.largest(EFFECTS, ~model.preparation.unlisted):
        row = summary.row(feature, output)
        cells = {"Coefficient": figure(row.coef)}
        if model.inference.errors:
            cells["95% interval"] = "" if np.isnan(row.low) else f"{figure(row.low)} to {figure(row.high)}"
        if model.loss.link != "identity":
            interval = "" if np.isnan(row.low) else f" ({ratio(row.low)} to {ratio(row.high)})"
            cells["exp(coef)"] = ratio(row.coef) + interval
        term = row.term if row.output is None else f"{row.term}, for {row.output}"
        yield Effect(printable(term), cells, *(units[feature] * own for own in (row.coef, row.low, row.high)))


def path_chart(design: Design, strengths: np.ndarray, coef: np.ndarray, chosen: float) -> Chart:
    """`coef` has a row for each of the falling `strengths`."""
    sizes = np.abs(coef[np.abs(strengths - chosen).argmin()])
    largest = np.argsort(-sizes, kind="stable")[: min(PATH_LINES, np.count_nonzero(sizes))]
    lines = [
        Line(
            printable(design.feature_name(j)),
            colour(k),
            Curve.over(strengths[::-1], coef[None, ::-1, j]),
        )
        for k, j in enumerate(largest.tolist())
    ]
    caption = f"The largest of the {np.count_nonzero(sizes):,} terms that the chosen l1, at the ring, keeps."
    return Chart(
        "Regularisation path",
        caption,
        "penalty strength",
        "coefficient, as standardised",
        lines,
        log_x=True,
        log_y=False,
        marked_x=chosen,
    )


@np.errstate(all="ignore")
def _calibration(model: Predictor, rows: Examples) -> list[Chart]:
    """For a model of means or of probabilities. Each class of each row counts as one prediction."""
    margins, loss = model.margins(rows), model.loss
    weights = np.ones(len(margins)) if rows.weights is None else rows.weights
    if (probabilities := model.probabilities(margins)) is not None:
        predicted = probabilities[:, 1] if margins.ndim == 1 else probabilities
        observed = (
            rows.y == 1 if margins.ndim == rows.y.ndim else rows.y[:, None] == np.arange(margins.shape[1])
        )
        weights = np.repeat(weights, predicted[0].size)
    elif loss.score != "loss":
        predicted, observed = loss.predict(margins), rows.y
        if loss.link == "log" and rows.offset is not None:  # rates, or the curve would only show the exposure
            exposure = np.exp(rows.offset)
            predicted, observed, weights = predicted / exposure, observed / exposure, weights * exposure
    else:
        return []
    predicted, observed = predicted.ravel(), observed.ravel()
    if not weights.sum() > 0:
        return []
    shares = np.arange(1, CALIBRATION_GROUPS) / CALIBRATION_GROUPS
    group = np.searchsorted(np.quantile(predicted, shares, method="inverted_cdf", weights=weights), predicted)
    mass = np.bincount(group, weights)
    x, y = ((np.bincount(group, weights * own) / mass)[mass > 0] for own in (predicted, observed))
    lines = [
        Line("held-out rows", colour(0), Curve(x, y, y, y)),
        Line("as predicted", colour(7), Curve(x, x, x, x), "dotted"),
    ]
    caption = "Held-out rows in tenths, by their prediction. A calibrated model follows the dotted line."
    return [Chart("Calibration", caption, "mean predicted", "mean observed", lines, log_y=False)]
