"""A column's effects, and what the command and the report show of them."""

import html
import io

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from matplotlib.figure import Figure
from sklearn.preprocessing import SplineTransformer
from typer.testing import CliRunner

import descend
from descend.cli.app import app
from descend.modelling import fitting

ROWS = 2000
AWKWARD = "<script>$x$"


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.uniform(0, 6, ROWS), "years": rng.uniform(0.2, 3, ROWS)})
    frame[AWKWARD] = rng.choice(["a", AWKWARD], ROWS, p=[0.6, 0.4])
    return frame.assign(y=rng.poisson(frame.years * np.exp(1 + np.sin(frame.x) + (frame[AWKWARD] != "a"))))


def effects(model, column, at=None):
    return pd.DataFrame(model.effects(column, at).to_dict())


def test_effects_are_the_contrasts_of_statsmodels_also_once_saved(frame, tmp_path):
    descend.fit(frame, exposure="years", spline="x", l2=0, unpenalised="x").save(tmp_path / "model")
    model = descend.load_model(tmp_path / "model")
    knots = np.quantile(frame.x, np.linspace(0, 1, 5), method="inverted_cdf")
    basis = SplineTransformer(knots=knots[:, None], extrapolation="linear").fit(knots[:, None]).transform
    X = np.c_[basis(np.c_[frame.x]), frame[AWKWARD] != "a"]
    theirs = sm.GLM(frame.y, X, sm.families.Poisson(), exposure=frame.years).fit()

    levels = effects(model, AWKWARD).set_index("value")
    assert levels.loc["a", "effect":"high"].tolist() == [1, 1, 1]
    np.testing.assert_allclose(
        levels.loc[AWKWARD, "low":"high"], np.exp(theirs.conf_int().iloc[-1]), rtol=1e-5
    )
    assert levels.weight.to_dict() == pytest.approx(frame.groupby(AWKWARD).years.sum().to_dict())

    curve, average = effects(model, "x"), np.average(X[:, :-1], axis=0, weights=frame.years)
    changes = theirs.t_test(np.c_[basis(np.c_[curve.value]) - average, 0 * curve.value])
    np.testing.assert_allclose(curve[["low", "high"]], np.exp(changes.conf_int()), rtol=1e-5)
    assert (curve.value.iloc[[0, -1]] == [frame.x.min(), frame.x.max()]).all()
    assert curve.weight.sum() == pytest.approx(frame.years.sum())
    assert effects(model, "x", [4, 2]).weight[1] == pytest.approx(frame.years[frame.x < 3].sum(), rel=0.03)


@pytest.mark.filterwarnings("ignore:.*fills")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"log": "x", "no_standardize": True},
        {"intercept": False, "reference": {AWKWARD: "a"}},
        {"bins": {"x": [2, 4]}, "reference": {"x": 3}},
        {"bins": {"x": [1, 2, 4]}, "monotone": {"x": "decreasing"}},
        {"spline": "x", "reference": {"x": 1.5}, "log": "x"},
        {"spline": "x", "reference": {"x": 1.5}, "interact": [(AWKWARD, "x")]},
        {"interact": [("x", AWKWARD), ("years", "x")]},
        {"l1": 1e-3},
    ],
    ids=str,
)
def test_an_effect_is_the_change_in_the_prediction_with_the_other_columns_at_their_baselines(frame, options):
    frame.loc[:99, "x"] = np.nan
    model = descend.fit(frame, loss="poisson", **options)
    mean = np.exp(np.log(frame.x).mean()) if "log" in options else frame.x.mean()
    x = options.get("reference", {}).get("x", 0.5 if "bins" in options else mean)
    base = pd.DataFrame({"x": [x], "years": frame.years.mean(), AWKWARD: "a"})
    for column, at in {"x": [0.5, 5, np.nan, 3], AWKWARD: [AWKWARD, "a"]}.items():
        ratios = model.predict(pd.concat([base] * len(at)).assign(**{column: at})) / model.predict(base)
        found = effects(model, column, at).effect
        # Levels that are all shrunk are measured from a typical one.
        np.testing.assert_allclose(
            found / (found[1] if "l1" in options and len(at) == 2 else 1), ratios, rtol=1e-9
        )
    whole = effects(model, "x")
    assert whole.weight.sum() == pytest.approx(ROWS) and whole.weight.iloc[-1] == pytest.approx(100)
    assert whole.low.isna().all() if "l1" in options else (whole.low <= whole.high).all()


