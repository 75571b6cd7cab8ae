import math

import numpy as np
import pytest
from scipy.optimize import rosen, rosen_der

import descend
from descend import GD, Expectation, FiniteSum, Function, minimize

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
CURVATURES, CENTRE = np.array([0.1, 1.0, 4.0]), np.array([2.0, -1.0, 0.5])
START = np.zeros(3)


def value(x):
    return CURVATURES @ (x - CENTRE) ** 2 / 2


def gradient(x):
    return CURVATURES * (x - CENTRE)


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_without_constants_it_needs_no_tuning_and_is_never_certified(scale):
    result = minimize(Function(lambda x: scale * value(x), lambda x: scale * gradient(x)), x0=START)
    assert (result.status, result.certificate, result.guarantee) == ("stationary", None, None)
    assert result.x == pytest.approx(CENTRE, abs=1e-4)
    assert result.passes < 300
    assert "no guarantee: " in str(result)


def test_momentum_crosses_rosenbrocks_valley():
    result = minimize(Function(rosen, rosen_der), GD(momentum=True), x0=[-1.2, 1], max_passes=3000)
    assert result.status == "stationary"
    assert result.x == pytest.approx([1, 1], abs=2e-3)


@pytest.mark.parametrize("momentum", [False, True])
def test_backtracking_keeps_inside_the_domain(momentum):
    problem = Function(lambda x: np.sum(100 * x - np.log(x)), lambda x: 100 - 1 / x)
    assert minimize(problem, GD(momentum=momentum), x0=[3.0, 1.0]).x == pytest.approx(0.01, rel=1e-4)


def test_a_kink_hands_over_to_subgradient_steps():
    rng = np.random.default_rng(0)
    A, best = rng.normal(size=(30, 5)), rng.normal(size=5)
    problem = Function(lambda x: np.abs(A @ (x - best)).sum(), lambda x: A.T @ np.sign(A @ (x - best)))
    result = minimize(problem, x0=np.zeros(5))
    assert result.method.step == "level"
    assert result.x == pytest.approx(best, abs=1e-5)


@pytest.mark.parametrize("constraint", [None, descend.Box(-1, 0.25)])
def test_the_gap_at_a_kink_is_close_to_the_true_error(constraint):
    problem = Function(
        lambda x: np.abs(x - CENTRE).sum() + 0.05 * x @ x,
        lambda x: np.sign(x - CENTRE) + 0.1 * x,
        strong_convexity=0.1,
        constraint=constraint,
    )
    optimum = problem.value(problem.prox(CENTRE, 0))  # the kinks outweigh the parabola
    result = minimize(problem, x0=START, tol=1e-4)
    assert result.status == "certified"
    assert optimum - 1e-4 < result.certificate.lower_bound <= optimum


def test_leaping_across_a_kink_is_not_taken_for_rounding():
    problem = Function(lambda x: np.abs(x - [1, 2]).sum(), lambda x: np.sign(x - [1, 2]))
    assert minimize(problem, x0=[0, 0]).objective < 1e-8


@pytest.mark.parametrize(
    ("problem", "name"),
    [
        (Function(value, gradient), "lbfgs"),
        (FiniteSum(lambda x, rows: value(x), lambda x, rows: gradient(x), 10), "lbfgs"),
        (Expectation(lambda x, rng: gradient(x) + rng.normal(size=3) / 100), "sgd"),
    ],
)
def test_auto_picks_the_method_for_each_kind(problem, name):
    result = minimize(problem, x0=START, max_passes=150)
    assert result.method.name == name
    assert result.x == pytest.approx(CENTRE, abs=0.02)


@pytest.mark.parametrize("x0", [3.0, [3.0], np.full((2, 2), 3.0)])
def test_x_may_have_any_shape(x0):
    result = minimize(Function(lambda x: np.sum((x - 1) ** 2), lambda x: 2 * (x - 1)), x0=x0)
    assert result.x.shape == np.shape(x0)
    assert result.x == pytest.approx(1, abs=1e-5)


