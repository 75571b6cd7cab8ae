"""How people write text, numbers, dates and durations in a cell."""

import functools
import itertools
import math
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable
from datetime import UTC, date, datetime
from typing import Any, Literal, NamedTuple

import numpy as np
from msgspec import Struct

from descend.files.wording import label_text

MISSING = frozenset({"", "?", "na", "n/a", "#n/a", "nan", "null", "<na>"})
# Among numbers these are missing too. Among words, as in + and -, they are categories.
DASHES = frozenset({"-", "--", "---", "\N{EN DASH}", "\N{EM DASH}", "\N{MINUS SIGN}", ".", "..", "..."})
DASHES |= {"*" * width for width in range(1, 17)}  # as Fortran fills a field
BLANKS = MISSING | DASHES
PADDED_CODE = re.compile(r"0\d+")
SECONDS_A_DAY = 86_400
# A year ahead is as far from today as this many behind: tables have more births than maturities.
FUTURE_WEIGHT = 3
# Halfway, as a factor, from 1 to 100. Plain numbers beyond it are no shares or ratios.
LARGEST_RATIO = 10

Decimal = Literal["", ".", ","]
DateOrder = Literal["", "dmy", "mdy"]


class Locale(Struct, frozen=True, dict=True):
    """What is known of a whole table. An empty field is unknown."""

    decimal: Decimal = ""
    dates: DateOrder = ""
    missing: tuple[str, ...] = ()  # besides MISSING

    @functools.cached_property
    def given_words(self) -> frozenset[str]:
        return frozenset(clean(word).casefold() for word in self.missing)

    @functools.cached_property
    def missing_words(self) -> frozenset[str]:
        return MISSING | self.given_words


class ColumnFormat(Struct, frozen=True, omit_defaults=True):
    """What one column's cells showed of how it is written. An empty field is unknown."""

    decimal: Decimal = ""
    grouped: bool = False  # the other mark was seen too, between thousands
    dates: DateOrder = ""
    first_year: int | None = None  # of the hundred that a year of two digits may be
    clock: Literal["", "hm", "ms"] = ""  # whether 1:30 counts hours and minutes, or minutes and seconds
    percent: bool = False  # some cells had the sign
    largest_share: float | None = (
        None  # in size, of a column of percentages or of numbers up to LARGEST_RATIO
    )

    def __or__(self, other: "ColumnFormat") -> "ColumnFormat":
        return ColumnFormat(*(getattr(self, name) or getattr(other, name) for name in self.__struct_fields__))


def clean(text: str) -> str:
    """Without stray spaces or invisible characters, and with one way to write each accent."""
    text = " ".join(unicodedata.normalize("NFC", text).split())
    return text if text.isprintable() else "".join(filter(str.isprintable, text)).strip()


def cleaned(texts: list[str]) -> list[str]:
    """Most columns need nothing, which one look at all their texts together shows."""
    joined = f"|{'|'.join(texts)}|"
    has_gaps = any(gap in joined for gap in ("  ", " |", "| "))
    if has_gaps or not (joined.isprintable() and unicodedata.is_normalized("NFC", joined)):
        return list(map(clean, texts))
    return texts


def _casefolded(texts: list[str]) -> list[str]:
    joined = "".join(texts)
    return texts if joined == joined.casefold() else list(map(str.casefold, texts))


def are_among(texts: list[str], words: Collection[str]) -> np.ndarray:
    """In any letter case."""
    return np.fromiter(map(words.__contains__, _casefolded(texts)), bool, len(texts))


def is_blank(text: str) -> bool:
    """Whether a clean text could stand for a missing number."""
    return text.casefold() in BLANKS


_POINT_ZERO = re.compile(r"(-?\d+)\.0+")


def category_key(text: str, match_case: bool = False) -> str:
    """Clean texts with the same key are the same category. Formats differ in the case of true and false."""
    if whole := _POINT_ZERO.fullmatch(text):
        return whole[1]
    folded = text.casefold()
    return text if match_case and folded not in ("true", "false") else folded


def category_keys(texts: list[str], match_case: bool = False) -> list[str]:
    folded = "".join(texts).casefold()
    if any(mark in folded for mark in (".0", "true", "false")):
        return [category_key(text, match_case) for text in texts]
    return texts if match_case else _casefolded(texts)


