"""Compile kernels with Numba and keep them on disk.

Numba's own cache watches only the file that defines a kernel, and numbers its entries through a shared
index on which cold processes can race. Ours names each file by a hash of everything that shaped its code.

That takes parts of Numba that are not public. pyproject.toml allows no version newer than the one tested, and
tests/kernels/test_numba_internals.py shows whether the bound can be raised.
"""

import contextlib
import functools
import hashlib
import logging
import os
import pickle
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar

import numba
import platformdirs
from numba.core import caching, compiler, serialize
from numba.core.runtime import rtsys
from numba.extending import overload, register_jitable

from descend.kernels.threads import others_abandoned, stop_if_abandoned

F = TypeVar("F", bound=Callable[..., Any])

# The packages whose source ends up in a kernel, so that a change to them outdates the cache.
COMPILED_FROM = ("kernels", "losses", "penalties", "numerics")

# Full fastmath would assume that there is no NaN, and delete the checks for it.
OPTIONS: dict[str, Any] = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy"}
# Kernels allocate nothing. That lets them do without reference counts, which cost more than a short row.
OPTIONS["_nrt"] = False
INLINED = OPTIONS | {"forceinline": True, "no_cfunc_wrapper": True}
ORDERED = INLINED | {"fastmath": {"contract"}}

log = logging.getLogger("descend.compile")

_may_compile = ContextVar("may_compile", default=True)
# Numba has a lock too, but a thread that waits for ours can still be interrupted.
_compiler_lock = threading.RLock()


class NotCompiled(Exception):
    """Under `winding_up`, a kernel was needed that is neither in memory nor on disk."""


def kernel(function: F | None = None, *, exact: bool = False) -> Any:
    """Compile a function that Python calls. It releases the GIL, and checks no bounds.

    `exact=True` keeps floating-point operations in the order written.
    """
    if function is None:
        return functools.partial(kernel, exact=exact)
    options = OPTIONS | {"fastmath": False} if exact else OPTIONS
    with _jit_enabled():
        dispatcher = numba.njit(function, nogil=True, no_cfunc_wrapper=True, **options)
    dispatcher.compile = functools.partial(_compile, dispatcher.compile)
    dispatcher._cache = DiskCache(function)
    # Loading needs no other package's Numba extensions, which are slow to import. Compiling still gets them.
    dispatcher._compilation_chain_init_hook = lambda: None
    return dispatcher


def helper(function: F) -> F:
    """Let kernels call a function. From Python it stays an ordinary one."""
    return register_jitable(**INLINED)(function)


def ordered_helper(function: F) -> F:
    """A helper whose sums are taken in the order written, and so are never vectorised."""
    return register_jitable(**ORDERED)(function)


def by_type(choose: Callable[..., Any]) -> Any:
    """A helper with several bodies: `choose` gets the arguments' Numba types, and returns the one to use."""
    overload(choose, jit_options=INLINED, strict=False)(choose)
    return choose


@contextlib.contextmanager
def winding_up() -> Iterator[None]:
    """For last steps after Ctrl-C. The block is left at the first kernel that would need compiling."""
    token = _may_compile.set(False)
    try:
        with others_abandoned(), contextlib.suppress(NotCompiled):
            yield
    finally:
        _may_compile.reset(token)


def _compile(compile_or_load: Callable[[Any], Any], signature: Any) -> Any:
    with _compiler_lock, _ctrl_c_deferred(), _jit_enabled():
        return compile_or_load(signature)


@contextlib.contextmanager
def _ctrl_c_deferred() -> Iterator[None]:
    """LLVM calls back into Python, and a KeyboardInterrupt that is raised there is lost."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    received: list[Any] = []
    signal.signal(signal.SIGINT, lambda *arguments: received.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if received:
            handler(*received[0])


@contextlib.contextmanager
def _jit_enabled() -> Iterator[None]:
    """Set NUMBA_DISABLE_JIT aside: kernels hold LLVM instructions, so Python cannot run them."""
    with _compiler_lock:
        disabled, numba.config.DISABLE_JIT = numba.config.DISABLE_JIT, 0
        try:
            yield
        finally:
            numba.config.DISABLE_JIT = disabled


@functools.cache
def _sources_digest() -> str:
    package = Path(__file__).parent.parent
    digest = hashlib.sha256(f"{sys.version} {numba.__version__} {numba.config.BOUNDSCHECK}".encode())
    for path in sorted(path for folder in COMPILED_FROM for path in package.glob(f"{folder}/*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


class DiskCache(caching.NullCache):
    """One file for each kernel, signature and processor. A folder that cannot be used only costs time."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.name = f"{function.__module__}.{function.__qualname__}"

    def _path(self, signature: Any, codegen: Any) -> Path:
        folder = numba.config.CACHE_DIR or platformdirs.user_cache_dir("descend")
        key = hashlib.sha256(repr((signature, codegen.magic_tuple())).encode()).hexdigest()[:24]
        return Path(folder, _sources_digest(), f"{self.name}-{key}.nbc")

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            stored = pickle.loads(self._path(signature, context.codegen()).read_bytes())
        except (OSError, EOFError, pickle.UnpicklingError):
            stop_if_abandoned()
            if not _may_compile.get():
                raise NotCompiled(self.name) from None
            log.info("compiling %s", self.name)
            return None
        rtsys.initialize(context)
        return compiler.CompileResult._rebuild(context, *stored)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        path = self._path(signature, compiled.codegen)
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
                draft = Path(scratch, path.name)
                draft.write_bytes(serialize.dumps(compiled._reduce()))
                os.replace(draft, path)
