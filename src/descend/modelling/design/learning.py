"""Decide, from the columns' summaries alone, what each column is and how it becomes features."""

import collections
import itertools
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from descend.files.flags import flag, option_name
from descend.files.tables.spelling import DATE, ColumnFormat, Locale, as_date, century_around
from descend.files.wording import Faults
from descend.modelling.design.categories import Categories
from descend.modelling.design.interactions import Interaction
from descend.modelling.design.kinds import (
    FEW_CATEGORIES,
    is_empty,
    is_identifier,
    is_numeric,
    is_quantity,
    matches_case,
)
from descend.modelling.design.numeric import Numeric
from descend.modelling.design.recipe import Recipe
from descend.modelling.design.row_numbers import numbers_the_rows
from descend.modelling.design.splines import FEW_FUNCTIONS, Spline
from descend.modelling.design.summary import Summary
from descend.modelling.design.table import TableDesign
from descend.modelling.design.term import MOST_FEATURES, Encoder, TermSpec

MAX_CATEGORIES = 20_000_000
MAX_PRODUCTS = 500_000
# Of all curves together. With a function for each row, REML often ends at a fit that leaves no noise.
FUNCTIONS_PER_ROW = 0.75
FEWEST_FUNCTIONS = 5  # of one curve, for a wave


class Choices(NamedTuple):
    """Beside the design, the columns for each reason."""

    design: TableDesign
    left_out: dict[str, list[str]]
    shrunk: dict[str, list[str]]  # in the default model


def learn_design(summaries: Mapping[str, Summary], recipe: Recipe) -> Choices:
    encoders: list[Encoder] = []
    left_out, shrunk = (collections.defaultdict[str, list[str]](list) for _ in range(2))
    target, faults, contrast = summaries[recipe.roles.target], Faults(), None
    # Without a penalty, a full set of indicators would repeat the intercept, or the set before it.
    has_constant = recipe.intercept
    for spec in recipe.terms:
        name, summary = spec.column, summaries[spec.column]
        if isinstance(kind := _kind(spec, summary, recipe), str):
            left_out[kind].append(name)
            continue
        is_free = spec.unpenalised or recipe.default_penalty
        if is_free and not spec.unpenalised and (reason := kind.why_shrunk(summary, target)):
            shrunk[reason].append(name)
            is_free = False
        with faults.noting():
            encoder = kind.learn(replace(spec, baseline=is_free and has_constant), summary)
            if isinstance(encoder, str):
                left_out[encoder].append(name)
                continue
            encoders.append(encoder)
            if is_free and kind.sums_to_one and not has_constant:
                has_constant = True
                if name in itertools.chain(*recipe.interactions):
                    contrast = kind.learn(replace(spec, baseline=True), summary)
    faults.check()
    encoders = _with_fewer_functions(encoders, target.count)
    _check_categories(encoders)
    _check_interactions(recipe.interactions, encoders, left_out)

    match_case = recipe.match_case or matches_case(target)
    labels = [] if is_numeric(target) else list(target.categories(match_case))
    numeric = [*recipe.roles.names, *(encoder.column for encoder in encoders if not encoder.reads_text)]
    design = TableDesign(
        recipe.columns,
        recipe.has_header,
        usual_locale(summaries, recipe.locale),
        recipe.roles,
        labels,
        encoders,
        {name: own for name in numeric if (own := _format(summaries[name])) != ColumnFormat()},
        match_case,
        rates=recipe.rates,
        interactions=recipe.interactions,
        literal=True,
        contrast=contrast if isinstance(contrast, Encoder) else None,
    )
    return Choices(design, left_out, shrunk)


def _kind(spec: TermSpec, summary: Summary, recipe: Recipe) -> type[Encoder] | str:
    """Of the column's term, or why it has none."""
    if is_empty(summary) and not (spec.kind is Categories and summary.spellings):
        return "as empty"
    if spec.kind is Spline and len(summary.distribution) == 1:
        return Numeric if summary.missing else "as constant"
    if spec.kind:
        return spec.kind
    has_name, is_alone = spec.column not in recipe.unnamed, len(recipe.terms) == 1
    if not spec.named and numbers_the_rows(spec.column, summary, has_name, is_alone):
        return f"as row numbers ({flag('numeric')} keeps them)"
    if is_quantity(summary):
        return Spline if spec.smooth and Spline.suits(summary) else Numeric
    are_groups = len(summary.spellings) <= FEW_CATEGORIES and summary.count >= 2 * summary.rows
    if is_identifier(summary) and not are_groups:
        return f"as identifiers or free text ({flag('categorical')} or {flag('text')} keeps them)"
    return Categories


def _with_fewer_functions(encoders: list[Encoder], rows: float) -> list[Encoder]:
    """Where the curves are many, or the rows few."""
    curves = max(sum(isinstance(own, Spline) for own in encoders), 1)
    borne = max(int(FUNCTIONS_PER_ROW * rows / curves), FEWEST_FUNCTIONS)
    # REML costs the cube of their number, and other terms need room among those with standard errors.
    affordable = max(MOST_FEATURES // 2 // curves, FEW_FUNCTIONS)
    return [own.smoothest(min(borne, affordable)) if isinstance(own, Spline) else own for own in encoders]


def usual_locale(summaries: Mapping[str, Summary], given: Locale) -> Locale:
    """For a column whose training cells showed no format. A decimal point goes without saying."""
    shown = {summary.format for summary in summaries.values() if not summary.guessed}
    orders = {form.dates for form in shown} - {""}
    decimal = given.decimal or ("," if any(form.decimal == "," for form in shown) else "")
    return Locale(decimal, given.dates or (orders.pop() if len(orders) == 1 else ""), given.missing)


def _format(summary: Summary) -> ColumnFormat:
    """A column of full dates settles the century of later two-digit years too."""
    if summary.unit == DATE and (first := as_date(summary.smallest)) and (last := as_date(summary.largest)):
        return summary.format | ColumnFormat(first_year=century_around(first.year, last.year))
    return summary.format | ColumnFormat(largest_share=summary.largest_share)


def _check_categories(encoders: list[Encoder]) -> None:
    sizes = {encoder.column: len(encoder.levels) for encoder in encoders if isinstance(encoder, Categories)}
    if (count := sum(sizes.values())) > MAX_CATEGORIES:
        most = max(sizes, key=sizes.__getitem__)
        raise ValueError(
            f"the table has {count:,} categories, above the limit of {MAX_CATEGORIES:,}; "
            f"{flag('drop', most)}, which has {sizes[most]:,}"
        )


def _check_interactions(
    pairs: list[tuple[str, str]], encoders: list[Encoder], left_out: Mapping[str, list[str]]
) -> None:
    reasons = {name: why for why, names in left_out.items() for name in names}
    factors = {encoder.column: encoder for encoder in encoders}
    for name in itertools.chain(*pairs):
        if name in reasons:
            raise ValueError(f"{option_name('interact')}: {name!r} is left out, {reasons[name]}")
    if (count := sum(Interaction.of(factors[a], factors[b]).features for a, b in pairs)) > MAX_PRODUCTS:
        raise ValueError(f"{flag('interact')} gives {count:,} features, above the limit of {MAX_PRODUCTS:,}")
