"""`descend.fit` on frames and paths, and the model that it shares with the command line."""

import datetime
import gc
import inspect
import io
import os
import re

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn import linear_model, metrics
from typer.testing import CliRunner

import descend
from descend.cli.app import app
from descend.cli.fit import fit as command
from descend.files.examples import Examples, Places
from descend.modelling import fitting
from descend.modelling.api import KEYWORDS
from descend.solve import dispersion, reml

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
ROWS = 120


@pytest.fixture(autouse=True)
def frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"age": rng.normal(40, 9, ROWS), "kind": rng.choice(["b10", "b2", "a"], ROWS)})
    frame["y"] = frame.age / 10 + (frame.kind == "a") + rng.normal(size=ROWS)
    frame.to_csv("t.csv", index=False)
    return frame


def run(text, code=0):
    result = CliRunner().invoke(app, text.split(), catch_exceptions=False)
    assert result.exit_code == code, result.stderr
    return result


@pytest.mark.parametrize(
    "given", [pd.DataFrame, pl.from_pandas, pa.table, lambda own: own.to_dict("list"), lambda own: "t.csv"]
)
def test_a_table_of_any_kind_becomes_a_model_and_nothing_is_printed(frame, given, capfd):
    model = descend.fit(given(frame), "y", l2=0.1, no_standardize=True)
    X = pd.get_dummies(frame[["age", "kind"]])
    expected = linear_model.Ridge(ROWS * 0.1).fit(X, frame.y).predict(X)
    np.testing.assert_allclose(model.predict(given(frame)), expected, atol=1e-6)
    assert model.score(given(frame)) == pytest.approx(
        {"RMSE": metrics.root_mean_squared_error(frame.y, expected)}
    )
    assert "120 rows, 4 features" in str(model) and "certified" in str(model)
    assert capfd.readouterr() == ("", "")


def test_a_fit_lets_go_of_its_rows_at_once(frame):
    descend.fit(frame)  # compiling leaves cycles of its own
    gc.collect()
    gc.disable()
    try:
        before = list(map(type, gc.get_objects())).count(descend.LinearProblem)
        descend.fit(frame)
        assert list(map(type, gc.get_objects())).count(descend.LinearProblem) == before
    finally:
        gc.enable()


def test_every_option_of_the_command_is_a_keyword():
    assert set(inspect.signature(command).parameters) - KEYWORDS == {"data", "setup", "as_json"}


def test_models_pass_between_python_and_the_command_line(frame):
    ours = descend.fit(frame, bins={"age": [35, 45]}, interact=[("age", "kind")], l2=0)
    ours.save("ours")
    run("fit t.csv -o theirs --bins age=35,45 --interact age:kind --l2 0")
    written = pd.read_csv(io.StringIO(run("predict ours t.csv").stdout))
    np.testing.assert_allclose(written.prediction, descend.load_model("theirs").predict(frame))
    assert run("show ours").stdout.startswith(str(ours.summary()))
    shown = pd.read_csv(io.StringIO(run("show theirs --csv --cov robust").stdout))
    pd.testing.assert_frame_equal(shown, pd.DataFrame(ours.summary("robust").to_dict()))


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas, pa.table])
def test_typed_columns_are_read_as_their_text_would_be(frame, library):
    k, gaps = np.arange(ROWS), np.arange(ROWS) % 7 == 0
    moments = pd.Series(pd.Timestamp("2024-03-01", tz="Europe/Oslo") + pd.to_timedelta(k**2, "h"))
    frame = frame.assign(
        count=pd.Series(k % 5, dtype="Int64").mask(gaps),
        flag=pd.Series(k % 3 == 0, dtype="boolean").mask(k % 11 == 0),
        single=(k % 9 / 8).astype("f4"),
        moment=moments.mask(k % 13 == 0),
        day=[datetime.date(2020, 1 + own % 12, 9) for own in k],
        clock=[datetime.time(own % 24, 30) for own in k],
        wait=pd.to_timedelta(k % 17, "min"),
        code=pd.Categorical(k % 4 if library is not pl.from_pandas else (k % 4).astype(str)),
        word=frame.kind.shift(),
    ).set_index(k[::-1])
    frame.to_csv("t.csv", index=False)
    ours = descend.fit(library(frame.reset_index(drop=True) if library is pa.table else frame), "y")
    theirs = descend.fit("t.csv", "y", categorical="code")
    pd.testing.assert_frame_equal(*(pd.DataFrame(own.summary().to_dict()) for own in (ours, theirs)))
    np.testing.assert_allclose(ours.predict("t.csv"), theirs.predict(library(frame)))


