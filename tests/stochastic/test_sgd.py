"""SGD: its updates, its theorems along real runs, and where they fail."""

import numpy as np
import pytest
from oracle import LOSSES, Case, targets

import descend
from descend import SGD, Ball, Box, Expectation, FiniteSum, Function, LinearProblem, minimize


def hinge_case(**options):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 5))
    return Case(X, targets("hinge", X, rng), "hinge", **options)


def noisy_kink(**constants):
    """|x| on [-1, 1], with gradients of mean square at most 2."""
    sample = lambda x, rng: np.sign(x) + rng.choice([-1.0, 1.0])  # noqa: E731
    return Expectation(sample, lambda x: abs(x[0]), convex=True, constraint=Box(-1, 1), **constants)


def runs(problem, method, seeds, **options):
    return [minimize(problem, method, tol=0, seed=seed, **options) for seed in range(seeds)]


def slope(steps, errors):
    return np.polyfit(np.log(steps), np.log(errors), 1)[0]


@pytest.mark.parametrize(
    ("step", "length", "weight"),
    [
        (0.3, lambda k: 0.3, lambda k: 1),
        ("1/mk", lambda k: 1 / (0.5 * k), lambda k: k),
        ("2/m(k+1)", lambda k: 2 / (0.5 * (k + 1)), lambda k: k),
        (lambda k: k**-0.7, lambda k: k**-0.7, lambda k: k),
    ],
)
def test_the_steps_and_their_average_are_those_of_the_textbook(step, length, weight):
    centres, drawn = np.random.default_rng(0).normal(1, 1, size=(30, 2)), []
    in_order = np.split(np.arange(30), 10)  # the batches that evaluate the whole

    def gradient(x, rows):
        drawn.extend([rows] * (not any(np.array_equal(rows, part) for part in in_order)))
        return x - centres[rows].mean(axis=0)

    value = lambda x, rows: ((x - centres[rows]) ** 2).sum(axis=1).mean() / 2  # noqa: E731
    problem = FiniteSum(value, gradient, 30, strong_convexity=0.5, convex=True, constraint=Ball(1))
    result = minimize(problem, SGD(step, batch_size=3), x0=[0, 0], tol=0, max_steps=25, record_every=1)
    points = [np.zeros(2)]
    for k, rows in enumerate(drawn, 1):
        x = points[-1] - length(k) * (points[-1] - centres[rows].mean(axis=0))
        points.append(x / max(1, np.linalg.norm(x)))
    np.testing.assert_allclose(result.history["x"], points)
    np.testing.assert_allclose(result.x, np.average(points[:-1], 0, [weight(k) for k in range(1, 26)]))
    assert result.passes == pytest.approx(2.5)


def test_outputs():
    problem = hinge_case(l2=0.01).problem()
    last, average, best = (
        minimize(problem, SGD(0.5, output=output), tol=0, max_steps=300, record_every=10)
        for output in ("last", "average", "best")
    )
    assert np.array_equal(last.x, last.history["x"][-1])
    assert average.objective == average.history["objective"][-1] < last.objective
    seen = np.concatenate([last.history["objective"], average.history["objective"]])
    assert best.objective == pytest.approx(seen.min())
    assert last.guarantee is None
    assert 'output="last"' in str(last)
    assert best.guarantee.bound == average.guarantee.bound


@pytest.mark.parametrize(
    ("options", "step", "statement"),
    [
        ({"l2": 0.1, "intercept": False, "constraint": Ball(2)}, "1/mk", "2 B^2 / (m (K + 1))"),
        ({"l2": 0.1, "intercept": False}, "auto", "2 B^2 / (m (K + 1))"),
        ({"l2": 0.1, "l1": 0.02, "intercept": False}, "2/m(k+1)", "2 B^2 / (m (K + 1))"),
        ({"constraint": Ball(1), "intercept": False}, "constant", "r^2 / (2aK)"),
        ({"l2": 0.1}, "auto", "r^2 / (2aK)"),
        ({"l2": 0.1, "sample_weight": np.arange(200.0)}, 0.05, "r^2 / (2aK)"),
    ],
)
def test_the_bound_holds_along_runs(options, step, statement):
    case = hinge_case(**options)
    results = runs(case.problem(), SGD(step), 6, max_steps=2000, record_every=200)
    assert statement in results[0].guarantee.statement
    errors = np.mean([result.history["objective"] for result in results], axis=0) - case.optimum()
    assert (errors <= results[0].history["bound"]).all()
    assert errors[-1] < errors[0] / 10
    assert results[0].guarantee.bound == results[0].history["bound"][-1] < np.inf


