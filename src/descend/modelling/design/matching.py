"""New columns and cells in the terms of training, where two sources write one thing in two ways."""

import math
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from descend.files.tables.column import Column
from descend.files.tables.source import Source
from descend.files.tables.spelling import LARGEST_RATIO, MISSING, ColumnFormat, are_among, category_key
from descend.files.wording import label_text, listing
from descend.modelling.design.categories import positions_among

AS_DIGITS = {"false": "0", "true": "1"}
AS_BOOLEANS = {digit: word for word, digit in AS_DIGITS.items()}
# New rows may pass the largest share of training by this factor. A lost % sign gives a factor of 100.
HEADROOM = 2


def find_columns(
    source: Source,
    columns: list[str],
    had_header: bool,
    target: str,
    wanted: list[str],
    optional: Collection[str | None] = (),
) -> dict[str, int]:
    """The position of each `wanted` one among the `columns` of training, in a source that may differ."""
    positions = _by_name(source, columns)
    if not (source.has_header and (had_header or positions)):
        positions = _by_position(source, columns, target)
        if had_header or source.has_header:
            source.notices.append("the columns are matched by position, for want of names")
    if absent := [name for name in wanted if name not in positions and name not in optional]:
        taken = set(positions.values())
        unknown = [own for k, own in enumerate(source.names) if k not in taken]
        hint = f"; {source.suggestion(absent[0], unknown)}" if unknown else ""
        names = listing([repr(name) for name in absent], 20)
        raise ValueError(f"{source.places.path} has no column {names}, which the model needs{hint}")
    return {name: positions[name] for name in wanted if name in positions}


def _by_name(source: Source, columns: list[str]) -> dict[str, int]:
    exact = {name: k for k, name in enumerate(source.names)}
    named = {name: exact[name] if name in exact else source.position(name) for name in columns}
    # A column is not matched in another letter case if it has an exact match of its own.
    taken = {k for name, k in named.items() if name in exact}
    return {name: k for name, k in named.items() if k is not None and (name in exact or k not in taken)}


def _by_position(source: Source, columns: list[str], target: str) -> dict[str, int]:
    for names in (columns, [name for name in columns if name != target]):
        if len(names) == len(source.names):
            return {name: k for k, name in enumerate(names)}
    raise ValueError(
        f"{source.places.path} has {len(source.names):,} columns, which cannot be matched by name; "
        f"by position it needs the {len(columns):,} of training, or all of them but the target"
    )


def as_levels(column: Column, levels: list[str], match_case: bool) -> Column:
    """A word such as NA is a level if training had that level. Otherwise it is a missing cell."""
    if column.declared and match_case:
        return column
    texts = list(column.texts)
    if words := np.flatnonzero(are_among(texts, MISSING - {""})).tolist():
        for k in np.compress(positions_among(levels, [texts[k] for k in words], match_case) < 0, words):
            texts[k] = ""
    return replace(column, texts=texts)


def as_flags(column: Column, levels: list[str]) -> Column:
    """0 and 1 where training had booleans, and the reverse."""
    for synonyms in (AS_DIGITS, AS_BOOLEANS):
        if all(not level or category_key(level) in synonyms.values() for level in levels):
            return replace(column, texts=[synonyms.get(category_key(text), text) for text in column.texts])
    return column


def as_quantity(column: Column, known: ColumnFormat) -> Column:
    """Booleans may stand for shares. A % sign that has come or gone is a doubt, unless the sizes agree."""
    largest = math.inf if known.largest_share is None else known.largest_share
    if largest <= 1 and column.codes is not None:
        flags = np.array([AS_DIGITS.get(text.casefold(), "nan") for text in column.texts], float)
        column = replace(column, values=np.where(np.isnan(flags), column.values, flags))
    if column.doubt or column.format.percent == known.percent or np.isnan(column.values).all():
        return column
    entry = int(np.nanargmax(np.abs(column.values)))
    size = abs(column.values[entry])
    if known.percent and size > HEADROOM * largest:
        cause = "has no % sign, but the cells of training had; write it with the sign, as in 25%"
    elif not known.percent and 0 < 100 * size <= largest * (HEADROOM if largest <= 1 else LARGEST_RATIO):
        cause = "has a % sign, but the cells of training had none; write it as they were"
    else:
        return column
    if column.codes is None:  # a doubt quotes a text
        values, codes = np.unique(column.values, return_inverse=True)
        texts = ["" if np.isnan(value) else label_text(value) for value in values.tolist()]
        column, entry = replace(column, values=values, texts=texts, codes=codes), int(codes[entry])
    return replace(column, doubt=(entry, cause))
