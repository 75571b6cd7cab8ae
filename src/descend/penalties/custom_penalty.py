"""A user's own penalty."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Penalty:
    """A convex term h, which may have kinks, to add to any problem.

    value: `value(x)` is h(x).
    prox: `prox(x, step)` is the y that minimises h(y) + |y - x|^2 / (2 step). The step is positive.
    """

    value: Callable[[Any], Any]
    prox: Callable[[Any, float], Any]

    def __post_init__(self) -> None:
        for name, function in (("value", self.value), ("prox", self.prox)):
            if not callable(function):
                raise TypeError(f"the penalty's {name} must be a function, not {function!r:.80}")
