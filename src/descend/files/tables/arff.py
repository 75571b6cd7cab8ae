"""Read Weka's ARFF, with each attribute as it is declared.

SciPy's reader takes the quoting from the first row alone, refuses text attributes and accents, knows few date
formats, and names no line at fault. So the rows are split as any delimited text is.
"""

import contextlib
import itertools
import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from descend.files.examples import Places
from descend.files.tables.arrow import ArrowCells, from_texts, text_scalar
from descend.files.tables.delimited import checked_text, split_rows
from descend.files.tables.dialect import MAX_LINE_BYTES, Dialect
from descend.files.tables.source import Layout, Source, check_size
from descend.files.tables.spelling import category_key, clean
from descend.files.text import NoRows
from descend.files.wording import listing

# Within a word, as in O'Brien, a quotation mark opens nothing.
QUOTED = rb"""(?<![^\s,{])(?:'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+")"""
DATA = re.compile(rb"(?im)^[ \t]*@data\b.*\n")
ATTRIBUTE = re.compile(rb"(?i)\s*@attribute\s+(%b|[^\s{]+)\s*(.*)" % QUOTED)
KIND = re.compile(rb"(?i)(numeric|real|integer|string|date)\b\s*(%b|[^%%]*)" % QUOTED)
LEVELS = re.compile(rb"\{((?:%b|[^}])*+)\}" % QUOTED)
COMMENTED = re.compile(rb"(?m)^((?:%b|[^%%\n])*+)%%.*" % QUOTED)
COMMENT_LINE = re.compile(rb"(?m)^[ \t]*%.*")
DOUBLE_QUOTED_OR_ESCAPED = re.compile(rb'"|\\[nrt]')

# Of a date format, which is Java's SimpleDateFormat: a run of one letter, quoted text, or a character.
TOKEN = re.compile(r"([A-Za-z])\1*|'[^']*'|.")
# For each letter, the directives of `strptime` for a run of one, two, and so on. The last holds for more.
DIRECTIVES = {"y": "YyY", "Y": "YyY", "M": "mmbB", "d": "d", "E": "aaaA", "a": "p", "H": "H", "h": "I"}
DIRECTIVES |= {"m": "M", "s": "S", "S": "f", "z": "Z", "Z": "z", "X": "z"}
# Each of these needs one of its others. So yyyy-mm-dd, where mm are minutes, is not read as January.
NEEDS = {"d": "mbB", "m": "Yy", "b": "Yy", "B": "Yy"}


class Attribute(NamedTuple):
    name: str
    kind: str
    levels: list[str]
    date_format: str = ""
    has_bare_percent: bool = False


def read_arff(blocks: Iterator[bytes], path: Path, layout: Layout) -> Source:
    blocks = checked_text(blocks, path)
    header = b""
    while not (data := DATA.search(block := next(blocks, b""))):
        if not block or len(header := header + block) > MAX_LINE_BYTES:
            raise ValueError(f"{path} starts as an ARFF file, but has no @data line")
    header += block[: data.end()]
    attributes = _attributes(header, path)

    # Weka would refuse a level such as 10% outside quotes, but other programs write it so.
    has_bare_percent = any(attribute.has_bare_percent for attribute in attributes)
    blocks = itertools.chain([block[data.end() :]], blocks)
    blocks = (COMMENT_LINE.sub(b"", own) if has_bare_percent else _without_comments(own) for own in blocks)
    rows = b""
    while not rows.strip():
        if (more := next(blocks, None)) is None:
            raise NoRows(f"{path} has no rows")
        rows += more
    if rows.lstrip().startswith(b"{"):
        raise ValueError(f"{path} is sparse ARFF, which is not read; save it as LIBSVM or as plain ARFF")

    first_row = re.sub(QUOTED, b"", rows.lstrip().partition(b"\n")[0])
    dialect = Dialect("\t" if b"\t" in first_row and b"," not in first_row else ",", "'", "\\")
    lines = Places(path, range(header.count(b"\n") + 1, 2**62))
    body = map(_single_quoted, itertools.chain([rows], blocks))
    columns, places, notices = split_rows(body, dialect, len(attributes), lines)
    if layout.literal:  # a model of an earlier release goes by the cells alone
        columns = [_as_declared(*pair, places) for pair in zip(attributes, columns, strict=True)]
    return Source(
        [ArrowCells(column, own.kind == "nominal") for own, column in zip(attributes, columns, strict=True)],
        [attribute.name for attribute in attributes],
        places,
        comma_separated=True,
        notices=notices,
        marks_missing=True,
    )


