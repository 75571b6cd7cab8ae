"""Coefficients, standard errors and the figures below a summary, against statsmodels."""

import contextlib

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import descend
from descend.modelling.inference import errors as inference

ROWS = 600
LOG = sm.families.links.Log()
FAMILIES = {
    "logistic": sm.families.Binomial(),
    "squared": sm.families.Gaussian(),
    "poisson": sm.families.Poisson(),
    "gamma": sm.families.Gamma(LOG),
    "tweedie:1.5": sm.families.Tweedie(LOG, 1.5),
}


def table(loss):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"age": rng.normal(45, 12, ROWS), "income": rng.gamma(4, 1e4, ROWS)})
    frame["area"] = rng.choice(["a10", "a2", "a1"], ROWS, p=[0.2, 0.5, 0.3])
    frame["w"], frame["o"] = rng.uniform(0.5, 3, ROWS), rng.normal(0, 0.3, ROWS)
    frame["firm"] = rng.integers(0, 40, ROWS)
    z = (frame.age - 45) / 30 + (frame.area == "a1") / 2 + rng.normal(0, 0.4, 40)[frame.firm] + frame.o
    frame["y"] = {
        "logistic": rng.logistic(z) > 0,
        "squared": rng.normal(z, 1 + frame.age / 50),
        "poisson": rng.poisson(np.exp(z)),
        "gamma": rng.gamma(2, np.exp(z)),
        "tweedie:1.5": rng.gamma(rng.poisson(np.exp(z)), 2.0),
    }[loss].astype(float)
    return frame


def design(frame):
    columns = {"intercept": 1.0, "age": frame.age, "income": frame.income}
    return pd.DataFrame(columns | {f"area={a}": frame.area == a for a in ("a1", "a10")}, dtype=float)


def assert_agrees(summary, theirs):
    ours = pd.DataFrame(summary.to_dict()).set_index("term").loc[theirs.params.index]
    expected = np.c_[theirs.params, theirs.bse, theirs.conf_int()]
    np.testing.assert_allclose(ours[["coef", "std_error", "low", "high"]], expected, rtol=1e-5)
    np.testing.assert_allclose(ours.p_value, theirs.pvalues, rtol=1e-3)


@pytest.mark.filterwarnings("ignore:cov_type not fully supported")
@pytest.mark.parametrize("loss", FAMILIES)
@pytest.mark.parametrize("weighted", [False, True])
def test_three_kinds_of_error_are_those_of_statsmodels(loss, weighted):
    frame = table(loss)
    roles = {"weight": "w", "offset": "o", "drop": []} if weighted else {"drop": ["w", "o"]}
    theirs = {"var_weights": frame.w, "offset": frame.o} if weighted else {}
    glm = sm.GLM(frame.y, design(frame), FAMILIES[loss], **theirs)
    plain = descend.fit(frame.drop(columns="firm"), "y", loss=loss, l2=0, **roles)
    clustered = descend.fit(frame, "y", loss=loss, l2=0, cluster="firm", **roles)

    use_t = plain.loss.dispersed
    assert_agrees(plain.summary("model"), fitted := glm.fit(tol=1e-13, use_t=use_t))
    found = plain.inference
    assert (found.deviance, found.dispersion) == pytest.approx((fitted.deviance, fitted.scale), rel=1e-6)
    assert found.aic == pytest.approx(fitted.aic, rel=1e-6)
    assert_agrees(clustered.summary("model"), fitted)
    assert_agrees(plain.summary("robust"), glm.fit(tol=1e-13, cov_type="HC0", use_t=use_t))
    by_firm = glm.fit(tol=1e-13, cov_type="cluster", cov_kwds={"groups": frame.firm}, use_t=True)
    assert_agrees(clustered.summary(), by_firm)
    assert "of 40 clusters; t with 39 degrees of freedom" in str(clustered.summary())


def test_successes_of_trials_have_the_binomial_errors():
    frame = table("squared")
    frame["n"] = (3 * frame.w).astype(int)
    frame["y"] = np.random.default_rng(0).binomial(frame.n, 1 / (1 + np.exp(-frame.y)))
    model = descend.fit(frame, "y", loss="binomial", exposure="n", l2=0, drop=["w", "o", "firm"])
    theirs = sm.GLM(np.c_[frame.y, frame.n - frame.y], design(frame), sm.families.Binomial()).fit(tol=1e-13)
    assert_agrees(model.summary("model"), theirs)
    assert model.inference.aic == pytest.approx(theirs.aic)


