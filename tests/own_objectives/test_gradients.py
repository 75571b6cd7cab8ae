"""Where the gradient comes from, and the forms that x may take."""

import collections
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from scipy.optimize import rosen, rosen_der

import descend
from descend import Box, FiniteSum, Function, minimize

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
RNG = np.random.default_rng(0)
A, B = RNG.normal(size=(40, 3)), RNG.normal(size=40)
BEST = np.linalg.lstsq(np.c_[A, np.ones(40)], B)[0]


def test_a_joint_function_is_called_once_for_each_point():
    points = []

    def both(x):
        points.append(tuple(x))
        return rosen(x), rosen_der(x)

    result = minimize(Function(both, True), x0=[-1.2, 1])
    assert result.x == pytest.approx([1, 1], abs=1e-5)
    assert len(set(points)) == len(points)
    assert result.passes == minimize(Function(rosen, rosen_der), x0=[-1.2, 1]).passes


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_finite_differences_find_each_variables_unit(unit):
    units = np.array([1, unit])
    problem, x = Function(lambda x: rosen(x / units) + 1), np.array([-1.2, 1])
    assert problem.gradient(x * units) * units == pytest.approx(rosen_der(x), rel=1e-6)
    assert minimize(problem, x0=x * units).x / units == pytest.approx([1, 1], abs=1e-4)


def test_a_difference_that_is_lost_in_rounding_is_taken_over_a_longer_step():
    assert Function(lambda x: (x[0] / 1e9 - 1) ** 2).gradient([0.0]) == pytest.approx(
        [-2e-9], rel=1e-4, abs=0
    )


def test_finite_differences_never_certify():
    problem = Function(lambda x: np.sum((x - 1) ** 2) + 1, strong_convexity=2, smoothness=2)
    result = minimize(problem, x0=np.zeros(2))
    assert (result.status, result.certificate, result.guarantee) == ("stationary", None, None)
    assert "finite differences" in result.message
    assert descend.certify(problem, result.x).gap == np.inf


def test_finite_differences_stay_within_a_box():
    def value(x):
        assert (x >= 0).all() and x[2] == 3
        return x[0] ** 1.5 + x[0] + (x[1] - 2) ** 2 + x[2]

    result = minimize(Function(value, constraint=Box([0, 0, 3], [9, 9, 3])), x0=np.ones(3))
    assert result.x == pytest.approx([0, 2, 3], abs=1e-5)


def test_finite_differences_back_off_from_the_edge_of_the_domain():
    assert Function(lambda x: np.log(x[0]) if x[0] > 0 else np.nan).gradient([1e-8]) == pytest.approx([1e8])


def peak(centre, width, floor=0.0):
    """The misfit of a bell curve with a height and a centre, and its gradient."""
    times = np.linspace(-4, 4, 41)
    seen = np.exp(-((times - 0.25) ** 2) / 2)

    def both(p):
        z = times - (p[1] - centre) / width
        bell = np.exp(-z * z / 2)
        errors = p[0] * bell - seen
        return floor + 0.01 + errors @ errors, 2 * errors @ np.c_[bell, p[0] * bell * z / width]

    return (lambda p: both(p)[0]), (lambda p: both(p)[1])


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("start", [0, -1.5])
@pytest.mark.parametrize(
    ("centre", "width", "floor"), [(2.46e6, 1, 0), (2.46e6, 1, 1e6), (-3e4, 0.05, 0), (1.8e9, 30, 0)]
)
def test_a_variable_may_be_far_larger_than_its_unit(centre, width, floor, start, exact):
    value, gradient = peak(centre, width, floor)
    result = minimize(Function(value, gradient if exact else None), x0=[0.7, centre + start * width])
    assert result.status == "stationary"
    assert [result.x[0], (result.x[1] - centre) / width] == pytest.approx([1, 0.25], abs=1e-4)


