"""With no penalty given, a term that the data determine is free, any other is shrunk, and no unit matters."""

import re
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.polynomial import Polynomial
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.linear_model import Ridge

import descend
from descend.modelling.checkpoint import with_baselines
from descend.modelling.design.categories import FEW_LEVELS
from descend.modelling.options import Asked, Setup
from descend.modelling.setting_up import read_training
from descend.modelling.training import Training

ROWS = 600


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def frame(rng):
    frame = pd.DataFrame(
        {"x": rng.normal(5, 2, ROWS), "kind": rng.choice(list("abc"), ROWS, p=[0.5, 0.3, 0.2])}
    )
    frame["shop"] = [f"s{k}" for k in rng.integers(150, size=ROWS)]
    return frame.assign(y=rng.gamma(5, np.exp(frame.x / 4 + (frame.kind == "b"))))


def terms(model):
    return pd.DataFrame(model.summary().to_dict()).set_index("term")


def shrunk(model):
    """What is named, for each reason."""
    notes = [note.partition(", as ")[2] for note in model.notes if note.startswith("shrunk by l2 = ")]
    return dict(note.split(": ") for note in notes)


@pytest.mark.parametrize("family", [smf.ols, smf.logit])
def test_an_ordinary_table_gives_what_statsmodels_gives(frame, family):
    if family is smf.logit:
        frame["y"] = 1 * (frame.y > frame.y.median())
    model, theirs = descend.fit(frame, "y", drop="shop"), family("y ~ x + kind", frame).fit(disp=0)
    expected = np.c_[theirs.params, theirs.bse, theirs.conf_int(), theirs.pvalues]
    np.testing.assert_allclose(terms(model).loc[["intercept", "kind=b", "kind=c", "x"]], expected, rtol=1e-4)
    assert model.fit.l2 == 0 and not shrunk(model)


def test_three_classes_are_fitted_by_maximum_likelihood(frame):
    model = descend.fit(frame, "kind", drop="shop")
    theirs = smf.mnlogit("code ~ x + y", frame.assign(code=frame.kind.map("abc".index))).fit(disp=0)
    np.testing.assert_allclose(model.predict_proba(frame), theirs.predict(frame), atol=1e-4)


def test_an_ordered_category_is_measured_from_its_first_level(frame):
    frame["kind"] = pd.Categorical(frame.kind, ["c", "a", "b"], ordered=True)
    assert terms(descend.fit(frame, "y", drop="shop")).index.tolist()[2:] == ["kind=a", "kind=b"]


def test_thin_levels_are_shrunk_by_a_ridge_on_them_alone_as_random_intercepts_are(frame, rng):
    frame["y"] += 8 * rng.normal(size=150)[frame.shop.factorize()[0]]
    model = descend.fit(frame, "y")
    variances = descend.fit(frame, "y", random="shop").variances
    assert ROWS * model.fit.l2 == pytest.approx(variances["residual"] / variances["shop"])
    # A column that is stretched a million times feels no penalty.
    X = np.c_[1e6 * frame.x, 1e6 * pd.get_dummies(frame.kind, drop_first=True), pd.get_dummies(frame.shop)]
    ridge = Ridge(ROWS * model.fit.l2, solver="svd").fit(X, frame.y)
    np.testing.assert_allclose(model.predict(frame), ridge.predict(X), rtol=1e-3)
    assert shrunk(model) == {"categories of many thin levels": "shop"}
    assert f"l2 = {model.fit.l2:.3g}, as categories" in str(model.summary()) and "REML" in str(model)
    assert terms(model).p_value.dropna().index.tolist() == ["intercept", "x", "kind=b", "kind=c"]


@pytest.mark.parametrize(
    ("levels", "rows", "chance", "is_thin"),
    [
        (FEW_LEVELS, 3, None, False),
        (30, 3, None, True),
        (30, 10, None, False),
        (30, 60, 0.5, False),
        (30, 60, 0.1, True),
    ],
)
def test_a_level_is_thin_by_its_rows_or_its_events(rng, levels, rows, chance, is_thin):
    y = rng.lognormal(0, 3, levels * rows) if chance is None else rng.random(levels * rows) < chance
    model = descend.fit({"level": np.arange(len(y)) % levels, "y": y}, categorical="level")
    assert shrunk(model) == ({"categories of many thin levels": "level"} if is_thin else {})


def test_words_are_shrunk_and_an_exempt_column_is_not(frame):
    frame["note"] = frame.kind.map({"a": "good stay", "b": "bad stay", "c": "no word"})
    assert shrunk(descend.fit(frame, "y", text="note", drop="kind", unpenalised="shop")) == {"text": "note"}


