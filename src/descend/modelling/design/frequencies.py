"""How often each text of a column occurs. There may be millions, so no Python code runs for each."""

import itertools
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True, eq=False)
class Frequencies:
    texts: list[str]
    rows: np.ndarray
    masses: np.ndarray  # the sums of their rows' weights

    def __len__(self) -> int:
        return len(self.texts)

    def __iter__(self) -> Iterator[str]:
        return iter(self.texts)

    def __add__(self, other: Self) -> Self:
        texts = self.texts + other.texts
        both = type(self)(texts, np.append(self.rows, other.rows), np.append(self.masses, other.masses))
        return both.grouped(texts)

    def total(self) -> int:
        return int(self.rows.sum())

    def where(self, chosen: np.ndarray) -> Self:
        if chosen.all():
            return self
        return type(self)(
            list(itertools.compress(self.texts, chosen)), self.rows[chosen], self.masses[chosen]
        )

    def grouped(self, keys: list[str]) -> Self:
        """The texts with one key as one, under the commonest of them, in the order of the keys."""
        if all(map(operator.lt, keys, keys[1:])):
            return self
        from descend.files.tables.arrow import ranks_of

        group = ranks_of(keys)
        order = np.lexsort([-self.rows, group])
        shown = order[np.flatnonzero(np.diff(group[order], prepend=-1))]
        rows, masses = np.bincount(group, self.rows).astype(int), np.bincount(group, self.masses)
        return type(self)(np.array(self.texts, object)[shown].tolist(), rows, masses)


NO_TEXTS = Frequencies([], np.empty(0, int), np.empty(0))