def test_finite_differences_see_kinks_far_from_zero():
    days = 2.46e6 + np.array([0, 0.1, 0.2, 3, 9])
    result = minimize(Function(lambda x: np.abs(x[0] - days).sum()), x0=[days[3]], max_passes=100)
    assert result.x[0] - days[2] == pytest.approx(0, abs=1e-3)


def test_finite_differences_do_not_shrink_into_rounding():
    problem = Function(lambda x: round(1 + (x[0] - 500) ** 2 / 100, 9))
    assert problem.gradient([500.001]) == pytest.approx([2e-5], rel=0.02)


def test_a_plateau_above_the_best_point_is_not_returned():
    class Leap:
        def iterates(self, problem, x, run):
            yield from (descend.Iterate(x + move) for move in (0.5, 100))

    problem = Function(lambda x: 2 - np.exp(-((x - 1) ** 2)), lambda x: 2 * (x - 1) * np.exp(-((x - 1) ** 2)))
    result = minimize(problem, Leap(), x0=0.0)
    assert result.status != "stationary" and result.x == 0.5


def test_threads_can_share_a_function_with_points_of_any_form():
    together = threading.Barrier(2, timeout=10)
    first_call = threading.local()

    def value(p):
        if not vars(first_call):
            first_call.done = together.wait()
        return sum(np.sum((leaf - 2) ** 2) for leaf in p.values())

    problem, starts = Function(value), [{"u": np.zeros(2)}, {"v": np.zeros(3), "w": 0.0}]
    with ThreadPoolExecutor(2) as pool:
        one, other = pool.map(lambda x0: minimize(problem, x0=x0).x, starts)
    assert [*one["u"], *other["v"], other["w"]] == pytest.approx([2] * 6, abs=1e-4)


def squares(p, rows=slice(None), convert=np.asarray):
    return ((convert(A[rows]) @ p["w"] + p["b"] - convert(B[rows])) ** 2).mean()


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
@pytest.mark.parametrize("method", ["auto", "gd", "svrg"])
def test_autograd_on_a_dict_of_tensors(dtype, method):
    x0 = {"w": torch.zeros(3, dtype=dtype, requires_grad=True), "b": torch.tensor(0.0, dtype=dtype)}
    problem = FiniteSum(lambda p, rows: squares(p, rows, lambda a: torch.tensor(a, dtype=dtype)), n=40)
    with torch.no_grad():
        result = minimize(problem, method, x0=x0, tol=1e-4)
    assert result.status == "stationary"
    assert (result.x["w"].dtype, result.x["b"].shape) == (dtype, ())
    assert [*result.x["w"].tolist(), result.x["b"].item()] == pytest.approx(BEST, abs=1e-3)
    assert not x0["w"].any() and x0["w"].grad is None


def test_autograd_gives_a_certificate_and_allows_unused_tensors():
    problem = Function(lambda x: ((x - 2) ** 2).sum() + 1, strong_convexity=2)
    result = minimize(problem, x0=torch.zeros(2, 2, dtype=torch.float64))
    assert (result.status, result.x.shape) == ("certified", (2, 2))
    assert result.certificate.lower_bound <= 1
    spare = minimize(Function(lambda p: (p[0] - 2).square().sum()), x0=[torch.zeros(1), torch.ones(2)])
    assert spare.x[1].tolist() == [1, 1]


def test_a_lone_tensor_reaches_each_kind_of_function_in_its_own_form():
    start = torch.tensor([-1.2, 1], dtype=torch.float64)
    assert minimize(Function(rosen, rosen_der), x0=start).x == pytest.approx([1, 1], abs=1e-5)
    in_torch = Function(lambda x: torch.sum((x - 1) ** 2), lambda x: 2 * torch.sub(x, 1))
    assert minimize(in_torch, x0=start).x.tolist() == pytest.approx([1, 1], abs=1e-5)


Pair = collections.namedtuple("Pair", "w b")


