"""What a column's cells are taken for, in training and in the rows that a model is applied to."""

import datetime
import io
import re
import warnings
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest

import descend
from descend.files.opening import read_data
from descend.files.tables import spelling
from descend.files.tables.source import Layout
from descend.files.tables.table import read_columns

EXACT = "--l2 0 --loss squared"


@pytest.fixture
def fit(run):
    """Fit y on the given cells, and return the notices."""

    def fit(cells, y, options=EXACT, code=0):
        pd.DataFrame({"x": cells, "y": y}).to_csv("t.csv", index=False)
        return run(f"fit t.csv -o model {options}", code).stderr

    return fit


def predicted(run, name, options=""):
    return pd.read_csv(io.StringIO(run(f"predict model {name} {options}").stdout)).prediction.tolist()


def predict(run, cells, options=""):
    pd.DataFrame({"id": "a", "x": cells}).to_csv("new.csv", index=False)
    return pytest.approx(predicted(run, "new.csv", options), abs=1e-4)


def days(*dates):
    return [(pd.Timestamp(date) - pd.Timestamp(0)).days for date in dates]


@pytest.mark.parametrize(
    ("cells", "y", "new", "expected"),
    [
        (["2,5", "7,25", "10"], [2.5, 7.25, 10], ["12,125", "3,375", "4,5"], [12.125, 3.375, 4.5]),
        (["1.002,5", "7,25", "10"], [1002.5, 7.25, 10], ["1.234", "1,234"], [1234, 1.234]),
        (["1,002.5", "7.25", "10"], [1002.5, 7.25, 10], ["1.234", "1,234"], [1.234, 1234]),
        (["25/1/2024", "1/3/2024"], days("2024-01-25", "2024-03-01"), ["2/3/2024"], days("2024-03-02")),
        (["1/25/2024", "3/1/2024"], days("2024-01-25", "2024-03-01"), ["2.3.2024"], days("2024-02-03")),
        (
            ["1/25/1955", "3/1/1990"],
            days("1955-01-25", "1990-03-01"),
            ["1/25/30", "1/25/05", "1/25/68"],
            days("1930-01-25", "2005-01-25", "1968-01-25"),
        ),
        (["59:30", "1:02:03"], [3570, 3723], ["20:00", "1:00:00"], [1200, 3600]),
    ],
)
def test_a_row_is_read_as_in_training_whatever_else_its_file_holds(run, fit, cells, y, new, expected):
    fit(cells, y)
    assert predict(run, new) == expected
    for cell, value in zip(new, expected, strict=True):
        assert predict(run, [cell]) == [value]
        assert descend.load_model("model").predict({"x": [cell]}) == pytest.approx([value], abs=1e-4)
        for text in (f"x\n{cell}\n", f"x;z\n{cell};1\n", f"x\tversion\tday\n{cell}\t1.5\t12/25/2024\n"):
            Path("new.csv").write_text(text)
            assert predicted(run, "new.csv") == pytest.approx([value], abs=1e-4)


def test_a_file_in_another_spelling_is_read_where_it_is_clear_and_else_refused(run, fit):
    fit(["2,5", "7,25", "10"], [2.5, 7.25, 10])
    assert predict(run, ["12.125", "3.5"]) == [12.125, 3.5]
    fit(["25/1/2024", "1/3/2024"], days("2024-01-25", "2024-03-01"))
    assert predict(run, ["1/25/2024"]) == days("2024-01-25")
    assert predict(run, ["2/3/2024", "1/25/2024"], "--dates mdy") == days("2024-02-03", "2024-01-25")
    assert re.search(r"line 2: '2/3/2024'.*--dates mdy", run("predict model new.csv", code=2).stderr)
    Path("new.csv").write_text("x,other\n2/3/2024,1/25/2024\n")
    assert "x is read as in training, with --dates dmy" in run("predict model new.csv").stderr


@pytest.mark.parametrize(("first", "last"), [(-71, -42), (-96, -21), (-30, 2), (1, 29), (-8, -8)])
def test_two_digit_years_stay_together_and_near_today(run, fit, first, last):
    years = datetime.date.today().year + np.repeat([*range(first, last, 3), last], 2)
    dates = [datetime.date(year, 1 + k % 2, 25) for k, year in enumerate(years)]
    assert f"x ({dates[0]} to {dates[-1]})" in fit([f"{date:%d-%b-%y}" for date in dates], days(*dates))
    assert predict(run, [f"{dates[0]:%d-%b-%y}"]) == days(dates[0])


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("9:05", 32_700),
        ("12:05 am", 300),
        ("1:05:30.5 P.M.", 47_130.5),
        ("100:00:01", 360_001),
        ("-0:30:00", -1800),
        ("1:23.4", 83.4),
        ("-1 days +23:30:00", -1800),
        ("2 days, 0:00:01", 172_801),
        ("1h 30m", 5400),
        ("PT1H30M2.5S", 5402.5),
        ("12:60", None),
        ("2:1", None),
        ("PT", None),
    ],
)
def test_the_spellings_of_a_duration(text, seconds):
    assert spelling.read_duration(text, "hm") == (seconds and (seconds, spelling.DURATION))