def test_functions_may_work_in_place_or_in_float32():
    buffer = np.empty(3, np.float32)

    def careless(x):
        buffer[:] = gradient(x.astype(np.float32))
        x[:] = 0
        return buffer

    problem = Function(lambda x: np.float32(value(x) + 5), careless, strong_convexity=0.1, smoothness=4)
    assert minimize(problem, x0=START, tol=1e-5).status == "certified"


def half_space(x):
    return x - max(x.sum(), 0) / 3


@pytest.mark.parametrize(
    "constraint",
    [None, descend.Box(0, 1), descend.Ball(1), descend.L1Ball(1), descend.Simplex(), half_space],
)
@pytest.mark.parametrize("smoothness", [None, 4])
def test_a_modulus_gives_a_true_certificate(constraint, smoothness):
    project = getattr(constraint, "project", constraint) or np.asarray
    best = project(START)
    for _ in range(2000):
        best = project(best - gradient(best) / 4)
    problem = Function(value, gradient, strong_convexity=0.1, smoothness=smoothness, constraint=constraint)
    result = minimize(problem, x0=[5, 5, 5], tol=1e-9)
    assert result.status == "certified"
    assert project(result.x) == pytest.approx(result.x)
    assert (result.history["gap"] >= result.history["objective"] - value(best) - 1e-14).all()


@pytest.mark.parametrize("modulus", [0.11, 1, 1e12])
def test_a_contradicted_modulus_never_certifies(modulus):
    problem = Function(value, gradient, strong_convexity=modulus)
    with pytest.warns(UserWarning, match="contradict strong_convexity"):
        result = minimize(problem, x0=START)
    assert (result.status, result.certificate, result.guarantee) == ("stationary", None, None)
    assert "contradict" in result.message
    with pytest.warns(UserWarning, match="contradict strong_convexity"):
        assert descend.certify(Function(value, gradient, strong_convexity=modulus), result.x).gap == np.inf


@pytest.mark.parametrize(
    ("name", "declared"),
    [
        ("smoothness", {"smoothness": 3}),
        ("gradient_bound", {"smoothness": 4, "gradient_bound": 1}),
        ("radius", {"smoothness": 4, "radius": 0.5, "convex": True}),
    ],
)
def test_other_contradictions_void_the_guarantee(name, declared):
    with pytest.warns(UserWarning, match=f"contradict {name}"):
        result = minimize(Function(value, gradient, **declared), "gd", x0=START)
    assert result.guarantee is None
    assert f"no guarantee: the iterates contradict {name}" in str(result)


def test_a_concave_stretch_contradicts_convexity():
    with pytest.warns(UserWarning, match="contradict convex"):
        minimize(Function(lambda x: np.cos(x).sum(), lambda x: -np.sin(x), convex=True), "gd", x0=[0.3])


@pytest.mark.parametrize(
    "wrong", [lambda x: 2 * gradient(x), lambda x: -gradient(x), lambda x: gradient(x) + x / 10]
)
def test_a_wrong_gradient_is_noticed_and_never_certified(wrong):
    with pytest.warns(UserWarning) as caught:
        result = minimize(Function(value, wrong, strong_convexity=0.1, smoothness=9), x0=START)
    assert any("gradient does not match value" in str(warning.message) for warning in caught)
    assert result.certificate is None


@pytest.mark.parametrize("smoothness", [None, 4])
def test_divergence_names_a_step_that_works(smoothness):
    problem = Function(value, gradient, smoothness=smoothness)
    result = minimize(problem, GD(step=1), x0=START)
    assert result.status == "diverged"
    assert result.objective == value(result.x) <= value(START)
    safe = float(result.message.split("step=")[1].split()[0])
    assert minimize(problem, GD(step=safe), x0=START).status == "stationary"


def test_an_objective_without_a_minimum_says_so():
    result = minimize(Function(lambda x: x.sum(), np.ones_like), x0=START)
    assert result.status == "diverged"
    assert "no minimum" in result.message


