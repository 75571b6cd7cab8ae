"""Seeded simulations: the default 95% interval of `x` covers the truth, or is withheld with its reason."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import norm

import descend

RUNS = 400


def linear(rng, rows, slope=2.0, noise=1.0):
    x = rng.uniform(0, 10, rows)
    return {"x": x, "y": slope * x + noise * rng.normal(size=rows)}


def confounded(rng):
    other = rng.normal(size=100)
    x = other + 0.2 * rng.normal(size=100)
    return {"other": other, "x": x, "y": 3 * other + 0.3 * rng.normal(size=100)}


def few_rows(rng):
    return {name: rng.normal(size=7) for name in ("x", "a", "b", "y")}


def clustered(rng, count, size=20):
    site = np.repeat(np.arange(count), size)
    x, noise = (rng.normal(size=len(site)) + share * rng.normal(size=count)[site] for share in (0.3, 1.0))
    return {"site": site, "x": x, "y": noise}


def treated_clusters(rng, treated, count=30):
    return clustered(rng, count, 10) | {"x": 1.0 * (np.repeat(np.arange(count), 10) < treated)}


def negative_binomial(rng, rows):
    x = rng.normal(size=rows)
    return {"x": x, "y": rng.poisson(rng.gamma(2, np.exp(2 + x / 2) / 2))}


def small_rates(rng):
    x = rng.normal(size=200)
    return {"x": x, "y": 1e-5 * rng.gamma(4, np.exp(x / 2))}


def beta_binomial(rng):
    x = rng.normal(size=80)
    chance = expit(x / 2)
    return {"x": x, "n": np.full(80, 50), "y": rng.binomial(50, rng.beta(8 * chance, 8 * (1 - chance)))}


def fanning_out(rng):
    x = rng.uniform(0, 10, 400)
    return {"x": x, "y": 2 * x + (1 + x / 2) * rng.normal(size=400)}


def thin_levels(rng, confounding):
    level, effects = np.repeat(np.arange(40), 4), 3 * rng.normal(size=40)
    x = rng.normal(size=160) + confounding * effects[level]
    return {"level": [f"l{k}" for k in level], "x": x, "y": effects[level] + rng.normal(size=160)}


def beside_a_separated_level(rng):
    x, kind = rng.normal(size=200), rng.choice(["a", "b", "c"], 200, p=[0.5, 0.45, 0.05])
    return {"x": x, "kind": kind, "y": (rng.logistic(x) > 0) & (kind != "c")}


def separated(rng):
    dose = rng.normal(size=100)
    return {"dose": dose, "x": rng.normal(size=100), "y": dose > 0}


def survey(rng):
    x = rng.normal(size=300)
    return {"x": x, "w": rng.uniform(500, 1500, 300), "y": rng.logistic(x) > 0}


def a_few_large_trials(rng):
    trials = np.where(np.arange(2000) < 60, 100, 1)
    return {"x": rng.normal(size=2000), "n": trials, "y": rng.binomial(trials, rng.beta(10, 10, 2000))}


def matched_pairs(rng):
    pair, x = np.repeat(np.arange(100), 2), np.tile([0, 1], 100)
    return {"pair": pair, "x": x, "y": rng.logistic(1.5 * x + 2 * rng.normal(size=100)[pair]) > 0}


def small_groups(rng):
    group, x = np.repeat(np.arange(200), 5), rng.normal(size=1000)
    return {"group": group, "x": x, "y": rng.logistic(x + 1.5 * rng.normal(size=200)[group]) > 0}


BINOMIAL = {"loss": "binomial", "exposure": "n"}
COVERED = {
    "a precise slope": (lambda rng: linear(rng, 30, noise=0.05), 2, {}),
    "a confounded zero": (confounded, 0, {}),
    "seven rows": (few_rows, 0, {}),
    "three clusters": (lambda rng: clustered(rng, 3), 0, {"cluster": "site"}),
    "ten clusters": (lambda rng: clustered(rng, 10), 0, {"cluster": "site"}),
    "three treated clusters of thirty": (lambda rng: treated_clusters(rng, 3), 0, {"cluster": "site"}),
    "two treated clusters of eight": (lambda rng: treated_clusters(rng, 2, 8), 0, {"cluster": "site"}),
    "overdispersed counts": (lambda rng: negative_binomial(rng, 300), 0.5, {"loss": "poisson"}),
    "a few overdispersed counts": (lambda rng: negative_binomial(rng, 40), 0.5, {"loss": "poisson"}),
    "rates that are no counts": (small_rates, 0.5, {"loss": "poisson"}),
    "overdispersed trials": (beta_binomial, 0.5, BINOMIAL),
    "a few large trials": (a_few_large_trials, 0, BINOMIAL),
    "survey weights": (survey, 1, {"weight": "w"}),
    "Huber with a small delta": (lambda rng: linear(rng, 200, 500, 1e4), 500, {"loss": "huber:1"}),
    "Huber on few rows": (lambda rng: linear(rng, 30), 2, {"loss": "huber:1.35"}),
    "a median": (lambda rng: linear(rng, 100, 500, 1e4), 500, {"loss": "quantile:0.5"}),
    "a quantile of rising noise": (fanning_out, 2 + norm.ppf(0.9) / 2, {"loss": "quantile:0.9"}),
    "beside shrunk levels": (lambda rng: thin_levels(rng, 0), 0, {}),
    "a trait of six random groups": (lambda rng: treated_clusters(rng, 3, 6), 0, {"random": "site"}),
    "beside a separated level": (beside_a_separated_level, 1, {}),
}
WITHHELD = {
    "under l2": (confounded, {"l2": 0.01}, "l2 shrinks every term"),
    "after cross-validation": (confounded, {"cv": 3, "unpenalised": "x"}, "cross-validation chose"),
    "confounded with shrunk levels": (lambda rng: thin_levels(rng, 0.3), {}, "shrinking of others biases"),
    "under separation": (separated, {}, "l2 shrinks every term"),
    "under separation, with no penalty": (separated, {"l2": 0}, "no standard error"),
    "matched pairs": (matched_pairs, {"categorical": "pair"}, "too few events"),
    "one treated cluster": (lambda rng: treated_clusters(rng, 1), {"cluster": "site"}, "one cluster"),
    "an extreme quantile": (lambda rng: linear(rng, 200), {"loss": "quantile:0.99"}, "too few rows"),
    "a median of ties": (
        lambda rng: {"x": rng.normal(size=200), "y": rng.poisson(0.3, 200)},
        {"loss": "quantile:0.5"},
        "no density",
    ),
}


def row_of_x(summary):
    return pd.DataFrame(summary.to_dict()).set_index("term").loc["x"]


@pytest.mark.parametrize("case", COVERED)
def test_intervals_cover(case):
    draw, truth, options = COVERED[case]
    rng = np.random.default_rng(1)
    rows = pd.DataFrame(row_of_x(descend.fit(draw(rng), "y", **options).summary()) for _ in range(RUNS))
    given = rows.dropna()
    assert len(given) >= 0.9 * RUNS
    assert 0.92 <= np.mean((given.low <= truth) & (truth <= given.high)) < 0.995


@pytest.mark.filterwarnings("ignore:the fit is not certified")
@pytest.mark.parametrize("case", WITHHELD)
def test_intervals_that_would_miss_are_withheld_with_the_reason(case):
    draw, options, reason = WITHHELD[case]
    rng = np.random.default_rng(1)
    for _ in range(10):
        summary = descend.fit(draw(rng), "y", **options).summary()
        assert row_of_x(summary)[["std_error", "low", "high", "p_value"]].isna().all()
        assert reason in str(summary)


@pytest.mark.parametrize(
    "curve",
    [lambda x: np.sin(2 * np.pi * x), lambda x: x + 0.8 * (x - 0.5) ** 2],
    ids=["a wave", "nearly a line"],
)
def test_bands_cover_along_a_curve(curve):
    rng, covered = np.random.default_rng(1), []
    for x in rng.uniform(size=(100, 300)):
        model = descend.fit({"x": x, "y": curve(x) + 0.5 * rng.normal(size=300)}, spline="x")
        band = pd.DataFrame(model.effects("x").to_dict())
        covered.append((curve(band.value) - curve(x).mean()).between(band.low, band.high).mean())
    assert 0.9 <= np.mean(covered) < 0.99


def test_intervals_for_predictions_cover_a_slight_bend():
    rng, x = np.random.default_rng(2), np.linspace(-1, 1, 200)
    truth, covered = x + x * x / 2, []
    for noise in rng.normal(size=(80, 200)):
        low, high = descend.fit({"x": x, "y": truth + noise}, spline="x").predict_interval({"x": x})
        covered.append(np.mean((low < truth) & (truth < high)))
    assert 0.92 < np.mean(covered) < 0.98


def test_the_test_of_a_curve_holds_its_level_and_finds_a_wave():
    def rejections(size, runs):
        rng = np.random.default_rng(1)
        tables = (
            {"x": x, "y": size * np.cos(12 * x) + rng.normal(size=200)} for x in rng.uniform(size=(runs, 200))
        )
        return np.mean([descend.fit(table, spline="x").test("x").p_value < 0.05 for table in tables])

    assert 0.02 < rejections(0, 300) < 0.08 and rejections(0.7, 20) > 0.8


@pytest.mark.filterwarnings("ignore:.*no finite|.*left out")
@pytest.mark.parametrize("kind", ["random", "absorb"])
def test_intervals_allow_for_the_bias_from_small_groups(kind):
    rng = np.random.default_rng(1)
    summaries = [descend.fit(small_groups(rng), "y", **{kind: "group"}).summary() for _ in range(60)]
    rows = pd.DataFrame(map(row_of_x, summaries))
    assert np.mean(abs(rows.coef - 1) < 1.96 * rows.std_error) < 0.8
    assert np.mean((rows.low < 1) & (rows.high > 1)) >= 0.92 and "stretched" in str(summaries[0])
