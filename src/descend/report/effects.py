"""The part of a report that shows a model."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from descend.report.charts import Chart


class Effect(NamedTuple):
    term: str
    cells: Mapping[str, str]  # by heading
    # On a scale that all the effects share. The interval's ends may be NaN.
    size: float
    low: float
    high: float


class ModelView(NamedTuple):
    effects: Sequence[Effect]
    columns: Sequence[tuple[Chart, Sequence[Sequence[str]]]]  # each one's plot, and its table under headings
    charts: Sequence[Chart]
    remarks: Sequence[str]

    def bars(self) -> list[tuple[float, float, float]]:
        """Each effect's low end, size and high end, in percent of a width whose middle is 0."""
        ends = [[e.size if math.isnan(own) else own for own in (e.low, e.size, e.high)] for e in self.effects]
        reach = max((abs(own) for three in ends for own in three), default=0.0) or 1.0
        return [
            (50 + 48 * low / reach, 50 + 48 * size / reach, 50 + 48 * high / reach)
            for low, size, high in ends
        ]