def test_whole_numbers_and_dates_have_the_weight_of_each_value(frame):
    days = pd.Timestamp("2024-02-27") + pd.to_timedelta(np.arange(ROWS) % 5, "D")
    frame = frame.assign(x=frame.x.round(), day=days)
    model = descend.fit(frame, "y", weight="years", spline="x", loss="squared")
    found = effects(model, "x").set_index("value")
    np.testing.assert_allclose(found.weight, frame.groupby("x").years.sum()[found.index])
    assert found.effect @ found.weight == pytest.approx(0, abs=1e-6)
    assert effects(model, "day").value[2] == "2024-02-29"
    assert (
        effects(model, "day", [days[2], "2024-02-29"]).effect.tolist()
        == [effects(model, "day").effect[2]] * 2
    )


@pytest.mark.parametrize("stray", [-999999, 1e12])
def test_a_far_value_does_not_hide_the_others(frame, stray):
    frame.loc[:9, "x"] = stray
    model = descend.fit(frame, exposure="years", spline="x")
    assert effects(model, "x").value.between(0, 6).sum() > 50
    found = effects(model, "x", [stray, 1, 5, 1]).weight
    sides = frame[10:].groupby(frame.x[10:] > 3).years.sum()
    np.testing.assert_allclose(found, [frame.years[:10].sum(), *sides, sides[False]], rtol=0.03)


@pytest.mark.parametrize(
    "spelt",
    [
        lambda x: pd.Timestamp("2024-01-01", tz="Asia/Tokyo") + pd.to_timedelta(x.round(2), "h"),
        lambda x: pd.to_timedelta(x.round(2), "h"),
        lambda x: x.round(2).astype(str) + "%",
    ],
    ids=["times in a zone", "durations", "percentages"],
)
def test_at_takes_values_as_the_column_has_them(frame, spelt):
    frame["x"] = spelt(frame.x)
    model = descend.fit(frame, exposure="years", spline="x")
    rates = model.predict(frame.iloc[[0, 0]].assign(x=frame.x.array[:2]))
    for at in (frame.x[:2], frame.x[:2].to_numpy(), frame[["x"]][:2].to_numpy()):
        first, second = effects(model, "x", at).effect
        assert second / first == pytest.approx(rates[1] / rates[0])


def test_columns_go_by_the_names_that_fit_took(frame):
    numbered = frame.set_axis(range(4), axis=1)
    models = descend.fit(frame, spline="x"), descend.fit(numbered, 3, spline=[0])
    pd.testing.assert_frame_equal(effects(models[0], "x"), effects(models[1], 0))
    paired = descend.fit(frame, interact="x:years")
    assert paired.test("years:x") == paired.test("x:years")


