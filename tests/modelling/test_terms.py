"""Splines, interactions and words, against scikit-learn's features, and once saved and loaded."""

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.preprocessing import SplineTransformer

import descend

ROWS = 300


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.gamma(3, 1, ROWS), "kind": rng.choice([*"ab"], ROWS)})
    return frame.assign(y=np.sin(frame.x) * (1 + (frame.kind == "a")) + rng.normal(size=ROWS) / 5)


@pytest.fixture
def fit(tmp_path):
    def fit(data, **options):
        descend.fit(data, "y", output=tmp_path / "model", **options)
        return descend.load_model(tmp_path / "model")

    return fit


def splines(values):
    knots = np.quantile(values, np.linspace(0, 1, 5), method="inverted_cdf")
    return SplineTransformer(knots=knots[:, None], extrapolation="linear").fit(np.c_[values])


@pytest.mark.parametrize("logged", [False, True])
def test_a_spline_has_knots_at_the_quartiles_and_goes_on_straight(frame, fit, logged):
    model = fit(frame, spline="x", drop="kind", l2=0, log=["x"] * logged)
    scale, new = np.log if logged else np.asarray, np.geomspace(0.01, 40, 50)
    basis = splines(scale(frame.x))
    theirs = LinearRegression().fit(basis.transform(np.c_[scale(frame.x)]), frame.y)
    with pytest.warns(UserWarning, match="x is far outside its training range, 0.171541 to 10.3334, in"):
        found = model.predict({"x": new})
    np.testing.assert_allclose(found, theirs.predict(basis.transform(np.c_[scale(new)])))


def test_a_spline_times_a_category_is_a_curve_for_each_level(frame, fit):
    model, basis = fit(frame, spline="x", interact="x:kind", l2=0), splines(frame.x)
    for _, rows in frame.groupby("kind"):
        X = basis.transform(np.c_[rows.x])
        np.testing.assert_allclose(model.predict(rows), LinearRegression().fit(X, rows.y).predict(X))


def test_missing_cells_of_a_spline_get_a_term_of_their_own(frame, fit):
    frame.loc[:19, "x"] = np.nan
    model = fit(frame, spline="x", drop="kind", l2=0)
    assert model.predict(frame[:1]) == pytest.approx(frame.y[:20].mean())


def test_words_are_those_of_two_rows_or_more(frame, fit):
    rng = np.random.default_rng(0)
    words = ["late", "Late", "refund", "größe", "a", "2024", "don't", *(f"w{k}" for k in range(400))]
    frame["note"] = [", ".join(rng.choice(words, rng.integers(0, 6))) for _ in range(ROWS)]
    frame.loc[:5, "note"] = [None, "late late", "2024", "größe!", "Größe", "refund"]
    model = fit(frame, text="note", drop="kind", l2=0.01, no_standardize=True, tol=1e-12)
    vectoriser = CountVectorizer(binary=True, min_df=2).fit(frame.note.fillna(""))

    def features(rows):
        return np.c_[rows.x, vectoriser.transform(rows.note.fillna("")).toarray()]

    theirs = Ridge(0.01 * ROWS).fit(features(frame), frame.y)
    new = pd.DataFrame({"x": 1.0, "note": ["LATE and unheard of", None, "2024"]})
    np.testing.assert_allclose(model.predict(new), theirs.predict(features(new)), atol=1e-5)
    assert "note has größe" in model.summary().to_dict()["term"]


def test_parts_give_the_terms_of_the_whole_table(frame, fit, tmp_path):
    frame["note"] = np.where(frame.y > 0, "so good", "so bad")
    (folder := tmp_path / "parts").mkdir()
    for k in range(3):
        frame[k::3].to_csv(folder / f"{k}.csv", index=False)
    terms = {"spline": "x", "log": "x", "text": "note", "interact": "x:kind"}
    whole, parts = fit(frame, **terms), fit(folder, **terms)
    assert whole.summary().to_dict()["term"] == parts.summary().to_dict()["term"]
    assert np.std(parts.predict(frame) - whole.predict(frame)) < 0.02  # the knots differ a little


def test_a_logarithm_refuses_new_rows_by_their_place(frame, fit):
    with pytest.raises(ValueError, match="row 1: 'x' is 0"):
        fit(frame, log="x").predict({"x": [1, 0], "kind": ["a", "b"]})
