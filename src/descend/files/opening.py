"""Open a data file as what its content shows it to be: LIBSVM rows, or a table."""

import contextlib
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from descend.files import text
from descend.files.examples import Examples
from descend.files.libsvm import read_libsvm
from descend.files.tables.source import Layout, Source
from descend.files.text import NoRows

PARQUET, ZIP = b"PAR1", b"PK\x03\x04"
# How files start that people take for tables.
NOT_READ = {
    rb"\xd0\xcf\x11\xe0": "an old or password-protected workbook",
    rb"ARROW1\0": "a Feather or Arrow file",
    rb"\x80[\x02-\x05]": "a pickle",
    rb"\x93NUMPY": "a NumPy array",
    rb"SQLite format 3\0": "an SQLite database",
    rb'[\[\s]*\{\s*"[^"]*"\s*:': "JSON",
    rb"(?i)\s*<(?:!doctype|\?xml|html|table)[\s>]": "HTML or XML",
}
ARFF = re.compile(rb"(?i)(?:\s*%.*\n)*+\s*@relation\s")
TABLE_SUFFIXES = {".csv", ".tsv"}
# An optional label and then an index:value pair, which a time of day in a table is not.
LIBSVM_LINE = re.compile(rb"\s*(?:[^\s;|]+[ \t]+)?(?:qid|\d+):[^\s:,;|]*(?:[ \t]+(?:\d+:|#)|\s*$)")
# Such as one with decimal commas, for which the LIBSVM reader has the better message.
FAULTY_LINE = re.compile(rb"\S+ \d+:\S+ \d+:")
# A separator, or a second field that is no attempt at a pair.
SEPARATED = re.compile(rb"[,;|\t]|^\S+ +[^\s:#]+(?!\S)")


def read_data(path: Path, layout: Layout) -> Examples | Source:
    with text.open_unpacked(path) as file:
        with text.naming_damage(path):
            start = file.peek(4)
        for sign, kind in NOT_READ.items():
            if re.match(sign, start):
                raise ValueError(f"{path} is {kind}; save it as xlsx, CSV or Parquet")
        if start[:4] in (PARQUET, ZIP):
            source = _read_binary(file, start[:4], path, layout)
        else:
            blocks = text.read_blocks(file, path, layout.encoding)
            first = next(blocks, b"")
            blocks = itertools.chain([first] if first else [], blocks)
            if not (ARFF.match(first) or _is_table(path, first, layout)):
                return read_libsvm(path, blocks, layout.multilabel)
            source = _read_text(first, blocks, path, layout)
    if not len(source.places):
        raise NoRows(f"{path} has no rows")
    return source


def _read_text(first: bytes, blocks: Iterator[bytes], path: Path, layout: Layout) -> Source:
    text.check_table_size(path, path.stat().st_size)
    if ARFF.match(first):
        from descend.files.tables.arff import read_arff

        return read_arff(blocks, path)
    from descend.files.tables.delimited import read_delimited

    return read_delimited(blocks, path, layout)


def _read_binary(file: IO[bytes], magic: bytes, path: Path, layout: Layout) -> Source:
    from descend.files.tables.npz import holds_arrays, read_npz
    from descend.files.tables.parquet import read_parquet

    if layout.rows is not None:
        return read_parquet(path, path, layout)
    text.check_table_size(path, path.stat().st_size)
    with _copied(file, path) as copy:
        if magic == PARQUET:
            return read_parquet(copy, path, layout)
        if holds_arrays(copy):
            return read_npz(copy, path)
        from descend.files.tables.workbook import read_workbook

        return read_workbook(copy, path, layout)


def _is_table(path: Path, start: bytes, layout: Layout) -> bool:
    if layout.separator or TABLE_SUFFIXES & {suffix.lower() for suffix in path.suffixes[-2:]}:
        return True
    lines = [line[:1000] for line in start.splitlines()[:200] if line.strip()[:1] not in (b"", b"#")]
    pairs = sum(bool(LIBSVM_LINE.match(line)) for line in lines)
    others = [line.strip() for line in lines if not (LIBSVM_LINE.match(line) or FAULTY_LINE.match(line))]
    separated = sum(bool(SEPARATED.search(line)) for line in others)
    return separated > pairs or (bool(layout.expected) and not pairs)


@contextlib.contextmanager
def _copied(file: IO[bytes], path: Path) -> Iterator[Path]:
    """The readers need to seek, which a pipe or a compressed stream cannot."""
    with text.scratch_folder(path) as folder:
        with open(copy := folder / "copy.xlsx", "wb") as target:  # fastexcel goes by the ending
            while True:
                with text.naming_damage(path):
                    block = file.read(text.BLOCK_LENGTH)
                if not block:
                    break
                target.write(block)
                text.check_table_size(path, target.tell())
        yield copy
