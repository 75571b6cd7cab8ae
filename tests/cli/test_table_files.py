"""One small table, saved in the ways that people save it."""

import bz2
import gzip
import io
import lzma
import os
import re
import threading
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

import descend
from descend.files import text
from descend.files.opening import read_data
from descend.files.tables import delimited, source
from descend.files.tables.spelling import Locale
from descend.kernels.threads import using_threads
from descend.modelling.design import learning

rng = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "joined": pd.Timestamp("2023-01-20") + pd.to_timedelta(9 * np.arange(30), "D"),
        "price": rng.normal(size=30).round(2),
        "amount": rng.uniform(1000, 9000, 30).round(1),
        "member": rng.choice([True, False], 30),
        "city": rng.choice(["Köln", "New York", "Rome"], 30),
        "label": ["yes", "no", "no"] * 10,
    }
)


def csv(frame=FRAME, **options):
    return frame.to_csv(**{"index": False} | options)


def written(method, **options):
    buffer = io.BytesIO()
    getattr(FRAME, method)(buffer, index=False, **options)
    return buffer.getvalue()


def zipped(content):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("inner.csv", content)
    return buffer.getvalue()


def save(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())


def with_line(number, line, content=None):
    lines = (content or csv()).splitlines()
    return "\n".join([*lines[: number - 1], line, *lines[number - 1 :]]) + "\n"


GROUPED = FRAME.assign(amount=[f"{x:,.1f}" for x in FRAME.amount])
EUROPEAN = FRAME.assign(amount=GROUPED.amount.str.translate(str.maketrans(",.", ".,")))
SAME = {
    "no-ending": csv(),
    "tabs.tsv": csv(sep="\t"),
    "pipes.txt": csv(sep="|"),
    "german.csv": csv(EUROPEAN, sep=";", decimal=",", date_format="%d.%m.%Y"),
    "grouped.csv": csv(GROUPED),
    "money.csv": csv(
        FRAME.assign(amount="$" + GROUPED.amount, price=[f"{100 * x:.0f}%" for x in FRAME.price])
    ),
    "comment.csv": "# a, note, with, as, many, commas\n" + csv(),
    "windows.csv": "\ufeff" + csv(lineterminator="\r\n"),
    "title.csv": "Members, by date\n\n" + csv(),
    "padded-title.csv": "Members,,,,,\nExported:,2024-01-01,,,,\n,,,,,\n" + csv(),
    "blank-rows.csv": with_line(4, "  ", with_line(9, ",,,,,")) + "\n\n",
    "total.csv": csv() + "Total,1,2,,,\n",
    "footer.csv": csv() + "Total,1,2,,,no\nAverage,1,2,,,no\n",
    "joined.csv": csv(FRAME[:20]) + "\ufeff" + csv(FRAME[20:]),
    "units.csv": csv(FRAME.assign(amount="USD " + GROUPED.amount, price=[f"{x}°C" for x in FRAME.price])),
    "dashes.csv": csv(FRAME.assign(price=[str(x).replace("-", "\N{EN DASH}") for x in FRAME.price])),
    "spaces.csv": csv().replace(",", " , "),
    "last-separator.csv": csv().replace("\n", ",\n").replace("label,", "label"),
    "letter-case.csv": csv().replace("city", "CITY").replace("yes", "YES", 2).replace("Rome", "ROME", 1),
    "day-first.csv": csv(date_format="%d/%m/%Y"),
    "month-first.csv": csv(date_format="%m/%d/%y"),
    "month-name.csv": csv(date_format="%B %d, %Y"),
    "weekday.csv": csv(date_format="%A, %B %d, %Y"),
    "mail.csv": csv(date_format="%a, %d %b %Y 00:00:00 GMT"),
    "month-first-dots.csv": csv(date_format="%m.%d.%Y"),
    "zoned.csv": csv(date_format="%Y-%m-%dT02:00:00+02:00"),
    "t.csv.gz": gzip.compress(csv().encode()),
    "t.bz2": bz2.compress(csv().encode()),
    "t.csv.xz": lzma.compress(csv().encode()),
    "t.csv.zst": text.zstd.compress(csv().encode()),
    "t.csv.zip": zipped(csv()),
    "t.parquet": written("to_parquet"),
    "inside.parquet.gz": written("to_parquet", compression="gzip"),
    "outside.parquet.gz": gzip.compress(written("to_parquet")),
    "t.xlsx": written("to_excel", startrow=2, startcol=1),
    "*[it's]?.csv": csv(),
}


