"""Penalised curves: their penalty against quadrature, and their fits on tied, skewed and parted columns."""

import functools
import itertools
import operator

import numpy as np
import pandas as pd
import pytest
from scipy.interpolate import BSpline

import descend
from descend.modelling.design import smoothing
from descend.modelling.design.quantiles import Distribution
from descend.solve import scoring

COLUMNS = {
    "even": lambda rng, n: rng.random(n),
    "skewed": lambda rng, n: rng.lognormal(0, 1.5, n),
    "mostly 0": lambda rng, n: rng.exponential(100, n) * (rng.random(n) < 0.1),
    "few values": lambda rng, n: rng.choice([0.0, 1, 2, 3, 50], n),
    "two clusters": lambda rng, n: rng.normal(size=n) + 200 * (rng.random(n) < 0.5),
    "far from 0": lambda rng, n: 1e9 + rng.random(n),
}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def error(found, expected):
    return np.sqrt(np.mean(np.square(found - expected)))


@pytest.mark.parametrize("name", COLUMNS)
def test_the_ridge_is_the_weighted_roughness_and_the_line_is_free(name, rng):
    x = COLUMNS[name](rng, 800)
    knots = smoothing.knots_for(column := Distribution.of(x))
    curves = BSpline(np.pad(knots, 3, "edge"), smoothing.smooth_basis(knots, column), 3)
    long = 3 * np.median(np.diff(knots))
    penalty = sum(
        (end - start) ** 4 * np.clip((end - start) / long, 1, 5) ** 2 * np.outer(bend, bend)
        for start, end in itertools.pairwise(knots)
        for bend in curves([start, end], 2)
    )
    lengths, rises = np.diff(knots)[:, None], np.diff(curves(knots), axis=0)
    rises -= lengths @ np.linalg.lstsq(lengths, rises)[0]
    penalty = penalty / 2 + smoothing.TENSION**2 * rises.T @ rises
    np.testing.assert_allclose(penalty / penalty[1, 1], np.diag(np.arange(len(penalty)) > 0), atol=1e-5)
    np.testing.assert_allclose(curves(x)[:, 0], (x - x.mean()) / x.std(), atol=1e-5)
    covariance = np.cov(curves(x).T, bias=True)
    np.testing.assert_allclose(covariance, np.diag(covariance.diagonal()), atol=1e-6)
    assert covariance.trace() == pytest.approx(2)


def test_a_tied_value_does_not_use_up_the_knots(rng):
    x = COLUMNS["mostly 0"](rng, 20_000)
    rows = np.histogram(x[x > 0], smoothing.knots_for(Distribution.of(x)))[0]
    assert rows.max() < np.count_nonzero(x) / 15


def test_many_parts_keep_the_quantiles_and_the_ends(rng):
    x, shares = rng.lognormal(size=(300, 400)), np.linspace(0, 1, 21)
    merged = functools.reduce(operator.add, map(Distribution.of, x))
    found = merged.quantiles(shares)
    assert len(merged) < 1100 and (found[0], found[-1]) == (x.min(), x.max())
    np.testing.assert_allclose([np.mean(x <= value) for value in found], shares, atol=0.02)


@pytest.mark.parametrize("name", COLUMNS)
def test_the_data_choose_how_much_a_curve_bends(name, rng):
    x = COLUMNS[name](rng, 2000)
    ranks, noise = pd.Series(x).rank(method="dense", pct=True).to_numpy(), 0.3 * rng.normal(size=2000)
    for truth, allowed in (((x - x.mean()) / x.std(), 0.02), (np.sin(9 * ranks), 0.06)):
        model = descend.fit({"x": x, "y": truth + noise}, spline="x")
        assert model.fit.status == "certified"
        assert error(model.predict({"x": x}), truth) < allowed


def test_a_curve_does_not_swing_across_the_gap_to_an_outlier(rng, monkeypatch):
    x = np.append(rng.exponential(1, 500), 300)
    frame, between = {"x": x, "y": np.log1p(x) + 0.2 * rng.normal(size=501)}, np.linspace(0, 300, 100)

    def worst():
        return np.abs(descend.fit(frame, spline="x").predict({"x": between}) - np.log1p(between)).max()

    graded = worst()
    monkeypatch.setattr(smoothing, "MOST_SPLITS", 0)
    assert graded < min(1.7, 0.9 * worst())


