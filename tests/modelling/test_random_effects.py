"""Random intercepts and the negative binomial, against statsmodels and in simulations."""

import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy.special import expit

import descend
from descend.solve import reml, scoring

ROWS = 500


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def frame(rng):
    """Classes lie within schools, and markers cross both. `z` is the true margin."""
    room, marker, x = rng.integers(36, size=ROWS), rng.integers(9, size=ROWS), rng.normal(size=ROWS)
    levels = {"school": room // 3, "room": room, "marker": marker}
    z = x / 2 + sum(0.6 * rng.normal(size=36)[own] for own in levels.values())
    return pd.DataFrame(levels | {"x": x, "z": z, "y": z + rng.normal(size=ROWS)})


def fit(frame, random, **options):
    columns = [*random, "x", "y", *(options[role] for role in ("exposure", "weight") if role in options)]
    return descend.fit(frame[columns], "y", random=random, **options)


def terms(model):
    return pd.DataFrame(model.summary().to_dict()).set_index("term")


@pytest.mark.parametrize("random", [["room"], ["school", "room"], ["room", "marker"]])
def test_variances_and_errors_are_those_of_a_mixed_model(frame, random):
    model, parts = fit(frame, random), {name: f"0 + C({name})" for name in random}
    theirs = smf.mixedlm("y ~ x", frame, groups=np.ones(ROWS), vc_formula=parts).fit(gtol=1e-8)
    expected = dict(zip(sorted(random), theirs.vcomp, strict=True)) | {"residual": theirs.scale}
    assert model.variances == pytest.approx(expected, rel=3e-3) and model.fit.status == "certified"
    found = terms(model).loc[["intercept", "x"]]
    np.testing.assert_allclose(found.coef, theirs.fe_params, atol=1e-4)
    np.testing.assert_allclose(found.std_error, theirs.bse_fe, rtol=5e-3)
    np.testing.assert_allclose(model.predict(frame), theirs.fittedvalues, atol=2e-3)


@pytest.mark.parametrize("loss", ["squared", "gamma"])
def test_whole_weights_are_precisions_like_any_others(frame, rng, loss):
    sizes = rng.integers(1, 20, ROWS)
    means = frame.z + 3 * rng.normal(size=ROWS) / sizes**0.5
    frame["y"] = means if loss == "squared" else rng.gamma(sizes, np.exp(frame.z) / sizes)
    whole, other = (fit(frame.assign(n=unit * sizes), ["room"], weight="n", loss=loss) for unit in (1, 0.7))
    assert whole.variances["room"] == pytest.approx(other.variances["room"], rel=1e-6)
    assert whole.variances["residual"] == pytest.approx(other.variances["residual"] / 0.7, rel=1e-6)
    np.testing.assert_allclose(whole.cov(), other.cov(), rtol=1e-5)


def test_the_residual_variance_under_hubers_loss_is_in_the_targets_square(frame):
    small, large = (fit(frame.assign(y=c * frame.y), ["room"], loss=f"huber:{c / 20}") for c in (1, 1000))
    assert 1 < small.variances["residual"] < 3  # about pi / 2 times the noise's, as for a median
    assert large.variances["residual"] == pytest.approx(1e6 * small.variances["residual"], rel=0.01)


def test_levels_that_leave_no_noise_give_no_false_precision(frame):
    frame["y"] = frame.x + frame.groupby("room").z.transform("mean")
    model = fit(frame, ["room"])
    assert terms(model).std_error.isna().tolist() == [True, False] and "no noise" in str(model.summary())


def test_every_random_column_has_a_variance_of_its_own(frame):
    model = fit(frame.assign(country="CH"), ["room", "country"])
    assert model.variances == pytest.approx(fit(frame, ["room"]).variances | {"country": 0}, rel=2e-3)
    with pytest.raises(ValueError, match="rename 'residual'"):
        fit(frame.rename(columns={"room": "residual"}), ["residual"])


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_levels_that_free_terms_repeat_widen_no_interval(frame, loss):
    frame = frame[["x", "marker"]].assign(y=frame.y > 0 if loss == "logistic" else frame.y)
    options = {"target": "y", "categorical": "marker", "loss": loss}
    model = descend.fit(
        frame.assign(again=frame.marker, country="CH"), random=["again", "country"], **options
    )
    assert model.variances["again"] == model.variances["country"] == 0
    np.testing.assert_allclose(terms(model).std_error, terms(descend.fit(frame, **options)).std_error, 0.01)


def test_an_unseen_level_adds_nothing_also_after_saving(frame, tmp_path):
    model = fit(frame, ["room"])
    model.save(tmp_path / "m")
    loaded = descend.load_model(tmp_path / "m")
    with pytest.warns(UserWarning, match="never seen"):
        assert loaded.predict({"room": [99], "x": [2.0]}) == pytest.approx(terms(model).coef @ [1, 2])
    assert loaded.variances == model.variances and "residual" in str(loaded.summary())


@pytest.mark.parametrize(
    "loss", ["logistic", "binomial", "poisson", "negative_binomial", "gamma", "tweedie:1.5", "huber"]
)
def test_each_smooth_loss_finds_the_variance_of_the_effects(rng, loss):
    room, effects = np.arange(6000) % 100, rng.normal(0, 0.6, 100)
    means = np.exp(effects[room])
    y = {
        "logistic": rng.random(6000) < means / (1 + means),
        "binomial": rng.binomial(4, means / (1 + means)),
        "poisson": rng.poisson(means),
        "negative_binomial": rng.poisson(rng.gamma(2, means / 2)),
        "gamma": rng.gamma(2, means),
        "tweedie:1.5": rng.gamma(rng.poisson(means**0.5), means**0.5),
        "huber": effects[room] + rng.standard_t(2, 6000),
    }[loss]
    frame = pd.DataFrame({"room": room, "x": rng.normal(size=6000), "y": y, "trials": 4})
    model = fit(frame, ["room"], loss=loss, **{"exposure": "trials"} if loss == "binomial" else {})
    assert model.variances["room"] == pytest.approx(effects.var(), rel=0.2)
    assert model.fit.status == "certified" and terms(model).std_error.notna().all()


@pytest.mark.parametrize("options", [{}, {"monotone": {"x": "increasing"}}])
def test_effects_that_dwarf_the_noise_of_amounts_are_not_taken_for_it(rng, options):
    room, effects, x = np.arange(400) % 40, rng.normal(0, 3, 40), rng.normal(size=400)
    frame = pd.DataFrame({"room": room, "x": x, "y": rng.gamma(2, np.exp(effects[room] + x))})
    variances = fit(frame, ["room"], loss="gamma", **options).variances
    assert variances == pytest.approx({"room": effects.var(), "residual": 0.5}, rel=0.15)


def test_a_few_large_amounts_do_not_hide_the_effects_from_poissons_loss(rng):
    room, effects = np.arange(3000) % 60, rng.normal(0, 2, 60)
    frame = pd.DataFrame({"room": room, "y": rng.gamma(0.5, 100 * np.exp(effects[room]))})
    model = descend.fit(frame, random="room", loss="poisson")
    means, edf = model.predict(frame), float(re.search(r"room \((\d+\.\d)\)", str(model))[1])
    pearson = np.sum((frame.y - means) ** 2 / means) / (3000 - edf - 1)
    assert model.variances["residual"] == pytest.approx(pearson, rel=0.01)
    assert model.variances["room"] > effects.var() / 2


@pytest.mark.parametrize("groups", [100, 600])
def test_a_logistic_variance_maximises_laplaces_approximation(rng, groups):
    """With the curvatures taken as fixed, it would be a third too small."""
    y = rng.random((groups, 5)) < expit(1 + 1.5 * rng.normal(size=(groups, 1)))
    rows = np.c_[np.eye(groups), np.ones(groups)]

    def deviance(variance):
        x, ridge = np.zeros(groups + 1), np.append(np.full(groups, 1 / variance), 0)
        for _ in range(8):
            chances = expit(rows @ x)
            hessian = rows.T * (5 * chances * (1 - chances)) @ rows + np.diag(ridge)
            x -= np.linalg.solve(hessian, rows.T @ (5 * chances - y.sum(axis=1)) + ridge * x)
        fit = -2 * np.log(np.where(y.T, chances, 1 - chances)).sum() + ridge @ x**2
        return fit + np.linalg.slogdet(hessian)[1] + groups * np.log(variance)

    found = descend.fit({"room": np.arange(groups).repeat(5), "y": y.ravel()}, random="room").variances[
        "room"
    ]
    assert deviance(found) < min(deviance(found * 1.08), deviance(found / 1.08))


@pytest.mark.parametrize(
    "options", [{"l2": 1e-9}, {"l2": 0}, {"l1": 1e-9}, {"method": "lbfgs"}, {"method": "sdca"}, {"cv": 3}]
)
def test_random_intercepts_are_tuned_whatever_the_other_terms_get(frame, options):
    model = fit(frame, ["room"], **options)
    assert model.variances == pytest.approx(fit(frame, ["room"]).variances, rel=0.02)
    assert model.fit.status == "certified"


def test_curves_beside_many_levels_are_those_of_one_dense_matrix(rng, monkeypatch):
    room, (x, u) = rng.integers(600, size=1500), rng.uniform(size=(2, 1500))
    frame = {
        "room": room,
        "x": x,
        "u": u,
        "y": np.sin(6 * x) + rng.normal(size=600)[room] + rng.normal(size=1500),
    }
    model = descend.fit(frame, random="room", spline=["x", "u"])
    monkeypatch.setattr(reml, "cheapest_factor", lambda objective: reml.MatrixHessian)
    assert model.variances == pytest.approx(descend.fit(frame, random="room", spline=["x", "u"]).variances)


def test_probes_find_the_variances_of_thousands_of_crossed_levels(rng):
    effects = {"a": rng.normal(size=2500), "b": rng.normal(0, 0.5, 2000), "c": np.zeros(300)}
    frame = pd.DataFrame({name: rng.integers(len(own), size=20_000) for name, own in effects.items()})
    frame["y"] = sum(own[frame[name]] for name, own in effects.items()) + rng.normal(size=20_000)
    frame["y"] -= (frame.y - effects["a"][frame.a] - effects["b"][frame.b]).groupby(frame.c).transform("mean")
    model, expected = (
        descend.fit(frame, random=list(effects)),
        {name: own.var() for name, own in effects.items()},
    )
    assert model.variances == pytest.approx(expected | {"residual": 1}, rel=0.06)


@pytest.mark.parametrize(
    ("name", "plain"), [("SHORT_STEP", reml.ACCURACY), ("FASTEST_RATE", 1.0), ("MOST_STRETCH", 1.0)]
)
def test_the_searchs_shortcuts_save_factorisations_and_change_no_variance(rng, monkeypatch, name, plain):
    room, marker, x = rng.integers(700, size=3000), rng.integers(50, size=3000), rng.normal(size=3000)
    z = rng.normal(1, 1.5, 700)[room] + rng.normal(0, 0.4, 50)[marker] + np.sin(2 * x)
    frame = pd.DataFrame({"room": room, "marker": marker, "x": x, "y": rng.random(3000) < expit(z)})
    made, estimate = [], scoring.Estimate
    monkeypatch.setattr(scoring, "Estimate", lambda *arguments: made.append(1) or estimate(*arguments))
    quick, count = fit(frame, ["room", "marker"]).variances, len(made)
    monkeypatch.setattr(reml, name, plain)
    assert quick == pytest.approx(fit(frame, ["room", "marker"]).variances, rel=0.03)
    assert count < len(made) - count


def test_a_variance_of_0_does_not_stall_gradient_descent(frame):
    frame["y"] += 5 - frame.groupby("marker").y.transform("mean")
    model = descend.fit(frame[["marker", "y"]], random="marker", method="gd")
    assert model.variances["marker"] == 0 and model.fit.status == "certified"


def test_levels_that_say_nothing_are_named(frame, rng):
    frame["y"] -= (frame.y - fit(frame, ["room"]).predict(frame)).groupby(frame.marker).transform("mean")
    model = fit(frame.assign(row=rng.permutation(ROWS)), ["marker", "row", "room"])
    assert model.variances["marker"] == model.variances["row"] == 0 < model.variances["room"]
    assert "no signal, so a variance of 0: marker" in model.notes
    assert any(note.startswith("one row a level") and note.endswith(": row") for note in model.notes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "quantile:0.5"}, "random=: REML needs a smooth loss"),
        ({"target": "marker", "loss": "multinomial"}, "random=: REML needs one output"),
        ({"unpenalised": "room"}, "given to both"),
    ],
)
def test_what_has_no_variance_is_refused(frame, options, message):
    with pytest.raises(ValueError, match=message):
        descend.fit(frame, random="room", **options)


