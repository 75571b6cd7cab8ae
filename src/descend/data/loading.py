"""Builds a dataset from a user's X, y, weights and offsets."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from descend.data import checks, targets
from descend.data.block import Block
from descend.data.column_blocks import ColumnBlocks
from descend.data.dataset import Dataset, LocalDataset
from descend.data.first_pass import moderate, surveyed
from descend.data.targets import Loaded
from descend.losses.loss_term import LossTerm
from descend.numerics import maths


def load(X: Any, y: Any, loss: LossTerm, sample_weight: Any, offset: Any, constraint: Any = None) -> Loaded:
    if is_chunked(X):
        from descend.data.chunked import dataset as chunked

        require_smooth("Dask input", loss, constraint)
        return chunked.load(X, y, loss, sample_weight, offset)
    y, sample_weight, offset = beside(X, y=y, sample_weight=sample_weight, offset=offset)
    if maths.is_tensor(X):
        from descend.data.tensors import TensorDataset, TensorMatrix, reporting_memory

        require_smooth("torch tensors", loss, constraint)
        with reporting_memory(X.device):
            tensor = TensorMatrix.of(X)

            def dataset(*labels: np.ndarray) -> Dataset:
                block = Block(tensor, *(maths.like(X, array) for array in labels))
                sums, squares, norms = tensor.survey(block.weights)
                return TensorDataset(block, sums, squares, moderate(tensor, maths.to_numpy(norms)))

            return _labelled(dataset, len(X), y, loss, sample_weight, offset)
    X = X.checked() if isinstance(X, ColumnBlocks) else checks.checked_matrix(X)
    return _labelled(functools.partial(_in_memory, X), X.shape[0], y, loss, sample_weight, offset)


def is_chunked(X: Any) -> bool:
    """Whether X is a Dask collection, or pieces cut from one. It imports nothing."""
    if type(X).__module__.startswith("descend.data.chunked"):
        return True
    # An xarray has Dask's methods even where it holds NumPy's data.
    return (
        hasattr(type(X), "__dask_graph__")
        and "dask" in sys.modules
        and sys.modules["dask"].is_dask_collection(X)
    )


def beside(X: Any, **columns: Any) -> list[Any]:
    """The columns that go with an X in memory, with any on Dask brought into memory too."""
    if not any(map(is_chunked, columns.values())):
        return list(columns.values())
    from descend.data.chunked.pairing import collected

    return collected(X, **columns)


def require_smooth(storage: str, loss: LossTerm, constraint: Any) -> None:
    if not loss.compiled:
        refused = "a Loss of your own"
    elif not loss.smooth:
        refused = f"the {loss.name} loss"
    elif constraint is not None:
        refused = f"a constraint ({type(constraint).__name__})"
    else:
        return
    raise ValueError(
        f"a fit on {storage} takes the built-in smooth losses with any penalty, not {refused}: "
        "that needs X in memory, as a NumPy or SciPy matrix"
    )


def _labelled(
    dataset: Callable[..., Dataset], rows: int, y: Any, loss: LossTerm, sample_weight: Any, offset: Any
) -> Loaded:
    weights = checks.checked_weights(sample_weight, rows)
    classes, y = targets.checked_targets(y, rows, loss)
    totals = targets.target_totals(classes, y, weights, loss)
    targets.check_totals(classes, totals, loss)
    if classes is not None:
        y = targets.class_targets(y, len(classes), loss)
    offset = checks.checked_offset(offset, (rows, *targets.outputs_of(classes, totals, loss)), loss.per_class)
    data = dataset(y, weights, offset)
    with np.errstate(over="ignore"):
        data.mass = rows if sample_weight is None else float(checks.weight_column(sample_weight, rows).sum())
    return targets.loaded(data, classes, totals, np.einsum("i,i...", weights, offset), loss)


def _in_memory(X: Any, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> Dataset:
    matrix, *moments = surveyed(X, weights)
    return LocalDataset(Block(matrix, y, weights, offset), *moments)
