"""The first round: it checks every piece, and agrees the classes, width and moments over them all."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from descend.data import checks
from descend.data.chunked.pieces import Piece, naming
from descend.data.first_pass import surveyed
from descend.data.targets import checked_targets, target_totals
from descend.losses.loss_term import LossTerm


class Extent(NamedTuple):
    rows: int
    entries: int = 0
    repeats: bool = False  # some row names a column twice


@dataclass(frozen=True, eq=False)
class Survey:
    """Of one piece or, added up, of several. All the means are weighted."""

    place: str
    extents: list[Extent]
    mass: float = 0.0  # the sum of the weights as given
    means: Any = None  # None if there are no rows
    squares: Any = None
    mean_offset: Any = 0.0
    classes: Any = None
    target_totals: Any = 0.0  # each class's share of the weight, or the mean target

    def __sizeof__(self) -> int:
        return sum(np.asarray(array).nbytes for array in (self.means, self.squares, self.target_totals))

    def __add__(self, other: "Survey") -> "Survey":
        extents, mass = self.extents + other.extents, self.mass + other.mass
        if self.means is None or other.means is None:
            return replace(other if self.means is None else self, extents=extents)
        for name, counts in (
            ("X", (len(self.means) - 1, len(other.means) - 1)),
            ("offset", (np.size(self.mean_offset), np.size(other.mean_offset))),
        ):
            if counts[0] != counts[1]:
                raise ValueError(
                    f"{name} has {counts[0]} columns {self.place}, but {counts[1]} {other.place}"
                )
        a, b = (self.mass / mass, other.mass / mass) if mass else (0.0, 0.0)
        if self.classes is None:
            classes, totals = None, a * self.target_totals + b * other.target_totals
        else:
            classes, codes = checks.class_numbers(np.concatenate([self.classes, other.classes]))
            totals = np.bincount(codes, np.append(a * self.target_totals, b * other.target_totals))
        means, squares, mean_offset = (
            a * getattr(self, name) + b * getattr(other, name) for name in ("means", "squares", "mean_offset")
        )
        return Survey(self.place, extents, mass, means, squares, mean_offset, classes, totals)


def survey(piece: Piece, loss: LossTerm) -> Survey:
    rows = piece.X.shape[0]
    if not rows:
        return Survey(piece.place, [Extent(0)])
    with naming(f"{piece.place}, counting rows from its start"):
        weights = checks.weight_column(piece.sample_weight, rows)
        mass = float(weights.sum())
        weights = weights / (mass or 1.0)
        classes, y = checked_targets(piece.y, rows, loss)
        totals = target_totals(classes, y, weights, loss)
        per_row = np.shape(piece.offset)[1:2] if loss.per_class or np.shape(piece.offset)[1:] != (1,) else ()
        mean_offset = weights @ checks.checked_offset(piece.offset, (rows, *per_row))
        matrix, means, squares, _ = surveyed(piece.X, weights)
    extent = Extent(rows, matrix.entries, repeats=matrix.entries < piece.X.size)
    return Survey(piece.place, [extent], mass, means, squares, mean_offset, classes, totals)
