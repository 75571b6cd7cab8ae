"""Products and sweeps against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import LOSSES, row_losses, targets

from descend.losses.named import named_loss

CLOSE = {"rtol": 1e-12, "atol": 1e-12}


def check_sweep(matrix, Z, loss, classes, rng):
    shape, rows = (classes,) if classes else (), len(Z)
    theta = rng.normal(size=(Z.shape[1], *shape)) / 3
    y = rng.integers(classes, size=rows) if classes else targets(loss, Z, rng)
    weights, offset = rng.random(rows) * (np.arange(rows) % 7 != 2), rng.normal(size=(rows, *shape))
    term, z = named_loss(loss), Z @ theta + offset
    value, gradient, margins = matrix.sweep(term, (y.astype(float), weights, offset), theta)
    assert_allclose(margins, z, **CLOSE)
    assert_allclose(value, weights @ row_losses(loss, y, z), **CLOSE)
    assert_allclose(gradient, Z.T * weights @ term.derivative(y, z), **CLOSE)


@pytest.mark.parametrize("classes", [0, 2, 8, 11])
def test_products_and_sweeps_in_each_storage(matrices, classes):
    rng, shape = np.random.default_rng(1), (classes,) if classes else ()
    for whole, Z in matrices:
        shuffle = rng.integers(len(Z), size=len(Z) + 1)
        for matrix, twin in ((whole, Z), (whole.take(shuffle), Z[shuffle])):
            theta, u = rng.normal(size=(Z.shape[1], *shape)), rng.normal(size=(len(twin), *shape))
            assert_allclose(matrix.times(theta), twin @ theta, **CLOSE)
            assert_allclose(matrix.transposed_times(u), twin.T @ u, **CLOSE)
            check_sweep(matrix, twin, "multinomial" if classes else "squared", classes, rng)


@pytest.mark.parametrize("matrices", ["dense"], indirect=True)
@pytest.mark.parametrize("loss", LOSSES)
def test_a_sweep_with_each_loss(matrices, loss):
    for matrix, Z in matrices:
        check_sweep(matrix, Z, loss, 3 * (loss == "multinomial"), np.random.default_rng(2))


@pytest.mark.parametrize("matrices", ["dense"], indirect=True)
def test_an_overflow_counts_only_in_a_row_with_weight(matrices):
    matrix, Z = matrices[1]
    y, offset, theta = np.ones(3), np.array([0.0, 900.0, 0.0]), np.zeros(Z.shape[1])
    value, gradient, _ = matrix.sweep(named_loss("poisson"), (y, np.array([1.0, 0, 1]), offset), theta)
    assert value == 0 and not gradient.any()
    assert matrix.sweep(named_loss("poisson"), (y, np.ones(3), offset), theta)[0] == np.inf