def test_bins_are_measured_from_the_lowest_that_has_rows(frame):
    frame, means = frame[["x", "y"]], frame.groupby(frame.x // 2).y.mean()
    options = {"bins": {"x": [-1, 0, 2, 4, 9]}, "loss": "poisson"}
    model = descend.fit(frame, **options)
    found = effects(model, "x").set_index("value")
    np.testing.assert_allclose(found.effect[2:5], means / means[0], rtol=1e-5)
    assert found.low.isna().tolist() == [True, True, False, False, False, True]
    values = {"x": [-2, 1, 3, 5]}
    chosen = descend.fit(frame, reference={"x": 5}, **options)
    np.testing.assert_allclose(chosen.predict(values)[1:], means, rtol=1e-5)
    with pytest.raises(ValueError, match="no row has x<-1"):
        descend.fit(frame, reference={"x": -5}, **options)


def test_a_saved_model_has_the_very_same_intervals(frame, tmp_path):
    model = descend.fit(frame, "y", spline="x", loss="huber", output=tmp_path / "model")
    saved = descend.load_model(tmp_path / "model")
    np.testing.assert_array_equal(saved.predict_interval(frame), model.predict_interval(frame))


@pytest.mark.parametrize(
    ("column", "at", "why"),
    [("y", None, "no term for 'y'"), ("x", ["high"], "no value of 'x'"), (AWKWARD, "b", "no level 'b'")],
)
def test_what_the_model_does_not_have_is_refused(frame, column, at, why):
    with pytest.raises(ValueError, match=why):
        descend.fit(frame, exposure="years").effects(column, at)


def test_a_table_in_parts_has_the_effects_and_weights_of_the_whole(frame, tmp_path):
    frame = frame.assign(x=frame.x.round(1), y=frame.y.where(frame.index > 9))
    for k in range(3):
        frame[k::3].to_csv(tmp_path / f"{k}.csv", index=False)
    with pytest.warns(UserWarning, match="with no y"):
        models = [descend.fit(data, "y", exposure="years", spline="x") for data in (frame, tmp_path)]
    for column in ("x", AWKWARD):
        pd.testing.assert_frame_equal(*(effects(model, column) for model in models), rtol=1e-3)


def test_a_plot_has_the_effects_their_band_and_the_weights(frame):
    model = descend.fit(frame, exposure="years", spline="x")
    curve, levels = (model.effects(name).plot(Figure().subplots()).axes[0] for name in ("x", AWKWARD))
    table = effects(model, "x")
    np.testing.assert_allclose(curve.lines[0].get_xydata(), table[["value", "effect"]])
    assert curve.collections[0].get_paths()[0].vertices[:, 1].max() == table.high.max()
    areas = np.array([bar.get_width() * bar.get_height() for bar in curve.patches])
    np.testing.assert_allclose(areas / areas.sum(), table.weight / table.weight.sum())
    assert AWKWARD in [label.get_text() for label in levels.get_xticklabels()]
    assert len(model.effects("x", np.array(3)).plot(Figure().subplots()).axes[0].patches) == 1


def test_the_command_and_the_report_give_the_same_effects(frame, tmp_path):
    files = {"report": tmp_path / "r.html", "output": tmp_path / "model"}
    model = descend.fit(frame, exposure="years", spline="x", **files)

    def show(*options):
        return CliRunner().invoke(app, ["show", str(files["output"]), *options]).stdout

    page = html.unescape(files["report"].read_text())
    assert str(model.effects(AWKWARD)) in show() and show("--effects", "x") == f"{model.effects('x')}\n"
    assert all(f">{cell}</td>" in page for cell in str(model.effects(AWKWARD)).splitlines()[1].split())
    assert "Measured from a." in page and "spline(x, " not in show() + page
    pd.testing.assert_frame_equal(
        pd.read_csv(io.StringIO(show("--effects", "x", "--csv"))), effects(model, "x")
    )


def test_the_calibration_has_the_right_figures(frame, tmp_path, monkeypatch):
    views = []
    monkeypatch.setattr(fitting, "write_report", lambda *arguments: views.append(arguments[-1]))
    descend.fit(frame, exposure="years", spline="x", validate=frame, report=tmp_path / "r.html")
    calibration = views[0].charts[0].lines[0].curve
    assert len(calibration.x) == 10
    np.testing.assert_allclose(calibration.mean, calibration.x, rtol=0.1)
    assert calibration.mean.mean() == pytest.approx(frame.y.sum() / frame.years.sum(), rel=0.01)


@pytest.mark.parametrize(
    ("options", "title"),
    [
        ({"l1": 1e-3, "cv": 2, "exposure": "years"}, "Regularisation path"),
        ({"target": "third"}, "Calibration"),
    ],
)
def test_the_page_shows_the_model_and_text_stays_text(frame, tmp_path, options, title):
    frame.insert(0, "third", np.array(["low", "mid", AWKWARD])[np.minimum(frame.y // 5, 2)])
    descend.fit(frame[:300], spline="x", validate=0.2, report=tmp_path / "r.html", **options)
    page = (tmp_path / "r.html").read_text()
    assert "<script" not in page and f"{AWKWARD}={AWKWARD}" in html.unescape(page)
    assert all(words in page for words in ("Largest effects", "Effect of x", "Held-out 60 rows", title))