@pytest.fixture
def fit(run):
    def fit(name, content, options="", code=0):
        save(name, content)
        return run(f"fit {name} -o model {options}", code).stderr

    return fit


def probabilities(run, name, options=""):
    return pd.read_csv(io.StringIO(run(f"predict model {name} {options}").stdout)).iloc[:, -1].to_numpy()


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        *((name, content, "") for name, content in SAME.items()),
        ("latin.csv", csv().encode("cp1252"), "--encoding cp1252"),
        ("excel.txt", csv(sep="\t").encode("utf-16"), "--encoding utf-16"),
        ("aligned", csv(sep=" ").replace(" ", "   "), "--separator space"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 25 else "",
)
def test_each_way_of_saving_gives_the_same_fit_and_predictions(run, fit, name, content, options):
    fit("clean.csv", csv())
    expected = descend.load_model("model").predict_proba(FRAME)[:, 1]
    save(name, content)
    np.testing.assert_allclose(probabilities(run, name, options), expected, rtol=1e-9)
    fit(name, content, options)
    np.testing.assert_allclose(probabilities(run, "clean.csv"), expected, rtol=1e-6)


FEW_DAYS = "day,y\n01/02/2024,1.5\n03/04/2024,2.5\n05/03/2024,4\n"
BAD = [
    (with_line(7, "2023-01-01,oops,1,True,Rome,no", with_line(3, "")), "line 7: the column 'price'.*'oops'"),
    (with_line(9, "2023-01-01,x,1,True,Rome,no", with_line(3, '2023-01-01,1,1,True,"a\nb",no')), "line 9: "),
    (with_line(5, "2023-02-30,1,1,True,Rome,no"), "line 5: the column 'joined'.*'2023-02-30'"),
    (with_line(5, "2023-01-01,inf,1,True,Rome,no"), "line 5: .*'inf'"),
    (with_line(5, "2023-01-01,1_0,1,True,Rome,no"), "line 5: .*'1_0'"),
    (with_line(5, "2023-01-01,1 kg,1,True,Rome,no"), "line 5: .*'1 kg'"),
    (with_line(6, "2023-01-01,1,1,True,Rome"), "line 6: 5 fields, where most rows have 6"),
    (with_line(6, "2023-01-01,1,5,1,True,Rome,no"), "line 6: 7 fields"),
    (with_line(6, '2023-01-01,1,1,True,"Rome,no'), "line 6: .*quotation mark"),
    ("1,2\n" + "3,4,5\n6,7,8\n" * 5, "line 1: 2 fields"),
    ("x,y\n" + "".join(f"{k},{k}.5\n" for k in range(30)) + "1,high\n", "line 32: .*'high'"),
    ("x,y\n1,1\n1,2\nabc,3\n4,2.5\n1,1\n", "line 4: .*'abc'"),
    ("x,y\n1,1e200\n2,2.5\n3,3\n", "line 2: .*beyond the limit"),
    ("x,y\n1,1\n#DIV/0!,2.5\n-inf,3\n", "line 3: .*'#DIV/0!'"),
    ("x;y\n" + "1.5;1\n2,5;2\n3,5;3\n" * 9, "line 2: .*mixes .*'1.5', unlike '2,5'"),
    ("x,y\n" + "".join(f"{k} kg,1\n{k} kg,1\n{k} g,2\n" for k in range(15)), "mixes .*'0 kg', unlike '0 g'"),
    ("x,y\n25%,1\n0.3,2\n30,2\n", "line 4: '30'.*no % sign"),
    ("x,y\n" + "a,1,2\nb,3,4\n" * 5, "2 names.*row labels"),
    (FEW_DAYS, "line 2: '01/02/2024'.*--dates dmy"),
    ("x;y\n1,234;1\n2,345;2\n", "line 2: '1,234'.*--decimal"),
    (csv().encode("cp1252"), r"line \d+: not UTF-8 text.*--encoding"),
    (csv().encode("utf-16"), "line 1: not UTF-8 text"),
    ("a,b\n", "no rows"),
    ("a:b\n1:2\n3:4\n", "one column.*--separator"),
    ("a,b\n1,\n2,NA\n", "'b' is missing in every row"),
    ("a,b\n1,x\n1,y\n", "no column left"),
    ("a,b\n" + "".join(f"{k},name{k}\n" for k in range(30)), "like an identifier"),
    (written("to_parquet")[:-50], "damaged, cut short"),
    (written("to_excel")[:-50], "damaged, cut short"),
    (zipped(csv()), "not an xlsx workbook"),
    (b"\xd0\xcf\x11\xe0" + bytes(600), "save it as xlsx"),
    (FRAME.to_json(orient="records", date_format="iso"), "is JSON"),
    (FRAME.to_html(), "is HTML"),
]


