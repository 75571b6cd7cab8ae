"""The values at which a column's effects are shown, with their weights and their baseline."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from descend.files.examples import Places
from descend.files.tables.column import Column
from descend.files.tables.spelling import DATE, value_text
from descend.files.tables.table import Table
from descend.files.wording import label_text, listing, natural_key
from descend.modelling.design.bins import Bins
from descend.modelling.design.categories import Categories, positions_among
from descend.modelling.design.matrix import expanded, feature_matrix
from descend.modelling.design.numeric import Numeric, given_number
from descend.modelling.design.splines import Spline
from descend.modelling.design.table import TableDesign
from descend.modelling.design.term import MISSING_NAME, Encoder
from descend.modelling.predictor import Predictor
from descend.modelling.weights import POINTS, pooled


@dataclass(frozen=True, eq=False)
class Axis:
    encoder: Encoder
    values: list[Any]  # as users read them
    cells: Column | None  # as the encoder reads them. Without these, each value is one of its features
    weights: np.ndarray
    baseline: Column | np.ndarray  # one cell, or the encoder's features there
    baseline_name: str

    @property
    def numbers(self) -> np.ndarray | None:
        """Unless the values are levels."""
        return self.cells.values if self.cells and isinstance(self.encoder, Numeric | Spline) else None

    @property
    def is_centred(self) -> bool:
        """Whether it is a curve that is measured from its average."""
        return self.numbers is not None and not isinstance(self.baseline, Column)

    def take(self, kept: np.ndarray) -> Self:
        values, cells = [self.values[k] for k in kept], self.cells and self.cells.take(kept)
        return replace(self, values=values, cells=cells, weights=self.weights[kept])

    def baseline_row(self, factor: Encoder) -> sp.csr_array:
        """The features of the encoder, or of what stands for it in an interaction."""
        if isinstance(self.baseline, Column):
            return _encoded(factor, self.baseline)
        return sp.csr_array(self.baseline[None, : factor.features])

    def changes(self, factor: Encoder) -> sp.csr_array:
        """Of those features, from the baseline to each value."""
        if self.cells is None:
            return sp.eye_array(factor.features, format="csr")
        return _encoded(factor, self.cells) - self.baseline_row(factor)[np.zeros(len(self.values), int)]


def _encoded(encoder: Encoder, cells: Column) -> sp.csr_array:
    table = Table({encoder.column: cells}, Places("at", range(len(cells.by_row(cells.values)))))
    return sp.csr_array(expanded(feature_matrix([encoder], table, [])))


def position_of(model: Predictor, column: Any, pairs: bool = False) -> int:
    """Among the model's terms. With `pairs`, an interaction goes by its name, as in "a:b"."""
    design = model.preparation
    if not isinstance(design, TableDesign):
        raise ValueError("a model of a LIBSVM file has no named columns; its summary has each feature")
    names = [term.name for term in (design.terms if pairs else design.encoders)]
    name = str(column)
    if isinstance(column, int | np.integer) and not design.has_header and 0 <= column < len(design.columns):
        name = design.columns[column]  # as `fit` takes a frame's labels 0, 1 and so on
    if pairs:
        name = next((":".join(own) for own in design.interactions if ":".join(own[::-1]) == name), name)
    if len(alike := [own for own in names if own.casefold() == name.casefold()]) == 1:
        name = alike[0]
    if name not in names:
        close = difflib.get_close_matches(name, names, n=1)
        hint = f"did you mean {close[0]!r}?" if close else f"it has {listing(names, 20)}"
        raise ValueError(f"the model has no term for {name!r}; {hint}")
    return names.index(name)


def axis_of(model: Predictor, column: Any, at: Iterable[Any] | None) -> Axis:
    position = position_of(model, column)
    encoder, features = model.preparation.spans[position]
    assert isinstance(encoder, Encoder)
    # Of the encoder's features, and then of all rows.
    totals = np.full(encoder.features + 1, np.nan)
    if model.totals is not None:
        totals = np.append(model.totals[features], model.totals[-1])
    at = at.ravel() if isinstance(at, np.ndarray) else at
    given = None if at is None else list(at) if isinstance(at, Iterable) and not isinstance(at, str) else [at]
    if isinstance(encoder, Numeric | Spline):
        return _of_numbers(encoder, given, totals, model.histograms[model.histograms[:, 0] == position, 1:])
    if isinstance(encoder, Categories):
        return _of_categories(encoder, given, totals, bool(model.intercept.any()))
    if isinstance(encoder, Bins):
        return _of_bins(encoder, given, totals)
    if given:
        raise ValueError(f"at is for numbers, curves, bins and categories, which {encoder.column!r} is not")
    names = [encoder.feature_name(k) for k in range(encoder.features)]
    return Axis(encoder, names, None, totals[:-1], np.zeros(encoder.features), "0")