_MINUS = r"\-\u2212\u2013"
_CURRENCY = r"(?:US|[ACR])?\$|[€£¥₹]|(?:USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD)(?= )"
# Any word after a space is a unit. Without the space only these are, since 12B and 3rd are codes.
_UNIT = r" ?[%$€£¥₹]| (?:[^\W\d]|[°/]){1,12}[23]?|[km]?g|lbs?|[kcm]?m|ml|min|ms|°[CF]?|[KMGT]B"


def _number_pattern(decimal: str, group: str) -> re.Pattern[str]:
    whole = rf"[1-9]\d{{0,2}}(?:[{group} '\u2019]\d{{3}})+|\d+"
    whole += r"|[1-9]\d?(?:,\d\d)+,\d{3}" * (group == ",")  # lakhs and crores
    digits = rf"(?:(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d+)?"
    return re.compile(
        rf"(?P<before>[{_MINUS}+(]?)(?P<currency>{_CURRENCY}|) ?(?P<sign>[{_MINUS}]?)(?P<digits>{digits})"
        rf"(?P<after>-?)(?P<unit>{_UNIT})?(?P<close>\)?)"
    )


_NUMBERS = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
_TO_PLAIN = {".": str.maketrans("", "", ", '\u2019"), ",": str.maketrans(",", ".", ". '\u2019")}

Parsed = tuple[float, str] | None  # a value and its unit

_SI_SYMBOLS = "W Wh Wp V VA A Ah Hz Pa J N Nm g t l m s eV bar Gy Sv Bq \N{GREEK CAPITAL LETTER OMEGA}"
_SYMBOLS = {symbol.casefold(): symbol for symbol in ["", *_SI_SYMBOLS.split()]}
_BITS_OR_BYTES = re.compile(r"([kmgtp]i?)?(b)(ps|/s|)", re.IGNORECASE)


@functools.lru_cache(256)
def _unit(text: str) -> str:
    """One spelling for Kg and kg. Letter case stays where it tells milli from mega, or bits from bytes."""
    if found := _BITS_OR_BYTES.fullmatch(text):
        return (found[1] or "").capitalize() + found[2] + found[3].lower()
    symbol, slash, rest = text[1:].casefold().partition("/")
    if text.startswith(("m", "M", "p", "P")) and symbol in _SYMBOLS:
        return text[0] + _SYMBOLS[symbol] + slash + rest
    return text.casefold()


def read_number(text: str, decimal: str) -> Parsed:
    """Also with grouped thousands, an accountant's minus, a currency, a unit or a per cent sign."""
    found = _NUMBERS[decimal].fullmatch(text)
    if not found or (found["before"] == "(") != bool(found["close"]):
        return None
    signs = found["before"] + found["sign"] + found["after"]
    value = float(found["digits"].translate(_TO_PLAIN[decimal])) * (1 if signs in ("", "+") else -1)
    unit = found["currency"].casefold() + _unit((found["unit"] or "").strip())
    if len(signs) > 1 or not math.isfinite(value):
        return None
    return (value / 100, "") if unit == "%" else (value, unit)


DATE = "date"  # the unit of days since 1970
FIRST_DAY = date(1970, 1, 1)
_EPOCHS = datetime(1970, 1, 1), datetime(1970, 1, 1, tzinfo=UTC)
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})(?:r?uary|ch|il|e|y|ust|t|(?:t?em|o)?ber)?\.?"
_WEEKDAYS = "Mon|Tue|Wed|Thu|Fri|Sat|Sun"
_WEEKDAY = rf"(?:(?:{_WEEKDAYS})[a-z]{{0,6}}[.,]? )?"
_DAY, _YEAR = r"(?P<day>\d\d?)(?:st|nd|rd|th)?", r"(?P<year>\d{4}|\d\d)"
_FULL_YEAR = r"(?P<year>(?:19|20)\d\d)"
_ZONE = r"(?P<zone>Z|UTC|GMT|[+-][\d:]+)"
_TIME = rf"(?:(?:T|,? )(?P<hour>\d\d?)(?P<rest>:\d\d[\d:.]*) ?(?P<half>[AP]M)? ?{_ZONE}?)?"
_DATES = [
    re.compile(_WEEKDAY + day + _TIME, re.IGNORECASE)
    for day in (
        r"(?P<year>\d{4})([-/.])(?P<month>\d\d?)\2(?P<day>\d\d?)",
        rf"(?P<first>\d\d?)([-/.])(?P<second>\d\d?)\2{_YEAR}",
        rf"{_DAY}\.?[- /]?{_MONTH},?[- /]?{_YEAR}",
        rf"{_MONTH}[- ]{_DAY},?[- ]{_YEAR}",
        rf"{_MONTH}[- ]{_FULL_YEAR}",
        rf"(?P<month>\d\d?)/{_FULL_YEAR}",
        rf"{_FULL_YEAR}[-/](?P<month>\d\d)",
    )
]


