"""The errors of a few terms beside more levels than a covariance could hold, against dense algebra."""

import numpy as np
import pandas as pd
import pytest

import descend
from descend.data.matrix import MemoryMatrix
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


def test_products_with_no_columns_are_empty():
    matrix = MemoryMatrix.of(np.eye(5, 2))
    assert [own.shape for _, own in sandwich.products(matrix, 5, np.empty((3, 0)))] == [(5, 0)]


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


@pytest.mark.parametrize("has_slopes", [True, False])
def test_random_levels_have_the_intervals_of_the_mixed_model_equations(
    frame, has_slopes, monkeypatch, tmp_path
):
    monkeypatch.setattr(sandwich, "MOST_SLOPES", np.inf if has_slopes else 0)
    frame["y"] += np.sin(frame.site)
    descend.fit(frame, "y", random=["level", "site"]).save(tmp_path / "model")
    model = descend.load_model(tmp_path / "model")
    levels, sites = pd.get_dummies(frame.level), pd.get_dummies(frame.site)
    X = np.c_[np.ones(ROWS), frame[["a", "b"]], sites, levels].astype(float)
    noise, priors = model.variances["residual"], [model.variances[name] for name in ("site", "level")]
    covariance = np.linalg.inv(X.T @ X / noise + np.diag(1 / np.repeat([np.inf, *priors], [3, 30, LEVELS])))
    np.testing.assert_allclose(model.cov(), covariance[:3, :3], rtol=1e-2, atol=1e-7)

    effects = pd.DataFrame(model.effects("level", at=levels.columns).to_dict())
    assert (effects.weight == ROWS / LEVELS).all()
    np.testing.assert_allclose(
        effects.high - effects.effect, 1.97 * covariance.diagonal()[33:] ** 0.5, rtol=0.01
    )

    def spread(rows, **options):
        return np.diff(model.predict_interval(rows, **options), axis=0)[0] / 2

    # Student's t, with the degrees of freedom of 30 sites or more, lies between these.
    multiples = spread(frame) / np.sqrt(np.vecdot(X @ covariance, X))
    assert multiples.min() > 1.96 and multiples.max() < (2.06 if has_slopes else 2.3)
    with pytest.warns(UserWarning, match="never seen"):
        found = spread(frame.assign(level="new"), kind="observation")
    known = np.vecdot(X[:, :33] @ covariance[:33, :33], X[:, :33])
    np.testing.assert_allclose(found, 2.0 * np.sqrt(known + priors[1] + noise), rtol=0.025)
    with pytest.raises(ValueError, match="no test of 'site'"):
        model.test("site")


def test_few_groups_widen_only_the_predictions_for_a_new_one():
    rng, group = np.random.default_rng(0), np.arange(300) % 3
    table = {"group": group, "y": 3.0 * group + rng.normal(size=300)}
    model, free = descend.fit(table, random="group"), descend.fit(table, categorical="group")
    for kind in ("mean", "observation"):
        found, expected = (own.predict_interval(table, kind=kind) for own in (model, free))
        np.testing.assert_allclose(found, expected, atol=0.01)
    with pytest.warns(UserWarning, match="never seen"):
        low, high = model.predict_interval({"group": [7]})
    # Student's t with 2 degrees of freedom.
    assert (high - low) / 2 == pytest.approx(4.303 * np.sqrt(model.variances["group"] * 4 / 3), rel=0.01)
