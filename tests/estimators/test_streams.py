"""SGDClassifier and SGDRegressor: a stream against the certified fit, and what a stream must survive."""

import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.base import clone, is_classifier
from sklearn.metrics import log_loss, mean_squared_error

from descend.estimators import SGDClassifier, SGDRegressor

ROWS = 8000
UNITS, SHIFTS = np.array([1e-4, 1, 1e3, 1e6, 1, 1]), np.array([0, 2000, 0, 1e9, 0, -50])


def streamed(estimator, X, y, weights=None, size=500):
    first = {"classes": np.unique(y)} if is_classifier(estimator) else {}
    for k in range(0, len(y), size):
        rows = slice(k, k + size)
        estimator.partial_fit(
            X[rows], y[rows], sample_weight=None if weights is None else weights[rows], **first
        )
    return estimator


def error(model, X, y):
    if not is_classifier(model):
        return mean_squared_error(y, model.predict(X))
    return log_loss(y, model.predict_proba(X)) if model.loss == "log_loss" else 1 - model.score(X, y)


CASES = [
    (SGDClassifier(loss="log_loss"), "two"),
    (SGDClassifier(loss="log_loss"), "three"),
    (SGDClassifier(), "three"),
    (SGDClassifier(loss="squared_hinge"), "two"),
    (SGDRegressor(), "real"),
    (SGDRegressor(loss="huber"), "real"),
    (SGDRegressor(loss="epsilon_insensitive", epsilon=0), "real"),
]


@pytest.mark.parametrize("raw", [False, True], ids=["scaled", "raw"])
@pytest.mark.parametrize(("estimator", "kind"), CASES)
def test_one_pass_nears_the_certified_fit_in_any_units(estimator, kind, raw, sample):
    X, y, _ = sample(kind, ROWS)
    estimator = clone(estimator).set_params(penalty=None)
    best = error(clone(estimator).fit(X, y), X, y)
    X = X * UNITS + SHIFTS if raw else X
    assert error(streamed(estimator, X, y), X, y) < 1.03 * best


@pytest.mark.parametrize(("unit", "shift"), [(1e-6, 0), (1e6, 0), (1, 1e6)])
def test_the_targets_units_do_not_matter(unit, shift, sample):
    X, y, _ = sample("real", 3000)
    plain, other = (streamed(SGDRegressor(penalty=None), X, target) for target in (y, unit * y + shift))
    assert_allclose((other.predict(X) - shift) / unit, plain.predict(X), atol=1e-6)


@pytest.mark.parametrize("penalty", ["l2", "l1", "elasticnet"])
def test_a_stream_and_a_fit_minimise_the_namesakes_objective(penalty, sample):
    X, y, weights = sample("real", ROWS)
    weights[::3] = 0
    X[:, -2:] = np.random.default_rng(1).normal(size=(ROWS, 2))
    model = SGDRegressor(penalty=penalty, alpha=0.1, l1_ratio=0.5, tol=1e-10)
    ratio = {"l2": 1e-9, "l1": 1.0, "elasticnet": 0.5}[penalty]
    best = linear_model.ElasticNet(alpha=0.1 / weights.mean(), l1_ratio=ratio, tol=1e-10).fit(X, y, weights)
    assert_allclose(clone(model).fit(X, y, sample_weight=weights).coef_, best.coef_, atol=1e-5)
    streamed(streamed(model, X, y, weights), X, y, weights)
    assert_allclose(model.coef_, best.coef_, atol=0.04)
    assert (model.coef_[-2:] == 0).all() == (penalty != "l2")


@pytest.mark.parametrize("size", [1, 7])
def test_tiny_batches_that_lack_classes(size, sample):
    X, y, _ = sample("three", 1200)
    X = X * UNITS + SHIFTS
    model = SGDClassifier(loss="log_loss", penalty=None)
    assert error(streamed(clone(model), X, y, size=size), X, y) < 1.05 * error(model.fit(X, y), X, y)


def test_a_class_that_never_comes_is_never_predicted(sample):
    X, y, _ = sample("two", 2000)
    model = SGDClassifier(loss="log_loss").partial_fit(X, y, classes=["yes", "no", "maybe"])
    assert model.classes_.tolist() == ["maybe", "no", "yes"]
    assert model.predict_proba(X)[:, 0].mean() < 0.01


def test_storages_give_one_model(sample):
    X, y, _ = sample("three", 2000)
    X = (X + 5 * np.eye(6)[4]).astype(np.float32)
    halves = sp.csr_array(X / 2)
    repeated = sp.csr_array((halves.data.repeat(2), halves.indices.repeat(2), 2 * halves.indptr), X.shape)
    dense = streamed(SGDClassifier(loss="log_loss"), X.astype(float), y)
    for stored in (X, sp.csc_matrix(X), repeated, pd.DataFrame(X)):
        assert_allclose(streamed(SGDClassifier(loss="log_loss"), stored, y).coef_, dense.coef_, atol=1e-8)