@pytest.mark.parametrize(("groups", "spread"), [(6, 1.0), (10, 0.3)])
def test_intervals_cover_an_effect_that_rests_on_few_groups(rng, groups, spread):
    room, hits = np.arange(12 * groups) % groups, []
    for _ in range(200):
        x = rng.normal(size=groups)[room]
        y = x + spread * rng.normal(size=groups)[room] + rng.normal(size=len(room))
        low, high = terms(descend.fit({"room": room, "x": x, "y": y}, random="room")).loc["x"].iloc[2:4]
        hits.append(low < 1 < high)
    assert 0.92 <= np.mean(hits) < 0.995


@pytest.fixture
def counts(frame, rng):
    years = rng.uniform(0.5, 3, ROWS)
    return frame.assign(years=years, y=rng.poisson(rng.gamma(2, years * np.exp(frame.x / 2))))


@pytest.mark.parametrize("options", [{}, {"method": "lbfgs"}, {"memory": "1GB"}])
def test_the_negative_binomial_has_the_greatest_likelihood(counts, options, tmp_path):
    counts[["x", "years", "y"]].to_csv(tmp_path / "t.csv", index=False)
    descend.fit(tmp_path / "t.csv", exposure="years", loss="negative_binomial", **options).save(
        tmp_path / "m"
    )
    model = descend.load_model(tmp_path / "m")
    theirs = smf.negativebinomial("y ~ x", counts, exposure=counts.years).fit(disp=0, gtol=1e-9)
    np.testing.assert_allclose([*terms(model).coef, model.loss.alpha], theirs.params, rtol=1e-3)
    np.testing.assert_allclose(terms(model).std_error, theirs.bse[:2], rtol=0.03)
    assert model.fit.status == "certified" and model.inference.aic == pytest.approx(theirs.aic)


