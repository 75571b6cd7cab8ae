"""The LIBSVM tokens that the scanner leaves unread: words, numbers that are hard to round, and mistakes."""

import math
import re
from typing import NoReturn

from descend.files.flags import flag
from descend.kernels.parse_libsvm import MAX_INDEX

MAX_LABEL_LENGTH = 1000

NUMBER = re.compile(r"[+-]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][+-]?[0-9]++)?")
NOT_FINITE = re.compile(r"[+-]?(?:nan|inf|infinity|1\.#\w+)", re.IGNORECASE)
LABEL_LIST = re.compile(r"(?:(?:0|[1-9][0-9]{0,14}),)+(?:0|[1-9][0-9]{0,14})")
SHAPE = "a LIBSVM line is a label and then index:value pairs, with spaces between them"


def read_label(token: bytes) -> float | str | tuple[float, ...]:
    text = _decode(token)
    if LABEL_LIST.fullmatch(text):
        return tuple(map(float, text.split(",")))
    if NUMBER.fullmatch(text) or NOT_FINITE.fullmatch(text):
        return _read_number(text, "the label")
    if "," in text or ";" in text:
        raise ValueError(
            f"{_quote(text)} is not a label: decimal commas are not read, "
            f"and lists of labels have whole numbers from 0; {SHAPE}"
        )
    if re.search(r"[0-9]:", text):
        refuse_malformed(token)
    if not text.isprintable():
        raise ValueError(f"the label {_quote(text)} holds an invisible character")
    if len(text) > MAX_LABEL_LENGTH:
        raise ValueError(f"the label is longer than the limit of {MAX_LABEL_LENGTH:,} characters")
    return text


def read_value(token: bytes) -> float:
    """The value of an index:value pair whose index is sound."""
    index, _, text = _decode(token).partition(":")
    return _read_number(text, f"the value of index {index[-10:]}")


def refuse_malformed(token: bytes) -> NoReturn:
    """Say why a token is not an index:value pair."""
    text = _decode(token)
    index, colon, _ = text.partition(":")
    if not colon:
        raise ValueError(
            f"{_quote(text)} is not an index:value pair; {SHAPE}, and a comment starts with #. "
            f"For a table with spaces between its columns, give {flag('separator', 'space')}"
        )
    if index.isascii() and index.isdigit():
        raise ValueError(f"index {_quote(index)} is above the limit of {MAX_INDEX:,}")
    raise ValueError(f"the index in {_quote(text)} is not a whole number from 0 up; {SHAPE}")


def _read_number(text: str, what: str) -> float:
    if NUMBER.fullmatch(text) and math.isfinite(number := float(text)):
        return number
    if NUMBER.fullmatch(text) or NOT_FINITE.fullmatch(text):
        raise ValueError(f"{what} is {_quote(text)}, which is not a finite number")
    if not text:
        raise ValueError(f"{what} is missing: it must follow the colon, with no space")
    advice = "; write a decimal point, and spaces between pairs" if "," in text else ""
    raise ValueError(f"{what} is {_quote(text)}, which is not a number{advice}")


def _decode(token: bytes) -> str:
    text = token.decode(errors="replace")
    if "\N{REPLACEMENT CHARACTER}" in text or "\0" in text:
        raise ValueError(
            f"not UTF-8 text; give its {flag('encoding')} or, if it is compressed, "
            "end its name in .gz, .bz2, .xz, .zst or .zip"
        )
    return text


def _quote(text: str) -> str:
    quoted = repr(text[:100])  # escapes make it longer
    return quoted if len(quoted) <= 45 else f"{quoted[:41]}...{quoted[-1]}"
