"""Figures that others have published."""

import re

import numpy as np
import pytest
from sklearn.datasets import load_svmlight_file

import descend


# Optima of |w|^2 / 2 plus the sum of the losses, from the research code HYChou0515/twovar-v2.
@pytest.mark.parametrize(
    ("name", "loss", "optimum"),
    [
        ("heart_scale", "squared_hinge", 121.134724437),
        ("heart_scale", "hinge", 96.498277995),
        ("a9a", "squared_hinge", 13742.3973044),
        ("a9a", "hinge", 11433.8076970),
    ],
)
def test_support_vector_machines(real_data, name, loss, optimum):
    X, y = load_svmlight_file(str(real_data(f"libsvm/{name}")))
    X.indices = X.indices.astype(np.int32)
    result = descend.minimize(descend.LinearProblem(X, y, loss, l2=1 / len(y), intercept=False), tol=1e-9)
    assert result.status == "certified"
    assert result.objective * len(y) == pytest.approx(optimum, rel=2e-9)
    assert result.certificate.lower_bound * len(y) <= optimum * (1 + 1e-11)


def nist(path, degree):
    """The problem, and NIST's certified point."""
    table = np.loadtxt(path, skiprows=60)
    certified = [float(value) for value in re.findall(r"^\s+B\d+\s+(\S+)", path.read_text(), re.MULTILINE)]
    X = np.hstack([table[:, 1:] ** power for power in range(1, degree + 1)])
    return descend.LinearProblem(X, table[:, 0], "squared"), np.roll(certified, -1)


@pytest.mark.parametrize(("name", "degree"), [("Norris", 1), ("Pontius", 2), ("Longley", 1)])
def test_nist_coefficients_to_seven_digits(real_data, name, degree):
    problem, certified = nist(real_data(f"nist/{name}.dat"), degree)
    assert descend.minimize(problem).status == "certified"
    np.testing.assert_allclose(descend.minimize(problem, tol=1e-12).x, certified, rtol=1e-7)


@pytest.mark.parametrize(("method", "excess"), [("auto", 1e-6), ("svrg", 1.0)])
def test_filip_is_solved_or_not_certified(real_data, method, excess):
    """Its powers are nearly dependent. A constant has 300 times the least objective."""
    problem, certified = nist(real_data("nist/Filip.dat"), 10)
    result = descend.minimize(problem, method, max_passes=200)
    assert result.objective <= (1 + excess) * problem.value(certified)
    solved = np.allclose(result.x, certified, rtol=1e-3)
    assert solved or (method != "auto" and result.status != "certified")
    assert result.certificate is None or result.certificate.lower_bound <= problem.value(certified)