@pytest.mark.parametrize(("content", "cause"), BAD, ids=[cause for _, cause in BAD])
def test_a_fault_is_named_with_its_place(fit, content, cause):
    message = fit("t.csv", content, code=2)
    assert re.search(f"error: t.csv.*{cause}", message), message


def coefficients(run):
    return pd.read_csv(io.StringIO(run("show model --csv").stdout), index_col=0).coefficient


def test_what_is_ambiguous_follows_the_option_and_then_the_model(run, fit):
    for order, dates in (("dmy", ["02-01", "04-03", "03-05"]), ("mdy", ["01-02", "03-04", "05-03"])):
        fit("t.csv", FEW_DAYS, f"--dates {order}")
        expected = descend.load_model("model").predict({"day": [f"2024-{day}" for day in dates]})
        np.testing.assert_allclose(probabilities(run, "t.csv"), expected)
    for mark, slope in ((",", 1), (".", 0.001)):
        fit("t.csv", "x;y\n1,000;1\n2,000;2\n4,000;4\n", f"--decimal {mark} --l2 0 --loss squared")
        assert coefficients(run).x == pytest.approx(slope)


@pytest.mark.parametrize("header", ["a;b;c\n", ""])
def test_decimal_commas_in_every_cell_are_not_taken_for_separators(run, fit, header):
    fit("t.csv", header + "1,5;2,5;3,0\n2,5;0,5;5,0\n0,5;1,5;1,0\n4,5;1,5;9,0\n", "--loss squared --l2 0")
    np.testing.assert_allclose(coefficients(run), [0, 2, 0], atol=1e-6)


@pytest.mark.parametrize(
    ("first", "rest", "rows"),
    [
        ("1,2,3", "4,5,6\n7,8,3", 20 + 1),
        ("0,1,2", "4.5,5.5,6\n7.5,8.5,3", 20),
        ("2019,2020,kind", "4,5,a\n7,8,b", 20),
        ("red,big,a", "red,small,a\nblue,big,b", 20 + 1),
        ("colour,size,kind", "red,small,a\nblue,big,b", 20),
        ("?,?,?,1", "4,5,6,0\n7,8,9,1", 20 + 1),
        ("green,1.5,a", "red,4,a\nblue,5,b", 20 + 1),
        ("2024-01,2024-02,kind", "4,5,a\n7,8,b", 20),
        ("100m,400m,kind", "4,5,a\n7,8,b", 20),
        ("2024-01,5 kg,a", "2024-02,6 kg,a\n2024-03,8 kg,b", 20 + 1),
        ("red,big,a", "red,big,a\nblue,small,b", 20 + 1),
        (",x,y", "0,5,a\n1,8,b", 20),
    ],
)
def test_a_first_row_is_data_unless_it_names_the_columns(fit, first, rest, rows):
    assert f"t: {rows} rows" in fit("t", first + f"\n{rest}" * 10)


@pytest.mark.parametrize("spelling", ["%Y-%m", "%m/%Y", "%b %Y", "%B-%Y", "%d.%m.%Y"])
def test_a_month_stands_for_its_first_day(run, fit, spelling):
    months = pd.date_range("2020-01", periods=24, freq="MS")
    days = (months - pd.Timestamp(0)).days
    fit("t.csv", csv(pd.DataFrame({"month": months, "y": 2 * days}), date_format=spelling), "--l2 0")
    np.testing.assert_allclose(coefficients(run), [0, 2], atol=1e-4)


def test_codes_that_resemble_values_stay_categories(fit):
    rows = "Marketing 2020,3rd,6 months,a\nMayor 2021,3rd,1 year,b\nDecline 2020,1st,2 weeks,a\n"
    assert "categories: a (3), b (2), c (3)" in fit("t.csv", "a,b,c,y\n" + rows * 9)


def test_joined_files_of_words_keep_their_header(fit):
    assert "60 rows, 3 features, target label" in fit("t.csv", 2 * csv(FRAME.iloc[:, 3:]))