@pytest.mark.parametrize(
    "options", [{}, {"no_standardize": True}, {"memory": "1GB"}, {"device": "cpu"}, {"no_intercept": True}]
)
def test_interactions_and_logarithms_are_in_the_original_units(options, tmp_path):
    frame = table("poisson")[["age", "income", "area", "y"]].assign(age=lambda own: own.age + 2000)
    frame.to_csv(tmp_path / "t.csv", index=False)
    pairs = [("age", "income"), ("area", "age")]
    model = descend.fit(tmp_path / "t.csv", loss="poisson", l2=0, log="income", interact=pairs, **options)
    X = design(frame.assign(income=np.log(frame.income))).rename(columns={"income": "log(income)"})
    X["age:log(income)"] = X.age * X["log(income)"]
    if "no_intercept" in options:
        X["area=a2"] = X.pop("intercept") - X["area=a1"] - X["area=a10"]
    X = X.assign(**{f"area={a}:age": X[f"area={a}"] * X.age for a in ("a1", "a10")})
    assert_agrees(model.summary("model"), sm.GLM(frame.y, X, sm.families.Poisson()).fit(tol=1e-13))


def test_rows_of_weight_0_do_not_count():
    frame = table("gamma")
    frame.loc[frame.firm < 5, "w"] = 0
    fits = [
        descend.fit(own, "y", loss="gamma", l2=0, weight="w", cluster="firm")
        for own in (frame, frame[frame.w > 0])
    ]
    for kind in ("model", "cluster"):
        np.testing.assert_allclose(*(fit.summary(kind).to_dict()["std_error"] for fit in fits), rtol=1e-6)


def test_a_free_term_allows_for_shrunk_ones_as_for_random_effects():
    frame = table("squared")[["age", "o", "y"]]
    model = descend.fit(frame, l2=0.5, unpenalised="age", no_standardize=True)
    X = np.c_[np.ones(ROWS), frame[["age", "o"]]]
    inverse = np.linalg.inv(X.T @ X + ROWS * np.diag([0, 0, 0.5]))
    variance = np.sum((frame.y - X @ inverse @ X.T @ frame.y) ** 2) / (ROWS - np.trace(inverse @ X.T @ X))
    expected = np.sqrt(variance * np.diag(inverse)) * [1, 1, np.nan]
    np.testing.assert_allclose(model.summary().to_dict()["std_error"], expected, rtol=1e-6)


@pytest.mark.filterwarnings("ignore:the fit is not certified")
@pytest.mark.parametrize("flaw", ["a copied column", "a level without events"])
def test_terms_that_are_not_determined_leave_the_others_their_errors(flaw):
    frame = table("poisson")[["age", "income", "area", "y"]]
    if flaw == "a copied column":
        flawed, lost, sound = frame.assign(months=12 * frame.age), {"age", "months"}, frame
    else:
        flawed = pd.concat([frame, frame[:3].assign(area="rare", y=0.0)])
        lost, sound = {"area=rare"}, frame
    found, expected = (
        pd.DataFrame(descend.fit(own, "y", loss="poisson", l2=0).summary("model").to_dict()).set_index("term")
        for own in (flawed, sound)
    )
    assert set(found.index[found.std_error.isna()]) == lost
    others = found.drop(list(lost))
    np.testing.assert_allclose(others, expected.loc[others.index], rtol=1e-3)


@pytest.mark.filterwarnings("ignore:the fit is not certified")
@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"l1": 0.01}, "l1 chose the terms"),
        ({"l2": 0.01}, "l2 shrinks every term"),
        ({"categorical": "firm"}, "45 features are too many"),
        ({"target": "area"}, "one for each class"),
        ({"method": "sgd", "max_passes": 2}, "short of the optimum"),
    ],
)
def test_where_there_are_no_errors_the_summary_says_why(options, why, monkeypatch):
    monkeypatch.setattr(inference, "MOST_FEATURES", 20)
    summary = descend.fit(table("squared"), **options).summary()
    assert why in str(summary) and "std error" not in str(summary)
    assert np.isnan(summary.to_dict()["std_error"]).all()


def errors(summary):
    return pd.DataFrame(summary.to_dict()).set_index("term").std_error


def test_a_loss_without_a_likelihood_has_the_larger_of_two_errors():
    frame = table("squared")[["age", "income", "area", "y"]]
    model = descend.fit(frame, loss=descend.Huber(1e3))
    theirs = sm.OLS(frame.y, design(frame)).fit()
    assert_agrees(model.summary("robust"), theirs.model.fit(cov_type="HC0", use_t=True))
    np.testing.assert_allclose(errors(model.summary()), np.maximum(theirs.bse, theirs.HC3_se), rtol=1e-5)
    assert "the larger of" in str(model.summary()) and "AIC" not in str(model.summary())


