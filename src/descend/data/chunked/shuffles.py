"""Finds the shuffles, which Dask's sorts, merges and groupings are made of, in a graph of tasks.

Two shuffles of the same rows need not put them in the same order. Dask has no interface that shows them, so
they are known by the names of their tasks, and a persisted frame by its expression's. The tests make each
kind.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from dask.core import get_dependencies

# The default without a cluster. Rows come out in whatever order the tasks happened to finish.
ON_DISK = ("zpartd-",)
# With the others, the order repeats as long as the partitions are the same.
SHUFFLES = (*ON_DISK, "taskshuffle-", "p2pshuffle-", "hashjoinp2p-", "broadcastjoin-")


class Origin(NamedTuple):
    """What decides the order of a collection's rows."""

    shuffles: set[str]  # their names
    sources: int  # the number of chunks that are read


def _name(key: Any) -> str:
    """What the tasks for all chunks of one step have in common."""
    return str(key[0] if isinstance(key, tuple) else key)


def is_frame(collection: Any) -> bool:
    """A Dask frame or series. Importing their classes would need pandas."""
    return hasattr(type(collection), "known_divisions")


def persisted(collection: Any) -> set[str]:
    """The names of the persisted frames that a Dask frame is made from. A shuffle may be hidden in each."""
    steps = collection.expr.walk() if is_frame(collection) else ()
    return {step._name for step in steps if type(step).__name__ == "FromGraph"}


def origin(graph: Mapping[Any, Any], chunks: Iterable[Any]) -> Origin:
    """Of these delayed chunks, whose tasks are in the graph."""
    chunk_counts = Counter(map(_name, graph))
    seen, pending, sources = set(), [chunk.key for chunk in chunks], 0
    while pending:
        key = pending.pop()
        if key in seen:
            continue
        seen.add(key)
        inputs = get_dependencies(graph, key)
        # Beside a chunk, a lone value such as a mean or a table to look up in has no say in the order.
        chunked = [other for other in inputs if chunk_counts[_name(other)] > 1]
        pending.extend(chunked or inputs)
        sources += not inputs
    return Origin({name for name in map(_name, seen) if name.startswith(SHUFFLES)}, sources)
