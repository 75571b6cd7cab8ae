"""Where a file's rows and fields begin and end, and that none is lost."""

import io
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

import descend
from descend import cli
from descend.files.opening import read_data
from descend.files.tables.source import Layout


def read(text, name="t"):
    """The names, the rows, their lines and the notices."""
    Path(name).write_text(text, encoding="utf-8")
    source = read_data(Path(name), Layout())
    columns = [cells.texts() for cells in source.cells]
    rows = np.array([np.array(distinct)[codes] for distinct, codes in columns]).T.tolist()
    return source.names, rows, list(source.places.numbers), source.notices


def predictions(run, text):
    Path("new.csv").write_text(text)
    return pd.read_csv(io.StringIO(run("predict model new.csv").stdout)).prediction.tolist()


@pytest.mark.parametrize("separator", ["\t", ",", ";"])
@pytest.mark.parametrize("position", [0, 1, 2])
@pytest.mark.parametrize(
    "strays",
    [{3: '"Best ever', 9: 'is 15"'}, {0: '"', 1: '"', 2: 'x"'}, {5: '"a', 300: '"b', 301: 'c"', 399: 'd"'}],
    ids=["a pair", "ditto marks", "far apart"],
)
def test_a_stray_quotation_mark_swallows_no_rows(separator, position, strays):
    rows = [[str(k), f"{k % 7}.5"] for k in range(400)]
    for k, row in enumerate(rows):
        row.insert(position, strays.get(k, "fine"))
    text = "".join(separator.join(row) + "\n" for row in [["a", "b", "c"], *rows])
    _, found, lines, (notice,) = read(text)
    assert (found, lines) == (rows, list(range(2, 402)))
    assert notice.startswith(f"in line {min(strays) + 2}")


@pytest.mark.parametrize("order", [["n", "text"], ["text", "n"]])
def test_quoted_cells_may_have_several_lines(order):
    texts = ["plain", "two\nlines", 'a "word"\n\nand, more', "well, yes\nand, no", "last\n"]
    frame = pd.DataFrame({"n": list("12345"), "text": texts})[order]
    assert read(frame.to_csv(index=False)) == (order, frame.to_numpy().tolist(), [2, 3, 5, 8, 10], [])


def test_a_cell_that_looks_like_rows_is_kept_with_a_notice_where_other_cells_have_lines():
    _, rows, _, (notice,) = read('n,text\n1,"two\nlines"\n2,"costs\n1,000"\n')
    assert rows == [["1", "two\nlines"], ["2", "costs\n1,000"]] and "in line 4" in notice


