"""A model's terms in their original units, with standard errors and intervals."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from descend.files.flags import flag, on_command_line
from descend.files.wording import listing, printable
from descend.modelling.design.table import TableDesign
from descend.modelling.design.term import BASELINE
from descend.modelling.predictor import ERROR_KINDS, Predictor
from descend.report.verdict import upper_limit

# A model with more coefficients than this prints only its largest.
MOST_PRINTED, LARGEST_PRINTED = 200, 30


class Row(NamedTuple):
    term: str
    coef: float
    std_error: float = math.nan
    output: str | None = None  # the class or label, where each has coefficients of its own
    degrees: float = math.inf  # of freedom

    @property
    def low(self) -> float:
        return self.coef - critical_value(self.degrees) * self.std_error

    @property
    def high(self) -> float:
        return self.coef + critical_value(self.degrees) * self.std_error

    @property
    def p_value(self) -> float:
        from scipy.special import stdtr

        return (
            2 * float(stdtr(self.degrees, -abs(self.coef) / self.std_error)) if self.std_error else math.nan
        )


def critical_value(degrees: float) -> float:
    """Of Student's t, for a 95% interval."""
    from scipy.special import stdtrit

    return float(stdtrit(degrees, 0.975))


class ModelSummary:
    """Each term with its standard error, 95% interval and p-value."""

    def __init__(self, model: Predictor, cov: str | None) -> None:
        self.model, self.kind = model, _kind(model, cov)
        self._coef = model.in_original_units()
        self._errors = self._by_feature(model.inference.errors)
        self._degrees = self._by_feature(model.inference.degrees)

    def _by_feature(self, kinds: dict[str, list[float | None]]) -> np.ndarray:
        """With NaN for those that are not covered. It is empty if this kind of error has no such figures."""
        if self.kind not in kinds:
            return np.empty(0)
        figures, covered = np.full(self._coef.shape[1], np.nan), self.model.inference.covered
        figures[slice(None) if covered is None else covered] = np.array(kinds[self.kind], float)
        return figures

    def to_dict(self) -> dict[str, list[Any]]:
        """The columns `term`, `coef`, `std_error`, `low`, `high` and `p_value`, with NaN for what is unknown.

        Baselines have no row. A model with coefficients for each class also has the column `class`.
        """
        rows = list(self.rows(baselines=False))
        names = ("term", "coef", "std_error", "low", "high", "p_value")
        columns = {name: [getattr(row, name) for row in rows] for name in names}
        return columns | ({"class": [row.output for row in rows]} if self.model.coef.ndim == 2 else {})

    def row(self, feature: int, output: int = 0, name: str | None = None) -> Row:
        name = name or self.model.preparation.feature_name(feature)
        error = float(self._errors[feature]) if len(self._errors) else math.nan
        degrees = float(self._degrees[feature]) if len(self._degrees) else math.inf
        return Row(name, float(self._coef[output, feature]), error, self._output(output), degrees)

    def _output(self, output: int) -> str | None:
        return self.model.class_names[output] if self.model.coef.ndim == 2 else None

    def _intercepts(self) -> list[Row]:
        rows = (self.row(self.model.preparation.features, k, "intercept") for k in range(len(self._coef)))
        return [row for row in rows if row.coef or row.std_error > 0]

    def rows(self, baselines: bool) -> Iterable[Row]:
        """A baseline's coefficient is NaN."""
        yield from self._intercepts()
        yield from self._named(self.model.preparation.listed(), baselines)

    def _named(self, listed: Iterable[tuple[str, int]], baselines: bool) -> Iterable[Row]:
        for name, feature in listed:
            if feature != BASELINE:
                yield from (self.row(feature, output, name) for output in range(len(self._coef)))
            elif baselines:
                yield Row(name, math.nan)

    def largest(self, count: int, among: Any = True) -> list[tuple[int, int]]:
        """The feature and the output of each, ranked as standardised."""
        sizes = np.abs(self.model.coef * among).ravel()
        places = np.flatnonzero(sizes)
        places = places[np.argsort(-sizes[places], kind="stable")[:count]]
        outputs, features = np.divmod(places, self.model.preparation.features)
        return list(zip(features.tolist(), outputs.tolist(), strict=True))

    def __repr__(self) -> str:
        rows, omitted = self._printed()
        remarks = omitted + self.remarks()
        parts = [
            _aligned(list(_facts(self.model).items()), 2),
            self._table(rows),
            "\n".join(remarks),
        ]
        return printable("\n\n".join(filter(None, parts)))

    def _printed(self) -> tuple[list[Row], list[str]]:
        """The rows, and a line on any that are left out.

        Of a wide model, these are the narrow terms and then the largest coefficients of the rest, so that
        the words of one column do not hide all the other columns.
        """
        coef, design = self.model.coef, self.model.preparation
        if coef.size <= MOST_PRINTED:
            return list(self.rows(baselines=True)), []
        rows, whole = self._intercepts()[:LARGEST_PRINTED], np.zeros(design.features, bool)
        if isinstance(design, TableDesign):
            sizes = np.diff(design.starts)
            narrow = sizes <= LARGEST_PRINTED
            if sizes[narrow].sum() * len(self._coef) <= MOST_PRINTED:
                rows += self._named(design.listed(np.flatnonzero(narrow)), baselines=True)
                whole = np.repeat(narrow, sizes)
        largest = self.largest(LARGEST_PRINTED, ~whole)
        rest = f"the other {np.count_nonzero(~whole) * len(self._coef) - len(largest):,} coefficients"
        if len(largest) < np.count_nonzero(coef[..., ~whole]):
            listed = "--csv" if on_command_line.get() else "to_dict()"
            line = f"{rest} are smaller, as standardised, than the last one here; {listed} has them all"
        else:
            line = f"{rest} are 0"
        return rows + list(itertools.starmap(self.row, largest)), [line]

    def remarks(self) -> list[str]:
        """What stands below the table."""
        found = self.model.inference
        figures = {"residual deviance": found.deviance, "dispersion": found.dispersion, "AIC": found.aic}
        known = ", ".join(f"{name} {value:,.7g}" for name, value in figures.items() if value is not None)
        variances = ", ".join(f"{name} {figure(value)}" for name, value in self.model.variances.items())
        return [
            line
            for line in (known, variances and f"variances: {variances}", self._basis(), *found.remarks)
            if line
        ]

    def _basis(self) -> str:
        """What the errors and intervals rest on."""
        found = self.model.inference
        if not len(self._errors):
            return ""
        line = f"standard errors: {ERROR_KINDS[self.kind]}"
        if self.kind == "cluster" and found.clusters:
            line += f", of {found.clusters:,} clusters"
        if self.kind == "larger" and self.model.loss.link != "identity":
            line += ", as the target is overdispersed or is no count"
        if np.isfinite(self._degrees).any():
            line += f"; t with {round(np.nanmax(self._degrees), 1):,.15g} degrees of freedom"
        return line

    def _table(self, rows: list[Row]) -> str:
        columns: dict[str, Callable[[Row], str]] = {"term": lambda row: row.term}
        if self.model.coef.ndim == 2:
            columns["class"] = lambda row: row.output or ""
        words = len(columns)
        columns["coef"] = lambda row: "baseline" if math.isnan(row.coef) else figure(row.coef, "#.6g")
        if len(self._errors):
            columns["std error"] = lambda row: figure(row.std_error)
            columns["95% low"] = lambda row: figure(row.low)
            columns["95% high"] = lambda row: figure(row.high)
            columns["p"] = lambda row: figure(row.p_value, ".2g")
        if self.model.loss.link != "identity":
            columns["exp(coef)"] = lambda row: ratio(row.coef)
        return _aligned([list(columns), *([cell(row) for cell in columns.values()] for row in rows)], words)