def test_the_errors_of_a_median_are_near_those_of_statsmodels():
    frame = table("squared")[["age", "income", "area", "y"]]
    theirs = sm.QuantReg(frame.y, design(frame)).fit()
    np.testing.assert_allclose(
        errors(descend.fit(frame, loss="quantile:0.5").summary()), theirs.bse, rtol=0.25
    )


@pytest.mark.parametrize("weighted", [False, True])
def test_counts_that_vary_as_counts_do_keep_their_classical_errors(weighted):
    frame = table("poisson")[["age", "income", "area"]]
    frame["y"] = np.random.default_rng(0).poisson(np.exp(frame.age / 50))
    frame["w"] = 1 + weighted * (np.arange(ROWS) % 7)
    theirs = sm.GLM(frame.y, design(frame), sm.families.Poisson(), freq_weights=frame.w).fit(tol=1e-13)
    assert_agrees(descend.fit(frame, "y", loss="poisson", weight="w").summary(), theirs)


def test_a_saturated_table_of_trials_has_woolfs_error():
    frame = {"arm": ["placebo", "vaccine"], "ill": [80, 10], "people": [1000, 900]}
    summary = descend.fit(frame, "ill", exposure="people", loss="binomial").summary()
    assert errors(summary)["arm=vaccine"] == pytest.approx(np.sqrt(1 / 80 + 1 / 920 + 1 / 10 + 1 / 890), 1e-5)


def test_a_level_for_each_cluster_has_no_error_by_cluster():
    frame = table("squared")[["age", "firm", "y"]]
    model = descend.fit(frame, cluster="firm", categorical="firm")
    assert set(errors(model.summary()).dropna().index) - {"intercept"} == {"age"}
    assert errors(model.summary("model")).notna().all()


@pytest.mark.parametrize("declared", [False, True])
def test_clusters_that_differ_in_case_alone_are_merged_aloud_unless_declared(declared):
    frame = table("squared")[["age", "firm", "y"]]
    keys = pd.Series([f"{'kK'[firm % 2]}{firm // 2}" for firm in frame.firm])
    with (
        contextlib.nullcontext() if declared else pytest.warns(UserWarning, match="40 values of firm are 20")
    ):
        model = descend.fit(frame.assign(firm=keys.astype("category") if declared else keys), cluster="firm")
    assert model.inference.clusters == (40 if declared else 20)


@pytest.mark.parametrize("loss", ["squared", "logistic", "gamma"])
@pytest.mark.parametrize("cov", ["model", "robust", "cluster"])
def test_covariances_and_joint_tests_are_those_of_statsmodels_also_once_saved(loss, cov, tmp_path):
    frame = table(loss).drop(columns=["w", "o"])
    grouping = {"cluster": "firm"} if cov == "cluster" else {"drop": "firm"}
    descend.fit(frame, "y", loss=loss, interact=[("area", "age")], **grouping).save(tmp_path / "model")
    model, X = descend.load_model(tmp_path / "model"), design(frame)
    X = X.assign(**{f"area={a}:age": X[f"area={a}"] * X.age for a in ("a1", "a10")})
    options = {
        "model": {},
        "robust": {"cov_type": "HC0"},
        "cluster": {"cov_type": "cluster", "cov_kwds": {"groups": frame.firm}},
    }[cov]
    use_t = loss != "logistic" or cov == "cluster"
    theirs = sm.GLM(frame.y, X, FAMILIES[loss]).fit(tol=1e-13, use_t=use_t, **options)
    terms = model.summary(cov).to_dict()["term"]
    np.testing.assert_allclose(model.cov(cov), theirs.cov_params().loc[terms, terms], rtol=1e-4)

    for name, part in {"area": "area", "age": "age", "income": "income", "area:age": ":"}.items():
        restrictions = np.eye(X.shape[1])[X.columns.str.contains(part)]
        statistic = theirs.wald_test(restrictions, use_f=False, scalar=True).statistic
        p_value = theirs.wald_test(restrictions, scalar=True).pvalue
        assert model.test(name, cov) == pytest.approx((statistic, len(restrictions), p_value), rel=1e-3)


def test_the_covariance_has_the_errors_of_the_summary_and_no_others():
    frame = table("poisson")[["age", "income", "area", "y"]]
    model = descend.fit(
        frame.assign(y=frame.y**2, months=12 * frame.age), "y", loss="poisson", spline="income"
    )
    assert "the larger of" in str(model.summary())
    np.testing.assert_allclose(np.sqrt(model.cov().diagonal()), errors(model.summary()))
    assert set(errors(model.summary()).isna().loc[lambda own: own].index) == {"months", "spline(income)"}


