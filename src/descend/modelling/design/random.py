"""A random intercept for each level of a column."""

from dataclasses import replace
from typing import ClassVar, Self

import numpy as np

from descend.files.flags import flag
from descend.modelling.design.categories import Categories
from descend.modelling.design.summary import Summary
from descend.modelling.design.term import TermSpec

RESIDUAL = "residual"


class Random(Categories, frozen=True, tag="random"):
    """The levels' effects are normal about 0, with one variance. None is a baseline, and a new one is 0."""

    heading: ClassVar[str] = "random intercepts"
    sums_to_one: ClassVar[bool] = False
    modifiers: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def why_shrunk(cls, summary: Summary, target: Summary) -> str:
        return ""

    @classmethod
    def learn(cls, spec: TermSpec, summary: Summary) -> Self | str:
        if spec.column == RESIDUAL:
            raise ValueError(f"{flag('random')}: rename {RESIDUAL!r}, as the noise's variance has that name")
        # A lone level is kept too, so that each column has a variance.
        return super().learn(replace(spec, baseline=False, intercept=False), summary)

    def listed(self) -> list[int]:
        return []

    def blocks(self) -> np.ndarray:
        return np.zeros(self.features, int)