def test_a_matrix_and_its_targets_need_no_names(frame):
    X, y = np.c_[frame.age, frame.y, frame.y**2], frame.kind == "a"
    model = descend.fit(X, y, drop=[2], l2=0)
    theirs = linear_model.LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12).fit(X[:, :2], y)
    np.testing.assert_allclose(model.predict_proba(X), theirs.predict_proba(X[:, :2]), atol=1e-6)
    assert model.predict(X).dtype == bool
    assert model.score(X, y)["AUC"] == pytest.approx(
        metrics.roc_auc_score(y, theirs.decision_function(X[:, :2]))
    )


def test_the_ranges_of_pandas_cut_keep_their_names(frame):
    frame["age"] = pd.cut(frame.age, [0, 35, 45, 99])
    frame.to_csv("t.csv", index=False)
    model = descend.fit(frame)
    assert "age=(35, 45]" in model.summary().to_dict()["term"]
    np.testing.assert_array_equal(model.predict("t.csv"), model.predict(frame))


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas])
def test_a_column_that_is_given_as_the_targets_is_no_feature(frame, library):
    given = library(frame)
    model = descend.fit(given, given["y"])
    np.testing.assert_array_equal(model.coef, descend.fit(given, "y").coef)
    assert model.score(given, model.predict(given))["RMSE"] == pytest.approx(0, abs=1e-12)


def test_targets_in_another_order_than_their_rows_are_refused(frame):
    X, y = frame[["age", "kind"]], frame.y
    with pytest.raises(ValueError, match="index in another order"):
        descend.fit(X.sort_values("age"), y)
    renumbered = descend.fit(X[20:], y[20:].reset_index(drop=True))
    np.testing.assert_array_equal(renumbered.coef, descend.fit(frame[20:]).coef)


def test_the_arrays_of_an_npz_file_are_columns(frame):
    np.savez("t.npz", X=np.c_[frame.age, frame.age**2], y=frame.y, names=["one", "two"])
    with pytest.warns(UserWarning, match="left out, .*: names"):
        found = descend.fit("t.npz", "y", l2=0).summary().to_dict()
    assert found["term"] == ["intercept", "X1", "X2"]
    np.testing.assert_allclose(found["coef"], np.polyfit(frame.age, frame.y, 2)[::-1])
    np.savez("t.npz", X=np.array([print]))
    assert "more than plain arrays" in run("fit t.npz", code=2).stderr


