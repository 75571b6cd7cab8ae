"""What Parquet, ARFF, workbooks and folders declare of their cells, and the notes around a table."""

import datetime
import gzip
import io
import pickle
import re
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import descend
from descend.files.opening import read_data
from descend.files.partitions import partition_paths
from descend.files.parts import part_files
from descend.files.tables.source import Layout

rng = np.random.default_rng(0)
TABLE = pd.DataFrame({"x": rng.normal(size=60), "region": np.repeat(["NA", "a/b c", "south"], 20)})
TABLE["y"] = TABLE.x + 10 * (TABLE.region == "NA") + rng.normal(size=60)


def rows_of(name, **layout):
    source = read_data(Path(name), Layout(**layout))
    columns = [cells.texts() for cells in source.cells]
    return [source.names, *np.array([np.array(texts)[codes] for texts, codes in columns]).T.tolist()]


def assert_fits_as(name, frame):
    model, expected = descend.fit(name), descend.fit(frame)
    np.testing.assert_allclose(model.predict(frame), expected.predict(frame), rtol=1e-5, atol=1e-6)
    assert sorted(model.summary().to_dict()["term"]) == sorted(expected.summary().to_dict()["term"])


@pytest.mark.filterwarnings("ignore:.*pandas' index")
@pytest.mark.parametrize("index", [["customer"], ["day", "customer"]])
def test_the_index_in_a_parquet_file_is_neither_target_nor_feature(run, index):
    labels = {"customer": rng.integers(9, size=60), "day": pd.date_range("2024", periods=60)}
    frame = TABLE.assign(**{name: labels[name] for name in index}).set_index(index)
    frame.to_parquet("t.parquet")
    assert_fits_as("t.parquet", frame)
    assert "as pandas' index" in run("fit t.parquet -o model").stderr
    kept = pd.read_csv(io.StringIO(run("predict model t.parquet --keep customer").stdout))
    assert kept.customer.tolist() == labels["customer"].tolist()
    for option, is_feature in (("drop", False), ("cluster", False), ("categorical", True)):
        terms = descend.fit("t.parquet", **{option: "customer"}).summary().to_dict()["term"]
        assert any(term.startswith("customer") for term in terms) == is_feature
    assert descend.fit("t.parquet", "customer").preparation.roles.target == "customer"


def test_a_parquet_file_keeps_its_frames_levels_and_periods():
    frame = TABLE.assign(
        size=pd.Categorical(["m", "M", "M", "null", None] * 12, ["null", "m", "M"], ordered=True),
        quarter=pd.period_range("2001Q1", periods=60, freq="Q"),
    )[["size", "quarter", *TABLE]]
    frame.to_parquet("t.parquet", row_group_size=25)
    assert_fits_as("t.parquet", frame)
    assert read_data(Path("t.parquet"), Layout()).cells[0].order() == ["null", "m", "M"]


