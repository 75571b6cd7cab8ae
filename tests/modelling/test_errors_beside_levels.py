"""The errors of a few terms beside more levels than a covariance could hold, against dense algebra."""

import numpy as np
import pandas as pd
import pytest

import descend
from descend.modelling.inference import clusters, errors, sandwich

ROWS, LEVELS, L2 = 1500, 150, 1e-3


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    level, x = np.arange(ROWS) % LEVELS, rng.normal(5, 2, (2, ROWS))
    y = x[0] - x[1] + rng.normal(size=LEVELS)[level] + rng.normal(size=ROWS) * x[0] / 5
    site = rng.integers(30, size=ROWS)
    return pd.DataFrame({"a": x[0], "b": x[1], "level": [f"l{k}" for k in level], "site": site, "y": y})


def expected_errors(frame):
    X = np.c_[np.ones(ROWS), frame[["a", "b"]], pd.get_dummies(frame.level)].astype(float)
    penalty = np.diag([0, 0, 0] + [ROWS * L2] * LEVELS)
    inverse = np.linalg.inv(X.T @ X + penalty)
    residuals = frame.y.to_numpy() - X @ inverse @ X.T @ frame.y.to_numpy()
    left = ROWS - np.trace(inverse @ X.T @ X)
    variance, scores = residuals @ residuals / left, X * residuals[:, None]
    sums = pd.DataFrame(scores).groupby(frame.site).sum().to_numpy()
    meats = {"robust": scores.T @ scores, "cluster": sums.T @ sums * 30 / 29 * (ROWS - 1) / left}
    covariances = {kind: inverse @ (meat + variance * penalty) @ inverse for kind, meat in meats.items()}
    return {
        kind: np.sqrt(own.diagonal()[:3])
        for kind, own in (covariances | {"model": variance * inverse}).items()
    }


@pytest.mark.parametrize("kind", ["MatrixHessian", "SchurHessian", "HessianOperator"])
def test_any_hessian_gives_the_errors_of_the_whole_inverse(frame, kind, monkeypatch):
    monkeypatch.setattr(sandwich, "hessian_kind", lambda objective: getattr(sandwich, kind))
    monkeypatch.setattr(errors, "MOST_BIAS", np.inf)
    monkeypatch.setattr(clusters, "SUMS_AT_A_TIME", 40)
    options = {"l2": L2, "unpenalised": ["a", "b"]}
    plain = descend.fit(frame.drop(columns="site"), "y", **options)
    clustered = descend.fit(frame, "y", cluster="site", **options)
    assert len(plain.inference.covered) == 3
    for name, expected in expected_errors(frame).items():
        found = (clustered if name == "cluster" else plain).summary(name).to_dict()["std_error"]
        # Without a factor, the levels' degrees of freedom are approximate.
        np.testing.assert_allclose(found[:3], expected, rtol=1e-3 if kind == "HessianOperator" else 1e-6)
