"""Which sparse columns are the levels of a category: a run of columns of which no row has two."""

from collections.abc import Callable
from functools import cached_property
from typing import Self

import numpy as np


class Categories:
    """All views of a matrix share them. `find` is called once, at the first question: most fits never ask."""

    def __init__(self, find: Callable[[], np.ndarray]) -> None:
        self._find = find

    @property
    def known(self) -> bool:
        return "ends" in vars(self)

    @cached_property
    def ends(self) -> np.ndarray:
        """For each column, the end of the longest run that starts at it."""
        return self._find()

    @cached_property
    def widest(self) -> slice:
        first = int(np.argmax(self.ends - np.arange(len(self.ends))))
        return slice(first, int(self.ends[first]))

    @classmethod
    def told(cls, ends: np.ndarray) -> Self:
        categories = cls(lambda: ends)
        categories.ends = ends
        return categories

    def among(self, columns: np.ndarray) -> Self:
        """Those of the matrix of these columns, which are in order."""
        return self.told(np.searchsorted(columns, self.ends[columns]))
