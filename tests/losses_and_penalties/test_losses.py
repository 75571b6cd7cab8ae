"""Losses against their definitions, finite differences and the Fenchel-Young inequality."""

from decimal import Decimal, localcontext

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import ALL_LOSSES as LOSSES
from oracle import row_losses, targets
from scipy.optimize import brentq

from descend.losses.named import named_loss

ROWS = 400
KINKED = ["hinge", "quantile:0.3"]


def sample(loss):
    rng = np.random.default_rng(0)
    z, other = 3 * rng.normal(size=(2, ROWS, 3) if loss == "multinomial" else (2, ROWS))
    return named_loss(loss), targets(loss, rng.normal(size=(ROWS, 2)), rng), z, other


def by_row(array):
    return array.reshape(ROWS, -1).sum(axis=1)


def in_domain(term, y, u):
    return np.allclose(term.into_domain(y, u), u, rtol=0, atol=1e-15)


def check_derivatives(term, y, z, direction):
    ahead, behind = z + 1e-6 * direction, z - 1e-6 * direction
    slope = (term.value(y, ahead) - term.value(y, behind)) / 2e-6
    bend = (term.derivative(y, ahead) - term.derivative(y, behind)) / 2e-6
    assert_allclose(by_row(term.derivative(y, z) * direction), slope, rtol=1e-6, atol=1e-7)
    assert_allclose(term.second_derivative(y, z, direction), bend, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("loss", LOSSES)
def test_value_and_derivatives(loss):
    term, y, z, direction = sample(loss)
    assert_allclose(term.value(y, z), row_losses(loss, y, z), rtol=1e-12, atol=1e-13)
    check_derivatives(term, y, z, direction)
    assert 0 <= term.curvature(y, z).min() <= term.curvature(y, z).max() <= (term.curvature_bound or np.inf)
    assert named_loss(term.spec) == term


@pytest.mark.parametrize("loss", LOSSES)
def test_fenchel_young_is_an_equality_at_the_derivative_and_holds_elsewhere(loss):
    term, y, z, other = sample(loss)

    def gap(u):
        return term.value(y, z) + term.conjugate(y, u) - by_row(u * z)

    assert_allclose(gap(term.derivative(y, z)), 0, atol=1e-9)
    assert in_domain(term, y, term.derivative(y, z))
    for u in (term.derivative(y, other), term.into_domain(y, other - other.mean(-1, keepdims=True)), 0 * z):
        assert gap(u).min() >= -1e-12


@pytest.mark.parametrize("loss", LOSSES)
def test_balancing_gives_a_zero_sum_within_the_domain(loss):
    term, y, z, _ = sample(loss)
    weights = np.random.default_rng(1).dirichlet(np.ones(ROWS))
    for u in (term.derivative(y, z + 2), term.derivative(y, z - 2), 0 * z):
        balanced = term.balanced(y, u, term.balance_totals(y, u, weights))
        assert_allclose(weights @ balanced, 0, atol=1e-13)
        assert_allclose(term.into_domain(y, balanced), balanced, atol=1e-15)


@pytest.mark.parametrize("loss", KINKED)
@pytest.mark.parametrize("width", [1.0, 1e-2])
def test_a_smoothed_kink_leaves_a_gap_of_at_most_its_width(loss, width):
    term, y, z, direction = sample(loss)
    check_derivatives(term.smoothed(width), y, z, direction)
    u = term.smoothed(width).derivative(y, z)
    assert in_domain(term, y, u)
    assert (term.value(y, z) + term.conjugate(y, u) - u * z).max() <= width


@pytest.mark.parametrize("loss", [loss for loss in LOSSES if loss != "multinomial"])
@pytest.mark.parametrize("reach", [1e-3, 1.0, 1e3])
@np.errstate(over="ignore", invalid="ignore")
def test_a_dual_step_goes_most_of_the_way_to_the_best_u(loss, reach):
    term, targets, margins, others = sample(loss)
    for y, z, other in zip(targets[:40], margins, others, strict=False):
        u = float(term.derivative(y, other))
        root = brentq(
            lambda m, y, z, u: (
                m - z + reach * (term.derivative(y, np.clip(m, -99, 99) if term.link == "log" else m) - u)
            ),
            -1e9,
            1e9,
            (y, z, u),
            maxiter=500,
        )
        best, new = u + (z - root) / reach, term.dual_step(y, z, u, reach)[0]
        if np.isnan(new):
            new = term.safeguarded_dual_step(y, z, u, reach)[0]
        assert abs(new - best) <= 0.1 * abs(u - best) + 1e-8
        assert in_domain(term, y, new)


def test_margins_of_900_give_finite_losses():
    z = np.array([900.0, -900.0])
    assert_allclose(named_loss("logistic").value(np.ones(2), z), [0, 900])
    assert_allclose(named_loss("logistic").derivative(np.ones(2), z), [0, -1])
    assert_allclose(named_loss("multinomial").value(np.zeros(2), np.array([z, -z])), [0, 1800])


@pytest.mark.parametrize("y", [1e-9, 3.0, 1e12])
@pytest.mark.parametrize("excess", [-0.9, -1e-6, 1e-6, 0.4, 50])
def test_poisson_keeps_its_digits_at_any_count(y, excess):
    term, z, u = named_loss("poisson"), np.log(y * (1 + excess)), y * excess
    Y, Z, U = map(Decimal, (y, z, u))
    rounding = 1e-15 * term.term_size(y, u)
    assert abs(term.value(y, z) - float(Z.exp() - Y - Y * (Z - Y.ln()))) <= rounding
    assert abs(term.conjugate(y, u) - float((Y + U) * (Y + U).ln() - Y * Y.ln() - U)) <= rounding


@pytest.mark.parametrize("alpha", [1e-12, 1e-4, 0.7, 1e4])
@pytest.mark.parametrize("y", [1e-9, 3.0, 1e12])
def test_the_negative_binomial_keeps_its_digits_at_any_count_and_dispersion(alpha, y):
    term, Y = named_loss(f"negative_binomial:{alpha}"), Decimal(y)
    for z in np.log(y * (1 + np.array([-0.9, -1e-6, 1e-6, 0.4, 50]))):
        u = float(term.derivative(y, z))
        with localcontext(prec=80):
            K, Z, U = 1 / Decimal(alpha), Decimal(z), Decimal(u)
            value = Y * (Y.ln() - Z) - (Y + K) * ((Y + K) / (Z.exp() + K)).ln()
            conjugate = (Y + U) * (Y + U).ln() - Y * Y.ln() + (K - U) * (1 - U / K).ln()
        rounding = 1e-15 * term.term_size(y, u)
        assert abs(term.value(y, z) - float(value)) <= rounding + 1e-31 * (y + 1 / alpha)
        assert abs(term.conjugate(y, u) - float(conjugate)) <= rounding


@pytest.mark.parametrize("power", [1.001, 1.1, 1.5, 1.9, 1.999])
@pytest.mark.parametrize("y", [0.0, 1e-6, 3.0, 1e9])
def test_tweedies_conjugate_is_tight_and_never_too_small(power, y):
    term, z = named_loss(f"tweedie:{power}"), np.log(y or 1.0) + np.linspace(-12, 12, 97)
    y = np.full(len(z), y)
    u = term.derivative(y, z)
    excess = (term.value(y, z) + term.conjugate(y, u) - u * z) / (term.term_size(y, u) + abs(u * z))
    assert -1e-14 <= excess.min() <= excess.max() <= (1e-13 if 1.05 < power < 1.95 else 1e-9)


@pytest.mark.parametrize("loss", LOSSES)
@np.errstate(divide="ignore", invalid="ignore")
def test_a_move_within_the_slack_stays_in_the_domain_and_below_its_slopes(loss):
    term, y, z, other = sample(loss)
    u = 0.9 * term.derivative(y, z)
    slack = term.slack(y, u, 1.0)
    move = term.move_within(slack, np.tanh(other) / 4)
    assert move.any() and in_domain(term, y, u + 2 * move)
    rise = term.conjugate(y, u + move) - term.conjugate(y, u) - by_row(move * other)
    assert (rise <= by_row(abs(move) * term.gap_slopes(y, other, u, slack)) + 1e-12).all()