@pytest.mark.parametrize("gradient", [True, None])
@pytest.mark.parametrize(
    ("pack", "unpack"),
    [
        (lambda w, b: {"w": w, "b": b}, lambda p: (p["w"], p["b"])),
        (lambda w, b: [w, b], tuple),
        (Pair, lambda p: (p.w, p.b)),
        (lambda w, b: {"layer": (w, {"b": b})}, lambda p: (p["layer"][0], p["layer"][1]["b"])),
    ],
)
def test_functions_callback_and_result_get_the_structure_of_x0(pack, unpack, gradient):
    def value(p):
        w, b = unpack(p)
        errors = A @ w + b - B
        slopes = pack(A.T @ errors, errors.sum())
        return (errors @ errors / 2, slopes) if gradient else errors @ errors / 2

    seen, problem, x0 = [], Function(value, gradient), pack(np.zeros(3), 0.0)
    result = minimize(problem, x0=x0, record_every=1, callback=lambda row: seen.append(row["x"]))
    assert type(result.x) is type(seen[-1]) is type(x0)
    assert np.append(*unpack(result.x)) == pytest.approx(BEST, abs=1e-5)
    assert result.history["x"].shape == (len(seen), 4)
    assert problem.value(result.x) == result.objective
    assert np.append(*unpack(problem.gradient(result.x))) == pytest.approx(0, abs=1e-3)


def test_a_structured_point_can_be_certified():
    problem = Function(lambda p: (p["a"] @ p["a"] + 1, {"a": 2 * p["a"]}), True, strong_convexity=2)
    assert descend.certify(problem, {"a": np.array([1.0, 2.0])}).gap == pytest.approx(5)


@pytest.mark.parametrize(
    ("problem", "x0", "words"),
    [
        (Function(rosen, True), [0, 0], "must return a pair"),
        (Function(squares, lambda p: {"w": p["w"]}), {"w": np.zeros(3), "b": 0}, r"has no \['b'\]"),
        (Function(squares, lambda p: {"w": 0, "b": 0}), {"w": np.zeros(3), "b": 0}, r"shape of x\['w'\]"),
        (Function(squares), {"w": np.array([0, np.nan, 0]), "b": 0}, r"x0\['w'\].*NaN"),
        (Function(squares), {"w": "three", "b": 0}, r"x0\['w'\]"),
        (Function(squares), {}, "x0 is empty"),
        (Function(lambda x: x.sum().item()), torch.ones(2), "a tensor that torch computed"),
    ],
)
def test_faults_are_named_by_their_place(problem, x0, words):
    with pytest.raises((ValueError, TypeError), match=words):
        minimize(problem, x0=x0)


def test_numpy_objectives_do_not_import_torch():
    fit = "descend.minimize(descend.Function(lambda p: (p['a'] - 1) ** 2), x0={'a': 0.0})"
    subprocess.run(
        [sys.executable, "-c", f"import descend, sys; {fit}; assert 'torch' not in sys.modules"], check=True
    )


def test_autograd_works_in_inference_mode():
    with torch.inference_mode():
        result = descend.minimize(descend.Function(lambda x: (x - 2).square().sum()), x0=torch.zeros(2))
    assert result.x.tolist() == pytest.approx([2, 2])


def test_none_in_a_list_of_bounds_is_no_bound():
    problem = descend.Function(lambda x: (x + 1) @ (x + 1), constraint=descend.Box([0, None]))
    assert descend.minimize(problem, x0=[1, 1]).x == pytest.approx([0, -1])


@pytest.mark.parametrize(
    ("problem", "x0", "words"),
    [
        (np.sum, [1.0], "wrap it as Function"),
        (descend.Function(lambda x: (x @ x, 2 * x)), [1.0], "unless gradient=True"),
        (descend.Function(sum), iter([np.ones(2)]), "named_parameters"),
    ],
)
def test_habits_from_other_libraries_get_a_hint(problem, x0, words):
    with pytest.raises((TypeError, ValueError), match=words):
        descend.minimize(problem, x0=x0)
