"""The cases of the side-by-side benchmark: a problem on real data, and the rivals that come closest on it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

import data_sets
import numpy as np
import scipy.sparse as sp
from scoring import Problem
from sklearn.datasets import load_breast_cancer, load_diabetes, load_digits, load_svmlight_file
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import scale

Build = Callable[[Path | None], Problem]  # from the folder of the data sets


def from_file(path: Path, loss: str | None, l1: float, l2: float | None, intercept: bool) -> Problem:
    X, y = load_svmlight_file(path)
    classes = len(np.unique(y))
    loss = loss or ("squared" if (y % 1).any() else "logistic" if classes == 2 else "multinomial")
    if loss == "logistic" and classes != 2:
        raise ValueError(f"{path} has {classes} classes, and the {loss} loss needs two")
    return Problem(X, y, loss, l1, (0 if l1 else 1 / len(y)) if l2 is None else l2, intercept)


def _summed(
    read: Callable[[Path | None], data_sets.Labelled], loss: str, intercept: bool = True, **penalty: float
) -> Build:
    """The penalty is given beside the sum of the losses, as 1/C is, and not beside their mean."""

    def build(folder: Path | None) -> Problem:
        X, y = read(folder)
        return Problem(X, y, loss, intercept=intercept, **{k: v / len(y) for k, v in penalty.items()})

    return build


def _lasso(build: Build, share: float, points: int | None = None, group_size: int = 1) -> Build:
    return lambda folder: replace(build(folder), group_size=group_size).lasso(share, points)


def _mnist(folder: Path | None, loss: str, **penalty: float) -> Problem:
    X, digit = data_sets.mnist(folder)
    target = {"logistic": digit % 2 == 0, "multinomial": digit, "squared": digit.astype(float)}[loss]
    return Problem(X, target, loss, **(penalty or {"l2": 1 / len(X)}))


def _forest(folder: Path | None) -> data_sets.Labelled:
    X, cover = data_sets.covtype(folder)
    return X, cover == 2


def _census(folder: Path | None) -> data_sets.Labelled:
    return data_sets.libsvm(folder, "binary", "a9a")


def _review_counts(folder: Path | None) -> data_sets.Labelled:
    counts, y = data_sets.imdb(folder)
    return counts.astype(float), y


def _tf_idf(counts: Any, y: np.ndarray) -> data_sets.Labelled:
    return TfidfTransformer(sublinear_tf=True).fit_transform(counts), y


def _reviews(folder: Path | None) -> data_sets.Labelled:
    return _tf_idf(*_review_counts(folder))


def _news(folder: Path | None) -> data_sets.Labelled:
    return _tf_idf(*data_sets.libsvm(folder, "multiclass", "news20.bz2"))


def _good_ratings(folder: Path | None) -> data_sets.Labelled:
    X, rating = data_sets.ratings(folder)
    return X, rating >= 4


def _crossed_forest(folder: Path | None) -> data_sets.Labelled:
    """Like click data: a column for each level of twelve fields, and of each pair of fields."""
    X, y = _forest(folder)
    fields = [np.searchsorted(np.quantile(x, np.arange(1, 64) / 64), x) for x in X.T[:10]]
    fields += [X[:, 10:14].argmax(axis=1), X[:, -40:].argmax(axis=1)]
    fields += [64 * a + b for a, b in combinations(fields, 2)]
    columns, width = np.empty((len(X), len(fields)), np.int32), 0
    for k, field in enumerate(fields):
        levels, codes = np.unique(field, return_inverse=True)
        columns[:, k], width = width + codes, width + len(levels)
    edges = np.arange(len(X) + 1, dtype=np.int32) * len(fields)
    return sp.csr_matrix((np.ones(columns.size), columns.ravel(), edges), (len(X), width)), y


def _cancer(_: Path | None) -> data_sets.Labelled:
    X, y = load_breast_cancer(return_X_y=True)
    return scale(X), y


def _small_digits(_: Path | None) -> data_sets.Labelled:
    X, y = load_digits(return_X_y=True)
    return np.ascontiguousarray(X / 16), y


def _diabetes(_: Path | None) -> Problem:
    return Problem(*load_diabetes(return_X_y=True), "squared")


def _mice(folder: Path | None) -> Problem:
    return Problem(*data_sets.mice(folder), "squared", l2=1.0)


def _housing(folder: Path | None) -> Problem:
    return Problem(*data_sets.housing(folder), "quantile", parameter=0.9)


def _pricing(folder: Path | None, loss: str, total: str, per: str, power: float | None = None) -> Problem:
    """One column of the policies over another, which weighs them. Those of no weight are left out."""
    import pandas as pd

    table = data_sets.claims(folder)
    if total == "Amount":
        paid = data_sets.claim_amounts(folder).groupby("IDpol")["ClaimAmount"].agg(Amount="sum", Paid="size")
        table = table.join(paid, on="IDpol").fillna({"Amount": 0, "Paid": 0})
    table = table[table[per] > 0]
    totals, weights = np.array(table[total], float), np.array(table[per], float)
    features = table.drop(columns=["IDpol", "ClaimNb", "Exposure", "Amount", "Paid"], errors="ignore")
    X = np.array(pd.get_dummies(features, dtype=float), float, order="C")
    return Problem(X, totals / weights, loss, l2=1e-5, sample_weight=weights, parameter=power)


class Case(NamedTuple):
    build: Build
    # The closest, fastest first, each with a tolerance that --search found to be just enough.
    rivals: dict[str, float]
    method: str = "auto"


CASES = {
    # Many more rows than columns
    "a9a": Case(
        _summed(_census, "logistic", l2=1), {"glum": 3.16e-3, "cyanure": 3.16e-2, "newton-cholesky": 1e-4}
    ),
    "covtype-raw": Case(_summed(_forest, "logistic", l2=1), {"newton-cholesky": 3.16e-2, "glum": 3.16e-4}),
    "mnist-parity": Case(partial(_mnist, loss="logistic"), {"cyanure": 1e-3, "newton-cholesky": 3.16e-4}),
    "mnist-lasso": Case(partial(_mnist, loss="squared", l1=3e-3), {"cd-gram": 3.16e-4}),
    "housing-quantile": Case(_housing, {"statsmodels": 3.16}),
    "claims-poisson": Case(
        partial(_pricing, loss="poisson", total="ClaimNb", per="Exposure"),
        {"newton-cholesky": 0.1, "glum": 3.16e-4},
    ),
    "severity-gamma": Case(
        partial(_pricing, loss="gamma", total="Amount", per="Paid"),
        {"newton-cholesky": 3.16, "glum": 3.16e-2},
    ),
    "premium-tweedie": Case(
        partial(_pricing, loss="tweedie", total="Amount", per="Exposure", power=1.5),
        {"newton-cholesky": 10, "glum": 3.16},
    ),
    # Text
    "imdb": Case(
        _summed(_reviews, "logistic", intercept=False, l2=1),
        {"snapml": 3.16e-4, "liblinear-dual": 3.16, "cyanure": 1e-4, "multicore": 1e-3},
    ),
    "imdb-intercept": Case(
        _summed(_reviews, "logistic", l2=1),
        {"multicore": 1e-3, "newton-cg": 1e-6, "cyanure": 3.16e-5, "saga": 1e-3},
    ),
    "imdb-weak": Case(_summed(_reviews, "logistic", l2=0.01), {"newton-cg": 1e-6, "cyanure": 1e-4}),
    "imdb-counts": Case(_summed(_review_counts, "logistic", l2=1), {"multicore": 1e-4}),
    "imdb-hinge": Case(
        _summed(_reviews, "hinge", intercept=False, l2=1),
        {"multicore-dual": 1e-4, "liblinear-dual": 1e-3, "snapml": 1e-8},
    ),
    "imdb-svc": Case(
        _summed(_reviews, "squared_hinge", intercept=False, l2=1),
        {"liblinear-dual": 3.16e-2, "multicore-dual": 3.16e-2},
    ),
    "imdb-l1": Case(
        _summed(_reviews, "logistic", intercept=False, l1=1),
        {"cyanure": 0.1, "multicore": 3.16e-5, "liblinear": 3.16e-5},
    ),
    "imdb-weak-l1": Case(
        _summed(_reviews, "logistic", intercept=False, l1=0.1), {"multicore": 3.16e-5, "liblinear": 1e-5}
    ),
    "imdb-svrg": Case(_summed(_reviews, "logistic", intercept=False, l2=1), {"saga": 3.16e-3}, "svrg"),
    # Many classes
    "mnist-10": Case(partial(_mnist, loss="multinomial", l2=1e-4), {"cyanure": 1e-4, "newton-cg": 1e-5}),
    "news20": Case(_summed(_news, "multinomial", l2=0.1), {"newton-cg": 1e-6}),
    "news20-svc": Case(
        _summed(_news, "squared_hinge", intercept=False, l2=1),
        {"multicore-dual": 1e-2, "liblinear-dual": 3.16e-2},
    ),
    "intents": Case(_summed(data_sets.intents, "multinomial", l2=0.1), {"newton-cg": 3.16e-6, "lbfgs": 1e-6}),
    # One-hot
    "ratings": Case(_summed(data_sets.ratings, "squared", l2=1), {"sparse_cg": 3.16e-4, "lsqr": 3.16e-6}),
    "ratings-logistic": Case(
        _summed(_good_ratings, "logistic", l2=1), {"multicore": 3.16e-4, "newton-cg": 1e-4}
    ),
    "covtype-pairs": Case(_summed(_crossed_forest, "logistic", l2=10), {"cyanure": 3.16e-5}),
    # Wide
    "mice-ridge": Case(_mice, {"sparse_cg": 1e-3, "cholesky": 1, "lsqr": 3.16e-5}),
    "mice-lasso": Case(_lasso(_mice, 0.1), {"skglm": 3.16e-5, "celer": 1e-4}),
    # Paths
    "mice-path": Case(_lasso(_mice, 0.05, 100), {"adelie": 3.16e-10, "glmnet": 3.16e-10}),
    "mice-groups": Case(_lasso(_mice, 0.05, 100, group_size=10), {"adelie": 1e-8}),
    "leukemia-path": Case(
        _lasso(_summed(data_sets.leukemia, "logistic"), 0.01, 100), {"glmnet": 1e-8, "adelie": 3.16e-9}
    ),
    "a9a-path": Case(_lasso(_summed(_census, "logistic"), 0.001, 100), {"adelie": 1e-8, "glmnet": 3.16e-8}),
    "imdb-path": Case(_lasso(_summed(_reviews, "logistic"), 0.01, 50), {"glmnet": 3.16e-7, "adelie": 1e-7}),
    # Small and tiny
    "cancer": Case(
        _summed(_cancer, "logistic", l2=1), {"newton-cg": 1e-4, "lbfgs": 1e-5, "newton-cholesky": 3.16e-5}
    ),
    "digits": Case(_summed(_small_digits, "multinomial", l2=1), {"newton-cg": 3.16e-6}),
    "diabetes-lasso": Case(_lasso(_diabetes, 0.05), {"cd-gram": 3.16e-3, "cd": 3.16e-3}),
    "diabetes-path": Case(_lasso(_diabetes, 0.001, 100), {"glmnet": 3.16e-9, "adelie": 3.16e-9}),
}
# These are also timed at looser tolerances, for the picture.
PICTURED = [
    "covtype-raw",
    "mnist-parity",
    "imdb",
    "imdb-l1",
    "news20-svc",
    "ratings-logistic",
    "mice-lasso",
    "a9a-path",
    "digits",
]
