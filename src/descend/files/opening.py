"""Open a data file as what its content shows it to be: LIBSVM rows, or a table."""

import codecs
import contextlib
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from descend.files import text
from descend.files.examples import Examples
from descend.files.libsvm import read_libsvm
from descend.files.partitions import PartitionPath, with_keys
from descend.files.tables.source import Layout, Source
from descend.files.text import PARQUET, ZIP, NoRows

UTF_16 = codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE
# How files start that people take for tables.
NOT_READ = {
    rb"\xd0\xcf\x11\xe0": "an old or password-protected workbook",
    rb"(?s)PK.{28}mimetypeapplication/vnd\.oasis": "an OpenDocument file",
    rb"ARROW1\0|FEA1\0|\xff{4}": "a Feather or Arrow file",
    rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01\0": "a Stata file",
    rb"\$FL[23]@\(#\)|(?s:.{,250})ASCII SPSS PORT FILE": "an SPSS file",
    rb"\0{12}\xc2\xea\x81|HEADER RECORD\*{7}LIB": "a SAS file",
    rb"RD[ABX][23]\n|X\n\0\0\0": "an R data file",
    rb"MATLAB \d\.\d MAT-file": "a MATLAB file",
    rb"\x89HDF|CDF[\x01\x02\x05]": "an HDF5 or netCDF file",
    rb"ORC\n?[\0-\x08\x0b\x0c\x0e-\x1e]": "an ORC file",
    rb"Obj\x01": "an Avro file",
    rb"%PDF-": "a PDF document",
    rb"\x80[\x02-\x05]": "a pickle",
    rb"\x93NUMPY": "a NumPy array",
    rb"SQLite format 3\0": "an SQLite database",
    rb"(?s).{8}DUCK.\0\0": "a DuckDB database",
    rb"\0\x01\0\0Standard (Jet|ACE)": "an Access database",
    rb'[\[\s]*\{\s*"[^"]*"\s*:': "JSON",
    rb"(?i)\s*<(?:!doctype|\?xml|html|table)[\s>]": "HTML or XML",
}
PACKED = {rb"\x1f\x8b": ".gz", rb"BZh\d1AY": ".bz2", rb"\xfd7zXZ": ".xz", rb"\x28\xb5\x2f\xfd": ".zst"}
R_SUFFIXES = {".rds", ".rda", ".rdata"}  # which R compresses without saying so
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
        _check_kind(path, start, layout)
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
    return with_keys(source, path.keys) if isinstance(path, PartitionPath) and layout.had_header else source


def _check_kind(path: Path, start: bytes, layout: Layout) -> None:
    """Say what a file is that no reader takes. Otherwise it would be blamed on its encoding."""
    kind = next((kind for sign, kind in NOT_READ.items() if re.match(sign, start)), None)
    if ending := next((ending for sign, ending in PACKED.items() if re.match(sign, start)), None):
        if path.suffix.lower() not in R_SUFFIXES:
            raise ValueError(f"{path} is compressed; unpack it, or give it a name that ends in {ending}")
        kind = "an R data file"
    # Text in UTF-16 has zero bytes too, but starts with a byte-order mark or has no other control codes.
    is_binary = b"\0" in start and re.search(rb"[\x01-\x08]|\0{4}", start[:1000]) and start[:2] not in UTF_16
    if not kind and is_binary and layout.encoding == Layout.encoding and start[:4] not in (PARQUET, ZIP):
        kind = "binary data of an unknown kind"
    if kind:
        raise ValueError(f"{path} is {kind}; save it as xlsx, CSV or Parquet")


def _read_text(first: bytes, blocks: Iterator[bytes], path: Path, layout: Layout) -> Source:
    text.check_table_size(path, path.stat().st_size)
    if ARFF.match(first):
        from descend.files.tables.arff import read_arff

        return read_arff(blocks, path, layout)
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
        copy = folder / "copy.xlsx"  # fastexcel goes by the ending
        with open(copy, "wb") as target, text.naming_damage(path):
            while block := file.read(text.BLOCK_LENGTH):
                target.write(block)
                text.check_table_size(path, target.tell())
        yield copy
