"""Stream a file, compressed or not, and its text in blocks of whole lines."""

import bz2
import codecs
import contextlib
import errno
import gzip
import io
import lzma
import re
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

BLOCK_LENGTH = 2**19
MAX_LINE_LENGTH = 2**26
MAX_TABLE_BYTES = 2**33
PARQUET, ZIP = b"PAR1", b"PK\x03\x04"  # how they start
# What the unpackers raise besides their own errors: on a wild offset, an early end, a garbled name.
DAMAGE = OSError, OverflowError, EOFError, UnicodeDecodeError
NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG


class NoRows(ValueError):
    """An error for a whole file, but not for one part of many."""


def _open_zipped(path: Path, mode: str) -> IO[bytes]:
    with naming_damage(path), zipfile.ZipFile(path) as archive:
        files = [e for e in archive.infolist() if not re.search("^__MACOSX/|/$", e.filename)]
        if len(files) != 1:
            raise ValueError(f"{path} holds {len(files):,} files; unpack it, and name one of them")
        if files[0].flag_bits & 1:
            raise ValueError(f"{path} needs a password; unpack it first")
        return archive.open(files[0])


OPENERS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": zstd.open,
    ".zip": _open_zipped,
}


def open_unpacked(path: Path) -> io.BufferedReader:
    opener = OPENERS.get(path.suffix.lower(), open)
    if opener is not open and path.is_file():
        with open(path, "rb") as file:
            if file.read(4) == PARQUET:  # the ending may name the compression inside a Parquet file
                opener = open
    return opener(path, "rb")


@contextlib.contextmanager
def naming_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, PermissionError):
        raise
    except (*DAMAGE, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile) as error:
        if getattr(error, "errno", None) in NO_ROOM:
            raise
        raise ValueError(f"{path} is damaged, cut short or not what its name says: {error!s:.200}") from error
    except NotImplementedError as error:
        raise ValueError(f"{path} is compressed in an unknown way; unpack it first") from error


@contextlib.contextmanager
def scratch_folder(path: Path | str) -> Iterator[Path]:
    """For the copies of `path` that its reader needs."""
    try:
        with tempfile.TemporaryDirectory(prefix="descend-") as folder:
            yield Path(folder)
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        cause = f"cannot write a copy of {path} in the temporary folder: {error.strerror}"
        advice = "make room there, or set TMPDIR to another folder"
        raise OSError(error.errno, f"{cause}; {advice}", tempfile.gettempdir()) from error


def read_blocks(stream: IO[bytes], path: Path, encoding: str = "utf-8") -> Iterator[bytes]:
    """Yield UTF-8 blocks that end with "\\n", whatever ends the file's lines. Other bytes pass through.

    A block whose last line is too long is cut short, and is the only kind without that newline.
    """
    try:
        name = codecs.lookup(encoding).name
        file = io.TextIOWrapper(stream, "utf-8-sig" if name == "utf-8" else name, "surrogateescape")
    except LookupError:
        raise ValueError(f"unknown encoding {encoding!r}; some are utf-8, cp1252 and utf-16") from None
    with file, naming_damage(path):
        try:
            while block := file.read(BLOCK_LENGTH):
                room = MAX_LINE_LENGTH - (len(block) - block.rfind("\n") - 1)
                rest = file.readline(room + 1)
                ending = "\n" if len(rest) <= room and not (rest or block).endswith("\n") else ""
                yield (block + rest + ending).encode(errors="surrogateescape")
        except UnicodeError as error:
            raise ValueError(f"{path} is not {encoding} text: {error}") from error


def check_table_size(path: Path, size: int) -> None:
    if size > MAX_TABLE_BYTES:
        raise ValueError(f"{path} is above the limit of {MAX_TABLE_BYTES >> 30} GiB for a table, unpacked")
