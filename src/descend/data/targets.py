"""A user's y as a loss takes it, whatever the storage."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from descend.data import checks
from descend.data.dataset import Dataset, LocalDataset
from descend.losses.loss_term import LossTerm
from descend.numerics import maths


class Loaded(NamedTuple):
    """A dataset, and what loading it showed of the targets."""

    data: Dataset
    classes: np.ndarray | None
    # Each class's weight, or the weighted mean of a numeric target. Several outputs add a last axis.
    target_totals: Any
    mean_offset: Any


def checked_targets(y: Any, rows: int, loss: LossTerm) -> tuple[np.ndarray | None, np.ndarray]:
    """The sorted classes and each row's place among them; or None, and the targets themselves."""
    if not loss.classifies:
        return None, _numbers(y.toarray() if sp.issparse(y) else y, rows, loss)
    if sp.issparse(y) and y.shape[1:] in ((), (1,)):
        y = y.toarray()
    y = y if sp.issparse(y) else checks.on_host(y)
    if not _has_several(y, rows):
        return checks.class_numbers(checks.column("y", y, rows))
    if loss.per_class:
        raise ValueError(
            f"y must have one entry for each row of X under the {loss.name} loss, but has shape {y.shape}: "
            'for several labels a row, use "logistic"'
        )
    return None, _signs(y)


def _has_several(y: Any, rows: int) -> bool:
    if y.ndim != 2 or y.shape[1] < 2:
        return False
    if y.shape[0] != rows:
        raise ValueError(f"X has {rows} rows, but y has {y.shape[0]}")
    if y.shape[1] > checks.MAX_CLASSES:
        raise ValueError(f"y has {y.shape[1]:,} columns, and the limit is {checks.MAX_CLASSES:,}")
    return True


def _numbers(y: Any, rows: int, loss: LossTerm) -> np.ndarray:
    y = checks.numbers("y", y)
    y = (y if _has_several(y, rows) else checks.column("y", y, rows)).copy()
    checks.require_moderate("y", y)
    loss.check_targets(y)
    return y


def _signs(y: Any) -> np.ndarray:
    """Several labels, from 0 and 1 to -1 and +1. A byte each keeps thousands of them affordable."""
    if sp.issparse(y):
        y = sp.coo_array(y, copy=True)
        y.sum_duplicates()
        values = y.data
    else:
        values = y = checks.numbers("y", y, checks.NARROW_TYPES)
    if (wrong := (values != 0) & (values != 1)).any():
        first = np.argwhere(wrong)[0]
        row, column = (y.row[first[0]], y.col[first[0]]) if sp.issparse(y) else first
        raise ValueError(
            "y must have one entry for each row of X, or hold only 0 and 1 for several labels, "
            f"but holds {checks.describe(values[tuple(first)])} in row {row}, column {column}"
        )
    present = y.astype(np.int8)
    return 2 * (present.toarray() if sp.issparse(y) else present) - 1


def target_totals(classes: np.ndarray | None, y: np.ndarray, weights: np.ndarray, loss: LossTerm) -> Any:
    if classes is not None and len(classes) != 2:
        return np.bincount(y, weights, len(classes))
    if loss.classifies:
        return np.array([np.einsum("i,i...", weights, side) for side in (y <= 0, y > 0)])
    return maths.weighted_sum(weights, y)


def check_totals(classes: np.ndarray | None, totals: Any, loss: LossTerm) -> None:
    if not loss.classifies:
        return
    if classes is None:
        if not totals.all():
            missing, column = np.argwhere(totals == 0)[0]
            raise ValueError(f"column {column} of y is {1 - missing} in every row that has weight: drop it")
    elif len(classes) < 2:
        raise ValueError(
            f"y has only one class, {classes.tolist()[0]!r}: the {loss.name} loss needs two or more"
        )
    elif not totals.all():
        empty = classes.tolist()[np.argmin(totals)]
        raise ValueError(
            f"sample_weight is zero in every row of the class {empty!r}: give it weight, or drop its rows"
        )


def outputs_of(classes: np.ndarray | None, totals: Any, loss: LossTerm) -> tuple[int, ...]:
    """The shape of a row's margins."""
    if classes is None:
        return np.shape(totals)[loss.classifies :]
    return (len(classes),) if loss.per_class or len(classes) > 2 else ()


def class_targets(codes: np.ndarray, count: int, loss: LossTerm) -> np.ndarray:
    """Class numbers as the loss takes them. A binary loss sets each of more classes against the rest."""
    if loss.per_class:
        return codes.astype(float)
    if count == 2:
        return (2 * codes.astype(np.int8) - 1).astype(float)
    return 2 * (codes[:, None] == np.arange(count)).view(np.int8) - 1


def loaded(
    data: Dataset, classes: np.ndarray | None, totals: Any, mean_offset: Any, loss: LossTerm
) -> Loaded:
    if classes is not None and classes.dtype.kind == "f" and len(classes) > 2 and (classes % 1).any():
        _warn_of_numbers(classes, loss)
    return _for_outputs(data, classes, totals, mean_offset, loss)


def _for_outputs(
    data: Dataset, classes: np.ndarray | None, totals: Any, mean_offset: Any, loss: LossTerm
) -> Loaded:
    if classes is not None and data.outputs and not loss.per_class:
        before = np.append(0.0, np.cumsum(totals)[:-1])
        after = np.append(np.cumsum(totals[::-1])[-2::-1], 0.0)
        totals = np.array([before + after, totals])  # a difference could round the rest's weight to 0
    return Loaded(
        data, classes, totals, np.broadcast_to(mean_offset, data.outputs) if data.outputs else mean_offset
    )


def _warn_of_numbers(classes: np.ndarray, loss: LossTerm) -> None:
    proportions = classes[0] >= 0 and classes[-1] <= 1
    advice = (
        'for proportions, use the "binomial" loss' if proportions else 'for numbers, use the "squared" loss'
    )
    example = classes[classes % 1 != 0][0]
    warnings.warn(
        f"y has {len(classes):,} different values, such as {example:g}, and the {loss.name} loss takes each "
        f"as a class: {advice}",
        stacklevel=6,
    )


def on_rows(data: LocalDataset, classes: np.ndarray | None, loss: LossTerm) -> Loaded:
    """For some rows of a problem that has these classes."""
    rows = data.whole
    y, weights, offset = map(maths.to_numpy, (rows.y, rows.weights, rows.offset))
    if classes is not None:  # back to class numbers
        y = y.argmax(axis=1) if y.ndim == 2 else np.maximum(y, 0).astype(np.intp)
    totals = target_totals(classes, y, weights, loss)
    check_totals(classes, totals, loss)
    return _for_outputs(data, classes, totals, np.einsum("i,i...", weights, offset), loss)
