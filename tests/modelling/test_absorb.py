"""Fixed effects, against statsmodels on a column for each level."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit

import descend
from descend.linalg import costs
from descend.modelling.inference import sandwich

EFFECTS = ["worker", "firm", "year"]
FAMILIES = {
    "squared": sm.families.Gaussian(),
    "poisson": sm.families.Poisson(),
    "logistic": sm.families.Binomial(),
    "gamma": sm.families.Gamma(sm.families.links.Log()),
}


@pytest.fixture(params=["dense", "sparse"])
def either_solver(request, monkeypatch):
    if request.param == "sparse":
        monkeypatch.setattr(costs, "LARGEST_SIDE", 20)
        monkeypatch.setattr(sandwich, "MOST_FEATURES", 20)


def careers(loss="squared"):
    """Workers stay in one of two regions, so the graph of workers and firms has two components."""
    rng, (worker, year) = np.random.default_rng(0), np.divmod(np.arange(720), 9)
    firm = 2 * rng.integers(18, size=720) + worker % 2
    level = rng.normal(size=80)[worker] / 2 + rng.normal(size=36)[firm] / 3 + year / 20
    x1, x2 = level + rng.normal(size=(2, 720))
    z = level + x1 / 2 - x2 / 4
    draws = {"poisson": rng.poisson(np.exp(z - 1)), "logistic": 1 * (rng.random(720) < expit(z))}
    draws |= {"gamma": rng.gamma(4, np.exp(z)), "squared": z + rng.normal(size=720)}
    return pd.DataFrame({"x1": x1, "x2": x2, "worker": worker, "firm": firm, "year": year, "y": draws[loss]})


def independent(frame, effects):
    """A basis of the effects' columns."""
    dummies = pd.get_dummies(frame[effects].astype("category"), dtype=float).to_numpy()
    basis, sizes, _ = np.linalg.svd(dummies, full_matrices=False)
    return basis[:, sizes > 1e-9]


def with_dummies(frame, loss="squared", effects=EFFECTS, weights=None):
    X = np.column_stack([frame[["x1", "x2"]], independent(frame, effects)])
    return sm.GLM(frame.y.to_numpy(), X, FAMILIES[loss], var_weights=weights).fit(tol=1e-12)


def with_two_outcomes(frame, loss):
    while True:
        ends = [frame.groupby(name).y.transform(end) for name in EFFECTS for end in ("min", "max")]
        lost = np.any(
            [own == 0 for own in ends[1::2]] + [own == 1 for own in ends[::2] if loss == "logistic"], 0
        )
        if not lost.any():
            return frame
        frame = frame[~lost]


def terms(model, *cov):
    return pd.DataFrame(model.summary(*cov).to_dict()).set_index("term")


def clustered(fit, keys):
    """The sandwich of the first two coefficients, with no correction."""
    scores = (
        pd.DataFrame(fit.model.score_obs(fit.params, scale=1.0)).groupby(np.asarray(keys)).sum().to_numpy()
    )
    influences = scores @ np.linalg.inv(fit.model.hessian(fit.params, scale=1.0))[:, :2]
    return influences.T @ influences


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("loss", FAMILIES)
def test_coefficients_and_errors_are_those_of_dummies(either_solver, loss, weighted):
    frame = careers(loss).assign(w=np.random.default_rng(1).integers(1, 4, 720) if weighted else 1)
    model = descend.fit(frame, target="y", absorb=EFFECTS, loss=loss, weight="w", cluster="worker")
    kept = with_two_outcomes(frame, loss)
    expected = with_dummies(kept, loss, weights=kept.w.to_numpy())
    assert model.fit.status == "certified" and model.fit.rows == len(kept)
    assert list(terms(model).index) == ["x1", "x2"]
    assert terms(model).coef.to_numpy() == pytest.approx(expected.params[:2], rel=1e-5)
    assert terms(model, "model").std_error.to_numpy() == pytest.approx(expected.bse[:2], rel=1e-4)
    # The workers lie within the clusters, and so are not counted.
    rows, workers = len(kept), kept.worker.nunique()
    factor = workers / (workers - 1) * (rows - 1) / (rows - len(expected.params) + workers - 1)
    assert model.cov() == pytest.approx(factor * clustered(expected, kept.worker), rel=1e-4)