def test_the_state_survives_pickling_and_a_memory_map(sample, tmp_path):
    X, y, _ = sample("three", 3000)
    for cut in (500, 2000):
        model = streamed(SGDClassifier(), X[:cut], y[:cut])
        joblib.dump(model, tmp_path / "model")
        copies = pickle.loads(pickle.dumps(model)), joblib.load(tmp_path / "model", mmap_mode="r")
        model.partial_fit(X[cut:], y[cut:])
        for copy in copies:
            assert_array_equal(copy.partial_fit(X[cut:], y[cut:]).coef_, model.coef_)


def test_a_stream_goes_on_from_a_fit_and_drops_its_certificate(sample):
    X, y, _ = sample("two", 4000)
    X = X * UNITS + SHIFTS
    model = SGDClassifier(loss="log_loss").fit(X, y)
    assert model.result_.status == "certified"
    best = error(model, X, y)
    model.partial_fit(X[:200], y[:200])
    assert not hasattr(model, "result_")
    assert error(model, X, y) < 1.01 * best


def test_reading_the_model_changes_nothing_and_setting_it_does(sample):
    X, y, _ = sample("real", 3000)
    read, unread = (SGDRegressor(penalty="l1", alpha=0.01).partial_fit(X, y) for _ in range(2))
    assert read.score(X, y) > 0.1
    assert_array_equal(read.partial_fit(X, y).coef_, unread.partial_fit(X, y).coef_)
    read.coef_[0] = 7.0
    assert read.partial_fit(X[:1], y[:1]).coef_[0] == pytest.approx(7, abs=0.05)


def test_class_weights_are_sample_weights(sample):
    X, y, _ = sample("two", 1500)
    weighted = streamed(SGDClassifier(), X, y, np.where(y == "yes", 4.0, 1.0))
    assert_array_equal(streamed(SGDClassifier(class_weight={"yes": 4}), X, y).coef_, weighted.coef_)


@pytest.mark.parametrize(
    ("kind", "class_weight"), [("two", {"yes": 6}), ("three", {"a": 0.3, "c": 4}), ("three", "balanced")]
)
def test_weights_count_as_in_the_namesake(kind, class_weight, sample, namesake):
    X, y, weights = sample(kind, 2000)
    weights *= np.where(y == y[0], 3, 1)
    model = SGDClassifier(loss="squared_hinge", alpha=1, class_weight=class_weight)
    patient = {"learning_rate": "constant", "eta0": 1e-5, "max_iter": 400, "tol": None, "random_state": 0}
    theirs = namesake(model, X, y, None, None, weights, **patient)
    assert_allclose(clone(model).fit(X, y, sample_weight=weights).coef_, theirs.coef_, atol=2e-3)
    if class_weight != "balanced":
        for _ in range(5):
            streamed(model, X, y, weights)
        assert_allclose(model.coef_, theirs.coef_, atol=0.02)
        assert_allclose(model.intercept_, theirs.intercept_, atol=0.03)


@pytest.mark.parametrize(("estimator", "kind"), [(SGDRegressor(), "real"), (SGDClassifier(), "three")])
def test_batches_without_weight_change_nothing(estimator, kind, sample):
    X, y, weights = sample(kind, 2000)
    weights[:500] = weights[1000:1500] = 0
    kept = weights > 0
    without = streamed(clone(estimator), X[kept], y[kept], weights[kept])
    assert_array_equal(streamed(clone(estimator), X, y, weights).coef_, without.coef_)
    fitted = clone(estimator).fit(X, y)
    assert fitted.partial_fit(X, y, sample_weight=0).result_.status == "certified"
    with pytest.raises(ValueError, match="zero in every row"):
        fitted.fit(X, y, sample_weight=0)


