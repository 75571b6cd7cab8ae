"""How descend.torch.SGD steps: the basis against NumPy, and each rule against a run without it."""

import copy
import math
import statistics

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import mse_loss

from descend.torch import SGD, eigenbasis, sgd, step_size


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def basis_of(gradient, renewals):
    basis = eigenbasis.standard_basis(gradient)
    for _ in range(renewals):
        eigenbasis.observe(basis, gradient, 0.0)
        eigenbasis.renew(basis, torch.zeros_like(gradient), torch.zeros_like(gradient))
    return basis


@pytest.mark.parametrize("columns", [7, 300])
def test_the_basis_converges_to_the_singular_vectors(columns):
    gradient = torch.randn(5, columns, dtype=torch.float64) * 0.5 ** torch.arange(5)[:, None]
    expected = np.eye(5, columns) * np.linalg.svd(gradient.numpy(), compute_uv=False)[:, None]
    rotated = eigenbasis.rotate(basis_of(gradient, 40), gradient.clone())
    assert rotated.abs().numpy() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("live", [0, 1, 2, 16, 300])
def test_a_long_side_is_orthogonal_however_few_inputs_are_alive(live):
    # Uncorrelated inputs, whose eigenvectors are the axes themselves.
    gradient = torch.zeros(300, 300)
    gradient.diagonal()[:live] = 0.1 ** torch.arange(live)
    basis, identity = basis_of(gradient, 40), torch.eye(300)
    turn = eigenbasis.rotate(basis, identity.clone())
    torch.testing.assert_close(turn @ turn.T, identity, rtol=0, atol=1e-5)
    torch.testing.assert_close(eigenbasis.rotate_back(basis, turn), identity, rtol=0, atol=1e-5)


def test_a_renewal_keeps_the_mean_and_the_total_variance():
    gradient, mean, square = torch.randn(5, 7), torch.randn(5, 7), torch.rand(5, 7)
    basis, before, total = eigenbasis.standard_basis(gradient), mean.clone(), square.sum()
    eigenbasis.observe(basis, gradient, 0.0)
    eigenbasis.renew(basis, mean, square)
    torch.testing.assert_close((eigenbasis.rotate_back(basis, mean), square.sum()), (before, total))


def test_a_vector_takes_the_steps_of_a_numpy_twin():
    gradients = np.random.default_rng(0).normal(size=(30, 50))
    weights = nn.Parameter(torch.zeros(50, dtype=torch.float64))
    optimizer, (x, mean, square) = SGD([weights], 30), np.zeros((3, 50))
    for k, gradient in enumerate(gradients, 1):
        weights.grad = torch.tensor(gradient)
        optimizer.step()
        mean, square = 0.9 * mean + 0.1 * gradient, 0.96 * square + 0.04 * gradient**2
        ahead = (0.9 * mean + 0.1 * gradient) / (1 - 0.9 ** (k + 1))
        rate = 0.5 / math.sqrt(30 + 200) * min(k / 3, 1 - (k - 1) / 30)
        x -= rate * ahead / np.sqrt(square / (1 - 0.96**k))
    assert weights.detach().numpy() == pytest.approx(x, abs=1e-6)


def fit(model, X, y, steps, optimizer=None):
    """The loss on all rows, after steps on batches of 32."""
    optimizer = optimizer or SGD(model.parameters(), steps)
    for rows in torch.randint(len(X), (steps, 32), generator=torch.Generator().manual_seed(0)):
        optimizer.zero_grad()
        mse_loss(model(X[rows]), y[rows]).backward()
        optimizer.step()
    return mse_loss(model(X), y).item()


def network(*sizes):
    torch.manual_seed(0)
    layers = [(nn.Linear(*sizes[k : k + 2]), nn.ReLU()) for k in range(len(sizes) - 1)]
    return nn.Sequential(*sum(layers, ())[:-1])


def curved(X):
    return torch.sin(2 * X[:, :1]) + X[:, 1:2] * X[:, 2:3]


@pytest.mark.parametrize("columns", [30, 300])
def test_rotation_helps_on_correlated_inputs(columns, monkeypatch):
    X = torch.randn(2000, columns) + 3 * torch.randn(2000, 3) @ torch.randn(3, columns)
    y = X @ torch.randn(columns, 2) / columns**0.5
    rotated = fit(network(columns, 2), X, y, 200)
    monkeypatch.setattr(eigenbasis, "standard_basis", lambda _: {})
    assert rotated < 0.2 * fit(network(columns, 2), X, y, 200)


def test_it_beats_a_grid_of_adams():
    X = torch.randn(2000, 5)
    losses = []
    for rate in (0.01, 0.03, 0.1):
        model = network(5, 32, 32, 1)
        adam = torch.optim.Adam(model.parameters(), rate)
        scheduler = torch.optim.lr_scheduler.LinearLR(adam, 1.0, 0.0, 300)
        adam.register_step_post_hook(lambda *_, scheduler=scheduler: scheduler.step())
        losses.append(fit(model, X, curved(X), 300, adam))
    assert fit(network(5, 32, 32, 1), X, curved(X), 300) < min(losses)


