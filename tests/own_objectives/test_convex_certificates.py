"""Certificates from convexity alone. DESCEND_PROBLEMS sets how many random problems meet CVXPY."""

import itertools
import os
import warnings

import numpy as np
import pytest
from scipy.special import expit

import descend
from descend import Ball, Box, Function, L1Ball, Penalty, Simplex, minimize

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
LOSSES = ("squares", "logistic", "linear", "deviations", "hinge", "largest")
SETS = ("box", "ball", "l1 ball", "simplex", "capped", "rows", "radius", "orthant", "projection", "penalty")
KINDS = list(itertools.product(SETS, LOSSES))
COUNT = int(os.environ.get("DESCEND_PROBLEMS", len(KINDS)))


def loss_of(name, cp):
    """Of residuals r: the value with its slopes, and the same for CVXPY."""
    return {
        "squares": (lambda r: (r @ r, 2 * r), cp.sum_squares),
        "logistic": (lambda r: (np.logaddexp(0, r).sum(), expit(r)), lambda r: cp.sum(cp.logistic(r))),
        "linear": (lambda r: (r.sum(), 1 + 0 * r), cp.sum),
        "deviations": (lambda r: (abs(r).sum(), np.sign(r)), cp.norm1),
        "hinge": (lambda r: (r.clip(0).sum(), (r > 0).astype(r.dtype)), lambda r: cp.sum(cp.pos(r))),
        "largest": (lambda r: (r.max(), (np.arange(len(r)) == r.argmax()).astype(r.dtype)), cp.max),
    }[name]


def set_of(name, v, rng, cp):
    """The constraint, and CVXPY's."""
    size, lower, cap = 10 ** rng.uniform(-1, 1.5), rng.uniform(-2, 0.5, v.shape), rng.uniform(0.5, 1, v.shape)
    caps, axis = cap * 2 / v.size, rng.integers(2)
    return {
        "box": (Box(lower, lower + size), [v >= lower, v <= lower + size]),
        "ball": (Ball(size), [cp.norm(v, "fro") <= size]),
        "l1 ball": (L1Ball(size), [cp.sum(cp.abs(v)) <= size]),
        "simplex": (Simplex(), [v >= 0, cp.sum(v) == 1]),
        "capped": (Simplex(upper=caps), [v >= 0, v <= caps, cp.sum(v) == 1]),
        "rows": (Simplex(axis, cap), [v >= 0, v <= cap, cp.sum(v, axis=axis) == 1]),
        "orthant": (Box(0), [v >= 0]),
        "projection": (lambda x: np.maximum(x, lower), [v >= lower]),
    }.get(name, (None, []))


# The two further seeds are a linear objective that zigzags, and a kink in float32 that looks concave.
@pytest.mark.parametrize("seed", sorted({*range(COUNT), 872, 1617}))
def test_no_bound_is_above_cvxpys_point(seed, record_property):
    cp, rng = pytest.importorskip("cvxpy"), np.random.default_rng(seed)
    (kind, name), v = KINDS[seed % len(KINDS)], cp.Variable((2, int(rng.integers(2, 5))))
    (loss, cp_loss), (constraint, conditions) = loss_of(name, cp), set_of(kind, v, rng, cp)
    units = 10 ** rng.uniform(-1.5, 1.5, v.size) if rng.random() < 0.3 else 1
    A, b = rng.normal(size=(25, v.size)) * units, 2 * rng.normal(size=25)
    scale, shift = 10.0 ** rng.choice([-6, 0, 0, 6]), rng.choice([0, 0, -100, 1e4])
    dtype = np.float32 if rng.random() < 0.1 else np.float64
    A, b, bounded = A.astype(dtype), b.astype(dtype), SETS.index(kind) < SETS.index("radius")
    ridge = 0.0 if bounded else 0.01  # so that a minimiser exists
    l1 = [0.0, 0.5, 3 * rng.random(v.shape) * (rng.random(v.shape) < 0.7)][rng.integers(3)]
    l1 = 0.0 if kind == "projection" else l1

    def both(x, dtype=dtype):
        x = x.ravel().astype(dtype)
        value, slopes = loss(A @ x - b)
        return dtype(scale * (value + ridge * x @ x + shift)), scale * (slopes @ A + 2 * ridge * x).reshape(
            v.shape
        )

    goal = cp_loss(A @ cp.vec(v, "C") - b) + ridge * cp.sum_squares(v) + cp.sum(cp.multiply(l1, cp.abs(v)))
    with warnings.catch_warnings(action="ignore"):
        cp.Problem(cp.Minimize(goal), conditions).solve("CLARABEL", tol_gap_abs=1e-11, tol_gap_rel=1e-11)
    theirs = getattr(constraint, "project", constraint or np.copy)(v.value)
    assert theirs == pytest.approx(v.value, abs=1e-4)
    reached = both(theirs, np.float64)[0] + scale * np.sum(l1 * abs(theirs))

    x0, terms = rng.normal(size=v.shape), {"l1": scale * l1, "constraint": constraint}
    if kind == "penalty":
        shrink = lambda x, step: np.sign(x) * np.maximum(abs(x) - step * scale * l1, 0)  # noqa: E731
        terms = {"penalty": Penalty(lambda x: scale * np.sum(l1 * abs(x)), shrink)}
    if not bounded:
        terms["radius"] = np.linalg.norm(x0 - theirs) * rng.choice([1.01, 10])
    method, tol = rng.choice(["auto", "auto", "auto", "gd"]), rng.choice([1e-3, 1e-6, 1e-6, 1e-10])
    result = minimize(Function(both, True, convex=True, **terms), method, x0=x0, tol=tol, max_passes=250)
    record_property("run", f"{kind},{name},{method},{tol},{dtype.__name__},{result.status}")

    bounds = result.history["objective"] - result.history["gap"]
    assert result.certificate.lower_bound <= reached
    assert not (bounds > reached + 1e-15 * abs(result.history["objective"])).any()  # the subtraction rounds
    v.value = result.x
    assert all(np.max(condition.violation()) < 1e-11 for condition in conditions)
    if name in LOSSES[:3] and method == "auto" and bounded and tol > 1e-10 and dtype is np.float64:
        assert result.status == "certified"


