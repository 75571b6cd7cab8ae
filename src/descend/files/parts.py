"""Data in parts: the files of a folder or a glob, cut so that a few parts at a time fit in memory."""

import glob
import itertools
import os
import re
from pathlib import Path
from typing import NamedTuple

from descend.files.flags import flag, on_command_line
from descend.files.text import OPENERS, PARQUET

# What Python, the compiled kernels, Dask and the readers take before any data.
OVERHEAD = 500_000_000
# Reading a part takes up to about this many times the size of its cells, or of its text.
GROWTH = 6
# How much a compressed file is taken to grow.
UNPACKING = 5
LARGEST_SLICE, SMALLEST_SLICE, MOST_ROWS = 64_000_000, 8_000_000, 500_000


class Part(NamedTuple):
    path: Path
    rows: range | None = None  # of a Parquet file
    flags: bool = False  # whether its messages are for the command line, which a worker cannot otherwise tell


def names_parts(path: Path) -> bool:
    return path.is_dir() or (not path.exists() and glob.has_magic(str(path)))


def part_files(path: Path) -> list[Path]:
    """In natural order, so that part.2 comes before part.10. A plain file is its own only part."""
    if not names_parts(path):
        return [path]
    matches = [path] if path.is_dir() else [Path(match) for match in glob.glob(str(path), recursive=True)]
    files = {file for match in matches if match is path or _is_data(match.name) for file in _files_in(match)}
    if not files:
        raise ValueError(f"{path} {'holds' if path.is_dir() else 'matches'} no data files")
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda n: n[0].zfill(30), f"{file}") + f"\0{file}")


def would_be_a_part(file: Path, data: Path) -> bool:
    if data.is_dir():
        inside = file.resolve().is_relative_to(data.resolve())
        return inside and all(map(_is_data, file.resolve().relative_to(data.resolve()).parts))
    return names_parts(data) and _is_data(file.name) and file.absolute().match(str(data.absolute()))


def _is_data(name: str) -> bool:
    """Not a hidden file, nor a marker such as _SUCCESS."""
    return not name.lower().startswith((".", "_", "readme"))


def _files_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return [file for name in os.listdir(path) if _is_data(name) for file in _files_in(path / name)]


def plan_parts(files: list[Path], memory: float, threads: int) -> tuple[list[Part], int]:
    """The parts, and how many of them may be read at once."""
    room = memory - OVERHEAD
    if room < GROWTH * SMALLEST_SLICE:
        least = (OVERHEAD + GROWTH * SMALLEST_SLICE) / 1e6
        raise ValueError(
            f"{flag('memory')} must be at least {least:.0f}MB: the program itself needs most of that"
        )
    size = min(max(room / threads / GROWTH, SMALLEST_SLICE), LARGEST_SLICE)
    parts, largest = [], 1.0
    for path in files:
        if path.exists() and not path.is_file():
            raise ValueError(f"{path} is not a regular file, and parts are read more than once")
        with open(path, "rb") as file:
            parquet = file.read(4) == PARQUET
        if parquet:
            parts += [Part(path, rows, on_command_line.get()) for rows in _slices(path, size)]
            need = GROWTH * size
        else:
            parts.append(Part(path, None, on_command_line.get()))
            need = GROWTH * path.stat().st_size * (UNPACKING if path.suffix.lower() in OPENERS else 1)
        if need > room + 1:
            raise ValueError(
                f"{path} is read whole, which takes about {(need + OVERHEAD) / 1e9:.2g} GB: "
                f"raise {flag('memory')}, split it into smaller files, or convert it to Parquet"
            )
        largest = max(largest, need)
    return parts, max(1, int(min(threads, room / largest + 1e-9)))


def _slices(path: Path, size: float) -> list[range]:
    """Small row groups are joined, and large ones are cut evenly."""
    from descend.files.tables.parquet import row_groups

    lengths, row_bytes = row_groups(path)
    most, edges = min(max(int(size / row_bytes), 1), MOST_ROWS), [0]
    for start, stop in itertools.pairwise(itertools.accumulate(lengths, initial=0)):
        if stop - edges[-1] > most:
            count = -((start - stop) // most)
            edges += [start + (stop - start) * k // count for k in range(count)]
    return [range(*ends) for ends in itertools.pairwise([*edges, sum(lengths)]) if ends[0] < ends[1]]