def _kind(model: Predictor, cov: str | None) -> str:
    """A loss without a likelihood has no model-based errors. With clusters, robust ones are by cluster."""
    known = model.inference.errors
    if cov is not None and cov not in ("model", "robust", "cluster"):
        raise ValueError(f"cov must be 'model', 'robust' or 'cluster', not {cov!r}")
    if cov == "cluster" and known and cov not in known:
        raise ValueError(f"errors by cluster need a model that was fitted with {flag('cluster')}")
    orders = {
        None: ["cluster", "larger", "model", "robust"],
        "model": ["model", "cluster", "larger", "robust"],
    }
    order = orders.get(cov, ["cluster", "robust"])
    return next((kind for kind in order if kind in known), "model")


def figure(number: float, style: str = "#.4g") -> str:
    return "" if math.isnan(number) else f"{number:{style}}".removesuffix(".") if number else "0"


def ratio(coef: float) -> str:
    """exp(coef), with enough digits to show how far from 1 it is."""
    zeros = int(np.clip(-math.log10(abs(coef)), 0, 8)) if abs(coef) > 0 else 0
    with np.errstate(over="ignore"):
        return figure(float(np.exp(coef)), f"#.{4 + zeros}g")


def _aligned(lines: Sequence[Sequence[str]], words: int) -> str:
    """The first `words` columns are set to the left, and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    sides = "<" * words + ">" * (len(widths) - words)
    cells = (zip(line, sides, widths, strict=True) for line in lines)
    return "\n".join(
        "  ".join(f"{text:{side}{width}}" for text, side, width in own).rstrip() for own in cells
    )


def _facts(model: Predictor) -> dict[str, str]:
    fit, names = model.fit, model.class_names
    objective = "not finite" if fit.objective is None else f"{fit.objective:.9g}"
    distance = "with no certificate"
    if fit.gap is not None:
        distance = f"at most {upper_limit(fit.gap, 2)} above the optimum"
    facts = {
        "status": fit.status if fit.status == "certified" else f"not certified ({fit.status})",
        "objective": f"{objective}, {distance}",
        "note": fit.message,
        "loss": f"{model.loss.spec}, l2 = {fit.l2:.3g}, l1 = {fit.l1:.3g}",
        "method": f"{fit.settings}, {fit.passes:.4g} passes, {fit.seconds:.3g} s",
        "data": f"{fit.rows:,} rows, {model.preparation.describe()}",
        "classes": listing(names),
        "modelled": f"{names[1]}, against {names[0]}" if names and model.coef.ndim == 1 else "",
        "non-zero": f"{np.count_nonzero(model.coef):,} coefficients" if fit.l1 else "",
    }
    return {name: text for name, text in facts.items() if text}