def test_a_named_missing_value_may_be_a_word_or_a_number(run, fit):
    content = "x,z,y\n1,1,1.5\n-,2,2\n3,-999,3\n4,4,5\n5,3,5\n"
    assert "x (1), z (1)" in fit("t.csv", content, "--missing - --missing -999")
    marked = probabilities(run, "t.csv")
    save("t.csv", content.replace("-999", "").replace("-", "?"))
    assert probabilities(run, "t.csv").tolist() == marked.tolist()


def test_a_workbook_keeps_every_digit_and_its_row_numbers(run):
    book = openpyxl.Workbook()
    book.active.append(["A cover"])
    sheet = book.create_sheet("Data")
    for row in [[], ["Title"], ["x", "y"], *([k * 1.23456789e-12, 2.5 * k] for k in range(20))]:
        sheet.append(row)
    book.save("t.xlsx")
    assert "read the sheet 'Data'" in run("fit t.xlsx -o model --l2 0").stderr
    assert coefficients(run).x == pytest.approx(2.5 / 1.23456789e-12, rel=1e-9)
    assert "only Sheet, Data" in run("fit t.xlsx --sheet Date", code=2).stderr
    sheet["A9"] = "oops"
    book.save("t.xlsx")
    assert "t.xlsx, row 9: " in run("fit t.xlsx --sheet 2", code=2).stderr
    sheet["XFD1048576"] = 1
    book.save("t.xlsx")
    assert "reaches to XFD1048576, above the limit" in run("fit t.xlsx", code=2).stderr


def test_rows_keep_their_order_in_a_table_that_is_read_in_parallel():
    numbers = np.arange(600_000)
    frame = pd.DataFrame({"number": numbers, "text": (numbers // 1000).astype(str)})
    frame.to_parquet("t.parquet", row_group_size=10_000)
    save("t.csv", csv(frame))
    for name in ("t.parquet", "t.csv"):
        with using_threads(4):
            cells = read_data(Path(name), source.Layout()).cells
        values = cells[0].plain_numbers(Locale()) if name == "t.csv" else cells[0].typed_numbers().values
        distinct, codes = cells[1].texts()
        assert (values == numbers).all() and (np.array(distinct, int)[codes] == numbers // 1000).all()


def test_a_table_may_come_through_a_pipe(run):
    os.mkfifo("pipe")
    writer = threading.Thread(target=save, args=("pipe", csv()))
    writer.start()
    assert "pipe: 30 rows" in run("fit pipe").stderr
    writer.join()


def test_times_of_day_do_not_make_a_table_look_like_libsvm(fit):
    assert "target y" in fit("t", "t,x,y\n" + "12:30,1,a\n13:45,2,b\n" * 5)
    assert "target column3" in fit("t", "1\t12:30\ta\n2\t13:45\tb\n" * 5)
    assert "target" not in fit("t", "# a, b, c\n1\t1:30\t2:1\n2\t1:45 # x,y\n")


def test_paths_and_names_are_never_patterns(run, fit):
    save("other.csv", csv())
    assert "matches no data files" in run("fit *.tsv", code=2).stderr
    names = ['a") FROM cells; --', "it's", "c0", "A", "a", "rowid"]
    FRAME.set_axis(names, axis=1).to_parquet("t.parquet")
    for name in ("t.parquet", "t.csv"):
        save("t.csv", csv(FRAME.set_axis(names, axis=1)))
        run(f"fit {name} -o model")
        assert descend.load_model("model").preparation.columns == names


@pytest.mark.parametrize(
    ("module", "limit", "value", "name"),
    [
        (source, "MAX_COLUMNS", 5, "t.csv.gz"),
        (source, "MAX_COLUMNS", 5, "t.xlsx"),
        (source, "MAX_CELLS", 100, "t.csv.gz"),
        (source, "MAX_CELLS", 100, "t.parquet"),
        (text, "MAX_TABLE_BYTES", 1000, "t.csv.gz"),
        (text, "MAX_TABLE_BYTES", 1000, "outside.parquet.gz"),
        (delimited, "MAX_LINE_BYTES", 20, "t.csv.gz"),
        (learning, "MAX_CATEGORIES", 2, "t.parquet"),
    ],
)
def test_input_past_a_limit_is_refused(fit, monkeypatch, module, limit, value, name):
    monkeypatch.setattr(module, limit, value)
    assert "the limit of" in fit(name, SAME[name], code=2)
