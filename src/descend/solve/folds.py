"""Splits of a problem's rows into those to fit on and those to hold out."""

import numbers
from typing import Any

import numpy as np

from descend.numerics import maths
from descend.problems.linear import LinearProblem

Fold = tuple[np.ndarray, np.ndarray]


def checked_folds(problem: LinearProblem, folds: Any, seed: int | None) -> list[Fold]:
    """From a count, or from the user's (train, test) pairs."""
    if isinstance(folds, numbers.Integral):
        rows = problem.local_data.whole
        y, weights = maths.to_numpy(rows.y), maths.to_numpy(rows.weights)
        if y.ndim == 2:
            y = y.sum(axis=1) if problem.classes is None else y.argmax(axis=1)
        fold_of = assign_folds(y, weights, problem.classes is not None, int(folds), seed)
        return [
            (np.flatnonzero((fold_of != k) & (fold_of >= 0)), np.flatnonzero(fold_of == k))
            for k in range(int(folds))
        ]
    try:
        pairs = [(np.asarray(train), np.asarray(test)) for train, test in folds]
    except (TypeError, ValueError):
        raise TypeError(
            f"folds must be a count, or (train, test) pairs of row numbers, not {folds!r:.80}"
        ) from None
    if not pairs:
        raise ValueError("folds is empty: a generator can be used only once")
    return [
        (_row_numbers(train, problem.rows, k), _row_numbers(test, problem.rows, k))
        for k, (train, test) in enumerate(pairs)
    ]


def _row_numbers(rows: np.ndarray, count: int, fold: int) -> np.ndarray:
    if rows.dtype == bool and rows.shape == (count,):
        rows = np.flatnonzero(rows)
    if rows.ndim != 1 or rows.dtype.kind not in "iu" or not len(rows):
        raise ValueError(f"fold {fold} needs one or more row numbers on each side, but has {rows!r:.60}")
    if rows.min() < -count or rows.max() >= count:
        raise ValueError(f"fold {fold} names rows {rows.min()} to {rows.max()}, but there are {count:,}")
    return rows


def assign_folds(
    y: np.ndarray, weights: np.ndarray, classifies: bool, folds: int, seed: int | None
) -> np.ndarray:
    """Each row's fold, or -1 for a row without weight. Every fold gets its share of each class.

    Rows are dealt in the order of their targets, with ties shuffled, which spreads rare counts as well.
    """
    rng = np.random.default_rng(seed)
    rows = rng.permutation(np.flatnonzero(weights))
    if not 2 <= folds <= len(rows):
        raise ValueError(f"the folds must number from 2 up to the {len(rows):,} rows, not {folds}")
    if classifies and np.unique(y[rows], return_counts=True)[1].min() < 2:
        raise ValueError("cross-validation needs two rows of every class, and one class has a single row")
    fold_of = np.full(len(y), -1)
    fold_of[rows[np.argsort(y[rows], kind="stable")]] = np.arange(len(rows)) % folds
    return fold_of
