"""Some rows with their targets. What a block returns is small, and adds up over the blocks."""

import enum
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from descend.data.matrix import Matrix, Standardisation
from descend.kernels.each_row import each_row
from descend.losses.loss_term import LossTerm
from descend.losses.multinomial import softmax
from descend.losses.nonsmooth_losses import Barrier
from descend.losses.smooth_losses import Squared
from descend.numerics import maths
from descend.numerics.maths import Values

DENSE_PANEL = 200_000  # entries, which stay in the cache
# Margins are kept to save passes, unless there are this many, and this many for each entry of the data. Then
# they would be most of a fit's memory, and cost little more to compute than to read.
MANY_MARGINS, MARGINS_PER_ENTRY = 250_000, 8


class RowCache(dict[Any, Any]):
    """Arrays with an entry for each row, kept to save a pass. They never travel with their owner."""

    def __reduce__(self) -> tuple[Any, ...]:
        return RowCache, ()

    def recall(self, key: Any, compute: Callable[[], Values]) -> Values:
        if key not in self:
            self[key] = compute()
        return self[key]


@dataclass(frozen=True, eq=False)
class Point:
    """Coefficients as storages take them: a row for each column, then one for the intercept."""

    theta: np.ndarray
    cache: RowCache = field(default_factory=RowCache, repr=False)


@dataclass(frozen=True)
class Estimate:
    """How a Gram matrix may fall short of the exact one."""

    fraction: float = 1.0  # of a block's rows, drawn in proportion to their curvature and their size
    seed: int = 0
    float32: bool = False


EXACT = Estimate()


class Grams(enum.Enum):
    """Which matrices stand for the Hessian of several outputs."""

    SHARED = enum.auto()  # one, at each row's mean curvature
    EACH = enum.auto()  # the diagonal block of each output
    PAIRS = enum.auto()  # for softmax, minus the block of each pair of classes


def by_row(weights: Values, array: Values) -> Values:
    """`weights` times an array that may have a column for each class."""
    return weights * array if array.ndim == 1 else weights[:, None] * array


def row_means(array: Values) -> Values:
    """As a product, since NumPy is ten times slower to reduce short rows."""
    count = array.shape[1]
    return array @ maths.like(array, np.full(count, 1 / count)) if count > 1 else array[:, 0]


def pair_weights(weights: Values, probabilities: Values) -> Iterator[Values]:
    for k, other in itertools.combinations(range(probabilities.shape[1]), 2):
        yield weights * probabilities[:, k] * probabilities[:, other]


def _spacing(scores: np.ndarray, count: int) -> float:
    """The score that makes a row certain to be drawn, if about `count` are. No row counts for more."""
    spacing = float(scores.sum()) / count
    for _ in range(20):
        drawn = float(np.minimum(scores, spacing).sum()) / spacing if 0 < spacing < scores.max() else count
        if drawn >= 0.8 * count:
            break
        spacing *= min(drawn / count, 0.5) ** 2
    return spacing


