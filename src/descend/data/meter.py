"""Counts the passes that a method makes, and ends it at its limits wherever it happens to be."""

import math
import time
from contextvars import ContextVar
from dataclasses import dataclass


class OutOfBudget(BaseException):
    """Not an Exception, so that no method's own handler swallows it."""


@dataclass
class Meter:
    max_passes: float = math.inf
    deadline: float = math.inf  # on the clock of time.perf_counter
    passes: float = 0.0

    def running(self) -> "_Running":
        return _Running(self)


class _Running:
    """A context in which `spend` charges a meter. A generator would be simpler, but three times as slow."""

    def __init__(self, meter: Meter) -> None:
        self.meter = meter

    def __enter__(self) -> None:
        self.token = _meter.set(self.meter)

    def __exit__(self, *error: object) -> None:
        _meter.reset(self.token)


_meter: ContextVar[Meter | None] = ContextVar("meter", default=None)


def check_deadline() -> None:
    """Long work calls this between its parts."""
    meter = _meter.get()
    if meter is not None and time.perf_counter() > meter.deadline:
        raise OutOfBudget("max_seconds")


def passes_so_far() -> float:
    meter = _meter.get()
    return meter.passes if meter else 0.0


def spend(passes: float) -> None:
    """Call before the work: it raises OutOfBudget if the running method cannot afford it."""
    meter = _meter.get()
    if meter is None:
        return
    if meter.passes + passes > meter.max_passes * (1 + 1e-9):
        raise OutOfBudget("max_passes")
    if time.perf_counter() > meter.deadline:
        raise OutOfBudget("max_seconds")
    meter.passes += passes
