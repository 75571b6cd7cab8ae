"""What a report shows of a model: its largest effects, its curves, and its calibration."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from descend.files.examples import Examples
from descend.files.tables.spelling import DATE
from descend.files.wording import listing, printable
from descend.modelling.design.interactions import Interaction
from descend.modelling.design.numeric import quantity_name
from descend.modelling.design.splines import Spline
from descend.modelling.design.table import TableDesign
from descend.modelling.design.term import BASELINE
from descend.modelling.inference.errors import largest_errors
from descend.modelling.predictor import Design, Predictor
from descend.modelling.summary import ModelSummary, critical_value, figure, ratio
from descend.report.charts import Chart
from descend.report.curves import Curve, Line, colour
from descend.report.effects import Effect, ModelView

EFFECTS, CURVES, CURVE_POINTS, PATH_LINES, CALIBRATION_GROUPS = 15, 12, 200, 8, 10
DAYS_A_YEAR = 365.2425
SCALES = {"identity": "the margin", "log": "the log of the mean", "logit": "the log odds"}


def model_view(
    model: Predictor,
    covariances: Mapping[str, list[np.ndarray]],
    held_out: Examples | None,
    tuning: list[Chart],
) -> ModelView:
    """`tuning` shows how the penalty was chosen."""
    summary = ModelSummary(model, None)
    charts = list(itertools.islice(_curves(summary, covariances.get(summary.kind, [])), CURVES))
    if held_out is not None:
        charts += _calibration(model, held_out)
    names = model.class_names
    modelled = [f"the modelled class is {names[1]}"] if names and model.coef.ndim == 1 else []
    scores = [note for note in model.notes if note.startswith(("cross-validation", "held-out"))]
    remarks = [
        printable(line) for line in modelled + _baselines(model.preparation) + summary.remarks() + scores
    ]
    return ModelView(list(_effects(summary)), charts + tuning, remarks)


def _baselines(design: Design) -> list[str]:
    """A level's effect cannot be read without the level that it is measured from."""
    encoders = design.encoders if isinstance(design, TableDesign) else []
    names = [own.feature_name(BASELINE) for own in encoders if BASELINE in own.listed()]
    return [f"levels are measured from {listing(names, EFFECTS)}"] if names else []


def _effects(summary: ModelSummary) -> Iterator[Effect]:
    """A spline's coefficients mean little one by one, so they are left to its curve."""
    model, design = summary.model, summary.model.preparation
    plain: np.ndarray | bool = True
    if isinstance(design, TableDesign):
        factors = ((t.first, t.second) if isinstance(t, Interaction) else (t,) for t in design.terms)
        curved = [any(isinstance(factor, Spline) for factor in own) for own in factors]
        plain = ~np.repeat(curved, np.diff(design.starts))
    units = 1 / design.to_original_units.diagonal()
    for feature, output in summary.largest(EFFECTS, plain):
        row = summary.row(feature, output)
        cells = {"Coefficient": figure(row.coef)}
        if model.inference.errors:
            cells["95% interval"] = "" if np.isnan(row.low) else f"{figure(row.low)} to {figure(row.high)}"
        if model.loss.link != "identity":
            cells["exp(coef)"] = ratio(row.coef)
        term = row.term if row.output is None else f"{row.term}, for {row.output}"
        yield Effect(printable(term), cells, *(units[feature] * own for own in (row.coef, row.low, row.high)))


def _curves(summary: ModelSummary, covariances: list[np.ndarray]) -> Iterator[Chart]:
    model, design = summary.model, summary.model.preparation
    if not isinstance(design, TableDesign):
        return
    outputs = model.class_names if model.coef.ndim == 2 else ["effect"]
    for spline, first in zip(design.terms, design.starts, strict=False):
        if isinstance(spline, Spline):
            own = slice(first, first + spline.functions)
            coef = dict(zip(outputs[:CURVES], np.atleast_2d(model.coef)[:, own], strict=False))
            rows = [summary.row(feature) for feature in range(own.start, own.stop)]
            bands = []
            if not np.isnan([row.std_error for row in rows]).any():
                multiple = critical_value(min(row.degrees for row in rows))
                places = np.searchsorted(model.inference.covered or [], range(own.start, own.stop))
                bands = [multiple**2 * covariance[np.ix_(places, places)] for covariance in covariances]
            chart = _curve(spline, coef, bands, model.loss.link)
            if any(spline.column in pair for pair in design.interactions):
                chart = replace(chart, caption=f"{chart.caption} Its interactions come on top of this.")
            yield chart


def _curve(spline: Spline, coef: Mapping[str, np.ndarray], bands: list[np.ndarray], link: str) -> Chart:
    """`coef` has the spline's own coefficients, for each line, and `bands` their covariances at 95%."""
    x = np.linspace(*spline.training_range, CURVE_POINTS)
    contrasts = spline.basis(x) - spline.basis(np.array([spline.fill]))
    caption, reach = "The change from the column's mean.", 0 * x
    if bands:
        reach = largest_errors(contrasts, bands)
        caption += " The band is its 95% interval."
    is_date = spline.unit == DATE
    name = printable(quantity_name(spline.column, "" if is_date else spline.unit, spline.logged))
    x = 1970 + x / DAYS_A_YEAR if is_date else x
    lines = []
    for k, (label, own) in enumerate(coef.items()):
        y = contrasts @ own
        lines.append(Line(printable(label), colour(k), Curve(x, y, y - reach, y + reach)))
    return Chart(f"Effect of {name}", caption, name, f"change in {SCALES[link]}", lines, log_y=False)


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
