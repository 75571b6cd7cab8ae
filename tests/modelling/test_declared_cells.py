"""What a frame declares holds in training, and when the same rows come back in another form."""

import itertools
import warnings
from dataclasses import replace

import msgspec
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import descend
from descend.files.tables.parquet import period_texts
from descend.modelling.design.words import words_of

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
EXACT = {"l2": 0, "loss": "squared"}
DECLARED = [
    pd.Categorical,
    lambda cells: pd.Series(cells, dtype="category"),
    lambda cells: pl.Series(cells, dtype=pl.Categorical),
    lambda cells: pl.Series(cells, dtype=pl.Enum(sorted(set(cells) - {None}))),
    lambda cells: pa.array(cells).dictionary_encode(),
]
PLAIN = [list, lambda cells: np.array(cells, object), pd.Series, pl.Series, pa.array]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fitted(cells, y, **options):
    """Through a file, so that every rule must have been stored."""
    descend.fit({"x": cells, "y": y}, "y", **EXACT | options).save("model")
    return descend.load_model("model")


def predicted(model, cells):
    return pytest.approx(model.predict({"x": cells}).tolist(), abs=1e-5)


def from_csv(model, cells):
    pd.DataFrame({"id": "a", "x": cells}).to_csv("new.csv", index=False)
    return pytest.approx(model.predict("new.csv").tolist(), abs=1e-5)


def as_stored_earlier(model, **changes):
    fields = msgspec.to_builtins(model.preparation) | changes
    del fields["literal"]
    return replace(model, preparation=msgspec.convert(fields, type(model.preparation)))


@pytest.mark.parametrize("typed", DECLARED)
@pytest.mark.parametrize(
    "levels",
    [["a", "A", "b", "B"], ["NA", "na", "?", None], ["1", "1.0", "-", "NA"], ["true", "True", "t", "T"]],
)
def test_each_declared_level_stays_itself(typed, levels):
    model = fitted(typed(levels * 5), [1, 2, 4, 8] * 5)
    assert predicted(model, typed(levels)) == [1, 2, 4, 8]
    assert predicted(model, levels) == [1, 2, 4, 8]
    assert from_csv(model, levels) == [1, 2, 4, 8]


@pytest.mark.parametrize("typed", DECLARED)
@pytest.mark.parametrize(
    "classes", [["A", "NA", "a"], ["007", "07", "7"], ["1", "2", "x"], ["10%", "20%", "5%"]]
)
def test_each_declared_class_stays_itself(typed, classes):
    warnings.filterwarnings("ignore", "these classes differ only in letter case")
    x = list("pqr") * 9
    model = descend.fit({"x": x}, typed(classes * 9), l2=0.01)
    assert model.classes.tolist() == model.predict({"x": x[:3]}).tolist() == classes
    pd.DataFrame({"x": x, "target": classes * 9}).to_csv("t.csv", index=False)
    assert model.score("t.csv")["accuracy"] == 1


@pytest.mark.parametrize("typed", PLAIN)
def test_the_text_na_of_a_frame_is_a_level_among_words_and_missing_among_numbers(typed):
    model = fitted(typed(["NA", "EU", None] * 5), [1, 2, 4] * 5)
    assert from_csv(model, ["NA", "EU", "", "n/a"]) == [1, 2, 4, 4]
    assert predicted(fitted(typed(["1", "2", "NA", None] * 5), [1, 2, 9, 9] * 5), [3, None]) == [3, 9]
    assert predicted(fitted(typed(["NA", "EU", None] * 5), [1, 2, 3] * 5, missing="NA"), ["NA", None]) == [
        2,
        2,
    ]


