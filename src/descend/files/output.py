"""Write a file whole or not at all, and never over one of another kind."""

import contextlib
import errno
import os
import re
import secrets
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

from descend.files.parts import would_be_a_part

# How each kind of output starts, in every release. One that is damaged further on is still known by it.
STARTS = {
    "a model": rb'(?s)PK.{28}model\.json\{\s*"format": ?"descend model"',
    "a checkpoint": rb'(?s)PK.{28}model\.json\{\s*"kind": ?"descend checkpoint',
    "a report": rb"(?s)\s*<!DOCTYPE html>.*>descend report<",
    "a file of predictions": rb'(.*,)?prediction(,expected_(count|total))?(\r?\n|,"?probability_)',
}
START_BYTES = 2**20
DRAFT = ".descend-"


@contextlib.contextmanager
def replacing(path: Path, mode: str = "wb", **options: Any) -> Iterator[IO[Any]]:
    """Open a draft that takes the place of `path` once it is complete and on disk."""
    with _naming(path):
        if _is_stream(path):
            with open(path, mode, **options) as file:
                yield file
            return
        target = _writable_target(path)
        draft = _draft_beside(target)
        try:
            with open(draft, mode.replace("w", "x"), **options) as file:
                if target.exists():
                    shutil.copymode(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            os.replace(draft, target)
        finally:
            draft.unlink(missing_ok=True)


def check_outputs(outputs: Mapping[str, Path | None], *inputs: object) -> None:
    """`check_output` for each kind that is given, and that no two are the same. Only paths are inputs."""
    given = {kind: path for kind, path in outputs.items() if path}
    targets = [os.path.realpath(path) for path in given.values()]
    for (kind, path), target in zip(given.items(), targets, strict=True):
        if targets.count(target) > 1:
            raise ValueError(f"{path} is given for two outputs; choose another name for one")
        check_output(path, *(source for source in inputs if isinstance(source, Path)), kind=kind)


def check_output(path: Path, *inputs: Path, kind: str = "a model") -> None:
    """Fail now, not after the work, if `path` cannot be written, or holds what writing it would lose."""
    with _naming(path):
        if _is_stream(path):
            return
        if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
            raise ValueError(f"{path} is also an input, and would be lost; choose another output")
        for source in inputs:
            if would_be_a_part(path, source):
                raise ValueError(f"{path} would be read as a part of {source}; choose an output elsewhere")
        target = _writable_target(path)
        if target.exists() and not _is_empty_or(kind, target):
            raise ValueError(
                f"{path} is not {kind} of descend's, or is damaged, and what it holds would be lost; "
                "choose another output, or delete it first"
            )
        draft = _draft_beside(target)
        draft.touch(exist_ok=False)
        draft.unlink()


def _is_empty_or(kind: str, target: Path) -> bool:
    with open(target, "rb") as file:
        start = file.read(START_BYTES)
    return not start or bool(re.match(STARTS[kind], start))


def _is_stream(path: Path) -> bool:
    """Devices and pipes are written to, never replaced."""
    return path.is_char_device() or path.is_fifo()


def _writable_target(path: Path) -> Path:
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise OSError(errno.EISDIR, "it is not a regular file")
    if target.exists() and not os.access(target, os.W_OK):
        raise OSError(errno.EACCES, "it is read-only")
    return target


def _draft_beside(target: Path) -> Path:
    return target.with_name(f"{DRAFT}{secrets.token_hex(8)}.part")


@contextlib.contextmanager
def _naming(path: Path) -> Iterator[None]:
    """Errors name the file that the user asked for, not the draft."""
    try:
        yield
    except OSError as error:
        name = Path(error.filename or path).name
        if name not in (path.name, Path(os.path.realpath(path)).name) and not name.startswith(DRAFT):
            raise  # of a file that is read meanwhile
        raise OSError(error.errno, f"cannot write {path}: {error.strerror}") from error
