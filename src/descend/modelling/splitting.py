"""Which rows are held out: at random, by group, or the latest."""

import numpy as np

from descend.files.flags import flag
from descend.files.tables.column import Column, clean_texts
from descend.files.tables.source import Source, by_first_row
from descend.files.tables.spelling import Locale, category_keys
from descend.files.tables.table import Keys, Table, read_columns
from descend.modelling.design.recipe import Recipe
from descend.modelling.options import SECOND_CLUSTER

Split = tuple[np.ndarray, np.ndarray]  # the rows to fit, and those to hold out


def read_keys(source: Source, table: Table, recipe: Recipe) -> Keys:
    """NaN where a cell is missing. `table` has the columns that were read already."""
    keys = {}
    for option, name in recipe.keys.items():
        position = source.names.index(name)
        if option == "cv_time":
            times = read_columns(source, {name: position}, (), recipe.locale, Locale(), {})
            keys[option] = times.numbers(name, f"{flag('cv_time')} needs dates, times or numbers")
        else:
            keys[option] = _groups(source, position, table.columns.get(name), recipe)
    return keys


def _groups(source: Source, position: int, column: Column | None, recipe: Recipe) -> np.ndarray:
    """Letter case counts where it is declared. Elsewhere to merge two groups is safer than to split one."""
    from descend.files.tables.arrow import ranks_of

    if column is None or column.codes is None:
        cells, locale = source.cells[position].texts(), recipe.locale
        texts = clean_texts(cells, locale.given_words if source.marks_missing else locale.missing_words)
        column = Column(np.empty(0), "", texts, cells.codes)
    exact = category_keys(column.texts, match_case=True)
    as_term = any(term.match_case for term in recipe.terms if term.column == source.names[position])
    keeps_case = recipe.match_case or as_term or source.cells[position].categorical
    names = exact if keeps_case else category_keys(exact)
    groups = np.where(column.is_missing, np.nan, ranks_of(names))
    if names != exact and (count := len(set(names) - {""})) < (values := len(set(exact) - {""})):
        source.notices.append(
            f"the {values:,} values of {source.names[position]} are {count:,} groups, "
            f"as some differ in letter case alone ({flag('match_case', True)} keeps them apart)"
        )
    return column.by_row(groups)


def clusters_of(keys: Keys) -> list[np.ndarray]:
    return [keys[option] for option in ("cluster", SECOND_CLUSTER) if option in keys]


def check_keys(table: Table, recipe: Recipe) -> None:
    for key, own in table.keys.items():
        option = "cluster" if key == SECOND_CLUSTER else key
        if (missing := np.isnan(own)).any():
            raise table.places.error(
                int(missing.argmax()), f"{recipe.keys[key]!r} is missing, which {flag(option)} needs"
            )
        if own.min() == own.max():
            raise ValueError(f"{flag(option)}: {recipe.keys[key]!r} is the same in every row")


def split(rows: int, share: float, seed: int, keys: Keys) -> Split:
    """As near to the share as whole groups, or equal times, allow."""
    if not 0 < share < 1:
        raise ValueError(f"{flag('validate')} needs a fraction between 0 and 1, not {share:g}")
    shuffled = np.random.default_rng(seed).permutation
    if "cv_time" in keys:
        turn = np.unique(-keys["cv_time"], return_inverse=True)[1]
    elif option := _grouping(keys):
        group = by_first_row(keys[option])
        turn = shuffled(group.max() + 1)[group]
    else:
        turn = shuffled(rows)
    taken = np.append(0, np.cumsum(np.bincount(turn)))
    held_out = turn < np.abs(taken - round(share * rows)).argmin()
    if held_out.all() or not held_out.any():
        raise ValueError(f"a share of {share:g} of {rows:,} rows leaves none to hold out, or none to fit")
    return np.flatnonzero(~held_out), np.flatnonzero(held_out)


def folds(count: int, seed: int, keys: Keys) -> list[Split] | int:
    """Without a group or a time, the count, for `cross_validate` to share the rows out."""
    if count < 2:
        raise ValueError(f"{flag('cv')} needs 2 folds or more, not {count}")
    if "cv_time" in keys:
        period = _periods(keys["cv_time"], count + 1)
        # Each period but the first is predicted from all those before it.
        return [(np.flatnonzero(period < k), np.flatnonzero(period == k)) for k in range(1, count + 1)]
    if not (option := _grouping(keys)):
        return count
    group = by_first_row(keys[option])
    sizes = np.bincount(group)
    if len(sizes) < count:
        raise ValueError(f"{flag(option)} has {len(sizes):,} groups, too few for {count} folds")
    # Groups are dealt in the order of their size, so that the folds come out alike.
    order = np.lexsort([np.random.default_rng(seed).permutation(len(sizes)), -sizes])
    fold = (np.argsort(order) % count)[group]
    return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(count)]


def _grouping(keys: Keys) -> str | None:
    """The option whose groups stay whole. A cluster's rows are alike, and would give each other away."""
    return next((option for option in ("cv_group", "cluster") if option in keys), None)


def _periods(times: np.ndarray, count: int) -> np.ndarray:
    """Each row's period. They have about as many rows each, and equal times stay together."""
    _, rank, sizes = np.unique(times, return_inverse=True, return_counts=True)
    if len(sizes) < count:
        raise ValueError(
            f"{flag('cv_time')} has {len(sizes):,} different times, and {count - 1} folds need {count}"
        )
    later = np.arange(1, count)
    middles = np.cumsum(sizes) - sizes / 2
    firsts = np.searchsorted(middles, later * len(times) / count)
    # A time with very many rows must not leave a period empty.
    firsts = later + np.maximum.accumulate(firsts - later).clip(0, len(sizes) - count)
    return np.searchsorted(firsts, rank, side="right")
