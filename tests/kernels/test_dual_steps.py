"""An epoch of dual steps against a plain loop."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import row_losses, targets
from scipy.special import softmax

from descend.kernels.dual_ascent import NEAR, Duals, Epoch, dual_steps, shuffle
from descend.kernels.panels import PANEL
from descend.kernels.rows import Shrinkage
from descend.losses.named import named_loss

RATE, CONSTANT, THRESHOLD = 0.7, 0.4, 0.1
CLOSE = {"rtol": 1e-9, "atol": 1e-9}


def shrinkage_and_twin(kind, shape, rng):
    gains, lower, upper = rng.random(shape[0]), -rng.random(shape), rng.random(shape)

    def soft(w):
        return np.sign(w) * np.maximum(np.abs(w) - THRESHOLD, 0)

    return {
        "l2": (Shrinkage(None, None, None, None), lambda w: w),
        "l1": (Shrinkage(THRESHOLD, None, None, None), soft),
        "gains": (
            Shrinkage(np.full(shape[0], THRESHOLD), gains, None, None),
            lambda w: (gains * soft(w).T).T,
        ),
        "box": (Shrinkage(THRESHOLD, None, lower, upper), lambda w: np.clip(soft(w), lower, upper)),
    }[kind]


@pytest.mark.parametrize(
    ("matrices", "loss", "kind"),
    [
        ("dense", "squared", "box"),
        ("csr", "logistic", "l2"),
        ("csr", "logistic", "gains"),
        ("csr", "hinge", "l2"),
        ("csr float32 int64", "squared", "l1"),
        ("csr", "multinomial", "gains"),
        ("dense float32", "multinomial", "box"),
    ],
    indirect=["matrices"],
)
def test_an_epoch(matrices, loss, kind):
    rng, term = np.random.default_rng(0), named_loss(loss)
    for matrix, Z in matrices:
        rows, shape = len(Z), (int(rng.choice([2, 8, 11])),) if term.per_class else ()
        y = rng.integers(shape[0], size=rows) if shape else targets(loss, Z, rng)
        weights, offset = rng.random(rows) / 3, rng.normal(size=(rows, *shape))
        old, w = term.derivative(y, offset), rng.normal(size=(Z.shape[1], *shape)) / 3
        duals = Duals(old.copy(), 0 * old, weights * ((Z[:, :-1] ** 2).sum(axis=1) + CONSTANT))
        shrinkage, shrunk = shrinkage_and_twin(kind, w.shape, rng)
        epoch = Epoch((y.astype(float), weights, offset), duals, RATE, CONSTANT, shrinkage)
        order, sums = rng.permutation(rows), w.copy()
        value, gap, _ = dual_steps(matrix.rows, order, term, epoch, sums, np.empty((6, *(shape or (PANEL,)))))

        z, after = np.empty_like(old), np.empty_like(old)
        for i in order:
            z[i], reach = Z[i, :-1] @ shrunk(w)[:-1] + w[-1] + offset[i], RATE * duals.norms[i]
            if shape:  # its equation is solved only roughly
                new, q = duals.u[i], duals.u[i] + (np.arange(shape[0]) == y[i])
                assert q.min() >= 0 and q.sum() == pytest.approx(1)
                assert_allclose(q, softmax(z[i] - reach * (new - old[i])), atol=0.01)
            elif loss == "logistic":  # likewise, to within the derivative's distance from its tangent
                new, after[i] = duals.u[i], z[i] - reach * (duals.u[i] - old[i])
                assert 0 <= -y[i] * new <= 1
                assert abs(new - term.derivative(y[i], after[i])) <= 0.1 * NEAR**2 / 2
            else:
                new = term.dual_step(y[i], z[i], old[i], reach)[0]
                assert_allclose(duals.u[i], new, **CLOSE)
            w += np.multiply.outer(np.append(Z[i, :-1], CONSTANT), RATE * weights[i] * (old[i] - new))
        losses = row_losses(loss, y, z)
        gaps = losses + term.conjugate(y, old) - (old * z).reshape(rows, -1).sum(axis=1)
        assert_allclose(sums, w, **CLOSE)
        assert_allclose(duals.margins, after if loss == "logistic" else z, **CLOSE)
        assert_allclose([value, gap], [weights @ losses, weights @ gaps], **CLOSE)


def test_a_shuffle_makes_every_order_as_likely():
    orders = np.tile(np.arange(4), (4800, 1))
    for order, seed in zip(orders, np.random.default_rng(0).integers(2**63, size=4800), strict=True):
        shuffle(order, int(seed))
    found, counts = np.unique(orders, axis=0, return_counts=True)
    assert (np.sort(found) == np.arange(4)).all() and len(found) == 24
    assert abs(counts - 200).max() < 60
