"""The penalty that a user's arguments stand for."""

import numbers
from typing import Any

import numpy as np

from descend.numerics.arguments import real
from descend.penalties.constraints import Constraint, Simplex
from descend.penalties.elastic_net import ElasticNet
from descend.penalties.group_lasso import GroupLasso
from descend.penalties.penalty import UNCONSTRAINED, PenaltyTerm


def checked_penalty(l2: Any, l1: Any, groups: Any, constraint: Constraint | None, width: int) -> PenaltyTerm:
    """For a problem with so many columns."""
    if isinstance(constraint, Simplex) and not constraint.plain:
        raise ValueError("a linear problem takes Simplex() without axis or upper: write it as a Function")
    l2, l1 = _weights("l2", l2, width), _weights("l1", l1, width)
    if groups is None:
        return ElasticNet(l2, l1, constraint or UNCONSTRAINED)
    if constraint is not None:
        raise ValueError(f"groups cannot be combined with a constraint ({type(constraint).__name__})")
    first, numbered = _numbered(groups, width)
    for name, weights in (("l2", l2), ("l1", l1)):
        if np.ndim(weights) and (differs := weights != weights[first[numbered]]).any():
            column = int(np.argmax(differs))
            other = int(first[numbered[column]])
            raise ValueError(
                f"{name} must be the same within a group, but is {weights[other]:g} in entry {other} "
                f"and {weights[column]:g} in entry {column}"
            )
    return GroupLasso(l2, l1, numbered) if np.any(l1) else ElasticNet(l2, l1)


def _weights(name: str, given: Any, width: int) -> Any:
    """A float, or an array whose entries differ."""
    if isinstance(given, numbers.Number | str | None):
        return real(name, given)
    try:
        weights = np.array(given)
        weights = weights.astype(float, casting="unsafe" if weights.dtype == object else "same_kind")
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be a number, or a number for each column, not {given!r:.80}") from None
    if weights.ndim == 0:
        return real(name, float(weights))
    _check_length(name, weights, width)
    if (wrong := ~(np.isfinite(weights) & (weights >= 0))).any():
        entry = int(np.argmax(wrong))
        raise ValueError(
            f"{name} must be finite and not negative, but is {weights[entry]:g} in entry {entry}"
        )
    return weights if np.ptp(weights) else float(weights[0])


def _check_length(name: str, array: np.ndarray, width: int) -> None:
    if array.shape != (width,):
        found = f"{len(array)} entries" if array.ndim == 1 else f"shape {array.shape}"
        raise ValueError(f"{name} needs one entry for each of the {width} columns of X, but has {found}")


def _numbered(groups: Any, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Each group's first column, and each column's group."""
    try:
        labels = np.asarray(groups)
    except ValueError:
        raise ValueError("groups needs one label for each column of X, not lists of columns") from None
    _check_length("groups", labels, width)
    if labels.dtype.kind in "fO":
        for entry, label in enumerate(labels.tolist()):
            if label is None or (label != label) is not False:
                raise ValueError(f"groups has a missing label, {label!r}, in entry {entry}")
    try:
        _, first, numbered = np.unique(labels, return_index=True, return_inverse=True)
    except TypeError as error:
        raise TypeError(f"the labels in groups cannot be sorted: {error}") from None
    return first, numbered
