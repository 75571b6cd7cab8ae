"""Checks of the numbers that users pass, with errors that name the argument."""

import math
import numbers
from typing import Any


def real(name: str, value: Any, *, positive: bool = False, finite: bool = True) -> float:
    """`value` as a float that is not negative."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    number = float(value)
    if math.isnan(number) or (finite and math.isinf(number)):
        raise ValueError(f"{name} must be a finite number, not {number}")
    if number < 0 or (positive and number == 0):
        raise ValueError(f"{name} must {'be positive' if positive else 'not be negative'}, but is {value}")
    return number


def whole(name: str, value: Any, *, least: int = 1, most: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if not least <= int(value) <= most:
        limit = f"at least {least}" if int(value) < least else f"at most {most}"
        raise ValueError(f"{name} must be {limit}, but is {value}")
    return int(value)


def one_of(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    if not (isinstance(value, str | bool) and value in choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
