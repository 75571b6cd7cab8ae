"""Where the parts of a folder or glob are worked on: this machine's threads, or a cluster."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from descend.data.extras import require_extra
from descend.files.flags import flag, option_name, speaking
from descend.files.partitions import partition_paths
from descend.files.parts import Part, names_parts, part_files, plan_parts
from descend.files.wording import first_few
from descend.kernels.threads import thread_count
from descend.modelling.options import Data, Notify, Reading

T = TypeVar("T")
CONNECT_SECONDS = 4
MOST_NOTICES = 10


def in_parts(data: Data, reading: Reading) -> bool:
    asked = reading.memory is not None or reading.scheduler is not None
    if asked and not isinstance(data, Path):
        raise ValueError(
            f"{flag('memory')} and {flag('scheduler')} are for files, and a frame is in memory already"
        )
    return asked or (isinstance(data, Path) and names_parts(data))


def open_parts(path: Path, reading: Reading, notify: Notify) -> Any:
    """Chunks, of which each is a `Part`."""
    files = part_files(path)
    require_extra(
        "dask", f"a folder, a glob, {flag('memory')} or {flag('scheduler')}", "distributed", "pyarrow"
    )
    from descend.data.chunked.rounds import Chunks

    if reading.scheduler is None:
        parts, workers = plan_parts(partition_paths(files, path), _memory(reading.memory), thread_count())
        chunks = Chunks.of_values(parts, workers)
    else:
        if reading.memory is not None:
            raise ValueError(
                f"{flag('memory')} is for this machine; "
                f"with {flag('scheduler')}, each worker has its own limit"
            )
        parts, _ = plan_parts(partition_paths([file.absolute() for file in files], path), math.inf, 1)
        client = _connected(reading.scheduler, notify)
        chunks = Chunks.of_values(parts, max(1, sum(client.nthreads().values())), client)
    if not parts:
        raise ValueError(f"{path} has no rows")
    return chunks


def _memory(text: str | None) -> float:
    from dask.utils import parse_bytes

    if text is None:
        from distributed.system import MEMORY_LIMIT

        return max(MEMORY_LIMIT / 2, 1e9)
    with contextlib.suppress(ValueError, OverflowError):
        if any(character.isdigit() for character in text):
            return parse_bytes(text)
    raise ValueError(f"{flag('memory')} must be a size such as 1.5GB or 800MB, not {text!r}")


def _connected(address: str, notify: Notify) -> Any:
    from distributed import Client

    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, OverflowError) as error:
        raise ConnectionError(
            f"{option_name('scheduler')}: no Dask scheduler answers at {address!r}: {error}"
        ) from None
    if not client.nthreads():
        notify(f"waiting for a worker; start one with: dask worker {address}")
    return client


def on_worker(function: Callable[..., T]) -> Callable[..., T]:
    """For a function of a `Part`, so that its messages name options as the caller does."""

    @functools.wraps(function)
    def work(part: Part, *arguments: Any) -> T:
        with speaking(part.flags):
            return function(part, *arguments)

    return work


def report(notices: list[str], notify: Notify) -> None:
    """Those that the parts' workers collected."""
    for text in first_few(notices, MOST_NOTICES, "notice"):
        notify(text)


def in_order(parts: Any, function: Any, *arguments: Any) -> Iterator[Any]:
    """The items of `function(part, *arguments)`, a list, with only a few parts' in memory at a time."""
    for first in range(0, len(parts), parts.workers):
        yield from parts.select(range(first, min(first + parts.workers, len(parts)))).total(
            function, *arguments
        )
