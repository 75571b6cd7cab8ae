"""What a command says on stderr, and how it ends: with an exit code and a message, never a traceback."""

import contextlib
import logging
import os
import sys
from collections.abc import Iterator
from typing import NoReturn

from descend.files.flags import speaking
from descend.files.wording import printable

NOT_CERTIFIED = 1
BAD_INPUT = 2
INTERNAL_ERROR = 70
INTERRUPTED = 130
CLOSED_PIPE = 141


def notice(text: str) -> None:
    # Folds report from several threads, and print would write the line's end apart.
    print(f"{printable(text)}\n", end="", file=sys.stderr, flush=True)


class _CompileNotice(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        logging.getLogger(record.name).removeHandler(self)
        notice("compiling for this machine; later runs skip this")


def announce_compilation() -> None:
    """Explain the wait, once, if a kernel is not in the cache."""
    log = logging.getLogger("descend.compile")
    log.setLevel(logging.INFO)
    log.addHandler(_CompileNotice())


def finish(certified: bool, interrupted: bool) -> NoReturn:
    sys.exit(INTERRUPTED if interrupted else 0 if certified else NOT_CERTIFIED)


@contextlib.contextmanager
def reporting_failures() -> Iterator[None]:
    try:
        try:
            with speaking(flags=True):
                yield
        finally:
            sys.stdout.flush()  # a write may fail only now
    except KeyboardInterrupt:
        _fail(INTERRUPTED, "interrupted")
    except BrokenPipeError:
        _fail(CLOSED_PIPE)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        _fail(BAD_INPUT, f"error: {place}{error.strerror or error}")
    except (ValueError, TypeError, ModuleNotFoundError) as error:
        _fail(BAD_INPUT, f"error: {error}")
    except MemoryError as error:
        _fail(BAD_INPUT, f"error: not enough memory for this data. {error}")
    except Exception as error:
        _fail(INTERNAL_ERROR, f"internal error: {error!r}")


def _fail(code: int, message: str = "") -> NoReturn:
    if message:
        with contextlib.suppress(OSError):
            notice(message)
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            # Python flushes once more on its way out, and would complain.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    sys.exit(code)
