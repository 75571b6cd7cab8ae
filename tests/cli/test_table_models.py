"""Models of tables, against scikit-learn on features made by hand."""

import io
import json
import re
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import linear_model, metrics

import descend
from descend.solve.cross_validation import assign_folds

ROWS = 300


@pytest.fixture
def frame():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(
        {
            "id": [f"p{k}" for k in range(ROWS)],
            "age": rng.integers(18, 80, ROWS),
            "income": rng.normal(5e4, 1e4, ROWS).round(),
            "area": rng.choice(["north", "south", "west"], ROWS),
            "years": rng.uniform(0.2, 2, ROWS).round(2),
        }
    )
    signal = (frame.age - 50) / 30 + (frame.area == "west") + (frame.income - 5e4) / 3e4
    frame["claims"] = rng.poisson(frame.years * np.exp(signal))
    frame["cost"] = (signal + rng.normal(size=ROWS)).round(3)
    frame.loc[::17, "income"] = np.nan
    frame.loc[::23, "area"] = None
    frame.to_csv("t.csv", index=False, na_rep="NA")
    return frame


def by_hand(frame, standardize=True):
    numbers = frame[["age", "income"]]
    numbers = (numbers - numbers.mean()) / numbers.std(ddof=0) if standardize else numbers
    areas = pd.get_dummies(frame.area, dummy_na=True)
    return np.column_stack([numbers.fillna(numbers.mean()), frame.income.isna(), areas]).astype(float)


def output(run, command):
    return pd.read_csv(io.StringIO(run(command).stdout))


def score(name, text):
    return [float(x) for x in re.search(rf"{name} ([\d.]+)%? \(intercept only: ([\d.]+)", text).groups()]


@pytest.mark.parametrize("standardize", [True, False])
def test_a_weighted_regression_is_ridge_on_the_prepared_columns(run, frame, standardize):
    notices = run(
        "fit t.csv -o model --weight years --drop claims --l2 0.1" + " --no-standardize" * (not standardize)
    )
    assert re.search("left out, as identifiers.*: id\n", notices.stderr)
    X = by_hand(frame, standardize)
    expected = linear_model.Ridge(0.1 * frame.years.sum()).fit(X, frame.cost, frame.years).predict(X)
    np.testing.assert_allclose(output(run, "predict model t.csv").prediction, expected, atol=1e-6)
    rmse = metrics.root_mean_squared_error(frame.cost, expected, sample_weight=frame.years)
    assert score("RMSE", run("predict model t.csv").stderr)[0] == pytest.approx(rmse, rel=1e-4)

    shown = output(run, "show model --csv").coefficient.to_numpy()
    np.testing.assert_allclose(shown[0] + by_hand(frame, False) @ shown[1:], expected, atol=1e-6)
    assert f"{shown[1]:#.6g}" in run("show model").stdout


def test_counts_over_an_exposure_give_the_rate_and_the_expected_count(run, frame):
    run("fit t.csv -o model --exposure years --drop cost,id --tol 1e-12")
    rival = linear_model.PoissonRegressor(alpha=1e-12, solver="newton-cholesky", tol=1e-12)
    rate = rival.fit(by_hand(frame), frame.claims / frame.years, frame.years).predict(by_hand(frame))
    written = output(run, "predict model t.csv")
    np.testing.assert_allclose(written, np.column_stack([rate, rate * frame.years]), rtol=1e-5)
    means = rate * frame.years, frame.years * frame.claims.sum() / frame.years.sum()
    expected = [metrics.mean_poisson_deviance(frame.claims, mean) for mean in means]
    assert score("deviance", run("predict model t.csv").stderr) == pytest.approx(expected, rel=1e-4)

    frame.drop(columns="years").to_csv("new.csv", index=False)
    assert output(run, "predict model new.csv").equals(written[["prediction"]])
    frame.assign(years=np.log(frame.years)).to_csv("logs.csv", index=False)
    run("fit logs.csv -o model --offset years --drop cost --loss poisson --tol 1e-12")
    np.testing.assert_allclose(output(run, "predict model logs.csv").prediction, means[0], rtol=1e-5)
    assert "no column 'years'" in run("predict model new.csv", code=2).stderr


@pytest.mark.parametrize("intercept", ["", "--no-intercept"])
def test_without_a_penalty_bins_and_categories_fit_their_means(run, frame, intercept):
    frame = frame.assign(group=frame.age % 3)
    for options, groups in (
        ("--bins 1=30,45.5", pd.cut(frame.age, [0, 30, 45.5, 99], right=False)),
        ("--categorical 1", frame.group),
    ):
        frame[["age" if "bins" in options else "group", "cost"]].to_csv("t.csv", index=False)
        run(f"fit t.csv -o model --l2 0 {options} {intercept}")
        expected = frame.cost.groupby(groups).transform("mean")
        np.testing.assert_allclose(output(run, "predict model t.csv").prediction, expected, atol=1e-7)