@pytest.mark.parametrize(
    ("problem", "words"),
    [
        (Function(value, lambda x: x[:2]), r"gradient must return the shape of x, \(3,\).* step 0"),
        (Function(gradient, gradient), "value must return one number.* step 0"),
        (Function(lambda x: None, gradient), "value must return real numbers"),
        (Function(lambda x: np.nan, gradient), "value returned NaN at step 0"),
        (Function(value, lambda x: x * np.nan), "gradient returned NaN at step 0"),
        (Expectation(lambda x, rng: x * np.nan), "sample_gradient returned NaN at step 0"),
        (Function(value, gradient, constraint=lambda x: x[1:]), "constraint must return"),
        (Function(value, lambda x: gradient(x) if x[0] < 1 else x[1:]), r"gradient must .* step [1-9]"),
    ],
)
def test_bad_returns_name_the_function_and_the_step(problem, words):
    with pytest.raises(ValueError, match=words):
        minimize(problem, x0=START)


def test_nan_from_a_single_term_is_named():
    problem = FiniteSum(lambda x, i: value(x), lambda x, i: gradient(x) + 0 / np.std(i), 9)
    with pytest.raises(ValueError, match="gradient returned NaN at step 0"):
        minimize(problem, "svrg", x0=START)


@pytest.mark.parametrize("step", ["auto", 0.25])
@pytest.mark.parametrize("name", ["value", "gradient"])
def test_nan_on_the_way_keeps_the_best_point(name, step):
    functions = {"value": value, "gradient": gradient}
    sound = functions[name]
    functions[name] = lambda x: sound(x) * (np.nan if x[0] > 1 else 1)
    result = minimize(Function(**functions), GD(step), x0=START)
    assert result.status == "diverged"
    assert f"{name} returned NaN" in result.message
    assert f"step {result.history['steps'][-1]}" in result.message
    assert result.objective == value(result.x) < value(START)


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: Function(value, "exact"), "gradient must be a function"),
        (lambda: Function(value, gradient, smoothnes=1), "unknown keyword"),
        (lambda: Function(value, gradient, radius=-1), "radius"),
        (lambda: Function(value, gradient, smoothness=1, strong_convexity=2), "cannot exceed"),
        (lambda: Function(value, gradient, constraint=descend.Simplex), "constraint must be"),
        (lambda: FiniteSum(value, gradient, 0), "n must be"),
        (lambda: minimize(Function(value, gradient)), "needs x0"),
        (lambda: minimize(Function(value, gradient), "newton", x0=START), "only a LinearProblem"),
        (lambda: minimize(Expectation(gradient), "gd", x0=START), "use SGD"),
        (lambda: GD(step=0), "step"),
        (lambda: GD(step="fast"), "step"),
        (lambda: GD(momentum=0.9), "momentum"),
    ],
)
def test_bad_declarations_are_named(build, words):
    with pytest.raises((ValueError, TypeError), match=words):
        build()


class Averaging:
    def iterates(self, problem, x, run):
        while True:
            x = x - problem.sample_gradient(x, run.rng) / (run.steps + 1)
            yield x


@pytest.mark.parametrize("objective", [None, lambda x: np.sum((x - CENTRE) ** 2) / 2])
def test_an_expectation_works_with_or_without_a_value(objective):
    problem = Expectation(lambda x, rng: x - CENTRE + rng.normal(size=3), objective)
    result = minimize(problem, Averaging(), x0=START, max_passes=30)
    assert (result.status, result.certificate, result.history["steps"][-1]) == ("budget", None, 3000)
    assert result.x == pytest.approx(CENTRE, abs=0.06)
    assert np.isnan(result.objective) == (objective is None)


@pytest.mark.parametrize("method", ["auto", "gd"])
@pytest.mark.parametrize("curvature", [None, 1.0, lambda y, z: 1.0])
def test_a_users_loss_with_a_conjugate_is_certified(method, curvature):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(50, 3)), rng.normal(size=50)
    loss = descend.Loss(
        lambda y, z: (z - y) ** 2 / 2, lambda y, z: z - y, curvature, lambda y, u: u * y + u * u / 2
    )
    result = minimize(descend.LinearProblem(X, y, loss, l2=0.1, intercept=False), method, tol=1e-10)
    assert result.status == "certified"
    assert result.x == pytest.approx(np.linalg.solve(X.T @ X + 5 * np.eye(3), X.T @ y), abs=1e-4)