@pytest.mark.parametrize(
    ("rows", "columns", "two_classes"), [(40, 35, False), (30, 200, False), (200, 30, True)]
)
def test_more_columns_than_the_rows_bear_are_shrunk(rng, rows, columns, two_classes):
    X = rng.normal(size=(rows, columns))
    y = X[:, 0] + 2 * rng.normal(size=rows)
    model = descend.fit(X, y > 0 if two_classes else y)
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    problem = descend.LinearProblem(X, *((y > 0, "logistic") if two_classes else (y, "squared")))
    np.testing.assert_allclose(model.coef, descend.tune(problem).result.coef, atol=1e-3)
    assert list(shrunk(model)) == ["more columns than the rows bear"]


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"loss": "quantile:0.5"}, "needs a smooth loss"),
        ({"target": "kind"}, "needs one output"),
        ({"text": "note"}, "would cost many times the fit"),
    ],
)
def test_where_reml_does_not_apply_a_rule_does_and_says_so(frame, rng, options, why):
    if "text" in options:
        frame["note"] = [" ".join(f"w{k}" for k in rng.integers(1500, size=20)) for _ in range(ROWS)]
    model = descend.fit(frame, **{"target": "y"} | options)
    assert re.search(f"a scale-free rule gives the strength of .*shop.*: REML.* {why}", str(model))
    assert model.fit.status == "certified" and ("loss" in options or model.fit.l2 == 1 / ROWS)


def test_a_column_that_repeats_others_gets_nothing(frame):
    model = descend.fit(frame.assign(months=12 * frame.x + 3), "y", drop="shop")
    theirs = smf.ols("y ~ x + kind", frame).fit()
    np.testing.assert_allclose(model.predict(frame.assign(months=0)), theirs.predict())
    assert shrunk(model) == {"repeats of earlier columns": "months"} and model.fit.status == "certified"
    np.testing.assert_allclose(terms(model).std_error[["intercept", "kind=b", "kind=c", "x"]], theirs.bse)
    assert np.isnan(terms(model).std_error["months"])


@pytest.mark.parametrize("loss", ["logistic", "binomial", "poisson", "tweedie:1.5", "multinomial"])
@pytest.mark.parametrize("options", [{}, {"method": "lbfgs"}, {"memory": "1GB"}, {"device": "cpu"}])
def test_only_a_level_without_events_is_shrunk(frame, rng, loss, options, tmp_path):
    frame["y"] = rng.integers(3 if loss == "multinomial" else 2, size=ROWS) * (frame.kind != "c")
    frame.to_csv(tmp_path / "t.csv", index=False)
    model = descend.fit(tmp_path / "t.csv", loss=loss, drop="shop", **options)
    assert shrunk(model) == {"columns that separate the outcomes": "kind=c"}
    assert model.fit.status == "certified" and np.abs(model.coef).max() < 5


@pytest.mark.parametrize("classes", [2, 4])
def test_separable_classes_give_a_certified_model_of_moderate_size(rng, classes):
    """Of four, no class is separable from all the others."""
    x = rng.normal(size=ROWS)
    y = 2 * (x > 0) + (classes > 2) * rng.integers(2, size=ROWS)
    model = descend.fit({"x": x, "noise": rng.normal(size=ROWS), "y": y}, loss="multinomial")
    assert list(shrunk(model)) == ["columns that separate the outcomes"]
    assert model.fit.status == "certified" and np.abs(model.coef).max() < 10


@pytest.fixture
def fits(monkeypatch):
    """The passes of each fit that is begun, up to its last step."""
    passes, solve = [], Training.solve

    def counted(own, callback=None, **options):
        def count(row):
            passes[-1] = row["passes"]
            return callback and callback(row)

        passes.append(0)
        return solve(own, callback=count, **options)

    monkeypatch.setattr(Training, "solve", counted)
    return passes


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(("pure", "count"), [("c", 1), ("a", 2)])
def test_a_separated_fit_is_ended_early_or_not_begun(rng, fits, classes, pure, count):
    """A baseline has no column in which to see it beforehand."""
    kind = rng.choice(list("abc"), ROWS, p=[0.5, 0.3, 0.2])
    y = rng.integers(classes - (kind == pure))
    descend.fit({"kind": kind, "y": y}, loss="logistic" if classes == 2 else "multinomial")
    assert len(fits) == count and sum(fits) < 60


