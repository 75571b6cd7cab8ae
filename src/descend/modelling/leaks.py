"""Targets that are given as values, as in `fit(frame, np.log(frame.price))`, may come from a column.

That column would predict them perfectly, and new rows will not have it. It is known by the name that the
targets kept, or by an exact relation that chance cannot explain.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaln

from descend.files.tables.frames import frame_source, some_rows
from descend.files.tables.source import Source
from descend.files.tables.spelling import DATE, Locale
from descend.files.tables.table import read_columns
from descend.modelling.design.kinds import FEW_CATEGORIES
from descend.modelling.design.recipe import locale_of, recipe_for
from descend.modelling.options import Notify, Setup

# So few rows rule out nearly every column, before any is read whole.
PROBED_ROWS = 200
# The logarithms of the odds against chance: for a formula that holds in every row, and for a mere pattern.
FORMULA_ODDS, PATTERN_ODDS = math.log(1e3), math.log(1e6)
# Fewer rows are an example that someone made up, in which exact relations are usual.
FEWEST_ROWS = 21
# Classes lie apart, and were not cut, if the rows between them are this many times sparser than within.
SPARSER = 2.5
RATIO_ROWS, RATIO_COLUMNS = 8, 500  # every pair of columns is tried


class _Values(NamedTuple):
    values: np.ndarray  # for words, a code for each. NaN where missing
    is_number: bool
    is_date: bool


class _Origin(NamedTuple):
    how: str  # stands between "the targets" and the column
    plain: bool


def without_origin(columns: dict[Any, Any], targets_name: Any, setup: Setup, notify: Notify) -> Setup:
    """Drop the column that the targets were plainly made from. One that they may have been is an error.

    `columns` ends with the targets, and `targets_name` is the name that they came with, if any.
    """
    source, locale = frame_source(columns), locale_of(setup)
    recipe = recipe_for(source, setup)
    target, features = recipe.roles.target, [term.column for term in recipe.terms]
    y = _read(source, [target], locale)[target]
    if isinstance(targets_name, str) and targets_name in columns:
        name = source.names[list(columns).index(targets_name)]
        origins = {name: _by_name(_read(source, [name], locale)[name], y)} if name in features else {}
        others = _by_values(columns, source, features, y, locale)
        origins = {other: origin for other, origin in others.items() if origin.plain} | origins
    else:
        origins = _by_values(columns, source, features, y, locale)
    if not origins or len(origins) == len(features):  # the user cannot mean to fit without any column
        return setup

    asked = {term.column for term in recipe.terms if term.named}
    plain = [name for name, origin in origins.items() if origin.plain and name not in asked]
    if not plain:
        name, origin = next(iter(origins.items()))
        label = list(columns)[source.names.index(name)]
        raise ValueError(
            f"the targets {origin.how} the column {label!r}. If they were made from it, leave it out with "
            f"drop=[{label!r}]; if it is a true feature, add the targets to the frame and give their name"
        )
    for name in plain:
        notify(
            f"left out {name!r}, as the targets {origins[name].how} it; "
            "to keep it, add the targets to the frame and give their name"
        )
    return replace(setup, drop=[*(setup.drop or ()), *plain])


def _read(source: Source, names: Iterable[str], locale: Locale) -> dict[str, _Values]:
    positions, found = {name: k for k, name in enumerate(source.names)}, {}
    table = read_columns(source, {name: positions[name] for name in names}, (), locale, Locale(), {})
    for name, column in table.columns.items():
        values, is_number = column.values, not column.is_word.any()
        if not is_number:
            values = np.where(column.is_missing, np.nan, np.unique(column.texts, return_inverse=True)[1])
        found[name] = _Values(column.by_row(values), is_number, column.unit == DATE)
    return found


def _by_name(x: _Values, y: _Values) -> _Origin:
    """The name alone is not plain: `price.shift(-1)` and `2 * x + noise` keep it, as `price / areas` does."""
    if _follows(x, y):
        return _Origin("have the name and follow the values of", True)
    return _Origin("have the name, but not the values, of", False)


def _by_values(
    columns: dict[Any, Any], source: Source, features: list[str], y: _Values, locale: Locale
) -> dict[str, _Origin]:
    rows = _probed_rows(y.values)
    if len(rows) < 2:
        return {}
    probe = _read(frame_source(some_rows(columns, rows)), source.names[:-1], locale)
    y_probe = y._replace(values=y.values[rows])
    suspects = _read(source, [name for name in features if _follows(probe[name], y_probe)], locale)
    found = {name: origin for name, x in suspects.items() if (origin := _relation(x, y, len(features)))}
    if not source.has_header:  # a matrix beside its targets is meant as features, and is often simulated
        return {name: origin for name, origin in found.items() if origin.plain}
    if found or len(y.values) < FEWEST_ROWS:
        return found
    return {name: origin for name, origin in _ratios(probe, y_probe).items() if name in features}


def _probed_rows(y: np.ndarray) -> np.ndarray:
    """Spread over the rows, and over the different targets, so that rare ones are among them."""
    present = np.flatnonzero(~np.isnan(y))
    firsts = present[np.unique(y[present], return_index=True)[1]]
    return np.union1d(*(own[:: 1 + 2 * len(own) // PROBED_ROWS] for own in (present, firsts)))


def _in_order(x: _Values, y: _Values) -> tuple[np.ndarray, np.ndarray]:
    """The rows that have both, by rising x."""
    rows = np.flatnonzero(~np.isnan(x.values) & ~np.isnan(y.values))
    rows = rows[np.argsort(x.values[rows])]
    return x.values[rows], y.values[rows]


def _follows(x: _Values, y: _Values) -> bool:
    """Whether y is a function of x that is simple: of levels, monotone, or constant on ranges."""
    xs, ys = _in_order(x, y)
    steps, changes = xs[1:] != xs[:-1], ys[1:] != ys[:-1]
    if (changes & ~steps).any():
        return False
    return (
        not x.is_number
        or steps.sum() < min(FEW_CATEGORIES, len(xs) / 2)
        or _is_monotone(ys)
        or _has_ranges(ys)
    )


def _is_monotone(ys: np.ndarray) -> bool:
    return bool((ys[1:] >= ys[:-1]).all() or (ys[1:] <= ys[:-1]).all())


def _has_ranges(ys: np.ndarray) -> bool:
    """Each of a few values fills one range, but for one that may fill both ends."""
    classes, runs = len(np.unique(ys)), 1 + np.count_nonzero(ys[1:] != ys[:-1])
    return classes <= len(ys) / 2 and runs <= classes + (ys[0] == ys[-1])


def _relation(x: _Values, y: _Values, columns: int) -> _Origin | None:
    """Chance has a try with each of the `columns`."""
    if not _follows(x, y):
        return None
    xs, ys = _in_order(x, y)
    rows, levels, counts = len(xs), len(np.unique(xs)), np.unique(ys, return_counts=True)[1]
    if len(counts) < 2:
        return None
    odds = gammaln(rows + 1) - gammaln(counts + 1).sum()  # against any one order of the targets
    if x.is_number and y.is_number and odds > FORMULA_ODDS:
        if np.allclose(xs, ys, rtol=1e-6, atol=0):
            return _Origin("are a copy of", True)
        if len(counts) > 3 and not _is_linear(xs, ys) and (how := _formula(xs, ys)):
            return _Origin(how, True)
    if rows < FEWEST_ROWS or _is_a_clock(x):
        return None

    needed = PATTERN_ODDS + math.log(columns)
    by_levels = odds * (1 - levels / rows) > needed  # the first row of each level proves nothing
    measures = x.is_number and y.is_number and len(counts) > 2
    if by_levels and levels == len(counts) and not measures:
        return _Origin("are other labels for", True)
    if measures and len(counts) > min(FEW_CATEGORIES, levels - 1) and _is_monotone(ys):
        return _Origin("rise or fall exactly with", False) if odds > needed else None
    if x.is_number and _has_ranges(ys):
        cut_odds = odds - gammaln(len(counts) + 1) - math.log(rows) * (ys[0] == ys[-1])
        are_cut = cut_odds > needed and not _lie_apart(xs, ys)
        return _Origin("change exactly at thresholds of", False) if are_cut else None
    is_by_level = by_levels and levels <= FEW_CATEGORIES
    return _Origin("are the same within each level of", False) if is_by_level else None


@np.errstate(all="ignore")
def _formula(xs: np.ndarray, ys: np.ndarray) -> str:
    """The usual ways to make a skewed target even, in any unit."""
    for how, values in (
        ("are the logarithm of", np.log(xs)),
        ("are the logarithm of 1 plus", np.log1p(xs)),
        ("are the root of", np.sqrt(xs)),
        ("are the ranks of", _ranks(xs)),
    ):
        if _is_linear(values, ys):
            return how
    return ""


def _ranks(xs: np.ndarray) -> np.ndarray:
    """Of sorted values. Equal ones share the middle of their ranks."""
    return (np.searchsorted(xs, xs, "left") + np.searchsorted(xs, xs, "right")) / 2


@np.errstate(all="ignore")
def _is_linear(xs: np.ndarray, ys: np.ndarray) -> bool:
    """To the digits of float32."""
    along, up = ((own - own[0]) / (own[-1] - own[0]) for own in (xs, ys))
    return bool((np.abs(along - up) < 1e-5).all())


def _is_a_clock(x: _Values) -> bool:
    """Dates or even steps, in order. Targets that grow with time, or sorted classes, follow those anyway."""
    distinct = np.unique(x.values)
    evenly = _is_linear(np.arange(len(distinct)), distinct) and len(distinct) > len(x.values) / 2
    return x.is_number and _is_monotone(x.values) and (x.is_date or evenly)


def _lie_apart(xs: np.ndarray, ys: np.ndarray) -> bool:
    """A threshold cuts where rows are about as dense as in the sparser class. Real classes leave a valley."""
    ranks, starts = _ranks(xs), 1 + np.flatnonzero(ys[1:] != ys[:-1])

    def spacing(first: int, last: int) -> float:
        return (xs[last] - xs[first]) / (ranks[last] - ranks[first] or 1)

    edges = [0, *starts.tolist(), len(xs)]
    for first, cut, end in zip(edges, edges[1:], edges[2:], strict=False):
        within = 0.0
        for start, stop in ((first, cut), (cut, end)):
            quarter = (stop - start) // 4
            within = max(within, spacing(start + quarter, stop - 1 - quarter) or spacing(start, stop - 1))
        reach = max(math.isqrt(min(cut - first, end - cut)) // 2, 1)  # one gap alone is too random
        if spacing(cut - reach, cut + reach - 1) <= SPARSER * within:
            return False
    return True


@np.errstate(all="ignore")
def _ratios(probe: Mapping[str, _Values], y: _Values) -> dict[str, _Origin]:
    """The numerator, if the targets are one column over another."""
    names = [name for name, x in probe.items() if x.is_number]
    distinct, rows = np.unique(y.values, return_index=True)
    rows = rows[distinct != 0]
    if not (y.is_number and len(rows) >= RATIO_ROWS and 0 < len(names) <= RATIO_COLUMNS):
        return {}
    rows = rows[:: len(rows) // RATIO_ROWS]
    X = np.array([probe[name].values[rows] for name in names])
    return {
        name: _Origin(f"are, but for a division by {names[equal.argmax()]!r},", False)
        for name, numerator in zip(names, X, strict=True)
        if (equal := np.isclose(numerator / X, y.values[rows], rtol=1e-6, atol=0).all(axis=1)).any()
    }
