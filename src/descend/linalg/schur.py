"""Solves with the Hessian of one-hot data, through the Schur complement of its widest category.

No row has two of a category's levels, so their block of the Hessian is a diagonal D. With B their products
with the other columns and C the others' own block, only C - B' inverse(D) B is left. Mixed models with
crossed effects are fitted in this way (Bates, Mächler, Bolker and Walker, 2015).

If that is too large for a matrix, the levels of further categories are *linked*: they are eliminated next,
by `sparse_complement.py`. The columns that remain are the *border*, and have a dense factor.
"""

import functools
from typing import Any

import numpy as np
import scipy.sparse as sp

from descend.data.block import Block
from descend.data.block_matrix import InMemory
from descend.data.categories import Categories, level_count
from descend.data.dataset import LocalDataset, add
from descend.data.matrix import MemoryMatrix
from descend.data.meter import check_deadline, spend
from descend.kernels import levels
from descend.kernels.active_set import SMALLEST_PIVOT
from descend.kernels.grams import fill_symmetric
from descend.kernels.lanes import LANES, aligned_zeros
from descend.kernels.levels import ELIMINATED, Entries, Scratch, Sums
from descend.kernels.threads import parallel_map, shares, thread_count
from descend.linalg.costs import matrix_cost, schur_cost, schur_plan
from descend.linalg.factor import Cholesky
from descend.linalg.hessian import FLOAT32_DAMPING, Hessian
from descend.linalg.matrix_hessian import MatrixHessian
from descend.linalg.sparse_complement import Gram, SparseComplement
from descend.numerics.rounding import sum_error
from descend.objective import LinearEvaluation, LinearObjective

# Of iterative solves: for a proof or a one-step fit, for standard errors, and for one of many Newton steps.
ACCURACY, CLOSE, ROUGH = 1e-12, 1e-6, 1e-2
ENTRY_WORK = 20  # of eliminating, in multiply-adds
PROBES = 32  # for the diagonal of a sparse inverse. A sum over 1,000 levels is then good to about 0.5%


def cheapest_factor(objective: LinearObjective) -> type[Hessian]:
    """Of the Hessians that are formed from all rows, and give the diagonal of their inverse."""
    return SchurHessian if schur_cost(objective) < matrix_cost(objective) else MatrixHessian


class LevelSplit:
    """Columns, parted into the `levels` of the first of these categories, and the `others`.

    Those are the `linked` levels of the further categories, and then the `border`, with any intercept last.
    """

    def __init__(self, matrix: InMemory, categories: Categories, intercept: bool) -> None:
        self.matrix, self.categories, self.levels = matrix, categories, categories[0]
        columns = np.arange(matrix.width + intercept)
        self.linked = np.concatenate([columns[:0], *(columns[own] for own in categories[1:])])
        self.border = np.delete(columns, np.append(columns[self.levels], self.linked))
        self.others = np.append(self.linked, self.border)
        self.places = np.full(matrix.width + 1, ELIMINATED, np.int32)
        self.places[self.others] = np.arange(len(self.others))
        self.codes, self.values = matrix.codes(self.levels)
        self.order, self.edges = _by_level(self.codes, level_count(categories[:1]))
        self._last: tuple[Any, Elimination] | None = None

    @classmethod
    def of(cls, data: LocalDataset, categories: Categories, intercept: bool) -> "LevelSplit":
        key = "split", str(categories), intercept
        return data.whole.cache.recall(key, lambda: cls(data.matrix, categories, intercept))

    def eliminated(self, weights: np.ndarray, ridge: np.ndarray, accuracy: float = ACCURACY) -> "Elimination":
        """Under least squares, the fit, its proof and its errors all ask for the same one."""
        last, asked = (
            self._last,
            list[Any]((accuracy, ridge, weights, thread_count())),
        )  # threads set its bits
        if not (last and all(map(np.array_equal, last[0], asked))):
            self._last = last = None  # freed before the next is formed
            self._last = last = asked, Elimination(self, weights, ridge, accuracy)
        return last[1]

    def sums(self, weights: np.ndarray, ridge: np.ndarray) -> tuple[np.ndarray, sp.csr_array, Any, Any]:
        """D with this ridge, B, the diagonal of C, and the complement's columns for the border."""
        pivots, size = np.append(0.0, ridge), len(self.others) * len(self.border)
        entries = self.matrix.entries + len(weights)
        # Each share has a complement of its own.
        cuts = shares(len(pivots), ENTRY_WORK * entries * (size < entries))
        totals: Any = 0.0, 0.0
        products, ends = _room(0), [np.zeros(1, np.int64)]
        for listed, own_ends, sums in parallel_map(functools.partial(self._share, weights, pivots), cuts):
            start, totals = len(products.values), add(totals, sums)
            ends.append(own_ends + np.int64(start))
            for whole, part in zip(products, listed, strict=True):
                whole.resize(start + len(part), refcheck=False)  # joining the parts would hold them twice
                whole[start:] = part
        edges = np.concatenate(ends).astype(sp.get_index_dtype(maxval=len(products.values)))
        # The rows without a level come first, and their products are all 0.
        listed = products.values[edges[1] :], products.places[edges[1] :].view(np.int32), edges[1:] - edges[1]
        squares, border = totals
        matrix = sp.csr_array(listed, (len(ridge), len(self.others)))
        if not len(self.linked):
            fill_symmetric(border, np.ones(len(border)), border)
        return pivots[1:], matrix, squares, border[:, : len(self.border)]

    def _share(self, weights: np.ndarray, pivots: np.ndarray, cut: tuple[int, int]) -> tuple[Any, ...]:
        check_deadline()
        edges, side, count = self.edges[cut[0] : cut[1] + 1], len(self.others), cut[1] - cut[0]
        chosen = slice(edges[0], edges[-1]) if self.order is None else self.order[edges[0] : edges[-1]]
        width = len(self.border) + -len(self.border) % LANES
        part = MemoryMatrix(self.matrix.take(chosen).rows, self.matrix.width)  # curves gain entries
        products, ends = _room(min(part.entries + len(part), count * side)), np.zeros(count + 1, np.int32)
        sums = Sums(np.zeros(side), aligned_zeros(side, width), len(self.linked))
        line = np.zeros(width), np.zeros(width, bool), np.empty(width + 1, np.uint64)
        scratch = Scratch(np.zeros(side, np.uint64), _room(side), *line)
        given = part.rows, weights[chosen], edges - edges[0], self.places
        levels.eliminate(*given, pivots[slice(*cut)], products, ends, sums, scratch)
        return [own[: ends[-1]] for own in products], ends[1:], (sums.squares, sums.border)

    @functools.cached_property
    def crossed(self) -> sp.csr_array | None:
        """The linked columns, if a row can have several of them."""
        if len(self.categories) < 3:
            return None
        codes, values = zip(*map(self.matrix.codes, self.categories[1:]), strict=True)
        places = np.column_stack(
            [self.places[own.start] + level for own, level in zip(self.categories[1:], codes, strict=True)]
        )
        entries = np.column_stack([np.ones(len(places)) if own is None else own for own in values])
        present = np.column_stack(codes) >= 0
        edges = np.append(0, present.sum(axis=1).cumsum()).astype(sp.get_index_dtype(maxval=present.size))
        return sp.csr_array((entries[present], places[present], edges), (len(places), len(self.linked)))


