"""The group lasso (Yuan and Lin, 2006), which keeps or drops each group of columns whole."""

from typing import Any, Self

import numpy as np

from descend.penalties.penalty import GroupNorms, PenaltyTerm


class GroupLasso(PenaltyTerm):
    """The sum over groups of l1 sqrt(size) |w_g|, plus the sum of l2 w^2 / 2.

    `groups` numbers each column's group from 0, and a group's size is its number of columns.
    Its columns share one l1 and one l2.
    """

    couples_outputs = True
    like_the_lasso = True

    def __init__(self, l2: Any, l1: Any, groups: np.ndarray) -> None:
        super().__init__(l2, l1)
        self._set_groups(groups)

    def _set_groups(self, groups: np.ndarray) -> None:
        self.groups, self.sizes = groups, np.bincount(groups)
        self._order = np.argsort(groups, kind="stable")
        self._starts = np.cumsum(self.sizes) - self.sizes

    def group_sums(self, entries: np.ndarray) -> np.ndarray:
        """For each column, the sum over its group."""
        if entries.ndim == 2 and not self.batch:
            entries = entries.sum(axis=0)
        sums = np.add.reduceat(entries.take(self._order, axis=-1), self._starts, axis=-1)
        return sums.take(self.groups, axis=-1)

    def dual_norms(self, v: np.ndarray) -> np.ndarray:
        return np.sqrt(self.group_sums(v * v) / self.sizes[self.groups])

    def nonsmooth_value(self, w: np.ndarray) -> Any:
        return self.total(self.l1 * self.dual_norms(w))

    def group_norms(self) -> GroupNorms:
        return GroupNorms(self.groups, self.l1 * np.sqrt(self.sizes[self.groups]))

    def nonsmooth_change(self, w: np.ndarray, new: np.ndarray) -> Any:
        squares = self.group_sums((new - w) * (new + w)) / self.sizes[self.groups]
        return self.total(self.l1 * squares / np.maximum(self.dual_norms(new) + self.dual_norms(w), 1e-300))

    def prox(self, w: np.ndarray, step: Any) -> np.ndarray:
        """An array of steps must have one step for each group's columns."""
        norms = self.dual_norms(w)
        return w * (np.maximum(norms - step * self.l1, 0.0) / np.where(norms, norms, 1.0))

    def metric(self, diagonal: np.ndarray) -> np.ndarray:
        return self.group_sums(diagonal) / self.group_sums(np.ones(diagonal.shape))

    def whole_columns(self, columns: np.ndarray) -> np.ndarray:
        return np.flatnonzero(np.isin(self.groups, self.groups[columns]))

    @property
    def screens(self) -> bool:
        return self.sparsifies

    def on_columns(self, columns: np.ndarray) -> Self:
        narrow = super().on_columns(columns)
        narrow._set_groups(np.unique(self.groups[columns], return_inverse=True)[1])
        return narrow
