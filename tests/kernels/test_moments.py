"""Moments, Gram matrices and copies of columns against NumPy."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from descend.data import matrix as storage
from descend.kernels.moments import has_repeats
from descend.kernels.threads import using_threads

CLOSE = {"rtol": 1e-12, "atol": 1e-12}


def test_moments_and_distances(matrices):
    rng = np.random.default_rng(1)
    for matrix, Z in matrices:
        weights, (centre, scale) = rng.random(len(Z)), rng.normal(size=(2, matrix.width))
        sums, squares, norms, disorder = matrix.survey(weights)
        assert_allclose([sums, squares], [weights @ Z, weights @ Z**2], **CLOSE)
        assert_allclose(norms, (Z[:, :-1] ** 2).sum(axis=1), **CLOSE)
        assert disorder == 0
        distances = (((Z[:, :-1] - centre) * scale) ** 2).sum(axis=1)
        assert_allclose(matrix.squared_distances(centre, scale), distances, **CLOSE)


@pytest.mark.parametrize("route", ["scattered", "narrow", "panels", "float32 panels"])
def test_gram_matrices(matrices, route, monkeypatch):
    monkeypatch.setattr(storage, "BLAS_ADVANTAGE", 0 if route == "scattered" else 1e9)
    monkeypatch.setattr(storage, "GRAM_PANEL", 0)
    monkeypatch.setattr(storage, "NARROW", np.inf if route == "narrow" else 0)
    rng, float32 = np.random.default_rng(2), "float32" in route
    for matrix, Z in matrices:
        rows = rng.integers(len(Z), size=257)  # one more than the smallest panel
        weights, (centre, scale) = rng.random(257) / 257, rng.normal(size=(2, matrix.width))
        standard = (Z[rows] - np.append(centre, 0)) * np.append(scale, 1)
        gram = matrix.take(rows).gram(weights, (centre, scale), float32)
        assert_allclose(
            np.triu(gram), np.triu(standard.T * weights @ standard), atol=1e-4 if float32 else 1e-12
        )


def test_copies_of_columns(matrices):
    rng = np.random.default_rng(3)
    for matrix, Z in matrices:
        rows = rng.integers(len(Z), size=len(Z))
        for count in (1, (matrix.width + 1) // 2, matrix.width):
            columns = rng.permutation(matrix.width)[:count]
            assert_array_equal(matrix.take(rows).take_columns(columns).to_dense(), Z[rows][:, columns])


def test_threads_copy_columns_as_one_does():
    X, columns = sp.random_array((2001, 400), density=0.4, rng=0, format="csr"), np.arange(0, 400, 7)
    with using_threads(3):
        narrow = storage.MemoryMatrix.of(X).take_columns(columns)
    assert_array_equal(narrow.to_dense(), X.toarray()[:, columns])


@pytest.mark.parametrize(
    ("indices", "disorder", "repeats"),
    [
        ([0, 1, 2, 0, 2], 0, False),
        ([2, 1, 0, 0, 2], 2, False),
        ([2, 0, 2, 0, 1], 1, True),
        ([0, 1, 2, 2, 2], 1, True),
    ],
)
def test_disorder_and_repeats_are_found_within_rows(indices, disorder, repeats):
    edges = np.array([0, 3, 3, 5], np.int32)
    matrix = storage.MemoryMatrix.of(sp.csr_array((np.ones(5), np.array(indices, np.int32), edges), (3, 3)))
    assert matrix.survey(np.ones(3))[3] == disorder
    assert has_repeats(matrix.rows, np.full(3, -1)) == repeats