@pytest.mark.parametrize("loss", FAMILIES)
def test_intervals_for_means_are_those_of_statsmodels(loss):
    frame = table(loss).drop(columns="firm")
    model = descend.fit(frame, "y", loss=loss, offset="o", drop="w")
    glm = sm.GLM(frame.y, design(frame), FAMILIES[loss], offset=frame.o)
    theirs = glm.fit(tol=1e-13, use_t=model.loss.dispersed)
    margins = theirs.t_test(design(frame)).conf_int(0.2) + frame[["o"]].to_numpy()
    if "the larger of" in str(model.summary()):  # these counts are overdispersed
        assert (np.diff(np.log(model.predict_interval(frame, 0.8)), axis=0) > np.diff(margins).T).all()
    else:
        expected = FAMILIES[loss].link.inverse(margins)
        np.testing.assert_allclose(np.transpose(model.predict_interval(frame, 0.8)), expected, atol=1e-5)


@pytest.mark.parametrize("intercept", [True, False])
def test_intervals_for_observations_are_those_of_statsmodels(intercept):
    frame = table("squared")[["age", "income", "w", "y"]]
    X = frame[["age", "income"]].assign(**{"one": 1.0} if intercept else {})
    model, theirs = descend.fit(frame, weight="w", intercept=intercept), sm.WLS(frame.y, X, frame.w).fit()
    for rows, weights in ((frame, frame.w.to_numpy()), (frame.drop(columns="w"), 1.0)):
        found = np.transpose(model.predict_interval(rows, kind="observation"))
        np.testing.assert_allclose(
            found, theirs.get_prediction(X, weights=weights).conf_int(obs=True), atol=1e-5
        )


@pytest.mark.parametrize(
    ("options", "ask", "why"),
    [
        ({"l1": 0.01}, lambda model, rows: model.cov(), "l1 chose the terms"),
        ({"l2": 0.01}, lambda model, rows: model.test("area"), "l2 shrinks every term"),
        ({"l2": 0.01, "unpenalised": "age"}, lambda model, rows: model.test("area"), "is shrunk"),
        ({"l2": 0.01, "unpenalised": "age"}, lambda model, rows: model.predict_interval(rows), "is shrunk"),
        ({"target": "area"}, lambda model, rows: model.predict_interval(rows), "one for each class"),
        ({"absorb": "area"}, lambda model, rows: model.predict_interval(rows), "absorbed levels"),
        (
            {"cluster": "area", "spline": "age", "l2": 0},
            lambda model, rows: model.test("age"),
            "few clusters",
        ),
        ({}, lambda model, rows: model.test("aera"), "did you mean 'area'"),
        ({}, lambda model, rows: model.predict_interval(rows, 95), "between 0 and 1"),
        ({}, lambda model, rows: model.predict_interval(rows, kind="new"), "'mean' or 'observation'"),
        (
            {"loss": "huber:1"},
            lambda model, rows: model.predict_interval(rows, kind="observation"),
            "least sq",
        ),
    ],
)
def test_what_a_model_cannot_give_is_refused_with_the_reason(options, ask, why):
    frame = table("squared")[["age", "income", "area", "y"]]
    with pytest.raises(ValueError, match=why):
        ask(descend.fit(frame, **options), frame)


def test_a_separated_level_leaves_the_others_their_intervals_and_their_test():
    frame = table("poisson")[["age", "area", "y"]]
    frame = pd.concat([frame, frame[:3].assign(area="rare", y=0.0)])
    model = descend.fit(frame, loss="poisson")
    assert model.test("Area") == pytest.approx(
        descend.fit(frame[:ROWS], loss="poisson").test("area"), rel=0.2
    )
    with pytest.warns(UserWarning, match="no interval for 3 rows"):
        low, _ = model.predict_interval(frame)
    assert (np.isnan(low) == (frame.area == "rare")).all()


def test_a_libsvm_file_with_no_penalty_has_errors_too(tmp_path):
    frame = table("squared")
    lines = (f"{row.y} 1:{row.age} 2:{row.w}\n" for row in frame.itertuples())
    (tmp_path / "rows.svm").write_text("".join(lines))
    found = descend.fit(tmp_path / "rows.svm", l2=0).summary().to_dict()
    expected = sm.OLS(frame.y, sm.add_constant(frame[["age", "w"]])).fit()
    np.testing.assert_allclose(found["std_error"], expected.bse, rtol=1e-6)
