"""A model's terms in their original units, with standard errors and intervals."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from descend.files.flags import on_command_line
from descend.files.wording import listing, printable
from descend.losses.deviances import NegativeBinomial
from descend.modelling.design.term import BASELINE, Term
from descend.modelling.inference.covariance import Covariance
from descend.modelling.inference.wald import wald_test
from descend.modelling.predictor import ERROR_KINDS, Predictor
from descend.report.verdict import upper_limit

# A model with more coefficients than this prints only its largest.
MOST_PRINTED, LARGEST_PRINTED = 200, 30
# In a covariance matrix, which then takes 800 MB.
MOST_TERMS = 10_000


class Row(NamedTuple):
    """A figure that is not known is NaN, and so is the coefficient of a baseline or a curve."""

    term: str
    coef: float = math.nan
    std_error: float = math.nan
    low: float = math.nan
    high: float = math.nan
    p_value: float = math.nan
    edf: float | None = None  # of a curve
    output: str | None = None  # the class or label, where each has coefficients of its own
    place: int = -1  # among the covered features


class ModelSummary:
    """Each term with its standard error, 95% interval and p-value."""

    def __init__(self, model: Predictor, cov: str | None) -> None:
        self.model, self.covariance = model, Covariance(model, cov)
        self._coef = model.in_original_units()
        self._places = self.covariance.places(np.arange(self._coef.shape[1]))
        self._biases = self.covariance.biases(model.preparation.to_original_units)

    def to_dict(self) -> dict[str, list[Any]]:
        """The columns `term`, `coef`, `std_error`, `low`, `high` and `p_value`, with NaN for what is unknown.

        Baselines have no row. A curve has one, and adds the column `edf`, for its effective degrees of
        freedom. A model with coefficients for each class also has the column `class`.
        """
        rows = list(self.rows(baselines=False))
        columns = {name: [getattr(row, name) for row in rows] for name in Row._fields[:6]}
        if self.model.preparation.curves:
            columns["edf"] = [math.nan if row.edf is None else row.edf for row in rows]
        return columns | ({"class": [row.output for row in rows]} if self.model.coef.ndim == 2 else {})

    @np.errstate(all="ignore")
    def covariance_matrix(self) -> np.ndarray:
        """Where an error is the larger of two, the correlations are the robust ones."""
        covariance, covered = self.covariance, self.covariance.covered
        if covariance.matrices is None:
            raise covariance.refusal("covariance", "none was saved")
        places = np.array([row.place for row in self.rows(baselines=False)], int)
        if len(places) > MOST_TERMS:
            raise ValueError(f"{len(places):,} terms are too many for a matrix; give their levels as random=")
        contrasts = self.model.preparation.to_original_units[covered][:, covered]
        matrix = contrasts @ (contrasts @ covariance.matrices[-1]).T
        factors = covariance.term_errors / np.sqrt(np.maximum(matrix.diagonal(), 1e-300))
        matrix *= np.outer(factors, factors)
        return np.pad((matrix + matrix.T) / 2, (0, 1), constant_values=np.nan)[np.ix_(places, places)]

    def row(self, feature: int, output: int = 0, name: str | None = None) -> Row:
        from scipy.special import stdtr, stdtrit

        name, place = name or self.model.preparation.feature_name(feature), int(self._places[feature])
        row = Row(name, float(self._coef[output, feature]), output=self._output(output), place=place)
        if place < 0 or math.isnan(error := float(self.covariance.term_errors[place])):
            return row
        degrees = self.covariance.degrees[place]
        reach = float(stdtrit(degrees, 0.975)) * error
        p_value = 2 * float(stdtr(degrees, -abs(row.coef) / error)) if error else math.nan
        low, high = sorted([row.coef, row.coef - float(self._biases[feature])])
        return row._replace(std_error=error, low=low - reach, high=high + reach, p_value=p_value)

    def _output(self, output: int) -> str | None:
        return self.model.class_names[output] if self.model.coef.ndim == 2 else None

    def _intercepts(self) -> list[Row]:
        if self.model.preparation.absorbed.any():
            return []
        rows = (self.row(self.model.preparation.features, k, "intercept") for k in range(len(self._coef)))
        return [row for row in rows if row.coef or row.std_error > 0]

    def rows(self, baselines: bool) -> Iterator[Row]:
        yield from self._intercepts()
        design = self.model.preparation
        for term, features in design.spans:
            yield from self._of_term(term, features.start, baselines)
        if not design.spans:
            yield from itertools.starmap(self.row, np.ndindex(design.features, len(self._coef)))

    def _of_term(self, term: Term, first: int, baselines: bool) -> Iterator[Row]:
        if term.is_curve:
            test = wald_test(self.covariance, first + np.arange(term.unlisted))
            edf = self.model.inference.edf.get(term.title, math.nan)
            yield Row(term.title, p_value=test.p_value if test else math.nan, edf=edf)
        for feature in term.listed():
            name = term.feature_name(feature)
            if feature != BASELINE:
                yield from (self.row(first + feature, output, name) for output in range(len(self._coef)))
            elif baselines:
                yield Row(name)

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
            aligned(list(_facts(self.model).items()), 2),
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
        rest = ~design.unlisted
        if rest.sum() * len(self._coef) <= MOST_PRINTED:
            return list(self.rows(baselines=True)), []
        rows = self._intercepts()[:LARGEST_PRINTED]
        narrow = [(term, own) for term, own in design.spans if rest[own].sum() <= LARGEST_PRINTED]
        if sum(rest[own].sum() for _, own in narrow) * len(self._coef) > MOST_PRINTED:
            narrow = [(term, own) for term, own in design.spans if term.is_curve]
        for term, own in narrow:
            rows += self._of_term(term, own.start, baselines=True)
            rest[own] = False
        largest = self.largest(LARGEST_PRINTED, rest)
        others = f"the other {np.count_nonzero(rest) * len(self._coef) - len(largest):,} coefficients"
        if len(largest) < np.count_nonzero(coef[..., rest]):
            listed = "--csv" if on_command_line.get() else "to_dict()"
            line = f"{others} are smaller, as standardised, than the last one here; {listed} has them all"
        else:
            line = f"{others} are 0"
        return rows + list(itertools.starmap(self.row, largest)), [line]

    def remarks(self) -> list[str]:
        """What stands below the table."""
        found = self.model.inference
        figures = {"residual deviance": found.deviance, "dispersion": found.dispersion, "AIC": found.aic}
        if isinstance(loss := self.model.loss, NegativeBinomial):
            figures |= {"dispersion": None, "dispersion alpha": loss.alpha}
        known = ", ".join(f"{name} {value:,.7g}" for name, value in figures.items() if value is not None)
        variances = ", ".join(f"{name} {figure(value)}" for name, value in self.model.variances.items())
        return [
            line
            for line in (known, variances and f"variances: {variances}", self._basis(), *found.remarks)
            if line
        ]

    def _basis(self) -> str:
        """What the errors and intervals rest on."""
        found, kind, degrees = self.model.inference, self.covariance.kind, self.covariance.degrees
        if not found.errors:
            return ""
        line = f"standard errors: {ERROR_KINDS[kind]}"
        if kind == "cluster" and found.clusters:
            line += f", of {found.clusters:,} clusters"
        if kind == "larger" and self.model.loss.link != "identity":
            line += ", as the target is overdispersed or is no count"
        if self.model.variances:
            line += "; t with Satterthwaite's degrees of freedom"
        elif np.isfinite(degrees).all():
            line += f"; t with {round(degrees.max(), 1):,.15g} degrees of freedom"
        return line

    def _table(self, rows: list[Row]) -> str:
        columns: dict[str, Callable[[Row], str]] = {"term": lambda row: row.term}
        if self.model.coef.ndim == 2:
            columns["class"] = lambda row: row.output or ""
        words, has_errors = len(columns), bool(self.model.inference.errors)
        columns["coef"] = _coefficient
        if has_errors:
            columns["std error"] = lambda row: figure(row.std_error)
            columns["95% low"] = lambda row: figure(row.low)
            columns["95% high"] = lambda row: figure(row.high)
            columns["p"] = lambda row: figure(row.p_value, ".2g")
        if self.model.loss.link != "identity":
            columns["exp(coef)"] = lambda row: ratio(row.coef)
            if has_errors:
                columns["exp(low)"] = lambda row: ratio(row.low)
                columns["exp(high)"] = lambda row: ratio(row.high)
        return aligned([list(columns), *([cell(row) for cell in columns.values()] for row in rows)], words)


def _coefficient(row: Row) -> str:
    if row.edf is not None:
        return "curve" if math.isnan(row.edf) else f"edf {row.edf:.3g}"
    return "baseline" if math.isnan(row.coef) else figure(row.coef, "#.6g")


def figure(number: float, style: str = "#.4g") -> str:
    return "" if math.isnan(number) else f"{number:{style}}".removesuffix(".") if number else "0"


def ratio(coef: float) -> str:
    """exp(coef), with enough digits to show how far from 1 it is."""
    zeros = int(np.clip(-math.log10(abs(coef)), 0, 8)) if abs(coef) > 0 else 0
    with np.errstate(over="ignore"):
        return figure(float(np.exp(coef)), f"#.{4 + zeros}g")


def aligned(lines: Sequence[Sequence[str]], words: int) -> str:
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
