"""What one column does to a model's predictions, measured from its baseline."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse as sp

from descend.files.tables.spelling import DATE
from descend.files.wording import printable
from descend.modelling.axes import Axis, axis_of
from descend.modelling.design.interactions import Interaction
from descend.modelling.inference.covariance import Covariance, critical_value
from descend.modelling.predictor import Predictor
from descend.modelling.summary import aligned, figure, ratio
from descend.report.charts import Chart
from descend.report.curves import Curve, Line, colour
from descend.report.drawing import plot

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Beyond these, a table prints and a plot shows only the heaviest levels, and a plot only the first classes.
MOST_PRINTED, MOST_PLOTTED, MOST_CLASSES = 200, 30, 12
# As a share of the mean's variance. That of a coefficient that is held at 0 is far smaller.
HELD = 1e-70
DAYS_A_YEAR = 365.2425
SCALES = {"identity": "difference", "log": "ratio", "logit": "odds ratio"}


@dataclass(frozen=True, eq=False, repr=False)
class Effects:
    """One column's effect at each of some values, with its 95% interval. It prints as a table."""

    model: Predictor
    axis: Axis
    margins: np.ndarray  # the change in each output's margin, in a row for each value
    reach: np.ndarray  # from there to its interval's low and high end
    remarks: list[str]

    def to_dict(self) -> dict[str, list[Any]]:
        """The columns `value`, `effect`, `low`, `high` and `weight`, with NaN for what is unknown.

        `weight` is that of the training rows in a level, or nearest to a number; with an exposure, it is
        their exposure. A model with coefficients for each class also has the column `class`.
        """
        names = self.model.class_names if self.model.coef.ndim == 2 else []
        outputs = self.margins.shape[1]
        effect, low, high = (self._scaled(own).ravel().tolist() for own in self._ends())
        return {
            "value": [value for value in self.axis.values for _ in range(outputs)],
            "effect": effect,
            "low": low,
            "high": high,
            "weight": np.repeat(self.axis.weights, outputs).tolist(),
        } | ({"class": names * len(self.margins)} if names else {})

    def plot(self, axes: "Axes | None" = None) -> "Figure":
        """The effects with their intervals, above bars for the weights. Of many levels, the heaviest."""
        return plot(self.chart(), axes)

    def __repr__(self) -> str:
        shown = self.heaviest(MOST_PRINTED)
        table = aligned(shown.cells(), 1 + (self.model.coef.ndim == 2))
        return printable("\n".join([table, *shown.remarks]))

    def _ends(self) -> list[np.ndarray]:
        return [self.margins, self.margins + self.reach[:, :1], self.margins + self.reach[:, 1:]]

    @np.errstate(over="ignore")
    def _scaled(self, margins: np.ndarray) -> np.ndarray:
        return margins if self.model.loss.link == "identity" else np.exp(margins)

    def heaviest(self, count: int) -> "Effects":
        """With at most so many levels. Numbers all stay."""
        if self.axis.numbers is not None or len(self.margins) <= count:
            return self
        kept = np.sort(np.argsort(-self.axis.weights, kind="stable")[:count])
        remark = f"these are the {count} heaviest of {len(self.margins):,}"
        return replace(self._at(kept), remarks=[*self.remarks, remark])

    def _at(self, kept: np.ndarray) -> "Effects":
        return replace(self, axis=self.axis.take(kept), margins=self.margins[kept], reach=self.reach[kept])

    def cells(self) -> list[list[str]]:
        """The headings, and then each row, as text."""
        table, link = self.to_dict(), self.model.loss.link
        headings, texts = [self.axis.encoder.column], [[_text(value) for value in table["value"]]]
        if "class" in table:
            headings, texts = [*headings, "class"], [*texts, table["class"]]
        for heading, margins in zip((SCALES[link], "95% low", "95% high"), self._ends(), strict=True):
            if not np.isnan(margins).all():
                headings.append(heading)
                texts.append([(figure if link == "identity" else ratio)(own) for own in margins.flat])
        if not np.isnan(table["weight"]).all():
            headings.append("weight")
            texts.append([f"{own:,.0f}" if own >= 1000 else figure(own, ".4g") for own in table["weight"]])
        return [headings, *map(list, zip(*texts, strict=True))]

    def chart(self) -> Chart:
        shown, numbers = self.heaviest(MOST_PLOTTED), self.axis.numbers
        if numbers is not None:
            shown = self._at(np.argsort(numbers)[: np.count_nonzero(~np.isnan(numbers))])
        axis, link, name = shown.axis, self.model.loss.link, printable(self.axis.encoder.column)
        logged = getattr(axis.encoder, "logged", False)
        if axis.numbers is None:
            x = np.arange(len(axis.values), dtype=float)
        elif getattr(axis.encoder, "unit", "") == DATE:
            x = 1970 + axis.numbers / DAYS_A_YEAR
        else:
            x = np.exp(axis.numbers) if logged else axis.numbers
        effect, low, high = (
            self._scaled(np.where(np.isnan(own), shown.margins, own)).T for own in shown._ends()
        )
        labels = self.model.class_names if self.model.coef.ndim == 2 else ["effect"]
        lines = [
            Line(printable(label), colour(k), Curve(x, effect[k], low[k], high[k]))
            for k, label in enumerate(labels[:MOST_CLASSES])
        ]
        return Chart(
            f"Effect of {name}",
            " ".join(f"{remark[0].upper()}{printable(remark[1:])}." for remark in shown.remarks),
            name,
            f"{SCALES[link]} {'from' if link == 'identity' else 'to'} the baseline",
            lines if len(x) else [],
            log_x=logged,
            log_y=link != "identity",
            levels=[printable(_text(value)) for value in axis.values] if axis.numbers is None else (),
            weights=None if np.isnan(axis.weights).any() else axis.weights,
        )


