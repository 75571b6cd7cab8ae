"""A wider problem of the same kind takes no more passes."""

import numpy as np

import descend


def free_least_squares(columns):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(8000, columns))
    X += 3 * X[:, :1]
    y = X @ rng.normal(size=columns) + rng.normal(size=len(X))
    return descend.minimize(descend.LinearProblem(X, y, loss="squared"))


def test_free_least_squares_shares_one_gram_matrix_with_its_proof():
    narrow, wide = free_least_squares(60), free_least_squares(600)
    assert (narrow.status, wide.status) == ("certified", "certified")
    assert wide.passes <= narrow.passes + 1  # a sampled Hessian takes several times as many