def test_beyond_its_range_a_curve_goes_on_along_its_tangent(rng):
    x = np.linspace(0, 1, 300)
    model = descend.fit({"x": x, "y": np.sin(4 * x) + 0.05 * rng.normal(size=300)}, spline="x")
    for places in (np.array([1e-6, 0, -0.2, -0.4]), np.array([1 - 1e-6, 1, 1.2, 1.4])):
        slopes = np.diff(model.predict({"x": places})) / np.diff(places)
        np.testing.assert_allclose(slopes, slopes[0], rtol=1e-3)


def test_a_curve_has_no_unit_and_takes_weights_for_rows(rng):
    frame = pd.DataFrame({"x": rng.poisson(rng.gamma(2, 8, 600)) * 1.0, "times": rng.integers(0, 4, 600)})
    frame["y"] = rng.poisson(1 + np.sin(frame.x / 8) ** 2)
    weighted = descend.fit(frame, "y", weight="times", spline="x", loss="poisson")
    repeated = frame.loc[frame.index.repeat(frame.times), ["x", "y"]]
    rescaled = descend.fit(repeated.assign(x=repeated.x * 1e-7 - 3e-6), spline="x", loss="poisson")
    expected = rescaled.predict({"x": repeated.x * 1e-7 - 3e-6})
    np.testing.assert_allclose(weighted.predict(repeated), expected, rtol=1e-3)


@pytest.fixture
def wave(rng):
    frame = pd.DataFrame({"x": rng.uniform(1, 7, 1200), "kind": rng.choice([*"abc"], 1200)})
    return frame.assign(y=3 + np.sin(2 * frame.x) + 0.3 * rng.normal(size=1200))


@pytest.mark.parametrize(
    "options",
    [
        {"log": "x"},
        {"l2": 1e-4},
        {"l1": 1e-4},
        {"cv": 3},
        {"intercept": False},
        {"intercept": False, "drop": "kind"},
        {"loss": "quantile:0.5"},
        {"loss": "huber:0.5"},
        {"loss": "gamma"},
    ],
    ids=str,
)
def test_a_curve_goes_with_other_options_and_is_saved(wave, options, tmp_path):
    model = descend.fit(wave, spline="x", output=tmp_path / "model", **options)
    assert error(model.predict(wave), 3 + np.sin(2 * wave.x)) < 0.07
    np.testing.assert_array_equal(descend.load_model(tmp_path / "model").predict(wave), model.predict(wave))


def test_dates_and_missing_cells_have_a_curve_and_a_level(wave):
    truth = np.where(wave.index < 100, 8, 3 + np.sin(2 * wave.x))
    wave["y"] += truth - 3 - np.sin(2 * wave.x)
    wave["x"] = (pd.Timestamp("2020-01-01") + pd.to_timedelta(300 * wave.x, "D")).where(wave.index >= 100)
    assert error(descend.fit(wave, smooth=True).predict(wave), truth) < 0.07


def test_classes_that_alternate_are_told_apart(wave):
    wave["y"] = np.array([*"pqr"])[wave.x.astype(int) % 3]
    assert np.mean(descend.fit(wave, spline="x").predict(wave) == wave.y) > 0.9


def test_each_level_gets_a_curve_of_its_own(wave):
    own = (wave.kind == "b") * (wave.x - 3) ** 2 / 4
    model = descend.fit(wave.assign(y=wave.y + own), spline="x", interact="x:kind")
    assert error(model.predict(wave), 3 + np.sin(2 * wave.x) + own) < 0.08


@pytest.mark.parametrize("curves", ["x", ["x", "z"]])
def test_a_curve_is_scaled_by_a_number_or_by_another_curve(wave, rng, curves):
    wave.insert(0, "z", rng.uniform(0, 2, len(wave)))
    own = np.cos(wave.x) * (wave.z if curves == "x" else np.sin(3 * wave.z))
    model = descend.fit(wave.assign(y=wave.y + own), spline=curves, interact="x:z")
    assert error(model.predict(wave), 3 + np.sin(2 * wave.x) + own) < 0.09


