"""Projections, proxes and conjugates against CVXPY."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import conditions

from descend import Ball, Box, L1Ball, Simplex
from descend.penalties.elastic_net import ElasticNet
from descend.penalties.penalty import UNCONSTRAINED

BOUNDED = [Box(-0.2, 0.3), Box([0, -1, 0.5, -2], [1, -0.5, 0.5, 3]), Ball(0.5), L1Ball(0.8), Simplex()]
OPEN = [UNCONSTRAINED, Box(0, None), Box([0.1, -np.inf, -1, -np.inf], [np.inf, 0, 1, np.inf])]
POINTS = [scale * np.random.default_rng(0).normal(size=4) for scale in (0.05, -1, 8)]


def maximum(v, l2, l1, constraint):
    """The largest v.w - penalty(w), and where it is."""
    w = cp.Variable(len(v))
    gain = v @ w - l1 * cp.norm1(w) - l2 / 2 * cp.sum_squares(w)
    return cp.Problem(cp.Maximize(gain), conditions(constraint, w)).solve(cp.CLARABEL), w.value


@pytest.mark.parametrize("constraint", BOUNDED + OPEN, ids=str)
@pytest.mark.parametrize("l1", [0.0, 0.3])
def test_prox_and_conjugate_with_l2(constraint, l1):
    penalty = ElasticNet(0.5, l1, constraint)
    for v in POINTS:
        value, w = maximum(v, 0.5, l1, constraint)
        assert penalty.conjugate(v) == pytest.approx(value, abs=1e-6)
        assert_allclose(penalty.prox(v / 0.5, 1 / 0.5), w, atol=1e-3)


@pytest.mark.parametrize("constraint", BOUNDED + OPEN, ids=str)
@pytest.mark.parametrize("l1", [0.0, 0.3])
def test_the_conjugate_without_l2_is_finite_up_to_the_dual_scale(constraint, l1):
    penalty = ElasticNet(0.0, l1, constraint)
    for v in POINTS:
        scale = penalty.dual_scale(v)
        assert penalty.conjugate(scale * v) == pytest.approx(
            maximum(scale * v, 0, l1, constraint)[0], abs=1e-6
        )
        assert scale == 1 or penalty.conjugate((scale + 1e-9) * v) == np.inf


@pytest.mark.parametrize("constraint", BOUNDED, ids=str)
@pytest.mark.parametrize("distance", [1e-300, 1, 1e9, 1e17, 1e100])
def test_a_projection_lands_in_the_set_from_any_distance(constraint, distance):
    for v in (*POINTS, np.ones(4)):
        w = constraint.project(distance * v)
        assert constraint.contains(w) and np.linalg.norm(w) <= constraint.size((4,)) * (1 + 1e-12)
    assert not constraint.contains(np.full(4, 2.0))
