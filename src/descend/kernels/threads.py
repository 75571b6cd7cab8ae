"""A standard thread pool for kernels, which survives forks and calls from several threads.

Work is cut by its size and the thread count alone, and results come back in order, so one thread count
always gives the same bits.
"""

import contextlib
import functools
import itertools
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")

MAX_THREADS = 1024
# Work is counted in multiply-adds. Less than this is done sooner than a thread wakes.
SMALLEST_SHARE = 400_000
# Python sees Ctrl-C only between kernel calls, so none gets more than this.
LARGEST_SHARE = 50_000_000

# glibc gives freed memory back to the system beyond twice the largest block that it has freed, up to 32 MB
# (see M_MMAP_THRESHOLD in mallopt(3)). Until then, a pass's temporaries come as fresh pages every time, which
# costs more than their arithmetic. This block is never touched.
np.empty(31 << 20, np.uint8)

_threads: ContextVar[int | None] = ContextVar("threads", default=None)
# One for each call that handed the present work to another thread. It is set if that call has failed.
_abandoned: ContextVar[tuple[threading.Event, ...]] = ContextVar("abandoned", default=())


def thread_count() -> int:
    """The count set by `using_threads`, or else every core that this process may use."""
    if count := _threads.get():
        return count
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextlib.contextmanager
def using_threads(count: int | None = None) -> Iterator[None]:
    """Run kernels on `count` threads, and BLAS on one: its own threads would spin against ours."""
    token = _threads.set(count or thread_count())
    try:
        with _shared.single_threaded_blas():
            yield
    finally:
        _threads.reset(token)


@contextlib.contextmanager
def abandoned_on_error() -> Iterator[None]:
    """If the block fails, as on Ctrl-C, work that it gave to other threads ends at `stop_if_abandoned`."""
    failed = threading.Event()
    token = _abandoned.set((*_abandoned.get(), failed))
    try:
        yield
    except BaseException:
        failed.set()
        raise
    finally:
        _abandoned.reset(token)


@contextlib.contextmanager
def others_abandoned() -> Iterator[None]:
    """For a thread that is about to fail: end the work beside it now, but let it run this block first."""
    for failed in _abandoned.get():
        failed.set()
    token = _abandoned.set(())
    try:
        yield
    finally:
        _abandoned.reset(token)


def stop_if_abandoned() -> None:
    for failed in _abandoned.get():
        if failed.is_set():
            raise CancelledError


def parallel_map(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Yield `function(item)` in order, with one item a thread in flight at a time."""
    remaining = iter(items)
    while batch := list(itertools.islice(remaining, thread_count())):
        stop_if_abandoned()
        if len(batch) == 1:
            yield function(batch[0])
            continue
        with abandoned_on_error():
            others = [_started(function, item) for item in batch[1:]]
            results = [function(batch[0]), *(result() for result in others)]
        yield from results


def _started(function: Callable[[T], R], item: T) -> Callable[[], R]:
    """Start a call on another thread, and give a function that waits for its result."""
    try:
        return _shared.pool().submit(copy_context().run, function, item).result
    except RuntimeError as error:
        if "shutdown" not in str(error):
            raise
        # Python closes its pools when the main thread ends, but other threads and `atexit` may still fit.
        return functools.partial(function, item)


def useful_threads(work: float) -> int:
    return max(1, min(thread_count(), int(work // SMALLEST_SHARE)))


def shares(length: int, work: float) -> list[tuple[int, int]]:
    """Cut `range(length)`, which costs `work` in all, into equal (start, stop) shares for the threads."""
    threads = useful_threads(work)
    count = max(1, min(length, threads * (1 + int(work // (threads * LARGEST_SHARE)))))
    return list(itertools.pairwise(length * k // count for k in range(count + 1)))


@functools.cache
def _blas() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (the controller sees only libraries that are loaded)

    return ThreadpoolController().select(user_api="blas")


def _let_go_of_blas() -> None:
    """Once a thread has set a limit, threadpoolctl ignores all others until that thread leaves a `with`."""
    with _blas().limit():
        pass


def _new_pool() -> Any:
    from concurrent.futures import ThreadPoolExecutor  # even this fails once the main thread has ended

    return ThreadPoolExecutor(MAX_THREADS, thread_name_prefix="descend")


class _Shared:
    """What all fits in a process share. BLAS limits are global, so the last fit to end lifts them."""

    def __init__(self) -> None:
        self.restart()

    def restart(self) -> None:
        self.pool = functools.cache(_new_pool)
        self.lock = threading.Lock()
        self.fits = 0
        self.limit: Any = None

    @contextlib.contextmanager
    def single_threaded_blas(self) -> Iterator[None]:
        with self.lock:
            if not self.fits:
                self.limit = _blas().limit(limits=1)
                _let_go_of_blas()
            self.fits += 1
        try:
            yield
        finally:
            with self.lock:
                self.fits -= 1
                if not self.fits:
                    self.limit.restore_original_limits()
                    _let_go_of_blas()


_shared = _Shared()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_shared.restart)