def test_smooth_leaves_a_line_to_few_values_and_to_numeric(wave, rng):
    wave = wave.assign(flag=rng.integers(0, 2, len(wave)), dose=rng.random(len(wave)))
    found = descend.fit(wave, "y", smooth=True, numeric="dose")
    np.testing.assert_array_equal(found.coef, descend.fit(wave, "y", spline="x").coef)


@pytest.mark.parametrize(("rows", "columns"), [(60, 10), (200, 60)])
def test_many_curves_on_few_rows_leave_the_noise(rows, columns, rng):
    X, new = rng.normal(size=(2, rows, columns))
    model = descend.fit(X, np.sin(2 * X[:, 0]) + X[:, 1] + 0.3 * rng.normal(size=rows), smooth=True)
    new = new.clip(-1.5, 1.5)
    assert error(model.predict(new), np.sin(2 * new[:, 0]) + new[:, 1]) < 0.4
    assert model.test(0).p_value < 1e-3


def test_dozens_of_curves_still_have_errors(rng):
    X = rng.uniform(size=(1500, 48))
    model = descend.fit(X, np.sin(9 * X[:, 0]) + rng.normal(size=1500), smooth=True)
    assert model.test(0).p_value < 1e-9


def test_a_constant_column_has_no_curve(wave):
    with pytest.warns(UserWarning, match="as constant: fixed"):
        model = descend.fit(wave.assign(fixed=2.0), "y", spline=["x", "fixed"])
    np.testing.assert_array_equal(model.coef, descend.fit(wave, spline="x").coef)


def test_parts_of_a_tied_column_give_the_knots_of_the_whole(wave, tmp_path):
    wave = wave.round({"x": 1}).sort_values("x")
    for k in range(3):
        wave[400 * k : 400 * (k + 1)].to_csv(tmp_path / f"{k}.csv", index=False)
    whole, parts = (descend.fit(data, smooth=True) for data in (wave, tmp_path))
    assert whole.preparation.encoders[0].knots == parts.preparation.encoders[0].knots
    assert error(parts.predict(wave), 3 + np.sin(2 * wave.x)) < 0.07


@pytest.mark.filterwarnings("ignore:.*far outside")
def test_tension_predicts_wine_better(real_data, monkeypatch):
    wines = pd.read_csv(real_data("tables/winequality-white.csv"), sep=None, engine="python")

    def held_out():
        splits = np.random.default_rng(0).random((8, len(wines))) < 0.25
        scores = [descend.fit(wines[~own], smooth=True, loss="squared").score(wines[own]) for own in splits]
        return np.mean([score["RMSE"] for score in scores])

    found = held_out()
    monkeypatch.setattr(smoothing, "TENSION", 0)
    assert found < min(0.72, held_out())


def test_a_flat_likelihood_ends_the_search_at_no_cost_to_the_fit(real_data, monkeypatch):
    houses = pd.read_csv(real_data("tables/california_housing.csv")).dropna().drop(columns="ocean_proximity")
    houses = houses[np.random.default_rng(0).random(len(houses)) > 0.25]
    steps, step = [], scoring.Estimate.scoring_step
    monkeypatch.setattr(scoring.Estimate, "scoring_step", lambda *own: steps.append(1) or step(*own))
    found, count = descend.fit(houses, smooth=True).score(houses)["RMSE"], len(steps)
    monkeypatch.setattr(scoring, "SLIGHT_STEP", 0)
    assert found == pytest.approx(descend.fit(houses, smooth=True).score(houses)["RMSE"], rel=1e-3)
    assert 3 * count < len(steps)


@pytest.mark.filterwarnings("ignore:.*far outside")
@pytest.mark.parametrize("share", [1, 0.8])
def test_the_worst_drivers_get_the_highest_price(real_data, share):
    policies = pd.read_parquet(
        real_data("tables/freMTPL2freq.parquet"), columns=["BonusMalus", "Exposure", "ClaimNb"]
    )
    policies = policies.sample(frac=share, random_state=0)  # the smaller lacks the last claims
    model = descend.fit(policies, "ClaimNb", exposure="Exposure", spline="BonusMalus")
    rates = model.predict({"BonusMalus": [50, *range(100, 231, 10)]})
    assert np.all(np.diff(rates) > 0) and 6 < rates[-1] / rates[0] < 50