def test_na_stays_missing_where_training_took_it_so():
    pd.DataFrame({"x": ["NA", "EU", ""] * 5, "y": [1, 7, 3] * 5}).to_csv("t.csv", index=False)
    assert predicted(descend.fit("t.csv", **EXACT), pd.Categorical(["NA", None])) == [2, 2]
    model = fitted(pd.Categorical(["EU", "EU", None] * 5), [1, 1, 4] * 5)
    assert from_csv(model, ["NA"]) == [4]
    with pytest.warns(UserWarning, match=r"never seen in training \(NA\)"):
        model.predict({"x": pd.Categorical(["NA"])})
    assert predicted(as_stored_earlier(model), pd.Categorical(["NA"])) == [4]


@pytest.mark.parametrize(
    "levels", [["AA", "Aa", "aa", "unknown"], ["AaBb", "AABB", "aabb", "x"], ["5 mW", "5 MW", "off", "on"]]
)
def test_letter_case_counts_in_genotypes_and_units(levels):
    assert predicted(fitted(levels * 5, [1, 2, 4, 8] * 5), levels) == [1, 2, 4, 8]


@pytest.mark.parametrize(("one", "other"), [("mW", "MW"), ("Mb", "MB"), ("mPa", "MPa"), ("mg/l", "Mg/l")])
def test_units_that_differ_in_letter_case_are_not_mixed(one, other):
    with pytest.raises(ValueError, match="mixes units"):
        fitted([f"{k} {(one, other)[k % 2]}" for k in range(60)], np.arange(60))
    model = fitted([f"{k} {one}" for k in range(60)], np.arange(60))
    with pytest.raises(ValueError, match="in training"):
        model.predict({"x": [f"5 {other}"]})
    encoder = msgspec.to_builtins(model.preparation.encoders[0]) | {"unit": one.lower()}
    assert predicted(as_stored_earlier(model, encoders=[encoder]), [f"5 {other}", f"6 {one}"]) == [5, 6]


@pytest.mark.parametrize(
    "units", [("kg", "KG"), ("ml", "mL"), ("Miles", "miles"), ("mph", "MPH"), ("kB", "KB")]
)
def test_other_units_may_be_in_any_letter_case(units):
    assert predicted(fitted([f"{k} {units[k % 2]}" for k in range(60)], np.arange(60)), [7]) == [7]


@pytest.mark.parametrize("options", [{}, {"log": "x"}, {"spline": "x"}])
def test_a_per_cent_sign_may_come_or_go_only_beside_shares(options):
    rates = np.arange(5, 60)
    signed, shares, plain = (
        fitted(x, rates, **options) for x in ([f"{k}%" for k in rates], rates / 100, rates)
    )
    expected = plain.predict({"x": [25]}).tolist()
    for model, cell in itertools.product((signed, shares), ("25%", 0.25)):
        assert predicted(model, [cell]) == expected
    for model, cell in ((signed, 25), (signed, "25"), (plain, "25%"), (plain, "150%"), (shares, "0.25%")):
        with pytest.raises(ValueError, match=rf"row 0: '{cell}' in the column 'x' has (no|a) % sign"):
            model.predict({"x": [cell]})
    assert predicted(as_stored_earlier(plain), ["25%"]) == plain.predict({"x": [0.25]}).tolist()


def test_booleans_and_zeros_and_ones_stand_for_each_other():
    forms = [[True, False, None], [1, 0, None], [1.0, 0.0, np.nan], ["TRUE", "false", ""]]
    for cells, options in itertools.product(forms, ({}, {"categorical": "x"})):
        model = fitted(cells * 5, [1, 2, 4] * 5, **options)
        assert all(predicted(model, new) == [1, 2, 4] and from_csv(model, new) == [1, 2, 4] for new in forms)
    with pytest.warns(UserWarning, match="never seen"):
        as_stored_earlier(fitted(forms[0] * 5, [1, 2, 4] * 5)).predict({"x": [1]})
    with pytest.raises(ValueError, match="should hold numbers"):
        fitted([20, 30, 40], [1, 2, 3]).predict({"x": [True]})
    x, y = {"x": [1, 2, 8, 9]}, np.array([False, False, True, True])
    assert descend.fit(x, y).score(x, y * 1)["accuracy"] == descend.fit(x, y * 1).score(x, y)["accuracy"] == 1