def test_dates_are_cut_at_dates(run):
    Path("t.csv").write_text("day,y\n2023-12-31,1\n2024-01-01,3.5\n2024-06-01,4.5\n")
    run("fit t.csv -o model --bins day=2024-01-01 --l2 0")
    found = output(run, "show model --csv").set_index("feature").coefficient.to_dict()
    assert found == pytest.approx({"intercept": 1, "day>=2024-01-01": 3})
    assert "from 2023-12-31 to 2024-06-01" in run("fit t.csv --bins day=2024", code=2).stderr
    assert "end its name in .csv" in run("predict model t.csv -o out.xlsx", code=2).stderr


def test_an_unmarked_row_of_totals_gets_a_warning(run):
    rows = "x,y\n" + "1,1.5\n2,2\n" * 5
    for last, warned in (("15,17.5", True), ("15,17", False)):
        Path("t.csv").write_text(rows + last)
        assert ("line 12: y is the sum" in run("fit t.csv").stderr) == warned


def test_predict_matches_names_keeps_every_row_and_agrees_with_python(run, frame):
    run("fit t.csv -o model --drop claims,years")
    new = frame.iloc[::-1, ::-1].rename(columns=str.upper).reset_index(drop=True)
    new.loc[0, ["AREA", "ID"]] = "east", "=1+1"
    new.loc[1, ["COST", "ID"]] = np.nan, "007"
    new.to_csv("new.csv", index=False)
    result = run("predict model new.csv --keep id")
    written = pd.read_csv(io.StringIO(result.stdout))
    assert written.ID.tolist() == ["'=1+1", *new.ID[1:]]
    assert "never seen in training (east)" in result.stderr and "299 rows: RMSE" in result.stderr
    model = descend.load_model("model")
    np.testing.assert_allclose(written.prediction[1:], model.predict(frame)[-2::-1])
    for given in (new, pl.from_pandas(new), pl.from_pandas(new).to_arrow(), new.to_dict("list")):
        with pytest.warns(UserWarning, match="never seen in training"):
            np.testing.assert_allclose(model.predict(given), written.prediction)
    with pytest.raises(ValueError, match=r"no column 'income'.*did you mean 'incomes'"):
        model.predict(frame.rename(columns={"income": "incomes"}))


def test_a_table_without_a_header_is_matched_by_position(run, frame):
    frame[["cost", "age", "area"]].to_csv("t", index=False, header=False)
    frame[["age", "area"]].to_csv("new", index=False, header=False)
    run("fit t -o model --target 1")
    expected = descend.load_model("model").predict(pd.read_csv("t", header=None))
    np.testing.assert_allclose(output(run, "predict model new").prediction, expected)


def test_codes_match_however_they_are_stored(run):
    Path("t.csv").write_text("zip,y\n" + "01234,1.5\n1000,2\n" * 3)
    run("fit t.csv -o model --categorical zip --l2 0 --loss squared")
    for zips in (["01234", "1000"], [1234, 1000], [1234.0, 1000.0]):
        np.testing.assert_allclose(descend.load_model("model").predict({"zip": zips}), [1.5, 2])


def test_labels_keep_their_words_and_rows_without_one_are_counted(run):
    Path("t.csv").write_text("x,y\n" + "1,=yes\n2,no\n3,?\n1, =YES\n1,=yes\n" * 3)
    assert "left out 3 rows with no y, first in line 4" in run("fit t.csv -o model").stderr
    assert (
        output(run, "predict model t.csv").prediction.tolist() == ["'=yes", "no", "no", "'=yes", "'=yes"] * 3
    )
    Path("new.csv").write_text("x,y\n1,maybe\n2,NO\n")
    assert re.search(r"(?s)training \(maybe\).*accuracy 50.00%", run("predict model new.csv").stderr)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--target cots", "no column 'cots'; did you mean 'cost'?"),
        ("--target 8", "its columns are id, age"),
        ("--target cost --drop 7", "given to both --target and --drop"),
        ("--bins age=3,2", "rising numbers"),
        ("--bins age=200", "all its rows fall in one bin"),
        ("--bins area=1", "the column 'area' should hold numbers, but has"),
        ("--weight income", "line 2: the weight, 'income', is missing"),
        ("--target age --weight cost", "a weight cannot be negative"),
        ("--target claims --exposure cost", "an exposure must be above 0"),
        ("--exposure years --loss squared", "Poisson"),
        ("--target area --offset years", "--offset needs one margin"),
        ("--target area --loss squared", "is not a number"),
        ("--encoding klingon", "unknown encoding"),
        ("--cv 3 --l2 0", "both are 0"),
        ("--cv 301", "up to the 300 rows"),
    ],
)
def test_a_mistaken_option_is_explained(run, frame, options, cause):
    assert cause in run(f"fit t.csv {options}", code=2).stderr


