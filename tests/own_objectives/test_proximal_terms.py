"""l1 and a user's Penalty, against the same problems as linear ones."""

import numpy as np
import pytest

import descend
from descend import GD, Function, Penalty, minimize

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
RNG = np.random.default_rng(0)
A = RNG.normal(size=(60, 6))
B = A[:, :2] @ [1, -2] + RNG.normal(size=60)
START = np.zeros(6)


def both(x):
    errors = A @ x - B
    return errors @ errors / 120 + 0.05 * x @ x, A.T @ errors / 60 + 0.1 * x


def linear(**terms):
    return minimize(descend.LinearProblem(A, B, "squared", l2=0.1, intercept=False, **terms), tol=1e-12)


def shrink_pairs(x, step):
    norms = np.linalg.norm(x.reshape(3, 2), axis=1).repeat(2)
    return x * np.maximum(1 - 0.3 * 2**0.5 * step / np.maximum(norms, 1e-300), 0)


PAIRS = Penalty(lambda x: 0.3 * 2**0.5 * np.linalg.norm(x.reshape(3, 2), axis=1).sum(), shrink_pairs)
SETS = [descend.Box(-1, 0.5), descend.Ball(1), descend.L1Ball(1), descend.Simplex()]
TERMS = [
    ({"l1": 0.3}, {"l1": 0.3}),
    ({"penalty": PAIRS}, {"l1": 0.3, "groups": np.arange(6) // 2}),
    *(({"l1": 0.3, "constraint": constraint},) * 2 for constraint in SETS),
]


@pytest.mark.parametrize("method", ["auto", GD(), GD(momentum=True)])
@pytest.mark.parametrize("known", [{}, {"strong_convexity": 0.1}, {"strong_convexity": 0.1, "smoothness": 3}])
@pytest.mark.parametrize(("own", "built_in"), TERMS)
def test_it_agrees_with_the_linear_problem(own, built_in, known, method):
    best = linear(**built_in)
    result = minimize(Function(both, True, **own, **known), method, x0=START, tol=1e-8)
    assert result.status == ("certified" if known else "stationary")
    assert result.objective == pytest.approx(best.objective, rel=1e-7)
    assert ((result.x == 0) == (best.x == 0)).all()
    errors = result.history["objective"] - best.objective
    assert not (errors > np.fmin(result.history["gap"], result.history["bound"]) + 1e-14).any()


def test_a_penalty_moves_a_start_at_which_the_gradient_is_zero():
    problem = Function(lambda x: (np.sum((x - 1) ** 2) / 2, x - 1), True, l1=0.25)
    assert minimize(problem, x0=np.ones(2)).x == pytest.approx(0.75, abs=1e-5)


def test_a_penalty_gets_the_structure_of_x0():
    def prox(p, step):
        assert step > 0
        return p | {"w": np.sign(p["w"]) * np.maximum(abs(p["w"]) - step, 0)}

    penalty = Penalty(lambda p: abs(p["w"]).sum(), prox)
    problem = Function(lambda p: np.sum((p["w"] - [0.5, 3]) ** 2) / 2 + (p["b"] - 1) ** 2, penalty=penalty)
    found = minimize(problem, x0={"w": np.zeros(2), "b": 0.0}).x
    assert [*found["w"], found["b"]] == pytest.approx([0, 2, 1], abs=1e-4)


def test_l1_beside_a_kink_is_certified_by_several_subgradients():
    centre = np.array([2.0, -1.0, 0.0])
    problem = Function(
        lambda x: (abs(x - centre).sum() + 0.05 * x @ x, np.sign(x - centre) + 0.1 * x),
        True,
        l1=0.2,
        strong_convexity=0.1,
    )
    result = minimize(problem, x0=np.ones(3), tol=1e-4)
    assert result.status == "certified"
    assert result.certificate.lower_bound <= problem.value(centre)


@pytest.mark.parametrize("factor", [0, 0.5, 2])
def test_a_prox_of_another_penalty_never_certifies(factor):
    wrong = Penalty(PAIRS.value, lambda x, step: shrink_pairs(x, factor * step))
    with pytest.warns(UserWarning, match="prox does not match"):
        result = minimize(Function(both, True, penalty=wrong, strong_convexity=0.1), x0=START)
    assert result.certificate is None


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: Function(both, True, l1=-1), "l1"),
        (lambda: Function(both, True, penalty=abs), "must be a Penalty"),
        (lambda: Penalty(abs, 3), "prox must be a function"),
        (lambda: Function(both, True, l1=1, penalty=PAIRS), "l1 and penalty cannot be combined"),
        (lambda: Function(both, True, penalty=PAIRS, constraint=SETS[0]), "write them as one Penalty"),
        (lambda: minimize(Function(both, True, penalty=PAIRS), "lbfgs", x0=START), "use GD or auto"),
    ],
)
def test_bad_terms_are_named(build, words):
    with pytest.raises((ValueError, TypeError), match=words):
        build()


def test_an_indicator_that_rejects_its_own_proxs_rounding_does_not_end_the_run():
    ball = Penalty(lambda x: 0.0 if x @ x <= 1 else np.inf, lambda x, step: x / max(np.linalg.norm(x), 1))
    result = minimize(Function(both, True, penalty=ball), x0=START)
    assert result.objective == pytest.approx(linear(constraint=descend.Ball(1)).objective, rel=1e-4)