def test_sparks_timestamps_reach_from_year_1_to_9999():
    days = [datetime.datetime(year, 12, 31) for year in (1, 1600, 2024, 9999)]
    table = pa.table({"end": pa.array(days, pa.timestamp("us"))})
    pq.write_table(table, "t.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    found = read_data(Path("t.parquet"), Layout()).cells[0].typed_numbers().values
    assert found.tolist() == [(day - datetime.datetime(1970, 1, 1)).days for day in days]


@pytest.mark.parametrize("data", ["run=1/parts", "run=1/parts/*/*/*.parquet"])
def test_partition_folders_are_columns(run, data):
    pytest.importorskip("distributed")
    frame = TABLE.assign(store=[1, 2, 3] * 20)[["store", *TABLE]]
    frame["region"] = frame.region.where(frame.region != "south")
    frame.to_parquet("run=1/parts", partition_cols=["region", "store"])
    assert_fits_as(data, frame.astype({"store": "category"}))
    run(f"fit {data} -o model")
    found = pd.read_csv(io.StringIO(run(f"predict model {data} --keep x").stdout)).sort_values("x")
    np.testing.assert_allclose(found.prediction, descend.load_model("model").predict(frame.sort_values("x")))


def test_partition_keys_reach_a_worker_and_give_way_to_a_files_own_column():
    for folder in ("parts/x=1/kind=a%3Db", "parts"):
        Path(folder).mkdir(parents=True, exist_ok=True)
        Path(folder, "t.csv").write_text("x,y\n5,6\n")
    paths = pickle.loads(pickle.dumps(partition_paths(part_files(Path("parts")), Path("parts"))))
    sources = [read_data(path, Layout()) for path in paths]
    assert [source.names for source in sources] == [["kind", "x", "y"]] * 2
    assert [source.cells[0].texts().distinct for source in sources] == [[""], ["a=b"]]
    assert rows_of("parts/x=1/kind=a%3Db/t.csv")[0] == ["x", "y"]


def arff(declaration, *cells):
    rows = "".join(f"{k},{cell}\n" for k, cell in enumerate(cells))
    Path("t").write_text(
        f"@relation r\n@attribute k real % a note\n@attribute c {declaration}\n@data\n{rows}"
    )
    return [row[1].strip() for row in rows_of("t")[1:]]


@pytest.mark.parametrize(
    ("declaration", "cells", "expected"),
    [
        ("{yes,no} % or {1%}", ["yes % checked, twice", "no%", "? % it's lost"], ["yes", "no", ""]),
        ("{'5 %', \"a,b\", '?'}", ["'5 %' % so", '"a,b"', "'?'"], ["5 %", "a,b", "?"]),
        ("{10%,20%}", ["10%", "20%"], ["10%", "20%"]),
        ("string", ["O'Neil % 'x", r"'it\'s\n5\%'", '"it\'s"'], ["O'Neil", "it's 5%", "it's"]),
        ("integer", ["007", "?", " 12"], ["7", "", "12"]),
        ('date "MM.dd.yyyy"', ["12.01.2022", "?"], ["2022-12-01 00:00:00", ""]),
        ("DATE yyyyMMdd % so", ["20220102"], ["2022-01-02 00:00:00"]),
        ("date \"yyyy-dd-MM'T'HH:mmZ\"", ["2022-01-02T03:04+0100"], ["2022-02-01 02:04:00"]),
        ("date 'yy/MMM/d h a'", ["'55/Mar/4 1 PM'"], ["04 Mar 55 13:00:00"]),
        ("date mm:ss.SSS", ["01:30.500"], ["00:01:30.500000"]),
    ],
)
def test_arff_cells_are_read_as_declared(declaration, cells, expected):
    assert arff(declaration, *cells) == expected


@pytest.mark.parametrize(
    ("declaration", "cell", "cause"),
    [
        ("{yes,no}", "Yes", "line 6: 'Yes' in the column 'c' is not one of its declared levels"),
        ("date MM.dd.yyyy", "13.01.2022", "line 6: '13.01.2022' in the column 'c' is no date"),
        ("date yyyy-mm-dd", "2022-03-01", "'c' has the date format 'yyyy-mm-dd', which is not read"),
        ("date yyyy-ww", "2022-03", "which is not read"),
        ("relational", "x", "line 3: the attribute 'c' is declared as 'relational'"),
    ],
)
def test_arff_cells_that_break_their_declaration_are_refused(declaration, cell, cause):
    with pytest.raises(ValueError, match=cause):
        arff(declaration, "?", cell)


@pytest.mark.filterwarnings("ignore:these classes differ only")
def test_arff_levels_keep_their_case_and_may_look_missing():
    arff("{NA,null,a,A}", *["NA", "null", "a", "A"] * 9)
    assert sorted(descend.fit("t").classes) == ["A", "NA", "a", "null"]


@pytest.mark.parametrize("corner", [0, 2])
def test_merged_cells_stand_in_each_of_their_rows(corner):
    frame = pd.DataFrame({"a": list("pppq"), "b": list("rrss"), "c": list("1212"), "y": list("wxyz")})
    with pd.ExcelWriter("t.xlsx") as book:
        frame.set_index(["b", "c"]).to_excel(book, sheet_name="other")
        frame.set_index(["a", "b", "c"]).to_excel(book, sheet_name="A & B", startrow=3, startcol=corner)
        sheet = book.sheets["A & B"]
        sheet.cell(1, corner + 1, "A title")
        sheet.merge_cells(start_row=1, end_row=2, start_column=corner + 1, end_column=corner + 4)
    assert rows_of("t.xlsx", sheet="2") == [list(frame), *frame.to_numpy().tolist()]
    assert rows_of("t.xlsx", sheet="2", literal=False)[2][0] == ""  # as an earlier release's model read it


TITLES = [["Survey"], ["Unit", "North", "Wave", "", "Status", "final"], ["Source", "payroll"]]
FOOTERS = {
    "a note": [["Provisional figures"]],
    "notes apart": [[], ["Source:", "own survey"], ["Updated:", "2024-01-31"]],
    "a note below totals": [["Total", "", "1", "2", "3", "4"], ["Provisional figures"]],
    "an indented note": [["", "", "rounded"]],
}


@pytest.mark.parametrize("name", ["t.csv", "t.xlsx"])
@pytest.mark.parametrize("footer", FOOTERS)
def test_notes_above_and_below_a_table_are_no_rows_of_it(name, footer):
    table = [["age", "shift", "a", "b", "c", "score"]]
    table += [[str(20 + k), ["day", "night"][k % 2], *map(str, range(k, k + 4))] for k in range(30)]
    rows = [
        [*row, *[""] * 6][:6] for row in [*TITLES, *table[:9], ["Part two"], *table[9:], *FOOTERS[footer]]
    ]
    Path("t.csv").write_text("".join(",".join(row) + "\n" for row in rows))
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save("t.xlsx")
    assert rows_of(name) == table


def test_predict_takes_the_file_that_fit_took_and_keeps_rows_that_are_nearly_empty(run):
    Path("t.csv").write_text(TABLE.to_csv(index=False) + ",,\nSource: own survey,,\n")
    run("fit t.csv -o model")
    result = run("predict model t.csv")
    assert result.stdout.count("\n") == 61 and "skipped the notes in line 63" in result.stderr
    Path("t.csv").write_text("name,a,b\nAnn,1,2\nBo,3,4\nCy,5,6\nDee,,\n")
    assert rows_of("t.csv")[-1] == ["Dee", "", ""]
    Path("t.csv").write_text("a,b,c\n1,1,2\n2,3,4\n3,5,6\n\n4,,\n")
    assert rows_of("t.csv")[-1] == ["4", "", ""]


def written(method, **options):
    getattr(TABLE, method)(buffer := io.BytesIO(), **options)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "kind"),
    [
        ("t", written("to_stata", version=114), "Stata"),
        ("t", written("to_stata", version=118), "Stata"),
        ("t", written("to_feather"), "Feather"),
        ("t", b"$FL2@(#) IBM SPSS STATISTICS \xff", "SPSS"),
        ("t", bytes(12) + b"\xc2\xea\x81\x60\xb3\x14", "SAS"),
        ("t", b"HEADER RECORD*******LIBRARY HEADER RECORD!!!!!!!", "SAS"),
        ("t.rds", gzip.compress(b"X\n\0\0\0\3"), "an R data file"),
        ("t.gz", gzip.compress(b"RDX3\nX\n\0\0\0\3"), "an R data file"),
        ("t.csv", gzip.compress(b"x,y\n1,2\n"), r"compressed.*ends in \.gz"),
        ("t.csv", bytes(range(256)), "binary data"),
        ("t.csv", "цена,y\n1,2\n".encode("utf-16"), "--encoding"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_format_that_is_not_read_is_named(run, name, content, kind):
    Path(name).write_bytes(content)
    assert re.search(kind, run(f"fit {name}", code=2).stderr)