def workbook(name, frame, **settings):
    book = openpyxl.Workbook()
    for setting, value in settings.items():
        setattr(book, setting, value)
    for row in [list(frame), *frame.astype(object).to_numpy().tolist()]:
        book.active.append(
            [cell.to_pytimedelta() if isinstance(cell, pd.Timedelta) else cell for cell in row]
        )
    book.save(name)


def test_durations_and_times_of_day_are_seconds_from_every_source(run):
    rng = np.random.default_rng(0)
    took, start = rng.integers(60, 200_000, 30), rng.integers(86_400, size=30)
    times = [datetime.time(s // 3600, s // 60 % 60, s % 60) for s in start]
    frame = pd.DataFrame({"took": pd.to_timedelta(took, "s"), "start": times, "y": 2 * took - start})
    frame.to_csv("t.csv", index=False)
    workbook("t.xlsx", frame)
    workbook("mac.xlsx", frame, epoch=openpyxl.utils.datetime.CALENDAR_MAC_1904)
    for unit in ("s", "ns"):
        frame.astype({"took": f"timedelta64[{unit}]"}).to_parquet(f"{unit}.parquet")
    sources = ["t.csv", "t.xlsx", "mac.xlsx", "s.parquet", "ns.parquet", "ns.parquet --memory 1GB"]
    for training in sources:
        assert "as seconds: took (" in run(f"fit {training} -o model {EXACT}").stderr
        shown = pd.read_csv(io.StringIO(run("show model --csv").stdout)).coefficient
        np.testing.assert_allclose(shown, [0, 2, -1], atol=1e-4)
    for source in sources:
        np.testing.assert_allclose(predicted(run, source), frame.y, atol=1e-4)
    for given in (frame, pl.from_pandas(frame), pl.from_pandas(frame).to_arrow(), frame.to_dict("list")):
        np.testing.assert_allclose(descend.load_model("model").predict(given), frame.y, atol=1e-4)
    with pytest.raises(ValueError, match="'took' has plain numbers, but had durations"):
        descend.load_model("model").predict(frame.assign(took=took))


def test_an_sql_interval_is_a_duration():
    """Arrow cannot write one, so this file was made by DuckDB, from the query in the next line."""
    # SELECT * FROM (VALUES (INTERVAL '90 minutes'), (NULL), (INTERVAL '1 month 2 days')) AS t(took)
    source = read_data(Path(__file__).with_name("interval.parquet"), Layout())
    table = read_columns(source, {"took": 0}, (), spelling.Locale(), spelling.Locale(), {})
    np.testing.assert_array_equal(table.numbers("took"), [5400, np.nan, 32 * 86_400])


def test_whole_days_match_typed_durations_and_times_are_cut_at_times(run, fit):
    fit(["2 days", "5 days", "9 days"], [2, 5, 9])
    assert descend.load_model("model").predict({"x": pd.to_timedelta([36], "h")}) == pytest.approx([1.5])
    fit(["8:00", "11:59", "12:00", "17:30"], [1, 1, 4, 4], f"{EXACT} --bins x=12:00")
    assert predict(run, ["9:00 AM", "1:00 PM"]) == [1, 4]
    assert "may count hours or minutes" in fit(["3:45", "1:02:03"], [1, 2], code=2)


def test_letter_case_is_merged_with_a_notice_unless_it_matters(run, fit):
    assert "(--match-case keeps them apart): x (ROME = Rome)" in fit(
        ["Rome", "ROME", "Oslo"] * 2, [1, 3, 7] * 2
    )
    assert predict(run, ["rome", "Oslo"]) == [2, 7]
    assert "letter case" not in fit(["Rome", "ROME", "Oslo"] * 2, [1, 3, 7] * 2, f"{EXACT} --match-case")
    assert predict(run, ["Rome", "ROME"]) == [1, 3]
    fit(["BB", "Bb", "bb"] * 2, [5, 3, 1] * 2)
    assert predict(run, ["bb", "Bb", "BB"]) == [1, 3, 5]
    assert "2 classes (R, r)" in fit([1, 2, 8, 9], ["r", "r", "R", "R"], "")
    assert "y (No = no)" in fit([1, 2, 8, 9], ["no", "No", "yes", "yes"], "")


@pytest.mark.parametrize(
    "cells",
    [
        ["01234", "90210", "10001"],
        ["0", "1", "3+"],
        ["<1", "2", "5"],
        ["2", "4", "more"],
        ["+", "-", "0"],
        ["2D", "3D", "4D"],
    ],
)
def test_codes_and_scales_with_an_open_end_are_categories(run, fit, cells):
    assert "categories: x (3)" in fit(np.repeat(cells, [9, 9, 2]), np.repeat([5, 1, 4], [9, 9, 2]))
    assert predict(run, cells) == [5, 1, 4]


def test_padded_fractions_are_numbers_and_padded_serial_numbers_are_identifiers(fit):
    assert "numeric, standardised: x" in fit(["007", "012.5", "100"], [1, 2, 3])
    assert "as identifiers" in fit([f"{k:04}" for k in range(30)], np.arange(30), code=2)


@pytest.mark.parametrize("options", ["", "--memory 1GB"])
@pytest.mark.parametrize("codes", [[30, 10, 20], ["30", "10", "20"]])
def test_a_column_that_is_typed_as_categorical_is_categories(run, codes, options):
    pd.DataFrame({"x": pd.Categorical(codes * 3), "y": [1.5, 7, 2] * 3}).to_parquet("t.parquet")
    run(f"fit t.parquet -o model {EXACT} {options}")
    assert predict(run, [10, 20, 30]) == [7, 2, 1.5]
    pd.DataFrame({"x": range(6), "y": pd.Categorical([10, 5000, 70_000] * 2)}).to_parquet("t.parquet")
    assert "3 classes" in run(f"fit t.parquet {options}").stderr


@pytest.mark.parametrize("dash", ["-", "\N{EM DASH}", ".", "--"])
def test_a_dash_among_numbers_is_missing(run, fit, dash):
    notices = fit([1, 2, dash, 4, dash, 5], [1, 2, 9, 4, 9, dash])
    assert "flagged: x (2)" in notices and "left out 1 row with no y" in notices
    assert predict(run, [dash]) == [9]
    assert predict(run, [3, "", dash]) == [3, 9, 9]


@pytest.mark.parametrize(
    ("heading", "kept"),
    [
        ("", False),
        ("rownames", False),
        ("Unnamed: 0", False),
        ("user_id", False),
        ("nr", False),
        ("day", True),
    ],
)
def test_row_numbers_are_left_out(run, heading, kept):
    order = np.random.default_rng(0).permutation(40)[:30]
    pd.DataFrame({"x": order % 7, "y": order / 2}, order).to_csv("t.csv", index_label=heading)
    notices = run("fit t.csv -o model").stderr
    assert ("as row numbers" in notices, len(descend.load_model("model").coef)) == (not kept, 1 + kept)
    pd.DataFrame({"x": order % 7, "y": order / 2}, order % 5).to_csv("t.csv", index_label=heading)
    assert "2 features" in run("fit t.csv").stderr


def test_a_class_of_one_row_is_named_with_its_line(fit):
    assert "second header: Response (t.csv, line 2)" in fit(["-", *range(20)], ["Response", *"ab" * 10], "")
    assert "single row" not in fit(range(20), [*"ab" * 10], "")


def test_every_bad_column_is_reported_in_one_run(run):
    frame = pd.DataFrame(np.arange(150.0).reshape(30, 5) / 4, columns=list("abcwy")).astype(object)
    frame.to_csv("good.csv", index=False)
    for row, name in enumerate("acwy"):
        frame.loc[row, name] = f"bad {name}"
    frame.to_csv("t.csv", index=False)
    found = re.findall(r"line (\d): .*'bad (.)'", run("fit t.csv --weight w", code=2).stderr)
    assert found[:3] == [("2", "a"), ("3", "c"), ("4", "w")]
    assert re.findall(r"'bad (.)'", run("fit t.csv --drop w", code=2).stderr) == ["a", "c", "y"]
    run("fit good.csv -o model")
    assert re.findall(r"'bad (.)'", run("predict model t.csv", code=2).stderr) == ["a", "c", "w"]
    frame[["b", "y"]].to_csv("t.csv", index=False)
    assert "no column 'a', 'c', 'w'" in run("predict model t.csv", code=2).stderr


def test_python_warns_wherever_the_command_gives_a_notice(run):
    rows = pd.DataFrame({"age": [20, 30, 70] * 4, "size": range(12), "area": [*"nnns"] * 3})
    rows.assign(y=np.arange(12.0) % 5 / 2).to_csv("t.csv", index=False)
    run("fit t.csv -o model --bins age=25,60 --l2 0")
    model, new = descend.load_model("model"), pd.DataFrame({"age": [None, 3], "size": [1, None], "area": "w"})
    new.to_csv("new.csv", index=False)
    with pytest.warns(UserWarning) as caught:
        model.predict(new)
    notices = run("predict model new.csv").stderr.replace("new.csv", "frame")
    assert [str(w.message) for w in caught] == notices.splitlines()
    assert [w.filename for w in caught] == [__file__] * 3 and "counts as age<25" in str(caught[0].message)
    with warnings.catch_warnings(action="error"):
        model.predict(rows)
