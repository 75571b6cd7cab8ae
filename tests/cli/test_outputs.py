"""What the commands write, where they refuse to, and what they say when there is no room."""

import csv
import io
import resource
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import descend

TABLE = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)), columns=["x", "y"])
WRITERS = {
    "model": "fit train.csv -o",
    "checkpoint": "fit train.csv --checkpoint",
    "report": "fit train.csv --report",
    "predictions": "predict model train.csv --keep x -o",
}


@pytest.fixture(autouse=True)
def train(in_scratch_folder):
    TABLE.to_csv("train.csv", index=False)


def test_an_output_replaces_only_its_own_kind_or_an_empty_file(run):
    Path("model").touch()
    for name, command in WRITERS.items():
        run(f"{command} {name}")
        run(f"{command} {name}")
    TABLE.assign(prediction=1, checked=1).to_csv("table", index=False)
    TABLE.to_parquet("parquet")
    TABLE.to_excel("book.xlsx")
    Path("book.xlsx").rename("book")
    np.savez("arrays", x=TABLE.x)
    Path("page").write_text("<!DOCTYPE html>" + TABLE.to_html())
    Path("link").symlink_to("table")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    for name, command in [*WRITERS.items(), ("report", "compare train.csv --report")]:
        for path in before.keys() - {Path(name)}:
            assert "would be lost" in run(f"{command} {path}", code=2).stderr
    with pytest.raises(ValueError, match=r"train\.csv is not a model"):
        descend.load_model("model").save("train.csv")
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize("options", ["", "--exposure years"])
def test_predictions_with_more_columns_are_replaced_too(run, options):
    TABLE.assign(years=2, y=(TABLE.y > 0) * 1).to_csv("train.csv", index=False)
    run(f"fit train.csv --target y -o model {options}")
    run("predict model train.csv -o out.csv")
    assert not Path("out.csv").read_text().startswith("prediction\n")
    run("predict model train.csv -o out.csv")


def test_a_name_given_twice_is_the_one_named(run):
    assert "b is given for two" in run("fit train.csv -o a --report b --checkpoint b", code=2).stderr


def test_a_missing_input_is_not_blamed_on_the_output(run):
    run("fit train.csv -o model")
    assert "error: absent.csv: No such file" in run("predict model absent.csv -o out.csv", code=2).stderr


def test_a_checkpoint_with_a_damaged_directory_is_called_damaged(run):
    run("fit train.csv --checkpoint saved")
    good, refused = Path("saved").read_bytes(), 0
    for k in [0, 50, *range(len(good) - 80, len(good), 2)]:
        Path("saved").write_bytes(good[:k] + bytes([good[k] ^ 0x41]) + good[k + 1 :])
        try:
            descend.fit("train.csv", checkpoint="saved")
        except ValueError as error:
            refused += "damaged" in str(error) or pytest.fail(str(error))
    assert refused > 10  # the rest are dates and the like


def test_a_kept_cell_with_a_line_end_stays_one_cell(run):
    names = ["a\r=1", "b\n=2", "c\r\nd", *map(str, range(197))]
    TABLE.assign(name=names).to_parquet("named.parquet")
    run("fit train.csv -o model")
    run("predict model named.parquet --keep name -o out.csv")
    text = Path("out.csv").read_bytes().decode()
    assert [row[0] for row in csv.reader(io.StringIO(text, newline=""))] == ["name", *names]
    assert text.count("\r") == 2


def _small_files():
    resource.setrlimit(resource.RLIMIT_FSIZE, (1500, 1500))


@pytest.mark.parametrize("name", ["train.csv", "train.xlsx"])
def test_a_temporary_folder_without_room_is_named(start, name):
    TABLE.to_excel("train.xlsx", index=False)
    process = start(f"fit {name}", ["-B"], preexec_fn=_small_files)
    assert f"cannot write a copy of {name} in the temporary folder" in process.communicate()[1]
    assert process.returncode == 2


def test_parts_are_read_again_where_a_quota_stops_their_spilling(run, start):
    pytest.importorskip("distributed")
    TABLE.to_parquet("train.parquet")
    run("fit train.parquet --memory 1GB")  # compiles
    process = start("fit train.parquet --memory 1GB", ["-B"], preexec_fn=_small_files)
    assert "Error" not in process.communicate()[1]
    assert process.returncode == 0