def _without_comments(block: bytes) -> bytes:
    return COMMENTED.sub(lambda found: found[1].rstrip(), block) if b"%" in block else block


def _single_quoted(block: bytes) -> bytes:
    """Arrow knows one quotation mark, and would read an escaped line end as the letter n."""

    def requoted(found: re.Match[bytes]) -> bytes:
        return b"'%b'" % re.sub(rb"['\\]", rb"\\\g<0>", _unquoted(found[0]).encode())

    return re.sub(QUOTED, requoted, block) if DOUBLE_QUOTED_OR_ESCAPED.search(block) else block


def _unquoted(token: bytes) -> str:
    text = token.strip().decode()
    if not text.startswith(("'", '"')):
        return text
    return re.sub(r"\\(.)", lambda found: " " if found[1] in "nrt" else found[1], text[1:-1])


def _attributes(header: bytes, path: Path) -> list[Attribute]:
    attributes = []
    for number, line in enumerate(header.split(b"\n"), 1):
        if not (found := ATTRIBUTE.match(line)):
            continue
        name, declared = _unquoted(found[1]), found[2]
        if levels := LEVELS.match(declared):
            tokens = re.findall(rb"\s*(%b|[^,]+)" % QUOTED, levels[1])
            bare = b"%" in re.sub(QUOTED, b"", levels[1])
            attributes.append(Attribute(name, "nominal", list(map(_unquoted, tokens)), has_bare_percent=bare))
        elif kind := KIND.match(declared):
            attributes.append(Attribute(name, kind[1].decode().lower(), [], _unquoted(kind[2])))
        else:
            raise ValueError(
                f"{path}, line {number}: the attribute {name!r} is declared as {declared.decode()[:60]!r}; "
                "only numeric, string and date attributes, and levels within { }, are read"
            )
    if not attributes:
        raise ValueError(f"{path} has no attributes")
    check_size(path, 0, len(attributes))
    return attributes


def _as_declared(attribute: Attribute, column: pa.ChunkedArray, places: Places) -> pa.ChunkedArray:
    if attribute.kind in ("numeric", "real", "integer"):
        return _numbers(column)
    try:
        read = _cell_reader(attribute)
    except ValueError as error:
        raise ValueError(f"{places.path}: the attribute {attribute.name!r} {error}") from None
    cells = column.cast(pa.large_string()).combine_chunks().dictionary_encode()
    texts = []
    for code, text in enumerate(map(str.strip, cells.dictionary.to_pylist())):
        try:
            texts.append("" if text in ("", "?") and text not in attribute.levels else read(text))
        except ValueError as error:
            row = cells.indices.to_pylist().index(code)
            raise places.error(row, f"{text[:60]!r} in the column {attribute.name!r} {error}") from None
    return pa.chunked_array([from_texts(texts).take(cells.indices)])


def _numbers(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """As text, 007 would be taken for a code. A column with other cells is read as in CSV."""
    texts = pc.ascii_trim_whitespace(column)
    known = pc.if_else(pc.equal(texts, text_scalar("?")), pa.nulls(1, pa.string())[0], texts)
    for kind in (pa.int64(), pa.float64()):
        with contextlib.suppress(pa.ArrowInvalid):
            return known.cast(kind)
    return known


def _cell_reader(attribute: Attribute) -> Callable[[str], str]:
    if attribute.kind == "date" and attribute.date_format:
        return _date_reader(attribute.date_format)
    keys = {category_key(clean(level), match_case=True) for level in attribute.levels}

    def checked(text: str) -> str:
        if attribute.kind == "nominal" and category_key(clean(text), match_case=True) not in keys:
            raise ValueError(f"is not one of its declared levels: {listing(attribute.levels)}")
        return text

    return checked


def _date_reader(pattern: str) -> Callable[[str], str]:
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