def test_a_wrong_conjugate_is_refused():
    loss = descend.Loss(lambda y, z: (z - y) ** 2 / 2, lambda y, z: z - y, conjugate=lambda y, u: u * u / 2)
    with pytest.raises(ValueError, match="conjugate does not match"):
        descend.LinearProblem(np.eye(3), [1, 2, 3], loss)


def test_a_conjugate_is_trusted_only_on_the_derivatives_range():
    huber = descend.Huber(1.0)
    loss = descend.Loss(huber.value, huber.derivative, conjugate=lambda y, u: u * y + u * u / 2)
    rng = np.random.default_rng(1)
    X = rng.normal(size=(40, 4))
    y = X @ rng.normal(size=4) + 2 * rng.normal(size=40)
    optimum = minimize(descend.LinearProblem(X, y, huber, l2=0.01), tol=1e-12).objective
    problem = descend.LinearProblem(X, y, loss, l2=0.01)
    assert minimize(problem, "gd", max_passes=3).certificate.lower_bound <= optimum
    assert minimize(problem).status == "certified"


@pytest.mark.parametrize(
    ("functions", "words"),
    [
        ((lambda y, z: (z - y) ** 2, lambda y, z: z - y, 2.0, lambda y, u: u * y), "does not match"),
        ((lambda y, z: (z - y) ** 2, lambda y, z: 2 * (z - y), 1.0), "beyond its declared bound"),
        ((lambda y, z: -np.cos(z - y), lambda y, z: np.sin(z - y), 1.0), "not convex"),
    ],
)
def test_a_loss_that_contradicts_itself_loses_its_theorems(functions, words):
    with pytest.warns(UserWarning, match=words):
        problem = descend.LinearProblem(np.eye(3), CENTRE, descend.Loss(*functions), l2=1, intercept=False)
    result = minimize(problem, "gd")
    assert result.certificate is None
    assert result.guarantee is None or result.guarantee.of_gradient


@pytest.mark.parametrize("wrong", [lambda x: np.abs(x) / np.abs(x).sum(), lambda x: x / 2])
def test_a_constraint_that_does_not_project_never_certifies(wrong):
    def distance(x):
        return np.sum((x - [0.9, 0.6, 0.3]) ** 2) / 2

    problem = Function(distance, lambda x: x - [0.9, 0.6, 0.3], strong_convexity=1, constraint=wrong)
    with pytest.warns(UserWarning, match="not a projection"):
        assert minimize(problem, GD(1), x0=np.ones(3), max_passes=50).certificate is None


def test_an_infeasible_point_has_an_infinite_gap():
    problem = Function(value, gradient, strong_convexity=0.1, constraint=descend.Ball(1))
    assert descend.certify(problem, CENTRE).gap == np.inf


def test_samples_can_contradict_the_gradient_bound():
    def noisy(bound):
        problem = Expectation(
            lambda x, rng: rng.normal(size=3), convex=True, gradient_bound=bound, constraint=descend.Ball(1)
        )
        return minimize(problem, "sgd", x0=START, max_steps=1000)

    assert noisy(3**0.5).guarantee
    with pytest.warns(UserWarning, match="contradict gradient_bound"):
        assert noisy(1).guarantee is None


@pytest.mark.parametrize(("terms", "words"), [([0.1, 1.9], "term_smoothness"), ([-0.5, 1], "convex")])
def test_terms_can_contradict_what_holds_for_their_mean(terms, words):
    terms = np.array(terms)
    problem = FiniteSum(
        lambda x, rows: terms[rows].mean() * (x @ x) / 2,
        lambda x, rows: terms[rows].mean() * x,
        2,
        convex=True,
        term_smoothness=1,
        strong_convexity=0.2,
    )
    with pytest.warns(UserWarning, match=f"contradict {words}"):
        assert minimize(problem, descend.SVRG("theory"), x0=CENTRE).guarantee is None


def test_overflow_in_plain_python_is_divergence():
    problem = Function(lambda x: math.cosh(x[0]), lambda x: [math.sinh(x[0])])
    assert minimize(problem, GD(1), x0=[9.0]).status == "diverged"


def test_divergence_shows_without_a_value():
    result = minimize(Expectation(lambda x, rng: x - 1), descend.SGD(2.1), x0=START, max_steps=500)
    assert result.status == "diverged"
