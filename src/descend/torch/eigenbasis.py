"""The eigenbasis of a gradient matrix's row and column covariances (SOAP; Vyas and others, 2024).

Each side's basis is an orthogonal matrix Q, which follows its covariance by orthogonal iteration. A short
side holds Q whole. A long side of columns follows only the leading eigenvectors, and holds Q = I - AB' with
thin A and B. A long side of rows, such as a vocabulary, is not rotated.

A side is a plain dictionary of tensors, so that it can be part of an optimiser's `state_dict`.
"""

from typing import Any

import torch
from torch import Tensor

# Rotating by a whole basis costs as many operations for each weight as the side is long.
LONGEST_WHOLE_SIDE = 256
# A layer's inputs have a few dominant directions, their mean above all, and those limit the step.
LEADING_VECTORS = 16
# Added to the covariance, relative to its size. Directions that have had no gradient then stay as they are,
# so that an embedding's padding row is never mixed with the others.
RIDGE = 1e-7

Side = dict[str, Tensor]
Basis = dict[str, Any]  # with "rows" and "columns", if those sides are rotated


def standard_basis(matrix: Tensor) -> Basis:
    basis = {}
    for name, length in zip(("rows", "columns"), matrix.shape, strict=True):
        if 1 < length <= LONGEST_WHOLE_SIDE:
            identity = torch.eye(length, dtype=matrix.dtype, device=matrix.device)
            basis[name] = {"vectors": identity, "covariance": torch.zeros_like(identity)}
        elif length > 1 and name == "columns":
            # A generator of its own gives every process the same start, and leaves the user's alone.
            generator = torch.Generator().manual_seed(0)
            start = torch.randn(length, LEADING_VECTORS, generator=generator, device="cpu").to(matrix)
            zeros = {key: torch.zeros_like(start) for key in ("product", "A", "B")}
            basis[name] = {"start": start / length**0.5, "vectors": start / length**0.5, **zeros}
    return basis


def rotate(basis: Basis, matrix: Tensor) -> Tensor:
    """From the parameter's coordinates to the basis. It may overwrite `matrix`."""
    if rows := basis.get("rows"):
        matrix = rows["vectors"].T.mm(matrix)
    if not (columns := basis.get("columns")):
        return matrix
    if "covariance" in columns:
        return matrix.mm(columns["vectors"])
    return matrix.addmm_(matrix.mm(columns["A"]), columns["B"].T, alpha=-1)


def rotate_back(basis: Basis, matrix: Tensor) -> Tensor:
    """The inverse of `rotate`. It may overwrite `matrix`."""
    if rows := basis.get("rows"):
        matrix = rows["vectors"].mm(matrix)
    if not (columns := basis.get("columns")):
        return matrix
    if "covariance" in columns:
        return matrix.mm(columns["vectors"].T)
    return matrix.addmm_(matrix.mm(columns["B"]), columns["A"].T, alpha=-1)


def observe(basis: Basis, gradient: Tensor, decay: float) -> None:
    """Add a gradient to each side's moving covariance, or to that covariance's product with the vectors."""
    for name, side in basis.items():
        samples = gradient.T if name == "rows" else gradient
        if "covariance" in side:
            side["covariance"].addmm_(samples.T, samples, beta=decay, alpha=1 - decay)
        else:
            side["product"].addmm_(samples.T, samples.mm(side["vectors"]), beta=decay, alpha=1 - decay)


def renew(basis: Basis, mean: Tensor, square: Tensor) -> None:
    """One step of orthogonal iteration. The gradient's two moments move into the new basis, in place."""
    unrotated = rotate_back(basis, mean)
    for name, side in basis.items():
        before = side["vectors"]
        _iterate(side)
        # If the old coordinates are uncorrelated, their variances mix by the squared cosines.
        mixing = before.T.mm(side["vectors"]).square()
        variances = square.T if name == "rows" else square
        followed, others = variances.tensor_split([len(mixing)], dim=1)
        followed.copy_(followed.mm(mixing))
        if others.numel():
            followed.addr_(others.mean(dim=1), (1 - mixing.sum(dim=0)).clamp_(min=0))
    mean.copy_(rotate(basis, unrotated))


def _orthonormal(product: Tensor, fallback: Tensor) -> Tensor:
    """The next vectors, from the covariance's product with the present ones."""
    largest = product.abs().max().clamp(min=torch.finfo(product.dtype).tiny)
    return torch.linalg.qr(product / largest + RIDGE * fallback).Q.contiguous()


def _iterate(side: Side) -> None:
    if "covariance" in side:
        side["vectors"] = _orthonormal(side["covariance"].mm(side["vectors"]), side["vectors"])
        return
    side["vectors"] = vectors = _orthonormal(side["product"], side["start"])
    # For eigenvectors, the covariance's product with them is themselves times the eigenvalues.
    side["product"] = vectors * (vectors * side["product"]).sum(dim=0).abs()
    # With these, I - AB' is orthogonal and its first columns are the vectors (Sun and Bischof, 1995).
    # The signs of Householder's QR keep the kernel away from singular, unless a column needs no reflection.
    # The dense fallback rules that out.
    side["B"] = vectors - torch.eye(*vectors.shape, dtype=vectors.dtype, device=vectors.device)
    kernel = -side["B"][:LEADING_VECTORS].T
    side["A"] = torch.linalg.solve_ex(kernel, side["B"], left=False).result.contiguous()
