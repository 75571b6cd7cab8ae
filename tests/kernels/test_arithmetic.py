"""The kernels that read no rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import descend.kernels.scalar_maths  # noqa: F401
from descend.kernels import blas
from descend.kernels.active_set import coordinate_sweeps
from descend.kernels.jit import kernel
from descend.kernels.threads import shares, using_threads
from descend.kernels.vectors import blend
from descend.numerics import maths
from descend.penalties.penalty import Coordinates


@kernel
def elementary(x, out):
    for i in range(len(x)):
        out[0, i], out[1, i], out[2, i] = maths.exp(x[i]), maths.log(x[i]), maths.log1p(x[i])


def compiled(x):
    elementary(x, out := np.empty((3, len(x))))
    return out


def test_exp_and_log_are_good_to_two_units_in_the_last_place():
    rng = np.random.default_rng(0)
    small = rng.uniform(-1, 1, 20_000) * 10.0 ** rng.uniform(-20, 0, 20_000)
    positive = 10.0 ** rng.uniform(-307, 308, 20_000)
    domains = [rng.uniform(-745, 709.7, 20_000), small], [positive, 1 + small], [positive, small]
    for k, (twin, pieces) in enumerate(zip((np.exp, np.log, np.log1p), domains, strict=True)):
        x = np.concatenate(pieces)
        np.testing.assert_array_max_ulp(compiled(x)[k], twin(x), 2)


def test_exp_and_log_at_the_ends_of_their_range():
    x = np.array([0.0, -np.inf, -1e300, -746.0, 710.0, 1e300, np.inf, np.nan])
    assert_array_equal(compiled(x)[0], [1, 0, 0, 0, np.inf, np.inf, np.inf, np.nan])
    assert_array_equal(compiled(np.array([1.0, np.inf, np.nan]))[1], [0, np.inf, np.nan])


@pytest.mark.parametrize(("dtype", "error"), [(np.float64, 1e-11), (np.float32, 1e-3)])
@pytest.mark.parametrize("side", [1, 7, 33])
def test_blas_forms_factors_and_solves(side, dtype, error):
    rng = np.random.default_rng(side)
    rows, rhs = rng.normal(size=(40, side)).astype(dtype), rng.normal(size=side)
    upper, matrix = np.eye(side, dtype=dtype), np.eye(side) + rows.astype(float).T @ rows
    blas.add_gram(rows, upper)
    assert_allclose(upper, np.triu(matrix), atol=error)
    assert not blas.factor(-upper)
    assert blas.factor(upper)
    assert_allclose(upper, np.linalg.cholesky(matrix).T, atol=error)
    assert_allclose(blas.solve(upper, rhs), np.linalg.solve(matrix, rhs), atol=error)


@pytest.mark.parametrize("shape", [(1,), (9, 3), (700_001,)])
def test_blend_on_threads_and_in_place(shape):
    x, y = np.random.default_rng(0).normal(size=(2, *shape))
    expected = 2 * x - 0.5 * y
    with using_threads(3):
        assert_allclose(blend(2, x, -0.5, y), expected, atol=1e-15)
        blend(2, x, -0.5, y, out=x)
    assert_allclose(x, expected, atol=1e-15)


@pytest.mark.parametrize("length", [1, 2, 1001])
@pytest.mark.parametrize("work", [0, 1e6, 1e10])
def test_shares_cover_each_row_once(length, work):
    with using_threads(3):
        cuts = shares(length, work)
    assert [i for cut in cuts for i in range(*cut)] == list(range(length))
    assert all(start < stop for start, stop in cuts)


@pytest.mark.parametrize("side", [1, 5, 33])
def test_coordinate_sweeps(side):
    rng = np.random.default_rng(side)
    rows, linear, (ridge, l1) = rng.normal(size=(9, side)), 9 * rng.normal(size=side), rng.random((2, side))
    lower, upper = -rng.random(side), np.where(rng.random(side) < 0.5, np.inf, 0.3)
    hessian, expected = rows.T @ rows + np.diag(ridge), np.zeros(side)
    for j in [*range(side)] * 3:
        free = expected[j] - (hessian[j] @ expected + linear[j]) / hessian[j, j]
        expected[j] = np.clip(np.sign(free) * max(abs(free) - l1[j] / hessian[j, j], 0), lower[j], upper[j])
    y, gradient = np.zeros(side), linear.copy()
    coordinate_sweeps(rows.T @ rows, Coordinates(l1, ridge, lower, upper), y, gradient, 3)
    assert_allclose(y, expected, atol=1e-11)
    assert_allclose(gradient, hessian @ y + linear, atol=1e-11)