@pytest.mark.parametrize("absorb", [EFFECTS, ["year"]])
def test_two_columns_of_clusters(absorb):
    frame = careers()
    model = descend.fit(frame, target="y", absorb=absorb, cluster=["worker", "firm"])
    fit = with_dummies(frame, effects=absorb)
    both = (
        clustered(fit, frame.worker)
        + clustered(fit, frame.firm)
        - clustered(fit, frame.worker * 99 + frame.firm)
    )
    assert model.cov() == pytest.approx(both * 36 / 35 * 719 / (720 - 2 - 9), rel=1e-6)
    assert "36 clusters" in str(model.summary())


def test_three_columns_of_clusters_are_refused():
    with pytest.raises(ValueError, match="one or two columns"):
        descend.fit(careers(), target="y", cluster=EFFECTS)


@pytest.mark.parametrize("options", [{}, {"l2": 0}])
def test_terms_that_the_effects_swallow_are_named(either_solver, options):
    frame = careers()
    more = {
        "size": np.sqrt(frame.firm),
        "age": frame.worker % 7 + frame.year,
        "again": frame.x1 - frame.firm / 3,
    }
    model = descend.fit(frame.assign(**more), target="y", absorb=EFFECTS, **options)
    found, expected = terms(model), with_dummies(frame)
    assert model.fit.status == "certified"
    assert "swallow them: size, age" in str(model.summary()) and "repeat them: again" in str(model.summary())
    assert found.coef.to_numpy() == pytest.approx([*expected.params[:2], 0, 0, 0], abs=1e-6)
    assert found.std_error[:2].to_numpy() == pytest.approx(expected.bse[:2], rel=1e-6)
    assert found.std_error[2:].isna().all() and not found.coef[2:].any()
    assert model.fit.l2 == 0 and "shrunk" not in str(model.summary())


def test_levels_with_one_outcome_are_left_out_in_turn_and_predicted_so(tmp_path):
    frame = careers("logistic")
    # Worker 0 has a 1 only at a firm that has nothing else.
    frame.loc[frame.worker == 0, "y"] = 0
    frame.loc[[0, 20, 30], ["firm", "y"]] = 99, 1
    kept = with_two_outcomes(frame, "logistic")
    descend.fit(frame, target="y", absorb=EFFECTS, output=tmp_path / "m.model")
    model = descend.load_model(tmp_path / "m.model")
    assert "left out 3 rows in 1 level of firm" in str(model.summary()) and 0 not in set(kept.worker)
    expected = frame.y.astype(float)
    expected[kept.index] = with_dummies(kept, "logistic").mu
    assert model.predict_proba(frame)[:, 1] == pytest.approx(expected.to_numpy(), abs=1e-6)


@pytest.mark.parametrize("loss", ["poisson", "logistic"])
def test_rows_that_two_effects_separate_together_are_left_out(loss):
    frame = with_two_outcomes(careers(loss), loss)
    # Two rows join the regions, and both would have the first region's workers lower.
    bridges = pd.DataFrame({"x1": 1.0, "x2": 0.0, "worker": [10, 12], "firm": [1, 3], "year": 0, "y": 0})
    model = descend.fit(pd.concat([frame, bridges]), target="y", absorb=EFFECTS, loss=loss)
    predict = model.predict if loss == "poisson" else lambda rows: model.predict_proba(rows)[:, 1]
    assert model.fit.status == "certified" and "2 rows that the effects of worker and firm" in str(
        model.summary()
    )
    assert predict(frame) == pytest.approx(with_dummies(frame, loss).mu, rel=1e-4)
    assert predict(bridges).max() < 1e-8


def test_a_new_level_is_the_average_one():
    frame = careers()
    model = descend.fit(frame, target="y", absorb=["worker", "year"], drop="firm", intercept=False)
    with pytest.warns(UserWarning, match="counts as the average level"):
        (new,) = model.predict(frame[:1].assign(worker=-1))
    assert new == pytest.approx(model.predict(frame.assign(**frame.loc[0, ["x1", "x2"]], year=0)).mean())


