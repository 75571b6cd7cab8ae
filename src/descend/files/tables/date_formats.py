"""Dates in a declared format: a pattern of Java's SimpleDateFormat, as ARFF has them."""

import re
from collections.abc import Callable
from datetime import UTC, datetime

# A run of one letter, text in quotes, or any other character.
TOKEN = re.compile(r"([A-Za-z])\1*|'[^']*'|.")
# For each letter, the directives of `strptime` for a run of one, two, and so on. The last holds for more.
DIRECTIVES = {"y": "YyY", "Y": "YyY", "M": "mmbB", "d": "d", "E": "aaaA", "a": "p", "H": "H", "h": "I"}
DIRECTIVES |= {"m": "M", "s": "S", "S": "f", "z": "Z", "Z": "z", "X": "z"}
# Each of these needs one of its others. So yyyy-mm-dd, where mm are minutes, is not read as January.
NEEDS = {"d": "mbB", "m": "Yy", "b": "Yy", "B": "Yy"}


def date_reader(pattern: str) -> Callable[[str], str]:
    """A function that writes a cell again in a form with one reading. Errors are ends of sentences."""
    tokens = [found[0] for found in TOKEN.finditer(pattern)]
    directives = "".join(map(_directive, tokens))
    if "%p" not in directives:
        directives = directives.replace("%I", "%H")
    used = "".join(re.findall("%(.)", directives.replace("%%", "")))
    complete = all(set(used) & set(others) for letter, others in NEEDS.items() if letter in used)
    if not (used and complete and len(set(used)) == len(used)) or "?" in used:
        raise ValueError(
            f"has the date format {pattern!r}, which is not read; "
            "write it with yyyy, MM and dd for the day, and HH, mm and ss for the time"
        )

    def read(text: str) -> str:
        try:
            moment = datetime.strptime(text, directives)
            moment = moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
        except (ValueError, OverflowError):
            raise ValueError(f"is no date of its declared format, {pattern!r}") from None
        if "y" in used:  # the column as a whole decides the century
            return f"{moment:%d %b %y} {moment.time()}"
        return str(moment if "Y" in used else moment.time())

    return read


def _directive(token: str) -> str:
    if token.isascii() and token.isalpha():
        own = DIRECTIVES.get(token[0], "?")
        return "%" + own[min(len(token), len(own)) - 1]
    return (token.strip("'") or "'").replace("%", "%%")