@pytest.mark.parametrize("loss", ["logistic", "poisson", "multinomial"])
@pytest.mark.parametrize("sign", [1, -1])
def test_an_amount_that_is_zero_throughout_a_rare_class_is_shrunk_before_any_fit(rng, fits, loss, sign):
    rare = np.arange(ROWS) < 8
    gain = sign * rng.exponential(size=ROWS) * (rng.random(ROWS) < 0.1) * ~rare
    y = np.where(rare, 2, rng.integers(2, size=ROWS)) if loss == "multinomial" else 1 * rare
    model = descend.fit({"gain": gain, "age": rng.normal(size=ROWS), "y": y}, loss=loss)
    assert shrunk(model) == {"columns that separate the outcomes": "gain"}
    assert model.fit.status == "certified" and len(fits) == 1


@pytest.mark.filterwarnings("ignore:left out, as constant")
def test_rare_pixels_are_shrunk_within_a_few_fits(real_data, fits):
    digits = np.load(real_data("mnist.npz"))
    model = descend.fit(digits["X"][:8000, ::3], digits["y"][:8000] % 2 == 0)
    assert model.fit.status == "certified" and len(fits) <= 4


def test_a_fit_that_cannot_be_separated_measures_no_gaps_for_a_watcher(rng, monkeypatch):
    monkeypatch.setattr(descend.LinearProblem, "lower_bound", lambda *_: pytest.fail("a gap for show"))
    classes = rng.integers(30, size=ROWS)
    model = descend.fit({"x": classes + rng.normal(size=ROWS), "y": classes}, loss="multinomial")
    assert model.fit.status == "certified"


@pytest.mark.parametrize("loss", ["squared", "quantile:0.8", "huber", "poisson", "gamma", "tweedie:1.5"])
@pytest.mark.parametrize("unit", [1e-5, 1e6])
def test_predictions_scale_with_the_target(frame, loss, unit):
    def predictions(unit):
        own = descend.Huber(unit) if loss == "huber" else loss
        return descend.fit(frame.assign(y=unit * frame.y), loss=own, tol=1e-9).predict(frame) / unit

    np.testing.assert_allclose(predictions(unit), predictions(1), rtol=1e-3, atol=1e-2)


@pytest.mark.parametrize("options", [{}, {"spline": "x"}, {"loss": "poisson"}, {"loss": "logistic"}])
def test_weights_are_repeated_rows(frame, rng, options):
    if options.get("loss") == "logistic":
        frame["y"] = frame.y > frame.y.median()
    times = rng.integers(1, 3, ROWS) + (frame.x > 7)
    weighted = descend.fit(frame.assign(times=times), "y", weight="times", tol=1e-12, **options)
    repeated = descend.fit(frame.loc[frame.index.repeat(times)], "y", tol=1e-12, **options)
    assert shrunk(weighted) == shrunk(repeated) != {}
    np.testing.assert_allclose(weighted.coef, repeated.coef, atol=1e-4)


@pytest.mark.parametrize("weight", [1 / ROWS, 1234.5])
def test_fractional_weights_only_compare_the_rows(frame, weight):
    weighted = descend.fit(frame.assign(share=weight), "y", weight="share")
    np.testing.assert_allclose(weighted.coef, descend.fit(frame, "y").coef, atol=1e-3)


@pytest.mark.parametrize(("loss", "counts"), [("poisson", True), ("poisson", False), ("tweedie", False)])
@pytest.mark.parametrize("level", [1, -1])
def test_many_columns_do_not_chase_targets_of_0(rng, loss, counts, level):
    X = rng.normal(size=(1080, 240)) + rng.normal(size=(1080, 3)) @ rng.normal(0, 0.6, (3, 240))
    z = X @ rng.normal(size=240)
    means = np.exp(level + 0.8 * z / z.std())
    y = rng.poisson(means) if counts else rng.gamma(rng.poisson(means**0.5), means**0.5)
    model, scaled = (descend.fit(X[:80], unit * y[:80], loss=loss) for unit in (1, 0.37))
    assert np.mean(np.log(model.predict(X[80:]) / means[80:]) ** 2) < 0.8  # a constant has 0.74
    np.testing.assert_allclose(scaled.predict(X), 0.37 * model.predict(X), rtol=0.01)


def test_a_tolerance_beyond_rounding_shrinks_nothing(rng):
    frame = {"x": rng.normal(size=ROWS), "y": rng.random(ROWS) < 0.3}
    with warnings.catch_warnings(action="ignore"):
        assert shrunk(descend.fit(frame, tol=0)) == {}


