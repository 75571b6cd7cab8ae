"""An effect of one column that depends on another."""

import itertools
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np

from descend.data.column_blocks import Codes
from descend.files.tables.table import Table
from descend.modelling.design.term import BASELINE, Encoder, Slot, Term, slots_of


class Interaction(Term, frozen=True):
    """Each feature of one column times each feature of the other. The model has both alone as well.

    Beside a penalised curve, levels have no baseline: each one's whole curve is shrunk to the common one.
    """

    first: Encoder
    second: Encoder
    flexible: ClassVar[bool] = True

    @classmethod
    def of(cls, first: Encoder, second: Encoder) -> Self:
        return cls(first.as_factor(second), second.as_factor(first))

    @property
    def columns(self) -> tuple[str, ...]:
        return self.first.column, self.second.column

    @property
    def title(self) -> str:
        return f"{self.first.title}:{self.second.title}"

    @property
    def is_curve(self) -> bool:
        return self.first.is_curve or self.second.is_curve

    @property
    def unlisted(self) -> int:
        return self.features * self.is_curve

    @property
    def features(self) -> int:
        return self.first.features * self.second.features

    def feature_name(self, feature: int) -> str:
        own, other = divmod(feature, self.second.features)
        return f"{self.first.feature_name(own)}:{self.second.feature_name(other)}"

    def listed(self) -> list[int]:
        if self.is_curve:
            return []
        pairs = itertools.product(self.first.listed(), self.second.listed())
        return [own * self.second.features + other for own, other in pairs if BASELINE not in (own, other)]

    def blocks(self) -> np.ndarray:
        """One for each way to pair a factor's free or penalised part with the other's."""
        factors = self.first, self.second
        pairings = np.add.outer(2 * (self.first.blocks() >= 0), self.second.blocks() >= 0).ravel()
        has_levels = any(own.sums_to_one and not own.is_smoothed for own in factors)
        return np.unique(pairings, return_inverse=True)[1] - (not (has_levels and pairings.any()))

    def encode(self, table: Table, notices: list[str]) -> Iterator[Slot | Codes]:
        factors: Any = [list(factor.encode(table, [])) for factor in (self.first, self.second)]
        if all(map(_is_one_hot, factors)):
            own, other = (parts[0].codes for parts in factors)
            yield Codes(
                np.where((own < 0) | (other < 0), -1, own * self.second.features + other), self.features
            )
            return
        slots = ([slot for part in parts for slot in slots_of(part)] for parts in factors)
        yield from itertools.starmap(self._product, itertools.product(*slots))

    def _product(self, own: Slot, other: Slot) -> Slot:
        def slot(rows: slice) -> tuple[np.ndarray | int, np.ndarray]:
            (feature, value), (other_feature, other_value) = own(rows), other(rows)
            return feature * self.second.features + other_feature, value * other_value

        return slot


def _is_one_hot(parts: list[Slot | Codes]) -> bool:
    return len(parts) == 1 and isinstance(parts[0], Codes) and parts[0].table is None
