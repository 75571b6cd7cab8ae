"""Hive's partitions, as Spark, Arrow and Dask write them: a folder `key=value` gives its rows a column."""

import glob
import itertools
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from descend.files.tables.source import Source

NULL = "__HIVE_DEFAULT_PARTITION__"

if TYPE_CHECKING:
    _Path = Path
else:
    _Path = type(Path())  # before Python 3.12, Path itself cannot be extended


class PartitionPath(_Path):
    """A file's path, with the columns that its folders give it. Those above the data's start give none."""

    keys: dict[str, str]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self),), {"keys": self.keys}


def partition_paths(files: list[Path], data: Path) -> list[Path]:
    """The files of a folder or a glob. Only folders below its start count, and every file gets every key."""
    start = data.parts if data.exists() else itertools.takewhile(lambda p: not glob.has_magic(p), data.parts)
    depth = len(Path(*start).absolute().parts)
    found = [dict(_keys(file.absolute().parent.parts[depth:])) for file in files]
    if not (missing := dict.fromkeys(itertools.chain(*found), "")):
        return files
    paths = list(map(PartitionPath, files))
    for path, keys in zip(paths, found, strict=True):
        path.keys = missing | keys
    return [*paths]


def _keys(folders: tuple[str, ...]) -> list[tuple[str, str]]:
    halves = (folder.partition("=") for folder in folders)
    return [
        (unquote(key), "" if value == NULL else unquote(value)) for key, sign, value in halves if key and sign
    ]


def with_keys(source: Source, keys: dict[str, str]) -> Source:
    """They are categories, as in pandas. They come first, so that the default target is the file's own."""
    from descend.files.tables.arrow import constant_category

    if not source.has_header:
        source.notices.append("it has no header, so its key=value folders give it no columns")
        return source
    keys = {key: value for key, value in keys.items() if source.position(key) is None}
    constants = [constant_category(value, len(source.places)) for value in keys.values()]
    return replace(source, cells=[*constants, *source.cells], headings=[*keys, *source.headings])
