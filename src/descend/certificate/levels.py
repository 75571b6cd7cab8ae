"""A basis for more free columns than a matrix can hold, where most are the levels of one or two categories.

The levels are eliminated as in `linalg/schur.py`, and only the border needs a `ColumnBasis`. The first
category's block is diagonal, so its inverse is known. The second's is bounded by `LevelGraph`.
"""

import itertools
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components, dijkstra

from descend.certificate.dependence import SMALLEST_EIGENVALUE, ColumnBasis, whole_multiples
from descend.linalg.schur import Elimination, LevelSplit, SchurFactor
from descend.numerics.rounding import EPSILON, sum_error

PANEL = 2_000_000  # entries
ROUNDINGS = 30  # in a level's sum. Conjugate gradients that went on would chase them into the null space


class LevelGraph:
    """Two categories' levels are its nodes, and the rows its edges, with their weights as conductances.

    A row that lacks a level ends at the ground. Where a component has no path to it, both categories' columns
    have the same sum, so one is left out, which grounds that level. With one category's signs changed, the
    Gram matrix is then the graph's grounded Laplacian. No entry in a level's column of the inverse exceeds
    its effective resistance to the ground, and by Rayleigh's law, that is at most any one path's resistance.

    `resistances` has those of the second category's levels. It holds only if `is_valid`.
    """

    def __init__(self, split: LevelSplit, weights: np.ndarray, own: Elimination, counted: np.ndarray) -> None:
        self.codes, values = split.matrix.codes(split.categories[1])
        links, ground = own.links, own.links.shape[1]
        first_units, self.units = (
            _units(split.codes, split.values, links.shape[0]),
            _units(self.codes, values, ground),
        )
        self.is_valid = bool(np.isfinite(first_units).all() and np.isfinite(self.units).all())
        if not self.is_valid:
            return
        if split.values is not None or values is not None:
            links = sp.diags_array(1 / first_units) @ links @ sp.diags_array(1 / self.units)
        # The ground becomes one more level of the second category.
        first, second = split.codes, np.where(self.codes < 0, ground, self.codes)
        links = sp.csr_array((links.data, links.indices, links.indptr), (len(first_units), ground + 1))
        if len(rows := np.flatnonzero((self.codes < 0) & (first >= 0) & (weights > 0))):
            links = links + sp.csr_array((weights[rows], (first[rows], second[rows])), links.shape)
        hubs, graph = _star_paths(links)
        if len(rows := np.flatnonzero((first < 0) & (weights > 0))):
            graph += sp.csr_array((weights[rows], (np.full(len(rows), ground), second[rows])), graph.shape)
        graph.data = 1 / graph.data
        labels = connected_components(graph, directed=False)[1]
        # A row that counts but has no weight is no edge, so it must not join two components.
        rows = np.flatnonzero(counted & (weights == 0))
        self.is_valid = np.array_equal(labels[np.append(hubs, ground)[first[rows]]], labels[second[rows]])
        # Each component's root is the ground, or else its heaviest level.
        by_weight = np.argsort(np.append(-own.squares[:ground] / self.units**2, -np.inf))
        roots = by_weight[np.unique(labels[by_weight], return_index=True)[1]]
        self.roots = roots[labels[:-1]]
        self.resistances = dijkstra(graph, directed=False, indices=roots, min_only=True)[:-1]

    def whole_fit(self, fit: np.ndarray) -> np.ndarray:
        """For each row, the whole number nearest to what these coefficients add there, beyond its root's."""
        heights = np.append(fit * self.units, 0.0)
        return np.append(np.rint(heights[:-1] - heights[self.roots]), 0.0)[self.codes]


