"""`fit` and `predict` on a folder or glob give what they give on the same rows in one file."""

import io
import json
import shlex
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file
from typer.testing import CliRunner

import descend
from descend.cli.app import app
from descend.modelling import checkpoint

pd = pytest.importorskip("pandas")
pytest.importorskip("distributed")
CUTS = [(0, 0), (0, 40), (40, 41), (41, 41), (41, 200), (200, 300)]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("parts").mkdir()


def run(command, code=0):
    result = CliRunner().invoke(app, shlex.split(command), catch_exceptions=False)
    assert result.exit_code == code, result.stderr
    return result


def write_table(suffix="csv"):
    """Sorted by class. Some parts hold one class, one region, only numeric codes, or only unclear dates."""
    rng = np.random.default_rng(0)
    size, rows = rng.normal(50, 10, 300), np.arange(300)
    table = pd.DataFrame(
        {
            "size": np.where(rows % 50 == 49, np.nan, size + rows / 20),
            "region": np.where(rows < 200, rng.choice(["north", "South"], 300), "east"),
            "code": np.where(rows < 100, rng.choice(["1", "2"], 300), rng.choice(["1", "x", "y"], 300)),
            "day": [f"{1 + row % 12}/{1 + row // 11}/2024" for row in rows],
            "years": rng.uniform(0.5, 2, 300),
            "claims": rng.poisson(size / 30),
            "grade": np.array(["a", "b", "c"])[rows // 100],
        }
    )
    write = pd.DataFrame.to_csv if suffix == "csv" else pd.DataFrame.to_parquet
    write(table, f"whole.{suffix}", index=False)
    for k, (start, stop) in enumerate(CUTS):
        columns = table.columns[:: -1 if k == 4 else 1]
        write(table[columns][start:stop], f"parts/part.{k + 7}.{suffix}", index=False)
    Path("parts/_SUCCESS").write_text("done")
    return table


def assert_same(whole, parts, fitting="", where=""):
    expected = json.loads(run(f"fit {whole} {fitting} --tol 1e-12 --json -o one").stdout)
    found = json.loads(run(f"fit {parts} {fitting} {where} --tol 1e-12 --json -o many").stdout)
    for name in ("status", "rows", "features", "loss", "classes", "l2"):
        assert found[name] == expected[name]
    assert found["objective"] == pytest.approx(expected["objective"], rel=1e-10)
    np.testing.assert_allclose(descend.load_model("many").coef, descend.load_model("one").coef, atol=1e-4)
    one, many = run(f"predict one {whole}"), run(f"predict one {parts} {where}")
    pd.testing.assert_frame_equal(*(pd.read_csv(io.StringIO(result.stdout)) for result in (one, many)))
    assert "intercept only" in many.stderr
    assert many.stderr.splitlines()[-1] == one.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("suffix", "options"),
    [
        ("csv", ""),
        ("csv", "--target claims --exposure years --drop day"),
        ("parquet", "--target size --weight years --offset claims --l1 0.01"),
    ],
)
def test_tables(suffix, options):
    write_table(suffix)
    assert_same(f"whole.{suffix}", "parts", options)


def test_a_parquet_file_is_sliced_across_row_groups_even_with_no_disk_to_spare(monkeypatch):
    write_table().drop(columns="day").to_parquet("whole.parquet", row_group_size=130)
    monkeypatch.setattr("descend.files.parts.MOST_ROWS", 100)
    monkeypatch.setattr("descend.data.chunked.spill.SPARE_BYTES", 2**70)
    assert_same("whole.parquet", "whole.parquet", "--target years", "--memory 1GB")


def test_parts_agree_on_centuries_codes_and_row_numbers():
    rows = np.arange(60)
    table = pd.DataFrame(
        {
            "born": [f"1/25/{(40 + row) % 100:02}" for row in rows],
            "zip": np.where(rows < 40, "10001", np.where(rows % 2, "02139", "94110")),
            "size": np.where(rows % 7 == 0, "-", rows % 11),
            "y": np.sin(rows) + rows / 9,
        },
        np.random.default_rng(0).permutation(60),
    )
    table.to_csv("whole.csv")
    for k in range(6):
        table[10 * k : 10 * k + 10].to_csv(f"parts/{k}.csv")
    assert_same("whole.csv", "parts")
    assert descend.load_model("many").preparation.features == 1 + 2 + 2


def write_libsvm():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 6)).round(3)
    y = np.sort(rng.choice([-1, 1], 300))
    X[:, 1] += y
    X[:200, 0] = X[41:, 5] = 0  # only some parts show the index base, or the width
    dump_svmlight_file(X, y, "whole")
    lines = Path("whole").read_text().splitlines(keepends=True)
    for k, (start, stop) in enumerate(CUTS):
        Path(f"parts/{k}.svm").write_text("".join(lines[start:stop]))


def test_a_glob_of_libsvm_parts():
    write_libsvm()
    Path("parts/notes.txt").write_text("not data")
    assert_same("whole", "parts/*.svm")