def test_the_constant_schedule_is_the_theorems():
    result = minimize(noisy_kink(gradient_bound=2**0.5, radius=1), SGD("constant"), x0=[1], max_steps=50)
    assert result.method.step == pytest.approx(0.1)
    assert result.guarantee.bound == pytest.approx(0.2)


def test_a_convex_objective_converges_like_one_over_root_k():
    problem, budgets = noisy_kink(gradient_bound=2**0.5, radius=1), [30, 120, 480, 1920]
    results = [runs(problem, "sgd", 8, x0=[1], max_steps=steps) for steps in budgets]
    errors = [np.mean([result.objective for result in row]) for row in results]
    assert all(0.2 < error / row[0].guarantee.bound < 1 for error, row in zip(errors, results, strict=True))
    assert slope(budgets, errors) == pytest.approx(-0.5, abs=0.1)


def test_a_strongly_convex_objective_converges_like_one_over_k():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 20))
    problem = LinearProblem(
        X, targets("logistic", X, rng), "logistic", l2=1, intercept=False, constraint=Ball(1)
    )
    optimum = minimize(problem, tol=1e-12).objective
    results = runs(problem, "sgd", 8, max_steps=16_000, record_every=1000)
    assert results[0].method.step == "2/m(k+1)"
    errors = np.mean([result.history["objective"][1:] for result in results], axis=0) - optimum
    assert slope(results[0].history["steps"][1:], errors) == pytest.approx(-1, abs=0.2)


def bumpy(**constants):
    """The sum of x^2 / (1 + x^2), which is 2-smooth and not convex, and its exact gradient."""
    exact = lambda x: 2 * x / (1 + x * x) ** 2  # noqa: E731
    sample = lambda x, rng: exact(x) + rng.uniform(-1, 1, 2)  # noqa: E731
    return Expectation(sample, lambda x: np.sum(x * x / (1 + x * x)), **constants), exact


def test_the_non_convex_bound_holds():
    problem, exact = bumpy(smoothness=2, gradient_bound=1.3, radius=2)
    results = runs(problem, "sgd", 4, x0=[1.5, -1], max_steps=400, record_every=1)
    squares = np.mean([(exact(result.history["x"][:-1]) ** 2).sum(axis=1) for result in results], axis=0)
    assert "squared gradient" in results[0].guarantee.statement
    assert (np.cumsum(squares) / np.arange(1, 401) <= results[0].history["bound"][1:]).all()
    assert results[0].guarantee.bound < 0.6


@pytest.mark.parametrize(("step", "vanishes"), [(lambda k: k**-0.7, True), ("adaptive", True), (0.2, False)])
def test_only_a_shrinking_step_drives_a_non_convex_gradient_to_zero(step, vanishes):
    problem, exact = bumpy()
    result = minimize(problem, SGD(step), x0=[1.5, -1], max_steps=8000, record_every=10)
    squares = (exact(result.history["x"]) ** 2).sum(axis=1)
    assert (squares[-300:].mean() < squares[20:60].mean() / 2.5) == vanishes
    assert result.guarantee is None


def test_a_constant_step_alternates_across_a_kink_but_its_average_converges():
    problem = Function(lambda x: abs(x[0]), np.sign, convex=True)
    result = minimize(problem, SGD(0.2), x0=[0.1], max_steps=100, record_every=1)
    np.testing.assert_allclose(np.abs(result.history["x"]), 0.1)
    assert result.objective < 1e-12


def test_without_a_projection_the_first_steps_are_capped():
    case = hinge_case(l2=1e-3, intercept=False)
    problem = LinearProblem(case.X, case.X @ np.ones(5) + case.y, "squared", l2=1e-3)
    modulus, optimum = 1e-2 * problem.constants.strong_convexity, minimize(problem).objective
    assert minimize(problem, SGD(lambda k: 1 / (modulus * k))).status == "diverged"
    capped = minimize(problem, SGD("1/mk"), max_passes=50)
    assert capped.objective < 1.01 * optimum
    assert capped.guarantee is None
    assert "constraint" in str(capped)