ROWS = [["1.5", "a b", "10"], ["12.25", "c", "7"], ["3", "c", "120"]]
LAYOUTS = {
    "aligned": ' size   kind  cost\n  1.5  "a b"    10\n12.25      c     7 \n    3      c   120\n',
    "spaces and tabs": 'size kind cost\n1.5  "a b"\t10\n12.25 "c"\t\t7\n3  "c"\t120\n',
    "savetxt": '# size kind cost\n1.5 "a b" 10\n12.25 c 7\n3 c 120\n',
    "spaced quotes": 'size, kind, cost\n1.5, "a b", 10\n12.25, "c", 7\n3, "c", 120\n',
    "some rows end in a separator": "size,kind,cost\n1.5,a b,10,\n12.25,c,7\n,\n3,c,120\n",
    "write.table": '"size" "kind" "cost"\n"1" 1.5 "a b" 10\n"2" 12.25 "c" 7\n"7" 3 "c" 120\n',
    "write.table with last separators": "size;kind;cost;\n1;1.5;a b;10;\n2;12.25;c;7;\n3;3;c;120;\n",
    "write.table with tabs": "size\tkind\tcost\nAnn\t1.5\ta b\t10\nBo\t12.25\tc\t7\nCy\t3\tc\t120\n",
    "arff": "% one, two\n\n@RELATION r\n@ATTRIBUTE size REAL\n@attribute 'kind' {'a b',c}\n"
    "  @attribute cost integer\n\n@DATA\n% a note\n1.5,'a b',10\n12.25,c,7\n\n3,c,120\n%\n",
    "arff with text": '@relation r\n@attribute "size" numeric\n@attribute kind string\n'
    '@attribute\tcost\tnumeric\n@data\n1.5, "a b", 10\n12.25, c, 7\n3, c, 120',
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_same_cells(layout):
    names, rows, _, _ = read(LAYOUTS[layout])
    assert (names[-3:], [row[-3:] for row in rows]) == (["size", "kind", "cost"], ROWS)


@pytest.mark.parametrize(
    ("text", "first_row"),
    [
        ("1,5  2,5\n3,5  4,25\n5,5  6,5\n", ["1,5", "2,5"]),
        ("2024-01-31 12:00\t5\n2024-02-01 13:00\t6\n", ["2024-01-31 12:00", "5"]),
        ("Sales 2024\nfirst name,age\nAnn Lee,3\nBo Ek,4\n", ["Ann Lee", "3"]),
        ("name;age\nLee, Ann;3\nEk, Bo;4\n", ["Lee, Ann", "3"]),
        ('name,age\n"say \\"hi\\", Ann",3\n"Bo",4\n', ['say "hi", Ann', "3"]),
        ('path,age\n"C:\\",3\n"D:\\",4\n', ["C:\\", "3"]),
    ],
)
def test_a_mark_within_cells_is_not_taken_for_the_separator(text, first_row):
    assert read(text)[1][0] == first_row


def test_arff_declares_categories_and_its_faults_have_lines(run):
    header = "@relation r\n@attribute grade {1,2,3}\n@attribute x real\n@attribute y {sí,no}\n@data\n"
    Path("t").write_text(header + "1,2.5,sí\n2,?,no\n3,1,no\n?,4,sí\n", encoding="utf-8")
    assert re.search(r"(?s)2 classes \(no, sí\).*grade \(4\).*x \(1\)", run("fit t").stderr)
    for rows, cause in (("1,2,no\n1,2,no,4\n", "line 7: 4 fields"), ("{0 1}\n", "sparse"), ("", "no rows")):
        Path("t").write_text(header + rows, encoding="utf-8")
        assert cause in run("fit t", code=2).stderr


def test_a_last_row_that_is_named_like_a_total_may_be_data(run):
    rows = "good,1,1.5\npoor,2,0.5\n" * 12
    Path("t.csv").write_text("grade,x,y\n" + "average,1,1\n" * 2 + rows)
    run("fit t.csv -o model")
    assert len(predictions(run, f"grade,x,y\n{rows}Average,3,1\n")) == 25
    assert len(predictions(run, f"grade,x,y\n{rows}Total,36,24\n")) == 24
    assert len(read(f"name,x,y\n{rows}Max,3,1\n")[1]) == 25
    assert len(read("name,x,y\n" + "a,1,no\n" * 24 + "Average,3,yes\n")[1]) == 25


@pytest.mark.parametrize(
    ("training", "new"),
    [("red,big,1.5\nblue,small,2\n", "pink,huge\n" + "red,big\n" * 4), ("1,2,1.5\n3,1,2\n", "2019,2020\n")],
)
def test_a_model_without_a_header_takes_no_odd_first_row_for_one(run, training, new):
    Path("t.csv").write_text(training * 5)
    run("fit t.csv -o model --loss squared")
    assert len(predictions(run, new)) == new.count("\n")


def test_an_empty_cell_of_a_single_column_is_not_skipped_in_silence(run):
    Path("t.csv").write_text("x,y\n1,1.5\n2,2\n3,4\n")
    run("fit t.csv -o model")
    Path("new.csv").write_text("x\n1\n\n3\n\n")
    assert run("predict model new.csv").stderr == "new.csv: skipped 1 empty row\n"


@pytest.mark.parametrize("error", ["#SPILL!", "#CALC!", "#DIV/0!"])
def test_any_error_cell_of_a_workbook_is_missing(run, error):
    book = openpyxl.Workbook()
    for row in [["x", "tag", "y"], *([k, f"#{k % 2}", k / 2] for k in range(9))]:
        book.active.append(row)
    book.active["A3"] = error
    book.active["A3"].data_type = "e"
    book.save("t.xlsx")
    assert re.search(r"(?s)9 rows.*tag \(2\).*flagged: x \(1\)", run("fit t.xlsx").stderr)


def test_the_temporary_folder_may_have_any_name(run, monkeypatch):
    (folder := Path("a[1]*?").absolute()).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    frame = pd.DataFrame({"x": [1, 2, 3], "y": [1.5, 2, 4]})
    for name, write in (("t.csv", frame.to_csv), ("t.parquet", frame.to_parquet), ("t.xlsx", frame.to_excel)):
        write(name, index=False)
        assert "3 rows" in run(f"fit {name}").stderr
    assert not list(folder.iterdir())


def test_a_glob_reaches_the_command_whole_on_windows(monkeypatch):
    calls = []
    monkeypatch.setattr("typer.core.TyperGroup.main", lambda self, **options: calls.append(options))
    monkeypatch.setattr(cli, "gc", type("gc", (), {"freeze": int, "set_threshold": int}))
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    monkeypatch.setenv("ARROW_DEFAULT_MEMORY_POOL", "system")
    cli.main()
    assert calls[0]["windows_expand_args"] is False


def test_a_very_wide_table_is_fitted_with_few_notices(run):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(9999, size=(8, 12_000))).add_prefix("g").assign(y=[0, 1] * 4)
    frame.to_csv("t.csv", index=False)
    result = run("fit t.csv -o model --json")
    assert json.loads(result.stdout)["features"] == 12_000 and len(result.stderr) < 1500
    with pytest.warns(UserWarning) as caught:
        descend.load_model("model").predict({name: [np.nan] for name in frame})
    assert len(caught) == 6 and "11,995 more" in str(caught[-1].message)


def test_reading_a_table_does_not_import_pandas():
    Path("t.csv").write_text("x,day,kind,y\n1,2024-01-31,a,1.5\n,,,\nNA,2024-02-01,b,2\n")
    pd.read_csv("t.csv", parse_dates=["day"]).to_parquet("t.parquet")
    for name in ("t.csv", "t.parquet"):
        command = [sys.executable, "-X", "importtime", "-m", "descend", "fit", name]
        log = subprocess.run(command, capture_output=True, text=True).stderr
        assert "2 rows" in log and not re.search(r"\| +pandas\n", log)


def test_more_columns_than_a_process_has_memory_mappings_are_read():
    Path("t.csv").write_text(("1234," * 69_999 + "5\n") * 60)
    script = (
        "from pathlib import Path; from descend.files.opening import Layout, read_data;"
        "print(len(read_data(Path('t.csv'), Layout(header=False)).names))"
    )
    environment = os.environ | {"ARROW_DEFAULT_MEMORY_POOL": "system"}  # as the command sets it
    read = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=environment)
    assert read.stdout == "70000\n", read.stderr