def test_targets_in_large_units_are_reached(monkeypatch):
    X = torch.randn(2000, 5)
    y = 1e5 * (3 + curved(X))
    assert fit(network(5, 32, 32, 1), X, y, 300) < 0.2 * y.var()
    monkeypatch.setattr(step_size, "GROWTH", 0.0)
    assert fit(network(5, 32, 32, 1), X, y, 300) > y.var()


def test_a_linear_model_reaches_large_weights_that_the_intercept_hides():
    X = torch.randn(2000, 20)
    y = 1e4 * (30 + X @ torch.randn(20, 1))
    model = network(20, 1)
    optimizer = SGD([{"params": model[0].weight}, {"params": model[0].bias}], 600)
    assert fit(model, X, y, 600, optimizer) < 0.01 * y.var()


def test_targets_in_small_units_are_reached(monkeypatch):
    X = torch.randn(2000, 5)
    y = 1e-3 * curved(X)
    loss = fit(network(5, 32, 32, 1), X, y, 400)
    monkeypatch.setattr(sgd, "SQUARE_DECAY", 0.999)
    assert loss < 0.5 * fit(network(5, 32, 32, 1), X, y, 400)


@pytest.mark.parametrize(("lr", "bound", "most"), [(0.0, math.inf, 0.5), (1.0, 0.1, 10.0)])
def test_the_radius_stops_growing_where_weights_cannot_move(lr, bound, most):
    weights = nn.Parameter(torch.zeros(()))
    optimizer = SGD([weights], 200, lr=lr)
    for _ in range(200):
        weights.grad = torch.ones(())
        optimizer.step()
        weights.data.clamp_(min=-bound)
    assert optimizer.state[weights]["radius"] == pytest.approx(most)


def test_the_radius_follows_a_solution_that_moves_away():
    weights = nn.Parameter(torch.zeros(()))
    optimizer = SGD([weights], 700)
    for step in range(700):
        weights.grad = (weights.detach() - (0.1 if step < 100 else 30)).sign()
        optimizer.step()
    # Without growth, all steps together are 6 long.
    assert weights.item() == pytest.approx(30, rel=0.01)


@pytest.mark.parametrize("shape", [(1, 50), (2, 2), (3, 8), (10, 64), (64, 10), (8, 4, 3, 3), (200, 1100)])
def test_no_initialisation_looks_trained(shape):
    initialisers = [
        nn.init.normal_,
        nn.init.uniform_,
        nn.init.orthogonal_,
        nn.init.zeros_,
        lambda weights: nn.init.constant_(weights, 0.1),
        lambda weights: weights.normal_().mul_(torch.rand(shape) < 0.5),
    ]
    assert not any(
        step_size.looks_trained(each(torch.empty(shape))) for each in initialisers for _ in range(5)
    )


def test_fine_tuning_keeps_what_a_network_knows(monkeypatch):
    def loss_after_fine_tuning(model, X):
        # The new rows all lie in one corner.
        corner = X[(X[:, :3] > 0).all(dim=1)]
        fit(model, corner, curved(corner) + 0.1, 40)
        return mse_loss(model(X), curved(X)).item()

    ratios = []
    for _ in range(6):  # one run's ratio lies anywhere from 0.3 to 1.1
        X, model = torch.randn(2000, 5), network(5, *[48] * 6, 1)
        fit(model, X, curved(X), 200)
        careful = loss_after_fine_tuning(copy.deepcopy(model), X)
        with monkeypatch.context() as patch:
            patch.setattr(step_size, "TRAINED_EXCESS", math.inf)
            ratios.append(careful / loss_after_fine_tuning(model, X))
    assert statistics.geometric_mean(ratios) < 0.9


@pytest.mark.parametrize(
    ("shape", "radius"),
    [((10, 64), 4 / 8), ((1600, 8), 4 / 20), ((1536, 1600), 4 / 40 / 2), ((1600, 1), 0.5)],
)
def test_the_radius_of_zeros_goes_by_their_shape(shape, radius):
    assert step_size.first_radii([torch.zeros(shape)], [])[0] == pytest.approx(radius)


def test_a_new_head_on_a_trained_body_gets_a_whole_radius():
    body = [torch.randn(32, 2) @ torch.randn(2, 32) for _ in range(4)]
    head, bias = torch.randn(4, 32), torch.zeros(32)
    *inner, outer, offset = step_size.first_radii([*body, head, bias], [])
    assert outer == pytest.approx(5 * head.square().mean().sqrt())
    assert inner[0] == pytest.approx(5 * body[0].square().mean().sqrt() / 8)
    # Frozen layers show that the biases are trained too.
    assert offset == step_size.first_radii([bias], body)[0] == 0.5 / 8


@pytest.mark.parametrize(
    ("constant", "off", "sizes", "steps"),
    [
        ("SHALLOW", math.inf, (5, *[24] * 11, 1), 100),
        ("CURVATURE_STEPS", 0, (5, 64, 64, 64, 1), 15),
    ],
)
def test_a_run_is_worse_without(constant, off, sizes, steps, monkeypatch):
    X = torch.randn(2000, 5)
    loss = fit(network(*sizes), X, curved(X), steps)
    monkeypatch.setattr(step_size, constant, off)
    assert loss < 0.9 * fit(network(*sizes), X, curved(X), steps)