def test_held_out_rows_get_the_scores_that_predict_gives(frame):
    model = descend.fit(frame[:80], validate=frame[80:])
    assert f"held-out {model.score(frame[80:])}" in str(model)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"weight": np.ones(ROWS)}, TypeError, "weight must be the name of a column"),
        ({"splines": "age"}, TypeError, "did you mean 'spline'"),
        ({"l2": "none"}, TypeError, "l2 cannot be 'none'"),
        ({"l2": -1}, ValueError, "l2"),
        ({"drop": ["aeg"]}, ValueError, "drop: frame has no column 'aeg'; did you mean 'age'"),
        ({"log": "y", "target": "y"}, ValueError, "given to both target= and log="),
        ({"spline": "kind"}, ValueError, "spline= needs a column of numbers"),
        ({"interact": [("age",)]}, ValueError, "two different columns"),
        ({"cv_group": "kind"}, ValueError, "cv_group= needs cv=, or validate= with"),
        ({"cv": 5, "cv_group": "kind"}, ValueError, "3 groups, too few"),
        ({"cv": 1}, ValueError, "2 folds or more"),
        ({"validate": 20}, ValueError, "between 0 and 1"),
        ({"positive": "a"}, ValueError, "two classes"),
        ({"memory": "1GB"}, ValueError, "are for files"),
        ({"checkpoint": "saved"}, ValueError, "data in a file"),
    ],
)
def test_errors_name_keywords_and_not_flags(frame, options, error, message):
    with pytest.raises(error, match=message) as raised:
        descend.fit(frame, **options)
    assert "--" not in str(raised.value)


def test_what_is_amiss_warns_at_the_callers_line(frame):
    frame.loc[3, "y"] = np.nan
    with pytest.warns(UserWarning) as caught:
        model = descend.fit(frame, method="gd", max_passes=2)
    assert re.search("left out 1 row with no y, first in row 3.*not certified", str([*map(str, caught)]))
    assert {warning.filename for warning in caught} == {__file__} and "--" not in str(model)


def test_ctrl_c_after_the_fit_still_saves_it(monkeypatch):
    def interrupted(*arguments, **options):
        raise KeyboardInterrupt

    monkeypatch.setattr(fitting, "infer", interrupted)
    run("fit t.csv -o model", code=130)
    assert descend.load_model("model").fit.status == "certified"


@pytest.mark.parametrize(
    ("options", "module", "name"),
    [
        ("--random kind --loss poisson", reml, "best_strengths"),
        ("--loss negative_binomial", dispersion, "with_best_alpha"),
    ],
)
@pytest.mark.parametrize("rounds", [0, 1])
def test_ctrl_c_during_a_search_saves_its_point(frame, monkeypatch, options, module, name, rounds):
    frame.assign(y=np.exp(frame.y - frame.y.mean()).round()).to_csv("counts.csv", index=False)
    step, calls = getattr(module, name), iter(range(rounds))

    def interrupted(*arguments):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return step(*arguments)

    monkeypatch.setattr(module, name, interrupted)
    run(f"fit counts.csv --target y {options} -o model --checkpoint point --report page.html", code=130)
    model = descend.load_model("model")
    assert (model.fit.status, model.fit.message) == ("budget", "interrupted")
    assert model.coef.any() or not rounds
    assert "scale-free" not in str(model) and not os.path.exists("point")


def test_a_summary_lists_baselines_and_sorts_levels_as_people_do(frame):
    frame["y"] = np.where(frame.y > 4.3, "stays", "leaves")
    usual, chosen = (descend.fit(frame, l2=0, positive=label) for label in (None, "leaves"))
    assert "modelled   stays, against leaves" in str(usual.summary())
    text = str(chosen.summary())
    assert "modelled   leaves, against stays" in text
    assert re.findall(r"^kind=(\w+)", text, re.MULTILINE) == ["a", "b2", "b10"]
    assert re.search(rf"kind={frame.kind.mode()[0]} +baseline\n", text)
    coef = chosen.summary().to_dict()["coef"]
    np.testing.assert_allclose(coef, np.negative(usual.summary().to_dict()["coef"]))
    ratio, low, high = map(float, re.search(r"\nage .*", text)[0].split()[-3:])
    assert low < ratio < high and ratio == pytest.approx(np.exp(coef[1]), rel=1e-3)
    chosen.save("model")
    assert (descend.load_model("model").predict(frame) == usual.predict(frame)).all()
    assert chosen.score(frame) == pytest.approx(usual.score(frame))