def test_a_given_dispersion_is_the_alpha_of_statsmodels(counts):
    model = descend.fit(counts[["x", "years", "y"]], exposure="years", loss="negative_binomial:2")
    family = sm.families.NegativeBinomial(alpha=2)
    theirs = smf.glm("y ~ x", counts, family=family, exposure=counts.years).fit(tol=1e-12)
    np.testing.assert_allclose(terms(model).iloc[:, :2], np.c_[theirs.params, theirs.bse], rtol=1e-5)
    assert (model.inference.deviance, model.inference.aic) == pytest.approx((theirs.deviance, theirs.aic))


def test_the_dispersion_is_not_lost_in_many_random_intercepts(rng):
    room = np.arange(4000) % 800
    y = rng.poisson(rng.gamma(2, 5 * np.exp(rng.normal(size=800))[room]))
    model = descend.fit({"room": room, "y": y}, random="room", loss="negative_binomial")
    assert model.loss.alpha == pytest.approx(0.5, rel=0.08)


@pytest.mark.parametrize(("mean", "alpha"), [(1e9, 1e-6), (1e7, 1e-7), (1e4, 3e-4), (1e12, 2.0)])
def test_the_dispersion_of_huge_counts_is_not_lost_in_rounding(frame, rng, mean, alpha):
    frame = frame[["x"]].assign(y=rng.poisson(rng.gamma(1 / alpha, alpha * mean * np.exp(frame.x / 4))))
    assert descend.fit(frame, loss="negative_binomial").loss.alpha == pytest.approx(alpha, rel=0.25)


def test_counts_that_vary_too_little_give_poissons_fit(frame, rng):
    frame = frame[["x"]].assign(y=rng.binomial(4, 1 / (1 + np.exp(-frame.x / 3))))
    model = descend.fit(frame, loss="negative_binomial")
    np.testing.assert_allclose(model.coef, descend.fit(frame, loss="poisson").coef, rtol=1e-4)
    assert "no more than Poisson's" in str(model) and model.fit.status == "certified"


@pytest.mark.parametrize(
    ("loss", "message"),
    [("negative_binomial", "here give one"), ("negative_binomial:0", 'use the loss "poisson"')],
)
def test_a_problem_needs_a_positive_dispersion(loss, message):
    with pytest.raises(ValueError, match=message):
        descend.LinearProblem(np.eye(3), [0, 1, 2], loss)
