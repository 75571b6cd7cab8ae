"""A fixed effect for each level of a column."""

from dataclasses import replace
from typing import ClassVar, Self

from descend.modelling.design.categories import Categories
from descend.modelling.design.summary import Summary
from descend.modelling.design.term import TermSpec


class Absorbed(Categories, frozen=True, tag="absorbed"):
    """The levels are free, and none is a baseline. `absorption.py` centres them, so that a new one is 0."""

    heading: ClassVar[str] = "absorbed effects"
    modifiers: ClassVar[tuple[str, ...]] = ()
    if_unseen: ClassVar[str] = "counts as the average level"

    @classmethod
    def why_shrunk(cls, summary: Summary, target: Summary) -> str:
        return ""

    @classmethod
    def learn(cls, spec: TermSpec, summary: Summary) -> Self | str:
        return super().learn(replace(spec, baseline=False), summary)

    def listed(self) -> list[int]:
        return []
