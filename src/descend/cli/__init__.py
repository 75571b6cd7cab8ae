"""The command line: one file a command.

Commands import the numerical libraries inside their functions, so that help and usage errors come at once.
"""

import atexit
import gc
import io
import os
import sys

from descend.cli.console import reporting_failures


def main() -> None:
    # The libraries' objects live as long as the process, and searching them for garbage slows every command.
    gc.freeze()
    gc.set_threshold(500_000)
    atexit.register(gc.freeze)
    # Arrow's own allocator reserves a gigabyte, and keeps what reading a table freed from the fit.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # closed by the caller
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
    with reporting_failures():
        from descend.cli.app import app

        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")  # CSV is the same in a pipe as in a file, in any locale
        app(prog_name="descend", windows_expand_args=False)  # a glob names parts, and must arrive whole