_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:[\d:.+Z-]+)?")
_DATE_LIKE = re.compile(rf"{_WEEKDAY}(?:\d\d?[-/. A-Z]|\d{{4}}[-/.]|{_MONTH}[- ]\d)", re.IGNORECASE)


def read_date(text: str, order: str, first_year: int = 1969) -> Parsed:
    """Days since 1970, in UTC. `order` settles 01/02/2024. A month stands for its first day."""
    if not _DATE_LIKE.match(text):
        return None
    try:
        moment = datetime.fromisoformat(
            text if _ISO.fullmatch(text) else _in_iso_form(text, order, first_year)
        )
    except ValueError:
        return None
    return (moment - _EPOCHS[moment.tzinfo is not None]).total_seconds() / SECONDS_A_DAY, DATE


def period_start(text: str) -> str:
    """Of a quarter or a week as pandas writes them: 2024Q3, or 2024-07-01/2024-07-07."""
    if quarter := re.fullmatch(r"(\d{4})Q([1-4])", text):
        return f"{quarter[1]}-{3 * int(quarter[2]) - 2:02}"
    return text[:10] if re.fullmatch(r"\d{4}-\d\d-\d\d/\d{4}-\d\d-\d\d", text) else text


def _date_match(text: str) -> re.Match[str] | None:
    return next(filter(None, (pattern.fullmatch(text) for pattern in _DATES)), None)


def _in_iso_form(text: str, order: str, first_year: int) -> str:
    if not (found := _date_match(text)):
        return ""
    parts = {"day": "1"} | found.groupdict("")
    if "first" in parts:
        names = ("day", "month") if order == "dmy" else ("month", "day")
        parts |= zip(names, (parts["first"], parts["second"]), strict=True)
    year, hour, month = int(parts["year"]), int(parts["hour"] or 0), parts["month"].lower()
    if len(parts["year"]) == 2:
        year = first_year + (year - first_year) % 100
    if parts["half"]:
        hour = hour % 12 + 12 * (parts["half"].upper() == "PM")
    number = int(month) if month.isdigit() else 1 + _MONTHS.index(month)
    zone = "Z" if parts["zone"].isalpha() else parts["zone"]
    return f"{year:04}-{number:02}-{int(parts['day']):02}T{hour:02}{parts['rest']}{zone}"


def short_years(texts: Iterable[str]) -> frozenset[int]:
    """The years that are written with two digits."""
    dates = (_date_match(text) for text in texts if _DATE_LIKE.match(text) and not _ISO.fullmatch(text))
    return frozenset(int(found["year"]) for found in dates if found and len(found["year"]) == 2)


