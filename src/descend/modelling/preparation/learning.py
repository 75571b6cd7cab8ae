"""Decide, from the columns' summaries alone, what each column is and how it becomes features."""

import collections
import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from descend.files.tables.spelling import DATE, Habits, Spelling, as_date, century_around, value_text
from descend.files.wording import Faults
from descend.modelling.preparation.encoders import Bins, Categories, Numeric
from descend.modelling.preparation.interactions import Factor
from descend.modelling.preparation.kinds import (
    FEW_CATEGORIES,
    is_empty,
    is_identifier,
    is_numeric,
    is_quantity,
    matches_case,
)
from descend.modelling.preparation.row_numbers import NAMES_AN_IDENTIFIER, numbers_the_rows
from descend.modelling.preparation.splines import Spline
from descend.modelling.preparation.summary import Summary
from descend.modelling.preparation.table import Encoder, Roles, TablePreparation
from descend.modelling.preparation.thinness import FEW_LEVELS, thin_columns
from descend.modelling.preparation.words import Words

MAX_CATEGORIES = 500_000
MAX_CATEGORY_BYTES = 2**24


@dataclass(frozen=True)
class Recipe:
    """What the user asked for and the file declares, with every column by its name."""

    columns: list[str]
    has_header: bool
    roles: Roles
    spelling: Spelling = field(default_factory=Spelling)
    categorical: frozenset[str] = frozenset()
    bins: Mapping[str, list[float]] = field(default_factory=dict)
    unnamed: frozenset[str] = frozenset()
    categorical_target: bool = False
    match_case: bool = False
    standardize: bool = True
    intercept: bool = True
    unpenalised: frozenset[str] = frozenset()
    rates: bool = False  # see `TablePreparation`
    logged: frozenset[str] = frozenset()
    splines: frozenset[str] = frozenset()
    texts: frozenset[str] = frozenset()
    interactions: list[tuple[str, str]] = field(default_factory=list)
    keys: Mapping[str, str] = field(default_factory=dict)  # the column of each of `KEYS` that is given
    numeric: frozenset[str] = frozenset()  # never taken for row numbers
    default_penalty: bool = False  # then only the `thin` categories lack a baseline
    repeats: tuple[str, ...] = ()  # the columns whose product says how many rows each stands for
    thin: frozenset[str] = frozenset()


def with_thin_columns(summaries: Mapping[str, Summary], recipe: Recipe) -> Recipe:
    others = {*recipe.roles.names, *recipe.texts, *recipe.bins, *recipe.splines, *recipe.unpenalised}
    wordy = {
        name: summary
        for name, summary in summaries.items()
        if name not in others
        and len(summary.spellings) > FEW_LEVELS
        and (name in recipe.categorical or not is_quantity(summary))
    }
    return replace(recipe, thin=thin_columns(wordy, summaries[recipe.roles.target]))


def learn_preparation(
    summaries: Mapping[str, Summary], recipe: Recipe
) -> tuple[TablePreparation, dict[str, list[str]]]:
    """The preparation, and the columns that are left out for each reason."""
    encoders: list[Encoder] = []
    left_out: dict[str, list[str]] = collections.defaultdict(list)
    # Without a penalty, a full set of indicators would repeat the intercept, or the set before it.
    repeats, roles, faults = recipe.intercept, recipe.roles.names, Faults()
    contrast = None
    features = [name for name in summaries if name not in roles]
    if (
        len(features) == 1
        and features[0] not in recipe.unnamed
        and not NAMES_AN_IDENTIFIER.search(features[0])
    ):
        recipe = replace(recipe, numeric=frozenset(features))  # a line through 1, 2, 3 is what was asked for
    for name, summary in summaries.items():
        if name in roles:
            continue
        with faults.noting():
            free = name in recipe.unpenalised or (recipe.default_penalty and name not in recipe.thin)
            encoder = _encoder(name, summary, recipe, free, baseline=repeats and free)
            if isinstance(encoder, str):
                left_out[encoder].append(name)
            else:
                encoders.append(encoder)
                if free and not (repeats or isinstance(encoder, Numeric | Words)):
                    repeats, contrast = True, _contrast(name, summary, recipe)
    faults.check()
    _check_categories(encoders)
    _check_interactions(recipe.interactions, encoders, left_out)

    target = summaries[recipe.roles.target]
    match_case = recipe.match_case or matches_case(target)
    labels = [] if is_numeric(target) else list(target.categories(match_case))
    numeric = [
        *roles,
        *(encoder.column for encoder in encoders if not isinstance(encoder, Categories | Words)),
    ]
    habits = {name: own for name in numeric if (own := _habits(summaries[name])) != Habits()}
    spelling = usual_spelling(summaries, recipe.spelling)
    preparation = TablePreparation(
        recipe.columns,
        recipe.has_header,
        spelling,
        recipe.roles,
        labels,
        encoders,
        habits,
        match_case,
        rates=recipe.rates,
        interactions=recipe.interactions,
        literal=True,
        contrast=contrast,
    )
    return preparation, left_out