RNG = np.random.default_rng(0)
A, B = RNG.normal(size=(80, 6)), RNG.normal(size=80)


def deviations(x):
    return abs(A @ x - B).mean(), np.sign(A @ x - B) @ A / 80


def squares(x):
    return np.mean((A @ x - B) ** 2), (A @ x - B) @ A / 40


@pytest.mark.parametrize(
    "terms",
    [
        *({"constraint": c} for c in (Box(-0.1, 1), Ball(0.1), L1Ball(0.2), Simplex(), Simplex(upper=0.2))),
        {"radius": 5},
        {"radius": 5, "l1": 0.05},
        {"radius": 5, "constraint": Box(0)},
    ],
)
def test_a_kink_is_certified(terms):
    assert minimize(Function(deviations, True, convex=True, **terms), x0=np.ones(6)).status == "certified"


@pytest.mark.parametrize("constraint", [Simplex(), Ball(0.1), L1Ball(0.1)])
def test_rounding_on_the_boundary_leaves_a_tight_tol_within_reach(constraint):
    problem = Function(squares, True, convex=True, constraint=constraint)
    assert minimize(problem, x0=np.ones(6), tol=1e-12).status == "certified"


@pytest.mark.parametrize("rounded", [np.float32, np.float16, lambda g: np.float32(g).astype(float)])
@pytest.mark.parametrize("seed", range(4))
def test_a_rounded_gradient_is_allowed_for_beside_an_exact_value(seed, rounded):
    costs, known = np.random.default_rng(seed).normal(size=5), {"convex": True, "constraint": Box(-1, 1)}
    problem = Function(lambda x: costs @ x, lambda x: rounded(costs), **known)
    assert descend.certify(problem, np.full(5, 0.1)).lower_bound <= -abs(costs).sum()
    problem = Function(lambda p: costs @ p["w"], lambda p: {"w": np.float32(costs)}, **known)
    assert descend.certify(problem, {"w": np.full(5, 0.1)}).lower_bound <= -abs(costs).sum()


def test_a_gradient_of_whole_numbers_is_not_taken_for_float32():
    costs = np.array([3.0, -700, 1])
    problem = Function(lambda x: costs @ x + 0.1, lambda x: costs, convex=True, constraint=Box(-1, 1))
    assert minimize(problem, x0=np.zeros(3), tol=1e-12).status == "certified"


def test_an_l1_that_shuts_a_variable_out_casts_no_doubt_on_convexity():
    problem = Function(squares, True, convex=True, l1=[1e20, 0, 0, 0, 0, 0], constraint=Ball(9))
    assert minimize(problem, x0=np.zeros(6)).status == "certified"


def test_a_small_modulus_does_not_cost_the_certificate_of_the_set():
    def ridged(x):
        return deviations(x)[0] + 1e-9 * x @ x, deviations(x)[1] + 2e-9 * x

    problem = Function(ridged, True, convex=True, strong_convexity=2e-9, constraint=Simplex())
    assert minimize(problem, x0=np.ones(6), max_passes=200).status == "certified"