def test_a_column_of_many_levels_does_not_hide_the_others(frame):
    frame = pd.concat([frame] * 5).assign(shop=np.arange(5 * ROWS) % 250)
    text = str(descend.fit(frame, "y", categorical="shop").summary())
    assert text.count("\nshop=") == 30 and text.count("\nkind=") == 3 and "other 220 coefficients" in text


def test_rows_that_are_taken_keep_their_places():
    rows = Examples(np.eye(3), np.arange(3.0), places=Places("file", np.array([2, 5, 9])))
    taken = rows.take(np.array([2, 0, 1]))
    assert (taken.y.tolist(), taken.places.name(0)) == ([2, 0, 1], "file, line 9")
    assert Examples(np.eye(3)).take(np.array([2])).places.name(0) == "X, row 2"


@pytest.mark.parametrize(
    ("data", "target", "cause"),
    [
        ({"X": np.eye(3), "y": [1, 2, 3]}, "y", "the column 'X' has shape (3, 3)"),
        ({"x": 1, "y": 2}, "y", "the column 'x' is a single value"),
        ({"x": [1, 2, 3]}, [1, 2], "different lengths: 'x' has 3 rows, 'target' has 2 rows"),
        ({"x": [], "y": []}, "y", "frame has no rows"),
    ],
)
def test_a_column_of_the_wrong_shape_is_named(data, target, cause):
    with pytest.raises(ValueError, match=re.escape(cause)):
        descend.fit(data, target)


def test_predict_does_not_send_python_after_a_keyword_that_it_lacks(frame):
    frame.replace("a", "é").to_csv("old.csv", index=False, encoding="cp1252")
    model = descend.fit("old.csv", encoding="cp1252")
    with pytest.raises(ValueError, match=r"encoding=.*only `fit` and the command line.*pass a frame"):
        model.predict("old.csv")
    assert len(model.predict(pd.read_csv("old.csv", encoding="cp1252"))) == ROWS


def test_a_saved_model_says_where_its_penalty_acts():
    run("fit t.csv --l1 0.01 --group-levels --unpenalised age -o m")
    shown = str(descend.load_model("m").summary())
    assert "l1 keeps or drops each column whole" in shown and "no penalty acts on age" in shown


def test_the_labels_of_a_multilabel_file_do_not_read_as_counts(tmp_path):
    (tmp_path / "m").write_text("0,1,2 1:1\n2 2:1\n1 1:2\n")
    assert "3 labels (0, 1, 2), of which a row has any number" in str(descend.fit("m"))


def test_a_name_that_looks_like_a_flag_is_quoted_as_it_is(frame):
    with pytest.raises(ValueError, match="target: frame has no column '--drop'"):
        descend.fit(frame, "--drop")


def test_the_intercept_is_left_out_under_either_keyword(frame):
    rows = frame[["age", "y"]]
    slope = rows.age @ rows.y / (rows.age @ rows.age)
    for option in ({"intercept": False}, {"no_intercept": True}):
        assert descend.fit(rows, **option).predict({"age": [0, 1]}) == pytest.approx([0, slope])
    with pytest.raises(ValueError, match="contradict"):
        descend.fit(rows, intercept=True, no_intercept=True)


def test_a_users_loss_is_fitted_with_errors_and_is_not_saved(frame):
    own = descend.Loss(
        lambda y, z: (z - y) ** 2, lambda y, z: 2 * (z - y), 2.0, lambda y, u: u * y + u * u / 4
    )
    model, squares = descend.fit(frame, loss=own), descend.fit(frame)
    np.testing.assert_allclose(model.predict(frame), squares.predict(frame), rtol=1e-5)
    errors = (fit.summary("robust").to_dict()["std_error"] for fit in (model, squares))
    np.testing.assert_allclose(*errors, rtol=1e-4)
    assert (model.fit.status, model.fit.l2) == ("certified", 0) and model.score(frame)
    for saving in (lambda: model.save("model"), lambda: descend.fit(frame, loss=own, output="model")):
        with pytest.raises(ValueError, match="own loss cannot be saved"):
            saving()
