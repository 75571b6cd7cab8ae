"""Targets that are given as values, beside the column that they were made from."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn import datasets

import descend
from descend.files.tables.frames import with_target
from descend.modelling.api import parsed
from descend.modelling.leaks import without_origin

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def houses(rows=600, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "area": rng.uniform(30, 200, rows),
            "price": rng.lognormal(size=rows),
            "rooms": rng.integers(1, 9, rows),
            "town": rng.choice(["Ayr", "Bath", "Cork", "Derry"], rows),
        }
    )


def outcome(frame, targets, **options):
    """The columns that are dropped, or the refusal."""
    columns, _, _ = with_target(frame, targets)
    try:
        return (
            without_origin(columns, getattr(targets, "name", None), parsed(options, False)[0], print).drop
            or []
        )
    except ValueError as error:
        return str(error)


@pytest.mark.parametrize(
    ("origin", "made"),
    [
        ("price", lambda own: np.log(own.price)),
        ("price", lambda own: own.price > 1),
        ("price", lambda own: own.price / 1000),
        ("price", lambda own: own.price.clip(upper=2).round(1)),
        ("price", lambda own: own.price.between(1, 2)),
        ("price", lambda own: pd.qcut(own.price, 4)),
        ("price", lambda own: pl.from_pandas(own)["price"].log()),
        ("price", lambda own: own.price.to_numpy()),
        ("price", lambda own: own.price.to_numpy("f4")),
        ("price", lambda own: pa.array(own.price)),
        ("price", lambda own: own.price.rename("y")),
        ("price", lambda own: np.log10(own.price).tolist()),
        ("price", lambda own: np.log1p(own.price.to_numpy())),
        ("price", lambda own: own.price.rank(pct=True).to_numpy()),
        ("rooms", lambda own: own.rooms.tolist()),
        ("rooms", lambda own: own.rooms % 2),
        ("town", lambda own: own.town == "Ayr"),
        ("town", lambda own: own.town.to_numpy()),
        ("town", lambda own: pd.factorize(own.town)[0]),
    ],
)
def test_a_column_that_the_targets_plainly_come_from_is_dropped(origin, made):
    frame = houses()
    for given in (frame, pl.from_pandas(frame), frame.to_dict("list")):
        assert outcome(given, made(frame)) == [origin]


@pytest.mark.parametrize(
    ("origin", "made"),
    [
        ("price", lambda own: own.price / own.area),
        ("price", lambda own: own.price / own.area.to_numpy()),
        ("price", lambda own: pl.Series(own.price) / pl.Series(own.area)),
        ("price", lambda own: own.price.shift(-1)),
        ("price", lambda own: own.price.to_numpy() / 1000),
        ("price", lambda own: -1 / own.price.to_numpy()),
        ("price", lambda own: own.price.round(1).tolist()),
        ("price", lambda own: own.price.to_numpy() > 1),
        ("price", lambda own: np.where(own.price > 5, "dear", "cheap")),
        ("price", lambda own: own.price.between(1, 2).tolist()),
        ("price", lambda own: pd.cut(own.price, [0, 1, 2, 99], labels=["low", "mid", "high"]).array),
        ("rooms", lambda own: own.rooms.to_numpy() >= 7),
        ("rooms", lambda own: own.rooms.to_numpy() > 1),
        ("town", lambda own: own.town.to_numpy() == "Ayr"),
    ],
)
def test_a_column_that_they_may_come_from_is_refused_until_it_is_dropped(origin, made):
    frame = houses()
    assert f"drop=[{origin!r}]" in outcome(frame, made(frame))
    assert outcome(frame, made(frame), drop=[origin]) == [origin]


def test_the_fit_is_that_without_the_column_and_naming_the_target_keeps_it():
    frame = houses()
    y = np.log(frame.price)
    with pytest.warns(UserWarning, match="left out 'price'"):
        model = descend.fit(frame, y)
    rest = frame.drop(columns="price")
    np.testing.assert_array_equal(model.predict(rest), descend.fit(rest, y).predict(rest))
    assert "price" in descend.fit(frame.assign(y=y), "y").summary().to_dict()["term"]


def test_a_column_with_another_role_is_no_feature_anyway():
    frame = houses()
    assert outcome(frame, frame.rooms > 3, weight="rooms") == []
    assert "drop=['rooms']" in outcome(frame, frame.rooms / frame.area, weight="area")
    assert "drop=['town']" in outcome(frame, frame.town == "Ayr", categorical=["town"])


def test_a_matrix_loses_only_a_column_that_is_plainly_the_target():
    X = np.random.default_rng(0).normal(size=(100, 3))
    assert outcome(X, X[:, 1]) == ["column2"]
    assert outcome(X, X[:, 1] > 0) == outcome(X, 2 * X[:, 1] + 1) == []
    assert outcome(X[:, :2], pd.Series(X[:, 2], name=0)) == []


@pytest.mark.parametrize("load", [datasets.load_iris, datasets.load_wine, datasets.load_breast_cancer])
def test_measured_classes_keep_every_column(load):
    X, y = load(return_X_y=True, as_frame=True)
    for targets in (y, y == 0, y.to_numpy() == 0):
        assert outcome(X, targets) == outcome(X.reset_index(), targets) == []
    assert outcome(X[:100], y[:100]) == []


@pytest.mark.parametrize("rows", [40, 200, 3000])
def test_a_threshold_is_told_from_classes_that_lie_apart(rows):
    rng, cut, apart = np.random.default_rng(0), 0, 0
    for _ in range(50):
        x, z, y = *rng.normal(size=(2, rows)), np.arange(rows) % 2
        cut += bool(outcome({"x": np.exp(x), "z": z}, x > rng.uniform(-0.5, 0.5)))
        apart += bool(outcome({"x": x + 8 * y, "z": z}, y))
    assert cut >= 49 and apart <= 1


def test_small_examples_rare_classes_and_growth_with_time_are_no_leaks():
    rng = np.random.default_rng(0)
    assert outcome({"a": [0, 0, 1, 1], "b": [0, 1, 0, 1]}, [0, 0, 1, 1]) == []
    assert outcome({"x": [1, 2, 3, 5, 8, 9], "z": [3, 1, 4, 1, 5, 9]}, [2, 4, 6, 10, 16, 18]) == []
    assert outcome(houses()[["price"]], 2 * houses().price) == []
    wide = pd.DataFrame(rng.normal(size=(40, 3000))).add_prefix("gene")
    assert outcome(wide, np.arange(40) < 2) == []
    years = {"year": np.arange(1950, 2020), "rain": rng.random(70)}
    assert outcome(years, rng.random(70).cumsum()) == []


def test_targets_given_as_values_may_follow_a_cluster():
    frame = houses()
    assert outcome(frame, frame.town.str.upper().rename(None), cluster="town") == []


@pytest.mark.parametrize("key", ["cluster", "cv_group"])
def test_a_group_that_is_also_a_feature_may_leak(key):
    frame = houses()
    assert "the logarithm of" in outcome(frame, np.log(frame.price.to_numpy()), log="price", **{key: "price"})