def _text(value: Any) -> str:
    return value if isinstance(value, str) else "(missing)" if np.isnan(value) else f"{value:.6g}"


def effects_of(
    model: Predictor, column: Any, at: Iterable[Any] | None = None, cov: str | None = None
) -> Effects:
    """Each column that it interacts with is held at its own baseline."""
    axis, design = axis_of(model, column, at), model.preparation
    parts, remarks = [], [f"measured from {axis.baseline_name}"]
    for term in design.terms:
        if term is axis.encoder:
            parts.append(axis.changes(axis.encoder))
        elif isinstance(term, Interaction) and axis.encoder.column in term.columns:
            is_first = term.first.column == axis.encoder.column
            own, other = (term.first, term.second) if is_first else (term.second, term.first)
            partner = axis_of(model, other.column, [])
            factors = axis.changes(own), partner.baseline_row(other)
            parts.append(sp.kron(*factors[:: 1 if is_first else -1], "csr"))
            remarks.append(f"{other.column}, with which it interacts, is at {partner.baseline_name}")
        else:
            parts.append(sp.csr_array((len(axis.values), term.features)))
    contrasts = sp.hstack([*parts, sp.csr_array((len(axis.values), 1))], "csr")
    margins = contrasts[:, :-1] @ np.atleast_2d(model.coef).T

    covariance = Covariance(model, cov)
    errors, degrees = covariance.errors(contrasts)
    # A column that others repeat is held at 0, which is no estimate.
    errors[(errors**2 <= HELD * model.inference.mean_variance) & ((contrasts != 0).sum(axis=1) > 0)] = np.nan
    if axis.is_centred and axis.encoder.is_curve:
        # A curve that is shrunk to a line has no variance where it crosses its average, but still has a bias.
        # The variance of the mean makes up for that (Marra and Wood, 2012).
        errors = np.sqrt(errors**2 + model.inference.mean_variance)
    if np.isnan(errors).any():
        remarks.append(f"intervals are left out: {covariance.reason()}")
    stretch = np.sort([0 * errors, -covariance.biases(contrasts)], axis=0).T
    return Effects(
        model, axis, margins, stretch + np.outer(critical_value(degrees) * errors, [-1, 1]), remarks
    )