def test_a_loose_term_smoothness_does_not_slow_the_steps_that_adapt():
    def both(x, rows):
        residuals = A[rows] @ x - B[rows]
        return np.mean(residuals**2), 2 * residuals @ A[rows] / len(rows)

    plain, declared = (
        minimize(
            descend.FiniteSum(both, True, 80, **known), descend.SVRG(), x0=np.ones(6), max_passes=9, seed=0
        )
        for known in ({}, {"term_smoothness": 1e6})
    )
    assert declared.objective <= plain.objective


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(
    "known",
    [
        {"convex": True, "constraint": Box(0, 5)},
        {"convex": True, "constraint": Ball(5)},
        {"convex": True, "radius": 5, "l1": 1e-4},
        {"strong_convexity": 0.01},
    ],
)
def test_autograds_wrong_slope_at_zero_proves_nothing(seed, known):
    """The stable form of the logistic loss is smooth, but the chain rule gives it no slope at 0."""
    torch = pytest.importorskip("torch")
    rows = torch.tensor(np.random.default_rng(seed).normal(0.1, 1, (30, 8)))

    def value(x):
        return ((-rows @ x).relu() + (-(rows @ x).abs()).exp().log1p()).mean() + 0.005 * x @ x

    with pytest.warns(UserWarning, match="where relu or abs meets"):
        assert minimize(Function(value, **known), x0=0 * rows[0]).certificate is None


def test_an_empty_l1_is_refused():
    with pytest.raises(ValueError, match="l1 is empty"):
        minimize(Function(squares, True, l1=[]), x0=np.ones(6))


def test_a_set_too_wide_for_a_proof_still_ends_well():
    result = minimize(Function(squares, True, convex=True, constraint=Box(-1e30, 1e30)), x0=np.ones(6))
    assert (result.status, result.passes < 100) == ("stationary", True)


def test_a_minimum_of_zero_is_certified():
    problem = Function(lambda x: (np.sum((x - 0.3) ** 4), 4 * (x - 0.3) ** 3), True, convex=True, radius=9)
    result = minimize(problem, x0=[1, 2], max_passes=80)
    assert (result.status, result.objective < 1e-9) == ("certified", True)


@pytest.mark.parametrize("x0", [[0.0, 0.0], [0.2, 0.1]], ids=["at a maximum", "beside it"])
def test_a_false_convex_is_withdrawn(x0):
    problem = Function(lambda x: (np.cos(x).sum(), -np.sin(x)), True, convex=True, constraint=Box(-4, 4))
    with pytest.warns(UserWarning, match="contradict convex"):
        assert minimize(problem, x0=x0).certificate is None


@pytest.mark.parametrize("terms", [{}, {"l1": 0.01}, {"constraint": Box(0)}])
@pytest.mark.parametrize("radius", [1e-9, 0.5])
def test_a_false_radius_is_withdrawn_from_that_run_alone(radius, terms):
    problem = Function(squares, True, convex=True, radius=radius, **terms)
    with pytest.warns(UserWarning, match="contradict radius"):
        result = minimize(problem, x0=np.ones(6))
    assert (result.status, result.certificate) == ("stationary", None)
    assert radius < 0.5 or minimize(problem, x0=result.x + 0.01).status == "certified"


def test_differences_and_random_values_are_never_certified():
    noise = np.random.default_rng(0)
    for functions in (
        [lambda x: squares(x)[0]],
        [lambda x: (squares(x)[0] + noise.normal(0, 0.01), squares(x)[1]), True],
    ):
        problem = Function(*functions, convex=True, constraint=Simplex())
        assert minimize(problem, x0=np.ones(6), max_passes=40).certificate is None


def test_certify_knows_a_set_but_no_start_for_a_radius():
    x = np.full(6, 1 / 6)
    gap = descend.certify(Function(squares, True, convex=True, constraint=Simplex()), x).gap
    assert gap == pytest.approx(squares(x)[1] @ x - squares(x)[1].min())
    assert descend.certify(Function(squares, True, convex=True, radius=1), x).gap == np.inf


@pytest.mark.parametrize("declared", [{"gradient_bound": 3}, {"gradient_bound": 3, "radius": 100}])
def test_a_true_declaration_costs_no_accuracy(declared):
    best = 2 * minimize(descend.LinearProblem(A, B, "quantile:0.5", intercept=False), tol=1e-9).objective
    problem = Function(deviations, True, convex=True, **declared)
    assert minimize(problem, x0=np.ones(6)).objective == pytest.approx(best, rel=1e-6)
    assert minimize(problem, "gd", x0=np.ones(6), max_passes=9).guarantee or "radius" not in declared