def _by_level(codes: np.ndarray, count: int) -> tuple[np.ndarray | None, np.ndarray]:
    """The rows' order, unless they are in it, and where each level starts. Rows without one come first."""
    if np.all(codes[1:] >= codes[:-1]):
        return None, codes.searchsorted(np.arange(-1, count + 1, dtype=codes.dtype))
    rows = np.arange(len(codes) + 1, dtype=sp.get_index_dtype(maxval=len(codes)))
    members = sp.csc_array((np.ones(len(codes), bool), codes + 1, rows), (count + 1, len(codes)))
    members = members.tocsr()  # a counting sort
    return members.indices, members.indptr.astype(np.intp)


def _room(count: int) -> Entries:
    return Entries(np.empty(count, np.uint32), np.empty(count))


class Elimination:
    """Of all levels from the weighted Gram matrix plus a ridge. A level whose pivot is 0 is left out.

    `fits` has, in a row for each column of the border, the linked levels' coefficients that fit it best.
    `complement` is the Gram matrix of what those and the first levels leave of the border. That is so even
    though the fits miss their equations by the `residuals`. `sizes` are the squares that set its rounding.
    """

    def __init__(self, split: LevelSplit, weights: np.ndarray, ridge: np.ndarray, accuracy: float) -> None:
        count = len(split.linked)
        pivots, self.products, squares, border = split.sums(weights, ridge[split.levels])
        self.reciprocals = 1 / np.where(pivots > 0, pivots, np.inf)
        self.squares = squares + ridge[split.others]
        self.complement, self.sizes = border[count:], self.squares[count:]
        self.complement[np.diag_indices(len(split.border))] += ridge[split.border]
        self.fits = self.residuals = crossed = border[:count].T
        self.sparse: SparseComplement | None = None
        if not count:
            return
        self.links = self.products[:, :count]
        own = None if split.crossed is None else Gram(split.crossed, weights)
        sizes = [category.stop - category.start for category in split.categories[1:]]
        self.sparse = SparseComplement(
            self.squares[:count], own, Gram(self.links, -self.reciprocals), sizes, accuracy
        )
        self.fits = fits = self.sparse.first_solve(crossed, accuracy**2 * self.sizes)
        self.residuals = crossed - self.sparse.times(fits)
        self.complement = self.complement - crossed @ fits.T - fits @ self.residuals.T
        self.sizes = self.sizes + fits**2 @ self.squares[:count]


