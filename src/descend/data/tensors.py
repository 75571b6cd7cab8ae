"""Rows in a dense torch tensor, which stay on its device.

Every product is taken in float64, on a panel of rows at a time. So narrower data is never copied whole, and
neither TF32 nor autocast, which leave float64 alone, can touch anything that a certificate rests on.
"""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
import torch

from descend.data import checks
from descend.data.block import by_row
from descend.data.dataset import LocalDataset
from descend.data.matrix import Standardisation, Swept
from descend.data.meter import check_deadline
from descend.losses.loss_term import LossTerm
from descend.numerics.maths import Values, like, to_numpy

# Entries in a panel: a CPU wants it in the cache, and a GPU wants few launches.
CPU_PANEL = 2**19
DEVICE_PANEL = 2**25


@contextlib.contextmanager
def reporting_memory(device: Any) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise MemoryError(
            f"the device {device} is out of memory: use float32, fewer rows, or NumPy or Dask arrays. {error}"
        ) from None


def check_device(name: Any) -> None:
    try:
        with reporting_memory(name):
            torch.ones(1, dtype=torch.float64, device=name).item()
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        cause = str(error).splitlines()[0].split(". ")[0]
        raise ValueError(f"the device {str(name)!r} is missing, or has no float64: {cause}") from None