@dataclass(frozen=True, eq=False)
class Block:
    matrix: Matrix
    y: Values  # with a column for each output, if each has a target of its own
    weights: Values  # they sum to 1 over all blocks
    offset: Values  # shaped like the margins
    first: int = 0  # the number of its first row in the whole
    cache: RowCache = field(default_factory=RowCache, repr=False)

    def __len__(self) -> int:
        return len(self.y)

    @property
    def key(self) -> tuple[int, int]:
        return self.first, len(self)

    @cached_property
    def all_weighted(self) -> bool:
        return bool(self.weights.all())

    @property
    def keeps_margins(self) -> bool:
        size = math.prod(self.offset.shape)
        return size <= MANY_MARGINS or size <= MARGINS_PER_ENTRY * self.matrix.entries

    def kept(self, cache: RowCache) -> RowCache:
        """Where to keep arrays that are shaped like the margins: in this cache, or nowhere."""
        return cache if self.keeps_margins else RowCache()

    def take(self, rows: Any, first: int = 0) -> Self:
        return type(self)(self.matrix.take(rows), self.y[rows], self.weights[rows], self.offset[rows], first)

    def take_columns(self, columns: np.ndarray) -> Self:
        return replace(self, matrix=self.matrix.take_columns(columns), cache=RowCache())

    def centred(self, centre: np.ndarray | None, target_centre: Any) -> Self:
        matrix = self.matrix if centre is None else self.matrix.centred(centre)
        y = self.y - maths.like(self.y, np.asarray(target_centre))
        return replace(self, matrix=matrix, y=y, cache=RowCache())

    def on_outputs(self, outputs: int | slice) -> Self:
        return replace(self, y=maths.packed(self.y[:, outputs]), offset=maths.packed(self.offset[:, outputs]))

    def repeated(self, count: int) -> Self:
        """With so many outputs, all of which have this block's one target."""
        return replace(self, y=maths.repeated(self.y, count), offset=maths.repeated(self.offset, count))

    def dense_panels(self, columns: np.ndarray, counted: Values) -> Iterator[np.ndarray]:
        """These columns of the `counted` rows, a few rows at a time."""
        height = 1 + DENSE_PANEL // len(columns)
        for first in range(0, len(self), height):
            part = slice(first, first + height)
            if counted[part].any():
                yield maths.to_numpy(self.matrix.take(part).take_columns(columns).to_dense()[counted[part]])

    def margins(self, point: Point) -> Values:
        return self.kept(point.cache).recall(
            self.key, lambda: self.neutral(self.matrix.times(point.theta) + self.offset)
        )

    def neutral(self, z: Values) -> Values:
        """Rows without weight get the margin 0, where no loss overflows."""
        if not self.all_weighted:
            z[self.weights == 0] = 0.0
        return z

    def value(self, loss: LossTerm, point: Point) -> Any:
        return maths.weighted_sum(self.weights, each_row(loss, "value", self.y, self.margins(point)))

    def sweep(self, loss: LossTerm, point: Point) -> tuple[Any, np.ndarray]:
        """The weighted loss and its gradient."""
        fused = self.matrix.sweep(loss, (self.y, self.weights, self.offset), point.theta)
        if fused is not None:
            self.kept(point.cache)[self.key] = self.neutral(fused[2])
            return fused[:2]
        u = each_row(loss, "derivative", self.y, self.margins(point))
        return self.value(loss, point), self.matrix.transposed_times(by_row(self.weights, u))

    def slope(self, loss: LossTerm, start: Point, end: Point, t: float) -> float:
        """The derivative in t of the weighted loss at start + t (end - start)."""
        z = self.margins(start)
        change = self.kept(end.cache).recall((self.key, "change"), lambda: self.margins(end) - z)
        return float((self.weights @ (each_row(loss, "derivative", self.y, z + t * change) * change)).sum())

    def curvatures(self, loss: LossTerm, point: Point) -> Values:
        """Each row's weighted curvature, for each class where there are several."""
        return self.kept(point.cache).recall(
            (self.key, loss), lambda: by_row(self.weights, self._curvatures(loss, point))
        )

    def _curvatures(self, loss: Any, point: Point) -> Values:
        z, place = self.margins(point), point.cache.get((self.key, "place"))
        if place is None:
            return each_row(loss, "curvature", self.y, z)
        return point.cache.recall((self.key, "given"), lambda: loss.curvature_given(self.y, z, place))

    def response(self, loss: LossTerm, point: Point, change: Values) -> Values:
        """How the Newton step expects the derivatives to move with the margins."""
        if loss.per_class:
            return loss.second_derivative(self.y, self.margins(point), change)
        return self._curvatures(loss, point) * change

    def follow_duals(self, loss: Barrier, start: Point, end: Point, reached: Point) -> int:
        """Give `reached` the dual estimates of a whole step from start to end. Returns the rows seen."""
        z, key = self.margins(start), (self.key, "place")
        u = each_row(loss, "derivative", self.y, z) + self.response(loss, start, self.margins(end) - z)
        place = loss.next_place(self.y, u, start.cache.get(key, 0.0))
        reached.cache.update({self.key: self.margins(reached), key: place})
        return len(self)

    def hessian_times(self, loss: LossTerm, point: Point, theta: np.ndarray) -> np.ndarray:
        if theta.ndim == 2:
            moved = self.response(loss, point, self.matrix.times(theta))
            return self.matrix.transposed_times(by_row(self.weights, moved))
        zeros = self.cache.recall("zeros", lambda: 0 * self.y)
        squares = replace(self, y=zeros, weights=self.curvatures(loss, point), offset=zeros)
        return squares.sweep(Squared(), Point(theta))[1]

    def hessian_moments(self, loss: LossTerm, point: Point) -> np.ndarray:
        """The Hessian's last row and its diagonal, for each class."""
        curvatures = self.curvatures(loss, point).reshape(len(self), -1)
        return np.array([self.matrix.moments(column) for column in curvatures.T])

    def grams(
        self, loss: LossTerm, point: Point, standard: Standardisation, estimate: Estimate, kind: Grams
    ) -> tuple[np.ndarray, ...]:
        """The Hessian in the standardised columns, as Gram matrices."""
        if kind is Grams.PAIRS:
            weights: Any = pair_weights(self.weights, softmax(self.margins(point)))
        elif loss.quadratic and kind is Grams.SHARED:
            weights = [self.weights]
        else:
            curvatures = self.curvatures(loss, point).reshape(len(self), -1)
            weights = [row_means(curvatures)] if kind is Grams.SHARED else curvatures.T
        return tuple(self._gram(column, standard, estimate) for column in weights)

    def total_curvatures(self, loss: LossTerm, point: Point) -> np.ndarray:
        """The weighted curvature of each output."""
        ones = maths.like(self.weights, np.ones(len(self)))
        return maths.to_numpy(ones @ self.curvatures(loss, point))

    def curved_sums(self, loss: LossTerm, point: Point) -> np.ndarray:
        """The sum of the rows, weighted by each output's curvature."""
        return self.matrix.transposed_times(self.curvatures(loss, point))

    def _gram(self, weights: Values, standard: Standardisation, estimate: Estimate) -> np.ndarray:
        if estimate.fraction == 1:
            return self.matrix.gram(weights, standard, estimate.float32)
        sizes = self.cache.recall("sizes", lambda: 1 + self.matrix.squared_distances(*standard))
        scores, count = maths.to_numpy(weights * sizes), 1 + int(estimate.fraction * len(self))
        spacing = _spacing(scores, count)
        # Systematic sampling: evenly spaced marks along the running total of the scores.
        running = np.minimum(scores, spacing).cumsum()
        count = 1 + int(running[-1] / spacing) if 0 < spacing < np.inf else 1
        marks = (np.arange(count) + np.random.default_rng([estimate.seed, self.first]).random()) * spacing
        hits = np.searchsorted(running, marks[marks <= running[-1]])
        chosen = maths.like(weights, hits[np.diff(hits, prepend=-1) > 0])
        inflated = maths.maximum(weights[chosen], spacing / sizes[chosen])
        return self.matrix.take(chosen).gram(inflated, standard, estimate.float32)
