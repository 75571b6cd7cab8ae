"""What every penalty provides, and the parts that follow from the others."""

import copy
from typing import Any, NamedTuple, Self

import numpy as np

from descend.penalties.constraints import Box, Constraint

UNCONSTRAINED = Box()


class Coordinates(NamedTuple):
    """A penalty that acts on each coefficient alone, as kernels take it.

    It is threshold |w| + curvature w^2 / 2, for w from lower to upper.
    """

    threshold: Any
    curvature: Any
    lower: Any
    upper: Any


class GroupNorms(NamedTuple):
    """A weighted sum of Euclidean norms. For each column: its group's number, and that norm's weight."""

    groups: np.ndarray
    weights: np.ndarray


def _least(weights: Any) -> float:
    return weights if isinstance(weights, float) else float(weights.min())


def _most(weights: Any) -> float:
    return weights if isinstance(weights, float) else float(weights.max())


class PenaltyTerm:
    """A norm weighted by l1, plus the sum of l2 w^2 / 2, on a constraint's set.

    A new penalty defines `nonsmooth_value`, `prox` and `dual_norms`.

    l1 and l2 are numbers, or arrays with a weight for each column. The last axis of w runs over the columns.
    In a `batch`, each row of w belongs to a problem of its own: the weights may then differ between rows too,
    and each figure below comes as an array with an entry for each problem.
    """

    # Whether it ties a column's coefficients for several outputs, which then make one problem.
    couples_outputs = False
    # Whether the norm is at least l1 |w|, with subgradients no longer than those of the lasso.
    like_the_lasso = False
    is_norm = True  # a user's `Penalty` may not be: it can be negative, and need not favour 0

    def __init__(
        self, l2: Any = 0.0, l1: Any = 0.0, constraint: Constraint = UNCONSTRAINED, batch: bool = False
    ) -> None:
        self.constraint = constraint
        self.constrained = constraint is not UNCONSTRAINED
        self._set(1.0 * l2, 1.0 * l1, batch)

    def _set(self, l2: Any, l1: Any, batch: bool) -> Self:
        self.l2, self.l1, self.batch = l2, l1, batch
        self.axis = -1 if batch else None  # over which one problem's coefficients are summed
        self.least_curvature, self.most_curvature = _least(l2), _most(l2)
        self.sparsifies = _most(l1) > 0
        self.smooth = not (self.sparsifies or self.constrained)
        self.absent = not (self.sparsifies or self.most_curvature)
        self.spares_columns = not (self.least_curvature or _least(l1 + l2))
        return self

    @property
    def weights(self) -> dict[str, Any]:
        """As the user gave them, for reports."""
        return {"l2": self.l2, "l1": self.l1}

    def __repr__(self) -> str:
        return ", ".join(
            f"{name}={f'{w:g}' if np.ndim(w) == 0 else '[...]'}" for name, w in self.weights.items()
        )

    # What a penalty defines.

    def nonsmooth_value(self, w: np.ndarray) -> Any:
        """The weighted norm."""
        raise NotImplementedError

    def prox(self, w: np.ndarray, step: Any) -> np.ndarray:
        """The prox of the norm and the constraint. l2 is smooth, and goes with the gradient.

        The step is a number, or an array that is as even as `metric` makes it.
        """
        raise NotImplementedError

    def dual_norms(self, v: np.ndarray) -> np.ndarray:
        """For each coefficient, the least l1 that holds it at 0 against the correlations v.

        That is the dual norm of its block of v, or of all v if the norm has no blocks.
        """
        raise NotImplementedError

    # What a penalty may define, to be solved faster.

    def coordinates(self) -> Coordinates | None:
        """The penalty without its constraint's coupling, if it acts on each coefficient alone."""
        return None

    def group_norms(self) -> GroupNorms | None:
        """The norm, if it has this form."""
        return None

    def nonsmooth_change(self, w: np.ndarray, new: np.ndarray) -> Any:
        """The norm at `new` less that at w, with as little cancellation as can be."""
        return self.nonsmooth_value(new) - self.nonsmooth_value(w)

    def metric(self, diagonal: np.ndarray) -> np.ndarray:
        """The closest to this diagonal whose inverse `prox` takes as its step."""
        return diagonal.max(axis=self.axis, keepdims=True)

    def whole_columns(self, columns: np.ndarray) -> np.ndarray:
        """These columns, and any others that the penalty cannot be parted from."""
        return columns

    @property
    def screens(self) -> bool:
        """Whether it leaves most columns at 0, and `on_columns` may leave those out."""
        return False

    # What follows.

    @property
    def curvature(self) -> Any:
        """The diagonal Hessian of the smooth part."""
        return self.l2

    @property
    def allows_zero(self) -> bool:
        """Whether a column without effect on the loss is best left at 0."""
        constraint = self.constraint
        within = np.all((constraint.lower <= 0) & (constraint.upper >= 0))
        return self.is_norm and not constraint.on_equality and bool(within)

    def total(self, entries: np.ndarray) -> Any:
        """The sum over each problem's coefficients."""
        return entries.sum(axis=-1) if self.batch else float(entries.sum())

    def dot(self, a: np.ndarray, b: np.ndarray) -> Any:
        if a.ndim == 1:
            return float(a @ b)
        products = np.einsum("kj,kj->k", a, b)  # quick in either layout, which BLAS is not
        return products if self.batch else float(products.sum())

    def smooth_gradient(self, w: np.ndarray) -> np.ndarray:
        return self.l2 * w

    def value(self, w: np.ndarray) -> Any:
        """The penalty at a point of the set."""
        value = self.nonsmooth_value(w) if self.sparsifies else 0.0
        if not self.most_curvature:
            return value
        if isinstance(self.l2, float):
            return value + self.l2 / 2 * self.dot(w, w)
        return value + self.dot(self.l2 * w, w) / 2

    @property
    def why_no_conjugate(self) -> str:
        """Empty, unless `conjugate` can only answer with infinity."""
        if np.shape(self.l2)[-1:] <= (1,) or self.coordinates():
            return ""
        if np.allclose(self.metric(self.l2), self.l2, rtol=1e-9, atol=0):  # `prox` takes 1 / l2 as its step
            return ""
        return "a certificate needs one l2 for all the columns that the penalty's norm ties together"

    def conjugate(self, v: np.ndarray) -> Any:
        """The largest v.w - penalty(w) on the set. Where there is l2, the prox attains it (Moreau)."""
        if self.why_no_conjugate:
            return np.inf
        curved = np.where(self.l2 > 0, self.l2, np.inf)
        best = self.prox(v / curved, 1 / curved)
        beyond = (self.dual_norms(v) > self.l1) & (self.l2 == 0)
        return np.where(beyond.any(axis=self.axis), np.inf, self.dot(v, best) - self.value(best))[()]

    def dual_scale(self, v: np.ndarray) -> Any:
        """The largest factor on v, up to 1, that l1 can hold where there is no l2."""
        if self.least_curvature or not self.sparsifies or self.constraint.coupling:
            return 1.0
        sizes = self.dual_norms(v)
        if self.constrained:
            sizes = sizes * np.isinf(np.where(v > 0, self.constraint.upper, self.constraint.lower))
        if self.most_curvature or self.spares_columns or np.shape(self.l1)[-1:] == sizes.shape[-1:]:
            ratios = sizes / np.where((self.l1 > 0) & (self.l2 == 0), self.l1, np.inf)
        else:
            ratios = sizes.max(axis=-1, keepdims=True) / self.l1
        ratio = ratios.max(axis=self.axis)
        return 1 / np.maximum(ratio * (1 + 1e-15), 1.0)  # the extra ulps survive the product's rounding

    def entry_levels(self, v: np.ndarray, w: np.ndarray) -> Any:
        """The dual norm beyond which a coefficient at 0 would move, near a solution w with correlations v."""
        return self.l1

    def recession_directions(self, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients that nothing keeps from going to minus infinity, and to plus infinity."""
        spared = (self.l1 + self.l2 == 0) & (self.constraint.coupling is None)
        down, up = np.isinf(self.constraint.lower) & spared, np.isinf(self.constraint.upper) & spared
        return np.broadcast_to(down, shape), np.broadcast_to(up, shape)

    def lost_in(self, threshold: np.ndarray, curvature: Any = np.inf) -> np.ndarray:
        """The coefficients whose weights are no larger than these."""
        return (self.l1 <= threshold) & (self.l2 <= curvature)

    def norm_bound(self, value: float) -> float:
        """At least |w| wherever the penalty is at most `value`."""
        if self.spares_columns or not self.like_the_lasso:
            return np.inf
        # Each column alone reaches this far, and the penalty grows no faster than a square.
        return (
            float(np.max(2 * value / (self.l1 + np.sqrt(self.l1**2 + 2 * self.l2 * value)))) if value else 0.0
        )

    def slope_bound(self, shape: tuple[int, ...]) -> float:
        """At least the length of any subgradient of the norm."""
        if not self.like_the_lasso:
            return np.inf
        return float(np.sqrt(np.mean(np.square(self.l1)) * np.prod(shape)))

    def _with(self, l2: Any, l1: Any, batch: bool) -> Self:
        return copy.copy(self)._set(l2, l1, batch)

    def scaled(self, strength: Any) -> Self:
        """With both weights multiplied. An array of strengths makes a batch."""
        if np.ndim(strength) == 0:
            return self._with(strength * self.l2, strength * self.l1, self.batch)
        column = strength[:, None]
        l2 = column * self.l2 if self.most_curvature else 0.0
        return self._with(l2, column * self.l1 if self.sparsifies else 0.0, True)

    def with_more_l2(self, l2: Any) -> Self:
        return self._with(self.l2 + l2, self.l1, self.batch)

    def with_norm_scaled(self, factor: float) -> Self:
        return self._with(self.l2, factor * self.l1, self.batch)

    def on_columns(self, columns: np.ndarray) -> Self:
        l2, l1 = (w[..., columns] if np.shape(w)[-1:] > (1,) else w for w in (self.l2, self.l1))
        narrow = self._with(l2, l1, self.batch)
        if self.constrained:
            narrow.constraint = self.constraint.on_columns(columns)
        return narrow

    def on_members(self, members: int | slice) -> Self:
        """The penalty of some problems of a batch or, for a number, of that one alone."""
        l2, l1 = (w[members] if np.ndim(w) == 2 else w for w in (self.l2, self.l1))
        l2, l1 = (float(w[0]) if np.shape(w) == (1,) else w for w in (l2, l1))
        return self._with(l2, l1, isinstance(members, slice))