class LevelBasis:
    """As `ColumnBasis`, for the Gram matrix under these weights. Vectors are for columns times `scale`.

    Relations must hold in the `counted` rows, which include all that have weight. A right-hand side is a sum
    over the rows, and `energy` that of its terms squared over the weights.
    """

    def __init__(
        self,
        split: LevelSplit,
        weights: np.ndarray,
        scale: np.ndarray,
        counted: np.ndarray,
        energy: float,
    ) -> None:
        self.split, self.scale, self.rows = split, scale, slice(None) if counted.all() else counted
        self.own = own = split.eliminated(weights, np.zeros(len(scale)))
        sizes = rounding_sizes(own, len(weights))
        self.border = ColumnBasis(own.complement, np.arange(len(sizes)), sizes)
        self.factor = SchurFactor(split, own, self.border)
        unweighted = split.codes[counted & (weights == 0)]
        self.well_conditioned = (
            self.border.well_conditioned and own.reciprocals[unweighted[unweighted >= 0]].all()
        )
        self._noise = (ROUNDINGS * EPSILON) ** 2 * energy
        self.graph = LevelGraph(split, weights, own, counted) if own.sparse else None
        if self.graph and self.well_conditioned:
            self.well_conditioned = self.graph.is_valid and self._feedback() < 1 / 4

    def solve(self, rhs: np.ndarray) -> np.ndarray:
        return self.factor.solve(rhs / self.scale, self._noise) / self.scale

    def bound(self, sizes: np.ndarray) -> np.ndarray:
        """At least the size of each entry of some solution, for any possible right-hand side within these."""
        split, own = self.split, self.own
        bound, sizes = np.empty(len(sizes)), sizes / self.scale
        first, fits = sizes[split.levels] * own.reciprocals, np.abs(own.fits)
        passed_on = sum(first[rows] @ products for rows, products in _magnitudes(own.products))
        linked, border = np.split(sizes[split.others] + passed_on, [len(split.linked)])
        border = self.border.bound(border + fits @ linked)
        if self.graph:
            # Less their fits, the border's columns meet the linked levels only in the misses.
            linked = 2 * self._linked_bound(linked + border @ self._misses)
            border += self.border.bound(self._misses @ linked)
            linked += border @ fits
        bound[split.others] = others = np.append(linked, border)
        passed_back = np.concatenate([products @ others for _, products in _magnitudes(own.products)])
        bound[split.levels] = 2 * (first + passed_back * own.reciprocals)  # twice, for rounding
        return bound / self.scale

    def _linked_bound(self, sizes: np.ndarray) -> np.ndarray:
        assert self.graph
        units = np.abs(self.graph.units)
        return self.graph.resistances @ (sizes / units) / units

    @cached_property
    def _misses(self) -> np.ndarray:
        """At least the size of the fits' exact residuals."""
        own, squares = self.own, self.own.squares[: len(self.split.linked)]
        rounding = sum_error(len(self.split.codes)) * np.sqrt(np.outer(own.sizes, squares))
        return np.abs(own.residuals) + 4 * rounding

    def _feedback(self) -> float:
        """The share of a bound on the linked levels that comes back to them through the border."""
        assert self.graph
        units = np.abs(self.graph.units)
        border = self.border.bound(self._misses @ (1 / units))
        return float(np.max(self._linked_bound(border @ self._misses) * units))

    def relations_hold(self) -> bool:
        """Whether each column that was dropped is exactly a combination of the rest."""
        relations = self.border.relations()
        multiples = np.zeros(relations.shape)
        for relation, whole in zip(relations, multiples, strict=True):
            used = np.flatnonzero(relation)
            whole[used] = whole_multiples(relation[used]) or 0
        if not multiples[np.arange(len(multiples)), self.border.dropped].all():
            return False
        return self._add_exactly(multiples[np.count_nonzero(multiples, axis=1) > 1]) and all(
            map(self._in_span_of_levels, multiples)
        )

    def _add_exactly(self, multiples: np.ndarray) -> bool:
        matrix, used = self.split.matrix, np.zeros(self.split.matrix.width + 1, bool)
        used[self.split.border] = multiples.any(axis=0)
        for own in matrix.categories():
            if used[own].any() and matrix.codes(own)[1] is None:
                used[own] = False  # they hold only 0 and 1
        columns, values = np.flatnonzero(used[:-1]), np.ones(1)
        if len(columns):
            values = matrix.take_columns(columns).take(self.rows).to_array().data
        largest = np.abs(values).max(initial=1.0) * np.abs(multiples).sum(axis=1).max(initial=0.0)
        return np.array_equal(values, np.rint(values)) and largest < 2.0**52

    def _in_span_of_levels(self, multiples: np.ndarray) -> bool:
        """Whether this combination of the border is one value for each level, or a sum of two whole ones."""
        split, graph, rows = self.split, self.graph, self.rows
        theta, first = np.zeros(split.matrix.width + 1), split.codes[rows]
        theta[split.border] = multiples
        values = (
            split.matrix.times(theta)[rows] if theta[:-1].any() else np.broadcast_to(theta[-1], len(first))
        )
        if not values.any() or (self.has_indicators and alike(first, values)):
            return True
        if graph is None:
            return False
        fitted = graph.whole_fit(multiples @ self.own.fits)[rows]
        is_whole = (
            np.array_equal(values, np.rint(values)) and max(abs(values).max(), abs(fitted).max()) < 2.0**52
        )
        return (is_whole and alike(first, values - fitted)) or alike(graph.codes[rows], values)

    @cached_property
    def has_indicators(self) -> bool:
        """Whether each level's column has one value. The second category's must."""
        return bool(np.isfinite(_units(self.split.codes, self.split.values, len(self.own.reciprocals))).all())


