"""Linear problems on tensors give the in-memory answers, on the CPU and on CUDA where it is present."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from oracle import SMOOTH_SEEDS, Case, random_case, targets
from sklearn.datasets import dump_svmlight_file
from typer.testing import CliRunner

import descend
from descend.cli.app import app
from descend.numerics import maths

torch = pytest.importorskip("torch")
CUDA = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device"))


@pytest.fixture(params=["cpu", CUDA])
def device(request, monkeypatch):
    for name in ("CPU_PANEL", "DEVICE_PANEL"):
        monkeypatch.setattr(f"descend.data.tensors.{name}", 300)  # several panels, the last one short
    return request.param


def on(device, case):
    arrays = {name: getattr(case, name) for name in ("X", "y", "sample_weight", "offset")}
    arrays["X"] = case.X.toarray() if sp.issparse(case.X) else case.X
    return replace(case, **{k: torch.tensor(v, device=device) for k, v in arrays.items() if v is not None})


def simple_case(loss="logistic", rows=200, columns=5, **options):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns))
    return Case(X, targets(loss, X, rng), loss, **{"l2": 1e-2} | options)


@pytest.mark.parametrize("seed", SMOOTH_SEEDS)
def test_the_certificate_holds_against_an_independent_optimum(device, seed):
    case = replace(random_case(seed), constraint=None)
    result = descend.minimize(on(device, case).problem())
    assert result.status == "certified"
    assert result.objective == pytest.approx(case.objective(result.coef, result.intercept), rel=1e-11)
    assert result.certificate.lower_bound <= case.optimum() * (1 + 1e-12)


@pytest.mark.parametrize("hessian", ["exact", "sampled", "sweeps"])
@pytest.mark.parametrize("loss", ["logistic", "multinomial"])
def test_each_hessian_reaches_the_optimum(device, hessian, loss, monkeypatch):
    monkeypatch.setattr("descend.linalg.costs.SMALLEST_SAMPLE", 100)
    monkeypatch.setattr("descend.methods.newton.curvature.FLOAT32_FROM", 1)
    case = simple_case(loss)
    result = descend.minimize(on(device, case).problem(), descend.Newton(hessian), tol=1e-10)
    assert result.status == "certified"
    np.testing.assert_allclose(result.coef, descend.minimize(case.problem(), tol=1e-12).coef, atol=1e-4)


@pytest.mark.parametrize("method", ["gd", "svrg"])
def test_first_order_methods(device, method):
    case = simple_case(l2=0.1, l1=0.01)
    result = descend.minimize(on(device, case).problem(), method)
    assert result.status == "certified"
    assert result.objective == pytest.approx(descend.minimize(case.problem()).objective, rel=1e-6)


def test_minibatches_and_classes_against_the_rest(device):
    case = replace(simple_case("multinomial", sample_weight=np.arange(200.0)), loss="logistic")
    here, there = case.problem(), on(device, case).problem()
    x, rows = np.random.default_rng(1).normal(size=here.shape), np.array([7, 199, 7, 0, 31], np.uint8)
    np.testing.assert_allclose(there.gradient(x, rows), here.gradient(x, rows), rtol=1e-12)
    assert descend.minimize(there).objective == pytest.approx(descend.minimize(here).objective, rel=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_narrow_data_is_certified_in_float64_whatever_torch_is_set_to(device, dtype):
    case = simple_case()
    X = torch.tensor(case.X + 50, device=device).to(getattr(torch, dtype)).requires_grad_()
    case.X = X.detach().double().cpu().numpy()
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast(device):
            result = descend.minimize(replace(case, X=X).problem(), tol=1e-11)
    finally:
        torch.set_float32_matmul_precision("highest")
    assert result.status == "certified"
    assert result.objective == pytest.approx(case.objective(result.coef, result.intercept), rel=1e-13)
    assert descend.certify(case.problem(), result.x).gap < 1e-10
    np.testing.assert_array_equal(X.detach().double().cpu().numpy(), case.X)


def test_the_data_is_never_converted_whole(device):
    from torch.utils._python_dispatch import TorchDispatchMode

    sizes = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), options=None):
            made = function(*arguments, **options or {})
            if isinstance(made, torch.Tensor) and made.dtype == torch.float64:
                sizes.append(made.numel())
            return made

    case = simple_case(columns=10)
    case = on(device, replace(case, X=case.X.astype(np.float32)))
    with Watch():
        descend.minimize(case.problem())
    assert max(sizes) == 300


def test_dependent_columns_are_checked_a_few_rows_at_a_time(device, monkeypatch):
    rng, shapes = np.random.default_rng(0), []
    X = np.hstack([np.eye(10)[rng.integers(10, size=30_000)] for _ in range(3)])
    to_numpy = maths.to_numpy
    monkeypatch.setattr(maths, "to_numpy", lambda values: shapes.append(np.shape(values)) or to_numpy(values))
    case = on(device, Case(X, rng.random(len(X)) < 0.4, "logistic"))
    assert descend.minimize(case.problem()).status == "certified"
    assert 30_000 < max(map(np.prod, shapes)) < X.size / 4


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"loss": "hinge"}, "tensors .* not the hinge loss"),
        ({"loss": "quantile:0.5"}, "not the quantile loss"),
        ({"loss": descend.Loss(lambda y, z: z * z, lambda y, z: 2 * z)}, "not a Loss of your own"),
        ({"constraint": descend.Ball(1)}, r"not a constraint \(Ball\)"),
        ({"X": torch.eye(200).to_sparse()}, "dense tensor"),
        ({"X": torch.ones(200, 2, dtype=torch.complex64)}, "real numbers"),
        ({"X": torch.ones(200, 2, device="meta")}, "device 'meta'"),
        ({"X": torch.ones(200)}, "two dimensions"),
        ({"X": torch.ones(200, 2).index_fill(0, torch.tensor(9), torch.nan)}, "NaN in row 9, column 0"),
        ({"y": torch.ones(3)}, "200 rows, but y has 3"),
    ],
)
def test_refusals_name_the_cause(device, change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        replace(on(device, simple_case()), **change).problem()


def test_running_out_of_device_memory_is_named(device, monkeypatch):
    problem = on(device, simple_case()).problem()

    def exhausted(*arguments, **options):
        raise torch.OutOfMemoryError("Tried to allocate 2 GiB")

    monkeypatch.setattr(torch, "empty", exhausted)
    with pytest.raises(MemoryError, match=f"device {device}.* out of memory"):
        descend.minimize(problem)


def test_the_device_option(device, tmp_path):
    case = simple_case()
    dump_svmlight_file(case.X, case.y, path := str(tmp_path / "train"))
    fit = ["fit", path, "--l2", "0.01", "--json", "--device"]
    found = json.loads(CliRunner().invoke(app, [*fit, device]).stdout)
    assert found["status"] == "certified"
    assert found["objective"] == pytest.approx(case.optimum(), rel=1e-6)
    for arguments, message in [(["cuda:99"], "'cuda:99' is missing"), ([device, "--loss", "hinge"], "hinge")]:
        refused = CliRunner().invoke(app, fit + arguments)
        assert refused.exit_code == 2 and message in refused.stderr


def test_the_core_imports_neither_extra():
    fit = "descend.minimize(descend.LinearProblem([[0.0], [1.0]], [0, 1], 'logistic', l2=1))"
    script = f"import sys, descend, descend.cli.app; {fit}; print({{'torch', 'dask'}} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