def test_a_row_for_each_group_of_trials_gives_each_its_rate():
    frame = {"ward": list("pqrstu"), "beds": [900] * 6, "falls": [9, 18, 27, 45, 90, 180]}
    model = descend.fit(frame, "falls", exposure="beds", loss="binomial")
    np.testing.assert_allclose(900 * model.predict(frame), frame["falls"], rtol=1e-4)


@pytest.mark.parametrize("options", [{"l1": 1e-9}, {"cv": 3}])
def test_the_l2_beside_l1_or_cross_validation_has_no_unit_either(rng, options):
    area = rng.uniform(40, 200, 300)
    model = descend.fit(
        {"area": area, "y": 3e3 * area + 2e4 * rng.normal(size=300)}, loss="quantile:0.5", **options
    )
    assert terms(model).coef["area"] == pytest.approx(3e3, rel=0.05)


@pytest.mark.parametrize(
    ("rows", "first", "loss"),
    [
        ([300, 120, 30, 6, 1], 0, "squared"),  # counts
        ([200, 10, 25, 40, 22, 5], 0, "squared"),  # with extra zeros
        ([4, 30, 140, 200, 80, 15, 2], 3, "squared"),  # scores
        ([50, 50, 50], 0, "multinomial"),
        ([300, 60, 30], 1, "multinomial"),
        ([210, 280, 35, 3, 9, 40, 20], 1, "multinomial"),
    ],
)
@pytest.mark.parametrize("options", [{}, {"memory": "1GB"}])
def test_whole_numbers_that_thin_out_are_no_classes(rng, rows, first, loss, options, tmp_path):
    y = first + np.repeat(np.arange(len(rows)), rows)
    pd.DataFrame({"x": rng.normal(size=len(y)), "y": y}).to_csv(tmp_path / "t.csv", index=False)
    assert descend.fit(tmp_path / "t.csv", **options).loss.name == loss


@pytest.mark.parametrize("rows", [[300, 80, 20], [23, 33, 25, 11, 9]])
def test_numbers_that_may_be_counts_or_classes_need_a_loss_or_a_telling_name(rng, rows):
    x, y = rng.normal(size=sum(rows)), np.repeat(np.arange(len(rows)), rows)
    assert descend.fit({"x": x, "class": y}).loss.name == "multinomial"
    with pytest.raises(ValueError, match="counts or classes; give loss='poisson' or loss='multinomial'"):
        descend.fit({"x": x, "y": y})


@pytest.mark.parametrize(
    ("name", "values", "kept"),
    [
        ("record", np.arange(1, 101), False),
        ("Lfd. Nr.", np.arange(5001, 5301), False),
        ("CustomerId", 17 * np.arange(12), False),
        ("serial", 1000 + 10 * np.arange(50), False),
        ("id", np.append(np.arange(99), 7), False),
        ("time_id", np.arange(50), False),
        ("price_index", 17 * np.arange(50), True),
        ("DayOfYear", np.arange(1, 301), True),
        ("Jahr", np.arange(1700, 2001), True),
        ("week", np.arange(1, 101), True),
        ("dose", np.arange(1, 13), True),
        ("celsius", np.arange(30, 91), True),
        ("paid", 17 * np.arange(300), True),
    ],
)
def test_row_numbers_are_no_feature_under_any_name(rng, name, values, kept, recwarn):
    frame = {name: values, "x": rng.normal(size=len(values)), "y": values + rng.normal(size=len(values))}
    assert (name in terms(descend.fit(frame, validate=0.25)).index) == kept
    assert any(f"row numbers (numeric= keeps them): {name}" in str(own.message) for own in recwarn) != kept
    assert terms(descend.fit(frame, numeric=name)).coef[name] == pytest.approx(1, rel=0.3)


def test_a_line_through_a_run_alone_is_fitted():
    assert descend.fit({"x": np.arange(50), "y": np.arange(50) / 2}).predict({"x": [70]}) == pytest.approx(35)


@pytest.mark.parametrize("options", [{"validate": 0.3}, {"cv": 4}])
def test_a_cluster_is_held_out_whole(rng, options):
    patient = np.arange(300) % 30
    frame = pd.DataFrame(rng.normal(size=(30, 25))[patient]).add_prefix("x").assign(patient=patient)
    frame["y"] = rng.normal(size=30)[patient]
    found, expected = (descend.fit(frame, **options, **{key: "patient"}) for key in ("cluster", "cv_group"))
    assert found.notes == expected.notes