def test_stars_are_missing_among_numbers_and_levels_on_their_own():
    assert from_csv(fitted(["1", "2", "***", "4"], [1, 2, 9, 4]), ["3", "*****", ""]) == [3, 9, 9]
    assert from_csv(fitted(["*", "**", "***"] * 3, [1, 2, 9] * 3), ["***", "*"]) == [9, 1]
    assert from_csv(fitted(["*", ""] * 3, [1, 2] * 3), ["", "*"]) == [2, 1]


@pytest.mark.parametrize("kind", ["f4", "i8", "U5", "M8[D]", "m8[s]"])
def test_a_masked_cell_is_missing(kind):
    cells = np.ma.masked_less([1, 2, -99, 4, -77], 0).astype(kind)
    assert predicted(fitted(cells, [1, 2, 9, 4, 9]), cells) == [1, 2, 9, 4, 9]


def test_masks_hold_in_a_matrix_and_in_its_targets():
    X, y = np.ma.masked_less([[1], [2], [-99], [4], [5]], 0), np.ma.masked_less([2, 4, 7, 8, -99], 0)
    with pytest.warns(UserWarning, match="left out 1 row"):
        np.testing.assert_allclose(descend.fit(X, y, **EXACT).predict(X), [2, 4, 7, 8, 10], atol=1e-6)


def test_the_series_of_a_dict_must_share_their_index():
    x = pd.Series([3.0, 1, 2, 5], index=list("abcd"))
    for y in (x.sort_values(), x.set_axis(list("bcde"))):
        with pytest.raises(ValueError, match="'x' and 'y' have different indexes"):
            fitted(x, y)
    with pytest.raises(ValueError, match="another order"):
        descend.fit({"z": [1, 2, 4, 3], "x": x}, x.sort_values())
    assert predicted(fitted(x, 2 * x), [4]) == [8]


@pytest.mark.parametrize(
    "frequency", ["Y", "Q", "Q-MAR", "M", "2M", "W", "W-MON", "W-SAT", "D", "h", "min", "s", "ms"]
)
def test_periods_are_written_as_pandas_does_and_are_dates(frequency):
    periods = pd.Series(pd.period_range("1969-11-20", periods=60, freq=frequency))
    stored = pa.table({"x": periods.shift()})
    assert period_texts(stored.field(0), stored[0]).to_pylist() == [None, *map(str, periods[:-1])]
    model = fitted(periods[:50], np.arange(50), l2=1e-6)
    pd.DataFrame({"id": "a", "x": periods}).to_csv("new.csv", index=False)
    for new in ({"x": periods}, {"x": list(periods)}, "new.csv"):
        np.testing.assert_allclose(model.predict(new), np.arange(60), atol=0.1)


@pytest.mark.parametrize(
    "text", ["किताब अच्छी है", "நல்ல உணவு", "খুব ভালো", "อร่อย ที่สุด", "كِتَاب جَيِّد", "שָׁלוֹם טוֹב", "참 좋다", "好 服务"]
)
def test_words_stay_whole_in_any_script(text):
    assert set(words_of(text.replace(" ", ", ") + "!")) == set(text.split())


def test_unspaced_text_is_matched_by_pairs_of_characters():
    model = fitted(["房间干净", "很干净啊", "服务糟糕", "太糟糕了"], [1, 1, 5, 5], text="x", l2=1e-9)
    assert predicted(model, ["这里干净", "糟糕的早餐"]) == [1, 5]


def test_a_stored_model_cuts_its_words_as_it_did():
    model = fitted(["कमल", "जल"] * 2, [1, 5] * 2, text="x", l2=1e-9)
    assert predicted(model, ["कमला"]) == [3]
    encoder = msgspec.to_builtins(model.preparation.encoders[0])
    del encoder["any_script"]
    assert predicted(as_stored_earlier(model, encoders=[encoder]), ["कमला"]) == [1]