def test_a_cluster(cluster):
    write_table("parquet")
    assert_same("whole.parquet", "parts", "--drop day", f"--scheduler {cluster.scheduler_address}")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (",east,", ",east,1,", "part.12.csv, line 2: 8 fields"),
        ("region", "area", "part.12.csv has no column 'region'"),
        (
            "claims,grade\n",
            "claims,grade\nbig,east,1,1/1/2024,1,1,c\n",
            "part.12.csv, line 2: the column 'size'",
        ),
    ],
)
def test_a_bad_part_is_named(old, new, message):
    write_table()
    (part := Path("parts/part.12.csv")).write_text(part.read_text().replace(old, new, 1))
    assert message in run("fit parts", 2).stderr


@pytest.mark.parametrize(
    ("last_line", "options", "message"),
    [
        ("1 2:x", "", "5.svm, line 101"),
        ("yes 2:1", "", "5.svm, line 101: the label 'yes' is a word"),
        ("-7 2:1", "--loss poisson", "1.svm, line 1: the target comes to -1"),
        ("", "--loss hinge", "not the hinge loss"),
        ("", "--cv 3", "--cv needs"),
        ("", "--validate 0.2", "--validate with a fraction"),
        ("", "--memory lots", "--memory must be a size"),
        ("", "--memory 10MB", "--memory must be at least"),
        ("", "-o parts/model", "would be read as a part"),
    ],
)
def test_refusals(last_line, options, message):
    write_libsvm()
    with open("parts/5.svm", "a") as file:
        file.write(last_line)
    assert message in run(f"fit parts {options}", 2).stderr


def test_no_parts_and_no_extra(monkeypatch):
    assert "holds no data files" in run("fit parts", 2).stderr
    assert "matches no data files" in run("fit parts/*.csv", 2).stderr
    write_libsvm()
    monkeypatch.setitem(sys.modules, "dask", None)
    assert 'pip install ".[dask]"' in run("fit parts", 2).stderr


def test_an_unreachable_scheduler(monkeypatch):
    write_libsvm()
    monkeypatch.setattr("descend.modelling.parts.streaming.CONNECT_SECONDS", 0.3)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        assert (
            f"no Dask scheduler answers at '{address}'" in run(f"fit parts --scheduler {address}", 2).stderr
        )


def test_a_killed_client_resumes(cluster):
    write_libsvm()
    command = f"fit parts --scheduler {cluster.scheduler_address} --checkpoint saved --json"
    endless = [sys.executable, "-m", "descend", *command.split(), "--tol", "0", "--method", "gd"]
    with subprocess.Popen(endless, stderr=subprocess.DEVNULL) as client:
        while not Path("saved").exists() and client.poll() is None:
            time.sleep(0.01)
        client.kill()
    assert client.returncode < 0
    resumed, expected = run(f"{command} --tol 1e-12 -o many"), run("fit whole --tol 1e-12 --json -o one")
    assert "resuming from saved" in resumed.stderr
    assert json.loads(resumed.stdout)["objective"] == pytest.approx(json.loads(expected.stdout)["objective"])
    one, many = descend.load_model("one"), descend.load_model("many")
    np.testing.assert_allclose([*many.coef, many.intercept], [*one.coef, one.intercept], atol=1e-5)


def test_a_checkpoint_is_never_replaced_by_a_worse_point(monkeypatch):
    """SDCA's objective does not fall in every epoch, and on this much data it is not measured in each."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 30))
    y = np.where(X[:, 0] + rng.normal(size=len(X)) > 0, 1, -1)
    dump_svmlight_file(X, y, "rows", zero_based=False)
    points = []
    monkeypatch.setattr(checkpoint, "SAVING_SHARE", np.inf)
    monkeypatch.setattr(checkpoint, "write_archive", lambda path, header, arrays: points.append(arrays["x"]))
    descend.fit("rows", loss="hinge", l2=1e-3, method="sdca", tol=1e-3, checkpoint="saved")
    objectives = [descend.LinearProblem(X, y, "hinge", l2=1e-3).value(x) for x in points]
    assert len(objectives) > 2 and np.diff(objectives).max() <= 1e-12


def test_a_checkpoint_keeps_progress_and_belongs_to_its_problem():
    write_libsvm()
    short = "fit whole --method gd --max-passes 3 --checkpoint saved --json"
    first, second = (json.loads(run(short, 1).stdout)["objective"] for _ in range(2))
    assert second < first - 1e-3
    kept = Path("saved").read_bytes()
    assert "other settings (--l2)" in run(f"{short} --l2 1", 2).stderr
    Path("whole").write_text(Path("whole").read_text().replace("-1 ", "1 ", 1))
    assert "other data" in run(short, 2).stderr
    assert Path("saved").read_bytes() == kept
    Path("saved").write_bytes(kept[:-30])
    assert "not a checkpoint" in run(short, 2).stderr
