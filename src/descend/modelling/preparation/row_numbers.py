"""Columns that only number the rows. In a file that is sorted by its target, they give it away."""

import re

from descend.modelling.preparation.summary import Summary

# As in id, user_id, PassengerId, IDpol and Row No.
NAMES_AN_IDENTIFIER = re.compile(
    r"(?i:(?<![a-z])(id|uid|idx|index|key|row|rownum|rowid|no|nr)(?![a-z]))|[a-z]I[dD]$|^ID[a-z]"
)
NAMES_A_TIME = re.compile(
    r"(?<![a-z])(t|time|trend|period|year|quarter|month|week|day|hour|age)s?(?![a-z])", re.I
)
YEARS = 1500, 2200
# A short run may be the doses of an experiment, and a longer one that starts far from 1 its temperatures.
SHORT_RUN, LONG_RUN = 20, 200
# A run keeps at least this share of its numbers when rows are filtered or held out.
DENSE = 0.5


def numbers_the_rows(name: str, summary: Summary, has_name: bool, is_alone: bool) -> bool:
    """Whole numbers that all differ: under no name or an identifier's, or in a run that counts no time.

    A run that `is_alone` in its table is what the user wants a line through.
    """
    if not summary.distinct_whole or summary.unit or summary.missing:
        return False
    if not has_name:
        return True
    first, last, rows = summary.smallest, summary.largest, summary.rows
    if NAMES_A_TIME.search(name):
        return False
    if NAMES_AN_IDENTIFIER.search(name):
        return rows > 4
    if is_alone or first < 0 or rows < DENSE * (last - first) or YEARS[0] <= first <= last <= YEARS[1]:
        return False
    return rows > LONG_RUN or (rows > SHORT_RUN and first <= rows / 10)
