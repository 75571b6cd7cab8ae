"""How a message names an option: as a keyword in Python, and as a flag on the command line."""

import contextlib
import shlex
from collections.abc import Iterator
from contextvars import ContextVar

on_command_line = ContextVar("on_command_line", default=False)


@contextlib.contextmanager
def speaking(flags: bool) -> Iterator[None]:
    token = on_command_line.set(flags)
    try:
        yield
    finally:
        on_command_line.reset(token)


def option_name(option: str) -> str:
    """`cv_group`, or `--cv-group`."""
    return f"--{option.replace('_', '-')}" if on_command_line.get() else option


def flag(option: str, value: str | bool | None = None) -> str:
    """As it is typed: `drop='id'` or `--drop id`, and `header=False` or `--no-header`."""
    if not on_command_line.get():
        return f"{option}={'' if value is None else repr(value)}"
    if isinstance(value, str):
        return f"{option_name(option)} {shlex.quote(value)}"
    return option_name(f"no_{option}" if value is False else option)