class SchurFactor:
    """`border` is a factor of the elimination's complement."""

    def __init__(self, split: LevelSplit, elimination: Elimination, border: Any) -> None:
        self.split, self.elimination, self.border = split, elimination, border
        self.exact_inverse = elimination.sparse is None

    def solve(self, rhs: np.ndarray, noise: float = 0.0) -> np.ndarray:
        """For a vector, or for each row of a matrix. `noise` is as in `SparseComplement`."""
        split, own, rows = self.split, self.elimination, np.atleast_2d(rhs)
        first = rows[:, split.levels] * own.reciprocals
        passed_on = first @ own.products if first.any() else 0.0  # standard errors ask about no level
        linked, border = np.hsplit(rows[:, split.others] - passed_on, [len(split.linked)])
        border = self.border.solve(border - linked @ own.fits.T)
        if own.sparse:
            linked = own.sparse.solve(linked, noise) - border @ own.fits
        solution = np.empty(rows.shape)
        solution[:, split.others] = others = np.hstack([linked, border])
        solution[:, split.levels] = first - others @ own.products.T * own.reciprocals
        return solution.reshape(rhs.shape)

    def logdet(self) -> float:
        if not self.exact_inverse:
            raise NotImplementedError("a sparse complement has no determinant at hand")
        return self.border.logdet() - float(np.log(self.elimination.reciprocals).sum())

    def inverse_diagonal(self) -> np.ndarray:
        """Unless `exact_inverse`, it is an unbiased estimate, for sums over many levels."""
        split, own = self.split, self.elimination
        products, diagonal = own.products, np.empty((1, len(own.reciprocals) + len(split.others)))
        if own.sparse:
            left, right = self._inverse_as_product(own.sparse)
            through_others = np.vecdot(products @ left.T, products @ right.T)
            diagonal[0, split.others] = np.vecdot(left.T, right.T)
        else:
            inverse, through_others = self.border.inverse(), np.empty(products.shape[0])
            entries = Entries(products.indices, products.data)
            levels.quadratic_forms(entries, products.indptr, inverse, through_others)
            diagonal[0, split.others] = inverse.diagonal()
        diagonal[0, split.levels] = own.reciprocals * (1 + own.reciprocals * through_others)
        return diagonal

    def _inverse_as_product(self, sparse: SparseComplement) -> tuple[np.ndarray, np.ndarray]:
        """The others' block of the inverse is left' right, in expectation (Hutchinson, 1989)."""
        side, roots = len(self.split.border), np.sqrt(sparse.diagonal)
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (PROBES, len(roots))) / PROBES**0.5
        left, right = (
            np.pad(own, [(0, 0), (0, side)]) for own in (signs / roots, sparse.solve(signs * roots))
        )
        border = np.hstack([-self.elimination.fits, np.eye(side)])
        return np.vstack([left, border]), np.vstack([right, self.border.inverse() @ border])


class SchurHessian(Hessian):
    """It works in the columns as given, since centring would fill D."""

    uses_all_rows = dear_to_penalise = True
    factor: SchurFactor

    def form(self, at: LinearEvaluation) -> None:
        objective = self.objective
        data, plan = objective.local_data, schur_plan(objective)
        assert plan
        spend(1)
        self.centre, self.split = 0 * self.centre, LevelSplit.of(data, plan, objective.intercept)
        self.solves_by_products = len(plan) > 1
        self.curvatures = data.whole.weights
        self.lacking = np.zeros(objective.shape)  # to the floor, in columns that hardly any row curves
        if not at.loss.quadratic:
            self.curvatures = data.for_each_row(Block.curvatures, at.loss, at.point)
            squares = data.total(Block.hessian_moments, at.loss, at.point, passes=0)[0, 1]
            self.lacking = np.maximum(self._floor(at, squares[-1])[0] - squares[: len(self.lacking)], 0.0)
        self.noise = sum_error(data.rows) ** 2 * abs(at.objective)  # of a gradient

    def factorise(self) -> SchurFactor:
        objective = self.objective
        usual = ACCURACY if objective.loss.quadratic else ROUGH if self.estimate.float32 else CLOSE
        accuracy = self.accuracy or usual
        own = self.split.eliminated(self.curvatures, self.ridge[0] + self.lacking, accuracy)
        dtype, damping, rounding = np.float64, 0.0, sum_error(objective.data.rows) * own.sizes
        diagonal = np.where(own.sizes > 0, np.maximum(own.complement.diagonal(), 0.0) + rounding, 1.0)
        if objective.has_recession_direction:
            # Free levels mostly repeat each other, which would cost a second try.
            damping = 30 * SMALLEST_PIVOT
        elif self.estimate.float32:
            dtype, damping = np.float32, FLOAT32_DAMPING  # type: ignore[assignment]
            diagonal = np.maximum(diagonal, damping * own.sizes)
        return SchurFactor(
            self.split, own, Cholesky(own.complement.astype(dtype, copy=False), diagonal, damping)
        )

    def solve(self, rhs: np.ndarray, accuracy: float = 0.0) -> np.ndarray:
        """With an `accuracy`, the right-hand side is a gradient."""
        return self.factor.solve(rhs, self.noise if accuracy else 0.0)

    def refresh_cost(self) -> float:
        return schur_cost(self.objective)