def test_a_free_spline_has_no_more_functions_than_values(rng):
    frame = pd.DataFrame({"grade": np.arange(200) % 5, "y": rng.normal(size=200)})
    model = descend.fit(frame, spline="grade", unpenalised="grade")
    np.testing.assert_allclose(model.predict(frame), frame.groupby("grade").y.transform("mean"), atol=1e-6)
    assert len(model.coef) == 4
    with pytest.raises(ValueError, match="'grade' has 3 values, too few"):
        descend.fit(frame[frame.grade < 3], spline="grade", l2=0)


def test_a_dict_is_refused_where_its_values_would_be_lost(frame):
    with pytest.raises(TypeError, match="spline cannot be a dict"):
        descend.fit(frame, spline={"x": 8})


def test_a_point_with_every_level_keeps_its_margins_among_baselines(frame, rng):
    frame.loc[::9, ["kind", "x"]] = None
    frame["size"], frame["depth"] = rng.normal(size=(2, ROWS))
    pairs = [("kind", "size"), ("x", "kind"), ("depth", "size")]
    setup = Setup(
        target="y", terms=(Asked("bins", "x", (0,)), Asked("bins", "depth", (-1, 0))), interact=pairs
    )
    old, new = (read_training(frame, replace(setup, l2=l2), print, print) for l2 in (1, None))
    x = rng.normal(size=old.problem.shape)
    moved = with_baselines(x, new.design, new.shrinkage.exempt, True)
    np.testing.assert_allclose(new.problem.data.matrix.times(moved), old.problem.data.matrix.times(x))


def test_a_run_under_another_name_is_left_out_unless_it_predicts(rng):
    frame = {"turn": np.arange(1, 101), "z": rng.normal(size=100)}
    with pytest.warns(UserWarning, match=r"row numbers .*: turn"):
        descend.fit(frame | {"y": rng.normal(size=100)})
    with pytest.raises(ValueError, match=r"give drop='turn' if .* or numeric='turn' if"):
        descend.fit(frame | {"y": np.repeat(["no", "yes"], 50)})


def test_a_product_of_curves_is_shrunk_where_rows_are_few():
    frame = load_diabetes(as_frame=True, scaled=False).frame
    model = descend.fit(frame[:330], spline=["bmi", "s5"], interact=[("bmi", "s5")])
    assert model.score(frame[330:])["RMSE"] < 60


def test_many_columns_that_nearly_separate_are_shrunk():
    frame = load_breast_cancer(as_frame=True).frame.iloc[:, [*range(20), -1]]
    model = descend.fit(frame, validate=0.25)
    assert list(shrunk(model)) == ["terms that rest on too few rows"]
    assert float(re.search(r"log loss ([\d.]+)", str(model))[1]) < 0.4


def test_large_effects_of_thin_levels_do_not_drown_a_paired_difference(rng):
    subject, treated = np.repeat(np.arange(25), 2), np.tile([0, 1], 25)
    y = 15 * rng.normal(size=25)[subject] + 2 * treated + rng.normal(size=50)
    found = terms(descend.fit({"subject": subject, "treated": treated, "y": y}, categorical="subject"))
    differences = y[1::2] - y[::2]
    assert found.std_error["treated"] == pytest.approx(differences.std(ddof=1) / 5, rel=0.15)


def test_a_cubic_in_the_year_repeats_nothing(rng):
    year = np.arange(1990, 2020.0)
    y = ((year - 2005) / 10) ** 3 + 0.1 * rng.normal(size=30)
    frame = {"year": year, "square": year**2, "cube": year**3, "y": y}
    np.testing.assert_allclose(descend.fit(frame).predict(frame), Polynomial.fit(year, y, 3)(year), atol=1e-3)


@pytest.mark.parametrize("loss", ["logistic", "poisson"])
def test_rare_events_at_one_middle_dose_separate_nothing(loss):
    rows = np.arange(2000)
    model = descend.fit({"dose": rows // 500, "y": 1 * (abs(rows - 600) < 3)}, loss=loss)
    assert not shrunk(model) and terms(model).std_error.notna().all()


@pytest.mark.parametrize("noise", [0, 1e-12, 1e-9])
def test_a_nearly_exact_line_keeps_its_slope(rng, noise):
    x = rng.normal(size=100)
    model = descend.fit({"x": x, "y": 2 * x + 1 + noise * rng.normal(size=100)})
    assert model.fit.status == "certified" and terms(model).coef["x"] == pytest.approx(2)


def test_sdca_gets_the_l2_that_it_needs(frame):
    model = descend.fit(frame, "y", drop="shop", method="sdca")
    assert (model.fit.status, model.fit.l2) == ("certified", 1 / ROWS)
