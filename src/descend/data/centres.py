"""Finds columns and targets that lie far from 0, as timestamps do, and a centre for each.

Taking such a centre off is exact, by Sterbenz's lemma.
"""

from typing import Any

import numpy as np

from descend.data.block import Block
from descend.data.dataset import Dataset
from descend.numerics import maths

# A column is far off if its mean is so many standard deviations from 0. Closer ones, such as calendar years,
# cost three digits at most, and are read faster as they are.
FAR = 1000


def _centres(ends: list[Any], far: float) -> Any:
    """The middle of each range that is narrow beside its distance from 0, and else 0."""
    low, high = np.min(ends, axis=0)[0], np.max(ends, axis=0)[1]
    middle = low + (high - low) / 2
    return middle * (far * (high - low) < np.abs(middle))


def column_centres(data: Dataset) -> np.ndarray | None:
    means, squares = data.means[:-1], data.squares[:-1]
    suspects = means * means > squares * (1 - FAR**-2)
    if not suspects.any():
        return None
    columns = np.flatnonzero(suspects)
    ends = data.total(_column_ends, columns, passes=0)
    if np.array_equal(np.min(ends, axis=0)[0], np.max(ends, axis=0)[1]):
        return None  # constant columns do no harm
    centre = np.zeros(data.width)
    centre[columns] = _centres(ends, 2)  # outliers may widen the range, as far as the lemma allows
    return centre if centre.any() else None


def _column_ends(block: Block, columns: np.ndarray) -> list[Any]:
    return [
        (panel.min(axis=0), panel.max(axis=0)) for panel in block.dense_panels(columns, block.weights > 0)
    ]


def target_centres(data: Dataset) -> Any:
    return _centres(data.total(_target_ends, passes=0), FAR / 10)  # a range is some ten standard deviations


def _target_ends(block: Block) -> list[Any]:
    y = maths.to_numpy(block.y if block.all_weighted else block.y[block.weights > 0])
    return [(y.min(axis=0), y.max(axis=0))] if len(y) else []