def century_of(years: Collection[int]) -> int | None:
    """The first of the hundred years that keep these two-digit ones closest together, and then near today."""
    if not years:
        return None
    ordered, today = sorted(years), date.today().year
    # Each year may come first. The one before it then comes last.
    runs = [(first, (last - first) % 100) for last, first in itertools.pairwise([ordered[-1], *ordered])]
    _, _, first, span = min(
        (
            span,
            max(today - (start + first), FUTURE_WEIGHT * (start + first + span - today)),
            start + first,
            span,
        )
        for first, span in runs
        for start in range(today // 100 * 100 - 100, today + 100, 100)
    )
    return century_around(first, first + span)


def century_around(first: int, last: int) -> int:
    """The first of a hundred years that have these in their middle or, if they are more, end with them."""
    return max(first - (99 - (last - first)) // 2, last - 99)


DURATION = "duration"  # the unit of seconds, also since midnight
_DAYS = r"(?P<days>-?\d+) days?"
_CLOCK = r"(?P<sign>[-+]?)(?P<first>\d+):(?P<second>[0-5]\d)(?::(?P<third>[0-5]\d))?(?P<fraction>[.,]\d+)?"
_CLOCK_TIME = re.compile(rf"(?:{_DAYS},? )?{_CLOCK}(?: ?(?P<half>[AP])\.?M\.?)?", re.IGNORECASE)
_AMOUNT = r"(\d+(?:\.\d+)?) ?"
_SPELT_OUT = re.compile(
    rf"P?(?:{_AMOUNT}d(?:ays?)?,? ?)?T?(?:{_AMOUNT}h(?:(?:ou)?rs?)?,? ?)?"
    rf"(?:{_AMOUNT}m(?:in(?:ute)?s?)?,? ?)?(?:{_AMOUNT}s(?:ec(?:ond)?s?)?)?",
    re.IGNORECASE,
)
# Unless other cells are durations, 5m, 3D or P1D may as well be a length or a code.
LETTER_CODE = re.compile(r"P?[\d.]+ ?[dhms]", re.IGNORECASE)


def read_duration(text: str, clock: str) -> Parsed:
    """Seconds, from 9:05, 9:05:30.5 PM, 2 days 01:30:00, 1h 30m or PT1H30M. `clock` settles 1:30."""
    if found := _CLOCK_TIME.fullmatch(text):
        fields = [float(found[name]) for name in ("first", "second", "third") if found[name]]
        if found["half"]:
            fields[0] = fields[0] % 12 + 12 * (found["half"].upper() == "P")
        from_minutes = len(fields) == 2 and not found["half"] and (clock == "ms" or found["fraction"])
        hours, minutes, seconds = [0.0, *fields] if from_minutes else [*fields, 0.0][:3]
        seconds += 3600 * hours + 60 * minutes + float("0." + (found["fraction"] or ".")[1:])
        seconds = SECONDS_A_DAY * float(found["days"] or 0) + (-seconds if found["sign"] == "-" else seconds)
    elif (found := _SPELT_OUT.fullmatch(text)) and any(found.groups()):
        amounts = zip(found.groups("0"), (SECONDS_A_DAY, 3600, 60, 1), strict=True)
        seconds = sum(float(amount) * length for amount, length in amounts)
    else:
        return None
    return (seconds, DURATION) if math.isfinite(seconds) else None


def clock_text(seconds: float) -> str:
    if math.isnan(seconds):
        return ""
    whole, micro = divmod(round(abs(seconds) * 1e6), 10**6)
    fraction = f".{micro:06}".rstrip("0").rstrip(".")
    return f"{'-' * (seconds < 0)}{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{fraction}"


def as_date(days: float) -> date | None:
    ordinal = FIRST_DAY.toordinal() + days
    return date.fromordinal(int(ordinal)) if 1 <= ordinal <= date.max.toordinal() else None


def value_text(value: float, unit: str) -> str:
    if unit == DATE and (day := as_date(value)):
        return day.isoformat()
    return clock_text(value) if unit == DURATION and abs(value) < 2**53 else label_text(value)


class Convention(NamedTuple):
    read: Callable[[str, str], Parsed]
    choices: tuple[str, str]
    matters: Callable[[str], object]  # false for a text that both choices read alike


CONVENTIONS = {
    "decimal": Convention(read_number, (".", ","), re.compile(r"[.,]").search),
    "dates": Convention(
        read_date, ("dmy", "mdy"), re.compile(r"(?:[^\W\d]+[.,]? )?\d\d?([-/.])\d\d?\1").match
    ),
    "clock": Convention(read_duration, ("hm", "ms"), re.compile(r"[-+]?\d+:\d\d").fullmatch),
}


# How every number, date and duration starts, in the syntax of RE2. It rules out most names and codes.
_VALUE_START = rf"(?i)^([^a-z]|[a-z]{{1,3}}[$ ]|{_WEEKDAYS}|{'|'.join(_MONTHS)}|p?t?[^a-z]+[dhms])"


def may_be_values(texts: list[str]) -> np.ndarray:
    from descend.files.tables.arrow import matching

    return matching(texts, _VALUE_START)


def any_reading(text: str) -> Parsed:
    """The number, date or duration that some convention makes of it."""
    if LETTER_CODE.fullmatch(text):
        return read_number(text, ".")
    readings = (
        convention.read(text, choice) for convention in CONVENTIONS.values() for choice in convention.choices
    )
    return next(filter(None, readings), None)


def is_value(text: str) -> bool:
    return any_reading(text) is not None


def evident_choice(convention: str, texts: Iterable[str]) -> Any:
    """The choice that reads more of these texts, or "" where both do equally well."""
    read, (first, second), matters = CONVENTIONS[convention]
    lead = sum(bool(read(text, first)) - bool(read(text, second)) for text in filter(matters, texts))
    return "" if not lead else first if lead > 0 else second