def _of_categories(encoder: Categories, at: list[Any] | None, totals: np.ndarray, intercept: bool) -> Axis:
    """Levels that are shrunk towards 0 are measured from there, unless one is the reference."""
    known = encoder.known
    cells = Column(np.full(len(known), np.nan), texts=known, codes=np.arange(len(known)))
    names = [level or MISSING_NAME for level in known]
    weights = _level_weights(encoder, cells, totals)
    typical = "the average level" if encoder.absorbed else "a typical level" if intercept else "0"
    axis = Axis(encoder, names, cells, weights, np.zeros(encoder.features), typical)
    reference = encoder.baseline if encoder.reference is None else encoder.reference
    if reference is not None:
        baseline = cells.take(np.array([known.index(reference)]))
        axis = replace(axis, baseline=baseline, baseline_name=reference or MISSING_NAME)
    if at is None:
        by_name = sorted(range(len(known)), key=lambda k: (not known[k], natural_key(known[k])))
        return axis.take(np.array(encoder.listed() or by_name) % len(known))
    texts = ["" if _is_missing(value) else label_text(value) for value in at]
    kept = positions_among(known, texts, encoder.match_case)
    if (kept < 0).any():
        wrong = at[int(kept.argmin())]
        raise ValueError(f"{encoder.column!r} has no level {wrong!r}; it has {listing(names, 20)}")
    return axis.take(kept)


def _of_bins(encoder: Bins, at: list[Any] | None, totals: np.ndarray) -> Axis:
    """A bin goes by its name, or by a number in it."""
    names = [encoder.feature_name(k) for k in encoder.listed()]
    cells = Column(np.array([-np.inf, *encoder.edges, np.nan][: len(names)]), encoder.unit)
    baseline, weights = cells.take(np.array([encoder.reference])), _level_weights(encoder, cells, totals)
    axis = Axis(encoder, names, cells, weights, baseline, names[encoder.reference])
    if at is None:
        return axis
    numbers = [cells.values[names.index(own)] if own in names else _number(encoder, own) for own in at]
    kept = np.searchsorted(cells.values, numbers, side="right") - 1
    values = [float(own) if np.asarray(own).dtype.kind in "iuf" else str(own) for own in at]
    return replace(axis.take(kept), values=values)


def _level_weights(encoder: Encoder, cells: Column, totals: np.ndarray) -> np.ndarray:
    """From the features' totals, as each feature marks a level or, if they are monotone, a step."""
    from scipy.sparse.linalg import spsolve

    rows = _encoded(encoder, cells)
    has_feature, weights = (rows != 0).sum(axis=1) > 0, np.full(rows.shape[0], np.nan)
    if totals[-1] > 0 and has_feature.sum() == encoder.features:
        weights[has_feature] = spsolve(sp.csc_array(rows[has_feature].T), totals[:-1])
        weights[~has_feature] = totals[-1] - weights[has_feature].sum()
        weights = np.maximum(weights, 0.0).round(9 - int(np.log10(totals[-1])))  # whole counts stay whole
    return weights


@np.errstate(all="ignore")
def _of_numbers(
    encoder: Numeric | Spline, at: list[Any] | None, totals: np.ndarray, histogram: np.ndarray
) -> Axis:
    points, masses = histogram.T
    if at is not None:
        numbers = np.array([_number(encoder, value) for value in at])
    elif len(points):
        numbers = np.append(points, [np.nan] * encoder.flagged)
    elif isinstance(encoder, Spline):
        numbers = np.append(np.linspace(*encoder.training_range, POINTS), [np.nan] * encoder.flagged)
    else:
        numbers = np.append(encoder.fill + encoder.scale * np.arange(-2, 3), [np.nan] * encoder.flagged)
    missing = totals[-2] if encoder.flagged else 0.0
    present, weights = ~np.isnan(numbers), np.full(len(numbers), missing)
    if present.any():
        weights[present] = pooled(points, masses, numbers[present]) * ((totals[-1] - missing) / masses.sum())

    reference = encoder.reference if isinstance(encoder, Spline) else None
    value = encoder.fill if reference is None else reference
    baseline: Any = Column(np.array([value]), encoder.unit)
    name = value_text(float(f"{np.exp(value) if encoder.logged else value:.6g}"), encoder.unit)
    if isinstance(encoder, Spline) and reference is None and totals[-1] > 0:
        # From any one value, the whole curve would share that value's bias, and bands would often miss.
        baseline, name = totals[:-1] / totals[-1], "its average effect"
        baseline[encoder.functions :] = 0.0
    elif reference is None:
        name = f"its {'geometric ' * encoder.logged}mean, {name}"

    values: list[Any] = (np.exp(numbers) if encoder.logged else numbers).tolist()
    if encoder.logged:
        values = [float(f"{own:.14g}") for own in values]
    elif encoder.unit == DATE:
        values = [MISSING_NAME if np.isnan(own) else value_text(own, DATE) for own in values]
    return Axis(encoder, values, Column(numbers, encoder.unit), weights, baseline, name)


def _is_missing(value: Any) -> bool:
    return str(value) in ("None", "nan", "NaT", "<NA>", MISSING_NAME)


def _number(encoder: Numeric | Spline | Bins, value: Any) -> float:
    """As the encoder reads it."""
    if encoder.flagged and _is_missing(value):
        return np.nan
    if isinstance(value, np.timedelta64):
        value = value / np.timedelta64(1, "s")
    logged = getattr(encoder, "logged", False)
    number = given_number(str(value + 0 if isinstance(value, bool | np.bool_) else value))
    if not (0 if logged else -np.inf) < number < np.inf:
        raise ValueError(f"at has {value!r}, which is no value of {encoder.column!r}")
    return float(np.log(number)) if logged else number
