"""Columns that only number the rows. In a file that is sorted by its target, they give it away."""

import re

import numpy as np

from descend.files.flags import flag
from descend.files.tables.source import by_first_row
from descend.files.tables.table import Table
from descend.modelling.design.summary import Summary

# A name's words are split at marks and at capitals: user_id, PassengerId and IDpol have the word id.
WORD = re.compile(r"[A-Z]{2,}(?![a-z]{4})|[A-Z]?[a-z]+|[A-Z]")
IDENTIFIERS = {"id", "uid", "userid", "customerid", "rowid"}
# These also stand in the names of quantities, such as price_index, unless they stand alone or over a run.
COUNTERS = {"index", "idx", "row", "rownum", "serial", "key", "record", "obs", "nr", "no", "number"}
TIMES = {"t", "time", "trend", "period", "year", "quarter", "month", "week", "day", "hour", "minute", "epoch"}
QUANTITIES = TIMES | {"x", "age", "dose"}
YEARS = 1500, 2200
# A short run may be the doses of an experiment, and a longer one that starts far from 1 its temperatures.
SHORT_RUN, LONG_RUN = 20, 200
# A run keeps at least this share of its numbers when rows are filtered or held out.
DENSE = 0.5
# In standard errors of a correlation. Beyond this, a run predicts the target.
RELATED = 5.0


def numbers_the_rows(name: str, summary: Summary, has_name: bool, is_alone: bool) -> bool:
    """Whole numbers that all differ: under no name or an identifier's, or in a run that is no quantity.

    A run that `is_alone` in its table is what the user wants a line through.
    """
    first, last, rows = summary.smallest, summary.largest, summary.numbers
    if not summary.distinct_whole or summary.unit or summary.words or summary.missing > rows / 10:
        return False
    words, is_run = _words(name), first >= 0 and rows >= DENSE * (last - first)
    if not has_name or (
        rows > 4 and (words & IDENTIFIERS or (len(words) == 1 and words <= COUNTERS - {"no"}))
    ):
        return True
    if not is_run or words & QUANTITIES:
        return False
    if words & COUNTERS:
        return rows > 4
    if is_alone or YEARS[0] <= first <= last <= YEARS[1]:
        return False
    return rows > LONG_RUN or (rows > SHORT_RUN and first <= rows / 10)


def check_unrelated(name: str, table: Table, target: str) -> None:
    """A run under a name that says nothing, which predicts the target, may be a leak or a true effect."""
    if _words(name) & (IDENTIFIERS | COUNTERS):
        return
    run, column = table.numbers(name), table.columns[target]
    y = by_first_row(column.codes) if column.is_word.any() else column.by_row(column.values)
    with np.errstate(all="ignore"):
        correlation = np.corrcoef(run[~np.isnan(run)], y[~np.isnan(run)])[0, 1]
    if abs(correlation) > min(RELATED / np.sqrt(len(y)), 0.8):
        raise ValueError(
            f"{table.places.path}: {name!r} looks like row numbers, yet it predicts {target!r}; "
            f"give {flag('drop', name)} if the rows are merely sorted, "
            f"or {flag('numeric', name)} if it is a quantity"
        )


def _words(name: str) -> set[str]:
    words = {word.lower() for word in WORD.findall(name)}
    return {word[:-1] if word[:-1] in TIMES and word.endswith("s") else word for word in words}
