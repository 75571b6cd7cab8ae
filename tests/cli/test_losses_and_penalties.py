"""Rates, free and grouped columns, and several labels, against other solvers on features made by hand."""

import io
import json
import re
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from sklearn import datasets, linear_model, metrics

import descend
from descend.modelling import accumulators

ROWS = 400


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=ROWS), "z": rng.normal(size=ROWS)})
    frame["area"], frame["noise"] = rng.choice([*"abc"], ROWS), rng.choice([*"pqr"], ROWS)
    frame["n"] = rng.integers(1, 9, ROWS)
    frame["y"] = frame.x / 2 + (frame.area == "b") + rng.normal(size=ROWS) / 2
    frame.to_csv("t.csv", index=False)
    return frame


def output(result):
    return pd.read_csv(io.StringIO(result.stdout))


def figure(name, text):
    return float(re.search(rf"{name} ([\d,]*\.?\d+)", text)[1].replace(",", ""))


@pytest.mark.parametrize(("loss", "power"), [("gamma", 2), ("tweedie:1.5", 1.5)])
def test_amounts_over_an_exposure_are_weighted_rates(run, frame, loss, power):
    total = frame.n * np.exp(frame.y) * ((frame.z > 0) | (power == 2))
    frame.assign(y=total).to_csv("t.csv", index=False)
    options = f"--loss {loss} --exposure n --drop area,noise --no-standardize --l2 0.1 --tol 1e-12"
    run(f"fit t.csv -o model {options}")
    X, rate = frame[["x", "z"]], total / frame.n
    rival = linear_model.TweedieRegressor(power=power, alpha=0.1, solver="newton-cholesky", tol=1e-12)
    expected = rival.fit(X, rate, frame.n).predict(X)
    result = run("predict model t.csv")
    np.testing.assert_allclose(output(result).expected_total, expected * frame.n, rtol=1e-6)
    for name, mean in (("deviance", expected), ("only:", np.full(ROWS, total.sum() / frame.n.sum()))):
        deviance = metrics.mean_tweedie_deviance(rate, mean, sample_weight=frame.n, power=power)
        assert figure(name, result.stderr) == pytest.approx(deviance, rel=1e-4)
    assert figure("observed total", result.stderr) == pytest.approx(total.sum())
    assert figure("expected total", result.stderr) == pytest.approx(expected @ frame.n)


def test_successes_of_trials_fit_as_the_single_trials_do(run, frame):
    wins = np.random.default_rng(0).binomial(frame.n, 1 / (1 + np.exp(-frame.y)))
    frame.assign(y=wins)[["x", "n", "y"]].to_csv("t.csv", index=False)
    run("fit t.csv -o model --loss binomial --exposure n --l2 0")
    rival = linear_model.LogisticRegression(C=np.inf, tol=1e-12)
    rival.fit(np.r_[frame[["x"]], frame[["x"]]], np.repeat([1, 0], ROWS), np.r_[wins, frame.n - wins])
    expected = rival.predict_proba(frame[["x"]].to_numpy())[:, 1] * frame.n
    np.testing.assert_allclose(output(run("predict model t.csv")).expected_count, expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--loss gamma", "line 3: the target comes to 0, but the Gamma loss takes only positive"),
        ("--loss tweedie:1.5", "line 5: the target comes to -1, but the Tweedie loss takes no negative"),
        ("--loss binomial --exposure n", "line 4: the target comes to 1.5, but the binomial loss takes"),
        ("--loss logistic --exposure n", "--exposure is for the Poisson, negative binomial, Gamma"),
        ("--group-levels", "needs --l1"),
        ("--target y --unpenalised y", "given to both --target and --unpenalised"),
    ],
)
def test_what_a_loss_or_penalty_cannot_take_is_refused(run, options, cause):
    Path("t.csv").write_text("x,n,y\n1,2,1\n2,2,0\n3,2,3\n4,2,-1\n")
    assert cause in run(f"fit t.csv {options}", code=2).stderr


def test_proportions_as_classes_point_to_the_binomial_loss(run):
    Path("t.csv").write_text("x,y\n" + "1,0\n2,0.5\n3,1\n" * 2)
    assert "--loss binomial" in run("fit t.csv --loss logistic").stderr