def _contrast(name: str, summary: Summary, recipe: Recipe) -> Factor | None:
    """The column with a baseline, if it has an interaction."""
    encoder = _encoder(name, summary, recipe, free=True, baseline=True)
    interacts = name in itertools.chain(*recipe.interactions)
    return encoder if interacts and isinstance(encoder, Factor) else None


def usual_spelling(summaries: Mapping[str, Summary], given: Spelling) -> Spelling:
    """For a column whose training cells showed no habit of their own. A decimal point goes without saying."""
    shown = {summary.habits for summary in summaries.values() if not summary.guessed}
    orders = {habits.dates for habits in shown} - {""}
    decimal = given.decimal or ("," if any(habits.decimal == "," for habits in shown) else "")
    return Spelling(decimal, given.dates or (orders.pop() if len(orders) == 1 else ""), given.missing)


def _habits(summary: Summary) -> Habits:
    """A column of full dates settles the century of later two-digit years too."""
    if summary.unit == DATE and (first := as_date(summary.smallest)) and (last := as_date(summary.largest)):
        return summary.habits | Habits(first_year=century_around(first.year, last.year))
    return summary.habits | Habits(largest_share=summary.largest_share)


def _encoder(name: str, summary: Summary, recipe: Recipe, free: bool, baseline: bool) -> Encoder | str:
    """An encoder, or why the column is left out."""
    flagged = summary.missing > 0
    if is_empty(summary) and not (name in recipe.categorical and summary.spellings):
        return "as empty"
    if name in recipe.bins:
        if summary.numbers and not any(
            summary.smallest < edge <= summary.largest for edge in recipe.bins[name]
        ):
            ends = (value_text(end, summary.unit) for end in (summary.smallest, summary.largest))
            raise ValueError(
                f"--bins: {name!r} runs from {' to '.join(ends)}, so all its rows fall in one bin"
            )
        return Bins(name, summary.unit, recipe.bins[name], flagged, baseline)
    if name in recipe.splines:
        return Spline.learn(name, summary, baseline, name in recipe.logged, free)
    if name in recipe.texts:
        return Words.learn(name, summary)
    if name in recipe.categorical:
        return _categories(name, summary, recipe, baseline)
    if name not in recipe.numeric and numbers_the_rows(name, summary, name not in recipe.unnamed):
        return "as row numbers (--numeric keeps them)"
    if is_quantity(summary):
        varies = summary.smallest < summary.largest
        if not (varies or flagged or summary.words) and recipe.intercept:
            return "as constant"
        mean = summary.mean if varies or not summary.numbers else summary.smallest
        # Without an intercept, centring would change the model.
        centre = mean if recipe.standardize and recipe.intercept else 0.0
        scale = summary.deviation if recipe.standardize and varies else 1.0
        return Numeric(name, summary.unit, centre, scale or 1.0, mean, flagged, name in recipe.logged)
    are_groups = len(summary.spellings) <= FEW_CATEGORIES and summary.mass >= 2 * summary.rows
    if is_identifier(summary) and not are_groups:
        return "as identifiers or free text (--categorical or --text keeps them)"
    return _categories(name, summary, recipe, baseline)


def _categories(name: str, summary: Summary, recipe: Recipe, baseline: bool) -> Categories | str:
    match_case = recipe.match_case or matches_case(summary)
    counts = summary.categories(match_case, weighted=True)
    if summary.spellings.total() < summary.rows:
        counts[""] = summary.mass - sum(counts.values())
    if len(counts) == 1 and (recipe.intercept or baseline):
        return "as constant"
    first = (summary.first_level or max(counts, key=counts.__getitem__)) if baseline else None
    return Categories(name, [level for level in counts if level != first], first, match_case)


def _check_categories(encoders: list[Encoder]) -> None:
    levels = {encoder.column: encoder.levels for encoder in encoders if isinstance(encoder, Categories)}
    count, size = sum(map(len, levels.values())), sum(len("".join(own).encode()) for own in levels.values())
    if count > MAX_CATEGORIES or size > MAX_CATEGORY_BYTES:
        most = max(levels, key=lambda name: len(levels[name]))
        raise ValueError(
            f"the table has {count:,} categories, above the limit of {MAX_CATEGORIES:,} or of "
            f"{MAX_CATEGORY_BYTES >> 20} MiB of text; --drop {most!r}, which has {len(levels[most]):,}"
        )


def _check_interactions(
    pairs: list[tuple[str, str]], encoders: list[Encoder], left_out: Mapping[str, list[str]]
) -> None:
    reasons = {name: why for why, names in left_out.items() for name in names}
    features = {encoder.column: encoder.features for encoder in encoders}
    for name in itertools.chain(*pairs):
        if name in reasons:
            raise ValueError(f"--interact: {name!r} is left out, {reasons[name]}")
    if (count := sum(features[a] * features[b] for a, b in pairs)) > MAX_CATEGORIES:
        raise ValueError(f"--interact gives {count:,} features, above the limit of {MAX_CATEGORIES:,}")