@pytest.mark.parametrize("options", [{"l2": 0.1}, {"l1": 0.05}, {"loss": "huber:1"}, {"spline": "x1"}])
def test_the_effects_stay_free_beside_any_other_choice(options):
    frame = careers()
    model = descend.fit(frame, target="y", absorb=EFFECTS, **options)
    residuals = (frame.y - model.predict(frame)).clip(*[-1, 1] * ("loss" in options))
    assert model.fit.status == "certified"
    assert residuals.groupby(frame.firm).mean().abs().max() < 2e-3


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"loss": "multinomial", "target": "year", "absorb": "firm"}, "one margin a row"),
        ({"loss": "quantile:0.5"}, "smooth loss"),
        ({"cv": 3}, "l2 on every term"),
        ({"method": "sdca"}, "l2 on every term"),
        ({"memory": "1GB"}, "fits in memory"),
        ({"interact": "firm:x1"}, "given to both"),
        ({"target": "odd"}, "no row to fit"),
    ],
)
def test_what_cannot_be_absorbed_is_refused(tmp_path, options, cause):
    frame = careers()
    frame.assign(odd=frame.worker % 2).to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(ValueError, match=cause):
        descend.fit(tmp_path / "t.csv", **{"target": "y", "absorb": EFFECTS} | options)


@pytest.mark.parametrize("absorb", [["worker"], EFFECTS])
def test_least_squares_is_proved_where_rounding_hides_that_the_levels_add_up(absorb):
    rng = np.random.default_rng(0)
    levels = {name: rng.integers(count, size=1500) for name, count in zip(EFFECTS, (150, 25, 5), strict=True)}
    frame = pd.DataFrame({"x1": rng.normal(size=1500), "y": rng.normal(size=1500), **levels})
    assert descend.fit(frame[["y", "x1", *absorb]], target="y", absorb=absorb).fit.status == "certified"


def test_robust_errors_count_all_parameters_and_only_rows_with_weight():
    frame = careers().assign(w=1.0 * (np.arange(720) % 7 > 0))
    model, kept = descend.fit(frame, target="y", absorb=EFFECTS, weight="w"), frame[frame.w > 0]
    X = np.column_stack([kept[["x1", "x2"]], independent(kept, EFFECTS)])
    expected = sm.OLS(kept.y.to_numpy(), X).fit(cov_type="HC1")
    assert terms(model, "robust").std_error.to_numpy() == pytest.approx(expected.bse[:2], rel=1e-6)


def test_identifiers_that_differ_in_letter_case_are_different_levels_and_clusters():
    frame = careers()
    named = frame.assign(worker=np.where(frame.worker % 2, "id", "ID") + (frame.worker // 2).astype(str))
    found, expected = (
        descend.fit(own, target="y", absorb=EFFECTS, cluster="worker") for own in (named, frame)
    )
    assert found.cov() == pytest.approx(expected.cov(), rel=1e-6)


def test_a_term_that_separates_only_with_the_effects_leaves_a_model_that_opens(tmp_path):
    frame = with_two_outcomes(careers("poisson"), "poisson")
    frame["x2"] = frame.worker + ((frame.y == 0) & (frame.year == 0))
    with pytest.warns(UserWarning, match="not certified"):
        descend.fit(frame, target="y", absorb=EFFECTS, loss="poisson", output=tmp_path / "m.model")
    found = terms(descend.load_model(tmp_path / "m.model"))
    assert list(found.std_error.isna()) == [False, True]


@pytest.mark.parametrize("reach", [3, 300])
def test_a_rough_solve_misses_no_term_that_poorly_connected_effects_swallow(monkeypatch, reach):
    monkeypatch.setattr(costs, "LARGEST_SIDE", 20)
    rng, worker = np.random.default_rng(0), np.arange(12_000) // 6
    firm = (worker // 3 + rng.integers(reach, size=12_000)) % 667
    frame = pd.DataFrame({"x1": rng.normal(size=12_000), "worker": worker, "firm": firm})
    frame["y"], options = rng.poisson(3, 12_000), {"target": "y", "absorb": EFFECTS[:2], "loss": "poisson"}
    assert "swallow" not in str(descend.fit(frame, **options).summary())
    assert "swallow them: north" in str(
        descend.fit(frame.assign(north=np.sin(firm / 106)), **options).summary()
    )
