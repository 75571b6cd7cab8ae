"""The benchmark scripts run, on small made-up data. No time is asserted."""

import bz2
import importlib
import io
import json
import shutil
import subprocess
import sys
import tarfile
import time
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.datasets import dump_svmlight_file
from sklearn.linear_model import ElasticNetCV, Lasso, LogisticRegression, LogisticRegressionCV, Ridge
from sklearn.svm import LinearSVC

import descend

ROOT = Path(__file__).parents[1]
ROWS = 300


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The layout that docs/benchmarks.md describes."""
    folder, rng = tmp_path_factory.mktemp("data"), np.random.default_rng(0)
    pixels, classes = rng.integers(256, size=(ROWS, 12)), rng.integers(4, size=ROWS)
    words = sp.csr_matrix(rng.poisson(0.3, (ROWS, 30)))
    for name in ("mnist", "covtype"):
        np.savez(folder / name, X=pixels, y=classes)
    parts = {"counts": words.data, "indices": words.indices, "indptr": words.indptr, "shape": words.shape}
    np.savez(folder / "imdb", y=classes % 2, **parts)
    for name in ("libsvm", "tables"):
        (folder / name).mkdir()
    dump_svmlight_file(words, classes % 2, str(folder / "libsvm" / "a9a"))
    with bz2.open(folder / "libsvm" / "news20.bz2", "wb") as file:
        dump_svmlight_file(words, classes + 1, file)
    policies = {"IDpol": range(ROWS), "ClaimNb": classes, "Exposure": 0.5 + rng.random(ROWS)}
    table = pd.DataFrame(policies | {"Area": rng.choice(list("ABC"), ROWS), "Density": pixels[:, 0]})
    table.to_parquet(folder / "tables" / "freMTPL2freq.parquet")
    amounts = {"IDpol": np.repeat(range(ROWS), classes), "ClaimAmount": rng.gamma(2, 500, classes.sum())}
    pd.DataFrame(amounts).to_parquet(folder / "tables" / "freMTPL2sev.parquet")
    markers = rng.integers(3, size=(ROWS, 25))
    trait = markers[:, :3].sum(axis=1) + rng.normal(size=ROWS)
    np.savez(folder / "mice", X=markers, bmi=trait)
    np.savez(folder / "leukemia", X=markers, y=trait > 3)
    np.savez(folder / "intents", X=rng.normal(size=(ROWS, 5)), y=classes)
    people = {name: rng.integers(20, size=ROWS) for name in ("student", "lecturer")}
    pd.DataFrame(people | {"rating": classes + 2}).to_parquet(folder / "tables" / "insteval.parquet")
    districts = table[["Area", "Density"]].assign(median_house_value=trait)
    districts.to_csv(folder / "tables" / "california_housing.csv", index=False)
    return folder


@pytest.fixture
def module(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module


def script(name, *arguments):
    command = [sys.executable, ROOT / "benchmarks" / name, *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def test_each_case_is_scored_as_descend_defines_it(folder, module):
    for case in module("problems").CASES.values():
        problem = case.build(folder)
        assert all(module("rivals").RIVALS[rival].suits(problem) for rival in case.rivals)
        problem = problem.sample(ROWS, points=2)
        linear, fits = problem.linear(), len(problem.multipliers)
        points = np.random.default_rng(0).normal(0, 1e-3, (fits, *linear.start(None).shape))
        scores = problem.objectives(linear.coefficients(points), points[..., -1])
        values = [linear.scaled(s).value(x) for s, x in zip(problem.multipliers, points, strict=True)]
        assert scores == pytest.approx(values, rel=1e-12)


@pytest.mark.parametrize("case", ["mice-path", "mice-groups", "leukemia-path"])
def test_a_path_starts_where_the_model_is_just_empty(folder, module, case):
    problem = module("problems").CASES[case].build(folder)
    above, below = descend.path(problem.linear(), problem.strengths[0] * np.array([1.01, 0.99]), tol=1e-10)
    assert not above.coef.any() and below.coef.any()


def test_one_point_that_falls_short_disqualifies_a_path(folder, module, monkeypatch):
    problem = module("problems").CASES["mice-path"].build(folder).sample(ROWS, points=5)
    exact = descend.path(problem.linear(), problem.strengths, tol=1e-10)

    def fit(_, tol):
        coef = exact.coef.copy()
        coef[2] += tol
        return module("libraries").Answer(coef, exact.intercept)

    rivals = module("rivals").RIVALS
    monkeypatch.setitem(rivals, "adelie", rivals["adelie"]._replace(fit=fit))
    goals = problem.objectives(exact.coef, exact.intercept) * (1 + 1e-6)
    _, *trials = islice(module("side_by_side").rival_trials(problem, "adelie", [0.01, 0], goals), 3)
    assert [trial["counts"] for trial in trials] == [False, True]


def test_a_rival_far_behind_the_fastest_is_stopped(module, monkeypatch):
    benchmark, rivals = module("side_by_side"), module("rivals").RIVALS
    problem = module("problems").CASES["diabetes-lasso"].build(None)

    def endless(_, tol):
        if tol != benchmark.WARM_UP_TOL:
            time.sleep(600)

    monkeypatch.setitem(rivals, "cd", rivals["cd"]._replace(fit=endless))
    monkeypatch.setattr(benchmark, "LEAST_CAP_SECONDS", 0.1)
    entries = benchmark.race_rivals(problem, {"cd-gram": 1, "cd": 1}, np.inf, curves=False, patience=100)
    assert entries["cd-gram"]["trials"][0]["counts"]
    assert entries["cd"] == {"trials": [], "note": "a fit took over 0.1 s"}


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "kind", [LogisticRegression, LinearSVC, Lasso, Ridge, ElasticNetCV, LogisticRegressionCV]
)
def test_a_namesake_is_scored_on_its_own_objective(folder, module, kind):
    benchmark = module("namesakes")
    X, trait = module("data_sets").mice(folder)
    loss = benchmark.ESTIMATORS[kind.__name__]
    data = module("scoring").Problem(X, 5 * trait if loss == "squared" else trait > 0.7, loss)
    model = kind(tol=1e-9, max_iter=10_000).fit(data.X, data.y)
    assert benchmark.error(data, model) < 1e-9
    model.coef_ = 1.1 * model.coef_
    assert benchmark.error(data, model) > 1e-5


def test_the_legend_is_clear_of_every_panel(module):
    def entry(seconds):
        return {"trials": [{"tol": t, "seconds": seconds / t, "excess": t, "counts": True} for t in (1, 0.1)]}

    record = {
        "contenders": {name: entry(k) for k, name in enumerate(["descend", *module("rivals").RIVALS], 1)}
    }
    figure = module("page").figure_of(dict.fromkeys("abcd", record))
    figure.draw_without_rendering()
    (legend,) = figure.legends
    assert len(legend.texts) == len(record["contenders"])
    assert not any(legend.get_window_extent().overlaps(axes.get_tightbbox()) for axes in figure.axes)


def test_reviews_are_read_from_their_archive(module, monkeypatch, tmp_path):
    reviews = {"train/pos/1_9": b"good good film", "test/neg/2_1": b"bad film", "train/unsup/3_0": b"other"}
    with tarfile.open(tmp_path / "reviews.tar.gz", "w:gz") as archive:
        for name, text in reviews.items():
            member = tarfile.TarInfo(f"aclImdb/{name}.txt")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text))
    monkeypatch.setattr(module("data_sets"), "fetch_file", lambda url: tmp_path / "reviews.tar.gz")
    counts, y = module("data_sets").imdb(None)
    assert (counts.toarray().tolist(), y.tolist()) == ([[0, 1, 2], [1, 1, 0]], [1, 0])


def test_results_reach_the_page(folder, tmp_path):
    shutil.copy(folder / "libsvm" / "a9a", tmp_path / "mine")
    docs = tmp_path / "docs"
    (docs / "images").mkdir(parents=True)
    stale = "<!-- namesakes -->\nstale\n<!-- end -->\nAfter\n"
    (docs / "benchmarks.md").write_text((ROOT / "docs" / "benchmarks.md").read_text() + stale)
    (tmp_path / "README.md").write_text("<!-- shapes -->\n<!-- end -->\n")
    where = ["--data", folder, "--results", tmp_path]
    for run in [
        script("side_by_side.py", "covtype-raw", tmp_path / "mine", "--rivals", "newton-cholesky", *where),
        script("scaling.py", "--rows", "100", "--path-cases", "a9a", *where),
        script("namesakes.py", "Ridge", "one-hot", *where),
        script("page.py", "--results", tmp_path, "--docs", docs),
    ]:
        assert run.returncode == 0, run.stderr
    contenders = json.loads((tmp_path / "cases" / "mine.json").read_text())["contenders"]
    for name in ("descend", "newton-cholesky"):
        assert contenders[name]["trials"][-1]["counts"] and contenders[name]["trials"][-1]["excess"] <= 1e-6
    page = (docs / "benchmarks.md").read_text()
    assert "| `mine` | 300 x 30 sparse, logistic" in page and "100 x 100" in page
    assert "| `Ridge` | one-hot |" in page and "stale" not in page and page.endswith("After\n")
    assert "| Tall: logistic, covtype |" in (tmp_path / "README.md").read_text()
    assert (docs / "images" / "time_to_accuracy.png").read_bytes().startswith(b"\x89PNG")


def test_one_pass_of_a_stream_is_set_beside_the_certified_fit(folder, module):
    benchmark = module("partial_fit")
    for name in ("a9a", "covtype-raw-7"):
        X, y = benchmark.SETS[name](folder)
        fitted, one_pass, *_ = benchmark.measured(X, y, repeats=1, seed=0)
        assert float(one_pass.split()[0]) == pytest.approx(float(fitted), rel=0.3)


def test_both_sagas_reach_the_optimum(folder, module):
    table = module("variance_reduction").against_scikit_learn(folder, repeats=1)
    errors = [float(row.split("|")[-2]) for row in table.splitlines()[2:]]
    assert errors == pytest.approx([0, 0], abs=1e-4)


def test_a_summary_has_a_coefficient_and_an_error_for_each_term(folder):
    run = script("summaries.py", folder / "tables" / "freMTPL2freq.parquet", "--only", "descend")
    assert np.shape(list(json.loads(run.stdout)["terms"].values())) == (4, 2)


def test_a_missing_data_set_is_named(tmp_path):
    run = script("side_by_side.py", "a9a", "--data", tmp_path)
    assert run.returncode == 1 and "libsvm/a9a" in run.stderr and "Traceback" not in run.stderr


def test_every_rival_of_an_own_objective_reaches_the_same_optimum(module):
    composite = module("composite")
    for case, rivals in (composite.logistic(30, raw=False), 3), (composite.portfolio(30), 2):
        cells = composite.race(case, repeats=1, patience=60)[: 1 + rivals]
        assert all(cell[0].isdigit() for cell in cells)
