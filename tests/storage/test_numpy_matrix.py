"""Small tables are left to NumPy, and get the answers that the kernels give."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from descend.data.matrix import MemoryMatrix
from descend.data.numpy_matrix import NumpyMatrix


@pytest.mark.parametrize("outputs", [(), (3,)])
def test_each_operation_agrees_with_the_kernels(outputs):
    rng = np.random.default_rng(0)
    X, rows, centre = rng.normal(size=(40, 6)), rng.permutation(40)[:25], rng.normal(size=6)
    weights, u, theta = rng.random(25), rng.normal(size=(25, *outputs)), rng.normal(size=(5, *outputs))
    standard = rng.normal(size=4), rng.random(4)

    def figures(kind):
        matrix = kind.of(X).centred(centre).take(rows).take_columns(np.array([5, 0, 2, 3]))
        assert type(matrix) is kind
        yield from (matrix.times(theta), matrix.transposed_times(u), *matrix.survey(weights))
        yield from (matrix.squared_distances(*standard), np.triu(matrix.gram(weights, standard)))

    for found, expected in zip(figures(NumpyMatrix), figures(MemoryMatrix), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-11)


def test_a_first_fit_of_a_small_table_compiles_next_to_nothing_and_has_the_later_bits(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=900), "kind": rng.choice(list("abc"), 900)})
    table.assign(y=table.x > rng.logistic(size=900)).to_csv(tmp_path / "table.csv", index=False)
    program = "import descend; print(descend.fit('table.csv', 'y').coef.tobytes().hex())"
    options = {"env": os.environ | {"NUMBA_CACHE_DIR": "cache"}, "cwd": tmp_path}
    first, later = (subprocess.check_output([sys.executable, "-c", program], **options) for _ in range(2))
    assert first == later
    assert len(list(tmp_path.rglob("*.nbc"))) <= 1
