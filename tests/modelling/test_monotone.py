"""Monotone effects, against isotonic regression and non-negative least squares."""

import numpy as np
import pandas as pd
import pytest
from sklearn.isotonic import IsotonicRegression
from typer.testing import CliRunner

import descend
from descend.cli.app import app
from descend.modelling.design import smoothing

SIZES = ["XS", "S", "M", "L", "XL", "XXL"]
DIRECTIONS = {"increasing": 1, "decreasing": -1}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def frame(rng):
    x = rng.uniform(0, 6, 900)
    return pd.DataFrame({"x": x, "y": 2 + x / 3 + np.sin(2 * x) + 0.3 * rng.normal(size=900)})


def sized(frame):
    return frame.assign(x=pd.Categorical.from_codes(frame.x.astype(int), SIZES, ordered=True))


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("kind", ["bins", "levels"])
@pytest.mark.parametrize("choice", ["default", "reference", "no intercept"])
def test_levels_get_the_isotonic_regression(frame, direction, kind, choice, tmp_path):
    frame["y"] *= DIRECTIONS[direction]
    expected = IsotonicRegression(increasing="auto").fit_transform(frame.x.astype(int), frame.y)
    options = {"bins": {"x": [1, 2, 3, 4, 5]}} if kind == "bins" else {}
    options |= {"reference": {"x": 3.5 if options else "L"}} if choice == "reference" else {}
    frame = frame if kind == "bins" else sized(frame)
    frame.loc[900] = None, 7.0
    model = descend.fit(
        frame, monotone={"x": direction}, intercept=choice != "no intercept", tol=1e-12, **options
    )
    assert model.fit.status == "certified"
    model.save(tmp_path / "model")
    np.testing.assert_allclose(
        descend.load_model(tmp_path / "model").predict(frame), [*expected, 7], atol=1e-5
    )


def test_the_summary_gives_levels_and_not_steps(frame):
    model = descend.fit(sized(frame), monotone={"x": "increasing"}, reference={"x": "M"})
    found, fitted = model.summary().to_dict(), model.predict({"x": SIZES})
    assert found["term"] == ["intercept", "x=XS", "x=S", "x=L", "x=XL", "x=XXL"]
    np.testing.assert_allclose(found["coef"][1:], np.delete(fitted - fitted[2], 2), atol=1e-12)


@pytest.mark.parametrize("absent", [0, 3, 5])
def test_a_level_without_rows_keeps_its_place(frame, absent):
    model = descend.fit(sized(frame[frame.x.astype(int) != absent]), monotone={"x": "increasing"})
    assert model.fit.status == "certified" and np.all(np.diff(model.predict({"x": SIZES})) >= 0)


def test_a_number_keeps_a_slope_of_the_right_sign_and_loses_another(frame, rng):
    frame.insert(0, "z", frame.x + rng.normal(size=900))
    for direction, dropped in (("increasing", []), ("decreasing", ["x"])):
        model = descend.fit(frame, monotone={"x": direction}, tol=1e-12)
        assert model.fit.status == "certified"
        np.testing.assert_allclose(
            model.predict(frame), descend.fit(frame, drop=dropped).predict(frame), atol=1e-5
        )
    assert np.isnan(model.summary().to_dict()["p_value"][-1])


@pytest.mark.filterwarnings("ignore:.*x is far outside")
@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"l2": 0},
        {"l1": 1e-4},
        {"cv": 3},
        {"intercept": False},
        {"loss": "poisson"},
        {"loss": "quantile:0.5"},
    ],
    ids=str,
)
def test_a_curve_is_monotone_everywhere_and_near_the_isotonic_fit(frame, direction, options):
    sign = DIRECTIONS[direction]
    frame["x"] *= sign
    model = descend.fit(frame, spline="x", monotone={"x": direction}, **options)
    assert model.fit.status == "certified"
    assert np.all(sign * np.diff(model.predict({"x": np.linspace(-20, 20, 4001)})) > -1e-12)
    least = np.mean((IsotonicRegression(increasing=sign > 0).fit_transform(frame.x, frame.y) - frame.y) ** 2)
    assert np.mean((model.predict(frame) - frame.y) ** 2) < (1.5 if options else 1.08) * least


def test_a_curve_stays_monotone_beside_a_wild_code(frame):
    frame.loc[0, "x"] = -1e16
    model = descend.fit(frame, spline="x", monotone={"x": "increasing"})
    fitted = model.predict({"x": np.linspace(0, 6, 50)})
    assert np.diff(fitted).min() > -1e-9 and fitted[-1] > fitted[0] + 1


def test_wide_hats_make_a_monotone_curve_smoother(rng, monkeypatch):
    x, noises = np.linspace(0, 1, 300), 0.5 * rng.normal(size=(8, 300))

    def squared_error():
        fits = (
            descend.fit({"x": x, "y": 4 * x**2 + own}, spline="x", monotone={"x": "increasing"})
            for own in noises
        )
        return np.mean([np.square(model.predict({"x": x}) - 4 * x**2) for model in fits])

    found = squared_error()
    monkeypatch.setattr(smoothing, "WIDTHS", (1,))
    assert found < min(0.005, 0.85 * squared_error())


def test_the_command_takes_the_flags(frame, tmp_path):
    frame.to_csv(path := tmp_path / "rows.csv", index=False)
    flags = ["--smooth", "--monotone", "x=increasing", "--reference", "x=2", "-o", str(tmp_path / "model")]
    assert CliRunner().invoke(app, ["fit", str(path), *flags], catch_exceptions=False).exit_code == 0
    rises = np.diff(descend.load_model(tmp_path / "model").predict({"x": np.linspace(0, 6, 200)}))
    assert rises.min() > -1e-12 and rises.max() > 3 * rises.mean()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"monotone": {"kind": "increasing"}}, "the levels of 'kind' have no order"),
        ({"monotone": {"kind": "increasing"}, "text": "kind"}, "both text= and monotone="),
        ({"monotone": {"x": "increasing"}, "interact": "x:kind"}, "'x' is in an interaction"),
        ({"monotone": {"x": "increasing"}, "target": "kind"}, "one for each class"),
        ({"monotone": {"x": "up"}}, "must be increasing or decreasing, not 'up'"),
        ({"monotone": {"y": "increasing"}}, "both target= and monotone="),
        ({"monotone": {"x": "increasing"}, "l1": 0.1, "group_levels": True}, "with group_levels=True"),
        ({"monotone": "x"}, "needs a column and a value"),
        ({"monotone": ["x=increasing", "x=decreasing"]}, "given twice"),
    ],
)
def test_what_cannot_be_monotone_is_refused(frame, options, cause):
    with pytest.raises(ValueError, match=cause):
        descend.fit(frame.assign(kind=["low", "mid", "top"] * 300), **{"target": "y"} | options)