@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
def test_no_constants_are_needed_at_any_scale(scale):
    problem = Expectation(lambda x, rng: scale * (x - 5 * scale + scale * rng.normal(size=2)))
    result = minimize(problem, "sgd", x0=[0, 0], max_steps=3000)
    assert result.method == SGD("adaptive", 1, "average", precondition=True)
    np.testing.assert_allclose(result.x, 5 * scale, rtol=0.03)


@pytest.mark.parametrize("loss", LOSSES)
def test_every_loss_nears_the_optimum_and_no_gap_understates(loss):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(150, 4))
    case = Case(
        X, targets(loss, X, rng), loss, 0.01, 0.01, True, rng.exponential(size=150), None, Box(-0.4, 0.6)
    )
    result, optimum = minimize(case.problem(), "sgd", max_passes=200), case.optimum()
    assert result.objective == pytest.approx(case.objective(result.coef, result.intercept))
    assert result.certificate.lower_bound <= optimum <= result.objective < 1.03 * optimum


def test_noise_on_the_rows_of_least_squares_is_a_ridge():
    case = hinge_case()
    y = case.X @ np.arange(5.0)
    noisy = minimize(LinearProblem(case.X, y, "squared"), SGD(noise=0.7), max_passes=300)
    ridge = minimize(LinearProblem(case.X, y, "squared", l2=0.49))
    np.testing.assert_allclose(noisy.x, ridge.x, atol=0.06)
    assert "smoothed" in str(noisy)


def test_noise_smooths_a_custom_objective():
    # Smoothed, the slopes -1 and 3 balance where the noise crosses the kink a quarter of the time.
    problem = Function(lambda x: max(-x[0], 3 * x[0]), lambda x: np.where(x > 0, 3.0, -1.0), convex=True)
    result = minimize(problem, SGD(noise=1), x0=[2], max_passes=4000)
    assert result.x[0] == pytest.approx(-0.6745, abs=0.08)


def test_the_variance_is_that_of_the_rows_gradients():
    case = hinge_case(l2=0.1, sample_weight=np.arange(200.0))
    problem = case.problem()
    history = minimize(problem, SGD(0.1, batch_size=4), max_steps=40, record_every=20).history
    x, rows = history["x"][-1], np.column_stack([case.X, np.ones(200)])
    gradients = (-case.y * (case.y * (rows @ x) < 1))[:, None] * rows
    spread = np.trace(np.cov(gradients.T, aweights=case.sample_weight, ddof=0))
    assert history["variance"][-1] == pytest.approx(spread / 4)
    sampled = minimize(bumpy()[0], SGD(0.01, batch_size=2), x0=[0, 0], max_steps=1000, record_every=1000)
    assert sampled.history["variance"][-1] == pytest.approx(2 / 3 / 2, rel=0.15)


def test_a_gradient_that_fails_is_reported_with_its_step():
    problem = Expectation(lambda x, rng: np.where(x < 6.5, -1.0, np.nan))
    result = minimize(problem, SGD(1.0), x0=[0])
    assert result.status == "diverged"
    assert "sample_gradient returned NaN at step 7" in result.message


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: SGD("1/k"), "'1/mk'"),
        (lambda: SGD(-1), "step must be positive"),
        (lambda: SGD(batch_size=0), "batch_size"),
        (lambda: SGD(output="mean"), "output"),
        (lambda: SGD(noise=-1), "noise"),
        (lambda: minimize(noisy_kink(), SGD("constant"), x0=[1]), "gradient_bound"),
        (lambda: minimize(noisy_kink(), SGD("1/mk"), x0=[1]), "strong_convexity"),
        (lambda: minimize(noisy_kink(), SGD(lambda k: 3 - k), x0=[1]), r"step\(4\)"),
        (lambda: minimize(descend.Expectation(lambda x, rng: x), SGD(output="best"), x0=[1]), "value"),
    ],
)
def test_bad_settings_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
