"""What a release wrote must always load. Never write these files again: a new format adds its own.

The number in a name is the format. The predictions below are those of the release that wrote the model.

descend fit rows.libsvm -o libsvm-1.model    (and libsvm-2.model, libsvm-3.model)
descend fit rows.csv -o table-1.model --exposure years --bins age=10,30
descend fit rows.csv -o table-3.model --exposure years
descend fit rows.csv -o curve-2.model --exposure years --spline age --interact age:planted
descend fit habits.csv -o habits-1.model     (and, with --match-case, habits-2.model)
descend fit times.parquet -o parquet-1.model
descend fit times.xlsx -o workbook-1.model
descend fit rows.csv --exposure years --method gd --max-passes 3 --checkpoint rows-1.checkpoint
descend fit habits.csv --drop zip --method gd --max-passes 3 --checkpoint habits-1.checkpoint
"""

import io
import json
import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import descend
from descend.cli.app import app
from descend.files.archive import decode_array, write_archive
from descend.modelling.model_file import save_model

MODELS = Path(__file__).parent / "models"


def run(*arguments, code=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code, result.stderr
    return result


def predictions(model, data):
    return pd.read_csv(io.StringIO(run("predict", model, data).stdout)).prediction


@pytest.mark.parametrize("name", ["libsvm-1.model", "libsvm-2.model"])
def test_the_libsvm_model_predicts_as_it_did(name):
    model = descend.load_model(MODELS / name)
    X = [[0.9, 0.1, 0, 0], [0.3, 0, 0.9, -1]]
    assert (model.classes.tolist(), model.predict(X).tolist()) == (["elm", "oak", "yew"], ["oak", "yew"])
    expected = [[0.222651420, 0.589503472, 0.187845109], [0.083703289, 0.248614392, 0.667682319]]
    np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-9)


def test_the_table_model_predicts_frames_as_it_did():
    rates = descend.load_model(MODELS / "table-1.model").predict(pd.read_csv(MODELS / "rows.csv"))
    np.testing.assert_allclose(rates[:4], [1.231295736, 1.583430620, 0.578729772, 2.165645003], atol=1e-9)


@pytest.mark.parametrize(
    ("model", "data", "expected"),
    [
        ("habits-1", "habits.csv", [13.6901724, 48.9003072, 43.9984076, 16.8402257, 30.5322995, 28.9385877]),
        ("habits-2", "habits.csv", [12.2811162, 49.1033903, 43.7299198, 18.5276900, 31.3633376, 27.8945461]),
        (
            "table-3",
            "rows.csv",
            [
                1.03820616,
                1.46188716,
                0.21236697,
                2.23453637,
                0.46306147,
                0.85706571,
                1.26637511,
                2.20091985,
                0.29112974,
                2.8713882,
            ],
        ),
        (
            "parquet-1",
            "times.parquet",
            [12.5511774, 26.4942822, 17.4199138, 46.7369454, 31.6360201, 14.6616611],
        ),
        (
            "workbook-1",
            "times.xlsx",
            [11.6775415, 25.4395714, 19.0795825, 46.3067184, 32.0964844, 14.9001019],
        ),
    ],
)
def test_a_model_reads_files_as_it_did_also_once_saved_again(model, data, expected, tmp_path):
    save_model(descend.load_model(MODELS / f"{model}.model"), tmp_path / "again")
    for path in (MODELS / f"{model}.model", tmp_path / "again"):
        np.testing.assert_allclose(predictions(path, MODELS / data), expected, rtol=1e-8, atol=1e-8)


def test_a_curve_and_its_interaction_predict_as_they_did(tmp_path):
    save_model(descend.load_model(MODELS / "curve-2.model"), tmp_path / "again")
    expected = [1.207684173290463, 1.5948998150013358, 0.719644875137295, 2.292275432450044]
    for path in (MODELS / "curve-2.model", tmp_path / "again"):
        np.testing.assert_allclose(predictions(path, MODELS / "rows.csv")[:4], expected, rtol=1e-13)


@pytest.mark.parametrize("name", ["habits-1", "habits-2"])
def test_an_earlier_model_has_effects_and_says_why_it_has_no_covariance(name):
    model = descend.load_model(MODELS / f"{name}.model")
    effects = pd.DataFrame(model.effects("kind").to_dict())
    assert effects.effect.notna().all() and effects[["low", "high", "weight"]].isna().all(axis=None)
    assert ("std error" in str(model.summary())) == (name == "habits-2")
    for ask in (model.cov, lambda: model.test("kind"), lambda: model.predict_interval(MODELS / "habits.csv")):
        with pytest.raises(ValueError, match=r"an earlier version saved .* fit it again"):
            ask()


def test_format_1_keeps_its_decimal_comma_in_a_comma_separated_file(tmp_path):
    found = []
    for weight in ('"12,125"', "12.125", '"12,1250"'):
        (tmp_path / "new.csv").write_text(f",zip,born,start,kind,weight\n1,02139,12/24/55,9:30,b,{weight}\n")
        found.append(predictions(MODELS / "habits-1.model", tmp_path / "new.csv")[0])
    assert found[0] == found[1] == found[2] < 50


def members(path):
    with zipfile.ZipFile(path) as archive:
        contents = {name: archive.read(name) for name in archive.namelist()}
    return contents | {"model.json": json.loads(contents["model.json"])}


@pytest.mark.parametrize("name", ["libsvm-3.model", "table-3.model"])
def test_what_is_written_changes_only_with_the_version(name, tmp_path):
    save_model(descend.load_model(MODELS / name), tmp_path / name)
    assert members(tmp_path / name) == members(MODELS / name)


def test_a_checkpoint_resumes_though_it_lacks_newer_options(tmp_path):
    saved = shutil.copy(MODELS / "rows-1.checkpoint", tmp_path)
    command = ["fit", MODELS / "rows.csv", "--exposure", "years", "--checkpoint", saved]
    assert "other settings (--match-case)" in run(*command, "--match-case", code=2).stderr
    # It has the objective 0.24137034 under the l2 that was the default, of which it is now free.
    found = re.search(r"resuming from .*, at the objective ([\d.]+)", run(*command).stderr)
    assert 0.2 < float(found[1]) < 0.24137034


@pytest.mark.parametrize("extra", [0, 9])
def test_a_checkpoint_of_columns_that_are_now_read_otherwise_leads_to_the_same_fit(extra, tmp_path):
    stored, saved = members(MODELS / "habits-1.checkpoint"), tmp_path / "saved"
    write_archive(saved, stored["model.json"], {"x": np.pad(decode_array(stored["x.npy"]), (0, extra))})
    command = ["fit", MODELS / "habits.csv", "--drop", "zip", "--json"]
    resumed, fresh = run(*command, "--checkpoint", saved), run(*command)
    assert ("starting anew" in resumed.stderr) == bool(extra)
    assert json.loads(resumed.stdout)["objective"] == pytest.approx(json.loads(fresh.stdout)["objective"])