@pytest.mark.parametrize("more", ["", "--memory 1GB", "--cv 3"])
def test_unpenalised_columns_are_free_and_have_a_baseline(run, frame, more):
    options = f"--unpenalised area,x --drop n --l1 0.02 --l2 0.5 --no-standardize --tol 1e-10 {more}"
    found = json.loads(run(f"fit t.csv -o model {options} --json").stdout)
    free = np.c_[frame.x, pd.get_dummies(frame.area)].astype(float)
    held = np.c_[frame.z, pd.get_dummies(frame.noise)].astype(float)
    v, w = cp.Variable(4), cp.Variable(4)
    loss = cp.sum_squares(free @ v + held @ w - frame.y.to_numpy()) / (2 * ROWS)
    penalty = found["l1"] * cp.norm1(w) + found["l2"] / 2 * cp.sum_squares(w)
    assert found["objective"] == pytest.approx(cp.Problem(cp.Minimize(loss + penalty)).solve(cp.CLARABEL))
    assert found["features"] == 7 and found["l1"] / found["l2"] == pytest.approx(0.04)


def test_indices_of_a_libsvm_file_may_be_unpenalised(run, sample):
    sample()
    run("fit train -o model --l1 10 --unpenalised 2,4")
    assert np.flatnonzero(descend.load_model("model").coef).tolist() == [1, 3]
    assert "from 1 to 5" in run("fit train --unpenalised 0", code=2).stderr


def test_grouped_levels_are_kept_or_dropped_together(run, frame):
    options = "--drop n --l1 0.03 --l2 0 --group-levels --no-standardize --tol 1e-10"
    found = json.loads(run(f"fit t.csv -o model {options} --json").stdout)
    X, w, b = pd.get_dummies(frame.iloc[:, :4]).to_numpy(float), cp.Variable(8), cp.Variable()
    penalty = cp.norm1(w[:2]) + 3**0.5 * (cp.norm(w[2:5]) + cp.norm(w[5:]))
    objective = cp.sum_squares(X @ w + b - frame.y.to_numpy()) / (2 * ROWS) + 0.03 * penalty
    assert found["objective"] == pytest.approx(cp.Problem(cp.Minimize(objective)).solve(cp.CLARABEL))
    assert (descend.load_model("model").coef[2:] != 0).tolist() == [True] * 3 + [False] * 3


@pytest.mark.parametrize("count", [2, 4])
def test_each_label_of_a_list_gets_its_own_probability(run, count):
    X, Y = datasets.make_multilabel_classification(150, 6, n_classes=count, n_labels=1, random_state=0)
    datasets.dump_svmlight_file(X, Y, "train", multilabel=True)
    assert not Y.any(axis=1).all()
    assert "held-out 150 rows" in run("fit train -o model --tol 1e-11 --validate train").stderr
    rivals = (linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(X, y) for y in Y.T)
    expected = np.column_stack([rival.predict_proba(X)[:, 1] for rival in rivals])

    result, model = run("predict model train"), descend.load_model("model")
    written = pd.read_csv(io.StringIO(result.stdout), dtype={"prediction": str}, keep_default_na=False)
    np.testing.assert_allclose(written[[f"probability_{k}" for k in range(count)]], expected, atol=1e-5)
    assert written.prediction.tolist() == [",".join(map(str, np.flatnonzero(p > 0.5))) for p in expected]
    np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-5)
    assert (model.predict(X) == (expected > 0.5)).all()
    loss = metrics.log_loss(Y.ravel(), expected.ravel())
    assert figure("log loss", result.stderr) == pytest.approx(loss, rel=1e-4)

    Path("few").write_text("1 1:1\n2:1\n9 1:2\n")
    assert re.search(r"(?s)\(9\) are not scored.*3 rows", run("predict model few").stderr)


def test_decimal_commas_do_not_pass_for_lists_in_silence(run):
    Path("train").write_text("3 1:1\n1,5 1:2\n2,25 1:3\n")
    assert "write it as 1.5" in run("fit train").stderr
    assert "line 2: a list of labels" in run("fit train --loss squared", code=2).stderr
    assert "lists of labels" in run("fit train --memory 1GB", code=2).stderr


@pytest.mark.parametrize("parts", ["", "--memory 1GB"])
def test_the_auc_is_scikit_learns(run, frame, parts, monkeypatch):
    monkeypatch.setattr(accumulators, "MOST_RANKS", 100)
    frame = frame.assign(x=frame.x.round(2), y=frame.y > 0.5)[["x", "n", "y"]]
    frame.to_csv("t.csv", index=False)
    run("fit t.csv -o model --weight n")
    auc = metrics.roc_auc_score(frame.y, frame.x, sample_weight=frame.n)
    found = figure("AUC", run(f"predict model t.csv {parts}").stderr)
    assert found == pytest.approx(auc, abs=1e-3 if parts else 5e-5)