SKEWED = {
    "rare and large": lambda rng, n: (rng.random(n) < 0.004) * rng.lognormal(6, 1, n),
    "lognormal": lambda rng, n: rng.lognormal(0, 2, n),
    "heavy tails": lambda rng, n: rng.standard_t(1.5, n),
    "tiny at first": lambda rng, n: rng.normal(size=n) * np.where(np.arange(n) < 300, 1e-5, 1),
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("shape", SKEWED)
@pytest.mark.parametrize("loss", ["squared_error", "huber", "log_loss"])
def test_skewed_columns_are_learnt_in_one_pass(loss, shape, seed):
    rng, n = np.random.default_rng(seed), 20_000
    X = np.column_stack([SKEWED[shape](rng, n), SKEWED[shape](rng, n), rng.normal(size=n)])
    margins = X @ [0.5, 0, -2]  # the second column is noise
    if loss == "log_loss":
        y = margins + rng.logistic(size=n) > 0
        least = np.logaddexp(0, np.where(y, -margins, margins)).mean()
        assert error(streamed(SGDClassifier(loss=loss), X, y), X, y) < 1.02 * least
    else:
        y = margins + rng.normal(size=n)
        assert streamed(SGDRegressor(loss=loss), X, y).score(X, margins) > 0.99


@pytest.mark.parametrize("drift", ["none", "abrupt", "gradual"])
@pytest.mark.parametrize("classes", [0, 2, 3])
def test_a_stream_forgets_after_a_drift_and_only_then(classes, drift):
    rng, n = np.random.default_rng(0), 24_000
    X, (old, new) = rng.normal(size=(n + 4000, 8)), rng.normal(size=(2, 8, classes or 1))
    time = np.minimum(np.arange(len(X)) / n, 1)[:, None]
    share = {"none": 1.0, "abrupt": time > 0.85, "gradual": time}[drift]
    margins = (1 - share) * (X @ old) + share * (X @ new)
    if classes:
        y, estimator = (margins + rng.gumbel(size=margins.shape)).argmax(axis=1), SGDClassifier("log_loss")
    else:
        y, estimator = margins[:, 0] + rng.normal(size=len(X)), SGDRegressor()
    forgetting, keeping = (
        error(streamed(clone(estimator).set_params(average=average), X[:n], y[:n]), X[n:], y[n:])
        for average in (False, True)
    )
    assert forgetting < 1.06 * error(estimator.fit(X[n:], y[n:]), X[n:], y[n:])
    assert forgetting == keeping if drift == "none" else forgetting < keeping / 1.05


@pytest.mark.parametrize(
    ("classes", "group", "mixed"),
    [(2, 500, 0), (2, 2000, 0.2), (3, 2000, 0), (3, 500, 0.2), (0, 500, 0), (0, 20_000, 0)],
)
def test_rows_that_are_grouped_by_their_targets_are_no_drift(classes, group, mixed):
    rng, n = np.random.default_rng(0), 20_000
    X = rng.normal(size=(n, 8))
    margins = X @ rng.normal(size=(8, classes or 1))
    if classes:
        y, estimator = (margins + rng.gumbel(size=margins.shape)).argmax(axis=1), SGDClassifier("log_loss")
    else:
        y, estimator = margins[:, 0] + rng.normal(size=n), SGDRegressor()
    order, strays = np.argsort(y), rng.random(n) < mixed
    order[strays] = rng.permutation(order[strays])
    order = rng.permutation(order.reshape(-1, group)).ravel()
    forgetting, keeping = (
        error(streamed(clone(estimator).set_params(average=average), X[order], y[order]), X, y)
        for average in (False, True)
    )
    assert forgetting < 1.2 * keeping


@pytest.mark.parametrize("size", [30, 500])
@pytest.mark.parametrize("shift", [3, 300])
def test_a_regression_follows_a_shift_of_its_level(shift, size):
    rng, n = np.random.default_rng(0), 15_000
    X = rng.normal(size=(n, 8))
    y = X.sum(axis=1) + shift * (np.arange(n) > 10_000) + rng.normal(size=n)
    assert error(streamed(SGDRegressor(), X, y, size=size), X[-2000:], y[-2000:]) < 1.2


def test_only_the_log_loss_gives_probabilities():
    assert not any(hasattr(SGDClassifier(), name) for name in ("predict_proba", "predict_log_proba"))


@pytest.mark.parametrize(
    ("batch", "words"),
    [
        (([[1, np.nan]], [0]), "NaN in row 0, column 1"),
        (([[1, 2], [1e200, 0]], [0, 1]), "row 1, column 0, and the limit"),
        (([[1, 2, 3]], [0]), "3 features"),
        (([[1, 2], [3, 4]], [0, 2]), "2 in row 1, which is not in classes"),
        (([[1, 2]], ["0"]), "'0' in row 0, which is not in classes"),
        (([[1, 2]], [0], [0, 1, 2]), "not the same as on the last call"),
        (([[1, 2]], [0], None, [-1]), "sample_weight must not be negative"),
    ],
)
def test_a_bad_batch_is_named_and_changes_nothing(batch, words):
    good = [[1.0, 0], [0, 1]], [0, 1]
    model, untouched = (SGDClassifier().partial_fit(*good, classes=[0, 1]) for _ in range(2))
    with pytest.raises(ValueError, match=words):
        model.partial_fit(*batch)
    assert_array_equal(model.partial_fit(*good).coef_, untouched.partial_fit(*good).coef_)


@pytest.mark.parametrize(
    ("estimator", "classes", "words"),
    [
        (SGDClassifier(), None, "classes must be passed"),
        (SGDClassifier(), [0], "at least two classes"),
        (SGDClassifier(class_weight="balanced"), [0, 1], "needs all the rows"),
        (SGDClassifier(loss="perceptron"), [0, 1], "'perceptron' is not supported"),
    ],
)
def test_bad_settings_are_named(estimator, classes, words):
    with pytest.raises(ValueError, match=words):
        estimator.partial_fit([[1.0]], [0], classes=classes)
