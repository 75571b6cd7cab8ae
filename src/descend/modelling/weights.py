"""Where the training rows' weight lies, which a model keeps to show beside its effects.

With an exposure, a row weighs its exposure.
"""

import numpy as np

from descend.data.block import Block
from descend.files.examples import Examples
from descend.files.tables.table import Table
from descend.modelling.design.numeric import Numeric
from descend.modelling.design.splines import Spline
from descend.modelling.design.table import TableDesign
from descend.modelling.predictor import NO_HISTOGRAMS, Design
from descend.numerics import maths
from descend.problems.linear import LinearProblem

# A histogram has every value of a column with so few, such as ages in years, and else about so many points.
POINTS = 120
# Of a column's range. Values that lie closer are not told apart.
CELLS = 2**12
# Of the weight. Where different values crowd one cell with more, as beside an outlier, they are sorted.
CROWDED = 0.03
# A straight line needs little detail. So its histogram is from a sample, and a very wide table has none.
ENTRIES_OF_LINES, MOST_LINES = 2**18, 200


def feature_totals(design: Design, problem: LinearProblem) -> np.ndarray | None:
    """Of a table: each feature's weighted sum over the rows, and then the sum of the weights."""
    if not isinstance(design, TableDesign):
        return None
    data = problem.data
    totals = data.mass * (data.total(_exposed_sums) if design.exposure_is_offset else data.means)
    return totals if np.isfinite(totals).all() and totals[-1] > 0 else None


@np.errstate(all="ignore")
def _exposed_sums(block: Block) -> np.ndarray:
    return block.matrix.transposed_times(block.weights * maths.exp(block.offset))


@np.errstate(all="ignore")
def histograms_of(design: Design, table: Table, data: Examples) -> np.ndarray:
    """For the numbers and curves, rows of: the encoder's position, a value, and the weight nearest to it."""
    weights = data.weights
    if design.exposure_is_offset and data.offset is not None:
        weights = np.exp(data.offset) * (1 if weights is None else weights)
    lines = sum(isinstance(encoder, Numeric) for encoder in design.terms)
    parts = [NO_HISTOGRAMS]
    for position, encoder in enumerate(design.terms):
        if isinstance(encoder, Spline) or (isinstance(encoder, Numeric) and lines <= MOST_LINES):
            values = table.numbers(encoder.column)
            stride = 1 + isinstance(encoder, Numeric) * lines * len(values) // ENTRIES_OF_LINES
            rows = slice(None, None, stride)
            part = _histogram(position, values[rows], None if weights is None else weights[rows])
            part[:, 2] *= stride
            parts.append(part)
    return np.nan_to_num(np.concatenate(parts))


def merged(histograms: list[np.ndarray]) -> np.ndarray:
    """Those of a table's parts, as one."""
    positions, points, masses = np.concatenate([NO_HISTOGRAMS, *histograms]).T
    parts = (
        _histogram(own, points[positions == own], masses[positions == own]) for own in np.unique(positions)
    )
    return np.concatenate([NO_HISTOGRAMS, *parts])


def _histogram(position: int, values: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Its points are among the values, and include both ends. It seldom needs a sort."""
    if (missing := np.isnan(values)).any():
        values, weights = values[~missing], None if weights is None else weights[~missing]
    if not len(values):
        return NO_HISTOGRAMS
    low, high = values.min(), values.max()
    cells = ((values / 2 - low / 2) / (high / 2 - low / 2 or 1.0) * CELLS).astype(np.intp)
    points = np.full(CELLS + 1, np.nan)
    points[cells] = values
    points[0], filled, masses = low, ~np.isnan(points), np.bincount(cells, weights, CELLS + 1)
    is_heavy = masses > CROWDED * masses.sum()
    if is_heavy.any() and is_heavy[cells[values != points[cells]]].any():
        points, cells = np.unique(values, return_inverse=True)
        masses = np.bincount(cells, weights)
    else:
        points, masses = points[filled], masses[filled]
    if len(points) > POINTS:
        # Even steps show the tails, and steps by weight the bulk.
        shares, running = np.linspace(0, 1, POINTS // 2), np.cumsum(masses)
        by_range = np.searchsorted(points, (1 - shares) * low + shares * high)
        kept = points[
            np.union1d(by_range, np.searchsorted(running, shares * running[-1])).clip(0, len(points) - 1)
        ]
        points, masses = kept, pooled(points, masses, kept)
    return np.column_stack([np.full(len(points), position), points, masses])


def pooled(points: np.ndarray, masses: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each of `values`, the mass of the points that are nearer to it than to any other."""
    distinct, places = np.unique(values, return_inverse=True)
    borders = distinct[:-1] / 2 + distinct[1:] / 2
    return np.bincount(np.searchsorted(borders, points), masses, len(distinct))[places].astype(float)