@pytest.mark.parametrize(
    ("old", "new"),
    [('"scale": ', '"scale": -'), ('"numeric"', '"eval"'), ('"flagged": true', '"flagged": 1')],
)
def test_a_tampered_design_is_refused(run, frame, old, new):
    run("fit t.csv -o model")
    with zipfile.ZipFile("model") as good, zipfile.ZipFile("bad", "w") as bad:
        for name in good.namelist():
            bad.writestr(name, good.read(name).replace(old.encode(), new.encode()))
    assert "is not a descend model" in run("show bad", code=2).stderr


def test_cross_validation_picks_the_penalty_that_ridge_would(run):
    rng = np.random.default_rng(2)
    X = rng.normal(size=(60, 30))
    y = X[:, 0] + rng.normal(size=60)
    pd.DataFrame(np.column_stack([X, y])).add_prefix("x").to_csv("t.csv", index=False)
    result = run("fit t.csv --cv 4 --json --no-standardize --report page.html")
    assert "Cross-validation" in Path("page.html").read_text(encoding="utf-8")
    folds = assign_folds(y, np.ones(60), False, 4, seed=0)

    def held_out_loss(l2):
        fits = (linear_model.Ridge(45 * l2).fit(X[folds != k], y[folds != k]) for k in range(4))
        return np.mean([(fit.predict(X) - y)[folds == k] ** 2 / 2 for k, fit in enumerate(fits)])

    chosen = held_out_loss(json.loads(result.stdout)["l2"])
    rmse = float(re.search(r"held-out RMSE (\S+)", result.stderr)[1])
    assert rmse == pytest.approx(np.sqrt(2 * chosen), rel=1e-4)
    assert chosen < 1.02 * min(map(held_out_loss, np.geomspace(1e-4, 1e2, 30))) < held_out_loss(1 / 60)


@pytest.mark.parametrize("command", ["fit", "compare --method auto --seeds 1"])
def test_held_out_rows_get_the_training_design(run, frame, command):
    frame[:200].to_csv("t.csv", index=False)
    held_out = frame[200:].assign(age=frame.age + 30)
    held_out.iloc[:, ::-1].to_parquet("new.parquet")
    options = "--target claims --exposure years --drop cost --bins income=45000"
    run(f"fit t.csv -o model {options}")
    counts = descend.load_model("model").predict(held_out) * held_out.years
    notices = run(f"{command} t.csv {options} --validate new.parquet").stderr
    deviance = metrics.mean_poisson_deviance(held_out.claims, counts)
    assert score("held-out 100 rows: deviance", notices)[0] == pytest.approx(deviance, rel=1e-4)
    assert run("predict model new.parquet").stderr.splitlines()[-1] in notices
    assert "in bins: income (2)" in run(f"plan t.csv {options}").stderr


def test_a_held_out_share_has_no_say_in_the_design(run):
    Path("t.csv").write_text("x,y\n" + "".join(f"{2**k},{k}.5\n" for k in range(10)))
    run("fit t.csv -o model --validate 0.3")
    total = 7 * descend.load_model("model").preparation.encoders[0].centre
    assert total == pytest.approx(round(total)) and round(total).bit_count() == 7


def test_folds_share_out_each_class_and_skip_rows_without_weight():
    y, weights = np.repeat([0, 1, 2, 0], [50, 10, 5, 7]), np.repeat([1, 0], [65, 7])
    folds = assign_folds(y, weights, True, 5, seed=3)
    assert [np.bincount(y[folds == k]).tolist() for k in range(5)] == [[10, 2, 1]] * 5


@pytest.mark.parametrize(
    ("train", "test", "options", "name", "bounds"),
    [
        ("adult.data", "adult.test", "", "accuracy", (85, 86)),
        ("titanic.csv", None, "--target Survived", "accuracy", (79, 82)),
        ("winequality-white.csv", None, "", "RMSE", (0.74, 0.76)),
        ("california_housing.csv", None, "--target median_house_value", "RMSE", (68_000, 69_000)),
        (
            "freMTPL2freq.parquet",
            None,
            "--target ClaimNb --exposure Exposure --drop 1",
            "deviance",
            (0.32, 0.321),
        ),
    ],
)
def test_public_tables_fit_as_they_come(run, real_data, train, test, options, name, bounds):
    Path("train").symlink_to(real_data(f"tables/{train}"))
    Path("test").symlink_to(real_data(f"tables/{test or train}"))
    run(f"fit train -o model {options}")
    assert bounds[0] < score(name, run("predict model test -o out.csv").stderr)[0] < bounds[1]