def on_device(X: Any, device: Any) -> Any:
    """A NumPy or SciPy matrix as a dense tensor. Only a panel at a time is dense on the host."""
    with reporting_memory(device):
        dtype = torch.float32 if X.dtype == np.float32 else torch.float64
        tensor = torch.empty(X.shape, dtype=dtype, device=device)
        height = max(1, CPU_PANEL // max(X.shape[1], 1))
        for first in range(0, X.shape[0], height):
            panel = X[first : first + height]
            tensor[first : first + height] = torch.tensor(panel.toarray() if sp.issparse(X) else panel)
        return tensor


@dataclass(frozen=True)
class TensorMatrix:
    """Each operation waits for the device once, at its end, and only if it returns NumPy arrays."""

    X: Any
    chosen: Any = None  # row numbers, so that a large batch is not a copy
    centre: Any = None

    @classmethod
    def of(cls, X: Any) -> Self:
        if X.layout != torch.strided or X.is_nested:
            raise TypeError(f"X must be a dense tensor, not {X.layout}: pass sparse data as a SciPy matrix")
        if X.is_complex() or X.is_quantized:
            raise TypeError(f"X must hold real numbers, but its type is {X.dtype}")
        checks.check_shape(X.shape)
        check_device(X.device)
        return cls(X.detach())

    def __len__(self) -> int:
        return len(self.X if self.chosen is None else self.chosen)

    @property
    def width(self) -> int:
        return self.X.shape[1]

    @property
    def entries(self) -> int:
        return len(self) * self.width

    def take(self, rows: Any) -> Self:
        if self.chosen is not None:
            return replace(self, chosen=self.chosen[rows])
        return replace(self, X=self.X[rows]) if isinstance(rows, slice) else replace(self, chosen=rows)

    def take_columns(self, columns: np.ndarray) -> Self:
        columns = like(self.X, columns)
        return replace(
            self, X=self.X[:, columns], centre=None if self.centre is None else self.centre[columns]
        )

    def centred(self, centre: np.ndarray) -> Self:
        return replace(self, centre=like(self.X, centre))

    def to_dense(self) -> Values:
        dense = (self.X if self.chosen is None else self.X[self.chosen]).double()
        return dense if self.centre is None else dense - self.centre

    def _panels(self, writable: bool = False) -> Iterator[tuple[slice, Values]]:
        """Runs of rows in float64. Each is valid until the next."""
        height = max(1, (CPU_PANEL if self.X.is_cpu else DEVICE_PANEL) // self.width)
        copied = writable or self.X.dtype != torch.float64 or self.centre is not None
        room = self._empty(min(height, len(self)), self.width) if copied else None
        for first in range(0, len(self), height):
            check_deadline()
            part = slice(first, first + height)
            panel = self.X[part if self.chosen is None else self.chosen[part]]
            if room is not None:
                panel = room[: len(panel)].copy_(panel)
            yield part, panel if self.centre is None else panel.sub_(self.centre)

    def _empty(self, *shape: int) -> Values:
        return torch.empty(shape, dtype=torch.float64, device=self.X.device)

    def times(self, theta: np.ndarray) -> Values:
        moved, z = like(self.X, theta), self._empty(len(self), *theta.shape[1:])
        for part, panel in self._panels():
            z[part] = panel @ moved[:-1]
        return z.add_(moved[-1])

    def transposed_times(self, u: Values) -> np.ndarray:
        product = self._empty(self.width + 1, *u.shape[1:]).zero_()
        for part, panel in self._panels():
            product[:-1] += panel.T @ u[part]
        product[-1] = u.sum(0)
        return to_numpy(product)

    def sweep(self, loss: LossTerm, labels: Any, theta: np.ndarray) -> Swept:
        (y, weights, offset), moved = labels, like(self.X, theta)
        z, u, gradient = offset + moved[-1], torch.empty_like(offset), torch.zeros_like(moved)
        # A row without weight must not count even where its loss overflows.
        unweighted = (weights == 0).reshape(-1, *[1] * (z.ndim - 1))
        for part, panel in self._panels():
            z[part].add_(panel @ moved[:-1]).masked_fill_(unweighted[part], 0.0)
            u[part] = by_row(weights[part], loss.derivative(y[part], z[part]))
            gradient[:-1] += panel.T @ u[part]
        gradient[-1] = u.sum(0)
        found = to_numpy(torch.cat([gradient.ravel(), (weights @ loss.value(y, z)).reshape(-1)]))
        value = found[theta.size :] if y.ndim == 2 else float(found[-1])
        return value, found[: theta.size].reshape(theta.shape), z

    def survey(self, weights: Values) -> tuple[np.ndarray, np.ndarray, Values]:
        """The moments, and each row's squared norm."""
        moments, norms = self._empty(2, self.width + 1).zero_(), self._empty(len(self))
        for part, panel in self._panels(writable=True):
            moments[0, :-1] += weights[part] @ panel
            moments[1, :-1] += weights[part] @ panel.square_()
            norms[part] = panel.sum(1)
        moments[:, -1] = weights.sum()
        sums, squares = to_numpy(moments)
        return sums, squares, norms

    def moments(self, weights: Values) -> tuple[np.ndarray, np.ndarray]:
        return self.survey(weights)[:2]

    def squared_distances(self, centre: np.ndarray, scale: np.ndarray) -> Values:
        shift, squares, distances = like(self.X, centre), like(self.X, scale**2), self._empty(len(self))
        for part, panel in self._panels(writable=True):
            distances[part] = panel.sub_(shift).square_() @ squares
        return distances

    def gram(self, weights: Values, standard: Standardisation, float32: bool = False) -> np.ndarray:
        centre, scale = (like(self.X, array) for array in standard)
        gram = self._empty(self.width + 1, self.width + 1).zero_()
        # A common factor is kept out of the panel, whose float32 has little range.
        unit = weights.max().clip(min=1e-300)
        factors = (weights / unit).sqrt()
        for part, panel in self._panels(writable=True):
            panel.sub_(centre).mul_(scale).mul_(factors[part, None])
            gram[-1, :-1] += factors[part] @ panel
            with torch.autocast(self.X.device.type, enabled=False):
                panel = panel.float() if float32 else panel
                gram[:-1, :-1] += panel.T @ panel
        gram[:-1, -1], gram[-1, -1] = gram[-1, :-1].clone(), factors @ factors
        return to_numpy(gram * unit)


class TensorDataset(LocalDataset):
    @property
    def in_memory(self) -> None:
        return None

    def take(self, rows: np.ndarray) -> Self:
        with reporting_memory(self.whole.y.device):
            return super().take(like(self.whole.y, rows.astype(np.int64)))

    def _total(self, operation: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        with reporting_memory(self.whole.y.device):
            return operation(self.whole, *arguments)