def _star_paths(links: sp.csr_array) -> tuple[np.ndarray, sp.csr_array]:
    """For each row, the column of its largest conductance; and the graph of paths from there to its others.

    Paths through different rows share no edge, so any that are parallel may be added.
    """
    lengths, side = np.diff(links.indptr), links.shape[1]
    largest, hubs = np.zeros(len(lengths)), np.zeros(len(lengths), links.indices.dtype)
    rows = np.repeat(np.arange(len(lengths)), lengths)
    np.maximum.at(largest, rows, links.data)
    is_largest = links.data == largest[rows]
    hubs[rows[is_largest]] = links.indices[is_largest]
    others = np.flatnonzero(links.indices != hubs[rows])
    in_series = 1 / (1 / links.data[others] + 1 / largest[rows[others]])
    return hubs, multigraph(in_series, hubs[rows[others]], links.indices[others], side)


def multigraph(weights: np.ndarray, starts: np.ndarray, ends: np.ndarray, side: int) -> sp.csr_array:
    """Parallel edges stay apart, which spares SciPy a sort."""
    graph = sp.coo_array((weights, (starts, ends)), (side, side))
    graph.has_canonical_format = True
    graph = graph.tocsr()
    return sp.csr_array((graph.data, graph.indices, graph.indptr), graph.shape)


def rounding_sizes(own: Elimination, rows: int) -> np.ndarray:
    """For the border's `ColumnBasis`. Equal terms round alike, so sums are allowed their worst error."""
    return own.sizes * max(1.0, rows * EPSILON / 2 / SMALLEST_EIGENVALUE)


def _magnitudes(matrix: sp.csr_array) -> Iterator[tuple[slice, sp.csr_array]]:
    """Of some rows at a time, to spare memory. SciPy's `abs` would sort each row first."""
    cuts = np.linspace(0, matrix.shape[0], 2 + matrix.nnz // PANEL).astype(int)
    for start, stop in itertools.pairwise(cuts):
        edges = matrix.indptr[start : stop + 1]
        own = slice(edges[0], edges[-1])
        entries = np.abs(matrix.data[own]), matrix.indices[own], edges - edges[0]
        yield slice(start, stop), sp.csr_array(entries, (stop - start, matrix.shape[1]))


def _units(codes: np.ndarray, values: np.ndarray | None, count: int) -> np.ndarray:
    """The one value of each level's column, or NaN if it has several."""
    units = np.ones(count + 1)
    if values is not None:
        units[codes] = values
        units[codes[units[codes] != values]] = np.nan
    return units[:-1]


def alike(codes: np.ndarray, values: np.ndarray) -> bool:
    """Whether rows of the same level have the same value, which is 0 in those without a level."""
    if values.min() == values.max() and codes.min() >= 0:
        return True
    one_of_each, codes = np.zeros(codes.max() + 2), codes.astype(np.intp)
    one_of_each[codes] = values
    one_of_each[-1] = 0.0
    return np.array_equal(one_of_each[codes], values)
